//! A library's call for some work, with the algorithms that it offers.

use std::fmt;

use crate::model::catalog::bugs::LtAlgorithm;
use crate::model::catalog::gemm::{Api, Case};
use crate::model::catalog::work::Work;
use crate::model::device::ComputeCapability;
use crate::probe::bindings::cublas::{self, Reduction};
use crate::probe::bindings::cublas_lt::{self, CublasLt, Operands, Product};
use crate::probe::bindings::cudnn::{self, Convolution, Cudnn};
use crate::probe::bindings::driver::Span;
use crate::probe::bindings::reference::Tolerance;
use crate::probe::bindings::{Error, Result};
use crate::probe::oracle;
use crate::probe::oracle::data_sets::DataSets;

#[derive(Clone, Copy)]
pub enum Handle<'a> {
    Cublas(&'a CublasLt),
    Cudnn(&'a Cudnn),
}

pub enum Call<'a> {
    Gemm(Product<'a>, Vec<cublas_lt::Algorithm>),
    Conv(Convolution<'a>, Vec<cudnn::Algorithm>),
}

impl<'a> Call<'a> {
    pub fn new(handle: Handle<'a>, work: &Work, gpu: ComputeCapability) -> Result<Self> {
        match (handle, *work) {
            (Handle::Cublas(lt), Work::Gemm(case)) => {
                let product = lt.product(case, Reduction::Any)?;
                product.algorithms().map(|algorithms| Self::Gemm(product, algorithms))
            }
            (Handle::Cudnn(cudnn), Work::Conv(case)) => {
                let convolution = cudnn.convolution(case)?;
                // What a transform may lose can hide a wrong element, so each also runs where it may lose nothing.
                let with_repeat =
                    |algorithm: cudnn::Algorithm| [algorithm].into_iter().chain(algorithm.in_plain_f32(gpu));
                let algorithms = convolution.algorithms()?.into_iter().flat_map(with_repeat).collect();
                Ok(Self::Conv(convolution, algorithms))
            }
            _ => unreachable!("work is planned on its own library"),
        }
    }

    /// The methods below take a place in this list.
    pub fn algorithms(&self) -> Vec<String> {
        fn names(all: &[impl fmt::Display]) -> Vec<String> {
            all.iter().map(ToString::to_string).collect()
        }
        match self {
            Self::Gemm(_, all) => names(all),
            Self::Conv(_, all) => names(all),
        }
    }

    /// Whether it is the algorithm before it, held to f32.
    pub fn is_a_repeat(&self, algorithm: usize) -> bool {
        matches!(self, Self::Conv(_, all) if all[algorithm].is_restricted)
    }

    pub fn workspace_bytes(&self, algorithm: usize) -> Result<usize> {
        match self {
            Self::Gemm(..) => Ok(0),
            Self::Conv(convolution, all) => convolution.workspace_bytes(all[algorithm]),
        }
    }

    /// The data that it is checked on, and how far off it may be.
    pub fn test(&self, algorithm: usize, work: &Work, gpu: ComputeCapability) -> (DataSets, Tolerance) {
        let (Self::Conv(_, all), Work::Conv(case)) = (self, work) else {
            return (DataSets::direct(work), Tolerance::default());
        };
        DataSets::for_precision(
            work,
            oracle::conv::precision(case, all[algorithm].name, all[algorithm].transformed(gpu)),
        )
    }

    pub fn launch(&self, algorithm: usize, workspace: Span<'_>, [a, b, out]: [Span<'_>; 3]) -> Result<()> {
        match self {
            Self::Gemm(product, all) => product.run(all[algorithm], Operands { a, b, third: None, out, alpha: 1.0 }),
            Self::Conv(convolution, all) => convolution.run(all[algorithm], workspace, [a, b, out]),
        }
    }

    /// cuBLAS does not say what it chooses, but it asks cuBLASLt's heuristics.
    pub fn in_cublas_lt(&self, algorithm: usize, handle: Handle<'_>, work: &Work) -> Option<LtAlgorithm> {
        let (Self::Gemm(_, all), Handle::Cublas(lt), Work::Gemm(case)) = (self, handle, *work) else { return None };
        let first_offered =
            || lt.product(Case { api: Api::Lt, ..case }, Reduction::Any).ok()?.algorithms().ok()?.first().copied();
        match if case.api == Api::Lt { all[algorithm] } else { first_offered()? } {
            cublas_lt::Algorithm::Lt { id, splits, .. } => Some(LtAlgorithm { id, splits: splits.try_into().ok()? }),
            cublas_lt::Algorithm::Default => None,
        }
    }
}

pub fn is_refusal(error: &Error) -> bool {
    // An invalid value would be gpuvet's own mistake here, since these calls have no optional settings.
    cudnn::is_refusal(error) || (cublas::is_refusal(error) && !error.to_string().contains("INVALID_VALUE"))
}
