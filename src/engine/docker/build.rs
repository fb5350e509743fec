//! Builds an image: with BuildKit on Docker, and with Podman's own builder there.
//!
//! BuildKit is given no registry credentials. The caller pulls the base images first.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use hyper::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::trace::Trace;
use super::{Docker, Product, Setback};
use crate::engine::secret_values;
use crate::model::cell::Build;
use crate::model::version::Version;

/// The oldest Podman that is known to move a secret's file out of the context before it builds.
const PODMAN_WITH_SECRETS: [u64; 2] = [4, 3];

pub struct BuildRequest<'a> {
    pub build: &'a Build,
    /// What to call the image, in place of the build's tag.
    pub name: &'a str,
    /// Where the Dockerfile is in the context's archive.
    pub dockerfile: &'a Path,
    /// Whether Podman may keep an image of each step, which is its cache.
    pub keep_steps: bool,
    /// How long the engine may be silent.
    pub patience: Duration,
}

#[derive(Debug)]
pub enum BuildEvent<'a> {
    Step(&'a str),
    Output(&'a str),
}

impl Docker {
    /// Gives the image's id. Dropping the future cancels the build in the engine.
    pub async fn build(
        &self,
        request: &BuildRequest<'_>,
        context: impl Stream<Item = io::Result<Vec<u8>>> + Send + 'static,
        mut watch: impl FnMut(BuildEvent<'_>),
    ) -> Result<String, Setback> {
        let BuildRequest { build, patience, .. } = *request;
        let (args, dockerfile) = (json!(build.args).to_string(), request.dockerfile.to_string_lossy());
        let mut query = vec![("t", request.name), ("dockerfile", &dockerfile), ("buildargs", &args)];
        query.extend([("rm", "1"), ("forcerm", "1")]);
        query.extend(build.target.as_deref().map(|target| ("target", target)));
        query.extend(build.network.as_deref().filter(|it| *it != "default").map(|network| ("networkmode", network)));
        query.push(match self.product {
            Product::Docker => ("version", "2"),
            Product::Podman => ("layers", if request.keep_steps { "true" } else { "false" }),
        });

        let secrets = secret_values(&build.secrets);
        let (mut session, mut podman_secrets, mut secret_files) = (None, None, None);
        match self.product {
            _ if secrets.is_empty() => {}
            Product::Docker => {
                let opening = tokio::time::timeout(patience, self.unless_broken(self.open_session(secrets)));
                session = Some(opening.await.unwrap_or(Err(Setback::Stalled(patience)))?);
            }
            Product::Podman if self.release.parse::<Version>().is_ok_and(|it| it.at_least(&PODMAN_WITH_SECRETS)) => {
                let options = secrets.keys().map(|name| format!("id={name},src={}", secret_file(name)));
                podman_secrets = Some(Value::from_iter(options).to_string());
                secret_files = Some(secret_entries(&secrets));
            }
            Product::Podman => {
                let why = format!("{} could copy `secrets` into the image; use Podman 4.3 or later", self.name);
                return Err(Setback::Declined(why));
            }
        }
        query.extend(session.as_ref().map(|session| ("session", session.id.as_str())));
        query.extend(podman_secrets.as_deref().map(|options| ("secrets", options)));
        let context = stream::iter(secret_files).chain(context);

        // A large context takes long to send, and that is no stall while the engine keeps reading it.
        let (sent, mut sending) = watch::channel(());
        let context = context.inspect(move |_| sent.send_replace(()));
        let mut asking = std::pin::pin!(self.request(Method::POST, "/build", &query, context));
        let mut answer = self.unless_broken(unless_silent(&mut asking, &mut sending, patience)).await?;
        let (mut trace, mut id) = (Trace::default(), None);
        while let Some(message) = self.unless_broken(unless_silent(answer.next(), &mut sending, patience)).await? {
            if let Some(error) = message["errorDetail"]["message"].as_str().or(message["error"].as_str()) {
                return Err(Setback::Refused(error.trim().to_owned()));
            }
            match (&message["aux"], message["stream"].as_str()) {
                (Value::String(encoded), _) => trace.read(encoded, &mut watch),
                (_, Some(text)) if is_podman_step(text) => watch(BuildEvent::Step(text.trim_end())),
                (_, Some(text)) => watch(BuildEvent::Output(text)),
                (aux, None) => id = aux["ID"].as_str().map(str::to_owned).or(id),
            }
        }
        // The tag alone proves nothing, since an earlier build may have left it.
        id.ok_or_else(|| Setback::Broke("its answer ended with neither an image nor an error".to_owned()))
    }
}

fn secret_file(name: &str) -> String {
    format!(".gpuvet-secret-{name}")
}

/// Podman takes secrets only as files in the context's archive. These entries go before the context's own.
fn secret_entries(secrets: &BTreeMap<String, String>) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, value) in secrets {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o600);
        header.set_size(value.len() as u64);
        archive.append_data(&mut header, secret_file(name), value.as_bytes())?;
    }
    // Taken before the builder marks the end of the archive.
    Ok(std::mem::take(archive.get_mut()))
}

/// `STEP 2/5: RUN ...`, after `[1/2] ` where there are several stages.
fn is_podman_step(text: &str) -> bool {
    text.strip_prefix('[').and_then(|it| it.split_once("] ")).map_or(text, |(_, rest)| rest).starts_with("STEP ")
}

async fn unless_silent<T>(
    work: impl Future<Output = Result<T, Setback>>,
    signs_of_life: &mut watch::Receiver<()>,
    patience: Duration,
) -> Result<T, Setback> {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            done = &mut work => return done,
            Ok(()) = signs_of_life.changed() => {}
            () = tokio::time::sleep(patience) => return Err(Setback::Stalled(patience)),
        }
    }
}
