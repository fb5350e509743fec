//! What a check can reach from inside its worker: the GPU, its stack's libraries, and the supervisor.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use super::bindings::driver::{Driver, Gpu};
use super::bindings::library::Library;
use super::bindings::{os, versions};
use super::channel::{self, Assignment, Reply};
use crate::model::component::Component;
use crate::model::device::Device;
use crate::model::environment::{Environment, Stack, StackKind};
use crate::model::protocol::{Fact, Outcome, Plan};
use crate::model::version::Version;

/// The error is the outcome that ends the check early.
pub type Checked<T> = Result<T, Outcome>;

pub struct Context {
    assignment: Assignment,
    socket: UnixStream,
    gpu: Cell<Option<Gpu>>,
    /// What the supervisor knew of the GPU when it handed over the check.
    pub device: Option<Device>,
}

impl Context {
    pub fn new(assignment: Assignment, socket: UnixStream) -> Self {
        Self { assignment, socket, gpu: Cell::new(None), device: None }
    }

    pub fn plan(&self) -> &Plan {
        &self.assignment.plan
    }

    pub fn environment(&self) -> &Environment {
        &self.assignment.environment
    }

    pub fn stack(&self) -> Option<&Stack> {
        self.assignment.stack.as_ref()
    }

    pub fn reply(&self, reply: &Reply) {
        if channel::send(&self.socket, reply).is_err() {
            os::exit_now(1);
        }
    }

    pub fn record(&self, fact: Fact) {
        self.reply(&Reply::Fact(fact));
    }

    pub fn step(&self, step: impl Into<String>) {
        self.reply(&Reply::Step(step.into()));
    }

    /// Starts the driver at the first call. If `driver/init` could and this cannot, the image is not what changed.
    pub fn gpu(&self) -> Checked<Gpu> {
        let gpu = self.gpu.get().map_or_else(|| Driver::open()?.start(), Ok).map_err(|error| match self.device {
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

    /// The stack's copy of a library, with the version that it reports and the file that was mapped.
    pub fn load(&self, component: Component) -> Checked<(Library, Version, PathBuf)> {
        let found = self.stack().and_then(|stack| Some((stack.kind, &stack.libraries.get(&component)?.path)));
        let (kind, path) =
            found.ok_or_else(|| Outcome::Unable(format!("{component} was planned on a stack that lacks it")))?;
        // Asking by soname leaves the last word to the image's own loader.
        let soname = path.file_name().filter(|_| kind == StackKind::Loader).map(Path::new);
        let library = Library::open(soname.unwrap_or(path))
            .map_err(|error| Outcome::Failed(format!("cannot load {}: {error}", path.display())))?;
        let (version, mapped) = versions::read(component, library)?;
        if version.major() == 0 {
            return Err(Outcome::Unable(format!("{} loads, but will not tell its version here", mapped.display())));
        }
        Ok((library, version, mapped))
    }

    /// `load`, for a check that calls more than the version function, and so must know the release's signatures.
    pub fn supported(&self, component: Component) -> Checked<(Library, Version)> {
        let known: RangeInclusive<u64> = if component == Component::Cudnn { 8..=9 } else { 11..=13 };
        let (library, version, _) = self.load(component)?;
        if known.contains(&version.major()) {
            return Ok((library, version));
        }
        let (first, last) = known.into_inner();
        Err(Outcome::Unable(format!(
            "gpuvet does not know {component} {version}'s interface; it knows {first} to {last}"
        )))
    }
}
