//! For each driver: whether it runs the image's CUDA, compiles the PTX that is needed, and satisfies `NVIDIA_REQUIRE_CUDA`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::arch::Support;
use super::releases::{self, Cuda};
use super::{Demands, require};
use crate::model::device::Device;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Outcome, Severity, Skip};
use crate::model::targets::GpuTarget;
use crate::model::version::Version;
use crate::probe::audit::{Check, id, library, read};
use crate::probe::discover::matching;

pub(super) fn checks(
    demands: &Demands,
    declared: &[Version],
    gpus: &[GpuTarget],
    device: Option<&Device>,
) -> Vec<Check> {
    let mut checks = Vec::new();
    for version in declared.iter().collect::<BTreeSet<_>>() {
        let cuda = (!releases::is_beyond_table(version)).then(|| releases::cuda_of(version));
        let compat = compat_driver(demands).filter(|_| !gpus.iter().any(GpuTarget::is_desktop));
        let driver = Driver { demands, gpus, name: version.to_string(), version, cuda, compat };
        checks.extend(driver.checks(demands.system.require_cuda.as_deref()));
    }
    // The container started, so its requirement is met, and `device` already reflects any compat driver. Ids name only
    // the driver's branch, so that they survive an update.
    if let Some(Device { driver: Some(version), driver_cuda, .. }) = device.filter(|_| declared.is_empty()) {
        let cuda = Some((driver_cuda.major(), driver_cuda.minor()));
        checks.extend(
            Driver { demands, gpus, name: version.major().to_string(), version, cuda, compat: None }.checks(None),
        );
    }
    checks
}

struct Driver<'a> {
    demands: &'a Demands<'a>,
    gpus: &'a [GpuTarget],
    name: String,
    version: &'a Version,
    /// The newest CUDA that it implements. Absent for a driver newer than the tables, which is assumed to be new enough.
    cuda: Option<Cuda>,
    /// The image's forward-compatibility driver, if the GPUs could use it.
    compat: Option<(Version, PathBuf)>,
}

