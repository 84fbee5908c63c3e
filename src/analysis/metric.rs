//! The ratio of one figure to another.

use super::stats;
use crate::model::{Better, Figures, Flag, Metric};

impl Metric {
    /// The figure, unless one of its flags keeps it out of ratios.
    pub fn comparable(self, figures: &Figures, flags: &[Flag]) -> Option<f64> {
        let forbids = |flag: &Flag| match flag {
            Flag::TruncatedPrompt => true,
            Flag::Buffered | Flag::Cached | Flag::MaybeCached => self == Self::Ttft,
            _ => false,
        };
        self.of(figures).filter(|_| !flags.iter().any(forbids))
    }

    /// Above 1 when the candidate is better.
    pub fn ratio(self, baseline: Option<f64>, candidate: Option<f64>) -> Option<f64> {
        match self.definition().better {
            Better::Higher => stats::quotient(candidate, baseline),
            Better::Lower => stats::quotient(baseline, candidate),
        }
    }
}
