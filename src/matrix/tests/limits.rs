//! Small files that ask for too much are refused, and large real ones are not.

use super::{cells, refusal};

#[track_caller]
fn assert_too_much(content: &str, cause: &str) {
    let error = refusal(content);
    assert!(error.message.contains(cause), "{error}");
}

/// A file with `count` axes of ten values.
fn grid(count: usize) -> String {
    let axes: String = (0..count).map(|axis| format!("  a{axis}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n")).collect();
    format!("image: 'ml:{{{{ a0 }}}}-{{{{ a1 | major }}}}'\nmatrix:\n{axes}")
}

#[test]
fn ten_thousand_cells_with_rules_and_settings_load() {
    let rules: String = (0..1000)
        .map(|n| format!("  - {{a0: {}, a1: {}, a2: {}, cuda: 12.{n}}}\n", n / 100, n / 10 % 10, n % 10))
        .collect();
    let settings = "expect: {cudnn: 9}\nrequire: [gemm/*]\ncommands: [{name: a, run: [b, '{{ a3 }}'], stdout: ok}]";
    let cells = cells(format!("{}  include:\n{rules}{settings}", grid(4)));
    assert_eq!((cells.len(), &*cells[9_999].id), (10_000, "a0=9,a1=9,a2=9,a3=9,cuda=12.999"));
}

#[test]
fn too_many_cells_are_refused_without_being_made() {
    assert_too_much(&grid(5), "more than 20000 cells");
    assert_too_much(&grid(70), "more than 20000 cells");
}

#[test]
fn a_large_file_is_refused() {
    assert_too_much(&"# padding\n".repeat(110_000), "larger than 1 MiB");
    assert_too_much(&format!("x-a: [{}]", "a,".repeat(500_000)), "more than 250000 values");
}

#[test]
fn deep_nesting_is_refused() {
    for content in ["[".repeat(500_000), "- ".repeat(100_000), "a: &a [*a]".to_owned()] {
        assert_too_much(&content, "nested more than 32 deep");
    }
}

#[test]
fn aliases_that_multiply_are_refused() {
    let levels: String = (1..10).map(|n| format!("x-{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9))).collect();
    assert_too_much(&format!("x-0: &l0 a\n{levels}"), "aliases");
    assert_too_much(&format!("x-a: &a [{}]\nx-b: [{}]", "1,".repeat(2000), "*a,".repeat(2000)), "aliases");
    assert_too_much(&format!("x-a: &a {}\nx-b: [{}]", "a".repeat(100_000), "*a,".repeat(2000)), "aliases");
}

#[test]
fn a_template_that_runs_or_grows_too_long_is_refused() {
    for (template, cause) in [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "more than 50000 steps"),
        ("{{ 'a' * 99999999 }}", "more than 50000 steps"),
        ("{{ 'a' * 99999 }}", "more than 64 KiB"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        (&format!("{{{{ 1{} }}}}", "+1".repeat(8000)), "longer than 500 bytes"),
        (&format!("{{{{ a{} }}}}", "+a".repeat(245)), "undefined"),
        (&"{{ 1 }}".repeat(3000), "longer than 16 KiB"),
    ] {
        assert_too_much(&format!("image: \"{template}\""), cause);
    }
}

#[test]
fn amounts_that_multiply_with_the_cells_are_refused() {
    assert_too_much(&format!("{}runs_on: {}", grid(4), "a".repeat(100_000)), "more than 100 MiB");
    assert_too_much(&format!("{}  include: [{{a: {}}}]", grid(4), "a".repeat(100_000)), "more than 100 MiB");
    assert_too_much(&format!("{}runs_on: \"{{{{ ('a' * 999999) | length }}}}\"", grid(4)), "steps to expand");
    assert_too_much(&format!("{}  include: [{}]", grid(4), "{a: 1},".repeat(9000)), "steps to expand");
}
