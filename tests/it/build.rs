//! Building images with BuildKit.

use std::fs;
use std::io::BufRead;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::json;

use crate::registry::{QUICK, services};
use crate::support::image::{Image, Root};
use crate::support::proxy::Proxy;
use crate::support::registry::Registry;
use crate::support::service::{Process, Request, Server, docker, eventually, installed};
use crate::support::{Workspace, engine, needs, output_of};

/// These tests run with `--prune`, which would take build cache from under one another.
fn builder() -> MutexGuard<'static, ()> {
    static BUILDER: Mutex<()> = Mutex::new(());
    BUILDER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn has_image(name: &str) -> bool {
    Command::new("docker").args(["image", "inspect", name]).output().unwrap().status.success()
}

/// The name and id of `base`, and of each image that was built on it.
fn labelled_like(base: &Image) -> Vec<String> {
    let filter = format!("label=gpuvet.test={base}");
    let listed = docker(&["images", "--no-trunc", "--filter", &filter, "--format", "{{.Repository}}:{{.Tag}} {{.ID}}"]);
    listed.lines().map(str::to_owned).collect()
}

fn id_of(name: &str) -> String {
    docker(&["image", "inspect", "--format", "{{.Id}}", name])
}

/// An image to build on. Everything that was built on it is removed when this is dropped.
struct Family(Image);

impl Family {
    fn new() -> Self {
        Self(Root::glibc().stand_ins().program("/bin/sh").import(&[]))
    }

    /// Without the base's own name.
    fn names(&self) -> Vec<String> {
        let names = labelled_like(&self.0).into_iter().map(|line| line.split(' ').next().unwrap().to_owned());
        names.filter(|name| *name != self.0.0 && !name.starts_with("<none>")).collect()
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        let ids = labelled_like(&self.0).into_iter().map(|line| line.rsplit(' ').next().unwrap().to_owned());
        let _ = Command::new("docker").args(["rmi", "--force"]).args(ids).output();
    }
}

#[test]
fn a_tag_moves_only_when_every_cell_of_its_build_has_been_vetted_and_none_has_failed() {
    needs!(engine());
    let (_alone, family, workspace) = (builder(), Family::new(), Workspace::new());
    let tag = format!("{}-shipped", family.0);
    docker(&["tag", &family.0.0, &tag]);
    let shipped = id_of(&tag);
    workspace.write("context/Dockerfile", format!("FROM {tag}\nRUN echo more >>/file"));
    let run = |cells: &str, flags: &[&str]| {
        let matrix = format!("matrix: {{include: {cells}}}\nbuild: {{context: context, network: none, tag: '{tag}'}}");
        workspace.run(&matrix, &[&["-j1", "--checks", "version"], flags, &QUICK].concat())
    };

    for (cells, flags, code, bad) in [
        ("[{cudnn: 9}, {cudnn: 8}]", &[][..], 1, 1),
        ("[{cudnn: 8}, {cudnn: 9}]", &[], 1, 0),
        ("[{cudnn: 8}, {cudnn: 9}]", &["--fail-fast"], 1, 0),
        ("[{cudnn: 9}, {cudnn: 9, platform: linux/s390x}]", &[], 3, 1),
    ] {
        let run = run(cells, flags).exits(code);
        assert_eq!(id_of(&tag), shipped, "{cells}");
        let note = run.cell(bad).0["notes"].to_string();
        let kept = note.split(' ').find(|word| word.starts_with("gpuvet-build:")).expect(&note);
        assert!(note.contains(&format!("{tag} was not moved")), "{note}");
        assert_eq!(run.cell(0).0["image"]["id"], id_of(kept));
    }

    let good = run("[{cudnn: 9}, {cudnn: 9.5}]", &[]).exits(0);
    assert_eq!(good.cell(0).0["image"]["id"], id_of(&tag));
    assert_eq!(family.names(), [&*tag]);

    let vetted = id_of(&tag);
    let pruned = run("[{cudnn: 8}]", &["--prune"]).exits(1);
    assert!(id_of(&tag) == vetted && !has_image(pruned.cell(0).0["image"]["id"].as_str().unwrap()));
    assert_eq!(run("[{cudnn: 9}]", &["--prune"]).exits(0).cell(0).0["image"]["id"], id_of(&tag));
    assert_eq!(family.names(), [&*tag]);
}

