//! `serve/*`: starts the image's server, waits until it is ready, sends it requests, and stops it.

mod kernels;

use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{http, shipped};
use crate::model::check_id::CheckId;
use crate::model::fault::FaultKind;
use crate::model::image::ImageConfig;
use crate::model::protocol::{Outcome, Plan, Severity, Skip};
use crate::model::server::{KERNELS, LOG, READY, Request, STAYS_UP, STOP, STOP_TIMEOUT, Server};
use crate::model::watched::{Role, State};
use crate::probe::bindings::os;
use crate::probe::events::Events;
use crate::probe::process::Process;
use crate::probe::watch::Watched;
use crate::probe::watch::files::Sender;
use crate::probe::watch::ledger::Ledger;
use crate::probe::watch::output::Output;
use crate::probe::watch::tree::{self, Tree};
use kernels::Count;

/// How much of either end of the log `log_forbids` is held against.
const LOG_BYTES: usize = 16 << 20;
/// The longest that one try at readiness may take, as for Docker's health checks.
const TRY_LIMIT: Duration = Duration::from_secs(30);
const GUESS_LIMIT: Duration = Duration::from_secs(3);
/// A connection breaks a moment before the process that had it is seen to be dead.
const DEATH_DELAY: Duration = Duration::from_millis(500);

pub fn run(server: &Server, plan: &Plan) -> io::Result<()> {
    let (events, since) = (shipped::begin(plan), Instant::now());
    let mut session = match Session::start(server, plan, &events) {
        Ok(session) => Some(session),
        Err(outcome) => {
            shipped::report(&events, CheckId::new(READY), since, outcome, String::new());
            None
        }
    };
    let mut blocker = session.is_none().then(|| CheckId::new(READY));
    for id in server.ids().into_iter().skip(usize::from(session.is_none())) {
        if let Some(session) =
            session.as_mut().filter(|_| blocker.is_none() && server.requests.first().is_some_and(|it| it.id() == id))
        {
            session.let_warm_up_end();
        }
        let since = if id.as_str() == READY { since } else { Instant::now() };
        let (outcome, output) = match (&blocker, &mut session) {
            (None, Some(session)) => session.check(&id),
            _ => (Outcome::Skipped(Skip::Blocked(blocker.clone().unwrap_or(id.clone()))), String::new()),
        };
        let is_lost = matches!(outcome, Outcome::Reached(_)) || (id.as_str() == READY && !outcome.succeeded());
        blocker = blocker.or(is_lost.then(|| id.clone()));
        shipped::report(&events, id, since, outcome, output);
    }
    tree::kill_descendants(0);
    events.finish();
    Ok(())
}

struct Session<'a> {
    server: &'a Server,
    plan: &'a Plan,
    image: ImageConfig,
    events: &'a Events,
    watched: Watched,
    log: Output,
    port: Option<u16>,
    address: Option<String>,
    count: Count,
}

/// An error is the outcome of the check that met it.
type Step<T> = Result<T, Outcome>;

fn finding(severity: Severity, kind: FaultKind, message: String, fix: Option<&str>) -> Outcome {
    Outcome::found(severity, kind, message, fix.map(str::to_owned))
}

