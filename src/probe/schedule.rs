//! Sorts an image's checks into jobs, and works out which of them the plan's globs leave to run.

use std::collections::HashSet;

use super::checks;
use super::planned::{JobName, NativeJob, Planned};
use crate::model::catalog::group::Group;
use crate::model::catalog::{DRIVER_INIT, LARGE_REFERENCE};
use crate::model::check_id::CheckId;
use crate::model::environment::Environment;
use crate::model::library::Library;
use crate::model::placement::Placement;
use crate::model::protocol::{GpuUse, Plan, Skip};
use crate::model::stack::Stack;

/// Checks that a lead worker runs in order, except for those that its helpers take first.
pub struct Job {
    pub stack: Option<Stack>,
    pub checks: Vec<Planned>,
    /// How many helpers are worth starting, if there are enough cores.
    pub helpers: usize,
}

impl Job {
    fn new(name: JobName, checks: &[Planned], environment: &Environment) -> Self {
        let stack = environment.stacks.iter().find(|stack| Some(stack.kind) == name.stack());
        let cudnn = stack.and_then(|stack| stack.libraries.get(&Library::Cudnn));
        let slow = checks.iter().filter(|it| it.placement == Placement::HelperFirst && it.skip.is_none()).count();
        // The driver makes one context at a time, so each helper delays all other workers.
        let helpers = match name {
            // Only cuDNN 9 has cases that take seconds, and only in the full suite.
            JobName::Native(_, NativeJob::Cudnn) if slow > 1 && cudnn.is_some_and(|it| it.major >= 9) => 5,
            JobName::Native(_, NativeJob::Cudnn | NativeJob::Cublas) | JobName::Framework(_) => 1,
            JobName::Native(_, NativeJob::Small | NativeJob::TensorRt | NativeJob::Sweep(_) | NativeJob::Speed) => 0,
            JobName::Versions | JobName::Driver | JobName::Audit | JobName::Models | JobName::Own(_) => 0,
        };
        Self { stack: stack.cloned(), checks: checks.to_vec(), helpers }
    }
}

/// The jobs for this plan, and the checks that it leaves out. Declared components are checked whatever the globs say,
/// and so is everything that a running check needs.
pub fn jobs(plan: &Plan, environment: &Environment) -> (Vec<Job>, Vec<CheckId>) {
    let mut checks: Vec<_> = Group::all().flat_map(|group| checks::planned(group, plan, environment)).collect();
    // A native job's lead starts on its own checks, while its helpers work through the rest.
    let turn = |it: &Planned| matches!(it.job, JobName::Native(..)).then(|| it.placement.min(Placement::AnyWorker));
    // Every other job waits for these.
    let is_awaited = |it: &Planned| [DRIVER_INIT, LARGE_REFERENCE].contains(&it.id.as_str());
    checks.sort_by_key(|check| (check.job, !is_awaited(check), turn(check)));
    let possible = |check: &&Planned| check.skip.is_none() && (!check.needs_gpu || plan.gpu == GpuUse::Required);
    let declared: Vec<_> = plan.declared.iter().map(|it| environment.check_of(it.subject)).collect();

    let mut running = HashSet::new();
    // Backwards, because each check is listed after those that it needs.
    for check in checks.iter().rev().filter(possible) {
        let asked = plan.selects(&check.id) && plan.skips(&check.id).is_none();
        if asked || check.mandatory || declared.contains(&check.id) || running.contains(&check.id) {
            running.extend(check.needs.iter().chain([&check.id]).cloned());
        }
    }
    if plan.gpu == GpuUse::Off {
        running.remove(&CheckId::new(DRIVER_INIT));
    }
    let unwanted = checks.extract_if(.., |check| !running.contains(&check.id) && !plan.selects(&check.id));
    let left_out = unwanted.map(|check| check.id).collect();
    let commands = JobName::Own(Group::Command);
    let others: Vec<_> = checks.iter().filter(|it| it.job != commands).map(|it| it.id.clone()).collect();
    for check in &mut checks {
        check.needs.retain(|need| running.contains(need));
        check.after.retain(|other| running.contains(other));
        if !running.contains(&check.id) {
            check.skip.get_or_insert_with(|| plan.skips(&check.id).unwrap_or(Skip::NeedsGpu));
        }
        // A command may need the whole GPU, so it waits for everything else.
        if check.job == commands {
            check.after.clone_from(&others);
        }
    }
    wait_for_earlier_stages(&mut checks);
    (checks.chunk_by(|a, b| a.job == b.job).map(|it| Job::new(it[0].job, it, environment)).collect(), left_out)
}

