//! Starts the probe and listens to it.

use tokio_util::sync::CancellationToken;

use super::decoder::Decoder;
use crate::engine::{Ended, Engine, EngineError, Launch, Stream};
use crate::error::chain;
use crate::model::injection::Injection;
use crate::model::transcript::Transcript;
use crate::verdict::Ending;

pub struct Attempt {
    pub transcript: Transcript,
    pub ending: Ending,
    /// What was printed outside the checks.
    pub output: String,
    pub injection: Option<Injection>,
    pub pulled: Option<String>,
}

pub type Watcher<'a> = dyn Fn(&Transcript) + 'a;

/// The entrypoint has the plan's `timeout` to start the probe, and the probe has as much again. The engine limits the
/// time before that.
pub async fn run(
    engine: &dyn Engine,
    launch: &Launch<'_>,
    interrupt: &CancellationToken,
    watch: &Watcher<'_>,
) -> Result<Attempt, EngineError> {
    let (stop, launched, started) = (interrupt.child_token(), CancellationToken::new(), CancellationToken::new());
    let mut decoder = Decoder::new(&launch.plan.token);
    let mut sink = |stream: Stream, bytes: &[u8]| {
        launched.cancel();
        tracing::debug_span!("probe", cell = launch.cell.id).in_scope(|| decoder.push(stream, bytes));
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
        if tokio::time::timeout(launch.plan.timeout, started.cancelled()).await.is_ok() {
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
            Ended::default()
        }
        other => other?,
    };
    let (transcript, output) = decoder.finish();
    let ending = match timed_out {
        true => Ending::TimedOut(launch.plan.timeout),
        false if interrupt.is_cancelled() => Ending::Interrupted,
        false => Ending::Exited { code: ended.exit_code, output: output.clone() },
    };
    Ok(Attempt { transcript, ending, output, injection: ended.injection, pulled: ended.pulled })
}
