//! `command/*`: the user's own programs. The verdict compares their exit codes and output with the matrix.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use crate::model::catalog::group::Group;
use crate::model::cell::UserCommand;
use crate::model::protocol::{Outcome, Plan};
use crate::model::text::HeadAndTail;
use crate::probe::context::{Checked, Context};
use crate::probe::planned::{JobName, Planned, TimeLimit};
use crate::probe::process;
use crate::probe::task::Task;

/// How much is kept from each end of a stream, for matching patterns.
const KEPT_BYTES: usize = 256 * 1024;
/// How long to wait for the end of the output, which a child that the command left behind may hold open.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

pub fn planned(plan: &Plan) -> Vec<Planned> {
    let one = |command: &UserCommand| {
        let check = Planned::new(JobName::Own(Group::Command), command.id(), Task::Command(command.clone()));
        let check = Planned { limit: command.timeout.map_or(TimeLimit::Slow, TimeLimit::Exactly), ..check };
        if command.gpus > 0 { check.on_gpu() } else { check }
    };
    plan.user_checks.commands.iter().map(one).collect()
}

pub fn run(spec: &UserCommand, context: &Context) -> Checked<Outcome> {
    let visible = context.device.as_ref().map_or(0, |device| device.visible);
    if spec.gpus > visible {
        return Err(Outcome::Unable(format!("it needs {} GPUs, and the cell could be given {visible}", spec.gpus)));
    }
    let (program, arguments) =
        spec.argv.split_first().ok_or_else(|| Outcome::Unable("the command is empty".to_owned()))?;
    let mut command = Command::new(program);
    command.args(arguments).envs((spec.gpus == 0).then_some(("CUDA_VISIBLE_DEVICES", ""))).envs(&spec.env);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| Outcome::Failed(format!("cannot run {program}: {error}")))?;

    let (open, closed) = mpsc::channel::<()>();
    let (stdout, stderr) = (record(child.stdout.take(), open.clone()), record(child.stderr.take(), open));
    let status = child.wait().map_err(|error| Outcome::Unable(error.to_string()))?;
    let _ = closed.recv_timeout(OUTPUT_TIMEOUT);
    let [stdout, stderr] = [stdout, stderr].map(|kept| kept.lock().unwrap_or_else(PoisonError::into_inner).all_kept());
    Ok(match status.code() {
        Some(code) => Outcome::Exited { code, stdout, stderr },
        None => Outcome::Crashed { how: process::describe(status), step: String::new() },
    })
}

/// Records a stream, and copies it to the supervisor so that the output survives a command that never ends.
fn record(stream: Option<impl Read + Send + 'static>, open: mpsc::Sender<()>) -> Arc<Mutex<HeadAndTail>> {
    let kept = Arc::new(Mutex::new(HeadAndTail::new(KEPT_BYTES)));
    let (shared, mut stream) = (kept.clone(), stream);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Some(Ok(length @ 1..)) = stream.as_mut().map(|stream| stream.read(&mut buffer)) {
            shared.lock().unwrap_or_else(PoisonError::into_inner).push(&buffer[..length]);
            let _ = io::stderr().write_all(&buffer[..length]);
        }
        drop(open);
    });
    kept
}
