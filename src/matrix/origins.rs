//! The line of a matrix file that each cell comes from, for annotations.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::error::Place;
use super::expand::Row;
use super::source::Sources;
use crate::model::cell::Cell;
use crate::model::results::Origin;

/// Finding a line means parsing the file again. After this many bytes, the remaining cells are given only the file.
const PARSED_BYTES: u64 = 32 << 20;

pub struct Origins {
    pub(super) sources: Sources,
    pub(super) path: PathBuf,
    /// By cell id.
    pub(super) places: HashMap<String, Place>,
}

/// For each row, the place of the value that it shares with the fewest others.
pub(super) fn places(rows: &[Row]) -> Vec<Place> {
    let mut uses = BTreeMap::<Place, usize>::new();
    for entry in rows.iter().flat_map(|row| row.variables.iter()) {
        *uses.entry(entry.value.place).or_default() += 1;
    }
    let rarest = |row: &Row| row.variables.iter().map(|entry| entry.value.place).min_by_key(|place| uses[place]);
    rows.iter().map(|row| rarest(row).unwrap_or(row.place)).collect()
}

impl Origins {
    pub fn rename(&mut self, id: &str, new_id: String) {
        self.places.remove(id).inspect(|place| _ = self.places.insert(new_id, *place));
    }

    /// By cell id.
    pub fn of(&self, cells: &[Cell]) -> HashMap<String, Origin> {
        let (mut known, mut parsed) = (BTreeMap::new(), 0);
        let mut locate = |place: Place| {
            let place = match place {
                Place::Node { file, .. } if parsed > PARSED_BYTES => Place::File { file, line: None },
                place => place,
            };
            let located = self.sources.locate(place, &self.path);
            parsed += located.file.metadata().map_or(0, |file| file.len());
            // A `from` file's path has been made absolute, and annotations need it relative to the repository.
            let relative =
                std::env::current_dir().ok().and_then(|here| Some(located.file.strip_prefix(here).ok()?.into()));
            Origin { file: relative.unwrap_or(located.file), line: located.line }
        };
        let origin = |cell: &Cell| {
            let place = *self.places.get(&cell.id)?;
            Some((cell.id.clone(), known.entry(place).or_insert_with(|| locate(place)).clone()))
        };
        cells.iter().filter_map(origin).collect()
    }
}
