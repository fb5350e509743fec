//! One cell, from its image to its verdict.

use std::fmt::Write;
use std::mem;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::attempt::{self, Attempt};
use super::pool::{Claim, Lease};
use super::prepare::Ready;
use super::{Runner, control, now, place, turns};
use crate::engine::{EngineError, GpuRequest, Launch};
use crate::model::cell::{Cell, Entrypoint, GpuChoice};
use crate::model::progress::Progress;
use crate::model::protocol::{Concurrency, GpuUse, Plan, UserChecks};
use crate::model::results::{CellResult, CheckResult, Status, Verdict};
use crate::model::text::printable;
use crate::model::transcript::Transcript;
use crate::verdict::retry::{self, Crowding, Review};
use crate::verdict::{self, startup};

/// One run of a cell's checks, judged.
struct Try {
    result: CellResult,
    log: String,
    crowding: Crowding,
}

impl Runner<'_> {
    /// The cell's result, and its log. Nothing, if the run stopped while the cell was waiting for room.
    pub(super) async fn vet(&self, index: usize, cell: &Cell) -> Option<(CellResult, String)> {
        (self.tell)(Progress::Started { index, id: &cell.id });
        let start = Instant::now();
        let mut result = CellResult::not_run(cell, &self.id);
        let prepared = self.prepare(index, cell, &mut result).await;
        result.seconds = add_time(0.0, start.elapsed());
        let ready = match prepared {
            Ok(ready) => ready,
            // Being stopped is no reason to write over a result that the next run could carry over.
            Err(_) if self.stop.is_cancelled() && self.options.earlier.needs(&self.options.out, cell) => return None,
            Err(check) => {
                verdict::refuse(*check, &mut result);
                let log = log(&result, None);
                return Some((result, log));
            }
        };
        result.inputs = self.inputs(cell, &ready);
        if let Some(reused) = self.reuse(cell, &ready, &result).await {
            return Some(reused);
        }

        let mut first = self.try_once(index, cell, &ready, result.clone(), self.claim(cell)).await?;
        match retry::review(&first.result, first.crowding) {
            Review::Final => {}
            Review::FinalThough(note) => first.result.notes.push(note),
            // The first try of a stopped run says more than no try would, unless it blames the image.
            Review::Retry(_) if self.stop.is_cancelled() && first.result.verdict == Verdict::Error => {}
            Review::Retry(retry) => {
                (self.tell)(Progress::Retrying { index, why: &retry.note });
                result.seconds = first.result.seconds;
                let mut second = match self.try_once(index, cell, &ready, result.clone(), Claim::Alone).await {
                    Some(second) => second,
                    None => stopped(result),
                };
                retry.conclude(&mut second.result);
                return Some((second.result, format!("{}\nThe first try:\n{}", second.log, first.log)));
            }
        }
        Some((first.result, first.log))
    }

    async fn try_once(
        &self,
        index: usize,
        cell: &Cell,
        ready: &Ready<'_>,
        mut result: CellResult,
        claim: Claim,
    ) -> Option<Try> {
        let wanted = cell.commands.iter().map(|command| command.gpus as usize).max().unwrap_or(1).max(1);
        let mut gpus = place::candidates(&cell.gpus, ready.engine);
        loop {
            let lease = self.stop.run_until_cancelled(self.pool.admit(&gpus, wanted, claim)).await?;
            let start = Instant::now();
            result.vetted = Some(now());
            let company = self.company(&lease, claim, gpus.len());
            let attempt = self.probe(index, cell, ready, &lease, company).await;
            result.seconds = add_time(result.seconds, start.elapsed());
            match &attempt {
                Err(error @ EngineError::NoGpu(_)) if cell.gpus == GpuChoice::Auto && !gpus.is_empty() => {
                    let Some(why) = ready.engine.expected_gpu() else {
                        result.notes.push("no GPU is on offer, so only the checks that need none ran".to_owned());
                        gpus.clear();
                        continue;
                    };
                    verdict::refuse(lost_gpu(error, &why), &mut result);
                }
                Err(error) => verdict::refuse(*refusal(cell, error), &mut result),
                Ok(attempt) => {
                    record_start(cell, ready, attempt, &mut result);
                    verdict::judge(cell, &attempt.transcript, &attempt.ending, self.options.warnings, &mut result);
                }
            }
            let crowding = if lease.had_company() { Crowding::BesideOthers } else { Crowding::Alone };
            return Some(Try { log: log(&result, attempt.as_ref().ok()), result, crowding });
        }
    }

    async fn probe(
        &self,
        index: usize,
        cell: &Cell,
        ready: &Ready<'_>,
        lease: &Lease<'_>,
        company: Concurrency,
    ) -> Result<Attempt, EngineError> {
        let (wanted, heard) = watch::channel(None);
        let watch = |it: &Transcript| {
            wanted.send_if_modified(|known| mem::replace(known, it.gpu_lock.clone()) != it.gpu_lock);
            it.device().inspect(|device| lease.measured(device));
            (self.tell)(Progress::Checking { index, done: it.observations.len(), total: it.announced.len() })
        };
        let mut launch = self.launch(cell, ready, place::request(&lease.ids));
        launch.plan.concurrency = company;
        let turn = lease.turn();
        let mut attempt = tokio::select! {
            attempt = attempt::run(ready.engine, &launch, &self.stop, &watch) => attempt?,
            never = turns::serve(&turn, heard, &launch.go_ahead) => match never {},
        };
        if ready.image.is_some()
            && attempt.transcript.calls_for_a_control()
            && let Ok(docker) = self.docker().await
        {
            let control = control::run(docker, &self.images, launch.gpus, &self.id, &self.stop).await;
            attempt.transcript.host_is_sound =
                control.checks.iter().any(|it| it.error_ratio.is_some() && it.status == Status::Pass);
        }
        Ok(attempt)
    }

    /// A launch that runs one check, and none of the cell's own.
    pub(super) fn launch_only<'a>(
        &'a self,
        check: &str,
        cell: &'a Cell,
        ready: &'a Ready<'_>,
        gpus: GpuRequest<'a>,
    ) -> Launch<'a> {
        let mut launch = self.launch(cell, ready, gpus);
        let checks = check.parse().into_iter().collect();
        launch.plan = Plan { checks, declared: Vec::new(), user_checks: UserChecks::default(), ..launch.plan };
        launch
    }

    fn launch<'a>(&'a self, cell: &'a Cell, ready: &'a Ready<'_>, gpus: GpuRequest<'a>) -> Launch<'a> {
        let plan = Plan {
            token: attempt::token(),
            gpu: if gpus == GpuRequest::None { GpuUse::Off } else { GpuUse::Required },
            search: ready.search,
            suite: cell.suite,
            declared: cell.declared.clone(),
            checks: self.options.checks.clone(),
            skip: [cell.skip.as_slice(), &self.options.skip].concat(),
            user_checks: UserChecks { imports: cell.imports.clone(), commands: cell.commands.clone() },
            targets: cell.targets.clone(),
            python_path: ready.python_path.clone(),
            packages: None,
            timeout: cell.timeout,
            check_timeout: cell.check_timeout,
            concurrency: Concurrency::default(),
        };
        Launch {
            image: ready.image.as_deref(),
            plan,
            gpus,
            settings: &cell.container,
            secrets: &cell.secrets,
            entrypoint: if ready.image.is_some() { cell.container.entrypoint } else { Entrypoint::None },
            packages: ready.packages.as_ref().map(|installed| installed.dir.as_path()),
            run_id: &self.id,
            cell_id: &cell.id,
            go_ahead: Default::default(),
        }
    }
}

