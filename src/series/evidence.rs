//! What a search asks of one finished run. The gate's judgement answers wherever it can.

use std::collections::BTreeMap;

use super::second_release;
use crate::analysis::{Definitions, Gains, Pair, stats};
use crate::jobs::compare::Measured;
use crate::model::{Cell, FidelityVerdict, Flag, Metric, Policy, WarningKind};
use crate::text::count;
use crate::verdict::Results;
use crate::verdict::gate::{Design, FindingKind, Judgement, Verdict, judge};

/// The flags by which one cell shows that it left work undone. A reply that is cut off shows only beside another.
const WORK_UNDONE: [Flag; 2] = [Flag::TruncatedPrompt, Flag::EmptyReply];

pub(super) fn shows_work_undone(cell: &Cell) -> bool {
    cell.is_refused() || WORK_UNDONE.iter().any(|flag| cell.flags.contains(flag))
}

/// The cases that a figure is taken over.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    /// `None` for every workload.
    pub workload: Option<&'a str>,
    /// `None` for the geomean of all cases.
    pub case: Option<&'a str>,
}

impl Scope<'_> {
    fn covers(self, cell: &Cell) -> bool {
        self.workload.is_none_or(|workload| cell.workload == workload) && self.case.is_none_or(|case| cell.case == case)
    }

    /// `` on `gate/read` ``, or nothing.
    pub fn phrase(self) -> String {
        match (self.workload, self.case) {
            (Some(workload), Some(case)) => format!(" on `{workload}/{case}`"),
            (Some(name), None) | (None, Some(name)) => format!(" on `{name}`"),
            (None, None) => String::new(),
        }
    }
}

impl Measured {
    /// The arm after the baseline.
    pub(super) fn candidate(&self) -> &str {
        &self.run.manifest.arms[1].name
    }

    pub(super) fn judgement(&self, policy: &Policy) -> Judgement {
        judge(&self.summary, policy, Design::of(&self.run))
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

    fn pairs(&self, arm: &str, scope: Scope) -> Vec<Pair<'_>> {
        let (summary, index) = (&self.summary, self.summary.index());
        let comparisons = summary.comparisons.iter().filter(|comparison| comparison.candidate == arm);
        comparisons.flat_map(|it| index.pairs(it)).filter(|pair| scope.covers(pair.baseline)).collect()
    }

    /// An arm's gain over the baseline in each round. As in the gate, an arm that loses a figure on a quarter of the
    /// cases gets none from the rest. The gate tests a replay's loops and side requests apart; here they are part of its time.
    pub(super) fn gains(&self, arm: &str, metric: Metric, scope: Scope) -> BTreeMap<u32, f64> {
        let pairs = self.pairs(arm, scope);
        if self.summary.derivation_sha256 == Definitions::Second.sha256() {
            return second_release::gains(&pairs, metric, self.summary.run.rounds);
        }
        let counted = pairs.iter().filter(|pair| pair.row.ratios[metric].is_some()).count();
        let is_lost = |pair: &&Pair| {
            pair.row.ratios[metric].is_none()
                && !pair.row.flags.contains(&Flag::Looped)
                && pair.baseline.level(metric).is_some()
                && !pair.baseline.flags.contains(&Flag::TruncatedPrompt)
        };
        let lost = pairs.iter().filter(is_lost).count();
        let mut gains = if 4 * lost >= lost + counted { BTreeMap::new() } else { Gains::of(&pairs, metric).by_round };
        if metric == Metric::Conversation && !gains.is_empty() {
            let of_arm = self.summary.comparisons.iter().filter(|it| it.candidate == arm);
            let in_scope = of_arm.filter(|it| scope.workload.is_none_or(|workload| it.workload == workload));
            Results::new(&self.summary).waits(in_scope).add_to(&mut gains);
        }
        gains
    }

