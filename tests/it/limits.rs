//! A matrix or a table that asks for too much is refused before it has taken much.

use crate::support::results::{passed, run_of};
use crate::support::service::installed;
use crate::support::{Workspace, needs};

const MOST_MB: u64 = 200;

#[test]
fn each_limit_refuses_within_bounded_memory() {
    needs!(installed("python3"));
    let grid = |axes: usize| {
        (0..axes).fold("image: ml\nmatrix:\n".to_owned(), |text, n| text + &format!("  a{n}: [0,1,2,3,4,5,6,7,8,9]\n"))
    };
    let levels: String = (1..10).map(|n| format!("x-{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9))).collect();
    let doubling = "{% set s = namespace(a='aa') %}{% for n in range(40) %}{% set s.a = s.a ~ s.a %}{% endfor %}";
    for (content, cause) in [
        ("# padding\n".repeat(110_000), "larger than 1 MiB"),
        ("[".repeat(500_000), "nested more than 32 deep"),
        (format!("x-0: &l0 a\n{levels}"), "aliases"),
        (format!("x-a: &a {}\nx-b: [{}]", "a".repeat(100_000), "*a,".repeat(200_000)), "aliases"),
        ("image: \"{{ 'a' * 99999999 }}\"".to_owned(), "steps"),
        (format!("image: \"{doubling}\""), "steps"),
        (grid(70), "more than 20000 cells"),
        (format!("{}runs_on: {}", grid(4), "a".repeat(100_000)), "more than 100 MiB"),
    ] {
        let workspace = Workspace::new();
        workspace.write("matrix.yaml", content);
        let (run, peak) = workspace.measured(&["plan", "matrix.yaml"]);
        assert!(run.exits(2).stderr.contains(cause), "{cause}");
        assert!(peak < MOST_MB, "{cause}: {peak} MB");
    }
}

/// Results of which no two share a value of `a`, `b` or the GPU.
fn diagonal(count: usize) -> Workspace {
    let cell = |n| passed(&format!("a={n},b={n}")).on(&format!("GPU {n}"));
    Workspace::with_runs(&[run_of("run", 1, (0..count).map(cell))])
}

#[test]
fn a_grid_with_too_many_places_is_refused_before_it_is_built() {
    needs!(installed("python3"));
    let workspace = diagonal(1000);
    for layout in [&["--rows", "a", "--columns", "b"][..], &["--rows", "b", "--columns", "gpu"]] {
        let (run, peak) = workspace.measured(&[&["report", "run"], layout].concat());
        assert!(run.exits(2).stderr.contains("1000 rows and 1000 columns has more than 50000 places"));
        assert!(peak < MOST_MB, "{peak} MB");
    }
}

#[test]
fn the_largest_grid_takes_modest_memory_in_every_format() {
    needs!(installed("python3"));
    let workspace = diagonal(223);
    for format in ["markdown", "html", "csv", "json"] {
        let (run, peak) = workspace.measured(&["report", "run", "--rows", "a", "--columns", "b", "--format", format]);
        run.exits(0);
        assert!(peak < MOST_MB, "{format}: {peak} MB");
    }
}

#[test]
fn the_default_layout_stays_small_when_results_have_little_in_common() {
    let own_variables = Workspace::with_runs(&[run_of("run", 1, (0..1100).map(|n| passed(&format!("v{n}=1"))))]);
    for workspace in [diagonal(1100), own_variables] {
        let printed = workspace.gpuvet(&["report", "run", "--format", "csv"]).exits(0).stdout;
        assert_eq!(printed.lines().count(), 1101);
        assert!(printed.len() < 1100 * 200, "{} bytes", printed.len());
    }
}
