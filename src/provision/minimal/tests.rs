use std::process::Command;

use tempfile::TempDir;

use super::*;
use crate::provision::fixtures::{quiet, write};
use crate::provision::lab::Lab;
use crate::provision::python;

fn unpacked(recipe: &Recipe) -> TempDir {
    let (root, mut archive) = (TempDir::new().unwrap(), Vec::new());
    recipe.tree.write_tar(&mut archive).unwrap();
    tar::Archive::new(archive.as_slice()).unpack(root.path()).unwrap();
    root
}

fn inside(root: &TempDir, path: impl AsRef<Path>) -> PathBuf {
    root.path().join(path.as_ref().strip_prefix("/").unwrap())
}

#[test]
fn the_shell_runs_on_the_images_own_loader_and_libraries() {
    let recipe = Recipe::new(None).unwrap();
    let root = unpacked(&recipe);
    let libraries = inside(&root, &recipe.library_dir);
    assert!(ESSENTIAL.iter().all(|(soname, _)| libraries.join(soname).is_file()));

    let mut shell = Command::new(inside(&root, LOADER));
    shell.arg("--library-path").arg(libraries).arg(inside(&root, "/bin/sh")).args(["-c", "echo $((6 * 7))"]);
    assert_eq!(shell.output().unwrap().stdout, b"42\n");
}

#[test]
fn a_missing_essential_library_is_named_with_its_remedy() {
    let mut system = loader::system_libraries(&ESSENTIAL.map(|(soname, _)| soname)).unwrap();
    system.remove("libz.so.1");
    let error = Recipe::from_libraries(&system, None).unwrap_err();
    assert!(!error.is_cells_fault() && error.to_string().contains("libz.so.1") && error.fix().contains("zlib1g"));
}

#[tokio::test]
async fn python_comes_with_its_standard_library_alone_and_the_tag_follows_that() {
    let Some(lab) = Lab::new() else { return };
    let mut python = python::find(&lab.shell, &lab.cache, None, &quiet).await.unwrap();
    let stdlib = lab.path("lib/python3");
    python.stdlib = vec![stdlib.clone()];
    write(&stdlib.join("json/__init__.py"), "");
    let tag = || Recipe::new(Some(&python)).unwrap().tag();
    let first = tag();

    write(&stdlib.join("site-packages/torch/__init__.py"), "");
    write(&stdlib.join("json/__pycache__/__init__.pyc"), "");
    assert_eq!(tag(), first);
    write(&stdlib.join("json/__init__.py"), "changed");
    assert_ne!(tag(), first);

    let root = unpacked(&Recipe::new(Some(&python)).unwrap());
    assert_eq!(inside(&root, "/usr/local/bin/python").read_link().unwrap(), python.executable);
    assert!(inside(&root, &python.executable).is_file());
    assert!(inside(&root, stdlib.join("json/__pycache__/__init__.pyc")).is_file());
    assert!(!inside(&root, stdlib.join("site-packages")).exists());
}
