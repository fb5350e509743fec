//! How a cell's variables are named in its id, in `where` and in `--only`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::error::{listing, unknown};
use crate::model::cell::Vars;
use crate::model::text::one_line;

/// A variable that holds no mapping.
#[derive(Debug)]
pub struct Leaf<'a> {
    /// `stack.torch`
    pub path: String,
    /// `torch`
    name: &'a str,
    pub text: String,
}

pub fn leaves(vars: &Vars) -> Vec<Leaf<'_>> {
    fn collect<'a>(vars: &'a Vars, prefix: &str, leaves: &mut Vec<Leaf<'a>>) {
        for (name, value) in vars {
            match value {
                Value::Object(inner) => collect(inner, &format!("{prefix}{name}."), leaves),
                _ => leaves.push(Leaf { path: [prefix, name].concat(), name, text: text(value) }),
            }
        }
    }
    let mut leaves = Vec::new();
    collect(vars, "", &mut leaves);
    leaves
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join("+"),
        other => other.to_string(),
    }
}

/// Whether the variable at `path` has this value, in any case. One that the cell lacks is empty.
pub fn has_value(leaves: &[Leaf], path: &str, value: &str) -> bool {
    leaves.iter().find(|leaf| leaf.path == path).map_or("", |leaf| &leaf.text).eq_ignore_ascii_case(value)
}

/// The variables of all the cells of a matrix.
#[derive(Debug, Default)]
pub struct Names {
    paths: BTreeSet<String>,
    by_leaf: BTreeMap<String, Vec<String>>,
}

impl Names {
    pub fn of<'a>(cells: impl IntoIterator<Item = &'a Vars>) -> Self {
        let mut names = Self::default();
        for leaf in cells.into_iter().flat_map(leaves) {
            if !names.paths.contains(&leaf.path) {
                names.by_leaf.entry(leaf.name.to_owned()).or_default().push(leaf.path.clone());
                names.paths.insert(leaf.path);
            }
        }
        names
    }

    /// `cuda=12.8.1,torch=2.8.0`. Empty for a cell with no variables.
    pub fn id(&self, leaves: &[Leaf]) -> String {
        let pair = |leaf: &Leaf| {
            let unique = self.by_leaf.get(leaf.name).is_some_and(|paths| paths.len() == 1);
            [if unique { leaf.name } else { &leaf.path }, "=", &leaf.text].concat()
        };
        one_line(&leaves.iter().map(pair).collect::<Vec<_>>().join(","))
    }

    /// The path that a dotted path or a leaf's name stands for.
    pub fn resolve(&self, key: &str) -> Result<&str, String> {
        match (self.paths.get(key), self.by_leaf.get(key).map(Vec::as_slice)) {
            (Some(path), _) | (None, Some([path])) => Ok(path),
            (None, Some(paths)) => Err(format!("`{key}` could be any of {}; write its whole path", listing(paths))),
            (None, None) => Err(unknown("matrix variable", key, &self.paths.iter().collect::<Vec<_>>())),
        }
    }
}

/// `cuda is one of 12.6.3, 12.8.1`, for a filter that matched nothing.
pub fn values_of<'a>(path: &str, cells: impl IntoIterator<Item = &'a Vars>) -> String {
    let found = cells.into_iter().flat_map(leaves).filter(|leaf| leaf.path == path).map(|leaf| leaf.text);
    format!("{path} is one of {}", listing(&found.collect::<BTreeSet<_>>().iter().collect::<Vec<_>>()))
}
