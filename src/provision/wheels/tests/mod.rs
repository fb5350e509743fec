//! These run the real uv, against folders and indexes of their own.

mod resolving;
mod sources;
mod storing;

use super::*;
use crate::model::version::Version;
use crate::provision::cache::entries;
use crate::provision::fixtures::{Index, Mode, quiet, wheel, wheel_of, write};
use crate::provision::lab::Lab;

impl Lab {
    /// As a run of its own.
    async fn install(&self, requirements: &[&str]) -> Result<Installed, ProvisionError> {
        self.install_with(&Installer::default(), requirements).await
    }

    async fn install_with(&self, installer: &Installer, requirements: &[&str]) -> Result<Installed, ProvisionError> {
        let requirements = requirements.iter().map(|text| (*text).to_owned()).collect();
        let packages = Packages { requirements, extra_indexes: self.extra_indexes.clone() };
        let target = Target { glibc: Version::new(&[2, 28]), python: Version::new(&[3, 12]) };
        installer.install(&self.shell, &self.cache, &packages, &target, &quiet).await
    }
}

fn listed(installed: &Installed) -> Vec<String> {
    installed.versions.iter().map(|(name, version)| format!("{name} {version}")).collect()
}

fn text(installed: &Installed, file: &str) -> String {
    fs::read_to_string(installed.dir.join(file)).unwrap()
}

/// Every file and folder under `dir`.
fn walk(dir: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| if path.is_dir() { [walk(&path), vec![path]].concat() } else { vec![path] };
    entries(dir).unwrap().into_iter().flat_map(below).collect()
}
