//! `gpuvet report`: the table in each format, and folders that are damaged or were left by a killed run.

use std::fs;

use serde_json::{Value, json};

use crate::support::Workspace;
use crate::support::image::Root;
use crate::support::results::{H100, HOSTILE, Sample, audited, failed, hostile, lost_gpu, not_run, passed, run_of};
use crate::support::{STAND_IN_CHECKS, engine, needs};

fn report(cells: impl IntoIterator<Item = Sample>, flags: &[&str]) -> String {
    Workspace::with_runs(&[run_of("a", 1, cells)]).gpuvet(&[&["report", "a"], flags].concat()).stdout
}

/// The lines of the first Markdown table, without its rule.
fn grid(markdown: &str) -> Vec<&str> {
    markdown.split("\n\n").nth(1).unwrap().lines().filter(|line| !line.starts_with("|---")).collect()
}

fn square() -> [Sample; 5] {
    ["cuda=12.10,os=u24", "cuda=12.9,os=u24", "cuda=12.10,os=u22", "cuda=12.9,os=u22", "cuda=9,os=u22"]
        .map(|id| if id.starts_with("cuda=12.10") { failed(id) } else { passed(id) })
}

#[test]
fn the_default_grid_is_in_version_order_and_gives_each_cause_once() {
    let markdown = report(square(), &[]);
    let expected = [
        "| cuda | os u22 | os u24 |",
        "| 9 | ✅ passed | ➖ not tested |",
        "| 12.9 | ✅ passed | ✅ passed |",
        "| 12.10 | ❌ failed <sup>1</sup> | ❌ failed <sup>1</sup> |",
    ];
    assert_eq!(grid(&markdown), expected);
    assert_eq!(markdown.matches("3 elements are wrong").count(), 1);
    let evidence =
        "| cublas 12.6.4, cudnn 9.5.1 | ml:rc1 sha256:aaaaaaaaaaaa | linux/amd64 | Tesla T4 | 535.1 | 2026-01-01 |";
    assert_eq!(markdown.matches(evidence).count(), 5);
}

#[test]
fn a_pivot_that_folds_results_together_counts_each_outcome() {
    let markdown = report(square(), &["--rows", "os", "--columns", "driver"]);
    assert_eq!(grid(&markdown)[..2], ["| os | driver 535.1 |", "| u22 | ❌ 1 failed <sup>1</sup><br>✅ 2 passed |"]);
    assert_eq!(grid(&report(square(), &["--rows", "os"]))[0], "| os | cuda 9 | cuda 12.9 | cuda 12.10 |");

    let workspace = Workspace::with_runs(&[run_of("a", 1, square())]);
    let unknown = workspace.gpuvet(&["report", "a", "--rows", "cudnn"]).exits(2);
    assert!(unknown.stderr.contains("they have cuda, os, platform, gpu, driver"), "{}", unknown.stderr);
    workspace.gpuvet(&["report", "a", "--rows", "os", "--columns", "os"]).exits(2);
}

#[test]
fn gpus_are_the_default_columns_and_a_variable_may_share_their_name() {
    let cells = [passed("gpu=small"), failed("gpu=big").on(H100)];
    let markdown = report(cells.clone(), &[]);
    assert_eq!(grid(&markdown)[0], "| gpu | NVIDIA H100, driver 535.1 | Tesla T4, driver 535.1 |");
    assert_eq!(grid(&report(cells, &["--columns", "host.gpu"]))[0], "| gpu | NVIDIA H100 | Tesla T4 |");
}

