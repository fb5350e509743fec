//! Runs of a part of a matrix, and of matrices that share a cell id, from the matrix file through to the merged report.

use serde_json::Value;

use crate::support::image::{Image, Root};
use crate::support::{Run, Workspace, engine, needs};

const CHECKS: [&str; 2] = ["--checks", "gemm/f32/odd"];

/// Cells `fault=none` and `fault=wrong`, of which the second fails.
fn matrix(image: &Image, more: &str) -> String {
    format!(
        "image: {image}\ngpus: inherit\nmatrix: {{fault: [wrong, none]}}\n\
         container: {{env: {{STAND_IN_FAULT: '{{{{ fault }}}}'}}}}\n{more}"
    )
}

fn only_the_healthy_cell(workspace: &Workspace, matrix: &str) -> Run {
    workspace.run(matrix, &[&CHECKS[..], &["--only", "fault=none"]].concat()).exits(0)
}

#[test]
fn only_keeps_the_other_cells_results_while_their_settings_stay_the_same() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), Root::glibc().stand_ins().import(&[]));
    let whole = workspace.run(&matrix(&image, ""), &CHECKS).exits(1);
    let failure_files =
        || workspace.files("gpuvet-results/cells").into_values().filter(|it| it.contains("fault=wrong"));
    let files: Vec<_> = failure_files().collect();
    for _ in 0..2 {
        let run = only_the_healthy_cell(&workspace, &matrix(&image, ""));
        assert_eq!((run.cell(1).0, &run.results["earlier_runs"][0]), (whole.cell(0).0, &whole.results["run"]));
        assert_eq!(run.results["run"]["only"][0], "fault=none");
        assert!(
            run.stdout.contains("Besides what --only ran: 1 kept from before (failed).\n1 cell: 1 pass."),
            "{}",
            run.stdout
        );
        assert_eq!((files.len(), failure_files().collect::<Vec<_>>()), (2, files.clone()));
        workspace.gpuvet(&["report", "gpuvet-results"]).exits(1);
    }

    let changed = only_the_healthy_cell(&workspace, &matrix(&image, "suite: full"));
    assert_eq!(changed.cell(1).with_status("error"), ["cell/not-run"]);
    assert!(changed.junit.contains(r#"failures="0" errors="0""#));
    assert!(workspace.gpuvet(&["report", "gpuvet-results"]).exits(3).stdout.contains("`--only` left it out"));
    workspace.gpuvet(&["report", "gpuvet-results", "--ignore-other-shards"]).exits(0);
}

#[test]
fn only_replaces_a_cells_failure_as_merging_would() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), Root::glibc().stand_ins().import(&[]));
    let again = |checks| workspace.run(&matrix(&image, ""), &["--only", "fault=wrong", "--checks", checks]);
    workspace.run(&matrix(&image, ""), &CHECKS).exits(1);
    assert_eq!(again("gemm/f64/odd").exits(0).verdicts(), ["pass", "fail", "pass"]);
    workspace.gpuvet(&["report", "gpuvet-results"]).exits(1);
    assert_eq!(workspace.files("gpuvet-results/cells").len(), 6);

    assert_eq!(again("gemm/f32/odd,gemm/f64/odd").exits(1).verdicts(), ["fail", "pass"]);
    assert_eq!(workspace.files("gpuvet-results/cells").len(), 4);
}

#[test]
fn runs_that_each_select_a_part_add_up_to_the_whole() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), Root::glibc().stand_ins().import(&[]));
    for n in ["1", "2"] {
        let flags = ["--only", &format!("n={n}"), "--out", &format!("parts/{n}")];
        workspace
            .run(&format!("image: {image}\ngpus: inherit\nmatrix: {{n: [1, 2]}}"), &[&CHECKS[..], &flags].concat());
    }
    assert_eq!(workspace.gpuvet(&["report", "parts", "--out", "all"]).exits(0).stdout, "pass: 2 results: 2 passed\n");
}

#[test]
fn a_pass_with_another_value_of_a_var_does_not_replace_a_failure() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), Root::glibc().stand_ins().import(&[]));
    let matrix = format!("image: {image}\ngpus: inherit\ncontainer: {{env: {{STAND_IN_FAULT: '{{{{ f }}}}'}}}}");
    for (fault, code) in [("wrong", 1), ("none", 0)] {
        workspace.run(&matrix, &[&CHECKS[..], &["--var", &format!("f={fault}"), "--out", fault]].concat()).exits(code);
    }
    assert!(workspace.gpuvet(&["report", "wrong", "none"]).exits(1).stdout.contains("1 failed, 1 passed"));
}

#[test]
fn projects_with_the_same_layout_do_not_share_settings() {
    let workspace = Workspace::new();
    let settings = |project: &str| {
        workspace.write(&format!("{project}/Dockerfile"), "FROM scratch");
        workspace.write(&format!("{project}/gpuvet.yaml"), "build: {context: .}\nmatrix: {cuda: [12.4]}");
        let mut command = workspace.command(&["run", "gpuvet.yaml"]);
        let no_engine = format!("unix://{}", workspace.path("absent.sock").display());
        command.current_dir(workspace.path(project)).env("DOCKER_HOST", no_engine).output().unwrap();
        let results: Value = workspace.read(&format!("{project}/gpuvet-results/results.json")).parse().unwrap();
        results["cells"][0]["settings"].as_str().unwrap().to_owned()
    };
    assert_ne!(settings("train"), settings("serve"));
    ["runner-1/ml", "runner-2/ml"].iter().for_each(|it| drop(workspace.write(&format!("{it}/.git/HEAD"), "")));
    assert_eq!(settings("runner-1/ml"), settings("runner-2/ml"));
}

#[test]
fn a_shard_of_another_ci_run_does_not_complete_this_one() {
    needs!(engine());
    let workspace = Workspace::new();
    let images = [(); 2].map(|()| Root::glibc().stand_ins().import(&[]));
    let matrix =
        format!("matrix: {{image: ['{}', '{}']}}\nimage: '{{{{ image }}}}'\ngpus: inherit\n", images[0], images[1]);
    workspace.write("m.yaml", matrix + "container: {env: {JOB_TOKEN: '{{ token }}'}}");
    let shard = |index: u32, ci_run: &str| {
        let (part, out, token) =
            (format!("{index}/2"), format!("shards/{index}"), format!("token=of-job-{index}{ci_run}"));
        let flags = ["run", "m.yaml", "--shard", &part, "--out", &out, "--var", &token];
        workspace
            .finish(workspace.command(&[&flags[..], &CHECKS].concat()).env("GITHUB_RUN_ID", ci_run).output().unwrap())
            .exits(0);
    };
    shard(1, "100");
    shard(2, "100");
    workspace.gpuvet(&["report", "shards"]).exits(0);
    shard(1, "101");
    let run = workspace.gpuvet(&["report", "shards"]).exits(3);
    assert!(run.stdout.contains("shard 2/2 from the CI run 101 are missing"), "{}", run.stdout);
    assert!(run.stderr.contains("shard 2/2, CI run 100, started"), "{}", run.stderr);
    shard(2, "101");
    workspace.gpuvet(&["report", "shards"]).exits(0);
}
