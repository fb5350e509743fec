//! Removes what a run added to the engine, and nothing that was there before.

use std::cell::RefCell;
use std::collections::HashSet;

use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::Docker;
use crate::engine::EngineError;
use crate::engine::image::{ImageDetails, Reference};
use crate::error::chain;

#[derive(Default)]
pub struct Pruner {
    /// The ids of the images that were there before the first pull or build.
    before: OnceCell<HashSet<String>>,
    /// The full names of the images that this run may remove.
    claimed: RefCell<HashSet<String>>,
    /// Claimed names that no cell needs any more. One waits here while a cell uses its image by another name.
    due: Mutex<Vec<String>>,
    /// The records of BuildKit's cache before the run's first build. A build holds the lock, so none is trimmed under it.
    pub cache: Mutex<Option<HashSet<String>>>,
}

fn in_full(name: &str) -> String {
    Reference::parse(name).to_string()
}

impl Pruner {
    /// Marks a name for removal. It is called before a pull or build, so one that is cut off as it ends is covered too.
    pub async fn claim(&self, docker: &Docker, name: &str) -> Result<(), EngineError> {
        self.before.get_or_try_init(|| docker.image_ids()).await?;
        self.claimed.borrow_mut().insert(in_full(name));
        Ok(())
    }

    pub fn has_claimed(&self, name: &str) -> bool {
        self.claimed.borrow().contains(&in_full(name))
    }

    /// Removes those of `unused` that were claimed, and says what it could not. `in_use` gives ids.
    pub async fn remove(
        &self,
        docker: &Docker,
        unused: Vec<String>,
        in_use: impl Fn() -> HashSet<String>,
    ) -> Vec<String> {
        let mut due = self.due.lock().await;
        due.extend(unused.into_iter().filter(|name| self.claimed.borrow_mut().remove(&in_full(name))));
        // An image that is named by its digest can go once its tags have.
        due.sort_by_key(|name| name.contains('@'));
        let mut notes = Vec::new();
        for name in std::mem::take(&mut *due) {
            let removed = match docker.inspect(&name).await {
                Ok(Some(image)) if in_use().contains(&image.id) => {
                    due.push(name);
                    continue;
                }
                Ok(Some(image)) => self.remove_name(docker, &name, &image).await,
                other => other.map(drop),
            };
            notes.extend(removed.err().map(|error| format!("--prune left an image behind: {}", chain(&error))));
        }
        notes
    }

    async fn remove_name(&self, docker: &Docker, name: &str, image: &ImageDetails) -> Result<(), EngineError> {
        let is_new = self.before.get().is_some_and(|ids| !ids.contains(&image.id));
        match Reference::parse(name).digest {
            Some(_) if is_new && image.tags.is_empty() => docker.remove_image(&image.id).await,
            // An image goes with its last tag, so one that was here with none keeps ours.
            None if is_new || image.tags.len() > 1 => docker.remove_image(name).await,
            _ => Ok(()),
        }
    }

    /// Frees what earlier builds left in BuildKit's cache. The build must hold the guard.
    pub async fn make_room(&self, docker: &Docker) -> MutexGuard<'_, Option<HashSet<String>>> {
        tracing::debug!("waiting for the build cache's lock");
        let mut cache = self.cache.lock().await;
        // A cache that cannot be listed or trimmed costs space, not results, and the next build tries again.
        match &*cache {
            None => *cache = docker.build_cache().await.ok(),
            Some(before) => drop(docker.trim_build_cache(before).await),
        }
        cache
    }
}
