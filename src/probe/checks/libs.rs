//! `libs/*`: one checked result from each of the other CUDA libraries, and from cuDNN's graph API.

use strum::VariantArray;

use super::conv;
use super::measure::{LaunchError, PLAIN_F32, both_patterns, measure, upload};
use crate::model::catalog::conv::Shape;
use crate::model::catalog::libs::LibsCase;
use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype::{F16, F32, Int32};
use crate::model::environment::Environment;
use crate::model::placement::Placement;
use crate::model::protocol::Outcome;
use crate::probe::bindings::cudnn::Cudnn;
use crate::probe::bindings::driver::{Gpu, Span};
use crate::probe::bindings::library::SharedLibrary;
use crate::probe::bindings::libs::{self, Reduction};
use crate::probe::context::{Checked, Context};
use crate::probe::oracle::encoding::encode;
use crate::probe::oracle::{self, Family, Inputs, Pattern, Precision, Trial};
use crate::probe::planned::{Planned, StackLibrary};
use crate::probe::task::Task;

pub fn planned(environment: &Environment) -> Vec<Planned> {
    let mut checks = Vec::new();
    for &case in LibsCase::VARIANTS {
        for copy in StackLibrary::each(environment, case.library()) {
            let check = copy.check(case.id(), Task::Libs(case)).on_gpu();
            checks.push(match case {
                LibsCase::CudnnGraph => {
                    Planned { placement: Placement::HelperFirst, ..check.needing(&conv::planned_init(&copy)) }
                }
                LibsCase::Cufft | LibsCase::Nccl => Planned { placement: Placement::AnyWorker, ..check },
                LibsCase::Curand | LibsCase::Cusolver | LibsCase::Cusparse => check,
            });
        }
    }
    checks
}

pub fn run(case: LibsCase, id: &CheckId, context: &Context) -> Checked<Outcome> {
    let (gpu, (library, version, _)) = (context.gpu()?, context.load(case.library())?);
    let real = &mut Inputs::new(id, F32, Pattern::Real);
    let (error, detail) = match case {
        LibsCase::Cufft => {
            let Trial { operands, reference } = oracle::libs::fft(real, 256, 4);
            let input = upload(gpu, &operands[0], F32)?;
            let transform = |out: Span<'_>| libs::fft(library, gpu, 256, [input.all(), out]);
            (measure(gpu, &reference, PLAIN_F32, transform), "complex transforms")
        }
        LibsCase::Curand => {
            let exact = Precision { input: Int32, output: Int32, family: Family::Direct };
            (measure(gpu, &oracle::libs::sobol(8192), exact, |out| libs::sobol(library, gpu, out)), "Sobol's sequence")
        }
        LibsCase::Cusolver => {
            let Trial { operands, reference } = oracle::libs::cholesky(real, 96);
            let factorise = |out: Span<'_>| {
                gpu.write(out, &encode(&operands[0], F32)).and_then(|()| libs::cholesky(library, gpu, 96, out))
            };
            (measure(gpu, &reference, PLAIN_F32, factorise), "a Cholesky factorisation")
        }
        LibsCase::Cusparse => (sparse_product(id, library, gpu), "a CSR matrix times a vector"),
        LibsCase::Nccl => {
            let Trial { operands, reference } = Trial::copy(real, 4096);
            let input = upload(gpu, &operands[0], F32)?;
            let reduction = if version.at_least(&[2, 10]) { Reduction::Average } else { Reduction::Sum };
            let reduce = |out: Span<'_>| libs::all_reduce(library, gpu, reduction, [input.all(), out]);
            (measure(gpu, &reference, PLAIN_F32, reduce), "an all-reduce on one GPU")
        }
        LibsCase::CudnnGraph if !version.at_least(&[8, 4]) || gpu.capability()?.major < 7 => {
            return Ok(Outcome::unsupported("it needs cuDNN 8.4 and compute capability 7.0"));
        }
        LibsCase::CudnnGraph => {
            (fused_convolution(id, library, gpu), "a convolution, residual, bias and ReLU in one graph")
        }
    };
    Ok(Outcome::Matched { error: error?, detail: detail.to_owned() })
}

fn sparse_product(id: &CheckId, library: SharedLibrary, gpu: Gpu) -> Result<f64, LaunchError> {
    let (size, per_row) = (1024, 32);
    let offsets: Vec<_> = (0..=size).map(|row| (row * per_row) as f64).collect();
    let columns: Vec<_> =
        (0..size * per_row).map(|entry| oracle::libs::sparse_column(entry, size, per_row) as f64).collect();
    let (offsets, columns) = (upload(gpu, &offsets, Int32)?, upload(gpu, &columns, Int32)?);
    both_patterns(|pattern| {
        let Trial { operands, reference } =
            oracle::libs::sparse_product(&mut Inputs::new(id, F32, pattern), size, per_row);
        let (entries, vector) = (upload(gpu, &operands[0], F32)?, upload(gpu, &operands[1], F32)?);
        measure(gpu, &reference, PLAIN_F32, |out| {
            libs::sparse_product(library, gpu, [offsets.all(), columns.all(), entries.all(), vector.all(), out])
        })
    })
}

fn fused_convolution(id: &CheckId, library: SharedLibrary, gpu: Gpu) -> Result<f64, LaunchError> {
    // The graph API does not name its algorithm. A stride rules out Winograd, whose bound is the widest.
    let shape = Shape { stride: 2, ..Shape::PLAIN };
    let (cudnn, precision) = (Cudnn::new(library)?, Precision { input: F16, output: F16, family: Family::PartialSums });
    both_patterns(|pattern| {
        let Trial { operands, reference } = oracle::libs::fused_conv(&mut Inputs::new(id, F16, pattern), &shape);
        let data = operands.iter().map(|operand| upload(gpu, operand, F16)).collect::<Result<Vec<_>, _>>()?;
        let [x, w, residual, bias] = std::array::from_fn(|index| data[index].all());
        measure(gpu, &reference, precision, |out| cudnn.fused_convolution(gpu, &shape, [x, w, residual, bias, out]))
    })
}
