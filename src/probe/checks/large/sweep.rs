//! `sweep/*`: random shapes for a time. The first that fails is shrunk, and reported as an entry of `shapes`.
//!
//! A known bug's wrong numbers do not end a sweep, since they would hide every other fault of that release. They fail a
//! check of their own, so that accepting them accepts nothing else.

use std::time::{Duration, Instant};

use super::draw;
use super::setup::Bench;
use crate::model::catalog::bugs::Bug;
use crate::model::catalog::work::Work;
use crate::model::library::Library;
use crate::model::protocol::Outcome;
use crate::model::workloads::Sweep;
use crate::probe::channel::Reply;
use crate::probe::context::Checked;

const SHRINK_TIME: Duration = Duration::from_secs(60);
/// Less than an entry of `shapes` gets, which therefore reaches the data that a sweep failed on.
const REPEAT_TIME: Duration = Duration::from_secs(1);

pub fn run(bench: &Bench<'_>, library: Library, Sweep { duration, seed }: Sweep) -> Checked<(Outcome, Vec<Failure>)> {
    let bench = &Bench { repeat_time: REPEAT_TIME, ..*bench };
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let (mut checked, mut left_out, mut worst, mut known_failures) = (0, 0, 0f64, Vec::new());
    // However short the time, one shape is checked, unless the library takes none of many.
    while start.elapsed() < duration || (checked + known_failures.len() == 0 && left_out < 100) {
        let work = draw::work(library, &mut random);
        let place = format!("shape {} of seed {seed}", checked + left_out + known_failures.len() + 1);
        let (outcome, bug) = bench.check(&work);
        match outcome {
            Outcome::Matched { error, .. } => (checked, worst) = (checked + 1, worst.max(error)),
            // No library promises a kernel for every shape.
            Outcome::Skipped(_) | Outcome::Found(_) => left_out += 1,
            Outcome::Wrong { error, detail } => {
                let failure = Failure { place, work, error, detail, bug };
                if bug.is_none() {
                    return Ok((report(bench, failure), known_failures));
                }
                bench.context.reply(&Reply::Wrong(None));
                known_failures.push(failure);
            }
            Outcome::Failed(message) => return Err(bench.with_bug(Outcome::Failed(format!("{place}, {message}")), bug)),
            other => return Err(other),
        }
    }
    let mut detail = format!(
        "{checked} shapes of seed {seed} are right; {left_out} more were declined, did not fit or were too slow"
    );
    detail.extend((!known_failures.is_empty()).then(|| format!(", and {} meet known bugs", known_failures.len())));
    Ok((if checked > 0 { Outcome::Matched { error: worst, detail } } else { Outcome::Unable(detail) }, known_failures))
}

/// Work that gave wrong numbers.
pub struct Failure {
    /// Which of the sweep's shapes it was.
    place: String,
    work: Work,
    error: Option<f64>,
    detail: String,
    bug: Option<&'static Bug>,
}

pub fn report_known(bench: &Bench<'_>, failures: Vec<Failure>) -> Outcome {
    let count = failures.len();
    let Some(first) = failures.into_iter().next() else {
        return Outcome::Worked("no shape met a known bug".to_owned());
    };
    report(bench, Failure { place: format!("known bugs spoil {count} of the shapes; {}", first.place), ..first })
}

fn report(bench: &Bench<'_>, Failure { place, work, mut error, mut detail, bug }: Failure) -> Outcome {
    let (start, name) = (Instant::now(), bug.map(|it| it.name));
    // A smaller shape may crash.
    let keep = |error, detail: &str| {
        bench.context.keep(Some(Outcome::Wrong { error, detail: format!("{place} is wrong: {detail}") }))
    };
    keep(error, &detail);
    draw::shrink(work, |work| {
        let Some((Outcome::Wrong { error: own_error, detail: own_detail }, own_bug)) =
            (start.elapsed() < SHRINK_TIME).then(|| bench.check(work))
        else {
            return false;
        };
        // A new fault must not shrink into a known one.
        let is_the_same = own_bug.map(|it| it.name) == name;
        if is_the_same {
            (error, detail) = (own_error, own_detail);
        }
        keep(error, &detail);
        is_the_same
    });
    let detail = format!("{place} is wrong, and shrinks to this entry of `shapes`: {detail}");
    bench.with_bug(Outcome::Wrong { error, detail }, bug)
}
