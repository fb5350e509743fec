//! Records what must agree with other cells: what `agree` names, and a model's outputs where it has no reference.

use serde_json::Value;

use super::{answers, pattern};
use crate::hash::sha256;
use crate::model::cell::Cell;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Fact, Observation, Outcome};
use crate::model::results::{CheckResult, Status};
use crate::model::sample::{Sample, Text, Tolerance};
use crate::model::server::Body;
use crate::model::transcript::Transcript;
use crate::model::watched::Role;
use crate::secrets::quote;
use crate::verdict::kinds;

pub fn add(cell: &Cell, transcript: &Transcript, observation: &Observation, result: &mut CheckResult) {
    if !matches!(result.status, Status::Pass | Status::Warn) {
        return;
    }
    let id = &observation.id;
    let command = cell.commands.iter().find(|command| command.id() == *id);
    let request =
        cell.serve.iter().find_map(|server| Some((server, server.requests.iter().find(|it| it.id() == *id)?)));
    let (found, asked, tolerance): (Vec<(&String, Vec<Value>)>, _, _) = match (&observation.outcome, command, request) {
        (Outcome::Exited { stdout, stderr, .. }, Some(command), _) => {
            let found = command.agree.iter().map(|it| (it, [captured(it, stdout), captured(it, stderr)].concat()));
            (found.collect(), format!("{:?}", command.argv), command.tolerance)
        }
        (Outcome::Answered(_), _, Some((server, request))) => {
            let answer = String::from_utf8_lossy(transcript.file(id, Role::Answer).unwrap_or_default());
            let body = match &request.post {
                // Runners keep their checkouts in different places.
                Some(Body::File(path)) => format!("{:?}", path.file_name()),
                other => format!("{other:?}"),
            };
            let found = request.agree.iter().map(|path| (path, answers::values_at(path, &answer))).collect();
            (found, format!("{:?} {:?} {} {body}", server.run, server.args, request.path), request.tolerance)
        }
        _ => {
            let own = |fact: &Fact| {
                if let Fact::Sample(of, sample) = fact { (of == id).then(|| sample.clone()) } else { None }
            };
            return result.samples.extend(transcript.facts.iter().filter_map(own));
        }
    };
    let is_nan = |it: &Value| numbers_in(it.as_str().unwrap_or_default()).iter().any(|it| it.is_nan());
    let mut fail = |name: &str, what: &str, kind, fix: &str| {
        result.message = format!("{}, but `{name}` of `agree` finds {what}", result.message);
        (result.status, result.kind, result.fix) = (Status::Fail, Some(kind), Some(fix.to_owned()));
    };
    if let Some((name, _)) = found.iter().find(|it| it.1.iter().any(is_nan) && tolerance != Tolerance::default()) {
        return fail(name, "a NaN", FaultKind::WrongResults, kinds::fix(FaultKind::WrongResults));
    }
    if let Some((name, _)) = found.iter().find(|(_, values)| values.is_empty()) {
        let kind = if command.is_some() { FaultKind::Unknown } else { FaultKind::BadResponse };
        return fail(name, "nothing", kind, "Correct the entry of `agree`.");
    }
    let basis = &sha256(asked)[..16];
    result.samples.extend(found.into_iter().map(|(name, values)| sample(name, basis, values, tolerance)));
}

/// The numbers of a text that has nothing else but punctuation, such as `0.69,` or `[1, 2]`.
fn numbers_in(text: &str) -> Vec<f64> {
    let words = text.trim_end_matches('.').split(|it: char| it.is_whitespace() || ",;()[]%".contains(it));
    // A float would round a checksum.
    let is_long = |word: &str| word.len() > 15 && word.bytes().all(|it| it.is_ascii_digit());
    let number = |word: &str| word.parse().ok().filter(|_| !is_long(word));
    words.filter(|it| !it.is_empty()).map(number).collect::<Option<_>>().unwrap_or_default()
}

/// Each group of each match, or the whole match of a pattern with none. What reads as numbers is numbers.
fn captured(regex: &str, text: &str) -> Vec<Value> {
    let Some(regex) = pattern(regex) else { return Vec::new() };
    let value = |text: &str| match numbers_in(text) {
        numbers if !numbers.is_empty() && numbers.iter().all(|it| it.is_finite()) => Value::from(numbers),
        _ => text.into(),
    };
    let groups = |all: regex::Captures| {
        all.iter().skip(usize::from(all.len() > 1)).flatten().map(|it| value(it.as_str())).collect::<Vec<_>>()
    };
    regex.captures_iter(text).flat_map(groups).collect()
}

fn sample(name: &str, basis: &str, values: Vec<Value>, tolerance: Tolerance) -> Sample {
    fn split(value: Value, numbers: &mut Vec<f64>, texts: &mut Vec<String>) {
        match value {
            // A float would round a checksum.
            Value::Number(number) if number.as_u64() > Some(1 << 53) => texts.push(number.to_string()),
            Value::Number(number) => numbers.extend(number.as_f64()),
            Value::Array(items) => items.into_iter().for_each(|item| split(item, numbers, texts)),
            Value::Object(mut fields) => {
                fields.sort_keys();
                fields.into_iter().for_each(|(_, field)| split(field, numbers, texts));
            }
            other => texts.push(other.to_string()),
        }
    }
    let (mut numbers, mut texts) = (Vec::new(), Vec::new());
    split(values.into(), &mut numbers, &mut texts);
    let text = (!texts.is_empty()).then(|| texts.join(", "));
    let text = text.map(|text| Text { hash: sha256(&text)[..16].to_owned(), start: quote(&text) });
    Sample { text, ..Sample::of_numbers(name, basis, &numbers, tolerance) }
}
