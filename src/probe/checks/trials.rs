//! Computes the trials of GEMMs and convolutions on other threads, ahead of their checks.
//!
//! A reference takes longer than the GPU's work, and a worker has time to spare while it waits for the driver.

use std::collections::HashMap;
use std::thread::{self, JoinHandle};

use crate::model::check_id::CheckId;
use crate::probe::oracle::{self, Inputs, Pattern, Trial};
use crate::probe::task::Task;

#[derive(Default)]
pub struct Trials(HashMap<CheckId, Vec<JoinHandle<Trial>>>);

impl Trials {
    /// Starts on the trials of these checks, and gives up those of any other.
    pub fn expect(&mut self, coming: &[(CheckId, Task)]) {
        self.0.retain(|id, _| coming.iter().any(|(other, _)| other == id));
        for (id, task) in coming {
            self.0.entry(id.clone()).or_insert_with(|| start(id, task));
        }
    }

    /// One for each of the case's patterns.
    pub fn take(&mut self, id: &CheckId, task: &Task) -> Vec<Trial> {
        let threads = self.0.remove(id).unwrap_or_else(|| start(id, task));
        threads.into_iter().map(|it| it.join().expect("a panic ends the probe")).collect()
    }
}

fn start(id: &CheckId, task: &Task) -> Vec<JoinHandle<Trial>> {
    match *task {
        Task::Gemm(case) => {
            let inputs = oracle::gemm::patterns(&case).iter().map(|pattern| Inputs::new(id, case.dtype, *pattern));
            inputs.map(|mut inputs| thread::spawn(move || oracle::gemm::trial(&case, &mut inputs))).collect()
        }
        Task::Conv(case) => {
            let inputs = Pattern::for_partial_sums(case.dtype).iter().map(|it| Inputs::new(id, case.dtype, *it));
            let trial = move |mut inputs| oracle::conv::trial(&case.shape, case.direction, case.layout, &mut inputs);
            inputs.map(|inputs| thread::spawn(move || trial(inputs))).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::catalog::conv;

    #[test]
    fn a_check_gets_its_own_trials_whatever_was_expected() {
        let checks: Vec<_> = conv::cases().take(3).map(|(id, case)| (id, Task::Conv(case))).collect();
        let values = |trials: &mut Trials, (id, task): &(CheckId, Task)| {
            trials.take(id, task).into_iter().map(|it| it.reference.values).collect::<Vec<_>>()
        };
        let mut ahead = Trials::default();
        ahead.expect(&checks[..2]);
        ahead.expect(&checks[1..]);
        assert_eq!(ahead.0.len(), 2);
        for check in checks.iter().rev() {
            assert!(values(&mut ahead, check) == values(&mut Trials::default(), check));
        }
    }
}
