//! Turns a cell's `packages` into a folder of installed wheels in the cache.
//!
//! A set's folder is named after what it holds and never changes. A small record leads from a request to its set, so
//! resolving again cannot disturb a run that is using the old one.

mod pip;
mod requirement;
mod resolve;
mod site;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::pip::Pip;
use self::requirement::Wanted;
pub use self::target::Target;
use super::cache::{Area, Cache, Hold};
use super::error::IoContext;
use super::settings::Settings;
use super::shell::Shell;
use super::uv::Uv;
use super::{Progress, ProvisionError, digest, python};
use crate::model::cell::Packages;

/// The variable that has requirements resolved afresh.
const REFRESH: &str = "GPUVET_REFRESH_PACKAGES";

/// While this lives, the cache is not removed.
#[derive(Debug, Clone)]
pub struct Installed {
    /// Shaped like `site-packages`, and readable by every user. Its files are shared, so nothing may write to them.
    pub dir: PathBuf,
    /// By normalised name, such as `nvidia-cudnn-cu12`.
    pub versions: BTreeMap<String, String>,
    /// False where the set holds only NVIDIA's library wheels.
    pub needs_python: bool,
    /// What a reader of the results should know: pins that overrode a dependency, and wheels that overlap.
    pub notes: Vec<String>,
    _hold: Hold,
}

/// What a request resolved to.
#[derive(Serialize, Deserialize)]
struct Record {
    set: String,
    versions: BTreeMap<String, String>,
    needs_python: bool,
    notes: Vec<String>,
}

impl Record {
    fn read(cache: &Cache, request: &str) -> Option<Self> {
        let record: Self = serde_json::from_slice(&fs::read(cache.dir(Area::Requests).join(request)).ok()?).ok()?;
        cache.dir(Area::Sets).join(&record.set).is_dir().then_some(record)
    }

    fn installed(self, cache: &Cache, hold: Hold) -> Installed {
        let Self { set, versions, needs_python, notes } = self;
        Installed { dir: cache.dir(Area::Sets).join(set), versions, needs_python, notes, _hold: hold }
    }
}

/// Whether they are sure to resolve to the same libraries for any Python.
pub fn are_known_libraries(packages: &Packages) -> bool {
    packages.requirements.iter().all(|text| Wanted::parse(text).is_ok_and(|it| it.is_known_library()))
}

/// A request that was met before is answered from the cache, with no process and no network.
pub async fn install(
    cache: &Cache,
    packages: &Packages,
    target: &Target,
    progress: Progress<'_>,
) -> Result<Installed, ProvisionError> {
    install_in(&Shell::current(), cache, packages, target, progress).await
}

pub(super) async fn install_in(
    shell: &Shell,
    cache: &Cache,
    packages: &Packages,
    target: &Target,
    progress: Progress<'_>,
) -> Result<Installed, ProvisionError> {
    let wanted = packages.requirements.iter().map(|text| Wanted::parse(text)).collect::<Result<Vec<_>, _>>()?;
    let settings = Settings::read(shell)?.with_extra(&packages.extra_indexes)?;
    let context = format!("{}\n{}", target.uv_arguments().join(" "), settings.fingerprint());
    let request = format!("{}.json", name_for(&context, &wanted));
    let known = || Record::read(cache, &request).filter(|_| !shell.is_on(REFRESH));

    let hold = cache.hold().await?;
    if let Some(record) = known() {
        return Ok(record.installed(cache, hold));
    }
    let writer = cache.writer(progress).await?;
    // The writer before this one may have had the same request.
    if let Some(record) = known() {
        return Ok(record.installed(cache, hold));
    }
    let uv = Uv::find(shell, &writer, progress).await?;
    let (python, scratch) = (python::for_uv(&uv).await?, writer.scratch()?);
    let pip = Pip { uv: &uv, settings: &settings, target, python: &python.executable, scratch: scratch.path() };
    let record = make(pip, &wanted, &context).await?;

    let file = scratch.path().join(&request);
    fs::write(&file, serde_json::to_vec_pretty(&record).expect("a record is plain data")).cannot("write", &file)?;
    writer.publish(&file, Area::Requests, &request)?;
    Ok(record.installed(cache, hold))
}

fn name_for(context: &str, requirements: &[Wanted]) -> String {
    digest(&format!("{context}\n{}", requirements.iter().map(Wanted::line).collect::<String>()))
}

async fn make(pip: Pip<'_>, wanted: &[Wanted], context: &str) -> Result<Record, ProvisionError> {
    (pip.uv.progress)("resolving packages");
    let resolve::Resolution { mut pins, overrides } = resolve::resolve(pip, wanted).await?;
    // In rising order of priority: dependencies, then what the cell names.
    pins.sort_by_key(|pin| wanted.iter().rposition(|it| it.name == pin.name));

    let set = name_for(context, &pins);
    let dir = pip.uv.writer.cache.dir(Area::Sets).join(&set);
    if !dir.is_dir() {
        let made = pip.scratch.join("site");
        fill(pip, &pins, &made).await?;
        pip.uv.writer.publish(&made, Area::Sets, &set)?;
    }

    let wheels = site::wheels(&dir).cannot("read", &dir)?;
    let overrode = |pin: &Wanted| format!("{} overrides what another package asks for", pin.line().trim_end());
    let mut notes: Vec<_> = overrides.iter().map(overrode).collect();
    let overlapping = site::overlapping(&wheels);
    let names: Vec<_> = pins.iter().map(|pin| pin.name.as_str()).filter(|name| overlapping.contains(name)).collect();
    if !names.is_empty() {
        notes.push(format!("these ship some of the same paths, and a later one wins: {}", names.join(", ")));
    }
    let needs_python = !wheels.iter().all(site::Wheel::is_library);
    Ok(Record { set, versions: wheels.into_iter().map(|it| (it.name, it.version)).collect(), needs_python, notes })
}

async fn fill(pip: Pip<'_>, pins: &[Wanted], dir: &Path) -> Result<(), ProvisionError> {
    (pip.uv.progress)(&format!("installing {} {}", pins.len(), if pins.len() == 1 { "wheel" } else { "wheels" }));
    fs::create_dir(dir).cannot("create", dir)?;
    pip.install(pins, dir).await?;

    // uv links wheels side by side, so chance decided each contested path. Those wheels go in again, in order.
    let wheels = site::wheels(dir).cannot("read", dir)?;
    let overlapping = site::overlapping(&wheels);
    for pin in pins {
        let Some(wheel) = wheels.iter().find(|wheel| wheel.name == pin.name) else {
            let reason = format!("it did not install {}", pin.name);
            return Err(ProvisionError::Uv { reason, log: String::new() });
        };
        if overlapping.contains(pin.name.as_str()) {
            fs::remove_dir_all(&wheel.dist_info).cannot("remove", &wheel.dist_info)?;
            pip.install(std::slice::from_ref(pin), dir).await?;
        }
    }
    let owned = dir.to_owned();
    let opened = tokio::task::spawn_blocking(move || site::open_to_all(&owned)).await;
    opened.map_err(io::Error::other).flatten().cannot("set the permissions in", dir)
}
