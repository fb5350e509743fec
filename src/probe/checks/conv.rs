//! `conv/*`: convolutions and their gradients, through every algorithm that cuDNN's heuristics offer.

use super::measure::{Miss, both_patterns, measure, upload};
use super::{once, unknown};
use crate::model::catalog::CONV_INIT;
use crate::model::catalog::conv::{Case, Direction, Layout, Shape, cases};
use crate::model::catalog::dtype::Dtype;
use crate::model::check_id::CheckId;
use crate::model::component::Component;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Finding, Outcome, Severity, Skip};
use crate::model::version::Version;
use crate::probe::bindings::cudnn::{Algorithm, Cudnn, is_refusal};
use crate::probe::bindings::driver::{Buffer, Gpu};
use crate::probe::bindings::library::Library;
use crate::probe::context::{Checked, Context};
use crate::probe::oracle::conv::Transforms;
use crate::probe::oracle::{self, Inputs, Pattern, Reference, Trial};
use crate::probe::schedule::{Mobility, Planned, StackPlan};

pub fn planned(stack: &StackPlan) -> Vec<Planned> {
    let planned = |case: Case| (case.id(), if compiles(&case) { Mobility::Urgent } else { Mobility::Movable });
    stack.group(CONV_INIT, Component::Cudnn, cases().map(planned))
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
    pub fn run(&mut self, id: &CheckId, context: &Context) -> Checked<Outcome> {
        let gpu = context.gpu()?;
        let (cudnn, version) = once(&mut self.handle, || {
            let (library, version) = context.supported(Component::Cudnn)?;
            Ok((Cudnn::new(library)?, version))
        })?;
        if id.base() == CONV_INIT {
            return init(cudnn, context);
        }
        let case = cases().find(|case| case.id().as_str() == id.base()).ok_or_else(|| unknown(id))?;
        match case.unsupported(gpu.capability()?, version) {
            Some(reason) => Ok(Outcome::Skipped(Skip::Unsupported(reason))),
            None => every_algorithm(id, case, cudnn, context),
        }
    }
}

/// cuDNN opens its sub-libraries at first use. If one is missing, that should be this check's failure alone.
fn init(cudnn: &Cudnn, context: &Context) -> Checked<Outcome> {
    let mut offered = 0;
    for case in cases().take(3) {
        offered += match cudnn.convolution(case)?.algorithms() {
            Err(error) if is_refusal(&error) => 0,
            other => other?.len(),
        };
    }
    let (_, version, file) = context.load(Component::Cudnn)?;
    // Without its engines, cuDNN 9 only says that nothing is supported.
    if offered == 0 && version.major() >= 9 {
        let name = format!("libcudnn_engines_precompiled.so.{}", version.major());
        Library::open(&file.with_file_name(&name))
            .or_else(|_| Library::open(name.as_ref()))
            .map_err(|error| Outcome::Failed(format!("{} offers no algorithm at all: {error}", file.display())))?;
    }
    Ok(Outcome::Worked("made a cuDNN handle, and its heuristics answer".to_owned()))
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
        // Hopper was measured to keep them in f32 whatever the math mode. cuDNN does not promise that of other GPUs.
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
            Err(Miss::Wrong { ratio, detail }) => tally.wrong.push((format!("{algorithm}: {detail}"), ratio)),
            Err(Miss::Call(error)) if is_refusal(&error) => tally.declined.push(algorithm.to_string()),
            // Wrong numbers are the graver finding, and one that a known failure must not hide.
            Err(Miss::Call(_)) if !tally.wrong.is_empty() => break,
            Err(Miss::Call(error)) => return Err(Outcome::Failed(format!("{algorithm}: {error}"))),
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
    Outcome::Found(Finding { severity: Severity::Fail, kind: FaultKind::NoAlgorithm, message, fix: None })
}
