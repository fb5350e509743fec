//! `nvrtc/kernel`: the image's NVRTC compiles a kernel for this GPU, and the kernel runs.

use std::ffi::CString;

use super::measure::multiply_kernel;
use crate::model::catalog::NVRTC_KERNEL;
use crate::model::check_id::CheckId;
use crate::model::environment::Environment;
use crate::model::fault::FaultKind;
use crate::model::library::Library;
use crate::model::protocol::{Outcome, Severity};
use crate::probe::bindings::nvrtc::{INVALID_OPTION, Nvrtc, Target};
use crate::probe::context::{CUDA_MAJORS, Checked, Context};
use crate::probe::planned::{Planned, StackLibrary};
use crate::probe::task::Task;

pub fn planned(environment: &Environment) -> Vec<Planned> {
    let copies = StackLibrary::each(environment, Library::Nvrtc);
    copies.map(|nvrtc| nvrtc.check(CheckId::new(NVRTC_KERNEL), Task::Nvrtc).on_gpu()).collect()
}

pub fn run(id: &CheckId, context: &Context) -> Checked<Outcome> {
    let (library, version) = context.load_supported(Library::Nvrtc, CUDA_MAJORS)?;
    let (nvrtc, gpu) = (Nvrtc::new(library), context.gpu()?);
    let source = CString::new(include_str!("multiply.cu")).unwrap_or_default();
    let sm = gpu.capability()?.sm();

    let refusal = match nvrtc.compile(&source, if nvrtc.makes_cubins() { Target::Cubin(sm) } else { Target::Ptx(sm) }) {
        Ok(code) => {
            let error = multiply_kernel(gpu, id, &code)?;
            return Ok(Outcome::Matched { error, detail: format!("compiled a kernel for sm_{sm} and ran it") });
        }
        Err(error) if error.code() == Some(INVALID_OPTION) => error,
        Err(error) => return Err(error.into()),
    };
    // On a GPU newer than NVRTC, frameworks ask for older PTX and leave the rest to the driver.
    let compile_older = |older| Some((older, nvrtc.compile(&source, Target::Ptx(older)).ok()?));
    let (older, code) = (50..sm).rev().find_map(compile_older).ok_or(refusal)?;
    multiply_kernel(gpu, id, &code)?;
    let message =
        format!("NVRTC {version} does not know sm_{sm}; only code that falls back to compute_{older} PTX runs");
    let fix = format!("Install an NVRTC that supports sm_{sm}.");
    Ok(Outcome::found(Severity::Warn, FaultKind::JitToolchain, message, Some(fix)))
}