impl<'a> Session<'a> {
    fn start(server: &'a Server, plan: &'a Plan, events: &'a Events) -> Step<Self> {
        let image = plan.image.clone().unwrap_or_default();
        let own = if server.run.is_some() { &[][..] } else { &image.cmd };
        let argv = [server.run.as_ref().unwrap_or(&image.entrypoint), server.args.as_deref().unwrap_or(own)].concat();
        if argv.is_empty() {
            let message = "there is no ENTRYPOINT or CMD to start".to_owned();
            return Err(finding(
                Severity::Fail,
                FaultKind::ProgramBroken,
                message,
                Some("Add one, or give `serve.run`."),
            ));
        }
        let port = server.port.or(image.ports.first().copied().filter(|_| image.ports.len() == 1));
        if let Some(port) = port.filter(|port| tree::listeners().iter().any(|it| it.port == *port)) {
            return Err(Outcome::Unable(format!("another program is listening on port {port} already")));
        }
        let mut command = shipped::command(&argv);
        command.envs((!server.gpu.needs_gpu()).then_some(("CUDA_VISIBLE_DEVICES", ""))).envs(&server.env);
        match shipped::obstacle(&argv, plan).filter(|_| !server.env.contains_key("PATH")) {
            Some(Outcome::Skipped(Skip::NotExercised(why))) => {
                return Err(finding(
                    Severity::Fail,
                    FaultKind::NotReady,
                    why,
                    Some("Mount it with `container.mounts`."),
                ));
            }
            other => other.map_or(Ok(()), Err)?,
        }
        let ledger = server.gpu.counts_kernels().then(Ledger::for_kernels).and_then(Result::ok);
        let (watched, log) = shipped::spawn(command, ledger, LOG_BYTES)?;
        Ok(Self { server, plan, image, events, watched, log, port, address: None, count: Count::default() })
    }

    /// The outcome, and the server's log if it may explain that.
    fn check(&mut self, id: &CheckId) -> (Outcome, String) {
        let (Ok(outcome) | Err(outcome)) = match (id.as_str(), self.server.requests.iter().find(|it| it.id() == *id)) {
            (_, Some(request)) => self.ask(request),
            (READY, _) => self.wait_until_ready(),
            (KERNELS, _) => Ok(self.report_usage()),
            (STAYS_UP, _) => self.stay_up(),
            (STOP, _) => self.stop(),
            _ => Ok(self.send_log()),
        };
        if matches!(outcome, Outcome::Reached(_)) {
            self.watched.kill();
            self.log.wait_for_end();
        }
        let is_plain = matches!(outcome, Outcome::Worked(_) | Outcome::Answered(..400)) && id.as_str() != KERNELS;
        (outcome, if is_plain { String::new() } else { self.log.shown() })
    }

    fn alive(&mut self) -> Step<Tree> {
        self.watched.end().map_or_else(|| Ok(self.watched.look()), |end| Err(Outcome::Reached(end)))
    }

    /// Waits for `time`, unless the server dies first.
    fn outlast(&mut self, time: Duration) -> Step<()> {
        let since = Instant::now();
        while self.alive().map(|_| since.elapsed() < time)? {
            self.watched.pause();
        }
        Ok(())
    }

