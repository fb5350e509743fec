//! Holds the samples of each check against those of the same check in other cells.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{kinds, verdict_of};
use crate::matrix::leaves;
use crate::model::catalog::group::Group;
use crate::model::cell::Cell;
use crate::model::check_id::{CheckGlob, CheckId};
use crate::model::fault::FaultKind;
use crate::model::results::{CellResult, CheckResult, SkipReason, Status, Verdict};
use crate::model::sample::Sample;

const CELLS_NAMED: usize = 3;

fn id_for(check: &CheckId) -> CheckId {
    CheckId::new(format!("agree/{check}"))
}

/// Writes `skip` and `known_failures` into the samples, since they are compared where the matrix is not at hand.
pub(super) fn heed_settings(cell: &Cell, skip: &[CheckGlob], checks: &mut [CheckResult]) {
    for check in checks.iter_mut().filter(|check| !check.samples.is_empty()) {
        let id = id_for(&check.id);
        if skip.iter().any(|glob| glob.matches(&id)) {
            check.samples.clear();
        }
        let mut known =
            cell.known_failures.iter().filter(|it| it.kind.is_none_or(|kind| kind == FaultKind::OutputsDiffer));
        let reason = known.find(|it| it.checks.iter().any(|glob| glob.matches(&id))).map(|it| &it.reason);
        check.samples.iter_mut().for_each(|sample| sample.accepted = reason.cloned());
    }
}

/// Takes out what an earlier comparison added.
pub fn forget(cell: &mut CellResult) {
    if cell.checks.iter().any(|check| !check.samples.is_empty() || check.id.is_in(Group::Model)) {
        cell.checks.retain(|check| !check.id.is_in(Group::Agree));
        cell.verdict = verdict_of(&cell.checks);
    }
}

/// Each check whose samples of the same work differ, with how.
pub fn changed<'a>(old: &CellResult, new: &'a CellResult) -> Vec<(&'a CheckResult, String)> {
    let one = |check: &'a CheckResult| {
        let before = &old.checks.iter().find(|it| it.id == check.id)?.samples;
        check.samples.iter().filter(|it| it.accepted.is_none()).find_map(|now| {
            let before = before.iter().find(|it| (&it.name, &it.basis) == (&now.name, &now.basis))?;
            let shares_text = now.text_beside_numbers().is_some_and(|it| before.text_beside_numbers() == Some(it));
            if old.host.gpu != new.host.gpu && now.depends_on_the_gpu() && before.depends_on_the_gpu() && !shares_text {
                return None;
            }
            Some((check, format!("`{}` is now {} before", now.name, now.difference(before)?)))
        })
    };
    new.checks.iter().filter(|check| !check.samples.is_empty()).filter_map(one).collect()
}

/// The failure of a result whose image has since given another answer to the same work.
pub fn contradicted(earlier: &CellResult, later: &CellResult) -> Option<CheckResult> {
    let (check, message) = changed(earlier, later).into_iter().next()?;
    let result = CheckResult::new(id_for(&check.id), Status::Fail, format!("in a later run, {message}"));
    Some(result.because(FaultKind::OutputsDiffer, kinds::fix(FaultKind::OutputsDiffer)))
}

/// Whether the comparison with other cells may yet fail it.
pub fn is_pending(cell: &CellResult) -> bool {
    cell.verdict > Verdict::Error && cell.checks.iter().flat_map(|it| &it.samples).any(|it| it.accepted.is_none())
}

#[derive(Clone, Copy)]
struct Seen<'a> {
    cell: usize,
    check: &'a CheckId,
    sample: &'a Sample,
}

/// Gives each check that has samples an `agree` check.
pub fn apply(cells: &mut [CellResult]) {
    cells.iter_mut().for_each(forget);
    let mut named = BTreeMap::<_, Vec<Seen>>::new();
    for (index, cell) in cells.iter().enumerate() {
        for (check, sample) in cell.checks.iter().flat_map(|check| check.samples.iter().map(move |it| (&check.id, it)))
        {
            named.entry((check.base(), &sample.name)).or_default().push(Seen { cell: index, check, sample });
        }
    }
    let judged: Vec<_> =
        named.values().flat_map(|all| judge_alike(all, cells)).chain(apart_from_a_reference(cells)).collect();
    let mut added = BTreeMap::<_, CheckResult>::new();
    for (cell, result) in judged {
        let worst = added.entry((cell, result.id.clone())).or_insert_with(|| result.clone());
        if result.status < worst.status {
            *worst = result;
        }
    }
    for ((cell, _), result) in added {
        cells[cell].checks.push(result);
        cells[cell].verdict = verdict_of(&cells[cell].checks);
    }
}

