//! The checks, in one file for each group. Each file plans the checks that an image gets, and runs them in a worker.

mod audit;
mod collectives;
mod commands;
mod conv;
mod driver;
mod frameworks;
mod gemm;
mod imports;
mod large;
mod libs;
mod measure;
mod models;
mod nvrtc;
mod policy;
mod tally;
mod tensorrt;
mod trials;
mod version;

use super::context::{Checked, Context};
use super::planned::Planned;
use super::task::Task;
use crate::model::catalog::group::Group;
use crate::model::check_id::CheckId;
use crate::model::environment::Environment;
use crate::model::protocol::{Outcome, Plan};

/// A group's checks that apply to this image.
pub fn planned(group: Group, plan: &Plan, environment: &Environment) -> Vec<Planned> {
    match group {
        Group::Cell | Group::Agree | Group::Require => Vec::new(),
        // Each has a container of its own.
        Group::Program | Group::Serve => Vec::new(),
        Group::Version => version::planned(plan, environment),
        Group::Audit => vec![audit::planned(plan)],
        Group::Policy => policy::planned(plan, environment),
        Group::Driver => driver::planned(environment),
        Group::Nvrtc => nvrtc::planned(environment),
        Group::Gemm => gemm::planned(plan, environment),
        Group::Conv => conv::planned(plan, environment),
        Group::Large => large::planned_cases(plan, environment),
        Group::Shape => large::planned_shapes(plan, environment),
        Group::Sweep => large::planned_sweeps(plan, environment),
        Group::Speed => large::planned_speeds(plan, environment),
        Group::Libs => libs::planned(environment),
        Group::TensorRt => tensorrt::planned(environment),
        Group::Framework(framework) => frameworks::planned(framework, plan, environment),
        Group::Import => imports::planned(plan, environment),
        Group::Model => models::planned(plan, environment),
        Group::Command => commands::planned(plan),
    }
}

/// What a worker keeps from one check to the next.
#[derive(Default)]
pub struct Checks {
    pub trials: trials::Trials,
    gemm: gemm::Gemm,
    conv: conv::Conv,
    large: large::Large,
    tensorrt: tensorrt::Engines,
    /// A worker serves one job, and so at most one framework.
    framework: Option<frameworks::Session>,
}

impl Checks {
    /// `id` only seeds the check's inputs.
    pub fn run(&mut self, task: &Task, id: &CheckId, context: &Context) -> Checked<Outcome> {
        match task {
            Task::NothingFound => Ok(version::nothing_found()),
            Task::InstalledVersion(subject) => version::of_installed(*subject, context),
            Task::LibraryVersion(library) => version::of_library(*library, context),
            Task::Audit => Ok(audit::run(context)),
            Task::Policy(rule) => policy::run(rule, context),
            Task::DriverOpen => driver::open(),
            Task::DriverContext => context.gpu().map(|_| Outcome::Worked(String::new())),
            Task::DriverInit => driver::init(context),
            Task::DriverPtx => driver::ptx(id, context),
            Task::DriverRuntime => driver::round_trip(id, context),
            Task::Nvrtc => nvrtc::run(id, context),
            Task::GemmInit => self.gemm.init(context),
            Task::Gemm(case) => self.gemm.run(case, || self.trials.take(id, task), context),
            Task::ConvInit => self.conv.init(context),
            Task::Conv(case) => self.conv.run(*case, || self.trials.take(id, task), context),
            Task::Large(task) => {
                self.large.run(*task, id, large::Libraries { gemm: &mut self.gemm, conv: &mut self.conv }, context)
            }
            Task::Libs(case) => libs::run(*case, id, context),
            Task::Rank(rank) => collectives::run_rank(rank, id, context),
            Task::TensorRtInit => self.tensorrt.init(context),
            Task::TensorRtBuild(precision) => self.tensorrt.build(*precision, context),
            Task::TensorRtInfer(precision) => self.tensorrt.infer(*precision, context),
            Task::TensorRtPython => imports::tensorrt_bindings(context),
            Task::Framework(framework, task) => {
                self.framework.get_or_insert_with(|| frameworks::Session::new(*framework)).run(task, id, context)
            }
            Task::Import(module) => imports::run(module, context),
            Task::Model(index, task) => models::run((*index, *task), id, &mut self.tensorrt, context),
            Task::Command(command) => commands::run(command, context),
        }
    }
}

/// The value in `slot`, which `make` fills first if it is empty.
fn once<T>(slot: &mut Option<T>, make: impl FnOnce() -> Checked<T>) -> Checked<&T> {
    Ok(match slot {
        Some(made) => made,
        None => slot.insert(make()?),
    })
}
