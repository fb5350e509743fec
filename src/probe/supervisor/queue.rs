//! A job's checks, as the lanes that share it take them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::model::protocol::{Outcome, Skip};
use crate::probe::schedule::{Job, Mobility, Planned};

/// After this many hangs in one job, its other checks would only wait their turn to hang.
const MOST_HANGS: usize = 3;
/// With this many cores a job gets all the helpers that it can use, and with fewer its share of them.
const PLENTY_OF_CORES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Takes the checks in order.
    Lead,
    /// Takes the movable ones, from the other end.
    Helper,
}

pub struct Queue<'a> {
    pub job: &'a Job,
    helpers: usize,
    state: Mutex<State<'a>>,
}

struct State<'a> {
    waiting: Vec<&'a Planned>,
    hangs: usize,
    stuck: Option<Skip>,
}

fn can_move(check: &Planned) -> bool {
    check.mobility > Mobility::Fixed && check.skip.is_none()
}

impl<'a> Queue<'a> {
    /// A framework or a TensorRT build outlasts the native checks, whose helpers would only slow it. Beside one they
    /// get a third of the cores.
    pub fn for_all(jobs: &'a [Job], cores: usize) -> Vec<Self> {
        let is_framework = |job: &Job| job.stack.is_none() && job.checks.iter().any(can_move);
        let builds = |job: &Job| job.checks.iter().any(|it| it.takes_a_turn && it.skip.is_none());
        let outlasted = jobs.iter().any(|job| is_framework(job) || builds(job));
        let share = |job: &Job| if outlasted && job.stack.is_some() { cores / 3 } else { cores };
        jobs.iter().map(|job| Self::new(job, share(job))).collect()
    }

    fn new(job: &'a Job, cores: usize) -> Self {
        let afforded = (job.helpers * cores.min(PLENTY_OF_CORES) + PLENTY_OF_CORES / 2) / PLENTY_OF_CORES;
        let helpers = afforded.min(job.checks.iter().filter(|it| can_move(it)).count());
        Self { job, helpers, state: Mutex::new(State { waiting: job.checks.iter().collect(), hangs: 0, stuck: None }) }
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> {
        std::iter::once(Role::Lead).chain(std::iter::repeat_n(Role::Helper, self.helpers))
    }

    /// How many of its workers may be on the GPU at once.
    pub fn gpu_lanes(&self) -> u64 {
        if self.job.checks.iter().any(|it| it.may_use_gpu() && it.skip.is_none()) { 1 + self.helpers as u64 } else { 0 }
    }

    pub fn take(&self, role: Role) -> Option<&'a Planned> {
        let waiting = &mut self.state().waiting;
        let mut places = 0..waiting.len();
        let place = match role {
            Role::Lead => places.next(),
            Role::Helper => places.filter(|it| can_move(waiting[*it])).max_by_key(|it| waiting[*it].mobility),
        };
        Some(waiting.remove(place?))
    }

    pub fn note_hang(&self, check: &Planned) {
        let mut state = self.state();
        state.hangs += 1;
        if check.repeated {
            state.stuck = Some(Skip::Blocked(check.id.clone()));
        }
    }

    /// Why the next check would only hang too, if it would.
    pub fn hopeless(&self) -> Option<Outcome> {
        let State { hangs, stuck, .. } = &*self.state();
        let worn_out = || Outcome::Unable(format!("not run, after {hangs} hangs in its group"));
        stuck.clone().map(Outcome::Skipped).or_else(|| (*hangs >= MOST_HANGS).then(worn_out))
    }

    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::check_id::CheckId;
    use crate::model::environment::{Stack, StackKind};

    fn job() -> Job {
        let mobilities = [Mobility::Fixed, Mobility::Urgent, Mobility::Movable, Mobility::Movable, Mobility::Fixed];
        let check = |(index, mobility)| Planned::new(CheckId::new(format!("a/{index}"))).movable(mobility);
        Job::new(None, mobilities.into_iter().enumerate().map(check).collect()).helped_by(7)
    }

    #[test]
    fn helpers_take_the_urgent_first_and_leave_the_fixed_to_the_lead() {
        let job = job();
        let queue = Queue::new(&job, 16);
        let taken = |role| std::iter::from_fn(|| queue.take(role)).map(|it| it.id.case()).collect::<Vec<_>>();
        assert_eq!(taken(Role::Helper), ["1", "3", "2"]);
        assert_eq!(taken(Role::Lead), ["0", "4"]);
    }

    #[test]
    fn helpers_go_by_the_cores_and_the_work() {
        assert_eq!([0, 1, 2, 4, 64].map(|cores| Queue::new(&job(), cores).roles().count()), [1, 1, 2, 3, 4]);
    }

    #[test]
    fn native_jobs_leave_cores_to_a_build_or_a_framework() {
        let stack = Stack { kind: StackKind::Loader, libraries: Default::default(), search_first: Vec::new() };
        let build = Job::new(Some(&stack), vec![Planned::new(CheckId::new("a/build")).in_turn()]);
        let jobs = [build, Job { stack: Some(stack), ..job() }, job()];
        let helpers = |jobs| Queue::for_all(jobs, 9).iter().map(|it| it.helpers).collect::<Vec<_>>();
        assert_eq!(helpers(&jobs[1..2]), [3]);
        assert_eq!(helpers(&jobs[..2]), [0, 1]);
        assert_eq!(helpers(&jobs[1..]), [1, 3]);
    }
}
