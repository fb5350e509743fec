//! Reads the `build` key.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::error::Result;
use super::keys;
use super::node::Node;
use super::scope::Scope;
use super::values::{absolute, parse_image, parse_line};
use crate::hash::sha256;
use crate::model::cell::{Base, Build, Cell};

pub fn build(node: &Node, scope: &Scope) -> Result<Build> {
    node.check_keys(keys::BUILD)?;
    let folder = scope.shared.folder;
    let dockerfile = scope.optional(node, "dockerfile", |text| existing(text, folder, "file", Path::is_file))?;
    let context = scope.optional(node, "context", |text| existing(text, folder, "folder", Path::is_dir))?;
    let context =
        context.or_else(|| Some(dockerfile.as_ref()?.parent()?.to_owned())).unwrap_or_else(|| folder.to_owned());
    let dockerfile = match dockerfile {
        Some(path) => path,
        None => {
            existing("Dockerfile", &context, "file", Path::is_file).map_err(|why| scope.problem(node.place, why))?
        }
    };
    let args = scope.environment(node, "args")?;
    let target = scope.optional(node, "target", parse_line)?;
    let network = scope.optional(node, "network", parse_line)?;
    let tag = scope.optional(node, "tag", parse_tag)?.unwrap_or_else(|| {
        let hash = sha256(format!("{:?}", (&dockerfile, &context, &args, &target, &network)));
        format!("gpuvet-build:{}", &hash[..16])
    });
    Ok(Build { tag, dockerfile, context, args, target, network, secrets: Vec::new() })
}

/// The scalars of `node`, or the node itself where it holds none.
pub fn values(node: &Node) -> Vec<&Node> {
    match node.entries() {
        Ok(entries) if !entries.is_empty() => entries.iter().flat_map(|entry| values(&entry.value)).collect(),
        _ => vec![node],
    }
}

/// Two builds with one tag would take it from each other, and the report would name the wrong image.
pub fn check_tags(root: &Node, cells: &[Cell]) -> Result<()> {
    let Some(node) = root.get("build").and_then(|build| build.get("tag")) else { return Ok(()) };
    let mut first_with = HashMap::new();
    for cell in cells {
        let Base::Build(build) = &cell.base else { continue };
        let (first, first_build) = *first_with.entry(&build.tag).or_insert((cell, build));
        // As in Docker's own cache, secrets do not tell builds apart.
        if **first_build != (Build { secrets: first_build.secrets.clone(), ..(**build).clone() }) {
            let (tag, one, other) = (&build.tag, &first.id, &cell.id);
            return Err(node.place.problem(format!(
                "`{tag}` names different builds in the cells {one} and {other}; put what differs in the tag"
            )));
        }
    }
    Ok(())
}

fn existing(text: &str, folder: &Path, what: &str, is_one: fn(&Path) -> bool) -> Result<PathBuf, String> {
    let path = PathBuf::from(absolute(text, folder)?);
    if is_one(&path) { Ok(path) } else { Err(format!("there is no {what} {}", path.display())) }
}

fn parse_tag(text: &str) -> Result<String, String> {
    if text.contains('@') {
        return Err(format!("`{text}` holds a digest, which an image gets only when it is pushed"));
    }
    parse_image(text)
}
