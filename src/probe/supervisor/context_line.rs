//! Has workers make their CUDA contexts one after another.
//!
//! The driver does so anyway. But it interleaves those that ask at once, and then none has its context before the last.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The order only saves time, so a worker that is slow or hangs must not hold up the others.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ContextLine {
    /// For each place, whether it is still held.
    places: Mutex<Vec<bool>>,
    moved: Condvar,
}

/// A place in the line, until this is dropped.
pub struct Place<'a>(&'a ContextLine, usize);

impl ContextLine {
    pub fn join(&self) -> Place<'_> {
        let mut places = self.places();
        places.push(true);
        Place(self, places.len() - 1)
    }

    fn places(&self) -> MutexGuard<'_, Vec<bool>> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place<'_> {
    pub fn wait_until_first(&self) {
        let Self(line, own) = self;
        drop(line.moved.wait_timeout_while(line.places(), LONGEST_WAIT, |places| places[..*own].contains(&true)));
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.places()[self.1] = false;
        self.0.moved.notify_all();
    }
}