/// A result for each of `all`, with its cell. They share a check and a name, but may not be of the same work.
fn judge_alike(all: &[Seen], cells: &[CellResult]) -> Vec<(usize, CheckResult)> {
    // A NaN among numbers is text, and must still be held against them.
    let portable: BTreeSet<_> =
        all.iter().filter(|it| !it.sample.depends_on_the_gpu()).map(|it| &it.sample.basis).collect();
    let (mut alike, mut by_text) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for seen in all {
        if let Some(text) = seen.sample.text_beside_numbers() {
            by_text.entry((&seen.sample.basis, text)).or_default().push(*seen);
        }
        let gpu = cells[seen.cell].host.gpu.as_ref().filter(|_| !portable.contains(&seen.sample.basis));
        alike.entry((&seen.sample.basis, gpu)).or_default().push(*seen);
    }
    if all.len() > 1 && BTreeSet::from_iter(all.iter().map(|it| &it.sample.basis)).len() == all.len() {
        let warning = |it: &Seen| {
            let message = format!("`{}` is compared with nothing, as each cell does other work", it.sample.name);
            let fix = "Give the cells the same command or request, and put what varies in the environment.";
            (
                it.cell,
                CheckResult::new(id_for(it.check), Status::Warn, message).because(FaultKind::NothingToValidate, fix),
            )
        };
        return all.iter().map(warning).collect();
    }
    let spans_gpus = |all: &&Vec<Seen>| all.iter().any(|it| cells[it.cell].host.gpu != cells[all[0].cell].host.gpu);
    let groups = by_text.values().filter(spans_gpus).chain(alike.values());
    groups.flat_map(|all| all.iter().map(|it| it.cell).zip(judge(all, cells))).collect()
}

/// Says what separates the cells in which a model misses its reference from those in which it matches.
fn apart_from_a_reference(cells: &[CellResult]) -> Vec<(usize, CheckResult)> {
    let mut by_check = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (index, cell) in cells.iter().enumerate() {
        for check in cell.checks.iter().filter(|it| it.id.is_in(Group::Model) && it.samples.is_empty()) {
            let (right, wrong) = by_check.entry(&check.id).or_default();
            right.extend((check.status == Status::Pass && check.error_ratio.is_some()).then_some(index));
            wrong
                .extend((check.status == Status::Fail && check.kind == Some(FaultKind::WrongResults)).then_some(index));
        }
    }
    let one = |(id, (right, wrong)): (&CheckId, (Vec<usize>, Vec<usize>))| {
        let apart = describe(&wrong, &right, cells);
        let message = format!("the outputs match the reference in {} other results, and not in {apart}", right.len());
        let result = CheckResult::new(id_for(id), Status::Fail, message)
            .because(FaultKind::OutputsDiffer, kinds::fix(FaultKind::OutputsDiffer));
        wrong.into_iter().map(move |cell| (cell, result.clone()))
    };
    by_check.into_iter().filter(|(_, (right, wrong))| !right.is_empty() && !wrong.is_empty()).flat_map(one).collect()
}

