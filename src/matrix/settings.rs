//! Reads the file's top-level keys into one cell.

use std::str::FromStr;

use super::error::{Place, Result};
use super::node::{Node, find};
use super::scope::Scope;
use super::values::{self, parse_choice, parse_duration, parse_line};
use super::{build, checks, container};
use crate::model::cell::{Base, Build, Cell, GpuChoice, Packages};

/// A cell with all but its `vars` and `declared`. `name` is the matrix's, and `place` the row's.
pub fn cell(root: &Node, scope: &Scope, name: &str, place: Place) -> Result<Cell> {
    let packages = packages(root, scope)?;
    let secrets = checks::secrets(root, scope)?;
    let base = match base(root, scope)? {
        Some(Base::Build(build)) => Base::Build(Box::new(Build { secrets: secrets.clone(), ..*build })),
        Some(base) => base,
        None if !packages.requirements.is_empty() => Base::Minimal,
        None => {
            let cause = "there is nothing to vet; give an `image`, a `build` or `packages`";
            return Err(scope.problem(place, cause.to_owned()));
        }
    };
    let id = match &base {
        _ if !scope.id.is_empty() => &scope.id,
        Base::Image(reference) => reference,
        Base::Build(_) | Base::Minimal | Base::Host => name,
    };
    let defaults = Cell::new(id.to_owned(), base);
    Ok(Cell {
        packages,
        secrets,
        platform: variable(scope, "platform", values::parse_platform)?.flatten(),
        require: checks::selection(root, "require", scope)?,
        skip: checks::selection(root, "skip", scope)?,
        known_failures: checks::known_failures(root, scope)?,
        imports: checks::imports(root, scope)?,
        commands: checks::commands(root, scope)?,
        targets: checks::targets(root, scope)?,
        container: root.get("container").map(|node| container::settings(node, scope)).transpose()?.unwrap_or_default(),
        python_path: scope.optional(root, "python_path", values::parse_image_path)?.map(Into::into),
        runs_on: scope.optional(root, "runs_on", parse_line)?,
        gpus: gpus(root, scope)?.unwrap_or_else(|| defaults.gpus.clone()),
        suite: scope.optional(root, "suite", parse_choice)?.unwrap_or(defaults.suite),
        timeout: scope.optional(root, "timeout", parse_duration)?.unwrap_or(defaults.timeout),
        check_timeout: scope.optional(root, "check_timeout", parse_duration)?,
        ..defaults
    })
}

/// A cell's variable `image` takes the place of the key `image` or `build`, unless that key is made from it.
fn base(root: &Node, scope: &Scope) -> Result<Option<Base>> {
    let overridden =
        |key: &Node| find(&scope.context.cell, "image").is_some() && !scope.shared.templates.uses(key, "image");
    match (root.get("image"), root.get("build")) {
        (Some(_), Some(key)) => {
            Err(key.place.problem("give `image` or `build`, not both; `tag` under `build` names what is built"))
        }
        (Some(key), None) if !overridden(key) => {
            Ok(scope.optional(root, "image", values::parse_image)?.map(Base::Image))
        }
        (None, Some(key)) if build::values(key).into_iter().all(overridden) => by_variable(scope),
        (None, Some(key)) => Ok(Some(Base::Build(Box::new(build::build(key, scope)?)))),
        _ => by_variable(scope),
    }
}

fn by_variable(scope: &Scope) -> Result<Option<Base>> {
    Ok(variable(scope, "image", values::parse_image)?.map(Base::Image))
}

/// Parses a variable that has a meaning of its own. It is already filled in.
fn variable<T>(scope: &Scope, name: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    let Some(node) = scope.context.get(name) else { return Ok(None) };
    let text = node.as_text().ok_or_else(|| node.is_not(&format!("a single value for the variable `{name}`")))?;
    parse(text.trim()).map(Some).map_err(|cause| node.place.problem(format!("{name}: {cause}")))
}

fn packages(root: &Node, scope: &Scope) -> Result<Packages> {
    let folder = scope.shared.folder;
    let requirements = scope.list(root, "packages", |text| values::parse_package(text, folder))?;
    let indexes = scope.list(root, "extra_index", |text| values::parse_index(text, folder))?;
    Ok(Packages {
        requirements: requirements.into_iter().flatten().collect(),
        extra_indexes: indexes.into_iter().flatten().collect(),
    })
}

fn gpus(root: &Node, scope: &Scope) -> Result<Option<GpuChoice>> {
    let Some(node) = root.get("gpus") else { return Ok(None) };
    let text = scope.list(root, "gpus", parse_line)?.join(",");
    GpuChoice::from_str(&text).map(Some).map_err(|cause| node.place.problem(format!("gpus: {cause}")))
}
