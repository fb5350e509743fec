//! `explain` on logs as people hand them over.

use std::fs::File;
use std::io::{Cursor, Write};

use serde_json::{Value, json};

use crate::support::service::installed;
use crate::support::{Workspace, needs};

const FAULT: &str = "CUDA error: an illegal memory access was encountered";

/// The file, the line number and the text of the first diagnosis, which must be the same from standard input.
#[track_caller]
fn evidence(log: impl AsRef<[u8]>) -> Value {
    let workspace = Workspace::new();
    let path = workspace.write("log", log);
    let printed = workspace.gpuvet(&["explain", "log", "--format", "json"]).exits(0).stdout;
    let piped = workspace.command(&["explain", "--format", "json"]).stdin(File::open(path).unwrap()).output().unwrap();
    assert_eq!(workspace.finish(piped).exits(0).stdout, printed);
    let first = &serde_json::from_str::<Value>(&printed).unwrap()["diagnoses"][0];
    assert_eq!(first["kind"], "illegal-access");
    json!([first["file"], first["line"], first["text"]])
}

fn gz(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.add_directory("build", zip::write::SimpleFileOptions::default()).unwrap();
    for (name, bytes) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn noise() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..2000).map(|_| random.u8(..)).collect()
}

#[test]
fn colour_codes_hide_no_fault() {
    let log =
        "\x1b]0;unended title\nCUDA error: \x1b[1;31man illegal \x1b[4mmemory\x1b[0m access was encountered\x1b[K\n";
    assert_eq!(evidence(log), json!([null, 2, FAULT]));
}

#[test]
fn utf16_keeps_its_line_numbers_and_its_text() {
    // Each of the first two letters holds the byte of a line feed.
    let log = format!("\u{feff}上 Ċ\r\nЖурнал\r\né {FAULT} 🚀\r\n");
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let saved: Vec<_> = log.encode_utf16().flat_map(bytes).collect();
        assert_eq!(evidence(&saved), json!([null, 3, format!("é {FAULT} 🚀")]));
        assert_eq!(evidence(gz(saved))[1], 3);
    }
}

#[test]
fn the_error_is_quoted_and_not_the_progress_bar() {
    let bar = "\r 50%|█████     | 5/10 [00:01<00:01, 4.2it/s]".repeat(5000);
    assert_eq!(evidence(format!("{bar}\n{bar}\r{FAULT}{bar}\n")), json!([null, 2, FAULT]));
    for dots in [280, 1000, 65_510] {
        let found = evidence(format!("{}{FAULT} at step 7 {}", ".".repeat(dots), ". ".repeat(500)));
        let text = found[2].as_str().unwrap();
        assert!(text.contains(&format!("{FAULT} at step 7")) && text.len() < 310, "{text}");
    }
}

#[test]
fn every_file_of_an_archive_is_read_and_named() {
    let log = format!("starting\n{FAULT}\n");
    assert_eq!(evidence([gz("first\n"), gz(&log)].concat()), json!([null, 3, FAULT]));
    let zipped = zip(&[("1_setup.txt", b"a\nb\nc"), ("plot.png", &noise()), ("build/2_test.txt", log.as_bytes())]);
    assert_eq!(evidence(&zipped), json!(["build/2_test.txt", 2, FAULT]));
    assert_eq!(evidence(zip(&[("a.zip", &zip(&[("b.gz", &gz(&log))]))])), json!(["a.zip/b.gz", 2, FAULT]));

    let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(log.len() as u64);
    tar.append_data(&mut header, "run.log", log.as_bytes()).unwrap();
    assert_eq!(evidence(gz(tar.into_inner().unwrap())), json!(["run.log", 2, FAULT]));

    let workspace = Workspace::new();
    workspace.write("logs.zip", zipped);
    assert!(workspace.gpuvet(&["explain", "logs.zip"]).exits(0).stdout.contains("line 2 of build/2_test.txt: CUDA"));
}

#[test]
fn what_cannot_be_read_is_never_called_free_of_faults() {
    let text = "all is well\n".repeat(100);
    let (gzipped, zipped) = (gz(&text), zip(&[("a.txt", text.as_bytes())]));
    let workspace = Workspace::new();
    for whole in [&gzipped, &zipped] {
        workspace.write("log", whole);
        assert!(workspace.gpuvet(&["explain", "log"]).exits(0).stdout.starts_with("No known fault"));
    }
    let mut wrong_checksum = gzipped.clone();
    wrong_checksum[gzipped.len() - 8] ^= 1;
    for (bytes, cause) in [
        (gzipped[..gzipped.len() / 2].to_vec(), "damaged"),
        (wrong_checksum, "damaged"),
        (zipped[..zipped.len() / 2].to_vec(), "damaged"),
        (noise(), "not text"),
        (gz(noise()), "not text"),
        ([b"\x28\xb5\x2f\xfd", text.as_bytes()].concat(), "not text"),
        (zip(&[("a.txt", text.as_bytes()), ("b.xz", &noise())]), "b.xz is not text"),
        ((0..9).fold(gzipped.clone(), |inner, _| gz(inner)), "nested"),
    ] {
        workspace.write("log", bytes);
        let run = workspace.gpuvet(&["explain", "log"]).exits(2);
        assert!(run.stdout.is_empty() && run.stderr.contains(cause), "{cause}: {}", run.stderr);
    }
}

#[test]
fn a_quoted_line_holds_no_part_of_a_secret() {
    let token = format!("hf_{}", "aB3".repeat(12));
    for padding in [0, 230] {
        let found = evidence(format!("{FAULT} {} {token}", "x".repeat(padding)));
        assert!(found[2].as_str().unwrap().ends_with(" ***"), "{found}");
    }
}

#[test]
#[ignore = "it takes about a minute; .ci/full runs it"]
fn a_huge_line_in_an_archive_takes_little_memory() {
    needs!(installed("python3"));
    let workspace = Workspace::new();
    let peak = |megabytes| {
        workspace.write("log.gz", [gz("0".repeat(1 << 20)).repeat(megabytes), gz(format!(" {FAULT}"))].concat());
        let (run, peak) = workspace.measured(&["explain", "log.gz"]);
        assert!(run.exits(0).stdout.contains(FAULT));
        peak
    };
    let (short, long) = (peak(1), peak(20));
    assert!(long < 80 && long < short + 5, "{short} MB, then {long} MB");
}
