//! Describes a GEMM or a convolution to the kernels that make its operands and check its result on the GPU.

use super::encoding::encode;
use super::{conv, gemm, seed_of};
use crate::model::catalog::conv::{Axis, Case, Direction, Layout};
use crate::model::catalog::gemm::{Shape, Stored};
use crate::model::catalog::work::Work;
use crate::model::dtype::Dtype;
use crate::probe::bindings::reference::{Contraction, Format, Tensor, Window};

/// A sum with more work than this is shared among threads, if the result alone has fewer elements than `THREADS`.
const SHORT_SUM: usize = 64;
const THREADS: usize = 1 << 19;

/// An axis's size, its size with padding, and its stride.
type Run = [usize; 3];
const NONE: Run = [1; 3];

/// The data depends on nothing else, so a shape that the sweep prints fails again as an entry of `shapes`.
pub(super) fn of(work: &Work, thinning: u32, number: u32) -> Contraction {
    let (axes, window, beta) = match work {
        Work::Gemm(case) => (gemm_axes(&case.shape), [Window::FLAT; 3], case.beta()),
        Work::Conv(case) => (conv_axes(case), windows(case), 0),
    };
    let seed = seed_of(work.to_string().bytes().chain(number.to_le_bytes()));
    // A zero in a vector would hide its term in every element of the result, so only the larger operand has zeros.
    let elements = |axes: [Run; 6]| axes.iter().map(|axis| axis[0]).product::<usize>();
    let thinned = usize::from(elements(axes[1]) > elements(axes[0]));
    let [a, b, out] = std::array::from_fn(|index| {
        let (dtype, axes) = (work.dtypes()[index], axes[index]);
        let mut random = fastrand::Rng::with_seed(seed_of(seed.to_le_bytes().into_iter().chain([index as u8; 8])));
        let bits = |value| encode(&[value], dtype).iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        Tensor {
            size: axes.map(|axis| axis[0] as u32),
            extent: axes.map(|axis| axis[1] as u32),
            stride: axes.map(|axis| axis[2] as u64),
            multiplier: axes.map(|_| random.u32(..) | 1),
            key: random.u32(..),
            thinning: if index == thinned { thinning } else { 0 },
            format: format(dtype),
            unused: 0,
            one: bits(1.0),
            minus_one: bits(-1.0),
        }
    });
    Contraction { a, b, out, window, lanes: lanes(&b, work.elements()[2]), beta: beta.into(), unused: 0 }
}

fn format(dtype: Dtype) -> Format {
    match dtype {
        Dtype::F64 => Format::F64,
        Dtype::F32 | Dtype::Tf32 => Format::F32,
        Dtype::F16 => Format::F16,
        Dtype::Bf16 => Format::Bf16,
        Dtype::Int32 => Format::Int32,
        Dtype::Int8 | Dtype::Fp8 => Format::Byte,
    }
}

fn lanes(b: &Tensor, elements: usize) -> [u32; 4] {
    let loops = b.loops();
    let mut spare = (THREADS / elements).min(loops.iter().product::<usize>() / SHORT_SUM).max(1);
    loops.map(|length| {
        let lanes = length.min(spare);
        spare /= lanes;
        lanes as u32
    })
}

fn gemm_axes(shape: &Shape) -> [[Run; 6]; 3] {
    let matrix = |it: Stored, rows_are_summed: bool| {
        let (rows, columns) = ([it.rows, it.leading, 1], [it.columns, it.columns, it.leading]);
        let (outer, inner) = if rows_are_summed { (columns, rows) } else { (rows, columns) };
        [[shape.batch, shape.batch, it.stride()], outer, inner, NONE, NONE, NONE]
    };
    let [a, b, out] = shape.stored();
    [matrix(a, shape.transpose.a()), matrix(b, !shape.transpose.b()), matrix(out, false)]
}

/// The operand that is read through the windows comes first.
fn conv_axes(Case { shape, layout, direction, .. }: &Case) -> [[Run; 6]; 3] {
    let dense = |size, stride| [size, size, stride];
    // The group, the first two axes and the spatial ones, where the axis `grouped` is cut into groups.
    let split = |dims: Vec<usize>, grouped: usize| {
        let places: usize = dims[2..].iter().product();
        let (channel, mut place) = if *layout == Layout::Nhwc { (1, dims[1]) } else { (places, 1) };
        let mut axes = [NONE, dense(dims[0], dims[1] * places), dense(dims[1], channel), NONE, NONE, NONE];
        for (axis, size) in axes.iter_mut().rev().zip(dims[2..].iter().rev()) {
            *axis = dense(*size, place);
            place *= size;
        }
        let [size, _, stride] = axes[1 + grouped];
        axes[1 + grouped] = dense(size / shape.groups, stride);
        axes[0] = dense(shape.groups, size / shape.groups * stride);
        axes
    };
    let swapped = |mut axes: [Run; 6]| {
        axes.swap(1, 2);
        axes
    };
    let (input, filter) = (split(shape.input_dims(), 1), split(shape.filter_dims(), 0));
    let output = split(shape.output_dims(), 1);
    match direction {
        Direction::Forward => [input, filter, output],
        Direction::BackwardData => [output, swapped(filter), input],
        Direction::BackwardFilter => [input, output, filter].map(swapped),
    }
}

fn windows(case: &Case) -> [Window; 3] {
    let window = |axis: Axis| {
        let [padding, stride, dilation] = [axis.padding, axis.stride, axis.dilation].map(|it| it as i32);
        match case.direction {
            Direction::Forward => Window { step: stride, reach: dilation, offset: -padding, divisor: 1 },
            Direction::BackwardData => Window { step: 1, reach: -dilation, offset: padding, divisor: stride },
            Direction::BackwardFilter => Window { step: dilation, reach: stride, offset: -padding, divisor: 1 },
        }
    };
    let (mut all, own) = ([Window::FLAT; 3], case.shape.each(window));
    all[3 - own.len()..].copy_from_slice(&own);
    all
}

/// The tensors of the work's two operands and its result. cuDNN takes a data gradient's filter first.
pub fn tensors<'a>(work: &Work, contraction: &'a Contraction) -> [&'a Tensor; 3] {
    let Contraction { a, b, out, .. } = contraction;
    if matches!(work, Work::Conv(case) if case.direction == Direction::BackwardData) {
        [b, a, out]
    } else {
        [a, b, out]
    }
}

/// What the result should be, by the f64 oracle. All three are as they lie in memory, and `out` is what it held before.
pub fn expected(work: &Work, [a, b, mut out]: [Vec<f64>; 3]) -> Vec<f64> {
    let case = match work {
        Work::Conv(case) => return conv::apply(case, &a, &b),
        Work::Gemm(case) => case,
    };
    let dense =
        |all: &[f64], it: Stored| all.chunks(it.leading).flat_map(|column| &column[..it.rows]).copied().collect();
    let [of_a, of_b, of_out] = case.shape.stored();
    let [a, b]: [Vec<f64>; 2] = [dense(&a, of_a), dense(&b, of_b)];
    let inside = out.chunks_mut(of_out.leading).flat_map(|column| &mut column[..of_out.rows]);
    for (value, product) in inside.zip(gemm::multiply(&case.shape, &a, &b)) {
        *value = product + f64::from(case.beta()) * *value;
    }
    out
}
