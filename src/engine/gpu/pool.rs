//! Allots GPUs to cells, in the order in which they ask, as there is room.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use tracing::debug;

use crate::model::device::Device;

/// The free memory of a GPU that a cell counts on: four processes, each with a context and its libraries' kernels.
const GPU_BYTES_PER_CELL: u64 = 8 << 30;

/// How many other cells may run beside a cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// Any: the user has said how many cells run at once.
    Anywhere,
    /// As many as the GPU has memory for. Until a cell has measured that, none.
    Share,
    /// None on its GPUs.
    WholeGpus,
    /// None at all.
    Alone,
}

#[derive(Default)]
struct Gpu {
    cells: usize,
    /// How many cells fit.
    room: Option<usize>,
    reserved: bool,
    lock: Arc<Mutex<()>>,
}

#[derive(Default)]
struct State {
    gpus: HashMap<String, Gpu>,
    running: usize,
    admitted: u64,
    reserved: bool,
}

impl State {
    /// Up to `count` of `candidates`, the least busy first. `None` if the cell must wait.
    fn choose(&self, candidates: &[String], count: usize, claim: Claim) -> Option<Vec<String>> {
        if self.reserved || (claim == Claim::Alone && self.running > 0) {
            return None;
        }
        let has_room = |gpu: &Gpu| match claim {
            _ if gpu.reserved => false,
            Claim::Anywhere => true,
            Claim::Share => gpu.cells < gpu.room.unwrap_or(1),
            Claim::WholeGpus | Claim::Alone => gpu.cells == 0,
        };
        let mut ids: Vec<_> = candidates.iter().filter(|id| self.gpus.get(*id).is_none_or(has_room)).cloned().collect();
        ids.sort_by_key(|id| self.gpus.get(id).map_or(0, |gpu| gpu.cells));
        ids.truncate(count);
        (ids.len() == count.min(candidates.len())).then_some(ids)
    }
}

#[derive(Default)]
pub struct Pool {
    /// Held by the cell at the head of the queue, so that one that needs much is not passed over for ever.
    queue: Mutex<()>,
    state: watch::Sender<State>,
}

impl Pool {
    pub async fn admit(&self, candidates: &[String], count: usize, claim: Claim) -> Lease {
        debug!(?candidates, count, ?claim, "waiting for a GPU");
        let _head = self.queue.lock().await;
        let mut changes = self.state.subscribe();
        let ids = loop {
            if let Some(ids) = changes.borrow_and_update().choose(candidates, count, claim) {
                break ids;
            }
            let _ = changes.changed().await;
        };
        let mut alone_since = None;
        self.state.send_modify(|state| {
            state.admitted += 1;
            alone_since = (state.running == 0).then_some(state.admitted);
            state.running += 1;
            state.reserved = claim == Claim::Alone;
            for id in &ids {
                let gpu = state.gpus.entry(id.clone()).or_default();
                gpu.cells += 1;
                gpu.reserved = claim == Claim::WholeGpus;
            }
        });
        debug!(?ids, "allotted GPUs");
        Lease { state: self.state.clone(), ids, alone_since }
    }
}

/// A cell's GPUs, until it is dropped.
pub struct Lease {
    state: watch::Sender<State>,
    pub ids: Vec<String>,
    /// Its number among those admitted, if nobody else was running then.
    alone_since: Option<u64>,
}

impl Lease {
    /// Whether another cell has run at any time during the lease.
    pub fn had_neighbours(&self) -> bool {
        self.alone_since != Some(self.state.borrow().admitted)
    }

    /// How many cells fit on its first GPU, if that is known.
    pub fn room(&self) -> Option<usize> {
        self.state.borrow().gpus.get(self.ids.first()?)?.room
    }

    /// The lock of its first GPU.
    pub fn lock(&self) -> Arc<Mutex<()>> {
        self.ids.first().map(|id| self.state.borrow().gpus[id].lock.clone()).unwrap_or_default()
    }

