//! Racing settings, which are numbered from 0. All that are left run in the same rounds, and losers drop out.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{Gains, differs, estimate};
use crate::analysis::stats;
use crate::model::Metric;
use crate::verdict::is_clear_loss;

/// A setting is a clear loser if chance would put it this rarely so far behind the leader.
const LOSER_TAIL: f64 = 0.01;
/// The race ends once no other setting can well be better than the leader by more than this.
const NEGLIGIBLE_GAIN: f64 = 0.01;
/// The rounds of each of the first two heats. One disturbed round can leave a setting with no figure from so few.
pub const SHORT_HEAT: u32 = 2;
pub const FRESH_ROUNDS: u32 = 6;
/// A setting that seemed to finish sooner than the leader by this much joins the leader's fresh rounds.
const SUSPICIOUS_LEAD: f64 = 0.1;

/// One run of some settings. The first of them is its baseline.
pub struct Heat<'a> {
    pub name: String,
    pub settings: &'a [usize],
    pub rounds: u32,
    /// The baseline is the reference setting, so the others' text is to be judged.
    pub checks_text: bool,
    /// The rounds of the race before it. None for fresh rounds.
    pub after: Option<u32>,
}

pub type ByRound = BTreeMap<u32, f64>;

/// A setting's gains over the heat's baseline.
#[derive(Debug, Clone, Default)]
pub struct Figures {
    pub by_metric: BTreeMap<Metric, ByRound>,
    /// Those of the end-to-end time, on which the best must lose clearly to none. Empty if the race is not about speed.
    pub finish: ByRound,
}

/// The error is why the setting is rejected.
pub type Entry = Result<Figures, String>;

#[derive(Debug, Default)]
pub struct Race {
    /// The first setting that works. The others' text is held against its text.
    pub reference: usize,
    pub best: Option<usize>,
    pub rejected: BTreeMap<usize, String>,
    /// The settings that cannot win, each with one that clearly finishes sooner.
    pub outpaced: BTreeMap<usize, usize>,
    /// A setting that met the reference again after the race, with its gains. It is the best, or else a rival.
    pub fresh: Option<(usize, Gains)>,
    /// For each setting, by the round's number in the whole race.
    figures: Vec<Figures>,
}

/// `run` gives an entry for each setting of a heat. If it rejects the baseline, the others' figures are not read.
pub fn race(
    settings: usize,
    metric: Metric,
    max_rounds: u32,
    mut run: impl FnMut(Heat) -> Result<Vec<Entry>>,
) -> Result<Race> {
    let mut race = Race { figures: vec![Figures::default(); settings], ..Race::default() };
    let (mut alive, mut dropped): (Vec<usize>, Vec<usize>) = ((0..settings).collect(), Vec::new());
    let mut done = 0;
    for number in 1.. {
        if alive.is_empty() || done >= max_rounds || done > 0 && alive.len() == 1 {
            break;
        }
        let rounds = if done < 4 { SHORT_HEAT } else { 4 }.min(max_rounds - done);
        let entries = run(Heat {
            name: format!("heat-{number}"),
            settings: &alive,
            rounds,
            checks_text: done == 0,
            after: Some(done),
        })?;
        let has_baseline = entries[0].is_ok();
        let figures = race.accept(&alive, entries);
        alive.retain(|setting| figures.contains_key(setting));
        if !has_baseline {
            continue;
        }
        if done == 0 {
            race.reference = alive[0];
        }
        figures.into_iter().for_each(|(setting, figures)| race.figures[setting].append(figures, done));
        done += rounds;
        let lacks_figures =
            |setting: &mut usize| race.figures[*setting].by_metric.get(&metric).is_none_or(ByRound::is_empty);
        let mut unmeasured: Vec<usize> = alive.extract_if(.., lacks_figures).collect();
        if done > SHORT_HEAT || done >= max_rounds {
            race.rejected.extend(unmeasured.drain(..).map(|setting| (setting, lack_of(metric))));
        }
        race.mark_outpaced(&alive, done);
        let outpaced: Vec<usize> = alive.extract_if(.., |setting| race.outpaced.contains_key(setting)).collect();
        let kept = race.rank(&mut alive, metric, done);
        dropped.splice(..0, alive.split_off(kept));
        dropped.extend(outpaced);
        alive.extend(unmeasured);
    }
    alive.extend(dropped);
    race.confirm(&alive, metric, &mut run)?;
    Ok(race)
}

