//! `program/start`: starts the image's program as it is shipped, and watches until it exits or comes to rest.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use super::{shipped, variables};
use crate::model::catalog::PROGRAM_START;
use crate::model::check_id::CheckId;
use crate::model::protocol::{Event, Fact, Outcome, Plan, Skip};
use crate::model::text::HeadAndTail;
use crate::model::watched::State;
use crate::probe::discover::program::is_mounted_later;
use crate::probe::events::Events;
use crate::probe::watch::ledger::{Ledger, Start};
use crate::probe::watch::tree::Tree;
use crate::probe::watch::{IDLE_AFTER, Watched};

const LIMIT: Duration = Duration::from_secs(30);
/// A single process that listens is up once it has rested for this long.
const SERVING_AFTER: Duration = Duration::from_millis(10);
/// How many jobs that have ended are reported, how much of either end of a log is kept, and how long one may be.
const LOST_JOBS: usize = 8;
const LOG_BYTES: usize = 16 << 10;
const LONGEST_LOG: u64 = 16 << 20;

pub fn run(plan: &Plan) -> io::Result<()> {
    let (events, since) = (shipped::begin(plan), Instant::now());
    let (outcome, output) = watch(plan, &events).unwrap_or_else(|outcome| (outcome, String::new()));
    shipped::report(&events, CheckId::new(PROGRAM_START), since, outcome, output);
    events.finish();
    Ok(())
}

fn watch(plan: &Plan, events: &Events) -> Result<(Outcome, String), Outcome> {
    let image = plan.image.clone().unwrap_or_default();
    let argv = image.program();
    shipped::obstacle(&argv, plan).map_or(Ok(()), Err)?;
    let (mut watched, log) = shipped::spawn(shipped::command(&argv), Ledger::for_starts().ok(), 0)?;
    let limit = LIMIT.min(plan.timeout / 2);
    let tree = loop {
        let tree = watched.look();
        // A port is not the end: gunicorn, for one, opens it before its workers import the program.
        let is_lone_server = watched.end_or_port(&tree).is_some() && tree.workers().count() == 1;
        let is_at_rest = watched.idle_for() > if is_lone_server { SERVING_AFTER } else { IDLE_AFTER };
        if watched.end().is_some() || is_at_rest || watched.started.elapsed() > limit {
            break tree;
        }
        watched.pause();
    };
    let lost = lost_jobs(&watched, &tree);
    // With a job gone, the port may only be that of a proxy in front of it.
    let port = tree.program().filter(|_| lost.is_empty()).and_then(|it| tree.port_of(it));
    let is_busy = watched.idle_for() <= IDLE_AFTER && watched.started.elapsed() > limit;
    let otherwise = if is_busy { State::Busy(limit.as_secs()) } else { State::Idle };
    let state = watched.end().or(port.map(State::Listening)).unwrap_or(otherwise);
    let variables = variables::facts(&mut watched, &tree, &image.ports, &lost);
    // What it prints as its helpers are killed says nothing about it.
    let so_far = watched.end().is_none().then(|| log.shown());
    watched.kill();
    let output = so_far.unwrap_or_else(|| log.wait_for_end().shown());
    let lost = lost.iter().map(|job| Fact::LostJob { program: job.name(), log: log_of(job) });
    lost.chain(variables).for_each(|fact| events.emit(&Event::Fact(fact)));
    let awaited = awaited_mount(&output, &image.volumes).filter(|_| matches!(state, State::Exited(1..)));
    let skip = awaited.map(|path| Skip::NotExercised(format!("{} is to be mounted later", path.display())));
    Ok((skip.map_or(Outcome::Reached(state), Outcome::Skipped), output))
}

/// What a program's last words say that it lacks, if that is plainly to be mounted.
pub(super) fn awaited_mount(output: &str, volumes: &[PathBuf]) -> Option<PathBuf> {
    let last = output.lines().rfind(|line| !line.trim().is_empty())?;
    let named = last.split([' ', '\'', '"', ':']).filter(|word| word.contains('/')).map(PathBuf::from);
    // Python looks for a module in the working folder too.
    let is_empty = fs::read_dir(".").is_ok_and(|mut entries| entries.next().is_none());
    let here =
        env::current_dir().ok().filter(|_| is_empty && last.contains(": No module named") && !last.contains("Error"));
    named.filter(|path| !path.exists()).chain(here).find(|path| is_mounted_later(path, volumes))
}

/// The programs that a script started in the background, and that have ended with no sign of success.
fn lost_jobs(watched: &Watched, tree: &Tree) -> Vec<Start> {
    let Some(ledger) = &watched.ledger else { return Vec::new() };
    let mut well = ledger.succeeded();
    well.extend(tree.members.iter().map(|it| it.pid));
    let is_lost = |it: &Start| it.by_shell && it.in_background && !well.contains(&it.pid);
    let mut lost: HashSet<_> = ledger.starts().filter(is_lost).map(|it| it.pid).collect();
    // A process's newest record is of the program that `nohup` or `env` became.
    let jobs = ledger.starts().filter(|it| lost.remove(&it.pid));
    // A loop that waits for a server starts the same program many times.
    let mut seen = HashSet::new();
    jobs.filter(|it| seen.insert((it.name(), it.errors.0.clone()))).take(LOST_JOBS).collect()
}

/// What has been written since a job began, if its errors go to a file.
fn log_of(job: &Start) -> Option<String> {
    let ((path, before), mut kept) = (&job.errors, HeadAndTail::new(LOG_BYTES));
    // A pipe has no path to be found by.
    let file = fs::metadata(path).ok()?;
    if file.is_file() && file.len() < LONGEST_LOG {
        kept.push(fs::read(path).unwrap_or_default().get(*before as usize..).unwrap_or_default());
    }
    Some(kept.text())
}
