//! `command/*`: the user's own programs. The verdict holds their exit codes and output against the matrix.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use super::unknown;
use crate::model::cell::UserCommand;
use crate::model::check_id::CheckId;
use crate::model::protocol::{Outcome, Plan};
use crate::model::text::HeadAndTail;
use crate::probe::context::{Checked, Context};
use crate::probe::process;
use crate::probe::schedule::Planned;

/// Of either end of each stream, for the patterns.
const KEPT_BYTES: usize = 256 * 1024;
/// How long to wait for the end of the output, which a child that the command left behind may hold open.
const LINGER: Duration = Duration::from_secs(1);

pub fn planned(plan: &Plan) -> Vec<Planned> {
    let one = |command: &UserCommand| {
        let check = Planned::new(command.id()).slow().limited_to(command.timeout);
        if command.gpus > 0 { check.on_gpu() } else { check }
    };
    plan.commands.iter().map(one).collect()
}

pub fn run(id: &CheckId, context: &Context) -> Checked<Outcome> {
    let spec = context.plan().commands.iter().find(|command| command.id() == *id).ok_or_else(|| unknown(id))?;
    let visible = context.device.as_ref().map_or(0, |device| device.visible);
    if spec.gpus > visible {
        return Err(Outcome::Unable(format!("it needs {} GPUs, and the cell could be given {visible}", spec.gpus)));
    }
    let (program, arguments) = spec.argv.split_first().ok_or_else(|| unknown(id))?;
    let mut command = Command::new(program);
    command.args(arguments).envs((spec.gpus == 0).then_some(("CUDA_VISIBLE_DEVICES", ""))).envs(&spec.env);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| Outcome::Failed(format!("cannot run {program}: {error}")))?;

    let (open, closed) = mpsc::channel::<()>();
    let (stdout, stderr) = (listen(child.stdout.take(), open.clone()), listen(child.stderr.take(), open));
    let status = child.wait().map_err(|error| Outcome::Unable(error.to_string()))?;
    let _ = closed.recv_timeout(LINGER);
    let [stdout, stderr] = [stdout, stderr].map(|kept| kept.lock().unwrap_or_else(PoisonError::into_inner).all_kept());
    Ok(match status.code() {
        Some(code) => Outcome::Exited { code, stdout, stderr },
        None => Outcome::Crashed { how: process::describe(status), step: String::new() },
    })
}

/// Keeps a stream, and passes it on to the supervisor, which has it even if the command never ends.
fn listen(stream: Option<impl Read + Send + 'static>, open: mpsc::Sender<()>) -> Arc<Mutex<HeadAndTail>> {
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
