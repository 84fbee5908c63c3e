//! Racing settings, which are numbered from 0. All that are left run in the same rounds, and losers drop out.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Gains, differs, estimate};
use crate::analysis::stats;
use crate::model::Metric;

/// A setting is a clear loser if chance would put it this rarely so far behind the leader.
const LOSER_TAIL: f64 = 0.01;
/// The race ends once no other setting can well be better than the leader by more than this.
const NEGLIGIBLE_GAIN: f64 = 0.01;
const FRESH_ROUNDS: u32 = 6;

/// One run of some settings. The first of them is its baseline.
pub struct Heat<'a> {
    pub name: String,
    pub settings: &'a [usize],
    pub rounds: u32,
    /// The baseline is the reference setting, so the others' text is to be judged.
    pub checks_text: bool,
}

/// Each metric's gain over the heat's baseline, by round. The error is why the setting is rejected.
pub type Entry = Result<BTreeMap<Metric, BTreeMap<u32, f64>>, String>;

#[derive(Debug, Default)]
pub struct Race {
    /// The first setting that works. The others' text is held against its text.
    pub reference: usize,
    pub best: Option<usize>,
    pub rejected: BTreeMap<usize, String>,
    /// A setting that met the reference again after the race, with its gains. It is the best, or else the runner-up.
    pub fresh: Option<(usize, Gains)>,
    /// For each setting and metric, by the round's number in the whole race.
    gains: Vec<BTreeMap<Metric, BTreeMap<u32, f64>>>,
}

/// `run` gives an entry for each setting of a heat. If it rejects the baseline, the other entries are not read.
pub fn race(
    settings: usize,
    metric: Metric,
    max_rounds: u32,
    mut run: impl FnMut(Heat) -> Result<Vec<Entry>>,
) -> Result<Race> {
    let mut race = Race { gains: vec![BTreeMap::new(); settings], ..Race::default() };
    let (mut alive, mut dropped): (Vec<usize>, Vec<usize>) = ((0..settings).collect(), Vec::new());
    let mut done = 0;
    for number in 1.. {
        if alive.is_empty() || done >= max_rounds || done > 0 && alive.len() == 1 {
            break;
        }
        let rounds = if done < 4 { 2 } else { 4 }.min(max_rounds - done);
        let entries = run(Heat { name: format!("heat-{number}"), settings: &alive, rounds, checks_text: done == 0 })?;
        if let Err(reason) = &entries[0] {
            race.rejected.insert(alive.remove(0), reason.clone());
            continue;
        }
        if done == 0 {
            race.reference = alive[0];
        }
        for (&setting, entry) in alive.iter().zip(entries) {
            race.enter(setting, entry, done);
        }
        done += rounds;
        alive.retain(|setting| !race.rejected.contains_key(setting));
        let kept = race.rank(&mut alive, metric, done);
        dropped.splice(..0, alive.split_off(kept));
    }
    alive.extend(dropped);
    race.confirm(&alive, metric, &mut run)?;
    Ok(race)
}

impl Race {
    /// The rounds in which a setting ran.
    pub fn rounds(&self, setting: usize) -> usize {
        self.gains[setting].values().map(BTreeMap::len).max().unwrap_or(0)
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
        let (ours, theirs) = (self.gains[setting].get(&metric)?, self.gains[other].get(&metric)?);
        stats::mean(&ours.iter().filter_map(|(round, gain)| Some(gain - theirs.get(round)?)).collect::<Vec<_>>())
    }

    fn enter(&mut self, setting: usize, entry: Entry, rounds_before: u32) {
        match entry {
            Ok(metrics) => {
                for (metric, gains) in metrics {
                    let numbered = gains.into_iter().map(|(round, gain)| (rounds_before + round, gain));
                    self.gains[setting].entry(metric).or_default().extend(numbered);
                }
            }
            Err(reason) => _ = self.rejected.insert(setting, reason),
        }
    }

    /// Sorts the settings, the leader first, and returns how many go on.
    fn rank(&self, alive: &mut [usize], metric: Metric, rounds: u32) -> usize {
        let of = |setting: usize| self.gains[setting].get(&metric).into_iter().flatten();
        let mut by_round: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
        for (&round, &gain) in alive.iter().flat_map(|&setting| of(setting)) {
            by_round.entry(round).or_default().push(gain);
        }
        // Taking off each round's mean removes the machine's drift, and the noise of that round's baseline.
        let (mut scores, mut squares) = (BTreeMap::new(), 0.0);
        for &setting in alive.iter() {
            let centred = of(setting).filter_map(|(round, gain)| Some(gain - stats::mean(&by_round[round])?));
            let centred: Vec<f64> = centred.collect();
            let score = stats::mean(&centred).unwrap_or(f64::NEG_INFINITY);
            squares += centred.iter().map(|gain| (gain - score).powi(2)).sum::<f64>();
            scores.insert(setting, score);
        }
        alive.sort_by(|a, b| scores[b].total_cmp(&scores[a]));

        let degrees_of_freedom = (alive.len() - 1) as f64 * f64::from(rounds - 1);
        let error_of_a_difference = (2.0 * squares / degrees_of_freedom / f64::from(rounds)).sqrt();
        let margin =
            stats::t_critical(LOSER_TAIL, degrees_of_freedom).map_or(f64::INFINITY, |t| t * error_of_a_difference);
        let may_win = |setting: &&usize| scores[*setting] + margin > scores[&alive[0]] + NEGLIGIBLE_GAIN;
        // A third drops out in any case, which bounds the cost when many settings are alike.
        (1 + alive[1..].iter().take_while(may_win).count()).min((2 * alive.len()).div_ceil(3))
    }

    /// The luck that helped a setting to win also inflates its figure, so it meets the reference on fresh rounds.
    fn confirm(
        &mut self,
        ranked: &[usize],
        metric: Metric,
        run: &mut impl FnMut(Heat) -> Result<Vec<Entry>>,
    ) -> Result<()> {
        let reference = self.reference;
        let reference_won = ranked.first() == Some(&reference);
        for &setting in ranked {
            if setting == reference && !reference_won {
                break;
            } else if setting == reference {
                continue;
            }
            let name = format!("fresh-{}", setting + 1);
            let mut entries =
                run(Heat { name, settings: &[reference, setting], rounds: FRESH_ROUNDS, checks_text: true })?;
            if let Err(reason) = entries.remove(0) {
                self.rejected.insert(reference, reason);
                return Ok(());
            }
            match entries.remove(0) {
                Ok(metrics) => {
                    let gains: Gains =
                        metrics.into_iter().map(|(metric, it)| (metric, it.into_values().collect())).collect();
                    let clear =
                        gains.get(&metric).and_then(|gains| estimate(gains)).filter(|it| differs(*it, 0.0, LOSER_TAIL));
                    let setting_wins = clear.map_or(!reference_won, |estimate| estimate.mean > 0.0);
                    (self.best, self.fresh) =
                        (Some(if setting_wins { setting } else { reference }), Some((setting, gains)));
                    return Ok(());
                }
                Err(reason) => _ = self.rejected.insert(setting, reason),
            }
        }
        self.best = ranked.contains(&reference).then_some(reference);
        Ok(())
    }
}
