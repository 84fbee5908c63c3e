//! A verdict in the fewest words that do not mislead.

use super::{Conclusion, Results, Verdict, number};
use crate::lists::join;
use crate::model::{FidelityVerdict, Metric};
use crate::text::count;

pub const MOST_WORDS: usize = 45;
/// These keep room for the conditions, whatever names a run has.
const NAME_WORDS: usize = 3;
const SETTING_WORDS: usize = 9;

impl Results<'_> {
    /// The figure, the rival, the model, the machine, the verdict on the text, and as many caveats as fit.
    pub fn headline(&self, lead: &Conclusion) -> String {
        let conditions = self.conditions(lead.comparison);
        let (candidate, baseline) = (first_words(&lead.candidate, NAME_WORDS), first_words(&lead.baseline, NAME_WORDS));
        let setting = first_words(&join([conditions.model, conditions.machine], ", "), SETTING_WORDS);
        let setting = if setting.is_empty() { setting } else { format!(" on {setting}") };
        let (metric, interval) = (lead.metric.definition().title, lead.interval());
        let geomean = number::ratio(lead.figures.as_ref().map(|figures| figures.geomean_x));
        let verb = match lead.metric {
            Metric::Decode => "decodes",
            Metric::Ttft => "starts replying",
            Metric::Total => "serves tokens",
            _ => "replies",
        };
        let finding = match lead.verdict {
            Verdict::Faster => format!("{candidate} {verb} {geomean} as fast as {baseline} (95% interval {interval})"),
            Verdict::Slower => format!("{candidate} {verb} only {geomean} as fast as {baseline} ({interval})"),
            Verdict::IncludesOne => {
                format!("No clear winner in {metric}: {candidate} against {baseline}, {geomean} ({interval})")
            }
            Verdict::Degraded => format!("No claim of speed for {candidate} against {baseline}"),
            withheld => format!("{candidate} against {baseline} ({})", withheld.label()),
        };
        let text = self.text_verdict(lead.comparison).map(|text| format!("{}.", text.label));
        let opening = join([format!("{finding}{setting}."), text.unwrap_or_default()], " ");

        let caveats = self.caveats(lead);
        let with_first = |shown: usize| {
            let rest = (shown < caveats.len()).then(|| count(caveats.len() - shown, "more caveat"));
            join([opening.clone(), as_sentence(caveats[..shown].iter().cloned().chain(rest))], " ")
        };
        let fits = |headline: &String| headline.split_whitespace().count() <= MOST_WORDS;
        (0..=caveats.len()).rev().map(with_first).find(fits).unwrap_or_else(|| first_words(&with_first(0), MOST_WORDS))
    }

    /// What would change a reader's mind, the weightiest first: `it finishes later (0.80×)`.
    pub fn caveats(&self, lead: &Conclusion) -> Vec<String> {
        let (comparison, mut caveats) = (lead.comparison, Vec::new());
        if lead.verdict == Verdict::Faster {
            caveats.extend(self.conclusions(comparison).filter_map(|other| loss(&other)));
            caveats.extend((!lead.gains_at_the_median()).then(|| "no gain at the median".to_owned()));
        }
        let mut warnings = self.warnings_about(lead).len();
        for (arm, name) in [(&comparison.baseline, &lead.baseline), (&comparison.candidate, &lead.candidate)] {
            let setup = self.summary.setups.get(arm).filter(|setup| setup.may_run_on_the_cpu());
            if let Some(first) = setup.and_then(|setup| setup.unused_vector_instructions.first()) {
                caveats.push(format!("{} was built without {first}", first_words(name, NAME_WORDS)));
                warnings = warnings.saturating_sub(1);
            }
        }
        caveats.extend(self.differences(comparison));
        caveats.extend(self.share_of_workload(comparison));
        let is_broken =
            self.text_verdict(comparison).is_some_and(|it| it.fidelity.verdict == FidelityVerdict::Degraded);
        if !lead.left_out.is_empty() && !is_broken {
            caveats.push(format!("{} left out", count(lead.left_out.len(), "case")));
        }
        caveats.extend((warnings > 0).then(|| count(warnings, "warning")));
        caveats
    }
}

/// A loss in the time to the end of a reply is named even where it could be noise.
fn loss(conclusion: &Conclusion) -> Option<String> {
    let geomean = conclusion.figures.as_ref()?.geomean_x;
    let words = match (conclusion.metric, conclusion.verdict) {
        (Metric::E2e, Verdict::Slower) => "it finishes later",
        (Metric::E2e, _) if geomean < 1.0 => "it may finish later",
        (Metric::Ttft, Verdict::Slower) => "its first token comes later",
        (Metric::Decode, Verdict::Slower) => "each stream decodes more slowly",
        _ => return None,
    };
    Some(format!("{words} ({})", number::ratio(geomean)))
}

/// `Note: a; b.`, or nothing. Names keep their letter case, because none opens the sentence.
pub fn as_sentence(caveats: impl IntoIterator<Item = String>) -> String {
    let caveats = join(caveats, "; ");
    if caveats.is_empty() { caveats } else { format!("Note: {caveats}.") }
}

fn first_words(text: &str, most: usize) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    if words.len() > most { words[..most].join(" ") + "…" } else { words.join(" ") }
}
