//! Names that lead to no file, or to one that the loader would refuse.

use super::{Fault, reinstall, reinstall_required};
use crate::model::audit::LibraryCopy;
use crate::model::fault::FaultKind;
use crate::model::library::Library;
use crate::model::protocol::Finding;
use crate::probe::audit::consumers::Consumer;
use crate::probe::audit::installed::Installed;
use crate::probe::audit::process::Missing;
use crate::probe::audit::{library, listed, read};

pub(super) fn faults(consumer: &Consumer, installed: &Installed, copies: &[LibraryCopy]) -> Vec<Fault> {
    let fault = |missing: &Missing| {
        let name = read::file_name(missing.name.as_ref());
        let needs = match &missing.wanted_by {
            Some(elf) => format!("{} needs {name}", installed.describe(elf)),
            None => format!("{} needs {name}", consumer.name),
        };
        let other_copies: Vec<_> =
            copies.iter().filter(|copy| copy.name.split(".so").next() == name.split(".so").next()).collect();
        let (message, fix) = match &missing.damaged {
            Some((path, why)) => (
                format!("{needs}, but {} cannot be loaded: {why}", path.display()),
                installed.wheel_of(path).map(|wheel| reinstall(&wheel.pin())),
            ),
            None => {
                let paths = listed(other_copies.iter().map(|it| it.path.display()));
                let others = if paths.is_empty() { paths } else { format!("; there is {paths}") };
                let message = format!("{needs}, which the loader would not find{others}");
                (message, fix(missing, consumer, installed, &other_copies))
            }
        };
        let finding = Finding { severity: missing.severity.min(consumer.severity), kind: kind(missing), message, fix };
        Fault { subject: name.to_owned(), finding }
    };
    consumer.process.missing.iter().map(fault).collect()
}

fn kind(missing: &Missing) -> FaultKind {
    let name = read::file_name(missing.name.as_ref());
    let wanted_by = missing.wanted_by.as_ref().and_then(|elf| library::of(elf.name()));
    match (library::of(name), wanted_by) {
        (Some(Library::Cudnn), _) | (_, Some(Library::Cudnn)) => FaultKind::CudnnMissing,
        (Some(Library::TensorRt), _) => FaultKind::TrtLibraryMissing,
        _ if name.starts_with("libnvrtc-builtins") => FaultKind::JitToolchain,
        _ => FaultKind::LibraryMissing,
    }
}

fn fix(missing: &Missing, consumer: &Consumer, installed: &Installed, other_copies: &[&LibraryCopy]) -> Option<String> {
    let name = missing.name.as_str();
    if name == "libz.so.1" {
        return Some("`apt-get install zlib1g`, or `dnf install zlib`".to_owned());
    }
    if let Some(versioned) = other_copies.first().filter(|_| name == "libnvrtc.so") {
        let link = missing.wanted_by.as_ref()?.dir().join(name);
        return Some(format!("`ln -s {} {}`", versioned.path.display(), link.display()));
    }
    if let Some(dir) = other_copies.iter().find(|copy| copy.name == name).and_then(|copy| copy.path.parent()) {
        return Some(format!("`export LD_LIBRARY_PATH={}:$LD_LIBRARY_PATH`", dir.display()));
    }
    let lost_from =
        installed.wheels.iter().find(|wheel| wheel.libraries.keys().any(|it| it.ends_with(name) && !it.exists()));
    lost_from
        .map(|wheel| reinstall(&wheel.pin()))
        .or_else(|| reinstall_required(consumer, name))
        .or_else(|| install(name, consumer))
}

/// The package that holds one of NVIDIA's libraries: a wheel for a framework, or else one from NVIDIA's repository.
fn install(name: &str, consumer: &Consumer) -> Option<String> {
    let version = library::name_version(name)?;
    let major = version.major();
    let cuda = consumer.process.objects.iter().find_map(|object| library::cuda_major(object.elf.name()));
    let command = match (library::of(name), consumer.wheel) {
        (Some(Library::TensorRt), _) => format!("apt-get install --reinstall libnvinfer{major}"),
        (Some(Library::Cudnn), Some(_)) => format!("pip install 'nvidia-cudnn-cu{}=={major}.*'", cuda?),
        (Some(Library::Cudnn), None) if major < 9 => format!("apt-get install --reinstall libcudnn{major}"),
        (Some(Library::Cudnn), None) => format!("apt-get install --reinstall libcudnn{major}-cuda-{}", cuda?),
        (Some(Library::Nvrtc), None) if name.contains("builtins") => {
            format!("apt-get install --reinstall cuda-nvrtc-{major}-{}", version.minor())
        }
        (_, Some(_)) => {
            let cuda = library::cuda_major(name).filter(|major| *major >= 12)?;
            format!("pip install 'cuda-toolkit[cudart,nvrtc,cublas,cufft,curand,cusolver,cusparse]=={cuda}.*'")
        }
        (_, None) => return None,
    };
    Some(format!("`{command}`"))
}
