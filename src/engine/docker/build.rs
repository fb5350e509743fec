//! Builds an image: with BuildKit on Docker, and with Podman's own builder there.
//!
//! No BuildKit session is opened, so it cannot reach a registry. The caller pulls the base images first.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use hyper::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::trace::Trace;
use super::{Docker, Product, Setback};
use crate::model::cell::Build;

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
