//! A root filesystem as a list of entries, to be described or written as a tar archive.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use tar::{Builder, EntryType, Header};

use crate::provision::ProvisionError;
use crate::provision::error::IoContext;

/// These lead into `/usr`, so that a file is found under either name whichever this machine uses.
const MERGED: [&str; 4] = ["bin", "lib", "lib64", "sbin"];

#[derive(Debug)]
pub enum Entry {
    Dir {
        mode: u32,
    },
    Link(PathBuf),
    Text(String),
    /// A file of this machine's, with the size and time that stand for its contents.
    Copy {
        source: PathBuf,
        stamp: (u64, i64, i64),
    },
    /// Compiled Python. It is left out of the hash, since Python rewrites it as it runs and it only affects speed.
    Bytecode(PathBuf),
}

impl Entry {
    pub const DIR: Self = Self::Dir { mode: 0o755 };

    pub fn copy(source: &Path) -> Result<Self, ProvisionError> {
        let metadata = source.metadata().cannot("read", source)?;
        Ok(Self::Copy { source: source.to_owned(), stamp: (metadata.len(), metadata.mtime(), metadata.mtime_nsec()) })
    }
}

#[derive(Debug)]
pub struct Tree(BTreeMap<PathBuf, Entry>);

impl Tree {
    pub fn new() -> Self {
        let mut tree =
            Self(MERGED.iter().map(|name| (name.into(), Entry::Link(Path::new("usr").join(name)))).collect());
        MERGED.iter().for_each(|name| tree.add(Path::new("/usr").join(name), Entry::DIR));
        tree
    }

    /// Adds an entry and the folders above it. Of two entries for one path, the first stays.
    pub fn add(&mut self, path: impl AsRef<Path>, entry: Entry) {
        let path = place(path.as_ref());
        for parent in path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
            self.0.entry(parent.to_owned()).or_insert(Entry::DIR);
        }
        self.0.entry(path).or_insert(entry);
    }

    /// Text that changes whenever the contents would.
    pub fn describe(&self) -> String {
        let line = |(path, entry): (&PathBuf, &Entry)| match entry {
            Entry::Copy { source, stamp } => format!("{path:?} from {source:?} {stamp:?}\n"),
            other => format!("{path:?} {other:?}\n"),
        };
        self.0.iter().filter(|(path, _)| !path.iter().any(|part| part == "__pycache__")).map(line).collect()
    }

    /// Writes the root filesystem, as `docker import` takes it.
    pub fn write_tar(&self, out: impl Write) -> io::Result<()> {
        let mut archive = Builder::new(out);
        for (path, entry) in &self.0 {
            match entry {
                Entry::Dir { mode } => {
                    archive.append_data(&mut header(EntryType::Directory, *mode, 0), path, io::empty())
                }
                Entry::Link(target) => archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target),
                Entry::Text(text) => archive.append_data(
                    &mut header(EntryType::Regular, 0o644, text.len() as u64),
                    path,
                    text.as_bytes(),
                ),
                Entry::Copy { source, .. } => File::open(source).and_then(|file| append(&mut archive, path, file)),
                Entry::Bytecode(source) => match File::open(source) {
                    Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Ok(()),
                    opened => opened.and_then(|file| append(&mut archive, path, file)),
                },
            }
            .map_err(|error| io::Error::new(error.kind(), format!("/{}: {error}", path.display())))?;
        }
        archive.into_inner()?.flush()
    }
}

/// An absolute path without `..`, whose folders the image may not have.
pub fn lexical(path: &Path) -> PathBuf {
    let mut plain = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
    }
    plain
}

/// Where an absolute path lies in the archive.
fn place(path: &Path) -> PathBuf {
    let place: PathBuf = lexical(path).iter().skip(1).collect();
    if MERGED.iter().any(|name| place.starts_with(name)) { Path::new("usr").join(place) } else { place }
}

fn append(archive: &mut Builder<impl Write>, path: &Path, file: File) -> io::Result<()> {
    let metadata = file.metadata()?;
    let mode = if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
    let mut header = header(EntryType::Regular, mode, metadata.len());
    // Python trusts bytecode only while its source has the same time.
    header.set_mtime(metadata.mtime().try_into().unwrap_or(0));
    archive.append_data(&mut header, path, file.take(metadata.len()))
}

pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
