//! Has uv install one of its own builds of CPython in the cache.

use serde::Deserialize;

use super::{Interpreter, describe, fits};
use crate::error::{Cause, cause, context};
use crate::model::version::{Requirement, Version};
use crate::provision::ProvisionError;
use crate::provision::cache::Area;
use crate::provision::settings::Settings;
use crate::provision::uv::Uv;

/// More releases of the frameworks have wheels for this Python than for the newest.
const PREFERRED: [u64; 2] = [3, 12];

/// A row of `uv python list`.
#[derive(Deserialize)]
struct Build {
    key: String,
    version: Version,
    implementation: String,
    variant: String,
}

pub async fn install(uv: &Uv<'_>, wanted: Option<&Requirement>) -> Result<Interpreter, ProvisionError> {
    let failed = |source: Cause, log: &str| ProvisionError::NoPython {
        wanted: wanted.map_or("Python".to_owned(), |wanted| format!("Python {wanted}")),
        source,
        log: log.to_owned(),
    };
    let from_uv = |error: ProvisionError| match error {
        ProvisionError::Unreachable { reason, log }
        | ProvisionError::Refused { reason, log }
        | ProvisionError::Uv { reason, log } => failed(cause(reason), &log),
        other => other,
    };
    let (settings, scratch) = (Settings::read(uv.shell)?, uv.writer.scratch()?);
    let python = |arguments: &[&str]| {
        let mut command = uv.command(&settings);
        command.env("UV_PYTHON_INSTALL_DIR", scratch.path()).arg("python").args(arguments);
        command
    };

    let mut list = python(&["list", "--only-downloads", "--all-versions", "--output-format", "json"]);
    let builds = serde_json::from_str(&uv.run(&mut list).await.map_err(from_uv)?)
        .map_err(|error| failed(context("its list of builds is unreadable", error), ""))?;
    let build = choose(builds, wanted).ok_or_else(|| failed(cause("it knows no such release"), ""))?;

    (uv.progress)(&format!("installing Python {}", build.version));
    uv.run(&mut python(&["install", "--no-bin", &build.key])).await.map_err(from_uv)?;
    let broken = || failed(cause(format!("{} does not run here", build.key)), "");
    let made = scratch.path().join(&build.key);
    describe(uv.shell, &made.join("bin/python3")).await.ok_or_else(broken)?;
    let prefix = uv.writer.publish(&made, Area::Pythons, &build.key)?;
    describe(uv.shell, &prefix.join("bin/python3")).await.ok_or_else(broken)
}

fn choose(builds: Vec<Build>, wanted: Option<&Requirement>) -> Option<Build> {
    let is_release = |build: &Build| build.version == Version::new(build.version.numbers());
    builds
        .into_iter()
        .filter(|build| build.implementation == "cpython" && build.variant == "default" && is_release(build))
        .filter(|build| fits(&build.version, wanted))
        .max_by_key(|build| (build.version.numbers().starts_with(&PREFERRED), build.version.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_preferred_release_is_taken_where_it_fits_and_else_the_newest() {
        let chosen = |wanted: &str| {
            let rows =
                [("3.15.0a1", "default"), ("3.14.1", "freethreaded"), ("3.13.2", "default"), ("3.12.9", "default")];
            let builds = rows.map(|(version, variant)| Build {
                key: version.to_owned(),
                version: version.parse().unwrap(),
                implementation: "cpython".to_owned(),
                variant: variant.to_owned(),
            });
            choose(builds.into(), Some(&wanted.parse().unwrap())).map(|build| build.key)
        };
        assert_eq!(chosen("any").as_deref(), Some("3.12.9"));
        assert_eq!(chosen(">=3.13").as_deref(), Some("3.13.2"));
        assert_eq!(chosen("3.15"), None);
    }
}
