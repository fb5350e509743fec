//! `gpuvet explain`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use super::{Failure, Outcome, print};
use crate::model::fault::FaultKind;
use crate::report::advice::{self, Explanation};
use crate::verdict::{kinds, rules};

/// A longer line is read in pieces.
const PIECE_BYTES: u64 = 64 * 1024;

#[derive(clap::Args)]
pub struct Arguments {
    /// The log to diagnose, or - for standard input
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
    let explain = |kind, evidence| {
        let (meaning, fix) = kinds::describe(kind);
        Explanation { kind, meaning, fix, evidence }
    };
    let mut explanations = Vec::from_iter(arguments.kind.map(|kind| explain(kind, None)));
    if arguments.kind.is_none() {
        let found = match arguments.log.to_str() {
            Some("-") => scan(io::stdin().lock()),
            _ => File::open(&arguments.log).and_then(|file| scan(BufReader::new(file))),
        };
        for found in
            found.map_err(|error| Failure::usage(format!("cannot read {}: {error}", arguments.log.display())))?
        {
            if explanations.iter().all(|it| it.kind != found.kind) {
                explanations.push(explain(found.kind, Some((found.number, crate::secrets::quote(&found.line)))));
            }
        }
    }
    print(&match arguments.format {
        Format::Text => advice::explanations(&explanations),
        Format::Json => advice::explanations_json(&explanations),
    })
}

fn scan(mut log: impl BufRead) -> io::Result<Vec<rules::Match>> {
    let (mut scanner, mut piece, mut number) = (rules::Scanner::default(), Vec::new(), 1);
    while log.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut piece)? > 0 {
        // Without its zeros, a log that PowerShell saved as UTF-16 reads as ASCII.
        piece.retain(|byte| *byte != 0);
        scanner.read(number, &String::from_utf8_lossy(&piece));
        if piece.ends_with(b"\n") {
            number += 1;
            piece.clear();
        } else {
            // The end is read again, in case a message straddles the cut.
            piece.drain(..piece.len().saturating_sub(512));
        }
    }
    Ok(scanner.finish())
}