#[test]
fn a_tag_stays_where_it_is_if_its_cell_disagrees_with_those_after_it() {
    needs!(engine());
    let (_alone, family, workspace) = (builder(), Family::new(), Workspace::new());
    workspace.write("context/Dockerfile", format!("FROM {}\nARG ANSWER\nENV ANSWER=$ANSWER", family.0));
    let matrix = format!(
        "matrix: {{answer: ['2', '1', '1.0']}}\n\
        build: {{context: context, args: {{ANSWER: '{{{{ answer }}}}'}}, tag: '{}-{{{{ answer }}}}'}}\n\
        commands: [{{name: a, gpus: 0, run: 'echo $ANSWER', agree: '.+'}}]",
        family.0
    );
    let run = workspace.run(&matrix, &["-j1", "--gpus", "none", "--checks", "command"]).exits(1);
    assert_eq!(run.verdicts(), ["fail", "audited", "audited"]);
    assert_eq!(["2", "1", "1.0"].map(|it| has_image(&format!("{}-{it}", family.0))), [false, true, true]);
    assert!(run.cell(0).0["notes"].to_string().contains("was not moved"));
}

#[test]
fn a_signal_keeps_the_tag_from_moving_and_a_tag_that_cannot_be_moved_is_an_error() {
    needs!(engine());
    let (_alone, family, workspace) = (builder(), Family::new(), Workspace::new());
    let (proxy, tag) = (Proxy::start(), format!("{}-shipped", family.0));
    workspace.write("context/Dockerfile", format!("FROM {}\nLABEL built=yes", family.0));
    let matrix = |tag: &str| format!("matrix: {{n: [1, 2]}}\nbuild: {{context: context, tag: '{tag}'}}");
    let flags = [&["-j1"], &QUICK[..]].concat();
    workspace.write("matrix.yaml", matrix(&tag));
    proxy.hold("/start", 2);
    let mut command = workspace.command(&[&["run", "matrix.yaml"], &flags[..]].concat());
    let gpuvet = Process::captured(command.env("DOCKER_HOST", proxy.address()));
    proxy.held();
    assert_eq!(workspace.finish(gpuvet.interrupt()).exits(130).verdicts(), ["pass", "error"]);
    assert!(!has_image(&tag));

    // Docker keeps this name for digests.
    let run = workspace.run(&matrix("sha256:1"), &flags).exits(3);
    assert!(run.cell(1).message("cell/image").contains("cannot tag the image as sha256:1"), "{}", run.stdout);
}

#[test]
fn copying_the_whole_context_takes_nothing_that_gpuvet_wrote_so_an_unchanged_image_is_reused() {
    needs!(engine());
    let (_alone, family, workspace) = (builder(), Family::new(), Workspace::new());
    let listing = "cd /app && echo * .[a-z]* */* */*/* >/listing";
    workspace.write("Dockerfile", format!("FROM {}\nCOPY . /app\nRUN {listing}", family.0));
    // The user's own, under names that gpuvet uses too.
    for name in ["reports/notes.txt", "mine/results.json", "mine/cells/sample-202401011200.json"] {
        workspace.write(name, "{}");
    }
    fs::create_dir(workspace.path("empty")).unwrap();
    let run = |out: &str| {
        // `--reuse .` would read `mine/results.json` too, and refuse it.
        let reuse = if out == "." { "reports" } else { out };
        // A pass on a GPU is reused only where the driver's release is known, and the stand-in has none.
        let flags = ["--out", out, "--reuse", reuse, "--gpus", "none", "--checks", "version"];
        workspace.run("build: {network: none}", &flags).exits(0);
        let results = fs::read(workspace.path(out).join("results.json")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&results).unwrap()["cells"][0].take()
    };
    let id = run("gpuvet-results")["image"]["id"].take();
    workspace.write("cache/gpuvet-store-1/use.lock", "");
    for out in ["gpuvet-results", "reports", "out/deep", "."] {
        assert_eq!(run(out)["image"]["id"], id, "{out}");
        assert_eq!(run(out)["reused"], true, "{out}");
    }
    let read = [
        "run",
        "--rm",
        "--pull",
        "never",
        id.as_str().unwrap(),
        "/bin/sh",
        "-c",
        "read -r all </listing; echo \"$all\"",
    ];
    assert_eq!(
        docker(&read),
        "Dockerfile empty matrix.yaml mine reports .[a-z]* mine/cells mine/results.json reports/notes.txt \
         mine/cells/sample-202401011200.json"
    );
}

