//! Docker, or Podman through its Docker-compatible socket.

mod address;
mod build;
mod build_cache;
mod container;
mod gpu_setup;
mod gpus;
mod http;
mod images;
mod leftovers;
mod pull;
mod pulse;
mod reference;
mod session;
mod spec;
mod trace;

use std::error::Error as _;
use std::time::Duration;

use bollard::errors::Error as ApiError;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{Ended, Engine, EngineError, Launch, Machine, Sink, oci_architecture};
pub use address::config_folder;
pub use build::{BuildEvent, BuildRequest};
use gpu_setup::GpuSetup;
use gpus::GpuOffer;
pub use images::ImageDetails;
pub use pull::{Login, PullProgress};
use pulse::Pulse;
pub use reference::Reference;

/// Marks everything that gpuvet creates, with the run's id as its value.
const RUN_LABEL: &str = "gpuvet.run";
const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

pub struct Docker {
    api: bollard::Docker,
    address: String,
    product: Product,
    /// Such as `28.5.2`.
    release: String,
    name: String,
    platform: String,
    data_folder: Option<std::path::PathBuf>,
    offer: GpuOffer,
    gpu_setup: GpuSetup,
    machine: Machine,
    pulse: Pulse,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
enum Product {
    Docker,
    Podman,
}

/// Why a pull or a build gave no image.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Setback {
    /// The engine's own words.
    #[error("{0}")]
    Refused(String),
    /// It turned a build down before it had looked at the Dockerfile.
    #[error("the engine declined: {0}")]
    Declined(String),
    #[error("the connection to the engine broke: {0}")]
    Broke(String),
    #[error("it stalled: the engine said nothing for {}", humantime::format_duration(*.0))]
    Stalled(Duration),
}

impl Docker {
    /// Connects to the engine that the user has named, or else to the first of the usual sockets that answers.
    pub async fn connect() -> Result<Self, EngineError> {
        let (first, others) = address::candidates(&|name| std::env::var(name).ok().filter(|it| !it.is_empty()))?;
        let mut connected = Self::connect_to(first).await;
        for address in others {
            if connected.is_err() {
                connected = Self::connect_to(address).await.or(connected);
            }
        }
        connected
    }

    async fn connect_to(address: String) -> Result<Self, EngineError> {
        let unreachable = |cause: String| EngineError::Unreachable { address: address.clone(), cause };
        let api = bollard::Docker::connect_with_host(&address).map_err(|error| unreachable(explain(&error)))?;
        // Only the version tells Podman from Docker, and a proxy in front of the socket may not pass it on.
        let asking = async { Ok((api.info().await?, api.version().await.unwrap_or_default())) };
        let answer = tokio::time::timeout(CONNECT_PATIENCE, asking).await;
        let answer = answer.map_err(|_| unreachable("it timed out".to_owned()))?;
        let (info, version) = answer.map_err(|error: ApiError| unreachable(explain(&error)))?;
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let release = text(&info.server_version);
        let (product, offer) = match version.components.iter().flatten().any(|it| it.name.starts_with("Podman")) {
            true => (Product::Podman, GpuOffer::of_podman(&release)),
            false => (Product::Docker, GpuOffer::from_info(&info)),
        };
        Ok(Self {
            name: format!("{product} {release}"),
            platform: format!("{}/{}", text(&info.os_type), oci_architecture(&text(&info.architecture))),
            product,
            release,
            offer,
            gpu_setup: GpuSetup::of(&info, &address),
            address,
            machine: Machine {
                cores: info.ncpu.and_then(|it| it.try_into().ok()).unwrap_or(1),
                memory_bytes: info.mem_total.and_then(|it| it.try_into().ok()).unwrap_or(0),
            },
            data_folder: info.docker_root_dir.map(Into::into),
            pulse: Pulse::start(api.clone(), pulse::LONGEST_PATIENCE),
            api,
        })
    }

    /// Where it keeps its images, if that is on this machine.
    pub fn data_folder(&self) -> Option<&std::path::Path> {
        self.data_folder.as_deref().filter(|_| !self.is_remote())
    }

    /// Whether it is reached over the network, and so cannot see this machine's files.
    pub fn is_remote(&self) -> bool {
        !self.address.starts_with("unix://")
    }

    pub fn is_podman(&self) -> bool {
        self.product == Product::Podman
    }
}

impl Engine for Docker {
    fn name(&self) -> &str {
        &self.name
    }

    fn platform(&self) -> &str {
        &self.platform
    }

    fn gpus(&self) -> Vec<String> {
        self.offer.listed().unwrap_or_else(|| if self.is_remote() { vec!["0".to_owned()] } else { super::local_gpus() })
    }

    fn expected_gpu(&self) -> Option<String> {
        self.gpu_setup.expected_gpu()
    }

    fn machine(&self) -> Machine {
        if self.is_remote() { self.machine } else { Machine::this_one() }
    }

    fn run_probe<'a>(
        &'a self,
        launch: &'a Launch<'a>,
        sink: &'a mut Sink<'a>,
        stop: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<Ended, EngineError>> {
        Box::pin(self.run_with_gpus(launch, sink, stop))
    }
}

/// The daemon's own words, or else the innermost cause, which is the one that says what happened.
fn explain(error: &ApiError) -> String {
    match error {
        ApiError::DockerResponseServerError { message, .. } => message.trim().to_owned(),
        ApiError::DockerStreamError { error } => error.trim().to_owned(),
        _ => std::iter::successors(error.source(), |cause| (*cause).source())
            .last()
            .map_or_else(|| error.to_string(), ToString::to_string),
    }
}

/// Whether the connection could not be made, or broke.
fn is_cut(error: &ApiError) -> bool {
    matches!(error, ApiError::HyperLegacyError { .. } | ApiError::HyperResponseError { .. } | ApiError::IOError { .. })
}

fn status_of(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
