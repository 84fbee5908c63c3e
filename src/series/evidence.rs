//! What a search asks of one finished run.

use std::collections::BTreeMap;

use crate::analysis::{Gains, Pair};
use crate::jobs::compare::Measured;
use crate::model::{Cell, FidelityVerdict, Metric, Policy, WarningKind};
use crate::verdict::Results;
use crate::verdict::gate::{Design, FindingKind, Verdict, judge};

impl Measured {
    /// The arm after the baseline.
    pub(crate) fn candidate(&self) -> &str {
        &self.run.manifest.arms[1].name
    }

    /// Why an arm's figures cannot be used, if they cannot.
    pub(crate) fn trouble(&self, arm: &str) -> Option<String> {
        let summary = &self.summary;
        let mut warnings = summary.warnings.iter().filter(|warning| warning.arm.as_deref() == Some(arm));
        if let Some(shared) = warnings.find(|warning| warning.kind == WarningKind::SharedLibraries) {
            return Some(shared.to_string());
        }
        let cells = || summary.cells.iter().filter(|cell| cell.arm == arm);
        let is_whole = |cell: &Cell| {
            cell.skipped.is_some() || cell.failed == 0 && cell.rounds.len() >= summary.run.rounds as usize
        };
        if cells().all(is_whole) && cells().any(|cell| cell.skipped.is_none() && cell.is_measured()) {
            return None;
        }
        let of_server = summary.arm(arm).and_then(|arm| arm.identity.errors.first());
        let of_request = || cells().find_map(|cell| cell.errors.first().or(cell.skipped.as_ref()));
        Some(of_server.or_else(of_request).cloned().unwrap_or("it answered nothing".to_owned()))
    }

    /// An arm's gain over the baseline in each round, on the cases that `counts` picks by the baseline's cell.
    pub(crate) fn gains(&self, arm: &str, metric: Metric, counts: impl Fn(&Cell) -> bool) -> BTreeMap<u32, f64> {
        let summary = &self.summary;
        let comparisons = summary.comparisons.iter().filter(|comparison| comparison.candidate == arm);
        let pairs: Vec<Pair> =
            comparisons.flat_map(|it| summary.pairs(it)).filter(|pair| counts(pair.baseline)).collect();
        Gains::of(&pairs, metric).by_round
    }

    /// The least favourable verdict on an arm's text, with its sentence.
    pub(crate) fn text(&self, arm: &str) -> (FidelityVerdict, String) {
        use FidelityVerdict::*;
        let results = Results::new(&self.summary);
        let comparisons = self.summary.comparisons.iter().filter(|comparison| comparison.candidate == arm);
        let verdicts =
            comparisons.filter_map(|it| results.text_verdict(it)).map(|it| (it.fidelity.verdict, it.sentence));
        let gravity = |verdict| [Faithful, Unchecked, Inconclusive, Degraded].iter().position(|&it| it == verdict);
        verdicts.max_by_key(|(verdict, _)| gravity(*verdict)).unwrap_or_default()
    }

    /// The first of the gate's checks that the candidate fails: of its text, its answers or a limit.
    pub(crate) fn failed_check(&self, policy: &Policy) -> Option<String> {
        let of_baseline = || self.summary.cells.iter().filter(|cell| cell.arm != self.candidate());
        let figures = |metric: Metric| of_baseline().filter_map(move |cell| metric.of(&cell.figures));
        // A limit that the baseline breaks too is nothing that the candidate brought.
        let baseline_keeps_limits = policy.floor.iter().all(|(&metric, &floor)| figures(metric).all(|it| it >= floor))
            && policy.ceiling.iter().all(|(&metric, &ceiling)| figures(metric).all(|it| it <= ceiling));
        let mut findings = judge(&self.summary, policy, Design::of(&self.run)).findings;
        findings.retain(|it| {
            it.verdict == Some(Verdict::Regressed) && (it.kind != FindingKind::Limit || baseline_keeps_limits)
        });
        findings.into_iter().next().map(|finding| finding.message)
    }
}
