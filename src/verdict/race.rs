//! A race: the arms by their wait, who drops out, and what to pick.

use itertools::Itertools;

use super::winner::is_clear_loss_among;
use super::{Conclusion, Layout, Results, Verdict, is_clear_loss, number};
use crate::analysis::{Gains, stats};
use crate::lists::{distinct, first_few, group_by, join};
use crate::model::{ArmSummary, Cell, FidelityVerdict, Metric};
use crate::text::count;

/// An arm drops out if, in every round so far, it took this many times as long as any other arm, or `BEHIND` times as
/// long as one with the same weights.
pub const FAR_BEHIND: f64 = 4.0;
const BEHIND: f64 = 1.25;
/// Two readings of 16-bit weights differ by about this divergence, and two starts of an engine by this share of memory.
const SAME_KL: f64 = 0.0002;
const SAME_MEMORY: f64 = 0.03;
/// Drafting takes memory, so it is picked only if it clearly helps, or seems to by this factor.
const WORTH_DRAFTING: f64 = 1.05;
/// Even a coarse quantisation makes its model's own choice more often than this.
const SAME_MODEL_AGREEMENT: f64 = 0.3;

/// Why an arm cannot be picked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    WorkUndone,
    DegradedText,
    NoFigure,
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::WorkUndone => "work undone",
            Self::DegradedText => "degraded text",
            Self::NoFigure => "no figure",
        }
    }
}

pub struct Race<'a> {
    pub workload: &'a str,
    /// What the wait is for: `a reply`, or `a conversation`.
    pub awaited: &'static str,
    /// The quickest first, and last those that cannot be picked.
    pub entrants: Vec<Entrant<'a>>,
    pub picks: Vec<Pick>,
}

pub struct Entrant<'a> {
    pub arm: &'a ArmSummary,
    /// On the wait. Null for the baseline.
    pub lead: Option<Conclusion<'a>>,
    /// The baseline's typical time for a reply over this arm's ratio, so that all arms' are of the same work. Null with a
    /// fault.
    pub wait_s: Option<f64>,
    pub memory_mib: Option<f64>,
    pub fault: Option<Fault>,
    /// Over the baseline, on the wait.
    gains: Gains,
}

pub struct Pick {
    /// `quickest`, `most faithful`, `smallest`.
    pub titles: Vec<&'static str>,
    /// Its place among the entrants.
    pub place: usize,
}

