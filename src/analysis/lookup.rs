//! Finding things in a summary.

use std::collections::HashMap;

use crate::model::{ArmSummary, Cell, Comparison, NO_DRAFTING, RoundFigures, Row, Summary};

/// Finds cells in constant time.
#[derive(Debug)]
pub struct CellIndex<'a>(HashMap<[&'a str; 3], &'a Cell>);

/// A row with the two cells that it compares.
#[derive(Debug, Clone, Copy)]
pub struct Pair<'a> {
    pub row: &'a Row,
    pub baseline: &'a Cell,
    pub candidate: &'a Cell,
}

impl Pair<'_> {
    /// Whether one of the arms ran the case, or would have but for the other.
    pub fn is_due(&self) -> bool {
        let Self { baseline, candidate, .. } = self;
        baseline.skipped.is_none() || candidate.skipped.is_none() || baseline.spared != candidate.spared
    }
}

impl ArmSummary {
    /// `llama.cpp b9222`. Some engines open their version with their name.
    pub fn engine_and_version(&self) -> String {
        match &self.identity.server.version {
            Some(version) if version.starts_with(&self.engine) => version.clone(),
            Some(version) => format!("{} {version}", self.engine),
            None => self.engine.clone(),
        }
    }
}

impl Cell {
    /// A request completed.
    pub fn is_measured(&self) -> bool {
        self.requests > self.failed
    }

    /// It was skipped, and not for another arm's sake.
    pub fn is_refused(&self) -> bool {
        self.skipped.is_some() && !self.spared
    }

    /// The rounds in which a request completed.
    pub fn measured_rounds(&self) -> impl Iterator<Item = &RoundFigures> {
        self.rounds.iter().filter(|round| round.requests > round.failed)
    }

    /// The rounds that both cells have, side by side.
    pub(crate) fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a RoundFigures, &'a RoundFigures)> {
        self.rounds.iter().filter_map(|round| {
            let at = other.rounds.binary_search_by_key(&round.round, |theirs| theirs.round).ok()?;
            Some((round, &other.rounds[at]))
        })
    }

    /// The token cap cut its answers before they were right, and none of them was plainly wrong.
    pub fn is_cut_short(&self) -> bool {
        self.cut_short && self.correct.is_none()
    }
}

impl Summary {
    pub fn arm(&self, name: &str) -> Option<&ArmSummary> {
        self.arms.iter().find(|arm| arm.name == name)
    }

    /// Searches every cell. In a loop over cases, use [`Self::index`] or [`Self::pairs`].
    pub fn cell(&self, workload: &str, case: &str, arm: &str) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.case == case && cell.arm == arm && cell.workload == workload)
    }

    pub fn comparison(&self, workload: &str, candidate: &str) -> Option<&Comparison> {
        self.comparisons.iter().find(|it| it.workload == workload && it.candidate == candidate)
    }

    /// Whether either arm of a comparison is known to draft.
    pub fn drafts(&self, comparison: &Comparison) -> bool {
        let arms = [&comparison.baseline, &comparison.candidate];
        arms.iter().any(|name| self.arm(name).is_some_and(|arm| arm.drafting.is_some()))
    }

    /// Whether an arm drafts, or might without saying so.
    pub fn may_draft(&self, arm: &str) -> bool {
        self.setups.get(arm).is_none_or(|setup| setup.drafting.as_deref() != Some(NO_DRAFTING))
    }

    pub fn index(&self) -> CellIndex<'_> {
        CellIndex::of(&self.cells)
    }

    /// A comparison's rows in order, each with its cells.
    pub fn pairs<'a>(&'a self, comparison: &'a Comparison) -> Vec<Pair<'a>> {
        self.index().pairs(comparison)
    }
}

impl<'a> CellIndex<'a> {
    pub fn of(cells: &'a [Cell]) -> Self {
        Self(cells.iter().map(|cell| ([&*cell.workload, &cell.case, &cell.arm], cell)).collect())
    }

    pub fn get(&self, workload: &str, case: &str, arm: &str) -> Option<&'a Cell> {
        let cells: &HashMap<[&str; 3], &'a Cell> = &self.0;
        cells.get(&[workload, case, arm]).copied()
    }

    pub fn pairs(&self, comparison: &'a Comparison) -> Vec<Pair<'a>> {
        let pair = |row: &'a Row| {
            let cell = |arm: &str| self.get(&comparison.workload, &row.case, arm);
            Some(Pair { row, baseline: cell(&comparison.baseline)?, candidate: cell(&comparison.candidate)? })
        };
        comparison.rows.iter().filter_map(pair).collect()
    }
}
