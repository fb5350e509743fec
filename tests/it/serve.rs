//! `serve`: the image's server is started, asked and stopped.

use crate::support::image::Image;
use crate::support::programs::{CUDA_PATH, root, server};
use crate::support::{Run, Workspace, engine, needs, side_by_side};

const ECHO: &str = "{name: echo, post: /echo, json: {n: 24, text: '7'}, expect: {$.n: 24, $.text: '^7$'}}";

fn image(more: &[&str]) -> Image {
    root().import(&[&[CUDA_PATH, r#"ENTRYPOINT ["/server"]"#, r#"CMD ["--serve"]"#], more].concat())
}

fn run(image: &Image, serve: &str) -> Run {
    Workspace::new().run(&format!("image: {image}\ngpus: inherit\nserve: {{{serve}}}"), &["--checks", "serve"])
}

#[test]
fn a_server_that_answers_from_the_gpu_passes() {
    needs!(engine());
    let (image, workspace) = (image(&["USER 4321", "ENV http_proxy=http://127.0.0.1:1"]), Workspace::new());
    workspace.write("body.txt", "from a file");
    let matrix = format!(
        "
image: {image}
gpus: inherit
serve:
  ready: /health
  env: {{SERVER: strict}}
  requests:
    - {ECHO}
    - {{name: file, post: /echo, file: body.txt, matches: ^from a file$}}
    - {{name: stream, get: /stream, expect: {{$.t: ^ab$}}}}
    - {{name: head, get: /head, headers: {{X-Name: a b}}, matches: '(?i)^x-name: a b$'}}
    - {{name: absent, get: /absent, status: 404}}
  stays_up: 0.2
  log_forbids: Traceback
"
    );
    let run = workspace.run(&matrix, &["--checks", "serve", "--strict"]).exits(0);
    assert_eq!(run.verdicts(), ["pass"]);
    assert_eq!(run.cell(0).with_status("pass").iter().filter(|id| id.starts_with("serve/")).count(), 10);
    // The launch at its start does not count.
    assert_eq!(run.cell(0).check("serve/kernels")["kernels"], 2);
    assert!(run.stdout.contains("program: ready in "), "{}", run.stdout);
}

#[test]
fn a_server_that_answers_from_the_cpu_fails_unless_it_is_meant_to() {
    needs!(engine());
    let (image, serve) = (image(&[]), format!("env: {{SERVER: on-cpu}}, requests: [{ECHO}]"));
    assert_eq!(run(&image, &serve).exits(1).cell(0).findings(), ["fail serve/kernels cpu-fallback"]);
    for way in ["warming", "late-warming", "helped"] {
        let run = run(&image, &serve.replace("on-cpu", way));
        assert_eq!(run.cell(0).findings(), ["fail serve/kernels cpu-fallback"], "{way}");
    }
    for key in ["kernels: false", "gpus: 0"] {
        assert_eq!(run(&image, &format!("{key}, {serve}")).exits(0).verdicts(), ["audited"]);
    }
    assert_eq!(run(&image, "port: 8080").exits(1).cell(0).findings(), ["fail cell/gpu nothing-to-validate"]);
}

#[test]
fn kernels_outside_a_request_are_neither_evidence_nor_a_fallback() {
    needs!(engine());
    let image = image(&[]);
    for (way, path) in [("ticking", "think"), ("plain", "queue")] {
        let run = run(&image, &format!("env: {{SERVER: {way}}}, requests: [{{name: a, post: /{path}, json: {{}}}}]"));
        assert!(run.cell(0).message("serve/kernels").contains("with no request to answer"), "{}", run.stdout);
        assert_eq!(run.cell(0).findings(), ["warn serve/kernels cpu-fallback", "error cell/gpu nothing-to-validate"]);
    }
}

#[test]
fn each_way_to_go_wrong_is_one_finding() {
    needs!(engine());
    let image = image(&[]);
    let ask = |request: &str| format!("kernels: false, requests: [{{name: a, {request}}}]");
    let ways = [
        (
            "env: {SERVER: deaf}, port: 8080, timeout: 1".to_owned(),
            "fail serve/ready not-ready",
            "port 8080 did not open",
        ),
        ("port: 8081, timeout: 10".to_owned(), "fail serve/ready not-ready", "it listens on 8080"),
        ("ready: /absent, timeout: 10".to_owned(), "fail serve/ready not-ready", "GET /absent gave 404"),
        ("args: --wrong".to_owned(), "fail serve/ready not-ready", "exited with 2 before it was ready (usage"),
        ("env: {SERVER: no-module}".to_owned(), "fail serve/ready program-broken", "fastapi"),
        ("run: [/absent]".to_owned(), "fail serve/ready program-broken", "/absent does not exist"),
        (ask("get: /absent"), "fail serve/request/a bad-response", "gave 404, not 2xx (no such page)"),
        (ask("get: /head, expect: {$.a: 1}"), "fail serve/request/a bad-response", "is not JSON"),
        (
            ask("post: /echo, json: {a: 1}, expect: {$.a: 2}"),
            "fail serve/request/a bad-response",
            "$.a is 1, which is not 2",
        ),
        (ask("get: /endless, timeout: 10"), "fail serve/request/a bad-response", "did not end in 10 s"),
        (ask("get: /flood"), "fail serve/request/a bad-response", "longer than 32 MiB"),
        (ask("get: /crash"), "fail serve/request/a illegal-access", "died with SIGABRT"),
        (ask("get: /last") + ", stays_up: 1m", "fail serve/stays-up crash", "exited with 1 while it was serving"),
        (ask("get: /grumble") + ", log_forbids: [Traceback]", "fail serve/log bad-response", "most recent call"),
        ("kernels: false, env: {SERVER: no-handler}".to_owned(), "warn serve/stop unknown", "no handler for SIGTERM"),
        ("kernels: false, env: {SERVER: stubborn}".to_owned(), "warn serve/stop unknown", "still running 10 s"),
    ];
    side_by_side(ways, |(serve, finding, words)| {
        let run = run(&image, &serve);
        assert_eq!(run.cell(0).findings(), [finding], "{serve}");
        assert!(run.cell(0).message(finding.split(' ').nth(1).unwrap()).contains(words), "{}", run.stdout);
    });
}

#[test]
fn a_port_that_is_not_named_is_the_one_that_answers() {
    needs!(engine());
    for start in ["env: {SERVER: two-ports}", "run: '/server | sleep 1000'"] {
        let run = run(&image(&[]), &format!("{start}, ready: /health, timeout: 1m, requests: [{ECHO}]"));
        assert_eq!(run.exits(0).verdicts(), ["pass"], "{start}");
    }
}

#[test]
fn the_images_own_port_and_health_check_are_the_defaults() {
    needs!(engine());
    let (workspace, base) = (Workspace::new(), image(&["EXPOSE 9000", "ENV PORT=9000 SERVER=slow"]));
    workspace.write("Dockerfile", format!("FROM {base}\nHEALTHCHECK CMD [\"/server\", \"--health\"]\n"));
    let matrix = format!("build: {{tag: '{base}-health'}}\ngpus: inherit\nserve: {{requests: [{ECHO}]}}");
    let _built = Image(format!("{base}-health"));
    let run = workspace.run(&matrix, &["--checks", "serve"]).exits(0);
    assert!(run.cell(0).message("serve/ready").starts_with("the HEALTHCHECK passed"));
    assert!(run.cell(0).check("serve/ready")["seconds"].as_f64().unwrap() >= 1.0);
}

#[test]
fn with_no_gpu_the_server_is_left_out_and_the_program_is_still_started() {
    needs!(engine());
    let image = image(&[]);
    let run =
        Workspace::new().run(&format!("image: {image}\nserve: {{requests: [{ECHO}]}}"), &["--gpus", "none"]).exits(0);
    assert_eq!(run.cell(0).check("serve/request/echo")["skip_reason"], "needs-gpu");
    assert_eq!(run.cell(0).message("program/start"), "it started, and listens on port 8080");
    assert!(run.stdout.contains("left out for want of a GPU: serve/ready"));
}

#[test]
fn on_the_host_another_programs_port_is_not_taken_for_the_servers() {
    let (workspace, taken) = (Workspace::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (program, port) = (workspace.write("server", server()), taken.local_addr().unwrap().port());
    std::fs::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let serve = format!("{{run: [{program:?}], env: {{PORT: {port}}}, port: {port}, gpus: 0, requests: [{ECHO}]}}");
    let matrix = format!("engine: host\nserve: {serve}\nknown_failures: [{{checks: version/any, reason: none}}]");
    let run = || workspace.run(&matrix, &["--checks", "serve", "--gpus", "none"]);
    assert!(run().exits(3).cell(0).message("serve/ready").contains("listening on port"));
    drop(taken);
    assert_eq!(run().exits(0).cell(0).check("serve/request/echo")["status"], "pass");
}

#[test]
fn a_mistake_under_serve_is_refused_with_its_cause() {
    for (serve, words) in [
        ("port: 0", "not a port"),
        ("ready: health", "not a path such as /health"),
        ("requests: [{name: a}]", "either `get` or `post`"),
        ("requests: [{name: a, get: /, json: {}}]", "has no body"),
        ("requests: [{name: a, post: /, json: {}, body: b}]", "only one of"),
        ("requests: [{name: a, post: /, file: absent}]", "cannot read"),
        ("requests: [{name: a, get: /, expect: {content: a}}]", "not a JSONPath"),
        ("requests: [{name: a, get: /, expect: {$.a: '('}}]", "not a regular expression"),
        ("requests: [{name: a, post: /, json: .nan}]", "JSON has no number"),
        ("requests: [{name: a, get: /}, {name: a, get: /}]", "two requests"),
    ] {
        let run = Workspace::new().run(&format!("image: gpuvet-test:absent\nserve: {{{serve}}}"), &[]).exits(2);
        assert!(run.stderr.contains(words), "{}", run.stderr);
    }
}
