//! The precisions that TensorRT engines are built in.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Display, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
pub enum Precision {
    Fp32,
    Fp16,
}

impl Precision {
    pub fn dtype(self) -> Dtype {
        match self {
            Self::Fp32 => Dtype::F32,
            Self::Fp16 => Dtype::F16,
        }
    }

    pub fn build_id(self) -> CheckId {
        CheckId::new(format!("tensorrt/{self}/build"))
    }

    pub fn infer_id(self) -> CheckId {
        CheckId::new(format!("tensorrt/{self}/infer"))
    }
}
