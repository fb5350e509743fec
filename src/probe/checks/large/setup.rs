//! Puts one GEMM or convolution on the GPU, runs it through a library, and checks every element.

use std::time::{Duration, Instant};

use super::call::{Call, Handle, is_refusal};
use super::memory::Memory;
use crate::model::catalog::bugs::{self, Bug};
use crate::model::catalog::work::{MAX_SIZE, Work};
use crate::model::cell::Suite;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Outcome, Severity};
use crate::model::version::Version;
use crate::probe::bindings;
use crate::probe::bindings::driver::{Buffer, Gpu};
use crate::probe::bindings::reference::{Comparison, Contraction, Kernels, Tolerance};
use crate::probe::checks::measure::{GUARD_BYTES, LaunchError, POISON, real_cause, still_poisoned};
use crate::probe::checks::tally::{Tally, no_algorithm};
use crate::probe::context::{Checked, Context};
use crate::probe::oracle::contraction;
use crate::probe::oracle::encoding::decode;

/// One library, and what it takes to check its work.
#[derive(Clone, Copy)]
pub struct Bench<'a> {
    pub gpu: Gpu,
    pub kernels: &'a Kernels,
    pub handle: Handle<'a>,
    pub version: &'a Version,
    pub context: &'a Context,
    /// How long all algorithms together get for their sets of data after the first. One deep sum can take seconds.
    pub repeat_time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Algorithms {
    /// The first that takes the work, which is what an ordinary program gets.
    First,
    Offered,
}

impl Bench<'_> {
    /// The outcome, and the known bug whose trigger every algorithm that failed has.
    pub fn check(&self, work: &Work) -> (Outcome, Option<&'static Bug>) {
        let mut setup = match Setup::new(self, work) {
            Ok(setup) => setup,
            Err(outcome) => return (naming(work, outcome), None),
        };
        let algorithms = if self.context.plan.suite == Suite::Full { Algorithms::Offered } else { Algorithms::First };
        let (Ok(outcome) | Err(outcome)) = setup.check(algorithms);
        let call =
            |it: &usize| bugs::Call { work: *work, lt_algorithm: setup.call.in_cublas_lt(*it, self.handle, work) };
        let calls: Vec<_> = setup.failed.iter().map(call).collect();
        (naming(work, outcome), Bug::behind(&calls, self.version, self.gpu.capability().ok()))
    }

    /// For work that the table of bugs cannot name by a check's id.
    pub fn with_bug(&self, outcome: Outcome, bug: Option<&Bug>) -> Outcome {
        let known = |kind| {
            let bug = bug.filter(|bug| bug.explains(kind));
            bug.map(|bug| format!(". {}. {}", bug.describe(self.version), bug.advice())).unwrap_or_default()
        };
        match outcome {
            Outcome::Wrong { error, detail } => {
                Outcome::Wrong { error, detail: detail + &known(FaultKind::WrongResults) }
            }
            Outcome::Failed(message) if self.context.is_poisoned() => {
                Outcome::Failed(message + &known(FaultKind::IllegalAccess))
            }
            other => other,
        }
    }
}

/// Adds the shape to what an outcome says.
pub fn naming(work: &Work, outcome: Outcome) -> Outcome {
    match outcome {
        Outcome::Matched { error, detail } => Outcome::Matched { error, detail: format!("{work}: {detail}") },
        Outcome::Wrong { error, detail } => Outcome::Wrong { error, detail: format!("{work}: {detail}") },
        Outcome::Failed(message) => Outcome::Failed(format!("{work}: {message}")),
        other => other,
    }
}

/// Work whose operands are on the GPU.
pub struct Setup<'a> {
    bench: &'a Bench<'a>,
    work: Work,
    call: Call<'a>,
    /// The result's has a guard band at either end.
    buffers: [Buffer; 3],
    memory: Memory,
    /// The first algorithm that gave numbers.
    first_choice: Option<usize>,
    /// The algorithms that gave wrong numbers, or else the one that gave an error.
    failed: Vec<usize>,
    repeat_time_left: Duration,
    /// For how many of how many sets of data there was time, if not for all.
    cut_short: Option<(u32, u32)>,
    /// The least of the algorithms' `DataSets::share_tried`.
    share_tried: Option<f64>,
}

