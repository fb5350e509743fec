//! Which checks run, in which worker, and after which others.

use std::collections::HashSet;
use std::time::Duration;

use super::checks;
use crate::model::catalog::{DRIVER_INIT, version_id};
use crate::model::check_id::CheckId;
use crate::model::component::Component;
use crate::model::environment::{Environment, Stack, StackKind};
use crate::model::protocol::{GpuUse, Plan, Skip};

/// The most that a quick check gets by default. The driver compiling a library's PTX can take a minute.
const QUICK_LIMIT: Duration = Duration::from_secs(120);

/// Checks that one worker takes in order, but for the movable ones that its helpers get to first.
pub struct Job {
    pub stack: Option<Stack>,
    pub checks: Vec<Planned>,
    /// How many more workers repay their start, where cores are plenty.
    pub helpers: usize,
}

impl Job {
    pub fn new(stack: Option<&Stack>, checks: Vec<Planned>) -> Self {
        Self { stack: stack.cloned(), checks, helpers: 0 }
    }

    pub fn helped_by(self, helpers: usize) -> Self {
        Self { helpers, ..self }
    }
}

/// Whether a helper may take a check. Helpers take the greatest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mobility {
    Fixed,
    Movable,
    /// It takes long enough to hold up the cell, so it should start at once.
    Urgent,
}

#[derive(Debug, Clone)]
pub struct Planned {
    pub id: CheckId,
    /// It runs only if these succeed.
    pub needs: Vec<CheckId>,
    /// It waits for these, whatever comes of them.
    pub after: Vec<CheckId>,
    /// Set where it is reported without being run.
    pub skip: Option<Skip>,
    /// The job's later checks begin by doing what this one does, so they would only hang again if it hangs.
    pub repeated: bool,
    /// It times kernels, so two such checks on one GPU would slow each other many times over.
    pub takes_a_turn: bool,
    pub mobility: Mobility,
    limit: Option<Duration>,
    on_gpu: bool,
    slow: bool,
    mandatory: bool,
}

impl Planned {
    pub fn new(id: CheckId) -> Self {
        Self {
            id,
            needs: Vec::new(),
            after: Vec::new(),
            skip: None,
            repeated: false,
            takes_a_turn: false,
            mobility: Mobility::Fixed,
            limit: None,
            on_gpu: false,
            slow: false,
            mandatory: false,
        }
    }

    /// It runs whatever is selected, so that a runner that lost its GPU cannot go green.
    pub fn driver_init() -> Self {
        Self { on_gpu: true, ..Self::new(CheckId::new(DRIVER_INIT)) }.mandatory()
    }

    pub fn on_gpu(self) -> Self {
        Self { on_gpu: true, ..self }.after_driver()
    }

    /// It needs the driver where there is a GPU, and runs without one too.
    pub fn after_driver(mut self) -> Self {
        self.needs.insert(0, CheckId::new(DRIVER_INIT));
        self
    }

    pub fn waiting_for_driver(self) -> Self {
        Self { after: vec![CheckId::new(DRIVER_INIT)], ..self }
    }

    pub fn waiting_for(mut self, other: &Self) -> Self {
        self.after.push(other.id.clone());
        self
    }

    pub fn needing(mut self, other: &Self) -> Self {
        self.needs.push(other.id.clone());
        self
    }

    pub fn slow(self) -> Self {
        Self { slow: true, ..self }
    }

    pub fn limited_to(self, limit: Option<Duration>) -> Self {
        Self { limit, ..self }
    }

    pub fn repeated_by_the_rest(self) -> Self {
        Self { repeated: true, ..self }
    }

    pub fn in_turn(self) -> Self {
        Self { takes_a_turn: true, ..self }
    }

    /// All that it waits for must come before its job's first movable check.
    pub fn movable(self, mobility: Mobility) -> Self {
        Self { mobility, ..self }
    }

    pub fn may_use_gpu(&self) -> bool {
        self.on_gpu || self.needs.iter().chain(&self.after).any(|id| id.as_str() == DRIVER_INIT)
    }

    pub fn skipped(self, skip: Skip) -> Self {
        Self { skip: Some(skip), ..self }
    }

    pub fn mandatory(self) -> Self {
        Self { mandatory: true, ..self }
    }

