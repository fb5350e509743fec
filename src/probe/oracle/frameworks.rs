//! The problems that frameworks must solve. Every tensor is row-major, and convolutions are NCHW.

use super::conv::Patches;
use super::{Family, Inputs, Pattern, Precision, Reference, Trial, network};
use crate::model::catalog::conv::{Direction, Shape, Size};
use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype;
use crate::model::framework::Operation;
use crate::probe::bindings::host_gemm::Matrix;

/// A framework does not say which algorithm it chose. A stride rules out Winograd, whose bound is the widest.
const CONVOLUTION: Shape = Shape { size: Size::Plane([15, 19]), stride: 2, ..Shape::PLAIN };
const SPARSE: Shape = Shape { channels: 16, filters: 32, size: Size::Volume([4, 6, 8]), ..Shape::PLAIN };

pub struct Tensor {
    pub dims: Vec<usize>,
    pub values: Vec<f64>,
}

pub struct Expected {
    pub name: &'static str,
    pub reference: Reference,
    pub precision: Precision,
}

pub struct Problem {
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Expected>,
}

/// The exact pattern is of use only for sums of products.
pub fn patterns(operation: Operation) -> &'static [Pattern] {
    match operation {
        Operation::Lstm | Operation::Attention | Operation::Jit | Operation::Copy => &[Pattern::Real],
        _ => &Pattern::BOTH,
    }
}

pub fn problem(id: &CheckId, operation: Operation, dtype: Dtype, pattern: Pattern) -> Problem {
    let source = &mut Inputs::new(id, dtype, pattern);
    let mut problem = match operation {
        Operation::Matmul | Operation::MatmulWithGradients => matmul(source),
        Operation::Conv | Operation::ConvWithGradients => conv(source),
        Operation::SparseConv => sparse_conv(source),
        Operation::Lstm => lstm(source),
        Operation::Attention => attention(source),
        Operation::Jit => {
            let [a, b] = [(); 2].map(|()| tensor(source, &[64, 64]));
            let values = a.values.iter().zip(&b.values).map(|(a, b)| a.tanh() * b + (-a * a).exp()).collect();
            // Compilers approximate each function to within a few units in the last place.
            Problem { inputs: vec![a, b], outputs: vec![smooth(source, values, 8.0)] }
        }
        Operation::Copy => {
            let Trial { mut operands, reference } = Trial::copy(source, 64 * 64);
            let inputs = vec![Tensor { dims: vec![64, 64], values: operands.remove(0) }];
            Problem { inputs, outputs: vec![expect(source, "the output", reference, Family::Direct)] }
        }
        Operation::Network => {
            let Trial { operands, reference } = network::trial(id, dtype, pattern);
            let dims =
                [network::CONVOLUTION.input_dims(), network::CONVOLUTION.filter_dims(), network::MATRIX_DIMS.into()];
            let inputs = dims.into_iter().zip(operands).map(|(dims, values)| Tensor { dims, values }).collect();
            Problem { inputs, outputs: vec![expect(source, "the output", reference, Family::Engine)] }
        }
    };
    if matches!(operation, Operation::Matmul | Operation::Conv) {
        problem.inputs.truncate(2);
        problem.outputs.truncate(1);
    }
    problem
}

fn tensor(source: &mut Inputs, dims: &[usize]) -> Tensor {
    Tensor { dims: dims.to_vec(), values: source.draw(dims.iter().product()) }
}

fn expect(source: &Inputs, name: &'static str, reference: Reference, family: Family) -> Expected {
    Expected { name, reference, precision: Precision { input: source.dtype, output: source.dtype.stored_as(), family } }
}

/// `size` is that of the intermediate values, to which the rounding errors are proportional.
fn smooth(source: &Inputs, values: Vec<f64>, size: f64) -> Expected {
    let reference = Reference { magnitudes: vec![size; values.len()], values, terms: 1, pattern: Pattern::Real };
    expect(source, "the output", reference, Family::Smooth)
}

/// `a × b`, and its gradients for the output's gradient `dy`.
fn matmul(source: &mut Inputs) -> Problem {
    let (m, k, n) = (192, 256, 128);
    let [a, b, dy] = [[m, k], [k, n], [m, n]].map(|dims| tensor(source, &dims));
    let pattern = source.pattern;
    let y = Reference::bilinear(&a.values, &b.values, k, pattern, |a, b| Matrix::new(a, k).times(Matrix::new(b, n)));
    let da = Reference::bilinear(&dy.values, &b.values, n, pattern, |dy, b| {
        Matrix::new(dy, n).times(Matrix::new(b, n).transposed())
    });
    let db = Reference::bilinear(&a.values, &dy.values, m, pattern, |a, dy| {
        Matrix::new(a, k).transposed().times(Matrix::new(dy, n))
    });
    let outputs = [("the product", y), ("the left gradient", da), ("the right gradient", db)];
    Problem {
        inputs: vec![a, b, dy],
        outputs: outputs.map(|(name, it)| expect(source, name, it, Family::PartialSums)).into(),
    }
}

