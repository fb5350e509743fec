//! Reads and finishes a folder of installed wheels.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::requirement::normalise;
use crate::provision::cache::entries;

pub struct Wheel {
    pub name: String,
    pub version: String,
    pub dist_info: PathBuf,
    /// Each file's path and hash, apart from the wheel's metadata.
    files: Vec<(String, String)>,
}

impl Wheel {
    /// Whether it is one of NVIDIA's wheels of native libraries, which are of use without Python.
    pub fn is_library(&self) -> bool {
        let named = self.name.starts_with("nvidia-")
            || self.name == "cuda-toolkit"
            || (self.name.starts_with("tensorrt") && self.name.ends_with("-libs"));
        let is_python = |path: &str| {
            (path.ends_with(".py") && !path.ends_with("/__init__.py"))
                || path.contains(".cpython-")
                || path.contains(".abi3.")
        };
        named && !self.files.iter().any(|(path, _)| is_python(path))
    }
}

pub fn wheels(site: &Path) -> io::Result<Vec<Wheel>> {
    let mut wheels = Vec::new();
    for dist_info in entries(site)? {
        let stem = dist_info.file_name().and_then(|name| name.to_str()?.strip_suffix(".dist-info"));
        let Some((name, version)) = stem.and_then(|stem| stem.rsplit_once('-')) else { continue };
        let record = fs::read_to_string(dist_info.join("RECORD"))?;
        // A row is `path,hash,size`, and only the path can hold a comma.
        let rows = record.lines().filter_map(|row| row.rsplit_once(',')?.0.rsplit_once(','));
        let files = rows.filter(|(path, _)| !path.contains(".dist-info/"));
        let files = files.map(|(path, hash)| (path.trim_matches('"').to_owned(), hash.to_owned())).collect();
        wheels.push(Wheel { name: normalise(name), version: version.to_owned(), files, dist_info });
    }
    Ok(wheels)
}

/// The names of the wheels that ship different contents under one path.
pub fn overlapping(wheels: &[Wheel]) -> BTreeSet<&str> {
    let mut owners: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
    for wheel in wheels {
        for (path, hash) in &wheel.files {
            owners.entry(path).or_default().push((&wheel.name, hash));
        }
    }
    let contested = owners.into_values().filter(|owners| owners.iter().any(|(_, hash)| *hash != owners[0].1));
    contested.flatten().map(|(name, _)| name).collect()
}

/// Lets every user read all under `path`, whatever the umask was, since a container may run as anybody.
pub fn open_to_all(path: &Path) -> io::Result<()> {
    let metadata = path.symlink_metadata()?;
    let mode = metadata.permissions().mode() & 0o7777;
    let open = if metadata.is_dir() || mode & 0o100 != 0 { 0o755 } else { 0o644 };
    if mode != open && !metadata.is_symlink() {
        fs::set_permissions(path, fs::Permissions::from_mode(open))?;
    }
    if metadata.is_dir() {
        entries(path)?.iter().try_for_each(|entry| open_to_all(entry))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nvidias_wheels_without_python_code_are_libraries() {
        for (name, file, is_library) in [
            ("nvidia-cudnn-cu12", "nvidia/cudnn/__init__.py", true),
            ("tensorrt-cu12-libs", "tensorrt_libs/libnvinfer.so.10", true),
            ("tensorrt-cu12-bindings", "tensorrt_bindings/tensorrt.so", false),
            ("nvidia-ml-py", "pynvml.py", false),
            ("nvidia-cudnn-frontend", "cudnn/_compiled.cpython-312-x86_64-linux-gnu.so", false),
            ("tiny", "tiny/__init__.py", false),
        ] {
            let files = vec![(file.to_owned(), String::new())];
            let wheel = Wheel { name: name.to_owned(), version: "1".to_owned(), dist_info: PathBuf::new(), files };
            assert_eq!(wheel.is_library(), is_library, "{name}");
        }
    }
}
