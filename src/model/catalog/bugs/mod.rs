//! Releases of NVIDIA's libraries that are known to give wrong results or to crash, and the checks that show it.

mod table;

use super::work::Work;
use crate::model::check_id::{CheckGlob, CheckId};
use crate::model::device::ComputeCapability;
use crate::model::fault::FaultKind;
use crate::model::library::Library;
use crate::model::version::{Requirement, Version};
pub use table::BUGS;

pub struct Bug {
    /// Part of a check's id.
    pub name: &'static str,
    pub library: Library,
    /// The library's own releases, not the toolkit's. Where the source names no first one, there is no lower limit.
    pub releases: &'static str,
    /// Absent where the source names none.
    pub fixed: Option<&'static str>,
    /// Compute capabilities, whole or as a major number. Empty where the source names none.
    pub gpus: &'static [&'static str],
    pub trigger: &'static str,
    pub effect: Effect,
    pub source: &'static str,
    pub coverage: Coverage,
    /// Globs for the checks that it would fail.
    pub checks: &'static [&'static str],
    /// Whether a call has its trigger, for the shapes that no glob can name.
    pub is_met_by: fn(&Call) -> bool,
    /// The release and the GPU on which gpuvet has shown it.
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for the manual, which a test writes"))]
    pub reproduced: Option<&'static str>,
}

/// Work, and how the library chose to do it.
pub struct Call {
    pub work: Work,
    pub lt_algorithm: Option<LtAlgorithm>,
}

#[derive(Debug, Clone, Copy)]
pub struct LtAlgorithm {
    pub id: i32,
    /// Into how many parts it splits K.
    pub splits: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Effect {
    #[strum(to_string = "wrong results")]
    Wrong,
    #[strum(to_string = "wrong results or a crash")]
    WrongOrCrash,
    #[strum(to_string = "a crash")]
    Crash,
    #[strum(to_string = "a hang")]
    Hang,
    #[strum(to_string = "a refusal")]
    Refusal,
}

#[derive(Debug, Clone, Copy)]
pub enum Coverage {
    /// An ordinary program would meet it, and the standard suite has a case for it.
    Standard {
        /// The name of that case in the frameworks that have it.
        in_frameworks: &'static str,
    },
    /// It needs a forced algorithm or an unusual call, and the full suite has a case for it.
    Full,
    /// No case is written for it, since its trigger is not known well enough or is a call that gpuvet does not make.
    NoCase,
}

impl Bug {
    /// The bug of this release whose trigger all of these failed calls have. One call that lacks it has a fault of its own.
    pub fn behind(calls: &[Call], version: &Version, gpu: Option<ComputeCapability>) -> Option<&'static Self> {
        let library = calls.first()?.work.library();
        BUGS.iter().find(|bug| bug.affects(library, version, gpu) && calls.iter().all(bug.is_met_by))
    }

    /// With no `gpu`, whether it affects any.
    pub fn affects(&self, library: Library, version: &Version, gpu: Option<ComputeCapability>) -> bool {
        let is_listed = |gpu: ComputeCapability| {
            self.gpus.iter().any(|listed| *listed == gpu.to_string() || *listed == gpu.major.to_string())
        };
        library == self.library
            && self.releases.parse::<Requirement>().is_ok_and(|releases| releases.accepts(version, usize::MAX))
            && (self.gpus.is_empty() || gpu.is_none_or(is_listed))
    }

    pub fn is_shown_by(&self, id: &CheckId) -> bool {
        self.glob_for(id).is_some()
    }

