//! Progress events from a run. `index` is the cell's place in the run.

use super::results::CellResult;

#[derive(Debug, Clone, Copy)]
pub enum Progress<'a> {
    Started {
        index: usize,
        id: &'a str,
    },
    /// Work before the checks, such as a pull.
    Preparing {
        index: usize,
        step: &'a str,
    },
    Checking {
        index: usize,
        done: usize,
        total: usize,
    },
    /// Its first attempt did not show whether the image is at fault.
    Retrying {
        index: usize,
        why: &'a str,
    },
    Finished {
        index: usize,
        result: &'a CellResult,
    },
}
