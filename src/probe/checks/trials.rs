//! Computes the trials of GEMMs and convolutions on other threads, ahead of their checks.
//!
//! A reference takes longer than the GPU's work, and a worker has time to spare while it waits for the driver.

use std::collections::HashMap;
use std::thread::{self, JoinHandle};

use crate::model::check_id::CheckId;
use crate::model::device::ComputeCapability;
use crate::model::dtype::Dtype;
use crate::probe::oracle::{self, Inputs, Pattern, Trial};
use crate::probe::task::Task;

#[derive(Default)]
pub struct Trials(HashMap<CheckId, Vec<JoinHandle<Trial>>>);

impl Trials {
    /// Starts on the trials of those of these checks that the GPU can run, and gives up those of any other.
    pub fn expect(&mut self, coming: &[(CheckId, Task)], gpu: Option<ComputeCapability>) {
        self.0.retain(|id, _| coming.iter().any(|(other, _)| other == id));
        let is_lacking = |task| gpu.zip(data(task)).is_some_and(|(gpu, (dtype, _))| dtype.lacking_on(gpu).is_some());
        for (id, task) in coming.iter().filter(|(_, task)| !is_lacking(task)) {
            self.0.entry(id.clone()).or_insert_with(|| start(id, task));
        }
    }

    /// One for each of the case's patterns.
    pub fn take(&mut self, id: &CheckId, task: &Task) -> Vec<Trial> {
        let mut threads = self.0.remove(id).unwrap_or_else(|| start(id, task)).into_iter();
        let one = |inputs| threads.next().and_then(|it| it.join().ok()).unwrap_or_else(|| compute(task, inputs));
        inputs(id, task).into_iter().map(one).collect()
    }
}

/// A thread for each pattern, or for as many as the container allows.
fn start(id: &CheckId, task: &Task) -> Vec<JoinHandle<Trial>> {
    let spawn = |(inputs, task)| thread::Builder::new().spawn(move || compute(&task, inputs)).ok();
    inputs(id, task).into_iter().map(|inputs| (inputs, task.clone())).map_while(spawn).collect()
}

fn data(task: &Task) -> Option<(Dtype, &'static [Pattern])> {
    match task {
        Task::Gemm(case) => Some((case.dtype, oracle::gemm::patterns(case))),
        Task::Conv(case) => Some((case.dtype, Pattern::for_partial_sums(case.dtype))),
        _ => None,
    }
}

fn inputs(id: &CheckId, task: &Task) -> Vec<Inputs> {
    let Some((dtype, patterns)) = data(task) else { return Vec::new() };
    patterns.iter().map(|pattern| Inputs::new(id, dtype, *pattern)).collect()
}

fn compute(task: &Task, mut inputs: Inputs) -> Trial {
    match task {
        Task::Gemm(case) => oracle::gemm::trial(case, &mut inputs),
        Task::Conv(case) => oracle::conv::trial(&case.shape, case.direction, case.layout, &mut inputs),
        _ => unreachable!("no other task has inputs"),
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
        ahead.expect(&checks[..2], None);
        ahead.expect(&checks[1..], None);
        assert_eq!(ahead.0.len(), 2);
        for check in checks.iter().rev() {
            assert!(values(&mut ahead, check) == values(&mut Trials::default(), check));
        }
    }

    #[test]
    fn nothing_is_computed_for_a_dtype_that_the_gpu_lacks() {
        let first_of = |dtype| conv::cases().find(|it| it.1.dtype == dtype).map(|(id, case)| (id, Task::Conv(case)));
        let (checks, mut trials) = ([Dtype::Bf16, Dtype::F16].map(|it| first_of(it).unwrap()), Trials::default());
        trials.expect(&checks, Some(ComputeCapability::new(7, 5)));
        assert_eq!(Vec::from_iter(trials.0.keys()), [&checks[1].0]);
    }
}
