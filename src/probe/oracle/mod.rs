//! Makes every check's inputs and f64 reference, and measures what the GPU gave against it.
//!
//! Each case runs on two patterns. Sums of ±1 are exact in every dtype, so one dropped term shows however coarse the
//! format is. Real values exercise the mantissas, within a bound derived for each element.

mod bound;
pub mod conv;
pub mod encoding;
pub mod frameworks;
pub mod gemm;
pub mod libs;
pub mod network;
#[cfg(test)]
mod tests;

use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype;
pub use bound::{Family, Mismatch, Precision};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    /// Each value is -1 or 1.
    Exact,
    /// Each value's magnitude is between a half and one, so that no term is too small to be missed.
    Real,
}

impl Pattern {
    pub const BOTH: [Self; 2] = [Self::Exact, Self::Real];
}

/// A source of inputs. Each check and pattern has a seed of its own, since reused memory can still hold an earlier answer.
pub struct Inputs {
    random: fastrand::Rng,
    pattern: Pattern,
    dtype: Dtype,
}

impl Inputs {
    pub fn new(id: &CheckId, dtype: Dtype, pattern: Pattern) -> Self {
        // FNV-1a, which unlike the standard hasher is the same in every build.
        let bytes = id.as_str().bytes().chain([pattern as u8]);
        let seed =
            bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        Self { random: fastrand::Rng::with_seed(seed), pattern, dtype }
    }

    /// Values that the dtype holds exactly.
    fn draw(&mut self, count: usize) -> Vec<f64> {
        let steps = 2f64.powi(encoding::significant_bits(self.dtype) - 1);
        let scale = if self.dtype == Dtype::Int8 { 128.0 } else { 1.0 };
        let value = |_| {
            let magnitude = match self.pattern {
                Pattern::Exact => 1.0,
                Pattern::Real => scale * (0.5 + self.random.u64(..steps as u64) as f64 / (2.0 * steps)),
            };
            if self.random.bool() { magnitude } else { -magnitude }
        };
        (0..count).map(value).collect()
    }
}

/// Inputs in memory order, with the answer that they should give.
pub struct Trial {
    pub operands: Vec<Vec<f64>>,
    pub reference: Reference,
}

pub struct Reference {
    pub values: Vec<f64>,
    /// For each value, the sum of its terms' magnitudes.
    magnitudes: Vec<f64>,
    /// The most terms in any value.
    terms: usize,
    pattern: Pattern,
}

impl Reference {
    fn bilinear(
        a: &[f64],
        b: &[f64],
        terms: usize,
        pattern: Pattern,
        operation: impl Fn(&[f64], &[f64]) -> Vec<f64>,
    ) -> Self {
        Self { values: operation(a, b), magnitudes: operation(&absolute(a), &absolute(b)), terms, pattern }
    }
}

impl Trial {
    /// A trial of an operation that is linear in each of two operands, whose values are sums of up to `terms` products.
    fn bilinear(
        inputs: &mut Inputs,
        sizes: [usize; 2],
        terms: usize,
        operation: impl Fn(&[f64], &[f64]) -> Vec<f64>,
    ) -> Self {
        let [a, b] = sizes.map(|size| inputs.draw(size));
        Self { reference: Reference::bilinear(&a, &b, terms, inputs.pattern, operation), operands: vec![a, b] }
    }

    /// Adds one more operand to the result, repeating it as often as it takes.
    fn add(&mut self, addend: Vec<f64>) {
        let each = self.reference.values.iter_mut().zip(&mut self.reference.magnitudes);
        for ((value, magnitude), addend) in each.zip(addend.iter().cycle()) {
            *value += addend;
            *magnitude += addend.abs();
        }
        self.operands.push(addend);
    }

    fn relu(mut self) -> Self {
        self.reference.values.iter_mut().for_each(|value| *value = value.max(0.0));
        self
    }

    /// `a[i] * b[i]`.
    pub fn elementwise(inputs: &mut Inputs, count: usize) -> Self {
        Self::bilinear(inputs, [count; 2], 1, |a, b| a.iter().zip(b).map(|(a, b)| a * b).collect())
    }

    /// The operand itself.
    pub fn copy(inputs: &mut Inputs, count: usize) -> Self {
        let values = inputs.draw(count);
        let reference =
            Reference { values: values.clone(), magnitudes: absolute(&values), terms: 1, pattern: Pattern::Exact };
        Self { operands: vec![values], reference }
    }
}

fn absolute(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value.abs()).collect()
}