/// The user's own checks are in no stage, since some of them wait for all others.
fn wait_for_earlier_stages(checks: &mut [Planned]) {
    let own = checks.iter().filter(|it| !matches!(it.job, JobName::Own(_)) && it.skip.is_none());
    let stages: Vec<_> = own.map(|it| (it.job.stage(), it.id.clone())).collect();
    for check in checks.iter_mut().filter(|it| it.skip.is_none()) {
        let stage = check.job.stage();
        check.after.extend(stages.iter().filter(|(other, _)| *other < stage).map(|(_, id)| id.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cell::Suite;
    use crate::model::component::Declaration;
    use crate::model::stack::{LibraryFile, StackKind};

    fn stack(kind: StackKind, libraries: &[(Library, u64)]) -> Stack {
        let libraries = libraries.iter().map(|&(it, major)| (it, LibraryFile { path: "lib".into(), major })).collect();
        Stack { kind, libraries, search_first: Vec::new() }
    }

    fn running(plan: &Plan) -> Vec<String> {
        let stacks = vec![
            stack(StackKind::Loader, &[(Library::Cublas, 12), (Library::TensorRt, 1)]),
            stack(StackKind::Wheels, &[(Library::Cublas, 12), (Library::Cudnn, 9)]),
        ];
        let checks =
            jobs(plan, &Environment { stacks, ..Environment::default() }).0.into_iter().flat_map(|job| job.checks);
        checks.filter(|check| check.skip.is_none()).map(|check| check.id.to_string()).collect()
    }

    #[test]
    fn a_selected_check_brings_what_it_needs() {
        let plan = Plan { checks: vec!["gemm/f16/odd@wheels".parse().unwrap()], ..Plan::default() };
        assert_eq!(running(&plan), ["driver/init", "version/cublas@wheels", "gemm/init@wheels", "gemm/f16/odd@wheels"]);
    }

    #[test]
    fn speed_is_measured_after_everything_else_and_only_in_the_full_suite() {
        let environment =
            Environment { stacks: vec![stack(StackKind::Loader, &[(Library::Cublas, 12)])], ..Environment::default() };
        let all: Vec<_> = jobs(&Plan { suite: Suite::Full, ..Plan::default() }, &environment).0;
        let (timed, others): (Vec<_>, Vec<_>) =
            all.iter().flat_map(|job| &job.checks).partition(|check| check.id.is_in(Group::Speed));
        assert_eq!(timed.len(), 3);
        assert!(timed.iter().all(|it| it.needs_gpu_lock && others.iter().all(|other| it.after.contains(&other.id))));
        assert!(running(&Plan::default()).iter().all(|id| !id.starts_with("speed/")));
    }

    #[test]
    fn what_is_declared_is_never_skipped() {
        let declared = ["cudnn", "nccl"].map(|name| Declaration::parse(name.parse().unwrap(), "any").unwrap().unwrap());
        let plan = Plan { skip: vec!["*".parse().unwrap()], declared: declared.into(), ..Plan::default() };
        assert_eq!(running(&plan), ["version/nccl", "driver/init", "version/cudnn@wheels"]);
    }

    #[test]
    fn without_a_gpu_only_versions_and_the_rtx_builder_run() {
        let ids = running(&Plan { gpu: GpuUse::Off, skip: vec!["audit".parse().unwrap()], ..Plan::default() });
        let others: Vec<_> = ids.iter().filter(|id| !id.starts_with("version/")).collect();
        assert_eq!(others, ["tensorrt/init", "tensorrt/fp32/build", "tensorrt/fp16/build"]);
    }
}
