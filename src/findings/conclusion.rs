//! The verdict on one metric of one comparison, and the cases that it rests on.

use itertools::Itertools;
use serde::Serialize;

use super::Results;
use super::number::{self, round_down};
use crate::analysis::{self, Pair, stats};
use crate::lists::{group_by, join};
use crate::model::{Cell, Comparison, Flag, Metric, Row};
use crate::text::count;

pub struct Conclusion<'a> {
    pub comparison: &'a Comparison,
    pub metric: Metric,
    pub verdict: Verdict,
    /// Over the cases that count. Null if none does.
    pub figures: Option<Figures>,
    pub counted: Vec<&'a Row>,
    pub left_out: Vec<LeftOut>,
    /// What readers call the two arms.
    pub baseline: String,
    pub candidate: String,
}

/// A winner, or why none is named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Faster,
    Slower,
    /// The candidate's text is wrong, so its speed is not that of the same work.
    Degraded,
    NoRatio,
    Imported,
    NoInterval,
    TooFewRounds,
    IncludesOne,
    RoundsDisagree,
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

impl<'a> Results<'a> {
    /// One for each metric of the comparison, the lead first.
    pub fn conclusions(&self, comparison: &'a Comparison) -> impl Iterator<Item = Conclusion<'a>> {
        self.metrics(comparison).into_iter().map(move |metric| self.conclusion(comparison, metric))
    }

    pub fn lead(&self, comparison: &'a Comparison) -> Conclusion<'a> {
        self.conclusion(comparison, self.metrics(comparison)[0])
    }

    /// The lead of each comparison, the best geomean first. Degraded text ranks last.
    pub fn ranking(&self, comparisons: &[&'a Comparison]) -> Vec<Conclusion<'a>> {
        let score = |lead: &Conclusion| match (&lead.figures, lead.verdict) {
            (_, Verdict::Degraded) => -1.0,
            (figures, _) => figures.as_ref().map_or(0.0, |figures| figures.geomean_x),
        };
        let leads = comparisons.iter().map(|comparison| self.lead(comparison));
        leads.sorted_by(|a, b| score(b).total_cmp(&score(a))).collect()
    }

    /// Every conclusion. The first is the headline.
    pub fn all_conclusions(&self) -> impl Iterator<Item = Conclusion<'a>> {
        self.comparisons().into_iter().flat_map(|comparison| self.conclusions(comparison))
    }

    pub fn conclusion(&self, comparison: &'a Comparison, metric: Metric) -> Conclusion<'a> {
        let drafts = self.summary.drafts(comparison);
        let (mut pairs, mut left_out) = (Vec::new(), Vec::new());
        for pair in self.pairs(comparison) {
            match self.exclusion(pair, metric, drafts) {
                Some(reason) => left_out.push(LeftOut { case: pair.row.case.clone(), reason }),
                None => pairs.push(pair),
            }
        }
        Conclusion {
            comparison,
            metric,
            verdict: self.verdict(comparison, metric, &pairs, analysis::ratios(&pairs, metric)),
            figures: self.figures(&pairs, metric),
            counted: pairs.iter().map(|pair| pair.row).collect(),
            left_out,
            baseline: self.name(&comparison.baseline),
            candidate: self.name(&comparison.candidate),
        }
    }

    /// The geomean of each arm's own figure over the cases that count: the baseline's, then the candidate's.
    pub fn typical_figures(&self, conclusion: &Conclusion) -> Option<[f64; 2]> {
        let [baseline, candidate] = [0, 1].map(|side| {
            let figure = |row: &&Row| conclusion.metric.of(&self.sides(conclusion.comparison, row)[side]?.figures);
            stats::geomean(&conclusion.counted.iter().map(figure).collect::<Option<Vec<f64>>>()?)
        });
        Some([baseline?, candidate?])
    }

    /// The interval of one case's ratio, if it is worth showing.
    pub fn case_interval(&self, comparison: &Comparison, row: &Row, metric: Metric) -> Option<[f64; 2]> {
        let [baseline, candidate] = self.sides(comparison, row);
        let ratios = analysis::ratios(&[Pair { row, baseline: baseline?, candidate: candidate? }], metric);
        super::useful_interval(ratios.low, ratios.high)
    }

    fn figures(&self, pairs: &[Pair], metric: Metric) -> Option<Figures> {
        let ratios = analysis::ratios(pairs, metric);
        let interval = super::useful_interval(ratios.low, ratios.high);
        let extreme = |ratio: f64| {
            let pair = pairs.iter().find(|pair| pair.row.ratio(metric) == Some(ratio))?;
            Some(Extreme {
                case: pair.row.case.clone(),
                title: super::case_title(pair.candidate),
                x: round_down(ratio),
            })
        };
        Some(Figures {
            median_x: round_down(ratios.median?),
            geomean_x: round_down(ratios.geomean?),
            low: interval.map(|[low, _]| round_down(low)),
            high: interval.map(|[_, high]| (high * 100.0 - 1e-9).ceil() / 100.0),
            n: ratios.n,
            best: extreme(ratios.max?)?,
            worst: extreme(ratios.min?)?,
        })
    }

    /// Why a case does not count.
    fn exclusion(&self, pair: Pair, metric: Metric, drafts: bool) -> Option<&'static str> {
        let flagged = |flag| pair.row.flags.contains(&flag);
        let any = |test: fn(&Cell) -> bool| test(pair.baseline) || test(pair.candidate);
        if pair.row.ratio(metric).is_some() {
            match metric {
                _ if drafts && flagged(Flag::Looped) => Some("a reply looped, which flatters drafting"),
                Metric::E2e | Metric::Total if flagged(Flag::UnequalWork) => Some("unequal work"),
                _ => None,
            }
        } else if any(|cell| cell.skipped.is_some()) {
            Some("skipped")
        } else if any(|cell| cell.failed > 0 && !cell.is_measured()) {
            Some("the requests failed")
        } else {
            // A flag of the pair is a nearer cause than one of a cell.
            let obstacles = pair.row.flags.iter().copied().filter(|flag| flag.obstructs(metric));
            let obstacle = obstacles.min_by_key(|&flag| (flag < Flag::EmptyReply, flag));
            obstacle.and_then(Flag::obstacle).or(Some("an arm has no figure"))
        }
    }
}

impl Verdict {
    pub fn names_a_winner(self) -> bool {
        matches!(self, Self::Faster | Self::Slower)
    }

    /// For a table's column, or a badge.
    pub fn label(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Degraded => "degraded",
            Self::NoRatio => "no claim",
            Self::Imported => "no claim: imported",
            Self::NoInterval => "no claim: no interval",
            Self::TooFewRounds => "too few rounds",
            Self::IncludesOne | Self::RoundsDisagree => "no clear winner",
        }
    }
}

impl Conclusion<'_> {
    /// The verdict in a few words, without figures: `ours decodes faster than base`.
    pub fn headline(&self) -> String {
        let Self { baseline, candidate, .. } = self;
        let (better, worse) = match self.metric {
            Metric::Decode => ("decodes faster", "decodes more slowly"),
            Metric::Ttft => ("gives its first token sooner", "gives its first token later"),
            Metric::Total => ("has a higher total rate", "has a lower total rate"),
            _ => ("finishes its replies sooner", "finishes its replies later"),
        };
        let metric = self.metric.definition().title;
        match self.verdict {
            Verdict::Faster if self.gains_at_the_median() => format!("{candidate} {better} than {baseline}"),
            Verdict::Faster => format!("{candidate} {better} than {baseline} on average, but not at the median"),
            Verdict::Slower => format!("{candidate} {worse} than {baseline}"),
            Verdict::Degraded => format!("{candidate} writes degraded text beside {baseline}"),
            Verdict::TooFewRounds => format!("Too few rounds to compare {candidate} with {baseline}"),
            Verdict::IncludesOne | Verdict::RoundsDisagree => {
                format!("No clear winner in {metric} between {candidate} and {baseline}")
            }
            Verdict::NoRatio | Verdict::Imported | Verdict::NoInterval => format!("{candidate} against {baseline}"),
        }
    }

    pub fn gains_at_the_median(&self) -> bool {
        self.figures.as_ref().is_some_and(|figures| figures.median_x > 1.0)
    }

    /// Why no winner is named, as the end of a sentence.
    pub fn reason(&self) -> Option<String> {
        let reason = match self.verdict {
            Verdict::Faster | Verdict::Slower => return None,
            Verdict::Degraded => "its text is degraded, so it did not do the same work",
            Verdict::NoRatio => "no case gives a ratio that can be counted",
            Verdict::Imported => "an imported file holds no rounds, so its figures have no interval",
            Verdict::NoInterval => "an interval needs two rounds or more in which both arms were measured",
            Verdict::TooFewRounds => "there were too few rounds to tell a difference from the noise",
            Verdict::RoundsDisagree => "the middle rounds favour one arm, and the mean of all rounds the other",
            Verdict::IncludesOne => return Some(format!("the 95% interval, {}, includes 1×", self.interval())),
        };
        Some(reason.to_owned())
    }

    /// The geomean's: `1.41–1.73×`.
    pub fn interval(&self) -> String {
        let figures = self.figures.as_ref();
        number::interval(figures.and_then(|it| it.low), figures.and_then(|it| it.high))
    }

    /// `Left out: 2 cases (a reply looped).`, or nothing.
    pub fn omissions(&self) -> String {
        let reasons = group_by(&self.left_out, |one| one.reason).into_iter();
        let reasons = join(reasons.map(|(reason, cases)| format!("{} ({reason})", count(cases.len(), "case"))), ", ");
        if reasons.is_empty() { reasons } else { format!("Left out: {reasons}.") }
    }
}
