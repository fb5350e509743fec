//! A job's checks that are waiting for one of its workers.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::model::check_id::CheckId;
use crate::model::placement::Placement;
use crate::model::protocol::{Outcome, Skip};
use crate::probe::planned::Planned;
use crate::probe::schedule::Job;
use crate::probe::task::Task;

/// After this many hangs in one job, its other checks are not run, since they would probably hang too.
const MAX_HANGS: usize = 3;
/// With this many cores a job gets all the helpers that it can use, and with fewer it gets proportionally fewer.
const PLENTY_OF_CORES: usize = 16;
/// The cases before the largest reference take as long as computing it.
const LOOK_AHEAD: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Takes the checks in order.
    Lead,
    /// Takes those that a helper may run: the slow ones, and then a stretch of neighbours.
    Helper,
}

pub struct Queue<'a> {
    pub job: &'a Job,
    helpers: usize,
    state: Mutex<State>,
}

struct State {
    /// Places in the job, in order.
    waiting: Vec<usize>,
    hangs: usize,
    blocked: Option<Skip>,
}

fn helper_may_take(check: &Planned) -> bool {
    check.placement != Placement::LeadOnly && check.skip.is_none()
}

impl<'a> Queue<'a> {
    /// A framework or a TensorRT build takes longer than the native checks, whose helpers would only slow it down. So
    /// if the cell has one, native jobs get a third of the cores.
    pub fn for_all(jobs: &'a [Job], cores: usize) -> Vec<Self> {
        let is_framework = |job: &Job| job.stack.is_none() && job.checks.iter().any(helper_may_take);
        let is_build = |it: &Planned| matches!(it.task, Task::TensorRtBuild(_)) && it.needs_gpu_lock;
        let builds = |job: &Job| job.checks.iter().any(|it| is_build(it) && it.skip.is_none());
        let has_slow_job = jobs.iter().any(|job| is_framework(job) || builds(job));
        let share = |job: &Job| if has_slow_job && job.stack.is_some() { cores / 3 } else { cores };
        jobs.iter().map(|job| Self::new(job, share(job))).collect()
    }

    fn new(job: &'a Job, cores: usize) -> Self {
        let afforded = (job.helpers * cores.min(PLENTY_OF_CORES) + PLENTY_OF_CORES / 2) / PLENTY_OF_CORES;
        let helpers = afforded.min(job.checks.iter().filter(|it| helper_may_take(it)).count());
        Self {
            job,
            helpers,
            state: Mutex::new(State { waiting: (0..job.checks.len()).collect(), hangs: 0, blocked: None }),
        }
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> {
        std::iter::once(Role::Lead).chain(std::iter::repeat_n(Role::Helper, self.helpers))
    }

    /// How many of its workers may be on the GPU at once.
    pub fn gpu_workers(&self) -> u64 {
        if self.job.checks.iter().any(|it| it.may_use_gpu() && it.skip.is_none()) { 1 + self.helpers as u64 } else { 0 }
    }

    /// `last` is the place of this worker's last check. Neighbours use the same kernels, which each worker must load
    /// for itself, so a helper goes on from there if it can. Otherwise it starts where the lead's own checks end, or in
    /// the middle of the longest stretch.
    pub fn take(&self, role: Role, last: &mut Option<usize>) -> Option<&'a Planned> {
        let (checks, waiting) = (&self.job.checks, &mut self.state().waiting);
        let for_helper = || {
            let free: Vec<_> = waiting.iter().copied().filter(|it| helper_may_take(&checks[*it])).collect();
            let slow = free.iter().rfind(|it| checks[**it].placement == Placement::HelperFirst);
            let rank = |place: &usize| checks[..*place].iter().filter(|it| helper_may_take(it)).count();
            let next = || free.iter().find(|it| last.is_some_and(|last| rank(it) == rank(&last) + 1));
            let is_leads = |it: &Planned| it.placement == Placement::LeadFirst;
            let after_leads = || {
                let end = checks.iter().rposition(is_leads)? + 1;
                let first = end + checks[end..].iter().position(helper_may_take)?;
                free.iter().find(|it| **it == first)
            };
            let longest = || free.chunk_by(|a, b| rank(a) + 1 == rank(b)).max_by_key(|it| it.len());
            slow.or_else(next).or_else(after_leads).or_else(|| longest().map(|it| &it[it.len() / 2])).copied()
        };
        let place = if role == Role::Lead { waiting.first().copied() } else { for_helper() }?;
        waiting.retain(|it| *it != place);
        *last = Some(place);
        Some(&checks[place])
    }

