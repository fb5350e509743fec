//! How many of a large sum's terms are zero, and so how many sets of data it takes to try them all.

use super::encoding::significant_bits;
use super::{Precision, contraction};
use crate::model::catalog::work::Work;
use crate::probe::bindings::reference::{Contraction, Tolerance, Window};

/// These bound the time that a very deep and narrow product takes.
const MOST_SETS: f64 = 512.0;
const MOST_ELEMENTS_FILLED: f64 = (1u64 << 33) as f64;

pub struct DataSets {
    work: Work,
    /// One term in two to this power is not zero.
    thinning: u32,
    pub count: u32,
    /// If they are too few for every term of the sum to be live in some element, the share of the terms that are.
    pub share_tried: Option<f64>,
}

/// Every partial sum must be an integer that the output's dtype holds, so that limit is kept at 11 standard deviations
/// or more, which a sum passes with a chance of 10⁻²⁷.
fn most_exact_terms(work: &Work) -> usize {
    1 << (2 * significant_bits(work.dtypes()[2]).min(24) - 7)
}

impl DataSets {
    pub fn direct(work: &Work) -> Self {
        Self::new(work, most_exact_terms(work))
    }

    /// For an algorithm that may have a transform, with how far off it may be.
    pub fn for_precision(work: &Work, precision: Precision) -> (Self, Tolerance) {
        let sets = Self::new(work, most_exact_terms(work).min(precision.most_live_terms()));
        let tolerance = precision.tolerance(sets.live_terms(), work.terms());
        (sets, tolerance)
    }

    /// Enough for each term to be live in some element with a chance of 1 - e⁻⁸, if the limits allow.
    fn new(work: &Work, most_live_terms: usize) -> Self {
        let thinning = work.terms().div_ceil(most_live_terms).next_power_of_two().ilog2();
        let one = Self { work: *work, thinning, count: 1, share_tried: None };
        if thinning == 0 {
            return one;
        }
        let tries_in_one = values_of_a_term(&one.get(0)) / 2f64.powi(thinning as i32);
        let (needed, elements) = (8.0 / tries_in_one, work.elements()[0].max(work.elements()[1]) as f64);
        let count = needed.min(MOST_ELEMENTS_FILLED / elements).ceil().clamp(1.0, MOST_SETS);
        Self { count: count as u32, share_tried: (count < needed).then(|| 1.0 - (-count * tries_in_one).exp()), ..one }
    }

    pub fn get(&self, number: u32) -> Contraction {
        contraction::of(&self.work, self.thinning, number)
    }

    /// About how many terms of a sum are not zero.
    pub fn live_terms(&self) -> f64 {
        self.work.terms() as f64 / 2f64.powi(self.thinning as i32)
    }
}

