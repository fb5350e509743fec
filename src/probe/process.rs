//! Child processes that cannot hang the probe: each has a deadline, and is killed together with its own children.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::bindings::os;
use crate::model::text::HeadAndTail;

/// How often to check whether a child has died. Its pipes do not show that, since its children may hold them open.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A process stuck in the GPU driver can outlive SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const KEPT_BYTES: usize = 8 * 1024;

static LIVE_GROUPS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

fn live_groups() -> MutexGuard<'static, Vec<u32>> {
    LIVE_GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the probe and all that it started. Outside a container, nothing else would.
pub fn kill_all_and_exit() -> ! {
    let groups = live_groups();
    groups.iter().copied().for_each(os::kill_group);
    os::exit_now(1)
}

/// A child in a process group of its own, with its standard output and error on one pipe.
pub struct Process {
    child: Child,
    pipe: Option<PipeReader>,
    printed: HeadAndTail,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut groups = live_groups();
        let child = command.stdout(writer.try_clone()?).stderr(writer).process_group(0).spawn();
        groups.extend(child.iter().map(Child::id));
        // The command would keep its ends of the pipes open.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { child: child?, pipe: Some(reader), printed: HeadAndTail::new(KEPT_BYTES) })
    }

    /// Waits up to `timeout` for output, which it records, or for `other` to be readable. Returns whether it is.
    pub fn wait_for(&mut self, other: Option<BorrowedFd<'_>>, timeout: Duration) -> bool {
        let sources: Vec<_> = other.into_iter().chain(self.pipe.as_ref().map(AsFd::as_fd)).collect();
        let ready = os::readable(&sources, timeout);
        self.read_some();
        other.is_some() && ready[0]
    }

    /// Reads any output that is ready, and returns whether there was some.
    fn read_some(&mut self) -> bool {
        let Some(pipe) = self.pipe.as_mut().filter(|pipe| os::readable(&[pipe.as_fd()], Duration::ZERO)[0]) else {
            return false;
        };
        let mut buffer = [0; 64 * 1024];
        match pipe.read(&mut buffer) {
            Ok(0) | Err(_) => self.pipe = None,
            Ok(length) => self.printed.push(&buffer[..length]),
        }
        true
    }

    /// What was printed since the last call.
    pub fn take_output(&mut self) -> String {
        // Bounded, because a child may never stop printing.
        for _ in 0..32 {
            if !self.read_some() {
                break;
            }
        }
        std::mem::replace(&mut self.printed, HeadAndTail::new(KEPT_BYTES)).text()
    }

    /// The exit status, if the child ends within `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(None) if start.elapsed() < timeout => {}
                ended => return ended.ok().flatten(),
            }
            if self.pipe.is_some() {
                self.wait_for(None, POLL_INTERVAL);
            } else {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        os::kill_group(self.child.id());
        live_groups().retain(|group| *group != self.child.id());
        self.wait(KILL_TIMEOUT);
        os::reap_group(self.child.id());
    }
}

/// What a command prints within `timeout`; nothing if it cannot be started.
pub fn capture(command: &mut Command, timeout: Duration) -> String {
    let Ok(mut process) = Process::spawn(command.stdin(Stdio::null())) else { return String::new() };
    process.wait(timeout);
    process.take_output()
}

/// How a process ended: `SIGSEGV`, or `exit code 3`.
pub fn describe(status: ExitStatus) -> String {
    let name = match status.signal() {
        None => return format!("exit code {}", status.code().unwrap_or_default()),
        Some(libc::SIGSEGV) => "SIGSEGV",
        Some(libc::SIGABRT) => "SIGABRT",
        Some(libc::SIGBUS) => "SIGBUS",
        Some(libc::SIGILL) => "SIGILL",
        Some(libc::SIGFPE) => "SIGFPE",
        Some(libc::SIGKILL) => "SIGKILL",
        Some(other) => return format!("signal {other}"),
    };
    name.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_leaves_another_holding_its_pipe_still_ends() {
        let mut process = Process::spawn(Command::new("sh").args(["-c", "sleep 1000 & echo up; exit 3"])).unwrap();
        assert_eq!(process.wait(Duration::from_secs(900)).map(describe).unwrap(), "exit code 3");
        assert_eq!(process.take_output(), "up\n");
    }

    #[test]
    fn endless_output_is_cut_at_the_deadline() {
        assert!(capture(&mut Command::new("yes"), Duration::from_millis(300)).len() < 3 * KEPT_BYTES);
    }
}
