//! Draws random GEMMs and convolutions, and shrinks one that fails.

use fastrand::Rng;
use strum::VariantArray;

use crate::model::catalog::conv::{self, Direction, Layout, Size};
use crate::model::catalog::gemm::{self, Api, Extra, Transpose};
use crate::model::catalog::work::{MAX_SIZE, Work};
use crate::model::dtype::Dtype::{Bf16, F16, F32, F64, Fp8, Int8, Tf32};
use crate::model::library::Library;

/// One draw in this many is stretched until a tensor has over 2^30 elements, which is where offsets overflow.
const ONE_HUGE_IN: u32 = 40;
/// The most elements in a tensor and the most products, for an ordinary draw and for a stretched one.
const ORDINARY: (usize, f64) = (1 << 26, (1u64 << 35) as f64);
const HUGE: (usize, f64) = (MAX_SIZE, (1u64 << 39) as f64);
/// cuDNN may add a filter gradient's terms one after another, a few million in a second.
const MOST_CONV_TERMS: usize = 1 << 24;

/// The same generator state gives the same work on every machine.
pub fn work(library: Library, random: &mut Rng) -> Work {
    let is_huge = random.u32(..ONE_HUGE_IN) == 0;
    let is_within = |work: &Work, (elements, products)| {
        let is_quick = |work: &Work| library == Library::Cublas || work.terms() <= MOST_CONV_TERMS;
        work.flaw().is_none() && largest(work) <= elements && work.products() <= products && is_quick(work)
    };
    loop {
        let mut work = if library == Library::Cublas { product(random) } else { convolution(random) };
        if !is_within(&work, ORDINARY) {
            continue;
        }
        if !is_huge {
            return work;
        }
        let factor = random.usize(1 << 30..MAX_SIZE).div_ceil(largest(&work));
        let size = pick_from(random, stretchable(&mut work));
        *size = size.saturating_mul(factor).min(MAX_SIZE);
        if is_within(&work, HUGE) && largest(&work) > 1 << 30 {
            return work;
        }
    }
}

