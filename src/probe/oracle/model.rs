//! The inputs of a user's model, and how far its outputs may be from their reference.

use half::{bf16, f16};

use super::seed_of;
use crate::model::sample::Tolerance;
use crate::model::tensor::{Element, Tensor};
use crate::model::user_model::Input;

/// An element may be off by this share of its own size, and of the output's scale. Runtimes use TF32 for fp32.
const SHARE_IN_FP32: f64 = 0.01;
const SHARE_IN_FP16: f64 = 0.05;
/// A slice of fewer elements says too little of its own scale.
const LEAST_SLICE: usize = 16;

pub fn values(tensor: &Tensor) -> Vec<f64> {
    let one = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        let spare = 64 - 8 * bytes.len();
        match tensor.element {
            Element::Float64 => f64::from_bits(bits),
            Element::Float32 => f32::from_bits(bits as u32).into(),
            Element::Float16 => f16::from_bits(bits as u16).into(),
            Element::Bfloat16 => bf16::from_bits(bits as u16).into(),
            Element::Int8 | Element::Int16 | Element::Int32 | Element::Int64 => {
                ((bits << spare) as i64 >> spare) as f64
            }
            Element::Uint8 | Element::Uint16 | Element::Uint32 | Element::Uint64 | Element::Bool => bits as f64,
        }
    };
    tensor.data.chunks(tensor.element.bytes()).map(one).collect()
}

fn encode(values: impl Iterator<Item = f64>, element: Element) -> Vec<u8> {
    let bits = |value: f64| match element {
        Element::Float64 => value.to_bits(),
        Element::Float32 => (value as f32).to_bits().into(),
        Element::Float16 => f16::from_f64(value).to_bits().into(),
        Element::Bfloat16 => bf16::from_f64(value).to_bits().into(),
        Element::Bool => (value != 0.0).into(),
        _ => value as i64 as u64,
    };
    values.flat_map(|value| bits(value).to_le_bytes().into_iter().take(element.bytes())).collect()
}

pub fn cast(tensor: &Tensor, element: Element) -> Tensor {
    let data =
        if element == tensor.element { tensor.data.clone() } else { encode(values(tensor).into_iter(), element) };
    Tensor { name: tensor.name.clone(), element, shape: tensor.shape.clone(), data }
}

/// Values that a model will take, going by the input's name and type and the table that it indexes. `all` are
/// the model's inputs.
pub fn seeded(input: &Input, all: &[Input]) -> Tensor {
    let Input { name, element, shape, table_rows } = input;
    let (mut random, lower) = (fastrand::Rng::with_seed(seed_of(name.bytes())), name.to_lowercase());
    let has = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    // A length of 1 would mask nearly all of a sequence, which is the longest axis of an input with the same batch.
    let sequences = all.iter().filter(|it| shape.len() == 1 && it.shape.first() == shape.first());
    let longest = sequences.flat_map(|it| &it.shape[1..]).max().copied().unwrap_or(1);
    let value = |index: usize| match table_rows {
        _ if has(&["mask"]) => 1.0,
        _ if element.is_float() => 2.0 * random.f64() - 1.0,
        _ if has(&["token_type", "segment"]) => 0.0,
        _ if has(&["position"]) => (index % shape.last().map_or(1, |length| *length.max(&1))) as f64,
        Some(rows) => random.u64(..*rows) as f64,
        None if has(&["len"]) && !has(&["past", "cache"]) => longest as f64,
        None if *element == Element::Uint8 => random.u8(..).into(),
        // Any vocabulary has this many, and a count can be 1.
        None if has(&["ids", "token"]) => random.u8(..100).into(),
        None => 1.0,
    };
    Tensor {
        name: name.clone(),
        element: *element,
        shape: shape.clone(),
        data: encode((0..shape.iter().product()).map(value), *element),
    }
}

pub fn share(is_narrow: bool) -> f64 {
    if is_narrow { SHARE_IN_FP16 } else { SHARE_IN_FP32 }
}

