use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::*;

fn inode(installed: &Installed, file: &str) -> u64 {
    installed.dir.join(file).metadata().unwrap().ino()
}

#[tokio::test]
async fn a_warm_call_with_exact_pins_needs_neither_the_index_nor_any_program() {
    let Some(mut lab) = Lab::new() else { return };
    let library = wheel_of("nvidia_dnn", "1", &[], &[("nvidia/dnn/lib/libdnn.so.1", "")]);
    let index = Index::start(Mode::Open, vec![library]);
    lab.use_index(&index.url);
    let cold = lab.install(&["nvidia-dnn==1"]).await.unwrap().dir;

    index.set(Mode::Down);
    lab.set("PATH", "");
    let warm = lab.install(&["nvidia-dnn==1"]).await.unwrap();
    assert_eq!((&warm.dir, listed(&warm), warm.needs_python), (&cold, vec!["nvidia-dnn 1".to_owned()], false));
    assert_eq!(warm.notes, [""; 0]);
    assert!(matches!(lab.cache.remove(), Err(ProvisionError::CacheInUse { .. })));
}

#[tokio::test]
async fn sets_share_a_wheels_files() {
    let Some(lab) = Lab::new() else { return };
    lab.offer(wheel("blas", "1", &[]));
    lab.offer(wheel("dnn", "1", &["blas"]));
    let first = lab.install(&["dnn==1"]).await.unwrap();
    lab.offer(wheel("dnn", "2", &["blas"]));
    let second = lab.install(&["dnn==2"]).await.unwrap();
    assert_eq!(inode(&first, "blas.py"), inode(&second, "blas.py"));
    assert_ne!(inode(&first, "dnn.py"), inode(&second, "dnn.py"));
}

#[tokio::test]
async fn sets_share_a_wheel_whatever_other_indexes_they_search() {
    let Some(mut lab) = Lab::new() else { return };
    lab.use_index(&Index::start(Mode::Open, vec![wheel("blas", "1", &[])]).url);
    let first = lab.install(&["blas"]).await.unwrap();
    lab.extra_indexes = vec![Index::start(Mode::Open, vec![wheel("dnn", "1", &["blas"])]).url.clone()];
    assert_eq!(inode(&first, "blas.py"), inode(&lab.install(&["dnn"]).await.unwrap(), "blas.py"));
}

#[tokio::test]
async fn a_wheel_that_is_rebuilt_under_the_same_name_is_installed_afresh() {
    let Some(lab) = Lab::new() else { return };
    for build in ["first", "the second"] {
        lab.offer(wheel_of("own", "1", &[], &[("own.py", build)]));
        assert_eq!(text(&lab.install(&["own==1"]).await.unwrap(), "own.py"), build);
    }
}

#[tokio::test]
async fn of_wheels_that_ship_one_path_the_later_wins_and_neither_is_damaged() {
    let Some(lab) = Lab::new() else { return };
    for name in ["cu11", "cu12"] {
        lab.offer(wheel_of(name, "1", &[], &[("nvidia/lib.so", name)]));
    }
    let mut sets = Vec::new();
    for requirements in [&["cu11"][..], &["cu11", "cu12"], &["cu12", "cu11"], &["cu12"]] {
        sets.push(lab.install(requirements).await.unwrap());
    }
    assert_eq!(sets.iter().map(|set| text(set, "nvidia/lib.so")).collect::<Vec<_>>(), ["cu11", "cu12", "cu11", "cu12"]);
    assert!(sets[1].notes[0].ends_with("cu11, cu12"));
}

#[tokio::test]
async fn every_user_can_read_a_set_made_under_a_strict_umask() {
    let Some(lab) = Lab::new() else { return };
    fs::rename(lab.path("bin/uv"), lab.path("uv")).unwrap();
    write(&lab.path("bin/uv"), &format!("#!/bin/sh\numask 077\nexec '{}' \"$@\"\n", lab.path("uv").display()));
    fs::set_permissions(lab.path("bin/uv"), lab.path("uv").metadata().unwrap().permissions()).unwrap();
    lab.offer(wheel_of("dnn", "1", &[], &[("dnn/lib/libdnn.so", "")]));
    let installed = lab.install(&["dnn"]).await.unwrap();
    for path in walk(&installed.dir).into_iter().chain([installed.dir.clone()]) {
        let needed = if path.is_dir() { 0o055 } else { 0o044 };
        assert_eq!(path.metadata().unwrap().mode() & needed, needed, "{}", path.display());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_installs_download_each_wheel_once() {
    let Some(mut lab) = Lab::new() else { return };
    let wheels = vec![wheel("blas", "1", &[]), wheel("dnn", "1", &["blas"]), wheel("dnn", "2", &["blas"])];
    let index = Index::start(Mode::Open, wheels);
    lab.use_index(&index.url);
    let lab = Arc::new(lab);
    let tasks = ["1", "2", "1", "2"].map(|version| {
        let lab = Arc::clone(&lab);
        (version, tokio::spawn(async move { lab.install(&[&format!("dnn=={version}")]).await }))
    });
    for (version, task) in tasks {
        let installed = task.await.unwrap().unwrap();
        assert_eq!([text(&installed, "dnn.py"), text(&installed, "blas.py")], [version, "1"]);
    }
    assert_eq!(index.downloads(), 3);
}

#[tokio::test]
async fn dropping_an_install_ends_uv_and_leaves_nothing_half_made_in_use() {
    let Some(mut lab) = Lab::new() else { return };
    let index = Index::start(Mode::Stalling, vec![wheel("dnn", "1", &[])]);
    lab.use_index(&index.url);
    // So that only being killed can make uv hang up.
    lab.set("UV_HTTP_TIMEOUT", "86400");
    tokio::select! {
        outcome = lab.install(&["dnn"]) => panic!("the install ended: {outcome:?}"),
        () = index.stalled.notified() => {}
    }
    index.client_left.notified().await;
    assert!([Area::Sets, Area::Requests].iter().all(|area| entries(&lab.cache.dir(*area)).unwrap().is_empty()));

    index.set(Mode::Open);
    assert_eq!(text(&lab.install(&["dnn"]).await.unwrap(), "dnn.py"), "1");
    assert_eq!(lab.cache.sweep().unwrap(), 0);
}
