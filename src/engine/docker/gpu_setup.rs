//! Tells a machine that has lost its GPU from one that never had one to give.

use std::fs;

use bollard::models::SystemInfo;

use crate::engine::machine::{nvidia_hardware, on_path};
use crate::model::environment::has_device_nodes;

pub const CDI_KIND: &str = "nvidia.com/gpu";
const DEFAULT_CDI_FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
const TOOLKIT_PROGRAMS: [&str; 2] = ["nvidia-ctk", "nvidia-container-runtime-hook"];

pub enum GpuSetup {
    /// The engine is set up for NVIDIA GPUs, and its machine has one or cannot be seen. The text says how that is known.
    Expected(String),
    /// The engine runs on this machine, which has no sign of an NVIDIA GPU.
    NoHardware,
    Unknown,
}

impl GpuSetup {
    pub fn of(info: &SystemInfo, address: &str) -> Self {
        // A socket may lead to a virtual machine, or be forwarded from another host.
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let (setup, hardware) = match address.starts_with("unix://") {
            true if info.kernel_version.as_deref() == Some(kernel.trim()) => match nvidia_hardware() {
                Some(hardware) => (reported_setup(info).or_else(|| installed_setup(info)), hardware),
                None if has_device_nodes() => return Self::Unknown,
                None => return Self::NoHardware,
            },
            _ => (reported_setup(info), "gpuvet cannot see the devices of its machine".to_owned()),
        };
        setup.map_or(Self::Unknown, |setup| Self::Expected(format!("{setup}, and {hardware}")))
    }
}

fn reported_setup(info: &SystemInfo) -> Option<String> {
    if info.runtimes.as_ref().is_some_and(|runtimes| runtimes.contains_key("nvidia")) {
        return Some("the engine has an `nvidia` runtime".to_owned());
    }
    let mut devices = info.discovered_devices.iter().flatten().filter_map(|device| device.id.as_deref());
    devices.find(|id| id.starts_with(CDI_KIND)).map(|id| format!("the engine lists the CDI device {id}"))
}

/// Podman and older Dockers do not list CDI devices, and no engine reports the toolkit's hook.
fn installed_setup(info: &SystemInfo) -> Option<String> {
    let folders = info.cdi_spec_dirs.iter().flatten().map(String::as_str).chain(DEFAULT_CDI_FOLDERS);
    let mut files = folders.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let spec = files.find(|file| fs::read_to_string(file).is_ok_and(|text| text.contains(CDI_KIND)));
    spec.map(|file| format!("{} is an NVIDIA CDI spec", file.display()))
        .or_else(|| TOOLKIT_PROGRAMS.into_iter().find_map(on_path))
}
