//! The compiling ahead, on packages that only bear the frameworks' names.

use std::fs;
use std::process::Command;

use super::COMPILE_AHEAD;

const FILES: [(&str, &str); 7] = [
    ("torch/__init__.py", "from . import core"),
    ("torch/core.py", ""),
    ("torch/dynamo.py", "try:\n    import algebra as a, os\nexcept ImportError: pass"),
    ("torchvision/__init__.py", "import torch\nfrom .ops import (\n    nms,\n)"),
    ("torchvision/late.py", ""),
    ("torchvision/ops/__init__.py", ""),
    ("torchvision/ops/nms.py", "from torch.dynamo import a\ndef load():\n    from .. import late\nload()"),
];

/// Imports torchvision, with `before` run first, and `between` when the files have been read. Prints the files
/// that this process compiled for it, and `algebra.ANSWER`; or the error.
fn import(algebra: &str, before: &str, between: &str) -> String {
    let site = tempfile::tempdir().unwrap();
    for (name, source) in FILES.into_iter().chain([("algebra.py", algebra)]) {
        let path = site.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, source)).unwrap();
    }
    let script = format!(
        r#"
import compileall, glob, os, sys
{before}
exec(sys.argv[1], {{"__name__": "__main__"}})
import torch
os.wait()
{between}
compiled = []
sys.addaudithook(lambda event, given: event == "compile" and compiled.append(os.path.basename(given[1])))
try:
    import torchvision, algebra
    print(compiled, algebra.ANSWER)
except SyntaxError as error:
    print(os.path.basename(error.filename), error.lineno)
"#
    );
    let output =
        Command::new("python3").args(["-B", "-c", &script, COMPILE_AHEAD]).current_dir(&site).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn only_what_could_not_be_foreseen_is_compiled_on_import() {
    assert_eq!(import("ANSWER = 1", "", ""), "['late.py'] 1\n");
}

#[test]
fn a_file_that_has_changed_since_is_compiled_afresh() {
    assert_eq!(
        import("ANSWER = 1", "", "open('algebra.py', 'w').write('ANSWER = 2')"),
        "['algebra.py', 'late.py'] 2\n"
    );
}

#[test]
fn the_loader_still_takes_keywords() {
    assert_eq!(import("ANSWER = 1", "", "torch.__loader__.source_to_code(data='', path='a')"), "['late.py'] 1\n");
}

#[test]
fn a_file_that_does_not_compile_fails_its_import() {
    assert_eq!(import("\n(", "", ""), "algebra.py 2\n");
}

#[test]
fn current_bytecode_is_left_to_python_and_stale_bytecode_is_not() {
    let compile = "compileall.compile_dir('.', quiet=1)";
    assert_eq!(import("ANSWER = 1", compile, ""), "[] 1\n");
    let reset_times = format!("{compile}; [os.utime(it, (1, 1)) for it in glob.glob('**/*.py', recursive=True)]");
    assert_eq!(import("ANSWER = 1", &reset_times, ""), "['late.py'] 1\n");
}

/// Whatever ran in an image's build leaves bytecode for the modules that it imported, and for no others.
#[test]
fn bytecode_for_any_one_file_hides_none_of_the_others() {
    for (name, _) in FILES.into_iter().filter(|(name, _)| !name.ends_with("late.py")) {
        let compile = format!("compileall.compile_file('{name}', quiet=1)");
        assert_eq!(import("ANSWER = 1", &compile, ""), "['late.py'] 1\n", "{name}");
    }
}
