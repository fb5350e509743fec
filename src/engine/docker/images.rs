//! Looks images up, imports them, tags them and removes them.

use std::collections::HashSet;

use bollard::query_parameters::{CreateImageOptions, ListImagesOptions, RemoveImageOptions, TagImageOptions};
use futures_util::TryStreamExt;

use super::{Docker, Reference, explain, status_of};
use crate::engine::EngineError;
use crate::secrets;

/// Marks an image that gpuvet assembled, with its tag as the value.
pub(super) const MINIMAL_LABEL: &str = "gpuvet.minimal";

#[derive(Debug, Clone)]
pub struct ImageDetails {
    pub id: String,
    pub digest: Option<String>,
    pub platform: String,
    pub tags: Vec<String>,
}

impl Docker {
    /// The image, if the engine has it. Secrets in its variables are masked from now on.
    pub async fn inspect(&self, reference: &str) -> Result<Option<ImageDetails>, EngineError> {
        let action = || format!("look up {reference}");
        // The reference becomes part of a URL's path.
        if reference.contains("..")
            || !reference.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-/:@[]".contains(&it))
        {
            return Err(EngineError::during(action(), "it is not an image reference"));
        }
        let image = match self.insist(|| self.api.inspect_image(reference)).await? {
            Err(error) if status_of(&error) == Some(404) => return Ok(None),
            other => other.map_err(|error| EngineError::during(action(), explain(&error)))?,
        };
        let variables = image.config.iter().flat_map(|config| config.env.iter().flatten());
        variables.filter_map(|it| it.split_once('=')).for_each(|(name, value)| secrets::inspect_variable(name, value));
        let digests = image.repo_digests.unwrap_or_default();
        let wanted = Reference::parse(reference);
        let own = digests.iter().find(|digest| Reference::parse(digest).repository() == wanted.repository());
        let digest = wanted.digest.or_else(|| Reference::parse(own.or(digests.first())?).digest);
        Ok(Some(ImageDetails {
            id: image.id.unwrap_or_else(|| reference.to_owned()),
            digest: digest.map(str::to_owned),
            tags: image.repo_tags.unwrap_or_default(),
            platform: format!("{}/{}", image.os.unwrap_or_default(), image.architecture.unwrap_or_default()),
        }))
    }

    /// Makes an image of a root file system's archive. `env` holds `NAME=value`.
    pub async fn import(&self, tag: &str, env: &[String], archive: Vec<u8>) -> Result<(), EngineError> {
        let changes =
            env.iter().map(|variable| format!("ENV {variable}")).chain([format!("LABEL {MINIMAL_LABEL}={tag}")]);
        // bollard cannot send the parameter more than once, and the engine reads it as lines of a Dockerfile.
        let changes = vec![changes.collect::<Vec<_>>().join("\n")];
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(tag.to_owned()),
            changes,
            ..Default::default()
        };
        let steps = self.api.create_image(Some(options), Some(bollard::body_full(archive.into())), None);
        self.unless_lost(steps.try_for_each(async |_| Ok(())))
            .await?
            .map_err(|error| EngineError::during(format!("import {tag}"), explain(&error)))
    }

    /// The id of every image, tagged or not.
    pub async fn image_ids(&self) -> Result<HashSet<String>, EngineError> {
        let listed =
            self.insist(|| self.api.list_images(Some(ListImagesOptions { all: true, ..Default::default() }))).await?;
        let images = listed.map_err(|error| EngineError::during("list images", explain(&error)))?;
        Ok(images.into_iter().map(|image| image.id).collect())
    }

    /// Makes `name` refer to the image, whatever it referred to before.
    pub async fn tag_image(&self, id: &str, name: &str) -> Result<(), EngineError> {
        let tag = Reference::parse(name).tag.unwrap_or("latest");
        let repo = name.strip_suffix(&format!(":{tag}")).unwrap_or(name);
        let options = TagImageOptions { repo: Some(repo.to_owned()), tag: Some(tag.to_owned()) };
        let tagged = self.insist(|| self.api.tag_image(id, Some(options.clone()))).await?;
        tagged.map_err(|error| EngineError::during(format!("tag the image as {name}"), explain(&error)))
    }

    /// Removes a name, and the image with its last one. Its parents stay, and so does an image that a container uses.
    pub async fn remove_image(&self, name: &str) -> Result<(), EngineError> {
        let options = RemoveImageOptions { force: false, noprune: true, ..Default::default() };
        match self.insist(|| self.api.remove_image(name, Some(options.clone()), None)).await? {
            Err(error) if status_of(&error) != Some(404) => {
                Err(EngineError::during(format!("remove {name}"), explain(&error)))
            }
            _ => Ok(()),
        }
    }
}
