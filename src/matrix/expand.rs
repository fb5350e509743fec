//! Axes, `exclude` and `include` to rows of variables, by the rules of GitHub Actions' `strategy.matrix`.
//!
//! Names and values are matched without regard to case, as there. Unlike there, numbers are matched as text.

use std::sync::Arc;

use super::error::{Place, Problem, Result, unknown};
use super::keys::Rules;
use super::limits::{Budget, CELLS};
use super::node::{Entry, Field, Kind, Mapping, Node};
use super::template::{Context, Templates, has_template};

/// One cell's variables, with their templates filled in.
#[derive(Debug)]
pub struct Row {
    pub variables: Arc<[Entry]>,
    /// The place to report if the cell as a whole is wrong.
    pub place: Place,
}

pub struct Expander<'a> {
    pub templates: &'a Templates<'a>,
    /// The file's `vars` alone.
    pub context: &'a Context,
    pub budget: &'a Budget,
}

/// A row to which `include` may still add variables.
struct PartialRow<'a> {
    /// Values of the axes, already filled in.
    fixed: Vec<Entry>,
    /// What `include` adds. These may refer to the row's other variables.
    extras: Vec<&'a Entry>,
    place: Place,
}

impl Expander<'_> {
    pub fn expand(&self, matrix: &Node) -> Result<Vec<Row>> {
        let axes = self.axes(matrix)?;
        let mut product = self.product(&axes, matrix.place)?;
        for rule in rules(Rules::of(matrix).exclude)? {
            let (filter, others) = self.split(rule, &axes)?;
            if let Some(other) = others.first() {
                let names: Vec<_> = axes.iter().map(|axis| &*axis.key).collect();
                return Err(other.place.problem(unknown("axis", &other.key, &names)));
            }
            self.matching(&filter, &axes, rule.place)?.into_iter().for_each(|index| product[index] = None);
        }
        let mut appended = Vec::new();
        for rule in rules(Rules::of(matrix).include)? {
            let (fixed, extras) = self.split(rule, &axes)?;
            let mut matched = false;
            for index in self.matching(&fixed, &axes, rule.place)? {
                if let Some(row) = &mut product[index] {
                    self.budget.add_steps(extras.len() * (row.extras.len() + extras.len()), rule.place)?;
                    row.add(&extras);
                    matched = true;
                }
            }
            if !matched {
                appended.push(PartialRow { fixed, extras, place: rule.place });
            }
            if product.len() + appended.len() > CELLS {
                return Err(too_many(rule.place));
            }
        }
        let rows = product.into_iter().flatten().chain(appended).map(|row| self.finish(row));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        if rows.is_empty() {
            let why = if axes.is_empty() { "it has no axis and no `include`" } else { "`exclude` removes them all" };
            return Err(matrix.place.problem(format!("the matrix has no cells: {why}")));
        }
        Ok(rows)
    }

    fn axes(&self, matrix: &Node) -> Result<Vec<Entry>> {
        let mut axes: Vec<Entry> = Vec::new();
        for entry in matrix.entries()?.iter().filter(|entry| !Rules::KEYS.contains(&&*entry.key)) {
            let Entry { key, place, value } = entry;
            self.budget.add_steps(axes.len(), *place)?;
            if Rules::KEYS.iter().any(|rule| strsim::osa_distance(rule, &key.to_lowercase()) <= 1) {
                return Err(place.problem(unknown("key", key, Rules::KEYS)));
            }
            if axis_index(&axes, key).is_some() {
                return Err(place.problem(format!("duplicate key `{key}`; case does not tell axes apart")));
            }
            if value.items().is_empty() {
                return Err(place.problem(format!("the axis `{key}` is empty, so the matrix would have no cells")));
            }
            if !matches!(value.kind, Kind::List(_)) {
                return Err(value.wrong_type(&format!("a list of values for the axis `{key}`")));
            }
            axes.push(entry.with_value(self.templates.fill(value, self.context)?));
        }
        Ok(axes)
    }

    /// Every combination, the last axis varying fastest. `exclude` will empty some of the slots.
    fn product<'a>(&self, axes: &[Entry], place: Place) -> Result<Vec<Option<PartialRow<'a>>>> {
        let count = axes.iter().fold(usize::from(!axes.is_empty()), |n, axis| n.saturating_mul(value_count(axis)));
        if count > CELLS {
            return Err(too_many(place));
        }
        self.budget.add_bytes(count * axes.len() * size_of::<Entry>(), place)?;
        let row = |index: usize| {
            let mut stride = count;
            let pick = |axis: &Entry| {
                stride /= value_count(axis);
                axis.with_value(axis.value.items()[index / stride % value_count(axis)].clone())
            };
            Some(PartialRow { fixed: axes.iter().map(pick).collect(), extras: Vec::new(), place })
        };
        Ok((0..count).map(row).collect())
    }

    /// A rule's entries that name an axis, spelt as that axis is and filled in, and its other entries.
    fn split<'a>(&self, rule: &'a Node, axes: &[Entry]) -> Result<(Vec<Entry>, Vec<&'a Entry>)> {
        let (mut filter, mut others) = (Vec::new(), Vec::new());
        for entry in rule.entries()? {
            self.budget.add_steps(axes.len(), entry.place)?;
            match axis_index(axes, &entry.key) {
                Some(index) => filter.push(axes[index].with_value(self.templates.fill(&entry.value, self.context)?)),
                None => others.push(entry),
            }
        }
        Ok((filter, others))
    }

    /// The indexes in the product that a filter selects. Built axis by axis, so that a rule does not visit every cell.
    fn matching(&self, filter: &[Entry], axes: &[Entry], place: Place) -> Result<Vec<usize>> {
        let mut indexes = if axes.is_empty() { Vec::new() } else { vec![0] };
        for axis in axes {
            let patterns = || filter.iter().filter(|entry| entry.key == axis.key).map(|entry| &entry.value);
            let values = axis.value.items();
            let accepted = |position: &usize| patterns().all(|pattern| matches(pattern, Some(&values[*position])));
            let positions: Vec<_> = (0..values.len()).filter(accepted).collect();
            self.budget.add_steps(values.len() + indexes.len() * positions.len(), place)?;
            indexes =
                indexes.iter().flat_map(|index| positions.iter().map(move |at| index * values.len() + at)).collect();
        }
        Ok(indexes)
    }

    fn finish(&self, PartialRow { fixed: mut variables, extras, place }: PartialRow) -> Result<Row> {
        variables.extend(extras.iter().copied().cloned());
        let mut pending: Vec<_> = variables.iter().map(|entry| has_template(&entry.value)).collect();
        pending[..variables.len() - extras.len()].fill(false);
        while let Some(index) = pending.iter().position(|pending| *pending) {
            self.budget.add_steps(variables.len(), place)?;
            let ready = variables.iter().zip(&pending).filter(|(_, pending)| !**pending);
            let context = Context { cell: ready.map(|(entry, _)| entry.clone()).collect(), ..self.context.clone() };
            variables[index].value = self.templates.fill(&variables[index].value, &context)?;
            pending[index] = false;
        }
        // A cell holds each variable twice: in `vars`, and in its id.
        self.budget.add_bytes(2 * variables.iter().map(Entry::byte_size).sum::<usize>(), place)?;
        Ok(Row { variables: variables.into(), place })
    }
}

