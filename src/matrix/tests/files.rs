//! Files as people and programs save them.

use std::error::Error;
use std::fs;

use super::{cells, ids, images, load, refusal};
use crate::model::cell::Base;

const PLAIN: &str = "image: 'ml:{{ trt }}'\nmatrix:\n  trt: [10.10, 010, 1e3, 0x1F, True]\ncommands:\n- name: a\n  run: |\n    é\n    b\n";

#[test]
fn scalars_stay_as_typed() {
    assert_eq!(images(PLAIN, &[]), ["ml:10.10", "ml:010", "ml:1e3", "ml:0x1F", "ml:True"]);
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{PLAIN}").encode_utf16().flat_map(bytes).collect();
    let saved: [Vec<u8>; 7] = [
        format!("\u{feff}{PLAIN}").into(),
        PLAIN.replace('\n', "\r\n").into(),
        PLAIN.replace('\n', "\r").into(),
        format!("---\n{PLAIN}...\n").into(),
        [b"# caf\xe9\n", PLAIN.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for (index, bytes) in saved.iter().enumerate() {
        assert_eq!(cells(bytes), cells(PLAIN), "form {index}");
    }
}

#[test]
fn a_value_in_a_legacy_encoding_is_refused() {
    let error = refusal(b"image: ml\nname: caf\xe9\n");
    assert_eq!((error.line, &*error.message), (Some(2), "this line is not valid UTF-8; save the file as UTF-8"));
}

#[test]
fn merge_keys_give_way_to_own_keys_and_to_earlier_mappings() {
    let file = "
x-old: &old {a: 1.10, b: old}
x-new: &new {b: new, c: new}
image: ml
matrix:
  include:
    - *old
    - {<<: [*old, *new], a: 2.20}
";
    assert_eq!(ids(file), ["a=1.10,b=old", "b=old,c=new,a=2.20"]);
}

#[test]
fn a_build_matrix_in_json_is_a_whole_file() {
    let json = "{\n\t\"include\": [{\"image\": \"a:1\", \"cuda\":12.10}, {\"image\": \"b:1\", \"platform\": \"linux/arm64\"}]\n}";
    let cells = cells(json);
    assert_eq!((&*cells[0].id, &cells[0].platform), ("image=a:1,cuda=12.10", &None));
    assert_eq!((&cells[1].base, cells[1].platform.as_deref()), (&Base::Image("b:1".into()), Some("linux/arm64")));
}

#[test]
fn from_reads_the_matrix_beside_the_file_and_blames_that_file() {
    let folder = tempfile::tempdir().unwrap();
    let (outer, inner) = (folder.path().join("outer.yaml"), folder.path().join("inner.yaml"));
    fs::write(&outer, "vars: {set: inner}\nimage: ml\nmatrix: {from: '{{ set }}.yaml'}").unwrap();
    for content in ["a: [1, '{{ set }}']", "name: other\nmatrix: {a: [1, inner]}"] {
        fs::write(&inner, content).unwrap();
        let ids: Vec<_> = load(&outer, &[]).unwrap().cells.into_iter().map(|cell| cell.id).collect();
        assert_eq!(ids, ["a=1", "a=inner"]);
    }
    fs::write(&inner, "a: [1]\nb: []").unwrap();
    assert!(load(&outer, &[]).unwrap_err().to_string().starts_with(&format!("{}:2: the axis `b`", inner.display())));
}

#[test]
fn paths_are_relative_to_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.yaml");
    let content =
        "packages: [./a.whl]\nextra_index: [wheels, 'https://example.com/simple']\ncontainer: {mounts: [./m:/m]}";
    fs::write(&path, content).unwrap();
    let cell = load(&path, &[]).unwrap().cells.remove(0);
    let beside = |name| folder.path().join(name).display().to_string();
    assert_eq!(cell.packages.requirements, [beside("a.whl")]);
    assert_eq!(cell.packages.extra_indexes, [beside("wheels"), "https://example.com/simple".into()]);
    assert_eq!(cell.container.mounts[0].source, beside("m"));
}

#[test]
fn a_file_that_is_missing_or_empty_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let error = load(&folder.path().join("no.yaml"), &[]).unwrap_err();
    assert!(error.to_string().ends_with("no.yaml: cannot read the file"));
    assert!(error.source().unwrap().to_string().starts_with("No such file"));
    for content in ["", "\n", "# nothing yet\n", "\u{feff}", "---\n"] {
        assert!(refusal(content).message.starts_with("the file is empty"), "{content:?}");
    }
}
