//! The checks of the `libs` group: one for each smaller library, and one for cuDNN's graph API.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::model::check_id::CheckId;
use crate::model::library::Library;

/// In the order that they run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
pub enum LibsCase {
    CudnnGraph,
    Curand,
    Cusolver,
    Cusparse,
    Cufft,
    Nccl,
}

impl LibsCase {
    pub fn id(self) -> CheckId {
        CheckId::new(format!("libs/{self}"))
    }

    pub fn library(self) -> Library {
        match self {
            Self::CudnnGraph => Library::Cudnn,
            Self::Curand => Library::Curand,
            Self::Cusolver => Library::Cusolver,
            Self::Cusparse => Library::Cusparse,
            Self::Cufft => Library::Cufft,
            Self::Nccl => Library::Nccl,
        }
    }
}
