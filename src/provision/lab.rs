//! A machine of its own for each test that runs uv or Python.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::cache::Cache;
use super::fixtures::{Wheel, shell};
use super::shell::Shell;

/// The real uv and Python behind whatever is on the PATH.
static TOOLS: LazyLock<Option<[PathBuf; 2]>> = LazyLock::new(|| {
    let printed = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).output().ok().filter(|it| it.status.success())?;
        Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim()))
    };
    // `uv run` tells its child where uv is.
    let uv = printed("uv", &["run", "--no-project", "--no-config", "--no-cache", "--offline", "printenv", "UV"])?;
    Some([uv, printed("python3", &["-c", "import sys; print(sys.executable)"])?])
});

/// A machine with uv, Python and an empty cache, whose only source is its folder `wheels`.
pub struct Lab {
    pub shell: Shell,
    pub cache: Cache,
    pub extra_indexes: Vec<String>,
    dir: TempDir,
}

impl Lab {
    /// Gives nothing, and says so, where the tools are absent.
    pub fn new() -> Option<Self> {
        let Some([uv, python]) = &*TOOLS else {
            assert!(!Shell::current().is_on("GPUVET_TEST_STRICT"), "these tests need uv and python3 on the PATH");
            // Written directly, since the harness hides what a passing test prints.
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            writeln!(io::stderr(), "left out, for want of uv or python3 on the PATH: {test}").unwrap();
            return None;
        };
        let dir = TempDir::new().unwrap();
        ["bin", "wheels"].iter().for_each(|name| fs::create_dir(dir.path().join(name)).unwrap());
        symlink(uv, dir.path().join("bin/uv")).unwrap();
        symlink(python, dir.path().join("bin/python3")).unwrap();
        let vars = [
            ("GPUVET_CACHE_DIR", "cache"),
            ("PIP_CONFIG_FILE", "/dev/null"),
            ("PIP_FIND_LINKS", "wheels"),
            ("PIP_NO_INDEX", "1"),
            ("UV_HTTP_RETRIES", "0"),
            ("UV_NO_CONFIG", "1"),
        ];
        let shell = shell(dir.path(), &vars);
        let mut lab = Self { cache: Cache::locate_in(&shell).unwrap(), shell, extra_indexes: Vec::new(), dir };
        lab.set("PATH", lab.path("bin"));
        lab.set("HOME", lab.path("home"));
        Some(lab)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.shell.vars.insert(name.into(), value.as_ref().to_owned());
    }

    /// Makes this index the only source.
    pub fn use_index(&mut self, url: &str) {
        self.set("PIP_INDEX_URL", url);
        self.set("PIP_NO_INDEX", "");
        self.set("PIP_FIND_LINKS", "");
    }

    pub fn offer(&self, (name, bytes): Wheel) {
        fs::write(self.path("wheels").join(name), bytes).unwrap();
    }
}