#[test]
fn no_outcome_reads_like_another() {
    let only = |id: &str, check: &str| {
        passed(id)
            .set("/checks", json!([{"id": check, "status": "pass", "seconds": 0, "message": "", "error_ratio": 0.1}]))
    };
    let known = |cell: Sample| cell.check("audit/arch/sm_120", "known-failure", "no-kernel-for-arch", "no code");
    let blocked =
        json!({"id": "gemm/init", "status": "skip", "seconds": 0, "message": "blocked", "blocked_by": "audit/link"});
    let mut predicted = audited("v=5").check("audit/link", "fail", "library-missing", "no libcublas");
    predicted.0["checks"].as_array_mut().unwrap().push(blocked.clone());
    let mut failed_too = blocked;
    failed_too["message"] = json!("blocked by audit/link: cublasCreate failed");
    let mut confirmed = audited("v=14").check("audit/link", "fail", "library-missing", "no libcublas");
    confirmed.0["checks"].as_array_mut().unwrap().push(failed_too);
    let rows = [
        (passed("v=1"), "passed"),
        (audited("v=2"), "audited"),
        (known(passed("v=3")), "known failure"),
        (known(audited("v=4")), "known failure (audit only)"),
        (predicted, "failed (predicted by the audit)"),
        (lost_gpu("v=6"), "host error"),
        (not_run("v=7"), "missing"),
        (passed("v=8").check("audit/clash", "warn", "cuda-lib-conflict", "two"), "passed (warnings)"),
        (passed("v=9").check("libs/fft", "skip", "unknown", "skipped by `libs`"), "passed (checks left out)"),
        (only("v=10", "nvrtc/kernel"), "passed (no GEMM or convolution)"),
        (only("v=11", "command/convert"), "passed (no GEMM or convolution)"),
        (only("v=12", "torch/matmul/f16"), "passed"),
        (only("v=13", "jax/conv/f16/forward"), "passed"),
        (confirmed, "failed"),
    ];
    let cells = || rows.iter().map(|(cell, _)| cell.clone());
    let csv = report(cells(), &["--format", "csv", "--rows", "v", "--columns", "platform"]);
    let outcomes: Vec<_> = csv.lines().skip(1).map(|line| line.split(',').nth(1).unwrap()).collect();
    assert_eq!(outcomes, rows.each_ref().map(|(_, outcome)| *outcome));
    let table: Value = serde_json::from_str(&report(cells(), &["--format", "json"])).unwrap();
    assert!(!table["causes"].to_string().contains("gemm/init"), "a blocked check is no cause");
}

#[test]
fn text_stays_text_in_every_format() {
    let workspace = Workspace::with_runs(&[run_of("a", 1, [hostile()]).set("/name", HOSTILE)]);
    let print = |format| workspace.gpuvet(&["report", "a", "--format", format]).exits(1).stdout;
    let [markdown, csv, json, html, github] = ["markdown", "csv", "json", "html", "github"].map(print);
    for text in [&markdown, &csv, &json, &html, &github] {
        assert!(!text.contains(['\x1b', '\r', '\u{202e}']), "{text}");
        assert!(!text.lines().any(|line| line.trim_start().starts_with("::error::")), "{text}");
    }
    assert!([&markdown, &csv, &json, &github].iter().all(|text| !text.contains("##[")));
    assert!(!markdown.contains("<img") && !markdown.contains("[a](b)") && !html.contains("<img"));
    assert!(grid(&markdown).iter().all(|line| line.replace("\\|", "").matches('|').count() == 4), "{markdown}");
    for record in csv::ReaderBuilder::new().has_headers(false).from_reader(csv.as_bytes()).records() {
        assert!(record.unwrap().iter().all(|field| !field.starts_with('=')), "{csv}");
    }
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["cells"][0]["id"], HOSTILE);
    let (properties, message) = github.strip_prefix("::error ").unwrap().split_once("::").unwrap();
    assert_eq!((properties.split(',').count(), message.lines().count()), (3, 1));
    assert!(message.contains("%250A"));
    roxmltree::Document::parse(&print("junit")).unwrap();
}

