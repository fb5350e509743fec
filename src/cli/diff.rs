//! `gpuvet diff`.

use std::path::PathBuf;

use super::report::read_and_say;
use super::{Exit, Outcome, print};
use crate::report::diff::Diff;
use crate::results::merge;

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier results folder
    old: PathBuf,
    /// The later one
    new: PathBuf,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Count a check or a cell that disappeared, or a failure that changed its name, as a regression
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(super) fn execute(arguments: Arguments) -> Outcome {
    let load = |path| read_and_say(&[path]).map(|found| merge(found.results));
    let (old, new) = (load(arguments.old)?, load(arguments.new)?);
    let diff = Diff::between(&old, &new);
    print(&match arguments.format {
        Format::Text => diff.text(),
        Format::Json => diff.json(),
    })?;
    Ok(if !diff.regressions.is_empty() || (arguments.strict && !diff.disappeared.is_empty()) {
        Exit::CellFailed
    } else if !diff.errors.is_empty() {
        Exit::HostError
    } else {
        Exit::Success
    })
}
