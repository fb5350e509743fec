//! Gets a cell's engine, image and wheels ready.

use std::path::PathBuf;

use super::cell::refusal;
use super::{Runner, attempt};
use crate::engine::docker::{Docker, ImageDetails};
use crate::engine::{Engine, GpuRequest, own_platform};
use crate::error::chain;
use crate::model::catalog::version_id;
use crate::model::cell::{Base, Cell};
use crate::model::component::Component;
use crate::model::environment::Environment;
use crate::model::progress::Progress;
use crate::model::protocol::Search;
use crate::model::results::{CellResult, CheckResult, Verdict};
use crate::model::version::Version;
use crate::provision::cache::Cache;
use crate::provision::image::{ImageError, Released, Source};
use crate::provision::wheels::{self, Installed, Target};
use crate::provision::{self, ProvisionError, minimal, python};
use crate::secrets::mask;
use crate::verdict::startup;

/// Library wheels suit any Python, but uv must be told of one.
const ANY_PYTHON: [u64; 2] = [3, 12];

/// The error is the check that says why the cell cannot run.
type Prepared<T> = Result<T, Box<CheckResult>>;

#[derive(Clone)]
pub struct Minimal {
    tag: String,
    image: ImageDetails,
}

pub struct Ready<'a> {
    pub engine: &'a dyn Engine,
    /// The image's id, so that a tag which moves in mid-run changes nothing.
    pub image: Option<String>,
    pub search: Search,
    pub packages: Option<Installed>,
    pub python_path: Option<PathBuf>,
}

impl<'a> Ready<'a> {
    fn new(engine: &'a dyn Engine, search: Search, cell: &Cell) -> Self {
        Self { engine, image: None, search, packages: None, python_path: cell.python_path.clone() }
    }

    fn on_image(self, image: ImageDetails, result: &mut CellResult) -> Self {
        (result.image.id, result.image.digest) = (Some(image.id.clone()), image.digest);
        Self { image: Some(image.id), ..self }
    }
}

impl Runner<'_> {
    pub(super) async fn prepare(&self, index: usize, cell: &Cell, result: &mut CellResult) -> Prepared<Ready<'_>> {
        let progress = |step: &str| (self.tell)(Progress::Preparing { index, step });
        let ready = match &cell.base {
            Base::Host => adopt(&self.local, cell, result).map(|()| Ready::new(&self.local, Search::Active, cell))?,
            Base::Minimal => self.unless_stopped(self.on_minimal(cell, result, &progress)).await?,
            Base::Image(reference) => self.on_image(cell, Source::Registry(reference), result, &progress).await?,
            Base::Build(build) => self.on_image(cell, Source::Build(build), result, &progress).await?,
        };
        if let Some(installed) = &ready.packages {
            result.packages = installed.versions.clone();
            result.notes.extend(installed.notes.iter().cloned());
        }
        Ok(ready)
    }

    /// For work that leaves nothing behind when it is dropped.
    async fn unless_stopped<T>(&self, work: impl Future<Output = Prepared<T>>) -> Prepared<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(startup::stopped().into()))
    }

    async fn on_image(
        &self,
        cell: &Cell,
        source: Source<'_>,
        result: &mut CellResult,
        progress: provision::Progress<'_>,
    ) -> Prepared<Ready<'_>> {
        let find = async {
            let docker = self.docker().await.map_err(|error| refusal(cell, error))?;
            adopt(docker, cell, result)?;
            must_share_files(docker, cell)?;
            let image = self.images.get(docker, source, progress).await.map_err(imageless)?;
            Ok(Ready::new(docker, Search::Everywhere, cell).on_image(image, result))
        };
        let mut ready = self.unless_stopped(find).await?;
        if !cell.packages.requirements.is_empty() {
            let Environment { glibc, python, .. } = self.survey(cell, &ready).await?;
            // Once the wheels are in place every Python holds them, and they were resolved for this one.
            ready.python_path = python.as_ref().and_then(|it| it.executable.clone());
            let glibc = glibc.unwrap_or_else(|| Version::new(&[2, 17]));
            let installing = self.install(cell, glibc, python.and_then(|it| it.version), progress);
            ready.packages = Some(self.unless_stopped(async { installing.await.map_err(unprovided) }).await?);
        }
        Ok(ready)
    }

    /// Asks the probe which glibc and Python an image has.
    async fn survey(&self, cell: &Cell, ready: &Ready<'_>) -> Prepared<Environment> {
        let ask = async {
            let launch = self.launch_only(version_id(Component::Python).as_str(), cell, ready, GpuRequest::None);
            let attempt = attempt::run(ready.engine, &launch, &self.stop, &|_| {})
                .await
                .map_err(|error| refusal(cell, &error))?;
            match attempt.transcript.is_whole() {
                true => Ok(attempt.transcript.environment),
                false => Err(startup::cut_off(&attempt.transcript, &attempt.ending).into()),
            }
        };
        self.surveys.get(format!("{:?}", (&ready.image, &cell.container, &cell.secrets, &cell.python_path)), ask).await
    }

    async fn on_minimal(
        &self,
        cell: &Cell,
        result: &mut CellResult,
        progress: provision::Progress<'_>,
    ) -> Prepared<Ready<'_>> {
        let docker = self.docker().await;
        adopt(docker.map_or(&self.local as &dyn Engine, |docker| docker), cell, result)?;
        docker.map_or(Ok(()), |docker| must_share_files(docker, cell))?;

        let (packages, python) = self.wheels_and_python(cell, progress).await.map_err(unprovided)?;
        let ready = match docker {
            Ok(docker) => {
                let assemble = async {
                    let recipe = minimal::Recipe::new(python.as_ref()).map_err(unprovided)?;
                    let tag = recipe.tag();
                    let image = self.images.minimal(docker, recipe, progress).await;
                    Prepared::Ok(Minimal { tag, image: image.map_err(|it| startup::no_image(&it))? })
                };
                let question = format!("{:?}", python.as_ref().map(|it| &it.executable));
                let Minimal { tag, image } = self.minimal_images.get(question, assemble).await?;
                result.image.reference = tag;
                Ready::new(docker, Search::Everywhere, cell).on_image(image, result)
            }
            Err(error) => {
                result.notes.push(format!("ran as a local process, not in a container: {error}"));
                Ready {
                    python_path: python.map(|it| it.executable),
                    ..Ready::new(&self.local, Search::PackagesOnly, cell)
                }
            }
        };
        Ok(Ready { packages: Some(packages), ..ready })
    }

    /// For a cell that names no image. It gets a Python only if it needs one.
    async fn wheels_and_python(
        &self,
        cell: &Cell,
        progress: provision::Progress<'_>,
    ) -> Result<(Installed, Option<python::Interpreter>), ProvisionError> {
        let declared = cell.declared.iter().find(|it| it.subject == Component::Python.into()).map(|it| &it.requirement);
        let asks_for_python = declared.is_some() || !cell.imports.is_empty() || !cell.commands.is_empty();
        let glibc = minimal::glibc()?;
        // Looking for a Python can be a fifth of such a cell's time.
        if !asks_for_python
            && wheels::are_known_libraries(&cell.packages)
            && let Ok(packages) = self.install(cell, glibc.clone(), None, progress).await
            && !packages.needs_python
        {
            return Ok((packages, None));
        }
        let cache = Cache::locate()?;
        let python = self.pythons.get(format!("{declared:?}"), python::find(&cache, declared, progress)).await?;
        let packages = self.install(cell, glibc, Some(python.version.clone()), progress).await?;
        let needed = asks_for_python || packages.needs_python;
        Ok((packages, needed.then_some(python)))
    }

    async fn install(
        &self,
        cell: &Cell,
        glibc: Version,
        python: Option<Version>,
        progress: provision::Progress<'_>,
    ) -> Result<Installed, ProvisionError> {
        let target = Target {
            arch: std::env::consts::ARCH.to_owned(),
            glibc,
            python: python.unwrap_or_else(|| Version::new(&ANY_PYTHON)),
        };
        self.wheels.install(&Cache::locate()?, &cell.packages, &target, progress).await
    }
}