impl Driver<'_> {
    fn checks(&self, requirement: Option<&str>) -> Vec<Check> {
        let id = |case| id(format_args!("driver/{}/{case}", self.name));
        let runtime = self.runtime();
        let is_too_old = runtime.as_ref().is_some_and(|outcome| !outcome.succeeded());
        let mut checks: Vec<_> = runtime.map(|outcome| (id("cuda"), outcome)).into_iter().collect();
        for (case, outcome) in [("ptx", self.ptx()), ("require", requirement.map(|text| self.admission(text)))] {
            checks.extend(outcome.map(|outcome| match outcome {
                Outcome::Found(_) if is_too_old => (id(case), Outcome::Skipped(Skip::Blocked(id("cuda")))),
                outcome => (id(case), outcome),
            }));
        }
        checks
    }

    fn lacks(&self, cuda: Cuda) -> bool {
        self.cuda.is_some_and(|own| own < cuda)
    }

    fn runtime(&self) -> Option<Outcome> {
        let (severity, elf, cuda) = self.demands.newest_toolkit(|cuda| self.lacks(releases::floor(cuda)))?;
        let (file, driver, floor) = (self.demands.installed.describe(elf), self.version, releases::floor(cuda));
        Some(if self.lacks(floor) {
            let message = format!("{file} is from CUDA {}, which needs {}, not {driver}", cuda.0, driver_for(floor));
            self.too_old(severity, FaultKind::DriverTooOld, message, floor)
        } else if self.lacks(cuda) {
            let message =
                format!("driver {driver} runs {file}, but without CUDA {}.{}'s newer features", cuda.0, cuda.1);
            let fix = format!("use {} if kernels are compiled to PTX at run time", driver_for(cuda));
            Outcome::found(Severity::Warn, FaultKind::DriverTooOld, message, Some(fix))
        } else {
            Outcome::Worked(format!("driver {driver} runs {file}"))
        })
    }

    /// PTX matters only for a GPU that has no native code, and that this driver can drive at all.
    fn ptx(&self) -> Option<Outcome> {
        let gpus = self.gpus.iter().filter(|gpu| !self.lacks(releases::first_cuda(gpu.capability)));
        let needs = gpus.flat_map(|gpu| {
            self.demands.all().filter_map(move |demand| match self.demands.support(demand, gpu.capability) {
                Support::Ptx(isa) => Some((gpu, demand, isa, releases::cuda_for_ptx(isa))),
                _ => None,
            })
        });
        let (gpu, demand, (major, minor), cuda) =
            needs.max_by_key(|(_, demand, _, cuda)| (self.lacks(*cuda), demand.severity, *cuda))?;
        let (needed, driver) =
            (format!("{} has only PTX {major}.{minor} for {gpu}", self.demands.describe(demand)), self.version);
        Some(if self.lacks(cuda) {
            let message = format!("{needed}, which needs {} to compile it, not {driver}", driver_for(cuda));
            self.too_old(demand.severity, FaultKind::PtxTooNew, message, cuda)
        } else if self.cuda.is_none() && releases::cuda_of(driver) < cuda {
            Outcome::unsupported(format!("{needed}; gpuvet does not know what driver {driver} compiles"))
        } else {
            Outcome::Worked(format!("{needed}, which driver {driver} compiles"))
        })
    }

    fn admission(&self, requirement: &str) -> Outcome {
        let (driver, cuda) = (self.version, releases::cuda_of(self.version));
        let gpus: Vec<_> = if self.gpus.is_empty() { vec![None] } else { self.gpus.iter().map(Some).collect() };
        let admits = |gpu| require::admits(requirement, &require::Host { driver, cuda, gpu });
        let first_term = requirement.split_whitespace().next().unwrap_or_default();
        match gpus.into_iter().map(|gpu| (admits(gpu), gpu)).min_by_key(|(admitted, _)| *admitted) {
            Some((Some(true), _)) => Outcome::Worked(format!("NVIDIA_REQUIRE_CUDA admits driver {driver}")),
            Some((Some(false), gpu)) if self.cuda.is_some() => {
                let ((major, minor), with_gpu) = (cuda, gpu.map(|gpu| format!(" with {gpu}")).unwrap_or_default());
                let message = format!(
                    "the container would not start on driver {driver} (CUDA {major}.{minor}){with_gpu}: \
                     NVIDIA_REQUIRE_CUDA asks for {first_term}, and no other term of it admits this driver"
                );
                let fix = "use an older base image, or set `ENV NVIDIA_DISABLE_REQUIRE=true`".to_owned();
                Outcome::found(Severity::Fail, FaultKind::RequireCudaUnsatisfied, message, Some(fix))
            }
            _ => Outcome::unsupported(format!("NVIDIA_REQUIRE_CUDA cannot be judged for driver {driver}")),
        }
    }

    fn too_old(&self, mut severity: Severity, kind: FaultKind, mut message: String, needed: Cuda) -> Outcome {
        if let Some((_, path)) = self.compat.as_ref().filter(|(release, _)| releases::cuda_of(release) >= needed) {
            severity = Severity::Warn;
            message.push_str(&format!("; only a data-centre GPU can run it, through {}", path.display()));
        }
        let (major, minor) = releases::cuda_of(self.version);
        let fix = format!("use {}, or builds for CUDA {major}.{minor} or earlier", driver_for(needed));
        Outcome::found(severity, kind, message, Some(fix))
    }
}

fn driver_for(cuda: Cuda) -> String {
    match releases::paired_driver(cuda) {
        Some(driver) => format!("driver {driver} or later"),
        None => format!("a driver for CUDA {}.{}", cuda.0, cuda.1),
    }
}

fn compat_driver(demands: &Demands) -> Option<(Version, PathBuf)> {
    let patterns = ["compat/libcuda.so.*", "compat/lib.real/libcuda.so.*"];
    let files = demands.system.toolkits.iter().flat_map(|root| patterns.map(|pattern| matching(root, pattern)));
    let loadable = files.flatten().filter(|path| demands.system.files.elf(path).is_ok());
    loadable.filter_map(|path| Some((library::name_version(read::file_name(&path))?, path))).max()
}
