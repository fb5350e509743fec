//! Runs one case through several algorithms, and makes one outcome of theirs.

use std::fmt::Display;

use super::measure::LaunchError;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Outcome, Severity};
use crate::probe::bindings::Error;
use crate::probe::context::Checked;

#[derive(Default)]
pub struct Tally {
    right: Vec<(String, f64)>,
    wrong: Vec<(String, Option<f64>)>,
    declined: Vec<String>,
}

impl Tally {
    /// The error is the case's outcome, once no more algorithms should run.
    pub fn add(
        &mut self,
        algorithm: impl Display,
        measured: Result<f64, LaunchError>,
        is_refusal: impl Fn(&Error) -> bool,
    ) -> Checked<()> {
        match measured {
            Ok(ratio) => self.right.push((algorithm.to_string(), ratio)),
            Err(LaunchError::Wrong { ratio, detail }) => self.wrong.push((format!("{algorithm}: {detail}"), ratio)),
            Err(LaunchError::Call(error)) if is_refusal(&error) => self.decline(algorithm),
            // Wrong numbers are reported in place of this error: they are worse, and a known failure must not hide them.
            Err(LaunchError::Call(error)) => {
                return Err(self.wrong_outcome().unwrap_or_else(|| Outcome::Failed(format!("{algorithm}: {error}"))));
            }
        }
        Ok(())
    }

    pub fn decline(&mut self, algorithm: impl Display) {
        self.declined.push(algorithm.to_string());
    }

    /// Whether any algorithm has given numbers, right or wrong.
    pub fn has_computed(&self) -> bool {
        !self.right.is_empty() || !self.wrong.is_empty()
    }

    pub fn wrong_outcome(&self) -> Option<Outcome> {
        let each: Vec<_> = self.wrong.iter().map(|(detail, _)| detail.as_str()).collect();
        self.wrong.first().map(|&(_, error)| Outcome::Wrong { error, detail: each.join("; ") })
    }

    /// The error says why no algorithm gave numbers.
    pub fn outcome(self) -> Result<Outcome, String> {
        if let Some(wrong) = self.wrong_outcome() {
            return Ok(wrong);
        }
        let declined =
            (!self.declined.is_empty()).then(|| format!("offered, then declined: {}", self.declined.join(", ")));
        let Some(error) = self.right.iter().map(|(_, ratio)| *ratio).reduce(f64::max) else {
            return Err(declined.unwrap_or_else(|| "its heuristics offer none".to_owned()));
        };
        let each: Vec<_> = self.right.iter().map(|(algorithm, ratio)| format!("{algorithm} ({ratio:.2})")).collect();
        let detail = [each.join(", ")].into_iter().chain(declined).collect::<Vec<_>>().join("; ");
        Ok(Outcome::Matched { error, detail })
    }
}

pub fn no_algorithm(severity: Severity, library: &str, work: &str, why: &str) -> Outcome {
    let message = format!("{library} has no working algorithm for {work}: {why}");
    Outcome::found(severity, FaultKind::NoAlgorithm, message, None)
}
