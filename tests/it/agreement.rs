//! What `agree` names, held against other cells: in a run, across shards, and over time.

use std::fs;

use crate::support::image::Image;
use crate::support::programs::{CUDA_PATH, root};
use crate::support::{Run, Workspace, engine, needs};

const ID: &str = "agree/command/a";

/// A cell for each answer and each of two systems. `keys` are the command's.
fn run(workspace: &Workspace, image: &Image, answers: &str, (keys, rest): (&str, &str), flags: &[&str]) -> Run {
    let command = format!("{{name: a, gpus: 0, run: 'echo loss $ANSWER', agree: 'loss (.+)', {keys}}}");
    let matrix = format!(
        "image: {image}\nmatrix: {{system: [a, b], answer: [{answers}]}}\n\
        container: {{env: {{ANSWER: '{{{{ answer }}}}'}}}}\ncommands: [{command}]\n{rest}"
    );
    workspace.run(&matrix, if flags.is_empty() { &["--gpus", "none", "--checks", "command"] } else { flags })
}

#[test]
fn the_cells_that_stand_apart_fail_and_are_named_by_their_variable() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), root().import(&[CUDA_PATH]));
    let close = "tolerance: {relative: 0.01}";
    let found = run(&workspace, &image, "1.000, 1.001, 2", (close, ""), &[]).exits(1);
    assert_eq!(found.verdicts(), ["audited", "audited", "fail", "audited", "audited", "fail"]);
    assert_eq!(found.cell(2).findings(), [format!("fail {ID} outputs-differ")]);
    assert!(found.cell(2).message(ID).contains("all cells with answer=2"), "{}", found.stdout);

    let split = run(&workspace, &image, "yes, no", (close, ""), &[]).exits(1);
    assert_eq!(split.verdicts(), ["fail"; 4]);
    assert!(split.cell(0).message(ID).contains("no majority"));
    run(&workspace, &image, "yes, no", ("", "known_failures: [{checks: agree, reason: sampled}]"), &[]).exits(0);
}

#[test]
fn shards_are_compared_when_they_are_merged_and_runs_by_diff() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), root().import(&[CUDA_PATH]));
    for answer in ["1", "1.0", "2"] {
        run(&workspace, &image, answer, ("", ""), &[]).exits(0);
        fs::rename(workspace.path("gpuvet-results"), workspace.path(answer)).unwrap();
    }
    assert!(workspace.gpuvet(&["report", "1", "1.0", "2"]).exits(1).stdout.contains("all cells with answer=2"));
    workspace.gpuvet(&["report", "1", "1.0", "--out", "same"]).exits(0);

    let one = |answer: &str, out: &str| {
        let command = "{name: a, gpus: 0, run: 'echo $ANSWER', agree: '.+'}";
        let matrix = format!("image: {image}\ncontainer: {{env: {{ANSWER: {answer}}}}}\ncommands: [{command}]");
        workspace.write("matrix.yaml", matrix);
        let flags = ["run", "matrix.yaml", "--gpus", "none", "--checks", "command", "--out", out];
        assert!(workspace.command(&flags).output().unwrap().status.success());
    };
    one("red", "old");
    one("blue", "new");
    assert!(workspace.gpuvet(&["diff", "old", "new"]).exits(1).stdout.contains("is now \"blue\""));
}

#[test]
fn a_rerun_that_agrees_does_not_hide_that_the_image_gave_another_answer() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), root().import(&[CUDA_PATH]));
    let matrix = format!(
        "image: {image}\nmatrix: {{n: [1, 2, 3]}}\ncontainer: {{mounts: ./data:/data, env: {{N: '{{{{ n }}}}'}}}}\n\
        commands: [{{name: a, gpus: 0, run: 'read answer </data/$N; echo $answer', agree: '.+'}}]"
    );
    let flags = ["--gpus", "none", "--checks", "command"];
    for (cell, answer) in [(1, "yes\n"), (2, "yes\n"), (3, "no\n")] {
        workspace.write(&format!("data/{cell}"), answer);
    }
    workspace.run(&matrix, &flags).exits(1);
    workspace.write("data/3", "yes\n");
    let again = workspace.run(&matrix, &[&flags[..], &["--only", "n=3"]].concat()).exits(0);
    let earlier = |index| again.cell(index).0["superseded"][0]["check"]["id"].as_str();
    assert_eq!([0, 1, 2].map(earlier), [Some(ID), None, None]);
}

