//! Stacks: the sets of CUDA libraries that an image holds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::library::Library;
use super::serde_as_text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum StackKind {
    Loader,
    Wheels,
    Conda,
}

serde_as_text!(StackKind);

/// A set of CUDA libraries that one program would load together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub kind: StackKind,
    pub libraries: BTreeMap<Library, LibraryFile>,
    /// Folders that a process must search first for these libraries to find each other.
    pub search_first: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LibraryFile {
    /// Its file name is the soname, such as `libcudnn.so.9`.
    pub path: PathBuf,
    pub major: u64,
}
