//! A Python for a cell that names no image: this machine's if it fits, else one that uv installs in the cache.

mod managed;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tracing::debug;

use super::cache::{Area, Cache, Hold, entries};
use super::shell::Shell;
use super::uv::Uv;
use super::{Progress, ProvisionError};
use crate::model::version::{Requirement, Version};

/// The oldest that uv works with.
const OLDEST: [u64; 2] = [3, 8];
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(30);

/// An installation of CPython: never a virtual environment or a shim.
#[derive(Debug, Clone, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub version: Version,
    /// The folders of the standard library.
    pub(super) stdlib: Vec<PathBuf>,
    /// Whether it is CPython with the GIL, which is what wheels are resolved for.
    usual: bool,
    /// Keeps a Python that lies in the cache from being removed.
    #[serde(skip)]
    _hold: Option<Hold>,
}

pub async fn find(
    shell: &Shell,
    cache: &Cache,
    wanted: Option<&Requirement>,
    progress: Progress<'_>,
) -> Result<Interpreter, ProvisionError> {
    if let Some(python) = first_fitting(shell, on_machine(shell), wanted).await {
        return Ok(python);
    }
    let hold = cache.hold().await?;
    let python = match first_fitting(shell, in_cache(cache), wanted).await {
        Some(python) => python,
        None => cached_or_installed(&Uv::find(shell, &cache.writer(progress).await?, progress).await?, wanted).await?,
    };
    Ok(Interpreter { _hold: Some(hold), ..python })
}

/// Any Python at all. uv will not resolve or install without one, even for another version and platform.
pub(super) async fn for_uv(uv: &Uv<'_>) -> Result<Interpreter, ProvisionError> {
    match first_fitting(uv.shell, on_machine(uv.shell), None).await {
        Some(python) => Ok(python),
        None => cached_or_installed(uv, None).await,
    }
}

async fn cached_or_installed(uv: &Uv<'_>, wanted: Option<&Requirement>) -> Result<Interpreter, ProvisionError> {
    match first_fitting(uv.shell, in_cache(&uv.writer.cache), wanted).await {
        Some(python) => Ok(python),
        None => managed::install(uv, wanted).await,
    }
}

/// The PATH's `python3`, then the PATH's other releases, then those that pyenv and uv keep off the PATH.
fn on_machine(shell: &Shell) -> Vec<PathBuf> {
    let path = shell.search_path();
    let listed = |dir: &PathBuf| entries(dir).unwrap_or_default();
    let is_versioned = |file: &PathBuf| {
        let minor = file.file_name().and_then(|name| name.to_str()?.strip_prefix("python3."));
        minor.is_some_and(|minor| minor.parse::<u8>().is_ok())
    };
    let pyenv = shell.path("PYENV_ROOT").or_else(|| Some(shell.path("HOME")?.join(".pyenv")));
    let uv = shell.xdg_dir("XDG_DATA_HOME", ".local/share").map(|dir| dir.join("uv/python"));
    let collections = [pyenv.map(|root| root.join("versions")), shell.path("UV_PYTHON_INSTALL_DIR").or(uv)];

    let mut all: Vec<_> = path.iter().flat_map(|dir| [dir.join("python3"), dir.join("python")]).collect();
    all.extend(path.iter().flat_map(listed).filter(is_versioned));
    all.extend(collections.iter().flatten().flat_map(listed).map(|prefix| prefix.join("bin/python3")));
    let mut seen = HashSet::new();
    all.retain(|file| file.canonicalize().is_ok_and(|real| seen.insert(real)));
    all
}

fn in_cache(cache: &Cache) -> Vec<PathBuf> {
    entries(&cache.dir(Area::Pythons)).unwrap_or_default().iter().map(|prefix| prefix.join("bin/python3")).collect()
}

async fn first_fitting(shell: &Shell, candidates: Vec<PathBuf>, wanted: Option<&Requirement>) -> Option<Interpreter> {
    for candidate in candidates {
        if let Some(python) = describe(shell, &candidate).await.filter(|python| fits(&python.version, wanted)) {
            return Some(python);
        }
    }
    None
}

fn fits(version: &Version, wanted: Option<&Requirement>) -> bool {
    version.at_least(&OLDEST) && wanted.is_none_or(|wanted| wanted.accepts(version, usize::MAX))
}

async fn describe(shell: &Shell, executable: &Path) -> Option<Interpreter> {
    debug!("asking {} for its version", executable.display());
    let mut command = shell.command(executable);
    command.args(["-I", "-S", "-B", "-c", include_str!("describe.py")]);
    let output = tokio::time::timeout(DESCRIBE_TIMEOUT, command.output()).await.ok()?.ok()?;
    serde_json::from_slice::<Interpreter>(&output.stdout).ok().filter(|python| python.usual)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provision::fixtures::quiet;
    use crate::provision::lab::Lab;

    #[tokio::test]
    async fn a_virtual_environment_leads_to_its_base() {
        let Some(mut lab) = Lab::new() else { return };
        let base = find(&lab.shell, &lab.cache, None, &quiet).await.unwrap();
        let venv = lab.path("venv");
        let mut make = lab.shell.command(&base.executable);
        assert!(make.args(["-m", "venv", "--copies", "--without-pip"]).arg(&venv).status().await.unwrap().success());
        lab.set("PATH", venv.join("bin"));

        let wanted = base.version.to_string().parse().unwrap();
        let found = find(&lab.shell, &lab.cache, Some(&wanted), &quiet).await.unwrap();
        assert_eq!((found.executable, found.stdlib), (base.executable, base.stdlib));
        assert!(!lab.cache.root().exists());
    }

    #[tokio::test]
    async fn a_release_that_nobody_has_is_the_hosts_fault() {
        let Some(mut lab) = Lab::new() else { return };
        lab.set("UV_OFFLINE", "1");
        let error = find(&lab.shell, &lab.cache, Some(&"3.99".parse().unwrap()), &quiet).await.unwrap_err();
        assert!(!error.is_cells_fault() && error.to_string().contains("no Python 3.99"), "{error}");
    }
}
