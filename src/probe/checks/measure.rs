//! Poisons an output and the memory around it, launches the work, and compares the result with the reference.

use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype;
use crate::model::protocol::Outcome;
use crate::probe::bindings;
use crate::probe::bindings::driver::{Buffer, Gpu, Span};
use crate::probe::context::Checked;
use crate::probe::oracle::encoding::{decode, encode};
use crate::probe::oracle::{Family, Inputs, Mismatch, Pattern, Precision, Reference, Trial};

/// A run of this byte is NaN or enormous in every dtype, so it is never a right answer.
pub const POISON: u8 = 0x7f;
/// A multiple of every alignment that a kernel may want.
pub const GUARD_BYTES: usize = 4096;

/// Why a launch did not give the reference.
pub enum LaunchError {
    Call(bindings::Error),
    Wrong { ratio: Option<f64>, detail: String },
}

impl From<bindings::Error> for LaunchError {
    fn from(error: bindings::Error) -> Self {
        Self::Call(error)
    }
}

impl From<Mismatch> for LaunchError {
    fn from(mismatch: Mismatch) -> Self {
        Self::Wrong { ratio: mismatch.ratio, detail: mismatch.to_string() }
    }
}

impl From<LaunchError> for Outcome {
    fn from(error: LaunchError) -> Self {
        match error {
            LaunchError::Call(error) => error.into(),
            LaunchError::Wrong { ratio, detail } => Self::Wrong { error: ratio, detail },
        }
    }
}

pub fn upload(gpu: Gpu, values: &[f64], dtype: Dtype) -> bindings::Result<Buffer> {
    gpu.upload(&encode(values, dtype))
}

/// How dense values lie in memory: in columns of `rows`, each followed by `pad` elements that nothing may touch.
#[derive(Clone, Copy)]
pub struct Columns {
    pub rows: usize,
    pub pad: usize,
}

impl Columns {
    /// Spreads the encoded values of a dtype, with poison between the columns.
    pub fn spread(self, dense: &[u8], dtype: Dtype) -> Vec<u8> {
        let gap = vec![POISON; self.pad * dtype.byte_size()];
        dense.chunks(self.rows * dtype.byte_size()).flat_map(|column| [column, &gap]).collect::<Vec<_>>().concat()
    }
}

