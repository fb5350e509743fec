//! The steps from a file to its cells, in order.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::{Place, Result, unknown};
use super::expand::{Expander, Row};
use super::limits::Budget;
use super::node::{Entry, Kind, Node, find, to_vars};
use super::scope::Shared;
use super::source::Sources;
use super::template::{Context, Templates};
use super::variables::{Names, leaves};
use super::{Matrix, declared, keys, settings, values, workflow};
use crate::model::cell::Cell;

pub fn plan(sources: &mut Sources, path: &Path, flags: &[(String, String)]) -> Result<(Matrix, Vec<Place>)> {
    let root = top_level(&sources.read(path, Place::Arguments)?)?;
    let folder = folder_of(path)?;
    let budget = Budget::default();
    let mut templates = Templates::new(&budget);
    templates.compile(&root)?;
    let context = vars(&root, flags, &templates, &budget)?;

    let mut matrix = matrix_of(&root)?;
    if let Some(other) = matrix.as_ref().map(|it| from_file(it, sources, &folder, &templates, &context)).transpose()?
        && let Some(other) = other
    {
        templates.compile(&other)?;
        matrix = Some(other);
    }
    if let Some(matrix) = &matrix {
        check_no_axis_is_hidden(matrix, &context.vars)?;
    }
    let rows = match &matrix {
        Some(matrix) => Expander { templates: &templates, context: &context, budget: &budget }.expand(matrix)?,
        None => vec![Row { variables: Arc::default(), place: root.place }],
    };
    check_flags(flags, &root, &rows, &templates)?;

    let name = match root.get("name") {
        Some(node) => values::parse_line(&templates.render(node, &context)?).map_err(|why| node.place.problem(why))?,
        None => path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let cells = cells(&root, &name, &rows, &context, Shared::new(&templates, &budget, &folder))?;
    Ok((Matrix { name, cells }, super::origins::places(&rows)))
}

fn cells(root: &Node, name: &str, rows: &[Row], context: &Context, shared: Shared) -> Result<Vec<Cell>> {
    let all_vars: Vec<_> = rows.iter().map(|row| to_vars(&row.variables)).collect();
    let names = Names::of(&all_vars);
    let from_vars = declared::version_variables(&context.vars);
    let mut ids = HashSet::new();
    let mut cells = Vec::with_capacity(rows.len());
    for (row, vars) in rows.iter().zip(&all_vars) {
        let leaves = leaves(vars);
        let context = Context { cell: row.variables.clone(), vars: context.vars.clone() };
        let scope = shared.scope(context, &names, &leaves);
        let mut cell = settings::cell(root, &scope, name, row.place)?;
        let declared = declared::declarations(&from_vars, root.get("expect"), &scope)?;
        (cell.declared, cell.absent) = (declared.versions, declared.absent);
        if !ids.insert(cell.id.clone()) {
            return Err(row.place.problem(format!("the cell `{}` is there twice; remove a repeated value", cell.id)));
        }
        cells.push(cell);
    }
    shared.check_every_where_matched(&all_vars)?;
    super::build::check_tags(root, &cells)?;
    Ok(cells.into_iter().zip(all_vars).map(|(cell, vars)| Cell { vars, ..cell }).collect())
}

/// The file's mapping, without the keys that are not read.
fn top_level(file: &Node) -> Result<Node> {
    let entries = file.entries()?;
    if workflow::jobs(file).is_some() {
        return Err(file.place.problem(
            "this is a GitHub workflow; to vet its cells, write a matrix file with `matrix: {from: WORKFLOW}` and an `image`",
        ));
    }
    if let Some(exclude) = entries.iter().find(|entry| &*entry.key == "exclude") {
        return Err(exclude.place.problem("`exclude` belongs under `matrix`; indent it"));
    }
    let read = entries.iter().filter(|entry| !keys::is_ignored(&entry.key)).cloned();
    let root = Node { place: file.place, kind: Kind::Map(read.collect()) };
    root.check_keys(keys::FILE)?;
    Ok(root)
}

fn folder_of(path: &Path) -> Result<PathBuf> {
    let mut folder = std::path::absolute(path)
        .map_err(|error| Place::Arguments.problem(format!("cannot tell which folder the file is in: {error}")))?;
    folder.pop();
    Ok(folder)
}

/// The flags, then those of the file's `vars` that they leave. Each may refer to the ones before it.
fn vars(root: &Node, flags: &[(String, String)], templates: &Templates, budget: &Budget) -> Result<Context> {
    let mut vars = Vec::new();
    // The last of a repeated flag wins.
    for (key, value) in flags.iter().rev() {
        if find(&vars, key).is_none() {
            let value = Node { place: Place::Arguments, kind: Kind::Text(value.as_str().into()) };
            vars.push(Entry { key: key.as_str().into(), place: Place::Arguments, value });
        }
    }
    for entry in root.get("vars").map_or(Ok(&[][..]), Node::entries)? {
        budget.work(vars.len(), entry.place)?;
        if find(&vars, &entry.key).is_none() {
            let earlier = Context { vars: vars.as_slice().into(), ..Context::default() };
            vars.push(entry.with_value(templates.fill(&entry.value, &earlier)?));
        }
    }
    Ok(Context { vars: vars.into(), ..Context::default() })
}

fn matrix_of(root: &Node) -> Result<Option<Node>> {
    let include = root.entries()?.iter().find(|entry| &*entry.key == "include");
    match (root.get("matrix"), include) {
        (Some(_), Some(include)) => Err(include.place.problem("`include` belongs under `matrix`; indent it")),
        (None, Some(include)) => Ok(Some(Node { place: include.place, kind: Kind::Map([include.clone()].into()) })),
        (matrix, None) => Ok(matrix.cloned()),
    }
}

/// The matrix of the file that `from` names, if it names one. A list under `from` is an axis like any other.
fn from_file(
    matrix: &Node,
    sources: &mut Sources,
    folder: &Path,
    templates: &Templates,
    context: &Context,
) -> Result<Option<Node>> {
    let Some(from) = matrix.get("from").filter(|from| from.as_text().is_some()) else { return Ok(None) };
    if matrix.check_keys(keys::FROM).is_err() {
        return Err(from
            .place
            .problem("`from` stands for the whole matrix, so no other key but `job` may be beside it"));
    }
    let file = sources.read(&folder.join(&*templates.render(from, context)?), from.place)?;
    let job = matrix.get("job");
    let name = job.map(|job| templates.render(job, context)).transpose()?;
    let found = match (workflow::jobs(&file), job) {
        (Some(jobs), _) => workflow::matrix(jobs, name.as_deref(), job.unwrap_or(from).place)?,
        (None, Some(job)) => {
            return Err(job.place.problem("`job` is for a GitHub workflow, and that file has no jobs"));
        }
        (None, None) => file.get("matrix").filter(|inner| inner.is_map()).unwrap_or(&file),
    };
    Ok(Some(found.clone()))
}

fn check_no_axis_is_hidden(matrix: &Node, vars: &[Entry]) -> Result<()> {
    let is_axis = |var: &&Entry| !keys::RULES.contains(&&*var.key) && matrix.get(&var.key).is_some();
    match vars.iter().find(is_axis) {
        Some(Entry { key, place: Place::Arguments, .. }) => {
            Err(Place::Arguments.problem(format!("--var {key}: that is an axis; choose among its values with --only")))
        }
        Some(Entry { key, place, .. }) => Err(place.problem(format!("`{key}` is both in `vars` and an axis"))),
        None => Ok(()),
    }
}

/// Refuses a `--var` that would change nothing.
fn check_flags(flags: &[(String, String)], root: &Node, rows: &[Row], templates: &Templates) -> Result<()> {
    let declared = root.get("vars").map_or(Ok(&[][..]), Node::entries)?;
    let in_every_row = |name: &str| rows.iter().all(|row| find(&row.variables, name).is_some());
    for (key, _) in flags {
        if in_every_row(key) {
            return Err(
                Place::Arguments.problem(format!("--var {key}: the matrix sets that in every cell; use --only"))
            );
        }
        let known = || declared.iter().map(|entry| &*entry.key).chain(templates.names_used());
        if !known().any(|name| name == key) {
            let mut settable: Vec<_> = known().filter(|name| *name != "matrix" && !in_every_row(name)).collect();
            settable.sort_unstable();
            settable.dedup();
            return Err(Place::Arguments.problem(format!("--var: {}", unknown("variable", key, &settable))));
        }
    }
    Ok(())
}
