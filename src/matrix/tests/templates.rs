//! Templates, `vars` and `--var`.

use super::{assert_refused, cells, ids, images, load_with};

#[test]
fn filters_take_versions_apart_as_text() {
    let file = "
vars: {v: 24.04.1-rc}
image: '{{ v | major }}_{{ v | minor }}_{{ v | major_minor }}_{{ v | major_minor | nodots }}_{{ v | upper }}_{{ w | default(1) }}'
";
    assert_eq!(images(file, &[]), ["24_04_24.04_2404_24.04.1-RC_1"]);
}

#[test]
fn expressions_pasted_from_a_workflow_work() {
    let file = "
matrix: {cuda-version: [12.10], s: [{py-tag: a, list: [x, y]}]}
image: ml:${{ matrix.cuda-version | nodots }}-${{matrix.s.py-tag}}-{{ matrix.s.list | join }}-{{ s.list[-1] }}
";
    assert_eq!(images(file, &[]), ["ml:1210-a-xy-y"]);
}

#[test]
fn shell_syntax_survives_in_a_template() {
    let file = "image: ml\nvars: {a: '<&>'}\ncommands: [{name: c, run: \"${#x} ${y} {{ a }} {{ '{{' }} b.html\\n\"}]";
    assert_eq!(cells(file)[0].commands[0].argv[3], "${#x} ${y} <&> {{ b.html\n");
}

#[test]
fn matrix_values_see_vars_and_included_ones_see_the_cell() {
    let file = "
vars: {newest: 13, tag: 'v{{ newest }}'}
image: ml
matrix:
  n: [12, '{{ newest }}', 14]
  exclude: [{n: 14}]
  include: [{label: '{{ tag }}-{{ n }}-{{ later }}'}, {later: x}]
";
    assert_eq!(ids(file), ["n=12,label=v13-12-x,later=x", "n=13,label=v13-13-x,later=x"]);
}

#[test]
fn flags_override_vars_or_supply_a_name_and_stay_out_of_ids() {
    let file = "vars: {tag: a, ref: 'ml:{{ tag }}'}\nmatrix: {n: [1]}\nimage: '{{ ref }}-${{ matrix.build-id }}'";
    let flags = ["tag=b", "build-id=7", "tag=c"];
    assert_eq!(images(file, &flags), ["ml:c-7"]);
    assert_eq!(load_with(file, &flags).unwrap().cells[0].id, "n=1");
}

#[test]
fn a_var_is_the_default_of_an_included_variable() {
    let file = "vars: {tag: a}\nmatrix: {n: [1, 2], include: [{n: 2, tag: own}]}\nimage: 'ml:{{ tag }}'";
    assert_eq!(images(file, &["tag=b"]), ["ml:b", "ml:own"]);
}

#[test]
fn a_flag_that_would_change_nothing_is_refused() {
    let file = "vars: {candidate: a}\nmatrix: {n: [1], include: [{os: x}]}\nimage: 'ml:{{ candidate }}{{ n }}{{ os }}'";
    for (flag, cause) in [("candidat=b", "nearest is `candidate`"), ("n=2", "an axis"), ("os=y", "in every cell")] {
        let error = load_with(file, &[flag]).unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_template_that_cannot_be_filled_is_refused() {
    assert_refused(&[
        (
            "matrix: {cuda: [12]}\nimage: 'ml:{{ cdua }}'",
            2,
            "`cdua` is undefined; defined here: cuda (in the cell cuda=12)",
        ),
        ("matrix: {s: [{a: 1}]}\nimage: 'ml:{{ s.b }}'", 2, "`s.b` is undefined"),
        ("name: a\nimage: 'ml:{{ v | nodots }}'", 2, "`v` is undefined"),
        ("name: a\nimage: 'ml:{{ v | major }}'", 2, "`v` is undefined"),
        ("name: a\nimage: 'ml{% if v %}:1{% endif %}'", 2, "`v` is undefined"),
        ("name: a\nimage: 'ml:{{ a'", 2, "syntax error"),
        ("vars: {v: 9}\nimage: 'ml:{{ v | minor }}'", 2, "`9` has no minor version"),
        ("vars: {v: 9}\nimage: 'ml:{{ v | nodot }}'", 2, "nodot"),
        ("vars: {v: {a: 1}}\nimage: 'ml:{{ v }}'", 2, "cannot be printed"),
        ("vars: {v: ''}\nimage: 'ml:{{ v }}'", 2, "a part of it is missing"),
    ]);
}
