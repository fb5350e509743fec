//! `conv/*`: convolutions and their gradients, through every algorithm that cuDNN's heuristics offer.

use super::measure::{LaunchError, both_patterns, measure, upload};
use super::once;
use crate::model::catalog::CONV_INIT;
use crate::model::catalog::conv::{Case, Direction, Layout, Shape, cases};
use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype;
use crate::model::environment::Environment;
use crate::model::fault::FaultKind;
use crate::model::library::Library;
use crate::model::placement::Placement;
use crate::model::protocol::{Outcome, Severity};
use crate::model::version::Version;
use crate::probe::bindings::cudnn::{Algorithm, Cudnn, is_refusal};
use crate::probe::bindings::driver::{Buffer, Gpu};
use crate::probe::bindings::library::SharedLibrary;
use crate::probe::context::{Checked, Context};
use crate::probe::oracle::conv::Transforms;
use crate::probe::oracle::{self, Inputs, Pattern, Reference, Trial};
use crate::probe::planned::{Planned, StackLibrary};
use crate::probe::task::Task;

pub fn planned(environment: &Environment) -> Vec<Planned> {
    let mut checks = Vec::new();
    for cudnn in StackLibrary::each(environment, Library::Cudnn) {
        let init = planned_init(&cudnn);
        checks.push(init.clone());
        for (id, case) in cases() {
            let placement = if compiles(&case) { Placement::HelperFirst } else { Placement::AnyWorker };
            checks.push(Planned { placement, ..cudnn.check(id, Task::Conv(case)).on_gpu().needing(&init) });
        }
    }
    checks
}

pub fn planned_init(cudnn: &StackLibrary) -> Planned {
    cudnn.check(CheckId::new(CONV_INIT), Task::ConvInit).on_gpu()
}

/// Whether cuDNN 9's heuristics compile kernels for the case, which takes seconds.
fn compiles(case: &Case) -> bool {
    let has_direct_kernels = case.shape.groups > 1 || (case.layout == Layout::Nchw && case.shape == Shape::PLAIN);
    has_direct_kernels && matches!(case.dtype, Dtype::F16 | Dtype::Bf16) && case.direction == Direction::BackwardFilter
}

#[derive(Default)]
pub struct Conv {
    handle: Option<(Cudnn, Version)>,
}

impl Conv {
    fn handle(&mut self, context: &Context) -> Checked<&(Cudnn, Version)> {
        // cuDNN makes its handle in the current context, so the GPU is started first.
        context.gpu()?;
        once(&mut self.handle, || {
            let (library, version) = context.load_supported(Library::Cudnn, 8..=9)?;
            Ok((Cudnn::new(library)?, version))
        })
    }

    /// cuDNN opens its sub-libraries at first use. If one is missing, only this check should fail.
    pub fn init(&mut self, context: &Context) -> Checked<Outcome> {
        let (cudnn, _) = self.handle(context)?;
        let mut offered = 0;
        for (_, case) in cases().take(3) {
            offered += match cudnn.convolution(case)?.algorithms() {
                Err(error) if is_refusal(&error) => 0,
                other => other?.len(),
            };
        }
        let (_, version, file) = context.load(Library::Cudnn)?;
        // Without its engines, cuDNN 9 only says that nothing is supported.
        if offered == 0 && version.major() >= 9 {
            let name = format!("libcudnn_engines_precompiled.so.{}", version.major());
            SharedLibrary::open(&file.with_file_name(&name))
                .or_else(|_| SharedLibrary::open(name.as_ref()))
                .map_err(|error| Outcome::Failed(format!("{} offers no algorithm at all: {error}", file.display())))?;
        }
        Ok(Outcome::Worked("made a cuDNN handle, and its heuristics answer".to_owned()))
    }

    pub fn run(&mut self, case: Case, id: &CheckId, context: &Context) -> Checked<Outcome> {
        let (cudnn, version) = self.handle(context)?;
        match case.unsupported(context.gpu()?.capability()?, version) {
            Some(reason) => Ok(Outcome::unsupported(reason)),
            None => every_algorithm(id, case, cudnn, context),
        }
    }
}

