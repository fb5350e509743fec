//! The names of a results folder's files, and the one way in which they are written.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{HASH_DIGITS, short_hash};
use crate::model::results::CellResult;

pub const RESULTS: &str = "results.json";
pub const CELLS: &str = "cells";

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

/// Whether `cell_stem` could have named it. The folder may hold a user's own files too.
pub fn is_cell_file(path: &Path) -> bool {
    let hash = path.file_stem().and_then(|stem| stem.to_str()?.rsplit_once('-')).map_or("", |(_, hash)| hash);
    let hashed = hash.len() == HASH_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    hashed && path.extension().is_some_and(|it| it == "json" || it == "log")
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
    let mut file =
        tempfile::Builder::new().prefix(".gpuvet-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    write(file.as_file_mut())?;
    file.persist(path)?;
    Ok(())
}
