//! The groups of checks, with the properties and the ids of each. A group's name is the first part of its checks' ids.

use strum::{Display, EnumIter, IntoEnumIterator, VariantArray};

use super::libs::LibsCase;
use super::tensorrt::Precision;
use super::*;
use crate::model::framework::{DEVICE, Framework, IMPORT, Operation::SparseConv};

/// In the order that reports list them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Group {
    /// What kept a cell from running. The CLI adds these results.
    Cell,
    Version,
    Audit,
    Driver,
    Nvrtc,
    Gemm,
    Conv,
    Libs,
    TensorRt,
    #[strum(transparent)]
    Framework(Framework),
    Import,
    Command,
    /// What kept a required check from running. The CLI adds these results.
    Require,
}

/// What the verdict and the reports need to know about a group.
#[expect(dead_code, reason = "the verdict and the reports still compare the names of groups")]
#[derive(Debug, Clone, Copy, Default)]
pub struct Properties {
    /// Each case tests a different thing. In other groups all the cases exercise one library.
    pub independent_cases: bool,
    /// A check exists only while there is something to report, so one that disappears was not dropped.
    pub findings_only: bool,
    /// The CLI adds its results, and none of them can pass.
    pub added_by_cli: bool,
    /// The user wrote its checks, and chose their names.
    pub from_user: bool,
    /// A check that fails for lack of a driver keeps its failure. In other groups it is skipped.
    pub reports_missing_driver: bool,
    /// Every case that is compared with a reference runs a product or a convolution, even if its id names neither.
    pub always_multiplies: bool,
    /// The components whose change most likely explains a new failure, the likeliest first.
    pub relies_on: &'static [&'static str],
}

impl Group {
    #[expect(dead_code, reason = "the verdict and the reports still compare the names of groups")]
    pub fn properties(self) -> Properties {
        let plain = Properties::default();
        let separate = Properties { independent_cases: true, ..plain };
        match self {
            Self::Cell | Self::Require => Properties { added_by_cli: true, findings_only: true, ..separate },
            Self::Version | Self::Libs => separate,
            Self::Audit => Properties { findings_only: true, reports_missing_driver: true, ..separate },
            Self::Driver => Properties { reports_missing_driver: true, relies_on: &["driver", "cuda"], ..plain },
            Self::Nvrtc => Properties { relies_on: &["nvrtc", "driver"], ..plain },
            Self::Gemm => Properties { relies_on: &["cublas", "cuda"], ..plain },
            Self::Conv => Properties { relies_on: &["cudnn", "cublas", "nvrtc", "cuda"], ..plain },
            Self::TensorRt => {
                Properties { always_multiplies: true, relies_on: &["tensorrt", "cudnn", "cublas", "cuda"], ..plain }
            }
            Self::Framework(it) => {
                Properties { always_multiplies: it.cases().all(|case| case.operation == SparseConv), ..plain }
            }
            Self::Import => Properties { from_user: true, ..separate },
            Self::Command => Properties { from_user: true, reports_missing_driver: true, ..separate },
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::iter().flat_map(|group| match group {
            Self::Framework(_) => Framework::VARIANTS.iter().copied().map(Self::Framework).collect(),
            single => vec![single],
        })
    }

    /// Absent for an id that another release of gpuvet wrote, in a group that this one lacks.
    pub fn of(id: &CheckId) -> Option<Self> {
        static NAMED: LazyLock<Vec<(String, Group)>> =
            LazyLock::new(|| Group::all().map(|group| (group.to_string(), group)).collect());
        NAMED.iter().find(|(name, _)| name == id.group()).map(|(_, group)| *group)
    }

    /// The ids that a user's glob can select. Absent where they depend on the image or on the matrix.
    pub(super) fn fixed_ids(self) -> Option<Vec<CheckId>> {
        let (single, cases): (Vec<_>, Vec<_>) = match self {
            Self::Audit | Self::Import | Self::Command => return None,
            Self::Cell | Self::Require => (vec![], vec![]),
            Self::Version => (vec![ANYTHING_FOUND], Subject::all().map(version_id).collect()),
            Self::Driver => (vec![DRIVER_INIT, DRIVER_PTX, DRIVER_RUNTIME], vec![]),
            Self::Nvrtc => (vec![NVRTC_KERNEL], vec![]),
            Self::Gemm => (vec![GEMM_INIT], gemm::cases().map(|(id, _)| id).collect()),
            Self::Conv => (vec![CONV_INIT], conv::cases().map(|(id, _)| id).collect()),
            Self::Libs => (vec![], LibsCase::VARIANTS.iter().map(|case| case.id()).collect()),
            Self::TensorRt => {
                let stages = Precision::VARIANTS.iter().flat_map(|it| [it.build_id(), it.infer_id()]);
                (vec![TENSORRT_INIT, TENSORRT_PYTHON], stages.collect())
            }
            Self::Framework(framework) => {
                let names = [IMPORT, DEVICE].into_iter().chain(framework.cases().map(|case| case.name));
                (vec![], names.map(|name| framework.id(name)).collect())
            }
        };
        Some(single.into_iter().map(CheckId::new).chain(cases).collect())
    }
}
