//! The checks, one file a group. Each says which checks an image gets, and runs them inside a worker.

mod audit;
mod commands;
mod conv;
mod driver;
mod frameworks;
mod gemm;
mod imports;
mod libs;
mod measure;
mod nvrtc;
mod tensorrt;
mod version;

use super::context::{Checked, Context};
use super::schedule::{Job, Planned, StackPlan};
use crate::model::catalog::TENSORRT_PYTHON;
use crate::model::check_id::CheckId;
use crate::model::component::Component;
use crate::model::environment::{Environment, Stack};
use crate::model::protocol::{Outcome, Plan};

/// Every check that applies to this image, in jobs that can run side by side.
pub fn jobs(plan: &Plan, environment: &Environment) -> Vec<Job> {
    let mut jobs = vec![
        Job::new(None, version::outside_stacks(plan, environment)),
        Job::new(None, driver::planned()),
        Job::new(None, vec![audit::planned(plan)]),
    ];
    jobs.extend(environment.stacks.iter().flat_map(|stack| native_jobs(stack, environment)));
    jobs.extend(
        Component::FRAMEWORKS
            .map(|framework| Job::new(None, frameworks::planned(framework, plan, environment)).helped_by(1)),
    );
    jobs.extend([imports::planned(plan, environment), commands::planned(plan)].map(|checks| Job::new(None, checks)));
    jobs
}

fn native_jobs(stack: &Stack, environment: &Environment) -> Vec<Job> {
    use Component::*;
    let on = StackPlan::new(stack, environment);
    let has = |component: &Component| stack.libraries.contains_key(component);
    // A library's version is read first, in a process that goes on to use it.
    let job = |components: &[Component], checks: Vec<Planned>| {
        Job::new(Some(stack), components.iter().map(|it| on.version(*it)).chain(checks).collect())
    };
    // These have one check each, and share CUDA contexts, which the driver makes one at a time.
    let small: Vec<_> = [Cuda, Nvrtc, Curand, Cusolver, Cusparse, Cufft, Nccl].into_iter().filter(has).collect();
    let check_of = |component: &Component| match component {
        Cuda => vec![driver::planned_runtime(&on)],
        Nvrtc => vec![nvrtc::planned(&on)],
        other => libs::planned(&on, *other),
    };
    let mut jobs = vec![job(&small, small.iter().flat_map(check_of).collect()).helped_by(2)];
    if has(&Cublas) {
        jobs.push(job(&[Cublas], gemm::planned(&on)).helped_by(1));
    }
    if has(&Cudnn) {
        // Only cuDNN 9 has cases that take seconds, and each helper's context holds up all the others.
        let helpers = if on.major(Cudnn) >= Some(9) { 5 } else { 1 };
        jobs.push(job(&[Cudnn], [conv::planned(&on), libs::planned(&on, Cudnn)].concat()).helped_by(helpers));
    }
    if has(&TensorRt) {
        jobs.push(job(&[TensorRt], tensorrt::planned(&on)));
    }
    jobs
}

/// What a worker keeps from one check to the next.
#[derive(Default)]
pub struct Checks {
    gemm: gemm::Gemm,
    conv: conv::Conv,
    tensorrt: tensorrt::Engines,
    framework: frameworks::Framework,
}

impl Checks {
    pub fn run(&mut self, id: &CheckId, context: &Context) -> Checked<Outcome> {
        let named =
            if id.group() == "version" { id.case().split_once('.').map_or("", |(name, _)| name) } else { id.group() };
        let installed = context.environment().python.iter().flat_map(|python| python.frameworks.keys());
        if let Some(&framework) = installed.into_iter().find(|framework| framework.to_string() == named) {
            return self.framework.run(framework, id, context);
        }
        match id.group() {
            _ if id.as_str() == TENSORRT_PYTHON => imports::run(id, context),
            "import" => imports::run(id, context),
            "command" => commands::run(id, context),
            "libs" => libs::run(id, context),
            "version" => version::run(id, context),
            "audit" => Ok(audit::run(context)),
            "driver" => driver::run(id, context),
            "nvrtc" => nvrtc::run(id, context),
            "gemm" => self.gemm.run(id, context),
            "conv" => self.conv.run(id, context),
            "tensorrt" => self.tensorrt.run(id, context),
            _ => Err(unknown(id)),
        }
    }
}

fn unknown(id: &CheckId) -> Outcome {
    Outcome::Unable(format!("the probe has no check named {id}"))
}

/// What is in `slot`, after `make` has filled it if it was empty.
fn once<T>(slot: &mut Option<T>, make: impl FnOnce() -> Checked<T>) -> Checked<&T> {
    Ok(match slot {
        Some(made) => made,
        None => slot.insert(make()?),
    })
}