#[test]
fn a_build_log_holds_no_part_of_a_secret_from_an_argument_or_a_base_image() {
    needs!(engine());
    let (_alone, workspace) = (builder(), Workspace::new());
    let base = Root::glibc().program("/bin/sh").import(&["ENV NGC_AUTH=zebraxylophone"]);
    // The log's lines are cut after 400 characters.
    let step = format!("echo $NGC_AUTH; echo {}$DB_PASS; exit 1", "-".repeat(392));
    workspace.write("context/Dockerfile", format!("FROM {base}\nARG DB_PASS\nRUN {step}"));
    let run = workspace.run("build: {context: context, network: none, args: {DB_PASS: quokkamarimba}}", &[]).exits(1);
    let all = format!("{}{}{}{}", run.stdout, run.stderr, run.results, run.junit);
    assert!(all.contains("---***") && !all.contains("zebra") && !all.contains("quokka"), "{all}");
}

/// A step that needs the secret `PASSPHRASE` to be `value`, and must not be offered the variable `HOME`.
pub fn step_that_reads_a_secret(value: &str) -> String {
    let (start, end) = value.split_at(value.len() / 2);
    format!(
        "RUN --mount=type=secret,id=PASSPHRASE --mount=type=secret,id=HOME [ ! -s /run/secrets/HOME ] && \
         {{ read -r it </run/secrets/PASSPHRASE; [ \"$it\" = '{start}''{end}' ]; }} && echo read >/proof"
    )
}

/// Whether an archive from `docker save` holds `text` anywhere. Its layers are not compressed.
pub fn archive_holds(archive: &Path, text: &str) -> bool {
    memchr::memmem::find(&fs::read(archive).unwrap(), text.as_bytes()).is_some()
}

#[test]
fn a_step_can_mount_a_secret_which_is_in_no_layer_and_no_history() {
    needs!(engine());
    let (_alone, workspace, secret) = (builder(), Workspace::new(), format!("word{:x}", fastrand::u64(..)));
    let family = Family(Root::glibc().stand_ins().program("/bin/sh").program("/bin/sleep").import(&[]));
    // The engine checks a session's health every few seconds, and closes one that does not answer.
    let step = step_that_reads_a_secret(&secret);
    workspace.write("context/Dockerfile", format!("FROM {}\nCOPY . /app\nRUN /bin/sleep 3\n{step}", family.0));
    workspace.write("matrix.yaml", "secrets: [PASSPHRASE]\nbuild: {context: context, network: none}");
    let mut command = workspace.command(&[&["run", "matrix.yaml"], &QUICK[..]].concat());
    let run = workspace.finish(command.env("PASSPHRASE", &secret).output().unwrap()).exits(0);
    let archive = workspace.path("image.tar");
    docker(&["save", "-o", archive.to_str().unwrap(), run.cell(0).0["image"]["id"].as_str().unwrap()]);
    assert!(archive_holds(&archive, "/proof") && !archive_holds(&archive, &secret));
}

#[test]
fn a_build_takes_its_arguments_target_and_context_runs_once_and_is_pruned_with_its_base() {
    needs!(services());
    let (_alone, registry, workspace) = (builder(), Registry::start(), Workspace::new());
    let base = registry.push("base:1", &registry.layer(Root::glibc().stand_ins().program("/bin/sh")));
    let (marker, host) = (format!("marker{}", fastrand::u64(..)), &registry.host);
    // `--mount` is refused by any builder but BuildKit.
    workspace.write(
        "recipes/Dockerfile",
        format!(
            "ARG BASE\nFROM $BASE AS wanted\nARG N\nCOPY . /context\n\
             RUN --mount=type=tmpfs,target=/scratch [ -f /context/kept ] && [ ! -e /context/secret ] && echo $N >/{marker}\n\
             FROM {host}/absent:1"
        ),
    );
    for (name, text) in [("kept", ""), ("secret", ""), (".dockerignore", "secret")] {
        workspace.write(&format!("context/{name}"), text);
    }
    workspace.write(
        "matrix.yaml",
        format!(
            "matrix: {{again: [a, b], n: [1, 2]}}\nbuild:\n  {{dockerfile: recipes/Dockerfile, context: context, target: wanted, \
             network: none, tag: '{host}/built:{{{{ n }}}}', args: {{BASE: '{}', N: '{{{{ n }}}}'}}}}",
            base.name
        ),
    );
    let mut command = registry.gpuvet(&workspace, &[&["run", "matrix.yaml", "--prune", "-j2"], &QUICK[..]].concat());
    let run = workspace.finish(command.output().unwrap()).exits(0);

    assert_eq!(run.verdicts(), ["pass"; 4]);
    let ids = [0, 1, 2, 3].map(|index| run.cell(index).0["image"]["id"].as_str().unwrap());
    assert!(ids[0] == ids[2] && ids[1] == ids[3] && ids[0] != ids[1], "{ids:?}");
    assert_eq!(run.cell(1).0["image"]["reference"], format!("{host}/built:2"));
    assert_eq!(run.stderr.lines().filter(|line| line.ends_with("/built:1")).count(), 1, "{}", run.stderr);
    assert_eq!(registry.pulled(), [""; 0]);
    assert!(!docker(&["system", "df", "--verbose", "--format", "{{json .BuildCache}}"]).contains(&marker));
}

