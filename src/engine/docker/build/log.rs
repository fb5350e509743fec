//! Keeps the end of a build's log.

use std::collections::VecDeque;

use crate::model::text::shorten;
use crate::secrets::mask;

const SHOWN_LINES: usize = 60;
/// More than are shown, so that a private key is still masked when its first line is not among them.
const KEPT_LINES: usize = 2 * SHOWN_LINES;
const LINE_CHARACTERS: usize = 400;
/// A line that runs on for longer is left out whole, since cutting it could split a secret.
const LONGEST_LINE: usize = 64 << 10;

/// The last lines of a build, as they were printed.
#[derive(Default)]
pub struct Log {
    lines: VecDeque<String>,
    unfinished: String,
    /// How many of `lines` the latest step printed.
    latest: usize,
}

impl Log {
    pub fn step(&mut self, step: &str) {
        self.output("\n");
        self.keep(step);
        self.latest = 0;
    }

    pub fn output(&mut self, text: &str) {
        for piece in text.split_inclusive(['\n', '\r']) {
            if self.unfinished.len() <= LONGEST_LINE {
                self.unfinished.push_str(piece);
            }
            if piece.ends_with(['\n', '\r']) {
                match std::mem::take(&mut self.unfinished) {
                    line if line.len() > LONGEST_LINE => self.keep("[a very long line]"),
                    line if line.trim().is_empty() => {}
                    line => self.keep(line.trim_end()),
                }
            }
        }
    }

    fn keep(&mut self, line: &str) {
        if self.lines.len() == KEPT_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(line.to_owned());
        self.latest += 1;
    }

    pub fn since_last_step(&self) -> String {
        self.lines.iter().rev().take(self.latest.min(SHOWN_LINES)).map(|line| format!("{line}\n")).collect()
    }

    pub fn masked_end(self) -> String {
        let masked = mask(&Vec::from(self.lines).join("\n"));
        let lines: Vec<_> = masked.lines().map(|line| shorten(line, LINE_CHARACTERS)).collect();
        lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_keeps_its_end_and_no_secret_even_in_pieces_or_at_a_cut() {
        crate::secrets::declare("hunter2");
        let mut log = Log::default();
        log.output(&"early\n".repeat(KEPT_LINES));
        log.step("RUN login hunter2");
        let padding = "-".repeat(LINE_CHARACTERS - 4);
        for piece in [&padding, "hun", "ter2\nfrom https://me:p", "w@a.test/\n"] {
            log.output(piece);
        }
        assert_eq!(log.since_last_step().lines().count(), 2);
        let end = log.masked_end();
        assert_eq!(end.lines().count(), SHOWN_LINES);
        assert!(end.ends_with(&format!("early\nRUN login ***\n{padding}***\nfrom https://***@a.test/")), "{end}");
    }
}