    /// The geomean of the baseline's own figure over the cases that count.
    pub(super) fn baselines_figure(&self, metric: Metric, scope: Scope) -> Option<f64> {
        let counted = self.pairs(self.candidate(), scope).into_iter().filter(|pair| pair.row.ratios[metric].is_some());
        stats::geomean(&counted.filter_map(|pair| pair.baseline.level(metric)).collect::<Vec<_>>())
    }

    /// What else moved on these cases of the candidate's, as clauses.
    pub(super) fn changed_with(&self, scope: Scope) -> Vec<String> {
        let comparison = scope.workload.and_then(|workload| self.summary.comparison(workload, self.candidate()));
        let Some(comparison) = comparison else { return Vec::new() };
        Results::new(&self.summary).what_moved(comparison, &self.pairs(self.candidate(), scope))
    }

    /// The work that `arm` left undone and `other` did, as a sentence: the cases that it refused, read in part or cut
    /// off. Between two candidates, which have no rows in common, a reply that is cut off is not seen.
    pub(super) fn work_undone(&self, arm: &str, other: &str) -> Option<String> {
        let (summary, index) = (&self.summary, self.summary.index());
        let mut pairs = [arm, other].map(|name| self.pairs(name, Scope::default())).concat();
        pairs.retain(|pair| pair.row.flags.contains(&Flag::CutOff) && [arm, other].contains(&&*pair.baseline.arm));
        let (mut all, mut undone) = (0, Vec::new());
        for ours in summary.cells.iter().filter(|cell| cell.arm == arm) {
            let theirs = index.get(&ours.workload, &ours.case, other).filter(|cell| !cell.is_refused());
            let Some(theirs) = theirs else { continue };
            let is_ours_alone = |flag: &Flag| ours.flags.contains(flag) && !theirs.flags.contains(flag);
            let is_cut_off = ours.figures.output_tokens < theirs.figures.output_tokens
                && pairs.iter().any(|pair| (&pair.baseline.workload, &pair.row.case) == (&ours.workload, &ours.case));
            let flag = WORK_UNDONE.into_iter().find(is_ours_alone);
            let flag = flag.or(is_cut_off.then_some(Flag::CutOff));
            let refusal = ours
                .skipped
                .as_ref()
                .filter(|_| !ours.spared)
                .map(|reason| format!("it was skipped ({})", first_line(reason)));
            undone.extend(refusal.or(flag.and_then(Flag::obstacle).map(str::to_owned)).map(|why| (ours, why)));
            all += 1;
        }
        let (first, why) = undone.first()?;
        Some(format!(
            "`{arm}` did not do the same work as `{other}` on {} of {}. On `{}/{}`, {why}.",
            undone.len(),
            count(all, "case"),
            first.workload,
            first.case
        ))
    }

    /// [`Self::work_undone`], of the candidate against the baseline.
    pub(super) fn candidates_work_undone(&self) -> Option<String> {
        self.work_undone(self.candidate(), &self.run.manifest.arms[0].name)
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
    pub(super) fn failed_check(&self, policy: &Policy) -> Option<String> {
        let of_baseline = || self.summary.cells.iter().filter(|cell| cell.arm != self.candidate());
        let figures = |metric: Metric| of_baseline().filter_map(move |cell| metric.of(&cell.figures));
        // A limit that the baseline breaks too is nothing that the candidate brought.
        let baseline_keeps_limits = policy.floor.iter().all(|(&metric, &floor)| figures(metric).all(|it| it >= floor))
            && policy.ceiling.iter().all(|(&metric, &ceiling)| figures(metric).all(|it| it <= ceiling));
        let mut findings = self.judgement(policy).findings;
        findings.retain(|it| {
            let is_a_check = !it.is_a_slowdown() && (it.kind != FindingKind::Limit || baseline_keeps_limits);
            it.verdict == Some(Verdict::Regressed) && is_a_check
        });
        findings.into_iter().next().map(|finding| finding.message)
    }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