#[test]
fn a_dockerfile_that_does_not_build_fails_but_a_base_that_cannot_be_pulled_is_an_error() {
    needs!(services());
    let (_alone, registry, workspace) = (builder(), Registry::start(), Workspace::new());
    let base = registry.push("base:1", &registry.layer(Root::glibc().program("/bin/sh"))).name;
    let files = [
        ("step", format!("FROM {base}\nARG API_TOKEN\nRUN echo \"the last words, $API_TOKEN\" && exit 7")),
        ("syntax", format!("FROM {base}\nRNU true")),
        ("copy", format!("FROM {base}\nCOPY absent /")),
        ("base", format!("FROM {}/base:absent", registry.host)),
    ];
    files.iter().for_each(|(name, text)| drop(workspace.write(&format!("context/{name}"), text)));
    workspace.write(
        "matrix.yaml",
        "matrix: {file: [step, syntax, copy, base]}\n\
         build: {dockerfile: 'context/{{ file }}', network: none, args: {API_TOKEN: hunter2}}",
    );
    let run =
        workspace.finish(registry.gpuvet(&workspace, &["run", "matrix.yaml", "--prune"]).output().unwrap()).exits(1);
    for index in 0..3 {
        assert_eq!(run.cell(index).findings(), ["fail cell/image build-failed"], "{}", run.stdout);
    }
    assert!(run.cell(0).check("cell/image")["output"].as_str().unwrap().ends_with("the last words, ***"));
    assert!(!format!("{}{}{}", run.stdout, run.stderr, run.results).contains("hunter2"));
    assert_eq!(run.cell(3).findings(), ["error cell/image image-unavailable"]);
    assert!(run.cell(3).message("cell/image").contains("no such tag"));
}

#[test]
fn a_signal_ends_a_build_in_the_engine_too() {
    needs!(engine());
    let (_alone, workspace) = (builder(), Workspace::new());
    let base = Root::glibc().program("/bin/sh").program("/bin/sleep").import(&[]);
    let (seconds, tag) = (format!("600.{}", fastrand::u32(..)), format!("{base}-built"));
    workspace.write("Dockerfile", format!("FROM {base}\nRUN /bin/sleep {seconds}"));
    workspace.write("matrix.yaml", format!("build: {{network: none, tag: '{tag}'}}"));
    let gpuvet = Process::captured(&mut workspace.command(&["run", "matrix.yaml", "--prune"]));
    let sleeps = || {
        let mut commands =
            fs::read_dir("/proc").unwrap().filter_map(|it| fs::read(it.ok()?.path().join("cmdline")).ok());
        commands.any(|command| command == format!("/bin/sleep\0{seconds}\0").as_bytes())
    };
    eventually("the step start", sleeps);
    assert_eq!(workspace.finish(gpuvet.interrupt()).exits(130).verdicts(), ["error"]);
    eventually("the step end", || !sleeps());
    assert!(!has_image(&tag));
}

