//! What every runtime shares: a model's inputs, its timing, and the judgement of its outputs.

use std::fs;
use std::time::{Duration, Instant};

use crate::model::check_id::CheckId;
use crate::model::fault::FaultKind;
use crate::model::metric::Metric;
use crate::model::protocol::{Fact, Outcome, Severity};
use crate::model::tensor::{self, Tensor};
use crate::model::user_model::{GIVEN_INPUTS, Graph, Input, REFERENCE, Reference, StagedModel};
use crate::probe::bindings;
use crate::probe::context::{Checked, Context};
use crate::probe::oracle::model::{cast, seeded, values};
use crate::probe::oracle::model_rules::{Doubt, Judgement, Rules};

/// The latency is the median of this many runs, or of as many as fit in the time.
pub const TIMED_RUNS: usize = 11;
pub const TIMING: Duration = Duration::from_millis(300);

fn read(model: &StagedModel, name: &str) -> Checked<Vec<Tensor>> {
    let path = model.data.join(name);
    let tensors = fs::read(&path).ok().and_then(|bytes| tensor::unpack(&bytes));
    tensors.ok_or_else(|| Outcome::Unable(format!("the container cannot read {}", path.display())))
}

/// A tensor for each of `wanted`: the user's, or else a seeded one.
pub fn inputs(model: &StagedModel, wanted: &[Input]) -> Checked<Vec<Tensor>> {
    let given = read(model, GIVEN_INPUTS)?;
    let mut named = given.iter().map(|it| &it.name).chain(model.settings.shapes.keys());
    if let Some(name) = named.find(|name| wanted.iter().all(|it| it.name != **name)) {
        let names: Vec<_> = wanted.iter().map(|it| it.name.as_str()).collect();
        return Err(Outcome::Failed(format!("the engine has no input `{name}`; it has {}", names.join(", "))));
    }
    let one = |input: &Input| {
        given
            .iter()
            .find(|it| it.name == input.name)
            .map_or_else(|| seeded(input, wanted), |it| cast(it, input.element))
    };
    Ok(wanted.iter().map(one).collect())
}

