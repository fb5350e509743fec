//! `sweep/*`: random shapes for a time. The first that fails is shrunk, and reported as an entry of `shapes`.
//!
//! A known bug does not end a sweep, since it would hide every other fault of that release. It fails a check of its
//! own, so that accepting it accepts nothing else.

use std::time::{Duration, Instant};

use super::setup::Bench;
use super::{draw, known};
use crate::model::catalog::work::Work;
use crate::model::library::Library;
use crate::model::protocol::Outcome;
use crate::model::workloads::Sweep;
use crate::probe::context::Checked;

const SHRINK_TIME: Duration = Duration::from_secs(60);
/// Less than an entry of `shapes` gets, which therefore reaches the data that a sweep failed on.
const REPEAT_TIME: Duration = Duration::from_secs(1);

pub fn run(bench: &Bench<'_>, library: Library, Sweep { duration, seed }: Sweep) -> Checked<(Outcome, KnownFailures)> {
    let bench = &Bench { repeat_time: REPEAT_TIME, ..*bench };
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let (mut checked, mut left_out, mut worst, mut known_failures) = (0, 0, 0f64, Vec::new());
    // However short the time, one shape is checked, unless the library takes none of many.
    while start.elapsed() < duration || (checked + known_failures.len() == 0 && left_out < 100) {
        let work = draw::work(library, &mut random);
        let place = format!("shape {} of seed {seed}", checked + left_out + known_failures.len() + 1);
        match bench.check(&work)? {
            Outcome::Matched { error, .. } => (checked, worst) = (checked + 1, worst.max(error)),
            // No library promises a kernel for every shape.
            Outcome::Skipped(_) | Outcome::Found(_) => left_out += 1,
            Outcome::Wrong { error, detail } if known::bug_of(bench, &work).is_some() => {
                known_failures.push((place, (work, error, detail)));
            }
            Outcome::Wrong { error, detail } => {
                return Ok((report(bench, &place, (work, error, detail)), known_failures));
            }
            Outcome::Failed(message) => return Err(Outcome::Failed(format!("{place}, {message}"))),
            other => return Err(other),
        }
    }
    let mut detail = format!(
        "{checked} shapes of seed {seed} are right; {left_out} more were declined, did not fit or were too slow"
    );
    detail.extend((!known_failures.is_empty()).then(|| format!(", and {} meet known bugs", known_failures.len())));
    Ok((if checked > 0 { Outcome::Matched { error: worst, detail } } else { Outcome::Unable(detail) }, known_failures))
}

/// Each with its place in the sweep.
pub type KnownFailures = Vec<(String, Failure)>;

pub fn report_known(bench: &Bench<'_>, failures: KnownFailures) -> Outcome {
    let count = failures.len();
    match failures.into_iter().next() {
        Some((place, first)) => report(bench, &format!("known bugs spoil {count} of the shapes; {place}"), first),
        None => Outcome::Worked("no shape met a known bug".to_owned()),
    }
}

fn report(bench: &Bench<'_>, place: &str, failure: Failure) -> Outcome {
    let (smallest, error, detail) = shrink(bench, failure);
    let detail = format!("{place} is wrong, and shrinks to this entry of `shapes`: {detail}");
    known::with_bug(bench, &smallest, Outcome::Wrong { error, detail })
}

/// Work that gave wrong numbers, with its outcome's error and detail.
type Failure = (Work, Option<f64>, String);

fn shrink(bench: &Bench<'_>, mut failure: Failure) -> Failure {
    let bug = |work: &Work| known::bug_of(bench, work).map(|bug| bug.name);
    let (start, original) = (Instant::now(), bug(&failure.0));
    draw::shrink(failure.0, |work| {
        // A new fault must not shrink into a known one.
        let outcome = (start.elapsed() < SHRINK_TIME && bug(work) == original).then(|| bench.check(work));
        let Some(Ok(Outcome::Wrong { error, detail })) = outcome else { return false };
        failure = (*work, error, detail);
        true
    });
    failure
}
