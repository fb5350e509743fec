//! Decides whether large work fits on the GPU.

use crate::model::device::GPU_BYTES_PER_WORKER;
use crate::model::protocol::{Outcome, Skip};
use crate::probe::bindings::Error;
use crate::probe::bindings::driver::{Buffer, Gpu};
use crate::probe::context::Checked;

/// Even the smallest case leaves this much for the kernels that libraries load at first use.
const LEAST_RESERVE: u64 = 256 << 20;

fn is_out_of_memory(error: &Error) -> bool {
    ["CUDA_ERROR_OUT_OF_MEMORY", "ALLOC_FAILED", "DEVICE_ALLOCATION_FAILED"]
        .iter()
        .any(|it| error.to_string().contains(it))
}

/// What was free before the work began, and what the work needs.
#[derive(Clone, Copy)]
pub struct Memory {
    pub free: u64,
    pub total: u64,
    pub tensors: u64,
    /// How many other cells share the GPU.
    pub neighbours: u64,
}

impl Memory {
    /// What is left for others: room for this cell's workers that have yet to start, and for one of each neighbour's, or
    /// less beside small work.
    fn reserve(self, needed: u64) -> u64 {
        needed.clamp(LEAST_RESERVE, GPU_BYTES_PER_WORKER * (2 + self.neighbours))
    }

    pub fn room_for(self, workspace: usize) -> Checked<()> {
        let needed = self.tensors + workspace as u64;
        if needed + self.reserve(needed) <= self.free { Ok(()) } else { Err(self.lacking(workspace)) }
    }

    /// Another program may have taken the memory since it was measured.
    pub fn take(self, gpu: Gpu, bytes: usize) -> Checked<Buffer> {
        gpu.allocate(bytes).map_err(|error| if is_out_of_memory(&error) { self.lacking(0) } else { error.into() })
    }

    /// A library that cannot allocate while the GPU has room is at fault itself.
    pub fn explains(gpu: Gpu, error: &Error) -> bool {
        is_out_of_memory(error) && gpu.memory().is_ok_and(|[free, _]| free < GPU_BYTES_PER_WORKER)
    }

    pub fn lacking(self, workspace: usize) -> Outcome {
        let needed = self.tensors + workspace as u64;
        let could_fit = needed + Self { neighbours: 0, ..self }.reserve(needed) <= self.total;
        let [needed, reserve, free] = [needed, self.reserve(needed), self.free].map(|bytes| bytes >> 20);
        let why = format!(
            "too little GPU memory: it needs {needed} MiB, leaves {reserve} MiB to other work, and found {free} MiB free"
        );
        Outcome::Skipped(if could_fit { Skip::NoMemory(why) } else { Skip::Unsupported(why) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_fits_only_if_it_leaves_room_for_the_other_cells() {
        let fits = |free_mib: u64, tensors_mib: u64, workspace_mib: usize, neighbours| {
            Memory { free: free_mib << 20, total: 0, tensors: tensors_mib << 20, neighbours }
                .room_for(workspace_mib << 20)
                .is_ok()
        };
        assert!(fits(8700, 4500, 0, 0) && !fits(8000, 4500, 0, 0));
        assert!(!fits(8700, 4500, 4500, 0) && !fits(8700, 4500, 0, 1));
        assert!(fits(400, 100, 0, 7) && !fits(300, 100, 0, 0));
    }
}
