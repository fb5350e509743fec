//! A results folder that the first release wrote, which every later one must open whole.

use serde_json::Value;

use crate::support::Workspace;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

#[track_caller]
fn assert_holds(now: &Value, stored: &Value, path: &str) {
    match (now, stored) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(key, field)| assert_holds(&now[key], field, &format!("{path}/{key}")));
        }
        (Value::Array(all), Value::Array(items)) if all.len() == items.len() => {
            all.iter().zip(items).for_each(|(now, item)| assert_holds(now, item, &format!("{path}/*")));
        }
        _ => assert_eq!(now, stored, "{path}"),
    }
}

#[test]
fn every_field_report_and_log_survives_being_read_and_written_again() {
    let workspace = Workspace::new();
    workspace.gpuvet(&["report", FOLDER, "--out", "again"]).exits(1);
    for (path, stored) in workspace.files(FOLDER) {
        let name = path.strip_prefix(FOLDER).unwrap().to_str().unwrap();
        let now = workspace.read(&format!("again/{name}"));
        match path.extension().unwrap().to_str().unwrap() {
            "json" => assert_holds(&now.parse().unwrap(), &stored.parse().unwrap(), name),
            "html" => assert_eq!(now.matches("case=").count(), stored.matches("case=").count()),
            _ => assert_eq!(now, stored, "{name}"),
        }
    }
    assert!(workspace.gpuvet(&["diff", FOLDER, "again", "--strict"]).stdout.contains("0 regressions"));
}

#[test]
fn its_files_are_known_as_gpuvets_own() {
    let workspace = Workspace::new();
    for (path, stored) in workspace.files(FOLDER) {
        workspace.write(&format!("copy/{}", path.strip_prefix(FOLDER).unwrap().display()), stored);
    }
    workspace.gpuvet(&["check", "gpuvet-test:absent", "--out", "copy"]).exits(3);
    assert_eq!(workspace.files("copy/cells").len(), 2);
}
