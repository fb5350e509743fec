//! The parts of an image's name, with Docker's defaults filled in.

use std::fmt;

/// Displays in full, so that two spellings of one name compare equal.
#[derive(Debug, Clone, Copy)]
pub struct Reference<'a> {
    pub registry: &'a str,
    path: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub const HUB: &'static str = "docker.io";

    /// Accepts any text, and leaves it to the engine to reject an invalid name.
    pub fn parse(text: &'a str) -> Self {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (name, tag) = tagged.map_or((name, None), |(name, tag)| (name, Some(tag)));
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (Self::HUB, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (Self::HUB, name),
        };
        Self { registry, path, tag, digest }
    }

    pub fn repository(&self) -> String {
        let official = if self.registry == Self::HUB && !self.path.contains('/') { "library/" } else { "" };
        format!("{}/{official}{}", self.registry, self.path)
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.digest {
            Some(digest) => write!(f, "{}@{digest}", self.repository()),
            None => write!(f, "{}:{}", self.repository(), self.tag.unwrap_or("latest")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_filled_in_and_a_port_is_not_a_tag() {
        for (text, full) in [
            ("ubuntu", "docker.io/library/ubuntu:latest"),
            ("index.docker.io/ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
            ("nvidia/cuda:12.8.1", "docker.io/nvidia/cuda:12.8.1"),
            ("localhost/ml", "localhost/ml:latest"),
            ("localhost:5000/ml", "localhost:5000/ml:latest"),
            ("nvcr.io/nvidia/jax:25.10@sha256:ab", "nvcr.io/nvidia/jax@sha256:ab"),
        ] {
            assert_eq!(Reference::parse(text).to_string(), full);
        }
    }
}
