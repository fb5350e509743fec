//! The reference for a convolution and its two gradients, each as a matrix product over unfolded patches.

use super::{Family, Inputs, Pattern, Precision, Reference, Trial};
use crate::model::catalog::conv::{Case, Direction, Layout, Shape};
use crate::model::dtype::Dtype;
use crate::probe::bindings::host_gemm::Matrix;

/// The operands are in the order of `Shape::dims`.
pub fn trial(shape: &Shape, direction: Direction, layout: Layout, inputs: &mut Inputs) -> Trial {
    let dims = shape.dims(direction);
    let [a, b] = [0, 1].map(|operand| inputs.draw(dims[operand].iter().product()));
    let trial =
        Trial { reference: Patches::new(shape).reference(direction, &a, &b, inputs.pattern), operands: vec![a, b] };
    if layout == Layout::Nchw {
        return trial;
    }
    let Trial { operands, reference } = trial;
    let [values, magnitudes] = [&reference.values, &reference.magnitudes].map(|it| channels_last(it, &dims[2]));
    let operands = operands.iter().zip(&dims).map(|(operand, dims)| channels_last(operand, dims)).collect();
    Trial { operands, reference: Reference { values, magnitudes, ..reference } }
}

/// `algorithm` is cuDNN's name for it, and `transformed` the narrowest dtype that it may multiply tiles or spectra in.
pub fn precision(&Case { dtype, shape, .. }: &Case, algorithm: &str, transformed: Dtype) -> Precision {
    let is_wide = shape.axes().iter().any(|axis| axis.kernel > 3);
    let family = match algorithm {
        name if name.starts_with("WINOGRAD") && is_wide => Family::WideWinograd(transformed),
        name if name.starts_with("WINOGRAD") => Family::Winograd(transformed),
        name if name.starts_with("FFT") => Family::Fft(transformed),
        "ALGO_0" | "ALGO_3" => Family::Atomic,
        _ => Family::PartialSums,
    };
    Precision { input: dtype, output: dtype.stored_as(), family }
}

/// The result for operands that lie in memory as the case has them.
pub fn apply(case: &Case, a: &[f64], b: &[f64]) -> Vec<f64> {
    let (patches, dims) = (Patches::new(&case.shape), case.shape.dims(case.direction));
    if case.layout == Layout::Nchw {
        return patches.apply(case.direction, a, b);
    }
    // Moving the places to the end undoes moving the channels there.
    let first = |values, dims: &[usize]| channels_last(values, &[dims[0], dims[2..].iter().product(), dims[1]]);
    channels_last(&patches.apply(case.direction, &first(a, &dims[0]), &first(b, &dims[1])), &dims[2])
}

fn channels_last(values: &[f64], dims: &[usize]) -> Vec<f64> {
    let (channels, places) = (dims[1], dims[2..].iter().product::<usize>());
    let mut out = Vec::with_capacity(values.len());
    for sample in values.chunks(channels * places) {
        for place in 0..places {
            out.extend(sample[place..].iter().step_by(places));
        }
    }
    out
}

/// Which input position each kernel tap reads for each output position.
pub(super) struct Patches<'a> {
    shape: &'a Shape,
    taps: usize,
    places: usize,
    /// By tap, then by output position. Absent in the padding.
    sources: Vec<Option<usize>>,
}

impl<'a> Patches<'a> {
    pub fn new(shape: &'a Shape) -> Self {
        let axes: Vec<_> = shape.axes().into_iter().rev().map(|axis| (axis, axis.output())).collect();
        let taps: usize = axes.iter().map(|(axis, _)| axis.kernel).product();
        let places: usize = axes.iter().map(|(_, out)| out).product();
        let source = |index: usize| {
            let (mut tap, mut place, mut position, mut step) = (index / places, index % places, 0, 1);
            for (axis, out) in &axes {
                let padded: usize = place % out * axis.stride + tap % axis.kernel * axis.dilation;
                position += step * padded.checked_sub(axis.padding).filter(|it| *it < axis.size)?;
                (tap, place, step) = (tap / axis.kernel, place / out, step * axis.size);
            }
            Some(position)
        };
        Self { shape, taps, places, sources: (0..taps * places).map(source).collect() }
    }

    pub fn reference(&self, direction: Direction, a: &[f64], b: &[f64], pattern: Pattern) -> Reference {
        Reference::bilinear(a, b, self.shape.terms(direction), pattern, |a, b| self.apply(direction, a, b))
    }

    /// All tensors are in NCHW order.
    pub fn apply(&self, direction: Direction, a: &[f64], b: &[f64]) -> Vec<f64> {
        let Shape { batch, groups, .. } = *self.shape;
        let row = self.shape.channels / groups * self.taps;
        // Each tensor is a run of equal slabs: one for each sample and group, or for the filter each group.
        let slab = |values: &'_ [f64], count: usize, index: usize| {
            let length = values.len() / count;
            index % count * length..(index % count + 1) * length
        };
        let mut out = vec![0.0; self.shape.dims(direction)[2].iter().product()];
        for index in 0..batch * groups {
            let (of_data, of_filter) =
                (|it: &[f64]| slab(it, batch * groups, index), |it: &[f64]| slab(it, groups, index));
            match direction {
                Direction::Forward => {
                    let patches = self.unfold(&a[of_data(a)]);
                    let range = of_data(&out);
                    out[range]
                        .copy_from_slice(&Matrix::new(&b[of_filter(b)], row).times(Matrix::new(&patches, self.places)));
                }
                Direction::BackwardData => {
                    let patches =
                        Matrix::new(&a[of_filter(a)], row).transposed().times(Matrix::new(&b[of_data(b)], self.places));
                    let range = of_data(&out);
                    self.fold(&patches, &mut out[range]);
                }
                Direction::BackwardFilter => {
                    let patches = self.unfold(&a[of_data(a)]);
                    let part =
                        Matrix::new(&b[of_data(b)], self.places).times(Matrix::new(&patches, self.places).transposed());
                    let range = of_filter(&out);
                    out[range].iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
                }
            }
        }
        out
    }

    /// A row for each channel and tap, a column for each output position.
    fn unfold(&self, channels: &[f64]) -> Vec<f64> {
        let mut patches = Vec::new();
        for plane in channels.chunks(self.shape.size.axes().iter().product()) {
            patches.extend(self.sources.iter().map(|source| source.map_or(0.0, |at| plane[at])));
        }
        patches
    }

    /// The transpose of `unfold`.
    fn fold(&self, patches: &[f64], channels: &mut [f64]) {
        for (plane, rows) in
            channels.chunks_mut(self.shape.size.axes().iter().product()).zip(patches.chunks(self.sources.len()))
        {
            for (source, value) in self.sources.iter().zip(rows) {
                if let Some(at) = source {
                    plane[*at] += value;
                }
            }
        }
    }
}
