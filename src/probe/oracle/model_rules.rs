//! How far one of a model's outputs may be from its reference or from other cells, given the model's operators.

use super::model::{bounds, compare, share, tolerance};
use crate::model::sample::{Sample, Tolerance};
use crate::model::tensor::{Element, Tensor};
use crate::model::user_model::{Graph, StagedModel};

/// Integers with more distinct values than this are rounded quantities, such as pixels, and not classes.
const MOST_CLASSES: usize = 16;
/// The most rows that are searched for another order.
const MOST_ROWS: usize = 10_000;

pub struct Rules<'a> {
    pub graph: Option<&'a Graph>,
    pub tolerance: Option<Tolerance>,
    pub is_narrow: bool,
    /// The size of the largest output of floats.
    pub most_floats: usize,
}

#[derive(Debug, PartialEq)]
pub enum Judgement {
    /// With the worst error as a share of its bound.
    Right(f64),
    /// It is out of bounds in a way that a right runtime can be too.
    InDoubt(Doubt, String),
    Wrong(Option<f64>, String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doubt {
    /// It has the reference's rows in another order, as near ties give.
    Reordered,
    /// The model quantizes by the range of its own values, so the least rounding moves all that follows.
    Requantized,
}

impl<'a> Rules<'a> {
    pub fn new(model: &'a StagedModel, outputs: &[Tensor], is_narrow: bool) -> Self {
        let floats = outputs.iter().filter(|it| it.element.is_float());
        let most_floats = floats.map(|it| it.shape.iter().product()).max().unwrap_or(0);
        Self { graph: model.graph.as_ref(), tolerance: model.settings.tolerance, is_narrow, most_floats }
    }

    fn has(&self, operators: &[&str]) -> bool {
        self.graph.is_some_and(|graph| graph.operators.iter().any(|it| operators.contains(&it.as_str())))
    }

    /// No tolerance loosens what is not: ids, classes and masks.
    fn may_be_quantity(&self, element: Element) -> bool {
        element.is_float()
            || (element.bytes() <= 2 && element != Element::Bool && !self.graph.is_some_and(Graph::ranks))
    }

    /// Absent for ids, classes and masks.
    fn bounds(&self, output: &Tensor, values: &[f64]) -> Option<Vec<f64>> {
        let is_quantity = output.element.is_float() || self.tolerance.is_some() || has_many_values(values);
        (is_quantity && self.may_be_quantity(output.element)).then(|| match self.tolerance {
            Some(it) => values.iter().map(|value| it.relative * value.abs() + it.absolute).collect(),
            None => {
                let least = if output.element.is_float() { 0.0 } else { 1.0 };
                bounds(values, &output.shape, self.is_narrow).into_iter().map(|it| it.max(least)).collect()
            }
        })
    }

    /// What other cells must agree with, for an output that has these values and no reference.
    pub fn sample(&self, basis: &str, output: &Tensor, values: &[f64]) -> Sample {
        let finite: Vec<_> = values.iter().map(|it| it.clamp(f32::MIN.into(), f32::MAX.into())).collect();
        let within = |tolerance| Sample::of_numbers(&output.name, basis, &finite, tolerance);
        match self.tolerance.filter(|_| self.may_be_quantity(output.element)) {
            Some(own) => within(own),
            None if output.element.is_float() => {
                within(tolerance(values, self.is_narrow)).within(&bounds(&finite, &output.shape, self.is_narrow))
            }
            None => within(Tolerance::default()),
        }
    }

    /// `expected` are the reference's values, and `found` has its shape.
    pub fn judge(&self, found: &[f64], expected: &[f64], reference: &Tensor) -> Judgement {
        let Some(bounds) = self.bounds(reference, expected) else {
            return self.judge_ids(found, expected, reference);
        };
        match compare(found, expected, &bounds) {
            Ok(error) => Judgement::Right(error),
            Err((_, what))
                if self.has(&["TopK", "NonMaxSuppression"])
                    && is_reordered(found, expected, &bounds, &reference.shape) =>
            {
                Judgement::InDoubt(Doubt::Reordered, what)
            }
            Err((_, what))
                if self.has(&["DynamicQuantizeLinear"]) && self.tolerance.is_none() && is_near(found, expected) =>
            {
                Judgement::InDoubt(Doubt::Requantized, what)
            }
            Err((error, what)) => Judgement::Wrong(error, what),
        }
    }

    fn judge_ids(&self, found: &[f64], expected: &[f64], reference: &Tensor) -> Judgement {
        // Near ties may fall either way. Beside the floats that were ranked, it is those that show a fault.
        let is_mask =
            reference.element.bytes() == 1 && self.has(&["Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round"]);
        let allowed = match self.graph.is_some_and(Graph::ranks) {
            true if self.most_floats >= expected.len() => 0.5,
            ranks if ranks || is_mask => share(self.is_narrow),
            _ => 0.0,
        };
        let ties =
            found.iter().zip(expected).filter(|(a, b)| a != b).count() as f64 / (allowed * expected.len() as f64);
        match compare(found, expected, &vec![0.0; expected.len()]) {
            Ok(error) => Judgement::Right(error),
            Err(_) if ties <= 1.0 && found.iter().any(|it| *it != 0.0) => Judgement::Right(ties),
            Err((error, what)) => Judgement::Wrong(error, what),
        }
    }
}

fn has_many_values(values: &[f64]) -> bool {
    std::collections::HashSet::<i64>::from_iter(values.iter().map(|it| *it as i64)).len() > MOST_CLASSES
}

/// Whether nine rows in ten match one of their own in the reference. Others may have made the cut, but a row that is
/// wrong where no row has moved is no tie, unless it is among the last.
fn is_reordered(found: &[f64], expected: &[f64], bounds: &[f64], shape: &[usize]) -> bool {
    let [.., rows @ 16..=MOST_ROWS, width @ 4..=usize::MAX] = *shape else { return false };
    let is_alike = |own: usize, other: usize| {
        (0..width)
            .all(|at| (found[own * width + at] - expected[other * width + at]).abs() <= bounds[other * width + at])
    };
    let is_whole = |first: usize| {
        let mut left = Vec::from_iter(first..first + rows);
        let partner = |own| left.iter().position(|other| is_alike(own, *other)).map(|at| left.remove(at));
        let partners: Vec<_> = (first..first + rows).map(partner).collect();
        let has_moved = (first..).zip(&partners).any(|(own, it)| it.is_some() && !is_alike(own, own));
        left.len() <= rows / 10 && (has_moved || !partners[..rows - rows / 10].contains(&None))
    };
    found.iter().all(|it| it.is_finite()) && (0..found.len() / width).step_by(rows).all(is_whole)
}

/// Whether the error is under half of the values, in the root mean square.
fn is_near(found: &[f64], expected: &[f64]) -> bool {
    let error: f64 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    4.0 * error < expected.iter().map(|it| it * it).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(operator: &str) -> Graph {
        Graph {
            ir_version: 8,
            opset: 13,
            operators: [operator.to_owned()].into(),
            is_narrow: false,
            inputs: Vec::new(),
        }
    }

    fn output(element: Element, values: &[f64]) -> Tensor {
        Tensor { name: String::new(), element, shape: vec![1, values.len() / 4, 4], data: Vec::new() }
    }

    fn judged(
        operator: &str,
        tolerance: Option<Tolerance>,
        element: Element,
        expected: &[f64],
        found: &[f64],
    ) -> String {
        let rules = Rules { graph: Some(&graph(operator)), tolerance, is_narrow: false, most_floats: 1 };
        match rules.judge(found, expected, &output(element, expected)) {
            Judgement::Right(_) => "right".to_owned(),
            Judgement::InDoubt(doubt, _) => format!("{doubt:?}"),
            Judgement::Wrong(..) => "wrong".to_owned(),
        }
    }

    fn numbers() -> Vec<f64> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..400).map(|_| random.u8(100..250).into()).collect()
    }

