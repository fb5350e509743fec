//! Tells why checks have gone from a cell: the image lost a component, or they only changed their names.

use std::collections::{BTreeSet, HashMap};

use crate::model::catalog::group::Group;
use crate::model::catalog::version_id;
use crate::model::check_id::CheckId;
use crate::model::component::Component;
use crate::model::fault::FaultKind;
use crate::model::results::{CellResult, CheckResult, Run, SkipReason, Status, Verdict};

/// A kind and a message for what the image had, and has no more. A loss that fails a check is told under that check.
pub fn components(old: &CellResult, new: &CellResult, new_run: &Run) -> Vec<(FaultKind, String)> {
    let version_checks = |component: Component| {
        let id = version_id(component);
        new.checks.iter().filter(move |check| check.id.base() == id.as_str())
    };
    let is_lost = |component: &Component| match &new.components {
        Some(now) => !now.contains(component) && version_checks(*component).all(|it| it.status != Status::Fail),
        // With no list, only a run of every check shows what is not there.
        None => {
            let has_looked = new_run.checks.is_empty() && new.verdict != Verdict::Error && !new.versions.is_empty();
            has_looked && !loaded(new).contains(component) && version_checks(*component).next().is_none()
        }
    };
    let had = old.components.clone().unwrap_or_else(|| loaded(old));
    let lost: Vec<_> = had.into_iter().filter(is_lost).map(|component| component.to_string()).collect();
    let lost =
        (!lost.is_empty()).then(|| (FaultKind::LibraryMissing, format!("the image has lost {}", lost.join(", "))));

    let had_gpu_build = |now: &&CheckResult| {
        let before = old.checks.iter().find(|check| check.id == now.id);
        before.is_some_and(|check| check.status != Status::Skip || check.is_skipped_as(SkipReason::NeedsGpu))
    };
    let on_cpu = new.checks.iter().filter(|check| check.shows_a_cpu_only_build()).filter(had_gpu_build);
    let on_cpu = on_cpu.map(|it| (FaultKind::CpuFallback, format!("{} has lost its GPU build", it.id.group_name())));
    lost.into_iter().chain(on_cpu).collect()
}

fn loaded(cell: &CellResult) -> BTreeSet<Component> {
    cell.versions.keys().filter(|subject| subject.framework.is_none()).map(|subject| subject.component).collect()
}

/// The new id of each failure that is still there: on another stack, or in a command that has been renamed.
pub fn renamed_failures<'a>(old: &'a CellResult, new: &'a CellResult) -> HashMap<&'a CheckId, &'a CheckId> {
    let only_in = |own: &'a CellResult, other: &'a CellResult| {
        let failures = own.checks.iter().filter(|check| check.status == Status::Fail);
        failures.filter(|check| other.checks.iter().all(|it| it.id != check.id)).collect::<Vec<_>>()
    };
    let is_same = |a: &CheckResult, b: &CheckResult| {
        let says_the_same = (&a.message, &a.output) == (&b.message, &b.output);
        a.kind == b.kind
            && (a.id.base() == b.id.base() || ([a, b].iter().all(|it| it.id.is_in(Group::Command)) && says_the_same))
    };
    let mut arrived = only_in(new, old);
    let pair = |gone: &'a CheckResult| {
        let index = arrived.iter().position(|check| is_same(gone, check))?;
        Some((&gone.id, &arrived.remove(index).id))
    };
    only_in(old, new).into_iter().filter_map(pair).collect()
}