impl<'a> PartialRow<'a> {
    fn add(&mut self, extras: &[&'a Entry]) {
        for extra in extras {
            match self.extras.iter_mut().find(|existing| existing.key.eq_ignore_ascii_case(&extra.key)) {
                Some(existing) => *existing = extra,
                None => self.extras.push(extra),
            }
        }
    }
}

fn rules(list: Field<'_>) -> Result<&[Node]> {
    for rule in list.items() {
        if rule.entries()?.is_empty() {
            return Err(rule.place.problem(format!("an entry of `{}` needs at least one variable", list.key)));
        }
    }
    Ok(list.items())
}

fn value_count(axis: &Entry) -> usize {
    axis.value.items().len()
}

fn axis_index(axes: &[Entry], name: &str) -> Option<usize> {
    axes.iter().position(|axis| axis.key.eq_ignore_ascii_case(name))
}

fn too_many(place: Place) -> Problem {
    place.problem(format!("the matrix has more than {CELLS} cells, counted before `exclude`; split it"))
}

/// Whether every leaf of `pattern` is found in `value`. What is absent equals an empty value.
fn matches(pattern: &Node, value: Option<&Node>) -> bool {
    let kind = value.map(|value| &value.kind);
    match &pattern.kind {
        Kind::Map(wanted) => wanted.iter().all(|wanted| {
            let Some(Kind::Map(entries)) = kind else { return matches(&wanted.value, None) };
            let found = entries.iter().find(|entry| entry.key.eq_ignore_ascii_case(&wanted.key));
            matches(&wanted.value, found.map(|entry| &entry.value))
        }),
        Kind::List(wanted) => wanted.iter().enumerate().all(|(index, wanted)| match kind {
            Some(Kind::List(items)) => matches(wanted, items.get(index)),
            _ => matches(wanted, None),
        }),
        Kind::Null | Kind::Text(_) => {
            let texts = pattern.as_text().zip(value.map_or(Some(""), Node::as_text));
            texts.is_some_and(|(wanted, found)| wanted.eq_ignore_ascii_case(found))
        }
    }
}
