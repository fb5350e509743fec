//! Checks that what the consumers load suits the target GPUs and drivers.

mod arch;
mod driver;
mod releases;
mod require;

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Check;
use super::consumers::Consumer;
use super::installed::Installed;
use super::library;
use super::read::elf::Elf;
use super::system::System;
use crate::model::audit::Summary;
use crate::model::device::Device;
use crate::model::library::Library;
use crate::model::protocol::Severity;
use crate::model::targets::{GpuTarget, Targets};
use arch::Support;
use releases::Cuda;

/// The subject that stands for the CUDA release as a whole.
const CUDA: &str = "cuda";

/// What an image requires of a GPU and its driver.
pub struct Demands<'a> {
    /// By the library or package that a check is named after.
    by_subject: BTreeMap<String, Vec<Demand>>,
    system: &'a System,
    installed: &'a Installed,
}

struct Demand {
    severity: Severity,
    source: Source,
}

enum Source {
    /// Files that are judged by their GPU code. It is enough if one of them suits the GPU.
    Code(Vec<Rc<Elf>>),
    /// A library that is judged by its CUDA release: the runtime has no GPU code, and cuFFT's cannot be read.
    Toolkit(Rc<Elf>, Cuda),
    TensorRt(Rc<Elf>),
}

impl Demand {
    fn is_from_package(&self) -> bool {
        matches!(&self.source, Source::Code(files) if files.iter().all(|elf| !library::is_nvidias(elf.name())))
    }
}

impl<'a> Demands<'a> {
    pub fn of(consumers: &[Consumer], system: &'a System, installed: &'a Installed) -> Self {
        let mut by_subject: BTreeMap<String, Vec<Demand>> = BTreeMap::new();
        let mut add = |subject: &str, severity, source| {
            by_subject.entry(subject.to_owned()).or_default().push(Demand { severity, source });
        };
        for consumer in consumers {
            for group in &consumer.kernels {
                let files: Vec<_> = group.iter().filter(|elf| has_code(elf)).cloned().collect();
                if !files.is_empty() {
                    add(&consumer.name, consumer.severity, Source::Code(files));
                }
            }
            for object in consumer.objects() {
                let (elf, severity) = (&object.elf, object.severity.min(consumer.severity));
                if let Some(cuda) = toolkit(elf, installed) {
                    add(CUDA, severity, Source::Toolkit(elf.clone(), cuda));
                }
                let Some(library) = library::of(elf.name()) else { continue };
                if Library::TensorRt.spec().stems.contains(&library::stem(elf.name())) {
                    add(&library.to_string(), severity, Source::TensorRt(elf.clone()));
                } else if is_judged_by_code(library, elf) && has_code(elf) {
                    add(&library.to_string(), severity, Source::Code(vec![elf.clone()]));
                }
            }
        }
        Self { by_subject, system, installed }
    }

    /// If the cell declares no targets, the GPU and the driver in use are the targets.
    pub fn checks(&self, targets: &Targets, device: Option<&Device>) -> Vec<Check> {
        let in_use = device.map(|device| GpuTarget { name: device.name.clone(), capability: device.capability });
        let gpus = if targets.gpus.is_empty() { in_use.as_slice() } else { &targets.gpus };
        let mut checks = arch::checks(self, gpus);
        checks.extend(driver::checks(self, &targets.drivers, gpus, device));
        checks
    }

    pub fn summary(&self) -> Summary {
        let lowest_driver =
            self.newest_toolkit(|_| false).and_then(|(.., cuda)| releases::paired_driver(releases::floor(cuda)));
        let mut summary = Summary { lowest_driver, ..Summary::default() };
        for gpu in GpuTarget::known_architectures() {
            let binding = self.all().filter(|demand| demand.severity == Severity::Fail);
            match binding.map(|demand| self.support(demand, gpu)).max() {
                Some(Support::Native) => summary.native.push(gpu),
                Some(Support::Ptx(_)) => summary.ptx_only.push(gpu),
                _ => {}
            }
        }
        summary
    }

    fn all(&self) -> impl Iterator<Item = &Demand> {
        self.by_subject.values().flatten()
    }

    fn toolkits(&self) -> impl Iterator<Item = (Severity, &Elf, Cuda)> {
        self.all().filter_map(|demand| match &demand.source {
            Source::Toolkit(elf, cuda) => Some((demand.severity, &**elf, *cuda)),
            _ => None,
        })
    }

    /// Prefers a CUDA release that `is_at_fault`, then one that can fail the cell, then the newest.
    fn newest_toolkit(&self, is_at_fault: impl Fn(Cuda) -> bool) -> Option<(Severity, &Elf, Cuda)> {
        let is_runtime = |elf: &Elf| library::of(elf.name()) == Some(Library::Cuda);
        self.toolkits().max_by_key(|(severity, elf, cuda)| (is_at_fault(*cuda), *severity, *cuda, is_runtime(elf)))
    }
}

fn has_code(elf: &Elf) -> bool {
    !elf.gpu_code().is_empty() || elf.gpu_code().damaged
}

/// Each of cuDNN's engines is optional, and may support only some GPUs.
fn is_judged_by_code(library: Library, elf: &Elf) -> bool {
    match library {
        Library::Cudnn => !elf.name().contains("_engines_") && library::stem(elf.name()) != "libcudnn_ext",
        Library::Cublas | Library::Curand | Library::Cusolver | Library::Cusparse | Library::Nccl => true,
        Library::Cuda | Library::Nvrtc | Library::Cufft | Library::TensorRt => false,
    }
}

/// Only the runtime's minor number says anything about the driver.
fn toolkit(elf: &Elf, installed: &Installed) -> Option<Cuda> {
    let major = library::cuda_major(elf.name())?;
    if library::of(elf.name()) != Some(Library::Cuda) {
        return Some((major, 0));
    }
    let version = installed.version(elf).filter(|it| it.major() == major).or(library::name_version(elf.name()))?;
    Some((major, version.minor()))
}
