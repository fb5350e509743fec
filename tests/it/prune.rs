//! `--prune`, and pulling ahead.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::registry::{QUICK, services};
use crate::support::image::Root;
use crate::support::registry::Registry;
use crate::support::service::{Process, docker, eventually};
use crate::support::{Workspace, needs};

#[test]
#[ignore = "it takes about a minute; .ci/full runs it"]
fn twenty_four_images_are_never_held_more_than_jobs_plus_two_at_once() {
    needs!(services());
    let (registry, workspace) = (Registry::start(), Workspace::new());
    let layer = registry.layer(Root::glibc().stand_ins());
    let systems = ["ubuntu22.04", "rockylinux8"];
    let names = (0..12).flat_map(|n| systems.map(|os| format!("ml:{n}-{os}")));
    let images: Vec<_> = names.map(|name| registry.push(&name, &layer)).collect();
    let (numbers, host) = (Vec::from_iter(0..12), &registry.host);
    workspace.write(
        "matrix.yaml",
        format!("matrix: {{n: {numbers:?}, base: {systems:?}}}\nimage: '{host}/ml:{{{{ n }}}}-{{{{ base }}}}'"),
    );

    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    let watch = ["events", "--since", &since, "--filter", "type=image", "--format", "{{.Action}} {{.Actor.ID}}"];
    let mut events = Process::captured(Command::new("docker").args(watch));
    let mut command = registry.gpuvet(&workspace, &[&["run", "matrix.yaml", "--prune", "-j2"], &QUICK[..]].concat());
    let run = workspace.finish(command.output().unwrap()).exits(0);
    assert_eq!(registry.pulled(), [""; 0]);
    for (index, image) in images.iter().enumerate() {
        assert_eq!(run.cell(index).0["image"]["id"], image.id, "the results are out of order");
    }
    let started: Vec<_> = run.stderr.lines().filter(|line| line.starts_with("starting")).collect();
    assert!(started[..12].iter().all(|line| line.contains("ubuntu")), "{started:?}");

    let change = |event: String| match event.split_once(' ')? {
        ("pull", name) if images.iter().any(|image| image.name == name) => Some(1),
        ("delete", id) if images.iter().any(|image| image.id == id) => Some(-1),
        _ => None,
    };
    let mut held = 0;
    for change in events.lines().filter_map(change).take(2 * images.len()) {
        held += change;
        assert!(held <= 2 + 2);
    }
    assert_eq!(held, 0);
}

#[test]
fn two_images_are_pulled_ahead_of_a_running_cell_and_a_signal_removes_them() {
    needs!(services());
    let (registry, workspace) = (Registry::start(), Workspace::new());
    let layer = registry.layer(Root::glibc().stand_ins());
    let names = Vec::from_iter((0..5).map(|n| registry.push(&format!("ml:{n}"), &layer).name));
    workspace
        .write("matrix.yaml", format!("matrix: {{image: {names:?}}}\ncontainer: {{env: {{STAND_IN_FAULT: hang}}}}"));
    let arguments =
        ["run", "matrix.yaml", "--prune", "-j1", "--gpus", "inherit", "--checks", crate::support::STAND_IN_CHECKS];
    let gpuvet = Process::captured(&mut registry.gpuvet(&workspace, &arguments));
    eventually("three images", || registry.pulled().len() == 3);
    workspace.finish(gpuvet.interrupt()).exits(130);
    assert_eq!(registry.requests("/manifests/3"), 0);
    assert_eq!(registry.pulled(), [""; 0]);
}

#[test]
fn what_was_there_before_stays() {
    needs!(services());
    let (registry, workspace) = (Registry::start(), Workspace::new());
    let layer = registry.layer(Root::glibc().stand_ins());
    let [kept, renamed, untagged, moved, fresh] =
        ["kept:1", "renamed:1", "untagged:1", "moved:1", "fresh:1"].map(|name| registry.push(name, &layer));
    let check = |arguments: &[&str]| {
        let mut command = registry.gpuvet(&workspace, &[&["check", "-j2"], arguments, &QUICK].concat());
        workspace.finish(command.output().unwrap()).exits(0);
    };
    let by_digest = |name: &str, digest: &str| format!("{}@{digest}", name.strip_suffix(":1").unwrap());
    check(&[&kept.name, &renamed.name, &by_digest(&untagged.name, &untagged.digest), &moved.name]);
    let other_name = format!("{}-other", renamed.name);
    docker(&["tag", &renamed.name, &other_name]);
    docker(&["rmi", &renamed.name]);
    let newer = registry.push("moved:1", &layer);

    let pinned = by_digest(&fresh.name, &fresh.digest);
    check(&[
        "--prune",
        "--pull",
        "always",
        &kept.name,
        &renamed.name,
        &untagged.name,
        &moved.name,
        &fresh.name,
        &pinned,
    ]);
    let id_of = |name: &str| {
        let found = Command::new("docker").args(["image", "inspect", "--format", "{{.Id}}", name]).output().unwrap();
        String::from_utf8(found.stdout).unwrap().trim().to_owned()
    };
    let there = [&kept.name, &other_name, &untagged.id, &moved.id, &moved.name].map(|name| id_of(name));
    assert_eq!(there, [kept.id, renamed.id, untagged.id, moved.id, newer.id]);
    assert_eq!([id_of(&renamed.name), id_of(&fresh.id)], ["", ""]);
}
