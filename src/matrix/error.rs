//! What is wrong with a matrix, and where.

use std::error::Error;
use std::path::PathBuf;

use crate::error::{Cause, cause};
use crate::model::text::{one_line, shorten};

/// Why a matrix file was refused.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {}", file.display(), line.map(|line| format!(":{line}")).unwrap_or_default(), short_line(message))]
pub struct MatrixError {
    pub file: PathBuf,
    /// Absent where the cause is the whole file, or a flag.
    pub line: Option<usize>,
    pub message: String,
    pub source: Option<Cause>,
}

/// For a message that may quote any amount of the file.
pub fn short_line(message: &str) -> String {
    shorten(&one_line(message), 1000)
}

/// Where a value or a problem comes from. `file` counts the files in the order they were read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// The command line, which also names the first file.
    Arguments,
    File {
        file: usize,
        line: Option<usize>,
    },
    /// The parser gives a line only with an error, so a node has a number, and its line is looked up when needed.
    Node {
        file: usize,
        number: usize,
    },
}

impl Place {
    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { place: self, message: message.into(), source: None }
    }
}

/// A [`MatrixError`] whose file and line have not been looked up yet.
#[derive(Debug)]
pub struct Problem {
    pub place: Place,
    pub message: String,
    pub source: Option<Cause>,
}

impl Problem {
    pub fn caused_by(self, error: impl Error + Send + Sync + 'static) -> Self {
        Self { source: Some(cause(error)), ..self }
    }
}

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// Says that `word` is not one of the `known` things of its sort. It suggests one only if that one is close.
pub fn unknown(sort: &str, word: &str, known: &[impl AsRef<str>]) -> String {
    let word = shorten(word, 100);
    let typed = word.to_lowercase();
    let distance_if_close = |name: &str| {
        let name = name.to_lowercase();
        let (distance, shorter) = (strsim::osa_distance(&typed, &name), typed.len().min(name.len()));
        let is_typo = distance * 3 <= typed.len().max(name.len());
        let is_start = shorter >= 4 && (name.starts_with(&typed) || typed.starts_with(&name));
        (is_typo || is_start).then_some(distance)
    };
    match known.iter().map(AsRef::as_ref).filter_map(|name| Some((distance_if_close(name)?, name))).min() {
        Some((_, nearest)) => format!("unknown {sort} `{word}`; the nearest is `{nearest}` (of {})", listing(known)),
        None if known.is_empty() => format!("unknown {sort} `{word}`; there are none"),
        None => format!("unknown {sort} `{word}`; expected one of {}", listing(known)),
    }
}

/// The first items of a list that may be too long to read.
pub fn listing(items: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 40;
    let shown = items.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if items.len() > SHOWN { format!("{shown} and {} more", items.len() - SHOWN) } else { shown }
}
