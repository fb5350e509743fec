//! The schema, the starter file and the manual say what the parser does.

use std::collections::BTreeSet;

use serde_json::Value;

use super::cells;
use crate::matrix::{STARTER, keys, schema};

const MANUAL: &str = include_str!("../../../docs/matrix.md");

/// Each top-level key that holds mappings, and their keys.
const NESTED: [(&str, &[&str]); 10] = [
    ("secrets", keys::SECRET),
    ("build", keys::BUILD),
    ("matrix", keys::RULES),
    ("require", keys::SELECTION),
    ("skip", keys::SELECTION),
    ("known_failures", keys::KNOWN_FAILURE),
    ("imports", keys::IMPORT),
    ("commands", keys::COMMAND),
    ("targets", keys::TARGETS),
    ("container", keys::CONTAINER),
];

/// The described keys of the first mapping that a schema allows.
fn keys_of(schema: &Value) -> Option<BTreeSet<&str>> {
    match schema["properties"].as_object() {
        Some(keys) => {
            Some(keys.iter().filter(|(_, key)| key["description"].is_string()).map(|(name, _)| &**name).collect())
        }
        None => schema["anyOf"].as_array()?.iter().find_map(keys_of),
    }
}

#[test]
fn the_schema_describes_just_the_keys_that_the_parser_takes() {
    let schema = schema();
    assert_eq!(keys_of(&schema), Some(keys::FILE.iter().copied().collect()));
    for (name, keys) in NESTED {
        assert_eq!(keys_of(&schema["properties"][name]), Some(keys.iter().copied().collect()), "{name}");
    }
}

#[test]
fn the_manual_names_every_key() {
    for key in keys::FILE.iter().chain(NESTED.iter().flat_map(|(_, keys)| *keys)) {
        assert!(MANUAL.contains(&format!("`{key}`")), "{key}");
    }
}

#[test]
fn the_manuals_examples_load() {
    let examples = MANUAL.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let matrices: Vec<_> = examples.map(cells).collect();
    assert_eq!(matrices.iter().map(Vec::len).collect::<Vec<_>>(), [6, 4, 2]);
    assert!(MANUAL.contains(&format!("`{}`", matrices[0][3].id)));
}

#[test]
fn the_starter_loads_with_and_without_its_suggestions() {
    assert_eq!(cells(STARTER).len(), 3);
    let is_suggestion =
        |text: &&str| text.starts_with("  ") || keys::FILE.iter().any(|key| text.starts_with(&format!("{key}:")));
    let lines: Vec<_> =
        STARTER.lines().map(|line| line.strip_prefix("# ").filter(is_suggestion).unwrap_or(line)).collect();
    let first = cells(lines.join("\n")).remove(0);
    assert_eq!((first.commands.len(), first.known_failures.len(), first.container.mounts.len()), (1, 1, 1));
}
