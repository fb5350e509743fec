//! SIGINT and SIGTERM in each phase of a run.

use std::sync::mpsc;
use std::time::Duration;

use crate::support::background::Background;
use crate::support::gated::Gated;
use crate::support::proxy::{Proxy, REMOVAL};
use crate::support::service::{Server, eventually};
use crate::support::{Workspace, engine, needs, uv};

const SIGNALS: [(&str, i32); 2] = [("INT", 130), ("TERM", 143)];

fn stop(gpuvet: &Background<'_>, signal: &str) {
    gpuvet.signal(signal);
    gpuvet.says("stopping");
}

#[test]
fn a_signal_at_each_step_of_a_containers_life_keeps_finished_cells_and_removes_it() {
    needs!(engine());
    let first = Gated::new();
    for (signal, code) in SIGNALS {
        // By the time of its removal, the second cell has its results.
        for (step, verdict) in [
            ("/containers/create", "error"),
            ("/archive", "error"),
            ("/attach", "error"),
            ("/start", "error"),
            (REMOVAL, "pass"),
        ] {
            let gated = first.again();
            gated.open();
            gated.proxy.hold(step, 2);
            let gpuvet = gated.start(&[]);
            gated.proxy.held();
            stop(&gpuvet, signal);
            gated.proxy.release();
            assert_eq!(gpuvet.finish().exits(code).verdicts(), ["pass", verdict, "error"], "{signal} at {step}");
            assert_eq!(gated.image.containers(), [""; 0], "{signal} at {step}");
        }
    }
}

#[test]
fn a_removal_that_the_engine_refuses_once_is_tried_again() {
    needs!(engine());
    let gated = Gated::new();
    gated.proxy.hold("/archive", 1);
    let gpuvet = gated.start(&[]);
    gated.proxy.held();
    gated.proxy.answer(REMOVAL, 500, &serde_json::json!({"message": "failed to remove root filesystem"}));
    stop(&gpuvet, "INT");
    gpuvet.finish().exits(130);
    assert_eq!(gated.image.containers(), [""; 0]);
}

#[test]
fn a_signal_in_mid_check_keeps_the_checks_that_had_ended() {
    needs!(engine());
    for (signal, code) in SIGNALS {
        let gated = Gated::new();
        let gpuvet = gated.start_to_the_gate(&[]);
        gpuvet.signal(signal);
        let run = gpuvet.finish().exits(code);
        assert_eq!(run.verdicts(), ["pass", "error", "error"]);
        assert_eq!(run.cell(1).message("cell/probe"), "the run was stopped");
        assert_eq!(run.cell(1).check("gemm/init")["status"], "pass");
        assert!(run.stdout.contains("1 error, 1 pass, 1 not run"), "{}", run.stdout);
    }
}

#[test]
fn a_signal_does_not_wait_for_a_connection_a_lookup_a_pull_or_a_build() {
    needs!(engine());
    let registry = Server::start(|request| request.answer(404, ""));
    let pull = format!("image: {}/absent:1", registry.address);
    for (signal, code) in SIGNALS {
        for (step, matrix) in
            [("/info", &*pull), ("/images/", &pull), ("/images/create", &pull), ("/build", "build: {context: context}")]
        {
            let (proxy, workspace) = (Proxy::start(), Workspace::new());
            workspace.write("context/Dockerfile", "FROM scratch");
            workspace.write("matrix.yaml", matrix);
            proxy.hold(step, 1);
            let mut command = workspace.command(&["run", "matrix.yaml", "--pull", "missing"]);
            let gpuvet = workspace.start(command.env("DOCKER_HOST", proxy.address()));
            proxy.held();
            gpuvet.signal(signal);
            let run = gpuvet.finish().exits(code);
            let expected = if step == "/info" { "cell/not-run" } else { "cell/probe" };
            assert_eq!(run.cell(0).findings(), [format!("error {expected} unknown")], "{signal} at {step}");
        }
    }
}

#[test]
fn a_signal_ends_a_download_of_packages() {
    needs!(engine().and(uv()));
    for (signal, code) in SIGNALS {
        let (tell, told) = mpsc::channel();
        let index = Server::start(move |request| {
            let _ = tell.send("asked");
            request.stall();
            let _ = tell.send("hung up");
        });
        let next = || told.recv_timeout(Duration::from_secs(120)).unwrap();
        let workspace = Workspace::new();
        workspace.write("matrix.yaml", "packages: [absent]");
        let mut command = workspace.command(&["run", "matrix.yaml"]);
        command.env_clear().envs(std::env::vars().filter(|(name, _)| ["PATH", "DOCKER_HOST"].contains(&&**name)));
        command.envs([("UV_NO_CONFIG", "1"), ("PIP_CONFIG_FILE", "/dev/null"), ("UV_HTTP_TIMEOUT", "1000")]);
        command.env("GPUVET_CACHE_DIR", workspace.path("cache"));
        let gpuvet = workspace.start(command.env("UV_DEFAULT_INDEX", format!("http://{}/simple", index.address)));
        assert_eq!(next(), "asked");
        gpuvet.signal(signal);
        assert_eq!(gpuvet.finish().exits(code).verdicts(), ["error"]);
        assert_eq!(next(), "hung up");
    }
}

#[test]
fn a_second_signal_does_not_wait_for_the_engine() {
    needs!(engine());
    let gated = Gated::new();
    gated.proxy.hold(REMOVAL, 2);
    let gpuvet = gated.start_to_the_gate(&[]);
    stop(&gpuvet, "INT");
    gated.proxy.held();
    gpuvet.signal("TERM");
    let run = gpuvet.finish().exits(143);
    assert_eq!((run.verdicts(), &*run.stdout), (vec!["pass", "error", "error"], ""));
    eventually("the container end by itself", || gated.image.containers().is_empty());
}