impl<'a> Setup<'a> {
    pub fn new(bench: &'a Bench<'a>, work: &Work) -> Checked<Self> {
        let gpu = bench.gpu;
        if let Some(reason) = work.unsupported(gpu.capability()?, bench.version) {
            return Err(Outcome::unsupported(reason));
        }
        if matches!(work, Work::Conv(_)) && work.elements().iter().any(|count| *count > MAX_SIZE) {
            return Err(Outcome::Unable(
                "the cuDNN calls that gpuvet makes take tensors of under 2^31 elements".into(),
            ));
        }
        bench.context.step(format!("preparing {work}"));
        let [a, b, out] = work.bytes();
        let neighbours = bench.context.plan.concurrency.on_gpu as u64;
        let [free, total] = gpu.memory()?;
        let memory = Memory { free, total, tensors: (a + b + out) as u64, neighbours };
        memory.room_for(0)?;
        let call = match Call::new(bench.handle, work, gpu.capability()?) {
            Err(error) if is_refusal(&error) => return Err(declined(work, &error.to_string())),
            other => other?,
        };
        let buffers = [memory.take(gpu, a)?, memory.take(gpu, b)?, memory.take(gpu, out + 2 * GUARD_BYTES)?];
        Ok(Self {
            bench,
            work: *work,
            call,
            buffers,
            memory,
            first_choice: None,
            failed: Vec::new(),
            repeat_time_left: bench.repeat_time,
            cut_short: None,
            share_tried: None,
        })
    }

    pub fn check(&mut self, algorithms: Algorithms) -> Checked<Outcome> {
        let mut tally = Tally::default();
        for (algorithm, name) in self.call.algorithms().into_iter().enumerate() {
            if algorithms == Algorithms::First && tally.has_computed() && !self.call.is_a_repeat(algorithm) {
                break;
            }
            self.bench.context.step(format!("running {name} on {}", self.work));
            let bytes = match self.call.workspace_bytes(algorithm) {
                Ok(bytes) => bytes,
                Err(error) => {
                    tally.add(name, Err(error.into()), is_refusal)?;
                    continue;
                }
            };
            let measured = self.memory.room_for(bytes).and_then(|()| self.memory.take(self.bench.gpu, bytes));
            let measured = measured.and_then(|workspace| match self.measure(algorithm, &workspace) {
                Err(LaunchError::Call(error)) if Memory::explains(self.bench.gpu, &error) => {
                    Err(self.memory.lacking(bytes))
                }
                other => Ok(other),
            });
            match measured {
                Ok(measured) => {
                    self.note(algorithm, &measured);
                    tally.add(name, measured, is_refusal)?;
                    self.bench.context.keep(tally.wrong_outcome().map(|it| naming(&self.work, it)));
                }
                Err(Outcome::Skipped(_)) if tally.has_computed() => {
                    tally.decline(format!("{name} (for lack of memory)"))
                }
                // A pass by a later choice would say nothing of the one that a program with more memory gets.
                Err(outcome) => return Err(outcome),
            }
        }
        Ok(match (tally.outcome(), self.cut_short) {
            (Ok(Outcome::Matched { .. }), Some((done, all))) => {
                let message =
                    format!("{}: it is right on {done} of {all} sets of data, and too slow for more", self.work);
                let fix =
                    "A dropped term could have been missed. Raise `check_timeout`, or use a GPU that is not busy.";
                Outcome::found(Severity::Warn, FaultKind::Timeout, message, Some(fix.to_owned()))
            }
            (Ok(Outcome::Matched { error, mut detail }), None) => {
                let percent = self.share_tried.map(|it| 100.0 * it);
                detail.extend(
                    percent.map(|it| format!("; the sum is so deep that about {it:.1}% of its terms were tried")),
                );
                Outcome::Matched { error, detail }
            }
            (outcome, _) => outcome.unwrap_or_else(|why| declined(&self.work, &why)),
        })
    }

    fn note(&mut self, algorithm: usize, measured: &Result<f64, LaunchError>) {
        match measured {
            Ok(_) => _ = self.first_choice.get_or_insert(algorithm),
            Err(LaunchError::Call(error)) if is_refusal(error) || !self.failed.is_empty() => {}
            Err(_) => self.failed.push(algorithm),
        }
    }

