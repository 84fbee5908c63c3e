//! What a summary shows: the metric that leads, the verdict, its caveats and its conditions.
//!
//! Each is decided here and nowhere else. Reports, the gate and the searches only show it, or act on it.

mod capacity;
mod causes;
mod caveats;
mod conclusion;
mod conditions;
pub mod conversation;
mod fidelity;
pub mod figures;
pub mod gate;
mod headline;
mod lead;
pub mod machine;
mod names;
pub mod number;
pub mod race;
mod ranking;
#[cfg(test)]
mod simulation;
mod waits;
mod winner;

use std::collections::{BTreeMap, HashMap};

pub use caveats::as_sentence;
pub use conclusion::{Conclusion, Figures, LeftOut};
pub use conditions::{Answers, Conditions, Count, each_once};
pub use lead::Layout;
pub use names::{case_title, flag_name, flag_names, listed, load_name, short};
pub use winner::{Verdict, is_clear_loss, useful_interval};

use crate::analysis::{CellIndex, Pair};
use crate::model::{ArmSummary, Cell, Comparison, Kind, Row, Summary};

/// A summary, ready to be asked what it shows.
pub struct Results<'a> {
    pub summary: &'a Summary,
    /// The figures are someone else's, with no rounds behind them.
    pub is_imported: bool,
    /// What readers call an arm, where that is not its id.
    pub names: BTreeMap<String, String>,
    cells: CellIndex<'a>,
    arms: HashMap<&'a str, &'a ArmSummary>,
    pub has_several_models: bool,
}

impl<'a> Results<'a> {
    pub fn new(summary: &'a Summary) -> Self {
        Self {
            summary,
            is_imported: false,
            names: BTreeMap::new(),
            cells: summary.index(),
            arms: summary.arms.iter().map(|arm| (arm.name.as_str(), arm)).collect(),
            has_several_models: summary.arms.iter().any(|arm| arm.label != summary.arms[0].label),
        }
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
        self.summary.kinds.get(workload).copied().unwrap_or_default()
    }
}