    /// Does something that may block, unless the server dies first.
    fn beside<T: Send + 'static>(&mut self, work: impl FnOnce() -> T + Send + 'static) -> Step<T> {
        let (sender, done) = std::sync::mpsc::channel();
        thread::spawn(move || sender.send(work()));
        loop {
            match done.recv_timeout(Duration::from_millis(50)) {
                Ok(result) => return Ok(result),
                // An answer that was given before the death still counts.
                Err(_) => {
                    if let Err(end) = self.alive() {
                        return done.recv_timeout(DEATH_DELAY).or(Err(end));
                    }
                }
            }
        }
    }

    fn wait_until_ready(&mut self) -> Step<Outcome> {
        let limit = self.server.time_limit(self.plan.timeout);
        loop {
            let left = limit.saturating_sub(self.watched.started.elapsed());
            match self.try_ready(left.clamp(Duration::from_secs(1), TRY_LIMIT))? {
                Ok(how) => {
                    return Ok(Outcome::Worked(format!(
                        "{how} after {:.1} s",
                        self.watched.started.elapsed().as_secs_f64()
                    )));
                }
                Err(why) if self.watched.started.elapsed() >= limit => {
                    return Err(Outcome::Failed(format!("it was not ready in {} s: {why}", limit.as_secs_f64())));
                }
                Err(_) => (0..4).for_each(|_| self.watched.pause()),
            }
        }
    }

    /// How it shows that it is ready, or else why it is not.
    fn try_ready(&mut self, limit: Duration) -> Step<Result<String, String>> {
        let tree = self.alive()?;
        let by_health_check =
            self.server.ready.is_none() && self.server.run.is_none() && !self.image.health_check.is_empty();
        let listeners = tree.ports();
        let mut ports: Vec<_> = listeners.iter().map(|it| it.port).collect();
        let main = tree.program().and_then(|it| tree.port_of(it));
        ports.sort_by_key(|port| (!self.image.ports.contains(port), main != Some(*port), *port));
        ports.dedup();
        let open = ports.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        ports.retain(|port| self.port.is_none_or(|own| own == *port));
        let is_open = |it: &String| it.parse().is_ok_and(|it| TcpStream::connect_timeout(&it, limit).is_ok());
        let address_of =
            |port: &u16| listeners.iter().filter(|it| it.port == *port).flat_map(http::addresses).find(is_open);
        let addresses: Vec<_> = ports.iter().filter_map(address_of).collect();
        self.address = addresses.first().cloned();
        if addresses.is_empty() && !(by_health_check && self.server.requests.is_empty()) {
            let others = if open.is_empty() { open } else { format!("; it listens on {open}") };
            return Ok(Err(self
                .port
                .map_or("it opened no port".to_owned(), |it| format!("port {it} did not open{others}"))));
        }
        if let Some(path) = self.server.ready.clone() {
            // Of several ports, some may speak no HTTP and never answer.
            let limit = if addresses.len() > 1 { limit.min(GUESS_LIMIT) } else { limit };
            let mut refusals = Vec::new();
            for address in addresses {
                let (to, request) = (address.clone(), Request { path: path.clone(), ..Request::default() });
                match self.beside(move || http::send(&to, &request, limit))? {
                    Ok((status @ 200..300, _)) => {
                        self.address = Some(address);
                        return Ok(Ok(format!("GET {path} gave {status}")));
                    }
                    Ok((status, _)) => refusals.insert(0, format!("GET {path} gave {status}")),
                    Err(why) => refusals.push(why),
                }
            }
            return Ok(Err(refusals.swap_remove(0)));
        }
        if by_health_check {
            return self.try_health_check(limit);
        }
        self.try_accepting(limit)
    }

    /// A port can open long before the program has loaded, as gunicorn's does. Its warm-up must not count as an answer's.
    fn try_accepting(&mut self, limit: Duration) -> Step<Result<String, String>> {
        let (address, since) = (self.address.clone().unwrap_or_default(), Instant::now());
        while tree::listeners().iter().any(|it| it.has_backlog && address.ends_with(&format!(":{}", it.port))) {
            if self.alive().map(|_| since.elapsed() > limit)? {
                return Ok(Err(format!("it opened {address}, and accepted no connection")));
            }
            self.watched.pause();
        }
        Ok(Ok(format!("it was listening on {address}")))
    }

    fn try_health_check(&mut self, limit: Duration) -> Step<Result<String, String>> {
        let mut command = shipped::command(&self.image.health_check);
        let cannot = |why: String| {
            let fix = "Install what the HEALTHCHECK runs, or name a path in `serve.ready`.";
            finding(Severity::Fail, FaultKind::NotReady, format!("the HEALTHCHECK cannot run: {why}"), Some(fix))
        };
        command.envs(&self.server.env).stdin(std::process::Stdio::null());
        let mut check =
            Process::spawn(&mut command).map_err(|it| cannot(format!("{}: {it}", self.image.health_check[0])))?;
        let (code, printed) = (check.wait(limit).and_then(|it| it.code()), check.take_output());
        let last = printed.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("no output");
        match code {
            Some(0) => Ok(Ok("the HEALTHCHECK passed".to_owned())),
            Some(126 | 127) => Err(cannot(last.to_owned())),
            _ => Ok(Err(format!("the HEALTHCHECK failed ({last})"))),
        }
    }

    fn ask(&mut self, request: &Request) -> Step<Outcome> {
        let limit = request.timeout.unwrap_or(self.server.time_limit(self.plan.timeout));
        let (address, sent) = (self.address.clone().unwrap_or_default(), request.clone());
        let answer = self.counted(|it| it.beside(move || http::send(&address, &sent, limit)))?;
        let (status, body) = match answer {
            Ok(answer) => answer,
            Err(why) => return self.outlast(DEATH_DELAY).map(|()| Outcome::Failed(why)),
        };
        Sender { id: &request.id(), emit: &|event| self.events.emit(&event) }.bytes(&Role::Answer, &body);
        Ok(Outcome::Answered(status))
    }

    fn stay_up(&mut self) -> Step<Outcome> {
        let time = self.server.stays_up.unwrap_or_default();
        self.outlast(time)?;
        // A wrapper can outlive the server that it started.
        Ok(match self.try_ready(TRY_LIMIT)? {
            Ok(_) => Outcome::Worked(format!("it was still ready after {} s", time.as_secs_f64())),
            Err(why) => Outcome::Failed(format!("it was no longer ready after {} s: {why}", time.as_secs_f64())),
        })
    }

    fn stop(&mut self) -> Step<Outcome> {
        let (name, signal) = stop_signal(self.image.stop_signal.as_deref());
        let unclean = |message: String, fix| finding(Severity::Warn, FaultKind::Unknown, message, Some(fix));
        // As a container's first process it would not get a signal that it has no handler for.
        let first = self.alive()?.foreground().first().is_none_or(|it| it.heeds(signal));
        if !first && self.plan.image.is_some() {
            self.watched.kill();
            let message =
                format!("its first process has no handler for {name}, so `docker stop` would have to kill it");
            return Ok(unclean(
                message,
                "Start the server with `exec`, handle the signal, or put tini in front of it.",
            ));
        }
        let since = Instant::now();
        if !os::signal(self.watched.id(), signal) {
            return Ok(Outcome::unsupported("it runs as a user whom the probe may not signal"));
        }
        let end = self.outlast(STOP_TIMEOUT).err();
        self.watched.kill();
        Ok(match end {
            Some(Outcome::Reached(State::Exited(code))) if code != 0 && code != 128 + signal => {
                unclean(format!("it exited with {code} on {name}"), "See its log for what failed as it stopped.")
            }
            Some(Outcome::Reached(State::Killed(how))) if how != format!("signal {signal}") => {
                unclean(format!("it died with {how} on {name}"), "See its log for what failed as it stopped.")
            }
            Some(_) => Outcome::Worked(format!("it stopped {:.1} s after {name}", since.elapsed().as_secs_f64())),
            None => unclean(
                format!("it was still running {} s after {name}", STOP_TIMEOUT.as_secs()),
                "Have it exit on the signal, and have any script in front of it use `exec`.",
            ),
        })
    }

    fn send_log(&self) -> Outcome {
        let sender = Sender { id: &CheckId::new(LOG), emit: &|event| self.events.emit(&event) };
        sender.bytes(&Role::Log, self.log.wait_for_end().all_kept().as_bytes());
        if !self.log.is_whole() {
            sender.not_sent(Role::Log, format!("only its first and last {} MiB were searched", LOG_BYTES >> 20));
        }
        Outcome::Worked("its log has nothing that is forbidden".to_owned())
    }
}

/// The image's STOPSIGNAL, which is a name or a number.
fn stop_signal(given: Option<&str>) -> (&'static str, i32) {
    let known = [
        ("SIGTERM", libc::SIGTERM),
        ("SIGINT", libc::SIGINT),
        ("SIGQUIT", libc::SIGQUIT),
        ("SIGHUP", libc::SIGHUP),
        ("SIGUSR1", libc::SIGUSR1),
        ("SIGUSR2", libc::SIGUSR2),
        ("SIGWINCH", libc::SIGWINCH),
    ];
    let given = given.unwrap_or_default().to_uppercase();
    known
        .into_iter()
        .find(|(name, number)| [*name, &name[3..], &number.to_string()].contains(&&*given))
        .unwrap_or(known[0])
}
