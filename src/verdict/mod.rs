//! Turns observations into statuses, blame, causes, fixes and a cell's verdict. It does no I/O.

mod commands;
mod diagnosis;
mod fold;
pub mod kinds;
mod outcome;
mod policy;
pub mod retry;
pub mod rules;
pub mod startup;
mod versions;

use std::time::Duration;

use crate::model::catalog::group::Group;
use crate::model::catalog::{ANYTHING_FOUND, DRIVER_INIT, DRIVER_PTX};
use crate::model::cell::Cell;
use crate::model::check_id::CheckId;
use crate::model::component::Component;
use crate::model::environment::Environment;
use crate::model::fault::FaultKind;
use crate::model::protocol::Fact;
use crate::model::results::{CellResult, CheckResult, SkipReason, Status, Verdict};
use crate::model::transcript::Transcript;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Warnings {
    Allowed,
    /// `--strict`.
    Fail,
}

/// Why the probe's events stopped, if it did not get to its end.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Exited { code: Option<i64>, output: String },
    TimedOut(Duration),
    Interrupted,
}

/// Fills in `result`'s checks, versions, GPU and verdict.
pub fn judge(cell: &Cell, transcript: &Transcript, ending: &Ending, warnings: Warnings, result: &mut CellResult) {
    let cut_off = (!transcript.is_whole()).then(|| startup::cut_off(transcript, ending));
    let one = |id: &CheckId| match transcript.observation(id) {
        Some(observation) => outcome::judge(cell, &result.packages, transcript, observation),
        None => unanswered(id, cut_off.as_ref()),
    };
    let mut checks: Vec<_> = transcript.announced.iter().map(one).collect();
    let gpu_evidence = checks.iter().any(|check| is_gpu_evidence(cell, check));
    // A framework may have everything linked in.
    checks.retain(|check| !gpu_evidence || check.id.as_str() != ANYTHING_FOUND);
    if transcript.host_is_sound {
        checks
            .iter_mut()
            .filter(|it| it.id.as_str() == DRIVER_INIT && it.status == Status::Error)
            .for_each(blame_the_image);
    }
    checks.sort_by_key(|check| Group::of(&check.id));
    policy::apply_known_failures(&cell.known_failures, &mut checks);
    fold::one_finding_a_fault(transcript.device(), &mut checks);
    match cut_off {
        Some(cut_off) => checks.insert(0, cut_off),
        None => policy::apply_requirements(&cell.require, transcript, &mut checks),
    }
    if warnings == Warnings::Fail {
        checks.iter_mut().filter(|check| check.status == Status::Warn).for_each(|check| check.status = Status::Fail);
    }
    record_facts(transcript, result);
    conclude(checks, gpu_evidence, result);
}

/// Ends a cell with the one check that stopped it before the probe could run.
pub fn refuse(check: CheckResult, result: &mut CellResult) {
    conclude(vec![check], false, result);
}

fn conclude(checks: Vec<CheckResult>, gpu_evidence: bool, result: &mut CellResult) {
    result.checks = checks;
    result.verdict = match result.checks.iter().map(|check| check.status).min() {
        Some(Status::Fail) => Verdict::Fail,
        Some(Status::Error) | None => Verdict::Error,
        Some(_) if gpu_evidence => Verdict::Pass,
        Some(_) => Verdict::Audited,
    };
    if result.verdict == Verdict::Audited {
        // So that a JUnit reader, which knows no verdicts, does not show a clean pass.
        let message = "audited only: none of the image's libraries computed on a GPU";
        result.checks.push(CheckResult::skipped(CheckId::new("cell/gpu"), SkipReason::AuditOnly, message));
    }
}

/// The PTX kernel does not count: it goes through nothing that the image brings.
fn is_gpu_evidence(cell: &Cell, check: &CheckResult) -> bool {
    let compared = check.error_ratio.is_some() && check.id.as_str() != DRIVER_PTX;
    let on_gpu = cell.commands.iter().any(|command| command.gpus > 0 && command.id() == check.id);
    matches!(check.status, Status::Pass | Status::Warn)
        && (compared || (on_gpu && !check.kind.is_some_and(|kind| outcome::MISSED_THE_GPU.contains(&kind))))
}

fn blame_the_image(init: &mut CheckResult) {
    // These come and go, so a control that works proves nothing.
    if init.kind == Some(FaultKind::OutOfMemory) || rules::host_trouble(&init.message).is_some() {
        return;
    }
    init.status = Status::Fail;
    init.message += "; the same GPU works from a minimal image";
    init.fix = Some(
        "Remove any `libcuda` or `libnvidia-*` files from the image, and check its user and its CUDA_* variables."
            .to_owned(),
    );
}

fn unanswered(id: &CheckId, cut_off: Option<&CheckResult>) -> CheckResult {
    let kind = cut_off.and_then(|it| it.kind).unwrap_or(FaultKind::Unknown);
    CheckResult::new(id.clone(), Status::Error, "it was announced, and has no result").because(kind, "See cell/probe.")
}

fn record_facts(transcript: &Transcript, result: &mut CellResult) {
    if let Some(device) = transcript.device() {
        result.host.gpu = Some(device.name.clone());
        result.host.compute_capability = Some(device.capability);
        result.host.driver = device.driver.clone();
    }
    let Environment { stacks, python, .. } = &transcript.environment;
    let in_python = python.iter().flat_map(|it| {
        it.frameworks.keys().copied().map(Component::Framework).chain(it.version.as_ref().map(|_| Component::Python))
    });
    let components =
        stacks.iter().flat_map(|stack| stack.libraries.keys().copied().map(Component::Library)).chain(in_python);
    result.components = transcript.is_whole().then(|| components.collect());
    result.audit =
        transcript.facts.iter().find_map(|fact| if let Fact::Audit(it) = fact { Some(it.clone()) } else { None });
    result.loaded = transcript.loaded().cloned().collect();
    result.loaded.sort_by_key(|loaded| (loaded.subject, loaded.stack));
    for loaded in &result.loaded {
        result.versions.entry(loaded.subject).or_insert_with(|| loaded.version.clone());
    }
}
