//! Finds, pulls, builds or assembles a cell's image, once however many cells name it.

mod build;
mod context;
mod credentials;
mod dockerfile;
mod error;
mod ignore;
mod prune;
mod pull;
mod tag;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::OnceCell;

use super::Progress;
use super::minimal::Recipe;
use crate::engine::docker::{Docker, ImageDetails, Reference};
use crate::model::cell::{Base, Build, Cell};
use crate::model::results::Verdict;
pub use dockerfile::base_images;
use error::Fault;
pub use error::ImageError;
use prune::Pruner;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum PullPolicy {
    Missing,
    Always,
    Never,
}

/// What becomes of an image that the run pulled or built, after its last cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    Keep,
    Prune,
}

#[derive(Debug, Clone, Copy)]
pub enum Source<'a> {
    Registry(&'a str),
    Build(&'a Build),
}

impl<'a> Source<'a> {
    pub fn of(base: &'a Base) -> Option<Self> {
        match base {
            Base::Image(reference) => Some(Self::Registry(reference)),
            Base::Build(build) => Some(Self::Build(build)),
            Base::Minimal | Base::Host => None,
        }
    }

    /// The same for two sources that give the same image.
    pub fn key(self) -> String {
        match self {
            Self::Registry(reference) => Reference::parse(reference).to_string(),
            Self::Build(build) => format!("build {}", build.tag),
        }
    }

    /// What the engine calls the image while its cells run.
    fn name(self) -> String {
        match self {
            Self::Registry(reference) => reference.to_owned(),
            Self::Build(build) => tag::working_name(build),
        }
    }
}

type Found = Result<ImageDetails, ImageError>;

/// One image of the run.
#[derive(Default)]
struct Slot {
    found: OnceCell<Found>,
    /// The cells and builds that have yet to finish with it.
    users: AtomicUsize,
    /// The images that its Dockerfile draws on.
    bases: Vec<String>,
    /// Whether one of its cells has failed, ended in error or not run.
    rejected: AtomicBool,
}

/// What a cell's result should say about the release of its image.
#[derive(Default)]
pub struct Released {
    pub notes: Vec<String>,
    /// Why a vetted image did not get its tag. A job that went on to push the tag would publish another image.
    pub error: Option<ImageError>,
}

pub struct Images {
    policy: PullPolicy,
    stall_timeout: Duration,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    pruner: Option<Pruner>,
}

impl Images {
    pub fn new(policy: PullPolicy) -> Self {
        Self { policy, stall_timeout: Duration::from_secs(900), slots: Mutex::default(), pruner: None }
    }

    /// Counts who needs each image. Each of `cells` must `release` its own.
    pub fn for_cells(self, cells: &[Cell], retention: Retention, stall_timeout: Duration) -> Self {
        cells.iter().filter_map(|cell| Source::of(&cell.base)).for_each(|source| self.reserve(source));
        Self { stall_timeout, pruner: (retention == Retention::Prune).then(Pruner::default), ..self }
    }

    /// The images whose layers this one is made of: itself, or a build's bases.
    pub fn foundation(&self, source: Source<'_>) -> Vec<String> {
        match source {
            Source::Registry(reference) => vec![reference.to_owned()],
            Source::Build(_) => self.slot(source).bases.clone(),
        }
    }

    pub async fn get(&self, docker: &Docker, source: Source<'_>, progress: Progress<'_>) -> Found {
        self.slot(source).found.get_or_init(|| self.fetch(docker, source, progress)).await.clone()
    }

    /// Gets an image before its turn. A full disk is not held against it, since there may be room by then.
    pub async fn get_early(&self, docker: &Docker, source: Source<'_>, progress: Progress<'_>) {
        let slot = self.slot(source);
        let _ = self.get_unless_full(&slot, docker, source, progress).await;
    }

    /// Says that a cell is done with its image. After the last one, the image is tagged or pruned as the run asks.
    pub async fn release(&self, docker: &Docker, source: Source<'_>, verdict: Verdict) -> Released {
        let (slot, mut released) = (self.slot(source), Released::default());
        let is_rejected = verdict <= Verdict::Error;
        slot.rejected.fetch_or(is_rejected, Ordering::SeqCst);
        let is_last = slot.let_go().await;
        if let (Source::Build(build), Some(Ok(image))) = (source, slot.found.get()) {
            if is_rejected {
                released.notes.extend(self.tag_note(build, &image.id));
            } else if is_last && !slot.rejected.load(Ordering::SeqCst) {
                released.error = self.move_tag(docker, build, &image.id).await.err();
            }
        }
        if !is_last {
            return released;
        }
        let mut unused = vec![source.name()];
        for base in &slot.bases {
            if self.slot(Source::Registry(base)).let_go().await {
                unused.push(base.clone());
            }
        }
        if let Some(pruner) = &self.pruner {
            released.notes.extend(pruner.remove(docker, unused, || self.ids_in_use()).await);
        }
        released
    }

    /// For when every cell has been released.
    pub async fn finish(&self, docker: &Docker) {
        if let Some(pruner) = &self.pruner {
            pruner.finish(docker).await;
        }
    }

    /// Never pulled or pruned, whatever the policy.
    pub async fn minimal(
        &self,
        docker: &Docker,
        recipe: Recipe,
        progress: Progress<'_>,
    ) -> Result<ImageDetails, String> {
        let tag = recipe.tag();
        let make = async || {
            if let Some(image) = docker.inspect(&tag).await? {
                return Ok(image);
            }
            progress(&format!("assembling {tag}"));
            let mut archive = Vec::new();
            let written = recipe.write_tar(&mut archive);
            written.map_err(|error| Fault::Engine.because(format!("cannot assemble {tag}: {error}")))?;
            docker.import(&tag, &recipe.env(), archive).await?;
            just_made(docker, &tag).await
        };
        self.slot(Source::Registry(&tag)).found.get_or_init(make).await.clone().map_err(|error| error.message)
    }

    async fn get_unless_full(&self, slot: &Slot, docker: &Docker, source: Source<'_>, progress: Progress<'_>) -> Found {
        let fetch = async || match self.fetch(docker, source, progress).await {
            Err(error) if error.fault == Fault::DiskFull => Err(error),
            other => Ok(other),
        };
        slot.found.get_or_try_init(fetch).await?.clone()
    }

    async fn fetch(&self, docker: &Docker, source: Source<'_>, progress: Progress<'_>) -> Found {
        let build = match source {
            Source::Registry(reference) => return self.find_or_pull(docker, reference, progress).await,
            Source::Build(build) => build,
        };
        for base in &self.slot(source).bases {
            let (source, slot) = (Source::Registry(base), self.slot(Source::Registry(base)));
            let found = Box::pin(self.get_unless_full(&slot, docker, source, progress)).await;
            found.map_err(|error| ImageError { message: format!("no base image to build on: {error}"), ..error })?;
        }
        self.build(docker, build, progress).await
    }

    fn reserve(&self, source: Source<'_>) {
        let slot = self.slot(source);
        if slot.users.fetch_add(1, Ordering::SeqCst) == 0 {
            slot.bases.iter().for_each(|base| self.reserve(Source::Registry(base)));
        }
    }

    fn slot(&self, source: Source<'_>) -> Arc<Slot> {
        let bases = || if let Source::Build(build) = source { dockerfile::base_images(build) } else { Vec::new() };
        let new = || Arc::new(Slot { bases: bases(), ..Slot::default() });
        lock(&self.slots).entry(source.key()).or_insert_with(new).clone()
    }

    fn ids_in_use(&self) -> HashSet<String> {
        let slots = lock(&self.slots);
        let wanted = slots.values().filter(|slot| slot.users.load(Ordering::SeqCst) > 0);
        wanted.filter_map(|slot| Some(slot.found.get()?.as_ref().ok()?.id.clone())).collect()
    }
}

impl Slot {
    /// Says whether that was its last user. If so, a fetch that is under way has ended and no other will start.
    async fn let_go(&self) -> bool {
        let last = self.users.fetch_sub(1, Ordering::SeqCst) == 1;
        if last {
            self.found.get_or_init(async || Err(Fault::Engine.because("the image is no longer needed"))).await;
        }
        last
    }
}

async fn just_made(docker: &Docker, name: &str) -> Found {
    docker
        .inspect(name)
        .await?
        .ok_or_else(|| Fault::Engine.because(format!("{name} was removed as soon as it was made")))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
