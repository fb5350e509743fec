//! The checks that have finished, for the checks that wait for them.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::model::check_id::CheckId;
use crate::model::protocol::{Outcome, Skip};

#[derive(Default)]
pub struct Finished {
    /// For each check, the reason to skip those that need it. It is absent if the check succeeded.
    checks: Mutex<HashMap<CheckId, Option<Skip>>>,
    changed: Condvar,
}

impl Finished {
    pub fn add(&self, id: &CheckId, outcome: &Outcome) {
        let skip = match outcome {
            // The reason is passed on, so that a blocked check names the first cause.
            Outcome::Skipped(skip) => Some(skip.clone()),
            _ => (!outcome.succeeded()).then(|| Skip::Blocked(id.clone())),
        };
        self.checks.lock().unwrap_or_else(PoisonError::into_inner).insert(id.clone(), skip);
        self.changed.notify_all();
    }

    pub fn has(&self, id: &CheckId) -> bool {
        self.checks.lock().unwrap_or_else(PoisonError::into_inner).contains_key(id)
    }

    /// Waits for a check to finish. Returns the reason to skip those that need it, if there is one.
    pub fn wait_for(&self, id: &CheckId) -> Option<Skip> {
        let checks = self.checks.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed.wait_while(checks, |it| !it.contains_key(id)).unwrap_or_else(PoisonError::into_inner)[id].clone()
    }
}
