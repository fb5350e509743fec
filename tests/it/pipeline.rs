//! Every kind of outcome, from a stand-in library in a real container through to the reports.

use crate::support::image::{Image, Root};
use crate::support::{Run, STAND_IN_CHECKS, Workspace, engine, needs};

fn healthy() -> Image {
    Root::glibc().stand_ins().import(&[])
}

/// `rest` is more lines of the matrix file.
fn run(image: &Image, rest: &str, flags: &[&str]) -> Run {
    Workspace::new()
        .run(&format!("image: {image}\ngpus: inherit\n{rest}\n"), &[&["--checks", STAND_IN_CHECKS], flags].concat())
}

fn with_fault(fault: &str) -> String {
    format!("container: {{env: {{STAND_IN_FAULT: {fault}}}}}")
}

#[test]
fn right_numbers_pass_and_a_dtype_that_the_gpu_lacks_is_skipped() {
    needs!(engine());
    let run = run(&healthy(), "expect: {cuda: 12.6.3, cudnn: '>=9.1,<10'}", &[]).exits(0);
    let cell = run.cell(0);
    assert_eq!(run.verdicts(), ["pass"]);
    assert_eq!(cell.with_status("skip"), ["gemm/bf16/odd"]);
    assert_eq!(cell.message("gemm/bf16/odd"), "bf16 needs compute capability 8.0, and this GPU has 7.5");
    assert!((1e-6..1.0).contains(&cell.check("gemm/f32/odd")["error_ratio"].as_f64().unwrap()));
    assert_eq!(cell.0["versions"], serde_json::json!({"cuda": "12.6", "cublas": "12.6.4", "cudnn": "9.5.1"}));
    assert_eq!([&cell.0["host"]["gpu"], &cell.0["host"]["compute_capability"]], ["Stand-in T4", "7.5"]);
    assert!(run.junit.contains(r#"<testcase name="gemm/f32/odd""#));
}

#[test]
fn each_fault_costs_exactly_the_check_that_it_strikes() {
    needs!(engine());
    let faults = [
        ("wrong", "gemm/f32/odd wrong-results", "1 of 8255 elements are wrong; element 1000"),
        ("idle", "gemm/f32/odd wrong-results", "wrote nothing"),
        ("overrun", "gemm/f32/odd wrong-results", "beside the output"),
        ("crash", "gemm/f32/odd crash", "SIGSEGV"),
        ("illegal", "gemm/f32/odd illegal-access", "ILLEGAL_ADDRESS"),
        ("hang", "gemm/f32/odd timeout", "no answer in 15 s"),
        ("wrong-winograd", "conv/f32/nchw/3x3/forward wrong-results", "WINOGRAD: 1 of"),
        ("wrong-then-declined", "conv/f32/nchw/3x3/forward wrong-results", "WINOGRAD: 1 of"),
        ("all-decline", "conv/f32/nchw/3x3/forward no-algorithm", "IMPLICIT_PRECOMP_GEMM, WINOGRAD"),
    ];
    let names = faults.map(|(name, ..)| name).join(", ");
    let rest = format!("matrix: {{fault: [{names}]}}\ncheck_timeout: 15s\n{}", with_fault("'{{ fault }}'"));
    let run = run(&healthy(), &rest, &["--jobs", "2"]).exits(1);
    for (index, (_, finding, words)) in faults.iter().enumerate() {
        let cell = run.cell(index);
        assert_eq!(cell.findings(), [format!("fail {finding}")]);
        assert_eq!(cell.with_status("skip"), ["gemm/bf16/odd"]);
        let message = cell.message(finding.split(' ').next().unwrap());
        assert!(message.contains(words), "{message}");
    }
    assert!(run.cell(3).check("gemm/f32/odd")["output"].as_str().unwrap().starts_with("last words"));
    assert!(!run.stdout.contains('\x1b') && !run.stdout.lines().any(|line| line.trim_start().starts_with("::")));
}

#[test]
fn noise_that_looks_like_events_and_one_declining_algorithm_are_no_faults() {
    needs!(engine());
    let run =
        run(&healthy(), &format!("matrix: {{fault: [noisy, one-declines]}}\n{}", with_fault("'{{ fault }}'")), &[])
            .exits(0);
    assert_eq!(run.verdicts(), ["pass", "pass"]);
    assert!(run.cell(1).message("conv/f32/nchw/3x3/forward").contains("declined: IMPLICIT_PRECOMP_GEMM"));
}

#[test]
fn a_missing_sublibrary_is_one_failure_that_blocks_its_group() {
    needs!(engine());
    let run = run(&healthy(), &with_fault("no-sublibrary"), &[]).exits(1);
    assert_eq!(run.cell(0).findings(), ["fail conv/init cudnn-missing"]);
    assert!(run.cell(0).message("conv/init").contains("libcudnn_graph.so"));
    assert_eq!(run.cell(0).message("conv/f32/nchw/3x3/forward"), "blocked by conv/init");
}

#[test]
fn a_cut_off_event_stream_is_an_error_and_keeps_what_arrived() {
    needs!(engine());
    // Under a shell, the probe is not the container's first process, which could not be killed from inside.
    let root = Root::glibc().stand_ins().program("/bin/sh").file("/start", "#!/bin/sh\n\"$@\"\nexit 0\n");
    let run = run(&root.import(&[r#"ENTRYPOINT ["/start"]"#]), &with_fault("cut-off"), &[]).exits(3);
    assert_eq!(run.verdicts(), ["error"]);
    assert!(
        ["cell/probe", "gemm/f32/odd", "gemm/f64/odd"].iter().all(|id| run.cell(0).with_status("error").contains(id))
    );
    assert_eq!(run.cell(0).check("gemm/init")["status"], "pass");
}

#[test]
fn a_cell_that_outlasts_its_timeout_is_an_error() {
    needs!(engine());
    let run = run(&healthy(), &with_fault("hang"), &["--timeout", "3s", "--check-timeout", "1h"]).exits(3);
    assert_eq!(run.cell(0).findings()[0], "error cell/probe timeout");
}

#[test]
fn declared_components_must_be_there_in_that_version_even_if_skipped() {
    needs!(engine());
    let rest = "matrix: {include: [{cudnn: 9.50}, {tensorrt: 10.10}, {torch: 2.5.1}]}\nskip: [version/*]";
    let run = run(&healthy(), rest, &[]).exits(1);
    assert_eq!(run.cell(0).findings(), ["fail version/cudnn version-mismatch"]);
    assert!(run.cell(0).message("version/cudnn").ends_with("libcudnn.so.9 is 9.5.1"));
    assert_eq!(run.cell(1).findings(), ["fail version/tensorrt trt-library-missing"]);
    assert_eq!(run.cell(2).findings(), ["fail version/torch version-mismatch"]);
}

#[test]
fn a_stub_driver_is_the_images_fault_and_no_device_is_the_hosts() {
    needs!(engine());
    let rest = "matrix: {status: [34, 100]}\ncontainer: {env: {STAND_IN_INIT_STATUS: '{{ status }}', LD_LIBRARY_PATH: /stubs}}";
    let run = run(&Root::glibc().stand_ins().stand_ins_in("/stubs", &["libcuda.so.1"]).import(&[]), rest, &[]).exits(1);
    assert_eq!(run.cell(0).findings(), ["fail driver/init stub-libcuda"]);
    assert!(run.cell(0).message("driver/init").contains("/stubs/libcuda.so.1"));
    assert_eq!(run.cell(1).findings(), ["error driver/init gpu-not-exposed"]);
    assert_eq!(run.cell(1).message("gemm/f32/odd"), "blocked by driver/init");
}

#[test]
fn known_failures_excuse_what_they_name_but_not_wrong_numbers_unless_they_say_so() {
    needs!(engine());
    let known = "known_failures: [{checks: gemm/f32/odd, reason: old}, {where: {case: named}, checks: gemm, kind: wrong-results, reason: r}]";
    let cases = "matrix: {include: [{fault: crash}, {fault: wrong}, {fault: wrong, case: named}, {fault: none}]}";
    let image = healthy();
    let rest = format!("{cases}\n{known}\n{}", with_fault("'{{ fault }}'"));
    let lenient = run(&image, &rest, &[]).exits(1);
    assert_eq!(lenient.verdicts(), ["pass", "fail", "pass", "pass"]);
    assert_eq!(lenient.cell(0).findings(), ["known-failure gemm/f32/odd crash"]);
    assert_eq!(lenient.cell(3).with_status("warn"), ["gemm/f32/odd"]);
    run(&image, &rest, &["--only", "fault=none", "--strict"]).exits(1);
}

#[test]
fn a_required_check_must_run() {
    needs!(engine());
    let image = healthy();
    run(&image, "require: [gemm/f32/odd, gemm/f64/odd]", &[]).exits(0);
    assert_eq!(run(&image, "require: [tensorrt/*]", &[]).exits(1).cell(0).with_status("fail"), ["require/tensorrt/*"]);
    run(&image, "require: [gemm/bf16/odd]", &[]).exits(3);
    run(&image, "require: [gemm/f32/odd]", &["--skip", "gemm"]).exits(3);
    run(&image, "require: [gemm/f32/*]", &[]).exits(3);
}

#[test]
fn with_no_gpu_a_cell_is_only_audited() {
    needs!(engine());
    let run = run(&healthy(), "", &["--gpus", "none"]).exits(0);
    assert_eq!(run.verdicts(), ["audited"]);
    assert!(!run.stdout.contains("PASS"));
}

#[test]
fn wheels_and_conda_are_vetted_beside_the_loaders_stack() {
    needs!(engine());
    let root = Root::glibc()
        .stand_ins()
        .stand_ins_in("/opt/app/.venv/lib/python3.12/site-packages/nvidia/cublas/lib", &["libcublas.so.12"])
        .stand_ins_in("/opt/conda/lib", &["libcudnn.so.9"])
        .file("/opt/conda/conda-meta/history", "");
    let run = run(&root.import(&[]), "", &[]).exits(0);
    for id in ["gemm/f32/odd", "gemm/f32/odd@wheels", "conv/f32/nchw/3x3/forward@conda"] {
        assert_eq!(run.cell(0).check(id)["status"], "pass");
    }
    assert!(run.cell(0).message("version/cublas@wheels").starts_with("/opt/app/.venv/"));
}

#[test]
fn a_tensorrt_that_gpuvet_has_never_run_is_not_blamed() {
    needs!(engine());
    let image =
        Root::glibc().stand_ins().stand_ins_in("/trt", &["libnvinfer.so.8"]).import(&["ENV LD_LIBRARY_PATH=/trt"]);
    let rest = "matrix: {release: [8503, 101000, 120000]}\ncontainer: {env: {STAND_IN_TENSORRT: '{{ release }}'}}";
    let run = run(&image, rest, &["--checks", "tensorrt"]).exits(1);
    assert_eq!(run.cell(0).findings(), ["fail tensorrt/init crash"]);
    assert_eq!(run.cell(1).findings(), ["error tensorrt/init crash"]);
    assert_eq!(run.cell(2).findings(), ["error tensorrt/init unknown"]);
    assert!(run.cell(2).message("tensorrt/init").contains("does not know TensorRT 12.0.0"));
}

#[test]
fn a_gpu_that_takes_one_process_at_a_time_is_shared_in_turns() {
    needs!(engine());
    assert_eq!(run(&healthy(), &with_fault("exclusive"), &[]).exits(0).verdicts(), ["pass"]);
}

#[test]
fn a_stub_that_loads_only_because_no_driver_was_passed_in_is_not_the_images_fault() {
    needs!(engine());
    let run =
        run(&healthy(), "container: {env: {STAND_IN_INIT_STATUS: 34, LD_LIBRARY_PATH: /usr/local/nvidia/lib64}}", &[]);
    assert_eq!(run.exits(3).cell(0).findings(), ["error driver/init gpu-not-exposed"]);
}

#[test]
fn a_dangling_library_link_and_a_venv_with_no_interpreter_fail() {
    needs!(engine());
    let root = Root::glibc()
        .stand_ins()
        .file("/app/.venv/pyvenv.cfg", "home = /gone")
        .file("/app/.venv/lib/python3.12/site-packages/torch-2.7.1.dist-info/METADATA", "");
    std::os::unix::fs::symlink("libnccl.so.2.27.3", root.path("/nccl/libnccl.so.2")).unwrap();
    let run = run(&root.import(&["ENV LD_LIBRARY_PATH=/nccl"]), "", &["--checks", "torch"]).exits(1);
    assert_eq!(run.cell(0).findings(), ["fail version/nccl library-missing", "fail torch/import library-missing"]);
}
