//! A verdict in the fewest words that do not mislead.

use super::{Conclusion, Results, Verdict, as_sentence};
use crate::lists::join;
use crate::text::count;

const MOST_WORDS: usize = 45;
/// These keep room for the conditions, whatever names a run has.
const NAME_WORDS: usize = 3;
const SETTING_WORDS: usize = 10;

impl<'a> Results<'a> {
    /// The figure, the rival, the model, the machine, the verdict on the text, and as many caveats as fit. A
    /// reservation is never dropped: it is shortened, and then the model and the machine give way.
    pub fn headline(&self, lead: &Conclusion<'a>) -> String {
        let conditions = self.conditions(lead.comparison);
        let setting = first_words(&join([conditions.model, conditions.machine], ", "), SETTING_WORDS);
        let setting = if setting.is_empty() { setting } else { format!(" on {setting}") };
        let text = self.text_verdict(lead.comparison).map(|text| format!("{}.", text.label)).unwrap_or_default();
        let (finding, lesser) = (finding(lead), self.lesser_caveats(lead));
        let (whole, terse) = (lead.reservations(), lead.reservations_in_short());

        let mut headline = String::new();
        for (setting, reservations) in [(&*setting, &whole), (&setting, &terse), ("", &terse)] {
            for shown in (0..=lesser.len()).rev() {
                let rest = (shown < lesser.len()).then(|| count(lesser.len() - shown, "more caveat"));
                let note = as_sentence(reservations.iter().chain(&lesser[..shown]).cloned().chain(rest));
                headline = join([&format!("{finding}{setting}."), &text, &note], " ");
                if headline.split_whitespace().count() <= MOST_WORDS {
                    return headline;
                }
            }
        }
        headline
    }
}

fn finding(lead: &Conclusion) -> String {
    let (candidate, baseline) = (first_words(&lead.candidate, NAME_WORDS), first_words(&lead.baseline, NAME_WORDS));
    let (metric, verb) = (lead.metric.definition().title, lead.metric.definition().verb);
    let (geomean, interval) = (lead.geomean(), lead.interval());
    match lead.verdict {
        Verdict::Faster => format!("{candidate} {verb} {geomean} as fast as {baseline} (95% interval {interval})"),
        Verdict::Slower => format!("{candidate} {verb} only {geomean} as fast as {baseline} ({interval})"),
        Verdict::IncludesOne => {
            format!("No clear winner in {metric}: {candidate} against {baseline}, {geomean} ({interval})")
        }
        Verdict::OneOfSeveral(candidates) => {
            format!(
                "No clear winner in {metric} among {candidates} candidates: {candidate} against {baseline}, {geomean}"
            )
        }
        Verdict::Degraded | Verdict::DegradedBaseline | Verdict::Incomplete => {
            format!("No claim of speed for {candidate} against {baseline}")
        }
        withheld => format!("{candidate} against {baseline} ({})", withheld.label()),
    }
}

fn first_words(text: &str, most: usize) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    if words.len() > most { words[..most].join(" ") + "…" } else { words.join(" ") }
}

impl Conclusion<'_> {
    /// The verdict in a few words, without figures: `ours decodes faster than base`.
    pub fn title(&self) -> String {
        let Self { baseline, candidate, .. } = self;
        let (definition, is_loss) = (self.metric.definition(), self.verdict == Verdict::Slower);
        let finding = format!("{candidate} {} than {baseline}", definition.comparatives[usize::from(is_loss)]);
        match self.verdict {
            Verdict::Faster | Verdict::Slower if self.holds_at_the_median() => finding,
            Verdict::Faster | Verdict::Slower => format!("{finding} on average, but not at the median"),
            Verdict::Degraded => format!("{candidate} writes degraded text beside {baseline}"),
            Verdict::DegradedBaseline => format!("{baseline} writes degraded text beside {candidate}"),
            Verdict::Incomplete => format!("Too much went undone to compare {candidate} with {baseline}"),
            Verdict::TooFewRounds => format!("Too few rounds to compare {candidate} with {baseline}"),
            Verdict::IncludesOne | Verdict::OneOfSeveral(_) | Verdict::AgainstTheClock => {
                format!("No clear winner in {} between {candidate} and {baseline}", definition.title)
            }
            Verdict::NoRatio | Verdict::Imported | Verdict::NoInterval => format!("{candidate} against {baseline}"),
        }
    }

    /// Why no winner is named, as the end of a sentence.
    pub fn reason(&self) -> Option<String> {
        Some(match self.verdict {
            Verdict::Faster | Verdict::Slower => return None,
            Verdict::Degraded => "its text is degraded, so it did not do the same work".to_owned(),
            Verdict::DegradedBaseline => "the baseline's text is degraded, so it did not do the same work".to_owned(),
            Verdict::Incomplete => "over a quarter of the work failed, was skipped or was cut short".to_owned(),
            Verdict::NoRatio => "no case gives a ratio that can be counted".to_owned(),
            Verdict::Imported => "an imported file holds no rounds, so its figures have no interval".to_owned(),
            Verdict::NoInterval => "an interval needs two rounds or more in which both arms were measured".to_owned(),
            Verdict::TooFewRounds => "there were too few rounds to tell a difference from the noise".to_owned(),
            Verdict::AgainstTheClock => "the arm that leads at equal length did not finish sooner".to_owned(),
            Verdict::IncludesOne => format!("the 95% interval, {}, reaches 1×", self.interval()),
            Verdict::OneOfSeveral(candidates) => {
                format!("among {candidates} candidates, noise alone gives one a ratio this clear too often")
            }
        })
    }
}
