//! Reads the keys that add checks, select them or accept their failures.

use super::error::Result;
use super::keys;
use super::node::{Field, Kind, Mapping, Node};
use super::scope::Scope;
use super::values::{parse_byte, parse_choice, parse_command_name, parse_duration};
use crate::model::cell::{KnownFailure, UserCommand};
use crate::model::check_id::CheckGlob;
use crate::model::targets::Targets;

/// `require` or `skip`.
pub fn selection(list: Field, scope: &Scope) -> Result<Vec<CheckGlob>> {
    let mut globs = Vec::new();
    for (entry, keys::Selection { checks }) in scope.entries(list)? {
        if entry.is_map() {
            globs.extend(check_globs(checks, scope)?);
        } else {
            globs.push(scope.glob(entry)?);
        }
    }
    Ok(globs)
}

pub fn known_failures(list: Field, scope: &Scope) -> Result<Vec<KnownFailure>> {
    let known_failure = |(entry, keys): (&Node, keys::KnownFailure)| {
        entry.check_is_map("a mapping with `checks` and `reason`")?;
        Ok(KnownFailure {
            checks: check_globs(keys.checks, scope)?,
            kind: scope.optional(keys.kind, parse_choice)?,
            reason: scope.parse(keys.reason.required()?, |text| match text {
                "" => Err("a known failure needs its reason".to_owned()),
                _ => Ok(text.to_owned()),
            })?,
        })
    };
    scope.entries(list)?.into_iter().map(known_failure).collect()
}

fn check_globs(checks: Field, scope: &Scope) -> Result<Vec<CheckGlob>> {
    let checks = checks.required()?;
    if checks.items().is_empty() {
        return Err(checks.place.problem("`checks` needs at least one glob, such as `gemm/*`"));
    }
    checks.items().iter().map(|glob| scope.glob(glob)).collect()
}

/// A list of distinct names. An entry is a name, or a mapping that has one in the field that `pick` gives.
pub fn names<'a, T: Mapping<'a>>(
    list: Field<'a>,
    pick: fn(T) -> Field<'a>,
    parse: fn(&str) -> Result<String, String>,
    scope: &Scope,
) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for (entry, keys) in scope.entries(list)? {
        let name = if entry.is_map() { pick(keys).required()? } else { entry };
        add_new(&mut names, vec![scope.parse(name, parse)?], entry, scope)?;
    }
    Ok(names)
}

pub fn targets(list: Field, scope: &Scope) -> Result<Targets> {
    let mut targets = Targets::default();
    for (entry, keys::Targets { gpus, drivers }) in scope.entries(list)? {
        entry.check_is_map("a mapping such as `{gpus: [sm_90], drivers: [535]}`")?;
        add_new(&mut targets.gpus, scope.list(gpus, str::parse)?, entry, scope)?;
        add_new(&mut targets.drivers, scope.list(drivers, str::parse)?, entry, scope)?;
    }
    Ok(targets)
}

/// Leaves out repeats: each item becomes a check, and check ids are unique.
fn add_new<T: PartialEq>(existing: &mut Vec<T>, new: Vec<T>, entry: &Node, scope: &Scope) -> Result<()> {
    for item in new {
        scope.shared.budget.add_steps(existing.len(), entry.place)?;
        if !existing.contains(&item) {
            existing.push(item);
        }
    }
    Ok(())
}

pub fn commands(list: Field, scope: &Scope) -> Result<Vec<UserCommand>> {
    let mut commands: Vec<UserCommand> = Vec::new();
    for (entry, keys) in scope.entries(list)? {
        entry.check_is_map("a mapping with `name` and `run`")?;
        let command = command(&keys, scope)?;
        scope.shared.budget.add_steps(commands.len(), entry.place)?;
        if commands.iter().any(|earlier| earlier.name == command.name) {
            return Err(scope.problem(entry.place, format!("two commands are named `{}`", command.name)));
        }
        commands.push(command);
    }
    Ok(commands)
}

fn command(keys: &keys::Command, scope: &Scope) -> Result<UserCommand> {
    let patterns = |field: Field| match field.get() {
        Some(node) if node.as_text().is_some() => Ok(vec![scope.regex(node)?]),
        _ => field.items().iter().map(|node| scope.regex(node)).collect(),
    };
    Ok(UserCommand {
        name: scope.parse(keys.name.required()?, parse_command_name)?,
        argv: argv(keys.run.required()?, scope)?,
        env: scope.environment(keys.env)?,
        timeout: scope.optional(keys.timeout, parse_duration)?,
        gpus: scope.optional(keys.gpus, parse_byte)?.map_or(1, u32::from),
        exit_code: scope.optional(keys.exit_code, parse_byte)?.map_or(0, i32::from),
        stdout: patterns(keys.stdout)?,
        stderr: patterns(keys.stderr)?,
    })
}

fn argv(run: &Node, scope: &Scope) -> Result<Vec<String>> {
    let words = run.items().iter().map(|word| Ok(scope.text(word)?.into_owned())).collect::<Result<Vec<_>>>()?;
    // An empty script would exit with 0, and pass.
    if words.first().is_none_or(|first| first.trim().is_empty()) {
        return Err(scope.problem(run.place, "`run` is empty".to_owned()));
    }
    Ok(match run.kind {
        Kind::List(_) => words,
        // As in a GitHub Actions step, the first line that fails ends the script.
        _ => ["/bin/sh", "-e", "-c"].map(str::to_owned).into_iter().chain(words).collect(),
    })
}
