//! `version/*`: each component loads, and says which release it is. The verdict holds that against what is declared.

use std::path::{Path, PathBuf};

use super::unknown;
use crate::model::catalog::{ANYTHING_FOUND, version_id};
use crate::model::check_id::CheckId;
use crate::model::component::{Component, Subject};
use crate::model::environment::Environment;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Fact, Finding, Loaded, Outcome, Plan, Severity};
use crate::model::version::Version;
use crate::probe::context::{Checked, Context};
use crate::probe::discover::site;
use crate::probe::schedule::Planned;

/// The checks on Python and its packages, and on declared libraries that no stack has.
pub fn outside_stacks(plan: &Plan, environment: &Environment) -> Vec<Planned> {
    let is_elsewhere = |it: &Subject| match it.framework {
        Some(framework) => installed(environment, framework).is_some(),
        None => environment.first_with(it.component).is_some(),
    };
    let mut subjects: Vec<_> = plan.declared.iter().map(|it| it.subject).filter(|it| !is_elsewhere(it)).collect();
    // A declared component that is absent, or a framework that is declared, has a finding of its own if it needs one.
    let has_own = !plan.imports.is_empty();
    let declares_more = plan.declared.iter().any(|it| it.subject != Component::Python.into());
    let nothing = environment.stacks.is_empty() && !has_own && !declares_more;
    let others = [Component::Python].into_iter().chain(Component::FRAMEWORKS);
    subjects.extend(others.filter(|it| installed(environment, *it).is_some()).map(Subject::from));
    subjects.sort();
    subjects.dedup();
    let anything = nothing.then(|| Planned::new(CheckId::new(ANYTHING_FOUND)).mandatory());
    anything.into_iter().chain(subjects.iter().map(|subject| Planned::new(version_id(subject)))).collect()
}

pub fn run(id: &CheckId, context: &Context) -> Checked<Outcome> {
    if id.base() == ANYTHING_FOUND {
        let message = "found no CUDA library on the loader's path, in Python's packages or in a conda environment";
        return Ok(failure(FaultKind::NothingToValidate, message.to_owned()));
    }
    let subject: Subject = id.case().parse().map_err(|_| unknown(id))?;
    let (version, path) = match context.stack() {
        Some(_) => {
            let (_, reported, path) = context.load(subject.component)?;
            (with_patch(subject.component, reported, &path), path)
        }
        None => installed(context.environment(), subject.framework.unwrap_or(subject.component))
            .ok_or_else(|| absent(subject, context))?,
    };
    let summary = format!("{} is {version}", path.display());
    context.record(Fact::Loaded(Loaded { subject, stack: context.stack().map(|it| it.kind), version, path }));
    Ok(Outcome::Worked(summary))
}

fn installed(environment: &Environment, component: Component) -> Option<(Version, PathBuf)> {
    let python = environment.python.as_ref()?;
    match component {
        Component::Python => python.version.clone().zip(python.executable.clone()),
        framework => python.frameworks.get(&framework).map(|it| (it.version.clone(), it.path.clone())),
    }
}

/// The runtime and NVRTC report only a major and a minor. Their file's name, or their wheel's, has the rest.
fn with_patch(component: Component, reported: Version, file: &Path) -> Version {
    let wheel = match component {
        Component::Cuda => "nvidia_cuda_runtime",
        Component::Nvrtc => "nvidia_cuda_nvrtc",
        _ => return reported,
    };
    let in_name = file.to_str().and_then(|path| path.rsplit_once(".so.")?.1.parse::<Version>().ok());
    let wheels = file.ancestors().nth(4).map(site::distributions).unwrap_or_default();
    let in_wheel = wheels.into_iter().filter(|it| it.name.starts_with(wheel)).map(|it| it.version);
    let agrees = |it: &Version| it.numbers().len() > 2 && it.numbers().starts_with(reported.numbers());
    in_name.into_iter().chain(in_wheel).find(agrees).unwrap_or(reported)
}

fn absent(subject: Subject, context: &Context) -> Outcome {
    let declared = context.plan().declared.iter().find(|it| it.subject == subject);
    let declared = declared.map(|it| it.requirement.to_string()).unwrap_or_default();
    let python = context.environment().python.as_ref();
    let libraries = "it is not on the loader's path, in Python's packages or in a conda environment".to_owned();
    let (kind, where_not) = match subject.framework.unwrap_or(subject.component) {
        Component::Cudnn => (FaultKind::CudnnMissing, libraries),
        Component::TensorRt => (FaultKind::TrtLibraryMissing, libraries),
        library if Component::LIBRARIES.contains(&library) => (FaultKind::LibraryMissing, libraries),
        other => (
            FaultKind::VersionMismatch,
            match python.and_then(|it| it.executable.as_ref()) {
                Some(python) if other == Component::Python => format!("{} does not run", python.display()),
                Some(python) => format!("{} does not have {other}", python.display()),
                None => "no Python was found".to_owned(),
            },
        ),
    };
    failure(kind, format!("{subject}: the cell declares {declared}, but {where_not}"))
}

fn failure(kind: FaultKind, message: String) -> Outcome {
    Outcome::Found(Finding { severity: Severity::Fail, kind, message, fix: None })
}
