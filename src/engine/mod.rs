//! Runs the probe somewhere: in a container, or as a local process. This is the only user of bollard.

pub mod docker;
pub mod local;
mod machine;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::model::cell::{ContainerSettings, Entrypoint};
use crate::model::protocol::Plan;
use crate::model::results::Injection;

pub use machine::Machine;

const PROBE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe"));

/// The first tells the probe to end when its standard input closes. Each later one is a go-ahead.
const NUDGE: &[u8] = b"\n";

pub trait Engine: Send + Sync {
    /// Such as `Docker 28.5.2`.
    fn name(&self) -> &str;

    /// Such as `linux/amd64`.
    fn platform(&self) -> &str;

    /// The GPUs that `--gpus all` stands for. Where the engine cannot list them, that is the first.
    fn gpus(&self) -> Vec<String>;

    /// Why it should have a GPU to give, if it should. Under `gpus: auto`, a missing GPU is then an error.
    fn expected_gpu(&self) -> Option<String>;

    fn machine(&self) -> Machine {
        Machine::this_one()
    }

    /// Passes on what the probe prints, until it ends or `stop` is cancelled. Nothing is left behind afterwards.
    fn run_probe<'a>(
        &'a self,
        launch: &'a Launch<'a>,
        sink: &'a mut Sink<'a>,
        stop: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<Ended, EngineError>>;
}

/// Its first call, with no bytes, says that the container or process has been started.
pub type Sink<'a> = dyn FnMut(Stream, &[u8]) + Send + 'a;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone)]
pub struct Launch<'a> {
    /// The image's id. A local process has none.
    pub image: Option<&'a str>,
    pub plan: Plan,
    pub gpus: GpuRequest<'a>,
    pub settings: &'a ContainerSettings,
    /// The names of the variables that the probe gets from gpuvet's environment.
    pub secrets: &'a [String],
    /// `Image` or `None`.
    pub entrypoint: Entrypoint,
    /// The cell's wheels on this machine. The engine tells the probe where it will find them.
    pub packages: Option<&'a Path>,
    pub run_id: &'a str,
    pub cell_id: &'a str,
    /// Has the engine tell the probe that its turn on the GPU has come.
    pub go_ahead: Arc<Notify>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GpuRequest<'a> {
    None,
    Inherit,
    These(&'a [String]),
}

#[derive(Debug, Clone, Copy)]
pub struct Ended {
    /// Absent where the probe was stopped, or the engine did not say.
    pub exit_code: Option<i64>,
    pub injection: Option<Injection>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum EngineError {
    #[error("no container engine answers at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("no GPU is on offer: {0}")]
    NoGpu(String),
    /// The container was made, and its first process could not be started.
    #[error("the container did not start: {0}")]
    Start(String),
    #[error("cannot {action}: {cause}")]
    Operation { action: String, cause: String },
}

impl EngineError {
    fn during(action: impl Into<String>, cause: impl ToString) -> Self {
        Self::Operation { action: action.into(), cause: cause.to_string() }
    }
}

/// An architecture in the words of image manifests.
fn oci_architecture(name: &str) -> &str {
    match name {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

/// The platform that the embedded probe runs on.
pub fn own_platform() -> String {
    format!("linux/{}", oci_architecture(std::env::consts::ARCH))
}

/// The values that gpuvet's environment has for these names. They are read at the last moment, and stored nowhere.
fn secret_values(names: &[String]) -> BTreeMap<String, String> {
    names.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect()
}

fn plan_json(plan: &Plan, packages: Option<&Path>) -> Result<Vec<u8>, EngineError> {
    let plan = Plan { packages: packages.map(Path::to_owned), ..plan.clone() };
    serde_json::to_vec(&plan).map_err(|error| EngineError::during("write the probe's plan", error))
}

/// The indexes of this machine's NVIDIA GPUs, as its kernel driver lists them.
fn local_gpus() -> Vec<String> {
    let count = std::fs::read_dir("/proc/driver/nvidia/gpus").map_or(0, Iterator::count);
    // In a container that list is the host's, and the device nodes say how many are within reach.
    let nodes = (0..64).filter(|minor| Path::new(&format!("/dev/nvidia{minor}")).exists()).count();
    (0..count.min(nodes).max(1)).map(|index| index.to_string()).collect()
}
