//! `torch/*`, `jax/*` and their kin: a framework computes, and the oracle judges. One Python process serves a framework.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;

use super::unknown;
use crate::model::catalog::dtype::Dtype;
use crate::model::catalog::frameworks::{self, Case, DEVICE, IMPORT};
use crate::model::catalog::version_id;
use crate::model::check_id::CheckId;
use crate::model::component::{Component, Subject};
use crate::model::environment::Environment;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Fact, Finding, GpuUse, Loaded, Outcome, Plan, Severity, Skip};
use crate::model::version::Version;
use crate::probe::bindings::versions;
use crate::probe::context::{Checked, Context};
use crate::probe::oracle::frameworks::{Problem, patterns, problem};
use crate::probe::python::{Answer, Python, script_of};
use crate::probe::schedule::{Mobility, Planned};

/// The libraries whose mapped copies are always reported.
const REPORTED: [Component; 4] = [Component::Cuda, Component::Cublas, Component::Cudnn, Component::Nccl];
const TORCHVISION: &str = "torchvision";

pub fn planned(framework: Component, plan: &Plan, environment: &Environment) -> Vec<Planned> {
    let Some(python) = environment.python.as_ref().filter(|python| python.frameworks.contains_key(&framework)) else {
        return Vec::new();
    };
    let import = Planned::new(frameworks::id(framework, IMPORT)).slow();
    if python.executable.is_none() && !plan.declares(framework) {
        return vec![import];
    }
    // A CPU-only build shows with no GPU, so this does not need one. What is declared must be seen to reach it.
    let device = Planned::new(frameworks::id(framework, DEVICE))
        .needing(&import)
        .waiting_for_driver()
        .slow()
        .repeated_by_the_rest();
    let device = if plan.declares(framework) { device.mandatory() } else { device };
    let mut checks = vec![import.clone(), device.clone()];
    for case in frameworks::cases(framework) {
        let check =
            Planned::new(case.id()).needing(&import).on_gpu().waiting_for(&device).slow().movable(mobility(&case));
        checks.push(if case.is_in(plan.suite) {
            check
        } else {
            check.skipped(Skip::Unsupported("it is in the full suite".to_owned()))
        });
    }
    let mapped = Component::LIBRARIES.map(|component| Subject { framework: Some(framework), component });
    let wanted = |it: &&Subject| {
        REPORTED.contains(&it.component) || plan.declared.iter().any(|declared| declared.subject == **it)
    };
    checks.extend(
        mapped
            .iter()
            .filter(wanted)
            .map(|it| Planned::new(version_id(it)).needing(&import).waiting_for_driver().slow()),
    );
    checks
}

/// The process that is asked what it has mapped must have run a product and a convolution.
fn mobility(case: &Case) -> Mobility {
    let is_large = matches!(case.framework, Component::Torch | Component::Jax | Component::TensorFlow);
    match case.id().case() {
        _ if !is_large => Mobility::Fixed,
        "matmul/f32" | "conv/f32" | "tensorrt" | "nccl" => Mobility::Fixed,
        TORCHVISION | "compile" => Mobility::Urgent,
        _ => Mobility::Movable,
    }
}

/// Wheels may be there only for their libraries. But a virtual environment was meant to run.
fn without_interpreter(framework: Component, context: &Context) -> Option<Outcome> {
    let python = context.environment().python.as_ref().filter(|python| python.executable.is_none())?;
    let meant_to_run = context.plan().declares(framework) || python.prefix.join("pyvenv.cfg").exists();
    Some(Outcome::Found(Finding {
        severity: if meant_to_run { Severity::Fail } else { Severity::Warn },
        kind: FaultKind::LibraryMissing,
        message: format!("{framework} is installed under {}, but no Python there can run it", python.prefix.display()),
        fix: Some("Install the Python that the environment was made with, or name one in `python_path`.".to_owned()),
    }))
}

#[derive(Default)]
pub struct Framework {
    python: Option<Python>,
    /// What the script said on import: `build`, and the releases that it was built for.
    build: BTreeMap<String, String>,
    /// The outcome of `device`, once it is known.
    reach: Option<Outcome>,
    mapped: BTreeMap<Component, (PathBuf, Vec<u64>)>,
}

