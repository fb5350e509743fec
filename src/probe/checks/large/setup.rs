//! Puts one GEMM or convolution on the GPU, runs it through a library, and checks every element.

use std::fmt;
use std::time::{Duration, Instant};

use super::memory::Memory;
use crate::model::catalog::work::{MAX_SIZE, Work};
use crate::model::cell::Suite;
use crate::model::fault::FaultKind;
use crate::model::protocol::{Outcome, Severity};
use crate::model::version::Version;
use crate::probe::bindings::cublas::{self, Reduction};
use crate::probe::bindings::cublas_lt::{self, CublasLt, Operands, Product};
use crate::probe::bindings::cudnn::{self, Convolution, Cudnn};
use crate::probe::bindings::driver::{Buffer, Gpu};
use crate::probe::bindings::reference::{Comparison, Contraction, Kernels, Tolerance};
use crate::probe::bindings::{self, Error};
use crate::probe::checks::measure::{GUARD_BYTES, LaunchError, POISON, real_cause, still_poisoned};
use crate::probe::checks::tally::{Tally, no_algorithm};
use crate::probe::context::{Checked, Context};
use crate::probe::oracle::encoding::decode;
use crate::probe::oracle::{self, contraction};

#[derive(Clone, Copy)]
pub enum Handle<'a> {
    Cublas(&'a CublasLt),
    Cudnn(&'a Cudnn),
}

/// One library, and what it takes to check its work.
#[derive(Clone, Copy)]
pub struct Bench<'a> {
    pub gpu: Gpu,
    pub kernels: &'a Kernels,
    pub handle: Handle<'a>,
    pub version: &'a Version,
    pub context: &'a Context,
    /// After this long, an algorithm gets no further set of data. A library can take seconds over one deep sum.
    pub repeat_time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Algorithms {
    /// The first that takes the work, which is what an ordinary program gets.
    First,
    Offered,
}

impl Bench<'_> {
    pub fn check(&self, work: &Work) -> Checked<Outcome> {
        let (Ok(outcome) | Err(outcome)) = Setup::new(self, work).and_then(|mut setup| setup.check(self.algorithms()));
        Ok(naming(work, outcome))
    }

    pub fn algorithms(&self) -> Algorithms {
        if self.context.plan.suite == Suite::Full { Algorithms::Offered } else { Algorithms::First }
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

enum Call<'a> {
    Gemm(Product<'a>, Vec<cublas_lt::Algorithm>),
    Conv(Convolution<'a>, Vec<cudnn::Algorithm>),
}

impl<'a> Call<'a> {
    fn new(bench: &Bench<'a>, work: &Work) -> bindings::Result<Self> {
        match (bench.handle, *work) {
            (Handle::Cublas(lt), Work::Gemm(case)) => {
                let product = lt.product(case, Reduction::Any)?;
                product.algorithms().map(|algorithms| Self::Gemm(product, algorithms))
            }
            (Handle::Cudnn(cudnn), Work::Conv(case)) => {
                let (convolution, gpu) = (cudnn.convolution(case)?, bench.gpu.capability()?);
                // What a transform may lose can hide a wrong element, so each also runs where it may lose nothing.
                let with_repeat =
                    |algorithm: cudnn::Algorithm| [algorithm].into_iter().chain(algorithm.in_plain_f32(gpu));
                let algorithms = convolution.algorithms()?.into_iter().flat_map(with_repeat).collect();
                Ok(Self::Conv(convolution, algorithms))
            }
            _ => unreachable!("work is planned on its own library"),
        }
    }

    /// The methods below take a place in this list.
    fn algorithms(&self) -> Vec<String> {
        fn names(all: &[impl fmt::Display]) -> Vec<String> {
            all.iter().map(ToString::to_string).collect()
        }
        match self {
            Self::Gemm(_, all) => names(all),
            Self::Conv(_, all) => names(all),
        }
    }

    /// Whether it is the algorithm before it, held to f32.
    fn is_a_repeat(&self, algorithm: usize) -> bool {
        matches!(self, Self::Conv(_, all) if all[algorithm].is_restricted)
    }

    fn workspace_bytes(&self, algorithm: usize) -> bindings::Result<usize> {
        match self {
            Self::Gemm(..) => Ok(0),
            Self::Conv(convolution, all) => convolution.workspace_bytes(all[algorithm]),
        }
    }

    fn tolerance(&self, algorithm: usize, work: &Work, gpu: Gpu) -> bindings::Result<Tolerance> {
        let (Self::Conv(_, all), Work::Conv(case)) = (self, work) else { return Ok(Tolerance::default()) };
        let (name, transformed) = (all[algorithm].name, all[algorithm].transformed(gpu.capability()?));
        Ok(oracle::conv::precision(case, name, transformed).tolerance(contraction::live_terms(work)))
    }
}

fn is_refusal(error: &Error) -> bool {
    // An invalid value would be gpuvet's own mistake here, since these calls have no optional settings.
    cudnn::is_refusal(error) || (cublas::is_refusal(error) && !error.to_string().contains("INVALID_VALUE"))
}

/// Work whose operands are on the GPU.
pub struct Setup<'a> {
    bench: &'a Bench<'a>,
    work: Work,
    call: Call<'a>,
    /// The result's has a guard band at either end.
    buffers: [Buffer; 3],
    memory: Memory,
    /// The algorithm that ran last, and its workspace.
    last: Option<(usize, Buffer)>,
    /// For how many of how many sets of data there was time, if not for all.
    cut_short: Option<(u32, u32)>,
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
        let call = match Call::new(bench, work) {
            Err(error) if is_refusal(&error) => return Err(declined(work, &error.to_string())),
            other => other?,
        };
        let buffers = [memory.take(gpu, a)?, memory.take(gpu, b)?, memory.take(gpu, out + 2 * GUARD_BYTES)?];
        Ok(Self { bench, work: *work, call, buffers, memory, last: None, cut_short: None })
    }

    pub fn check(&mut self, algorithms: Algorithms) -> Checked<Outcome> {
        let mut tally = Tally::default();
        for (algorithm, name) in self.call.algorithms().into_iter().enumerate() {
            if algorithms == Algorithms::First && tally.has_computed() && !self.call.is_a_repeat(algorithm) {
                break;
            }
            self.bench.context.step(format!("running {name} on {}", self.work));
            self.last = None;
            let bytes = match self.call.workspace_bytes(algorithm) {
                Ok(bytes) => bytes,
                Err(error) => {
                    tally.add(name, Err(error.into()), is_refusal)?;
                    continue;
                }
            };
            let measured = self.memory.room_for(bytes).and_then(|()| self.memory.take(self.bench.gpu, bytes));
            let measured = measured.and_then(|workspace| {
                self.last = Some((algorithm, workspace));
                match self.measure(algorithm) {
                    Err(LaunchError::Call(error)) if Memory::explains(self.bench.gpu, &error) => {
                        Err(self.memory.lacking(bytes))
                    }
                    other => Ok(other),
                }
            });
            match measured {
                Ok(measured) => tally.add(name, measured, is_refusal)?,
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
                    "A dropped term could have been missed. Try a shape with a shorter sum, or a GPU that is not busy.";
                Outcome::found(Severity::Warn, FaultKind::Timeout, message, Some(fix.to_owned()))
            }
            (Ok(Outcome::Matched { error, mut detail }), None) => {
                let percent = contraction::rounds(&self.work).share_tried.map(|it| 100.0 * it);
                detail.extend(
                    percent.map(|it| format!("; the sum is so deep that about {it:.1}% of its terms were tried")),
                );
                Outcome::Matched { error, detail }
            }
            (outcome, _) => outcome.unwrap_or_else(|why| declined(&self.work, &why)),
        })
    }

    /// Starts the algorithm that ran last.
    pub fn launch(&self) -> bindings::Result<()> {
        let (algorithm, workspace) = self.last.as_ref().ok_or_else(|| Error::Other("no algorithm has run".into()))?;
        let [a, b, out] = [self.buffers[0].all(), self.buffers[1].all(), self.buffers[2].inside(GUARD_BYTES)];
        match &self.call {
            Call::Gemm(product, all) => product.run(all[*algorithm], Operands { a, b, third: None, out, alpha: 1.0 }),
            Call::Conv(convolution, all) => convolution.run(all[*algorithm], workspace.all(), [a, b, out]),
        }
    }

    fn measure(&mut self, algorithm: usize) -> Result<f64, LaunchError> {
        let on = |round| self.measure_on(&contraction::of(&self.work, round), algorithm);
        // The first call also loads the library's kernels, and is not timed.
        let (mut worst, start, rounds) = (on(0)?, Instant::now(), contraction::rounds(&self.work).count);
        for round in 1..rounds {
            if start.elapsed() > self.bench.repeat_time {
                self.cut_short = Some((round, rounds));
                break;
            }
            worst = worst.max(on(round)?);
        }
        Ok(worst)
    }

    fn measure_on(&self, data: &Contraction, algorithm: usize) -> Result<f64, LaunchError> {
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
        self.launch().map_err(|error| real_cause(gpu, error))?;
        for start in [0, GUARD_BYTES + self.work.bytes()[2]] {
            still_poisoned(&gpu.read(output.part(start, GUARD_BYTES))?)?;
        }
        let tolerance = self.call.tolerance(algorithm, &self.work, gpu)?;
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
