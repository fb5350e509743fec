//! What a check produced, in a form that can be held against the same check in another cell.

use serde::{Deserialize, Serialize};

/// More numbers are cut into half as many runs, each kept as its first number and its mean size.
const MOST_NUMBERS: usize = 2048;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// An output's name, a JSONPath or a pattern.
    pub name: String,
    /// A hash of what was asked. Only samples that share it are compared.
    pub basis: String,
    /// How many numbers there were.
    pub count: usize,
    /// All are finite.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numbers: Vec<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<Text>,
    pub tolerance: Tolerance,
    /// How far each of `numbers` may be off, where that is not one tolerance for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bounds: Vec<f64>,
    /// The reason of the entry of `known_failures` that accepts a difference.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Text {
    pub hash: String,
    pub start: String,
}

/// A number may be off by `relative` times its size, and `absolute`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

fn summarise(all: &[f64]) -> Vec<f64> {
    // An odd step does not keep to one column of a matrix whose width is a power of two.
    let runs = all.chunks(all.len().div_ceil(MOST_NUMBERS / 2) | 1);
    let summary = |run: &[f64]| [run[0], run.iter().map(|it| it.abs() / run.len() as f64).sum()];
    if all.len() <= MOST_NUMBERS { all.to_vec() } else { runs.flat_map(summary).collect() }
}

impl Sample {
    pub fn of_numbers(name: &str, basis: &str, all: &[f64], tolerance: Tolerance) -> Self {
        let numbers = summarise(all);
        Self { name: name.to_owned(), basis: basis.to_owned(), count: all.len(), numbers, tolerance, ..Self::default() }
    }

    /// `bounds` has one for each of the numbers that it was made of.
    pub fn within(self, bounds: &[f64]) -> Self {
        Self { bounds: summarise(bounds), ..self }
    }

    /// Its text, if it also has numbers that any GPU which gives the same text must agree on.
    pub fn text_beside_numbers(&self) -> Option<&str> {
        self.text.as_ref().filter(|_| self.count > 0 && self.tolerance != Tolerance::default()).map(|it| &*it.hash)
    }

    /// Text, and numbers with no tolerance, may rightly differ from one GPU model to the next.
    pub fn depends_on_the_gpu(&self) -> bool {
        self.text.is_some() || self.tolerance == Tolerance::default()
    }

    /// How it differs from another by more than the tolerance, if it does.
    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.text.as_ref().map(|it| &it.hash) != other.text.as_ref().map(|it| &it.hash) {
            let [own, other] = [self, other].map(|it| it.text.as_ref().map_or("only numbers", |text| &text.start));
            return Some(format!("{own}, against {other}"));
        }
        if self.count != other.count {
            return Some(format!("{} numbers, against {}", self.count, other.count));
        }
        let [relative, absolute] = [
            self.tolerance.relative.max(other.tolerance.relative),
            self.tolerance.absolute.max(other.tolerance.absolute),
        ];
        let excess = |at: usize| {
            let (a, b) = (self.numbers[at], other.numbers[at]);
            // A wrong result can make its own bounds wide.
            let own = self.bounds.get(at).zip(other.bounds.get(at)).map(|(a, b)| a.min(*b));
            (a - b).abs() - own.unwrap_or(relative * a.abs().max(b.abs()) + absolute)
        };
        let worst =
            (0..self.numbers.len().min(other.numbers.len())).max_by(|a, b| excess(*a).total_cmp(&excess(*b)))?;
        (excess(worst) > 0.0).then(|| format!("{}, against {}", self.numbers[worst], other.numbers[worst]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_numbers_beside_large_ones_keep_their_own_bounds() {
        let wide = Tolerance { relative: 0.01, absolute: 3.0 };
        let with = |score: f64, bound: f64| {
            let all = |of_box, of_score| [vec![of_box; 6400], vec![of_score; 1600]].concat();
            Sample::of_numbers("a", "b", &all(300.0, score), wide).within(&all(6.0, bound))
        };
        assert_eq!(with(0.4, 0.02).difference(&with(0.41, 0.02)), None);
        assert!(with(0.4, 0.02).difference(&with(0.0, 3.0)).is_some());
    }
}
