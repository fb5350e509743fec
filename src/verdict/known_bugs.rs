//! Holds a cell's libraries against the table of known bugs: names the bug behind a failure, and warns of one not tried.

use std::collections::BTreeSet;

use strum::VariantArray;

use crate::model::audit::{LibraryCopy, Summary};
use crate::model::catalog::AUDIT_SCAN;
use crate::model::catalog::bugs::{BUGS, Bug, Coverage};
use crate::model::catalog::group::Group;
use crate::model::cell::Cell;
use crate::model::check_id::CheckId;
use crate::model::component::{Component, Subject};
use crate::model::fault::FaultKind;
use crate::model::framework::{DEVICE, Framework, Operation};
use crate::model::library::Library;
use crate::model::protocol::{Fact, Outcome};
use crate::model::results::{CheckResult, Status};
use crate::model::stack::StackKind;
use crate::model::transcript::Transcript;
use crate::model::version::Version;

const AUDIT_ID: &str = "audit/known-bugs";

/// A bug that one stack's copy of a library has.
struct Present {
    bug: &'static Bug,
    version: Version,
    stack: StackKind,
    /// What the ids of that stack's checks end in.
    suffix: Option<StackKind>,
}

impl Present {
    fn is_tried_by(&self, id: &CheckId) -> bool {
        !matches!(id.group(), Some(Group::Framework(_))) && id.stack() == self.suffix && self.bug.is_shown_by(id)
    }
}

/// Names the bugs behind failures, and returns the audit's findings. With each goes whether it must be shown whatever
/// `--checks` says, as it must if its case was selected.
pub fn apply(cell: &Cell, transcript: &Transcript, checks: &mut [CheckResult]) -> Vec<(CheckResult, bool)> {
    let present = present(transcript);
    for it in &present {
        let avoided_by = avoided_by(it, transcript, checks);
        for check in checks.iter_mut().filter(|check| it.is_tried_by(&check.id) && is_explained_by(check, it.bug)) {
            name(check, it.bug, &it.version);
            if let Some(frameworks) = &avoided_by {
                check.status = Status::Warn;
                // It compared numbers, but they are no evidence that the image works.
                check.error_ratio = None;
                check.message += &format!("; only {frameworks} can load this copy, and there the same work is right");
            }
        }
    }
    // The probe names the bug behind a shape that no glob knows.
    for it in &present {
        let description = it.bug.describe(&it.version);
        let named =
            checks.iter_mut().filter(|check| is_explained_by(check, it.bug) && check.message.contains(&description));
        named.for_each(|check| advise(check, it.bug));
    }
    name_in_frameworks(transcript, checks);
    let audit = transcript.observation(&CheckId::new(AUDIT_SCAN));
    let was_audited = audit.is_some_and(|it| matches!(it.outcome, Outcome::Worked(_)));
    audit_findings(cell, &present, checks, &transcript.left_out)
        .into_iter()
        .filter(|(_, is_owed)| was_audited || *is_owed)
        .collect()
}

fn present(transcript: &Transcript) -> Vec<Present> {
    let gpu = transcript.device().map(|device| device.capability);
    let mut all = Vec::new();
    for stack in &transcript.environment.stacks {
        for &library in stack.libraries.keys() {
            let Some(version) = version_of(library, stack.kind, transcript) else { continue };
            let suffix = transcript.environment.suffix(stack.kind);
            let bugs = BUGS.iter().filter(|bug| bug.affects(library, version, gpu));
            all.extend(bugs.map(|bug| Present { bug, version: version.clone(), stack: stack.kind, suffix }));
        }
    }
    all
}

/// The version that the library reported or, if no check loaded it, the one that the audit read.
fn version_of(library: Library, stack: StackKind, transcript: &Transcript) -> Option<&Version> {
    let loaded = transcript.loaded().find(|it| it.subject == Subject::from(library) && it.stack == Some(stack));
    loaded.map(|it| &it.version).or_else(|| {
        let copies = audits(transcript).flat_map(|audit| &audit.libraries);
        let mut versions = copies.filter(|it| is_copy_of(it, library, stack)).filter_map(|it| it.version.as_ref());
        // A major number alone would fall inside ranges that the release does not.
        versions.find(|version| version.numbers().len() > 2)
    })
}

fn audits(transcript: &Transcript) -> impl Iterator<Item = &Summary> {
    transcript.facts.iter().filter_map(|it| if let Fact::Audit(audit) = it { Some(audit) } else { None })
}

