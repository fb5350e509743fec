//! The reference for the network that TensorRT builds: a convolution, ReLU, and a matrix product.

use super::conv::Patches;
use super::{Family, Inputs, Pattern, Precision, Reference, Trial, absolute};
use crate::model::catalog::conv::{Direction, Shape, Size};
use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype;
use crate::probe::bindings::host_gemm::Matrix;

/// The kernel is 2×2 because TensorRT does not say which tactic it chose. With 3×3 it could be Winograd in fp16, and a
/// bound wide enough for that would let a dropped term through.
pub const CONVOLUTION: Shape = Shape { size: Size::Plane([9, 17]), kernel: 2, padding: 0, ..Shape::PLAIN };
pub const MATRIX_DIMS: [usize; 4] = [1, 1, 16, 32];

/// The operands are the input, the filter and the matrix. Both patterns share the weights, so one engine serves both.
pub fn trial(id: &CheckId, dtype: Dtype, pattern: Pattern) -> Trial {
    let [.., rows, columns] = MATRIX_DIMS;
    let mut weights = Inputs::new(&CheckId::new(format!("{id}/weights")), dtype, Pattern::Exact);
    let (filter, matrix) = (weights.draw(CONVOLUTION.filter_dims().iter().product()), weights.draw(rows * columns));
    let input = Inputs::new(id, dtype, pattern).draw(CONVOLUTION.input_dims().iter().product());

    let terms = CONVOLUTION.channels * CONVOLUTION.kernel.pow(2) * rows;
    let values = apply(&input, &filter, &matrix);
    let magnitudes = apply(&absolute(&input), &absolute(&filter), &absolute(&matrix));
    Trial { operands: vec![input, filter, matrix], reference: Reference { values, magnitudes, terms, pattern } }
}

pub fn precision(dtype: Dtype) -> Precision {
    Precision { input: dtype, output: dtype, family: Family::Engine }
}

pub(super) fn apply(input: &[f64], filter: &[f64], matrix: &[f64]) -> Vec<f64> {
    let [.., rows, columns] = MATRIX_DIMS;
    let mut hidden = Patches::new(&CONVOLUTION).apply(Direction::Forward, input, filter);
    hidden.iter_mut().for_each(|value| *value = value.max(0.0));
    Matrix::new(&hidden, rows).times(Matrix::new(matrix, columns))
}
