//! How much a matrix may ask for. `docs/matrix.md` lists these.

use std::cell::Cell;

use super::error::{Place, Result};

pub const FILE_BYTES: usize = 1 << 20;
pub const DEPTH: usize = 32;
/// Keys and values in one file, with its aliases expanded.
pub const NODES: usize = 250_000;
/// Text in one file, with its aliases expanded.
pub const EXPANDED_BYTES: usize = 8 << 20;
/// The product of the axes, plus the cells that `include` adds.
pub const CELLS: usize = 20_000;
pub const TEMPLATE_BYTES: usize = 16 << 10;
/// One `{{ }}` or `{% %}`. The template compiler recurses once for each operator in it.
pub const TAG_BYTES: usize = 500;
pub const TEMPLATE_STEPS: u64 = 50_000;
pub const RENDERED_BYTES: usize = 64 << 10;
const TOTAL_STEPS: usize = 4_000_000;
const TOTAL_BYTES: usize = 100 << 20;

/// About how many bytes a value takes in a cell, apart from its text.
pub const VALUE_OVERHEAD: usize = 128;

/// Counts the work and memory of all cells together, since amounts within the other limits still multiply.
#[derive(Debug, Default)]
pub struct Budget {
    steps: Cell<usize>,
    bytes: Cell<usize>,
}

impl Budget {
    /// A step is one comparison, or one instruction of a template.
    pub fn add_steps(&self, steps: usize, place: Place) -> Result<()> {
        self.steps.update(|total| total.saturating_add(steps));
        if self.steps.get() > TOTAL_STEPS {
            return Err(place.problem(format!("the matrix takes more than {TOTAL_STEPS} steps to expand; split it")));
        }
        Ok(())
    }

    pub fn add_bytes(&self, bytes: usize, place: Place) -> Result<()> {
        self.bytes.update(|total| total.saturating_add(bytes));
        if self.bytes.get() > TOTAL_BYTES {
            return Err(place.problem(format!("the cells take more than {} MiB; split the matrix", TOTAL_BYTES >> 20)));
        }
        Ok(())
    }
}
