//! A worker process: runs the checks that its supervisor hands it, one at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use super::bindings::os;
use super::channel::{self, Reply, Request};
use super::checks::Checks;
use super::context::Context;
use super::task::Task;
use crate::model::protocol::Outcome;

pub fn run() -> io::Result<()> {
    // The channel moves off standard input, where a library or a child process could reach it.
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    os::become_worker(File::open("/dev/null")?.as_fd())?;
    report_panics(socket.try_clone()?);

    let mut lines = BufReader::new(socket.try_clone()?).lines();
    let assignment = serde_json::from_str(&lines.next().ok_or(io::ErrorKind::UnexpectedEof)??)?;
    let (mut context, mut checks) = (Context::new(assignment, socket), Checks::default());
    for line in lines {
        let Request { id, task, time_limit, device, coming } = serde_json::from_str(&line?)?;
        (context.device, context.time_limit) = (device, time_limit);
        checks.trials.expect(&coming, context.device.as_ref().map(|it| it.capability));
        let (Ok(outcome) | Err(outcome)) = checks.run(&task, &id, &context);
        // A worker is not reused after a command, so that anything the command left running is killed with it.
        let reusable = !matches!(task, Task::Command(_)) && (outcome.succeeded() || !context.is_poisoned());
        context.reply(&Reply::Finished { outcome, reusable });
    }
    os::exit_now(0)
}

/// A panic is gpuvet's own fault, and must not be mistaken for a crash in the image's library.
fn report_panics(socket: UnixStream) {
    std::panic::set_hook(Box::new(move |panic| {
        let outcome = Outcome::Unable(format!("the probe {panic}"));
        let _ = channel::send(&socket, &Reply::Finished { outcome, reusable: false });
    }));
}
