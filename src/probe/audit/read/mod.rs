//! Reads files that may be huge, damaged or no regular files at all. Nothing here maps or runs them.

pub mod elf;
pub mod fatbin;
pub mod symbols;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use elf::{Elf, Unusable};

/// A header can claim any size. The largest real table, TensorFlow's symbol names, is a fraction of this.
const LARGEST_TABLE: u64 = 256 << 20;
const LONGEST_TEXT: u64 = 32 << 20;

/// Parses each file once, however many processes and links lead to it.
#[derive(Default)]
pub struct Files(RefCell<HashMap<PathBuf, Result<Rc<Elf>, Unusable>>>);

impl Files {
    pub fn elf(&self, path: &Path) -> Result<Rc<Elf>, Unusable> {
        // Most paths that a search tries lead nowhere, and one `stat` says so.
        let real = path.is_file().then(|| path.canonicalize().ok()).flatten().ok_or(Unusable::Ignored)?;
        self.0.borrow_mut().entry(real).or_insert_with_key(|real| Elf::read(real).map(Rc::new)).clone()
    }
}

/// Opens regular files only: opening a FIFO would block.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok()).flatten()
}

/// A text file's contents, or nothing.
pub fn text(path: &Path) -> String {
    let mut bytes = Vec::new();
    if let Some(file) = open(path) {
        // What was read before an error is still of use.
        let _ = file.take(LONGEST_TEXT).read_to_end(&mut bytes);
    }
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The paths in a folder, sorted.
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
