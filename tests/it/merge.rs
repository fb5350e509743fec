//! Which results stand when `gpuvet report` merges runs.

use serde_json::{Value, json};

use crate::support::Workspace;
use crate::support::results::{H100, Sample, T4, audited, failed, lost_gpu, not_run, passed, run_of};

/// The exit code, and `id GPU state caveats` for each result. Neither the order of the arguments nor merging in two
/// steps may change them.
#[track_caller]
fn merged(runs: &[Sample]) -> (i32, Vec<String>) {
    let workspace = Workspace::with_runs(runs);
    let report = |folders: &[&str]| {
        let run = workspace.gpuvet(&[&["report", "--format", "json"], folders].concat());
        let table: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
        let line = |cell: &Value| {
            let facts = [&cell["id"], &cell["host"]["gpu"], &cell["state"]].into_iter();
            facts.chain(cell["caveats"].as_array().unwrap()).filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
        };
        (run.code.unwrap(), table["cells"].as_array().unwrap().iter().map(line).collect::<Vec<_>>())
    };
    let mut folders: Vec<_> = runs.iter().map(|run| run.0["run"]["id"].as_str().unwrap()).collect();
    let at_once = report(&folders);
    report(&[&["--out", "step"], &folders[..folders.len() - 1]].concat());
    assert_eq!(report(&["step", folders[folders.len() - 1]]), at_once, "in two steps");
    folders.reverse();
    assert_eq!(report(&[folders.as_slice(), &folders].concat()), at_once, "reversed and repeated");
    at_once
}

#[track_caller]
fn assert_merged(runs: &[Sample], code: i32, lines: &[&str]) {
    let (actual_code, actual) = merged(runs);
    assert_eq!((actual_code, actual.iter().map(String::as_str).collect::<Vec<_>>()), (code, lines.to_vec()));
}

fn two_days(first: Sample, second: Sample) -> [Sample; 2] {
    [run_of("a", 1, [first]), run_of("b", 2, [second])]
}

#[test]
fn another_gpu_driver_or_platform_is_another_result() {
    for (pointer, value) in [("/host/gpu", "Tesla V100"), ("/host/driver", "580.1"), ("/host/platform", "linux/arm64")]
    {
        let (code, lines) = merged(&two_days(failed("v=1"), passed("v=1").set(pointer, value)));
        assert_eq!((code, lines.len()), (1, 2), "{pointer}");
    }
}

#[test]
fn a_later_run_supersedes_and_a_failure_of_the_same_image_stays_marked() {
    assert_merged(&two_days(passed("v=1"), failed("v=1")), 1, &["v=1 Tesla T4 failed"]);
    let flaky = [run_of("a", 1, [failed("v=1")]), run_of("b", 2, [passed("v=1")]), run_of("c", 3, [passed("v=1")])];
    assert_merged(&flaky, 0, &["v=1 Tesla T4 passed failed earlier"]);
    let rebuilt = passed("v=1").set("/image/id", "sha256:bbbb");
    assert_merged(&two_days(failed("v=1"), rebuilt), 0, &["v=1 Tesla T4 passed"]);
}

#[test]
fn an_audit_replaces_no_gpu_result_and_does_not_cover_for_a_lost_gpu() {
    assert_merged(&two_days(failed("v=1"), audited("v=1")), 1, &["v=1 Tesla T4 failed", "v=1 audited"]);
    let beside_a_gpu = passed("v=1").keep("audit/").set("/verdict", "audited");
    assert_merged(&two_days(failed("v=1"), beside_a_gpu), 1, &["v=1 Tesla T4 failed"]);
    let same_machine = two_days(lost_gpu("v=1"), audited("v=1")).map(|run| run.set("/run/machine", "m"));
    assert_merged(&same_machine, 3, &["v=1 host-error", "v=1 audited"]);
}

#[test]
fn a_partial_run_replaces_nothing_and_hides_no_failure_of_its_own() {
    for flag in ["/run/checks", "/run/skip"] {
        let partial = |[first, second]: [Sample; 2]| [first, second.set(flag, json!(["gemm"]))];
        assert_merged(&partial(two_days(failed("v=1"), passed("v=1"))), 1, &["v=1 Tesla T4 failed"]);
        let both = ["v=1 Tesla T4 failed", "v=1 Tesla T4 passed"];
        assert_merged(&partial(two_days(passed("v=1"), failed("v=1"))), 1, &both);
    }
    assert_merged(&two_days(failed("v=1"), passed("v=1").keep("gemm")), 1, &["v=1 Tesla T4 failed"]);
    let cut_off = || passed("v=1").check("cell/probe", "error", "unknown", "the run was stopped");
    assert_merged(&two_days(failed("v=1"), cut_off()), 1, &["v=1 Tesla T4 failed"]);
    assert_merged(&two_days(passed("v=1"), cut_off()), 0, &["v=1 Tesla T4 passed"]);
    assert_merged(&two_days(cut_off(), passed("v=1")), 0, &["v=1 Tesla T4 passed"]);
}