fn is_copy_of(copy: &LibraryCopy, library: Library, stack: StackKind) -> bool {
    copy.name.starts_with(library.spec().stems[0]) && copy.loaded_by.contains(&stack.to_string())
}

fn is_explained_by(check: &CheckResult, bug: &Bug) -> bool {
    check.status == Status::Fail && check.kind.is_some_and(|kind| bug.explains(kind))
}

fn name(check: &mut CheckResult, bug: &Bug, version: &Version) {
    advise(check, bug);
    check.message = format!("{}. {}", check.message, bug.describe(version));
}

/// Where two bugs match, the table has the one that is fixed later first, and its advice is kept.
fn advise(check: &mut CheckResult, bug: &Bug) {
    if !BUGS.iter().any(|other| check.fix.as_ref().is_some_and(|fix| fix.starts_with(&other.advice()))) {
        let glob = bug.glob_for(&check.id).unwrap_or(check.id.as_str());
        let kind = if check.kind == Some(FaultKind::WrongResults) { " with `kind: wrong-results`" } else { "" };
        check.fix = Some(format!("{} To accept it, list `{glob}` in `known_failures`{kind}.", bug.advice()));
    }
}

fn name_in_frameworks(transcript: &Transcript, checks: &mut [CheckResult]) {
    let gpu = transcript.device().map(|device| device.capability);
    for loaded in transcript.loaded() {
        let Subject { framework: Some(framework), component: Component::Library(library) } = loaded.subject else {
            continue;
        };
        for bug in BUGS.iter().filter(|bug| bug.affects(library, &loaded.version, gpu)) {
            let id = bug.in_frameworks().map(|case| framework.id(case));
            let own = checks.iter_mut().filter(|check| Some(&check.id) == id.as_ref() && is_explained_by(check, bug));
            own.for_each(|check| name(check, bug, &loaded.version));
        }
    }
}

