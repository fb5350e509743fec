//! `import/*`, the user's modules, and `tensorrt/python`: each is imported by a Python process of its own.

use serde_json::json;

use crate::model::catalog::TENSORRT_PYTHON;
use crate::model::check_id::CheckId;
use crate::model::component::Component;
use crate::model::environment::Environment;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Finding, Outcome, Plan, Severity};
use crate::model::version::Version;
use crate::probe::bindings::versions;
use crate::probe::context::{Checked, Context};
use crate::probe::python::{Answer, IMPORTS, Python};
use crate::probe::schedule::Planned;

pub fn planned(plan: &Plan, environment: &Environment) -> Vec<Planned> {
    let python = environment.python.as_ref().filter(|python| python.executable.is_some());
    let bindings = python.is_some_and(|it| it.sites.iter().any(|site| site.join("tensorrt/__init__.py").exists()));
    let ids = plan
        .imports
        .iter()
        .map(|module| format!("import/{module}"))
        .chain(bindings.then(|| TENSORRT_PYTHON.to_owned()));
    ids.map(|id| Planned::new(CheckId::new(id)).waiting_for_driver().slow()).collect()
}

pub fn run(id: &CheckId, context: &Context) -> Checked<Outcome> {
    let module = if id.as_str() == TENSORRT_PYTHON { "tensorrt" } else { id.case() };
    let mut python = Python::start(context)?;
    python.load(IMPORTS)?;
    let answer = python.call("import_module", json!({"variant": module}), &[])?;
    if id.as_str() == TENSORRT_PYTHON {
        return Ok(against_library(&answer));
    }
    let after = answer.facts.get("after").map(|framework| format!(", after {framework}")).unwrap_or_default();
    Ok(Outcome::Worked(format!("imported {}{after}", answer.facts.get("file").map_or(module, String::as_str))))
}

fn against_library(answer: &Answer) -> Outcome {
    let bindings = answer.facts.get("version").and_then(|it| it.parse::<Version>().ok());
    let (Some(bindings), Some((path, numbers))) = (bindings, answer.mapped.get(&Component::TensorRt)) else {
        return Outcome::Failed("`tensorrt` imports, but has no version or maps no libnvinfer".to_owned());
    };
    let library = versions::from_numbers(Component::TensorRt, numbers);
    let message = format!("the bindings are {bindings}, and {} is {library}", path.display());
    if (bindings.major(), bindings.minor()) == (library.major(), library.minor()) {
        return Outcome::Worked(message);
    }
    Outcome::Found(Finding { severity: Severity::Fail, kind: FaultKind::TrtVersionMismatch, message, fix: None })
}
