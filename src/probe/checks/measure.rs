//! Poisons an output and the memory around it, launches the work, and compares the result with the reference.

use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype;
use crate::model::protocol::Outcome;
use crate::probe::bindings;
use crate::probe::bindings::driver::{Buffer, Gpu, Span};
use crate::probe::context::Checked;
use crate::probe::oracle::encoding::{byte_size, decode, encode};
use crate::probe::oracle::{Family, Inputs, Mismatch, Pattern, Precision, Reference, Trial};

/// A run of this byte is NaN or enormous in every dtype, so it is never a right answer.
const POISON: u8 = 0x7f;
/// A multiple of every alignment that a kernel may want.
const GUARD_BYTES: usize = 4096;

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

/// The worst element's error as a fraction of its bound.
pub fn measure(
    gpu: Gpu,
    reference: &Reference,
    precision: Precision,
    launch: impl FnOnce(Span<'_>) -> bindings::Result<()>,
) -> Result<f64, LaunchError> {
    let length = reference.values.len() * byte_size(precision.output);
    let output = gpu.upload(&vec![POISON; length + 2 * GUARD_BYTES])?;
    if let Err(error) = launch(output.inside(GUARD_BYTES)) {
        // Libraries report a kernel's fault as a vague status of their own; the driver knows what it was.
        return Err(gpu.synchronize().err().unwrap_or(error).into());
    }
    let bytes = output.download()?;
    let (before, rest) = bytes.split_at(GUARD_BYTES);
    let (written, after) = rest.split_at(length);
    let untouched = |bytes: &[u8]| bytes.iter().all(|byte| *byte == POISON);
    let wrong = |detail: &str| LaunchError::Wrong { ratio: None, detail: detail.to_owned() };
    if !untouched(before) || !untouched(after) {
        return Err(wrong("memory beside the output was overwritten"));
    }
    if untouched(written) {
        return Err(wrong("the call reported success and wrote nothing"));
    }
    Ok(reference.compare(&decode(written, precision.output), precision)?)
}

/// The worse of `measure`'s answers on the two patterns.
pub fn both_patterns(mut measure: impl FnMut(Pattern) -> Result<f64, LaunchError>) -> Result<f64, LaunchError> {
    Pattern::BOTH.into_iter().try_fold(0.0, |worst: f64, pattern| Ok(worst.max(measure(pattern)?)))
}

pub const PLAIN_F32: Precision = Precision { input: Dtype::F32, output: Dtype::F32, family: Family::Direct };

/// Launches the `multiply` kernel of some PTX or cubin.
pub fn multiply_kernel(gpu: Gpu, id: &CheckId, code: &[u8]) -> Checked<f64> {
    Ok(both_patterns(|pattern| {
        // Not a whole number of blocks, so that the kernel's own limit is what protects the guard band.
        let Trial { operands, reference } = Trial::elementwise(&mut Inputs::new(id, Dtype::F32, pattern), 10_007);
        let (a, b) = (upload(gpu, &operands[0], Dtype::F32)?, upload(gpu, &operands[1], Dtype::F32)?);
        measure(gpu, &reference, PLAIN_F32, |out| gpu.run_elementwise(code, c"multiply", [a.all(), b.all(), out]))
    })?)
}
