//! Finds the planned cells that have no result: their shard never reported, or `--only` left them out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use super::identity::stable_reference;
use super::place::{self, Place};
use super::{Runs, started};
use crate::model::cell::{Base, Cell};
use crate::model::results::{CellResult, Host, PlannedCell, Results, Run, SkipReason};

/// No run made it.
pub fn is_placeholder(cell: &CellResult) -> bool {
    cell.run.is_empty()
}

/// A result that has not run, for each cell of a plan that lacks one. Each pipeline that began a plan owes all of it.
pub fn placeholders(results: &Results) -> Vec<CellResult> {
    let (runs, places) = (Runs::of(results), place::of_results(results));
    let mut all_runs: Vec<_> = results.earlier_runs.iter().chain([&results.run]).collect();
    all_runs.sort_by_key(|run| started(run));
    let (mut pipelines, mut first_runs) = (HashMap::new(), BTreeMap::new());
    for run in all_runs {
        pipelines.entry(&run.invocation.ci_run).or_insert_with(|| started(run));
        run.invocation.part_of().inspect(|plan| _ = first_runs.entry((*plan, &run.invocation.ci_run)).or_insert(run));
    }
    let began = |run: &Run| run.invocation.ci_run.as_ref().map_or(started(run), |_| pipelines[&run.invocation.ci_run]);

    let mut by_id = HashMap::<&str, Vec<Sighting>>::new();
    for (cell, place) in results.cells.iter().zip(&places) {
        let run = runs.get(cell);
        by_id.entry(&cell.id).or_default().push(Sighting { cell, place, run, began: began(run) });
    }
    let mut missing = Vec::new();
    for ((id, _), first) in first_runs {
        let cells = results.plans.get(id).map_or(&[][..], Vec::as_slice);
        missing.extend(Plan { cells, first, began: began(first), by_id: &by_id }.missing());
    }
    let mut listed = BTreeSet::new();
    missing.retain(|it| listed.insert((it.id.clone(), it.settings.clone(), it.host.gpu.clone())));
    missing
}

/// Stands for the result of a cell of the plan that `run` vetted a part of.
pub fn placeholder(planned: &PlannedCell, run: &Run) -> CellResult {
    let cell = Cell::new(planned.id.clone(), Base::Image(planned.image.clone()));
    let cell = Cell { vars: planned.vars.clone(), platform: planned.platform.clone(), ..cell };
    let mut result = match &run.invocation.shard {
        Some(shard) => {
            let pipeline =
                run.invocation.ci_run.as_ref().map(|id| format!(" from the CI run {id}")).unwrap_or_default();
            let why = format!("the results of shard {}/{}{pipeline} are missing", planned.shard, shard.count);
            let fix = "Run that shard, and give its folder to `gpuvet report` with the others.";
            CellResult::not_run_because(&cell, "", why, fix)
        }
        None => {
            let why = "`--only` left it out, and it has no result with its present settings".to_owned();
            let mut result = CellResult::not_run_because(&cell, "", why, "Run the matrix without `--only`.");
            result.checks.iter_mut().for_each(|check| check.skip_reason = Some(SkipReason::ByUser));
            result
        }
    };
    result.settings.clone_from(&planned.settings);
    result
}

struct Sighting<'a> {
    cell: &'a CellResult,
    place: &'a Place,
    run: &'a Run,
    /// When its pipeline began, or else its run.
    began: SystemTime,
}

/// One plan, as one pipeline ran it. The runs that were started by hand count as one pipeline.
struct Plan<'a> {
    cells: &'a [PlannedCell],
    /// Its earliest part.
    first: &'a Run,
    began: SystemTime,
    by_id: &'a HashMap<&'a str, Vec<Sighting<'a>>>,
}

impl<'a> Plan<'a> {
    /// Where one shard ran on two kinds of GPU, the plan was run twice, and its other shards are owed twice too.
    fn missing(&self) -> Vec<CellResult> {
        let mut widest = HashMap::<_, Vec<&Place>>::new();
        for cell in self.cells.iter().filter(|_| self.first.invocation.shard.is_some()) {
            let kinds = gpu_kinds(self.results_of(cell).filter(|it| self.is_own(it)));
            let known = widest.entry((&cell.runs_on, &cell.platform)).or_default();
            if kinds.len() > known.len() {
                *known = kinds;
            }
        }
        let mut missing = Vec::new();
        for cell in self.cells {
            let owed = widest.get(&(&cell.runs_on, &cell.platform)).map_or(&[][..], Vec::as_slice);
            let counted: Vec<_> = self.results_of(cell).filter(|it| self.may_complete(it, owed)).collect();
            let seen = gpu_kinds(counted.iter().copied());
            let audit_will_do = owed.len() < 2 && counted.iter().any(|it| self.is_own(it));
            if seen.len() < owed.len() && !audit_will_do {
                let unseen = owed.iter().filter(|place| !seen.iter().any(|it| is_same_kind(it, place)));
                missing.extend(unseen.take(owed.len() - seen.len()).map(|&place| {
                    let Place { platform, gpu, driver } = place.clone();
                    CellResult {
                        host: Host { platform, gpu, driver, ..Host::default() },
                        ..placeholder(cell, self.first)
                    }
                }));
            } else if counted.is_empty() {
                missing.push(placeholder(cell, self.first));
            }
        }
        missing
    }

    /// The results for this very cell, and not for another that shares its id.
    fn results_of(&self, planned: &'a PlannedCell) -> impl Iterator<Item = &'a Sighting<'a>> {
        self.by_id.get(planned.id.as_str()).into_iter().flatten().filter(move |it| {
            let same_settings = planned.settings.is_none() || planned.settings == it.cell.settings;
            let same_image = stable_reference(&it.cell.image.reference) == stable_reference(&planned.image);
            (same_image && same_settings) || it.run.invocation.part_of() == self.first.invocation.part_of()
        })
    }

    fn is_own(&self, sighting: &Sighting) -> bool {
        let (own, other) = (&self.first.invocation, &sighting.run.invocation);
        own.part_of() == other.part_of() && own.ci_run == other.ci_run
    }

    /// A result from outside a pipeline can only take the place of a shard of it: later, and on the same kind of GPU.
    fn may_complete(&self, sighting: &Sighting, owed: &[&Place]) -> bool {
        let own = &self.first.invocation;
        let is_outside = own.shard.is_some() && own.ci_run.is_some() && own.ci_run != sighting.run.invocation.ci_run;
        let same_kind = owed.is_empty() || owed.iter().any(|place| is_same_kind(place, sighting.place));
        !is_outside || (sighting.began > self.began && same_kind)
    }
}

/// Drivers are not told apart: one pool of runners often has several.
fn is_same_kind(a: &Place, b: &Place) -> bool {
    (&a.platform, &a.gpu) == (&b.platform, &b.gpu)
}

fn gpu_kinds<'a>(sightings: impl Iterator<Item = &'a Sighting<'a>>) -> Vec<&'a Place> {
    let mut places: Vec<_> = sightings.map(|it| it.place).filter(|place| place.gpu.is_some()).collect();
    places.sort();
    places.dedup_by(|a, b| is_same_kind(a, b));
    places
}
