//! Gives stored results the fields that were added after they were written.

use crate::model::catalog::DRIVER_PTX;
use crate::model::results::{CellResult, CheckResult, Evidence, SkipReason, Status};

/// The first results of format 1 have `evidence` and `skip_reason` only in their numbers and messages.
pub fn complete(cell: &mut CellResult) {
    for check in &mut cell.checks {
        match check.status {
            Status::Skip if check.skip_reason.is_none() => check.skip_reason = Some(skip_reason(check)),
            Status::Pass | Status::Warn if check.error_ratio.is_some() && check.id.as_str() != DRIVER_PTX => {
                check.evidence = Some(Evidence::Compared);
            }
            _ => {}
        }
    }
}

fn skip_reason(check: &CheckResult) -> SkipReason {
    let says = |words: &str| check.message.starts_with(words);
    match &check.blocked_by {
        Some(cause) if says(&format!("blocked by {cause}: ")) => SkipReason::SameCause,
        Some(_) => SkipReason::Blocked,
        None if says("skipped by") => SkipReason::ByUser,
        None if says("it needs a GPU") => SkipReason::NeedsGpu,
        None if says("audited only") => SkipReason::AuditOnly,
        None => SkipReason::Unsupported,
    }
}
