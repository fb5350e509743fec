use strum::VariantArray;

use super::encoding::{decode, encode};
use super::*;
use crate::model::catalog::conv::{Direction, Layout, Shape, Size};
use crate::model::catalog::gemm::Transpose;
use crate::model::catalog::{self, tensorrt};
use crate::model::framework::Framework;
use crate::probe::bindings::host_gemm::Matrix;

fn rounded(values: &[f64], dtype: Dtype) -> Vec<f64> {
    decode(&encode(values, dtype), dtype)
}

/// The right answer passes; zeros, one element off by 5% and, in the exact pattern, one dropped term do not.
fn assert_rejects_damage(id: &CheckId, reference: &Reference, precision: Precision) {
    // The largest element has the widest bound.
    let values = &reference.values;
    let largest = (0..values.len()).max_by(|a, b| values[*a].total_cmp(&values[*b])).unwrap();
    let passes = |spoil: &dyn Fn(&mut Vec<f64>)| passes(reference, precision, spoil);
    let label = format!("{id} {:?}", precision.family);
    assert!(passes(&|_| {}), "{label}: the right answer");
    assert!(!passes(&|values| values.fill(0.0)), "{label}: zeros");
    assert!(!passes(&|values| values[largest] *= 0.95), "{label}: one wrong element");
    assert!(
        reference.pattern == Pattern::Real || !passes(&|values| values[largest] -= 1.0),
        "{label}: one dropped term"
    );
}

fn passes(reference: &Reference, precision: Precision, spoil: &dyn Fn(&mut Vec<f64>)) -> bool {
    let mut values = reference.values.clone();
    spoil(&mut values);
    reference.compare(&rounded(&values, precision.output), precision).is_ok()
}

/// A source of the same values, rounded to the next precision down.
fn coarser(inputs: Inputs) -> Inputs {
    let kept_bits = match inputs.dtype {
        Dtype::F64 => 24,
        Dtype::F32 => 11,
        Dtype::Fp8 => 3,
        _ => inputs.kept_bits - 3,
    };
    Inputs { kept_bits, ..inputs }
}

/// A case's references on each of its patterns, with what the next precision down would give.
struct Trials(CheckId, Vec<(Reference, Vec<f64>)>);

impl Trials {
    fn new(id: &CheckId, dtype: Dtype, patterns: &[Pattern], make: impl Fn(&mut Inputs) -> Reference) -> Self {
        let one = |pattern: &Pattern| {
            let mut inputs = Inputs::new(id, dtype, *pattern);
            let coarse =
                if *pattern == Pattern::Exact { Vec::new() } else { make(&mut coarser(inputs.clone())).values };
            (make(&mut inputs), coarse)
        };
        Self(id.clone(), patterns.iter().map(one).collect())
    }

    /// A check passes only if all its patterns do, so a fault is caught if any rejects it.
    fn assert_catch_faults(&self, precision: Precision) {
        let Self(id, all) = self;
        assert_rejects_damage(id, &all[0].0, precision);
        for (reference, _) in all {
            assert!(passes(reference, precision, &|_| {}), "{id}: the right answer");
            assert!(!passes(reference, precision, &|values| values.fill(0.0)), "{id}: zeros");
        }
        let mut real = all.iter().filter(|(_, coarse)| !coarse.is_empty());
        let is_rejected = real.any(|(reference, coarse)| !passes(reference, precision, &|it| it.clone_from(coarse)));
        assert!(is_rejected, "{id} {:?}: one precision lower", precision.family);
    }
}

#[test]
fn every_gemm_case_catches_faults_and_one_precision_lower() {
    for (id, case, _) in catalog::gemm::cases() {
        Trials::new(&id, case.dtype, gemm::patterns(&case), |inputs| gemm::trial(&case, inputs).reference)
            .assert_catch_faults(gemm::precision(&case));
    }
}