/// A result for each of `all`.
fn judge(all: &[Seen], cells: &[CellResult]) -> Vec<CheckResult> {
    // A partial rerun stands beside the earlier result, and must not vote a second time.
    let voter = |index: &usize| {
        let CellResult { id, image, host, .. } = &cells[all[*index].cell];
        ((id, &image.reference, &host.platform, all[*index].check), host.gpu.as_ref().map(|gpu| (gpu, &host.driver)))
    };
    let votes = |group: &Vec<usize>| {
        let voters: BTreeSet<_> = group.iter().map(voter).collect();
        let has_run_on_a_gpu = |cell| voters.iter().any(|(other, gpu)| other == cell && gpu.is_some());
        voters.iter().filter(|(cell, gpu)| gpu.is_some() || !has_run_on_a_gpu(cell)).count()
    };
    let mut groups = groups(all);
    groups.sort_by_cached_key(|group| Reverse(votes(group)));
    let (most, total) = (votes(&groups[0]), groups.iter().map(votes).sum::<usize>());
    let has_majority = 2 * most > total;
    let everywhere: Vec<_> = all.iter().map(|it| it.cell).collect();
    let name = |group: &[usize]| describe(&Vec::from_iter(group.iter().map(|it| all[*it].cell)), &everywhere, cells);
    let names: Vec<_> = groups.iter().map(|group| name(group)).collect();
    let one = |(index, seen): (usize, &Seen)| {
        let (id, what) = (id_for(seen.check), &seen.sample.name);
        let own = groups.iter().position(|group| group.contains(&index)).unwrap_or(0);
        if total == 1 {
            return CheckResult::skipped(
                id,
                SkipReason::Unsupported,
                "there is no other result of the same work to compare",
            );
        }
        if has_majority && own == 0 {
            return CheckResult::new(id, Status::Pass, format!("`{what}` is the same in {most} of {total} results"));
        }
        let other = groups[usize::from(own == 0)][0];
        let how =
            seen.sample.difference(all[other].sample).unwrap_or_else(|| "at the edge of the tolerance".to_owned());
        let message = match has_majority {
            true => format!("`{what}` differs from the other {most} results in {}: {how}", names[own]),
            false => format!("`{what}` has no majority ({how}). The groups are: {}", names.join("; ")),
        };
        let (status, message) = match &seen.sample.accepted {
            Some(reason) => (Status::KnownFailure, format!("{message} (known: {reason})")),
            None => (Status::Fail, message),
        };
        CheckResult::new(id, status, message).because(FaultKind::OutputsDiffer, kinds::fix(FaultKind::OutputsDiffer))
    };
    all.iter().enumerate().map(one).collect()
}

/// Indexes into `all`, the largest group first. Each is those within the tolerance of its first.
fn groups(all: &[Seen]) -> Vec<Vec<usize>> {
    let (mut left, mut groups) = (Vec::from_iter(0..all.len()), Vec::new());
    while !left.is_empty() {
        let near = |centre: usize| {
            let others =
                left.iter().filter(|it| **it != centre && all[**it].sample.difference(all[centre].sample).is_none());
            [centre].into_iter().chain(others.copied()).collect::<Vec<_>>()
        };
        // Most often all agree, and the first centre shows it.
        let first = Some(near(left[0])).filter(|group| group.len() == left.len());
        let group =
            first.or_else(|| left.iter().rev().map(|centre| near(*centre)).max_by_key(Vec::len)).unwrap_or_default();
        left.retain(|index| !group.contains(index));
        groups.push(group);
    }
    groups
}

/// By the value that these cells have and no others do, if there is one.
fn describe(group: &[usize], all: &[usize], cells: &[CellResult]) -> String {
    let traits = |cell: usize| {
        let CellResult { vars, host, versions, .. } = &cells[cell];
        let of_host = [("gpu", host.gpu.clone()), ("driver", host.driver.as_ref().map(ToString::to_string))];
        let of_host = of_host.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        let loaded = versions.iter().map(|(name, version)| format!("{name} {version}"));
        leaves(vars).into_iter().map(|leaf| format!("{}={}", leaf.path, leaf.text)).chain(of_host).chain(loaded)
    };
    let elsewhere: BTreeSet<_> = all.iter().filter(|it| !group.contains(it)).flat_map(|it| traits(*it)).collect();
    let separates =
        |it: &String| !elsewhere.contains(it) && group.iter().all(|cell| traits(*cell).any(|own| own == *it));
    if let Some(value) = traits(group[0]).find(separates) {
        return format!("all cells with {value}");
    }
    let more = (group.len() > CELLS_NAMED).then(|| format!("{} more", group.len() - CELLS_NAMED));
    group.iter().take(CELLS_NAMED).map(|cell| cells[*cell].id.clone()).chain(more).collect::<Vec<_>>().join(" and ")
}
