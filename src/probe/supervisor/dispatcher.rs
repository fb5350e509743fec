//! A thread that sends a job's checks to one worker, one at a time, and replaces the worker whenever it is lost.
//!
//! Starting a library takes longer than most checks. So while a helper waits for the lead worker to report on that, it
//! warms up: it runs the same steps itself, and their results are not reported.

use std::time::Instant;

use super::Supervisor;
use super::context_line::Place;
use super::gpu_slots::GpuSlot;
use super::queue::{Queue, Role};
use super::worker_handle::WorkerHandle;
use crate::model::catalog::DRIVER_INIT;
use crate::model::check_id::CheckId;
use crate::model::protocol::Outcome;
use crate::probe::channel::{Reply, Request};
use crate::probe::planned::{JobName, Planned};
use crate::probe::task::Task;

/// An outcome, and what the worker printed while it ran the check.
type Ran = (Outcome, String);

pub struct Dispatcher<'a> {
    supervisor: &'a Supervisor<'a>,
    queue: &'a Queue<'a>,
    /// The worker and the checks that it has run. It is declared first, so that it ends before its slot is freed.
    worker: Option<(WorkerHandle, Vec<CheckId>)>,
    slot: Option<GpuSlot<'a>>,
    /// Until its first worker has a CUDA context.
    place: Option<Place<'a>>,
    coming: Vec<(CheckId, Task)>,
}

/// Whether it is the first check on the GPU of a job that has much to do there.
pub fn starts_a_library(check: &Planned) -> bool {
    matches!(check.task, Task::GemmInit | Task::ConvInit) && check.skip.is_none()
}

/// Wrong numbers are worse than what came after them, and accepting a crash must not hide them.
fn graver(outcome: Outcome, earlier: Option<Outcome>) -> Outcome {
    let Some(Outcome::Wrong { error, detail }) = earlier else { return outcome };
    let then = match outcome {
        Outcome::Wrong { .. } => return outcome,
        Outcome::Crashed { how, step } => format!("; then the process died with {how} while {step}"),
        Outcome::TimedOut { step, .. } => format!("; then it hung while {step}"),
        Outcome::Failed(message) | Outcome::Unable(message) => format!("; then {message}"),
        _ => String::new(),
    };
    Outcome::Wrong { error, detail: detail + &then }
}

impl<'a> Dispatcher<'a> {
    pub fn new(supervisor: &'a Supervisor<'a>, queue: &'a Queue<'a>, place: Option<Place<'a>>) -> Self {
        Self { supervisor, queue, worker: None, slot: None, place, coming: Vec::new() }
    }

    pub fn run(mut self, role: Role) {
        let (supervisor, mut last) = (self.supervisor, None);
        while let Some(check) = self.queue.take(role, &mut last) {
            self.coming = last.map(|place| self.queue.coming(place)).unwrap_or_default();
            let prepared = self.prepare(check);
            let mut wrong = None;
            let mut on_reply = |reply| match reply {
                Reply::Wrong(so_far) => wrong = so_far,
                other => supervisor.forward(other),
            };
            let mut timed = || (Instant::now(), self.send(check, &mut on_reply));
            let (start, (outcome, output)) = match prepared {
                Ok(()) if check.needs_gpu_lock => supervisor.gpu_lock.hold(&check.id, &supervisor.events, timed),
                Ok(()) => timed(),
                Err(result) => (Instant::now(), result),
            };
            if matches!(outcome, Outcome::TimedOut { .. }) {
                self.queue.note_hang(check);
            }
            supervisor.report(&check.id, start, graver(outcome, wrong), output);
        }
    }

