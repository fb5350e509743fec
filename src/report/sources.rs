//! What `report` and `diff` have read, with the age of each file's run.

use std::path::Path;
use std::time::Duration;

use super::{counted, inline};
use crate::model::results::Results;
use crate::results::read::Found;
use crate::results::started;

pub fn render(found: &Found) -> String {
    let name = |path: &Path| inline(&path.to_string_lossy());
    let read = found.files.iter().zip(&found.results).map(|(file, it)| format!("read {}: {}\n", name(file), facts(it)));
    read.chain(found.passed_over.iter().map(|(file, why)| format!("did not read {}: {why}\n", name(file)))).collect()
}

/// Such as `4 results, shard 1/2, CI run 81, started 2026-01-02T03:04:05Z (1day 2h 5m ago)`.
fn facts(results: &Results) -> String {
    let invocation = &results.run.invocation;
    let mut facts = vec![counted(results.cells.iter().filter(|cell| cell.has_run()).count(), "result")];
    if results.earlier_runs.is_empty() {
        facts.extend(invocation.shard.as_ref().map(|shard| format!("shard {}/{}", shard.index, shard.count)));
        facts.extend(invocation.ci_run.as_ref().map(|id| format!("CI run {}", inline(id))));
    } else {
        facts.push(format!("of {}", counted(results.earlier_runs.len() + 1, "run")));
    }
    let first = results.earlier_runs.iter().chain([&results.run]).map(started).min().unwrap_or(started(&results.run));
    let age = Duration::from_secs(first.elapsed().unwrap_or_default().as_secs() / 60 * 60);
    let age = if age.is_zero() { "under a minute".to_owned() } else { humantime::format_duration(age).to_string() };
    let age: Vec<_> = age.split(' ').take(3).collect();
    format!("{}, started {} ({} ago)", facts.join(", "), humantime::format_rfc3339_seconds(first), age.join(" "))
}
