//! TensorRT builds on one GPU take turns.

use std::fs;

use crate::support::image::Root;
use crate::support::{Workspace, engine, needs};

/// Three cells at once. Gives a pair of brackets for each build, as they began and ended.
fn builds(entrypoint: &str) -> String {
    let root = Root::glibc().stand_ins().stand_ins_in("/trt", &["libnvinfer.so.8"]).program("/bin/sh");
    let root = root.file("/start", format!("#!/bin/sh\n{entrypoint}\n"));
    let (image, workspace) = (root.import(&["ENV LD_LIBRARY_PATH=/trt", r#"ENTRYPOINT ["/start"]"#]), Workspace::new());
    let noted = workspace.write("shared/builds", "");
    let matrix = format!(
        "image: {image}\ngpus: inherit\nmatrix: {{copy: [1, 2, 3]}}\ncontainer:\n  \
         env: {{STAND_IN_TENSORRT: 8503, STAND_IN_BUILDS: /shared/builds}}\n  mounts: ['{}:/shared:rw']",
        noted.parent().unwrap().display()
    );
    let run = workspace.run(&matrix, &["--checks", "tensorrt", "--jobs", "3"]).exits(1);
    for index in 0..3 {
        assert_eq!(run.cell(index).with_status("error"), [""; 0]);
        assert!(run.cell(index).message("tensorrt/fp32/build").contains("createNetworkV2 failed"));
    }
    fs::read_to_string(noted).unwrap()
}

#[test]
fn no_two_cells_build_at_once() {
    needs!(engine());
    assert_eq!(builds(r#"exec "$@""#), "()".repeat(6));
}

#[test]
fn a_probe_that_cannot_hear_gpuvet_builds_without_a_turn() {
    needs!(engine());
    assert_eq!(builds(r#"exec "$@" </dev/null"#).matches('(').count(), 6);
}
