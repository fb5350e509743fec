//! `large/reference`: holds the kernels that check large results against the f64 oracle, on this GPU and driver.

use strum::VariantArray;

use crate::model::catalog::conv::{self, Direction, Layout, Size};
use crate::model::catalog::gemm::{self, Api, Extra, Transpose};
use crate::model::catalog::work::Work;
use crate::model::dtype::Dtype::{Bf16, F16, F32, F64, Fp8, Int8};
use crate::model::protocol::Outcome;
use crate::probe::bindings::driver::Gpu;
use crate::probe::bindings::reference::{Comparison, Kernels, Tolerance};
use crate::probe::bindings::{self, Error};
use crate::probe::checks::measure::POISON;
use crate::probe::context::Checked;
use crate::probe::oracle::contraction;
use crate::probe::oracle::data_sets::DataSets;
use crate::probe::oracle::encoding::{decode, encode};

/// Small work that between them takes every path through the kernels.
fn samples() -> Vec<Work> {
    let product = |dtype, shape, extra| Work::Gemm(gemm::Case { api: Api::Lt, dtype, shape, extra });
    let mut all = vec![
        product(F16, gemm::Shape::new([19, 7, 70], Transpose::NN).times(2).padded([1, 2, 3]), Extra::Beta(-2)),
        product(Bf16, gemm::Shape::new([5, 3, 9000], Transpose::TN), Extra::Nothing),
        product(F64, gemm::Shape::new([6, 9, 33], Transpose::NT).padded([0, 0, 1]), Extra::Beta(1)),
        product(F32, gemm::Shape::new([9, 6, 31], Transpose::TT).padded([2, 0, 1]), Extra::Nothing),
        product(Int8, gemm::Shape::new([4, 4, 48], Transpose::TN), Extra::Nothing),
        product(Fp8, gemm::Shape::new([4, 4, 48], Transpose::TN), Extra::Nothing),
    ];
    let volume = conv::Shape {
        batch: 2,
        channels: 4,
        filters: 6,
        groups: 2,
        size: Size::Volume([4, 9, 21]),
        kernel: [2, 3, 2],
        padding: [1, 2, 0],
        stride: [1, 2, 3],
        dilation: [2, 1, 2],
    };
    let plane = conv::Shape { batch: 3, channels: 35, filters: 5, size: Size::Plane([13, 14]), ..conv::Shape::PLAIN };
    for &direction in Direction::VARIANTS {
        all.push(Work::Conv(conv::Case { dtype: F16, layout: Layout::Nchw, direction, shape: volume }));
        all.push(Work::Conv(conv::Case { dtype: Bf16, layout: Layout::Nhwc, direction, shape: plane }));
        all.push(Work::Conv(conv::Case { dtype: F32, layout: Layout::Nhwc, direction, shape: volume }));
    }
    all
}

pub fn run(gpu: Gpu, kernels: &Kernels) -> Checked<Outcome> {
    let samples = samples();
    for work in &samples {
        let unsound = |error| Outcome::Unable(format!("gpuvet's own kernels are unsound here, on {work}: {error}"));
        hold(gpu, kernels, work).map_err(unsound)?;
    }
    Ok(Outcome::Worked(format!("gpuvet's own kernels agree with the f64 oracle on {} shapes", samples.len())))
}

/// They must accept the oracle's answer for the operands that they made, and find the one element that is then spoiled.
fn hold(gpu: Gpu, kernels: &Kernels, work: &Work) -> bindings::Result<()> {
    let (contraction, dtypes) = (DataSets::direct(work).get(0), work.dtypes());
    let made = |index: usize| {
        let buffer = gpu.allocate(work.bytes()[index])?;
        kernels.fill(contraction::tensors(work, &contraction)[index], buffer.all())?;
        buffer.download()
    };
    let bytes = [made(0)?, made(1)?, made(2)?];
    let expected = contraction::expected(work, std::array::from_fn(|index| decode(&bytes[index], dtypes[index])));
    let (dtype, size) = (dtypes[2], dtypes[2].byte_size());
    let is_padding = |index: usize| bytes[2][index * size..][..size].iter().all(|byte| *byte == POISON);
    let compare = |values: &[f64]| {
        let element = |(index, value): (usize, &f64)| match is_padding(index) {
            true => vec![POISON; size],
            false => encode(&[*value], dtype),
        };
        let result = gpu.upload(&values.iter().enumerate().flat_map(element).collect::<Vec<_>>())?;
        kernels.compare(&contraction, result.all(), Tolerance::default())
    };
    let right = compare(&expected)?;
    // Operands of zeros would agree too.
    let last = (0..expected.len()).rfind(|index| !is_padding(*index) && expected[*index] != 0.0);
    let (Comparison::Right(_), Some(last)) = (right, last) else {
        return Err(Error::Other(format!("the oracle's answer gave {right:?}")));
    };
    let mut spoiled = expected.clone();
    spoiled[last] -= 1.0;
    match compare(&spoiled)? {
        Comparison::Wrong { count: 1, first, expected: value, .. }
            if first == last as u64 && f64::from(value) == expected[last] =>
        {
            Ok(())
        }
        other => Err(Error::Other(format!("spoiling element {last} gave {other:?}"))),
    }
}