#[test]
fn a_large_failure_stays_within_githubs_limits() {
    let cell = |n| {
        let cell = passed(&format!("v={n}{}", "é".repeat(200))).check("import/a", "warn", "unknown", &format!("w{n}"));
        cell.check("version/cuda", "fail", "version-mismatch", &format!("{n}{}", "𝒙".repeat(1500)))
    };
    let workspace = Workspace::with_runs(&[run_of("a", 1, (0..400).map(cell))]);
    let mut command = workspace.command(&["report", "a", "--format", "github"]);
    command.env("GITHUB_STEP_SUMMARY", workspace.path("summary")).env("GITHUB_OUTPUT", workspace.path("output"));
    let annotations = workspace.finish(command.output().unwrap()).exits(1).stdout;
    for level in ["::error ", "::warning "] {
        assert_eq!(annotations.lines().filter(|line| line.starts_with(level)).count(), 9);
    }
    assert!(annotations.lines().all(|line| line.encode_utf16().count() < 4096) && annotations.contains("392 more"));
    let summary = fs::read_to_string(workspace.path("summary")).unwrap();
    assert!(summary.len() < 1 << 20 && summary.contains("400 failed") && summary.contains("cut short"));
    assert_eq!(fs::read_to_string(workspace.path("output")).unwrap(), "verdict=fail\n");
}

#[test]
fn inject_rewrites_between_the_markers_and_nothing_without_them() {
    let workspace = Workspace::with_runs(&[run_of("a", 1, [passed("v=<!-- gpuvet:end -->")])]);
    let readme = workspace.write("README.md", "above\n<!-- gpuvet:start -->\nold\n<!-- gpuvet:end -->\nbelow\n");
    let table = workspace.gpuvet(&["report", "a"]).exits(0).stdout;
    for _ in 0..2 {
        workspace.gpuvet(&["report", "a", "--inject", "README.md"]).exits(0);
        let expected = format!("above\n<!-- gpuvet:start -->\n\n{table}\n<!-- gpuvet:end -->\nbelow\n");
        assert_eq!(fs::read_to_string(&readme).unwrap(), expected);
    }
    workspace.write("README.md", "no markers");
    assert!(workspace.gpuvet(&["report", "a", "--inject", "README.md"]).exits(2).stderr.contains("gpuvet:start"));
    assert_eq!(fs::read_to_string(&readme).unwrap(), "no markers");
}