fn conv(source: &mut Inputs) -> Problem {
    let [x, w, dy] = CONVOLUTION.dims(Direction::Forward).map(|dims| tensor(source, &dims));
    let patches = Patches::new(&CONVOLUTION);
    let output = |name, direction, a: &Tensor, b: &Tensor| {
        expect(source, name, patches.reference(direction, &a.values, &b.values, source.pattern), Family::Atomic)
    };
    let outputs = vec![
        output("the output", Direction::Forward, &x, &w),
        output("the input's gradient", Direction::BackwardData, &w, &dy),
        output("the filter's gradient", Direction::BackwardFilter, &x, &dy),
    ];
    Problem { inputs: vec![x, w, dy], outputs }
}

/// A submanifold convolution is the dense one, read only where the input has a voxel. Every third is empty.
fn sparse_conv(source: &mut Inputs) -> Problem {
    let voxels: usize = SPARSE.size.axes().iter().product();
    let thin = |values: &mut [f64]| {
        let empty = |index: &usize| (index % voxels * 7 / 5).is_multiple_of(3);
        (0..values.len()).filter(empty).for_each(|index| values[index] = 0.0);
    };
    let (mut x, w) = (tensor(source, &SPARSE.input_dims()), tensor(source, &SPARSE.filter_dims()));
    thin(&mut x.values);
    let mut reference = Patches::new(&SPARSE).reference(Direction::Forward, &x.values, &w.values, source.pattern);
    thin(&mut reference.values);
    Problem { inputs: vec![x, w], outputs: vec![expect(source, "the output", reference, Family::Atomic)] }
}

/// One layer with no bias. The inputs are the sequence and the two weight matrices, with gates in PyTorch's order.
fn lstm(source: &mut Inputs) -> Problem {
    let (steps, batch, width) = (6, 4, 32);
    let x = tensor(source, &[steps, batch, width]);
    let weights = [(); 2].map(|()| {
        // Small enough not to saturate the gates.
        let mut weight = tensor(source, &[4 * width, width]);
        weight.values.iter_mut().for_each(|value| *value /= 4.0);
        weight
    });
    let sigmoid = |value: f64| 1.0 / (1.0 + (-value).exp());
    let (mut hidden, mut cell, mut all) = (vec![0.0; batch * width], vec![0.0; batch * width], Vec::new());
    for step in x.values.chunks(batch * width) {
        let [fed, kept] = [(step, &weights[0]), (&hidden, &weights[1])]
            .map(|(values, weight)| Matrix::new(values, width).times(Matrix::new(&weight.values, width).transposed()));
        for index in 0..batch * width {
            let at = |gate| (index / width * 4 + gate) * width + index % width;
            let [input, forget, fresh, output] = [0, 1, 2, 3].map(|gate| fed[at(gate)] + kept[at(gate)]);
            cell[index] = sigmoid(forget) * cell[index] + sigmoid(input) * fresh.tanh();
            hidden[index] = sigmoid(output) * cell[index].tanh();
        }
        all.extend(&hidden);
    }
    Problem { inputs: [x].into_iter().chain(weights).collect(), outputs: vec![smooth(source, all, 1.0)] }
}

/// `softmax(q × kᵀ / √width) × v`, for each sample and head.
fn attention(source: &mut Inputs) -> Problem {
    let (length, width) = (64, 64);
    let inputs = [(); 3].map(|()| tensor(source, &[2, 2, length, width]));
    let mut all = Vec::new();
    for head in 0..4 {
        let [q, k, v] =
            inputs.each_ref().map(|it| Matrix::new(&it.values[head * length * width..][..length * width], width));
        let mut weights: Vec<_> =
            q.times(k.transposed()).iter().map(|score| (score / (width as f64).sqrt()).exp()).collect();
        for row in weights.chunks_mut(length) {
            let sum: f64 = row.iter().sum();
            row.iter_mut().for_each(|weight| *weight /= sum);
        }
        all.extend(Matrix::new(&weights, length).times(v));
    }
    Problem { inputs: inputs.into(), outputs: vec![smooth(source, all, 0.5)] }
}
