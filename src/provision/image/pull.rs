//! Pulls an image as the policy says, and tries again after a fault that may pass.

use std::time::{Duration, Instant};

use indicatif::HumanBytes;

use super::credentials::Credentials;
use super::error::{Fault, ImageError};
use super::{Found, Images, PullPolicy, just_made};
use crate::engine::Engine;
use crate::engine::docker::{Docker, PullProgress, Reference};
use crate::provision::Progress;
use crate::secrets::mask;

/// The pauses between attempts. The engine retries a layer by itself, and keeps those that it finished.
const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(5)];
/// Away from a terminal each report is a line in a log.
const REPORT_EVERY: Duration = Duration::from_secs(5);

impl Images {
    pub(super) async fn find_or_pull(&self, docker: &Docker, reference: &str, progress: Progress<'_>) -> Found {
        let image = match (docker.inspect(reference).await?, self.policy) {
            (Some(image), PullPolicy::Missing | PullPolicy::Never) => image,
            (None, PullPolicy::Never) => {
                let message = format!("the engine has no image {reference}, and `--pull never` forbids pulling it");
                return Err(Fault::Absent.because(message));
            }
            _ => {
                if let Some(pruner) = &self.pruner {
                    pruner.claim(docker, reference).await?;
                }
                self.pull(docker, reference, progress).await?;
                just_made(docker, reference).await?
            }
        };
        if image.platform != docker.platform() {
            let (fault, own) = (Fault::WrongPlatform, docker.platform());
            let headline = fault.headline();
            return Err(
                fault.because(format!("{headline}{reference} is for {}, and the engine runs {own}", image.platform))
            );
        }
        Ok(image)
    }

    async fn pull(&self, docker: &Docker, reference: &str, progress: Progress<'_>) -> Result<(), ImageError> {
        progress(&format!("pulling {reference}"));
        let mut reported = Instant::now();
        let mut watch = |state: &PullProgress| {
            if reported.elapsed() >= REPORT_EVERY {
                reported = Instant::now();
                let (bytes, (ready, layers)) = (HumanBytes(state.downloaded_bytes()), state.layers());
                progress(&format!("pulling {reference}: {bytes} downloaded, {ready} of {layers} layers unpacked"));
            }
        };
        // Asked for each image, since a helper's token can expire in a long run.
        let credentials = Credentials::find(docker, Reference::parse(reference).registry).await;
        let mut attempts = 0;
        loop {
            let pulled = docker.pull(reference, credentials.login(), self.stall_timeout, &mut watch).await;
            let Err(setback) = pulled else { return Ok(()) };
            let fault = Fault::of_pull(&setback);
            // An engine quotes the registry's answer, and the signed URLs that it was sent to.
            let cause = format!("{}{}", fault.headline(), mask(&setback.to_string()));
            let pause = PAUSES.get(attempts).filter(|_| fault.is_transient());
            attempts += 1;
            let Some(pause) = pause else {
                let remark = match fault {
                    Fault::NoAccess => format!(" ({})", credentials.describe()),
                    _ if attempts > 1 => format!(" (tried {attempts} times)"),
                    _ => String::new(),
                };
                return Err(fault.because(format!("cannot pull {reference}: {cause}{remark}")));
            };
            progress(&format!("pulling {reference} again in {} s: {cause}", pause.as_secs()));
            tokio::time::sleep(*pause).await;
        }
    }
}
