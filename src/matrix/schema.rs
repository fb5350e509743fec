//! The matrix file's JSON Schema, for editors. It is looser than the parser, since any value may be a template.

use std::fmt::Display;

use serde_json::{Map, Value, json};
use strum::VariantArray;

use crate::model::cell::{Entrypoint, Suite};
use crate::model::component::Component;
use crate::model::fault::FaultKind;

pub fn schema() -> Value {
    let mut file = mapping([
        ("name", "What reports call this matrix. The default is the file's name.", scalar()),
        ("vars", "Values for templates. --var overrides them. They are no part of a cell's id.", any_mapping()),
        ("matrix", "Axes, include and exclude as in GitHub Actions, or {from: FILE}.", matrix()),
        ("include", "One cell a row, in a file that has no matrix.", rules()),
        ("image", "The image to vet. A cell's image variable takes its place.", scalar()),
        ("build", "Builds the image to vet from a Dockerfile.", build()),
        ("packages", "pip requirements, put ahead of the image's own packages.", some(scalar())),
        ("extra_index", "More places to find packages: URLs, or folders of wheels.", some(scalar())),
        ("expect", "Versions that must be found. These override what variables declare.", expect()),
        ("require", "Checks that must run, not merely not fail.", selection()),
        ("skip", "Checks to leave out.", selection()),
        ("known_failures", "Failures that are reported, but do not fail the cell.", some(known_failure())),
        ("imports", "Python modules that must import, link, and hold code for the GPU.", some(import())),
        ("commands", "Checks of your own, run in the image.", some(command())),
        ("targets", "GPUs and drivers that the image must support.", some(targets())),
        ("container", "How the container is started.", container()),
        ("secrets", "Names of environment variables to pass to the container and the build.", some(secret())),
        ("python_path", "The absolute path of the Python to use in the image.", scalar()),
        ("runs_on", "The runner label, for plan --format github.", scalar()),
        ("gpus", "all (the default), auto, inherit, none, or GPU indexes or UUIDs.", some(scalar())),
        ("suite", "How many cases to run. The default is standard.", choice(Suite::VARIANTS)),
        ("timeout", "The time that a cell may take. The default is 10m.", scalar()),
        ("check_timeout", "The time that one check may take.", scalar()),
    ]);
    file["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    file["title"] = json!("gpuvet matrix");
    file["patternProperties"] = json!({
        "^x-": {"description": "Not read. A place for YAML anchors."},
        "^\\$schema$": {"description": "Not read. Tells an editor where this schema is."},
    });
    file
}

fn matrix() -> Value {
    let mut axes = mapping([
        ("include", "Adds variables to the cells that an entry matches, or adds a cell.", rules()),
        ("exclude", "Removes the cells that an entry matches.", rules()),
    ]);
    axes["additionalProperties"] = json!({"description": "An axis and its values.", "type": "array", "minItems": 1});
    let from = mapping([
        ("from", "A YAML or JSON file that holds the matrix, relative to this one.", scalar()),
        ("job", "The job whose matrix to read, if that file is a GitHub workflow.", scalar()),
    ]);
    json!({"anyOf": [axes, requiring(&["from"], from)]})
}

fn rules() -> Value {
    some(json!({"type": "object", "minProperties": 1}))
}

fn build() -> Value {
    mapping([
        ("dockerfile", "The Dockerfile. The default is the one in the context.", scalar()),
        ("context", "The folder that COPY reads from. The default is the Dockerfile's, or else this file's.", scalar()),
        ("args", "Build arguments.", named_values()),
        ("target", "The stage to build. The default is the last.", scalar()),
        ("tag", "What to call the image. Builds that differ need different tags.", scalar()),
        ("network", "The network that RUN steps join: default, host or none.", scalar()),
    ])
}

fn expect() -> Value {
    let version = json!({
        "description": "A version (9.1), a range (>=12.6,<13), any, or none.",
        "type": ["string", "number", "null"],
    });
    let mapped = Component::FRAMEWORKS
        .into_iter()
        .flat_map(|framework| Component::LIBRARIES.map(|library| format!("{framework}.{library}")));
    let names = Component::VARIANTS.iter().map(Component::to_string).chain(mapped);
    let properties: Map<_, _> = names.map(|name| (name, version.clone())).collect();
    json!({"type": ["object", "null"], "properties": properties, "additionalProperties": version})
}

fn selection() -> Value {
    some(json!({"anyOf": [scalar(), requiring(&["checks"], mapping([checks(), condition()]))]}))
}

fn known_failure() -> Value {
    let entry = mapping([
        checks(),
        ("kind", "Covers only this kind. Without it, every kind but wrong-results.", choice(FaultKind::VARIANTS)),
        ("reason", "Why the failure is accepted. Reports show it.", scalar()),
        condition(),
    ]);
    requiring(&["checks", "reason"], entry)
}

fn import() -> Value {
    let entry = mapping([("module", "A dotted Python module name.", scalar()), condition()]);
    json!({"anyOf": [scalar(), requiring(&["module"], entry)]})
}

fn secret() -> Value {
    let entry = mapping([("name", "The name of a variable in gpuvet's environment.", scalar()), condition()]);
    json!({"anyOf": [scalar(), requiring(&["name"], entry)]})
}

fn command() -> Value {
    let entry = mapping([
        ("name", "The check's id is command/NAME.", scalar()),
        ("run", "A program and its arguments, or one string for /bin/sh.", some(scalar())),
        env(),
        ("timeout", "The time that this command may take.", scalar()),
        ("gpus", "How many GPUs it needs. The default is 1.", scalar()),
        ("exit_code", "The exit code that passes. The default is 0.", scalar()),
        ("stdout", "Regular expressions that standard output must match.", some(scalar())),
        ("stderr", "Regular expressions that standard error must match.", some(scalar())),
        condition(),
    ]);
    requiring(&["name", "run"], entry)
}

fn targets() -> Value {
    mapping([
        ("gpus", "GPU names, or architectures such as sm_90.", some(scalar())),
        ("drivers", "Driver versions, such as 535.", some(scalar())),
        condition(),
    ])
}

fn container() -> Value {
    mapping([
        env(),
        ("mounts", "SOURCE:TARGET, with an optional :ro. A relative source starts with ./", some(scalar())),
        ("user", "USER or USER:GROUP. The default is the image's.", scalar()),
        ("shm_size", "The size of /dev/shm, such as 1g.", scalar()),
        ("network", "The network to join. The default is none.", scalar()),
        ("entrypoint", "Whether checks start through the image's entrypoint.", choice(Entrypoint::VARIANTS)),
    ])
}

/// A name, its description and its schema.
type Key = (&'static str, &'static str, Value);

fn checks() -> Key {
    ("checks", "Globs over check ids, such as gemm/*.", some(scalar()))
}

fn condition() -> Key {
    ("where", "Applies only to cells whose variables have these values. A list means any of them.", any_mapping())
}

fn env() -> Key {
    ("env", "Environment variables.", named_values())
}

fn named_values() -> Value {
    json!({"type": ["object", "null"], "additionalProperties": {"type": ["string", "number", "boolean", "null"]}})
}

fn mapping<const N: usize>(keys: [Key; N]) -> Value {
    let property = |(name, description, mut schema): Key| {
        schema["description"] = description.into();
        (name.to_owned(), schema)
    };
    let properties: Map<_, _> = keys.into_iter().map(property).collect();
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn requiring(keys: &[&str], mut mapping: Value) -> Value {
    mapping["required"] = json!(keys);
    mapping
}

fn any_mapping() -> Value {
    json!({"type": ["object", "null"]})
}

/// An editor sees a number in an unquoted `12.10`, though gpuvet reads the text.
fn scalar() -> Value {
    json!({"type": ["string", "number", "boolean"]})
}

/// A list of `item`, one alone, or nothing.
fn some(item: Value) -> Value {
    json!({"anyOf": [{"type": ["array", "null"], "items": item}, item]})
}

fn choice(variants: &[impl Display]) -> Value {
    let names: Vec<_> = variants.iter().map(ToString::to_string).collect();
    json!({"anyOf": [{"enum": names}, {"type": "string", "pattern": "\\{[{%]"}]})
}
