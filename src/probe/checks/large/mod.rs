//! `large/*`, `shape/*`, `sweep/*` and `speed/*`: work of any size, whose inputs and checking stay on the GPU.

mod call;
mod draw;
mod memory;
mod reference;
mod setup;
mod speed;
mod sweep;

use std::time::Duration;

use super::conv::{self, Conv};
use super::gemm::{self, Gemm};
use super::once;
use crate::model::catalog::work::Work;
use crate::model::catalog::{LARGE_REFERENCE, SWEEP_CONV, SWEEP_GEMM, SWEEP_KNOWN, Tier, large};
use crate::model::check_id::CheckId;
use crate::model::device::GPU_BYTES_PER_WORKER;
use crate::model::environment::Environment;
use crate::model::library::Library;
use crate::model::protocol::{Outcome, Plan, Severity};
use crate::probe::bindings::reference::Kernels;
use crate::probe::context::{Checked, Context};
use crate::probe::planned::{JobName, NativeJob, Planned, StackLibrary, TimeLimit};
use crate::probe::task::{LargeTask, Task};
use call::Handle;
pub use memory::Memory;
use setup::Bench;

/// The time that a sweep has after its own, to finish a shape and shrink a failure.
const SWEEP_MARGIN: Duration = Duration::from_secs(120);

fn planned_reference() -> Planned {
    Planned::new(JobName::Driver, CheckId::new(LARGE_REFERENCE), Task::Large(LargeTask::Reference)).on_gpu()
}

/// One check on each stack's copy of the library.
fn on_each_copy(environment: &Environment, library: Library, id: &CheckId, task: LargeTask) -> Vec<Planned> {
    let one = |copy: StackLibrary| {
        let init = if library == Library::Cublas { gemm::planned_init(&copy) } else { conv::planned_init(&copy) };
        let check = copy.check(id.clone(), Task::Large(task)).on_gpu().needing(&init).needing(&planned_reference());
        match task {
            LargeTask::Speed(_) => Planned { job: copy.job(NativeJob::Speed), needs_gpu_lock: true, ..check },
            LargeTask::Sweep(_, sweep) => {
                let limit = TimeLimit::Exactly(sweep.duration + SWEEP_MARGIN);
                Planned { job: copy.job(NativeJob::Sweep(library)), limit, ..check }
            }
            // Of all the cells on a GPU, one at a time may take more memory than a worker is counted on to need.
            LargeTask::Case(work) | LargeTask::Shape(work) if is_huge(&work) => {
                Planned { needs_gpu_lock: true, ..check.slow() }
            }
            // They stay with the lead worker, so that no helper has to compile the kernels.
            _ => check,
        }
    };
    StackLibrary::each(environment, library).map(one).collect()
}

fn is_huge(work: &Work) -> bool {
    work.bytes().iter().sum::<usize>() as u64 > GPU_BYTES_PER_WORKER / 4
}

pub fn planned_cases(plan: &Plan, environment: &Environment) -> Vec<Planned> {
    let mut checks = Vec::new();
    for (id, work, tier) in large::cases() {
        let copies = on_each_copy(environment, work.library(), &id, LargeTask::Case(work));
        checks.extend(copies.into_iter().map(|check| check.in_suite(tier, plan)));
    }
    if !checks.is_empty() {
        checks.insert(0, planned_reference());
    }
    checks
}

pub fn planned_shapes(plan: &Plan, environment: &Environment) -> Vec<Planned> {
    let each = plan.workloads.shapes.iter();
    each.flat_map(|work| asked_for(environment, work.library(), work.id(), LargeTask::Shape(*work))).collect()
}

