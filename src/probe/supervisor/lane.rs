//! One worker's place: it takes a job's checks one at a time, and gets a fresh worker whenever one is lost.
//!
//! Starting a library takes longer than most checks. So while a lane waits for another to report on that, its own
//! worker rehearses the same steps.

use std::time::{Duration, Instant};

use super::Supervisor;
use super::board::Seat;
use super::queue::{Queue, Role};
use super::worker_handle::WorkerHandle;
use crate::model::catalog::{DRIVER_INIT, DRIVER_OPEN};
use crate::model::check_id::CheckId;
use crate::model::protocol::Outcome;
use crate::probe::channel::{Reply, Request};
use crate::probe::schedule::Planned;

/// An outcome, and what was printed on the way to it.
type Seen = (Outcome, String);

pub struct Lane<'a> {
    supervisor: &'a Supervisor<'a>,
    queue: &'a Queue<'a>,
    /// With what it has run. Declared before the seat, which is so given up only after the worker has ended.
    worker: Option<(WorkerHandle, Vec<CheckId>)>,
    seat: Option<Seat<'a>>,
}

impl<'a> Lane<'a> {
    pub fn new(supervisor: &'a Supervisor<'a>, queue: &'a Queue<'a>) -> Self {
        Self { supervisor, queue, worker: None, seat: None }
    }

    pub fn run(mut self, role: Role) {
        let Supervisor { input, events, .. } = self.supervisor;
        while let Some(check) = self.queue.take(role) {
            let (start, (outcome, output)) = match self.get_ready(check) {
                Ok(()) if check.takes_a_turn => input.in_turn(&check.id, events, || self.time(check)),
                Ok(()) => self.time(check),
                Err(seen) => (Instant::now(), seen),
            };
            if matches!(outcome, Outcome::TimedOut { .. }) {
                self.queue.note_hang(check);
            }
            self.supervisor.report(&check.id, start, outcome, output);
        }
    }

    /// Runs a check, and says when it began.
    fn time(&mut self, check: &Planned) -> (Instant, Seen) {
        let supervisor = self.supervisor;
        (Instant::now(), self.ask(&check.id, check.timeout(&supervisor.plan), |reply| supervisor.hear(reply)))
    }

    /// Returns when `check` can run. The error is its result, where it cannot.
    fn get_ready(&mut self, check: &Planned) -> Result<(), Seen> {
        let board = &self.supervisor.board;
        let unrun = |outcome| (outcome, String::new());
        if let Some(skip) = &check.skip {
            return Err(unrun(Outcome::Skipped(skip.clone())));
        }
        let rehearsed = self.rehearse_needs(check);
        check.after.chunks(1).for_each(|other| _ = board.wait_for(other));
        if let Some(outcome) = board.wait_for(&check.needs).map(Outcome::Skipped).or_else(|| self.queue.hopeless()) {
            return Err(unrun(outcome));
        }
        // What worked for another worker failed for this one, which would have had to do it for this check.
        rehearsed?;
        // A lane waits for others only up to its first check on the GPU, so never with a seat that they need.
        if check.may_use_gpu() && self.seat.is_none() {
            self.seat = Some(board.take_seat());
        }
        Ok(())
    }

    fn rehearse_needs(&mut self, check: &Planned) -> Result<(), Seen> {
        let Supervisor { board, checks, plan, .. } = self.supervisor;
        if board.has_all(&check.needs) {
            return Ok(());
        }
        let (driver, needs): (Vec<_>, Vec<_>) = check.needs.iter().cloned().partition(|id| id.as_str() == DRIVER_INIT);
        let (on_gpu, off_gpu): (Vec<&Planned>, Vec<_>) =
            needs.iter().map(|id| checks[id]).partition(|it| it.may_use_gpu());
        off_gpu.iter().try_for_each(|need| self.rehearse(&need.id, need.timeout(plan)))?;
        if !board.has_all(&driver) && self.queue.job.stack.is_some() {
            self.rehearse(&CheckId::new(DRIVER_OPEN), checks[&driver[0]].timeout(plan))?;
        }
        if on_gpu.is_empty() || board.wait_for(&driver).is_some() || !board.has_a_seat_for_all() {
            return Ok(());
        }
        self.seat.get_or_insert_with(|| board.take_seat());
        on_gpu.iter().try_for_each(|need| self.rehearse(&need.id, need.timeout(plan)))
    }

    /// The lane that reports on the check has what it says and prints.
    fn rehearse(&mut self, id: &CheckId, timeout: Duration) -> Result<(), Seen> {
        if self.worker.as_ref().is_some_and(|(_, done)| done.contains(id)) {
            return Ok(());
        }
        let (outcome, output) = self.ask(id, timeout, drop);
        if outcome.succeeded() {
            return Ok(());
        }
        self.worker = None;
        Err((outcome, output))
    }

    /// Lets the worker go if it died, hung or poisoned its context, so that a fresh one takes the rest.
    fn ask(&mut self, id: &CheckId, timeout: Duration, on_reply: impl FnMut(Reply)) -> Seen {
        let start = || self.supervisor.start_worker(self.queue.job).map(|worker| (worker, Vec::new()));
        let (mut worker, mut done) = match self.worker.take().map_or_else(start, Ok) {
            Ok(worker) => worker,
            Err(error) => return (Outcome::Unable(format!("cannot start a worker process: {error}")), String::new()),
        };
        let request = Request { id: id.clone(), device: self.supervisor.board.device() };
        let (outcome, sound) = worker.run(&request, timeout, on_reply);
        let output = worker.take_output();
        done.push(id.clone());
        self.worker = sound.then_some((worker, done));
        (outcome, output)
    }
}
