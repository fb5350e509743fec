//! With no configuration, the image's own program is audited and started, and the checks get its environment.

use crate::support::image::{Image, Root};
use crate::support::programs::{CUDA_PATH, built, root};
use crate::support::{Run, Workspace, engine, needs, side_by_side};

fn check(image: &Image, rest: &str) -> Run {
    Workspace::new().run(&format!("image: {image}\n{rest}"), &["--gpus", "none"])
}

fn with_script(script: &str, changes: &[&str]) -> Image {
    root().file("/start", format!("#!/bin/sh\n{script}\n")).import(&[&[CUDA_PATH], changes].concat())
}

#[test]
fn a_program_that_cannot_start_is_one_finding() {
    needs!(engine());
    let workspace = Workspace::new();
    let library = workspace.write("libgone.so.4", built("int gone;", &["-shared", "-Wl,-soname,libgone.so.4"]));
    let lacking = built("extern int gone; int main(void) { return gone; }", &[library.to_str().unwrap()]);
    let root = root().file("/lacking", lacking).file("/crlf", "#!/bin/sh\r\ntrue\r\n").file("/empty/.keep", "");
    std::fs::write(root.path("/plain"), "#!/bin/sh\n").unwrap();
    for (change, finding, words) in [
        (r#"ENTRYPOINT ["/lacking"]"#, "fail audit/link/program library-missing", "libgone.so.4"),
        (
            r#"CMD ["/bin/sh", "-c", "exec env A=1 /lacking $PORT"]"#,
            "fail audit/link/program library-missing",
            "libgone",
        ),
        (r#"ENTRYPOINT ["/absent"]"#, "fail audit/program program-broken", "/absent does not exist"),
        (r#"ENTRYPOINT ["/crlf"]"#, "fail audit/program program-broken", "CRLF"),
        (r#"CMD ["/plain"]"#, "fail audit/program program-broken", "may not be executed"),
        (r#"CMD ["/bin/sh", "-c", "cd /; ./lacking"]"#, "fail program/start library-missing", "libgone.so.4"),
        (r#"CMD ["/bin/sh", "-c", "SERVER=no-module /server"]"#, "fail program/start program-broken", "fastapi"),
    ] {
        let run = check(&root.import(&[CUDA_PATH, change]), "").exits(1);
        assert_eq!(run.cell(0).findings(), [finding], "{change}");
        assert!(run.stdout.contains(words), "{}", run.stdout);
    }
    let run = check(&root.import(&[CUDA_PATH]), "programs: [/launch, /lacking, nowhere]").exits(1);
    let findings = ["fail audit/program-nowhere program-broken", "fail audit/link/program-lacking library-missing"];
    assert_eq!(run.cell(0).findings(), findings);
}

#[test]
fn a_program_that_only_wants_something_is_not_exercised() {
    needs!(engine());
    for (changes, words) in [
        (&[r#"CMD ["/server", "--wrong"]"#][..], "it needs arguments or settings (usage"),
        (&[r#"CMD ["/code/run"]"#, "VOLUME /code"], "/code/run is to be mounted later"),
        (&[r#"CMD ["/bin/sh", "/workspace/run.sh"]"#], "/workspace/run.sh is to be mounted later"),
    ] {
        let image = with_script("", changes);
        let run = Workspace::new().gpuvet(&["check", &image.0, "--gpus", "none", "--strict"]).exits(0);
        assert_eq!(run.cell(0).check("program/start")["skip_reason"], "not-exercised");
        assert!(run.stdout.contains(&format!("the program was not exercised: {words}")), "{}", run.stdout);
    }
    let crashing = check(&with_script("kill -SEGV $$", &[r#"CMD ["/start"]"#]), "").exits(0);
    assert_eq!(crashing.cell(0).findings(), ["warn program/start crash"]);
}

/// Ways for a script to spend time: in a child, in itself, and in one child after another.
const DELAYS: [&str; 3] = [
    "sleep 2",
    "sleep 0.3; n=0; while [ $n -lt 300000 ]; do n=$((n + 1)); done",
    "n=0; while [ $n -lt 200 ]; do sleep 0.001; n=$((n + 1)); done",
];

#[test]
fn a_port_that_a_script_leaves_in_the_background_does_not_end_the_watch() {
    needs!(engine());
    for delay in DELAYS {
        let image = with_script(&format!("/server &\n{delay}\nSERVER=no-module exec /server"), &[r#"CMD ["/start"]"#]);
        assert_eq!(check(&image, "").exits(1).cell(0).findings(), ["fail program/start program-broken"], "{delay}");
    }
}

#[test]
fn a_program_that_dies_late_is_not_hidden_by_a_port_beside_it() {
    needs!(engine());
    for script in [
        "SERVER=prefork exec /server",
        "/server &\nSERVER=late-no-module exec /server",
        "SERVER=late-no-module /server &\napp=$!\n/server &\nwait $app",
    ] {
        let run = check(&with_script(script, &[r#"CMD ["/start"]"#]), "");
        assert_eq!(run.exits(1).cell(0).findings(), ["fail program/start program-broken"], "{script}");
    }
}

#[test]
fn a_step_of_another_user_is_not_taken_for_the_server_beside_it() {
    needs!(engine());
    let as_user =
        built("int main(int count, char **words) { return setuid(1000) || execv(words[1], words + 1); }", &[]);
    for server in ["/server", "/as-user /server"] {
        let script = format!("#!/bin/sh\n{server} &\n/as-user /bin/sleep 2\nSERVER=no-module exec /server\n");
        let image = root().file("/as-user", &as_user).file("/start", script).import(&[CUDA_PATH, r#"CMD ["/start"]"#]);
        assert_eq!(check(&image, "").exits(1).cell(0).findings(), ["fail program/start program-broken"], "{server}");
    }
}

#[test]
fn a_background_job_that_died_of_a_broken_install_is_warned_of() {
    needs!(engine());
    let scripts = [
        "SERVER=no-module /server &\n/server &\nwait",
        "SERVER=late-no-module /server &\nexec /server",
        "SERVER=no-module /server >/log 2>&1 &\nsleep infinity",
        "cd / && SERVER=no-module /server >/log 2>&1 &\nsleep infinity",
        "app() { SERVER=no-module /server; }\napp &\nsleep 1\nfor n in 1 2 3 4 5 6 7; do echo ready; done\nsleep infinity",
        "absent >/log 2>&1 &\nsleep infinity",
    ];
    side_by_side(scripts, |script| {
        let root = root().program("/bin/bash").file("/start", format!("#!/bin/bash\n{script}\n"));
        let run = check(&root.import(&[CUDA_PATH, r#"CMD ["/start"]"#]), "").exits(0);
        assert_eq!(run.cell(0).findings(), ["warn program/start program-broken"], "{script}");
    });
}

#[test]
fn a_jobs_log_neither_hides_the_programs_end_nor_blames_it_nor_is_published() {
    needs!(engine());
    let ways = [
        (
            "/server --wrong 2>/log &\nSERVER=late-no-module /server &\nsleep infinity",
            &["warn program/start program-broken"][..],
        ),
        ("echo 'ImportError: unseen' >/log\n/server --health 2>>/log &\nexec /server", &[]),
        ("/bin/bash -c 'echo ImportError: unseen' >/log 2>&1 &\nexec /server", &[]),
        ("/bin/bash -c 'echo unseen; exit 1' >/log 2>&1 &\nexec /server", &[]),
    ];
    side_by_side(ways, |(script, findings)| {
        let root = root().program("/bin/bash").file("/start", format!("#!/bin/sh\n{script}\n"));
        let run = check(&root.import(&[CUDA_PATH, r#"CMD ["/start"]"#]), "").exits(0);
        assert_eq!(run.cell(0).findings(), findings, "{script}");
        assert!(!run.cell(0).0.to_string().contains("unseen"), "{script}");
    });
}

#[test]
fn a_library_path_that_only_another_process_gets_is_named_and_warned_of_if_that_may_be_the_program() {
    needs!(engine());
    let warning = &["warn program/start unknown"][..];
    let ways = [
        (format!("PORT=81 {OLD} /server &\nexec /server"), "/old:/cuda", &[][..]),
        (format!("PORT=81 {OLD} /server &\n/server &\nwait"), "/old:/cuda", warning),
        (format!("PORT=81 /server &\n{OLD} /server &\nwait"), "/cuda", warning),
        (format!("{OLD} /server --health &\n/server &\nwait"), "/old:/cuda", warning),
    ];
    side_by_side(ways, |(script, path, findings)| {
        let run = check(&with_script(&script, &[r#"CMD ["/start"]"#]), "").exits(0);
        assert!(run.stdout.contains(&format!("`server` has the library path `{path}`")), "{}", run.stdout);
        assert_eq!(run.cell(0).findings(), findings, "{script}");
    });
}

#[test]
fn a_later_server_beside_the_program_does_not_give_the_checks_its_path() {
    needs!(engine());
    let ways = [
        ("/server", [r#"CMD ["/start"]"#, "EXPOSE 8080"]),
        ("/server", [r#"ENTRYPOINT ["/start"]"#, "EXPOSE 8080"]),
        ("/bin/bash -c 'exec -a jupyter-lab /server'", [r#"CMD ["/start"]"#, "EXPOSE 81"]),
    ];
    side_by_side(ways, |(other, changes)| {
        let script = format!("/server &\nPORT=81 {OLD} {other} &\nwait");
        assert_eq!(cuda_that_is_vetted(&script, &changes), "12.6", "{other} {changes:?}");
    });
}

#[test]
fn a_folder_that_a_script_takes_off_the_path_is_not_vetted() {
    needs!(engine());
    let changes = [&format!("ENV {OLD}"), r#"CMD ["/start"]"#];
    assert_eq!(cuda_that_is_vetted("LD_LIBRARY_PATH=/cuda exec /server", &changes), "12.6");
    let run = check(&with_script("unset LD_LIBRARY_PATH\nexec /server", &changes), "expect: {cuda: '12.1'}");
    assert!(run.exits(1).cell(0).findings().iter().any(|it| it.starts_with("fail version/cuda")));
}

#[test]
fn the_start_can_write_to_no_mount() {
    needs!(engine());
    let (image, workspace) =
        (with_script("read line </data/in && echo $line >/data/out", &[r#"CMD ["/start"]"#]), Workspace::new());
    workspace.write("data/in", "a\n");
    let run =
        workspace.run(&format!("image: {image}\ncontainer: {{mounts: ./data:/data}}"), &["--gpus", "none"]).exits(0);
    assert!(run.cell(0).message("program/start").contains("Read-only file system"));
    assert!(!workspace.path("data/out").exists());
}

const OLD: &str = "LD_LIBRARY_PATH=/old:/cuda";
const LAUNCHER: &str = r#"int putenv(char *), fork(void), execv(const char *, char **), wait(int *);
int main(void) { return putenv("LD_LIBRARY_PATH=/old:/cuda"), fork() ? wait(0) : execv("/server", (char *[]){"server", 0}); }"#;
/// Like tini, it gives its child a process group.
const INIT: &str =
    "int main(int count, char **words) { return fork() ? wait(0) : setpgid(0, 0) || execv(words[2], words + 2); }";

/// The image has CUDA 12.6, and its script selects 12.1.
fn cuda_that_is_vetted(script: &str, changes: &[&str]) -> String {
    let old = built("int cudaRuntimeGetVersion(int *version) { return !(*version = 12010); }", &["-shared"]);
    let mut root = root().file("/old/libcudart.so.12", old);
    if [&[script], changes].concat().iter().any(|it| it.contains("/launcher")) {
        root = root.file("/launcher", built(LAUNCHER, &[]));
    }
    if changes.concat().contains("/tini") {
        root = root.file("/tini", built(INIT, &[]));
    }
    let script = format!("#!/bin/sh\n{}\n", script.replace("SELECT", &format!("export {OLD}")));
    let root = root.program("/bin/bash").program("/usr/bin/tee").file("/start", script);
    let image = root.import(&[&[CUDA_PATH], changes].concat());
    check(&image, "").exits(0).cell(0).0["versions"]["cuda"].as_str().unwrap().to_owned()
}

#[test]
fn the_checks_get_the_environment_that_the_program_gets() {
    needs!(engine());
    let entrypoint = [r#"ENTRYPOINT ["/start"]"#, r#"CMD ["--serve"]"#];
    for (script, changes) in [
        ("SELECT\nexec /server \"$@\"", &entrypoint[..]),
        ("SELECT\nexec /server", &entrypoint),
        ("SELECT\n/server", &entrypoint),
        ("SELECT\nexec \"$@\" >/log 2>&1", &[r#"ENTRYPOINT ["/start"]"#, r#"CMD ["/server"]"#]),
        ("SELECT\n/server &\nwait", &entrypoint),
        ("if [ \"$1\" = --serve ]; then SELECT; exec /server; fi\nexec \"$@\"", &entrypoint),
        ("SELECT\nexec /server", &[r#"CMD ["/start"]"#]),
    ] {
        assert_eq!(cuda_that_is_vetted(script, changes), "12.1", "{script}");
    }
}

#[test]
fn a_side_service_in_the_background_does_not_give_the_checks_its_environment() {
    needs!(engine());
    for delay in DELAYS {
        let script = format!("/bin/bash -c 'exec -a sshd /server' &\n{delay}\nSELECT\nexec sleep infinity");
        assert_eq!(
            cuda_that_is_vetted(&script, &[r#"ENTRYPOINT ["/start"]"#, r#"CMD ["--serve"]"#]),
            "12.1",
            "{delay}"
        );
    }
}

#[test]
fn the_program_is_told_from_what_runs_beside_it() {
    needs!(engine());
    let (entrypoint, cmd) = ([r#"ENTRYPOINT ["/start"]"#, r#"CMD ["/server"]"#], [r#"CMD ["/start"]"#]);
    let heartbeat = "(while :; do sleep 3; done) &";
    let ways = [
        (format!("{OLD} /server 2>&1 | tee /log"), &entrypoint[..]),
        (format!("{OLD} /server | while read line; do :; done"), &cmd),
        (format!("{OLD} /server &\nsleep infinity"), &entrypoint),
        (format!("{OLD} /server &\nPORT=81 /server &\nwait"), &[r#"ENTRYPOINT ["/start"]"#, "EXPOSE 8080"]),
        (format!("PORT=81 /server &\n{OLD} /server &\nwait"), &cmd),
        (format!("SERVER=deaf {OLD} /server &\nexec sleep infinity"), &cmd),
        ("exec /launcher".to_owned(), &entrypoint),
        (String::new(), &[r#"CMD ["/launcher"]"#]),
        (
            format!("PATH=/a PYTHONPATH=/a PORT=81 /server &\n{OLD} /server"),
            &[r#"ENTRYPOINT ["/tini", "--"]"#, r#"CMD ["/start"]"#],
        ),
        (format!("main() {{\n{heartbeat}\nSELECT\n/server\n}}\nmain \"$@\""), &entrypoint),
        ("main() {\nSELECT\n/server &\nwait\n}\nmain \"$@\"".to_owned(), &entrypoint),
        (
            "PORT=81 /server &\nexec 3< <(sleep 9)\nread -t 0.5 <&3\nSELECT\nexec \"$@\"".to_owned(),
            &[r#"ENTRYPOINT ["/bin/bash", "/start"]"#],
        ),
    ];
    side_by_side(ways, |(script, changes)| assert_eq!(cuda_that_is_vetted(&script, changes), "12.1", "{script}"));
}

#[test]
fn a_slow_entrypoint_is_waited_for_and_never_gone_round() {
    needs!(engine());
    let changes = [r#"ENTRYPOINT ["/start"]"#, r#"CMD ["/server"]"#];
    assert_eq!(cuda_that_is_vetted("sleep 32\nSELECT\nexec \"$@\"", &changes), "12.1");
    let endless = with_script("while sleep 0.1; do :; done\nexec \"$@\"", &changes);
    assert_eq!(check(&endless, "timeout: 6s").exits(3).cell(0).findings(), ["error cell/probe timeout"]);
}

#[test]
fn an_entrypoint_that_is_forced_and_broken_is_the_images_fault() {
    needs!(engine());
    for (script, finding) in [
        ("no-such-tool || exit", "fail cell/probe program-broken"),
        ("exit 4", "fail cell/probe program-broken"),
        ("exec /server \"$@\"", "error cell/probe unknown"),
    ] {
        let run = check(&with_script(script, &[r#"ENTRYPOINT ["/start"]"#]), "container: {entrypoint: image}");
        assert_eq!(run.cell(0).findings(), [finding], "{script}");
    }
}

#[test]
fn an_init_system_is_started_as_the_first_process() {
    needs!(engine());
    let script = "[ $$ = 1 ] || { echo 'fatal: can only run as pid 1' >&2; exit 100; }\nSELECT\n\"$@\"";
    assert_eq!(cuda_that_is_vetted(script, &[r#"ENTRYPOINT ["/start"]"#]), "12.1");
}

#[test]
fn a_module_that_only_an_unused_environment_has_fails() {
    needs!(engine());
    let workspace = Workspace::new();
    let site = crate::support::output_of(
        std::process::Command::new("/usr/bin/python3")
            .args(["-c", "import sys; print('lib/python%d.%d/site-packages' % sys.version_info[:2])"]),
    );
    let root = Root::glibc().program("/usr/bin/python3").file("/opt/venv/pyvenv.cfg", "home = /usr/bin\n");
    let root = root
        .file(&format!("/opt/venv/{site}/only_here.py"), "")
        .stand_ins_in(&format!("/opt/venv/{site}/nvidia/cublas/lib"), &["libcublas.so.12"]);
    std::os::unix::fs::symlink("/usr/bin/python3", root.path("/opt/venv/bin/python3")).unwrap();
    let library = format!("/usr/{}", site.trim_end_matches("/site-packages"));
    let system = format!("/lib/{}-linux-gnu", std::env::consts::ARCH);
    let run = |changes: &[&str], rest: &str| {
        let image = root.import(changes);
        let matrix = format!(
            "image: {image}\nimports: [only_here, os]\ncontainer: {{mounts: ['{library}:{library}:ro', '{system}:{system}:ro']}}\n{rest}"
        );
        workspace.run(&matrix, &["--gpus", "none"])
    };
    let unused = run(&[], "").exits(1);
    assert_eq!(unused.cell(0).findings(), ["fail import/only_here program-broken"]);
    assert!(
        unused.stdout.contains("the packages in /opt/venv were vetted, but the image's own /usr/bin/python3 does not")
    );
    run(&[], "python_path: /opt/venv/bin/python3").exits(0);
    assert!(
        !run(&[r#"CMD ["/opt/venv/bin/python3", "-c", "import only_here"]"#], "")
            .exits(0)
            .stdout
            .contains("does not use")
    );
}

#[test]
fn a_python_that_dies_at_its_start_is_not_waited_for() {
    needs!(engine());
    let image = root().file("/usr/bin/python3", "#!/bin/sh\nexit 9\n").import(&[CUDA_PATH]);
    assert_eq!(check(&image, "imports: os").exits(1).cell(0).findings(), ["fail import/os crash"]);
}
