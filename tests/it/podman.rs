//! Podman, through its Docker-compatible socket.

use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::build::{archive_holds, step_that_reads_a_secret};
use crate::registry::{QUICK, services};
use crate::support::image::Root;
use crate::support::registry::{PASSWORD, Registry, basic};
use crate::support::service::{Process, eventually, installed};
use crate::support::{Workspace, needs, no_gpu, output_of};

/// A Podman whose images, containers and settings are all in `home`.
fn podman(home: &Workspace) -> Command {
    let mut command = Command::new("podman");
    for (flag, folder) in [("--root", "root"), ("--runroot", "run"), ("--tmpdir", "tmp")] {
        command.arg(flag).arg(home.path(folder));
    }
    command.args(["--storage-driver", "vfs", "--cgroup-manager", "cgroupfs", "--events-backend", "file"]);
    command.env("CONTAINERS_CONF", home.path("containers.conf"));
    command.env("CONTAINERS_REGISTRIES_CONF", home.path("registries.conf"));
    command
}

/// Starts the service, which may pull from `registry`, and gives its address.
fn serve(home: &Workspace, registry: &Registry) -> (Process, String) {
    let (host, socket) = (&registry.host, home.path("socket"));
    home.write("registries.conf", format!("[[registry]]\nlocation = '{host}'\ninsecure = true"));
    // Podman's defaults are crun, which refuses hybrid cgroups, and limits higher than some machines allow.
    home.write(
        "containers.conf",
        "[engine]\nruntime = 'runc'\n[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']",
    );
    let address = format!("unix://{}", socket.display());
    let service = Process::silent(podman(home).args(["system", "service", "--time", "300", &address]));
    eventually("Podman listen", || UnixStream::connect(&socket).is_ok());
    (service, address)
}

#[test]
fn a_matrix_is_pulled_built_vetted_and_pruned_through_a_docker_context() {
    needs!(services().and(installed("podman")).and(no_gpu()));
    let (registry, home, workspace) = (Registry::start(), Workspace::new(), Workspace::new());
    let (host, (_service, address)) = (&registry.host, serve(&home, &registry));

    let image = registry.push("ml:1", &registry.layer(Root::glibc().stand_ins().program("/bin/sh")));
    workspace.write("context/Dockerfile", format!("FROM {}\nARG CODE\nRUN echo said >/file && exit $CODE", image.name));
    let rows = json!([
        {"image": image.name, "cudnn": 9},
        {"image": image.name, "cudnn": 8},
        {"image": format!("{host}/ml:absent")},
        {"code": 0},
        {"code": 3},
    ]);
    let build = json!({"context": "context", "network": "none", "args": {"CODE": "{{ code }}"}});
    workspace.write("matrix.yaml", json!({"include": rows, "build": build}).to_string());
    let hash: String = Sha256::digest("pod").iter().map(|byte| format!("{byte:02x}")).collect();
    let context = json!({"Name": "pod", "Endpoints": {"docker": {"Host": address}}});
    workspace.write(&format!("docker/contexts/meta/{hash}/meta.json"), context.to_string());
    let gpuvet = |arguments: &[&str]| {
        let mut command = registry.gpuvet(&workspace, &[arguments, &["--prune"]].concat());
        let config = json!({"currentContext": "pod", "auths": {host: {"auth": basic(PASSWORD)}}});
        workspace.write("docker/config.json", config.to_string());
        workspace.finish(command.env_remove("DOCKER_HOST").env_remove("DOCKER_CONTEXT").output().unwrap())
    };

    let run = gpuvet(&[&["run", "matrix.yaml", "--checks", "version"], &QUICK[..]].concat()).exits(1);
    assert_eq!(run.verdicts(), ["pass", "fail", "error", "pass", "fail"], "{}{}", run.stderr, run.stdout);
    assert!(run.cell(0).0["host"]["engine"].as_str().unwrap().starts_with("Podman "));
    assert_eq!(run.cell(0).0["image"]["digest"], image.digest);
    assert!(run.cell(2).message("cell/image").contains("no such tag"), "{}", run.stdout);
    assert_eq!(run.cell(4).findings(), ["fail cell/image build-failed"]);
    // Podman would start the container with no GPU, and not say so.
    assert_eq!(gpuvet(&["check", &image.name, "--checks", "driver"]).exits(3).verdicts(), ["error"]);
    assert_eq!(output_of(podman(&home).args(["images", "--all", "--quiet"])), "");
    assert_eq!(output_of(podman(&home).args(["ps", "--all", "--external", "--quiet"])), "");
}

#[test]
fn a_build_gets_its_secret_and_only_an_image_that_starts_and_passes_gets_its_tag() {
    needs!(services().and(installed("podman")));
    let (registry, home, workspace) = (Registry::start(), Workspace::new(), Workspace::new());
    let (_service, address) = serve(&home, &registry);
    let root = Root::glibc().stand_ins().program("/bin/sh").file("/etc/passwd", "root:x:0:0::/:\n");
    let base = registry.push("ml:1", &registry.layer(root.file("/etc/group", "root:x:0:\n"))).name;
    let (secret, tag) = ("zebraxylophone", format!("{}/built", registry.host));
    let step = step_that_reads_a_secret(secret);
    workspace.write("context/Dockerfile", format!("FROM {base}\nCOPY . /app\n{step}\nARG WHO\nUSER $WHO"));
    let build = json!({"context": "context", "network": "none", "args": {"WHO": "{{ who }}"}, "tag": format!("{tag}:{{{{ n }}}}")});
    let rows = json!([{"n": 0, "who": "root"}, {"n": 1, "who": "app"}, {"n": 2, "who": "root:absent"}]);
    workspace.write("matrix.yaml", json!({"include": rows, "build": build, "secrets": ["PASSPHRASE"]}).to_string());
    let mut command = registry.gpuvet(&workspace, &[&["run", "matrix.yaml"], &QUICK[..]].concat());
    let run = workspace.finish(command.env("DOCKER_HOST", address).env("PASSPHRASE", secret).output().unwrap());

    assert_eq!(run.verdicts(), ["pass", "fail", "fail"], "{}{}", run.stderr, run.stdout);
    for index in [1, 2] {
        assert!(run.cell(index).message("cell/engine").contains("the image's USER"), "{}", run.stdout);
    }
    let names = output_of(podman(&home).args(["images", "--format", "{{.Repository}}:{{.Tag}}"]));
    assert_eq!(Vec::from_iter(names.lines().filter(|name| name.starts_with(&tag))), [format!("{tag}:0")]);
    assert_eq!(names.matches("gpuvet-build:").count(), 2, "{names}");
    let archive = workspace.path("image.tar");
    output_of(podman(&home).args(["save", "-o"]).arg(&archive).arg(format!("{tag}:0")));
    assert!(archive_holds(&archive, "/proof") && !archive_holds(&archive, secret));
}