fn every_algorithm(id: &CheckId, case: Case, cudnn: &Cudnn, context: &Context) -> Checked<Outcome> {
    let (gpu, convolution) = (context.gpu()?, cudnn.convolution(case)?);
    let algorithms = match convolution.algorithms() {
        Err(error) if is_refusal(&error) => return Ok(no_algorithm(&error.to_string())),
        other => other?,
    };
    let trials = [on_gpu(gpu, id, case, Pattern::Exact)?, on_gpu(gpu, id, case, Pattern::Real)?];
    let mut tally = Tally::default();
    for algorithm in algorithms {
        context.step(format!("running {algorithm}"));
        // On Hopper, Winograd's transforms were measured to stay in f32 in any math mode. Other GPUs may differ.
        let narrow = (algorithm.on_tensor_cores() || case.dtype == Dtype::Tf32) && gpu.capability()?.major != 9;
        let transforms = if narrow { Transforms::Narrow } else { Transforms::F32 };
        let measured = both_patterns(|pattern| {
            let ([a, b], reference) = &trials[pattern as usize];
            let workspace = gpu.allocate(convolution.workspace_bytes(algorithm)?)?;
            let precision = oracle::conv::precision(case.dtype, algorithm.name, transforms);
            measure(gpu, reference, precision, |out| {
                convolution.run(algorithm, workspace.all(), [a.all(), b.all(), out])
            })
        });
        match measured {
            Ok(ratio) => tally.right.push((algorithm, ratio)),
            Err(LaunchError::Wrong { ratio, detail }) => tally.wrong.push((format!("{algorithm}: {detail}"), ratio)),
            Err(LaunchError::Call(error)) if is_refusal(&error) => tally.declined.push(algorithm.to_string()),
            // Report the wrong numbers, not this error: they are worse, and a known failure must not hide them.
            Err(LaunchError::Call(_)) if !tally.wrong.is_empty() => break,
            Err(LaunchError::Call(error)) => return Err(Outcome::Failed(format!("{algorithm}: {error}"))),
        }
    }
    Ok(tally.outcome())
}

fn on_gpu(gpu: Gpu, id: &CheckId, case: Case, pattern: Pattern) -> Checked<([Buffer; 2], Reference)> {
    let mut inputs = Inputs::new(id, case.dtype, pattern);
    let Trial { operands, reference } = oracle::conv::trial(&case.shape, case.direction, case.layout, &mut inputs);
    Ok(([upload(gpu, &operands[0], case.dtype)?, upload(gpu, &operands[1], case.dtype)?], reference))
}

#[derive(Default)]
struct Tally {
    right: Vec<(Algorithm, f64)>,
    wrong: Vec<(String, Option<f64>)>,
    declined: Vec<String>,
}

impl Tally {
    fn outcome(self) -> Outcome {
        if let Some(&(_, error)) = self.wrong.first() {
            let each: Vec<_> = self.wrong.into_iter().map(|(detail, _)| detail).collect();
            return Outcome::Wrong { error, detail: each.join("; ") };
        }
        let declined =
            (!self.declined.is_empty()).then(|| format!("offered, then declined: {}", self.declined.join(", ")));
        let Some(error) = self.right.iter().map(|(_, ratio)| *ratio).reduce(f64::max) else {
            return no_algorithm(declined.as_deref().unwrap_or("its heuristics offer none"));
        };
        let each: Vec<_> = self.right.iter().map(|(algorithm, ratio)| format!("{algorithm} ({ratio:.2})")).collect();
        Outcome::Matched { error, detail: [each.join(", ")].into_iter().chain(declined).collect::<Vec<_>>().join("; ") }
    }
}

fn no_algorithm(why: &str) -> Outcome {
    let message = format!("cuDNN has no working algorithm for this convolution: {why}");
    Outcome::found(Severity::Fail, FaultKind::NoAlgorithm, message, None)
}
