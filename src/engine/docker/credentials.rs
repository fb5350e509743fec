//! A registry's credentials, from where the docker and podman commands keep them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::auth::DockerCredentials;
use docker_credential::{CredentialRetrievalError as LookupError, DockerCredential, get_credential_from_reader};

use super::Product;
use super::address::config_folder;
use crate::engine::image::Reference;
use crate::provision::shell::Shell;
use crate::secrets;

/// The key under which `docker login` stores Docker Hub's credentials.
const HUB_KEY: &str = "https://index.docker.io/v1/";
/// A helper may be waiting for a passphrase that nobody will type.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

/// Like the docker command, a pull goes ahead without them if they cannot be read: the image may be public.
///
/// It has no `Debug`, so that it cannot be printed by mistake.
pub enum Credentials {
    Found(Box<DockerCredentials>, PathBuf),
    Absent,
    /// Says why, in words that hold nothing of a file or of a helper's output.
    Unreadable(String),
}

impl Credentials {
    pub(super) async fn find(product: Product, registry: &str) -> Self {
        tracing::debug!(registry, "looking for credentials");
        let shell = Shell::current();
        let usual = || Some(shell.path("XDG_RUNTIME_DIR")?.join("containers/auth.json"));
        let podmans = shell.path("REGISTRY_AUTH_FILE").or_else(usual).filter(|_| product == Product::Podman);
        let files = [podmans, config_folder(&shell).map(|folder| folder.join("config.json"))];
        let server = if registry == Reference::HUB { HUB_KEY } else { registry }.to_owned();
        let search = tokio::task::spawn_blocking(move || {
            let mut answers = files.iter().flatten().map(|file| Self::in_file(file, &server));
            answers.find(|it| !matches!(it, Self::Absent)).unwrap_or(Self::Absent)
        });
        match tokio::time::timeout(HELPER_TIMEOUT, search).await {
            Ok(Ok(credentials)) => credentials,
            _ => Self::Unreadable("the credential helper did not answer".to_owned()),
        }
    }

    fn in_file(path: &Path, server: &str) -> Self {
        let unreadable = |why: &str| Self::Unreadable(format!("{}: {why}", path.display()));
        let found = |login| Self::Found(Box::new(login), path.to_owned());
        let file = match File::open(path) {
            Ok(file) => file,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Self::Absent,
            Err(error) => return unreadable(&error.to_string()),
        };
        match get_credential_from_reader(std::io::BufReader::new(file), server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                secrets::suspect(&password);
                found(DockerCredentials { username: Some(user), password: Some(password), ..Default::default() })
            }
            Ok(DockerCredential::IdentityToken(token)) => {
                secrets::suspect(&token);
                found(DockerCredentials { identitytoken: Some(token), ..Default::default() })
            }
            Err(LookupError::NoCredentialConfigured) => Self::Absent,
            Err(LookupError::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => Self::Absent,
            Err(LookupError::HelperFailure { helper, .. }) => unreadable(&format!("{helper} failed")),
            Err(LookupError::HelperCommunicationError) => unreadable("its credential helper cannot be run"),
            Err(LookupError::MalformedHelperResponse) => unreadable("its credential helper's answer is malformed"),
            Err(_) => unreadable("it is malformed"),
        }
    }

    pub fn login(&self, registry: &str) -> Option<DockerCredentials> {
        let Self::Found(login, _) = self else { return None };
        Some(DockerCredentials { serveraddress: Some(registry.to_owned()), ..*login.clone() })
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Found(_, file) => format!("the credentials came from {}", file.display()),
            Self::Absent => "no credentials were found for the registry".to_owned(),
            Self::Unreadable(why) => format!("no credentials were sent: {why}"),
        }
    }
}