/// The worst element's error as a fraction of its bound.
pub fn measure(
    gpu: Gpu,
    reference: &Reference,
    precision: Precision,
    launch: impl FnOnce(Span<'_>) -> bindings::Result<()>,
) -> Result<f64, LaunchError> {
    let mut output = Output::dense(reference, precision.output);
    let all = gpu.upload(&output.before)?;
    launch(all.part(GUARD_BYTES, output.length)).map_err(|error| real_cause(gpu, error))?;
    output.judge(&all.download()?, precision)
}

/// `measure` for all of a case's trials, which `launch` knows by their place. Workers take turns on the GPU, so each wait
/// for it is long, and this waits once for all launches.
pub fn measure_each(
    gpu: Gpu,
    outputs: &mut [Output<'_>],
    precision: Precision,
    launch: impl Fn(usize, Span<'_>) -> bindings::Result<()>,
) -> Result<f64, LaunchError> {
    let all = gpu.upload(&outputs.iter().map(|it| &it.before[..]).collect::<Vec<_>>().concat())?;
    let (mut start, mut launched) = (0, 0);
    let called = outputs.iter().try_for_each(|output| {
        launch(launched, all.part(start + GUARD_BYTES, output.length)).map_err(|error| real_cause(gpu, error))?;
        (start, launched) = (start + output.before.len(), launched + 1);
        Ok(())
    });
    // Wrong numbers from an earlier launch come before a later one's error.
    let bytes = match all.download() {
        Ok(bytes) => bytes,
        Err(error) => return Err(called.err().unwrap_or(error).into()),
    };
    let mut rest = &bytes[..];
    let worst = worst_of(&mut outputs[..launched], |output| {
        let own;
        (own, rest) = rest.split_at(output.before.len());
        output.judge(own, precision)
    })?;
    Ok(called.map(|()| worst)?)
}

/// The output of one trial, for any number of launches.
pub struct Output<'a> {
    reference: &'a Reference,
    columns: Columns,
    /// Its bytes, with their padding.
    length: usize,
    /// What it holds at a launch, between guard bands. The second is long enough to align what follows.
    before: Vec<u8>,
    /// The same after the last launch that was right, and the answer for it. Many algorithms give the same bits.
    accepted: Option<(Vec<u8>, Precision, f64)>,
}

impl<'a> Output<'a> {
    pub fn dense(reference: &'a Reference, dtype: Dtype) -> Self {
        Self::new(reference, dtype, Columns { rows: reference.values.len(), pad: 0 }, None)
    }

    /// For an output that is padded, or that holds `values` at the launch.
    pub fn new(reference: &'a Reference, dtype: Dtype, columns: Columns, values: Option<&[f64]>) -> Self {
        let poison = || vec![POISON; reference.values.len() * dtype.byte_size()];
        let inside = columns.spread(&values.map_or_else(poison, |values| encode(values, dtype)), dtype);
        let mut before = vec![POISON; inside.len().next_multiple_of(GUARD_BYTES) + 2 * GUARD_BYTES];
        before[GUARD_BYTES..][..inside.len()].copy_from_slice(&inside);
        Self { reference, columns, length: inside.len(), before, accepted: None }
    }

    fn judge(&mut self, bytes: &[u8], precision: Precision) -> Result<f64, LaunchError> {
        if let Some((.., ratio)) = self.accepted.as_ref().filter(|it| it.0 == bytes && it.1 == precision) {
            return Ok(*ratio);
        }
        if bytes == self.before {
            return Err(LaunchError::Wrong {
                ratio: None,
                detail: "the call reported success and wrote nothing".into(),
            });
        }
        let (Columns { rows, pad }, size) = (self.columns, precision.output.byte_size());
        let (inside, after) = bytes[GUARD_BYTES..].split_at(self.length);
        let each = inside.chunks((rows + pad) * size).map(|column| column.split_at(rows * size));
        let (written, mut beside): (Vec<_>, Vec<_>) = each.unzip();
        beside.extend([&bytes[..GUARD_BYTES], after]);
        beside.into_iter().try_for_each(still_poisoned)?;
        let ratio = self.reference.compare(&decode(&written.concat(), precision.output), precision)?;
        self.accepted = Some((bytes.to_vec(), precision, ratio));
        Ok(ratio)
    }
}

/// Libraries report a kernel's fault as a vague status of their own; the driver knows what it was.
pub fn real_cause(gpu: Gpu, error: bindings::Error) -> bindings::Error {
    gpu.synchronize().err().unwrap_or(error)
}

pub fn still_poisoned(beside: &[u8]) -> Result<(), LaunchError> {
    if beside.iter().all(|byte| *byte == POISON) {
        return Ok(());
    }
    Err(LaunchError::Wrong { ratio: None, detail: "memory beside the output was overwritten".to_owned() })
}

/// The worst of `measure`'s answers.
pub fn worst_of<T>(
    trials: impl IntoIterator<Item = T>,
    mut measure: impl FnMut(T) -> Result<f64, LaunchError>,
) -> Result<f64, LaunchError> {
    trials.into_iter().try_fold(0.0, |worst: f64, trial| Ok(worst.max(measure(trial)?)))
}

pub const PLAIN_F32: Precision = Precision { input: Dtype::F32, output: Dtype::F32, family: Family::Direct };

/// Launches the `multiply` kernel of some PTX or cubin.
pub fn multiply_kernel(gpu: Gpu, id: &CheckId, code: &[u8]) -> Checked<f64> {
    Ok(worst_of(Pattern::BOTH, |pattern| {
        // Not a whole number of blocks, so that the kernel's own limit is what protects the guard band.
        let Trial { operands, reference } = Trial::elementwise(&mut Inputs::new(id, Dtype::F32, pattern), 10_007);
        let (a, b) = (upload(gpu, &operands[0], Dtype::F32)?, upload(gpu, &operands[1], Dtype::F32)?);
        measure(gpu, &reference, PLAIN_F32, |out| gpu.run_elementwise(code, c"multiply", [a.all(), b.all(), out]))
    })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_that_was_right_vouches_only_for_the_same_bits_under_the_same_bound() {
        let trial = Trial::elementwise(&mut Inputs::new(&CheckId::new("a/b"), Dtype::F32, Pattern::Real), 8);
        let mut output = Output::dense(&trial.reference, Dtype::F32);
        let rough: Vec<_> = trial.reference.values.iter().map(|value| value + 1e-4).collect();
        let mut bytes = output.before.clone();
        bytes[GUARD_BYTES..][..output.length].copy_from_slice(&encode(&rough, Dtype::F32));
        let loose = Precision { family: Family::Winograd(Dtype::Tf32), ..PLAIN_F32 };
        assert!(output.judge(&bytes, loose).is_ok());
        assert!(output.judge(&bytes, PLAIN_F32).is_err());
        for place in [0, GUARD_BYTES + 3, GUARD_BYTES + output.length, bytes.len() - 1] {
            let mut spoiled = bytes.clone();
            spoiled[place] ^= 0x80;
            assert!(output.judge(&spoiled, loose).is_err());
        }
    }
}