#[test]
fn a_damaged_or_newer_file_is_refused_by_name() {
    let good = run_of("good", 1, [passed("v=1")]);
    let workspace = Workspace::with_runs(std::slice::from_ref(&good));
    for (content, complaint) in [
        (good.0.to_string()[..200].to_owned(), "is damaged"),
        (String::new(), "is damaged"),
        (r#"{"format": 2, "cells": {}}"#.to_owned(), "use a newer gpuvet"),
        (good.clone().set("/format", 2).0.to_string(), "use a newer gpuvet"),
        (good.clone().set("/cells", json!([])).0.to_string(), "no cells"),
        (good.clone().set("/run/started", "today").0.to_string(), "not a time"),
        (run_of("bad", 1, [failed("v=1").set("/verdict", "pass")]).0.to_string(), "do not agree"),
    ] {
        workspace.write("bad/results.json", content);
        for arguments in [&["report", "good", "bad"][..], &["report", "."], &["diff", "good", "bad"]] {
            let run = workspace.gpuvet(arguments).exits(2);
            assert!(run.stderr.contains("bad/results.json") && run.stderr.contains(complaint), "{}", run.stderr);
        }
    }
    workspace.write("empty/notes.txt", "");
    assert!(workspace.gpuvet(&["report", "empty"]).exits(2).stderr.contains("not a results folder"));
    assert!(workspace.gpuvet(&["report", "absent"]).exits(2).stderr.contains("cannot read absent"));
}

#[test]
fn a_killed_runs_folder_is_read_from_its_own_cell_files() {
    needs!(engine());
    let (workspace, image) = (Workspace::new(), Root::glibc().stand_ins().import(&[]));
    let matrix = format!("image: {image}\ngpus: inherit\nskip: [conv]\nvars: {{token: none}}\nmatrix: {{v: [1, 2]}}");
    let mut results = workspace.run(&matrix, &["--checks", STAND_IN_CHECKS, "--var", "token=s3cret"]).exits(0).results;
    let read = |name: &str| fs::read_to_string(workspace.path("gpuvet-results").join(name)).unwrap();
    let (table, page) = (read("table.md"), read("report.html"));
    assert!(page.contains("gpuvet run matrix.yaml --only 'v=2' --var 'token=...' --checks version"));
    assert!(!(read("results.json") + &page).contains("s3cret"));

    // As it is before the first rewrite.
    let stale = |results: &Value, id| not_run(id).set("/run", results["run"]["id"].clone()).0;
    results["cells"] = json!([stale(&results, "v=1"), stale(&results, "v=2")]);
    let report = |results: &Value, flags: &[&str]| {
        workspace.write("gpuvet-results/results.json", results.to_string());
        workspace.command(&[&["report", "gpuvet-results"], flags].concat()).output().unwrap()
    };
    let mut next_run = results.clone();
    next_run["run"]["id"] = "next".into();
    next_run["cells"][0] = stale(&next_run, "v=1");
    assert_eq!(report(&next_run, &[]).status.code(), Some(3), "an earlier run's cell does not count");

    fs::remove_file(workspace.path("gpuvet-results/table.md")).unwrap();
    workspace.finish(report(&results, &["--out", "gpuvet-results"])).exits(0);
    assert_eq!([read("table.md"), read("report.html")], [table, page]);
    let logs =
        fs::read_dir(workspace.path("gpuvet-results/cells")).unwrap().map(|it| fs::read_to_string(it.unwrap().path()));
    assert_eq!(logs.filter(|log| log.as_ref().unwrap().contains("\npass gemm/f32/odd")).count(), 2);
}

#[test]
fn only_a_shared_cause_folds_checks_together() {
    let causes = |checks: &[(&str, &str, &str)]| {
        let cell = |id| checks.iter().fold(passed(id), |cell, (id, kind, text)| cell.check(id, "fail", kind, text));
        let table: Value = serde_json::from_str(&report([cell("v=1"), cell("v=2")], &["--format", "json"])).unwrap();
        table["causes"].as_array().unwrap().len()
    };
    for (first, second, kind, messages, expected) in [
        ("command/a", "command/b", "unknown", ["it exited with 1, not 0"; 2], 2),
        ("command/a", "command/b", "timeout", ["no answer in 5 s"; 2], 2),
        ("import/a", "import/b", "crash", ["the process died with SIGSEGV"; 2], 2),
        ("torch/lstm", "torch/numpy", "unknown", ["one error", "another"], 2),
        ("libs/cufft", "libs/curand", "wrong-results", ["1 is wrong", "2 are wrong"], 2),
        ("import/a", "import/b", "unknown", ["No module named 'numpy'"; 2], 1),
        ("command/a", "command/b", "library-missing", ["it exited with 127: no libz.so.1"; 2], 1),
        ("gemm/a", "gemm/b", "wrong-results", ["1 is wrong", "2 are wrong"], 1),
    ] {
        assert_eq!(causes(&[(first, kind, messages[0]), (second, kind, messages[1])]), expected, "{first} {kind}");
    }
}

#[test]
fn each_failing_command_is_shown_with_its_own_output() {
    needs!(engine());
    let image = Root::glibc().stand_ins().program("/bin/sh").import(&[]);
    let names = ["a", "b", "c", "d"];
    let commands = names.map(|name| format!("{{name: {name}, run: 'echo trouble in {name}; exit 1'}}")).join(", ");
    let workspace = Workspace::new();
    let run =
        workspace.run(&format!("image: {image}\ngpus: inherit\ncommands: [{commands}]"), &["--checks", "command"]);
    let (terminal, table) = (run.exits(1).stdout, workspace.read("gpuvet-results/table.md"));
    for name in names {
        assert!(terminal.contains(&format!("| trouble in {name}")), "{terminal}");
        assert!(table.contains(&format!("command/{name}")), "{table}");
    }
}
