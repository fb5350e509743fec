//! The files in `matrices/`, and matrices shaped like those of projects that publish images.

use std::path::Path;

use super::{cells, images, load};

const MANUAL: &str = include_str!("../../../docs/images.md");

#[test]
fn each_ready_matrix_plans_as_many_cells_as_the_manual_says() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("matrices");
    let pattern = format!("{}/**/*.yaml", glob::Pattern::escape(folder.to_str().unwrap()));
    let mut files = 0;
    for path in glob::glob(&pattern).unwrap().map(Result::unwrap) {
        let matrix = load(&path, &[]).unwrap_or_else(|error| panic!("{error}"));
        assert!(matrix.cells.iter().all(|cell| !cell.declared.is_empty()), "{}", path.display());
        let row = format!("| `{}` | {} |", path.strip_prefix(&folder).unwrap().display(), matrix.cells.len());
        assert!(MANUAL.contains(&row), "{row}");
        files += 1;
    }
    assert_eq!(files, MANUAL.matches(".yaml` | ").count());
}

#[test]
fn object_values_and_partial_excludes_are_written_as_rapids_has_them() {
    let matrix = r#"
vars: {release: 26.10}
matrix:
  CUDA_VER: [12.2.2, 12.9.2, 13.0.3]
  PYTHON_VER: [3.10, 3.13]
  LINUX_VER: [rockylinux8, ubuntu24.04]
  IMAGE_REPO:
    - {name: ci-conda, tests: no}
    - {name: ci-wheel, tests: no}
    - {name: citestwheel, tests: yes}
  exclude:
    - {CUDA_VER: 12.2.2, LINUX_VER: ubuntu24.04}
    - {LINUX_VER: ubuntu24.04, IMAGE_REPO: {name: ci-wheel}}
image: "rapidsai/{{ IMAGE_REPO.name }}:{{ release }}-cuda{{ CUDA_VER }}-{{ LINUX_VER }}-py{{ PYTHON_VER }}"
"#;
    let images = images(matrix, &[]);
    assert_eq!(images.len(), 36 - 6 - 4);
    assert_eq!(images[0], "rapidsai/ci-conda:26.10-cuda12.2.2-rockylinux8-py3.10");
    assert!(!images.iter().any(|image| image.contains("ci-wheel") && image.contains("ubuntu")));
    assert_eq!(cells(matrix)[0].declared.len(), 2);
}

#[test]
fn tuples_and_dotless_tags_are_written_as_runpod_has_them() {
    let matrix = r#"
matrix:
  stack:
    - {cuda: 12.8.1, torch: 2.8.0, wheels: 12.8}
    - {cuda: 13.0.0, torch: 2.6.0, wheels: 12.6}
  ubuntu: [22.04, 24.04]
  exclude:
    - {stack: {cuda: 13.0.0}, ubuntu: 22.04}
image: "runpod/pytorch:1.0.2-cu{{ stack.cuda | nodots }}-torch{{ stack.torch | nodots }}-ubuntu{{ ubuntu | nodots }}"
expect: {torch.cuda: "{{ stack.wheels }}"}
"#;
    let tags = ["cu1281-torch280-ubuntu2204", "cu1281-torch280-ubuntu2404", "cu1300-torch260-ubuntu2404"];
    assert_eq!(images(matrix, &[]), tags.map(|tag| format!("runpod/pytorch:1.0.2-{tag}")));
    let last = cells(matrix).remove(2);
    let declared: Vec<_> = last.declared.iter().map(|it| format!("{} {}", it.subject, it.requirement)).collect();
    assert_eq!(declared, ["cuda 13.0.0", "torch 2.6.0", "torch.cuda 12.6"]);
}