    pub fn glob_for(&self, id: &CheckId) -> Option<&'static str> {
        self.checks.iter().copied().find(|glob| glob.parse::<CheckGlob>().is_ok_and(|glob| glob.matches(id)))
    }

    pub fn explains(&self, kind: FaultKind) -> bool {
        match self.effect {
            Effect::Wrong => kind == FaultKind::WrongResults,
            Effect::Crash => matches!(kind, FaultKind::Crash | FaultKind::IllegalAccess),
            Effect::WrongOrCrash => matches!(kind, FaultKind::WrongResults | FaultKind::IllegalAccess),
            Effect::Hang => kind == FaultKind::Timeout,
            Effect::Refusal => matches!(kind, FaultKind::NoAlgorithm | FaultKind::Unknown),
        }
    }

    /// The case that frameworks run it as, if they do.
    pub fn in_frameworks(&self) -> Option<&'static str> {
        match self.coverage {
            Coverage::Standard { in_frameworks, .. } => Some(in_frameworks),
            Coverage::Full | Coverage::NoCase => None,
        }
    }

    pub fn describe(&self, version: &Version) -> String {
        let Self { library, name, effect, trigger, source, .. } = self;
        let fixed = self.fixed.map(|fixed| format!(", fixed in {fixed}")).unwrap_or_default();
        format!("{library} {version} has the known bug `{name}`{fixed}: {effect} from {trigger} ({source})")
    }

    pub fn advice(&self) -> String {
        match self.fixed {
            Some(fixed) => format!("Move to {} {fixed} or later.", self.library),
            None => format!("Move to a {} outside {}.", self.library, self.releases),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::catalog::Tier;
    use crate::model::catalog::{gemm, large, parse_glob};
    use crate::model::dtype::Dtype;

    #[test]
    fn every_row_is_well_formed() {
        assert_eq!(BUGS.iter().map(|bug| bug.name).collect::<BTreeSet<_>>().len(), BUGS.len());
        for bug in BUGS {
            assert!(bug.releases.parse::<Requirement>().is_ok(), "{}", bug.name);
            assert!(bug.checks.iter().all(|glob| parse_glob(glob).is_ok()), "{}", bug.name);
            let fixed = bug.fixed.map(|it| it.parse().unwrap());
            assert!(fixed.is_none_or(|fixed| !bug.affects(bug.library, &fixed, None)), "{}", bug.name);
        }
    }

    #[test]
    fn a_bug_that_claims_a_case_has_one_in_that_suite() {
        let cases = gemm::cases().map(|(id, _, tier)| (id, tier)).chain(large::cases().map(|(id, _, it)| (id, it)));
        let cases: Vec<_> = cases.chain([(CheckId::new("libs/cudnn-graph"), Tier::Full)]).collect();
        for bug in BUGS.iter().filter(|bug| !matches!(bug.coverage, Coverage::NoCase)) {
            let tier = if matches!(bug.coverage, Coverage::Full) { Tier::Full } else { Tier::Standard };
            assert!(cases.iter().any(|(id, own)| *own == tier && bug.is_shown_by(id)), "{}", bug.name);
        }
    }

    #[test]
    fn a_bug_affects_only_its_releases_and_gpus() {
        let affected = |library, version: &str, gpu: Option<&str>, name: &str| {
            let bug = BUGS.iter().find(|bug| bug.name == name).unwrap();
            bug.affects(library, &version.parse().unwrap(), gpu.map(|it| it.parse().unwrap()))
        };
        let video = ["9.5.1", "9.8.0", "9.14.0", "9.15.0"].map(|it| affected(Library::Cudnn, it, None, "large-conv3d"));
        assert_eq!(video, [false, true, true, false]);
        let gpus = [None, Some("8.0"), Some("9.0"), Some("10.3")];
        assert_eq!(gpus.map(|it| affected(Library::Cublas, "13.1.0", it, "uneven-split-k")), [true, false, true, true]);
        assert!(!affected(Library::Cublas, "9.14.0", None, "large-conv3d"));
    }

    #[test]
    fn only_a_split_that_leaves_whole_stages_and_a_rest_meets_the_split_k_bug() {
        let behind = |k, algorithms: &[(i32, usize)]| {
            let shape = gemm::Shape::new([8, 1, k], gemm::Transpose::NN);
            let case = gemm::Case { api: gemm::Api::Lt, dtype: Dtype::F16, shape, extra: gemm::Extra::Nothing };
            let call = |&(id, splits)| Call { work: Work::Gemm(case), lt_algorithm: Some(LtAlgorithm { id, splits }) };
            Bug::behind(&Vec::from_iter(algorithms.iter().map(call)), &"13.1.0".parse().unwrap(), None)
                .map(|it| it.name)
        };
        assert_eq!([behind(28168, &[(66, 22)]), behind(15368, &[(66, 12)])], [Some("uneven-split-k"); 2]);
        for (k, id, splits) in [(28160, 66, 22), (28168, 21, 22), (28168, 66, 1), (28168, 66, 0), (28200, 66, 22)] {
            assert_eq!(behind(k, &[(id, splits)]), None, "{k} {id} {splits}");
        }
        assert_eq!([behind(28168, &[(66, 22), (21, 1)]), behind(28168, &[])], [None; 2]);
    }

    #[test]
    fn the_docs_page_lists_every_bug() {
        let row = |bug: &Bug| {
            let case = match bug.coverage {
                Coverage::Standard { .. } => format!("`{}`", bug.checks[0]),
                Coverage::Full => format!("`{}` (full)", bug.checks[0]),
                Coverage::NoCase => String::new(),
            };
            let Bug { name, library, releases, trigger, effect, source, .. } = bug;
            let [fixed, seen] = [bug.fixed, bug.reproduced].map(Option::unwrap_or_default);
            let (release, gpus) = (format!("{library} `{releases}`"), bug.gpus.join(", "));
            format!(
                "| `{name}` | {release} | {fixed} | {gpus} | {effect} from {trigger} | {source} | {case} | {seen} |\n"
            )
        };
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/known-bugs.md");
        let (page, rule) = (std::fs::read_to_string(path).unwrap(), "|---|---|---|---|---|---|---|---|\n");
        let expected =
            format!("{}{rule}{}", page.split(rule).next().unwrap(), BUGS.iter().map(row).collect::<String>());
        if std::env::var_os("GPUVET_UPDATE_DOCS").is_some() {
            return std::fs::write(path, expected).unwrap();
        }
        assert!(page == expected, "run `GPUVET_UPDATE_DOCS=1 cargo test docs_page`");
    }
}
