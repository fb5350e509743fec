//! `tensorrt/*`: build an engine, serialize it, load it in a fresh runtime, infer and compare.

use std::collections::HashMap;

use super::measure::{both_patterns, measure, upload};
use super::{once, unknown};
use crate::model::catalog::dtype::Dtype;
use crate::model::catalog::{TENSORRT_INIT, TENSORRT_PRECISIONS, tensorrt_ids};
use crate::model::check_id::CheckId;
use crate::model::component::Component;
use crate::model::device::ComputeCapability;
use crate::model::protocol::{GpuUse, Outcome, Skip};
use crate::probe::bindings::driver::Gpu;
use crate::probe::bindings::tensorrt::{Network, TensorRt};
use crate::probe::context::{Checked, Context};
use crate::probe::oracle::encoding::encode;
use crate::probe::oracle::{Pattern, Trial, network};
use crate::probe::schedule::{Planned, StackPlan};

/// The builds come first, so that they share one builder.
pub fn planned(stack: &StackPlan) -> Vec<Planned> {
    // TensorRT for RTX builds ahead of time, for no GPU in particular.
    let for_rtx = stack.major(Component::TensorRt) == Some(1);
    let init = stack.check(CheckId::new(TENSORRT_INIT), Component::TensorRt);
    let init = if for_rtx { init.after_driver() } else { init.on_gpu() };
    let pairs = TENSORRT_PRECISIONS.map(|(precision, _)| {
        let [build, infer] = tensorrt_ids(precision).map(|id| stack.check(id, Component::TensorRt).slow());
        let build = if for_rtx { build.after_driver() } else { build.on_gpu().in_turn() }.needing(&init);
        let infer = infer.on_gpu().needing(&build);
        (build, infer)
    });
    let [(first, first_inference), (second, second_inference)] = pairs;
    vec![init, first.repeated_by_the_rest(), second, first_inference, second_inference]
}

#[derive(Default)]
pub struct Engines {
    library: Option<TensorRt>,
    /// By the check that builds them.
    serialized: HashMap<CheckId, Option<Vec<u8>>>,
}

impl Engines {
    pub fn run(&mut self, id: &CheckId, context: &Context) -> Checked<Outcome> {
        let gpu = (context.plan().gpu == GpuUse::Required).then(|| context.gpu()).transpose()?;
        let tensorrt = once(&mut self.library, || {
            let (library, version, _) = context.load(Component::TensorRt)?;
            TensorRt::new(library, &version).ok_or_else(|| {
                Outcome::Unable(format!(
                    "gpuvet does not know TensorRT {version}'s interface; it knows 8.5 to 11, and 1.5 to 1.7 for RTX"
                ))
            })
        })?;
        if id.base() == TENSORRT_INIT {
            tensorrt.try_builder()?;
            return Ok(Outcome::Worked("made a builder".to_owned()));
        }
        let mut precisions = TENSORRT_PRECISIONS.into_iter().map(|(name, dtype)| (tensorrt_ids(name), dtype));
        let ([build_id, _], dtype) =
            precisions.find(|(ids, _)| ids.iter().any(|it| it.as_str() == id.base())).ok_or_else(|| unknown(id))?;
        let capability = gpu.map(Gpu::capability).transpose()?;
        if let Some(reason) = capability.and_then(|it| dtype.lacking_on(it)) {
            return Ok(Outcome::Skipped(Skip::Unsupported(reason)));
        }
        let seed = build_id.on(id.stack());
        let serialized =
            once(self.serialized.entry(seed.clone()).or_default(), || build(tensorrt, &seed, dtype, capability))?;
        if *id == seed {
            return Ok(Outcome::Worked(format!("built and serialized an engine of {} bytes", serialized.len())));
        }

        let for_rtx = context.load(Component::TensorRt)?.1.major() == 1;
        if for_rtx && capability == Some(ComputeCapability::new(7, 5)) {
            let reason =
                "TensorRT for RTX builds for compute capability 7.5 only when asked to, which gpuvet cannot do";
            return Ok(Outcome::Skipped(Skip::Unsupported(reason.to_owned())));
        }
        context.step("loading the engine");
        let (gpu, engine) = (context.gpu()?, tensorrt.load(serialized)?);
        context.step("running the engine");
        let error = both_patterns(|pattern| {
            let Trial { operands, reference } = network::trial(&seed, dtype, pattern);
            let input = upload(gpu, &operands[0], dtype)?;
            measure(gpu, &reference, network::precision(dtype), |out| engine.infer(gpu, input.all(), out))
        })?;
        Ok(Outcome::Matched { error, detail: "ran the engine in a fresh runtime".to_owned() })
    }
}

fn build(tensorrt: &TensorRt, seed: &CheckId, dtype: Dtype, gpu: Option<ComputeCapability>) -> Checked<Vec<u8>> {
    let operands = network::trial(seed, dtype, Pattern::Exact).operands;
    let (filter, matrix) = (&encode(&operands[1], dtype), &encode(&operands[2], dtype));
    Ok(tensorrt.build(&Network {
        dtype,
        gpu,
        convolution: network::CONVOLUTION,
        filter,
        matrix_dims: network::MATRIX_DIMS,
        matrix,
    })?)
}
