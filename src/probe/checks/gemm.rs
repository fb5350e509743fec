//! `gemm/*`: matrix products through cuBLAS and cuBLASLt.

use super::measure::{both_patterns, measure, upload};
use super::once;
use crate::model::catalog::GEMM_INIT;
use crate::model::catalog::gemm::{Api, Case, cases};
use crate::model::check_id::CheckId;
use crate::model::environment::Environment;
use crate::model::library::Library;
use crate::model::placement::Placement;
use crate::model::protocol::Outcome;
use crate::model::version::Version;
use crate::probe::bindings::cublas::Cublas;
use crate::probe::bindings::cublas_lt::CublasLt;
use crate::probe::bindings::driver::Buffer;
use crate::probe::context::{CUDA_MAJORS, Checked, Context};
use crate::probe::oracle::{self, Inputs, Trial};
use crate::probe::planned::{Planned, StackLibrary};
use crate::probe::task::Task;

pub fn planned(environment: &Environment) -> Vec<Planned> {
    let mut checks = Vec::new();
    for cublas in StackLibrary::each(environment, Library::Cublas) {
        let init = cublas.check(CheckId::new(GEMM_INIT), Task::GemmInit).on_gpu();
        checks.push(init.clone());
        let products = cases().map(|(id, case)| cublas.check(id, Task::Gemm(case)).on_gpu().needing(&init));
        checks.extend(products.map(|check| Planned { placement: Placement::AnyWorker, ..check }));
    }
    checks
}

#[derive(Default)]
pub struct Gemm {
    handles: Option<(CublasLt, Version)>,
}

impl Gemm {
    fn handles(&mut self, context: &Context) -> Checked<&(CublasLt, Version)> {
        once(&mut self.handles, || {
            let (gpu, (library, version)) = (context.gpu()?, context.load_supported(Library::Cublas, CUDA_MAJORS)?);
            Ok((CublasLt::new(Cublas::new(library)?, gpu)?, version))
        })
    }

    pub fn init(&mut self, context: &Context) -> Checked<Outcome> {
        self.handles(context).map(|_| Outcome::Worked("made cuBLAS and cuBLASLt handles".to_owned()))
    }

    pub fn run(&mut self, case: &Case, id: &CheckId, context: &Context) -> Checked<Outcome> {
        let (gpu, (lt, version)) = (context.gpu()?, self.handles(context)?);
        if let Some(reason) = case.unsupported(gpu.capability()?, version) {
            return Ok(Outcome::unsupported(reason));
        }
        let error = both_patterns(|pattern| {
            let Trial { operands, reference } = oracle::gemm::trial(case, &mut Inputs::new(id, case.dtype, pattern));
            let (a, b) = (upload(gpu, &operands[0], case.dtype)?, upload(gpu, &operands[1], case.dtype)?);
            let bias = operands.get(2).map(|bias| upload(gpu, bias, case.output())).transpose()?;
            measure(gpu, &reference, oracle::gemm::precision(case), |out| match case.api {
                Api::Cublas => lt.cublas.multiply(case, [a.all(), b.all(), out]),
                Api::Lt | Api::LtEpilogue => lt.multiply(case, [a.all(), b.all(), out], bias.as_ref().map(Buffer::all)),
            })
        })?;
        let shape = case.shape;
        let detail = format!("{} of {}×{}×{}, {:?}", shape.batch, shape.m, shape.n, shape.k, shape.transpose);
        Ok(Outcome::Matched { error, detail })
    }
}
