//! What would change a reader's mind about a verdict.

use super::number::{self, round_down};
use super::winner::is_cut_short;
use super::{Conclusion, Results, Verdict};
use crate::analysis::{Pair, highest_peak_mib};
use crate::lists::join;
use crate::model::{Cell, Comparison, Metric, Warning, WarningKind};
use crate::text::count;

/// A metric that gets no claim of its own is told only beyond this factor. Memory, for one, differs a little between
/// any two engines, and with hardly any noise.
const LEAST_WATCHED: f64 = 1.05;
/// A single case is told as an exception to the verdict only beyond this factor.
const LEAST_EXCEPTION: f64 = 1.1;

/// A clear gain or loss on another metric than the verdict's, which the verdict would hide.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TradeOff {
    pub metric: Metric,
    /// The geomean, or for memory the ratio of the two arms' peaks.
    pub x: f64,
}

impl TradeOff {
    pub fn is_loss(self) -> bool {
        self.x < 1.0
    }

    /// `it finishes later (0.80×)`.
    pub fn clause(self) -> String {
        format!("{} ({})", self.metric.definition().clauses[usize::from(self.is_loss())], number::ratio(self.x))
    }

    /// `worse TTFT (0.80×)`, where words are scarce.
    pub fn in_short(self) -> String {
        let side = if self.is_loss() { "worse" } else { "better" };
        format!("{side} {} ({})", self.metric.definition().title, number::ratio(self.x))
    }
}

impl<'a> Results<'a> {
    /// Every metric on which a winner is named.
    pub fn differences_in_speed(&self, comparison: &'a Comparison) -> Vec<TradeOff> {
        let claimed = self.claimed(comparison).map(|metric| (metric, 1.0));
        let watched = self.watched(comparison).into_iter().map(|metric| (metric, LEAST_WATCHED));
        let mut clear = Vec::new();
        for (metric, least) in claimed.into_iter().chain(watched) {
            if let Some(geomean) = comparison.ratios[metric].geomean
                && let x = if metric == Metric::Memory { self.ratio_of_peaks(comparison) } else { Some(geomean) }
                && let Some(x) = x.filter(|&x| if geomean > 1.0 { x > least } else { 1.0 / x > least })
                && self.verdict(comparison, metric).names_a_winner()
            {
                clear.push(TradeOff { metric, x: round_down(x) });
            }
        }
        clear
    }

    fn ratio_of_peaks(&self, comparison: &'a Comparison) -> Option<f64> {
        let mut pairs = self.pairs(comparison);
        pairs.retain(|pair| pair.row.ratios[Metric::Memory].is_some());
        let baseline = highest_peak_mib(pairs.iter().map(|pair| pair.baseline));
        Metric::Memory.ratio(baseline, highest_peak_mib(pairs.iter().map(|pair| pair.candidate)))
    }

    /// Those that go against a verdict on `metric`. With no winner there, any of them does.
    pub(super) fn trade_offs(&self, comparison: &'a Comparison, metric: Metric, verdict: Verdict) -> Vec<TradeOff> {
        let mut others = self.differences_in_speed(comparison);
        others.retain(|other| {
            other.metric != metric && (!verdict.names_a_winner() || other.is_loss() == (verdict == Verdict::Faster))
        });
        others
    }

    /// Where a winner clearly loses: on some of the cases, as at one end of a sweep, or on another workload. A winner over
    /// its own program is told here too.
    pub(super) fn exceptions(
        &self,
        comparison: &Comparison,
        metric: Metric,
        verdict: Verdict,
        counted: &[Pair],
    ) -> Vec<String> {
        if !verdict.names_a_winner() {
            return Vec::new();
        }
        let has_won = verdict == Verdict::Faster;
        let (side, opposite) = if has_won { ("worse", Verdict::Slower) } else { ("better", Verdict::Faster) };
        let against = |ratio: f64| if has_won { 1.0 / ratio } else { ratio };
        // Among many cases, some intervals miss 1 by chance. One that is wholly beyond the margin seldom does.
        let is_clear = |pair: &&Pair| {
            pair.row.ratios[metric].is_some_and(|ratio| against(ratio) > LEAST_EXCEPTION)
                && self
                    .case_interval(comparison, pair.row, metric)
                    .is_some_and(|ends| ends.iter().all(|&end| against(end) > LEAST_EXCEPTION))
        };
        let ratios: Vec<f64> = counted.iter().filter(is_clear).filter_map(|pair| pair.row.ratios[metric]).collect();
        let mut exceptions = Vec::new();
        let is_twin =
            |it: &Warning| it.kind == WarningKind::SameProgram && it.arm.as_ref() == Some(&comparison.candidate);
        if self.summary.warnings.iter().any(is_twin) {
            exceptions.push("both arms ran the same program and settings".to_owned());
        }
        if let Some(&furthest) = ratios.iter().max_by(|a, b| against(**a).total_cmp(&against(**b))) {
            let (all, furthest) = (count(counted.len(), metric.subject()), number::ratio(round_down(furthest)));
            exceptions.push(format!("{side} on {} of {all} ({furthest})", ratios.len()));
        }
        for other in &self.summary.comparisons {
            if (&other.baseline, &other.candidate) == (&comparison.baseline, &comparison.candidate)
                && other.workload != comparison.workload
                && let lead = self.metrics(other)[0]
                && self.verdict(other, lead) == opposite
            {
                let ratio = number::ratio(other.ratios[lead].geomean.map(round_down));
                exceptions.push(format!(
                    "{side} {} on {} ({ratio})",
                    lead.definition().title,
                    super::short(&other.workload)
                ));
            }
        }
        exceptions
    }