fn scale(values: &[f64]) -> f64 {
    let mut sizes: Vec<_> = values.iter().map(|it| it.abs()).filter(|it| it.is_finite() && *it > 0.0).collect();
    if sizes.is_empty() {
        return 0.0;
    }
    let root_mean_square = (sizes.iter().map(|it| it * it).sum::<f64>() / sizes.len() as f64).sqrt();
    // A few huge values, such as a mask's, must not widen the bound of all the others.
    let middle = sizes.len() / 2;
    root_mean_square.min(4.0 * *sizes.select_nth_unstable_by(middle, f64::total_cmp).1)
}

fn are_probabilities(values: &[f64]) -> bool {
    values.iter().all(|it| (0.0..=1.0).contains(it))
}

/// The default between two cells, for an output of floats with these values.
pub fn tolerance(values: &[f64], is_narrow: bool) -> Tolerance {
    let share = share(is_narrow);
    Tolerance { relative: share * if are_probabilities(values) { 5.0 } else { 1.0 }, absolute: share * scale(values) }
}

/// How far each element of a float output may be from these values by default.
pub fn bounds(values: &[f64], shape: &[usize], is_narrow: bool) -> Vec<f64> {
    let whole = scale(values);
    let mut each = vec![(whole, are_probabilities(values)); values.len()];
    // One output may hold columns of several kinds, such as a detector's boxes and its scores.
    for (axis, &length) in shape.iter().enumerate().filter(|(_, it)| **it > 1 && values.len() / **it >= LEAST_SLICE) {
        let stride: usize = shape[axis + 1..].iter().product();
        for slice in 0..length {
            let places = || (slice * stride..values.len()).step_by(length * stride).flat_map(|it| it..it + stride);
            let own: Vec<_> = places().map(|it| values[it]).collect();
            // What is left of a slice that was cut off at zero is small, but its errors are not.
            // Nor are those of a feature that training has left at next to nothing.
            let limit = if own.contains(&0.0) { f64::INFINITY } else { (4.0 * scale(&own)).max(1e-3 * whole) };
            let is_probability = are_probabilities(&own);
            places().for_each(|it| each[it] = (each[it].0.min(limit), each[it].1 || is_probability));
        }
    }
    let bound = |(value, (scale, is_probability)): (&f64, (f64, bool))| {
        // An error in a logit moves its probability in proportion to this.
        let slope = if is_probability { 4.0 * value * (1.0 - value) } else { 0.0 };
        share(is_narrow) * (value.abs() + scale + slope)
    };
    values.iter().zip(each).map(bound).collect()
}

