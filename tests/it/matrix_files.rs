//! `plan` on matrix files as people and programs write them.

use crate::support::{Run, Workspace};

const WORKFLOW: &str = "name: ci
on:
  push:
jobs:
  lint:
    runs-on: ubuntu-latest
    steps: [{run: 'echo ${{ secrets.A || github.token }}'}]
  build:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        cuda: [12.6, 12.10]
        exclude: [{cuda: 12.6}]
";

fn plan(matrix: &str, workflow: &str) -> Run {
    let workspace = Workspace::new();
    workspace.write("matrix.yaml", matrix);
    workspace.write("ci.yml", workflow);
    workspace.gpuvet(&["plan", "matrix.yaml"])
}

#[track_caller]
fn assert_plans(run: Run, part: &str) {
    let printed = run.exits(0).stdout;
    assert!(printed.contains(part), "{printed}");
}

#[track_caller]
fn assert_refuses(run: Run, cause: &str) {
    let printed = run.exits(2).stderr;
    assert!(printed.contains(cause), "{printed}");
}

#[test]
fn empty_documents_around_the_matrix_change_nothing() {
    for (above, below) in [("", "---"), ("---\n", "---\n# end\n"), ("", "...\n---\n...\n"), ("---\n# a\n---\n", "")] {
        assert_plans(plan(&format!("{above}image: ml:1\n{below}"), ""), "ml:1");
    }
    assert_refuses(plan("---\n---\nimage: ml\ntimeout: soon\n---\n", ""), "matrix.yaml:4: timeout");
    assert_refuses(plan("image: a\n---\nimage: b\n", ""), "matrix.yaml:3: a second YAML document");
    assert_refuses(plan("image: a\n---\n[\n", ""), "not valid YAML");
}

#[test]
fn a_surrogate_pair_is_one_character_only_where_it_is_an_escape() {
    assert_plans(plan(r#"{"include": [{"image": "ml", "a": "\ud83d\ude80\uD83D\uDE80"}]}"#, ""), "a=🚀🚀");
    let yaml = r#"include: [{image: ml, a: "\ud83d\ude80", b: '\ud83d\uDE80', c: "\\ud83d\\ude80"}]"#;
    assert_plans(plan(yaml, ""), r"a=🚀,b=\ud83d\uDE80,c=\ud83d\ude80");
    assert_refuses(plan("name: \"\\ud83d\\ude80\"\nimage: ml\ntimeout: soon", ""), "matrix.yaml:3: timeout");
    assert_refuses(plan(r#"{"image": "ml", "name": "\ud83d"}"#, ""), "not valid YAML");
}

#[test]
fn from_reads_the_matrix_of_a_workflows_job() {
    let from = |job: &str, workflow: &str| plan(&format!("image: ml\nmatrix: {{from: ci.yml, {job}}}"), workflow);
    assert_plans(from("", WORKFLOW), "cuda=12.10");
    let two = format!("{WORKFLOW}  test:\n    strategy:\n      matrix: {{os: [a]}}\n");
    assert_refuses(from("", &two), "several jobs have a matrix (build, test); choose one with `job`");
    assert_plans(from("job: test", &two), "os=a");
    assert_refuses(from("job: tset", &two), "the nearest is `test`");
    assert_refuses(from("job: lint", &two), "the job `lint` has no `strategy.matrix`");
    assert_refuses(from("job: test", "os: [a]"), "`job` is for a GitHub workflow");
    assert_refuses(from("", "jobs: {a: {runs-on: b}}"), "no job of that workflow");
    for computed in ["${{ fromJSON(needs.a.outputs.b) }}", "\n        include: ${{ fromJSON(inputs.c) }}"] {
        assert_refuses(from("job: test", &two.replace("{os: [a]}", computed)), "GitHub computes this");
    }
    assert_plans(from("", "jobs: [1]"), "jobs=1");
}

#[test]
fn a_workflow_given_as_the_matrix_file_is_pointed_to_from() {
    assert_refuses(plan(WORKFLOW, ""), "`matrix: {from: WORKFLOW}`");
}

#[test]
fn only_a_close_key_is_suggested() {
    for key in ["on", "services", "env"] {
        assert_refuses(plan(&format!("image: ml\n{key}: a"), ""), &format!("key `{key}`; expected one of name, "));
    }
    for (key, nearest) in [("Image", "image"), ("runs-on", "runs_on"), ("python", "python_path")] {
        assert_refuses(plan(&format!("{key}: a"), ""), &format!("the nearest is `{nearest}`"));
    }
}

#[test]
fn an_empty_expect_is_a_usage_error() {
    let check = ["check", "gpuvet-test-absent", "--pull", "never", "--gpus", "none", "--expect", "cudnn="];
    assert_refuses(Workspace::new().gpuvet(&check), "write `cudnn=none`");
}

#[test]
fn short_names_declare_versions() {
    assert_plans(plan("image: ml\nvars: {trt: 10.3, tf: true}", ""), "tensorrt 10.3");
}
