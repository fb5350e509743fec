//! The things whose versions gpuvet reads, and what a cell declares about them.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::framework::Framework;
use super::library::Library;
use super::serde_as_text;
use super::version::{Requirement, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Component {
    #[strum(transparent)]
    Library(Library),
    Python,
    #[strum(transparent)]
    Framework(Framework),
}

impl Component {
    pub fn all() -> impl Iterator<Item = Self> {
        let libraries = Library::VARIANTS.iter().copied().map(Self::Library);
        libraries.chain([Self::Python]).chain(Framework::VARIANTS.iter().copied().map(Self::Framework))
    }
}

impl FromStr for Component {
    type Err = strum::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("python") {
            return Ok(Self::Python);
        }
        text.parse().map(Self::Library).or(text.parse().map(Self::Framework))
    }
}

serde_as_text!(Component);

/// What a declaration is about: `cudnn`, or the copy that a framework loads, `torch.cudnn`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    pub framework: Option<Framework>,
    pub component: Component,
}

impl Subject {
    pub fn loaded_by(framework: Framework, library: Library) -> Self {
        Self { framework: Some(framework), component: Component::Library(library) }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let of = |&framework| Library::VARIANTS.iter().map(move |&library| Self::loaded_by(framework, library));
        Component::all().map(Self::from).chain(Framework::VARIANTS.iter().flat_map(of))
    }

    /// The component that its name starts with: `torch` for `torch.cudnn`.
    pub fn root(self) -> Component {
        self.framework.map_or(self.component, Component::Framework)
    }
}

impl From<Component> for Subject {
    fn from(component: Component) -> Self {
        Self { framework: None, component }
    }
}

impl From<Library> for Subject {
    fn from(library: Library) -> Self {
        Component::Library(library).into()
    }
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let subject = match text.split_once('.') {
            Some((framework, library)) => framework.parse().and_then(|it| Ok(Self::loaded_by(it, library.parse()?))),
            None => text.parse::<Component>().map(Self::from),
        };
        static NAMES: LazyLock<String> =
            LazyLock::new(|| Vec::from_iter(Component::all().map(|it| it.to_string())).join(", "));
        subject.map_err(|_| format!("`{text}` is not a component ({}) or a framework's library (torch.cudnn)", *NAMES))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.framework {
            Some(framework) => write!(f, "{framework}.{}", self.component),
            None => write!(f, "{}", self.component),
        }
    }
}

serde_as_text!(Subject);

/// A cell's statement that the image has a component, in some version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    pub subject: Subject,
    pub requirement: Requirement,
}

impl Declaration {
    /// Reads a declared value. `none`, `cpu` and an empty value declare nothing.
    pub fn parse(subject: Subject, value: &str) -> Result<Option<Self>, String> {
        if ["", "none", "cpu"].contains(&value.trim().to_ascii_lowercase().as_str()) {
            return Ok(None);
        }
        Ok(Some(Self { subject, requirement: value.parse()? }))
    }

    pub fn is_met_by(&self, found: &Version) -> bool {
        // Toolkit 12.4.1 has runtime 12.4.127, and no library reports the build number in its package's version.
        let by_minor = matches!(self.subject.component, Component::Library(library) if library.omits_patch());
        self.requirement.accepts(found, if by_minor { 2 } else { 3 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn met(subject: &str, declared: &str, found: &str) -> bool {
        Declaration::parse(subject.parse().unwrap(), declared).unwrap().unwrap().is_met_by(&found.parse().unwrap())
    }

    #[test]
    fn cuda_is_compared_by_major_and_minor() {
        assert!(met("cuda", "12.4.1", "12.4.127"));
        assert!(met("PyTorch.cuda", "12.4.1", "12.4"));
        assert!(!met("cuda", "12.4.1", "12.5.1"));
    }

    #[test]
    fn a_declared_build_number_is_ignored() {
        assert!(met("cudnn", "9.1.0.70", "9.1.0"));
        assert!(!met("cudnn", "9.1.1.17", "9.1.0"));
    }
}