/// The frameworks that a copy is there for, if nothing else would load it and each of them got the same work right.
fn avoided_by(present: &Present, transcript: &Transcript, checks: &[CheckResult]) -> Option<String> {
    let case = present.bug.in_frameworks().filter(|_| present.stack != StackKind::Loader)?;
    let result = |id: CheckId| checks.iter().find(|check| check.id == id);
    let installed = &transcript.environment.python.as_ref()?.frameworks;
    let convolves =
        |it: &Framework| it.cases().any(|it| matches!(it.operation, Operation::Conv | Operation::ConvWithGradients));
    let is_cpu_only = |it: &Framework| result(it.id(DEVICE)).is_some_and(CheckResult::shows_a_cpu_only_build);
    let users: Vec<_> = Framework::VARIANTS
        .iter()
        .filter(|it| installed.contains_key(it) && convolves(it) && !is_cpu_only(it))
        .collect();
    let is_a_framework =
        |name: &String| name.starts_with("torch") || Framework::VARIANTS.iter().any(|it| it.to_string() == *name);
    let copies = audits(transcript).flat_map(|audit| &audit.libraries);
    let own = copies.filter(|it| is_copy_of(it, present.bug.library, present.stack)).flat_map(|it| &it.loaded_by);
    // An extension of torch inherits torch's libraries, and is not listed as loading them.
    if own.filter(|name| **name != present.stack.to_string()).any(|name| !is_a_framework(name)) {
        return None;
    }
    let are_right = users.iter().all(|it| result(it.id(case)).is_some_and(|check| check.status == Status::Pass));
    (!users.is_empty() && are_right).then(|| users.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and "))
}

/// A warning for each bug whose standard case did not run, and one passing check that lists the others.
fn audit_findings(
    cell: &Cell,
    present: &[Present],
    checks: &[CheckResult],
    left_out: &[CheckId],
) -> Vec<(CheckResult, bool)> {
    let (mut findings, mut listed) = (Vec::new(), BTreeSet::new());
    for it in present {
        let Present { bug, version, suffix, .. } = it;
        let cases: Vec<_> = checks.iter().filter(|check| it.is_tried_by(&check.id)).collect();
        let has_run = cases.iter().any(|check| !matches!(check.status, Status::Skip | Status::Error));
        let is_accepted = |id: &&CheckId| {
            let mut entries = cell.known_failures.iter().filter(|entry| entry.kind == Some(FaultKind::WrongResults));
            entries.any(|entry| entry.checks.iter().any(|glob| glob.matches(id)))
        };
        let ids: Vec<_> =
            checks.iter().map(|check| &check.id).chain(left_out).filter(|id| it.is_tried_by(id)).collect();
        let is_waived = !ids.is_empty() && ids.iter().all(is_accepted);
        if has_run || !matches!(bug.coverage, Coverage::Standard { .. }) || is_waived {
            listed.insert((format!("{} {version}", bug.library), bug.name));
            continue;
        }
        let why = cases.first().map_or("`--checks` leaves it out", |check| &check.message);
        let message = format!("{}, and its case `{}` did not run: {why}", bug.describe(version), bug.checks[0]);
        let id = CheckId::new(format!("{AUDIT_ID}/{}", bug.name)).on(*suffix);
        let warning = CheckResult::new(id, Status::Warn, message).because(FaultKind::WrongResults, bug.advice());
        findings.push((warning, !cases.is_empty()));
    }
    let listed: Vec<_> = listed.into_iter().collect();
    let of_release = |bugs: &[(String, &str)]| {
        format!("{} has {}", bugs[0].0, bugs.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(", "))
    };
    let releases: Vec<_> = listed.chunk_by(|a, b| a.0 == b.0).map(of_release).collect();
    if !releases.is_empty() {
        let message = format!("by the table of known bugs, {}", releases.join("; "));
        findings.push((CheckResult::new(CheckId::new(AUDIT_ID), Status::Pass, message), false));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cell::Base;
    use crate::model::environment::{Distribution, Python};
    use crate::model::protocol::Loaded;
    use crate::model::stack::{LibraryFile, Stack};

    /// The result of a wrong `large/conv/f16/video-3d`, in an image with these frameworks' results for the same work.
    fn judged(kind: StackKind, cudnn: &str, frameworks: &[(Framework, Status)]) -> CheckResult {
        let (version, mut transcript): (Version, _) = (cudnn.parse().unwrap(), Transcript::default());
        let libraries = [(Library::Cudnn, LibraryFile { path: "lib".into(), major: 9 })].into();
        transcript.environment.stacks.push(Stack { kind, libraries, search_first: Vec::new() });
        let installed = Distribution { name: String::new(), version: version.clone(), path: "site".into() };
        let all = frameworks.iter().map(|(it, _)| (*it, installed.clone())).collect();
        transcript.environment.python = Some(Python { frameworks: all, ..Python::default() });
        let loaded = Loaded { subject: Library::Cudnn.into(), stack: Some(kind), version, path: "lib".into() };
        transcript.facts.push(Fact::Loaded(loaded));

        let wrong = CheckResult::new(CheckId::new("large/conv/f16/video-3d"), Status::Fail, "wrong");
        let mut checks = vec![wrong.because(FaultKind::WrongResults, "Report it.")];
        checks.extend(frameworks.iter().map(|(it, status)| CheckResult::new(it.id("conv/video-3d"), *status, "")));
        apply(&Cell::new(String::new(), Base::Host), &transcript, &mut checks);
        checks.remove(0)
    }

    #[test]
    fn a_failure_names_the_bug_only_in_a_release_that_has_it() {
        let known = judged(StackKind::Loader, "9.14.0", &[]);
        assert!(known.message.contains("`large-conv3d`, fixed in 9.15"), "{}", known.message);
        assert!(known.fix.unwrap().starts_with("Move to cudnn 9.15 or later."));
        let new = judged(StackKind::Loader, "9.19.0", &[]);
        assert_eq!((new.status, new.message.as_str(), new.fix.as_deref()), (Status::Fail, "wrong", Some("Report it.")));
    }

    #[test]
    fn it_is_a_warning_only_if_every_framework_that_the_copy_is_there_for_avoids_it() {
        use Framework::{CuPy, Jax, Torch};
        use StackKind::{Loader, Wheels};
        use Status::{Fail, Pass, Skip, Warn};
        for (stack, frameworks, status) in [
            (Wheels, &[(Torch, Pass), (CuPy, Skip)][..], Warn),
            (Wheels, &[(Torch, Pass), (Jax, Fail)], Fail),
            (Wheels, &[(Torch, Skip)], Fail),
            (Wheels, &[], Fail),
            (Loader, &[(Torch, Pass)], Fail),
        ] {
            assert_eq!(judged(stack, "9.10.2", frameworks).status, status, "{stack} {frameworks:?}");
        }
    }
}
