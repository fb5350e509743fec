//! The matrix products that run through cuBLAS and cuBLASLt.

use serde::{Deserialize, Serialize};

use crate::model::check_id::CheckId;
use crate::model::device::ComputeCapability;
use crate::model::dtype::Dtype::{self, Bf16, F16, F32, F64, Fp8, Int8, Tf32};
use crate::model::version::Version;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Api {
    Cublas,
    Lt,
    /// cuBLASLt, adding a bias and applying ReLU in the same call.
    LtEpilogue,
}

/// Which operands are stored transposed, in BLAS's letters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transpose {
    NN,
    TN,
    NT,
    TT,
}

impl Transpose {
    pub fn a(self) -> bool {
        matches!(self, Self::TN | Self::TT)
    }

    pub fn b(self) -> bool {
        matches!(self, Self::NT | Self::TT)
    }
}

/// `batch` products of an m×k by a k×n matrix, all column-major and dense.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub transpose: Transpose,
}

const fn shape(batch: usize, [m, n, k]: [usize; 3], transpose: Transpose) -> Shape {
    Shape { batch, m, n, k, transpose }
}

const FLOATS: &[Dtype] = &[F64, F32, Tf32, F16, Bf16];

/// The 8-bit kernels take only the TN form, with sizes that are multiples of 16; their `odd` sizes are not whole tiles.
const TABLE: &[(&str, Api, &[Dtype], Shape)] = &[
    ("aligned", Api::Cublas, FLOATS, shape(1, [512, 512, 512], Transpose::NN)),
    ("odd", Api::Cublas, FLOATS, shape(1, [127, 65, 93], Transpose::NN)),
    ("transposed", Api::Cublas, FLOATS, shape(1, [192, 128, 256], Transpose::TT)),
    ("batched", Api::Cublas, FLOATS, shape(5, [64, 96, 128], Transpose::NT)),
    ("lt-aligned", Api::Lt, FLOATS, shape(1, [512, 512, 512], Transpose::TN)),
    ("lt-odd", Api::Lt, FLOATS, shape(1, [67, 129, 91], Transpose::NN)),
    ("lt-transposed", Api::Lt, FLOATS, shape(1, [128, 192, 256], Transpose::NT)),
    ("lt-batched", Api::Lt, FLOATS, shape(5, [96, 64, 128], Transpose::NN)),
    ("lt-epilogue", Api::LtEpilogue, &[F64, F32, Tf32, F16, Bf16, Fp8], shape(1, [256, 128, 192], Transpose::TN)),
    ("aligned", Api::Cublas, &[Int8], shape(1, [512, 512, 512], Transpose::TN)),
    ("odd", Api::Cublas, &[Int8], shape(1, [144, 80, 112], Transpose::TN)),
    ("batched", Api::Cublas, &[Int8], shape(5, [64, 96, 128], Transpose::TN)),
    ("lt-aligned", Api::Lt, &[Int8, Fp8], shape(1, [512, 512, 512], Transpose::TN)),
    ("lt-odd", Api::Lt, &[Int8, Fp8], shape(1, [80, 144, 112], Transpose::TN)),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    pub api: Api,
    pub dtype: Dtype,
    pub shape: Shape,
}

pub fn cases() -> impl Iterator<Item = (CheckId, Case)> {
    [F32, Tf32, F16, Bf16, F64, Int8, Fp8].into_iter().flat_map(|dtype| {
        let rows = TABLE.iter().filter(move |(_, _, dtypes, _)| dtypes.contains(&dtype));
        rows.map(move |&(name, api, _, shape)| {
            (CheckId::new(format!("gemm/{dtype}/{name}")), Case { api, dtype, shape })
        })
    })
}

impl Case {
    pub fn output(&self) -> Dtype {
        match self.dtype {
            Int8 => Dtype::Int32,
            Fp8 => Bf16,
            other => other.stored_as(),
        }
    }

    /// Why this GPU or this cuBLAS cannot run the case, if it cannot.
    pub fn unsupported(&self, gpu: ComputeCapability, cublas: &Version) -> Option<String> {
        if let Some(reason) = self.dtype.lacking_on(gpu) {
            return Some(reason);
        }
        let (what, floor): (_, &[u64]) = match (self.dtype, self.api) {
            (Int8, Api::Lt) if gpu < ComputeCapability::new(7, 5) => {
                return Some(format!("int8 through cuBLASLt needs compute capability 7.5, and this GPU has {gpu}"));
            }
            (Fp8, _) if gpu == ComputeCapability::new(8, 9) => ("fp8 on compute capability 8.9", &[12, 1, 3]),
            (Fp8, _) => ("fp8", &[11, 11]),
            (Int8, Api::Lt) => ("int8 through cuBLASLt", &[11, 10]),
            (_, Api::LtEpilogue) => ("an epilogue", &[11, 6]),
            _ => return None,
        };
        (!cublas.at_least(floor)).then(|| format!("{what} needs cuBLAS {}, and this is {cublas}", Version::new(floor)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dtype_has_a_product_large_enough_for_tensor_cores() {
        let is_large = |Shape { m, n, k, .. }| m.min(n).min(k) >= 512;
        for (_, case) in cases() {
            assert!(cases().any(|(_, it)| it.dtype == case.dtype && is_large(it.shape)));
        }
    }

    #[test]
    fn a_t4_skips_exactly_the_dtypes_that_it_lacks() {
        for (id, case) in cases() {
            let reason = case.unsupported(ComputeCapability::new(7, 5), &Version::new(&[12, 6, 4]));
            assert_eq!(reason.is_some(), [Tf32, Bf16, Fp8].contains(&case.dtype), "{id}");
        }
    }
}
