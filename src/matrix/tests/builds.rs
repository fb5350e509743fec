//! The `build` key.

use std::collections::HashSet;
use std::fs;

use tempfile::TempDir;

use super::load;
use crate::model::cell::{Base, Build};

/// Loads `content` beside `Dockerfile` and `docker/Dockerfile`.
fn bases(content: &str) -> (TempDir, Result<Vec<Base>, String>) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("docker")).unwrap();
    for (name, text) in [("Dockerfile", ""), ("docker/Dockerfile", ""), ("m.yaml", content)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let loaded = load(&folder.path().join("m.yaml"), &[]).map_err(|error| error.message);
    (folder, loaded.map(|matrix| matrix.cells.into_iter().map(|cell| cell.base).collect()))
}

#[test]
fn every_value_is_a_template_and_paths_are_relative_to_the_file() {
    let (folder, bases) = bases(
        "matrix: {cuda: [12.10], kind: [dev]}\nbuild:\n  {dockerfile: docker/Dockerfile, context: ., network: host,\n   \
         args: {CUDA: '{{ cuda }}'}, target: '{{ kind }}', tag: 'ml:cu{{ cuda | nodots }}'}",
    );
    let build = Build {
        secrets: Vec::new(),
        tag: "ml:cu1210".into(),
        dockerfile: folder.path().join("docker/Dockerfile"),
        context: folder.path().into(),
        args: [("CUDA".into(), "12.10".into())].into(),
        target: Some("dev".into()),
        network: Some("host".into()),
    };
    assert_eq!(bases.unwrap(), [Base::Build(Box::new(build))]);
}

#[test]
fn the_dockerfile_and_the_context_default_to_each_other() {
    for (keys, context) in [("{}", ""), ("{context: docker}", "docker"), ("{dockerfile: docker/Dockerfile}", "docker")]
    {
        let (folder, bases) = bases(&format!("build: {keys}"));
        let [Base::Build(build)] = &bases.unwrap()[..] else { panic!("{keys}") };
        assert_eq!(build.context, folder.path().join(context));
        assert_eq!(build.dockerfile, build.context.join("Dockerfile"));
    }
}

#[test]
fn identical_builds_share_a_tag_and_others_may_not() {
    let matrix = "matrix: {a: [1, 2], b: [1, 2, 3]}\nbuild:\n  args: {A: '{{ a }}'}";
    let built = bases(matrix).1.unwrap();
    assert_eq!(built.iter().map(Base::reference).collect::<HashSet<_>>().len(), 2);
    let refusal = bases(&format!("{matrix}\n  tag: 'ml:{{{{ b }}}}'")).1.unwrap_err();
    assert!(refusal.contains("`ml:1` names different builds in the cells a=1,b=1 and a=2,b=1"), "{refusal}");
}

#[test]
fn an_image_variable_takes_the_builds_place_unless_the_build_uses_it() {
    let with =
        |args: &str| bases(&format!("matrix: {{image: ['ml:1']}}\nbuild: {{args: {args}}}")).1.unwrap().remove(0);
    assert_eq!(with("{A: b}"), Base::Image("ml:1".into()));
    assert!(matches!(with("{A: b, BASE: '{{ image }}'}"), Base::Build(build) if build.args["BASE"] == "ml:1"));
}

#[test]
fn mistakes_are_refused_before_anything_starts() {
    for (keys, cause) in [
        ("{dockerfile: absent}", "there is no file"),
        ("{context: Dockerfile}", "there is no folder"),
        ("{arg: {A: b}}", "args"),
        ("{tag: 'ml@sha256:ab'}", "holds a digest"),
    ] {
        let refusal = bases(&format!("build: {keys}")).1.unwrap_err();
        assert!(refusal.contains(cause), "{keys}: {refusal}");
    }
}

#[test]
fn secrets_reach_the_build_and_leave_its_tag_alone() {
    for keys in ["{}", "{tag: ml}"] {
        let matrix = format!("matrix: {{a: [1, 2]}}\nbuild: {keys}\nsecrets: [A, {{name: B, where: {{a: 2}}}}]");
        let [Base::Build(one), Base::Build(two)] = &bases(&matrix).1.unwrap()[..] else { panic!("{keys}") };
        assert_eq!([one.secrets.join(" "), two.secrets.join(" ")], ["A", "A B"]);
        assert_eq!(one.tag, two.tag);
    }
}