impl<'a> Results<'a> {
    /// One for each workload.
    pub fn races(&self) -> Vec<Race<'a>> {
        let workloads = distinct(self.summary.cells.iter().map(|cell| cell.workload.as_str()));
        workloads.into_iter().map(|workload| self.race(workload)).collect()
    }

    /// The one that leads every report of the run. Null unless the run is a race, and has a winner.
    pub fn won_race(&self) -> Option<Race<'a>> {
        let workload = self.summary.race.as_ref().and(self.summary.cells.first())?.workload.as_str();
        Some(self.race(workload)).filter(|race| race.winner().is_some())
    }

    fn race(&self, workload: &'a str) -> Race<'a> {
        let (metric, awaited) = match self.layout(workload) {
            Layout::Conversation => (Metric::Conversation, "a conversation"),
            _ => (Metric::E2e, "a reply"),
        };
        let mut entrants = self.summary.arms.iter().map(|arm| self.entrant(workload, arm, metric)).collect_vec();
        let wait = |entrant: &Entrant| entrant.wait_s.unwrap_or(f64::INFINITY);
        entrants.sort_by(|a, b| wait(a).total_cmp(&wait(b)));

        // The entrants are in order, so of those that are as good as the best, the first is the quickest.
        let sound = || entrants.iter().enumerate().filter(|(_, entrant)| entrant.fault.is_none());
        let best = |among: Vec<usize>, figure: fn(&Entrant) -> Option<f64>, as_good: fn(f64) -> f64| {
            let figures = among.iter().filter_map(|&place| figure(&entrants[place])).collect_vec();
            let bound = as_good(stats::min(&figures).filter(|_| figures.len() > 1)?);
            Some(
                among.into_iter().filter(|&place| figure(&entrants[place]).is_some_and(|it| it <= bound)).collect_vec(),
            )
        };
        let all = sound().map(|(place, _)| place).collect_vec();
        let most_faithful = |among| best(among, |entrant| entrant.kl(), |least| least + SAME_KL);
        let smallest = best(all.clone(), |entrant| entrant.memory_mib, |least| least * (1.0 + SAME_MEMORY));
        let places = [
            ("quickest", Some(all.clone())),
            ("most faithful", most_faithful(all)),
            ("smallest", smallest.clone().and_then(most_faithful).or(smallest)),
        ];
        let simpler = |place: usize| {
            let plain = self.summary.race.as_ref()?.twins.get(&entrants[place].arm.name)?;
            let (twin, theirs) = sound().find(|(_, entrant)| entrant.arm.name == *plain)?;
            let helps = entrants[place].is_ahead_of(theirs) || wait(theirs) > WORTH_DRAFTING * wait(&entrants[place]);
            (!helps).then_some(twin)
        };
        let places = places.into_iter().filter_map(|(title, best)| Some((title, *best?.first()?)));
        let places = places.map(|(title, place)| (title, simpler(place).unwrap_or(place)));
        let by_place = group_by(places, |pick| pick.1);
        let picks =
            by_place.into_iter().map(|(place, all)| Pick { place, titles: all.iter().map(|it| it.0).collect() });
        Race { workload, awaited, picks: picks.collect(), entrants }
    }

    fn entrant(&self, workload: &str, arm: &'a ArmSummary, wait: Metric) -> Entrant<'a> {
        let lead = self.summary.comparison(workload, &arm.name).map(|it| self.conclusion(it, wait));
        let of_baseline =
            |metric| self.typical(workload, lead.as_ref().map_or(&arm.name, |it| &it.comparison.baseline), metric);
        let (mut wait_s, mut gains) = (of_baseline(wait), Gains::default());
        let fault = if let Some(Conclusion { comparison, verdict, .. }) = &lead {
            let x = |metric| comparison.ratios[metric].geomean;
            // Replies of other lengths have no end-to-end ratio. Their first token and their rate still have one.
            let in_parts = |whole: f64| {
                let first = of_baseline(Metric::Ttft).filter(|_| wait == Metric::E2e)?;
                Some(first / x(Metric::Ttft)? + (whole - first).max(0.0) / x(Metric::Decode)?)
            };
            gains = Gains::of(&self.pairs(comparison), wait);
            self.waits([*comparison]).add_to(&mut gains.by_round);
            wait_s = wait_s.and_then(|whole| gains.mean().map(|gain| whole / gain.exp()).or_else(|| in_parts(whole)));
            match self.text_verdict(comparison) {
                _ if *verdict == Verdict::Incomplete => Some(Fault::WorkUndone),
                Some(text) if text.forbids_a_win => Some(Fault::DegradedText),
                Some(text) if text.is_the_same() && self.is_a_degraded_baseline(&comparison.baseline) => {
                    Some(Fault::DegradedText)
                }
                _ => None,
            }
        } else {
            gains.by_round.extend((1..=self.summary.run.rounds).map(|round| (round, 0.0)));
            let has_failed = self.cells_of(workload, &arm.name).any(|cell| 2 * cell.failed > cell.requests);
            let is_degraded = self.is_a_degraded_baseline(&arm.name);
            is_degraded.then_some(Fault::DegradedText).or(has_failed.then_some(Fault::WorkUndone))
        };
        let fault = fault.or(wait_s.is_none().then_some(Fault::NoFigure));
        let memory_mib =
            stats::max(&self.cells_of(workload, &arm.name).filter_map(|it| it.figures.peak_memory_mib).collect_vec());
        Entrant { arm, lead, wait_s: wait_s.filter(|_| fault.is_none()), memory_mib, fault, gains }
    }

    fn is_a_degraded_baseline(&self, arm: &str) -> bool {
        let mut judged = self.summary.comparisons.iter().filter(|it| it.baseline == arm);
        judged.any(|it| self.text_verdict(it).is_some_and(|text| text.forbids_a_loss))
    }

    fn cells_of(&self, workload: &str, arm: &str) -> impl Iterator<Item = &'a Cell> {
        self.summary.cells.iter().filter(move |cell| cell.workload == workload && cell.arm == arm)
    }

    /// The geomean over the cases that the arm has a figure of.
    pub fn typical(&self, workload: &str, arm: &str, metric: Metric) -> Option<f64> {
        stats::geomean(&self.cells_of(workload, arm).filter_map(|cell| metric.of(&cell.figures)).collect_vec())
    }

    /// The arms that have clearly lost on every workload after `round`, each with one that beats it. Every ratio needs the
    /// baseline, so that stays.
    pub fn losers(&self, round: u32) -> Vec<(&'a str, &'a str)> {
        let races = self.races();
        let rival = |race: &Race<'a>, arm: &ArmSummary| {
            let ours = race.entrants.iter().find(|it| it.arm.name == arm.name && it.lead.is_some())?;
            let beats = |theirs: &&Entrant| {
                let factor = if round > 1 && theirs.has_weights_of(ours) { BEHIND } else { FAR_BEHIND };
                let leads = theirs.gains.over(&ours.gains).values();
                theirs.fault.is_none() && leads.len() == round as usize && leads.iter().all(|lead| *lead > factor.ln())
            };
            Some(race.entrants.iter().find(beats)?.arm.name.as_str())
        };
        // Another program can spoil one round, so a second measurement must agree.
        let has_two =
            |arm: &ArmSummary| round > 1 || self.summary.race.iter().any(|it| it.slow_starters.contains(&arm.name));
        let running = self.summary.arms.iter().filter(|arm| arm.identity.dropped_after.is_none() && has_two(arm));
        let lost = |arm: &'a ArmSummary| {
            let rivals: Vec<&str> = races.iter().map(|race| rival(race, arm)).collect::<Option<_>>()?;
            Some((arm.name.as_str(), *rivals.first()?))
        };
        running.filter_map(lost).collect()
    }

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
            _ => format!("Joint quickest here: {name}"),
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

