//! Runs the probe as a process of this machine.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::machine::{nvidia_hardware, on_path};
use super::{Ended, Engine, EngineError, GpuRequest, Launch, NUDGE, PROBE, Sink, Stream, own_platform, plan_json};
use crate::model::environment::has_device_nodes;
use crate::model::protocol::PLAN_FILE;
use crate::model::results::Injection;

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

pub struct Local {
    platform: String,
}

impl Local {
    pub fn new() -> Self {
        Self { platform: own_platform() }
    }

    async fn run(
        &self,
        launch: &Launch<'_>,
        sink: &mut Sink<'_>,
        stop: &CancellationToken,
    ) -> Result<Ended, EngineError> {
        if matches!(launch.gpus, GpuRequest::These(_)) && !has_device_nodes() {
            return Err(EngineError::NoGpu("this machine has no NVIDIA device nodes".to_owned()));
        }
        let failed =
            |error| EngineError::during(format!("run the probe from {}", std::env::temp_dir().display()), error);
        let folder = tempfile::Builder::new().prefix("gpuvet-").tempdir().map_err(failed)?;
        let program = folder.path().join("probe");
        fs::write(folder.path().join(PLAN_FILE), plan_json(&launch.plan, launch.packages)?).map_err(failed)?;
        fs::write(&program, PROBE)
            .and_then(|()| fs::set_permissions(&program, Permissions::from_mode(0o700)))
            .map_err(failed)?;

        let mut child = spawn(&program, launch).await.map_err(failed)?;
        sink(Stream::Stdout, &[]);
        let exit_code = relay(&mut child, &launch.go_ahead, sink, stop).await.map_err(failed)?;
        Ok(Ended { exit_code, injection: (launch.gpus != GpuRequest::None).then_some(Injection::Inherit) })
    }
}

async fn spawn(program: &Path, launch: &Launch<'_>) -> io::Result<Child> {
    let mut command = Command::new(program);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // In a group of its own, so that Ctrl-C reaches only gpuvet, and is not taken for the probe's death.
    command.process_group(0);
    if let GpuRequest::These(ids) = launch.gpus {
        command.env(VISIBLE, ids.join(","));
    }
    command.envs(&launch.settings.env);
    // A child that another thread is starting holds the new file open for a moment.
    for _ in 0..50 {
        match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            other => return other,
        }
    }
    command.spawn()
}

async fn relay(
    child: &mut Child,
    go_ahead: &Notify,
    sink: &mut Sink<'_>,
    stop: &CancellationToken,
) -> io::Result<Option<i64>> {
    let (Some(mut stdin), Some(mut stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    // A probe that has already died shows in its output.
    let _ = stdin.write_all(NUDGE).await;
    let (mut out, mut err) = (vec![0; 64 * 1024], vec![0; 4096]);
    let (mut out_open, mut err_open) = (true, true);
    while out_open || err_open {
        tokio::select! {
            length = stdout.read(&mut out), if out_open => {
                let bytes = &out[..length?];
                out_open = !bytes.is_empty();
                sink(Stream::Stdout, bytes);
            }
            length = stderr.read(&mut err), if err_open => {
                let bytes = &err[..length?];
                err_open = !bytes.is_empty();
                sink(Stream::Stderr, bytes);
            }
            () = go_ahead.notified() => drop(stdin.write_all(NUDGE).await),
            () = stop.cancelled() => {
                // The end of its input has the probe take its workers' children with it.
                drop(stdin);
                return match tokio::time::timeout(Duration::from_secs(5), child.wait()).await {
                    Ok(ended) => ended.map(|_| None),
                    Err(_) => child.kill().await.map(|()| None),
                };
            }
        }
    }
    Ok(child.wait().await?.code().map(i64::from))
}

impl Engine for Local {
    fn name(&self) -> &str {
        "local process"
    }

    fn platform(&self) -> &str {
        &self.platform
    }

    /// Where the user has narrowed the visible GPUs, no other is touched.
    fn gpus(&self) -> Vec<String> {
        std::env::var(VISIBLE).map_or_else(|_| super::local_gpus(), |ids| ids.split(',').map(str::to_owned).collect())
    }

    fn expected_gpu(&self) -> Option<String> {
        Some(format!("{}, and {}", on_path("nvidia-smi")?, nvidia_hardware()?))
    }

    fn run_probe<'a>(
        &'a self,
        launch: &'a Launch<'a>,
        sink: &'a mut Sink<'a>,
        stop: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<Ended, EngineError>> {
        Box::pin(self.run(launch, sink, stop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_probe_is_greeted_and_then_hears_each_go_ahead() {
        let mut command = Command::new("sh");
        command.args(["-c", "for turn in 1 2 3; do read -r nudge && printf $turn; done"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let (mut child, go_ahead, stop) = (command.spawn().unwrap(), Notify::new(), CancellationToken::new());
        let mut said = Vec::new();
        let mut sink = |_, bytes: &[u8]| {
            said.extend_from_slice(bytes);
            go_ahead.notify_one();
        };
        let ended = tokio::time::timeout(Duration::from_secs(60), relay(&mut child, &go_ahead, &mut sink, &stop)).await;
        assert_eq!(ended.expect("the probe is still waiting").unwrap(), Some(0));
        assert_eq!(said, b"123");
    }
}
