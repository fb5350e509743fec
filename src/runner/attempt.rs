//! Starts the probe and listens to it, trying again without the image's entrypoint if that does not run it.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::decoder::Decoder;
use crate::engine::{Ended, Engine, EngineError, Launch, Stream};
use crate::error::chain;
use crate::model::cell::Entrypoint;
use crate::model::results::Injection;
use crate::model::transcript::Transcript;
use crate::verdict::{Ending, startup};

/// How long an entrypoint may take to reach its arguments. Activating conda on a cold disk takes seconds.
const ENTRYPOINT_TIMEOUT: Duration = Duration::from_secs(20);

/// The exit codes of SIGKILL and SIGTERM.
const KILLED: [i64; 2] = [137, 143];

pub struct Attempt {
    pub transcript: Transcript,
    pub ending: Ending,
    /// What was printed outside the checks.
    pub output: String,
    pub injection: Option<Injection>,
    pub entrypoint: Entrypoint,
}

pub type Watcher<'a> = dyn Fn(&Transcript) + 'a;

/// `launch.entrypoint` is the cell's setting, and may be `Auto`.
pub async fn run(
    engine: &dyn Engine,
    launch: &Launch<'_>,
    stop: &CancellationToken,
    watch: &Watcher<'_>,
) -> Result<Attempt, EngineError> {
    let limit = launch.plan.timeout;
    if launch.entrypoint != Entrypoint::Auto {
        return once(engine, launch, limit, stop, watch).await;
    }
    let through = Launch { entrypoint: Entrypoint::Image, ..launch.clone() };
    let said = match once(engine, &through, ENTRYPOINT_TIMEOUT.min(limit / 2), stop, watch).await {
        Ok(attempt) if never_reached_the_probe(&attempt) && !stop.is_cancelled() => attempt.output,
        // The entrypoint may not even exist. An error about the GPU is not the entrypoint's fault.
        Err(EngineError::Start(text)) if startup::gpu_fault(&text).is_none() => text,
        other => return other,
    };
    let mut direct =
        once(engine, &Launch { entrypoint: Entrypoint::None, ..launch.clone() }, limit, stop, watch).await?;
    direct.output.insert_str(0, &said);
    Ok(direct)
}

/// An entrypoint that was killed might have run the probe later. Bypassing it would vet an environment that users never have.
fn never_reached_the_probe(attempt: &Attempt) -> bool {
    let killed = matches!(attempt.ending, Ending::Exited { code: Some(code), .. } if KILLED.contains(&code));
    !attempt.transcript.has_started() && !killed
}

/// Gives up if the probe has sent no event `start_timeout` after its container started. The engine limits the time before.
async fn once(
    engine: &dyn Engine,
    launch: &Launch<'_>,
    start_timeout: Duration,
    interrupt: &CancellationToken,
    watch: &Watcher<'_>,
) -> Result<Attempt, EngineError> {
    let (stop, launched, started) = (interrupt.child_token(), CancellationToken::new(), CancellationToken::new());
    let mut decoder = Decoder::new(&launch.plan.token);
    let mut sink = |stream: Stream, bytes: &[u8]| {
        launched.cancel();
        decoder.push(stream, bytes);
        watch(&decoder.transcript);
        if decoder.transcript.has_started() {
            started.cancel();
        }
        // An entrypoint may go on running after the probe.
        if decoder.transcript.has_ended() {
            stop.cancel();
        }
    };
    let clock = async {
        launched.cancelled().await;
        if tokio::time::timeout(start_timeout, started.cancelled()).await.is_ok() {
            tokio::time::sleep(launch.plan.timeout).await;
        }
    };
    let mut timed_out = false;
    let ended = {
        let mut running = engine.run_probe(launch, &mut sink, &stop);
        tokio::select! {
            ended = &mut running => ended,
            () = clock => {
                tracing::debug!(cell = launch.cell.id, "stopping the probe, which has run out of time");
                timed_out = true;
                stop.cancel();
                running.await
            }
        }
    };
    let ended = match ended {
        // What the checks found before the engine was lost still stands.
        Err(error) if decoder.transcript.has_started() => {
            decoder.note(&chain(&error));
            Ended { exit_code: None, injection: None }
        }
        other => other?,
    };
    let (transcript, output) = decoder.finish();
    let ending = match timed_out {
        true => Ending::TimedOut(launch.plan.timeout),
        false if interrupt.is_cancelled() => Ending::Interrupted,
        false => Ending::Exited { code: ended.exit_code, output: output.clone() },
    };
    Ok(Attempt { transcript, ending, output, injection: ended.injection, entrypoint: launch.entrypoint })
}
