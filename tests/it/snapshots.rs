//! The terminal and each report, whole. `INSTA_UPDATE=always cargo test snapshots::` accepts a change.

use insta::assert_snapshot;
use regex::Regex;

use crate::support::image::Root;
use crate::support::results::{H100, Sample, audited, failed, lost_gpu, not_run, passed, run_of};
use crate::support::{STAND_IN_CHECKS, Workspace, engine, needs};

/// One of each outcome, with a gap in the grid, and a cause that two cells share.
fn every_outcome() -> Vec<Sample> {
    vec![
        failed("cuda=12.10,os=u24"),
        passed("cuda=12.9,os=u24").check("audit/clash", "warn", "cuda-lib-conflict", "two copies of cuDNN"),
        failed("cuda=12.10,os=u22"),
        passed("cuda=12.9,os=u22"),
        passed("cuda=12.9,os=u22").on(H100),
        passed("cuda=9,os=u22").check("gemm/f32/odd", "known-failure", "crash", "it died (known: too old)"),
        audited("cuda=13,os=u22"),
        lost_gpu("cuda=13,os=u24"),
        not_run("cuda=11,os=u24"),
    ]
}

fn replace(text: &str, pattern: &str, with: &str) -> String {
    Regex::new(pattern).unwrap().replace_all(text, with).into_owned()
}

#[test]
fn each_report() {
    let workspace = Workspace::with_runs(&[run_of("a", 1, every_outcome())]);
    let print = |format| workspace.gpuvet(&["report", "a", "--format", format]).exits(1).stdout;
    for format in ["markdown", "csv", "json", "junit", "github"] {
        assert_snapshot!(format, print(format));
    }
    let without_assets = replace(&print("html"), "(?s)<style>.*?</style>|<script>.*?</script>", "");
    assert_snapshot!("html", replace(&without_assets, "sha256-[^']+", "HASH"));
}

#[test]
fn a_diff() {
    let versions = serde_json::json!({"cublas": "12.8.3", "cudnn": "9.10.2"});
    let broken = failed("v=1").set("/versions", versions).set("/image/id", "sha256:bb");
    let old = [passed("v=1"), failed("v=2"), passed("v=3"), failed("v=4"), passed("v=5")];
    let new = [broken, passed("v=2"), passed("v=3").keep("gemm"), failed("v=4"), passed("v=6")];
    let workspace = Workspace::with_runs(&[run_of("old", 1, old), run_of("new", 2, new)]);
    for format in ["text", "json"] {
        let printed = workspace.gpuvet(&["diff", "old", "new", "--format", format]).exits(1).stdout;
        assert_snapshot!(format!("diff_{format}"), printed);
    }
}

#[test]
fn the_terminal() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), Root::glibc().stand_ins().import(&[]));
    let cells = "[{fault: none}, {fault: wrong}, {fault: crash, cudnn: 9.19}, {fault: none, gpus: none}]";
    let matrix = format!(
        "image: {image}\nvars: {{gpus: inherit}}\ngpus: '{{{{ gpus }}}}'\nmatrix: {{include: {cells}}}\n\
         container: {{env: {{STAND_IN_FAULT: '{{{{ fault }}}}'}}}}"
    );
    let run = workspace.run(&matrix, &["--checks", STAND_IN_CHECKS, "--jobs", "1"]).exits(1);
    let text = replace(&(run.stderr + &run.stdout), r"\([0-9.]+ s:", "(TIME:");
    assert_snapshot!("run", replace(&text, r"/\S+/(lib\w+\.so)", "/LIB/$1"));
    assert_snapshot!(
        "plan",
        workspace.gpuvet(&["plan", "matrix.yaml"]).stdout.replace(&image.0, &"x".repeat(image.0.len()))
    );
}
