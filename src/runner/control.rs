//! The control run: the driver's checks on the minimal image, which tells a broken host from a broken image.

use tokio_util::sync::CancellationToken;

use super::attempt;
use super::cell::refusal;
use crate::engine::docker::Docker;
use crate::engine::{GpuRequest, Launch};
use crate::error::chain;
use crate::model::catalog::DRIVER_PTX;
use crate::model::cell::{Base, Cell, Entrypoint};
use crate::model::protocol::Plan;
use crate::model::results::{CellResult, CheckResult};
use crate::provision::image::Images;
use crate::provision::minimal::Recipe;
use crate::verdict::{self, Warnings, startup};

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);

/// A cell's result, with the `driver` checks or with what kept them from running.
pub async fn run(
    docker: &Docker,
    images: &Images,
    gpus: GpuRequest<'_>,
    run_id: &str,
    stop: &CancellationToken,
) -> CellResult {
    let cell = Cell::new("control".to_owned(), Base::Minimal);
    let mut result = CellResult::not_run(&cell, run_id);
    let attempt = async {
        let recipe = Recipe::new(None).map_err(|error| startup::no_image(&chain(&error)))?;
        let image =
            images.minimal(docker, recipe, &|_| {}).await.map_err(|error| startup::no_image(&error.to_string()))?;
        let plan = Plan {
            token: attempt::token(),
            checks: DRIVER_PTX.parse().into_iter().collect(),
            timeout: TIMEOUT,
            ..Plan::default()
        };
        let (settings, entrypoint) = (&cell.container, Entrypoint::None);
        let launch = Launch {
            image: Some(&image.id),
            plan,
            gpus,
            settings,
            secrets: &[],
            entrypoint,
            packages: None,
            run_id,
            cell_id: &cell.id,
            go_ahead: Default::default(),
        };
        attempt::run(docker, &launch, stop, &|_| {}).await.map_err(|error| refusal(&cell, &error))
    };
    match attempt.await {
        Ok(attempt) => {
            result.host.gpu_injection = attempt.injection;
            verdict::judge(&cell, &attempt.transcript, &attempt.ending, Warnings::Allowed, &mut result);
            // The minimal image is meant to hold nothing.
            result.checks.retain(|check| ["driver", "cell"].contains(&check.id.group()));
        }
        Err(check) => verdict::refuse(CheckResult::clone(&check), &mut result),
    }
    result
}
