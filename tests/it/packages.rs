//! Wheels as cells, from a folder of wheels that hold the stand-in libraries.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::image::Root;
use crate::support::{Run, STAND_IN_CHECKS, Workspace, engine, needs, stand_in, uv};

/// A workspace whose `wheels` folder has a stand-in for NVIDIA's cuDNN wheel, with a stand-in driver inside.
fn with_wheel() -> Workspace {
    let workspace = Workspace::new();
    let mut wheel = zip::ZipWriter::new(
        File::create(workspace.write("wheels/nvidia_cudnn_cu12-9.5.1.17-py3-none-any.whl", "")).unwrap(),
    );
    let info = "nvidia_cudnn_cu12-9.5.1.17.dist-info";
    for (name, content) in [
        ("nvidia/cudnn/lib/libcudnn.so.9".to_owned(), stand_in()),
        ("nvidia/cudnn/lib/libcuda.so.1".to_owned(), stand_in()),
        (format!("{info}/METADATA"), b"Metadata-Version: 2.1\nName: nvidia-cudnn-cu12\nVersion: 9.5.1.17\n"),
        (format!("{info}/WHEEL"), b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        (format!("{info}/RECORD"), b""),
    ] {
        wheel.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        wheel.write_all(content).unwrap();
    }
    wheel.finish().unwrap();
    workspace
}

fn command(workspace: &Workspace, rest: &str) -> Command {
    workspace.write(
        "matrix.yaml",
        format!("packages: ['nvidia-cudnn-cu12=={{{{ cudnn }}}}.*']\nextra_index: ./wheels\n{rest}"),
    );
    let mut command = workspace.command(&["run", "matrix.yaml", "--gpus", "inherit", "--checks", STAND_IN_CHECKS]);
    command.env("PIP_NO_INDEX", "1").env("UV_NO_CONFIG", "1").env_remove("PIP_FIND_LINKS");
    command
}

fn run(workspace: &Workspace, rest: &str, docker_host: Option<&str>) -> Run {
    workspace.finish(command(workspace, rest).envs(docker_host.map(|it| ("DOCKER_HOST", it))).output().unwrap())
}

#[test]
fn wheels_run_on_the_minimal_image_and_a_set_that_does_not_resolve_fails_alone() {
    needs!(engine().and(uv()));
    let run = run(&with_wheel(), "matrix: {cudnn: [9.4, 9.5]}\ncontainer: {user: '4321'}", None).exits(1);
    assert_eq!(run.cell(0).findings(), ["fail cell/packages build-failed"]);
    let cell = run.cell(1);
    assert_eq!([&cell.0["verdict"], &cell.0["packages"]["nvidia-cudnn-cu12"]], ["pass", "9.5.1.17"]);
    assert!(cell.0["image"]["reference"].as_str().unwrap().starts_with("gpuvet-minimal:"));
}

#[test]
fn library_wheels_that_were_met_before_start_no_python() {
    needs!(engine().and(uv()));
    let workspace = with_wheel();
    let started = workspace.path("started");
    let python = workspace.write("bin/python3", format!("#!/bin/sh\n: >{}\n", started.display()));
    fs::set_permissions(&python, fs::Permissions::from_mode(0o755)).unwrap();
    let starts_python = || {
        let mut command = command(&workspace, "matrix: {cudnn: [9.5]}");
        command.env("PATH", format!("{}:{}", workspace.path("bin").display(), env::var("PATH").unwrap()));
        workspace.finish(command.output().unwrap()).exits(0);
        fs::remove_file(&started).is_ok()
    };
    assert!(starts_python(), "uv needs one");
    assert!(!starts_python());
}

#[test]
fn wheels_go_ahead_of_an_images_own_libraries() {
    needs!(engine().and(uv()));
    let image = Root::glibc().stand_ins().import(&[]);
    let run = run(&with_wheel(), &format!("image: {image}\nmatrix: {{cudnn: [9.5]}}"), None).exits(0);
    assert!(run.cell(0).message("version/cudnn").starts_with("/.gpuvet/packages/nvidia/cudnn/"));
    assert_eq!(run.cell(0).check("gemm/f32/odd")["status"], "pass");
}

#[test]
fn with_no_engine_only_a_cell_that_names_no_image_runs_locally() {
    needs!(uv());
    let workspace = with_wheel();
    let socket = format!("unix://{}", workspace.path("absent.sock").display());
    let run = run(&workspace, "matrix: {include: [{cudnn: 9.5}, {cudnn: 9.5, image: 'a:1'}]}", Some(&socket)).exits(3);
    assert_eq!(run.verdicts(), ["pass", "error"]);
    assert!(run.stdout.contains("ran as a local process"));

    let mine = workspace.write("cache/mine.txt", "");
    let clean = |flags: &[&str]| {
        workspace.finish(workspace.command(flags).env("DOCKER_HOST", &socket).output().unwrap()).exits(0)
    };
    let entries = || fs::read_dir(workspace.path("cache")).unwrap().count();
    clean(&["clean"]);
    assert_eq!(entries(), 2);
    clean(&["clean", "--cache"]);
    assert!(entries() == 1 && mine.exists());
}

#[test]
fn a_remote_engine_is_told_apart_before_anything_is_downloaded() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("tcp://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        std::io::Read::read(&mut client, &mut [0; 4096]).unwrap();
        let info = format!(r#"{{"OSType": "linux", "Architecture": "{}"}}"#, std::env::consts::ARCH);
        write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{info}", info.len()).unwrap();
    });
    let run = run(&with_wheel(), "matrix: {cudnn: [9.5]}", Some(&address)).exits(3);
    assert!(run.cell(0).message("cell/packages").contains("remote engine"));
}
