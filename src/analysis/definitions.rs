//! The versions of the rules by which records become figures, and all that the earlier ones did differently.
//!
//! Only `bench verify` derives under earlier definitions. Without them, a correction would look like an edit.

use std::collections::BTreeMap;

use super::cell::Round;
use super::output::Parts;
use super::stats::{self, Estimate};
use super::token_gaps::TokenGaps;
use super::{Pair, rounds};
use crate::model::{Cell, Flag, Metric, Ratios, Record, Warning};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Definitions {
    First = 1,
    Second = 2,
    Third = 3,
}

/// The shape of `summary.json`. A new field does not change it.
pub const SCHEMA: u32 = 1;

impl Definitions {
    pub const ALL: &[Self] = &[Self::First, Self::Second, Self::Third];
    pub const TODAY: Self = Self::Third;

    /// A summary's `derivation_sha256`. The options that shape a summary (baselines, limits) are part of the plan.
    pub fn sha256(self) -> String {
        crate::hash::of_bytes(format!("bench summary schema {SCHEMA}, metric definitions {}", self as u32))
    }

    pub fn named(sha256: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|definitions| definitions.sha256() == sha256)
    }

    /// The first definitions believed every count, and held two arms' work against each other by their medians alone.
    /// They took a warm turn's count for the whole prompt's, and judged an answer that the cap had cut.
    pub(super) fn checks_counts(self) -> bool {
        self >= Self::Second
    }

    /// The first did not look at the text, nor at what an engine says of itself.
    pub(super) fn inspects(self) -> bool {
        self >= Self::Second
    }

    /// Before the third, a cell was the median of its own rounds, and a looped case had ratios.
    pub(super) fn pairs_rounds(self) -> bool {
        self >= Self::Third
    }

    /// Before the third, reasoning was known only by its field or by `<think>`, and two arms were not compared on it.
    pub(super) fn compares_reasoning(self) -> bool {
        self >= Self::Third
    }

    /// Before the third, only the candidate was judged, and it was `faithful` wherever no fault had been found.
    pub(super) fn vouches_only_for_what_was_read(self) -> bool {
        self >= Self::Third
    }

    /// Before the third, the first output was always taken for the first token.
    pub(super) fn doubts_first_output(self) -> bool {
        self >= Self::Third
    }

    /// `text` is that of the record's reply.
    pub(super) fn parts<'a>(self, text: &'a str, record: &Record) -> Parts<'a> {
        match self {
            Self::First => Parts::at_any_tag(text),
            Self::Second => Parts::at_think_tags(text, record),
            Self::Third => Parts::of(text, record),
        }
    }

    pub(super) fn comparable_output(self, record: &Record) -> String {
        if self.compares_reasoning() {
            record.comparable_output()
        } else {
            super::output::comparable_output(&record.reply)
        }
    }
}

/// Before the third definitions, a server's error was part of the warning's own sentence.
pub(super) fn quote_in_place(warning: &mut Warning) {
    if let Some(error) = warning.quote.take() {
        warning.words = match warning.words.ends_with("includes.") {
            true => format!("{} The first: {error}.", warning.words),
            false => format!("failed: {error}."),
        };
    }
}

/// A cell before the third definitions. Its token gaps were those of all rounds together, and its rounds held only the
/// flags of the first definitions.
pub(super) fn combine_by_medians(cell: &mut Cell, measured: Vec<Round>) {
    rounds::combine(cell, stats::median);
    let gaps: TokenGaps = measured.into_iter().map(|round| round.token_gaps).collect();
    (cell.figures.token_gap_p50_s, cell.figures.token_gap_p95_s) = gaps.percentiles_s().unzip();
    cell.rounds.iter_mut().for_each(|round| round.flags.retain(|&flag| flag <= Flag::ClientBehind));
}

/// A row's ratio before the third definitions: one flagged round took it away.
pub(super) fn ratio_of_medians([baseline, candidate]: [&Cell; 2], metric: Metric) -> Option<f64> {
    let figure = |cell: &Cell| metric.comparable(&cell.figures, &cell.flags);
    metric.ratio(figure(baseline), figure(candidate))
}

/// Ratios before the third definitions. The interval was centred on the medians' geomean, and took its width from the
/// rounds that every case had.
pub(super) fn ratios_of_medians(pairs: &[Pair], metric: Metric) -> Ratios {
    let (mut ratios, mut by_round) = (Vec::new(), BTreeMap::<u32, Vec<f64>>::new());
    for pair in pairs {
        let Some(ratio) = pair.row.ratios[metric] else { continue };
        ratios.push(ratio);
        for (baseline, candidate) in pair.baseline.beside(pair.candidate) {
            let ratio = metric.ratio(metric.of(&baseline.figures), metric.of(&candidate.figures));
            by_round.entry(baseline.round).or_default().extend(ratio.map(f64::ln));
        }
    }
    let whole = by_round.values().filter(|logs| logs.len() == ratios.len());
    let spread = Estimate::of(&whole.filter_map(|logs| stats::mean(logs)).collect::<Vec<_>>());
    let ratios = Ratios::of(&ratios);
    ratios.with(spread.zip(ratios.geomean).map(|(spread, geomean)| Estimate { mean: geomean.ln(), ..spread }))
}
