//! A cluster's faults are never the image's, and lose no result that they need not.

use serde_json::{Value, json};

use super::{PULL, QUICK, USER, assert_says, healthy};
use crate::support::cluster::Namespace;
use crate::support::programs::{CUDA_PATH, root};
use crate::support::service::eventually;

/// A command that waits until `open` is called.
const GATE: &str = "echo $TOKEN; until [ -e /.gpuvet/work/open ]; do sleep 0.1; done";

fn name(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap()
}

fn open(namespace: &Namespace, pod: &Value) {
    // It ends before the gate opens, since the container may end right after that.
    let script = "(sleep 1; until echo > /.gpuvet/work/open; do sleep 0.1; done) </dev/null >/dev/null 2>&1 &";
    namespace.kubectl(&format!("exec {} --container cell -- /bin/sh -c '{script}'", name(pod)));
}

fn gated(image: &str) -> String {
    format!("image: {image}\nkubernetes: {{{PULL}}}\nmatrix: {{n: [1]}}\ncommands: [{{name: a, run: '{GATE}'}}]")
}

#[test]
#[ignore = "it takes about a minute; .ci/full runs it"]
fn no_result_is_lost_to_a_deleted_pod_a_cut_connection_a_rotated_log_or_a_restart() {
    let Some(namespace) = Namespace::alone("restricted") else { return };
    let large: String = (0..200_000).map(|line| format!("line {line}\n")).collect();
    let (_, image) = namespace.image("ml:1", root().file("/large.txt", &large), &[CUDA_PATH, USER]);
    let matrix = format!(
        "
image: {}
matrix: {{kind: [deleted, large, failing]}}
secrets: [TOKEN]
kubernetes: {{{PULL}, labels: {{kueue.x-k8s.io/queue-name: tests}}}}
commands:
  - {{name: gate, run: '{GATE}'}}
  - {{name: large, where: {{kind: large}}, run: 'true', artifacts: [/large.txt]}}
  - {{name: failing, where: {{kind: failing}}, run: 'exit 7'}}
",
        image.name
    );
    let gpuvet = namespace.workspace.start(namespace.command(&matrix, &QUICK).env("TOKEN", "opensesame-4711"));
    let [deleted, rotated, failing] =
        ["deleted", "large", "failing"].map(|it| namespace.pod_of(&format!("kind={it}"), ""));
    assert_eq!(deleted["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "1");
    assert_eq!(
        namespace.kubectl("get jobs --selector kueue.x-k8s.io/queue-name=tests --output name").lines().count(),
        3
    );
    assert!(!namespace.kubectl("get jobs,pods,configmaps --output yaml").contains("opensesame"));

    namespace.kubectl(&format!("delete pod {} --wait=false", name(&deleted)));
    gpuvet.says("the pod was deleted");
    let second = namespace.pod_of("kind=deleted", name(&deleted));

    namespace.link.cut();
    open(&namespace, &rotated);
    open(&namespace, &failing);
    eventually("the log rotate", || namespace.relay_logs(&rotated).len() > 1);
    namespace.cluster.restart_api_server();
    namespace.link.mend();
    open(&namespace, &second);

    let run = gpuvet.finish().exits(1);
    assert_eq!(run.verdicts(), ["pass", "pass", "fail"], "{}", run.stdout);
    assert_eq!(run.stderr.matches("retrying").count(), 1, "{}", run.stderr);
    assert!(namespace.workspace.files("gpuvet-results/artifacts").values().any(|text| *text == large));
    eventually("all removed", || namespace.left().is_empty());
}

#[test]
#[ignore = "it takes about a minute; .ci/full runs it"]
fn a_pod_that_is_evicted_twice_is_an_error_with_the_clusters_reason() {
    let Some(namespace) = Namespace::new("restricted") else { return };
    let gpuvet = namespace.workspace.start(&mut namespace.command(&gated(&healthy(&namespace)), &QUICK));
    let mut last = String::new();
    for _ in 0..2 {
        last = name(&namespace.pod_of("n=1", &last)).to_owned();
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": last}});
        let file = namespace.workspace.write("eviction.json", eviction.to_string());
        let path = format!("/api/v1/namespaces/{}/pods/{last}/eviction", namespace.name);
        namespace.kubectl(&format!("create --raw {path} --filename {}", file.display()));
    }
    let run = gpuvet.finish().exits(3);
    assert!(
        run.cell(0).with_status("fail").is_empty() && run.stdout.contains("EvictionByEvictionAPI"),
        "{}",
        run.stdout
    );
}

#[test]
#[ignore = "it takes about a minute; .ci/full runs it"]
fn a_pod_waits_for_quota_and_one_that_cannot_pull_is_an_error() {
    let Some(namespace) = Namespace::new("restricted") else { return };
    let image = healthy(&namespace);
    namespace.kubectl("create quota gpus --hard requests.nvidia.com/gpu=0");
    eventually("the quota count", || namespace.kubectl("get quota").contains("0/0"));
    let matrix =
        format!("matrix: {{image: ['{image}', '{image}-absent']}}\nkubernetes: {{{PULL}}}\ncontainer: {{user: 1}}");
    let gpuvet = namespace.workspace.start(&mut namespace.command(&matrix, &QUICK));
    gpuvet.says("exceeded quota");
    namespace.kubectl("delete quota gpus");
    let run = gpuvet.finish().exits(3);
    assert_eq!(run.verdicts(), ["pass", "error"], "{}", run.stdout);
    assert_eq!(run.cell(1).findings(), ["error cell/image image-unavailable"]);
    assert_says(&run, 1, "cell/image", "not found");
}

#[test]
#[ignore = "it takes about a minute; .ci/full runs it"]
fn nothing_is_left_after_an_interrupt_and_the_cluster_clears_up_after_a_kill() {
    let Some(namespace) = Namespace::new("restricted") else { return };
    let matrix = gated(&healthy(&namespace));
    let gpuvet = namespace.workspace.start(&mut namespace.command(&matrix, &QUICK));
    namespace.pod_of("n=1", "");
    gpuvet.signal("INT");
    gpuvet.finish().exits(130);
    namespace.assert_nothing_left();

    let gpuvet =
        namespace.workspace.start(&mut namespace.command(&matrix, &[&QUICK[..], &["--stall-timeout", "10s"]].concat()));
    namespace.pod_of("n=1", "");
    gpuvet.signal("KILL");
    assert!(namespace.left().contains("pod/"));
    eventually("the cluster clear up", || namespace.left().is_empty());
}

#[test]
#[ignore = "it takes about a minute; .ci/full runs it"]
fn a_missing_permission_or_an_api_server_that_stays_away_is_an_error_that_says_so() {
    let Some(namespace) = Namespace::new("restricted") else { return };
    let matrix = gated(&healthy(&namespace));
    let gpuvet =
        namespace.workspace.start(&mut namespace.command(&matrix, &[&QUICK[..], &["--stall-timeout", "10s"]].concat()));
    namespace.pod_of("n=1", "");
    namespace.link.cut();
    let run = gpuvet.finish().exits(3);
    assert!(
        run.cell(0).with_status("fail").is_empty() && run.stdout.contains("Kubernetes would not"),
        "{}",
        run.stdout
    );

    namespace.link.mend();
    namespace.kubectl(r#"patch role gpuvet --type json --patch '[{"op": "remove", "path": "/rules/2"}]'"#);
    assert_says(&namespace.run(&matrix, &QUICK).exits(3), 0, "cell/engine", "cannot get resource \"pods/log\"");
}

#[test]
#[ignore = "it takes minutes"]
fn two_hundred_cells_are_vetted_with_two_watches_and_no_polling() {
    let Some(namespace) = Namespace::new("restricted") else { return };
    let matrix =
        format!("image: {}\nkubernetes: {{{PULL}}}\nmatrix: {{n: {:?}}}", healthy(&namespace), Vec::from_iter(0..200));
    let run = namespace.run(&matrix, &[&QUICK[..], &["--verbose"]].concat()).exits(0);
    assert_eq!(run.verdicts(), ["pass"; 200]);
    namespace.assert_nothing_left();
    let reads = run.stderr.lines().filter(|line| line.contains("method=GET") && !line.contains("/log?"));
    // The version, and a list of each of the two kinds.
    assert_eq!(reads.filter(|line| !line.contains("watch=1")).count(), 3);
    assert!(!run.stderr.contains("retrying") && run.stderr.matches("watch=1").count() < 30);
}
