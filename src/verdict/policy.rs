//! The matrix's own say in the statuses: `known_failures` and `require`.

use super::kinds;
use crate::model::cell::KnownFailure;
use crate::model::check_id::{CheckGlob, CheckId};
use crate::model::fault::FaultKind;
use crate::model::framework::{DEVICE, IMPORT};
use crate::model::protocol::{Outcome, Skip};
use crate::model::results::{CheckResult, Status};
use crate::model::transcript::Transcript;

pub fn apply_known_failures(known: &[KnownFailure], checks: &mut [CheckResult]) {
    let names = |entry: &KnownFailure, check: &CheckResult| entry.checks.iter().any(|glob| glob.matches(&check.id));
    let covers = |entry: &KnownFailure, kind| entry.kind.map_or(kind != FaultKind::WrongResults, |own| own == kind);
    // An entry is stale only if nothing that it names fails, or could not be tried.
    let in_doubt = |check: &CheckResult| check.status <= Status::Error || check.blocked_by.is_some();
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
pub fn apply_requirements(required: &[CheckGlob], transcript: &Transcript, checks: &mut Vec<CheckResult>) {
    for glob in required {
        let id = CheckId::new(format!("require/{glob}"));
        if let Some((status, why)) =
            unmet(glob, transcript, checks).filter(|_| checks.iter().all(|check| check.id != id))
        {
            let kind = if status == Status::Fail { FaultKind::NothingToValidate } else { FaultKind::Unknown };
            let fix = if status == Status::Fail {
                kinds::fix(kind)
            } else {
                "Run it on a GPU that can, and do not skip it; or narrow `require`."
            };
            checks.push(CheckResult::new(id, status, format!("`{glob}` is required, but {why}")).because(kind, fix));
        }
    }
}

/// Every check that `glob` names must run. One that the GPU or the library cannot do is excused, if another does run.
fn unmet(glob: &CheckGlob, transcript: &Transcript, checks: &[CheckResult]) -> Option<(Status, String)> {
    if let Some(left_out) = transcript.left_out.iter().find(|id| glob.matches(id)) {
        return Some((Status::Error, format!("`--checks` leaves out {left_out}")));
    }
    let named: Vec<_> = checks.iter().filter(|check| glob.matches(&check.id)).collect();
    if named.is_empty() {
        return Some((Status::Fail, "the image has nothing that such a check could run on".to_owned()));
    }
    let sets_up = |check: &CheckResult| ["init", IMPORT, DEVICE].contains(&check.id.case());
    let any_ran = named.iter().any(|check| check.status != Status::Skip && !sets_up(check));
    named.iter().filter(|check| check.status == Status::Skip).find_map(|check| {
        let outcome = transcript.observation(&check.id).map(|it| &it.outcome);
        let unsupported = matches!(outcome, Some(Outcome::Skipped(Skip::Unsupported(_))));
        let blocker = checks.iter().find(|other| Some(&other.id) == check.blocked_by.as_ref());
        let status = match blocker.map(|it| it.status) {
            Some(Status::Fail | Status::Error) => return None,
            Some(_) => Status::Fail,
            // Only a CPU-only build has its `device` check skipped in this way.
            None if check.id.case() == DEVICE && unsupported => Status::Fail,
            None if any_ran && unsupported => return None,
            None => Status::Error,
        };
        Some((status, format!("{} did not run: {}", check.id, check.message)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::protocol::{Event, Observation};

    /// The status that `require: [GROUP/*]` adds, where the first checks pass and the others are unsupported.
    fn status(group: &str, passing: &[&str], unsupported: &[&str]) -> Option<Status> {
        let id = |case| CheckId::new(format!("{group}/{case}"));
        let mut checks: Vec<_> = passing.iter().map(|case| CheckResult::new(id(case), Status::Pass, "")).collect();
        let mut transcript = Transcript::default();
        for case in unsupported {
            checks.push(CheckResult::new(id(case), Status::Skip, ""));
            let outcome = Outcome::Skipped(Skip::Unsupported(String::new()));
            transcript.record(Event::Finished(Observation {
                id: id(case),
                seconds: 0.0,
                outcome,
                output: String::new(),
            }));
        }
        unmet(&format!("{group}/*").parse().unwrap(), &transcript, &checks).map(|(status, _)| status)
    }

    #[test]
    fn setting_a_library_up_does_not_meet_a_requirement() {
        assert_eq!(status("gemm", &["init", "f32/odd"], &["fp8/lt-odd"]), None);
        assert_eq!(status("gemm", &["init"], &["fp8/lt-odd"]), Some(Status::Error));
        assert_eq!(status("jax", &["import"], &["device", "jit"]), Some(Status::Fail));
    }
}