    /// Only a GPU's first measurement counts, since later ones include the run's own cells.
    pub fn measured(&self, device: &Device) {
        let Some(id) = self.ids.first().filter(|_| self.room().is_none()) else { return };
        let room = if device.exclusive { 1 } else { (device.free_bytes / GPU_BYTES_PER_CELL).max(1) as usize };
        self.state.send_modify(|state| state.gpus.entry(id.clone()).or_default().room = Some(room));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.state.send_modify(|state| {
            state.running -= 1;
            state.reserved = false;
            for id in self.ids.drain(..) {
                let gpu = state.gpus.entry(id).or_default();
                gpu.cells -= 1;
                gpu.reserved = false;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::model::device::ComputeCapability;
    use crate::model::version::Version;

    fn admit(pool: &Pool, gpus: &[&str], count: usize, claim: Claim) -> Option<Lease> {
        pool.admit(&gpus.iter().map(ToString::to_string).collect::<Vec<_>>(), count, claim).now_or_never()
    }

    fn device(free_gib: u64, exclusive: bool) -> Device {
        Device {
            name: String::new(),
            capability: ComputeCapability::new(7, 5),
            driver: None,
            driver_cuda: Version::new(&[13]),
            free_bytes: free_gib << 30,
            total_bytes: 80 << 30,
            visible: 1,
            exclusive,
        }
    }

    #[test]
    fn a_cell_gets_the_least_busy_gpu() {
        let pool = Pool::default();
        let lease = || admit(&pool, &["0", "1"], 1, Claim::Anywhere).unwrap();
        let (first, second) = (lease(), lease());
        assert_eq!([&first.ids[0], &second.ids[0]], ["0", "1"]);
        drop(second);
        assert_eq!(lease().ids, ["1"]);
    }

    #[test]
    fn a_gpu_takes_one_cell_until_it_is_measured_and_then_as_many_as_fit() {
        for (device, room) in
            [(device(14, false), 1), (device(2, false), 1), (device(78, false), 9), (device(78, true), 1)]
        {
            let pool = Pool::default();
            let share = || admit(&pool, &["0"], 1, Claim::Share);
            let first = share().unwrap();
            assert!(share().is_none());
            first.measured(&device);
            assert_eq!(std::iter::from_fn(share).collect::<Vec<_>>().len() + 1, room);
        }
    }

    #[test]
    fn whole_gpus_are_waited_for_and_then_kept() {
        let pool = Pool::default();
        let other = admit(&pool, &["0", "1"], 1, Claim::Share).unwrap();
        other.measured(&device(78, false));
        assert!(admit(&pool, &["0", "1"], 2, Claim::WholeGpus).is_none());
        drop(other);
        let both = admit(&pool, &["0", "1"], 3, Claim::WholeGpus).unwrap();
        assert_eq!(both.ids, ["0", "1"]);
        assert!(admit(&pool, &["0", "1"], 1, Claim::Share).is_none());
        assert!(admit(&pool, &[], 1, Claim::Share).is_some());
    }

    #[test]
    fn a_cell_that_waits_to_be_alone_is_not_passed_over() {
        let pool = Pool::default();
        let other = || admit(&pool, &[], 1, Claim::Anywhere);
        let (running, mut waiting) = (other(), Box::pin(pool.admit(&[], 1, Claim::Alone)));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(other().is_none());
        drop(running);
        let alone = waiting.now_or_never().unwrap();
        assert!(other().is_none() && !alone.had_neighbours());
    }

    #[test]
    fn a_neighbour_counts_even_if_it_has_left() {
        let pool = Pool::default();
        let first = admit(&pool, &[], 1, Claim::Share).unwrap();
        assert!(!first.had_neighbours());
        assert!(admit(&pool, &[], 1, Claim::Share).unwrap().had_neighbours());
        assert!(first.had_neighbours());
    }
}