    /// Waits until `check` can run. If it cannot, the error is its result.
    fn prepare(&mut self, check: &Planned) -> Result<(), Ran> {
        let Supervisor { finished, gpu_slots, .. } = self.supervisor;
        if let Some(skip) = &check.skip {
            return Err((Outcome::Skipped(skip.clone()), String::new()));
        }
        let warmed_up = self.warm_up_for(check);
        check.after.iter().for_each(|other| _ = finished.wait_for(other));
        let blocked = check.needs.iter().find_map(|need| finished.wait_for(need)).map(Outcome::Skipped);
        if let Some(outcome) = blocked.or_else(|| self.queue.reason_to_stop()) {
            return Err((outcome, String::new()));
        }
        // A step that worked in another worker failed in this one. The check would have had to run that step too.
        warmed_up?;
        // No deadlock: a worker takes a GPU slot only after its dependencies finish.
        if check.may_use_gpu() {
            self.slot.get_or_insert_with(|| gpu_slots.take());
        }
        self.make_context_for(check)
    }

    fn make_context_for(&mut self, check: &Planned) -> Result<(), Ran> {
        let Some(place) = self.place.take_if(|_| check.may_use_gpu()) else { return Ok(()) };
        // Otherwise those ahead may be waiting for this worker's slot.
        if self.supervisor.gpu_slots.are_enough_for_all() {
            place.wait_until_first();
        }
        self.warm_up(&Planned::new(JobName::Driver, CheckId::new("driver/context"), Task::DriverContext))
    }

    fn warm_up_for(&mut self, check: &Planned) -> Result<(), Ran> {
        let Supervisor { finished, gpu_slots, checks, .. } = self.supervisor;
        // A later stage's worker would only take memory and time from those that it waits for.
        if check.job.stage() > 0 || check.needs.iter().all(|need| finished.has(need)) {
            return Ok(());
        }
        let driver = check.needs.iter().find(|id| id.as_str() == DRIVER_INIT);
        let needs = check.needs.iter().filter(|id| Some(*id) != driver).map(|id| checks[id]);
        let (on_gpu, off_gpu): (Vec<&Planned>, Vec<_>) = needs.partition(|it| it.may_use_gpu());
        off_gpu.iter().try_for_each(|need| self.warm_up(need))?;
        if driver.is_some_and(|it| !finished.has(it)) && self.queue.job.stack.is_some() {
            self.warm_up(&Planned::new(JobName::Driver, CheckId::new("driver/open"), Task::DriverOpen))?;
        }
        // Taking a slot before the dependencies finish is safe only if no other worker can be kept waiting for it.
        if on_gpu.is_empty() || driver.and_then(|it| finished.wait_for(it)).is_some() || !gpu_slots.are_enough_for_all()
        {
            return Ok(());
        }
        self.slot.get_or_insert_with(|| gpu_slots.take());
        on_gpu.iter().try_for_each(|need| self.make_context_for(need).and_then(|()| self.warm_up(need)))
    }

    /// Replies and output are dropped, since another dispatcher reports on this check.
    fn warm_up(&mut self, check: &Planned) -> Result<(), Ran> {
        if self.worker.as_ref().is_some_and(|(_, done)| done.contains(&check.id)) {
            return Ok(());
        }
        let (outcome, output) = self.send(check, drop);
        if outcome.succeeded() {
            return Ok(());
        }
        self.worker = None;
        Err((outcome, output))
    }

    /// Runs a check. A worker that died, hung or broke its CUDA context is dropped, and the next check starts a new one.
    fn send(&mut self, check: &Planned, on_reply: impl FnMut(Reply)) -> Ran {
        let start = || self.supervisor.start_worker(self.queue.job).map(|worker| (worker, Vec::new()));
        let (mut worker, mut done) = match self.worker.take().map_or_else(start, Ok) {
            Ok(worker) => worker,
            Err(error) => return (Outcome::Unable(format!("cannot start a worker process: {error}")), String::new()),
        };
        let device = self.supervisor.gpu_slots.device.get().cloned();
        let request = Request {
            id: check.id.clone(),
            task: check.task.clone(),
            time_limit: check.timeout(&self.supervisor.plan),
            device,
            coming: self.coming.clone(),
        };
        let (outcome, reusable) = worker.run(&request, on_reply);
        let output = worker.take_output();
        done.push(request.id);
        self.worker = reusable.then_some((worker, done));
        (outcome, output)
    }
}
