//! A results folder's files: their names, how to tell them from a user's, and the one way in which they are written.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{HASH_DIGITS, short_hash};
use crate::model::results::CellResult;

pub const RESULTS: &str = "results.json";
pub const JUNIT: &str = "junit.xml";
pub const TABLE: &str = "table.md";
pub const PAGE: &str = "report.html";
/// The results of a command that was refused, beside those of the last run that was not.
pub const REFUSED: &str = "refused.json";
/// Every file at the top of a results folder.
pub const TOP_FILES: [&str; 5] = [RESULTS, JUNIT, TABLE, PAGE, REFUSED];
pub const CELLS: &str = "cells";
const TEMPORARY_PREFIX: &str = ".gpuvet-unfinished-";
/// Enough of a file to hold the words that show it to be gpuvet's, after the longest name that a matrix can have.
const HEAD_BYTES: u64 = 512 << 10;

/// The path of a cell's files, less the extension: readable, safe in any artifact store, and unique through its hash.
pub fn cell_stem(folder: &Path, id: &str) -> PathBuf {
    folder.join(CELLS).join(slug(id))
}

/// The same in a merged folder, for a cell that has several results.
pub fn result_stem(folder: &Path, cell: &CellResult) -> PathBuf {
    cell_stem(folder, &format!("{}@{}", cell.id, cell.run))
}

pub fn slug(text: &str) -> String {
    let readable: String =
        text.chars().take(100).map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' }).collect();
    format!("{}-{}", readable.trim_start_matches('.'), short_hash(text))
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not gpuvet's, and would be replaced; move it, or choose another --out", .0.display())]
pub struct ForeignFile(PathBuf);

/// Refuses a folder in which writing results would replace a file of the user's.
pub fn check_ownership(folder: &Path) -> Result<(), ForeignFile> {
    let mut files = TOP_FILES.iter().map(|name| folder.join(name));
    // Nothing can replace a folder, so that is an error when it is tried.
    let is_foreign = |file: &PathBuf| file.symlink_metadata().is_ok_and(|it| !it.is_dir()) && !is_own_file(file);
    files.find(is_foreign).map_or(Ok(()), |file| Err(ForeignFile(file)))
}

/// Whether gpuvet wrote it, by its name and its first words. A results folder may hold a user's own files too.
pub fn is_own_file(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let starts = |words: &str| head(path).is_some_and(|head| head.starts_with(words));
    match name {
        RESULTS | REFUSED => holds_results(path),
        JUNIT => starts("<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<testsuites name=\"gpuvet\" "),
        TABLE => starts("**gpuvet: "),
        PAGE => head(path).is_some_and(|head| head.lines().take(12).any(|line| line.ends_with(" · gpuvet</title>"))),
        _ if path.parent().is_some_and(|parent| parent.ends_with(CELLS)) && is_cell_file(path) => true,
        _ => name.starts_with(TEMPORARY_PREFIX),
    }
}

/// Whether it begins as a `results.json` does, whatever its name.
pub fn holds_results(path: &Path) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let start = r#"^\{"format":[0-9]+,"name":".*?","run":\{"id":"[^"]*","gpuvet":"#;
        Regex::new(&start.replace('{', r"{\s*").replace(':', r":\s*").replace(',', r",\s*")).expect("it is valid")
    });
    head(path).is_some_and(|head| START.is_match(&head))
}

/// A cell's files hold its id, and are named after a hash of that id.
fn is_cell_file(path: &Path) -> bool {
    #[derive(Deserialize)]
    struct Names {
        id: String,
        run: String,
    }
    let stem = path.file_stem().and_then(OsStr::to_str).unwrap_or_default();
    let is_result = |path: &Path| {
        let names = fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        names.is_some_and(|Names { id, run }| stem == slug(&id) || stem == slug(&format!("{id}@{run}")))
    };
    let is_log = |head: String| Some(slug(head.lines().next()?.rsplit_once(": ")?.0) == stem);
    let is_hashed = stem.rsplit_once('-').is_some_and(|(_, hash)| hash.len() == HASH_DIGITS);
    match path.extension().and_then(OsStr::to_str) {
        Some("json") if is_hashed => is_result(path),
        Some("log") if is_hashed => {
            head(path).and_then(is_log) == Some(true) || is_result(&path.with_extension("json"))
        }
        _ => false,
    }
}

/// Nothing, for what is not a plain file. gpuvet writes no links.
fn head(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    path.symlink_metadata().ok().filter(Metadata::is_file)?;
    File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Replaces a file atomically, so that a reader never sees half of it.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    replace_with(path, |file| file.write_all(text.as_bytes()))
}

/// The same, without holding the whole text in memory.
pub fn replace_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    replace_with(path, |file| {
        let mut buffer = BufWriter::with_capacity(64 * 1024, file);
        serde_json::to_writer_pretty(&mut buffer, value)?;
        buffer.flush()
    })
}

fn replace_with(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    write(file.as_file_mut())?;
    file.persist(path)?;
    Ok(())
}