impl Framework {
    pub fn run(&mut self, framework: Component, id: &CheckId, context: &Context) -> Checked<Outcome> {
        let outcome = self.dispatch(framework, id, context);
        // Python cannot tell a poisoned context from a sound one. Importing again costs less than guessing wrong.
        if matches!(outcome, Err(Outcome::Failed(_) | Outcome::Crashed { .. })) {
            self.python = None;
        }
        outcome
    }

    fn dispatch(&mut self, framework: Component, id: &CheckId, context: &Context) -> Checked<Outcome> {
        if id.group() == "version" {
            return self.version(id.case().parse().map_err(|_| unknown(id))?, framework, context);
        }
        match id.case() {
            IMPORT => {
                without_interpreter(framework, context).map_or(Ok(()), Err)?;
                self.imported(framework, context)?;
                let built: Vec<_> = self
                    .build
                    .iter()
                    .filter(|(name, _)| *name != "build")
                    .map(|(name, it)| format!("{name} {it}"))
                    .collect();
                let built = if built.is_empty() { String::new() } else { format!(", for {}", built.join(" and ")) };
                Ok(Outcome::Worked(format!(
                    "imported a {} build{built}",
                    if self.is_cpu_only() { "CPU-only" } else { "GPU" }
                )))
            }
            DEVICE => Ok(self.reach(framework, context)),
            _ => {
                let case = frameworks::cases(framework).find(|case| case.id() == *id).ok_or_else(|| unknown(id))?;
                self.compute(&case, context)
            }
        }
    }

    fn is_cpu_only(&self) -> bool {
        self.build.get("build").is_some_and(|build| build == "cpu")
    }

    fn imported(&mut self, framework: Component, context: &Context) -> Checked<&mut Python> {
        let python = match self.python.take() {
            Some(python) => python,
            None => {
                context.step(format!("importing {framework}"));
                let mut python = Python::start(context)?;
                let answer = python.load(script_of(framework))?;
                self.build = answer.facts;
                self.mapped.extend(answer.mapped);
                context.step("");
                python
            }
        };
        Ok(self.python.insert(python))
    }

    fn call(
        &mut self,
        framework: Component,
        context: &Context,
        ask: impl FnOnce(&mut Python) -> Checked<Answer>,
    ) -> Checked<Answer> {
        let answer = ask(self.imported(framework, context)?)?;
        self.mapped.extend(answer.mapped.clone());
        Ok(answer)
    }

    fn reach(&mut self, framework: Component, context: &Context) -> Outcome {
        if let Some(known) = &self.reach {
            return known.clone();
        }
        let (Ok(outcome) | Err(outcome)) = self.try_to_reach(framework, context);
        self.reach.insert(outcome).clone()
    }

    fn try_to_reach(&mut self, framework: Component, context: &Context) -> Checked<Outcome> {
        self.imported(framework, context)?;
        let finding = |severity, message: String, fix| {
            Outcome::Found(Finding { severity, kind: FaultKind::CpuFallback, message, fix })
        };
        if self.is_cpu_only() {
            let in_cuda_image = framework == Component::Torch && !context.environment().stacks.is_empty();
            return Ok(match context.plan().declares(framework) || in_cuda_image {
                true => finding(Severity::Fail, format!("{framework} is a CPU-only build"), None),
                false => {
                    Outcome::Skipped(Skip::Unsupported(format!("{framework} is a CPU-only build, and is not declared")))
                }
            });
        }
        if context.device.is_none() {
            let blocked = Skip::Blocked(Planned::driver_init().id);
            return Ok(Outcome::Skipped(if context.plan().gpu == GpuUse::Off { Skip::NeedsGpu } else { blocked }));
        }
        let answer = self.call(framework, context, |python| python.call("reach", json!({}), &[]))?;
        Ok(match answer.facts.get("preload") {
            _ if answer.device != "gpu" => {
                Outcome::OnCpu(format!("{framework} is a GPU build, but computes on {}", answer.device))
            }
            Some(call) => finding(
                Severity::Warn,
                format!("{framework} reaches the GPU only after {call}"),
                Some(format!("Call {call} before anything else, or put the CUDA libraries on LD_LIBRARY_PATH.")),
            ),
            None => Outcome::Worked(format!("{framework} computes on the GPU")),
        })
    }

