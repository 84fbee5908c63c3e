//! The verdict on one metric of one comparison, with the cases that it rests on and what speaks against it.

use serde::Serialize;

use super::caveats::TradeOff;
use super::number::{self, round_down, round_up};
use super::winner::is_cut_short;
use super::{Results, Verdict, as_sentence, useful_interval};
use crate::analysis::{Pair, stats};
use crate::lists::{group_by, join};
use crate::model::{Cell, Comparison, Flag, Metric, Ratios, Row};
use crate::text::count;

pub struct Conclusion<'a> {
    pub comparison: &'a Comparison,
    pub metric: Metric,
    pub verdict: Verdict,
    /// Over the cases that count. Null if none does.
    pub figures: Option<Figures>,
    pub counted: Vec<Pair<'a>>,
    pub left_out: Vec<LeftOut<'a>>,
    pub trade_offs: Vec<TradeOff>,
    /// The cases and the other workloads on which the other arm clearly wins, as clauses.
    pub exceptions: Vec<String>,
    /// The work that was not done or not counted, as clauses.
    pub shortfalls: Vec<String>,
    /// What readers call the two arms.
    pub baseline: String,
    pub candidate: String,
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
pub struct LeftOut<'a> {
    pub case: &'a str,
    pub reason: &'static str,
    #[serde(skip)]
    pub pair: Pair<'a>,
    /// The flag that took the ratio away.
    #[serde(skip)]
    pub flag: Option<Flag>,
    /// It failed, was skipped or was cut short, which the shortfalls tell.
    #[serde(skip)]
    pub is_undone: bool,
}