/// A sweep is of the libraries that the image has, and fails only if it has neither.
pub fn planned_sweeps(plan: &Plan, environment: &Environment) -> Vec<Planned> {
    let Some(sweep) = plan.workloads.sweep else { return Vec::new() };
    let task = |library| LargeTask::Sweep(library, sweep);
    let convolutions = on_each_copy(environment, Library::Cudnn, &CheckId::new(SWEEP_CONV), task(Library::Cudnn));
    let products = match convolutions[..] {
        [] => asked_for(environment, Library::Cublas, CheckId::new(SWEEP_GEMM), task(Library::Cublas)),
        _ => on_each_copy(environment, Library::Cublas, &CheckId::new(SWEEP_GEMM), task(Library::Cublas)),
    };
    let with_known = |sweep: Planned| {
        let Task::Large(LargeTask::Sweep(library, _)) = sweep.task else { return vec![sweep] };
        let id = CheckId::new(format!("{}/{SWEEP_KNOWN}", sweep.id.base())).on(sweep.id.stack());
        let known =
            Planned { id, task: Task::Large(LargeTask::KnownInSweep(library)), ..sweep.clone() }.needing(&sweep);
        vec![sweep, known]
    };
    [products, convolutions].concat().into_iter().flat_map(with_known).collect()
}

pub fn planned_speeds(plan: &Plan, environment: &Environment) -> Vec<Planned> {
    let each =
        large::timed().flat_map(|(id, work)| on_each_copy(environment, work.library(), &id, LargeTask::Speed(work)));
    each.map(|check| check.in_suite(Tier::Full, plan)).collect()
}

/// What the user asked for must not vanish because the image lacks its library.
fn asked_for(environment: &Environment, library: Library, id: CheckId, task: LargeTask) -> Vec<Planned> {
    match on_each_copy(environment, library, &id, task) {
        none if none.is_empty() => vec![Planned::new(JobName::Versions, id, Task::Large(LargeTask::Absent(library)))],
        checks => checks,
    }
}

#[derive(Default)]
pub struct Large {
    kernels: Option<Kernels>,
    /// What this worker's sweep has left for the check after it.
    known_failures: Option<Vec<sweep::Failure>>,
}

impl Large {
    pub fn run(&mut self, task: LargeTask, id: &CheckId, libraries: Libraries, context: &Context) -> Checked<Outcome> {
        match task {
            LargeTask::Absent(library) => {
                let message = format!("it runs through {library}, of which the image has no shared library");
                Ok(Outcome::found(Severity::Fail, library.spec().missing, message, None))
            }
            LargeTask::Reference => reference::run(context.gpu()?, self.kernels(context)?),
            LargeTask::Case(work) => Ok(self.bench(work.library(), libraries, context)?.check(&work).0),
            LargeTask::Shape(work) => {
                let bench = self.bench(work.library(), libraries, context)?;
                let (outcome, bug) = bench.check(&work);
                Ok(bench.with_bug(outcome, bug))
            }
            LargeTask::Speed(work) => speed::run(&self.bench(work.library(), libraries, context)?, &work, id),
            LargeTask::Sweep(library, it) => {
                let (outcome, known) = sweep::run(&self.bench(library, libraries, context)?, library, it)?;
                self.known_failures = Some(known);
                Ok(outcome)
            }
            LargeTask::KnownInSweep(library) => {
                let lost = || Outcome::Unable("the worker that ran the sweep has ended".to_owned());
                let known = self.known_failures.take().ok_or_else(lost)?;
                Ok(sweep::report_known(&self.bench(library, libraries, context)?, known))
            }
        }
    }

    fn kernels(&mut self, context: &Context) -> Checked<&Kernels> {
        once(&mut self.kernels, || {
            Kernels::load(context.gpu()?)
                .map_err(|error| Outcome::Unable(format!("cannot load gpuvet's own kernels: {error}")))
        })
    }

    fn bench<'a>(&'a mut self, library: Library, all: Libraries<'a>, context: &'a Context) -> Checked<Bench<'a>> {
        let (handle, version) = match library {
            Library::Cublas => all.gemm.handles(context).map(|(lt, version)| (Handle::Cublas(lt), version))?,
            _ => all.conv.handle(context).map(|(cudnn, version)| (Handle::Cudnn(cudnn), version))?,
        };
        Ok(Bench {
            gpu: context.gpu()?,
            kernels: self.kernels(context)?,
            handle,
            version,
            context,
            repeat_time: context.time_limit / 2,
        })
    }
}

/// A worker's handles, which the small cases use too.
pub struct Libraries<'a> {
    pub gemm: &'a mut Gemm,
    pub conv: &'a mut Conv,
}
