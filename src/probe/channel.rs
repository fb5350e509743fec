//! What a supervisor and its worker say to each other, as lines of JSON on a socket of their own.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};

use crate::model::check_id::CheckId;
use crate::model::device::Device;
use crate::model::environment::{Environment, Stack};
use crate::model::protocol::{Fact, Outcome, Plan};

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
    /// The GPU, if `driver/init` has found it by now.
    pub device: Option<Device>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// What the check is about to do, for the message if it never returns.
    Step(String),
    Fact(Fact),
    /// The result of a check that could not be announced, since the one in hand has only now come upon it.
    Extra(CheckId, Outcome),
    Finished {
        outcome: Outcome,
        /// Whether the worker can take another check.
        sound: bool,
    },
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}
