//! Builds an image whose bases are there, and keeps the end of its log.

use std::collections::VecDeque;
use std::io;

use super::context::Context;
use super::error::{Fault, ImageError};
use super::tag::working_name;
use super::{Found, Images, just_made};
use crate::engine::docker::{BuildEvent, BuildRequest, Docker};
use crate::model::cell::Build;
use crate::model::text::shorten;
use crate::provision::{Progress, redact};

const LOG_LINES: usize = 60;
const LINE_CHARACTERS: usize = 400;
/// A line that runs on for longer is left out whole, since cutting it could split a secret.
const LONGEST_LINE: usize = 64 << 10;
/// A build argument with one of these in its name is a secret.
const SECRET_NAMES: [&str; 5] = ["TOKEN", "PASSWORD", "SECRET", "CREDENTIAL", "_KEY"];
/// Hiding the value of `USE_TOKEN=1` would only garble the log.
const SHORTEST_SECRET: usize = 4;

impl Images {
    pub(super) async fn build(&self, docker: &Docker, build: &Build, progress: Progress<'_>) -> Found {
        let (tag, name) = (&build.tag, working_name(build));
        let _alone = match &self.pruner {
            Some(pruner) => {
                pruner.claim_own(docker, &name).await?;
                Some(pruner.make_room(docker).await)
            }
            None => None,
        };
        progress(&format!("building {tag}"));
        let unreadable = |error: io::Error| Fault::Context.because(format!("cannot build {tag}: {error}"));
        let context = Context::list(build).await.map_err(unreadable)?;
        let dockerfile = context.dockerfile().to_owned();
        let request = BuildRequest {
            build,
            name: &name,
            dockerfile: &dockerfile,
            keep_steps: self.pruner.is_none(),
            patience: self.stall_timeout,
        };
        let (archive, packing) = context.pack();
        let mut log = Log::new(build);
        let watch = |event: BuildEvent<'_>| match event {
            BuildEvent::Step(step) => progress(&format!("building {tag}: {}", shorten(&log.step(step), 100))),
            BuildEvent::Output(text) => log.output(text),
        };
        let built = docker.build(&request, archive, watch).await;
        // The engine would take an archive that ends between two files for a whole one.
        packing.await.map_err(unreadable)?;
        match built {
            Ok(id) => just_made(docker, &id).await,
            Err(setback) => {
                log.output("\n");
                let fault = Fault::of_build(&setback, &log.since_last_step());
                let cause = log.hide(&setback.to_string());
                let message = format!("cannot build {tag}: {}{cause}", fault.headline());
                Err(ImageError { log: Vec::from(log.lines).join("\n"), ..fault.because(message) })
            }
        }
    }
}

/// The last lines of a build, without its secrets. Builders print a step with its arguments filled in.
struct Log<'a> {
    secrets: Vec<&'a str>,
    lines: VecDeque<String>,
    unfinished: String,
    /// How many of `lines` the latest step printed.
    latest: usize,
}

impl<'a> Log<'a> {
    fn new(build: &'a Build) -> Self {
        let is_secret = |name: &str| SECRET_NAMES.iter().any(|word| name.to_uppercase().contains(word));
        let secrets = build.args.iter().filter(|(name, _)| is_secret(name)).flat_map(|(_, value)| value.lines());
        let secrets = secrets.filter(|secret| secret.len() >= SHORTEST_SECRET).collect();
        Self { secrets, lines: VecDeque::new(), unfinished: String::new(), latest: 0 }
    }

    fn hide(&self, text: &str) -> String {
        redact::text(&self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***")))
    }

    /// Gives the step as it may be shown.
    fn step(&mut self, step: &str) -> String {
        let shown = self.hide(step);
        self.output("\n");
        self.keep(&shown);
        self.latest = 0;
        shown
    }

    fn output(&mut self, text: &str) {
        for piece in text.split_inclusive(['\n', '\r']) {
            if self.unfinished.len() <= LONGEST_LINE {
                self.unfinished.push_str(piece);
            }
            if piece.ends_with(['\n', '\r']) {
                match std::mem::take(&mut self.unfinished) {
                    line if line.len() > LONGEST_LINE => self.keep("[a very long line]"),
                    line if line.trim().is_empty() => {}
                    line => self.keep(&self.hide(line.trim_end())),
                }
            }
        }
    }

    fn keep(&mut self, line: &str) {
        if self.lines.len() == LOG_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(shorten(line, LINE_CHARACTERS));
        self.latest += 1;
    }

    fn since_last_step(&self) -> String {
        self.lines.iter().rev().take(self.latest).map(|line| format!("{line}\n")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_keeps_its_end_and_no_secret_even_in_pieces() {
        let mut log = Log { secrets: vec!["hunter2"], lines: VecDeque::new(), unfinished: String::new(), latest: 0 };
        log.output(&"early\n".repeat(LOG_LINES));
        assert_eq!(log.step("RUN login hunter2"), "RUN login ***");
        for piece in ["as hun", "ter2\nfrom https://me:p", "w@a.test/\n"] {
            log.output(piece);
        }
        assert_eq!(log.lines.len(), LOG_LINES);
        assert_eq!(log.since_last_step(), "from https://***@a.test/\nas ***\n");
    }
}
