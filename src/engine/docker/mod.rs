//! Docker, or Podman through its Docker-compatible socket.

mod address;
mod build;
mod container;
mod credentials;
mod gpu_setup;
mod gpus;
mod health;
mod http;
mod images;
mod leftovers;
mod prune;
mod pull;
mod spec;
mod store;

use std::error::Error;
use std::time::Duration;

use bollard::errors::Error as ApiError;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::gpu::{Claim, Lease, Pool};
use super::image::{FetchError, ImageOptions, ImageStore, Retention};
use super::machine::local_gpus;
use super::{Ended, Engine, EngineError, Feature, Info, Launch, Limit, Machine, Sink, Task, oci_architecture};
use crate::error::{Cause, cause};
use crate::model::cell::Cell;
use crate::provision::shell::Shell;
use gpu_setup::GpuSetup;
use gpus::GpuOffer;
use health::HealthCheck;
use prune::Pruner;
use store::Slots;

/// Marks everything that gpuvet creates, with the run's id as its value.
const RUN_LABEL: &str = "gpuvet.run";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const REMOTE_LIMITS: &[Limit] = &[Limit {
    lacks: Feature::Packages,
    message: "`packages` are mounted from this machine, and a remote engine cannot see its files",
    fix: "Run gpuvet on the engine's machine, or put the wheels in the image.",
}];

pub struct Docker {
    api: bollard::Docker,
    address: String,
    product: Product,
    /// Such as `28.5.2`.
    release: String,
    info: Info,
    health: HealthCheck,
    offer: GpuOffer,
    gpu_setup: GpuSetup,
    pool: Pool,
    options: ImageOptions,
    slots: Slots,
    pruner: Option<Pruner>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
enum Product {
    Docker,
    Podman,
}

impl Docker {
    /// Connects to the engine that the user has named, or else to the first of the usual sockets that answers.
    pub async fn connect(options: ImageOptions, cells: &[Cell]) -> Result<Self, EngineError> {
        let (first, others) = address::candidates(&Shell::current())?;
        let mut connected = Self::connect_to(first, options, cells).await;
        for address in others {
            if connected.is_err() {
                connected = Self::connect_to(address, options, cells).await.or(connected);
            }
        }
        connected
    }

    async fn connect_to(address: String, options: ImageOptions, cells: &[Cell]) -> Result<Self, EngineError> {
        debug!(address, "connecting to the engine");
        let unreachable = |source| EngineError::Unreachable { address: address.clone(), source };
        let api = bollard::Docker::connect_with_host(&address).map_err(|error| unreachable(brief(error)))?;
        // Only the version tells Podman from Docker, and a proxy in front of the socket may not pass it on.
        let asking = async { Ok((api.info().await?, api.version().await.unwrap_or_default())) };
        let answer =
            tokio::time::timeout(CONNECT_TIMEOUT, asking).await.map_err(|_| unreachable(cause("it timed out")))?;
        let (system, version) = answer.map_err(|error: ApiError| unreachable(brief(error)))?;
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let release = text(&system.server_version);
        let (product, offer) = match version.components.iter().flatten().any(|it| it.name.starts_with("Podman")) {
            true => (Product::Podman, GpuOffer::of_podman(&release)),
            false => (Product::Docker, GpuOffer::from_info(&system)),
        };
        let (is_remote, gpu_setup) = (!address.starts_with("unix://"), GpuSetup::of(&system, &address));
        let reported = Machine {
            cores: system.ncpu.and_then(|it| it.try_into().ok()).unwrap_or(1),
            memory_bytes: system.mem_total.and_then(|it| it.try_into().ok()).unwrap_or(0),
        };
        let info = Info {
            name: format!("{product} {release}"),
            platform: format!("{}/{}", text(&system.os_type), oci_architecture(&text(&system.architecture))),
            machine: if is_remote { reported } else { Machine::this_one() },
            is_remote,
            data_folder: system.docker_root_dir.filter(|_| !is_remote).map(Into::into),
            expected_gpu: if let GpuSetup::Expected(why) = &gpu_setup { Some(why.clone()) } else { None },
            limits: if is_remote { REMOTE_LIMITS } else { &[] },
        };
        debug!(engine = info.name, info.expected_gpu, "connected");
        Ok(Self {
            health: HealthCheck::start(api.clone(), options.stall_timeout),
            api,
            address,
            product,
            release,
            info,
            offer,
            gpu_setup,
            pool: Pool::default(),
            options,
            slots: Slots::for_cells(cells),
            pruner: (options.retention == Retention::Prune).then(Pruner::default),
        })
    }
}

impl Engine for Docker {
    fn info(&self) -> &Info {
        &self.info
    }

    fn images(&self) -> Option<&dyn ImageStore> {
        Some(self)
    }

    fn gpus(&self) -> Vec<String> {
        self.offer.listed().unwrap_or_else(|| if self.info.is_remote { vec!["0".to_owned()] } else { local_gpus() })
    }

    fn allot<'a>(&'a self, candidates: &'a [String], count: usize, claim: Claim) -> Task<'a, Lease> {
        Box::pin(self.pool.admit(candidates, count, claim))
    }

    fn run_probe<'a>(
        &'a self,
        launch: &'a Launch<'a>,
        sink: &'a mut Sink<'a>,
        stop: &'a CancellationToken,
    ) -> Task<'a, Result<Ended, EngineError>> {
        Box::pin(self.run_with_gpus(launch, sink, stop))
    }

    fn remove_leftovers(&self) -> Task<'_, Result<usize, EngineError>> {
        Box::pin(self.remove_leftover_containers())
    }
}

/// Shows a client's error as the daemon's own words, or else as its innermost cause. The layers between say nothing.
#[derive(Debug, thiserror::Error)]
#[error("{}", explain(&**.0))]
struct Brief(Box<dyn Error + Send + Sync>);

fn brief(error: impl Error + Send + Sync + 'static) -> Cause {
    cause(Brief(Box::new(error)))
}

fn explain(error: &(dyn Error + 'static)) -> String {
    match error.downcast_ref() {
        Some(
            ApiError::DockerResponseServerError { message: words, .. } | ApiError::DockerStreamError { error: words },
        ) => words.trim().to_owned(),
        _ => error.source().map_or_else(|| error.to_string(), explain),
    }
}

fn disconnected(error: impl Error + Send + Sync + 'static) -> FetchError {
    FetchError::Disconnected(brief(error))
}

fn during(action: impl Into<String>) -> impl FnOnce(ApiError) -> EngineError {
    |error| EngineError::Operation { action: action.into(), source: brief(error) }
}

/// Whether the connection could not be made, or broke.
fn is_disconnect(error: &ApiError) -> bool {
    matches!(error, ApiError::HyperLegacyError { .. } | ApiError::HyperResponseError { .. } | ApiError::IOError { .. })
}

fn status_of(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