#[test]
fn a_partial_rerun_gives_a_cell_no_second_vote() {
    needs!(engine());
    let image = root().import(&[CUDA_PATH]);
    let matrix = format!(
        "image: {image}\nmatrix: {{n: [1, 2]}}\ncontainer: {{env: {{N: '{{{{ n }}}}'}}}}\n\
        commands: [{{name: a, gpus: 0, run: 'echo $N', agree: '.+', tolerance: {{relative: 0.001}}}}]"
    );
    for (gpus, checks) in [("none", "command,version"), ("inherit", "command,gemm/f32/odd")] {
        let workspace = Workspace::new();
        workspace.run(&matrix, &["--gpus", gpus, "--checks", checks]).exits(1);
        let again = workspace.run(&matrix, &["--gpus", "none", "--checks", "command", "--only", "n=2"]);
        assert_eq!(again.exits(1).verdicts(), ["fail"; 3], "{gpus}");
    }
}

#[test]
fn a_pattern_that_finds_nothing_fails() {
    needs!(engine());
    let image = root().import(&[CUDA_PATH]);
    let matrix = format!("image: {image}\ncommands: [{{name: a, gpus: 0, run: 'echo 1', agree: 'loss (.+)'}}]");
    let run = Workspace::new().run(&matrix, &["--gpus", "none", "--checks", "command"]).exits(1);
    assert!(run.cell(0).message("command/a").contains("finds nothing"));
}

#[test]
fn a_nan_or_a_long_integer_stands_apart_on_a_gpu_too() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), root().import(&[CUDA_PATH]));
    let flags = ["--gpus", "inherit", "--checks", "command,gemm/f32/odd"];
    for answers in ["0.5, 0.50, nan", "12345678901234567891, 12345678901234567000"] {
        let found = run(&workspace, &image, answers, ("tolerance: {relative: 1e-9}", ""), &flags).exits(1);
        assert_eq!(found.verdicts().last(), Some(&"fail"));
    }
}

#[test]
fn numbers_beside_punctuation_or_the_same_text_are_compared_across_gpus() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), root().import(&[CUDA_PATH]));
    let on = |gpu: &str, answer: &str| {
        let command = r"{name: a, gpus: 0, run: 'echo $ANSWER', agree: '(\S+) (\S+)', tolerance: {relative: 0.01}}";
        let matrix = format!("image: {image}\ncontainer: {{env: {{ANSWER: '{answer}'}}}}\ncommands: [{command}]");
        let run = workspace.run(&matrix, &["--gpus", "none", "--checks", "command"]);
        let text = fs::read(workspace.path("gpuvet-results/results.json")).unwrap();
        let mut results: serde_json::Value = serde_json::from_slice(&text).unwrap();
        results["cells"][0]["host"]["gpu"] = gpu.into();
        workspace.write(&format!("{gpu}/results.json"), results.to_string());
        fs::remove_dir_all(workspace.path("gpuvet-results")).unwrap();
        run
    };
    on("T4", "cat 0.69,").exits(0);
    for (answer, code) in [("cat 0.691,", 0), ("cat 57.3,", 1), ("dog 57.3,", 0)] {
        on("L4", answer).exits(0);
        workspace.gpuvet(&["report", "T4", "L4", "--out", &answer.replace(' ', "")]).exits(code);
        workspace.gpuvet(&["diff", "T4", "L4"]).exits(code);
    }
    assert_eq!(on("L4", "cat nan,").exits(1).cell(0).findings(), ["fail command/a wrong-results"]);
}

#[test]
fn cells_that_all_do_other_work_are_warned_of() {
    needs!(engine());
    let image = root().import(&[CUDA_PATH]);
    let matrix = format!(
        "image: {image}\nmatrix: {{n: [1, 2]}}\ncommands: [{{name: a, gpus: 0, run: 'echo {{{{ n }}}}', agree: '.+'}}]"
    );
    let run = Workspace::new().run(&matrix, &["--gpus", "none", "--checks", "command"]).exits(0);
    assert_eq!(run.cell(0).findings(), [format!("warn {ID} nothing-to-validate")]);
}
