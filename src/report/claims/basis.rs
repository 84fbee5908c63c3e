//! Which rows of a comparison count towards a claim, and the doubts that come with them.

use super::{Conditions, Count, Extreme, count, round_down};
use crate::lists::{distinct, join};
use crate::model::{Cell, Comparison, Flag, Metric, Row};
use crate::report::view::{View, flag_meaning, flag_name, listed};
use crate::text;

/// Two arms on one metric.
pub(super) struct Basis<'a> {
    view: &'a View<'a>,
    comparison: &'a Comparison,
    metric: Metric,
    drafts: bool,
}

impl<'a> Basis<'a> {
    pub fn new(view: &'a View<'a>, comparison: &'a Comparison, metric: Metric) -> Self {
        Self { view, comparison, metric, drafts: view.summary.drafts(comparison) }
    }

    fn arms(&self) -> [&'a str; 2] {
        [&self.comparison.baseline, &self.comparison.candidate]
    }

    fn cells(&self, arm: &str) -> impl Iterator<Item = &Cell> {
        self.comparison.rows.iter().filter_map(move |row| self.view.cell(&self.comparison.workload, &row.case, arm))
    }

    fn kept(&self) -> impl Iterator<Item = &Row> {
        self.comparison.rows.iter().filter(|row| self.exclusion(row).is_none())
    }

    /// Why a row does not count.
    pub fn exclusion(&self, row: &Row) -> Option<&'static str> {
        let flagged = |flag| row.flags.contains(&flag);
        if row.ratio(self.metric).is_some() {
            return match self.metric {
                _ if self.drafts && flagged(Flag::Looped) => Some("a reply looped, which flatters drafting"),
                Metric::E2e | Metric::Total if flagged(Flag::UnequalWork) => Some("unequal work"),
                _ => None,
            };
        }
        let cells = self.arms().map(|arm| self.view.cell(&self.comparison.workload, &row.case, arm));
        let any = |test: fn(&Cell) -> bool| cells.into_iter().flatten().any(test);
        let reasons = [
            (any(|cell| cell.skipped.is_some()), "skipped"),
            (any(|cell| cell.failed > 0 && !cell.is_measured()), "the requests failed"),
            (flagged(Flag::TruncatedPrompt), "the prompt was truncated"),
            (flagged(Flag::Buffered), "a reply came in one burst"),
            (self.metric == Metric::Decode && flagged(Flag::Short), "a reply was too short for a rate"),
            (
                self.metric == Metric::Ttft && (flagged(Flag::Cached) || flagged(Flag::MaybeCached)),
                "the prompt may have been cached",
            ),
            (flagged(Flag::Thinking), "only one arm reasoned"),
        ];
        Some(reasons.into_iter().find(|reason| reason.0).map_or("an arm has no figure", |reason| reason.1))
    }

    pub fn extreme(&self, ratio: f64) -> Option<Extreme> {
        let case = &self.kept().find(|row| row.ratio(self.metric) == Some(ratio))?.case;
        Some(Extreme { case: case.clone(), title: self.view.row_title(self.comparison, case), x: round_down(ratio) })
    }

    pub fn correct(&self, arm: &str) -> Option<Count> {
        count(self.cells(arm).map(|cell| cell.correct))
    }

    pub fn cut_short(&self, arm: &str) -> usize {
        self.cells(arm).filter(|cell| cell.was_cut_short()).count()
    }

    pub fn conditions(&self) -> Conditions {
        let view = self.view;
        let [baseline, candidate] = self.arms();
        Conditions {
            model: join(distinct([view.model(candidate), view.model(baseline)]), " against "),
            machine: view.machine(self.arms().into_iter().filter_map(|arm| view.arm(arm))),
            baseline_version: view.version(baseline),
            candidate_version: view.version(candidate),
            date: view.date(),
        }
    }

    /// Whole sentences: the run's warnings, wrong answers, and the flags of the rows that count.
    pub fn warnings(&self) -> Vec<String> {
        let on_pair = |arm: &Option<String>| arm.as_deref().is_none_or(|arm| self.arms().contains(&arm));
        let of_run = self.view.summary.warnings.iter().filter(|warning| on_pair(&warning.arm));
        let mut warnings: Vec<String> = of_run.map(|warning| warning.message.clone()).collect();

        let [baseline, candidate] = self.arms();
        let is_worse = |cell: &&Cell| {
            let theirs = self.view.cell(&cell.workload, &cell.case, baseline);
            cell.correct == Some(false) && theirs.is_some_and(|cell| cell.correct == Some(true))
        };
        let wrong: Vec<String> = self.cells(candidate).filter(is_worse).map(|cell| cell.case.clone()).collect();
        if !wrong.is_empty() {
            let (baseline, candidate) = (self.view.name(baseline), self.view.name(candidate));
            warnings.push(format!("{candidate} answered wrongly where {baseline} was right: {}.", listed(&wrong)));
        }

        let mut flags: Vec<Flag> = self.kept().flat_map(|row| &row.flags).copied().collect();
        // The first three only bear on other figures, and the run has a warning for the last.
        flags.retain(|flag| !matches!(flag, Flag::Buffered | Flag::Short | Flag::Derived | Flag::ClientBehind));
        flags.sort();
        for same in flags.chunk_by(Flag::eq) {
            let cases = text::count(same.len(), "counted case");
            warnings.push(flag_meaning(same[0], &format!("{}, in {cases}", flag_name(same[0]))));
        }
        warnings
    }
}