#[test]
fn every_conv_case_catches_faults_and_one_precision_lower() {
    // The other layout only reorders the same sums.
    for (id, case) in catalog::conv::cases().filter(|(_, case)| case.layout == Layout::Nchw) {
        let trials = Trials::new(&id, case.dtype, Pattern::for_partial_sums(case.dtype), |inputs| {
            conv::trial(&case.shape, case.direction, case.layout, inputs).reference
        });
        for algorithm in ["IMPLICIT_GEMM", "ALGO_0", "FFT", "WINOGRAD"] {
            trials.assert_catch_faults(conv::precision(&case, algorithm, Dtype::F32));
        }
        let (exact, narrow) = (&trials.1[0].0, |name| conv::precision(&case, name, Dtype::Tf32));
        assert_rejects_damage(&id, exact, narrow("FFT"));
        // The one bound that is too wide for a dropped term.
        let scaled = |values: &mut Vec<f64>| values.iter_mut().for_each(|value| *value *= 0.9);
        assert!(!passes(exact, narrow("WINOGRAD"), &scaled), "{id}");
    }
}

#[test]
fn every_engine_and_kernel_catches_faults_and_one_precision_lower() {
    for (id, dtype) in tensorrt::Precision::VARIANTS.iter().map(|it| (it.build_id(), it.dtype())) {
        Trials::new(&id, dtype, &Pattern::ALL, |inputs| {
            // An f32 engine may use TF32, so the next precision down is bf16.
            inputs.kept_bits = if inputs.kept_bits < 24 && dtype == Dtype::F32 { 8 } else { inputs.kept_bits };
            network::trial(inputs).reference
        })
        .assert_catch_faults(network::precision(dtype));
    }
    let id = CheckId::new(catalog::DRIVER_PTX);
    for make in [Trial::elementwise, Trial::copy] {
        Trials::new(&id, Dtype::F32, &Pattern::BOTH, |inputs| make(inputs, 100).reference).assert_catch_faults(F32);
    }
}

const F32: Precision = Precision { input: Dtype::F32, output: Dtype::F32, family: Family::Direct };

/// To TF32's 11 bits, as tensor cores do when they are given f32.
fn truncated(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| f64::from_bits(value.to_bits() & u64::MAX << 42)).collect()
}

#[test]
fn an_f32_engine_may_truncate_each_layer_to_tf32() {
    for (suffix, pattern) in [("", Pattern::Real), ("@wheels", Pattern::Real), ("", Pattern::Sparse)] {
        let id = CheckId::new(format!("tensorrt/fp32/build{suffix}"));
        let Trial { operands, reference } = network::trial(&mut Inputs::new(&id, Dtype::F32, pattern));
        let patches = conv::Patches::new(&network::CONVOLUTION);
        let hidden = patches.apply(Direction::Forward, &truncated(&operands[0]), &operands[1]);
        let hidden: Vec<_> = truncated(&hidden).iter().map(|value| value.max(0.0)).collect();
        let [.., rows, columns] = network::MATRIX_DIMS;
        let found = Matrix::new(&hidden, rows).times(Matrix::new(&operands[2], columns));
        let ratio = reference.compare(&found, network::precision(Dtype::F32)).unwrap();
        assert!(ratio < 0.7, "{ratio}");
    }
}

fn plain(dtype: Dtype) -> catalog::conv::Case {
    catalog::conv::Case { dtype, layout: Layout::Nchw, direction: Direction::Forward, shape: Shape::PLAIN }
}

