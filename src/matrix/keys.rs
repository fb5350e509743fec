//! The keys that each mapping of a matrix file takes. A test holds the schema and the manual against them.

pub const FILE: &[&str] = &[
    "name",
    "vars",
    "matrix",
    "include",
    "image",
    "build",
    "packages",
    "extra_index",
    "expect",
    "require",
    "skip",
    "known_failures",
    "imports",
    "commands",
    "targets",
    "container",
    "secrets",
    "python_path",
    "runs_on",
    "gpus",
    "suite",
    "timeout",
    "check_timeout",
];

/// The keys of `matrix` that are not axes.
pub const RULES: &[&str] = &["include", "exclude"];
pub const FROM: &[&str] = &["from", "job"];
/// An entry of `require` or `skip`.
pub const SELECTION: &[&str] = &["checks", "where"];
pub const KNOWN_FAILURE: &[&str] = &["checks", "kind", "reason", "where"];
pub const IMPORT: &[&str] = &["module", "where"];
pub const SECRET: &[&str] = &["name", "where"];
pub const COMMAND: &[&str] = &["name", "run", "env", "timeout", "gpus", "exit_code", "stdout", "stderr", "where"];
pub const TARGETS: &[&str] = &["gpus", "drivers", "where"];
pub const BUILD: &[&str] = &["dockerfile", "context", "args", "target", "tag", "network"];
pub const CONTAINER: &[&str] = &["env", "mounts", "user", "shm_size", "network", "entrypoint"];

/// Top-level keys that are not read: `x-*` holds anchors, and `$schema` is for editors.
pub fn is_ignored(key: &str) -> bool {
    key.starts_with("x-") || key == "$schema"
}
