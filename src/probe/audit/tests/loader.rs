use std::os::unix::fs::symlink;
use std::process::Command;

use super::*;
use crate::model::protocol::Severity;
use crate::probe::audit::process::Process;

/// The folder that `libleaf.so` is taken from when `top` needs `mid`, which needs it.
fn winner(image: &Image, top: &str, mid: &str) -> String {
    image.library("app/libmid.so", "", &format!("lib/libleaf.so {mid}"));
    let path = image.library("app/libtop.so", "", &format!("app/libmid.so -Wl,-rpath,$ORIGIN {top}"));
    let system = image.system();
    let mut process = Process::start(&system, None, &[]);
    process.open_file(&path, Severity::Fail);
    process.loaded("libleaf.so").unwrap().elf.dir().file_name().unwrap().display().to_string()
}

#[test]
fn folders_are_searched_in_glibcs_order() {
    let mut image = Image::new();
    for dir in ["lib", "path", "rpath", "runpath"] {
        image.library(&format!("{dir}/libleaf.so"), "", "");
    }
    let (rpath, runpath) = (format!("{RPATH}${{ORIGIN}}/../rpath"), format!("{RUNPATH}$ORIGIN/../runpath"));
    assert_eq!(winner(&image, &runpath, ""), "lib", "RUNPATH is not inherited");
    assert_eq!(winner(&image, &rpath, &runpath), "runpath", "RUNPATH switches RPATH off");
    image.library_path = vec!["path"];
    assert_eq!(winner(&image, &rpath, ""), "rpath", "RPATH is inherited, and goes before the variable");
    assert_eq!(winner(&image, &rpath, &runpath), "path", "RUNPATH goes after the variable");
}

#[test]
fn fifos_and_link_loops_are_passed_over() {
    let mut image = with_torch();
    image.inputs.imports = vec!["odd".to_owned()];
    image.library_path = vec!["site/odd"];
    image.write("site/odd/__init__.py", "");
    symlink("libcudnn_adv.so.9", image.path("site/odd/libcudnn_adv.so.9")).unwrap();
    symlink("..", image.path("site/odd/again")).unwrap();
    image.remove("site/torch-2.5.1.dist-info/RECORD");
    let fifos = ["site/odd/libcudnn_graph.so.9", "site/torch-2.5.1.dist-info/RECORD"].map(|it| image.path(it));
    assert!(Command::new("mkfifo").args(fifos).status().unwrap().success());
    assert_eq!(image.findings(), CLEAN);
}

#[test]
fn a_truncated_library_is_named() {
    let image = with_torch();
    let file = std::fs::OpenOptions::new().write(true).open(image.path("site").join(CUDNN_WHEEL[2])).unwrap();
    file.set_len(1000).unwrap();
    assert_eq!(image.findings(), ["fail cudnn-missing link/torch"]);
    assert!(image.advice().contains("libcudnn_adv.so.9 cannot be loaded: it is cut short"));
}
