//! How many cells run at once, and where each one does.

use std::sync::atomic::Ordering;

use super::Runner;
use super::pool::{Claim, Lease};
use crate::engine::{Engine, GpuRequest, Machine};
use crate::model::cell::{Base, Cell, GpuChoice};
use crate::model::protocol::Concurrency;
use crate::provision::image::Retention;

const CORES_A_CELL: usize = 2;
/// A cell with three frameworks has a dozen processes, each with its libraries loaded.
const MEMORY_A_CELL: u64 = 6 << 30;
/// The pool's name for whichever GPU the engine gives unasked.
const INHERITED: &str = "inherited";

/// The pool's names for the GPUs that a cell may run on.
pub fn candidates(choice: &GpuChoice, engine: &dyn Engine) -> Vec<String> {
    match choice {
        GpuChoice::All | GpuChoice::Auto => engine.gpus(),
        GpuChoice::These(ids) => ids.clone(),
        GpuChoice::Inherit => vec![INHERITED.to_owned()],
        GpuChoice::None => Vec::new(),
    }
}

pub fn request(ids: &[String]) -> GpuRequest<'_> {
    match ids {
        [] => GpuRequest::None,
        [only] if only == INHERITED => GpuRequest::Inherit,
        ids => GpuRequest::These(ids),
    }
}

fn default_jobs(machine: Machine, gpus: usize, retention: Retention) -> usize {
    let afforded = (machine.cores / CORES_A_CELL).min((machine.memory_bytes / MEMORY_A_CELL) as usize);
    // Each running cell holds an image, and whoever prunes is short of disk.
    if retention == Retention::Prune { gpus } else { afforded.max(gpus) }
}

impl Runner<'_> {
    pub(super) async fn choose_jobs(&self, cells: &[Cell]) -> usize {
        if let Some(jobs) = self.options.jobs {
            return jobs.get();
        }
        let Some(cell) = cells.iter().find(|cell| cell.gpus != GpuChoice::None) else {
            return Machine::this_one().cores;
        };
        let docker = if cell.base == Base::Host { None } else { self.docker().await.ok() };
        let engine = docker.map_or(&self.local as &dyn Engine, |docker| docker);
        default_jobs(engine.machine(), candidates(&cell.gpus, engine).len(), self.options.retention).max(1)
    }

    /// What a cell asks for at its first try.
    pub(super) fn claim(&self, cell: &Cell) -> Claim {
        match self.options.jobs {
            Some(_) => Claim::Anywhere,
            // Nothing says how much of the GPU a command takes.
            None if cell.commands.iter().any(|command| command.gpus > 0) => Claim::WholeGpus,
            None => Claim::Share,
        }
    }

    /// How many others a cell should expect beside it.
    pub(super) fn company(&self, lease: &Lease<'_>, claim: Claim, gpus: usize) -> Concurrency {
        let at_once = self.jobs.min(self.unfinished.load(Ordering::Relaxed)).max(1);
        let spread = at_once.div_ceil(gpus.max(1));
        let on_gpu = match claim {
            Claim::Alone => return Concurrency::default(),
            Claim::WholeGpus => 1,
            Claim::Share => spread.min(lease.room().unwrap_or(spread)),
            Claim::Anywhere => spread,
        };
        Concurrency { on_machine: at_once - 1, on_gpu: on_gpu - 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_go_by_cores_and_memory_and_leave_no_gpu_idle() {
        let jobs = |cores, gib: u64, gpus, retention| {
            default_jobs(Machine { cores, memory_bytes: gib << 30 }, gpus, retention)
        };
        assert_eq!(jobs(16, 128, 1, Retention::Keep), 8);
        assert_eq!(jobs(4, 28, 1, Retention::Keep), 2);
        assert_eq!(jobs(16, 15, 1, Retention::Keep), 2);
        assert_eq!(jobs(4, 16, 4, Retention::Keep), 4);
        assert_eq!(jobs(16, 128, 1, Retention::Prune), 1);
    }
}
