//! The known bugs, by library. `docs/known-bugs.md` is made from this table.

use super::Coverage::*;
use super::Effect::*;
use super::{Bug, Call, LtAlgorithm};
use crate::model::catalog::conv::{Direction, Layout, Size};
use crate::model::catalog::work::Work;
use crate::model::library::Library::*;

fn unknown(_: &Call) -> bool {
    false
}

fn splits_unevenly(call: &Call) -> bool {
    /// Every stage size of the algorithm is a multiple of this.
    const STAGE: usize = 32;
    let (Work::Gemm(case), Some(LtAlgorithm { id: 66, splits: splits @ 2.. })) = (call.work, call.lt_algorithm) else {
        return false;
    };
    !case.shape.k.is_multiple_of(splits) && (case.shape.k / splits).is_multiple_of(STAGE)
}

fn has_long_stride(call: &Call) -> bool {
    let (Work::Gemm(case), Some(LtAlgorithm { id: 66, .. })) = (call.work, call.lt_algorithm) else { return false };
    case.shape.stored().iter().any(|matrix| matrix.leading * case.dtype.byte_size() >= 1 << 31)
}

fn is_large_conv3d(Call { work, .. }: &Call) -> bool {
    let Work::Conv(case) = work else { return false };
    let is_plain_3d = matches!(case.shape.size, Size::Volume(_)) && case.layout == Layout::Nchw;
    let is_large = work.bytes().iter().any(|bytes| *bytes >= 1 << 31);
    is_plain_3d && is_large && case.direction == Direction::Forward && case.dtype.byte_size() == 2
}