fn unprovided(error: ProvisionError) -> Box<CheckResult> {
    let check = if error.is_cells_fault() { startup::unresolved } else { startup::no_packages };
    Box::new(CheckResult { fix: Some(error.fix()), output: error.log().to_owned(), ..check(&mask(&chain(&error))) })
}

fn imageless(error: ImageError) -> Box<CheckResult> {
    let check = if error.is_cells_fault() { startup::build_failed } else { startup::no_image };
    Box::new(CheckResult { fix: Some(error.fix().to_owned()), output: error.log, ..check(&error.message) })
}

pub(super) fn record_release(released: &Released, result: &mut CellResult) {
    result.notes.extend_from_slice(&released.notes);
    if let Some(error) = &released.error {
        result.checks.insert(0, *imageless(error.clone()));
        result.verdict = Verdict::Error;
    }
}

/// Whether the cell will get as far as asking for its image.
pub(super) fn suits(docker: &Docker, cell: &Cell) -> bool {
    must_match_platform(docker, cell).and_then(|()| must_share_files(docker, cell)).is_ok()
}

fn must_share_files(docker: &Docker, cell: &Cell) -> Prepared<()> {
    if cell.packages.requirements.is_empty() || !docker.is_remote() {
        return Ok(());
    }
    let check =
        startup::no_packages("`packages` are mounted from this machine, and a remote engine cannot see its files");
    Err(CheckResult {
        fix: Some("Run gpuvet on the engine's machine, or put the wheels in the image.".to_owned()),
        ..check
    }
    .into())
}

/// Records where the cell runs, if its platform allows it to run there.
fn adopt(engine: &dyn Engine, cell: &Cell, result: &mut CellResult) -> Prepared<()> {
    result.host.engine = Some(engine.name().to_owned());
    result.host.platform.get_or_insert_with(|| engine.platform().to_owned());
    must_match_platform(engine, cell)
}

fn must_match_platform(engine: &dyn Engine, cell: &Cell) -> Prepared<()> {
    let platform = engine.platform();
    // A variant, as in `linux/arm64/v8`, is not held against the engine.
    let foreign = cell.platform.as_ref().filter(|wanted| !format!("{wanted}/").starts_with(&format!("{platform}/")));
    let message = match foreign {
        Some(wanted) => format!("the cell is for {wanted}, and the engine runs {platform}"),
        None if platform != own_platform() => {
            format!("the engine runs {platform}, and this gpuvet was built for {}", own_platform())
        }
        None => return Ok(()),
    };
    Err(CheckResult {
        fix: Some("Run gpuvet on a machine of that platform.".to_owned()),
        ..startup::no_image(&message)
    }
    .into())
}
