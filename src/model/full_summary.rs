//! A summary together with its annex, and the one JSON object that they make.

use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{ArmSummary, Cell, CellAnnex, Comparison, ComparisonAnnex, Doubt, Row, RunFacts, Source};
use super::{Summary, SummaryAnnex, Warning};

/// The versions of the rules by which records become figures. A run verifies under the version that sealed it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Definitions {
    /// The first release's. Its summary has no annex.
    First = 1,
    Second = 2,
}

impl Definitions {
    pub const ALL: &[Self] = &[Self::First, Self::Second];
    pub const TODAY: Self = Self::Second;

    /// A summary's `derivation_sha256`. The options that shape a summary (baselines, limits) are part of the plan.
    pub fn sha256(self) -> String {
        crate::hash::of_bytes(format!("bench summary schema {SCHEMA}, metric definitions {}", self as u32))
    }

    pub fn named(sha256: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|definitions| definitions.sha256() == sha256)
    }
}

/// The shape of `summary.json`. A new field does not change it.
pub const SCHEMA: u32 = 1;

/// Everything that is derived from a run. It serialises as `summary.json`.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct FullSummary {
    pub summary: Summary,
    pub annex: SummaryAnnex,
}

impl SummaryAnnex {
    /// The annex of a cell that lies in `summary`.
    pub fn of_cell(&self, summary: &Summary, cell: &Cell) -> Option<&CellAnnex> {
        self.cells.get(summary.cells.element_offset(cell)?)
    }

    /// The annex of a comparison that lies in `summary`.
    pub fn of_comparison(&self, summary: &Summary, comparison: &Comparison) -> Option<&ComparisonAnnex> {
        self.comparisons.get(summary.comparisons.element_offset(comparison)?)
    }

    /// Every flag of a cell.
    pub fn cell_doubts(&self, summary: &Summary, cell: &Cell) -> Vec<Doubt> {
        let added = self.of_cell(summary, cell).into_iter().flat_map(|annex| &annex.doubts);
        cell.flags.iter().copied().map(Doubt::Flag).chain(added.copied()).collect()
    }

    /// Every flag of a row.
    pub fn row_doubts(&self, summary: &Summary, comparison: &Comparison, row: &Row) -> Vec<Doubt> {
        let annex = self.of_comparison(summary, comparison);
        let added = annex.and_then(|annex| annex.row_doubts.get(comparison.rows.element_offset(row)?));
        row.flags.iter().copied().map(Doubt::Flag).chain(added.into_iter().flatten().copied()).collect()
    }
}

impl Serialize for FullSummary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.annex.beside(&self.summary).serialize(serializer)
    }
}

impl SummaryAnnex {
    /// `summary.json`, which is written cell by cell and so is never held whole.
    pub(crate) fn beside<'a>(&'a self, summary: &'a Summary) -> impl Serialize + 'a {
        let Summary { schema, plan_sha256, derivation_sha256, sources, run, arms, cells, comparisons, warnings } =
            summary;
        let annex = (Definitions::named(derivation_sha256) != Some(Definitions::First)).then_some(self);
        File {
            schema: *schema,
            plan_sha256,
            derivation_sha256,
            sources,
            run,
            annex,
            arms,
            cells: cells.iter().map(|cell| Joined(cell, annex.and_then(|it| it.of_cell(summary, cell)))).collect(),
            comparisons: comparisons
                .iter()
                .map(|comparison| Joined(comparison, annex.and_then(|it| it.of_comparison(summary, comparison))))
                .collect(),
            warnings,
        }
    }
}

#[derive(Serialize)]
struct File<'a> {
    schema: u32,
    plan_sha256: &'a str,
    derivation_sha256: &'a str,
    sources: &'a [Source],
    run: &'a RunFacts,
    #[serde(flatten)]
    annex: Option<&'a SummaryAnnex>,
    arms: &'a [ArmSummary],
    cells: Vec<Joined<'a, Cell, CellAnnex>>,
    comparisons: Vec<Joined<'a, Comparison, ComparisonAnnex>>,
    warnings: &'a [Warning],
}

/// A released type and its annex, as one object.
struct Joined<'a, T, A>(&'a T, Option<&'a A>);

trait AddsFlags {
    /// The JSON pointer of each list of flags that the annex adds to, with what it adds.
    fn added_flags(&self) -> Vec<(String, &[Doubt])>;
}

impl AddsFlags for CellAnnex {
    fn added_flags(&self) -> Vec<(String, &[Doubt])> {
        if self.doubts.is_empty() { Vec::new() } else { vec![("/flags".to_owned(), &self.doubts)] }
    }
}

impl AddsFlags for ComparisonAnnex {
    fn added_flags(&self) -> Vec<(String, &[Doubt])> {
        let rows = self.row_doubts.iter().enumerate().filter(|(_, doubts)| !doubts.is_empty());
        rows.map(|(row, doubts)| (format!("/rows/{row}/flags"), &doubts[..])).collect()
    }
}

impl<T: Serialize, A: Serialize + AddsFlags> Serialize for Joined<'_, T, A> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Both<T, A> {
            #[serde(flatten)]
            released: T,
            #[serde(flatten)]
            annex: A,
        }
        let both = Both { released: self.0, annex: self.1 };
        let added = self.1.map(A::added_flags).unwrap_or_default();
        if added.is_empty() {
            return both.serialize(serializer);
        }
        let mut object = serde_json::to_value(both).map_err(S::Error::custom)?;
        for (pointer, doubts) in added {
            if let Some(Value::Array(flags)) = object.pointer_mut(&pointer) {
                flags.extend(doubts.iter().map(|doubt| doubt.name().into()));
            }
        }
        object.serialize(serializer)
    }
}