#[rustfmt::skip]
pub const BUGS: &[Bug] = &[
    Bug {
        name: "uneven-split-k", library: Cublas, releases: ">=12.6.3,<13.8", fixed: Some("13.8"),
        gpus: &["9.0", "10", "11"], effect: Wrong, source: "CUDA's release notes, 6580689",
        trigger: "cuBLASLt's algorithm 66 with a split-K that does not divide K",
        coverage: Full, checks: &["gemm/*/lt-uneven-split-k"],
        is_met_by: splits_unevenly, reproduced: Some("13.1.0, H200"),
    },
    Bug {
        name: "vector-bias", library: Cublas, releases: "<12.8.4", fixed: Some("12.8.4"),
        gpus: &[], effect: Wrong, source: "CUDA's release notes, 5104822",
        trigger: "cuBLASLt with a bias, where m or n is 1",
        coverage: Full, checks: &["gemm/*/lt-bias-one-*"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "vector-bias-dropped", library: Cublas, releases: "<12", fixed: Some("12.0"),
        gpus: &[], effect: Wrong, source: "CUDA's release notes",
        trigger: "cuBLASLt dropping the bias where m or n is 1",
        coverage: Full, checks: &["gemm/*/lt-bias-one-*"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "batched-epilogue-bias", library: Cublas, releases: "12.2", fixed: None,
        gpus: &["9.0"], effect: Wrong, source: "CUDA's release notes",
        trigger: "a batched bias with ReLU or GELU, where every batch gets the first one's",
        coverage: Full, checks: &["gemm/*/lt-batched-epilogue"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "fp8-gelu", library: Cublas, releases: ">=12.2.5,<12.3.4", fixed: Some("12.3.4"),
        gpus: &["8.9", "9.0"], effect: Wrong, source: "CUDA's release notes",
        trigger: "fp8 with GELU, a wider output, and a beta of 1 in place",
        coverage: Full, checks: &["gemm/fp8/lt-gelu"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "fp8-mixed-row-major", library: Cublas, releases: ">=11.11,<12.6", fixed: Some("12.6"),
        gpus: &["8.9", "9.0"], effect: Wrong, source: "CUDA's release notes, 4640468",
        trigger: "E4M3 times E5M2 with a row-major output",
        coverage: Full, checks: &["gemm/fp8/lt-mixed"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "int8-split-k", library: Cublas, releases: "<12.6.3", fixed: Some("12.6.3"),
        gpus: &[], effect: Wrong, source: "CUDA's release notes, 4751576",
        trigger: "int8 in and out, with an f32 scale and split-K",
        coverage: Full, checks: &["gemm/int8/lt-narrow-output"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "int8-plain-order", library: Cublas, releases: "<13.0.2", fixed: Some("13.0.2"),
        gpus: &[], effect: Wrong, source: "CUDA's release notes, CUB-8874",
        trigger: "cuBLASLt from int8 to int32 in ordinary row or column order",
        coverage: Full, checks: &["large/gemm/int8/lt-rows", "gemm/int8/lt-aligned", "gemm/int8/lt-odd"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "broadcast-addend", library: Cublas, releases: "<13.3", fixed: Some("13.3"),
        gpus: &[], effect: Wrong, source: "CUDA's release notes, 5845724",
        trigger: "cuBLASLt with a C whose leading dimension is 0",
        coverage: Full, checks: &["gemm/*/lt-broadcast"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "fp8-zero-scale", library: Cublas, releases: ">=11.11,<13.3", fixed: Some("13.3"),
        gpus: &["9.0"], effect: Hang, source: "CUDA's release notes, CUB-9627",
        trigger: "fp8 with a beta and a scale of 0 for C, in algorithm 66",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "bias-gradient-k1", library: Cublas, releases: "<12.3.4", fixed: Some("12.3.4"),
        gpus: &[], effect: Wrong, source: "CUDA's release notes",
        trigger: "a bias gradient where K is 1",
        coverage: Full, checks: &["gemm/*/lt-bias-gradient-k1"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "bias-gradient-split-k", library: Cublas, releases: "<12", fixed: Some("12.0"),
        gpus: &["8", "9"], effect: Wrong, source: "CUDA's release notes",
        trigger: "a bias gradient with split-K",
        coverage: Full, checks: &["gemm/*/lt-bias-gradient"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "pascal-batched-beta", library: Cublas, releases: "<12.5.3", fixed: Some("12.5.3"),
        gpus: &["6"], effect: Crash, source: "CUDA's release notes, 4566993",
        trigger: "a batch in cuBLASLt with a beta, and C apart from D",
        coverage: Full, checks: &["gemm/*/lt-batched-beta"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "hopper-mig-sigfpe", library: Cublas, releases: ">=11.11,<12.4.5", fixed: Some("12.4.5"),
        gpus: &["9.0"], effect: Crash, source: "CUDA's release notes",
        trigger: "cuBLASLt on some Hopper GPUs and MIG instances",
        coverage: NoCase, checks: &["gemm/*", "large/gemm"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "blackwell-launch-failure", library: Cublas, releases: "12.8.3", fixed: Some("12.8.4"),
        gpus: &["10", "12"], effect: Crash, source: "CUDA's release notes, 5124406",
        trigger: "fp8, f16 or bf16, rarely",
        coverage: NoCase, checks: &["gemm/*", "large/gemm"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "tensor-memory-race", library: Cublas, releases: ">=12.8,<13.3", fixed: Some("13.3"),
        gpus: &["10", "11"], effect: Wrong, source: "CUDA's release notes, 5807900",
        trigger: "algorithm 66 beside another kernel that uses tensor memory",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "long-leading-dimension", library: Cublas, releases: ">=12.6.3,<13.3", fixed: Some("13.3"),
        gpus: &["9.0", "10", "11.0"], effect: WrongOrCrash, source: "CUDA's release notes, CUB-9572",
        trigger: "algorithm 66 with a leading dimension of 2 GiB or more",
        coverage: Full, checks: &["large/gemm/*/lt-long-stride"],
        is_met_by: has_long_stride, reproduced: Some("13.1.0, H200"),
    },
    Bug {
        name: "shared-operand-overread", library: Cublas, releases: ">=13.1,<=13.6", fixed: None,
        gpus: &["12.0", "12.1"], effect: Crash, source: "CUDA's release notes, 6040940",
        trigger: "a strided batch with a small operand whose stride is 0",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "spark-geforce-fault", library: Cublas, releases: ">=12.8,<13.3", fixed: Some("13.3"),
        gpus: &["12.0", "12.1"], effect: Crash, source: "CUDA's release notes, 5846563",
        trigger: "16-bit products on a DGX Spark, or fp8 on a GeForce",
        coverage: NoCase, checks: &["gemm/*", "large/gemm"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "nvfp4-output-scale", library: Cublas, releases: "13.4.0", fixed: Some("13.4.1"),
        gpus: &["10", "11"], effect: Wrong, source: "CUDA's release notes, 6059292",
        trigger: "an NVFP4 output, whose scale is ignored",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "tall-gemv", library: Cublas, releases: "13.6.0", fixed: None,
        gpus: &["12.0", "12.1"], effect: Wrong, source: "CUDA's release notes, CUB-10445",
        trigger: "a transposed GEMV of more than 3,145,680 rows with a beta",
        coverage: Full, checks: &["large/gemm/*/tall-vector"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "grouped-gemm-waves", library: Cublas, releases: ">=13.4,<13.8", fixed: Some("13.8"),
        gpus: &["9.0"], effect: Wrong, source: "CUDA's release notes, 6681084",
        trigger: "a grouped GEMM of more than two waves, with host pointers",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "batched-int8-refused", library: Cublas, releases: ">=13.0.2,<=13.1.0", fixed: None,
        gpus: &[], effect: Refusal, source: "CUDA's release notes, 5541380",
        trigger: "a batch of int8 products",
        coverage: NoCase, checks: &["gemm/int8/batched"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "large-conv3d", library: Cudnn, releases: ">=9.8,<9.15", fixed: Some("9.15"),
        gpus: &[], effect: Wrong, source: "pytorch/pytorch#163539",
        trigger: "a 16-bit NCDHW 3-D convolution of more than 2 GiB",
        coverage: Standard { in_frameworks: "conv/video-3d" },
        checks: &["large/conv/*f16/video-3d", "*/conv/video-3d"],
        is_met_by: is_large_conv3d, reproduced: Some("9.14.0, H200"),
    },
    Bug {
        name: "strided-3d-gradient", library: Cudnn, releases: "9.14", fixed: None,
        gpus: &["9.0"], effect: Crash, source: "gpuvet's sweep, and the same call in PyTorch 2.11",
        trigger: "the data gradient of a strided and dilated NDHWC 3-D convolution in bf16",
        coverage: Full, checks: &["large/conv/bf16/strided-3d-backward-data"],
        is_met_by: unknown, reproduced: Some("9.14.0, H200"),
    },
    Bug {
        name: "strided-3d-gradient-hang", library: Cudnn, releases: "9.14", fixed: None,
        gpus: &["9.0"], effect: Hang, source: "gpuvet's sweep, and the same call in PyTorch 2.11",
        trigger: "the bf16 data gradient of 32 filters of 3×3×3 over 32×256×32×24×7, with a stride, padding and dilation of 3",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: Some("9.14.0, H200"),
    },
    Bug {
        name: "tf32-conv3d", library: Cudnn, releases: ">=9.10.2,<=9.15", fixed: None,
        gpus: &[], effect: Wrong, source: "pytorch/pytorch#167024",
        trigger: "some 3-D convolutions in TF32",
        coverage: NoCase, checks: &["large/conv/tf32/video-3d"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "conv3d-backward-data", library: Cudnn, releases: ">=8", fixed: None,
        gpus: &[], effect: Wrong, source: "PyTorch's list of barred engines",
        trigger: "engine 23 in a 3-D data gradient",
        coverage: NoCase, checks: &["large/conv/*/video-3d-backward-data"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "sm86-forward", library: Cudnn, releases: ">=9.23.1,<9.24", fixed: Some("9.24"),
        gpus: &["8.6"], effect: Wrong, source: "pytorch/pytorch#188318",
        trigger: "forward engine 5, which is not deterministic",
        coverage: NoCase, checks: &["conv/*/depthwise/forward"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "sm120-engines", library: Cudnn, releases: ">=9.23", fixed: None,
        gpus: &["12.0"], effect: Crash, source: "pytorch/pytorch#190112",
        trigger: "forward engine 58 or backward-data engine 63, with a cuBLAS before 13.6.1",
        coverage: NoCase, checks: &["conv/*/forward", "conv/*/backward-data", "large/conv"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "pascal-fused-conv", library: Cudnn, releases: ">=8.9,<8.9.2", fixed: Some("8.9.2"),
        gpus: &["6"], effect: Wrong, source: "cuDNN 8.9.2's release notes",
        trigger: "a fused convolution, bias and ReLU",
        coverage: Full, checks: &["libs/cudnn-graph"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "maxwell-fused-conv", library: Cudnn, releases: ">=8.9,<=8.9.2", fixed: None,
        gpus: &["5"], effect: Wrong, source: "cuDNN 8.9.2's release notes",
        trigger: "a fused convolution, bias and ReLU",
        coverage: Full, checks: &["libs/cudnn-graph"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "fused-backward-data", library: Cudnn, releases: ">=8,<8.9.7", fixed: Some("8.9.7"),
        gpus: &[], effect: Wrong, source: "cuDNN 8.9.7's release notes",
        trigger: "run-time fusion of a data gradient with both stride and dilation",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "attention-refused", library: Cudnn, releases: ">=9.10,<9.10.2", fixed: Some("9.10.2"),
        gpus: &[], effect: Refusal, source: "cudnn-frontend",
        trigger: "16-bit attention, which the front end bars",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "sliding-window-attention", library: Cudnn, releases: "9.14.0", fixed: None,
        gpus: &[], effect: Wrong, source: "cudnn-frontend",
        trigger: "non-causal sliding-window attention over more than 1,024 keys",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "block-mask-attention", library: Cudnn, releases: ">=9,<9.26", fixed: Some("9.26"),
        gpus: &["10"], effect: Wrong, source: "cudnn-frontend",
        trigger: "attention with a mask that hides the first block",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "attention-dropout", library: Cudnn, releases: ">9.11.0,<9.14", fixed: Some("9.14"),
        gpus: &[], effect: Wrong, source: "PyTorch's sdp_utils.cpp",
        trigger: "attention with dropout, which PyTorch bars",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "tf32-matmul", library: TensorRt, releases: ">=8,<8.6.1", fixed: Some("8.6.1"),
        gpus: &["8.0"], effect: Wrong, source: "TensorRT 8.6.1's release notes",
        trigger: "TF32 matrix products, which lose accuracy",
        coverage: NoCase, checks: &["tensorrt/fp32/infer"],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "several-profiles", library: TensorRt, releases: ">=8,<10.8", fixed: Some("10.8"),
        gpus: &[], effect: Wrong, source: "NVIDIA/TensorRT#4250",
        trigger: "an engine with several optimisation profiles",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "nvfp4-accuracy", library: TensorRt, releases: "10.15", fixed: None,
        gpus: &[], effect: Wrong, source: "TensorRT Edge-LLM's known issues",
        trigger: "NVFP4 in some models",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
    Bug {
        name: "jetpack-fp16", library: TensorRt, releases: "10.13", fixed: None,
        gpus: &["11.0"], effect: Wrong, source: "NVIDIA/TensorRT#4820",
        trigger: "YOLOv10 in fp16 on JetPack R38.4, by one user's report",
        coverage: NoCase, checks: &[],
        is_met_by: unknown, reproduced: None,
    },
];
