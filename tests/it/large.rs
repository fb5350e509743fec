//! Work whose checking stays on the GPU, known bugs, and several GPUs. gpuvet's own kernels run on the CPU here.

use std::fs;
use std::sync::LazyLock;

use crate::support::image::{Image, Root};
use crate::support::{Run, STAND_IN_NAMES, Workspace, compile, engine, needs};

fn image(names: &[&str]) -> Image {
    static BUILT: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let (folder, more) = (Workspace::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/libraries/large.c"));
        compile(include_str!("../libraries/stand_in.c"), &folder.path("a.so"), &[more, "-Wl,-Bsymbolic", "-lm"]);
        fs::read(folder.path("a.so")).unwrap()
    });
    let root = names.iter().fold(Root::glibc(), |root, name| root.file(&format!("/cuda/{name}"), &*BUILT));
    root.import(&["ENV LD_LIBRARY_PATH=/cuda"])
}

fn run(image: &Image, rest: &str, flags: &[&str]) -> Run {
    Workspace::new().run(&format!("image: {image}\ngpus: inherit\n{rest}\n"), flags)
}

/// A cell for each value of one of the stand-ins' variables.
fn each(variable: &str, values: &str, others: &str) -> String {
    format!("matrix: {{value: [{values}]}}\ncontainer: {{env: {{STAND_IN_{variable}: '{{{{ value }}}}', {others}}}}}")
}

const PRODUCT: &str = "{gemm: {m: 30, n: 20, k: 700, transpose: nt, pad: 2, beta: -2}, dtype: f32}";
const PRODUCT_ID: &str = "shape/gemm/f32/30x20x700-nt-pad2-beta-2";

#[test]
fn a_users_shapes_are_checked_and_are_evidence() {
    needs!(engine());
    let convolution = "{conv: {input: [2, 40, 9, 11], filter: [7, 40, 3, 3], padding: 1}, dtype: f32}";
    let shapes = format!("shapes: [{PRODUCT}, {convolution}, {PRODUCT}]");
    let run = run(&image(&STAND_IN_NAMES), &shapes, &["--checks", "shape"]).exits(0);
    assert_eq!(run.verdicts(), ["pass"]);
    assert_eq!(run.cell(0).check(PRODUCT_ID)["evidence"], "compared");
    let message = run.cell(0).message("shape/conv/f32/2x40x9x11-7x40x3x3-padding1");
    assert_eq!(message, format!("{convolution}: IMPLICIT_PRECOMP_GEMM (0.00)"));
}

#[test]
fn a_shape_that_the_gpu_cannot_run_is_never_green() {
    needs!(engine());
    let image = image(&STAND_IN_NAMES);
    for (shape, finding) in [
        ("{gemm: {m: 8, n: 8, k: 8}, dtype: bf16}", "error shape/gemm/bf16/8x8x8 nothing-to-validate"),
        ("{gemm: {m: 16384, n: 16384, k: 1}, dtype: f32}", "error shape/gemm/f32/16384x16384x1 out-of-memory"),
    ] {
        let rest = format!("shapes: [{PRODUCT}, {shape}]\ncontainer: {{env: {{STAND_IN_FREE_MIB: 1500}}}}");
        assert_eq!(run(&image, &rest, &["--checks", "shape"]).exits(3).cell(0).findings(), [finding]);
    }
}

#[test]
fn a_pass_that_lacked_memory_for_a_case_is_not_reused_and_warns_whatever_is_selected() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), image(&STAND_IN_NAMES));
    let matrix = format!(
        "image: {image}\ngpus: inherit\ncontainer: {{env: {{STAND_IN_FREE_MIB: 6000, STAND_IN_CUDNN: 91400}}}}"
    );
    let flags = ["--checks", "gemm/f32/odd,large/conv/f16/video-3d", "--reuse", "gpuvet-results"];
    for _ in 0..2 {
        let run = workspace.run(&matrix, &flags).exits(0);
        assert_eq!(run.cell(0).findings(), ["warn audit/known-bugs/large-conv3d wrong-results"]);
        assert!(run.cell(0).0["reused"].is_null());
    }
    assert!(
        workspace
            .run(&matrix, &[&flags[..], &["--sweep", "1s"]].concat())
            .exits(2)
            .stderr
            .contains("leaves out the sweep")
    );
}

