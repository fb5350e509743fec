//! What the driver says on standard input: that it is still there, and when a check's turn on the GPU has come.

use std::io::{self, BufRead, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::events::Events;
use crate::model::check_id::CheckId;
use crate::model::protocol::Event;
use crate::probe::process;

pub struct Input {
    greeted: Arc<AtomicBool>,
    /// Locked for the length of a turn, so that this cell's checks take turns too.
    go_ahead: Mutex<Receiver<()>>,
}

impl Input {
    /// The driver writes a byte and holds the input open. An entrypoint may have closed it, so its end ends the probe
    /// only after that byte.
    pub fn listen() -> Self {
        let (greeted, (sender, go_ahead)) = (Arc::new(AtomicBool::new(false)), sync_channel(1));
        let input = Self { greeted: greeted.clone(), go_ahead: Mutex::new(go_ahead) };
        thread::spawn(move || {
            let mut stdin = io::stdin().lock();
            if stdin.read_exact(&mut [0]).is_ok() {
                greeted.store(true, Ordering::Relaxed);
                while let Ok(length @ 1..) = stdin.fill_buf().map(<[u8]>::len) {
                    stdin.consume(length);
                    let _ = sender.try_send(());
                }
                process::abandon_all();
            }
        });
        input
    }

    /// Turns only save time. So `work` goes ahead without one after `patience`, or if the driver cannot be heard.
    pub fn in_turn<T>(&self, id: &CheckId, events: &Events, patience: Duration, work: impl FnOnce() -> T) -> T {
        let go_ahead = self.go_ahead.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.greeted.load(Ordering::Relaxed) {
            return work();
        }
        let _late_for_the_last_turn = go_ahead.try_recv();
        events.emit(&Event::Turn(Some(id.clone())));
        let _ = go_ahead.recv_timeout(patience);
        let done = work();
        events.emit(&Event::Turn(None));
        done
    }
}
