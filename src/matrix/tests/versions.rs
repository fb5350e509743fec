//! What a cell declares.

use super::{assert_refused, cells};
use crate::matrix::declare;

/// What the only cell of a file with this row and these other keys declares.
fn declared(row: &str, rest: &str) -> String {
    let cell = cells(format!("image: ml\ninclude: [{row}]\n{rest}")).remove(0);
    cell.declared.iter().map(|one| format!("{} {}", one.subject, one.requirement)).collect::<Vec<_>>().join("; ")
}

#[test]
fn a_variable_named_after_a_component_declares_it() {
    for (row, expected) in [
        ("{CUDA_VER: 12.6.3, os: 1}", "cuda 12.6.3"),
        ("{a: {b: {TensorRT_version: 10.10}}}", "tensorrt 10.10"),
        ("{python-version: 3.10, pytorch: '>=2.7'}", "python 3.10; torch >=2.7"),
        ("{torch: {version: 2.8, index: x}}", "torch 2.8"),
        ("{cuda: cpu, cudnn: None, nccl: '', jax: ~, cupy: any}", "cupy any"),
        ("{cuda_arch: 90, version: 1, server: 2}", ""),
    ] {
        assert_eq!(declared(row, ""), expected, "{row}");
    }
}

#[test]
fn vars_declare_unless_the_cell_hides_them() {
    assert_eq!(declared("{cuda: 13}", "vars: {cuda: 12, cudnn_version: 9}"), "cuda 13; cudnn 9");
}

#[test]
fn expect_adds_overrides_and_withdraws() {
    let expect = "expect: {cuda: 12.6, torch: none, cudnn: 9, torch.cuda: '>={{ n }}'}";
    assert_eq!(declared("{cuda: cu126, torch: 2.8, n: 12}", expect), "cuda 12.6; cudnn 9; torch.cuda >=12");
}

#[test]
fn variables_that_agree_declare_the_stricter_version() {
    for (a, b, both) in [("9", "9.1", "9.1"), ("9.1", "9", "9.1"), ("any", "9", "9"), ("9", "<9.5", "9,<9.5")] {
        assert_eq!(declared(&format!("{{cudnn: '{a}', cudnn_ver: '{b}'}}"), ""), format!("cudnn {both}"));
    }
}

#[test]
fn a_variable_that_is_no_version_or_contradicts_another_is_refused() {
    assert_refused(&[
        ("image: ml\nmatrix:\n  cuda:\n  - 12.6\n  - cu128", 5, "`expect: {cuda: VERSION}`"),
        ("image: ml\nmatrix:\n  cudnn: [9.1]\n  s: [{cudnn: 9.10}]", 4, "`cudnn` declares cudnn 9.1, but `s.cudnn`"),
        ("image: ml\nvars: {cuda_ver: '>=13'}\nmatrix: {cuda: [12.6]}", 2, "`expect: {cuda: VERSION}`"),
        ("image: ml\nvars: {cuda: [12, 13]}", 2, "a list is not a version"),
        ("image: ml\nexpect:\n  cudn: 9", 3, "not a component"),
        ("image: ml\nexpect:\n  torch: 2\n  pytorch: 3", 4, "names torch twice"),
    ]);
}

#[test]
fn a_flag_declares_as_expect_does() {
    let (subject, declaration) = declare("torch.cudnn", "9.1").unwrap();
    assert_eq!(
        (subject.to_string(), declaration.unwrap().requirement.to_string()),
        ("torch.cudnn".into(), "9.1".into())
    );
    assert_eq!(declare("cuda", "none").unwrap().1, None);
    assert!(declare("cuda", "latest").unwrap_err().starts_with("cuda: `latest`"));
}

#[test]
fn a_flag_with_an_empty_version_is_refused() {
    for value in ["", " "] {
        assert!(declare("cudnn", value).unwrap_err().contains("write `cudnn=none`"));
    }
    assert_eq!(declared("{cudnn: 9, n: ''}", "expect: {cudnn: '{{ n }}'}"), "");
}

#[test]
fn a_short_name_declares_only_a_version() {
    for (row, expected) in [
        ("{trt: 10.10, TF_VERSION: '>=2.15', cudatoolkit-ver: 12.6}", "cuda 12.6; tensorrt 10.10; tensorflow >=2.15"),
        ("{tf: {version: 2}}", "tensorflow 2"),
        ("{tf: true, trt: 'yes', cudatoolkit: cu126}", ""),
        ("{trt: 1, tf: 0}", ""),
        ("{tf: nightly, trt: [8, 10]}", ""),
        ("{trt: on, tensorrt: 10}", "tensorrt 10"),
    ] {
        assert_eq!(declared(row, ""), expected, "{row}");
    }
}

#[test]
fn a_component_set_to_none_or_cpu_is_absent() {
    for (row, rest, expected) in [
        ("{cuda: CPU, trt: none, jax: '', tf: false}", "", "cuda tensorrt"),
        ("{torch: 2.8}", "vars: {cupy: none}\nexpect: {torch: none, nccl: '', torch.cudnn: none}", "torch cupy"),
        ("{cudnn: none, nccl: none, nccl_ver: 2}", "expect: {cudnn: 9}", ""),
        ("{cudnn: none}", "expect: {cudnn: ''}", "cudnn"),
    ] {
        let absent = cells(format!("image: ml\ninclude: [{row}]\n{rest}")).remove(0).absent;
        assert_eq!(absent.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "), expected, "{row}");
    }
}
