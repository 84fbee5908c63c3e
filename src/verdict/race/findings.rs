//! What a race shows, in words.

use itertools::Itertools;

use super::{Entrant, Fault, Race};
use crate::lists::{first_few, group_by, join};
use crate::model::{FidelityVerdict, Metric};
use crate::text::count;
use crate::verdict::{Results, number};

/// Even a coarse quantisation makes its model's own choice more often than this.
const SAME_MODEL_AGREEMENT: f64 = 0.3;

impl Results<'_> {
    /// In a word or two, for a column.
    pub fn text_of(&self, entrant: &Entrant) -> &'static str {
        let text = entrant.lead.as_ref().and_then(|lead| self.text_verdict(lead.comparison));
        match (entrant.fault, text.map(|text| text.fidelity.verdict)) {
            (Some(fault), _) => fault.name(),
            (None, None) => "baseline",
            (None, Some(FidelityVerdict::Faithful)) => "same",
            (None, Some(FidelityVerdict::Degraded)) => "as its weights",
            (None, Some(FidelityVerdict::Inconclusive)) => "inconclusive",
            (None, Some(FidelityVerdict::Unchecked)) => "unchecked",
        }
    }

    /// What may be said of the winner's lead: whom it is level with, and how far it is ahead of the best of the others.
    pub fn margin(&self, race: &Race) -> String {
        let Some(winner) = race.winner() else { return String::new() };
        let level = race.level_with_the_winner().map(|it| self.name(&it.arm.name)).collect_vec();
        let ahead = race.entrants.iter().filter(|it| it.fault.is_none() && race.is_behind(it)).find_map(|rival| {
            let gain = winner.gains.over(&rival.gains).estimate()?;
            let ([low, high], ratio) = (gain.interval()?, number::ratio(gain.mean.exp()));
            let (rival, interval) = (self.name(&rival.arm.name), number::interval(Some(low), Some(high)));
            Some(format!("It is {ratio} as quick as {rival} (95% interval {interval})."))
        });
        let level = (!level.is_empty()).then(|| format!("These rounds do not tell it from {}.", first_few(&level, 3)));
        join([ahead, level].into_iter().flatten(), " ")
    }

    /// What no output may show a pick without.
    pub fn doubts(&self, race: &Race, pick: &Entrant) -> Vec<String> {
        let mut doubts = Vec::from_iter(pick.lead.iter().flat_map(|lead| lead.shortfalls.clone()));
        let text = pick.lead.as_ref().and_then(|lead| self.text_verdict(lead.comparison));
        if text.is_some_and(|text| !text.is_degraded() && text.fidelity.verdict != FidelityVerdict::Faithful) {
            doubts.push("its text is not shown to be right".to_owned());
        }
        if pick.arm.loss.as_ref().is_some_and(|loss| loss.agreement < SAME_MODEL_AGREEMENT) {
            doubts.push(format!("its weights seem to be another model's (same choice {})", pick.agreement()));
        }
        let failed: u32 = self.cells_of(race.workload, &pick.arm.name).map(|cell| cell.failed).sum();
        if pick.lead.is_none() && failed > 0 {
            doubts.push(format!("it failed {}", count(failed as usize, "request")));
        }
        let sooner = race.entrants.iter().filter(|it| it.wait_s > pick.wait_s && it.was_sooner_than(pick));
        let sooner = sooner.map(|it| self.name(&it.arm.name)).collect_vec();
        if !sooner.is_empty() {
            doubts.push(format!("{} wrote less, and finished sooner by the clock", first_few(&sooner, 3)));
        }
        let unmeasured = race.entrants.iter().filter(|it| it.fault == Some(Fault::NoFigure));
        let unmeasured = unmeasured.map(|it| self.name(&it.arm.name)).collect_vec();
        if !unmeasured.is_empty() {
            doubts.push(format!("{} could not be compared", first_few(&unmeasured, 3)));
        }
        if !self.summary.beyond_budget.is_empty() {
            doubts.push(format!("{} did not fit the time", count(self.summary.beyond_budget.len(), "longer case")));
        }
        doubts
    }

    /// The winner in a few words, which claim no more than the rounds show.
    pub fn winner_in_words(&self, race: &Race) -> Option<String> {
        let (name, level) = (self.name(&race.winner()?.arm.name), race.level_with_the_winner().count());
        Some(match level {
            0 => format!("Quickest here: {name}"),
            _ if level + 1 == race.entrants.len() => format!("No clear winner: {name} leads"),
            _ => format!("Joint quickest here: {name} and {}", count(level, "other")),
        })
    }

    /// Each drafting arm against itself without drafting, in groups of one finding.
    pub fn drafting(&self, race: &Race) -> Vec<String> {
        let findings = self.summary.arms.iter().filter_map(|arm| {
            let plain = self.summary.race.as_ref()?.twins.get(&arm.name)?;
            let (ours, theirs) = (race.entrant(&arm.name)?, race.entrant(plain)?);
            let finding = match (ours.fault.or(theirs.fault), ours.is_ahead_of(theirs), theirs.is_ahead_of(ours)) {
                (Some(_), ..) => return None,
                (_, true, _) => "helps",
                (_, _, true) => "hurts",
                _ => "makes no clear difference to",
            };
            Some((finding, format!("{} ({})", self.name(plain), number::ratio(theirs.wait_s? / ours.wait_s?))))
        });
        let sentence = |(finding, arms): (&str, Vec<(_, String)>)| {
            format!("Drafting {finding} {}.", join(arms.iter().map(|(_, arm)| arm), ", "))
        };
        group_by(findings, |it| it.0).into_iter().map(sentence).collect()
    }

    /// How near the quickest arm comes to the memory's limit. A drafter gets several tokens from one reading of the
    /// weights, so the arm's twin stands for it.
    pub fn bandwidth(&self, race: &Race) -> Option<String> {
        let (facts, winner) = (self.summary.race.as_ref()?, race.winner()?.arm);
        let plain =
            self.arm(facts.twins.get(&winner.name).unwrap_or(&winner.name)).filter(|arm| arm.drafting.is_none())?;
        let is_single =
            self.cells_of(race.workload, &plain.name).all(|cell| cell.concurrency == 1 && cell.rate.is_none());
        let rate = self.typical(race.workload, &plain.name, Metric::Decode).filter(|_| is_single)?;
        let (reads, limit) = (rate * *facts.bytes_a_token.get(&plain.name)? as f64 / 1e9, facts.read_gb_s?);
        // A Mac's GPU reads the same memory as its CPU, but can be faster at it. A graphics card has its own.
        let remark = match self.backend(&plain.name)? {
            "CPU" => "",
            "Metal" => " The GPU's own limit may be higher.",
            _ => return None,
        };
        Some(format!(
            "{} reads its weights at {} GB/s, {} of the {} GB/s that this machine's CPU cores read from memory.{remark}",
            self.name(&plain.name),
            number::rate(reads),
            number::percent(reads / limit),
            number::rate(limit)
        ))
    }
}
