//! How far each element may be from its reference. `docs/checks.md` derives the terms.

use std::fmt;

use super::encoding::unit_roundoff;
use super::{Pattern, Reference};
use crate::model::dtype::Dtype;

/// What an algorithm does to its numbers besides accumulating them and rounding the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Nothing.
    Direct,
    /// It may round a few partial sums to the output's dtype.
    PartialSums,
    /// It may add every term straight into the output, with atomics.
    Atomic,
    /// Partial sums, and a Fourier transform in f32.
    Fft,
    /// Partial sums, and Winograd's transforms, whose results are kept in this dtype.
    Winograd(Dtype),
    /// Not a sum of products: a few roundings and approximated functions, in the input's precision.
    Smooth,
    /// Several layers, whose kernels may accumulate in half precision or TF32.
    Engine,
}

#[derive(Debug, Clone, Copy)]
pub struct Precision {
    pub input: Dtype,
    pub output: Dtype,
    pub family: Family,
}

impl Precision {
    /// The relative error of one addition. Tensor cores truncate, so it is a whole unit in the last place.
    fn accumulator_step(self, pattern: Pattern) -> f64 {
        match self.input {
            Dtype::Int8 | Dtype::Int32 => 0.0,
            Dtype::F64 => f64::EPSILON,
            // Hopper and Ada keep about 14 bits in runs of 128 products, and add the runs in f32.
            Dtype::Fp8 if pattern == Pattern::Real => 2f64.powi(-18),
            _ => f32::EPSILON.into(),
        }
    }

    /// The error that the family adds, as a fraction of a typical result's size.
    fn family_share(self, pattern: Pattern, root_of_terms: f64) -> f64 {
        // Partial sums of ±1 are small integers, which every dtype holds.
        let partial = |count: f64| if pattern == Pattern::Real { count * unit_roundoff(self.output) } else { 0.0 };
        match self.family {
            Family::Direct => 0.0,
            Family::PartialSums => partial(16.0),
            Family::Atomic => partial(16f64.max(2.0 * root_of_terms)),
            Family::Fft => partial(16.0) + 64.0 * unit_roundoff(Dtype::F32),
            // F(4×4, 3×3) magnifies a rounding error 32-fold in the root mean square; this is eight times that.
            Family::Winograd(kept_in) => partial(16.0) + 256.0 * unit_roundoff(kept_in),
            Family::Smooth => 16.0 * unit_roundoff(self.input),
            Family::Engine => unit_roundoff(Dtype::F16) * if pattern == Pattern::Real { 64.0 } else { 8.0 },
        }
    }
}

/// The elements that are out of bounds, by the worst of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Mismatch {
    /// The worst error as a fraction of its bound; absent where that is not finite.
    pub ratio: Option<f64>,
    index: usize,
    found: f64,
    expected: f64,
    bound: f64,
    wrong: usize,
    total: usize,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, found, expected, bound, wrong, total, .. } = self;
        write!(f, "{wrong} of {total} elements are wrong; element {index} is {found:?}, and should be {expected:?}")?;
        if *bound > 0.0 { write!(f, " ± {bound:.1e}") } else { f.write_str(" exactly") }
    }
}

impl Reference {
    fn bounds(&self, precision: Precision) -> impl Iterator<Item = f64> {
        let exact = self.pattern == Pattern::Exact;
        let root = (self.terms as f64).sqrt();
        let rounding = if exact && matches!(precision.family, Family::Direct | Family::PartialSums | Family::Atomic) {
            0.0
        } else {
            unit_roundoff(precision.output)
        };
        // With atomics the running sum is rounded at each term, and it is the larger where the result is.
        let rounding = rounding * if precision.family == Family::Atomic { 2.0 * root } else { 1.0 };
        let accumulation = if exact && precision.family == Family::Direct {
            0.0
        } else {
            4.0 * root * precision.accumulator_step(self.pattern)
        };
        // A transform spreads its error over a whole tile, so an element at the padded edge gets its neighbours' too.
        let typical = self.magnitudes.iter().copied().fold(0.0, f64::max) / root;
        let shared = precision.family_share(self.pattern, root) * typical;
        let each = self.values.iter().zip(&self.magnitudes);
        each.map(move |(value, magnitude)| {
            rounding * value.abs() + (1.0 + unit_roundoff(precision.output)) * (accumulation * magnitude + shared)
        })
    }

    /// The worst element's error as a fraction of its bound, if every element is within its own.
    pub fn compare(&self, found: &[f64], precision: Precision) -> Result<f64, Mismatch> {
        let (mut worst, mut wrong) = ((0.0, 0, 0.0), 0);
        let at =
            |index: usize| found.get(index).copied().filter(|_| found.len() == self.values.len()).unwrap_or(f64::NAN);
        for (index, (expected, bound)) in self.values.iter().zip(self.bounds(precision)).enumerate() {
            let error = (at(index) - expected).abs();
            let ratio = match error {
                0.0 => 0.0,
                _ if error.is_nan() => f64::INFINITY,
                _ => error / bound,
            };
            wrong += usize::from(ratio > 1.0);
            if ratio > worst.0 {
                worst = (ratio, index, bound);
            }
        }
        let (ratio, index, bound) = worst;
        if wrong == 0 {
            return Ok(ratio);
        }
        let (expected, total) = (self.values[index], self.values.len());
        let ratio = Some(ratio).filter(|it| it.is_finite());
        Err(Mismatch { ratio, index, found: at(index), expected, bound, wrong, total })
    }
}