    /// The work that was not done, with its share: `ours failed on 4 of 6 cases`. Then the waits that went uncounted.
    pub(super) fn shortfalls(&self, comparison: &'a Comparison) -> Vec<String> {
        let pairs = self.pairs(comparison);
        let mut shortfalls = Vec::new();
        let mut tell = |what: String, holds: &dyn Fn(&Pair) -> bool| {
            let cases = pairs.iter().filter(|pair| holds(pair)).count();
            if cases > 0 {
                shortfalls.push(format!("{what} {cases} of {}", count(pairs.len(), "case")));
            }
        };
        let both_skipped = |pair: &Pair| !pair.is_due();
        let has_ended = self.summary.run.ended.is_some();
        let is_unsent = |cell: &Cell| has_ended && cell.requests == 0 && cell.skipped.is_none();
        let failed = |cell: &Cell| cell.failed > 0 || is_unsent(cell) || self.share_of_rounds_lost(cell) > 0.0;
        for (side, arm) in [&comparison.baseline, &comparison.candidate].into_iter().enumerate() {
            let name = self.name(arm);
            tell(format!("{name} failed on"), &|pair| failed([pair.baseline, pair.candidate][side]));
            tell(format!("{name} skipped"), &|pair| {
                [pair.baseline, pair.candidate][side].is_refused() && pair.is_due()
            });
        }
        tell("both skipped".to_owned(), &both_skipped);
        tell("a prompt or reply was cut short on".to_owned(), &is_cut_short);
        shortfalls.extend(self.hidden_waits(comparison));
        shortfalls
    }

    /// Every caveat, the weightiest first. It begins with [`Conclusion::reservations`].
    pub fn caveats(&self, lead: &Conclusion<'a>) -> Vec<String> {
        [lead.reservations(), self.lesser_caveats(lead)].concat()
    }

    pub(super) fn lesser_caveats(&self, lead: &Conclusion<'a>) -> Vec<String> {
        let (comparison, mut caveats) = (lead.comparison, Vec::new());
        // A reader waits for the whole reply, so a contrary sign there is named even where it could be noise.
        if let Some(e2e_x) = comparison.ratios[Metric::E2e].geomean
            && lead.metric != Metric::Conversation
            && lead.trade_offs.iter().all(|other| other.metric != Metric::E2e)
        {
            match lead.verdict {
                Verdict::Faster if e2e_x < 1.0 => {
                    caveats.push(format!("it may finish later ({})", number::ratio(e2e_x)))
                }
                Verdict::Slower if e2e_x > 1.0 => {
                    caveats.push(format!("it may finish sooner ({})", number::ratio(e2e_x)))
                }
                _ => {}
            }
        }
        if lead.verdict.names_a_winner() && !lead.holds_at_the_median() {
            caveats.push(format!("no {} at the median", if lead.verdict == Verdict::Faster { "gain" } else { "loss" }));
        }
        let mut warnings = self.warnings_about(lead).len();
        for (arm, name) in [(&comparison.baseline, &lead.baseline), (&comparison.candidate, &lead.candidate)] {
            let setup = self.summary.setups.get(arm).filter(|setup| setup.may_run_on_the_cpu());
            if let Some(first) = setup.and_then(|setup| setup.unused_vector_instructions.first()) {
                caveats.push(format!("{name} was built without {first}"));
                warnings = warnings.saturating_sub(1);
            }
        }
        caveats.extend(self.charges(lead));
        caveats.extend(self.differences(comparison));
        caveats.extend(self.share_of_workload(comparison));
        let left_out = lead.left_out.iter().filter(|case| !case.is_undone).count();
        if left_out > 0 && lead.verdict != Verdict::Degraded {
            let all = count(lead.counted.len() + lead.left_out.len(), lead.metric.subject());
            caveats.push(format!("{left_out} of {all} left out"));
        }
        caveats.extend((warnings > 0).then(|| count(warnings, "warning")));
        caveats
    }
}

/// `Note: a; b.`, or nothing. Names keep their letter case, because none opens the sentence.
pub fn as_sentence(caveats: impl IntoIterator<Item = String>) -> String {
    let caveats = join(caveats, "; ");
    if caveats.is_empty() { caveats } else { format!("Note: {caveats}.") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::tests::fixture::of_rounds;
    use crate::model::Figures;

    /// The baseline peaks at 1,000 MiB on every case, and is half as fast.
    fn reservations(peaks: [f64; 4]) -> Vec<String> {
        let mut summary = of_rounds(&["old", "new"], &["a", "b", "c", "d"], 4, |arm, case, round| {
            let noise = 1.0 + 1e-4 * f64::from(round) * arm as f64;
            Some(Figures {
                decode_tok_s: Some([50.0, 100.0][arm] * noise),
                peak_memory_mib: Some([1000.0, peaks[case]][arm] / noise),
                ..Figures::default()
            })
        });
        summary.cells.iter_mut().for_each(|cell| cell.figures.peak_memory_mib = cell.rounds[0].figures.peak_memory_mib);
        Results::new(&summary).lead(&summary.comparisons[0]).reservations()
    }

    #[test]
    fn a_loss_of_memory_is_that_of_the_highest_peak() {
        assert_eq!(reservations([1000.0, 1000.0, 1250.0, 1250.0]), ["it needs more memory (0.80×)"]);
        assert_eq!(reservations([1000.0, 1000.0, 1000.0, 1111.0]), ["it needs more memory (0.90×)"]);
        assert_eq!(reservations([1030.0; 4]), [""; 0]);
    }
}
