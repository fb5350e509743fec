//! Pulls an image as the policy says, and tries again after a fault that may pass.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bollard::auth::DockerCredentials;
use bollard::errors::Error as ApiError;
use bollard::models::CreateImageInfo;
use bollard::query_parameters::CreateImageOptions;
use futures_util::StreamExt;
use indicatif::HumanBytes;

use super::credentials::Credentials;
use super::{Docker, disconnected, explain};
use crate::engine::image::{Fault, FetchError, Found, ImageError, Masked, PullPolicy, Reference};
use crate::provision::Progress;

/// The pauses between attempts. The engine retries a layer by itself, and keeps those that it finished.
const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(5)];
/// Away from a terminal each report is a line in a log.
const REPORT_EVERY: Duration = Duration::from_secs(5);

/// What the engine has said so far about each layer that it must download.
#[derive(Debug, Default)]
struct PullProgress {
    layers: HashMap<String, Layer>,
}

#[derive(Debug, Default)]
struct Layer {
    downloaded: u64,
    size: u64,
    ready: bool,
}

impl PullProgress {
    fn describe(&self) -> String {
        let bytes = HumanBytes(self.layers.values().map(|layer| layer.downloaded).sum());
        let ready = self.layers.values().filter(|layer| layer.ready).count();
        format!("{bytes} downloaded, {ready} of {} layers unpacked", self.layers.len())
    }

    fn record(&mut self, event: CreateImageInfo) {
        let (Some(id), Some(status)) = (event.id, event.status) else { return };
        if status == "Pulling fs layer" {
            self.layers.entry(id.clone()).or_default();
        }
        let Some(layer) = self.layers.get_mut(&id) else { return };
        let bytes = |count: Option<i64>| count.unwrap_or(0).max(0).cast_unsigned();
        match (status.as_str(), event.progress_detail) {
            ("Downloading", Some(it)) => (layer.downloaded, layer.size) = (bytes(it.current), bytes(it.total)),
            ("Download complete", _) => layer.downloaded = layer.size.max(layer.downloaded),
            ("Pull complete", _) => layer.ready = true,
            _ => {}
        }
    }
}

impl Docker {
    pub(super) async fn find_or_pull(&self, reference: &str, progress: Progress<'_>) -> Found {
        let image = match (self.inspect(reference).await?, self.options.pull) {
            (Some(image), PullPolicy::Missing | PullPolicy::Never) => image,
            (None, PullPolicy::Never) => {
                let message = format!("the engine has no image {reference}, and `--pull never` forbids pulling it");
                return Err(Fault::Absent.because(message));
            }
            (present, _) => {
                if let (Some(pruner), None) = (&self.pruner, present) {
                    pruner.claim(self, reference).await?;
                }
                self.pull(reference, progress).await?;
                self.just_made(reference).await?
            }
        };
        if image.platform != self.info.platform {
            let (theirs, own) = (&image.platform, &self.info.platform);
            let message = format!("wrong platform: {reference} is for {theirs}, and the engine runs {own}");
            return Err(Fault::WrongPlatform.because(message));
        }
        Ok(image)
    }

    async fn pull(&self, reference: &str, progress: Progress<'_>) -> Result<(), ImageError> {
        progress(&format!("pulling {reference}"));
        let mut reported = Instant::now();
        let mut watch = |state: &PullProgress| {
            if reported.elapsed() >= REPORT_EVERY {
                reported = Instant::now();
                progress(&format!("pulling {reference}: {}", state.describe()));
            }
        };
        let registry = Reference::parse(reference).registry;
        // Asked for each image, since a helper's token can expire in a long run.
        let credentials = Credentials::find(self.product, registry).await;
        let mut attempts = 0;
        loop {
            tracing::debug!(reference, attempts, "pulling an image");
            let pulled = self.pull_once(reference, credentials.login(registry), &mut watch).await;
            let Err(error) = pulled else { return Ok(()) };
            let fault = Fault::of_pull(&error);
            let headline = fault.headline();
            let pause = PAUSES.get(attempts).filter(|_| fault.is_transient());
            attempts += 1;
            let Some(pause) = pause else {
                let remark = match fault {
                    Fault::NoAccess => format!(" ({})", credentials.describe()),
                    _ if attempts > 1 => format!(" (tried {attempts} times)"),
                    _ => String::new(),
                };
                return Err(fault
                    .because(format!("cannot pull {reference}{headline}"))
                    .caused_by(Masked(error, remark)));
            };
            progress(&format!(
                "pulling {reference} again in {} s{headline}: {}",
                pause.as_secs(),
                Masked(error, String::new())
            ));
            tokio::time::sleep(*pause).await;
        }
    }

    /// Dropping the future cancels the pull in the engine.
    async fn pull_once(
        &self,
        reference: &str,
        credentials: Option<DockerCredentials>,
        mut watch: impl FnMut(&PullProgress),
    ) -> Result<(), FetchError> {
        let (parts, timeout) = (Reference::parse(reference), self.options.stall_timeout);
        // With no tag the engine would pull every tag of the repository.
        let tag = parts.tag.or(parts.digest).is_none().then(|| "latest".to_owned());
        let options = CreateImageOptions { from_image: Some(reference.to_owned()), tag, ..Default::default() };
        // bollard would give the engine two minutes to begin its answer.
        let api = self.api.clone().with_timeout(timeout + Duration::from_secs(1));
        let mut events = api.create_image(Some(options), None, credentials);
        let mut progress = PullProgress::default();
        let mut next =
            async || tokio::time::timeout(timeout, events.next()).await.or(Err(FetchError::Stalled(timeout)));
        while let Some(event) = self.unless_lost(next()).await?? {
            progress.record(event.map_err(|error| match error {
                ApiError::DockerResponseServerError { .. } | ApiError::DockerStreamError { .. } => {
                    FetchError::Refused(explain(&error))
                }
                _ => disconnected(error),
            })?);
            watch(&progress);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_layers_to_download_are_counted() {
        let mut progress = PullProgress::default();
        for event in [
            json!({"id": "1.0", "status": "Pulling from ml"}),
            json!({"id": "a", "status": "Already exists"}),
            json!({"id": "b", "status": "Pulling fs layer"}),
            json!({"id": "c", "status": "Pulling fs layer"}),
            json!({"id": "b", "status": "Downloading", "progressDetail": {"current": 10, "total": 100}}),
            json!({"id": "c", "status": "Downloading", "progressDetail": {"current": 7, "total": 50}}),
            json!({"id": "b", "status": "Download complete"}),
            json!({"id": "b", "status": "Extracting", "progressDetail": {"current": 1, "total": 100}}),
            json!({"id": "b", "status": "Pull complete"}),
        ] {
            progress.record(serde_json::from_value(event).unwrap());
        }
        assert_eq!(progress.describe(), "107 B downloaded, 1 of 2 layers unpacked");
    }
}