    /// Half of the cell's time at most, so that one hang leaves time for the rest.
    pub fn timeout(&self, plan: &Plan) -> Duration {
        self.limit.or(plan.check_timeout).unwrap_or(if self.slow {
            plan.timeout / 2
        } else {
            QUICK_LIMIT.min(plan.timeout / 2)
        })
    }
}

/// Plans the checks of one stack.
pub struct StackPlan<'a> {
    stack: &'a Stack,
    suffix: Option<StackKind>,
}

impl<'a> StackPlan<'a> {
    pub fn new(stack: &'a Stack, environment: &Environment) -> Self {
        Self { stack, suffix: environment.suffix(stack.kind) }
    }

    pub fn major(&self, component: Component) -> Option<u64> {
        self.stack.libraries.get(&component).map(|file| file.major)
    }

    pub fn version(&self, component: Component) -> Planned {
        Planned::new(version_id(component).on(self.suffix))
    }

    /// A check that needs `component` to load.
    pub fn check(&self, id: CheckId, component: Component) -> Planned {
        Planned::new(id.on(self.suffix)).needing(&self.version(component))
    }

    /// A check that starts a library on the GPU, and the cases that need it.
    pub fn group(
        &self,
        init: &str,
        component: Component,
        cases: impl Iterator<Item = (CheckId, Mobility)>,
    ) -> Vec<Planned> {
        let init = self.check(CheckId::new(init), component).on_gpu();
        let case = |(id, mobility)| self.check(id, component).on_gpu().needing(&init).movable(mobility);
        let cases: Vec<_> = cases.map(case).collect();
        [vec![init], cases].concat()
    }
}

/// The jobs for this plan, and the checks that it leaves out. What is declared, and what a running check needs, runs
/// whatever the globs say.
pub fn jobs(plan: &Plan, environment: &Environment) -> (Vec<Job>, Vec<CheckId>) {
    let mut jobs = checks::jobs(plan, environment);
    let possible = |check: &Planned| check.skip.is_none() && (!check.on_gpu || plan.gpu == GpuUse::Required);
    let declared: Vec<_> = plan.declared.iter().map(|it| environment.check_of(it.subject)).collect();

    let mut running = HashSet::new();
    // Checks are listed after those that they need.
    for check in jobs.iter().flat_map(|job| &job.checks).rev().filter(|check| possible(check)) {
        let asked = plan.selects(&check.id) && plan.skips(&check.id).is_none();
        if asked || check.mandatory || declared.contains(&check.id) || running.contains(&check.id) {
            running.extend(check.needs.iter().chain([&check.id]).cloned());
        }
    }
    if plan.gpu == GpuUse::Off {
        running.remove(&CheckId::new(DRIVER_INIT));
    }
    let mut left_out = Vec::new();
    for job in &mut jobs {
        let unwanted = job.checks.extract_if(.., |check| !running.contains(&check.id) && !plan.selects(&check.id));
        left_out.extend(unwanted.map(|check| check.id));
        for check in &mut job.checks {
            check.needs.retain(|need| running.contains(need));
            check.after.retain(|other| running.contains(other));
            if !running.contains(&check.id) {
                check.skip.get_or_insert_with(|| plan.skips(&check.id).unwrap_or(Skip::NeedsGpu));
            }
        }
    }
    jobs.retain(|job| !job.checks.is_empty());
    // A command may want the whole GPU, so it has it to itself.
    let is_command = |check: &Planned| check.id.group() == "command";
    let others: Vec<_> =
        jobs.iter().flat_map(|job| &job.checks).filter(|it| !is_command(it)).map(|it| it.id.clone()).collect();
    jobs.iter_mut()
        .flat_map(|job| &mut job.checks)
        .filter(|it| is_command(it))
        .for_each(|it| it.after.clone_from(&others));
    (jobs, left_out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::component::Declaration;
    use crate::model::environment::LibraryFile;

    fn stack(kind: StackKind, libraries: &[(Component, u64)]) -> Stack {
        let libraries = libraries.iter().map(|&(it, major)| (it, LibraryFile { path: "lib".into(), major })).collect();
        Stack { kind, libraries, search_first: Vec::new() }
    }

    fn running(plan: &Plan) -> Vec<String> {
        let stacks = vec![
            stack(StackKind::Loader, &[(Component::Cublas, 12), (Component::TensorRt, 1)]),
            stack(StackKind::Wheels, &[(Component::Cublas, 12), (Component::Cudnn, 9)]),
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
