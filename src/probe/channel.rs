//! The messages between the supervisor and a worker: lines of JSON on a socket that only they use.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::task::Task;
use crate::model::check_id::CheckId;
use crate::model::device::Device;
use crate::model::environment::Environment;
use crate::model::protocol::{Event, Fact, Outcome, Plan};
use crate::model::stack::Stack;

/// The argument that makes the probe a worker.
pub const WORKER_ARGUMENT: &str = "--worker";

/// The first line to a worker.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub plan: Plan,
    pub environment: Environment,
    pub stack: Option<Stack>,
}

/// Each later line. A worker is given one check at a time, so that what it prints belongs to that check.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub id: CheckId,
    pub task: Task,
    pub time_limit: Duration,
    /// The GPU, if `driver/init` has found it by now.
    pub device: Option<Device>,
    /// The checks that the worker can prepare for: this one or the one that it warms up for, and the likely next ones.
    pub coming: Vec<(CheckId, Task)>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// What the check is about to do, for the message if it never returns.
    Step(String),
    /// The wrong numbers that the check has to report so far, in case it ends in some other way.
    Wrong(Option<Outcome>),
    Fact(Fact),
    /// To be passed on as it is.
    Event(Box<Event>),
    /// The result of a check that the running one discovered, such as one of the audit's. It was not announced.
    Extra(CheckId, Outcome),
    Finished {
        outcome: Outcome,
        /// Whether the worker can take another check.
        reusable: bool,
    },
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}
