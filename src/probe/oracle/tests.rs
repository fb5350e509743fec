use strum::VariantArray;

use super::encoding::{decode, encode};
use super::*;
use crate::model::catalog::conv::{Direction, Shape, Size};
use crate::model::catalog::gemm::Transpose;
use crate::model::catalog::{self, tensorrt};
use crate::model::framework::Framework;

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
    assert!(!passes(&|values| values[largest] *= 1.05), "{label}: one wrong element");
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

/// A check passes only if both patterns do, so a fault is caught if either rejects it.
fn assert_catches_faults(id: &CheckId, [exact, real]: &[Trial; 2], precision: Precision) {
    assert_rejects_damage(id, &exact.reference, precision);
    assert!(passes(&real.reference, precision, &|_| {}), "{id}: the right answer");
    assert!(!passes(&real.reference, precision, &|values| values.fill(0.0)), "{id}: zeros");
}

#[test]
fn every_gemm_case_rejects_zeros_a_dropped_term_and_a_wrong_element() {
    for (id, case) in catalog::gemm::cases() {
        let trials = Pattern::BOTH.map(|pattern| gemm::trial(&case, &mut Inputs::new(&id, case.dtype, pattern)));
        assert_catches_faults(&id, &trials, gemm::precision(&case));
    }
}

#[test]
fn every_conv_case_rejects_zeros_a_dropped_term_and_a_wrong_element() {
    for (id, case) in catalog::conv::cases() {
        let trials = Pattern::BOTH
            .map(|it| conv::trial(&case.shape, case.direction, case.layout, &mut Inputs::new(&id, case.dtype, it)));
        for algorithm in ["IMPLICIT_GEMM", "ALGO_0", "FFT", "WINOGRAD"] {
            assert_catches_faults(&id, &trials, conv::precision(case.dtype, algorithm, conv::Transforms::F32));
        }
        // The one bound that is too wide for a dropped term.
        let narrow = conv::precision(case.dtype, "WINOGRAD", conv::Transforms::Narrow);
        assert!(trials[0].reference.compare(&vec![0.0; trials[0].reference.values.len()], narrow).is_err());
    }
}

#[test]
fn every_engine_and_kernel_rejects_zeros_a_dropped_term_and_a_wrong_element() {
    for (id, dtype) in tensorrt::Precision::VARIANTS.iter().map(|it| (it.build_id(), it.dtype())) {
        assert_catches_faults(&id, &Pattern::BOTH.map(|it| network::trial(&id, dtype, it)), network::precision(dtype));
    }
    let id = CheckId::new(catalog::DRIVER_PTX);
    for make in [Trial::elementwise, Trial::copy] {
        let trials = Pattern::BOTH.map(|pattern| make(&mut Inputs::new(&id, Dtype::F32, pattern), 100));
        assert_catches_faults(
            &id,
            &trials,
            Precision { input: Dtype::F32, output: Dtype::F32, family: Family::Direct },
        );
    }
}

#[test]
fn an_f32_product_computed_in_tf32_is_rejected() {
    let (id, case) = catalog::gemm::cases().find(|(id, _)| id.as_str() == "gemm/f32/aligned").unwrap();
    let trial = gemm::trial(&case, &mut Inputs::new(&id, case.dtype, Pattern::Real));
    let [a, b] = [0, 1].map(|operand| rounded(&trial.operands[operand], Dtype::F16));
    assert!(trial.reference.compare(&gemm::multiply(&case.shape, &a, &b), gemm::precision(&case)).is_err());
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
        assert_eq!(gemm::multiply(&catalog::gemm::Shape { batch: 1, m: 2, n: 2, k: 2, transpose }, &a, &b), expected);
    }
}

#[test]
fn a_strided_dilated_convolution_matches_one_done_by_hand() {
    let shape = Shape {
        batch: 1,
        channels: 1,
        filters: 1,
        size: Size::Plane([3, 4]),
        kernel: 2,
        stride: 2,
        dilation: 2,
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
fn every_framework_case_rejects_zeros_and_a_wrong_element() {
    for (id, case) in Framework::VARIANTS.iter().flat_map(|it| it.cases().map(|case| (it.id(case.name), case))) {
        let pattern = frameworks::patterns(case.operation)[0];
        for expected in frameworks::problem(&id, case.operation, case.dtype, pattern).outputs {
            assert_rejects_damage(&id, &expected.reference, expected.precision);
        }
    }
}

#[test]
fn every_library_case_rejects_zeros_and_a_wrong_element() {
    let id = CheckId::new("libs/case");
    let inputs = |dtype, pattern| Inputs::new(&id, dtype, pattern);
    let plain = |dtype| Precision { input: dtype, output: dtype, family: Family::Direct };
    assert_rejects_damage(&id, &libs::fft(&mut inputs(Dtype::F32, Pattern::Real), 256, 1).reference, plain(Dtype::F32));
    assert_rejects_damage(
        &id,
        &libs::cholesky(&mut inputs(Dtype::F32, Pattern::Real), 96).reference,
        plain(Dtype::F32),
    );
    assert_catches_faults(
        &id,
        &Pattern::BOTH.map(|it| libs::sparse_product(&mut inputs(Dtype::F32, it), 1024, 32)),
        plain(Dtype::F32),
    );
    let fused = Pattern::BOTH.map(|it| libs::fused_conv(&mut inputs(Dtype::F16, it), &Shape::PLAIN));
    assert_catches_faults(&id, &fused, Precision { family: Family::PartialSums, ..plain(Dtype::F16) });
    assert_eq!(libs::sobol(4).values, [0, 0x8000_0000, 0xc000_0000, 0x4000_0000u32].map(|it| f64::from(it as i32)));
}
