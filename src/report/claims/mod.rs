//! What may be said of a comparison in public. The page's headline and the badge say no more than this.

mod basis;

use anyhow::Result;
use serde::Serialize;

use self::basis::Basis;
use super::view::View;
use super::{Input, number};
use crate::analysis::ratios_over;
use crate::lists::{distinct, group_by, join};
use crate::model::{Comparison, Metric, Row};
use crate::text;

#[derive(Debug, Clone, Serialize)]
pub struct Claim {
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
    /// The same, withheld or not, for a page that says which.
    #[serde(skip)]
    pub measured: Option<Figures>,
    pub left_out: Vec<LeftOut>,
    pub identical: Option<Count>,
    pub baseline_correct: Option<Count>,
    pub candidate_correct: Option<Count>,
    /// The candidate's answers that are not correct, but were cut at the token cap.
    #[serde(skip)]
    pub cut_short: usize,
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

/// Above 1 when the candidate is better. All are rounded down, but for the interval's upper end.
#[derive(Debug, Clone, Serialize)]
pub struct Figures {
    pub median_x: f64,
    pub geomean_x: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub n: u32,
    pub best: Extreme,
    pub worst: Extreme,
}

#[derive(Debug, Clone, Serialize)]
pub struct Extreme {
    pub case: String,
    pub title: String,
    pub x: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct LeftOut {
    pub case: String,
    pub reason: &'static str,
}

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

/// Every claim as JSON. The first is the headline.
pub fn json(inputs: &[Input]) -> Result<String> {
    let claims: Vec<Claim> = View::all(inputs).iter().flat_map(of).collect();
    Ok(text::json(&serde_json::json!({ "schema": 1, "claims": claims })))
}

/// A paragraph for each claim.
pub fn sentences(inputs: &[Input]) -> String {
    let claims =
        View::all(inputs).iter().flat_map(of).map(|claim| text::printable(&claim.sentence)).collect::<Vec<_>>();
    if claims.is_empty() { format!("{NOTHING_COMPARED}\n") } else { claims.join("\n\n") + "\n" }
}

pub(super) const NOTHING_COMPARED: &str = "No claim: these results compare no candidate with a baseline.";

/// A view's claims; each comparison's main one comes before its others.
pub(super) fn of(view: &View) -> Vec<Claim> {
    let of_one = |comparison| metrics(comparison).into_iter().map(move |metric| Claim::new(view, comparison, metric));
    view.comparisons().into_iter().flat_map(of_one).collect()
}

/// The metrics worth a claim, the main one first. Under load that is the total rate: an engine that queues requests
/// and serves them one by one would win on the rate of a single stream. A conversation is there to test the cache.
pub(super) fn metrics(comparison: &Comparison) -> Vec<Metric> {
    let loaded = comparison.rows.iter().filter(|row| row.concurrency > 1).count();
    let order = match comparison.workload.as_str() {
        "agent" => [Metric::Ttft, Metric::E2e, Metric::Decode],
        name if name == "load" || 2 * loaded >= comparison.rows.len() => [Metric::Total, Metric::E2e, Metric::Ttft],
        _ => [Metric::Decode, Metric::E2e, Metric::Ttft],
    };
    let measured = order.iter().filter(|&&metric| comparison.rows.iter().any(|row| row.ratio(metric).is_some()));
    let measured: Vec<Metric> = measured.copied().collect();
    if measured.is_empty() { vec![order[0]] } else { measured }
}

/// To the hundredth below, or further for a ratio that would vanish.
pub(super) fn round_down(ratio: f64) -> f64 {
    // The nudge keeps 1.15, which is stored a little under, from becoming 1.14.
    let scale = if ratio < 0.1 { 1e3 } else { 1e2 };
    (ratio * scale + 1e-9).floor() / scale
}

pub(super) fn ratio_text(ratio: impl Into<Option<f64>>) -> String {
    number::ratio(ratio.into().map(round_down))
}

impl Claim {
    pub(super) fn new(view: &View, comparison: &Comparison, metric: Metric) -> Self {
        let basis = Basis::new(view, comparison, metric);
        let ratios = ratios_over(&view.summary, comparison, metric, |row| basis.exclusion(row).is_none());
        let measured = (|| {
            Some(Figures {
                median_x: round_down(ratios.median?),
                geomean_x: round_down(ratios.geomean?),
                low: ratios.low.map(round_down),
                high: ratios.high.map(|high| (high * 100.0 - 1e-9).ceil() / 100.0),
                n: ratios.n,
                best: basis.extreme(ratios.max?)?,
                worst: basis.extreme(ratios.min?)?,
            })
        })();
        // A gain must survive its own rounding; a loss gets no such mercy.
        let (verdict, withheld) = match ratios.low.zip(ratios.high) {
            _ if measured.is_none() => (Verdict::Withheld, Some(Withheld::NoRatio)),
            _ if view.is_imported() => (Verdict::Withheld, Some(Withheld::Imported)),
            None => (Verdict::Withheld, Some(Withheld::NoInterval)),
            Some((low, _)) if round_down(low) > 1.0 => (Verdict::Faster, None),
            Some((_, high)) if high < 1.0 => (Verdict::Slower, None),
            Some(_) => (Verdict::Withheld, Some(Withheld::IncludesOne)),
        };
        let left_out = |row: &Row| Some(LeftOut { case: row.case.clone(), reason: basis.exclusion(row)? });
        let mut claim = Self {
            source: view.title.clone(),
            imported: view.is_imported(),
            workload: comparison.workload.clone(),
            baseline: view.name(&comparison.baseline),
            candidate: view.name(&comparison.candidate),
            metric,
            verdict,
            sentence: String::new(),
            withheld,
            figures: measured.clone().filter(|_| withheld.is_none()),
            measured,
            left_out: comparison.rows.iter().filter_map(left_out).collect(),
            identical: count(comparison.rows.iter().map(|row| row.identical)),
            baseline_correct: basis.correct(&comparison.baseline),
            candidate_correct: basis.correct(&comparison.candidate),
            cut_short: basis.cut_short(&comparison.candidate),
            conditions: basis.conditions(),
            warnings: basis.warnings(),
        };
        claim.sentence = join([claim.statement(), claim.qualifications()], " ");
        claim
    }

