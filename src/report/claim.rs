//! What may be said of a comparison in public. The page's headline and the badge say no more than this.

use serde::Serialize;
use serde_json::{Value, json};

use super::view::View;
use crate::lists::{distinct, join};
use crate::model::{Comparison, Metric};
use crate::text;
use crate::verdict::{self, Conclusion, Conditions, Count, Figures, LeftOut, number};

pub const NOTHING_COMPARED: &str = "No claim: these results compare no candidate with a baseline.";

#[derive(Debug, Clone, Serialize)]
struct Claim<'a> {
    /// The run's or the file's name.
    pub source: String,
    pub imported: bool,
    pub workload: String,
    pub baseline: String,
    pub candidate: String,
    pub metric: Metric,
    pub verdict: Verdict,
    /// Ready to publish, with its conditions and warnings; or, when withheld, the reason.
    pub sentence: String,
    pub withheld: Option<Withheld>,
    /// Null when withheld, so that no script prints them by mistake.
    pub figures: Option<Figures>,
    pub left_out: Vec<LeftOut<'a>>,
    /// What goes against the verdict on other metrics, and the work that was not done.
    pub caveats: Vec<String>,
    pub identical: Option<Count>,
    pub baseline_correct: Option<Count>,
    pub candidate_correct: Option<Count>,
    pub conditions: Conditions,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Faster,
    Slower,
    Withheld,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Withheld {
    NoRatio,
    Imported,
    NoInterval,
    IncludesOne,
}

/// Every claim. The first is the headline.
pub fn json(views: &[View]) -> Value {
    let of = |view: &View, conclusion: Conclusion| {
        let mut claim = json!(Claim::new(view, &conclusion));
        if let Some(text) = view.text_verdict(conclusion.comparison) {
            let (verdict, method) = (text.fidelity.verdict, text.fidelity.method);
            claim["fidelity"] = json!({"verdict": verdict, "method": method, "coverage": text.fidelity.coverage, "sentence": text.sentence});
            claim["differences"] = json!(view.differences(conclusion.comparison));
            claim["share_of_workload"] = json!(view.share_of_workload(conclusion.comparison));
            claim["causes"] = json!(view.decode_causes(&conclusion).filter(|_| conclusion.verdict.names_a_winner()));
        }
        claim
    };
    let claims = views.iter().flat_map(|view| view.all_conclusions().map(move |conclusion| of(view, conclusion)));
    json!({ "schema": 1, "claims": claims.collect::<Vec<_>>() })
}

/// A paragraph for each claim.
pub fn sentences(views: &[View]) -> String {
    let all = views.iter().flat_map(|view| view.all_conclusions().map(|it| text::printable(&sentence(view, &it))));
    let all: Vec<String> = all.collect();
    if all.is_empty() { format!("{NOTHING_COMPARED}\n") } else { all.join("\n\n") + "\n" }
}

/// Ready to publish, with its conditions and warnings; or, when no winner is named, the reason.
pub fn sentence(view: &View, conclusion: &Conclusion) -> String {
    join([statement(view, conclusion), qualifications(view, conclusion)], " ")
}

/// The first sentence. The geomean leads, because the interval is the geomean's.
pub fn statement(view: &View, conclusion: &Conclusion) -> String {
    let Some(figures) = conclusion.figures.as_ref().filter(|_| conclusion.verdict.names_a_winner()) else {
        return refusal(view, conclusion);
    };
    let Figures { median_x, geomean_x, n, best, worst, .. } = figures;
    let [median, geomean, best_x, worst_x] = [*median_x, *geomean_x, best.x, worst.x].map(number::ratio);
    let lead = format!("{}: {geomean} the speed (95% interval {})", conclusion.title(), conclusion.interval());
    if *n == 1 {
        let what = if conclusion.metric == Metric::Conversation { "" } else { "one case, " };
        return format!("{lead} on {what}{}.", best.title);
    }
    format!(
        "{lead}, as the geomean of {n} {}s of the {} workload; median {median}, best {best_x} ({}), worst {worst_x} ({}).",
        conclusion.metric.subject(),
        conclusion.comparison.workload,
        best.title,
        worst.title
    )
}

fn refusal(view: &View, conclusion: &Conclusion) -> String {
    let Conclusion { comparison, baseline, candidate, .. } = conclusion;
    let (metric, reason) = (conclusion.metric.definition().title, conclusion.reason().unwrap_or_default());
    let scope = join([&comparison.workload, &view.conditions(comparison).model], ", ");
    format!("No claim about the {metric} of {candidate} against {baseline} ({scope}): {reason}.")
}

/// The sentences that must go with the statement.
fn qualifications(view: &View, conclusion: &Conclusion) -> String {
    let mut parts = vec![conclusion.notes()];
    parts.extend(view.text_verdict(conclusion.comparison).map(|text| text.sentence));
    if conclusion.verdict.names_a_winner() {
        parts.push(view.explanation(conclusion));
        if conclusion.metric == Metric::Conversation {
            let Comparison { workload, baseline, candidate, .. } = conclusion.comparison;
            parts.extend([candidate, baseline].into_iter().filter_map(|arm| view.cache_sentence(workload, arm)));
        }
        let identical = view.identical(conclusion.comparison);
        parts.extend(identical.map(|Count { count, of }| format!("Outputs were identical in {count} of {of}.")));
        let Conditions { model, machine, baseline_version, candidate_version, date } =
            view.conditions(conclusion.comparison);
        let versions = join(distinct([candidate_version, baseline_version]), " against ");
        parts.push(format!("Conditions: {}.", join([model, machine, versions, date], "; ")));
    }
    join(parts.into_iter().chain(view.warnings_about(conclusion)), " ")
}

impl<'a> Claim<'a> {
    fn new(view: &View, conclusion: &Conclusion<'a>) -> Self {
        use verdict::Verdict::*;
        // Scripts know these reasons and no others. The sentence and `fidelity` tell the newer ones apart.
        let (verdict, withheld) = match conclusion.verdict {
            Faster => (Verdict::Faster, None),
            Slower => (Verdict::Slower, None),
            NoRatio | Degraded | DegradedBaseline | Incomplete | AgainstTheClock => {
                (Verdict::Withheld, Some(Withheld::NoRatio))
            }
            Imported => (Verdict::Withheld, Some(Withheld::Imported)),
            NoInterval => (Verdict::Withheld, Some(Withheld::NoInterval)),
            IncludesOne | TooFewRounds | OneOfSeveral(_) => (Verdict::Withheld, Some(Withheld::IncludesOne)),
        };
        let comparison = conclusion.comparison;
        let [baseline_answers, candidate_answers] = view.answers_in(comparison);
        Self {
            source: view.title.clone(),
            imported: view.is_imported,
            workload: comparison.workload.clone(),
            baseline: view.id(&comparison.baseline),
            candidate: view.id(&comparison.candidate),
            metric: conclusion.metric,
            verdict,
            sentence: sentence(view, conclusion),
            withheld,
            figures: conclusion.figures.clone().filter(|_| withheld.is_none()),
            left_out: conclusion.left_out.clone(),
            caveats: conclusion.reservations(),
            identical: view.identical(comparison),
            baseline_correct: baseline_answers.correct,
            candidate_correct: candidate_answers.correct,
            conditions: view.conditions(comparison),
            warnings: view.warnings_about(conclusion),
        }
    }
}
