//! What the driver says on standard input: that it is still there, and when a check's turn on the GPU has come.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::events::Events;
use crate::model::check_id::CheckId;
use crate::model::protocol::Event;
use crate::probe::process;

/// The driver greets the probe once the engine has said that it started it, which a busy engine says late.
const GREETING_PATIENCE: Duration = Duration::from_secs(5);

/// Locked for the length of a turn, so that this cell's checks take turns too.
pub struct Input(Mutex<State>);

struct State {
    /// The greeting, and then each go-ahead.
    nudges: Receiver<()>,
    greeted: Option<bool>,
    /// How much longer the cell will wait for others.
    patience: Duration,
}

impl Input {
    /// The driver writes a byte and holds the input open. An entrypoint may have closed it, so its end ends the probe
    /// only after that byte.
    pub fn listen(patience: Duration) -> Self {
        let (sender, nudges) = sync_channel(1);
        thread::spawn(move || {
            let mut stdin = io::stdin().lock();
            if stdin.read_exact(&mut [0]).is_ok() {
                let _ = sender.try_send(());
                while let Ok(length @ 1..) = stdin.fill_buf().map(<[u8]>::len) {
                    stdin.consume(length);
                    let _ = sender.try_send(());
                }
                process::abandon_all();
            }
        });
        Self(Mutex::new(State { nudges, greeted: None, patience }))
    }

    /// Turns only save time. So `work` goes ahead without one when patience is spent, or the driver cannot be heard.
    pub fn in_turn<T>(&self, id: &CheckId, events: &Events, work: impl FnOnce() -> T) -> T {
        let State { nudges, greeted, patience } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !*greeted.get_or_insert_with(|| nudges.recv_timeout(GREETING_PATIENCE).is_ok()) {
            return work();
        }
        let asked = Instant::now();
        events.emit(&Event::GpuLock(Some(id.clone())));
        let _ = nudges.recv_timeout(*patience);
        *patience = patience.saturating_sub(asked.elapsed());
        let done = work();
        events.emit(&Event::GpuLock(None));
        done
    }
}