fn add_time(seconds: f64, more: Duration) -> f64 {
    ((seconds + more.as_secs_f64()) * 1000.0).round() / 1000.0
}

fn stopped(mut result: CellResult) -> Try {
    verdict::refuse(startup::stopped(), &mut result);
    Try { log: log(&result, None), result, crowding: Crowding::Alone }
}

fn record_start(cell: &Cell, ready: &Ready<'_>, attempt: &Attempt, result: &mut CellResult) {
    result.host.gpu_injection = attempt.injection;
    if ready.image.is_some() && attempt.transcript.has_started() {
        result.host.entrypoint = Some(attempt.entrypoint);
        if (cell.container.entrypoint, attempt.entrypoint) == (Entrypoint::Auto, Entrypoint::None) {
            result.notes.push("the image's entrypoint did not run the probe, so it was started directly".to_owned());
        }
    }
}

pub(super) fn refusal(cell: &Cell, error: &EngineError) -> Box<CheckResult> {
    let message = error.to_string();
    Box::new(match error {
        EngineError::Unreachable { .. } => startup::no_engine(&message),
        EngineError::NoGpu(_) => startup::no_gpu(&message),
        EngineError::Start(_) | EngineError::Operation { .. } => {
            startup::refused(&message, cell.container.user.as_deref())
        }
    })
}

/// For `gpus: auto`. `why` says why there should have been a GPU.
fn lost_gpu(error: &EngineError, why: &str) -> CheckResult {
    let fix = "Check the GPU with `nvidia-smi` and `gpuvet doctor`, or pass `--gpus none` to check what needs no GPU.";
    let message = format!("`gpus: auto` expected a GPU, since {why}; but {error}");
    CheckResult { fix: Some(fix.to_owned()), ..startup::no_gpu(&message) }
}

/// Every check with all that it printed, which the result keeps only for those that did not pass.
fn log(result: &CellResult, attempt: Option<&Attempt>) -> String {
    let mut log = format!("{}: {}\n{}\n", result.id, result.verdict, attempt.map_or("", |it| it.output.as_str()));
    for check in &result.checks {
        let observed = attempt.and_then(|it| it.transcript.observation(&check.id));
        let output = observed.map_or(&check.output, |it| &it.output);
        let _ = writeln!(log, "{} {}: {}", check.status, check.id, check.message);
        log.extend(output.lines().map(|line| format!("    {line}\n")));
    }
    printable(&log)
}