impl<'a> Results<'a> {
    /// One for each metric of the comparison, the lead first.
    pub fn conclusions(&self, comparison: &'a Comparison) -> impl Iterator<Item = Conclusion<'a>> {
        self.metrics(comparison).into_iter().map(move |metric| self.conclusion(comparison, metric))
    }

    pub fn lead(&self, comparison: &'a Comparison) -> Conclusion<'a> {
        self.conclusion(comparison, self.metrics(comparison)[0])
    }

    /// Every conclusion. The first is the headline.
    pub fn all_conclusions(&self) -> impl Iterator<Item = Conclusion<'a>> {
        self.comparisons().into_iter().flat_map(|comparison| self.conclusions(comparison))
    }

    pub fn conclusion(&self, comparison: &'a Comparison, metric: Metric) -> Conclusion<'a> {
        let due = self.pairs(comparison).into_iter().filter(|pair| metric.applies_to(pair.baseline));
        let (counted, others): (Vec<Pair>, Vec<Pair>) = due.partition(|pair| pair.row.ratios[metric].is_some());
        let verdict = self.verdict(comparison, metric);
        Conclusion {
            comparison,
            metric,
            verdict,
            figures: Figures::of(comparison.ratios[metric], &counted, metric),
            exceptions: self.exceptions(comparison, metric, verdict, &counted),
            counted,
            left_out: others.into_iter().map(|pair| self.left_out(pair, metric)).collect(),
            trade_offs: self.trade_offs(comparison, metric, verdict),
            shortfalls: self.shortfalls(comparison),
            baseline: self.name(&comparison.baseline),
            candidate: self.name(&comparison.candidate),
        }
    }

    /// The interval of one case's ratio, if it is worth showing.
    pub fn case_interval(&self, comparison: &Comparison, row: &Row, metric: Metric) -> Option<[f64; 2]> {
        let [baseline, candidate] = self.sides(comparison, row);
        let ratios = Ratios::over(&[Pair { row, baseline: baseline?, candidate: candidate? }], metric);
        useful_interval(ratios.low, ratios.high)
    }

    fn left_out(&self, pair: Pair<'a>, metric: Metric) -> LeftOut<'a> {
        let any = |test: &dyn Fn(&Cell) -> bool| test(pair.baseline) || test(pair.candidate);
        let has_figures = !any(&|cell| cell.level(metric).is_none());
        // A flag of the two arms together is a nearer cause than one of a single cell.
        let obstacles = pair.row.flags.iter().copied().filter(|flag| flag.obstructs(metric));
        let obstacle = obstacles.min_by_key(|&flag| (flag < Flag::EmptyReply, flag));
        let may_draft = any(&|cell| self.summary.may_draft(&cell.arm));
        let looped = has_figures && may_draft && pair.row.flags.contains(&Flag::Looped) && !is_cut_short(&pair);
        let flag = if looped { Some(Flag::Looped) } else { obstacle };
        let (reason, is_undone) = if any(&|cell| cell.skipped.is_some()) {
            ("skipped", true)
        } else if any(&|cell| cell.failed > 0 && 2 * cell.failed >= cell.requests) {
            ("the requests failed", true)
        } else if let Some(reason) = flag.and_then(Flag::obstacle) {
            (reason, is_cut_short(&pair))
        } else if any(&|cell| metric.of(&cell.figures).is_none()) {
            ("an arm has no figure", false)
        } else {
            ("the arms have too few rounds in common", false)
        };
        LeftOut { case: &pair.row.case, reason, pair, flag, is_undone }
    }
}

impl Figures {
    fn of(ratios: Ratios, counted: &[Pair], metric: Metric) -> Option<Self> {
        let interval = useful_interval(ratios.low, ratios.high);
        let extreme = |ratio: f64| {
            let pair = counted.iter().find(|pair| pair.row.ratios[metric] == Some(ratio))?;
            let title = match (metric, &pair.candidate.conversation, pair.candidate.turns) {
                (Metric::Conversation, Some(name), Some(turns)) => {
                    format!("conversation {}, of {}", super::short(name), count(turns as usize, "turn"))
                }
                _ => super::case_title(pair.candidate),
            };
            Some(Extreme { case: pair.row.case.clone(), title, x: round_down(ratio) })
        };
        Some(Self {
            median_x: round_down(ratios.median?),
            geomean_x: round_down(ratios.geomean?),
            low: interval.map(|[low, _]| round_down(low)),
            high: interval.map(|[_, high]| round_up(high)),
            n: ratios.n,
            best: extreme(ratios.max?)?,
            worst: extreme(ratios.min?)?,
        })
    }
}

impl Conclusion<'_> {
    /// The figures, unless they are of unlike work.
    pub fn shown_figures(&self) -> Option<&Figures> {
        if self.verdict.is_of_same_work() { self.figures.as_ref() } else { None }
    }

    /// The geomean of each arm's own figure over the cases that count: the baseline's, then the candidate's.
    pub fn typical_figures(&self) -> Option<[f64; 2]> {
        let [baseline, candidate] = [0, 1].map(|side| {
            let figure = |pair: &Pair| self.metric.of(&[pair.baseline, pair.candidate][side].figures);
            stats::geomean(&self.counted.iter().map(figure).collect::<Option<Vec<f64>>>()?)
        });
        Some([baseline?, candidate?])
    }

    /// Whether the median case lies on the winner's side too.
    pub fn holds_at_the_median(&self) -> bool {
        let median = self.comparison.ratios[self.metric].median.unwrap_or(1.0);
        round_down(if self.verdict == Verdict::Slower { 1.0 / median } else { median }) > 1.0
    }

    /// `1.57×`.
    pub fn geomean(&self) -> String {
        number::ratio(self.figures.as_ref().map(|figures| figures.geomean_x))
    }

    /// The geomean's: `1.41–1.73×`.
    pub fn interval(&self) -> String {
        let figures = self.figures.as_ref();
        number::interval(figures.and_then(|it| it.low), figures.and_then(|it| it.high))
    }

    /// What no output may show this verdict without: its trade-offs, its exceptions, and the work that was not done.
    pub fn reservations(&self) -> Vec<String> {
        self.reservations_with(TradeOff::clause)
    }

    pub fn reservations_in_short(&self) -> Vec<String> {
        self.reservations_with(TradeOff::in_short)
    }

    fn reservations_with(&self, words: fn(TradeOff) -> String) -> Vec<String> {
        let trade_offs = self.trade_offs.iter().copied().map(words);
        trade_offs.chain(self.exceptions.clone()).chain(self.shortfalls.clone()).collect()
    }

    /// The reservations and the omissions, as sentences.
    pub fn notes(&self) -> String {
        join([as_sentence(self.reservations()), self.omissions()], " ")
    }

    /// `Left out: 2 cases (a reply looped).`, or nothing.
    pub fn omissions(&self) -> String {
        let reasons = group_by(&self.left_out, |one| one.reason).into_iter();
        let reasons = join(
            reasons.map(|(reason, cases)| format!("{} ({reason})", count(cases.len(), self.metric.subject()))),
            ", ",
        );
        if reasons.is_empty() { reasons } else { format!("Left out: {reasons}.") }
    }
}
