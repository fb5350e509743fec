//! Finds the matrix in a GitHub Actions workflow.

use super::error::{Place, Result, listing, unknown};
use super::node::{Entry, Node};

/// A workflow's jobs. No other file that gpuvet reads has a mapping under `jobs`.
pub fn jobs(file: &Node) -> Option<&[Entry]> {
    file.get("jobs").filter(|jobs| jobs.is_map())?.entries().ok()
}

/// The `strategy.matrix` of the job with this name, or of the only job that has one. `place` is where it was asked for.
pub fn matrix<'a>(jobs: &'a [Entry], name: Option<&str>, place: Place) -> Result<&'a Node> {
    let with_matrix = |job: &'a Entry| Some((&*job.key, job.value.get("strategy")?.get("matrix")?));
    let (names, matrices): (Vec<_>, Vec<_>) = jobs.iter().filter_map(with_matrix).unzip();
    let index = match name {
        _ if names.is_empty() => Err("no job of that workflow has a `strategy.matrix`".to_owned()),
        None if names.len() == 1 => Ok(0),
        None => Err(format!("several jobs have a matrix ({}); choose one with `job` beside `from`", listing(&names))),
        Some(name) => names.iter().position(|it| *it == name).ok_or_else(|| {
            if jobs.iter().any(|job| &*job.key == name) {
                format!("the job `{name}` has no `strategy.matrix`; those that have one are {}", listing(&names))
            } else {
                unknown("job", name, &names)
            }
        }),
    };
    let matrix = matrices[index.map_err(|why| place.problem(why))?];
    let mut parts = matrix.entries().unwrap_or_default().iter().map(|entry| &entry.value).chain([matrix]);
    match parts.find(|part| part.as_text().is_some_and(|text| text.contains("${{"))) {
        Some(computed) => Err(computed.place.problem(
            "GitHub computes this while the workflow runs; save the matrix as JSON, and give that file to `from`",
        )),
        None => Ok(matrix),
    }
}
