//! The command line, where no engine is needed.

use std::fs;

use crate::support::{STAND_IN_CHECKS, STAND_IN_NAMES, Workspace, stand_in};

#[test]
fn a_bad_matrix_is_exit_2_with_its_line_and_nothing_is_written() {
    for (matrix, words) in [
        ("image: a\ntimout: 5m\n", "matrix.yaml:2"),
        ("name: a\nimage: '{{ cudaa }}'\nmatrix: {cuda: [12.6]}\n", "matrix.yaml:2"),
        ("image: a\n\nimage: b\n", "matrix.yaml:3"),
        ("image: a\nmatrix:\n  cuda: []\n", "matrix.yaml:3"),
        ("image: a\nmatrix:\n  os: [x]\n  exclude: [{os: x}]\n", "no cell"),
    ] {
        let workspace = Workspace::new();
        let run = workspace.run(matrix, &[]).exits(2);
        assert!(run.stderr.contains(words), "{}", run.stderr);
        assert!(!workspace.path("gpuvet-results").exists());
    }
}

#[test]
fn a_bad_flag_is_exit_2() {
    let flags = [
        ["--checks", "gem/*"],
        ["--skip", "conv/f17"],
        ["--gpus", "some"],
        ["--expect", "cudn=9"],
        ["--jobs", "0"],
        ["--only", "os=y"],
    ];
    for flag in flags {
        let run = Workspace::new().run("image: a\nmatrix: {os: [x]}", &flag).exits(2);
        assert!(run.results.is_null(), "{flag:?}");
    }
}

#[test]
fn plan_shows_each_cell_with_its_versions_as_typed() {
    let workspace = Workspace::new();
    workspace.write(
        "m.yaml",
        "vars: {tag: a}\nmatrix: {tensorrt: [10.10, 10.1]}\nimage: 'ml:{{ tag }}-${{ matrix.tensorrt }}'\n",
    );
    let run = workspace
        .gpuvet(&["plan", "m.yaml", "--format", "json", "--var", "tag=b", "--only", "tensorrt=10.10"])
        .exits(0);
    let plan: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(plan["cells"].as_array().unwrap().len(), 1);
    let cell = &plan["cells"][0];
    assert_eq!(
        [&cell["id"], &cell["vars"]["tensorrt"], &cell["image"]["reference"]],
        ["tensorrt=10.10", "10.10", "ml:b-10.10"]
    );
    assert!(workspace.gpuvet(&["plan", "m.yaml"]).exits(0).stdout.contains("ml:a-10.1   tensorrt 10.1\n"));
}

#[test]
fn no_engine_is_exit_3_with_the_remedy_and_replaces_an_earlier_runs_results() {
    let workspace = Workspace::new();
    let notes = workspace.write("gpuvet-results/cells/notes.json", "mine");
    let socket = format!("unix://{}", workspace.path("absent.sock").display());
    let check =
        |image| workspace.finish(workspace.command(&["check", image]).env("DOCKER_HOST", &socket).output().unwrap());
    check("first:1").exits(3);
    let run = check("second:1").exits(3);
    assert_eq!(run.cell(0).with_status("error"), ["cell/engine"]);
    assert!(run.stdout.contains("absent.sock") && run.stdout.contains("Start Docker"));

    let names: Vec<_> = fs::read_dir(notes.parent().unwrap())
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap())
        .collect();
    assert_eq!([names.len(), names.iter().filter(|name| name.starts_with("second_1-")).count()], [3, 2]);
    assert!(notes.exists());
}

#[test]
fn check_host_vets_this_machines_environment() {
    let workspace = Workspace::new();
    STAND_IN_NAMES.iter().for_each(|name| drop(workspace.write(&format!("lib/{name}"), stand_in())));
    let check = |expect: &str| {
        let checks = STAND_IN_CHECKS.replace("version,", "");
        let mut command =
            workspace.command(&["check", "--host", "--gpus", "inherit", "--checks", &checks, "--expect", expect]);
        command.env_clear().env("LD_LIBRARY_PATH", workspace.path("lib")).args([
            "--expect",
            "cuda=12",
            "--expect",
            "cublas=12",
        ]);
        workspace.finish(command.output().unwrap())
    };
    assert_eq!(check("cudnn>=9.5").exits(0).verdicts(), ["pass"]);
    assert_eq!(check("cudnn=9.19").exits(1).cell(0).findings(), ["fail version/cudnn version-mismatch"]);
}

#[test]
fn init_writes_a_matrix_that_plans_and_never_overwrites() {
    let workspace = Workspace::new();
    workspace.gpuvet(&["init"]).exits(0);
    workspace.gpuvet(&["plan", "gpuvet.yaml"]).exits(0);
    workspace.write("gpuvet.yaml", "mine");
    workspace.gpuvet(&["init"]).exits(2);
    assert_eq!(fs::read_to_string(workspace.path("gpuvet.yaml")).unwrap(), "mine");
}

#[test]
fn schema_and_completions_are_printed() {
    let schema: serde_json::Value =
        serde_json::from_str(&Workspace::new().gpuvet(&["schema"]).exits(0).stdout).unwrap();
    assert_eq!(schema["$schema"], "http://json-schema.org/draft-07/schema#");
    assert!(schema["properties"]["known_failures"].is_object());
    assert!(Workspace::new().gpuvet(&["completions", "bash"]).exits(0).stdout.contains("--check-timeout"));
}

#[test]
fn every_shipped_matrix_plans() {
    let files: Vec<_> = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/matrices/**/*.yaml")).unwrap().collect();
    assert!(!files.is_empty());
    for file in files {
        Workspace::new().gpuvet(&["plan", file.unwrap().to_str().unwrap()]).exits(0);
    }
}
