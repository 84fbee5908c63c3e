//! A race: the arms by their wait, who drops out, and what to pick.

mod entrant;
mod findings;
mod picks;

use itertools::Itertools;

pub use entrant::{Entrant, Fault};
use picks::Standing;

use super::winner::is_clear_loss_among;
use super::{Layout, Results, short};
use crate::lists::{distinct, group_by, join};
use crate::model::{ArmSummary, Metric};
use crate::text::count;

/// An arm drops out if, in every round so far, it took this many times as long as any other arm, or `BEHIND` times as
/// long as one with the same weights.
pub const FAR_BEHIND: f64 = 4.0;
const BEHIND: f64 = 1.25;
/// Nobody should give up quality for a lead that is smaller than this share of the wait, and that may be noise.
const SAME_WAIT: f64 = 0.03;
/// Drafting takes memory, so it is picked only if it clearly helps, or seems to by this factor.
const WORTH_DRAFTING: f64 = 1.05;

pub struct Race<'a> {
    pub workload: &'a str,
    /// What the wait is for: `a reply`, or `a conversation`.
    pub awaited: &'static str,
    /// The quickest first, and last those that cannot be picked.
    pub entrants: Vec<Entrant<'a>>,
    pub picks: Vec<Pick>,
}

pub struct Pick {
    /// `quickest`, or `joint quickest` if another arm has a shorter wait; `most faithful`; `smallest`.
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

        let sound = || entrants.iter().enumerate().filter(|(_, entrant)| entrant.fault.is_none());
        let standing = |(place, entrant): (usize, &Entrant)| Standing {
            place,
            is_level: wait(entrant) <= wait(&entrants[0]) * (1.0 + SAME_WAIT) && !entrants[0].is_ahead_of(entrant),
            kl: entrant.kl(),
            memory_mib: entrant.memory_mib,
        };
        let simpler = |place: usize| {
            let plain = self.summary.race.as_ref()?.twins.get(&entrants[place].arm.name)?;
            let (twin, theirs) = sound().find(|(_, entrant)| entrant.arm.name == *plain)?;
            let helps = entrants[place].is_ahead_of(theirs) || wait(theirs) > WORTH_DRAFTING * wait(&entrants[place]);
            (!helps).then_some(twin)
        };
        let places = picks::titles(&sound().map(standing).collect_vec()).into_iter();
        let places = places.map(|(title, place)| (title, simpler(place).unwrap_or(place)));
        let places =
            places.map(|pick| if matches!(pick, ("quickest", 1..)) { ("joint quickest", pick.1) } else { pick });
        let by_place = group_by(places, |pick| pick.1);
        let picks =
            by_place.into_iter().map(|(place, all)| Pick { place, titles: all.iter().map(|it| it.0).collect() });
        Race { workload, awaited, picks: picks.collect(), entrants }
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
                let leads_always = leads.len() == round as usize && leads.iter().all(|lead| *lead > factor.ln());
                theirs.fault.is_none() && leads_always && !ours.was_sooner_than(theirs)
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
    #[cfg(feature = "engine")]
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
        let gain = entrant.gains.over(&winner.gains).estimate();
        gain.is_some_and(|gain| is_clear_loss_among(gain, pairs)) && !entrant.was_sooner_than(winner)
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
        Some(format!("Loss is the KL divergence from {}, on the same {text} for all.", short(&loss.reference)))
    }
}
