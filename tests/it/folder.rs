//! What writing a results folder may replace, and what a refused command leaves in one.

use crate::support::Workspace;
use crate::support::results::{passed, run_of};

/// A workspace whose `gpuvet-results` is green.
fn after_a_green_run() -> Workspace {
    let workspace = Workspace::with_runs(&[run_of("a", 1, [passed("v=1")])]);
    workspace.gpuvet(&["report", "a", "--out", "gpuvet-results"]).exits(0);
    workspace
}

#[test]
fn a_users_file_is_never_replaced() {
    for (name, content) in [
        ("junit.xml", "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<testsuites name=\"pytest\"/>"),
        ("results.json", r#"{"format": 1, "accuracy": 0.9}"#),
        ("report.html", "<title>Coverage</title>"),
        ("table.md", "| a |"),
    ] {
        let workspace = Workspace::with_runs(&[run_of("a", 1, [passed("v=1")])]);
        workspace.write(&format!("reports/{name}"), content);
        let before = workspace.files("reports");
        for command in [["check", "gpuvet-test:absent"], ["report", "a"]] {
            let run = workspace.gpuvet(&[&command[..], &["--out", "reports"]].concat()).exits(2);
            assert!(run.stderr.contains(&format!("reports/{name} is not gpuvet's")), "{}", run.stderr);
            assert_eq!(workspace.files("reports"), before);
        }
    }
}

#[test]
fn a_users_files_among_the_cells_are_left_alone() {
    let workspace = after_a_green_run();
    let own = ["sample-202401011200.json", "run-0123456789ab.log"].map(|name| format!("gpuvet-results/cells/{name}"));
    own.iter().for_each(|name| drop(workspace.write(name, r#"{"id": "sample", "run": "a"}"#)));
    workspace.gpuvet(&["check", "gpuvet-test:absent"]).exits(3);
    assert!(own.iter().all(|name| workspace.path(name).exists()));
    assert_eq!(workspace.files("gpuvet-results/cells").len(), 4);
}

#[test]
fn after_exit_2_nothing_in_the_folder_reads_as_green_and_no_result_is_lost() {
    for (arguments, complaint) in [
        (&["run", "absent.yaml"][..], "absent.yaml"),
        (&["run", "--gpus", "some", "m.yaml", "--out=gpuvet-results"], "some"),
        (&["check", "ml", "--expect", "cudnn="], "empty"),
        (&["report", "absent", "--out", "gpuvet-results"], "absent"),
    ] {
        let workspace = after_a_green_run();
        let before = workspace.read("gpuvet-results/results.json");
        let junit = workspace.gpuvet(arguments).exits(2).junit;
        assert!(junit.contains(r#"tests="1" failures="0" errors="1""#) && junit.contains(complaint), "{junit}");
        assert!(!workspace.read("gpuvet-results/table.md").contains("passed"));
        workspace.gpuvet(&["report", "gpuvet-results"]).exits(3);

        assert_eq!(workspace.read("gpuvet-results/results.json"), before);
        workspace.gpuvet(&["report", "gpuvet-results/results.json", "--out", "gpuvet-results"]).exits(0);
        workspace.gpuvet(&["report", "gpuvet-results"]).exits(0);
    }
}

#[test]
fn a_refusal_touches_only_the_folder_that_was_named() {
    let workspace = after_a_green_run();
    let before = workspace.files("gpuvet-results");
    workspace.gpuvet(&["run", "--gpus", "some", "m.yaml", "--out", "other"]).exits(2);
    workspace.gpuvet(&["plan", "absent.yaml"]).exits(2);
    assert_eq!((workspace.files("gpuvet-results"), workspace.path("other").exists()), (before, false));
}

#[test]
fn a_refused_report_in_place_can_be_corrected() {
    let workspace = Workspace::with_runs(&[run_of("a", 1, [passed("v=1")])]);
    workspace.gpuvet(&["report", "a", "--out", "a"]).exits(0);
    workspace.gpuvet(&["report", "a", "--out", "a", "--rows", "typo"]).exits(2);
    assert!(!workspace.path("a/junit.xml").exists());
    workspace.gpuvet(&["report", "a", "--out", "a", "--rows", "v"]).exits(0);
}