#[test]
fn an_old_images_pass_does_not_answer_for_a_new_image() {
    let cut_off = passed("v=1").set("/image/id", "sha256:bbbb").check("cell/probe", "error", "unknown", "stopped");
    assert_eq!(merged(&two_days(passed("v=1"), cut_off)).0, 3);
    let killed = |cell| [run_of("a", 1, [passed("v=1")]), run_of("b", 2, [passed("v=2"), cell])];
    assert_eq!(merged(&killed(not_run("v=1"))).0, 0);
    assert_eq!(merged(&killed(not_run("v=1").set("/image/reference", "ml:rc2"))).0, 3);
}

#[test]
fn a_runner_that_lost_its_gpu_is_cleared_only_by_that_runner() {
    let runs = two_days(lost_gpu("v=1"), passed("v=1"));
    assert_merged(&runs, 3, &["v=1 Tesla T4 passed", "v=1 host-error"]);
    assert_merged(&runs.map(|run| run.set("/run/machine", "m")), 0, &["v=1 Tesla T4 passed"]);
}

#[test]
fn only_a_result_for_the_same_reference_packages_and_settings_supersedes() {
    let with_hash = |cell: Sample| cell.set("/settings", "aa").set("/packages", json!({"cudnn": "9.5"}));
    let runs = || two_days(with_hash(failed("v=1")), with_hash(passed("v=1").set("/image/id", "sha256:bbbb")));
    assert_eq!(merged(&runs()).0, 0);
    for (pointer, value) in [
        ("/cells/0/image/reference", json!("ml:rc2")),
        ("/cells/0/packages", json!({"cudnn": "9.6"})),
        ("/cells/0/settings", json!("bb")),
        ("/run/flags", json!(["--expect", "cudnn=none"])),
    ] {
        let [first, second] = runs();
        assert_merged(&[first, second.set(pointer, value)], 1, &["v=1 Tesla T4 failed", "v=1 Tesla T4 passed"]);
    }
}

#[test]
fn results_with_no_hash_of_their_settings_are_told_apart_by_what_they_record() {
    let runs = || two_days(failed("v=1"), passed("v=1"));
    let [first, second] = runs();
    assert_eq!(merged(&[first, second.set("/run/matrix", "serve/release.yaml")]).0, 1);
    assert_eq!(merged(&runs().map(|run| run.set("/run/flags", json!(["--var", "mode=..."])))).0, 1);
}

#[test]
fn one_images_pass_does_not_make_anothers_audit_a_pass() {
    let workspace = Workspace::with_runs(&two_days(audited("v=1").set("/image/reference", "other"), passed("v=1")));
    assert!(workspace.gpuvet(&["report", ".", "--out", "all"]).stdout.starts_with("audited"));
}

/// Seeded runs of three images that share a cell id. The last word on one of them is a failure.
#[test]
fn no_order_of_merging_turns_an_images_failure_into_exit_0() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let failure_day = random.u32(1..=4);
        let mut runs = vec![run_of("r0", failure_day, [failed("v=1").set("/settings", "aa")])];
        for number in 1..=random.u32(1..=4) {
            let (day, cell) = (random.u32(1..=4), random.choice([passed, passed, audited, lost_gpu, not_run]).unwrap());
            let cell = cell("v=1").set("/settings", "aa").set("/image/id", random.choice(["a", "b"]).unwrap());
            let cell = match random.u32(if day <= failure_day { 0..3 } else { 1..3 }) {
                0 => cell,
                1 => cell.set("/image/reference", "serve:rc1"),
                _ => cell.set("/settings", "bb"),
            };
            runs.push(
                run_of(&format!("r{number}"), day, [cell]).set("/run/machine", random.choice(["m", "n"]).unwrap()),
            );
        }
        random.shuffle(&mut runs);
        let workspace = Workspace::with_runs(&runs);
        let names: Vec<_> = runs.iter().map(|run| run.0["run"]["id"].as_str().unwrap()).collect();
        let (first, second) = names.split_at(random.usize(1..names.len()));
        workspace.gpuvet(&[&["report", "--out", "step"], first].concat());
        for folders in [names.clone(), [second, &["step"]].concat(), vec!["."]] {
            workspace.gpuvet(&[&["report"], &folders[..]].concat()).exits(1);
        }
    }
}

/// Shard `index` of a plan that has `v=1` in the first and `v=2` in the second.
fn shard(name: &str, index: u32, gpu: &str) -> Sample {
    let planned = |v: u32| json!({"id": format!("v={v}"), "vars": {"v": v.to_string()}, "image": "ml:rc1", "shard": v});
    let run = run_of(name, 5, [passed(&format!("v={index}")).on(gpu)]);
    run.set("/run/shard", json!({"index": index, "count": 2, "plan": "p"}))
        .set("/plans", json!({"p": [planned(1), planned(2)]}))
}

#[test]
fn a_lost_shard_is_missing_even_where_another_gpu_has_its_cells() {
    assert_merged(&[shard("a", 1, T4), shard("b", 2, H100)], 0, &["v=1 Tesla T4 passed", "v=2 NVIDIA H100 passed"]);
    let (code, lines) = merged(&[shard("a", 1, T4), shard("b", 2, T4), shard("c", 1, H100)]);
    assert_eq!((code, lines[2].as_str()), (3, "v=2 NVIDIA H100 missing"));
    let stale = run_of("old", 1, [passed("v=2").set("/image/reference", "ml:rc0")]);
    assert_eq!(merged(&[stale, shard("a", 1, T4)]).0, 3);
}