#[test]
fn a_sum_may_be_rounded_at_every_term_where_atomics_are_allowed() {
    let shape = catalog::gemm::Shape::new([48, 32, 576], Transpose::TN);
    for (dtype, pattern) in
        [Dtype::F16, Dtype::Bf16].into_iter().flat_map(|it| Pattern::for_partial_sums(it).iter().map(move |p| (it, *p)))
    {
        let case =
            catalog::gemm::Case { api: catalog::gemm::Api::Cublas, dtype, shape, extra: catalog::gemm::Extra::Nothing };
        let Trial { operands, reference } = gemm::trial(&case, &mut Inputs::new(&CheckId::new("a/b"), dtype, pattern));
        let mut sums = vec![0.0; shape.m * shape.n];
        for term in 0..shape.k {
            let product =
                |at: usize| operands[0][at % shape.m * shape.k + term] * operands[1][at / shape.m * shape.k + term];
            let products = rounded(&(0..sums.len()).map(product).collect::<Vec<_>>(), dtype);
            sums = rounded(&sums.iter().zip(products).map(|(sum, it)| sum + it).collect::<Vec<_>>(), dtype);
        }
        assert!(
            reference.compare(&sums, conv::precision(&plain(dtype), "ALGO_0", Dtype::F32)).is_ok(),
            "{dtype} {pattern:?}"
        );
    }
}

#[test]
fn only_a_transform_has_a_tolerance_on_integers() {
    for name in ["IMPLICIT_GEMM", "ALGO_0", "ALGO_1"] {
        assert_eq!(conv::precision(&plain(Dtype::Bf16), name, Dtype::Tf32).tolerance(512.0, 512), Default::default());
    }
    let fft = conv::precision(&plain(Dtype::F16), "FFT", Dtype::Tf32).tolerance(512.0, 512);
    assert!(fft.absolute > 0.0 && fft.absolute + 100.0 * fft.relative < 1.0);
}

#[test]
fn large_sums_are_thinned_until_the_output_holds_them() {
    for (id, work, _) in catalog::large::cases() {
        let (live, exact) =
            (data_sets::DataSets::direct(&work).live_terms(), 2f64.powi(encoding::significant_bits(work.dtypes()[2])));
        assert!(11.0 * live.sqrt() < exact, "{id}");
        assert!(live >= work.terms().min(256) as f64, "{id}");
    }
}

#[test]
fn nan_and_a_short_output_are_rejected() {
    let trial = Trial::copy(&mut Inputs::new(&CheckId::new("a/b"), Dtype::F32, Pattern::Real), 4);
    let precision = Precision { input: Dtype::F32, output: Dtype::F32, family: Family::Smooth };
    let mut values = trial.reference.values.clone();
    assert!(trial.reference.compare(&values[..3], precision).is_err());
    values[2] = f64::NAN;
    assert_eq!(trial.reference.compare(&values, precision).unwrap_err().ratio, None);
}

#[test]
fn inputs_are_exact_in_their_dtype_and_differ_between_checks() {
    use Dtype::*;
    for dtype in [F64, F32, Tf32, F16, Bf16, Int8, Fp8] {
        let draw = |id| Inputs::new(&CheckId::new(id), dtype, Pattern::Real).draw(1000);
        assert_eq!(rounded(&draw("a/b"), if dtype == Tf32 { F16 } else { dtype }), draw("a/b"), "{dtype}");
        assert_ne!(draw("a/b"), draw("a/b@wheels"));
    }
    assert_eq!(encode(&[1.0, -0.5, 448.0], Fp8), [0x38, 0xb0, 0x7e]);
}

#[test]
fn products_follow_blas_layouts() {
    // [1 3; 2 4] and [5 7; 6 8], column by column.
    let (a, b) = ([1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]);
    for (transpose, expected) in [
        (Transpose::NN, [23.0, 34.0, 31.0, 46.0]),
        (Transpose::TN, [17.0, 39.0, 23.0, 53.0]),
        (Transpose::NT, [26.0, 38.0, 30.0, 44.0]),
    ] {
        assert_eq!(gemm::multiply(&catalog::gemm::Shape::new([2; 3], transpose), &a, &b), expected);
    }
}