    fn compute(&mut self, case: &Case, context: &Context) -> Checked<Outcome> {
        let framework = case.framework;
        self.may_compute(framework, context)?;
        let capability = context.device.as_ref().map(|device| device.capability).filter(|_| !self.is_cpu_only());
        // A GPU without TF32 computes those cases in plain f32.
        if let Some(reason) = capability.and_then(|it| case.dtype.stored_as().lacking_on(it)) {
            return Ok(Outcome::Skipped(Skip::Unsupported(reason)));
        }
        let stack_with_tensorrt = context.environment().first_with(Component::TensorRt);
        let settings = json!({
            "dtype": if case.dtype == Dtype::Tf32 { Dtype::F32 } else { case.dtype },
            "variant": case.variant,
            "sm": capability.map_or(0, |it| it.sm()),
            "has_tensorrt": stack_with_tensorrt.is_some_and(|it| it.libraries[&Component::TensorRt].major > 1),
        });
        let function = json!(case.operation);
        let (mut worst, mut device) = (0f64, "gpu".to_owned());
        for &pattern in patterns(case.operation) {
            let Problem { inputs, outputs } = problem(case, pattern);
            let answer = self.call(framework, context, |it| {
                it.call(function.as_str().unwrap_or_default(), settings.clone(), &inputs)
            })?;
            for (index, expected) in outputs.iter().enumerate() {
                let found = answer.outputs.get(index).map_or(&[][..], Vec::as_slice);
                let compared = expected.reference.compare(found, expected.precision);
                worst =
                    worst.max(compared.map_err(|it| Outcome::Wrong {
                        error: it.ratio,
                        detail: format!("{}: {it}", expected.name),
                    })?);
            }
            if answer.device != "gpu" {
                device = answer.device;
            }
        }
        Ok(match device.as_str() {
            "gpu" => Outcome::Matched { error: worst, detail: "computed on the GPU".to_owned() },
            other => Outcome::OnCpu(format!("the numbers match the reference, but were computed on {other}")),
        })
    }

    /// A CPU-only build that should not be one computes all the same, so that its numbers are seen too.
    fn may_compute(&mut self, framework: Component, context: &Context) -> Checked<()> {
        let device = frameworks::id(framework, DEVICE);
        match self.reach(framework, context) {
            reached if reached.succeeded() || matches!(reached, Outcome::Found(_)) => Ok(()),
            skipped @ Outcome::Skipped(_) => Err(skipped),
            _ if context.plan().selects(&device) && context.plan().skips(&device).is_none() => {
                Err(Outcome::Skipped(Skip::Blocked(device)))
            }
            unreported => Err(unreported),
        }
    }

    /// The copy that the framework mapped. A runtime that is linked in statically is the one that it was built for.
    fn version(&mut self, subject: Subject, framework: Component, context: &Context) -> Checked<Outcome> {
        let reached = self.reach(framework, context);
        let mapped = self
            .mapped
            .get(&subject.component)
            .map(|(path, numbers)| (versions::from_numbers(subject.component, numbers), path.clone()));
        let built_in = || {
            let version: Version =
                self.build.get("cuda").filter(|_| subject.component == Component::Cuda)?.parse().ok()?;
            Some((version, context.environment().python.as_ref()?.frameworks.get(&framework)?.path.clone()))
        };
        if let Some((version, path)) = mapped.filter(|(version, _)| version.major() > 0).or_else(built_in) {
            let summary = format!("{} is {version}", path.display());
            context.record(Fact::Loaded(Loaded { subject, stack: None, version, path }));
            return Ok(Outcome::Worked(summary));
        }
        let message = format!("{framework} maps no {}", subject.component);
        Ok(match reached {
            // Most frameworks open their libraries only once they have a GPU.
            Outcome::Skipped(skip @ (Skip::NeedsGpu | Skip::Blocked(_))) => Outcome::Skipped(skip),
            _ if context.plan().declared.iter().any(|it| it.subject == subject) && reached.succeeded() => {
                Outcome::Found(Finding {
                    severity: Severity::Fail,
                    kind: FaultKind::VersionMismatch,
                    message,
                    fix: None,
                })
            }
            _ => Outcome::Skipped(Skip::Unsupported(message)),
        })
    }
}
