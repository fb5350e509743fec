//! What the ways of running the image's program have in common.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Instant;

use crate::model::check_id::CheckId;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Event, Observation, Outcome, Plan, Severity, Skip};
use crate::probe::bindings::os;
use crate::probe::discover::program::{self, Program};
use crate::probe::events::Events;
use crate::probe::watch::Watched;
use crate::probe::watch::ledger::{Ledger, Start};
use crate::probe::watch::output::Output;
use crate::probe::watch::tree::{self, Tree};

/// Says hello, and from then on ends the probe and all that it started if the CLI goes away.
pub fn begin(plan: &Plan) -> Events {
    thread::spawn(|| {
        let _ = io::stdin().read_to_end(&mut Vec::new());
        tree::kill_descendants(0);
        os::exit_now(1)
    });
    let events = Events::new(plan.token.clone());
    events.emit(&Event::Hello);
    events
}

pub fn report(events: &Events, id: CheckId, since: Instant, outcome: Outcome, output: String) {
    events.emit(&Event::Finished(Observation { id, seconds: since.elapsed().as_secs_f64(), outcome, output }));
}

pub fn command(argv: &[String]) -> Command {
    let mut command = Command::new(argv.first().map_or("", String::as_str));
    command.args(argv.iter().skip(1));
    command
}

/// The outcome for a program that its files show cannot be started.
pub fn obstacle(argv: &[String], plan: &Plan) -> Option<Outcome> {
    match program::resolve(argv, plan.image.as_ref().map_or(&[], |it| &it.volumes))? {
        Program::Found { .. } => None,
        Program::MountedLater(path) => {
            Some(Outcome::Skipped(Skip::NotExercised(format!("{} is to be mounted later", path.display()))))
        }
        Program::Broken { message, fix } => {
            Some(Outcome::found(Severity::Fail, FaultKind::ProgramBroken, message, Some(fix)))
        }
    }
}

pub fn cannot_run(command: &Command, error: &io::Error) -> Outcome {
    let message = format!("{} cannot be executed: {error}", command.get_program().display());
    let fix = "A script needs a first line such as `#!/bin/sh`, and a native program must be built for this processor.";
    Outcome::found(Severity::Fail, FaultKind::ProgramBroken, message, Some(fix.to_owned()))
}

/// Starts it as `docker run` would, with no input, and with both its streams in one log.
pub fn spawn(mut command: Command, ledger: Option<Ledger>, kept_bytes: usize) -> Result<(Watched, Output), Outcome> {
    let unable = |error: io::Error| Outcome::Unable(error.to_string());
    let (log, pipe) = Output::record(kept_bytes, io::sink()).map_err(unable)?;
    // Opened as the engine does, which also tells it from the one that a shell opens for a background job.
    let input = File::options().read(true).write(true).open("/dev/null").map_err(unable)?;
    command.stdin(input).stdout(pipe.try_clone().map_err(unable)?).stderr(pipe);
    // Otherwise a script's `kill 0` would reach the probe.
    command.process_group(0);
    Ok((Watched::spawn(&mut command, ledger).map_err(|error| cannot_run(&command, &error))?, log))
}

/// How the program in the foreground was started, or else the last one that a script started.
pub fn start_of_program(watched: &mut Watched, tree: &Tree) -> Option<Start> {
    // A script that has ended since the last look has gone past the program that was in the foreground then.
    let foreground = if watched.end().is_some() { Vec::new() } else { tree.foreground() };
    let ledger = watched.ledger.as_ref()?;
    let own = foreground.last().and_then(|program| watched.start_of(program));
    let start = own.or_else(|| ledger.starts().find(|it| it.by_shell || it.pid == watched.id()))?;
    // A static wrapper, such as gosu, changes the user without a record.
    Some(Start { owner: foreground.last().and_then(|it| it.owner()).unwrap_or(start.owner), ..start })
}
