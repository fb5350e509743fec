//! `driver/*`: the GPU can be reached, runs a kernel, and moves memory through the image's CUDA runtime.

use std::fs;
use std::path::Path;

use super::measure::{PLAIN_F32, measure, multiply_kernel};
use crate::model::catalog::{DRIVER_INIT, DRIVER_PTX, DRIVER_RUNTIME};
use crate::model::check_id::CheckId;
use crate::model::device::Device;
use crate::model::dtype::Dtype;
use crate::model::environment::Environment;
use crate::model::library::Library;
use crate::model::protocol::{Fact, Outcome};
use crate::model::version::Version;
use crate::probe::bindings::cudart;
use crate::probe::bindings::driver::Driver;
use crate::probe::context::{CUDA_MAJORS, Checked, Context};
use crate::probe::oracle::encoding::encode;
use crate::probe::oracle::{Inputs, Pattern, Trial};
use crate::probe::planned::{JobName, Planned, StackLibrary};
use crate::probe::task::Task;

const PTX: &str = concat!(include_str!("multiply.ptx"), "\0");

pub fn planned(environment: &Environment) -> Vec<Planned> {
    let check = |id, task| Planned::new(JobName::Driver, CheckId::new(id), task);
    // It is mandatory so that a machine that has lost its GPU cannot pass.
    let init = Planned { needs_gpu: true, mandatory: true, ..check(DRIVER_INIT, Task::DriverInit) };
    let runtimes = StackLibrary::each(environment, Library::Cuda)
        .map(|runtime| runtime.check(CheckId::new(DRIVER_RUNTIME), Task::DriverRuntime).on_gpu());
    [init, check(DRIVER_PTX, Task::DriverPtx).on_gpu()].into_iter().chain(runtimes).collect()
}

pub fn open() -> Checked<Outcome> {
    Driver::open()?.initialise()?;
    Ok(Outcome::Worked(String::new()))
}

pub fn init(context: &Context) -> Checked<Outcome> {
    let file = Driver::open()?.file()?;
    context.record(Fact::DriverFile(file.clone()));
    let device = Device { driver: release(&file), ..context.gpu()?.describe()? };
    let summary = format!("{}, compute capability {}, through {}", device.name, device.capability, file.display());
    context.record(Fact::Device(device));
    Ok(Outcome::Worked(summary))
}

/// The kernel module's release, or failing that the one in `libcuda`'s file name.
fn release(libcuda: &Path) -> Option<Version> {
    let module = fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let in_name = libcuda.file_name().and_then(|name| name.to_str()?.strip_prefix("libcuda.so."));
    let words = module.lines().take(1).flat_map(str::split_whitespace).chain(in_name);
    words.filter_map(|word| word.parse::<Version>().ok()).find(|it| it.major() >= 300 && it.numbers().len() > 1)
}

pub fn ptx(id: &CheckId, context: &Context) -> Checked<Outcome> {
    let error = multiply_kernel(context.gpu()?, id, PTX.as_bytes())?;
    Ok(Outcome::Matched { error, detail: "the driver compiled and ran a PTX kernel".to_owned() })
}

pub fn round_trip(id: &CheckId, context: &Context) -> Checked<Outcome> {
    let (runtime, _) = context.load_supported(Library::Cuda, CUDA_MAJORS)?;
    let Trial { operands, reference } = Trial::copy(&mut Inputs::new(id, Dtype::F32, Pattern::Real), 1 << 18);
    let bytes = encode(&operands[0], Dtype::F32);
    let error = measure(context.gpu()?, &reference, PLAIN_F32, |out| cudart::relay(runtime, &bytes, out))?;
    Ok(Outcome::Matched { error, detail: "1 MiB went to the GPU through the CUDA runtime, and came back".to_owned() })
}
