//! What a summary shows: the metric that leads, the cases that count, the rounding, the verdict and its conditions.
//!
//! Each is decided here and nowhere else. The table, the page, the claims, the badge and the gate only show it.

mod capacity;
mod causes;
mod conclusion;
mod conditions;
mod fidelity;
pub mod figures;
pub mod gate;
mod headline;
pub mod machine;
mod names;
pub mod number;
mod rules;
mod warnings;

use std::collections::{BTreeMap, HashMap};

pub use conclusion::{Conclusion, Extreme, Figures, LeftOut, Verdict};
pub use conditions::{Answers, Conditions, Count};
pub use headline::as_sentence;
pub use names::{case_title, doubt_name, doubt_names, listed, load_name, short};
pub use rules::{Layout, Rules, Today, verdict_by_interval};

use crate::analysis::{CellIndex, Pair};
use crate::model::{ArmSummary, Cell, CellAnnex, Comparison, Doubt, FullSummary, Kind, Row, Summary, SummaryAnnex};

/// A summary, ready to be asked what it shows.
pub struct Results<'a> {
    pub summary: &'a Summary,
    pub annex: &'a SummaryAnnex,
    pub rules: &'static dyn Rules,
    /// The figures are someone else's, with no rounds behind them.
    pub is_imported: bool,
    /// What readers call an arm, where that is not its id.
    pub names: BTreeMap<String, String>,
    cells: CellIndex<'a>,
    arms: HashMap<&'a str, &'a ArmSummary>,
    pub has_several_models: bool,
}

impl<'a> Results<'a> {
    pub fn new(FullSummary { summary, annex }: &'a FullSummary) -> Self {
        Self {
            summary,
            annex,
            rules: &Today,
            is_imported: false,
            names: BTreeMap::new(),
            cells: summary.index(),
            arms: summary.arms.iter().map(|arm| (arm.name.as_str(), arm)).collect(),
            has_several_models: summary.arms.iter().any(|arm| arm.label != summary.arms[0].label),
        }
    }

    pub fn under(self, rules: &'static dyn Rules, is_imported: bool) -> Self {
        Self { rules, is_imported, ..self }
    }

    pub fn cell(&self, workload: &str, case: &str, arm: &str) -> Option<&'a Cell> {
        self.cells.get(workload, case, arm)
    }

    /// The baseline's cell of a row, then the candidate's.
    pub fn sides(&self, comparison: &Comparison, row: &Row) -> [Option<&'a Cell>; 2] {
        [&comparison.baseline, &comparison.candidate].map(|arm| self.cell(&comparison.workload, &row.case, arm))
    }

    pub fn pairs(&self, comparison: &'a Comparison) -> Vec<Pair<'a>> {
        self.cells.pairs(comparison)
    }

    pub fn arm(&self, name: &str) -> Option<&'a ArmSummary> {
        self.arms.get(name).copied()
    }

    /// Featured ones first, then in the plan's order: the results never choose the headline.
    pub fn comparisons(&self) -> Vec<&'a Comparison> {
        let mut comparisons: Vec<&Comparison> = self.summary.comparisons.iter().collect();
        comparisons.sort_by_key(|comparison| !self.arm(&comparison.candidate).is_some_and(|arm| arm.featured));
        comparisons
    }

    /// What a workload declared itself to be.
    pub fn kind(&self, workload: &str) -> Kind {
        self.annex.kinds.get(workload).copied().unwrap_or_default()
    }

    pub fn cell_annex(&self, cell: &Cell) -> Option<&'a CellAnnex> {
        self.annex.of_cell(self.summary, cell)
    }

    pub fn cell_doubts(&self, cell: &Cell) -> Vec<Doubt> {
        self.annex.cell_doubts(self.summary, cell)
    }

    pub fn row_doubts(&self, comparison: &Comparison, row: &Row) -> Vec<Doubt> {
        self.annex.row_doubts(self.summary, comparison, row)
    }

    /// The token cap cut its answers before they were right, and none of them was plainly wrong.
    pub fn is_cut_short(&self, cell: &Cell) -> bool {
        self.cell_annex(cell).map_or_else(|| cell.was_cut_short(), |annex| annex.cut_short && cell.correct.is_none())
    }
}
