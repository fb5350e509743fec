//! Axes, rules, ids and `--only`.

use super::{cells, ids, pairs};
use crate::matrix::select;

#[test]
fn githubs_include_example_gives_its_six_jobs() {
    let file = "
image: ml
matrix:
  fruit: [apple, pear]
  animal: [cat, dog]
  include:
    - color: green
    - {color: pink, animal: cat}
    - {fruit: apple, shape: circle}
    - fruit: banana
    - {fruit: banana, animal: cat}
";
    let jobs = [
        "fruit=apple,animal=cat,color=pink,shape=circle",
        "fruit=apple,animal=dog,color=green,shape=circle",
        "fruit=pear,animal=cat,color=pink",
        "fruit=pear,animal=dog,color=green",
        "fruit=banana",
        "fruit=banana,animal=cat",
    ];
    assert_eq!(ids(file), jobs);
}

#[test]
fn githubs_exclude_example_leaves_nine_jobs() {
    let file = "
image: ml
matrix:
  os: [macos-latest, windows-latest]
  version: [12, 14, 16]
  environment: [staging, production]
  exclude:
    - {os: macos-latest, version: 12, environment: production}
    - {os: windows-latest, version: 16}
";
    let ids = ids(file);
    assert_eq!(ids.len(), 9);
    assert!(!ids.iter().any(|id| id.starts_with("os=windows-latest,version=16")));
    assert_eq!(
        ids[..2],
        ["os=macos-latest,version=12,environment=staging", "os=macos-latest,version=14,environment=staging"]
    );
}

#[test]
fn rules_match_nested_leaves_in_any_case_and_numbers_as_text() {
    let file = "
image: ml
matrix:
  s: [{a: X, b: 1}, {a: y, b: 3.1}, {a: y, b: 3.10}]
  exclude: [{S: {A: x}}, {s: {b: 3.1}}]
";
    assert_eq!(ids(file), ["a=y,b=3.10"]);
}

#[test]
fn include_brings_back_an_excluded_cell_at_the_end() {
    assert_eq!(ids("image: ml\nmatrix: {a: [1, 2], exclude: [{a: 1}], include: [{a: 1, b: x}]}"), ["a=2", "a=1,b=x"]);
}

#[test]
fn ids_use_whole_paths_only_where_leaf_names_clash() {
    let file = "image: ml\nmatrix: {old: [{tag: 1, os: a}], new: [{tag: 2}], flags: [[x, y]]}";
    assert_eq!(ids(file), ["old.tag=1,os=a,new.tag=2,flags=x+y"]);
}

#[test]
fn a_file_with_no_matrix_is_one_cell() {
    assert_eq!(ids("image: ml:1"), ["ml:1"]);
    assert_eq!(ids("packages: [torch]"), ["release"]);
    assert_eq!(ids("name: wheels\npackages: [torch]"), ["wheels"]);
}

fn only(flags: &[&str]) -> Result<Vec<String>, String> {
    let file = "image: ml\nmatrix: {os: [a, b, c], s: [{torch: 2.7, p: {n: 1}, q: {n: 1}}, {torch: 2.8}]}";
    let cells = cells(file);
    let selected = select(&cells, &pairs(flags))?;
    Ok(cells.into_iter().zip(selected).filter_map(|(cell, is_selected)| is_selected.then_some(cell.id)).collect())
}

#[test]
fn only_is_or_within_a_key_and_and_between_keys() {
    assert_eq!(only(&["os=a", "os=C", "torch=2.8"]).unwrap(), ["os=a,torch=2.8", "os=c,torch=2.8"]);
    assert_eq!(only(&["s.torch=2.7", "torch=2.8"]).unwrap().len(), 6);
    assert_eq!(only(&["s.p.n=1"]).unwrap().len(), 3);
    assert_eq!(only(&[]).unwrap().len(), 6);
}

#[test]
fn only_lists_what_exists_when_it_selects_nothing() {
    assert_eq!(only(&["os=d"]).unwrap_err(), "no cell matches --only os=d; os is one of a, b, c");
    assert!(only(&["oss=a"]).unwrap_err().contains("the nearest is `os` (of os, s.p.n, s.q.n, s.torch)"));
    assert!(only(&["n=1"]).unwrap_err().contains("any of s.p.n, s.q.n"));
}
