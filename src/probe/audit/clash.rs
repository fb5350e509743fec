//! Wheels that install the same library file, such as cuDNN's for CUDA 12 and for CUDA 13. The later one wins.

use strum::VariantArray;

use super::installed::{Installed, Wheel};
use super::{Check, id};
use crate::model::fault::FaultKind;
use crate::model::framework::Framework;
use crate::model::protocol::{Outcome, Severity};

/// This only warns: the remaining copy often works for both, and `link` reports it if it does not.
pub fn check(installed: &Installed) -> Option<Check> {
    let prefixes = Framework::VARIANTS.iter().flat_map(|it| it.spec().clashing_wheels).chain(&["nvidia_", "tensorrt"]);
    let is_for_gpus = |wheel: &&Wheel| prefixes.clone().any(|prefix| wheel.distribution.name.starts_with(prefix));
    let wheels: Vec<_> = installed.wheels.iter().filter(is_for_gpus).collect();
    let pairs = wheels.iter().enumerate().flat_map(|(index, a)| wheels[index + 1..].iter().map(move |b| (*a, *b)));
    let (mut messages, mut fixes) = (Vec::new(), Vec::new());
    for (a, b) in pairs {
        let shared: Vec<_> = a.libraries.keys().filter(|file| b.libraries.contains_key(*file)).collect();
        // Sizes tell whose copy is there, but only for a file whose size differs between the two.
        let Some(file) = shared.iter().min_by_key(|file| a.wrote(file) == b.wrote(file)) else { continue };
        let survivor = match (a.wrote(file), b.wrote(file)) {
            (true, false) => format!(", and the copy there is from {}", a.pin()),
            (false, true) => format!(", and the copy there is from {}", b.pin()),
            _ => String::new(),
        };
        messages.push(format!("{} and {} both install {}{survivor}", a.pin(), b.pin(), file.display()));
        fixes.extend([a, b].map(|wheel| wheel.distribution.name.replace('_', "-")));
    }
    let outcome = if messages.is_empty() {
        Outcome::Worked(format!("no two of the {} GPU wheels install the same library", wheels.len()))
    } else {
        let fix = format!("`pip uninstall -y {}`, then install one of each pair", fixes.join(" "));
        Outcome::found(Severity::Warn, FaultKind::CudaLibConflict, messages.join("; "), Some(fix))
    };
    (!wheels.is_empty()).then(|| (id("wheels"), outcome))
}
