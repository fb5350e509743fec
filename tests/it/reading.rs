//! `gpuvet report` reads all the results that are there, and says which.

use crate::support::Workspace;
use crate::support::results::{H100, Sample, failed, passed, run_of};

fn with_files(files: &[(&str, Sample)]) -> Workspace {
    let workspace = Workspace::new();
    files.iter().for_each(|(name, run)| drop(workspace.write(name, run.0.to_string())));
    workspace
}

#[test]
fn results_are_found_at_any_depth_and_under_any_name() {
    for name in ["art/h100/gpuvet-results/results.json", "art/t4/inner/results.json", "art/h100.json"] {
        let (good, bad) = (run_of("a", 1, [passed("v=1")]), run_of("b", 1, [failed("v=1").on(H100)]));
        let workspace = with_files(&[("art/t4/results.json", good), (name, bad)]);
        std::os::unix::fs::symlink("..", workspace.path("art/t4/up")).unwrap();
        let said = workspace.gpuvet(&["report", "art"]).exits(1).stderr;
        assert_eq!(said.lines().count(), 2, "{said}");
        assert!(said.contains(&format!("read {name}: 1 result, started 2026-01-01T10:00:00Z (")), "{said}");
    }
}

#[test]
fn a_folder_that_was_merged_in_place_still_has_its_subfolders_read() {
    let workspace = with_files(&[("shards/1/results.json", run_of("a", 1, [passed("v=1")]))]);
    workspace.gpuvet(&["report", "shards", "--out", "shards"]).exits(0);
    workspace.write("shards/2/results.json", run_of("b", 2, [failed("v=2")]).0.to_string());
    for _ in 0..2 {
        let run = workspace.gpuvet(&["report", "shards", "--out", "shards"]).exits(1);
        assert_eq!(run.stdout, "fail: 2 results: 1 failed, 1 passed\n");
    }
}

#[test]
fn what_is_not_read_is_named() {
    let workspace = with_files(&[("art/t4/results.json", run_of("a", 1, [passed("v=1")]))]);
    workspace.write("art/h100.zip", "");
    workspace.write("art/bench/results.json", "[1, 2]");
    let said = workspace.gpuvet(&["report", "art"]).exits(0).stderr;
    assert!(
        said.contains("did not read art/h100.zip") && said.contains("did not read art/bench/results.json"),
        "{said}"
    );
}

#[test]
fn a_refusal_does_not_outlive_its_folder_in_a_merge_in_place() {
    let workspace = with_files(&[("a/results.json", run_of("a", 1, [passed("v=1")]))]);
    let write_shard = || workspace.gpuvet(&["report", "a", "--out", "shards/1"]).exits(0);
    write_shard();
    workspace.gpuvet(&["run", "absent.yaml", "--out", "shards/1"]).exits(2);
    workspace.gpuvet(&["report", "shards", "--out", "shards"]).exits(3);
    write_shard();
    workspace.gpuvet(&["report", "shards", "--out", "shards"]).exits(0);
}
