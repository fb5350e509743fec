//! Reads the `build` key.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::error::Result;
use super::keys;
use super::node::{Field, Mapping, Node};
use super::scope::Scope;
use super::values::{absolute, parse_image, parse_line};
use crate::hash::sha256;
use crate::model::cell::{Base, Build, Cell};

pub fn build(node: &Node, secrets: &[String], scope: &Scope) -> Result<Build> {
    let keys = keys::Build::checked(node)?;
    let folder = scope.shared.folder;
    let dockerfile = scope.optional(keys.dockerfile, |text| existing(text, folder, "file", Path::is_file))?;
    let context = scope.optional(keys.context, |text| existing(text, folder, "folder", Path::is_dir))?;
    let context =
        context.or_else(|| Some(dockerfile.as_ref()?.parent()?.to_owned())).unwrap_or_else(|| folder.to_owned());
    let dockerfile = match dockerfile {
        Some(path) => path,
        None => {
            existing("Dockerfile", &context, "file", Path::is_file).map_err(|why| scope.problem(node.place, why))?
        }
    };
    let args = scope.environment(keys.args)?;
    let target = scope.optional(keys.target, parse_line)?;
    let network = scope.optional(keys.network, parse_line)?;
    let tag = scope.optional(keys.tag, parse_tag)?.unwrap_or_else(|| {
        let hash = sha256(format!("{:?}", (&dockerfile, &context, &args, &target, &network)));
        format!("gpuvet-build:{}", &hash[..16])
    });
    Ok(Build { tag, dockerfile, context, args, target, network, secrets: secrets.to_vec() })
}

/// Of two builds with one tag, the later would replace the earlier, and the report would name the wrong image.
pub fn check_tags(build: Field, cells: &[Cell]) -> Result<()> {
    let Some(node) = build.get().and_then(|build| keys::Build::of(build).tag.get()) else { return Ok(()) };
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