#[test]
fn one_spoiled_element_is_found_wherever_it_is() {
    needs!(engine());
    let rest = format!("shapes: [{PRODUCT}]\n{}", each("SPOIL", "0, 325, 637", ""));
    let run = run(&image(&STAND_IN_NAMES), &rest, &["--checks", "shape"]).exits(1);
    for (cell, place) in ["0 at [0, 0, 0]", "325 at [0, 10, 5]", "637 at [0, 19, 29]"].iter().enumerate() {
        assert_eq!(run.cell(cell).findings(), [format!("fail {PRODUCT_ID} wrong-results")]);
        let words =
            format!("{PRODUCT}: cuBLAS's default algorithm: 1 of 640 elements are wrong; the first, element {place}");
        assert!(run.cell(cell).message(PRODUCT_ID).starts_with(&words), "{}", run.stdout);
    }
}

/// A quarter of its terms are live in each set of data.
const DEEP_SUM: &str = "shapes: [{gemm: {m: 1, n: 1, k: 131072}, dtype: f16}]";
const DEEP_SUM_ID: &str = "shape/gemm/f16/1x1x131072";

#[test]
fn one_dropped_term_of_a_deep_sum_is_found() {
    needs!(engine());
    let rest = format!("{DEEP_SUM}\n{}", each("FAULT", "none, term-dropped", ""));
    let run = run(&image(&STAND_IN_NAMES), &rest, &["--checks", "shape"]).exits(1);
    assert_eq!(run.verdicts(), ["pass", "fail"]);
    assert_eq!(run.cell(1).findings(), [format!("fail {DEEP_SUM_ID} wrong-results")]);
}

#[test]
#[ignore = "it waits for 20 s; .ci/full runs it"]
fn a_library_that_is_too_slow_for_every_set_of_data_is_a_warning() {
    needs!(engine());
    let rest = format!("{DEEP_SUM}\ncheck_timeout: 40s\n{}", each("FAULT", "slow", ""));
    let run = run(&image(&STAND_IN_NAMES), &rest, &["--checks", "shape"]).exits(0);
    assert_eq!(run.cell(0).findings(), [format!("warn {DEEP_SUM_ID} timeout")]);
    assert!(run.cell(0).message(DEEP_SUM_ID).ends_with("of 32 sets of data, and too slow for more"));
}

#[test]
fn a_write_into_padding_is_found_in_a_small_case_and_in_a_shape() {
    needs!(engine());
    let rest = "shapes: [{gemm: {m: 120, n: 4, k: 9, pad: 8}, dtype: f32}]\n".to_owned()
        + &each("FAULT", "none, into-padding", "");
    let checks = "shape,gemm/f32/padded,gemm/f32/beta,gemm/f64/one-column,gemm/f32/one-row,gemm/f32/split-k";
    let run = run(&image(&STAND_IN_NAMES), &rest, &["--checks", checks]).exits(1);
    assert_eq!(run.verdicts(), ["pass", "fail"]);
    assert_eq!(run.cell(1).with_status("fail"), ["gemm/f32/padded", "shape/gemm/f32/120x4x9-pad8"]);
    assert!(run.cell(1).message("shape/gemm/f32/120x4x9-pad8").ends_with("is padding, and was overwritten"));
}

#[test]
fn the_full_suite_takes_a_shape_through_every_algorithm() {
    needs!(engine());
    let rest = "shapes: [{conv: {input: [2, 8, 9, 11], filter: [7, 8, 3, 3], padding: 1}, dtype: f32}]
container: {env: {STAND_IN_FAULT: wrong-winograd}}";
    let image = image(&STAND_IN_NAMES);
    run(&image, rest, &["--checks", "shape"]).exits(0);
    let full = run(&image, rest, &["--checks", "shape", "--suite", "full"]).exits(1);
    assert!(full.stdout.contains("WINOGRAD: 1 of 1386"), "{}", full.stdout);
}

