//! A registry's credentials, from where the docker and podman commands keep them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use docker_credential::{CredentialRetrievalError as LookupError, DockerCredential, get_credential_from_reader};

use crate::engine::docker::{Docker, Login, Reference, config_folder};
use crate::secrets;

/// What `docker login` files Docker Hub under.
const HUB_KEY: &str = "https://index.docker.io/v1/";
/// A helper may be waiting for a passphrase that nobody will type.
const HELPER_PATIENCE: Duration = Duration::from_secs(60);

/// Like the docker command, a pull goes ahead without them where they cannot be had: the image may be public.
pub enum Credentials {
    Found(Login, PathBuf),
    Absent,
    /// Says why, in words that hold nothing of a file or of a helper's output.
    Unreadable(String),
}

impl Credentials {
    pub async fn find(docker: &Docker, registry: &str) -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|it| !it.is_empty());
        let podmans = variable("REGISTRY_AUTH_FILE")
            .or_else(|| Some(format!("{}/containers/auth.json", variable("XDG_RUNTIME_DIR")?)))
            .filter(|_| docker.is_podman());
        let files = [podmans.map(PathBuf::from), config_folder(&variable).map(|folder| folder.join("config.json"))];
        let server = if registry == Reference::HUB { HUB_KEY } else { registry }.to_owned();
        let search = tokio::task::spawn_blocking(move || {
            let mut answers = files.iter().flatten().map(|file| Self::in_file(file, &server));
            answers.find(|it| !matches!(it, Self::Absent)).unwrap_or(Self::Absent)
        });
        match tokio::time::timeout(HELPER_PATIENCE, search).await {
            Ok(Ok(credentials)) => credentials,
            _ => Self::Unreadable("the credential helper did not answer".to_owned()),
        }
    }

    fn in_file(path: &Path, server: &str) -> Self {
        let unreadable = |why: &str| Self::Unreadable(format!("{}: {why}", path.display()));
        let file = match File::open(path) {
            Ok(file) => file,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Self::Absent,
            Err(error) => return unreadable(&error.to_string()),
        };
        match get_credential_from_reader(std::io::BufReader::new(file), server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                secrets::suspect(&password);
                Self::Found(Login::Password { user, password }, path.to_owned())
            }
            Ok(DockerCredential::IdentityToken(token)) => {
                secrets::suspect(&token);
                Self::Found(Login::Token(token), path.to_owned())
            }
            Err(LookupError::NoCredentialConfigured) => Self::Absent,
            Err(LookupError::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => Self::Absent,
            Err(LookupError::HelperFailure { helper, .. }) => unreadable(&format!("{helper} failed")),
            Err(LookupError::HelperCommunicationError) => unreadable("its credential helper cannot be run"),
            Err(LookupError::MalformedHelperResponse) => unreadable("its credential helper's answer is malformed"),
            Err(_) => unreadable("it is malformed"),
        }
    }

    pub fn login(&self) -> Option<Login> {
        if let Self::Found(login, _) = self { Some(login.clone()) } else { None }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Found(_, file) => format!("the credentials came from {}", file.display()),
            Self::Absent => "no credentials were found for the registry".to_owned(),
            Self::Unreadable(why) => format!("no credentials were sent: {why}"),
        }
    }
}