#[test]
fn a_strided_dilated_convolution_matches_one_done_by_hand() {
    let shape = Shape {
        batch: 1,
        channels: 1,
        filters: 1,
        size: Size::Plane([3, 4]),
        kernel: [2; 3],
        stride: [2; 3],
        dilation: [2; 3],
        ..Shape::PLAIN
    };
    let input: Vec<_> = (1..=12).map(f64::from).collect();
    let output = conv::Patches::new(&shape).apply(Direction::Forward, &input, &[1.0, 10.0, 100.0, 1000.0]);
    assert_eq!(output, [6000.0, 8600.0, 60.0, 86.0]);
}

#[test]
fn gradients_are_the_adjoints_of_the_convolution() {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let cases = catalog::conv::cases().filter(|(_, it)| it.direction == Direction::Forward);
    for (id, case) in cases.filter(|(id, _)| id.as_str().starts_with("conv/f32/nchw")) {
        let mut inputs = Inputs::new(&id, case.dtype, Pattern::Exact);
        let [x, w, dy] = case.shape.dims(Direction::Forward).map(|dims| inputs.draw(dims.iter().product()));
        let patches = conv::Patches::new(&case.shape);
        let forward = dot(&patches.apply(Direction::Forward, &x, &w), &dy);
        assert_eq!(dot(&patches.apply(Direction::BackwardData, &w, &dy), &x), forward, "{id}");
        assert_eq!(dot(&patches.apply(Direction::BackwardFilter, &x, &dy), &w), forward, "{id}");
    }
}

#[test]
fn every_framework_case_catches_faults_and_one_precision_lower() {
    let mut seen = Vec::new();
    for (id, case) in Framework::VARIANTS.iter().flat_map(|it| it.cases().map(|case| (it.id(case.name), case))) {
        // Cases with one operation and dtype have one bound.
        if seen.contains(&(case.operation, case.dtype)) {
            continue;
        }
        seen.push((case.operation, case.dtype));
        let patterns = frameworks::patterns(case.operation, case.dtype);
        let outputs = |inputs: &mut Inputs| frameworks::problem(case.operation, inputs).outputs;
        for (index, expected) in outputs(&mut Inputs::new(&id, case.dtype, patterns[0])).iter().enumerate() {
            Trials::new(&id, case.dtype, patterns, |inputs| outputs(inputs).swap_remove(index).reference)
                .assert_catch_faults(expected.precision);
        }
    }
}

#[test]
fn every_library_case_catches_faults_and_one_precision_lower() {
    let id = CheckId::new("libs/case");
    let real = |make: &dyn Fn(&mut Inputs) -> Reference| Trials::new(&id, Dtype::F32, &[Pattern::Real], make);
    real(&|inputs| libs::fft(inputs, 256, 1).reference).assert_catch_faults(F32);
    for index in 0..2 {
        real(&|inputs| libs::collectives(inputs, 3, 1000).1.into_iter().nth(index).unwrap()).assert_catch_faults(F32);
    }
    // Its inputs are made from the answer, so it is the answer that is rounded.
    let factor = libs::cholesky(&mut Inputs::new(&id, Dtype::F32, Pattern::Real), 96).reference;
    let coarse = rounded(&factor.values, Dtype::F16);
    Trials(id.clone(), vec![(factor, coarse)]).assert_catch_faults(F32);
    Trials::new(&id, Dtype::F32, &Pattern::BOTH, |inputs| libs::sparse_product(inputs, 1024, 32).reference)
        .assert_catch_faults(F32);
    let patterns = Pattern::for_partial_sums(Dtype::F16);
    Trials::new(&id, Dtype::F16, patterns, |inputs| libs::fused_conv(inputs, &Shape::PLAIN).reference)
        .assert_catch_faults(Precision { input: Dtype::F16, output: Dtype::F16, family: Family::PartialSums });
    assert_eq!(libs::sobol(4).values, [0, 0x8000_0000, 0xc000_0000, 0x4000_0000u32].map(|it| f64::from(it as i32)));
}
