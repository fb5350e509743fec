//! What holds for any matrix.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{cells, ids, images, load_with};
use crate::matrix::{STARTER, select};

/// The widths of the axes `a0`, `a1` and so on, whose values count from 0.
fn widths() -> impl Strategy<Value = Vec<usize>> {
    vec(1..4_usize, 3)
}

/// For each axis, the value that a rule asks of it, if any.
fn filters() -> impl Strategy<Value = Vec<Vec<Option<usize>>>> {
    let filter = vec(proptest::option::of(0..4_usize), 3).prop_filter("empty", |all| all.iter().any(Option::is_some));
    vec(filter, 0..4)
}

fn grid(widths: &[usize]) -> String {
    let axes = widths.iter().enumerate().map(|(axis, width)| format!("  a{axis}: {:?}\n", Vec::from_iter(0..*width)));
    format!("image: ml\nmatrix:\n{}", axes.collect::<String>())
}

fn terms(filter: &[Option<usize>], sign: &str) -> Vec<String> {
    filter.iter().enumerate().filter_map(|(axis, value)| Some(format!("a{axis}{sign}{}", (*value)?))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn exclude_removes_just_the_cells_that_match(widths in widths(), filters in filters()) {
        let mut expected = ids(&grid(&widths));
        prop_assert_eq!(expected.len(), widths.iter().product::<usize>());
        expected.retain(|id| !filters.iter().any(|filter| terms(filter, "=").iter().all(|term| id.contains(term))));
        let rules: String = filters.iter().map(|filter| format!("{{{}}},", terms(filter, ": ").join(", "))).collect();
        let left = load_with(format!("{}  exclude: [{rules}]", grid(&widths)), &[]);
        prop_assert_eq!(left.is_err(), expected.is_empty());
        prop_assert_eq!(left.iter().flat_map(|matrix| &matrix.cells).map(|cell| cell.id.clone()).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_cells_id_selects_that_cell_alone(widths in widths(), index: prop::sample::Index) {
        let cells = cells(grid(&widths));
        let chosen = index.get(&cells).clone();
        let only = super::pairs(&chosen.id.split(',').collect::<Vec<_>>());
        prop_assert_eq!(select(&cells, &only), Ok(cells.iter().map(|cell| *cell == chosen).collect()));
    }

    #[test]
    fn an_unquoted_version_reaches_the_image_as_typed(numbers in vec((0..200_u32, 1..4_usize), 1..4)) {
        let version = numbers.iter().map(|(number, width)| format!("{number:0width$}")).collect::<Vec<_>>().join(".");
        let file = format!("matrix: {{cuda: [{version}]}}\nimage: 'ml:{{{{ cuda }}}}'");
        prop_assert_eq!(images(&file, &[]), [format!("ml:{version}")]);
    }

    #[test]
    fn a_damaged_file_gives_cells_or_a_line_of_it(
        edits in vec((any::<prop::sample::Index>(), prop::sample::select(&b":-[]{}#&*!|>'\"%\t\n \0\xff"[..])), 1..6),
    ) {
        let mut bytes = STARTER.as_bytes().to_vec();
        edits.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
        let lines = bytes.split(|byte| *byte == b'\n').count();
        match load_with(&bytes, &[]) {
            Ok(matrix) => prop_assert!(!matrix.cells.is_empty()),
            Err(error) => prop_assert!(error.line.is_some_and(|line| line <= lines), "{}", error),
        }
    }
}
