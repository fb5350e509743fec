//! cuBLASLt's matrix product, with the algorithm that its heuristic puts first.

use std::ptr;

use cudarc::cublas::sys::{cublasComputeType_t, cudaDataType_t};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{cublasLtEpilogue_t, cublasLtMatmulHeuristicResult_t, cublasLtReductionScheme_t};

use super::cublas::{Cublas, Stored, Types, ZERO, operation, stored};
use super::driver::{Buffer, Gpu, Span};
use super::library::{Descriptor, Handle, call, create};
use super::{Error, Result};
use crate::model::catalog::gemm::Case;

/// What NVIDIA recommends for Hopper and later.
const WORKSPACE_BYTES: usize = 32 << 20;

/// Sets attributes of an opaque descriptor. The caller vouches that each value has its attribute's type.
macro_rules! set {
    ($api:expr, $setter:ident($descriptor:expr), [$($attribute:expr => $value:expr),* $(,)?]) => {$(
        let value = $value;
        call!($api, $setter(
            $descriptor.handle => Handle, $attribute as u32 => u32,
            (&raw const value).cast() => *const u8, size_of_val(&value) => usize,
        ))?;
    )*};
}

/// Its functions are looked up through `libcublas`, so they come from the `libcublasLt` which that file links.
pub struct CublasLt {
    pub cublas: Cublas,
    handle: Handle,
    workspace: Buffer,
}

impl CublasLt {
    pub fn new(cublas: Cublas, gpu: Gpu) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: the documented signature, with a live output.
        unsafe { call!(cublas.api, cublasLtCreate(&mut handle => *mut Handle))? };
        Ok(Self { cublas, handle, workspace: gpu.allocate(WORKSPACE_BYTES)? })
    }

    /// With a `bias`, adds it to each column and applies ReLU.
    pub fn multiply(&self, case: &Case, [a, b, out]: [Span<'_>; 3], bias: Option<Span<'_>>) -> Result<()> {
        let (api, types, [sa, sb, sc]) = (self.cublas.api, Types::of(case), stored(case));
        let product = self.product(case, &types, bias)?;
        let la = self.layout(sa, types.input, case.shape.batch)?;
        let lb = self.layout(sb, types.input, case.shape.batch)?;
        let lc = self.layout(sc, types.output, case.shape.batch)?;
        let preference = self.preference()?;
        // Never read as a whole: its status field is a closed enum. The algorithm is its first field.
        let mut best = std::mem::MaybeUninit::<cublasLtMatmulHeuristicResult_t>::zeroed();
        let mut found = 0;
        // SAFETY: the documented signatures, with live descriptors and room for one result.
        unsafe {
            call!(api, cublasLtMatmulAlgoGetHeuristic(
                self.handle => Handle, product.handle => Handle,
                la.handle => Handle, lb.handle => Handle, lc.handle => Handle, lc.handle => Handle,
                preference.handle => Handle, 1 => i32, best.as_mut_ptr().cast() => Handle, &mut found => *mut i32,
            ))?;
            if found == 0 {
                return Err(Error::Other("cuBLASLt's heuristic offers no algorithm".to_owned()));
            }
            call!(api, cublasLtMatmul(
                self.handle => Handle, product.handle => Handle, &types.one => *const u64,
                a.address => u64, la.handle => Handle, b.address => u64, lb.handle => Handle, &ZERO => *const u64,
                out.address => u64, lc.handle => Handle, out.address => u64, lc.handle => Handle,
                best.as_mut_ptr().cast() => Handle, self.workspace.all().address => u64, WORKSPACE_BYTES => usize,
                ptr::null_mut() => Handle,
            ))
        }
    }

    fn product(&self, case: &Case, types: &Types, bias: Option<Span<'_>>) -> Result<Descriptor> {
        let (api, transpose) = (self.cublas.api, case.shape.transpose);
        // SAFETY: the documented signatures and attribute types.
        unsafe {
            let it = create!(api, |out| cublasLtMatmulDescCreate(out => *mut Handle, types.compute => cublasComputeType_t, types.scale => cudaDataType_t), cublasLtMatmulDescDestroy)?;
            set!(api, cublasLtMatmulDescSetAttribute(it), [
                CUBLASLT_MATMUL_DESC_TRANSA => operation(transpose.a()),
                CUBLASLT_MATMUL_DESC_TRANSB => operation(transpose.b()),
            ]);
            if let Some(bias) = bias {
                set!(api, cublasLtMatmulDescSetAttribute(it), [
                    CUBLASLT_MATMUL_DESC_EPILOGUE => cublasLtEpilogue_t::CUBLASLT_EPILOGUE_RELU_BIAS,
                    CUBLASLT_MATMUL_DESC_BIAS_POINTER => bias.address,
                ]);
            }
            Ok(it)
        }
    }

    fn layout(&self, matrix: Stored, dtype: cudaDataType_t, batch: usize) -> Result<Descriptor> {
        let api = self.cublas.api;
        // SAFETY: the documented signatures and attribute types.
        unsafe {
            let it = create!(api, |out| cublasLtMatrixLayoutCreate(
                out => *mut Handle, dtype => cudaDataType_t, matrix.rows => u64, matrix.columns => u64, matrix.rows => u64,
            ), cublasLtMatrixLayoutDestroy)?;
            if batch > 1 {
                set!(api, cublasLtMatrixLayoutSetAttribute(it), [
                    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT => batch as i32,
                    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET => matrix.stride(),
                ]);
            }
            Ok(it)
        }
    }

    fn preference(&self) -> Result<Descriptor> {
        let api = self.cublas.api;
        // The oracle's bounds hold only if partial sums stay in the accumulator's precision.
        let reduction = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        // SAFETY: the documented signatures and attribute types.
        unsafe {
            let it = create!(api, |out| cublasLtMatmulPreferenceCreate(out => *mut Handle), cublasLtMatmulPreferenceDestroy)?;
            set!(api, cublasLtMatmulPreferenceSetAttribute(it), [
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES => WORKSPACE_BYTES,
                CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK => reduction,
            ]);
            Ok(it)
        }
    }
}
