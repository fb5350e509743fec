//! The supervisor's side of one worker process.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::model::protocol::Outcome;
use crate::probe::channel::{self, Assignment, Reply, Request, WORKER_ARGUMENT};
use crate::probe::process::{self, POLL_INTERVAL, Process};

pub struct WorkerHandle {
    process: Process,
    socket: UnixStream,
    /// Bytes received that do not yet make a whole line.
    pending: Vec<u8>,
    /// How many of them are known to have no line end. A command's reply can take megabytes.
    searched: usize,
}

impl WorkerHandle {
    pub fn start(
        program: &Path,
        variables: impl Iterator<Item = (&'static str, OsString)>,
        assignment: &Assignment,
    ) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(program);
        command.arg(WORKER_ARGUMENT).stdin(OwnedFd::from(theirs)).envs(variables);
        let process = Process::spawn(&mut command)?;
        channel::send(&socket, assignment)?;
        Ok(Self { process, socket, pending: Vec::new(), searched: 0 })
    }

    /// The check's outcome, and whether this worker can take another.
    pub fn run(&mut self, request: &Request, mut on_reply: impl FnMut(Reply)) -> (Outcome, bool) {
        let timeout = request.time_limit;
        let (start, mut step, mut is_late) = (Instant::now(), String::new(), false);
        // If this fails the worker is dead, which the loop reports.
        let mut open = channel::send(&self.socket, request).is_ok();
        loop {
            while let Some(line) = self.next_line() {
                match serde_json::from_slice(&line) {
                    Ok(Reply::Finished { outcome, reusable }) => return (outcome, reusable),
                    Ok(Reply::Step(next)) => step = next,
                    Ok(other) => on_reply(other),
                    Err(error) => return (Outcome::Unable(format!("the worker's reply is garbled: {error}")), false),
                }
            }
            if is_late {
                return (Outcome::TimedOut { seconds: timeout.as_secs_f64(), step }, false);
            }
            // One more read follows, in case it was this process that was held up.
            is_late = start.elapsed() >= timeout;
            // This is asked before reading, so that a dead worker's last replies are read before its death is reported.
            let ended = self.process.wait(if open { Duration::ZERO } else { POLL_INTERVAL });
            let wait = if ended.is_some() { Duration::ZERO } else { POLL_INTERVAL };
            if open && self.process.wait_for(Some(self.socket.as_fd()), wait) {
                open = self.receive();
            } else if let Some(status) = ended {
                return (Outcome::Crashed { how: process::describe(status), step }, false);
            }
        }
    }

    pub fn take_output(&mut self) -> String {
        self.process.take_output()
    }

    /// Says whether the socket is still open.
    fn receive(&mut self) -> bool {
        let mut buffer = [0; 16 * 1024];
        let length = self.socket.read(&mut buffer).unwrap_or(0);
        self.pending.extend(&buffer[..length]);
        length > 0
    }

    fn next_line(&mut self) -> Option<Vec<u8>> {
        let from = std::mem::replace(&mut self.searched, self.pending.len());
        let end = from + memchr::memchr(b'\n', &self.pending[from..])?;
        self.searched = 0;
        Some(self.pending.drain(..=end).collect())
    }
}
