//! Makes every check's inputs and f64 reference, and measures what the GPU gave against it.
//!
//! Each case runs on two patterns. Sums of ±1 are exact in every dtype, so one dropped term shows however coarse the
//! format is. Real values exercise the mantissas, within a bound derived for each element. Where an
//! algorithm may round so often that this bound would hide a loss of precision, a third pattern has few terms in each sum.

mod bound;
pub mod contraction;
pub mod conv;
pub mod data_sets;
pub mod encoding;
pub mod frameworks;
pub mod gemm;
pub mod libs;
pub mod model;
pub mod model_rules;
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
    /// Most values are zero, and the others are between three quarters and one. Many sums then have a single term, which
    /// no order of adding can round more than once.
    Sparse,
}

/// One value in this many of the sparse pattern is not zero.
const SPARSITY: u32 = 16;
/// The least magnitude of the others.
const SPARSE_LEAST: f64 = 0.75;

impl Pattern {
    pub const BOTH: [Self; 2] = [Self::Exact, Self::Real];
    pub const ALL: [Self; 3] = [Self::Exact, Self::Real, Self::Sparse];

    /// Those for a sum of products whose partial sums may be rounded to `output`.
    pub fn for_partial_sums(output: Dtype) -> &'static [Self] {
        if matches!(output, Dtype::F16 | Dtype::Bf16) { &Self::ALL } else { &Self::BOTH }
    }
}

/// A source of inputs. Each check and pattern has a seed of its own, since reused memory can still hold an earlier answer.
#[derive(Clone)]
pub struct Inputs {
    seed: u64,
    random: fastrand::Rng,
    pattern: Pattern,
    dtype: Dtype,
    sparsity: u32,
    /// How many significant bits a value keeps. Tests lower it, to compute as a narrower dtype would.
    kept_bits: i32,
}

/// FNV-1a, which unlike the standard hasher is the same in every build.
fn seed_of(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Inputs {
    pub fn new(id: &CheckId, dtype: Dtype, pattern: Pattern) -> Self {
        let seed = seed_of(id.as_str().bytes());
        let (random, kept_bits) = (Self::random(seed, pattern as u8), encoding::significant_bits(dtype));
        Self { seed, random, pattern, dtype, sparsity: SPARSITY, kept_bits }
    }

    fn random(seed: u64, stream: u8) -> fastrand::Rng {
        fastrand::Rng::with_seed(seed_of(seed.to_le_bytes().into_iter().chain([stream])))
    }

    /// A source of ±1 that is the same whatever this one's pattern.
    fn weights(&self) -> Self {
        Self { random: Self::random(self.seed, u8::MAX), pattern: Pattern::Exact, ..self.clone() }
    }

    /// Values that the dtype holds exactly.
    fn draw(&mut self, count: usize) -> Vec<f64> {
        let bits = encoding::significant_bits(self.dtype);
        let (steps, dropped) = (1u64 << bits, bits - self.kept_bits);
        let least = if self.pattern == Pattern::Sparse { (steps as f64 * SPARSE_LEAST) as u64 } else { steps / 2 };
        let step = if self.dtype == Dtype::Int8 { 1.0 } else { 1.0 / steps as f64 };
        let value = |_| {
            let magnitude = match self.pattern {
                Pattern::Exact => 1.0,
                Pattern::Sparse if self.random.u32(..self.sparsity) > 0 => return 0.0,
                _ => step * ((self.random.u64(least..steps) + (1 << dropped >> 1)) >> dropped << dropped) as f64,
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

    /// Adds one more operand to the result. `term` gives what an element gets from it.
    fn add(&mut self, addend: Vec<f64>, term: impl Fn(&[f64], usize) -> f64) {
        let each = self.reference.values.iter_mut().zip(&mut self.reference.magnitudes);
        for (index, (value, magnitude)) in each.enumerate() {
            let term = term(&addend, index);
            *value += term;
            *magnitude += term.abs();
        }
        self.operands.push(addend);
    }

    fn map(mut self, function: impl Fn(f64) -> f64) -> Self {
        self.reference.values.iter_mut().for_each(|value| *value = function(*value));
        self
    }

    fn relu(self) -> Self {
        self.map(|value| value.max(0.0))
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

/// For `Trial::add`, an operand that is repeated as often as it takes.
fn repeated(addend: &[f64], index: usize) -> f64 {
    addend[index % addend.len()]
}

fn absolute(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value.abs()).collect()
}