#[test]
fn accepting_a_later_algorithms_crash_hides_no_wrong_numbers() {
    needs!(engine());
    let ids = ["conv/f32/nchw/3x3/forward", "shape/conv/f32/2x8x9x11-7x8x3x3-padding1"];
    let rest = format!(
        "shapes: [{{conv: {{input: [2, 8, 9, 11], filter: [7, 8, 3, 3], padding: 1}}, dtype: f32}}]
known_failures: [{{checks: {ids:?}, reason: Winograd crashes}}]\n{}",
        each("FAULT", "wrong-then-crash, wrong-then-error", "")
    );
    let run = run(&image(&STAND_IN_NAMES), &rest, &["--checks", &ids.join(","), "--suite", "full"]).exits(1);
    for cell in 0..2 {
        assert_eq!(run.cell(cell).findings(), ids.map(|id| format!("fail {id} wrong-results")));
    }
    assert!(run.cell(0).message(ids[0]).ends_with("; then the process died with SIGSEGV while running WINOGRAD"));
}

#[test]
fn speed_is_that_of_the_first_choice_and_not_of_its_repeat_in_f32() {
    needs!(engine());
    let id = "speed/conv/f16/backbone";
    let run = run(&image(&STAND_IN_NAMES), &each("FAULT", "tensor-cores-only", ""), &["--checks", id]).exits(0);
    assert!(run.cell(0).check(id)["metrics"]["tflops"]["value"].as_f64() > Some(0.0));
    assert!(run.cell(0).message(id).ends_with("declined: WINOGRAD_NONFUSED in plain f32"), "{}", run.stdout);
}

#[test]
fn kernels_that_miss_a_spoiled_element_are_gpuvets_error_and_pass_nothing() {
    needs!(engine());
    let rest = format!("shapes: [{PRODUCT}]\n{}", each("FAULT", "blind-reference", ""));
    let run = run(&image(&STAND_IN_NAMES), &rest, &["--checks", "shape"]).exits(3);
    assert_eq!(run.cell(0).findings(), ["error large/reference unknown"]);
    assert_eq!(run.cell(0).message(PRODUCT_ID), "blocked by large/reference");
}

#[test]
fn a_shape_whose_library_is_absent_fails() {
    needs!(engine());
    let shapes = "shapes: [{conv: {input: [1, 1, 4], filter: [1, 1, 3]}}]";
    let run = run(&image(&STAND_IN_NAMES[..3]), shapes, &["--checks", "shape"]).exits(1);
    assert_eq!(run.cell(0).findings(), ["fail shape/conv/f16/1x1x1x4-1x1x1x3 cudnn-missing"]);
}

#[test]
fn a_known_bug_whose_case_does_not_fit_or_has_no_gpu_is_a_warning() {
    needs!(engine());
    let (image, rest) = (image(&STAND_IN_NAMES), each("CUDNN", "91400, 91500", "STAND_IN_FREE_MIB: 6000"));
    let (case, warning) = ("large/conv/f16/video-3d", "audit/known-bugs/large-conv3d");
    let checks = format!("version,audit/known-bugs,gemm/f32/odd,{case}");
    for (flags, why) in [(&[][..], "too little GPU memory: it needs 45"), (&["--gpus", "none"], "it needs a GPU")] {
        let run = run(&image, &rest, &[&["--checks", &checks], flags].concat()).exits(0);
        assert_eq!(run.cell(0).findings(), [format!("warn {warning} wrong-results")]);
        assert!(run.cell(0).message(case).starts_with(why) && run.cell(0).message(warning).contains(why));
        assert_eq!(run.cell(0).check(warning)["fix"], "Move to cudnn 9.15 or later.");
        assert_eq!(run.cell(1).findings(), [""; 0]);
        assert!(run.cell(1).message("audit/known-bugs").contains("cublas 12.6.4 has "));
    }
    let skipped = run(&image, &rest, &["--checks", &checks, "--skip", warning]).exits(0);
    assert_eq!(skipped.cell(0).findings(), [""; 0]);
    let accepted = rest + "\nknown_failures: [{checks: large/conv/*f16/video-3d, kind: wrong-results, reason: no 3-D}]";
    let left_out = run(&image, &accepted, &["--checks", "version,audit/known-bugs"]).exits(0);
    assert_eq!(left_out.cell(0).findings(), [""; 0]);
}

