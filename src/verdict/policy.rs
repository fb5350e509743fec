//! The matrix's own say in the statuses: `known_failures` and `require`.

use super::kinds;
use crate::model::catalog::group::Group;
use crate::model::cell::{Cell, GpuChoice, KnownFailure};
use crate::model::check_id::{CheckGlob, CheckId};
use crate::model::fault::FaultKind;
use crate::model::framework::{DEVICE, IMPORT};
use crate::model::results::{CheckResult, SkipReason, Status};
use crate::model::server::KERNELS;

pub fn apply_known_failures(known: &[KnownFailure], checks: &mut [CheckResult]) {
    let names = |entry: &KnownFailure, check: &CheckResult| entry.checks.iter().any(|glob| glob.matches(&check.id));
    let covers = |entry: &KnownFailure, kind| entry.kind.map_or(kind != FaultKind::WrongResults, |own| own == kind);
    // An entry is stale only if nothing that it names fails, could not be tried, or may have passed by chance.
    let in_doubt = |check: &CheckResult| {
        check.status <= Status::Error || check.blocked_by.is_some() || check.id.is_in(Group::Sweep)
    };
    let stale: Vec<_> =
        known.iter().filter(|entry| !checks.iter().any(|it| names(entry, it) && in_doubt(it))).collect();

    for check in checks {
        let kind = check.kind.unwrap_or(FaultKind::Unknown);
        if check.status == Status::Fail
            && let Some(entry) = known.iter().find(|entry| names(entry, check) && covers(entry, kind))
        {
            check.status = Status::KnownFailure;
            check.message = format!("{} (known: {})", check.message, entry.reason);
        } else if check.status == Status::Pass
            && let Some(entry) = stale.iter().find(|entry| names(entry, check))
        {
            check.status = Status::Warn;
            check.message = format!("it passes, but is listed as a known failure ({})", entry.reason);
            check.kind = Some(entry.kind.unwrap_or(FaultKind::Unknown));
            check.fix = Some("Remove the entry from `known_failures`.".to_owned());
        }
    }
}

/// Adds a `require/GLOB` check for each requirement that is not met.
pub fn apply_requirements(cell: &Cell, left_out: &[CheckId], checks: &mut Vec<CheckResult>) {
    for glob in &cell.require {
        let id = CheckId::new(format!("require/{glob}"));
        let unmet = unmet(glob, &cell.gpus, left_out, checks);
        let Some((status, why)) = unmet.filter(|_| checks.iter().all(|check| check.id != id)) else { continue };
        let check = CheckResult::new(id, status, format!("`{glob}` is required, but {why}"));
        checks.push(match status {
            Status::Fail => check.because(FaultKind::NothingToValidate, kinds::fix(FaultKind::NothingToValidate)),
            Status::Skip => CheckResult { skip_reason: Some(SkipReason::NeedsGpu), ..check },
            _ => {
                check.because(FaultKind::Unknown, "Run it on a GPU that can, and do not skip it; or narrow `require`.")
            }
        });
    }
}

/// Every check that `glob` names must run. One that the GPU or the library cannot do is excused, if another does run.
fn unmet(glob: &CheckGlob, gpus: &GpuChoice, left_out: &[CheckId], checks: &[CheckResult]) -> Option<(Status, String)> {
    let is_waived = |id: &CheckId| *gpus == GpuChoice::None && !id.properties().needs_no_gpu;
    if let Some(id) = left_out.iter().filter(|id| glob.matches(id)).min_by_key(|id| is_waived(id)) {
        return Some((if is_waived(id) { Status::Skip } else { Status::Error }, format!("`--checks` leaves out {id}")));
    }
    let named: Vec<_> = checks.iter().filter(|check| glob.matches(&check.id)).collect();
    if named.is_empty() {
        return Some((Status::Fail, "the image has nothing that such a check could run on".to_owned()));
    }
    if let Some(uncounted) = named.iter().find(|it| {
        it.id.as_str() == KERNELS && matches!(it.status, Status::Pass | Status::Warn) && it.kernels.is_none()
    }) {
        return Some((Status::Error, uncounted.message.clone()));
    }
    let sets_up = |check: &CheckResult| ["init", "reference", IMPORT, DEVICE].contains(&check.id.case());
    let any_ran = named.iter().any(|check| check.status != Status::Skip && !sets_up(check));
    let unmet = named.iter().filter(|check| check.status == Status::Skip).filter_map(|check| {
        let unsupported = check.is_skipped_as(SkipReason::Unsupported);
        let blocker = checks.iter().find(|other| Some(&other.id) == check.blocked_by.as_ref());
        let status = match blocker.map(|it| it.status) {
            Some(Status::Fail | Status::Error) => return None,
            Some(_) => Status::Fail,
            None if check.shows_a_cpu_only_build() => Status::Fail,
            None if any_ran && unsupported => return None,
            // What the user has asked to run with no GPU is not the host's error.
            None if *gpus == GpuChoice::None && !check.is_skipped_as(SkipReason::ByUser) => Status::Skip,
            None => Status::Error,
        };
        Some((status, format!("{} did not run: {}", check.id, check.message)))
    });
    unmet.min_by_key(|(status, _)| *status)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The status that `require: [GROUP/*]` adds, where the first checks pass and the others are unsupported.
    fn status(group: &str, passing: &[&str], unsupported: &[&str]) -> Option<Status> {
        let id = |case| CheckId::new(format!("{group}/{case}"));
        let mut checks: Vec<_> = passing.iter().map(|case| CheckResult::new(id(case), Status::Pass, "")).collect();
        checks.extend(unsupported.iter().map(|case| CheckResult::skipped(id(case), SkipReason::Unsupported, "")));
        unmet(&format!("{group}/*").parse().unwrap(), &GpuChoice::All, &[], &checks).map(|(status, _)| status)
    }

    #[test]
    fn a_sweep_that_passes_does_not_make_an_entry_stale() {
        let statuses = ["sweep/gemm/known-bugs", "gemm/f16/odd"].map(|id| {
            let entry = KnownFailure { checks: vec![id.parse().unwrap()], kind: None, reason: String::new() };
            let mut checks = [CheckResult::new(CheckId::new(id), Status::Pass, "")];
            apply_known_failures(&[entry], &mut checks);
            checks[0].status
        });
        assert_eq!(statuses, [Status::Pass, Status::Warn]);
    }

    #[test]
    fn setting_a_library_up_does_not_meet_a_requirement() {
        assert_eq!(status("gemm", &["init", "f32/odd"], &["fp8/lt-odd"]), None);
        assert_eq!(status("gemm", &["init"], &["fp8/lt-odd"]), Some(Status::Error));
        assert_eq!(status("jax", &["import"], &["device", "jit"]), Some(Status::Fail));
    }
}