pub fn latency(mut run: impl FnMut() -> bindings::Result<()>) -> Checked<Duration> {
    let mut times = Vec::new();
    while times.len() < TIMED_RUNS && times.iter().sum::<Duration>() < TIMING {
        let start = Instant::now();
        run()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

pub struct Ran {
    pub outputs: Vec<Tensor>,
    pub is_narrow: bool,
    /// Absent for an engine that the image ships.
    pub build: Option<Duration>,
    pub latency: Duration,
    /// What ran it, and how.
    pub detail: String,
}

pub fn judge(model: &StagedModel, ran: &Ran, id: &CheckId, context: &Context) -> Checked<Outcome> {
    let record = |name: &str, value: f64| {
        // Three significant digits.
        let value = format!("{value:.2e}").parse().unwrap_or(value);
        context.record(Fact::Metric(id.clone(), name.to_owned(), Metric { value, ..Metric::default() }));
    };
    ran.build.inspect(|time| record("build_s", time.as_secs_f64()));
    record("latency_ms", ran.latency.as_secs_f64() * 1e3);
    let origin = match &model.reference {
        Reference::Ready(origin) => origin,
        Reference::Absent(why) => return without_reference(model, ran, why, id, context),
        Reference::Wanted => return Err(Outcome::Unable("the reference was not computed".to_owned())),
    };
    let tensors = read(model, REFERENCE)?;
    let reference: Vec<_> = tensors.iter().map(|it| (values(it), it)).collect();
    let all = || reference.iter().flat_map(|(values, _)| values);
    let advice = "give the model `inputs` that suit it";
    if all().any(|it| it.is_nan()) {
        return Err(Outcome::Unable(format!("the reference has a NaN, and so can show nothing; {advice}")));
    }
    let rules = Rules::new(model, &tensors, ran.is_narrow);
    let (mut worst, mut doubt) = (0f64, None);
    // Floats come first, since integers that go with them are in the same doubt.
    let (floats, integers): (Vec<_>, Vec<_>) = reference.iter().partition(|it| it.1.element.is_float());
    for (expected, tensor @ Tensor { name, element, shape, .. }) in floats.into_iter().chain(integers) {
        let describe = |what: String| format!("the output `{name}`: {what}, by {origin}; {}", ran.detail);
        let judgement = match ran.outputs.iter().find(|it| it.name == *name) {
            None => Judgement::Wrong(None, "it is absent, and should be there".to_owned()),
            Some(it) if it.shape != *shape => {
                Judgement::Wrong(None, format!("it is {:?}, and should be {shape:?}", it.shape))
            }
            Some(_) if doubt.is_some() && !element.is_float() => continue,
            Some(it) => rules.judge(&values(it), expected, tensor),
        };
        match judgement {
            Judgement::Right(error) => worst = worst.max(error),
            Judgement::InDoubt(why, what) => doubt = Some(in_doubt(why, describe(what))),
            Judgement::Wrong(error, what) => return Err(Outcome::Wrong { error, detail: describe(what) }),
        }
    }
    let others: Vec<_> = ran.outputs.iter().filter(|it| reference.iter().all(|(_, own)| own.name != it.name)).collect();
    record_samples(model, ran, &others, id, context)?;
    if let Some(warning) = doubt {
        return Ok(warning);
    }
    if all().all(|it| *it == 0.0) {
        let message = format!("the outputs match {origin}, but those are empty or all zeros; {}", ran.detail);
        return Ok(Outcome::found(Severity::Warn, FaultKind::NothingToValidate, message, Some(advice.to_owned())));
    }
    record("error", worst);
    let (compared, total) = (reference.len(), ran.outputs.len());
    Ok(Outcome::Matched {
        error: worst,
        detail: format!("{compared} of {total} outputs match {origin}; {}", ran.detail),
    })
}

fn in_doubt(doubt: Doubt, detail: String) -> Outcome {
    let (why, fix) = match doubt {
        Doubt::Reordered => (
            "it has the same rows in another order, as near ties give",
            "Give the model `inputs` with a clear ranking, or export it without its last steps.",
        ),
        Doubt::Requantized => (
            "rounding alone moves a dynamically quantized model this far",
            "Give the model a `tolerance`, or vet it before it is quantized.",
        ),
    };
    let message = format!("the answer cannot be judged, since {why}: {detail}");
    Outcome::found(Severity::Warn, FaultKind::NothingToValidate, message, Some(fix.to_owned()))
}

/// For outputs that only other cells can be held against. A NaN is wrong whatever they have.
fn record_samples(model: &StagedModel, ran: &Ran, outputs: &[&Tensor], id: &CheckId, context: &Context) -> Checked<()> {
    let rules = Rules::new(model, &ran.outputs, ran.is_narrow);
    for output in outputs {
        let values = values(output);
        if values.iter().any(|it| it.is_nan()) {
            return Err(Outcome::Wrong {
                error: None,
                detail: format!("the output `{}` has a NaN; {}", output.name, ran.detail),
            });
        }
        let may_vary =
            |graph: &Graph| graph.is_random() || (graph.ranks() && !output.element.is_float() && ran.outputs.len() > 1);
        if !model.graph.as_ref().is_some_and(may_vary) {
            context.record(Fact::Sample(id.clone(), rules.sample(&model.identity, output, &values)));
        }
    }
    Ok(())
}

fn without_reference(model: &StagedModel, ran: &Ran, why: &str, id: &CheckId, context: &Context) -> Checked<Outcome> {
    let has_floats = ran.outputs.iter().any(|it| it.element.is_float() && !it.data.is_empty());
    if has_floats && ran.outputs.iter().flat_map(values).all(|it| it == 0.0) {
        return Err(Outcome::Wrong { error: None, detail: format!("every output is all zeros; {}", ran.detail) });
    }
    record_samples(model, ran, &Vec::from_iter(&ran.outputs), id, context)?;
    let message = format!("it ran, and has no reference: {why}; {}", ran.detail);
    let fix = Some("Give the model `inputs` and `outputs`.".to_owned());
    Ok(Outcome::found(Severity::Warn, FaultKind::NothingToValidate, message, fix))
}