#[test]
fn collectives_and_peer_copies_run_across_every_gpu_and_can_fail() {
    needs!(engine());
    let image = image(&[&STAND_IN_NAMES[..], &["libnccl.so.2"]].concat());
    let flags = ["--checks", "libs/collectives,libs/peer-copy,gemm/f32/odd"];
    let several = run(&image, &each("FAULT", "none, rank-dropped, rank-fails, peer-idle", "STAND_IN_GPUS: 3"), &flags);
    let several = several.exits(1);
    assert_eq!(several.cell(0).message("libs/collectives"), "an all-reduce and an all-gather among 3 ranks on 3 GPUs");
    assert_eq!(several.cell(0).message("libs/peer-copy"), "6 copies among 3 ranks on 3 GPUs, 2 of them direct");
    for (cell, id, kind, words) in [
        (1, "libs/collectives", "wrong-results", "rank 1: the all-reduce: 1021 of 1021 elements are wrong"),
        (2, "libs/collectives", "unknown", "rank 1: ncclCommInitRank returned internal error"),
        (3, "libs/peer-copy", "wrong-results", "the copy from GPU 2 to GPU 1"),
    ] {
        assert_eq!(several.cell(cell).findings(), [format!("fail {id} {kind}")]);
        assert!(several.cell(cell).message(id).starts_with(words), "{}", several.stdout);
    }
    let one = run(&image, "matrix: {ranks: [1, 2]}\ncontainer: {env: {GPUVET_RANKS_PER_GPU: '{{ ranks }}'}}", &flags)
        .exits(0);
    assert_eq!(one.cell(0).with_status("skip"), ["libs/collectives", "libs/peer-copy"]);
    assert!(one.cell(1).message("libs/collectives").ends_with("2 ranks on 1 GPU"));
}

#[test]
fn a_shape_that_cannot_be_run_is_refused_with_its_reason() {
    for (entry, words) in [
        ("{gemm: {m: 1, n: 1}}", "needs the key `k`"),
        ("{gemm: {m: 0, n: 1, k: 1}}", "m: `0` is not a whole number from 1"),
        ("{gemm: {m: 1, n: 1, k: 1, kk: 2}}", "unknown key `kk`"),
        ("{gemm: {m: 1, n: 1, k: 1}, dtype: f17}", "unknown dtype `f17`"),
        ("{gemm: {m: 1, n: 16, k: 16}, dtype: int8}", "multiples of 16"),
        ("{gemm: {m: 1, n: 1, k: 1, pad: [1, 2]}}", "`pad` takes one number, or 3"),
        ("{gemm: {m: 2000000000, n: 2000000000, k: 2000000000, batch: 2000000000}}", "too large to check"),
        ("{dtype: f16}", "either `gemm` or `conv`"),
        ("4096", "a mapping with `gemm` or `conv`"),
        ("{conv: {input: [1, 8], filter: [8, 8]}}", "one to three spatial sizes"),
        ("{conv: {input: [1, 8, 9, 9], filter: [8, 8, 3]}}", "`filter` needs 4 sizes"),
        ("{conv: {input: [1, 8, 9, 9], filter: [8, 4, 3, 3]}}", "has 8 channels, but `filter` takes 4"),
        ("{conv: {input: [1, 8, 9, 9], filter: [3, 4, 3, 3], groups: 2}}", "2 groups do not divide"),
        ("{conv: {input: [1, 8, 2, 9], filter: [8, 8, 3, 3]}}", "reaches further"),
        ("{conv: {input: [1, 8, 9, 9], filter: [8, 8, 3, 3]}, dtype: f64}", "not f64"),
    ] {
        let workspace = Workspace::new();
        workspace.write("m.yaml", format!("image: a\nshapes:\n  - {entry}\n"));
        let refusal = workspace.gpuvet(&["plan", "m.yaml"]).exits(2).stderr;
        assert!(refusal.contains("m.yaml:3") && refusal.contains(words), "{entry}: {refusal}");
    }
}

#[test]
fn a_seed_needs_a_sweep_and_a_sweep_needs_a_library() {
    assert!(Workspace::new().gpuvet(&["check", "--host", "--seed", "1"]).exits(2).stderr.contains("--sweep"));
    needs!(engine());
    let run = run(&image(&STAND_IN_NAMES[..2]), "", &["--sweep", "1s", "--checks", "sweep"]).exits(1);
    assert_eq!(run.cell(0).findings(), ["fail sweep/gemm library-missing"]);
}