fn largest(work: &Work) -> usize {
    work.elements().into_iter().max().unwrap_or(1)
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn pick_from<T>(random: &mut Rng, mut choices: Vec<T>) -> T {
    choices.swap_remove(random.usize(..choices.len()))
}

/// Up to about two to the power `bits`, with each magnitude as likely as any other. Most are at or near a tile's edge.
fn size(random: &mut Rng, bits: u32) -> usize {
    let power = 1 << random.u32(..=bits);
    let any = random.usize(power / 2 + 1..=power);
    pick(random, &[any, any, any.next_multiple_of(8), any.next_multiple_of(8), power, power + 1, (power - 1).max(1)])
}

fn product(random: &mut Rng) -> Work {
    let dtype = pick(random, &[F16, F16, F16, Bf16, Bf16, Bf16, F32, Tf32, F64, Int8, Fp8]);
    let is_narrow = matches!(dtype, Int8 | Fp8);
    let multiple = if is_narrow { 16 } else { pick(random, &[1, 8]) };
    let [m, n, k] = [14, 14, 16].map(|bits| size(random, bits).next_multiple_of(multiple));
    let transpose = if is_narrow { Transpose::TN } else { pick(random, Transpose::VARIANTS) };
    let batch = if random.u8(..4) == 0 { size(random, 8) } else { 1 };
    let pad = if random.u8(..4) == 0 { [(); 3].map(|()| multiple * random.usize(..9)) } else { [0; 3] };
    let extra = pick(random, &[Extra::Nothing, Extra::Nothing, Extra::Beta(1), Extra::Beta(-2)]);
    let api = if dtype == Fp8 { Api::Lt } else { pick(random, Api::VARIANTS) };
    Work::Gemm(gemm::Case { api, dtype, shape: gemm::Shape { batch, m, n, k, transpose, pad }, extra })
}

fn convolution(random: &mut Rng) -> Work {
    let groups = if random.u8(..4) == 0 { size(random, 8) } else { 1 };
    let [channels, filters] = [(); 2].map(|()| groups * size(random, if groups > 1 { 3 } else { 9 }));
    let extent = match random.u8(..3) {
        0 => Size::Volume([6, 8, 8].map(|bits| size(random, bits))),
        _ => Size::Plane([10, 10].map(|bits| size(random, bits))),
    };
    // Most real layers are the same along every axis.
    let is_uniform = random.u8(..3) > 0;
    let mut along = |choices: &[usize]| match is_uniform {
        true => [pick(random, choices); 3],
        false => [(); 3].map(|()| pick(random, choices)),
    };
    let (kernel, stride) = (along(&[1, 1, 2, 3, 3, 3, 3, 4, 5, 7]), along(&[1, 1, 1, 1, 2, 2, 3]));
    let (dilation, padded) = (along(&[1, 1, 1, 1, 1, 2, 3]), along(&[0, 1, 1]));
    let padding = std::array::from_fn(|axis| padded[axis] * dilation[axis] * (kernel[axis] - 1) / 2);
    let batch = size(random, 7);
    let shape = conv::Shape { batch, channels, filters, groups, size: extent, kernel, padding, stride, dilation };
    let (layout, direction) = (pick(random, Layout::VARIANTS), pick(random, Direction::VARIANTS));
    Work::Conv(conv::Case { dtype: pick(random, &[F16, F16, Bf16, Bf16, F32, Tf32]), layout, direction, shape })
}

/// The sizes that grow with a program's data.
fn stretchable(work: &mut Work) -> Vec<&mut usize> {
    match work {
        Work::Gemm(gemm::Case { shape, .. }) => vec![&mut shape.batch, &mut shape.m, &mut shape.n, &mut shape.k],
        Work::Conv(conv::Case { shape, .. }) => {
            [&mut shape.batch].into_iter().chain(spatial(&mut shape.size)).collect()
        }
    }
}

fn spatial(size: &mut Size) -> &mut [usize] {
    match size {
        Size::Plane(axes) => axes,
        Size::Volume(axes) => axes,
    }
}

/// Every number that can shrink, with the least that it may be.
fn numbers(work: &mut Work) -> Vec<(&mut usize, usize)> {
    match work {
        Work::Gemm(gemm::Case { shape: gemm::Shape { batch, m, n, k, pad, .. }, .. }) => {
            pad.iter_mut().map(|it| (it, 0)).chain([batch, m, n, k].map(|it| (it, 1))).collect()
        }
        Work::Conv(conv::Case { shape, .. }) => {
            let conv::Shape { batch, channels, filters, groups, size, kernel, padding, stride, dilation } = shape;
            let unused = 3 - size.axes().len();
            let settings = [dilation, stride, kernel].into_iter().flat_map(|all| &mut all[unused..]);
            let positive = [groups, batch, channels, filters].into_iter().chain(spatial(size)).chain(settings);
            padding[unused..].iter_mut().map(|it| (it, 0)).chain(positive.map(|it| (it, 1))).collect()
        }
    }
}

/// Makes each number smaller for as long as the work still fails, and returns what is left.
pub fn shrink(mut work: Work, mut fails: impl FnMut(&Work) -> bool) -> Work {
    if let Work::Gemm(case @ gemm::Case { extra: Extra::Beta(_), .. }) = work {
        let plain = Work::Gemm(gemm::Case { extra: Extra::Nothing, ..case });
        work = if fails(&plain) { plain } else { work };
    }
    loop {
        let before = work;
        for index in 0..numbers(&mut work).len() {
            let (now, least) =
                numbers(&mut work).into_iter().map(|(now, least)| (*now, least)).nth(index).unwrap_or_default();
            // From the longest step to the shortest. Powers of two keep a size's alignment, on which kernels are chosen.
            let powers = (0..usize::BITS - now.leading_zeros()).rev().map(|bit| 1 << bit);
            for step in [now - least].into_iter().chain(powers).filter(|step| *step > 0) {
                let mut smaller = work;
                let number = numbers(&mut smaller).swap_remove(index).0;
                let Some(value) = number.checked_sub(step).filter(|value| *value >= least) else { continue };
                *number = value;
                if smaller.flaw().is_none() && fails(&smaller) {
                    work = smaller;
                }
            }
        }
        if work == before {
            return work;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draws(library: Library, seed: u64) -> Vec<Work> {
        let mut random = Rng::with_seed(seed);
        (0..400).map(|_| work(library, &mut random)).collect()
    }

    #[test]
    fn a_seed_gives_the_same_varied_work_and_some_of_it_is_huge() {
        for library in [Library::Cublas, Library::Cudnn] {
            let all = draws(library, 1);
            assert!(all == draws(library, 1) && all != draws(library, 2));
            assert!(all.iter().all(|work| work.library() == library && work.flaw().is_none()));
            assert!((2..30).contains(&all.iter().filter(|work| largest(work) > 1 << 30).count()));
            assert!([F32, Tf32, F16, Bf16].iter().all(|dtype| all.iter().any(|work| work.dtypes()[0] == *dtype)));
        }
    }

    #[test]
    fn no_convolution_has_a_sum_that_would_outlast_the_sweep() {
        assert!((0..10).flat_map(|seed| draws(Library::Cudnn, seed)).all(|work| work.terms() < 20_000_000));
    }

    #[test]
    fn a_failure_shrinks_to_the_least_that_still_fails() {
        let shape = gemm::Shape::new([4100, 333, 9000], Transpose::NT).times(3).padded([8, 0, 2]);
        let work = Work::Gemm(gemm::Case { api: Api::Lt, dtype: F16, shape, extra: Extra::Beta(1) });
        let fails = |work: &Work| matches!(work, Work::Gemm(it) if it.shape.m > 1000 && it.shape.k % 8 == 0);
        let expected = "{gemm: {m: 1001, n: 1, k: 8, transpose: nt, api: lt}, dtype: f16}";
        assert_eq!(shrink(work, fails).to_string(), expected);
    }

    #[test]
    fn shrinking_tries_only_work_that_can_be_run() {
        for work in draws(Library::Cudnn, 3).into_iter().take(20) {
            let smallest = shrink(work, |it| {
                assert_eq!(it.flaw(), None);
                true
            });
            assert_eq!(smallest.elements(), [1; 3], "{work}");
        }
    }

    #[test]
    fn what_the_sweep_prints_reads_back_as_the_same_shape() {
        let all = [draws(Library::Cublas, 4), draws(Library::Cudnn, 4)].concat();
        let (folder, entries) = (tempfile::tempdir().unwrap(), all.iter().map(|work| format!("  - {work}\n")));
        let path = folder.path().join("matrix.yaml");
        std::fs::write(&path, format!("image: a\nshapes:\n{}", entries.collect::<String>())).unwrap();
        let read = crate::matrix::load(&path, &[], None).unwrap().0.cells.remove(0).workloads.shapes;
        let facts = |work: &Work| (work.to_string(), work.extents(), work.terms());
        assert_eq!(read.iter().map(facts).collect::<Vec<_>>(), all.iter().map(facts).collect::<Vec<_>>());
    }
}
