//! `gemm/*`: matrix products through cuBLAS, and through every algorithm that cuBLASLt's heuristics offer.

use super::measure::{Columns, Output, measure_each, upload};
use super::once;
use super::tally::{Tally, no_algorithm};
use crate::model::catalog::GEMM_INIT;
use crate::model::catalog::gemm::{Api, Case, Extra, cases};
use crate::model::check_id::CheckId;
use crate::model::environment::Environment;
use crate::model::library::Library;
use crate::model::placement::Placement;
use crate::model::protocol::{Outcome, Plan, Severity};
use crate::model::version::Version;
use crate::probe::bindings::cublas::{Cublas, Reduction, is_refusal};
use crate::probe::bindings::cublas_lt::{CublasLt, Operands};
use crate::probe::bindings::driver::{Buffer, Gpu};
use crate::probe::context::{CUDA_MAJORS, Checked, Context};
use crate::probe::oracle::encoding::{encode, encode_e5m2};
use crate::probe::oracle::{self, Pattern, Trial};
use crate::probe::planned::{Planned, StackLibrary};
use crate::probe::task::Task;

pub fn planned(plan: &Plan, environment: &Environment) -> Vec<Planned> {
    let mut checks = Vec::new();
    for cublas in StackLibrary::each(environment, Library::Cublas) {
        let init = planned_init(&cublas);
        checks.push(init.clone());
        for (id, case, tier) in cases() {
            let check = cublas.check(id, Task::Gemm(case)).on_gpu().needing(&init).in_suite(tier, plan);
            // The large cases are the lead's, and are in 16 bits.
            let placement = if case.dtype.byte_size() == 2 { Placement::LeadFirst } else { Placement::AnyWorker };
            checks.push(Planned { placement, ..check });
        }
    }
    checks
}

pub fn planned_init(cublas: &StackLibrary) -> Planned {
    cublas.check(CheckId::new(GEMM_INIT), Task::GemmInit).on_gpu()
}

#[derive(Default)]
pub struct Gemm {
    handles: Option<(CublasLt, Version)>,
}

impl Gemm {
    pub fn handles(&mut self, context: &Context) -> Checked<&(CublasLt, Version)> {
        once(&mut self.handles, || {
            let (gpu, (library, version)) = (context.gpu()?, context.load_supported(Library::Cublas, CUDA_MAJORS)?);
            Ok((CublasLt::new(Cublas::new(library)?, gpu)?, version))
        })
    }

    pub fn init(&mut self, context: &Context) -> Checked<Outcome> {
        self.handles(context).map(|_| Outcome::Worked("made cuBLAS and cuBLASLt handles".to_owned()))
    }

    pub fn run(&mut self, case: &Case, trials: impl FnOnce() -> Vec<Trial>, context: &Context) -> Checked<Outcome> {
        let (lt, version) = self.handles(context)?;
        match case.unsupported(context.gpu()?.capability()?, version) {
            Some(reason) => Ok(Outcome::unsupported(reason)),
            None => every_algorithm(case, &trials(), lt, context),
        }
    }
}

fn every_algorithm(case: &Case, trials: &[Trial], lt: &CublasLt, context: &Context) -> Checked<Outcome> {
    let (gpu, shape) = (context.gpu()?, case.shape);
    let (product, algorithms) = match lt.product(*case, Reduction::Wide).and_then(|it| Ok((it.algorithms()?, it))) {
        Ok((algorithms, product)) => (product, algorithms),
        Err(error) if case.may_be_declined() && is_refusal(&error) => return Ok(declined(case, &error.to_string())),
        Err(error) => return Err(error.into()),
    };
    let trials = trials.iter().zip(oracle::gemm::patterns(case)).map(|(trial, it)| OnGpu::new(gpu, case, trial, *it));
    let (operands, mut outputs): (Vec<_>, Vec<_>) = trials.collect::<Checked<_>>()?;
    let mut tally = Tally::default();
    for algorithm in algorithms {
        context.step(format!("running {algorithm}"));
        let measured = measure_each(gpu, &mut outputs, oracle::gemm::precision(case), |trial, out| {
            let OnGpu { a, b, third, alpha } = &operands[trial];
            let third = third.as_ref().map(Buffer::all);
            product.run(algorithm, Operands { a: a.all(), b: b.all(), third, out, alpha: *alpha })
        });
        tally.add(algorithm, measured, |error| case.api == Api::Lt && is_refusal(error))?;
        context.keep(tally.wrong_outcome());
    }
    Ok(match tally.outcome() {
        Ok(Outcome::Matched { error, detail }) => {
            let size = format!("{} of {}×{}×{}, {:?}", shape.batch, shape.m, shape.n, shape.k, shape.transpose);
            Outcome::Matched { error, detail: if case.api == Api::Lt { format!("{size}: {detail}") } else { size } }
        }
        other => other.unwrap_or_else(|why| declined(case, &why)),
    })
}

fn declined(case: &Case, why: &str) -> Outcome {
    if case.may_be_declined() {
        return Outcome::unsupported(format!("this cuBLASLt has no kernel for the call on this GPU: {why}"));
    }
    no_algorithm(Severity::Fail, "cuBLASLt", "this product", why)
}

/// A trial's operands.
struct OnGpu {
    a: Buffer,
    b: Buffer,
    third: Option<Buffer>,
    alpha: f64,
}

impl OnGpu {
    fn new<'a>(
        gpu: Gpu,
        case: &Case,
        Trial { operands, reference }: &'a Trial,
        pattern: Pattern,
    ) -> Checked<(Self, Output<'a>)> {
        let stored = case.shape.stored();
        let matrix = |index: usize| {
            let is_e5m2 = index == 1 && case.extra == Extra::MixedFp8;
            let dense = if is_e5m2 { encode_e5m2(&operands[index]) } else { encode(&operands[index], case.dtype) };
            gpu.upload(&Columns { rows: stored[index].rows, pad: case.shape.pad[index] }.spread(&dense, case.dtype))
        };
        let (third, before) = match (case.extra, operands.get(2)) {
            (Extra::Beta(_) | Extra::BetaGelu, before) => (None, before.map(Vec::as_slice)),
            (Extra::BiasGradient, _) => (Some(gpu.allocate(stored[2].stride() * case.output().byte_size())?), None),
            (_, added) => (added.map(|values| upload(gpu, values, case.output())).transpose()?, None),
        };
        let output =
            Output::new(reference, case.output(), Columns { rows: case.shape.m, pad: case.shape.pad[2] }, before);
        Ok((Self { a: matrix(0)?, b: matrix(1)?, third, alpha: oracle::gemm::alpha(case, pattern) }, output))
    }
}
