//! Tells from uv's output whose fault a failure is. An unrecognised failure is never blamed on the cell.

use std::process::ExitStatus;

use crate::model::text::{printable, shorten};
use crate::provision::ProvisionError;
use crate::secrets::mask;

const DISK_FULL: [&str; 2] = ["No space left on device", "Disk quota exceeded"];
const REFUSED: [&str; 4] = ["401 Unauthorized", "403 Forbidden", "authentication credentials", "Missing credentials"];
const UNREACHABLE: [&str; 7] = [
    "Failed to fetch",
    "error sending request",
    "HTTP status",
    "network was disabled",
    "Network connectivity is disabled",
    "network timeout",
    "Failed to read `--find-links`",
];
const UNRESOLVABLE: [&str; 2] = ["No solution found", "Couldn't parse requirement"];
const REASON_CHARS: usize = 600;

/// The host's faults are looked for first, since uv reports some of them as a package that was not found.
pub fn explain(status: ExitStatus, output: &str) -> ProvisionError {
    let (report, log) = (report(output), printable(&mask(output)));
    let says = |signs: &[&str]| signs.iter().any(|sign| report.iter().any(|line| line.contains(sign)));
    let (hints, lines): (Vec<&str>, Vec<&str>) = report.iter().partition(|line| line.starts_with("hint:"));
    // A hint that names the host's fault says more than the resolver's reasoning does.
    let reason = |signs: &[&str]| {
        let hint = hints.iter().find(|hint| signs.iter().any(|sign| hint.contains(sign)));
        hint.map_or_else(|| sentence(&lines), |hint| sentence(&[hint.trim_start_matches("hint: ")]))
    };
    if says(&DISK_FULL) {
        ProvisionError::DiskFull { log }
    } else if says(&REFUSED) {
        ProvisionError::Refused { reason: reason(&REFUSED), log }
    } else if says(&UNREACHABLE) {
        ProvisionError::Unreachable { reason: reason(&UNREACHABLE), log }
    } else if says(&UNRESOLVABLE) {
        let without_wheels =
            |hint: &&str| Some(hint.strip_prefix("hint: Wheels are required for `")?.split('`').next()?.to_owned());
        let names = hints.iter().filter_map(without_wheels).collect::<Vec<_>>().join(", ");
        if names.is_empty() {
            let lines: Vec<_> = lines.into_iter().filter(|line| !line.starts_with("No solution found")).collect();
            ProvisionError::Unresolvable { reason: sentence(&lines), log }
        } else {
            ProvisionError::SourceOnly { names, log }
        }
    } else {
        let reason = if lines.is_empty() { format!("it ended with {status}") } else { sentence(&lines) };
        ProvisionError::Uv { reason, log }
    }
}

/// The lines of the error itself, without the marks that uv's releases draw before them.
fn report(log: &str) -> Vec<&str> {
    let lines = log.lines().map(str::trim).skip_while(|line| !line.starts_with("error:") && !line.starts_with('×'));
    let bare = lines.map(|line| {
        let marks = ["error:", "cause:", "Caused by:", "×", "├─▶", "╰─▶", "│"];
        marks.iter().find_map(|mark| line.strip_prefix(mark)).unwrap_or(line).trim()
    });
    bare.filter(|line| !line.is_empty()).collect()
}

fn sentence(lines: &[&str]) -> String {
    let mut text = String::new();
    for line in lines {
        if !text.is_empty() {
            text.push_str(if text.ends_with(['.', ':', ',']) { " " } else { "; " });
        }
        text.push_str(line);
    }
    shorten(&printable(&mask(&text)), REASON_CHARS)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn only_a_plain_lack_of_a_solution_is_the_cells_fault() {
        let none = "error: No solution found when resolving dependencies\n  cause: Because a was not found\n\n";
        for (log, cells_fault, said) in [
            (none.to_owned(), true, "do not resolve: Because a was not found"),
            (format!("warning: Failed to fetch, retrying\n{none}"), true, "do not resolve"),
            ("  × No solution found when resolving dependencies:\n  ╰─▶ Because b".to_owned(), true, ": Because b"),
            (format!("{none}hint: Packages were unavailable because the network was disabled."), false, "reached"),
            (format!("{none}hint: An index URL (x) returned a 403 Forbidden error."), false, "access: An index URL"),
            ("error: Failed to fetch: x\n  cause: No space left on device (os error 28)".to_owned(), false, "is full"),
            ("error: something new".to_owned(), false, "uv failed: something new"),
            (String::new(), false, "signal: 9"),
        ] {
            let error = explain(ExitStatus::from_raw(9), &log);
            assert_eq!((error.is_cells_fault(), error.log()), (cells_fault, log.as_str()));
            assert!(error.to_string().contains(said), "{error}");
        }
    }
}
