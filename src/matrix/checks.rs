//! Reads the keys that add checks, choose among them or excuse them.

use super::error::Result;
use super::keys;
use super::node::{Kind, Node};
use super::scope::Scope;
use super::values::{parse_byte, parse_choice, parse_command_name, parse_duration, parse_module, parse_secret_name};
use crate::model::cell::{KnownFailure, UserCommand};
use crate::model::check_id::CheckGlob;
use crate::model::targets::Targets;

/// `require` or `skip`.
pub fn selection(root: &Node, key: &str, scope: &Scope) -> Result<Vec<CheckGlob>> {
    let mut globs = Vec::new();
    for entry in scope.entries(root, key, keys::SELECTION)? {
        if entry.is_map() {
            globs.extend(checks_of(entry, scope)?);
        } else {
            globs.push(scope.glob(entry)?);
        }
    }
    Ok(globs)
}

pub fn known_failures(root: &Node, scope: &Scope) -> Result<Vec<KnownFailure>> {
    let known_failure = |entry: &Node| {
        if !entry.is_map() {
            return Err(entry.is_not("a mapping with `checks` and `reason`"));
        }
        Ok(KnownFailure {
            checks: checks_of(entry, scope)?,
            kind: scope.optional(entry, "kind", parse_choice)?,
            reason: scope.parse(entry.required("reason")?, |text| match text {
                "" => Err("a known failure needs its reason".to_owned()),
                _ => Ok(text.to_owned()),
            })?,
        })
    };
    scope.entries(root, "known_failures", keys::KNOWN_FAILURE)?.into_iter().map(known_failure).collect()
}

fn checks_of(entry: &Node, scope: &Scope) -> Result<Vec<CheckGlob>> {
    let checks = entry.required("checks")?;
    if checks.items().is_empty() {
        return Err(checks.place.problem("`checks` needs at least one glob, such as `gemm/*`"));
    }
    checks.items().iter().map(|glob| scope.glob(glob)).collect()
}

pub fn imports(root: &Node, scope: &Scope) -> Result<Vec<String>> {
    let mut modules = Vec::new();
    for entry in scope.entries(root, "imports", keys::IMPORT)? {
        let module = if entry.is_map() { entry.required("module")? } else { entry };
        add_new(&mut modules, [scope.parse(module, parse_module)?], entry, scope)?;
    }
    Ok(modules)
}

pub fn secrets(root: &Node, scope: &Scope) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in scope.entries(root, "secrets", keys::SECRET)? {
        let name = if entry.is_map() { entry.required("name")? } else { entry };
        add_new(&mut names, [scope.parse(name, parse_secret_name)?], entry, scope)?;
    }
    Ok(names)
}

pub fn targets(root: &Node, scope: &Scope) -> Result<Targets> {
    let mut targets = Targets::default();
    for entry in scope.entries(root, "targets", keys::TARGETS)? {
        if !entry.is_map() {
            return Err(entry.is_not("a mapping such as `{gpus: [sm_90], drivers: [535]}`"));
        }
        add_new(&mut targets.gpus, scope.list(entry, "gpus", str::parse)?, entry, scope)?;
        add_new(&mut targets.drivers, scope.list(entry, "drivers", str::parse)?, entry, scope)?;
    }
    Ok(targets)
}

/// Each of these becomes a check, and an id must not be there twice.
fn add_new<T: PartialEq>(
    held: &mut Vec<T>,
    new: impl IntoIterator<Item = T>,
    entry: &Node,
    scope: &Scope,
) -> Result<()> {
    for item in new {
        scope.shared.budget.work(held.len(), entry.place)?;
        if !held.contains(&item) {
            held.push(item);
        }
    }
    Ok(())
}

pub fn commands(root: &Node, scope: &Scope) -> Result<Vec<UserCommand>> {
    let mut commands: Vec<UserCommand> = Vec::new();
    for entry in scope.entries(root, "commands", keys::COMMAND)? {
        let command = command(entry, scope)?;
        scope.shared.budget.work(commands.len(), entry.place)?;
        if commands.iter().any(|earlier| earlier.name == command.name) {
            return Err(scope.problem(entry.place, format!("two commands are named `{}`", command.name)));
        }
        commands.push(command);
    }
    Ok(commands)
}

fn command(entry: &Node, scope: &Scope) -> Result<UserCommand> {
    if !entry.is_map() {
        return Err(entry.is_not("a mapping with `name` and `run`"));
    }
    let patterns = |key| match entry.get(key) {
        Some(node) if node.as_text().is_some() => Ok(vec![scope.regex(node)?]),
        _ => entry.items_of(key).iter().map(|node| scope.regex(node)).collect(),
    };
    Ok(UserCommand {
        name: scope.parse(entry.required("name")?, parse_command_name)?,
        argv: argv(entry.required("run")?, scope)?,
        env: scope.env(entry)?,
        timeout: scope.optional(entry, "timeout", parse_duration)?,
        gpus: scope.optional(entry, "gpus", parse_byte)?.map_or(1, u32::from),
        exit_code: scope.optional(entry, "exit_code", parse_byte)?.map_or(0, i32::from),
        stdout: patterns("stdout")?,
        stderr: patterns("stderr")?,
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
