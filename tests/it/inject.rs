//! `report --inject` changes the marked part of a document, and nothing else about it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use crate::support::Workspace;
use crate::support::results::{passed, run_of};
use crate::support::wrap::under;

const MARKERS: &str = "<!-- gpuvet:start -->\nold\n<!-- gpuvet:end -->\n";

fn workspace() -> Workspace {
    Workspace::with_runs(&[run_of("a", 1, (0..50).map(|n| passed(&format!("v={n}"))))])
}

/// The file's text after two injections, each of which must exit with `code`.
#[track_caller]
fn injected(name: &str, document: &str, code: i32) -> String {
    let workspace = workspace();
    let path = workspace.write(name, document);
    for _ in 0..2 {
        workspace.gpuvet(&["report", "a", "--inject", name]).exits(code);
    }
    fs::read_to_string(path).unwrap()
}

#[test]
fn markers_in_code_blocks_are_not_obeyed() {
    let example = |open: &str, indent: &str, close: &str| {
        let [start, end] = ["start", "end"].map(|it| format!("{open}{indent}<!-- gpuvet:{it} -->\n{close}\n"));
        format!("{start}Prose to keep.\n\n{end}")
    };
    for (name, example) in [
        ("README.md", example("```html\n", "", "```\n")),
        ("README.md", format!("\u{feff}{}", example("~~~~\n```\n", "", "~~~~\n"))),
        ("README.md", example("- Add:\n  ```\n", "  ", "  ```\n")),
        ("README.md.in", example("", "    ", "")),
        ("README", example("```\n", "", "```\n").replace('\n', "\r\n")),
    ] {
        assert_eq!(injected(name, &example, 2), example);
        let after = injected(name, &format!("{example}{MARKERS}"), 0);
        assert!(after.starts_with(&example) && after.contains("50 passed") && !after.contains("old"), "{after}");
    }
}

#[test]
fn indented_markers_count_where_they_are_no_code_block() {
    let indented: String = MARKERS.lines().map(|line| format!("    {line}\n")).collect();
    for (name, above) in [
        ("index.html", "<p>Results</p>\n\n"),
        ("notes.txt", "Results\n~~~~~~~\n\n"),
        ("README.md", "<div>\n"),
        ("README.md", "- Results\n\n"),
    ] {
        let after = injected(name, &format!("{above}{indented}below"), 0);
        assert!(after.starts_with(above) && after.contains("50 passed") && after.ends_with("-->\nbelow"), "{after}");
    }
}

#[test]
fn the_file_keeps_its_owner_its_mode_and_its_links() {
    let workspace = workspace();
    let real = workspace.write("docs/real.md", MARKERS);
    fs::hard_link(&real, workspace.path("hard.md")).unwrap();
    symlink(&real, workspace.path("README.md")).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    // Only root can give a file away.
    let _ = chown(&real, Some(1234), Some(5678));
    let identity = || real.metadata().map(|it| (it.uid(), it.gid(), it.mode(), it.nlink())).unwrap();
    let before = identity();
    workspace.gpuvet(&["report", "a", "--inject", "README.md"]).exits(0);
    assert_eq!(identity(), before);
    assert!(workspace.path("README.md").is_symlink());
    assert!(fs::read_to_string(workspace.path("hard.md")).unwrap().contains("50 passed"));
    assert_eq!(fs::read_dir(workspace.path("docs")).unwrap().count(), 1);
}

#[test]
fn a_write_that_fails_loses_nothing() {
    let (workspace, document) = (workspace(), format!("above\n{MARKERS}below\n"));
    let path = workspace.write("docs/README.md", &document);
    // With no room for anything, and with room for the old text but not for the new.
    for blocks in [0, 2] {
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\"");
        let inject = workspace.command(&["report", "a", "--inject", "docs/README.md"]);
        workspace.finish(under(&["sh", "-c", &script, "sh"], &inject).output().unwrap()).exits(3);
        assert_eq!(fs::read_to_string(&path).unwrap(), document);
        assert_eq!(fs::read_dir(workspace.path("docs")).unwrap().count(), 1);
    }
}
