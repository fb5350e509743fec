//! Gathers a cell's findings by what caused them.

use std::collections::BTreeSet;

use crate::model::catalog::group::Group;
use crate::model::check_id::CheckId;
use crate::model::fault::FaultKind;
use crate::model::results::{CellResult, CheckResult, Status};

/// Says why the probe stopped, and so why the checks after it have no result.
const CUT_OFF: &str = "cell/probe";

/// One footnote.
pub struct Cause<'a> {
    /// Its status, kind, message and fix stand for all.
    pub first: &'a CheckResult,
    pub checks: BTreeSet<&'a CheckId>,
    /// Indexes of the table's entries.
    pub entries: Vec<usize>,
}

impl Cause<'_> {
    pub fn kind(&self) -> String {
        self.first.kind.map_or_else(|| self.first.status.to_string(), |kind| kind.to_string())
    }

    /// Such as `conv/f16/forward and 11 more`.
    pub fn check_list(&self) -> String {
        match self.checks.len() {
            0 | 1 => self.first.id.to_string(),
            count => format!("{} and {} more", self.first.id, count - 1),
        }
    }
}

/// The checks that neither passed nor were skipped, in one list for each cause, the worst first.
pub fn findings(cell: &CellResult) -> Vec<Vec<&CheckResult>> {
    let mut lists: Vec<Vec<&CheckResult>> = Vec::new();
    for check in cell.checks.iter().filter(|check| check.status < Status::Pass) {
        match lists.iter_mut().find(|list| follows_from(check, list[0])) {
            Some(list) => list.push(check),
            None => lists.push(vec![check]),
        }
    }
    lists.sort_by_key(|list| list[0].status);
    lists
}

fn follows_from(check: &CheckResult, first: &CheckResult) -> bool {
    let unanswered = first.id.as_str() == CUT_OFF && check.status == Status::Error;
    // One library's wrong numbers, say, are one fault, though each message has figures of its own.
    let same_fault = check.status == first.status && is_diagnosed(check) && check.id.subject() == first.id.subject();
    check.kind == first.kind && (unanswered || same_fault || signature(check) == signature(first))
}

/// Equal for checks that name the same cause, in one cell or in two.
pub fn signature(check: &CheckResult) -> (u8, Option<FaultKind>, &str, &str) {
    // An exit code, a signal or a time limit names no cause, so it says nothing of any other program.
    let is_symptom = match check.kind {
        Some(FaultKind::Crash | FaultKind::Timeout) => true,
        _ => check.id.is_in(Group::Command) && !is_diagnosed(check),
    };
    (check.status as u8, check.kind, &check.message, if is_symptom { check.id.subject() } else { "" })
}

fn is_diagnosed(check: &CheckResult) -> bool {
    !matches!(check.kind, None | Some(FaultKind::Unknown | FaultKind::Crash | FaultKind::Timeout))
}