    /// What starts the algorithm that an ordinary program gets, once that has been checked.
    pub fn first_choice(&self) -> Checked<impl Fn() -> bindings::Result<()>> {
        let algorithm = self.first_choice.ok_or_else(|| Outcome::Unable("no algorithm has run".to_owned()))?;
        let workspace = self.memory.take(self.bench.gpu, self.call.workspace_bytes(algorithm)?)?;
        Ok(move || self.launch(algorithm, &workspace))
    }

    fn launch(&self, algorithm: usize, workspace: &Buffer) -> bindings::Result<()> {
        let [a, b, out] = &self.buffers;
        self.call.launch(algorithm, workspace.all(), [a.all(), b.all(), out.inside(GUARD_BYTES)])
    }

    fn measure(&mut self, algorithm: usize, workspace: &Buffer) -> Result<f64, LaunchError> {
        let (sets, tolerance) = self.call.test(algorithm, &self.work, self.bench.gpu.capability()?);
        let on = |number| self.measure_on(&sets.get(number), tolerance, || self.launch(algorithm, workspace));
        // The first call also loads the library's kernels, and is not timed.
        let (mut worst, start, mut done) = (on(0)?, Instant::now(), 1);
        while done < sets.count && start.elapsed() < self.repeat_time_left {
            (worst, done) = (worst.max(on(done)?), done + 1);
        }
        self.repeat_time_left = self.repeat_time_left.saturating_sub(start.elapsed());
        self.cut_short = self.cut_short.or((done < sets.count).then_some((done, sets.count)));
        self.share_tried = self.share_tried.into_iter().chain(sets.share_tried).reduce(f64::min);
        Ok(worst)
    }

    fn measure_on(
        &self,
        data: &Contraction,
        tolerance: Tolerance,
        launch: impl Fn() -> bindings::Result<()>,
    ) -> Result<f64, LaunchError> {
        let (&Bench { gpu, kernels, .. }, output) = (self.bench, &self.buffers[2]);
        for (tensor, buffer) in contraction::tensors(&self.work, data).into_iter().zip(&self.buffers[..2]) {
            kernels.fill(tensor, buffer.all())?;
        }
        gpu.set(output.all(), POISON)?;
        if data.beta != 0 {
            kernels.fill(&data.out, output.inside(GUARD_BYTES))?;
        }
        // Libraries may work on streams of their own.
        gpu.synchronize()?;
        launch().map_err(|error| real_cause(gpu, error))?;
        for start in [0, GUARD_BYTES + self.work.bytes()[2]] {
            still_poisoned(&gpu.read(output.part(start, GUARD_BYTES))?)?;
        }
        match kernels.compare(data, output.inside(GUARD_BYTES), tolerance)? {
            Comparison::Right(ratio) => Ok(ratio),
            Comparison::Wrong { count, first, found, expected } => {
                Err(LaunchError::Wrong { ratio: None, detail: self.describe(count, first, found, expected, tolerance) })
            }
        }
    }

    fn describe(&self, count: u64, first: u64, found: u64, expected: i32, tolerance: Tolerance) -> String {
        let ([.., dims], dtype, total) = (self.work.extents(), self.work.dtypes()[2], self.work.elements()[2]);
        let inner = |axis: usize| dims[axis + 1..].iter().product::<usize>();
        let place: Vec<_> = (0..dims.len()).map(|axis| first as usize / inner(axis) % dims[axis]).collect();
        let bytes = &found.to_le_bytes()[..dtype.byte_size()];
        let bound = tolerance.relative * expected.abs() as f32 + tolerance.absolute;
        let bound = if bound > 0.0 { format!("± {bound:.1e}") } else { "exactly".to_owned() };
        let what = match self.work {
            Work::Gemm(case) if place[2] >= case.shape.m => "is padding, and was overwritten".to_owned(),
            _ if bytes.iter().all(|byte| *byte == POISON) => "was never written".to_owned(),
            _ => format!("is {:?}, and should be {expected} {bound}", decode(bytes, dtype)[0]),
        };
        format!("{count} of {total} elements are wrong; the first, element {first} at {place:?} of {dims:?}, {what}")
    }
}

fn declined(work: &Work, why: &str) -> Outcome {
    // Libraries document limits at this size, and frameworks answer a refusal by splitting the work.
    if work.bytes().iter().any(|bytes| *bytes > MAX_SIZE) {
        return Outcome::unsupported(format!("{} does not take work of this size: {why}", work.library()));
    }
    no_algorithm(Severity::Fail, &work.library().to_string(), &work.to_string(), why)
}
