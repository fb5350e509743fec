//! The libraries that glibc's loader finds for a program with no search path of its own.

use std::fs;
use std::path::{Path, PathBuf};

use super::{ld_cache, path_list};

/// The folders built into the loaders of the common distributions.
pub fn default_dirs() -> Vec<PathBuf> {
    let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
    let mut dirs = vec![Path::new("/lib").join(&multiarch), Path::new("/usr/lib").join(&multiarch)];
    // Only a Debian-style loader searches `/lib`; the others keep it for 32-bit libraries or search it as `/lib64`.
    let debian = dirs.iter().any(|dir| dir.is_dir());
    dirs.extend(if debian { ["/lib", "/usr/lib"] } else { ["/lib64", "/usr/lib64"] }.map(PathBuf::from));
    dirs
}

/// Every library file that the loader can find, in the order that it searches.
pub fn reachable() -> Vec<PathBuf> {
    let cache = ld_cache::parse(&fs::read("/etc/ld.so.cache").unwrap_or_default());
    let cached = cache.into_iter().map(|(_, path)| path).collect();
    [libraries_in(&path_list("LD_LIBRARY_PATH")), cached, libraries_in(&default_dirs())].concat()
}

/// The `lib*.so*` entries of each folder, in order.
pub fn libraries_in(dirs: &[PathBuf]) -> Vec<PathBuf> {
    let mut all = Vec::new();
    for dir in dirs {
        let names = fs::read_dir(dir).into_iter().flatten().flatten().filter_map(|e| e.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| name.starts_with("lib") && name.contains(".so")).collect();
        names.sort();
        all.extend(names.iter().map(|name| dir.join(name)));
    }
    all
}
