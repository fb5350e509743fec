//! The NVIDIA libraries that gpuvet checks: their file and wheel names, and how each reports its version.

use serde::Serialize;
use strum::{Display, EnumString, VariantArray};

use super::fault::FaultKind::{self, CudnnMissing, LibraryMissing, TrtLibraryMissing};
use super::serde_as_text;
use super::version::Version;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Library {
    /// The CUDA runtime library, not the whole toolkit.
    Cuda,
    Nvrtc,
    Cublas,
    Cudnn,
    Nccl,
    TensorRt,
    Cufft,
    Curand,
    Cusolver,
    Cusparse,
}

serde_as_text!(Library);

pub struct Spec {
    /// The names of its main file, before `.so`. TensorRT has a second one, for RTX.
    pub stems: &'static [&'static str],
    /// The same for its other files. A name that ends in `*` is a prefix.
    pub other_stems: &'static [&'static str],
    /// Its wheel's name, without a suffix such as `-cu12`.
    pub wheel: &'static str,
    /// The fault when it is needed and absent.
    pub missing: FaultKind,
    pub version_function: &'static str,
    pub version_call: VersionCall,
}

/// The signature of a library's version function.
#[derive(Debug, Clone, Copy, Serialize)]
pub enum VersionCall {
    /// It returns one packed number.
    Returns,
    /// It writes one packed number through a pointer.
    OnePointer,
    /// It writes the major and the minor number through a pointer each.
    TwoPointers,
    /// It is called with 0, 1 and 2, and writes the major, minor or patch number through a pointer.
    ByProperty,
}

impl Library {
    #[rustfmt::skip]
    pub fn spec(self) -> Spec {
        use VersionCall::*;
        let (stems, other_stems, wheel, missing, version_function, version_call): (&[_], &[_], _, _, _, _) = match self {
            Self::Cuda     => (&["libcudart"],   &[],              "nvidia-cuda-runtime", LibraryMissing, "cudaRuntimeGetVersion", OnePointer),
            Self::Nvrtc    => (&["libnvrtc"],    &[],              "nvidia-cuda-nvrtc",   LibraryMissing, "nvrtcVersion",          TwoPointers),
            Self::Cublas   => (&["libcublas"],   &["libcublasLt"], "nvidia-cublas",       LibraryMissing, "cublasGetProperty",     ByProperty),
            Self::Cudnn    => (&["libcudnn"],    &["libcudnn*"],   "nvidia-cudnn",        CudnnMissing,   "cudnnGetVersion",       Returns),
            Self::Nccl     => (&["libnccl"],     &[],              "nvidia-nccl",         LibraryMissing, "ncclGetVersion",        OnePointer),
            Self::Cufft    => (&["libcufft"],    &[],              "nvidia-cufft",        LibraryMissing, "cufftGetProperty",      ByProperty),
            Self::Curand   => (&["libcurand"],   &[],              "nvidia-curand",       LibraryMissing, "curandGetProperty",     ByProperty),
            Self::Cusolver => (&["libcusolver"], &[],              "nvidia-cusolver",     LibraryMissing, "cusolverGetProperty",   ByProperty),
            Self::Cusparse => (&["libcusparse"], &[],              "nvidia-cusparse",     LibraryMissing, "cusparseGetProperty",   ByProperty),
            Self::TensorRt => (&["libnvinfer", "libtensorrt_rtx"], &["libnvinfer*", "libnvonnxparser"],
                                                                   "tensorrt",         TrtLibraryMissing, "getInferLibVersion",    Returns),
        };
        Spec { stems, other_stems, wheel, missing, version_function, version_call }
    }

    /// Whether it reports only a major and a minor number.
    pub fn omits_patch(self) -> bool {
        matches!(self, Self::Cuda | Self::Nvrtc)
    }

    /// Decodes the numbers that its version function gave.
    pub fn version_from(self, numbers: &[u64]) -> Version {
        let packed = numbers.first().copied().unwrap_or(0);
        match self.spec().version_call {
            // 12080 is 12.8.
            VersionCall::OnePointer if self == Self::Cuda => Version::new(&[packed / 1000, packed % 1000 / 10]),
            VersionCall::Returns | VersionCall::OnePointer => {
                // cuDNN, NCCL and TensorRT each moved from major×1000 to major×10000 before reaching five digits.
                let major = if packed < 10_000 { 1000 } else { 10_000 };
                Version::new(&[packed / major, packed % major / 100, packed % 100])
            }
            VersionCall::TwoPointers => Version::new(&numbers[..numbers.len().min(2)]),
            VersionCall::ByProperty => Version::new(numbers),
        }
    }

    /// The name that programs load it by: with `9`, `libcudnn.so.9`.
    pub fn soname(self, suffix: impl std::fmt::Display) -> String {
        format!("{}.so.{suffix}", self.spec().stems[0])
    }
}

/// The sonames of the runtime and the maths libraries in a major release of CUDA, from 11 on.
pub fn toolkit_sonames(cuda: u64) -> [String; 5] {
    [
        if cuda == 11 { Library::Cuda.soname("11.0") } else { Library::Cuda.soname(cuda) },
        Library::Cublas.soname(cuda),
        Library::Cufft.soname(cuda - 1),
        Library::Cusolver.soname((cuda - 1).max(11)),
        Library::Cusparse.soname(cuda.min(12)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_packings_are_read() {
        for (number, text) in
            [(8906, "8.9.6"), (91001, "9.10.1"), (100700, "10.7.0"), (2804, "2.8.4"), (10701, "1.7.1")]
        {
            assert_eq!(Library::Nccl.version_from(&[number]).to_string(), text);
        }
    }
}
