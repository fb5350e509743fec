//! What `gpuvet explain` and `gpuvet doctor` print.

use anstyle::Style;
use serde_json::{Value, json};

use super::{inline, json_text};
use crate::model::fault::FaultKind;
use crate::model::results::CheckResult;

const BOLD: Style = Style::new().bold();

pub struct Explanation {
    pub kind: FaultKind,
    pub meaning: &'static str,
    pub fix: &'static str,
    pub evidence: Option<Evidence>,
}

/// The line of a log that shows a fault.
pub struct Evidence {
    /// Its file's name, if the log is an archive.
    pub file: Option<String>,
    pub line: u64,
    pub text: String,
}

pub fn explanations(all: &[Explanation]) -> String {
    let quote = |Evidence { file, line, text }: &Evidence| {
        let file = file.as_ref().map(|name| format!(" of {}", inline(name))).unwrap_or_default();
        format!("  line {line}{file}: {}\n", inline(text))
    };
    let one = |(rank, it): (usize, &Explanation)| {
        let evidence = it.evidence.as_ref().map(quote).unwrap_or_default();
        format!(
            "{}{BOLD}{}{BOLD:#}: {}\n{evidence}  fix: {}\n",
            if rank > 0 { "\nor " } else { "" },
            it.kind,
            it.meaning,
            it.fix
        )
    };
    if all.is_empty() {
        "No known fault shows in this log.\n".to_owned()
    } else {
        all.iter().enumerate().map(one).collect()
    }
}

pub fn explanations_json(all: &[Explanation]) -> String {
    let one = |it: &Explanation| {
        let file = it.evidence.as_ref().map(|evidence| &evidence.file);
        let (line, text) = it.evidence.as_ref().map(|evidence| (evidence.line, &evidence.text)).unzip();
        json!({"kind": it.kind, "meaning": it.meaning, "fix": it.fix, "file": file, "line": line, "text": text})
    };
    json_text(&format!("{:#}\n", json!({"diagnoses": all.iter().map(one).collect::<Value>()})))
}

pub fn doctor(checks: &[CheckResult]) -> String {
    let one = |check: &CheckResult| {
        let fix = check.fix.as_ref().map(|fix| format!("      fix: {}\n", inline(fix))).unwrap_or_default();
        format!("{BOLD}{:<5}{BOLD:#} {}: {}\n{fix}", check.status, inline(check.id.as_str()), inline(&check.message))
    };
    checks.iter().map(one).collect()
}
