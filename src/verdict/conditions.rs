//! What a verdict holds under, and what bears on it.

use serde::Serialize;

use super::{Conclusion, Results, flag_name, listed};
use crate::lists::{distinct, first_few, group_by, join};
use crate::model::{Cell, Comparison, Flag, Metric, Row, Warning};
use crate::text;

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Count {
    pub count: usize,
    pub of: usize,
}

#[derive(Debug, Clone, Serialize)]
pub struct Conditions {
    pub model: String,
    pub machine: String,
    pub baseline_version: String,
    pub candidate_version: String,
    pub date: String,
}

impl Count {
    /// Of the outcomes that are known. Null if none is.
    pub(crate) fn tally(outcomes: impl Iterator<Item = Option<bool>>) -> Option<Self> {
        let (count, of) = outcomes.flatten().fold((0, 0), |(count, of), yes| (count + usize::from(yes), of + 1));
        (of > 0).then_some(Self { count, of })
    }
}

/// How an arm's checked answers came out.
#[derive(Debug, Clone, Copy)]
pub struct Answers {
    pub correct: Option<Count>,
    /// Those that the token cap cut before they were right.
    pub cut_short: usize,
}

impl<'a> Results<'a> {
    pub fn conditions(&self, comparison: &Comparison) -> Conditions {
        let Comparison { baseline, candidate, .. } = comparison;
        Conditions {
            model: join(distinct([self.model(candidate), self.model(baseline)]), " against "),
            machine: self.machine([baseline, candidate].into_iter().filter_map(|arm| self.arm(arm))),
            baseline_version: self.version(baseline),
            candidate_version: self.version(candidate),
            date: self.date(),
        }
    }

    pub fn identical(&self, comparison: &Comparison) -> Option<Count> {
        Count::tally(comparison.rows.iter().map(|row| row.identical))
    }

    pub fn answers(&self, cells: impl Iterator<Item = &'a Cell> + Clone) -> Answers {
        let cut_short = cells.clone().filter(|cell| cell.is_cut_short()).count();
        Answers { correct: Count::tally(cells.map(|cell| cell.correct)), cut_short }
    }

    /// The baseline's, then the candidate's.
    pub fn answers_in(&self, comparison: &Comparison) -> [Answers; 2] {
        [0, 1].map(|side| self.answers(comparison.rows.iter().filter_map(|row| self.sides(comparison, row)[side])))
    }

    /// The run's warnings, as whole sentences.
    pub fn warnings(&self) -> Vec<String> {
        each_once(&self.summary.warnings, Warning::to_string)
    }

    /// The run's warnings that bear on two arms, and then the conclusion's own.
    pub fn warnings_about(&self, conclusion: &Conclusion) -> Vec<String> {
        let Comparison { baseline, candidate, .. } = conclusion.comparison;
        let bears = |warning: &&Warning| warning.arm.as_ref().is_none_or(|arm| arm == baseline || arm == candidate);
        let of_run = each_once(self.summary.warnings.iter().filter(bears), Warning::to_string);
        [of_run, self.own_warnings(conclusion)].concat()
    }

    /// Answers that only the baseline got right, and the doubts about the cases that count.
    pub fn own_warnings(&self, conclusion: &Conclusion) -> Vec<String> {
        let Conclusion { comparison, baseline, candidate, .. } = conclusion;
        let mut warnings = Vec::new();
        let wrong = comparison.rows.iter().filter(|row| self.only_the_baseline_is_right(comparison, row));
        let wrong: Vec<String> = wrong.map(|row| row.case.clone()).collect();
        if !wrong.is_empty() {
            warnings.push(format!("{candidate} answered wrongly where {baseline} was right: {}.", listed(&wrong)));
        }
        let mut flags: Vec<Flag> = conclusion.counted.iter().flat_map(|pair| pair.row.flags.clone()).collect();
        // The first three only bear on other figures, and the run has a warning for the last.
        flags.retain(|flag| !matches!(flag, Flag::Buffered | Flag::Short | Flag::Derived | Flag::ClientBehind));
        // A conversation's total needs no rate, and charges for a shorter reply.
        if conclusion.metric == Metric::Conversation {
            flags.retain(|flag| !matches!(flag, Flag::UnequalWork | Flag::UntimedToolCall | Flag::HeldOutput));
        }
        flags.sort();
        for same in flags.chunk_by(Flag::eq) {
            let cases = text::count(same.len(), "counted case");
            warnings.push(self.flag_meaning(same[0], &format!("{}, in {cases}", flag_name(same[0]))));
        }
        warnings
    }

    pub fn only_the_baseline_is_right(&self, comparison: &Comparison, row: &Row) -> bool {
        self.sides(comparison, row).map(|cell| cell?.correct) == [Some(true), Some(false)]
    }
}

/// Each warning once, naming all the arms that it is about. `sentence` words one that stands alone.
pub fn each_once<'a>(warnings: impl IntoIterator<Item = &'a Warning>, sentence: fn(&Warning) -> String) -> Vec<String> {
    const MOST_ARMS: usize = 12;
    let alike = group_by(warnings, |&warning| (warning.arm.is_some(), &warning.words, &warning.quote));
    distinct(alike.into_iter().map(|(_, group)| {
        let arms = distinct(group.iter().filter_map(|warning| Some(format!("`{}`", warning.arm.as_ref()?))));
        if arms.len() < 2 {
            return sentence(group[0]);
        }
        let words = format!("Arms {}: each {}", first_few(&arms, MOST_ARMS), group[0].words);
        sentence(&Warning { arm: None, words, ..group[0].clone() })
    }))
}