/// Why a setting with no figures is rejected.
pub fn lack_of(metric: Metric) -> String {
    format!("it has no {} that can be compared", metric.definition().title)
}

impl Figures {
    fn append(&mut self, more: Self, rounds_before: u32) {
        let numbered = |gains: ByRound| gains.into_iter().map(move |(round, gain)| (rounds_before + round, gain));
        for (metric, gains) in more.by_metric {
            self.by_metric.entry(metric).or_default().extend(numbered(gains));
        }
        self.finish.extend(numbered(more.finish));
    }
}

/// In the rounds that both have.
fn differences(ours: &ByRound, theirs: &ByRound) -> Vec<f64> {
    ours.iter().filter_map(|(round, gain)| Some(gain - theirs.get(round)?)).collect()
}

/// Each setting's mean gain, and how far apart chance puts two of them with probability `tail`. The noise is pooled.
fn scores(gains: &BTreeMap<usize, &ByRound>, rounds: u32, tail: f64) -> (BTreeMap<usize, f64>, f64) {
    let mut by_round: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
    for (&round, &gain) in gains.values().copied().flatten() {
        by_round.entry(round).or_default().push(gain);
    }
    // Taking off each round's mean removes the machine's drift, and the noise of that round's baseline.
    let (mut scores, mut squares) = (BTreeMap::new(), 0.0);
    for (&setting, own) in gains {
        let centred = own.iter().filter_map(|(round, gain)| Some(gain - stats::mean(&by_round[round])?));
        let centred: Vec<f64> = centred.collect();
        let Some(score) = stats::mean(&centred) else { continue };
        squares += centred.iter().map(|gain| (gain - score).powi(2)).sum::<f64>();
        scores.insert(setting, score);
    }
    let degrees_of_freedom = scores.len().saturating_sub(1) as f64 * f64::from(rounds - 1);
    let error_of_a_difference = (2.0 * squares / degrees_of_freedom / f64::from(rounds)).sqrt();
    (scores, stats::t_critical(tail, degrees_of_freedom).map_or(f64::INFINITY, |t| t * error_of_a_difference))
}

impl Race {
    /// The rounds in which a setting ran.
    pub fn rounds(&self, setting: usize) -> usize {
        self.figures[setting].by_metric.values().map(BTreeMap::len).max().unwrap_or(0)
    }

    /// A setting's mean gain over the reference. It is taken by way of the best, which the setting has met most often.
    pub fn gain(&self, setting: usize, metric: Metric) -> Option<f64> {
        let fresh = |setting| self.fresh.as_ref().filter(|fresh| fresh.0 == setting).map(|fresh| fresh.1.get(&metric));
        match fresh(setting) {
            Some(gains) => stats::mean(gains?),
            None if setting == self.reference => self.between(setting, setting, metric),
            None if Some(setting) == self.best => self.between(setting, self.reference, metric),
            None => Some(self.between(setting, self.best?, metric)? + self.gain(self.best?, metric)?),
        }
    }

    fn between(&self, setting: usize, other: usize, metric: Metric) -> Option<f64> {
        let [ours, theirs] = [setting, other].map(|at| self.figures[at].by_metric.get(&metric));
        stats::mean(&differences(ours?, theirs?))
    }

    /// Notes the rejections of a heat, and returns the other settings' figures.
    fn accept(&mut self, settings: &[usize], entries: Vec<Entry>) -> BTreeMap<usize, Figures> {
        let mut accepted = BTreeMap::new();
        for (&setting, entry) in settings.iter().zip(entries) {
            match entry {
                Ok(figures) => _ = accepted.insert(setting, figures),
                Err(reason) => _ = self.rejected.insert(setting, reason),
            }
        }
        self.outpaced.retain(|_, sooner| !self.rejected.contains_key(sooner));
        accepted
    }

    /// The soonest of many looks sooner than it is, so each rival gets a share of the chance.
    fn mark_outpaced(&mut self, alive: &[usize], rounds: u32) {
        let finishes = alive.iter().map(|&setting| (setting, &self.figures[setting].finish)).collect();
        let (scores, margin) = scores(&finishes, rounds, LOSER_TAIL / alive.len() as f64);
        let Some((&soonest, &best)) = scores.iter().max_by(|a, b| a.1.total_cmp(b.1)) else { return };
        let late = scores.iter().filter(|(_, score)| **score + margin + NEGLIGIBLE_GAIN < best);
        self.outpaced.extend(late.map(|(&setting, _)| (setting, soonest)));
    }