    /// The small cases that a worker will probably run from `place` on, if there are cores to prepare them.
    pub fn coming(&self, place: usize) -> Vec<(CheckId, Task)> {
        let state = self.state();
        let places = std::iter::once(&place).chain(state.waiting.iter().filter(|it| **it > place));
        let cases =
            places.map(|it| &self.job.checks[*it]).filter(|it| matches!(it.task, Task::Gemm(_) | Task::Conv(_)));
        let cases = cases.filter(|it| it.skip.is_none()).take(if self.helpers > 0 { LOOK_AHEAD } else { 0 });
        cases.map(|it| (it.id.clone(), it.task.clone())).collect()
    }

    pub fn note_hang(&self, check: &Planned) {
        let mut state = self.state();
        state.hangs += 1;
        if check.hang_stops_job {
            state.blocked = Some(Skip::Blocked(check.id.clone()));
        }
    }

    /// The result for the job's remaining checks, if earlier hangs mean that they should not run.
    pub fn reason_to_stop(&self) -> Option<Outcome> {
        let State { hangs, blocked, .. } = &*self.state();
        let too_many = || Outcome::Unable(format!("not run, after {hangs} hangs in its group"));
        blocked.clone().map(Outcome::Skipped).or_else(|| (*hangs >= MAX_HANGS).then(too_many))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::catalog::tensorrt::Precision;
    use crate::model::stack::{Stack, StackKind};
    use crate::probe::planned::JobName;

    fn check(name: usize) -> Planned {
        Planned::new(JobName::Audit, CheckId::new(format!("a/{name}")), Task::Audit)
    }

    fn job() -> Job {
        use Placement::*;
        let placements = [LeadOnly, HelperFirst, AnyWorker, AnyWorker, LeadOnly].into_iter().enumerate();
        let checks = placements.map(|(index, placement)| Planned { placement, ..check(index) }).collect();
        Job { stack: None, checks, helpers: 7 }
    }

    #[test]
    fn helpers_take_slow_checks_first_and_leave_the_lead_its_own() {
        let job = job();
        let queue = Queue::new(&job, 16);
        let taken = |role| {
            let mut last = None;
            std::iter::from_fn(|| queue.take(role, &mut last)).map(|it| it.id.case()).collect::<Vec<_>>()
        };
        assert_eq!(taken(Role::Helper), ["1", "2", "3"]);
        assert_eq!(taken(Role::Lead), ["0", "4"]);
    }

    #[test]
    fn each_helper_keeps_to_a_stretch_of_its_own() {
        let checks = (0..12).map(|index| Planned { placement: Placement::AnyWorker, ..check(index) }).collect();
        let job = Job { checks, ..job() };
        let (queue, mut lasts) = (Queue::new(&job, 16), [None; 2]);
        let taken = [0, 1, 0, 1].map(|helper| queue.take(Role::Helper, &mut lasts[helper]).unwrap().id.case());
        assert_eq!(taken, ["6", "3", "7", "4"]);
    }

    #[test]
    fn a_helper_takes_the_leads_checks_last() {
        let placement = |index| if index < 6 { Placement::LeadFirst } else { Placement::AnyWorker };
        let checks = (0..8).map(|index| Planned { placement: placement(index), ..check(index) }).collect();
        let job = Job { checks, ..job() };
        let (queue, mut last) = (Queue::new(&job, 16), None);
        assert_eq!([(); 4].map(|()| queue.take(Role::Helper, &mut last).unwrap().id.case()), ["6", "7", "3", "4"]);
    }

    #[test]
    fn the_number_of_helpers_depends_on_the_cores_and_the_checks() {
        assert_eq!([0, 1, 2, 4, 64].map(|cores| Queue::new(&job(), cores).roles().count()), [1, 1, 2, 3, 4]);
    }

    #[test]
    fn native_jobs_leave_cores_to_a_build_or_a_framework() {
        let stack = Stack { kind: StackKind::Loader, libraries: Default::default(), search_first: Vec::new() };
        let checks = vec![Planned { needs_gpu_lock: true, task: Task::TensorRtBuild(Precision::Fp32), ..check(0) }];
        let build = Job { stack: Some(stack.clone()), checks, helpers: 0 };
        let jobs = [build, Job { stack: Some(stack), ..job() }, job()];
        let helpers = |jobs| Queue::for_all(jobs, 9).iter().map(|it| it.helpers).collect::<Vec<_>>();
        assert_eq!(helpers(&jobs[1..2]), [3]);
        assert_eq!(helpers(&jobs[..2]), [0, 1]);
        assert_eq!(helpers(&jobs[1..]), [1, 3]);
    }
}
