//! Compares the versions that loaded with what a cell declares and pins.

use std::collections::BTreeMap;

use super::diagnosis::{Blame, Diagnosis};
use crate::model::catalog::group::Group;
use crate::model::cell::Cell;
use crate::model::check_id::CheckId;
use crate::model::component::{Component, Declaration, Subject};
use crate::model::fault::FaultKind;
use crate::model::protocol::Loaded;
use crate::model::results::{CheckResult, Status};
use crate::model::transcript::Transcript;

/// What is wrong with a version check whose component loaded, if anything is. `resolved` is the cell's wheels.
pub fn objection(
    cell: &Cell,
    resolved: &BTreeMap<String, String>,
    transcript: &Transcript,
    id: &CheckId,
) -> Option<CheckResult> {
    let subject: Subject = id.case().parse().ok().filter(|_| id.is_in(Group::Version))?;
    let Some(loaded) = transcript.loaded_for(id, subject) else {
        return Some(
            Diagnosis::of(FaultKind::Unknown, Blame::Host).result(id, "its version did not arrive from the probe"),
        );
    };
    let declared = |subject| cell.declared.iter().find(|it| it.subject == subject);
    let unmet = |declaration: &&Declaration| !declaration.is_met_by(&loaded.version);
    let own = declared(subject).filter(|_| transcript.environment.check_of(subject) == *id);
    if let Some(declaration) = own.filter(unmet) {
        return Some(mismatch(id, loaded, format!("the cell declares {}", declaration.requirement)));
    }
    subject.framework?;
    if let Some(pin) = pin(cell, resolved, subject.component).as_ref().filter(unmet) {
        let fix = "This combination was not tested. Use a build of the framework that does not bring its own copy.";
        let result = mismatch(id, loaded, format!("`packages` pins {}", pin.requirement));
        return Some(result.because(FaultKind::VersionMismatch, fix));
    }
    // A framework may bring its own copy on purpose, and declaring that copy says so.
    let general = declared(subject.component.into()).filter(|_| own.is_none()).filter(unmet)?;
    let result = mismatch(id, loaded, format!("the cell declares {} {}", subject.component, general.requirement));
    Some(CheckResult {
        status: Status::Warn,
        fix: Some(format!("If that is meant, say so: `expect: {{{subject}: {}}}`.", loaded.version)),
        ..result
    })
}

fn mismatch(id: &CheckId, loaded: &Loaded, promise: String) -> CheckResult {
    let message = format!("{}: {promise}, but {} is {}", loaded.subject, loaded.path.display(), loaded.version);
    Diagnosis::of(FaultKind::VersionMismatch, Blame::Image).result(id, &message)
}

/// The version that a library's wheel resolved to, if the cell asked for that wheel by name.
fn pin(cell: &Cell, resolved: &BTreeMap<String, String>, component: Component) -> Option<Declaration> {
    let Component::Library(library) = component else { return None };
    let stem = library.spec().wheel;
    let name_of = |requirement: &String| {
        let end =
            requirement.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).unwrap_or(requirement.len());
        requirement[..end].to_lowercase().replace(['_', '.'], "-")
    };
    let is_its_wheel =
        |name: &String| name.strip_prefix(stem).is_some_and(|rest| rest.is_empty() || rest.starts_with("-cu"));
    let version = cell
        .packages
        .requirements
        .iter()
        .rev()
        .map(name_of)
        .filter(is_its_wheel)
        .find_map(|name| resolved.get(&name))?;
    Declaration::parse(component.into(), version).ok()?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cell::Base;
    use crate::model::protocol::{Event, Fact};

    /// The status of `version/torch.cudnn`, where torch maps 9.1.0 and the cell's wheels hold 9.5.1.
    fn status(declared: &[(&str, &str)], packages: &[&str]) -> Option<Status> {
        let mut cell = Cell::new(String::new(), Base::Minimal);
        cell.declared =
            declared.iter().filter_map(|(name, it)| Declaration::parse(name.parse().unwrap(), it).unwrap()).collect();
        cell.packages.requirements = packages.iter().map(|it| (*it).to_owned()).collect();
        let mut transcript = Transcript::default();
        let (subject, version) = ("torch.cudnn".parse().unwrap(), "9.1.0".parse().unwrap());
        transcript.record(Event::Fact(Fact::Loaded(Loaded {
            subject,
            stack: None,
            version,
            path: "/torch/libcudnn.so.9".into(),
        })));
        let resolved = BTreeMap::from([("nvidia-cudnn-cu12".to_owned(), "9.5.1.17".to_owned())]);
        objection(&cell, &resolved, &transcript, &CheckId::new("version/torch.cudnn")).map(|it| it.status)
    }

    #[test]
    fn a_frameworks_own_copy_fails_a_pin_and_warns_against_a_declaration() {
        assert_eq!(status(&[], &["torch", "NVIDIA_cudnn-cu12==9.5.*"]), Some(Status::Fail));
        assert_eq!(status(&[("torch.cudnn", "9.5")], &[]), Some(Status::Fail));
        assert_eq!(status(&[("cudnn", "9.5")], &[]), Some(Status::Warn));
        assert_eq!(status(&[("cudnn", "9.5"), ("torch.cudnn", "9.1")], &[]), None);
        assert_eq!(status(&[("cudnn", "9")], &["torch"]), None);
    }
}