/// How many of the thinned operand's values one term takes, over all elements of the result. A term at an edge takes fewest.
fn values_of_a_term(Contraction { a, b, out, window, .. }: &Contraction) -> f64 {
    if b.thinning > 0 {
        return f64::from(b.size[0]) * f64::from(b.size[1]);
    }
    let along = |axis: usize| {
        let Window { step, reach, offset, divisor } = window[axis];
        let [step, reach, offset, divisor] = [step, reach, offset, divisor].map(i64::from);
        let [last_value, last_tap, last_place] = [a, b, out].map(|it| i64::from(it.size[3 + axis]) - 1);
        let inside = |tap: i64| {
            let first = tap * reach + offset;
            ((first + last_place * step).min(last_value * divisor) - first.max(0)) / (step * divisor)
        };
        // That counts gaps. There is one more value than gaps, unless a stride can miss the edge.
        let meets_the_edge = divisor == 1 && (offset == 0 || step == 1);
        (inside(0).min(inside(last_tap)) + i64::from(meets_the_edge)).max(1) as f64
    };
    f64::from(a.size[0]) * f64::from(a.size[1]) * (0..3).map(along).product::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::catalog::conv::{self, Direction, Layout, Size};
    use crate::model::catalog::{gemm, large};
    use crate::model::dtype::Dtype::{self, Bf16, F16, F32, Tf32};
    use crate::probe::oracle;

    fn product(size: [usize; 3]) -> DataSets {
        let (shape, extra) = (gemm::Shape::new(size, gemm::Transpose::TN), gemm::Extra::Nothing);
        DataSets::direct(&Work::Gemm(gemm::Case { api: gemm::Api::Lt, dtype: Bf16, shape, extra }))
    }

    fn filter_gradient(dtype: Dtype, shape: conv::Shape) -> conv::Case {
        conv::Case { dtype, layout: Layout::Nchw, direction: Direction::BackwardFilter, shape }
    }

    #[test]
    fn thinning_spares_a_vector_and_a_narrow_product_gets_more_data() {
        let thinning = |size| (product(size).get(0).a.thinning, product(size).get(0).b.thinning);
        assert_eq!([[1, 4096, 14336], [4096, 1, 14336]].map(thinning), [(0, 5), (5, 0)]);
        let sets = [[1, 4096, 14336], [1, 8, 15368], [8, 1, 15368], [1, 1, 512]].map(product);
        assert_ne!(sets[1].get(0).b.key, sets[1].get(1).b.key);
        assert_eq!(sets.map(|it| (it.count, it.share_tried)), [(1, None), (32, None), (32, None), (1, None)]);
    }

    #[test]
    fn a_sum_that_is_too_deep_for_all_its_terms_says_how_many_were_tried() {
        // One term in 2,048 is live in each of 512 sets of data.
        let share_tried = product([1, 1, 1 << 20]).share_tried.unwrap();
        assert!((share_tried - (1.0 - (2047f64 / 2048.0).powi(512))).abs() < 1e-3);
        for (id, work, _) in large::cases() {
            assert_eq!(DataSets::direct(&work).share_tried, None, "{id}");
        }
    }

    #[test]
    fn values_that_a_stride_skips_or_the_padding_replaces_are_no_tries_of_a_term() {
        let count = |stride: usize, kernel: usize| {
            let (size, [stride, kernel, padding]) =
                (Size::Plane([16 * stride; 2]), [stride, kernel, kernel / 2].map(|it| [it; 3]));
            let shape = conv::Shape {
                batch: 64,
                channels: 8,
                filters: 4,
                groups: 1,
                size,
                stride,
                kernel,
                padding,
                dilation: [1; 3],
            };
            DataSets::direct(&Work::Conv(filter_gradient(Bf16, shape))).count
        };
        // Each has one term in 32 live. A corner's term meets four taps of a 3×3 filter.
        assert_eq!([count(1, 1), count(2, 1), count(4, 1), count(1, 3)], [32, 32, 32, 8]);
    }

    /// An algorithm's bound in plain f32, and the size of a typical result.
    fn bound_and_result(case: conv::Case, algorithm: &str) -> (f64, f64) {
        let precision = oracle::conv::precision(&case, algorithm, F32);
        let (sets, tolerance) = DataSets::for_precision(&Work::Conv(case), precision);
        (tolerance.absolute.into(), sets.live_terms().sqrt())
    }

    #[test]
    fn no_sum_is_so_deep_that_a_transforms_bound_hides_it() {
        for (dtype, batch) in [F32, Tf32, F16, Bf16].into_iter().flat_map(|it| [(it, 1), (it, 64), (it, 4096)]) {
            let shape = conv::Shape { batch, size: Size::Plane([128, 128]), ..conv::Shape::PLAIN };
            for name in ["WINOGRAD_NONFUSED", "FFT"] {
                assert!(bound_and_result(filter_gradient(dtype, shape), name).0 < 0.25, "{name} {dtype} {batch}");
            }
            let wide = filter_gradient(dtype, conv::Shape { kernel: [5; 3], padding: [2; 3], ..shape });
            let (bound, result) = bound_and_result(wide, "WINOGRAD_NONFUSED");
            assert!(bound < result / 2.0, "{dtype} {batch}");
        }
    }

    #[test]
    fn winograd_may_lose_more_with_a_5x5_filter_and_many_channels_but_not_a_term_of_a_short_sum() {
        let of = |kernel, channels| {
            let shape = conv::Shape { kernel: [kernel; 3], channels, ..conv::Shape::PLAIN };
            bound_and_result(
                conv::Case { direction: Direction::Forward, ..filter_gradient(F32, shape) },
                "WINOGRAD_NONFUSED",
            )
        };
        // cuDNN 9.19's worst elements are off by these shares of a typical result.
        for (channels, seen) in [(64, 0.033), (1024, 0.083)] {
            let (bound, result) = of(5, channels);
            assert!((1.5 * seen..4.0 * seen).contains(&(bound / result)), "{channels}");
        }
        assert!(of(3, 180).0 < 0.1 && of(5, 8).0 < 1.0);
    }
}
