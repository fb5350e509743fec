//! cuBLAS's general matrix product, and the types that cuBLASLt shares with it.

use std::ptr;

use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasMath_t, cublasOperation_t, cudaDataType_t};

use super::Result;
use super::driver::Span;
use super::library::{Api, Handle, SharedLibrary, call};
use crate::model::catalog::gemm::Case;
use crate::model::dtype::Dtype;

pub struct Cublas {
    pub(super) api: Api,
    handle: Handle,
}

/// `cublasGetStatusName` came only with 11.4.2.
fn describe(_: SharedLibrary, status: i32) -> Result<String> {
    let name = match status {
        1 => "NOT_INITIALIZED",
        3 => "ALLOC_FAILED",
        7 => "INVALID_VALUE",
        8 => "ARCH_MISMATCH",
        11 => "MAPPING_ERROR",
        13 => "EXECUTION_FAILED",
        14 => "INTERNAL_ERROR",
        15 => "NOT_SUPPORTED",
        _ => return Ok(String::new()),
    };
    Ok(format!("CUBLAS_STATUS_{name}"))
}

impl Cublas {
    pub fn new(library: SharedLibrary) -> Result<Self> {
        let (api, mut handle) = (Api { library, describe }, ptr::null_mut());
        // The oracle's bounds hold only if partial sums stay in the accumulator's precision.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the documented signatures, with a live output.
        unsafe {
            call!(api, cublasCreate_v2(&mut handle => *mut Handle))?;
            call!(api, cublasSetMathMode(handle => Handle, mode => cublasMath_t))?;
        }
        Ok(Self { api, handle })
    }

    pub fn multiply(&self, case: &Case, [a, b, out]: [Span<'_>; 3]) -> Result<()> {
        let Types { input, output, compute, one, .. } = Types::of(case);
        let [sa, sb, sc] = stored(case);
        let (ta, tb) = (operation(case.shape.transpose.a()), operation(case.shape.transpose.b()));
        let [m, n, k, batch] = [case.shape.m, case.shape.n, case.shape.k, case.shape.batch].map(|size| size as i32);
        let algorithm = cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT;
        // SAFETY: the documented signatures; the scalars have the compute type, and outlive the call.
        unsafe {
            if batch == 1 {
                return call!(self.api, cublasGemmEx(
                    self.handle => Handle, ta => cublasOperation_t, tb => cublasOperation_t, m => i32, n => i32, k => i32,
                    &one => *const u64,
                    a.address => u64, input => cudaDataType_t, sa.rows as i32 => i32,
                    b.address => u64, input => cudaDataType_t, sb.rows as i32 => i32,
                    &ZERO => *const u64,
                    out.address => u64, output => cudaDataType_t, sc.rows as i32 => i32,
                    compute => cublasComputeType_t, algorithm => cublasGemmAlgo_t,
                ));
            }
            call!(self.api, cublasGemmStridedBatchedEx(
                self.handle => Handle, ta => cublasOperation_t, tb => cublasOperation_t, m => i32, n => i32, k => i32,
                &one => *const u64,
                a.address => u64, input => cudaDataType_t, sa.rows as i32 => i32, sa.stride() => i64,
                b.address => u64, input => cudaDataType_t, sb.rows as i32 => i32, sb.stride() => i64,
                &ZERO => *const u64,
                out.address => u64, output => cudaDataType_t, sc.rows as i32 => i32, sc.stride() => i64,
                batch => i32, compute => cublasComputeType_t, algorithm => cublasGemmAlgo_t,
            ))
        }
    }
}

/// Zero in every scalar type.
pub(super) static ZERO: u64 = 0;

pub(super) struct Types {
    pub input: cudaDataType_t,
    pub output: cudaDataType_t,
    pub scale: cudaDataType_t,
    pub compute: cublasComputeType_t,
    /// The bits of 1 in the scale type, at the low address.
    pub one: u64,
}

impl Types {
    pub fn of(case: &Case) -> Self {
        use cublasComputeType_t::*;
        let (compute, scale, one) = match case.dtype {
            Dtype::F64 => (CUBLAS_COMPUTE_64F, Dtype::F64, 1f64.to_bits()),
            Dtype::Int8 | Dtype::Int32 => (CUBLAS_COMPUTE_32I, Dtype::Int32, 1),
            Dtype::Tf32 => (CUBLAS_COMPUTE_32F_FAST_TF32, Dtype::F32, 1f32.to_bits().into()),
            _ => (CUBLAS_COMPUTE_32F, Dtype::F32, 1f32.to_bits().into()),
        };
        Self { input: data_type(case.dtype), output: data_type(case.output()), scale: data_type(scale), compute, one }
    }
}

fn data_type(dtype: Dtype) -> cudaDataType_t {
    use cudaDataType_t::*;
    match dtype {
        Dtype::F64 => CUDA_R_64F,
        Dtype::F32 | Dtype::Tf32 => CUDA_R_32F,
        Dtype::F16 => CUDA_R_16F,
        Dtype::Bf16 => CUDA_R_16BF,
        Dtype::Int8 => CUDA_R_8I,
        Dtype::Int32 => CUDA_R_32I,
        Dtype::Fp8 => CUDA_R_8F_E4M3,
    }
}

pub(super) fn operation(transposed: bool) -> cublasOperation_t {
    if transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
}

/// A matrix's size as it lies in memory.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub rows: u64,
    pub columns: u64,
}

impl Stored {
    pub fn stride(self) -> i64 {
        (self.rows * self.columns) as i64
    }
}

/// A, B and the output.
pub(super) fn stored(case: &Case) -> [Stored; 3] {
    let shape = case.shape;
    [(shape.m, shape.k, shape.transpose.a()), (shape.k, shape.n, shape.transpose.b()), (shape.m, shape.n, false)].map(
        |(rows, columns, transposed)| {
            let (rows, columns) = if transposed { (columns, rows) } else { (rows, columns) };
            Stored { rows: rows as u64, columns: columns as u64 }
        },
    )
}
