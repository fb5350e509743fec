//! `--verbose`: gpuvet's `tracing` events, on standard error.

use std::io::{self, Write};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use crate::report::inline;

pub fn start() {
    // The HTTP libraries' events would show headers.
    let own_events = Targets::new().with_target("gpuvet", Level::DEBUG);
    let format = fmt::layer().with_timer(fmt::time::uptime()).with_writer(|| Lines);
    tracing_subscriber::registry().with(format).with(own_events).init();
}

/// Each event comes in one write, so no secret is split.
struct Lines;

impl Write for Lines {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        writeln!(io::stderr(), "{}", inline(&String::from_utf8_lossy(event))).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
