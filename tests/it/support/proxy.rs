//! A socket in front of the local engine, which can hold a request back, answer one itself, stall, or go away.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use tempfile::TempDir;

use super::service::{docker, eventually};

/// The removal of one of a run's own containers. Leftovers are removed by id.
pub const REMOVAL: &str = "DELETE /containers/gpuvet-";

/// A request that is still held when this is dropped never reaches the engine.
pub struct Proxy {
    folder: TempDir,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    stalled: bool,
    dropped: bool,
    /// The first line of each. The client makes one request a connection.
    requests: Vec<String>,
    hold: Option<Hold>,
    /// A part of a request's first line, and the response to give in the engine's place.
    answers: Vec<(&'static str, String)>,
    /// All of the engine's answers that have been passed on.
    relayed: Vec<u8>,
    sockets: Vec<UnixStream>,
}

struct Hold {
    part: &'static str,
    nth: usize,
    /// Its place in `requests`, once it has come.
    caught: Option<usize>,
}

impl Proxy {
    pub fn start() -> Self {
        let host = docker(&["context", "inspect", "-f", "{{.Endpoints.docker.Host}}"]);
        let engine = host.strip_prefix("unix://").expect("the engine is on a socket").to_owned();
        let proxy = Self { folder: TempDir::new().unwrap(), shared: Arc::default() };
        let (listener, shared) = (UnixListener::bind(proxy.folder.path().join("up")).unwrap(), proxy.shared.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.state().dropped) {
                let (shared, engine) = (shared.clone(), engine.clone());
                thread::spawn(move || shared.serve(&client, &engine));
            }
        });
        proxy
    }

    /// For `DOCKER_HOST`.
    pub fn address(&self) -> String {
        format!("unix://{}/up", self.folder.path().display())
    }

    /// Holds back the `nth` request, from 1, that has `part` in its first line. A repeat does not count. Any that was
    /// held goes on.
    pub fn hold(&self, part: &'static str, nth: usize) {
        self.change(|state| state.hold = Some(Hold { part, nth, caught: None }));
    }

    /// Answers the next request that has `part` in its first line, in the engine's place.
    pub fn answer(&self, part: &'static str, status: u16, body: &serde_json::Value) {
        let body = body.to_string();
        let head = format!("HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
        self.change(|state| state.answers.push((part, head + &body)));
    }

    /// Waits for that request, and gives its first line.
    pub fn held(&self) -> String {
        let caught = || self.shared.state().hold.as_ref().unwrap().caught;
        eventually("the request to hold", || caught().is_some());
        let place = caught().unwrap();
        self.shared.state().requests[place].clone()
    }

    /// Waits until the engine's answers have brought `text` that many times.
    pub fn relayed(&self, text: &str, times: usize) {
        eventually(text, || memchr::memmem::find_iter(&self.shared.state().relayed, text).count() >= times);
    }

    /// Takes connections, and passes nothing on.
    pub fn stall(&self) {
        self.change(|state| state.stalled = true);
    }

    /// Ends a hold or a stall.
    pub fn release(&self) {
        self.change(|state| (state.hold, state.stalled) = (None, false));
    }

    /// Cuts every connection, and takes no more.
    pub fn go_away(&self) {
        fs::rename(self.folder.path().join("up"), self.folder.path().join("down")).unwrap();
        self.change(State::cut);
    }

    pub fn come_back(&self) {
        fs::rename(self.folder.path().join("down"), self.folder.path().join("up")).unwrap();
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state());
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.change(|state| state.dropped = true);
        self.change(State::cut);
        // This wakes the listener.
        let _ = ["up", "down"].map(|name| UnixStream::connect(self.folder.path().join(name)));
    }
}

impl State {
    fn cut(&mut self) {
        self.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// Gives its place.
    fn record(&mut self, request: &str) -> usize {
        let is_new = !self.requests.iter().any(|it| it == request);
        self.requests.push(request.to_owned());
        let place = self.requests.len() - 1;
        if let Some(hold) = self.hold.as_mut().filter(|hold| is_new && request.contains(hold.part))
            && self.requests.iter().filter(|it| it.contains(hold.part)).collect::<HashSet<_>>().len() == hold.nth
        {
            hold.caught = Some(place);
        }
        place
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Nothing, if the proxy is dropped first.
    fn wait_while(&self, blocked: impl Fn(&State) -> bool) -> Option<MutexGuard<'_, State>> {
        Some(self.changed.wait_while(self.state(), |it| blocked(it) && !it.dropped).unwrap()).filter(|it| !it.dropped)
    }

    fn serve(&self, client: &UnixStream, engine: &str) -> Option<()> {
        self.state().sockets.push(client.try_clone().ok()?);
        let (mut rest, mut line) = (BufReader::new(client), String::new());
        rest.read_line(&mut line).ok()?;
        let place = self.state().record(&line);
        if let Some((_, answer)) = self.state().answers.extract_if(.., |(part, _)| line.contains(*part)).next() {
            return rest.get_mut().write_all(answer.as_bytes()).ok();
        }
        drop(self.wait_while(|it| it.stalled || it.hold.as_ref().is_some_and(|hold| hold.caught == Some(place)))?);
        let engine = UnixStream::connect(engine).unwrap();
        self.state().sockets.push(engine.try_clone().ok()?);
        thread::scope(|scope| {
            scope.spawn(|| self.relay(line.as_bytes().chain(rest), &engine, |_| {}));
            self.relay(&engine, client, |bytes| self.state().relayed.extend(bytes));
        });
        Some(())
    }

    fn relay(&self, mut from: impl Read, mut to: &UnixStream, passed: impl Fn(&[u8])) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length) = from.read(&mut buffer) {
            let goes_on = self.wait_while(|state| state.stalled).is_some();
            if !goes_on || length == 0 || to.write_all(&buffer[..length]).is_err() {
                break;
            }
            passed(&buffer[..length]);
        }
        let _ = to.shutdown(Shutdown::Write);
    }
}
