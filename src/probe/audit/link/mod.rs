//! Whether the files in each consumer's process fit together. A fault that several consumers meet is reported once.

mod cudnn;
mod missing;
mod numpy;
mod symbols;

use std::cmp::Reverse;
use std::collections::HashMap;

use super::consumers::Consumer;
use super::installed::Installed;
use super::read::elf::Elf;
use super::{Check, id, library, listed};
use crate::model::audit::LibraryCopy;
use crate::model::check_id::CheckId;
use crate::model::fault::FaultKind;
use crate::model::library::Library;
use crate::model::protocol::{Finding, Outcome, Severity, Skip};

struct Fault {
    /// The file or name at fault, which identifies the same fault in another consumer.
    subject: String,
    finding: Finding,
}

impl Fault {
    fn in_file(elf: &Elf, severity: Severity, kind: FaultKind, message: String, fix: Option<String>) -> Self {
        Self { subject: elf.path.display().to_string(), finding: Finding { severity, kind, message, fix } }
    }
}

pub fn checks(consumers: &[Consumer], installed: &Installed, copies: &[LibraryCopy]) -> Vec<Check> {
    let mut reported: HashMap<(FaultKind, String), (Severity, CheckId)> = HashMap::new();
    let mut checks = Vec::new();
    for consumer in consumers {
        let mut faults = missing::faults(consumer, installed, copies);
        faults.extend(cudnn::faults(consumer, installed));
        faults.extend(symbols::faults(consumer, installed));
        faults.extend(numpy::fault(consumer, installed));
        faults.sort_by_key(|fault| Reverse(fault.finding.severity));

        let earlier = |fault: &Fault| {
            let (severity, id) = reported.get(&(fault.finding.kind, fault.subject.clone()))?;
            (*severity >= fault.finding.severity).then(|| id.clone())
        };
        // A warning that was reported elsewhere blocks nothing.
        let blocker = faults.iter().filter(|fault| fault.finding.severity >= consumer.severity).find_map(earlier);
        faults.retain(|fault| earlier(fault).is_none());

        let own_id = id(format_args!("link/{}", consumer.name));
        if faults.is_empty() {
            let outcome = blocker.map_or_else(|| worked(consumer, installed), |id| Outcome::Skipped(Skip::Blocked(id)));
            checks.push((own_id.clone(), outcome));
        }
        // The most severe kind gets the consumer's plain id, so that the same id passes in one run and fails in another.
        let mut first_id = Some(own_id.clone());
        while let Some(kind) = faults.first().map(|fault| fault.finding.kind) {
            let id = first_id.take().unwrap_or_else(|| CheckId::new(format!("{own_id}/{kind}")));
            let alike: Vec<_> = faults.extract_if(.., |fault| fault.finding.kind == kind).collect();
            reported.extend(alike.iter().map(|it| ((kind, it.subject.clone()), (it.finding.severity, id.clone()))));
            checks.push((id, Outcome::Found(merge(&alike))));
        }
    }
    checks
}

fn merge(alike: &[Fault]) -> Finding {
    let mut finding = alike[0].finding.clone();
    let as_severe = alike.iter().filter(|it| it.finding.severity == finding.severity);
    let mut others: Vec<_> = as_severe.map(|it| &it.subject).filter(|it| **it != alike[0].subject).collect();
    others.sort();
    others.dedup();
    if !others.is_empty() {
        finding.message.push_str(&format!(". Likewise {}", listed(others)));
    }
    finding
}

fn worked(consumer: &Consumer, installed: &Installed) -> Outcome {
    let mut text = format!("the {} files that it loads are found", consumer.objects().len());
    if symbols::can_be_checked(&consumer.process) {
        text.push_str(", with all their symbols");
    }
    let runtime = consumer.objects().iter().find(|object| library::of(object.elf.name()) == Some(Library::Cuda));
    if let Some(runtime) = runtime {
        text.push_str(&format!("; the CUDA runtime is {}", installed.describe(&runtime.elf)));
    }
    Outcome::Worked(text)
}

/// The command that gives a framework the release of one of NVIDIA's libraries that its wheel asks for.
fn reinstall_required(consumer: &Consumer, library: &str) -> Option<String> {
    let (requirement, _) = consumer.wheel?.requirement(library::wheel_of(library)?)?;
    Some(reinstall(&requirement))
}

fn reinstall(requirement: &str) -> String {
    format!("`pip install --force-reinstall --no-deps '{requirement}'`")
}
