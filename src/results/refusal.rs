//! Keeps the last run's results from passing for those of a command that was refused.

use std::io;
use std::path::Path;

use super::folder::{JUNIT, PAGE, REFUSED, TABLE, TOP_FILES, is_own_file, replace, replace_json};
use super::store::{Render, claim, remove_own};
use crate::model::cell::{Base, Cell};
use crate::model::results::{CellResult, FORMAT, Results};

/// Whether there is anything that could be mistaken for the refused command's results.
pub fn is_needed(folder: &Path) -> bool {
    TOP_FILES.iter().any(|name| is_own_file(&folder.join(name)))
}

/// Whether it stands for a refused command, which had no image.
pub fn is_one(cell: &CellResult) -> bool {
    cell.image.reference.is_empty()
}

/// Removes the reports, which `gpuvet report` can make again. A folder that another gpuvet is writing is left to it.
pub fn remove_reports(folder: &Path) -> io::Result<()> {
    claim(folder).map(|_lock| remove_own(folder, &[JUNIT, TABLE, PAGE]))
}

/// Makes the reports say that `command` was refused. The last run's results stay, but no longer read as green.
pub fn record(folder: &Path, command: &str, why: &str, render: Render) -> io::Result<()> {
    let (_lock, run) = (claim(folder)?, super::new_run());
    let cell = Cell::new(command.to_owned(), Base::Image(String::new()));
    let why = format!("the command was refused, and started nothing: {why}");
    let cells = vec![CellResult::not_run_because(&cell, &run.id, why, "Correct the command, and run it again.")];
    let results = Results { format: FORMAT, name: "refused".to_owned(), run, cells, ..Results::default() };
    remove_own(folder, &[JUNIT, TABLE, PAGE, REFUSED]);
    // What is still there is the user's.
    let is_free = |name: &str| folder.join(name).symlink_metadata().is_err();
    if is_free(REFUSED) {
        replace_json(&folder.join(REFUSED), &results)?;
    }
    let mut reports = render(&results).into_iter().filter(|(name, _)| is_free(name));
    reports.try_for_each(|(name, text)| replace(&folder.join(name), &text))
}
