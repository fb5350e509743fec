//! The table as CSV: the grid, and to its right the evidence for each of its columns.

use super::inline;
use super::table::{Entry, State, Table, distinct};

type Fact = fn(&Table, &Entry) -> String;

const EVIDENCE: [(&str, Fact); 7] = [
    ("causes", causes),
    ("loaded", |_, entry| entry.loaded()),
    ("image", |_, entry| entry.cell.image.reference.clone()),
    ("digest", |_, entry| entry.digest().to_owned()),
    ("gpu", |_, entry| entry.cell.host.gpu.clone().unwrap_or_default()),
    ("driver", |_, entry| entry.cell.host.driver.as_ref().map(ToString::to_string).unwrap_or_default()),
    ("date", |_, entry| entry.date().to_owned()),
];

pub fn render(table: &Table) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut write = |fields: Vec<String>| {
        writer.write_record(fields.iter().map(|field| escape(field))).expect("the rows are of one length, in memory");
    };
    let titles = table.column_titles();
    let evidence = titles.iter().flat_map(|title| EVIDENCE.map(|(name, _)| format!("{title}: {name}")));
    write(table.row_names.iter().chain(&titles).cloned().chain(evidence).collect());
    for row in &table.rows {
        let facts = |entries| EVIDENCE.map(|(_, fact)| distinct(entries, |entry| fact(table, entry)).join("; "));
        let outcomes = table.slots(row).map(outcomes);
        write(row.values.iter().cloned().chain(outcomes).chain(table.slots(row).flat_map(facts)).collect());
    }
    String::from_utf8_lossy(&writer.into_inner().expect("writing to memory cannot fail")).into_owned()
}

fn outcomes(entries: &[Entry]) -> String {
    if entries.is_empty() { State::NotTested.label() } else { distinct(entries, Entry::outcome).join("; ") }
}

fn causes(table: &Table, entry: &Entry) -> String {
    let causes = entry.causes.iter().map(|number| &table.causes[number - 1]);
    causes.map(|cause| format!("{}: {}", cause.kind(), cause.first.message)).collect::<Vec<_>>().join("; ")
}

/// A spreadsheet runs a field that starts like a formula, and a CI runner obeys a line that starts with `::`.
fn escape(field: &str) -> String {
    let field = inline(field);
    if field.starts_with(['=', '+', '-', '@', ':']) { format!("'{field}") } else { field }
}