    /// The finding in a few words, without figures: `ours decodes faster than base`.
    pub(super) fn finding(&self) -> String {
        let Self { baseline, candidate, .. } = self;
        let (better, worse) = match self.metric {
            Metric::Decode => ("decodes faster", "decodes more slowly"),
            Metric::Ttft => ("gives its first token sooner", "gives its first token later"),
            Metric::Total => ("has a higher total rate", "has a lower total rate"),
            _ => ("finishes its replies sooner", "finishes its replies later"),
        };
        let metric = self.metric.definition().title;
        let typical = self.measured.as_ref().is_some_and(|figures| figures.median_x > 1.0);
        match (self.verdict, self.withheld) {
            (Verdict::Faster, _) if typical => format!("{candidate} {better} than {baseline}"),
            (Verdict::Faster, _) => format!("{candidate} {better} than {baseline} on average, but not at the median"),
            (Verdict::Slower, _) => format!("{candidate} {worse} than {baseline}"),
            (_, Some(Withheld::IncludesOne)) => {
                format!("No clear winner in {metric} between {candidate} and {baseline}")
            }
            _ => format!("{candidate} against {baseline}"),
        }
    }

    /// Why the claim is withheld, as the end of a sentence.
    pub(super) fn reason(&self) -> Option<String> {
        let interval = self.measured.as_ref().map(|figures| number::interval(figures.low, figures.high));
        Some(match self.withheld? {
            Withheld::NoRatio => "no case gives a ratio that can be counted".to_owned(),
            Withheld::Imported => "an imported file holds no rounds, so its figures have no interval".to_owned(),
            Withheld::NoInterval => "an interval needs two rounds or more in which both arms were measured".to_owned(),
            Withheld::IncludesOne => format!("the 95% interval, {}, includes 1×", interval?),
        })
    }

    /// `Left out: 2 cases (a reply looped).`
    pub(super) fn omissions(&self) -> String {
        let reasons = group_by(&self.left_out, |one| one.reason).into_iter();
        let reasons =
            join(reasons.map(|(reason, cases)| format!("{} ({reason})", text::count(cases.len(), "case"))), ", ");
        if reasons.is_empty() { reasons } else { format!("Left out: {reasons}.") }
    }

    /// The first sentence: the finding with its figures, or why there is none.
    pub(super) fn statement(&self) -> String {
        let Self { baseline, candidate, workload, .. } = self;
        let Some(Figures { median_x, geomean_x, low, high, n, best, worst }) = &self.figures else {
            let (metric, reason) = (self.metric.definition().title, self.reason().unwrap_or_default());
            let scope = join([workload, &self.conditions.model], ", ");
            return format!("No claim about the {metric} of {candidate} against {baseline} ({scope}): {reason}.");
        };
        let [median, geomean, best_x, worst_x] = [*median_x, *geomean_x, best.x, worst.x].map(number::ratio);
        let (finding, interval) = (self.finding(), number::interval(*low, *high));
        if *n == 1 {
            let case = &best.title;
            return format!("{finding}: {median} the speed (95% interval {interval}) on one case, {case}.");
        }
        format!(
            "{finding}: {median} the speed at the median of {n} cases of the {workload} workload, geomean {geomean} \
             (95% interval {interval}); best {best_x} ({}), worst {worst_x} ({}).",
            best.title, worst.title
        )
    }

    /// The sentences that must go with the statement.
    pub(super) fn qualifications(&self) -> String {
        let mut parts = vec![self.omissions()];
        if self.figures.is_some() {
            let Conditions { model, machine, baseline_version, candidate_version, date } = &self.conditions;
            let versions = join(distinct([candidate_version, baseline_version]), " against ");
            parts.extend(
                self.identical.map(|Count { count, of }| format!("Outputs were identical in {count} of {of}.")),
            );
            parts.push(format!("Conditions: {}.", join([model, machine, &versions, date], "; ")));
        }
        join(parts.iter().chain(&self.warnings), " ")
    }
}

fn count(outcomes: impl Iterator<Item = Option<bool>>) -> Option<Count> {
    let outcomes: Vec<bool> = outcomes.flatten().collect();
    (!outcomes.is_empty()).then(|| Count { count: outcomes.iter().filter(|&&yes| yes).count(), of: outcomes.len() })
}
