//! How far each element may be from its reference. `docs/checks.md` derives the terms.

use std::fmt;

use super::encoding::unit_roundoff;
use super::{Pattern, Reference, SPARSE_LEAST};
use crate::model::dtype::Dtype;
use crate::probe::bindings::reference::Tolerance;

/// F(9×9, 5×5) magnifies a rounding error about 2¹⁷-fold in a sum of 64 tiles; this is eight times that.
const WIDE_WINOGRAD: f64 = (1 << 20) as f64;

/// What an algorithm does to its numbers besides accumulating them and rounding the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Nothing.
    Direct,
    /// It may round a few partial sums to the output's dtype.
    PartialSums,
    /// It may add every term straight into the output, with atomics.
    Atomic,
    /// Partial sums, and a Fourier transform in f32, whose spectra are multiplied in this dtype.
    Fft(Dtype),
    /// Partial sums, and Winograd's transforms, whose results are kept in this dtype.
    Winograd(Dtype),
    /// The same for a 5×5 filter, which cuDNN gives larger tiles.
    WideWinograd(Dtype),
    /// Not a sum of products: a few roundings and approximated functions, in the input's precision.
    Smooth,
    /// Several layers, whose kernels may accumulate in half precision or TF32.
    Engine,
}

#[derive(Debug, Clone, Copy, PartialEq)]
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
            Dtype::Fp8 if pattern != Pattern::Exact => 2f64.powi(-18),
            _ => f32::EPSILON.into(),
        }
    }

    /// The error that a transform adds on any pattern, as a fraction of a typical result's size.
    fn transform_share(self) -> f64 {
        match self.family {
            // Rounding each of two spectra adds about one unit in the root mean square, and truncating them two.
            Family::Fft(kept_in) => 64.0 * unit_roundoff(Dtype::F32) + 16.0 * unit_roundoff(kept_in),
            // F(4×4, 3×3) magnifies a rounding error 32-fold in the root mean square; this is eight times that.
            Family::Winograd(kept_in) => 256.0 * unit_roundoff(kept_in),
            // In TF32 nothing would be left of the result.
            Family::WideWinograd(kept_in) => WIDE_WINOGRAD * unit_roundoff(Dtype::F32) + 256.0 * unit_roundoff(kept_in),
            // An engine does not say which tactics it chose.
            Family::Engine => 64.0 * unit_roundoff(Dtype::F32),
            _ => 0.0,
        }
    }

    /// The error of the family's other roundings, likewise.
    fn rounding_share(self, pattern: Pattern, root_of_terms: f64) -> f64 {
        // Partial sums of ±1 are small integers, which every dtype holds.
        let partial = |count: f64| if pattern == Pattern::Real { count * unit_roundoff(self.output) } else { 0.0 };
        match self.family {
            Family::Direct => 0.0,
            Family::PartialSums | Family::Fft(_) | Family::Winograd(_) | Family::WideWinograd(_) => partial(16.0),
            Family::Atomic => partial(16f64.max(2.0 * root_of_terms)),
            Family::Smooth => 16.0 * unit_roundoff(self.input),
            Family::Engine if self.output == Dtype::F16 && pattern == Pattern::Real => partial(64.0),
            // In f32 it may round each layer's input to TF32, but it accumulates in f32.
            Family::Engine => 8.0 * unit_roundoff(Dtype::Tf32),
        }
    }

    /// The error that is in proportion to an element's own value.
    fn relative(self, pattern: Pattern, root_of_terms: f64) -> f64 {
        let rounding = unit_roundoff(self.output);
        match self.family {
            Family::Direct | Family::PartialSums | Family::Atomic if pattern == Pattern::Exact => 0.0,
            // The running sum is rounded at each term, and it is the larger where the result is.
            Family::Atomic => rounding * 2.0 * root_of_terms,
            // Truncating to TF32 shrinks all terms alike, once in each of two layers.
            Family::Engine if self.output == Dtype::F32 && pattern == Pattern::Real => 4.0 * unit_roundoff(Dtype::Tf32),
            _ => rounding,
        }
    }

    /// A transform's bound grows faster than its result, and would hide more in a sum with more terms that are not zero.
    pub fn most_live_terms(self) -> usize {
        match self.family {
            Family::WideWinograd(_) => 512,
            Family::Winograd(_) | Family::Fft(_) => 4096,
            _ => usize::MAX,
        }
    }

    /// For sums of `all_terms` products, of which about `terms` are ±1 and the rest zero. Only a transform may get those wrong.
    pub fn tolerance(self, terms: f64, all_terms: usize) -> Tolerance {
        let (root, mut share) = (terms.max(1.0).sqrt(), self.transform_share());
        if let Family::WideWinograd(_) = self.family {
            // The roundings in the sum of tiles are magnified too. A 13×13 tile spans seven 5×5 windows.
            let tiles = (all_terms as f64 / 25.0).min(7.0 * terms);
            share += WIDE_WINOGRAD * unit_roundoff(Dtype::F32) * ((tiles / 64.0).sqrt() - 1.0).max(0.0);
        }
        let accumulation = if share > 0.0 { 4.0 * root * self.accumulator_step(Pattern::Exact) * terms } else { 0.0 };
        let absolute = (1.0 + unit_roundoff(self.output)) * (accumulation + share * root);
        Tolerance { relative: self.relative(Pattern::Exact, root) as f32, absolute: absolute as f32 }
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
        let (pattern, root, unit) = (self.pattern, (self.terms as f64).sqrt(), unit_roundoff(precision.output));
        let is_exact = pattern == Pattern::Exact && precision.family == Family::Direct;
        let accumulation = if is_exact { 0.0 } else { 4.0 * root * precision.accumulator_step(pattern) };
        // A transform spreads its error over a whole tile, so an element at the padded edge gets its neighbours' too.
        let largest = self.magnitudes.iter().copied().fold(0.0, f64::max);
        let shared = match pattern {
            Pattern::Sparse => precision.transform_share() * largest,
            // A scaled sum is rounded to a whole number.
            Pattern::Real if precision.output == Dtype::Int8 => 0.5,
            _ => (precision.transform_share() + precision.rounding_share(pattern, root)) * largest / root,
        };
        let relative = precision.relative(pattern, root);
        let coarsest = if precision.family == Family::Engine { unit.max(unit_roundoff(Dtype::Tf32)) } else { unit };
        self.values.iter().zip(&self.magnitudes).map(move |(value, magnitude)| {
            let rounding = match pattern {
                // At worst each term costs one truncation of a partial sum, and the magnitude limits how many there are.
                Pattern::Sparse => 2.0 * coarsest * magnitude * f64::from((magnitude / SPARSE_LEAST.powi(2)) as u32),
                _ => relative * value.abs(),
            };
            rounding + (1.0 + unit) * (accumulation * magnitude + shared)
        })
    }

    /// The worst element's error as a fraction of its bound, if every element is within its own.
    pub fn compare(&self, found: &[f64], precision: Precision) -> Result<f64, Mismatch> {
        if found == self.values {
            return Ok(0.0);
        }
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
