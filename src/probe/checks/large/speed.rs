//! `speed/*`: the throughput of a few large cases, once their numbers have been checked.

use std::time::{Duration, Instant};

use super::setup::{Algorithms, Bench, Setup, naming};
use crate::model::catalog::work::Work;
use crate::model::check_id::CheckId;
use crate::model::metric::Metric;
use crate::model::protocol::{Fact, Outcome};
use crate::probe::context::Checked;

/// A GPU's clock falls for the first tenths of a second under load.
const WARM_UP: Duration = Duration::from_millis(400);
/// Long enough that launching and waiting count for nothing.
const SAMPLE: Duration = Duration::from_millis(40);
const SAMPLES: usize = 15;
/// GPUs of one model differ from each other by more than one GPU's samples show.
const LEAST_NOISE: f64 = 0.15;
/// However noisy the samples, a greater drop counts.
const MOST_NOISE: f64 = 0.5;
const MOST_TRIES: usize = 3;

pub fn run(bench: &Bench<'_>, work: &Work, id: &CheckId) -> Checked<Outcome> {
    let mut setup = Setup::new(bench, work)?;
    let (error, algorithm) = match setup.check(Algorithms::First)? {
        Outcome::Matched { error, detail } => (error, detail),
        other => return Ok(naming(work, other)),
    };
    let launch = setup.first_choice()?;
    let seconds_each = |launches: u32| -> Checked<f64> {
        let start = Instant::now();
        (0..launches).try_for_each(|_| launch())?;
        bench.gpu.synchronize()?;
        Ok(start.elapsed().as_secs_f64() / f64::from(launches))
    };
    let (start, mut launches) = (Instant::now(), 1);
    while start.elapsed() < WARM_UP {
        launches = (SAMPLE.as_secs_f64() / seconds_each(launches)?).ceil().clamp(1.0, 10_000.0) as u32;
    }
    let sample =
        || (0..SAMPLES).map(|_| Ok(2.0 * work.products() / seconds_each(launches)? / 1e12)).collect::<Checked<_>>();
    let mut metric = summarise(sample()?);
    for _ in 1..MOST_TRIES {
        if metric.max_drop >= Some(MOST_NOISE) {
            metric = summarise(sample()?);
        }
    }
    bench.context.record(Fact::Metric(id.clone(), "tflops".to_owned(), metric));
    Ok(Outcome::Matched { error, detail: format!("{} TFLOP/s on {work}: {algorithm}", metric.value) })
}

/// The median. A later run may be slower by twice the range of the middle half of these samples.
fn summarise(mut rates: Vec<f64>) -> Metric {
    rates.sort_by(f64::total_cmp);
    let median = rates[rates.len() / 2];
    let spread = (rates[rates.len() * 3 / 4] - rates[rates.len() / 4]) / median;
    let hundredths = |value: f64| (value * 100.0).round() / 100.0;
    Metric {
        value: hundredths(median),
        max_drop: Some(hundredths((2.0 * spread).clamp(LEAST_NOISE, MOST_NOISE))),
        max_rise: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noisy_samples_widen_the_allowed_drop_and_one_stall_does_not() {
        let steady = summarise(vec![700.0, 702.0, 90.0, 701.0, 703.0]);
        assert_eq!((steady.value, steady.max_drop), (701.0, Some(0.15)));
        assert_eq!(summarise(vec![500.0, 600.0, 700.0, 740.0, 800.0]).max_drop, Some(0.4));
        assert_eq!(summarise(vec![100.0, 200.0, 700.0, 740.0, 800.0]).max_drop, Some(0.5));
    }
}
