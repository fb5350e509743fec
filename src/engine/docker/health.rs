//! Notices an engine that has stalled or gone, so that it is waited for once and not by each request separately.
//!
//! A container's silence says nothing about the engine, since a check may take minutes. So the engine is pinged.

use std::time::{Duration, Instant};

use bollard::errors::Error as ApiError;
use tokio::sync::watch;
use tokio::time::{self, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use super::{Docker, is_disconnect, status_of};
use crate::engine::EngineError;
use crate::error::cause;

/// A busy engine is slow to answer even a ping. One that restarts is back within `LONGEST_TIMEOUT`.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
const PINGS_PER_TIMEOUT: u32 = 5;
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

pub struct HealthCheck {
    timeout: Duration,
    lost: watch::Receiver<bool>,
    _pinging: AbortOnDropHandle<()>,
}

impl HealthCheck {
    pub fn start(api: bollard::Docker, timeout: Duration) -> Self {
        let timeout = timeout.clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT);
        let (set_lost, lost) = watch::channel(false);
        let pinging = tokio::spawn(async move {
            loop {
                sleep(timeout / PINGS_PER_TIMEOUT).await;
                while time::timeout(timeout, answer(&api)).await.is_err() {
                    debug!("the engine has not answered a ping for {timeout:?}");
                    set_lost.send_replace(true);
                }
                set_lost.send_replace(false);
            }
        });
        Self { timeout, lost, _pinging: AbortOnDropHandle::new(pinging) }
    }
}

/// A refusal is an answer too: a proxy in front of the socket may not allow pings.
async fn answer(api: &bollard::Docker) {
    while api.ping().await.is_err_and(|error| status_of(&error).is_none()) {
        sleep(RECONNECT_PAUSE).await;
    }
}

impl Docker {
    /// Drops `work` if the engine stops answering. While the engine is lost, it fails without starting `work`.
    pub(super) async fn unless_lost<T>(&self, work: impl Future<Output = T>) -> Result<T, EngineError> {
        let mut lost = self.health.lost.clone();
        let lost = async { lost.wait_for(|lost| *lost).await.is_ok() };
        tokio::select! {
            biased;
            true = lost => Err(EngineError::Unreachable {
                address: self.address.clone(),
                source: cause(format!("it stopped answering, and was given {} s", self.health.timeout.as_secs())),
            }),
            done = work => Ok(done),
        }
    }

    /// For a request that may be sent twice: it is sent again while the engine restarts.
    pub(super) async fn retry_on_disconnect<T, F>(
        &self,
        ask: impl Fn() -> F,
    ) -> Result<Result<T, ApiError>, EngineError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        // A deadline for an engine that answers pings but drops this request every time.
        let latest = Instant::now() + 2 * self.health.timeout;
        let asking = async {
            loop {
                match ask().await {
                    Err(error) if is_disconnect(&error) && Instant::now() < latest => {
                        debug!(%error, "sending a request again")
                    }
                    answered => return answered,
                }
                sleep(RECONNECT_PAUSE).await;
            }
        };
        self.unless_lost(asking).await
    }
}