    /// Sorts the settings, the leader first, and returns how many go on.
    fn rank(&self, alive: &mut [usize], metric: Metric, rounds: u32) -> usize {
        let gains = alive.iter().filter_map(|&setting| Some((setting, self.figures[setting].by_metric.get(&metric)?)));
        let (scores, margin) = scores(&gains.collect(), rounds, LOSER_TAIL);
        let score = |setting: &usize| scores.get(setting).copied().unwrap_or(f64::NEG_INFINITY);
        alive.sort_by(|a, b| score(b).total_cmp(&score(a)));
        let may_win = |setting: &&usize| score(setting) + margin > score(&alive[0]) + NEGLIGIBLE_GAIN;
        // A third drops out in any case, which bounds the cost when many settings are alike.
        (1 + alive.iter().skip(1).take_while(may_win).count()).min((2 * alive.len()).div_ceil(3))
    }

    /// The first of these that works and may win, or else the first that works.
    fn first_of(&self, ranked: impl Iterator<Item = usize>) -> Option<usize> {
        let working = ranked.filter(|setting| !self.rejected.contains_key(setting));
        working.min_by_key(|setting| self.outpaced.contains_key(setting))
    }

    /// The setting that seemed to finish soonest in the rounds that it shared with the leader, if it did by much.
    fn seems_sooner_than(&self, leader: usize) -> Option<usize> {
        let working = (0..self.figures.len()).filter(|setting| !self.rejected.contains_key(setting));
        let lead =
            |setting: usize| stats::mean(&differences(&self.figures[setting].finish, &self.figures[leader].finish));
        let leads = working.filter_map(|setting| Some((setting, lead(setting)?)));
        leads.filter(|(_, lead)| *lead > SUSPICIOUS_LEAD).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(setting, _)| setting)
    }

    /// The luck that helped a setting to win also inflates its figure, so it meets the reference on fresh rounds. If
    /// the reference won, the runner-up meets it.
    fn confirm(
        &mut self,
        ranked: &[usize],
        metric: Metric,
        run: &mut impl FnMut(Heat) -> Result<Vec<Entry>>,
    ) -> Result<()> {
        let (reference, mut met) = (self.reference, BTreeSet::new());
        loop {
            self.best = self.first_of(ranked.iter().copied());
            let Some(leader) = self.best else { return Ok(()) };
            let is_settled = leader == reference && ranked[0] != reference || self.rejected.contains_key(&reference);
            let challenger = self.first_of(ranked.iter().copied().filter(|&setting| setting != reference));
            let Some(challenger) = challenger.filter(|&setting| !is_settled && met.insert(setting)) else {
                return Ok(());
            };
            let mut settings = vec![reference, challenger];
            settings
                .extend(self.seems_sooner_than(leader).filter(|&sooner| sooner != reference && sooner != challenger));
            let name = format!("fresh-{}", challenger + 1);
            let entries =
                run(Heat { name, settings: &settings, rounds: FRESH_ROUNDS, checks_text: true, after: None })?;
            let figures = self.accept(&settings, entries);
            let Some(of_challenger) = figures.get(&challenger).filter(|_| figures.contains_key(&reference)) else {
                continue;
            };
            for (&setting, ours) in &figures {
                let is_sooner =
                    |theirs: &Figures| estimate(&differences(&ours.finish, &theirs.finish)).is_some_and(is_clear_loss);
                if let Some((&sooner, _)) = figures.iter().find(|(_, theirs)| is_sooner(theirs)) {
                    // Fresh rounds overrule a heat that had the two the other way round.
                    self.outpaced.retain(|&late, &mut rival| (late, rival) != (sooner, setting));
                    self.outpaced.insert(setting, sooner);
                }
            }
            let gains: Gains =
                of_challenger.by_metric.iter().map(|(&metric, it)| (metric, it.values().copied().collect())).collect();
            let clear = gains.get(&metric).and_then(|gains| estimate(gains)).filter(|it| differs(*it, 0.0, LOSER_TAIL));
            self.fresh = Some((challenger, gains));
            if !self.outpaced.contains_key(&leader) {
                // A clear result overrules the race.
                let better = clear.map(|estimate| if estimate.mean > 0.0 { challenger } else { reference });
                self.best = better.filter(|setting| !self.outpaced.contains_key(setting)).or(self.best);
                return Ok(());
            }
        }
    }
}
