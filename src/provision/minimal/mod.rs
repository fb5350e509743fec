//! The image for a cell that names none, assembled from this machine's C runtime and, where asked, a Python.

mod loader;
#[cfg(test)]
mod tests;
pub mod tree;

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

pub use self::loader::glibc;
use self::loader::{LIBC, LOADER, Libraries};
use self::tree::{Entry, Tree};
use super::cache::entries;
use super::error::IoContext;
use super::python::Interpreter;
use super::{ProvisionError, digest};
use crate::model::cell::Base;

/// The image's variables.
pub const ENV: [&str; 3] =
    ["PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/tmp", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"];

const GLIBC: &str = "glibc (`libc6` or `glibc`)";
/// Each with what to install where it is missing.
const ESSENTIAL: [(&str, &str); 9] = [
    (LIBC, GLIBC),
    ("libm.so.6", GLIBC),
    ("libdl.so.2", GLIBC),
    ("libpthread.so.0", GLIBC),
    ("librt.so.1", GLIBC),
    ("libutil.so.1", GLIBC),
    ("libstdc++.so.6", "the C++ runtime (`libstdc++6` or `libstdc++`)"),
    ("libgcc_s.so.1", "GCC's runtime (`libgcc-s1` or `libgcc`)"),
    ("libz.so.1", "zlib (`zlib1g` or `zlib`)"),
];
/// Taken where this machine has them. Few wheels link these without bringing a copy.
const OPTIONAL: [&str; 7] = [
    "libgomp.so.1",
    "libatomic.so.1",
    "libanl.so.1",
    "libmvec.so.1",
    "libnsl.so.1",
    "libnss_files.so.2",
    "libresolv.so.2",
];
/// What lies in the standard library's folder and is this machine's own, or is only for developing Python.
const NOT_STDLIB: [&str; 5] = ["site-packages", "dist-packages", "sitecustomize.py", "test", "idlelib"];

#[derive(Debug)]
pub struct Recipe {
    pub tree: Tree,
    /// The folder of this machine's libc, which its loader searches without being told.
    library_dir: PathBuf,
    /// Keeps a Python that lies in the cache there until it has been copied.
    _python: Option<Interpreter>,
}

impl Recipe {
    /// Lists what goes in. It blocks while it asks the loader, once for each of Python's extension modules.
    pub fn new(python: Option<&Interpreter>) -> Result<Self, ProvisionError> {
        let sonames: Vec<_> = ESSENTIAL.iter().map(|(soname, _)| *soname).chain(OPTIONAL).collect();
        Self::from_libraries(&loader::system_libraries(&sonames)?, python)
    }

    /// Changes when any file that goes in does.
    pub fn tag(&self) -> String {
        format!("{}:{}", Base::Minimal.reference(), digest(&format!("{ENV:?}\n{}", self.tree.describe())))
    }

    fn from_libraries(system: &Libraries, python: Option<&Interpreter>) -> Result<Self, ProvisionError> {
        if let Some((name, remedy)) = ESSENTIAL.into_iter().find(|(name, _)| !system.contains_key(*name)) {
            return Err(ProvisionError::MissingLibrary { name: name.to_owned(), remedy });
        }
        let library_dir = system[LIBC].parent().unwrap_or(Path::new("/")).to_owned();
        let mut recipe = Self { tree: skeleton(), library_dir, _python: python.cloned() };
        recipe.tree.add(LOADER, Entry::copy(Path::new(LOADER))?);
        recipe.tree.add("/bin/sh", Entry::copy(Path::new("/bin/sh"))?);
        for (soname, path) in system {
            recipe.tree.add(recipe.library_dir.join(soname), Entry::copy(path)?);
        }
        if let Some(python) = python {
            recipe.add_python(python)?;
        }
        Ok(recipe)
    }

    /// Python keeps the paths that it has on this machine, since its files refer to each other by them.
    fn add_python(&mut self, python: &Interpreter) -> Result<(), ProvisionError> {
        self.add_binary(&python.executable)?;
        for name in ["python3", "python"] {
            self.tree.add(Path::new("/usr/local/bin").join(name), Entry::Link(python.executable.clone()));
        }
        for dir in &python.stdlib {
            for path in entries(dir).cannot("read", dir)? {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                if !NOT_STDLIB.contains(&&*name) && !name.starts_with("config-") {
                    self.add_stdlib(&path)?;
                }
            }
        }
        Ok(())
    }

    fn add_stdlib(&mut self, path: &Path) -> Result<(), ProvisionError> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.is_dir() {
            entries(path).cannot("read", path)?.iter().try_for_each(|entry| self.add_stdlib(entry))?;
        } else if path.parent().is_some_and(|dir| dir.ends_with("__pycache__")) {
            if !name.contains(".opt-") {
                self.tree.add(path, Entry::Bytecode(path.to_owned()));
            }
        } else if path.is_file() && name.ends_with(".so") {
            self.add_binary(path)?;
        } else if path.is_file() {
            self.tree.add(path, Entry::copy(path)?);
        }
        Ok(())
    }

    /// Each linked library goes where a run path would look for it. The loader's own folder gets a link to it, in case
    /// it was found through `ld.so.cache` or `LD_LIBRARY_PATH`, which the image does not have.
    fn add_binary(&mut self, file: &Path) -> Result<(), ProvisionError> {
        self.tree.add(file, Entry::copy(file)?);
        for (soname, path) in loader::linked_by(file) {
            self.tree.add(&path, Entry::copy(&path)?);
            self.tree.add(self.library_dir.join(soname), Entry::Link(tree::lexical(&path)));
        }
        Ok(())
    }
}

/// The folders and files that are the same on every machine.
fn skeleton() -> Tree {
    let mut tree = Tree::new();
    for dir in ["/tmp", "/var/tmp"] {
        tree.add(dir, Entry::Dir { mode: 0o1777 });
    }
    // A GPU runtime mounts the driver into one of these, and then has ldconfig index them.
    let multiarch = format!("/usr/lib/{ARCH}-linux-gnu");
    let library_dirs = [multiarch.as_str(), "/usr/lib64", "/usr/lib"];
    for dir in ["/dev", "/proc", "/sys", "/run", "/etc/ld.so.conf.d", "/var/cache/ldconfig"].iter().chain(&library_dirs)
    {
        tree.add(dir, Entry::DIR);
    }
    for (path, text) in [
        ("/etc/ld.so.conf", format!("include /etc/ld.so.conf.d/*.conf\n{}\n", library_dirs.join("\n"))),
        ("/etc/passwd", "root:x:0:0:root:/tmp:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/sh\n".to_owned()),
        ("/etc/group", "root:x:0:\nnobody:x:65534:\n".to_owned()),
    ] {
        tree.add(path, Entry::Text(text));
    }
    tree
}