impl<'a> Race<'a> {
    pub fn winner(&self) -> Option<&Entrant<'a>> {
        self.picks.first().map(|pick| &self.entrants[pick.place])
    }

    /// Whether the rounds tell the winner from every other arm.
    pub fn is_clearly_won(&self) -> bool {
        self.level_with_the_winner().next().is_none()
    }

    /// How well the baseline serves, for choosing among several: whether it is sound, and how many arms can be picked.
    pub fn soundness(&self) -> (bool, usize) {
        let sound = || self.entrants.iter().filter(|it| it.fault.is_none());
        (sound().any(|it| it.lead.is_none()), sound().count())
    }

    /// An arm that dropped out has lost, although it may have too few rounds for an interval.
    fn rivals(&self) -> impl Iterator<Item = &Entrant<'a>> {
        let running = self.entrants.iter().filter(|it| it.fault.is_none() && it.arm.identity.dropped_after.is_none());
        running.filter(|it| self.winner().is_some_and(|winner| winner.arm.name != it.arm.name))
    }

    fn level_with_the_winner(&self) -> impl Iterator<Item = &Entrant<'a>> {
        self.rivals().filter(|it| !self.is_behind(it))
    }

    /// Noise seldom puts one arm ahead of all. It often parts some pair, so a lead over only some is held to all pairs.
    fn is_behind(&self, entrant: &Entrant<'a>) -> bool {
        let Some(winner) = self.winner() else { return false };
        let rivals = self.rivals().count();
        let pairs = if self.rivals().all(|it| winner.is_ahead_of(it)) { 1 } else { rivals * (rivals + 1) / 2 };
        entrant.gains.over(&winner.gains).estimate().is_some_and(|gain| is_clear_loss_among(gain, pairs))
    }

    fn entrant(&self, name: &str) -> Option<&Entrant<'a>> {
        self.entrants.iter().find(|entrant| entrant.arm.name == name)
    }

    /// The titles that the entrant at `place` has won.
    pub fn titles(&self, place: usize) -> String {
        join(self.picks.iter().filter(|pick| pick.place == place).flat_map(|pick| &pick.titles), ", ")
    }

    /// What the losses are against, if any was measured.
    pub fn basis_of_loss(&self) -> Option<String> {
        let loss = self.entrants.iter().find_map(|entrant| entrant.arm.loss.as_ref())?;
        let text = count(loss.tokens as usize, "token");
        Some(format!("Loss is the KL divergence from {}, on the same {text} for all.", super::short(&loss.reference)))
    }
}

impl Entrant<'_> {
    pub fn kl(&self) -> Option<f64> {
        Some(self.arm.loss.as_ref()?.kl)
    }

    pub fn loss(&self) -> String {
        if self.arm.loss.as_ref().is_some_and(|loss| loss.is_reference) {
            "0".to_owned()
        } else {
            number::divergence(self.kl())
        }
    }

    pub fn agreement(&self) -> String {
        self.arm
            .loss
            .as_ref()
            .map_or(number::MISSING.to_owned(), |loss| format!("{:.1}%", (loss.agreement * 1e3).floor() / 10.0))
    }

    /// What tells one set of weights from another: the hash of a file, or else their name.
    pub fn weights_key(&self) -> &str {
        let server = &self.arm.identity.server;
        server.model_sha256.as_ref().or(server.weights.as_ref()).unwrap_or(&self.arm.name)
    }

    fn is_ahead_of(&self, other: &Self) -> bool {
        other.gains.over(&self.gains).estimate().is_some_and(is_clear_loss)
    }

    fn has_weights_of(&self, other: &Self) -> bool {
        self.weights_key() == other.weights_key()
    }
}
