//! What every published format offers to those who read it.

use serde::Serialize;
use serde_json::{Map, Value};

use super::audit::{Audit, Unchecked};
use crate::document::{Document, Sheet};
use crate::model::{ArmSummary, Cell, Figures, Summary};

pub trait Shape {
    /// The file as a summary, so that the page and the charts are written once. It has no rounds, and so no intervals.
    fn recast(&self) -> (Summary, Appendix);

    /// Adds the figures as the file states them.
    fn digest(&self, document: &mut Document);

    /// For a spreadsheet.
    fn rows(&self) -> Vec<Fields>;

    fn audit(&self, audit: &mut Audit) -> Unchecked;
}

/// A spreadsheet's row, by column.
pub type Fields = Map<String, Value>;

/// What an imported file says that a summary has no place for.
#[derive(Debug, Clone, Default)]
pub struct Appendix {
    pub facts: Vec<(String, String)>,
    pub limitations: Vec<String>,
    pub tables: Vec<(String, Sheet)>,
}

pub(super) fn arm(name: &str, key: &str, engine: &str, model: &str) -> ArmSummary {
    let [name, key, engine, model] = [name, key, engine, model].map(str::to_owned);
    ArmSummary { name, key, engine, label: model.clone(), model, ..Default::default() }
}

pub(super) fn cell(arm: &str, task: &str, title: &str, variant: Option<String>, figures: Figures) -> Cell {
    let case = variant.map_or_else(|| task.to_owned(), |variant| format!("{task}@{variant}"));
    Cell { arm: arm.to_owned(), case, task: task.to_owned(), title: title.to_owned(), figures, ..Default::default() }
}

/// Each row after the columns that all share.
pub(super) fn rows_under<T: Serialize>(shared: Value, rows: &[T]) -> Vec<Fields> {
    rows.iter().map(|row| fields(&shared).into_iter().chain(flat(fields(row))).collect()).collect()
}

pub fn fields(value: &impl Serialize) -> Fields {
    match serde_json::to_value(value) {
        Ok(Value::Object(fields)) => fields,
        _ => Fields::new(),
    }
}

/// `baseline: {tps}` becomes `baseline_tps`.
fn flat(row: Fields) -> impl Iterator<Item = (String, Value)> {
    row.into_iter().flat_map(|(column, value)| match value {
        Value::Object(inner) => inner.into_iter().map(|(name, value)| (format!("{column}_{name}"), value)).collect(),
        value => vec![(column, value)],
    })
}