/// An engine that has every image, and whose builds go wrong as their targets say.
fn faulty_engine(mut request: Request) {
    let architecture = std::env::consts::ARCH;
    if !request.path.starts_with("/build") {
        let known = json!({"OSType": "linux", "Architecture": architecture, "Id": "sha256:00"});
        return request.answer(200, &known.to_string());
    }
    let mut line = Vec::new();
    while line != b"0\r\n" {
        line.clear();
        assert!(request.client.read_until(b'\n', &mut line).unwrap() > 0);
    }
    request.client.read_until(b'\n', &mut line).unwrap();
    let begun = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n{}\n\r\n";
    match request.path.split(['?', '&']).find_map(|pair| pair.strip_prefix("target=")).unwrap() {
        "full" => request.answer(200, r#"{"errorDetail": {"message": "write /var/lib/a: no space left on device"}}"#),
        "declines" => request.answer(403, r#"{"message": "builds are not allowed"}"#),
        "mute" => request.answer(200, "{}\n"),
        "cut" => request.send(begun),
        _ => {
            request.send(begun);
            request.stall();
        }
    }
}

#[test]
fn optional_mounts_build_and_steps_get_the_docker_commands_proxies() {
    needs!(engine());
    let (_alone, family, workspace) = (builder(), Family::new(), Workspace::new());
    workspace.write("docker/config.json", json!({"proxies": {"default": {"noProxy": "a.test"}}}).to_string());
    let step = "RUN --mount=type=secret,id=absent --mount=type=ssh test $NO_PROXY = a.test";
    workspace.write("context/Dockerfile", format!("FROM {}\n{step}", family.0));
    workspace.write("matrix.yaml", "build: {context: context, network: none}");
    let mut command = workspace.command(&[&["run", "matrix.yaml", "--prune"], &QUICK[..]].concat());
    workspace.finish(command.env("DOCKER_CONFIG", "docker").output().unwrap()).exits(0);
}

#[test]
fn an_engine_that_breaks_stalls_or_runs_out_of_disk_is_an_error() {
    let (engine, workspace) = (Server::start(faulty_engine), Workspace::new());
    workspace.write("context/Dockerfile", "FROM scratch");
    workspace.write(
        "matrix.yaml",
        "matrix: {way: [full, mute, cut, stall, declines]}\nbuild: {context: context, target: '{{ way }}'}",
    );
    let mut command = workspace.command(&["run", "matrix.yaml", "--stall-timeout", "15s"]);
    let run =
        workspace.finish(command.env("DOCKER_HOST", format!("tcp://{}", engine.address)).output().unwrap()).exits(3);
    for (index, words) in
        ["disk is full", "neither an image nor an error", "engine broke", "stalled", "not allowed"].iter().enumerate()
    {
        assert_eq!(run.cell(index).findings(), ["error cell/image image-unavailable"]);
        assert!(run.cell(index).message("cell/image").contains(words), "{}", run.stdout);
    }
}

/// The system's Python with pip, and two of NVIDIA's wheels where pip will find them with no network.
fn python_base() -> Root {
    let wheels = Path::new(env!("CARGO_TARGET_TMPDIR")).join("base-wheels");
    if !wheels.is_dir() {
        let part = wheels.with_extension("part");
        let pins = ["pip==24.3.1", "nvidia-cuda-runtime-cu12==12.6.77", "nvidia-cuda-nvrtc-cu12==12.6.77"];
        output_of(Command::new("python3").args(["-m", "pip", "download", "--no-deps", "--dest"]).arg(&part).args(pins));
        fs::rename(part, &wheels).unwrap();
    }
    let asked = ["-c", "import sysconfig; print(sysconfig.get_path('stdlib'))"];
    let library = output_of(Command::new("/usr/bin/python3").args(asked));
    let mut root = Root::glibc().program("/bin/sh").program("/usr/bin/python3").file("/tmp/.keep", "");
    root = root.file("/etc/passwd", "root:x:0:0::/root:/bin/sh\n").file("/etc/group", "root:x:0:\n");
    output_of(Command::new("cp").arg("-RL").arg(&library).arg(root.path(&library)));
    for module in ["_ssl", "_ctypes", "_hashlib"] {
        let files = glob::glob(&format!("{library}/lib-dynload/{module}.*")).unwrap();
        root = files.fold(root, |root, file| root.program(file.unwrap().to_str().unwrap()));
    }
    output_of(Command::new("cp").arg("-R").arg(wheels).arg(root.path("/wheels")));
    root
}

#[test]
#[ignore = "it takes about a minute; .ci/full runs it"]
fn the_wheels_dockerfile_makes_an_image_of_real_nvidia_wheels() {
    needs!(engine().and(installed("/usr/bin/python3")));
    let _alone = builder();
    let base = python_base().import(&[
        "ENV PATH=/usr/bin:/bin PYTHONPATH=/wheels/pip-24.3.1-py3-none-any.whl PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels",
    ]);
    let dockerfile = Path::new(env!("CARGO_MANIFEST_DIR")).join("images/wheels.Dockerfile");
    let matrix = format!(
        "matrix: {{cuda: [12.6.3, 12.8]}}\nbuild:\n  dockerfile: {dockerfile:?}\n  network: none\n  \
         args: {{BASE: '{base}', CUDA: '{{{{ cuda }}}}', CUBLAS: none}}"
    );
    let run = Workspace::new().run(&matrix, &["--gpus", "none", "--prune"]).exits(1);
    assert_eq!(run.verdicts(), ["audited", "fail"], "{}", run.stdout);
    let built = run.cell(0).0;
    assert_eq!([&built["versions"]["cuda"], &built["versions"]["nvrtc"]], ["12.6.77"; 2]);
    assert_eq!(run.cell(1).findings(), ["fail cell/image build-failed"]);
    assert!(run.cell(1).check("cell/image")["output"].as_str().unwrap().contains("nvidia-cuda-runtime-cu12==12.8.*"));
    assert!(!has_image(built["image"]["id"].as_str().unwrap()) && has_image(&base.0));
}
