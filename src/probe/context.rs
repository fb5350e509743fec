//! What a check can use from inside its worker: the GPU, its stack's libraries, and the supervisor.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::bindings::driver::{Driver, Gpu};
use super::bindings::library::SharedLibrary;
use super::bindings::{os, versions};
use super::channel::{self, Assignment, Reply};
use crate::model::component::Subject;
use crate::model::device::Device;
use crate::model::environment::Environment;
use crate::model::library::Library;
use crate::model::protocol::{Fact, Loaded, Outcome, Plan};
use crate::model::stack::{Stack, StackKind};
use crate::model::version::Version;

/// The major releases of CUDA whose function signatures the probe knows.
pub const CUDA_MAJORS: RangeInclusive<u64> = 11..=13;

/// The error is the outcome that ends the check early.
pub type Checked<T> = Result<T, Outcome>;

pub struct Context {
    pub plan: Plan,
    pub environment: Environment,
    pub stack: Option<Stack>,
    socket: UnixStream,
    gpu: Cell<Option<Gpu>>,
    /// What the supervisor knew of the GPU when it sent the check.
    pub device: Option<Device>,
    /// How long the check may take.
    pub time_limit: Duration,
}

impl Context {
    pub fn new(Assignment { plan, environment, stack }: Assignment, socket: UnixStream) -> Self {
        Self { plan, environment, stack, socket, gpu: Cell::new(None), device: None, time_limit: Duration::MAX }
    }

    pub fn reply(&self, reply: &Reply) {
        if channel::send(&self.socket, reply).is_err() {
            os::exit_now(1);
        }
    }

    pub fn record(&self, fact: Fact) {
        self.reply(&Reply::Fact(fact));
    }

    /// Records which version of a component was found, and where.
    pub fn report_version(&self, subject: Subject, version: Version, path: PathBuf) -> Outcome {
        let summary = format!("{} is {version}", path.display());
        self.record(Fact::Loaded(Loaded { subject, stack: self.stack.as_ref().map(|it| it.kind), version, path }));
        Outcome::Worked(summary)
    }

    pub fn step(&self, step: impl Into<String>) {
        self.reply(&Reply::Step(step.into()));
    }

    /// Has any wrong numbers that were found so far reported, even if the check goes on to crash or hang.
    pub fn keep(&self, wrong: Option<Outcome>) {
        if wrong.is_some() {
            self.reply(&Reply::Wrong(wrong));
        }
    }

    /// Starts the driver at the first call. A failure after `driver/init` succeeded is not the image's fault.
    pub fn gpu(&self) -> Checked<Gpu> {
        let gpu = self.gpu.get().map_or_else(|| Driver::open()?.start(0), Ok).map_err(|error| match self.device {
            Some(_) => Outcome::Unable(format!("the GPU was reached before, and now {error}")),
            None => error.into(),
        })?;
        self.gpu.set(Some(gpu));
        Ok(gpu)
    }

    /// Whether a kernel has faulted, after which every call in this process fails.
    pub fn is_poisoned(&self) -> bool {
        self.gpu.get().is_some_and(|gpu| gpu.synchronize().is_err())
    }

    /// The stack's copy of a library, with the version that it reports and the file that was loaded.
    pub fn load(&self, library: Library) -> Checked<(SharedLibrary, Version, PathBuf)> {
        let found = self.stack.as_ref().and_then(|stack| Some((stack.kind, &stack.libraries.get(&library)?.path)));
        let (kind, path) =
            found.ok_or_else(|| Outcome::Unable(format!("{library} was planned on a stack that lacks it")))?;
        // Asking by soname lets the image's own loader choose the file, as it would for a program.
        let soname = path.file_name().filter(|_| kind == StackKind::Loader).map(Path::new);
        let loaded = SharedLibrary::open(soname.unwrap_or(path))
            .map_err(|error| Outcome::Failed(format!("cannot load {}: {error}", path.display())))?;
        let (version, mapped) = versions::read(library, loaded)?;
        if version.major() == 0 {
            return Err(Outcome::Unable(format!("{} loads, but will not tell its version here", mapped.display())));
        }
        Ok((loaded, version, mapped))
    }

    /// `load`, for a check that calls more than the version function, and so must know the release's signatures.
    pub fn load_supported(&self, library: Library, majors: RangeInclusive<u64>) -> Checked<(SharedLibrary, Version)> {
        let (loaded, version, _) = self.load(library)?;
        if majors.contains(&version.major()) {
            return Ok((loaded, version));
        }
        let (first, last) = majors.into_inner();
        Err(Outcome::Unable(format!(
            "gpuvet does not know {library} {version}'s interface; it knows {first} to {last}"
        )))
    }
}
