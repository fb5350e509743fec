//! `gpus: auto` tells a machine that has lost its GPU from one that never had one.
//!
//! gpuvet runs in a mount namespace, with folders of the test's in place of the kernel's lists of devices and drivers.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::image::{Image, Root};
use crate::support::proxy::Proxy;
use crate::support::service::docker;
use crate::support::wrap::under;
use crate::support::{Run, Workspace, available, engine, needs, no_gpu, stand_in};

const MOUNT: &str =
    r#"mount --bind pci /sys/bus/pci/devices && mount --bind driver /proc/driver && PATH=$PWD/bin exec "$@""#;

type File = (&'static str, &'static str);
const NVIDIA: File = ("pci/0000:3b:00.0/vendor", "0x10de\n");
const INTEL: File = ("pci/0000:3b:00.0/vendor", "0x8086\n");
const VGA: File = ("pci/0000:3b:00.0/class", "0x030000\n");
const ACCELERATOR: File = ("pci/0000:3b:00.0/class", "0x030200\n");
const AUDIO: File = ("pci/0000:3b:00.0/class", "0x040300\n");
const DRIVER: File = ("driver/nvidia/version", "NVRM version: 570.1.2\n");
const TOOLKIT: File = ("bin/nvidia-ctk", "");
const HOOK: File = ("bin/nvidia-container-runtime-hook", "");
const SMI: File = ("bin/nvidia-smi", "");

fn namespaces() -> Option<()> {
    let works = Command::new("unshare").args(["-rm", "true"]).status().is_ok_and(|status| status.success());
    no_gpu().and_then(|()| available(works.then_some(()), "unshare, and user namespaces"))
}

fn image() -> Image {
    Root::glibc().stand_ins_in("/cuda", &["libcudart.so.12"]).import(&["ENV LD_LIBRARY_PATH=/cuda"])
}

/// `subject` is an image, or `--host`.
fn check(workspace: &Workspace, subject: &str, machine: &[File], proxy: Option<&Proxy>) -> Run {
    ["pci", "driver"].iter().for_each(|folder| fs::create_dir(workspace.path(folder)).unwrap());
    machine.iter().for_each(|(name, text)| drop(workspace.write(name, text)));
    workspace.write("cuda/libcudart.so.12", stand_in());
    let mut gpuvet = workspace.command(&["check", subject, "--gpus", "auto", "--checks", "version"]);
    gpuvet.env("LD_LIBRARY_PATH", workspace.path("cuda")).envs(proxy.map(|it| ("DOCKER_HOST", it.address())));
    workspace.finish(under(&["unshare", "-rm", "sh", "-c", MOUNT, "sh"], &gpuvet).output().unwrap())
}

#[track_caller]
fn assert_lost(run: Run, why: &str) {
    let run = run.exits(3);
    assert_eq!(run.cell(0).findings(), ["error cell/engine engine-no-gpu"]);
    assert!(run.cell(0).message("cell/engine").contains(why), "{}", run.stdout);
}

#[track_caller]
fn assert_audited(run: Run) {
    assert_eq!(run.exits(0).verdicts(), ["audited"]);
}

#[test]
fn a_missing_gpu_is_an_error_only_with_both_the_toolkit_and_the_hardware() {
    needs!(engine().and(namespaces()));
    let image = image();
    let on = |machine: &[File]| check(&Workspace::new(), &image.0, machine, None);
    assert_lost(
        on(&[TOOLKIT, NVIDIA, ACCELERATOR]),
        "nvidia-ctk is on the PATH, and this machine has an NVIDIA GPU at",
    );
    assert_lost(on(&[HOOK, DRIVER]), "driver is loaded");
    assert_audited(on(&[SMI, NVIDIA, VGA, DRIVER]));
    assert_audited(on(&[TOOLKIT, INTEL, VGA]));
    assert_audited(on(&[TOOLKIT, NVIDIA, AUDIO]));
}

#[test]
fn with_no_container_nvidia_smi_and_the_hardware_make_a_missing_gpu_an_error() {
    needs!(namespaces());
    let on = |machine: &[File]| check(&Workspace::new(), "--host", machine, None);
    assert_lost(on(&[SMI, NVIDIA, VGA]), "nvidia-smi is on the PATH");
    assert_audited(on(&[SMI]));
    assert_audited(on(&[TOOLKIT, NVIDIA, VGA]));
}

#[test]
fn an_nvidia_runtime_or_cdi_spec_shows_that_the_engine_is_set_up_for_gpus() {
    needs!(engine().and(namespaces()));
    let (image, here) = (image(), docker(&["info", "-f", "{{.KernelVersion}}"]));
    let on = |machine: &[File], kernel: &str, runtime: &str| {
        let (workspace, proxy) = (Workspace::new(), Proxy::start());
        let info = json!({
            "OSType": "linux",
            "Architecture": std::env::consts::ARCH,
            "KernelVersion": kernel,
            "Runtimes": {runtime: {}},
            "CDISpecDirs": machine.iter().filter(|it| it.0.starts_with("cdi/")).map(|_| "cdi").collect::<Vec<_>>(),
        });
        proxy.answer("/info", 200, &info);
        check(&workspace, &image.0, machine, Some(&proxy))
    };
    assert_lost(on(&[NVIDIA, VGA], &here, "nvidia"), "an `nvidia` runtime");
    assert_lost(on(&[DRIVER, ("cdi/a.yaml", "kind: nvidia.com/gpu")], &here, "runc"), "a.yaml is an NVIDIA CDI spec");
    assert_audited(on(&[DRIVER, ("cdi/a.yaml", "kind: amd.com/gpu")], &here, "runc"));
    assert_audited(on(&[], &here, "nvidia"));
    // This machine's devices and programs say nothing about another's engine.
    assert_lost(on(&[], "0.0.0-elsewhere", "nvidia"), "cannot see the devices");
    assert_audited(on(&[TOOLKIT, NVIDIA, VGA], "0.0.0-elsewhere", "runc"));
}

#[test]
fn a_toolkit_that_finds_no_driver_means_an_audit_only_on_a_machine_with_no_gpu() {
    needs!(engine().and(namespaces()));
    let image = image();
    let on = |machine: &[File]| {
        let (proxy, message) =
            (Proxy::start(), "nvidia-container-cli: initialization error: nvml error: driver not loaded");
        proxy.answer("/start", 500, &json!({"message": message}));
        check(&Workspace::new(), &image.0, machine, Some(&proxy))
    };
    assert_audited(on(&[TOOLKIT]));
    assert_lost(on(&[TOOLKIT, NVIDIA, ACCELERATOR]), "driver not loaded");
}
