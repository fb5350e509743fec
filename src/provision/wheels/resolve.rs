//! Resolves a cell's requirements, letting a pin override a dependency only where it has to.
//!
//! Overriding every pin would be wrong: beside `torch==2.5.1`, a plain `torchvision` would become the newest release,
//! which was built for another torch.

use super::pip::Pip;
use super::requirement::Wanted;
use crate::provision::ProvisionError;

pub struct Resolution {
    pub pins: Vec<Wanted>,
    /// The cell's pins that went against another package's requirements.
    pub overrides: Vec<Wanted>,
}

pub async fn resolve(pip: Pip<'_>, wanted: &[Wanted]) -> Result<Resolution, ProvisionError> {
    let resolved = match pip.compile(wanted, &[]).await {
        Err(error) if error.is_cells_fault() && wanted.iter().any(Wanted::is_pin) => with_overrides(pip, wanted).await,
        outcome => outcome.map(|pins| Resolution { pins, overrides: Vec::new() }),
    };
    match resolved {
        Err(error) if error.is_cells_fault() => {
            // The cell is to blame only if every source was searched.
            check_access(pip, wanted).await?;
            match pip.settings.gaps.as_slice() {
                [] => Err(error),
                gaps => Err(ProvisionError::NotSearched { reason: gaps.join("; "), log: error.log().to_owned() }),
            }
        }
        outcome => outcome,
    }
}

/// Starts with every pin as an override, and drops each override that is not needed.
async fn with_overrides(pip: Pip<'_>, wanted: &[Wanted]) -> Result<Resolution, ProvisionError> {
    let mut names: Vec<_> = wanted.iter().filter(|it| it.is_pin()).map(|it| it.name.clone()).collect();
    names.sort();
    names.dedup();
    // All requirements on one name become overrides together. So their extras are kept, and they must still agree.
    let mut overrides: Vec<_> = wanted.iter().filter(|it| names.contains(&it.name)).cloned().collect();
    pip.compile(wanted, &overrides).await?;
    for name in &names {
        let fewer = without(&overrides, name);
        if attempt(pip, wanted, &fewer).await?.is_some() {
            overrides = fewer;
        }
    }
    // An override also replaces the extras that a dependency asks for, as `jax[cuda12]` does of its plugin.
    let mut with_extras = overrides.clone();
    for pin in &mut with_extras {
        let unpinned = attempt(pip, &without(wanted, &pin.name), &without(&overrides, &pin.name)).await?;
        pin.extras.extend(unpinned.into_iter().flatten().filter(|it| it.name == pin.name).flat_map(|it| it.extras));
    }
    let pins = pip.compile(wanted, &with_extras).await?;
    Ok(Resolution { pins, overrides: overrides.into_iter().filter(Wanted::is_pin).collect() })
}

/// Returns `None` if the requirements do not resolve.
async fn attempt(pip: Pip<'_>, wanted: &[Wanted], overrides: &[Wanted]) -> Result<Option<Vec<Wanted>>, ProvisionError> {
    match pip.compile(wanted, overrides).await {
        Err(error) if error.is_cells_fault() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// With several indexes, uv can report a refused login as a missing package. So each index is also tried alone.
async fn check_access(pip: Pip<'_>, wanted: &[Wanted]) -> Result<(), ProvisionError> {
    if pip.settings.indexes.len() > 1 {
        for index in &pip.settings.indexes {
            attempt(Pip { settings: &pip.settings.only(index), ..pip }, wanted, &[]).await?;
        }
    }
    Ok(())
}

fn without(requirements: &[Wanted], name: &str) -> Vec<Wanted> {
    requirements.iter().filter(|it| it.name != name).cloned().collect()
}