    #[test]
    fn rows_that_have_changed_places_are_in_doubt_only_after_a_ranking() {
        let (expected, mut found) = (numbers(), numbers());
        found[40..48].rotate_left(4);
        let of = |operator, found: &[f64]| judged(operator, None, Element::Float32, &expected, found);
        assert_eq!([of("TopK", &found), of("Conv", &found)], ["Reordered", "wrong"]);
        found[100..180].fill(7.0);
        assert_eq!(of("TopK", &found), "wrong");
        assert_eq!(of("TopK", &[&[7.0], &expected[1..]].concat()), "wrong");
    }

    #[test]
    fn dynamic_quantization_excuses_noise_and_not_another_answer() {
        let of = |operator, factor: f64| {
            judged(
                operator,
                None,
                Element::Float32,
                &numbers(),
                &Vec::from_iter(numbers().iter().map(|it| it * factor)),
            )
        };
        let quantized = "DynamicQuantizeLinear";
        assert_eq!([of(quantized, 1.2), of(quantized, -1.0), of("Conv", 1.2)], ["Requantized", "wrong", "wrong"]);
    }

    #[test]
    fn pixels_may_round_either_way_and_no_tolerance_loosens_ids() {
        let (loose, next) =
            (Some(Tolerance { relative: 0.1, absolute: 1.0 }), numbers().into_iter().map(|it| it + 1.0));
        let of = |operator, tolerance, element| {
            judged(operator, tolerance, element, &numbers(), &Vec::from_iter(next.clone()))
        };
        assert_eq!(of("Cast", None, Element::Uint8), "right");
        assert_eq!([of("TopK", loose, Element::Int64), of("Gather", loose, Element::Int32)], ["wrong"; 2]);
    }

    #[test]
    fn a_tolerance_loosens_the_same_outputs_between_cells_as_against_a_reference() {
        let tolerance = Some(Tolerance { relative: 0.0, absolute: 1.0 });
        let zeros_and_ones = Vec::from_iter(numbers().iter().map(|it| it % 2.0));
        let flipped = Vec::from_iter(zeros_and_ones.iter().map(|it| 1.0 - it));
        for (operator, element, is_loosened) in [
            ("Cast", Element::Uint8, true),
            ("ArgMax", Element::Float16, true),
            ("ArgMax", Element::Uint8, false),
            ("Gather", Element::Int32, false),
            ("Greater", Element::Bool, false),
        ] {
            let rules = Rules { graph: Some(&graph(operator)), tolerance, is_narrow: false, most_floats: 1 };
            let sample = |values| rules.sample("", &output(element, values), values);
            let agrees = sample(&flipped).difference(&sample(&zeros_and_ones)).is_none();
            let is_right = judged(operator, tolerance, element, &zeros_and_ones, &flipped) == "right";
            assert_eq!([agrees, is_right], [is_loosened; 2], "{operator} of {element:?}");
        }
    }

    #[test]
    fn a_few_elements_of_a_mask_or_a_class_map_may_fall_either_way() {
        let expected: Vec<_> = numbers().iter().map(|it| it % 2.0).collect();
        for (operator, element) in [("Greater", Element::Bool), ("ArgMax", Element::Int64)] {
            let with = |flipped: usize| {
                let found = expected.iter().enumerate().map(|(at, it)| if at < flipped { 1.0 - it } else { *it });
                judged(operator, None, element, &expected, &Vec::from_iter(found))
            };
            assert_eq!([with(3), with(40)], ["right", "wrong"]);
        }
    }
}
