//! What the machine that runs the cells has: cores, memory and NVIDIA hardware.

use std::num::NonZeroUsize;
use std::path::Path;
use std::{env, fs};

const NVIDIA_PCI_VENDOR: &str = "0x10de";
/// The class of display controllers, which includes the 3D controllers of data centres.
const DISPLAY_PCI_CLASS: &str = "0x03";

#[derive(Debug, Clone, Copy)]
pub struct Machine {
    pub cores: usize,
    pub memory_bytes: u64,
}

impl Machine {
    pub fn this_one() -> Self {
        let listing = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let available = listing.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"));
        Self {
            cores: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            memory_bytes: available.and_then(|kib| kib.trim().parse().ok()).map_or(0, |kib: u64| kib << 10),
        }
    }
}

/// What shows that this machine has, or had, an NVIDIA GPU. Either sign outlasts a GPU that has stopped working.
pub fn nvidia_hardware() -> Option<String> {
    let is_gpu = |device: &fs::DirEntry| {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        read("vendor").trim() == NVIDIA_PCI_VENDOR && read("class").starts_with(DISPLAY_PCI_CLASS)
    };
    if let Some(gpu) = fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten().find(is_gpu) {
        return Some(format!("this machine has an NVIDIA GPU at PCI address {}", gpu.file_name().display()));
    }
    let is_loaded = ["/proc/driver/nvidia/version", "/sys/module/nvidia"].iter().any(|path| Path::new(path).exists());
    is_loaded.then(|| "NVIDIA's driver is loaded".to_owned())
}

/// A sentence saying that `program` is on the PATH, if it is.
pub fn on_path(program: &str) -> Option<String> {
    let is_there = env::split_paths(&env::var_os("PATH")?).any(|folder| folder.join(program).is_file());
    is_there.then(|| format!("{program} is on the PATH"))
}

/// The indexes of this machine's NVIDIA GPUs, as its kernel driver lists them.
pub fn local_gpus() -> Vec<String> {
    let count = fs::read_dir("/proc/driver/nvidia/gpus").map_or(0, Iterator::count);
    // In a container that list is the host's, and the device nodes say how many are within reach.
    let nodes = (0..64).filter(|minor| Path::new(&format!("/dev/nvidia{minor}")).exists()).count();
    (0..count.min(nodes).max(1)).map(|index| index.to_string()).collect()
}
