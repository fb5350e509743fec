//! `gpuvet explain`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::{Failure, Outcome, print};
use crate::error::chain;
use crate::logs::{self, LogError};
use crate::model::fault::FaultKind;
use crate::model::text::shorten;
use crate::report::advice::{self, Evidence, Explanation};
use crate::secrets::mask;
use crate::verdict::{kinds, rules};

/// In characters.
const LONGEST_QUOTE: usize = 300;

#[derive(clap::Args)]
pub struct Arguments {
    /// The log to diagnose, which may be a .gz, .zip or .tar file, or - for standard input
    #[arg(default_value = "-")]
    log: PathBuf,
    /// Describe a kind of fault instead
    #[arg(long, conflicts_with = "log", value_parser = kind)]
    kind: Option<FaultKind>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn kind(text: &str) -> Result<FaultKind, String> {
    let names: Vec<_> = <FaultKind as strum::VariantArray>::VARIANTS.iter().map(FaultKind::to_string).collect();
    text.parse().map_err(|_| format!("the kinds are {}", names.join(", ")))
}

pub(super) fn execute(arguments: &Arguments) -> Outcome {
    let explanations = match arguments.kind {
        Some(kind) => vec![explain(kind, None)],
        None => diagnose(&arguments.log)
            .map_err(|error| Failure::usage(format!("cannot read {}: {}", arguments.log.display(), chain(&error))))?,
    };
    print(&match arguments.format {
        Format::Text => advice::explanations(&explanations),
        Format::Json => advice::explanations_json(&explanations),
    })
}

fn explain(kind: FaultKind, evidence: Option<Evidence>) -> Explanation {
    let (meaning, fix) = kinds::describe(kind);
    Explanation { kind, meaning, fix, evidence }
}

/// One explanation for each kind of fault that the log shows, the likeliest first.
fn diagnose(log: &Path) -> Result<Vec<Explanation>, LogError> {
    let mut scanner = rules::Scanner::default();
    let visit = &mut |number, line: &str| scanner.read(number, line);
    let contents = match log.to_str() {
        Some("-") => logs::read(&mut io::stdin().lock(), visit)?,
        _ => logs::read(&mut File::open(log)?, visit)?,
    };
    let mut explanations = Vec::<Explanation>::new();
    for found in scanner.finish() {
        if explanations.iter().all(|it| it.kind != found.kind) {
            let (file, line) = contents.locate(found.number);
            let evidence = Evidence { file: file.as_deref().map(mask), line, text: quote(&found) };
            explanations.push(explain(found.kind, Some(evidence)));
        }
    }
    match contents.left_out {
        // The fault may be in the file that could not be read.
        Some(error) if explanations.is_empty() => Err(error),
        _ => Ok(explanations),
    }
}

/// The line without its secrets. Of a long line, the part that holds the error.
fn quote(found: &rules::Match) -> String {
    let line = mask(found.line.trim());
    let holds_error = |text: &str| rules::matches(text).iter().any(|it| it.kind == found.kind);
    let starts = line.char_indices().step_by(LONGEST_QUOTE / 6).map(|(at, _)| at);
    let mut parts = starts.map(|at| (at, shorten(&line[at..], LONGEST_QUOTE))).filter(|(_, part)| holds_error(part));
    match parts.next() {
        None | Some((0, _)) => shorten(&line, LONGEST_QUOTE),
        // The first part that holds the error ends with it. A later one also shows what follows.
        Some((at, first)) => {
            let later = parts.take_while(|(next, _)| *next < at + LONGEST_QUOTE / 2).last();
            format!("...{}", later.map_or(first, |(_, part)| part))
        }
    }
}
