//! The cases of the `large` and `speed` groups: what real programs ask of cuBLAS, cuBLASLt and cuDNN.

use super::Tier::{self, Full, Standard};
use super::conv::Direction::{self, BackwardData, BackwardFilter, Forward};
use super::conv::Layout::{self, Nchw, Nhwc};
use super::conv::Size::{Plane, Volume};
use super::gemm::Api::{self, Cublas, Lt};
use super::gemm::Extra;
use super::gemm::Transpose::{NN, NT, TN};
use super::work::Work;
use super::{conv, gemm};
use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype::{self, Bf16, F16, Tf32};

const HALVES: &[Dtype] = &[F16, Bf16];

type GemmRow = (&'static str, Api, &'static [Dtype], gemm::Shape, Extra, Tier);

#[rustfmt::skip]
const GEMMS: &[GemmRow] = &[
    ("prefill",    Cublas, HALVES, gemm::Shape::new([4096, 4096, 4096], TN), Extra::Nothing, Standard),
    ("lt-prefill", Lt,     HALVES, gemm::Shape::new([6144, 4096, 4096], TN), Extra::Beta(1), Standard),
    ("decode",     Cublas, HALVES, gemm::Shape::new([14336, 1, 4096], TN), Extra::Nothing, Standard),
    ("lt-decode",  Lt,     HALVES, gemm::Shape::new([1, 4096, 14336], NN), Extra::Nothing, Standard),
    ("heads",      Cublas, HALVES, gemm::Shape::new([1024, 1024, 128], TN).times(32), Extra::Nothing, Standard),
    ("deep",       Cublas, HALVES, gemm::Shape::new([256, 128, 200_704], NT), Extra::Nothing, Standard),
    ("lt-deep",    Lt,     HALVES, gemm::Shape::new([512, 384, 65_536], NT), Extra::Nothing, Standard),
    // These three are the triggers of known bugs.
    ("lt-long-stride", Lt, HALVES, gemm::Shape::new([4096, 2, 4096], TN).padded([0, 1 << 30, 0]), Extra::Nothing, Full),
    ("tall-vector", Cublas, HALVES, gemm::Shape::new([3_200_000, 1, 32], TN), Extra::Beta(1), Full),
    ("lt-rows",    Lt,  &[Dtype::Int8], gemm::Shape::new([4096, 4096, 4096], TN), Extra::Nothing, Full),
];

const PLAIN: conv::Shape = conv::Shape::PLAIN;
const STEM: conv::Shape = conv::Shape {
    batch: 32,
    channels: 3,
    size: Plane([224, 224]),
    kernel: [7; 3],
    padding: [3; 3],
    stride: [2; 3],
    ..PLAIN
};
const BACKBONE: conv::Shape = conv::Shape { batch: 64, channels: 128, filters: 128, size: Plane([28, 28]), ..PLAIN };
const SHORTCUT: conv::Shape = conv::Shape {
    batch: 32,
    channels: 256,
    filters: 512,
    size: Plane([56, 56]),
    stride: [2; 3],
    ..conv::Shape::POINTWISE
};
const IMAGE: conv::Shape = conv::Shape { batch: 8, channels: 32, filters: 32, size: Plane([2048, 2080]), ..PLAIN };
/// Eighty frames of 720p, with a border.
pub const VIDEO: conv::Shape = conv::Shape {
    batch: 1,
    channels: 16,
    filters: 16,
    size: Volume([80, 1282, 722]),
    kernel: [1, 3, 3],
    padding: [0; 3],
    ..PLAIN
};

/// The trigger of a known bug.
const STRIDED_VOLUME: conv::Shape = conv::Shape {
    batch: 16,
    channels: 512,
    filters: 7,
    groups: 1,
    size: Volume([3, 3, 8]),
    kernel: [3, 3, 1],
    padding: [1, 3, 0],
    stride: [2, 2, 3],
    dilation: [1, 3, 3],
};

type ConvRow = (&'static str, &'static [Dtype], Layout, Direction, conv::Shape, Tier);

#[rustfmt::skip]
const CONVOLUTIONS: &[ConvRow] = &[
    // These two fill the GPU, so they run while the other workers are still starting.
    ("image-2d",                 HALVES, Nhwc, Forward, IMAGE, Standard),
    ("video-3d",                 HALVES, Nchw, Forward, VIDEO, Standard),
    ("stem",                     HALVES, Nchw, Forward, STEM, Standard),
    ("backbone",                 HALVES, Nhwc, Forward, BACKBONE, Standard),
    ("backbone-backward-data",   HALVES, Nhwc, BackwardData, BACKBONE, Standard),
    ("backbone-backward-filter", HALVES, Nhwc, BackwardFilter, BACKBONE, Standard),
    ("shortcut",                 HALVES, Nhwc, Forward, SHORTCUT, Standard),
    ("video-3d",                 &[Tf32], Nchw, Forward, VIDEO, Full),
    ("video-3d-backward-data",   HALVES, Nchw, BackwardData, VIDEO, Full),
    ("strided-3d-backward-data", &[Bf16], Nhwc, BackwardData, STRIDED_VOLUME, Full),
];

pub fn cases() -> impl Iterator<Item = (CheckId, Work, Tier)> {
    let gemms = GEMMS.iter().flat_map(|&(name, api, dtypes, shape, extra, tier)| {
        dtypes.iter().map(move |&dtype| (name, Work::Gemm(gemm::Case { api, dtype, shape, extra }), tier))
    });
    let convolutions = CONVOLUTIONS.iter().flat_map(|&(name, dtypes, layout, direction, shape, tier)| {
        dtypes.iter().map(move |&dtype| (name, Work::Conv(conv::Case { dtype, layout, direction, shape }), tier))
    });
    gemms.chain(convolutions).map(|(name, work, tier)| (id("large", &work, name), work, tier))
}

/// The cases that are timed. Each is large enough to fill a GPU.
pub fn timed() -> impl Iterator<Item = (CheckId, Work)> {
    let shape = gemm::Shape::new([8192, 8192, 8192], TN);
    let gemm = |dtype| ("prefill", Work::Gemm(gemm::Case { api: Cublas, dtype, shape, extra: Extra::Nothing }));
    let shape = conv::Shape { channels: 256, filters: 256, size: Plane([56, 56]), ..BACKBONE };
    let conv = |dtype| ("backbone", Work::Conv(conv::Case { dtype, layout: Nhwc, direction: Forward, shape }));
    let cases = [Tf32, F16, Bf16].map(gemm).into_iter().chain([F16, Bf16].map(conv));
    cases.map(|(name, work)| (id("speed", &work, name), work))
}

fn id(group: &str, work: &Work, name: &str) -> CheckId {
    let kind = if matches!(work, Work::Gemm(_)) { "gemm" } else { "conv" };
    CheckId::new(format!("{group}/{kind}/{}/{name}", work.dtypes()[0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_case_can_be_run() {
        for (id, work) in cases().map(|(id, work, _)| (id, work)).chain(timed()) {
            assert_eq!(work.flaw(), None, "{id}");
        }
    }

    #[test]
    fn the_standard_suite_passes_2_gib_in_and_out_in_2d_and_3d() {
        for name in ["f16/image-2d", "bf16/image-2d", "f16/video-3d", "bf16/video-3d"] {
            let (_, work, tier) = cases().find(|(id, ..)| id.as_str() == format!("large/conv/{name}")).unwrap();
            let [input, _, output] = work.bytes();
            assert!(tier == Standard && input.min(output) > 2 << 30, "{name}");
        }
    }
}