/// The worst error as a share of its bound. The error has that too, unless it is not finite, and says what is wrong.
pub fn compare(found: &[f64], expected: &[f64], bounds: &[f64]) -> Result<f64, (Option<f64>, String)> {
    let bound = |index: usize| if expected[index].is_finite() { bounds[index] } else { 0.0 };
    let ratio = |index: usize| match (found[index] - expected[index]).abs() / bound(index) {
        _ if found[index] == expected[index] => 0.0,
        ratio if ratio.is_nan() => f64::INFINITY,
        ratio => ratio,
    };
    let ratios: Vec<_> = (0..expected.len()).map(ratio).collect();
    let Some((index, worst)) = ratios.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)) else {
        return Ok(0.0);
    };
    // No tolerance that a user sets is meant to accept this.
    if found.iter().all(|it| *it == 0.0) && expected.iter().any(|it| *it != 0.0) && (worst > 1.0 || expected.len() > 1)
    {
        return Err((Some(worst).filter(|it| it.is_finite()), "every element is zero".to_owned()));
    }
    let varies = expected.iter().any(|it| (it - expected[0]).abs() > 0.002 * it.abs());
    if varies && found.len() >= LEAST_SLICE && found.iter().all(|it| *it == found[0]) {
        return Err((Some(worst).filter(|it| it.is_finite()), format!("every element is {}", found[0])));
    }
    if worst <= 1.0 {
        return Ok(worst);
    }
    let (wrong, total) = (ratios.iter().filter(|it| **it > 1.0).count(), expected.len());
    let (found, expected) = (found[index] as f32, expected[index]);
    let detail = format!(
        "{wrong} of {total} elements are wrong; element {index} is {found:?}, and should be {:?} ± {:.1e}",
        expected as f32,
        bound(index)
    );
    Err((Some(worst).filter(|it| it.is_finite()), detail))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_takes_rounding_and_rejects_one_wrong_element_nan_and_zeros() {
        let mut reference: Vec<_> = (0..1000).map(|index| f64::from(index % 37) / 9.0 - 2.0).collect();
        reference[..3].copy_from_slice(&[-1e9, -1e9, f64::NEG_INFINITY]);
        for is_narrow in [false, true] {
            let is_right = |found: &[f64]| compare(found, &reference, &bounds(&reference, &[1000], is_narrow)).is_ok();
            let with = |index: usize, value: f64| [&reference[..index], &[value], &reference[index + 1..]].concat();
            assert!(is_right(&Vec::from_iter(reference.iter().map(|it| it * 1.002 + 0.002))));
            assert!(
                !is_right(&with(500, reference[500] + 0.5))
                    && !is_right(&with(500, f64::NAN))
                    && !is_right(&with(2, 0.0))
            );
            assert!(!is_right(&[0.0; 1000]));
        }
        assert!(compare(&[0.0; 2], &[0.1; 2], &[1.0; 2]).is_err());
        assert!(compare(&[300.0; 20], &[299.0, 301.0].repeat(10), &[6.0; 20]).is_err());
    }

    #[test]
    fn scores_beside_boxes_have_bounds_of_their_own() {
        let row = |index: u32| [f64::from(index) * 6.0 + 9.0, 300.0, 500.0, f64::from(index % 9 + 1) / 10.0];
        let reference: Vec<_> = (0..100).flat_map(row).collect();
        let is_right = |is_narrow, score: fn(f64) -> f64| {
            let found = Vec::from_iter(reference.iter().map(|it| if *it < 1.0 { score(*it) } else { *it }));
            compare(&found, &reference, &bounds(&reference, &[1, 100, 4], is_narrow)).is_ok()
        };
        for is_narrow in [false, true] {
            assert!(!is_right(is_narrow, |_| 0.0) && !is_right(is_narrow, |it| 1.0 - it));
        }
        assert!(is_right(false, |it| it + 0.03 * it * (1.0 - it)));
    }

    #[test]
    fn a_feature_that_is_next_to_nothing_may_be_rounded_as_the_others_are() {
        let with = |dead: f64| Vec::from_iter((0..64).flat_map(|index| [f64::from(index) / 64.0 - 0.51, -0.3, dead]));
        let reference = with(-4.4e-32);
        assert!(compare(&with(-7.2e-7), &reference, &bounds(&reference, &[2, 32, 3], true)).is_ok());
    }

    #[test]
    fn a_probability_may_move_as_a_small_error_in_its_logit_moves_it() {
        let reference = [&[0.01][..], &[1e-4; 999]].concat();
        let with = |first: f64| {
            compare(&[&[first], &reference[1..]].concat(), &reference, &bounds(&reference, &[1000], false))
        };
        assert!(with(0.0102).is_ok() && with(0.011).is_err());
    }

    #[test]
    fn seeded_inputs_suit_a_text_or_a_speech_model() {
        let input = |name: &str, shape: &[usize], table_rows| Input {
            name: name.to_owned(),
            element: Element::Int64,
            shape: shape.into(),
            table_rows,
        };
        let all = [input("audio", &[2, 80, 400], None), input("length", &[2], None)];
        assert_eq!(values(&seeded(&all[1], &all)), [400.0; 2]);
        let seeded = |name: &str, table_rows| values(&seeded(&input(name, &[2, 50], table_rows), &all));
        let ids = seeded("input_ids", Some(7));
        assert!(ids.iter().all(|id| (0.0..7.0).contains(id)) && ids.contains(&6.0));
        assert_eq!([seeded("attention_mask", None), seeded("token_type_ids", Some(2))], [[1.0; 100], [0.0; 100]]);
        assert_eq!(seeded("position_ids", Some(512))[49..52], [49.0, 0.0, 1.0]);
    }

    #[test]
    fn a_cast_keeps_the_values() {
        let input = Tensor { name: String::new(), element: Element::Int8, shape: vec![3], data: vec![0xfd, 0, 100] };
        for element in [Element::Int32, Element::Int64, Element::Float16, Element::Bfloat16, Element::Float64] {
            assert_eq!(values(&cast(&input, element)), [-3.0, 0.0, 100.0]);
        }
    }
}
