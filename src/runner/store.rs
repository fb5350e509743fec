//! Writes the results folder. Each file is replaced atomically, so a reader never sees half of one.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use crate::model::results::{CellResult, Results};
use crate::model::text::HeadAndTail;
use crate::results::folder::{CELLS, RESULTS, cell_stem, is_own_file, replace, replace_json, result_stem};

/// Gives the name and the text of each report.
pub type Render = fn(&Results) -> Vec<(&'static str, String)>;

/// Rewriting the reports may take up this share of a run's time, which keeps a large run linear.
const REWRITE_SHARE: u32 = 20;
/// How much of either end of a log goes into the cell's result, and so into `report.html`.
const EXCERPT_BYTES: usize = 4096;

pub struct Store {
    folder: PathBuf,
    results: Results,
    render: Render,
    next_rewrite: Instant,
    /// Whether a cell has ended since the last rewrite.
    behind: bool,
    _lock: File,
}

impl Store {
    /// Records every planned cell as not run, so that an earlier run's reports never stand for this one. The
    /// earlier files of the `spared` cells stay until this run replaces them.
    pub fn begin(folder: &Path, planned: Results, spared: &[&str], render: Render) -> io::Result<Self> {
        let _lock = claim(folder)?;
        let mut store = Self {
            folder: folder.to_owned(),
            results: planned,
            render,
            next_rewrite: Instant::now(),
            behind: false,
            _lock,
        };
        store.rewrite().inspect_err(|_| store.remove_reports())?;
        remove_cell_files(folder, spared)?;
        Ok(store)
    }

    pub fn add(&mut self, index: usize, result: CellResult, log: &str) -> io::Result<()> {
        let cell = &mut self.results.cells[index];
        *cell = CellResult { origin: cell.origin.take(), log: excerpt(log), ..result };
        self.behind = true;
        write_cell(&cell_stem(&self.folder, &cell.id), cell, log)
    }

    /// Returns when the reports lack a cell and may be rewritten, which is at once after `hurry` has been cancelled.
    pub async fn rewrite_is_due(&self, hurry: &CancellationToken) {
        match self.behind {
            true => _ = hurry.run_until_cancelled(tokio::time::sleep_until(self.next_rewrite.into())).await,
            false => std::future::pending().await,
        }
    }

    /// The results are whole even where the folder is not.
    pub fn finish(mut self) -> (Results, io::Result<()>) {
        let written = self.rewrite();
        (self.results, written)
    }

    pub fn rewrite(&mut self) -> io::Result<()> {
        let start = Instant::now();
        self.behind = false;
        write_reports(&self.folder, &self.results, &(self.render)(&self.results))?;
        self.next_rewrite = start + start.elapsed() * REWRITE_SHARE;
        Ok(())
    }

    /// A full disk that keeps them from being replaced still lets them go.
    fn remove_reports(&self) {
        for name in (self.render)(&self.results).iter().map(|(name, _)| *name).chain([RESULTS]) {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }
}

/// Writes a whole folder at once. `logs` has an entry for each cell.
pub fn write_merged(
    folder: &Path,
    results: &Results,
    reports: &[(&str, String)],
    logs: &[Option<String>],
) -> io::Result<()> {
    let _lock = claim(folder)?;
    write_reports(folder, results, reports)?;
    remove_cell_files(folder, &[])?;
    let mut counts = HashMap::<&str, usize>::new();
    results.cells.iter().for_each(|cell| *counts.entry(&cell.id).or_default() += 1);
    for (cell, log) in results.cells.iter().zip(logs).filter(|(cell, _)| cell.has_run()) {
        let stem = if counts[cell.id.as_str()] > 1 { result_stem(folder, cell) } else { cell_stem(folder, &cell.id) };
        write_cell(&stem, cell, log.as_ref().unwrap_or(&cell.log))?;
    }
    Ok(())
}

/// The folder is this process's until the file is dropped.
fn claim(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder.join(CELLS))?;
    let lock = File::open(folder)?;
    // A file system without locks is no reason to refuse.
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        return Err(io::Error::other("another gpuvet is writing there; give this one its own --out"));
    }
    Ok(lock)
}

fn write_reports(folder: &Path, results: &Results, reports: &[(&str, String)]) -> io::Result<()> {
    replace_json(&folder.join(RESULTS), results)?;
    reports.iter().try_for_each(|(name, text)| replace(&folder.join(name), text))
}

fn write_cell(stem: &Path, cell: &CellResult, log: &str) -> io::Result<()> {
    replace(&stem.with_added_extension("log"), log)?;
    replace_json(&stem.with_added_extension("json"), cell)
}

fn remove_cell_files(folder: &Path, spared: &[&str]) -> io::Result<()> {
    let spared: HashSet<_> = spared.iter().map(|id| cell_stem(folder, id)).collect();
    for entry in fs::read_dir(folder.join(CELLS))? {
        let path = entry?.path();
        if is_own_file(&path) && !spared.contains(&path.with_extension("")) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Leaves out the line of each check that passed or was skipped, and printed nothing: the result has those already.
fn excerpt(log: &str) -> String {
    let (mut kept, mut lines) = (HeadAndTail::new(EXCERPT_BYTES), log.split_inclusive('\n').peekable());
    while let Some(line) = lines.next() {
        let is_routine = ["pass ", "skip "].iter().any(|status| line.starts_with(status));
        if !is_routine || lines.peek().is_some_and(|next| next.starts_with(' ')) {
            kept.push(line.as_bytes());
        }
    }
    kept.text()
}
