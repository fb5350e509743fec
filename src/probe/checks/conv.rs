//! `conv/*`: convolutions and their gradients, through every algorithm that cuDNN's heuristics offer.

use super::measure::{Output, measure_each, upload};
use super::once;
use super::tally::{Tally, no_algorithm};
use crate::model::catalog::conv::{Case, Layout, Size, cases};
use crate::model::catalog::{CONV_INIT, Tier};
use crate::model::check_id::CheckId;
use crate::model::device::ComputeCapability;
use crate::model::dtype::Dtype;
use crate::model::environment::Environment;
use crate::model::library::Library;
use crate::model::placement::Placement;
use crate::model::protocol::{Outcome, Plan, Severity};
use crate::model::version::Version;
use crate::probe::bindings::cudnn::{Cudnn, is_refusal};
use crate::probe::bindings::driver::Buffer;
use crate::probe::bindings::library::SharedLibrary;
use crate::probe::context::{Checked, Context};
use crate::probe::oracle::{self, Trial};
use crate::probe::planned::{Planned, StackLibrary};
use crate::probe::task::Task;

pub fn planned(plan: &Plan, environment: &Environment) -> Vec<Planned> {
    let (mut checks, mut cases) = (Vec::new(), Vec::from_iter(cases()));
    // Each worker starts with its 16-bit cases. The lead has run most of the large ones with channels last.
    cases.sort_by_key(|(_, case)| (case.dtype.byte_size(), case.layout != Layout::Nhwc));
    for cudnn in StackLibrary::each(environment, Library::Cudnn) {
        let init = planned_init(&cudnn);
        checks.push(init.clone());
        for (id, case) in &cases {
            let check = cudnn.check(id.clone(), Task::Conv(*case)).on_gpu().needing(&init);
            checks.push(Planned { placement: placement(case), ..check.in_suite(case.tier(), plan) });
        }
    }
    checks
}

/// The large cases are the lead's, and load the 16-bit kernels, but not those for a 1×1 filter.
fn placement(case: &Case) -> Placement {
    match case.tier() {
        Tier::Full => Placement::HelperFirst,
        Tier::Standard if case.dtype.byte_size() == 2 && case.shape.kernel != [1; 3] => Placement::LeadFirst,
        Tier::Standard => Placement::AnyWorker,
    }
}

pub fn planned_init(cudnn: &StackLibrary) -> Planned {
    cudnn.check(CheckId::new(CONV_INIT), Task::ConvInit).on_gpu()
}

#[derive(Default)]
pub struct Conv {
    handle: Option<(Cudnn, Version)>,
    /// The largest so far. The driver allocates for one process at a time, and for none while another ends.
    workspace: Option<Buffer>,
}

impl Conv {
    pub fn handle(&mut self, context: &Context) -> Checked<&(Cudnn, Version)> {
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

    pub fn run(&mut self, case: Case, trials: impl FnOnce() -> Vec<Trial>, context: &Context) -> Checked<Outcome> {
        let mut workspace = self.workspace.take();
        let (cudnn, version) = self.handle(context)?;
        let outcome = match case.unsupported(context.gpu()?.capability()?, version) {
            Some(reason) => Ok(Outcome::unsupported(reason)),
            None => every_algorithm(case, &trials(), cudnn, &mut workspace, context),
        };
        self.workspace = workspace;
        outcome
    }
}

fn every_algorithm(
    case: Case,
    trials: &[Trial],
    cudnn: &Cudnn,
    workspace: &mut Option<Buffer>,
    context: &Context,
) -> Checked<Outcome> {
    let (gpu, convolution) = (context.gpu()?, cudnn.convolution(case)?);
    let capability = gpu.capability()?;
    let mut algorithms = match convolution.algorithms() {
        Err(error) if is_refusal(&error) => return Ok(declined(&case, capability, &error.to_string())),
        other => other?,
    };
    // What cuDNN permits a transform to lose can hide a dropped term, so each also runs where it may lose nothing.
    for plain in algorithms.clone().into_iter().filter_map(|algorithm| algorithm.in_plain_f32(capability)) {
        if !algorithms.contains(&plain) {
            algorithms.push(plain);
        }
    }
    let on_gpu =
        |it: &Trial| Ok([upload(gpu, &it.operands[0], case.dtype)?, upload(gpu, &it.operands[1], case.dtype)?]);
    let operands = trials.iter().map(on_gpu).collect::<Checked<Vec<_>>>()?;
    let mut outputs: Vec<_> = trials.iter().map(|it| Output::dense(&it.reference, case.dtype.stored_as())).collect();
    let mut tally = Tally::default();
    for algorithm in algorithms {
        context.step(format!("running {algorithm}"));
        let precision = oracle::conv::precision(&case, algorithm.name, algorithm.transformed(capability));
        let mut measured = || {
            let bytes = convolution.workspace_bytes(algorithm)?;
            let kept = workspace.take().filter(|it| it.size() >= bytes);
            let workspace = workspace.insert(kept.map_or_else(|| gpu.allocate(bytes), Ok)?).part(0, bytes);
            measure_each(gpu, &mut outputs, precision, |trial, out| {
                let [a, b] = &operands[trial];
                convolution.run(algorithm, workspace, [a.all(), b.all(), out])
            })
        };
        tally.add(algorithm, measured(), is_refusal)?;
        context.keep(tally.wrong_outcome());
    }
    Ok(tally.outcome().unwrap_or_else(|why| declined(&case, capability, &why)))
}

fn declined(case: &Case, gpu: ComputeCapability, why: &str) -> Outcome {
    // Nothing promises kernels for these before Ampere, so the lack of one does not show that the image is broken.
    let is_unusual = case.shape.groups > 1 || matches!(case.shape.size, Size::Volume(_));
    let is_in_doubt = gpu.major < 8 && case.dtype == Dtype::F32 && case.layout == Layout::Nhwc && is_unusual;
    no_algorithm(if is_in_doubt { Severity::Warn } else { Severity::Fail }, "cuDNN", "this convolution", why)
}
