//! The probe's first process. It never touches CUDA: it announces the checks, has workers run them, and reports.

mod context_line;
mod dispatcher;
mod finished;
mod gpu_lock;
mod gpu_slots;
mod queue;
mod worker_handle;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use super::channel::{Assignment, Reply};
use super::discover::{self};
use super::events::Events;
use super::planned::Planned;
use super::process;
use super::schedule::{self, Job};
use super::variables::ahead_of;
use crate::model::catalog::group::Group;
use crate::model::check_id::CheckId;
use crate::model::environment::Environment;
use crate::model::protocol::{Event, Fact, Observation, Outcome, Plan};
use context_line::ContextLine;
use dispatcher::Dispatcher;
use finished::Finished;
use gpu_lock::GpuLock;
use gpu_slots::GpuSlots;
use queue::Queue;
use worker_handle::WorkerHandle;

/// The CLI ends a cell at its timeout. The probe ends itself this much later, in case the CLI has died.
const GRACE: Duration = Duration::from_secs(30);

pub fn run(plan: Plan) -> io::Result<()> {
    let program = env::current_exe()?;
    let gpu_lock = GpuLock::listen(plan.input, plan.timeout / 4);
    end_after(plan.timeout + GRACE);
    let events = Events::new(plan.token.clone());
    events.emit(&Event::Hello);

    let environment = discover::environment(&plan);
    events.emit(&Event::Environment(environment.clone()));
    let (jobs, left_out) = schedule::jobs(&plan, &environment);
    events.emit(&Event::LeftOut(left_out));
    let ids: Vec<_> = jobs.iter().flat_map(|job| &job.checks).map(|check| check.id.clone()).collect();
    events.emit(&Event::Announce(ids));

    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get) / (plan.concurrency.on_machine + 1);
    let queues = Queue::for_all(&jobs, cores);
    let gpu_slots = GpuSlots::new(plan.concurrency.on_gpu as u64, queues.iter().map(Queue::gpu_workers).sum());
    let checks = jobs.iter().flat_map(|job| &job.checks).map(|check| (&check.id, check)).collect();
    let (finished, line) = (Finished::default(), ContextLine::default());
    let supervisor = &Supervisor { program, plan, environment, events, finished, gpu_lock, gpu_slots, checks };
    thread::scope(|scope| {
        // cuDNN's job comes after cuBLAS's, and takes longer to start.
        for queue in queues.iter().rev() {
            for role in queue.roles() {
                let place = queue.job.checks.iter().any(dispatcher::starts_a_library).then(|| line.join());
                scope.spawn(move || Dispatcher::new(supervisor, queue, place).run(role));
            }
        }
    });
    supervisor.events.finish();
    Ok(())
}

fn end_after(latest: Duration) {
    thread::spawn(move || {
        thread::sleep(latest);
        process::kill_all_and_exit();
    });
}

struct Supervisor<'a> {
    program: PathBuf,
    plan: Plan,
    environment: Environment,
    events: Events,
    finished: Finished,
    gpu_lock: GpuLock,
    gpu_slots: GpuSlots,
    checks: HashMap<&'a CheckId, &'a Planned>,
}

impl Supervisor<'_> {
    fn report(&self, id: &CheckId, start: Instant, outcome: Outcome, output: String) {
        self.finished.add(id, &outcome);
        let seconds = start.elapsed().as_secs_f64();
        self.events.emit(&Event::Finished(Observation { id: id.clone(), seconds, outcome, output }));
    }

    /// Passes on to the CLI what a worker reports during a check.
    fn forward(&self, reply: Reply) {
        match reply {
            Reply::Fact(fact) => {
                if let Fact::Device(device) = &fact {
                    self.gpu_slots.device.get_or_init(|| device.clone());
                }
                self.events.emit(&Event::Fact(fact));
            }
            Reply::Event(event) => self.events.emit(&event),
            Reply::Extra(id, outcome) => self.report_extra(id, outcome),
            Reply::Step(_) | Reply::Wrong(_) | Reply::Finished { .. } => {}
        }
    }

    fn report_extra(&self, id: CheckId, outcome: Outcome) {
        if self.plan.selects(&id) {
            let outcome = self.plan.skips(&id).map_or(outcome, Outcome::Skipped);
            self.events.emit(&Event::Announce(vec![id.clone()]));
            self.events.emit(&Event::Finished(Observation { id, seconds: 0.0, outcome, output: String::new() }));
        } else {
            self.events.emit(&Event::LeftOut(vec![id]));
        }
    }

    fn start_worker(&self, job: &Job) -> io::Result<WorkerHandle> {
        let first = job.stack.as_ref().map(|stack| &stack.search_first).filter(|dirs| !dirs.is_empty());
        let library_path = first.map(|dirs| ahead_of("LD_LIBRARY_PATH", dirs));
        let assignment =
            Assignment { plan: self.plan.clone(), environment: self.environment.clone(), stack: job.stack.clone() };
        // ONNX Runtime would otherwise report gpuvet's use of it, wherever the cell has a network.
        let is_ours = job.checks.iter().all(|check| !check.id.is_in(Group::Command));
        let quiet = is_ours.then(|| ("ORT_DISABLE_TELEMETRY", "1".into()));
        WorkerHandle::start(
            &self.program,
            library_path.map(|it| ("LD_LIBRARY_PATH", it)).into_iter().chain(quiet),
            &assignment,
        )
    }
}
