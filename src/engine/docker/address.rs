//! Where the engine is: what the user's environment and Docker context say, or else the usual sockets.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::engine::EngineError;
use crate::error::cause;
use crate::hash::sha256;
use crate::provision::shell::Shell;

const DOCKER_SOCKET: &str = "/var/run/docker.sock";

/// The docker command's folder of settings.
pub fn config_folder(shell: &Shell) -> Option<PathBuf> {
    shell.path("DOCKER_CONFIG").or_else(|| Some(shell.path("HOME")?.join(".docker")))
}

/// The address to try, and those to fall back on. An address that the user named has no fallback, since
/// another engine would have other images.
pub fn candidates(shell: &Shell) -> Result<(String, Vec<String>), EngineError> {
    if let Some(address) = named(shell)? {
        return Ok((address, Vec::new()));
    }
    let rootless = |socket: &str| shell.var("XDG_RUNTIME_DIR").map(|folder| format!("{folder}/{socket}"));
    let usual = [
        Some(DOCKER_SOCKET.to_owned()),
        rootless("docker.sock"),
        rootless("podman/podman.sock"),
        Some("/run/podman/podman.sock".to_owned()),
    ];
    let mut present = usual.into_iter().flatten().filter(|it| Path::new(it).exists()).map(|it| format!("unix://{it}"));
    Ok((present.next().unwrap_or_else(|| format!("unix://{DOCKER_SOCKET}")), present.collect()))
}

fn named(shell: &Shell) -> Result<Option<String>, EngineError> {
    if let Some(address) = shell.var("DOCKER_HOST") {
        let tls = shell.var("DOCKER_TLS_VERIFY").or_else(|| shell.var("DOCKER_TLS"));
        return supported(address, tls.map_or(Transport::Plain, |_| Transport::Tls)).map(Some);
    }
    let folder = config_folder(shell).unwrap_or_default();
    let current = || Some(read_json(&folder.join("config.json"))?["currentContext"].as_str()?.to_owned());
    match shell
        .var("DOCKER_CONTEXT")
        .map(str::to_owned)
        .or_else(current)
        .filter(|name| !["", "default"].contains(&name.as_str()))
    {
        Some(context) => of_context(&folder, &context).map(Some),
        None => shell.var("CONTAINER_HOST").map(|address| supported(address, Transport::Plain)).transpose(),
    }
}

fn of_context(folder: &Path, name: &str) -> Result<String, EngineError> {
    let hash = sha256(name);
    let file = folder.join("contexts/meta").join(&hash).join("meta.json");
    let address = read_json(&file).and_then(|meta| Some(meta["Endpoints"]["docker"]["Host"].as_str()?.to_owned()));
    let address = address.ok_or_else(|| EngineError::Unreachable {
        address: format!("the Docker context `{name}`"),
        source: cause(format!("{} does not describe it", folder.join("contexts").display())),
    })?;
    supported(&address, if folder.join("contexts/tls").join(hash).exists() { Transport::Tls } else { Transport::Plain })
}

#[derive(PartialEq)]
enum Transport {
    Plain,
    Tls,
}

/// Registry passwords travel on this connection, so one that should have TLS is never tried without.
fn supported(address: &str, transport: Transport) -> Result<String, EngineError> {
    let address = address.to_owned();
    match address.split_once("://") {
        Some(("unix", _)) => Ok(address),
        Some(("tcp" | "http", _)) if transport == Transport::Plain => Ok(address),
        _ => Err(EngineError::Unreachable {
            address,
            source: cause(
                "gpuvet speaks unix:// and plain tcp://, not TLS or SSH; forward the engine's socket with `ssh -L`",
            ),
        }),
    }
}

fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::chain;
    use crate::provision::fixtures::shell;

    fn found(variables: &[(&str, &str)]) -> Result<(String, Vec<String>), String> {
        candidates(&shell(Path::new("/"), variables)).map_err(|error| chain(&error))
    }

    #[test]
    fn a_named_engine_has_no_fallback() {
        let both = [("DOCKER_HOST", "unix:///a"), ("CONTAINER_HOST", "unix:///b")];
        assert_eq!(found(&both), Ok(("unix:///a".to_owned(), vec![])));
        assert_eq!(found(&both[1..]), Ok(("unix:///b".to_owned(), vec![])));
        let absent = found(&[("DOCKER_CONFIG", "/nonexistent"), ("DOCKER_CONTEXT", "lab")]);
        assert!(absent.unwrap_err().contains("the Docker context `lab`"));
    }

    #[test]
    fn tls_is_never_dropped() {
        assert!(found(&[("DOCKER_HOST", "tcp://a.test:2375")]).is_ok());
        assert!(found(&[("DOCKER_HOST", "tcp://a.test:2376"), ("DOCKER_TLS_VERIFY", "1")]).is_err());
        assert!(found(&[("DOCKER_HOST", "ssh://a.test")]).unwrap_err().contains("ssh -L"));
    }

    #[test]
    fn rootless_docker_comes_before_rootless_podman() {
        let folder = tempfile::tempdir().unwrap();
        let runtime = folder.path().to_str().unwrap();
        fs::create_dir(folder.path().join("podman")).unwrap();
        let sockets = ["docker.sock", "podman/podman.sock"];
        sockets.iter().for_each(|socket| fs::write(folder.path().join(socket), "").unwrap());
        let (first, others) = found(&[("XDG_RUNTIME_DIR", runtime)]).unwrap();
        let own: Vec<_> = [first].into_iter().chain(others).filter(|it| it.contains(runtime)).collect();
        assert_eq!(own, sockets.map(|socket| format!("unix://{runtime}/{socket}")));
    }
}
