//! Where jobs post their results, wait for the ones that they need, and take turns on the GPU.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};

use crate::model::check_id::CheckId;
use crate::model::device::Device;
use crate::model::protocol::{Concurrency, Outcome, Skip};

/// What one process may take of the GPU: a context and, before CUDA 12, all the kernels of each library that it loads.
const BYTES_A_SEAT: u64 = 2 << 30;

#[derive(Default)]
pub struct Board {
    /// For each finished check, why those that need it cannot run, if they cannot.
    finished: Mutex<HashMap<CheckId, Option<Skip>>>,
    changed: Condvar,
    device: OnceLock<Device>,
    seated: Mutex<u64>,
    vacated: Condvar,
    company: Concurrency,
    /// How many processes may want a seat.
    lanes: u64,
}

/// The right to have a process on the GPU.
pub struct Seat<'a>(&'a Board);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        *self.0.seated.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        self.0.vacated.notify_one();
    }
}

impl Board {
    pub fn new(company: Concurrency, lanes: u64) -> Self {
        Self { company, lanes, ..Self::default() }
    }

    pub fn has_all(&self, ids: &[CheckId]) -> bool {
        let finished = self.finished.lock().unwrap_or_else(PoisonError::into_inner);
        ids.iter().all(|id| finished.contains_key(id))
    }

    pub fn post(&self, id: &CheckId, outcome: &Outcome) {
        let obstacle = match outcome {
            // Passed on, so that a blocked check names the first cause.
            Outcome::Skipped(skip) => Some(skip.clone()),
            _ => (!outcome.succeeded()).then(|| Skip::Blocked(id.clone())),
        };
        self.finished.lock().unwrap_or_else(PoisonError::into_inner).insert(id.clone(), obstacle);
        self.changed.notify_all();
    }

    /// Waits for each of `needs` in turn, up to the first that did not succeed.
    pub fn wait_for(&self, needs: &[CheckId]) -> Option<Skip> {
        needs.iter().find_map(|need| {
            let finished = self.finished.lock().unwrap_or_else(PoisonError::into_inner);
            self.changed.wait_while(finished, |it| !it.contains_key(need)).unwrap_or_else(PoisonError::into_inner)[need]
                .clone()
        })
    }

    /// Waits for room, so that the checks do not starve each other and get the image blamed for it.
    pub fn take_seat(&self) -> Seat<'_> {
        let seats = self.seats();
        let seated = self.seated.lock().unwrap_or_else(PoisonError::into_inner);
        *self.vacated.wait_while(seated, |seated| *seated >= seats).unwrap_or_else(PoisonError::into_inner) += 1;
        Seat(self)
    }

    pub fn has_a_seat_for_all(&self) -> bool {
        self.seats() >= self.lanes
    }

    fn seats(&self) -> u64 {
        let Some(device) = self.device.get() else { return u64::MAX };
        let bytes = device.free_bytes.min(device.total_bytes / (self.company.on_gpu as u64 + 1));
        if device.exclusive { 1 } else { (bytes / BYTES_A_SEAT).max(1) }
    }

    pub fn set_device(&self, device: Device) {
        self.device.get_or_init(|| device);
    }

    pub fn device(&self) -> Option<Device> {
        self.device.get().cloned()
    }
}
