//! The searches' error rates, on simulated engines. `cargo test --lib search::simulation -- --nocapture` prints them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::bisect::{self, Lab, Probe, Reading, Slowdown, Symptom};
use super::history::{Observed, Sample, Shift, Subject, Tracker};
use super::{differs, estimate, tune};
use crate::analysis::stats;
use crate::model::{ChangeKind, Metric, Policy};

const TRIALS: usize = 400;
/// Of each arm's figure in each round.
const NOISE: f64 = 0.03;

struct Machine(ChaCha8Rng);

impl Machine {
    fn new() -> Self {
        Self(ChaCha8Rng::seed_from_u64(1))
    }

    fn noise(&mut self) -> f64 {
        NOISE * crate::analysis::tests::fixture::normal(&mut self.0)
    }

    fn gains(&mut self, gain: f64, rounds: u32) -> Vec<f64> {
        (0..rounds).map(|_| gain + self.noise() - self.noise()).collect()
    }
}

struct Commits<'a> {
    machine: &'a mut Machine,
    /// The logarithm of each commit's speed; `None` if it does not build.
    levels: Vec<Option<f64>>,
    built: BTreeSet<usize>,
}

impl Lab for Commits<'_> {
    /// The gate's rule for a regression, on one metric.
    fn gate(&mut self, commit: usize) -> Result<Option<Symptom>> {
        self.built.extend([0, commit]);
        let mut gains = Vec::new();
        for _ in 0..4 {
            gains.extend(self.machine.gains(self.levels[commit].unwrap(), 6));
            let estimate = estimate(&gains).unwrap();
            if estimate.mean < 0.95f64.ln() && differs(estimate, 0.0, 0.02 / 8.0) {
                let slowdown =
                    Slowdown { workload: String::new(), case: None, metric: Metric::Decode, gain: estimate.mean };
                return Ok(Some(Symptom { slowdown: Some(slowdown), ..Symptom::default() }));
            }
        }
        Ok(None)
    }

    fn measure(&mut self, probe: Probe, _: &Symptom) -> Result<Reading> {
        self.built.insert(probe.candidate);
        let gain = self.levels[probe.candidate].map(|level| level - self.levels[probe.baseline].unwrap());
        Ok(gain.map_or(Reading::Unusable, |gain| Reading::Gains(self.machine.gains(gain, 4))))
    }
}

/// The first culprit, the suspects and the number of builds, in a range of 64 commits after the good one.
fn bisect(machine: &mut Machine, level: impl Fn(usize) -> Option<f64>) -> (Option<usize>, Vec<usize>, usize) {
    let mut commits = Commits { machine, levels: (0..=64).map(level).collect(), built: BTreeSet::new() };
    let outcome = bisect::search(&mut commits, 64, 6).unwrap();
    let suspects = outcome.unresolved.map_or(Vec::new(), |unresolved| unresolved.suspects.collect());
    (outcome.culprits.first().copied(), suspects, commits.built.len())
}

fn step(at: usize, speed: f64, commit: usize) -> f64 {
    if commit >= at { speed.ln() } else { 0.0 }
}

#[test]
fn bisect_finds_a_step_of_a_tenth_among_64_commits() {
    let (mut machine, mut right, mut wrong, mut builds) = (Machine::new(), 0, 0, Vec::new());
    for trial in 0..TRIALS {
        let culprit = 1 + trial % 64;
        let (found, _, built) = bisect(&mut machine, |commit| Some(step(culprit, 0.9, commit)));
        right += usize::from(found == Some(culprit));
        wrong += usize::from(found.is_some_and(|found| found != culprit));
        builds.push(built as f64);
    }
    let builds = stats::median(&builds).unwrap();
    println!("bisect, a 10% step: right in {right} and wrong in {wrong} of {TRIALS}; a median of {builds} builds");
    assert!(100 * right >= 95 * TRIALS && 100 * wrong <= TRIALS && builds <= 9.0);
}

#[test]
fn bisect_blames_no_commit_for_noise_creep_or_a_broken_neighbour() {
    let mut machine = Machine::new();
    for _ in 0..50 {
        assert_eq!(bisect(&mut machine, |_| Some(0.0)).0, None);
        assert_eq!(bisect(&mut machine, |commit| Some(-0.004 * commit as f64)).0, None);
        let broken = |commit| (!(30..=33).contains(&commit)).then_some(commit);
        assert_eq!(bisect(&mut machine, |commit| Some(step(50, 0.8, broken(commit)?))).0, Some(50));
        let (found, suspects, _) = bisect(&mut machine, |commit| Some(step(32, 0.8, broken(commit)?)));
        assert_eq!((found, suspects), (None, vec![30, 31, 32, 33, 34]));
    }
}

#[test]
fn bisect_finds_the_earlier_of_two_steps_although_it_is_the_smaller() {
    let two_steps = |commit| Some(step(10, 0.85, commit) + step(40, 0.5, commit));
    assert_eq!(bisect(&mut Machine::new(), two_steps).0, Some(10));
}

const CASES: usize = 4;

/// The changes, and the mean number of rounds a commit. `level` is that of a commit's decode rate on a case, and no
/// other metric moves. The cases' noise is independent, and leaves their geomean with the usual noise.
fn history(machine: &mut Machine, commits: usize, level: impl Fn(usize, usize) -> f64) -> (Vec<Shift>, f64) {
    let (mut tracker, mut shifts, mut rounds) = (Tracker::new(4), Vec::new(), 0.0);
    for commit in 1..=commits {
        let measure = |_| {
            rounds += 6.0;
            let mut sample = Sample::default();
            for (metric, tolerance) in Policy::default().tested(&[Metric::Decode, Metric::Ttft, Metric::E2e]) {
                let mut observed =
                    Observed { limit: tolerance.as_loss(metric), geomean: vec![0.0; 6], ..Observed::default() };
                for case in 0..CASES {
                    let level = if metric == Metric::Decode { level(commit, case) } else { 0.0 };
                    let noise = machine.gains(0.0, 6);
                    let gains: Vec<f64> = noise.iter().map(|noise| level + (CASES as f64).sqrt() * noise).collect();
                    observed.geomean.iter_mut().zip(&gains).for_each(|(mean, gain)| *mean += gain / CASES as f64);
                    observed.cases.insert(case.to_string(), gains);
                }
                sample.tested.insert(Subject { workload: None, metric }, observed);
            }
            Ok(Some(sample))
        };
        shifts.extend(tracker.add(commit, measure).unwrap().unwrap().1);
    }
    (shifts, rounds / commits as f64)
}

#[test]
fn history_reports_creep_by_the_time_it_totals_seven_percent() {
    let (mut machine, mut reported, mut as_creep) = (Machine::new(), 0, 0);
    for _ in 0..TRIALS {
        let (shifts, _) = history(&mut machine, 7, |commit, _| commit as f64 * 0.99f64.ln());
        let shift = shifts.iter().find(|shift| shift.subject.metric == Metric::Decode && shift.gain < 0.0);
        reported += usize::from(shift.is_some());
        as_creep += usize::from(shift.is_some_and(|shift| shift.kind == ChangeKind::Creep));
    }
    println!("history, 1% a commit: reported by the 7th in {reported} of {TRIALS}, and called creep in {as_creep}");
    assert!(100 * reported >= 95 * TRIALS && 100 * as_creep >= 75 * TRIALS);
}

#[test]
fn history_lays_a_step_on_its_commit() {
    let (mut machine, mut right) = (Machine::new(), 0);
    for _ in 0..TRIALS {
        let (shifts, _) = history(&mut machine, 20, |commit, _| step(10, 0.9, commit));
        right +=
            usize::from(matches!(shifts[..], [Shift { kind: ChangeKind::Step, case: None, at: 10, since: 9, .. }]));
    }
    println!("history, a 10% step among 20: that step and nothing else in {right} of {TRIALS}");
    assert!(100 * right >= 90 * TRIALS);
}

#[test]
fn history_lays_a_step_on_one_case_on_that_case_and_its_commit() {
    let (mut machine, mut right, mut as_creep) = (Machine::new(), 0, 0);
    for _ in 0..TRIALS {
        let (shifts, _) = history(&mut machine, 20, |commit, case| if case == 2 { step(10, 0.8, commit) } else { 0.0 });
        let is_the_step = |it: &Shift| (it.kind, it.case.as_deref(), it.at) == (ChangeKind::Step, Some("2"), 10);
        right += usize::from(shifts.len() == 1 && is_the_step(&shifts[0]));
        as_creep += usize::from(shifts.iter().any(|shift| shift.kind == ChangeKind::Creep));
    }
    println!("history, a 20% step on one case: that step and nothing else in {right} of {TRIALS}, creep in {as_creep}");
    assert!(100 * right >= 90 * TRIALS && 100 * as_creep <= 2 * TRIALS);
}

#[test]
fn a_flat_history_rarely_has_a_change() {
    let mut machine = Machine::new();
    let histories: Vec<_> = (0..TRIALS).map(|_| history(&mut machine, 100, |_, _| 0.0)).collect();
    let changed = histories.iter().filter(|(shifts, _)| !shifts.is_empty()).count();
    let rounds = histories.iter().map(|(_, rounds)| rounds).sum::<f64>() / TRIALS as f64;
    println!("history, 100 flat commits: a false change in {changed} of {TRIALS}; {rounds:.1} rounds a commit");
    assert!(20 * changed <= TRIALS);
}

/// The race, and the rounds of all its arms together. A setting with no level is rejected.
fn race(machine: &mut Machine, levels: &[Option<f64>]) -> (tune::Race, u32) {
    race_with_delays(machine, levels, |_| 0.0)
}

/// A setting's end-to-end time follows its decode rate, but for its `delay` and for noise of its own.
fn race_with_delays(machine: &mut Machine, levels: &[Option<f64>], delay: fn(usize) -> f64) -> (tune::Race, u32) {
    let mut cost = 0;
    let run = |heat: tune::Heat| {
        cost += heat.rounds * heat.settings.len() as u32;
        let mut figures = |&setting: &usize| {
            let level = levels[setting]?;
            let round = |_| {
                let decode = level + machine.noise();
                [decode, decode - delay(setting) + machine.noise() / 2.0]
            };
            Some((0..heat.rounds).map(round).collect::<Vec<_>>())
        };
        let figures: Vec<_> = heat.settings.iter().map(&mut figures).collect();
        let entry = |own: &Option<Vec<[f64; 2]>>| {
            let own = own.as_ref().ok_or("it does not start")?;
            let pairs = || own.iter().zip(figures[0].iter().flatten());
            let gains = |at: usize| (1..).zip(pairs().map(|(own, baseline)| own[at] - baseline[at])).collect();
            Ok(tune::Figures { by_metric: BTreeMap::from([(Metric::Decode, gains(0))]), finish: gains(1) })
        };
        Ok(figures.iter().map(entry).collect())
    };
    (tune::race(levels.len(), Metric::Decode, 24, run).unwrap(), cost)
}

#[test]
fn tune_comes_within_two_percent_for_two_fifths_of_a_grid() {
    const GRID: f64 = 24.0 * 24.0;
    let mut machine = Machine::new();
    for spread in [0.05, 0.1, 0.3] {
        let (mut near, mut costs, mut errors) = (0, Vec::new(), Vec::new());
        for _ in 0..TRIALS {
            let levels: Vec<f64> = (0..24).map(|_| spread * machine.0.random::<f64>()).collect();
            let (race, cost) = race(&mut machine, &levels.iter().copied().map(Some).collect::<Vec<_>>());
            let best = race.best.unwrap();
            near += usize::from(levels[best] - stats::max(&levels).unwrap() >= 0.98f64.ln());
            costs.push(f64::from(cost) / GRID);
            errors.push(race.gain(best, Metric::Decode).unwrap() - (levels[best] - levels[0]));
        }
        let [mean, most, bias] = [stats::mean(&costs), stats::max(&costs), stats::mean(&errors)].map(Option::unwrap);
        println!(
            "tune, 24 settings over {spread}: within 2% in {near} of {TRIALS}; {mean:.2} of a grid, at most {most:.2}; \
             the winner's figure is off by {bias:+.4}"
        );
        assert!(100 * near >= 95 * TRIALS && most <= 0.4 && bias.abs() < 0.003);
    }
}

#[test]
fn tune_crowns_no_setting_that_finishes_later() {
    let (mut machine, mut right) = (Machine::new(), 0);
    for _ in 0..TRIALS {
        // The last decodes fastest, and finishes sooner than the reference but a fifth later than the second.
        let levels = [Some(0.0), Some(0.4), Some(0.2), Some(0.6)];
        let (race, _) = race_with_delays(&mut machine, &levels, |setting| if setting == 3 { 0.4 } else { 0.0 });
        right += usize::from(race.best == Some(1));
    }
    println!("tune, a setting that decodes fastest and finishes a fifth later: passed over in {right} of {TRIALS}");
    assert!(100 * right >= 97 * TRIALS);
    let (race, _) = race_with_delays(&mut machine, &[Some(0.5), Some(0.0)], |setting| (1 - setting) as f64);
    assert_eq!((race.best, race.outpaced.get(&0)), (Some(1), Some(&1)));
}

#[test]
fn tune_rejects_in_one_heat_all_that_fail_in_it() {
    let levels: Vec<Option<f64>> = (0..10).map(|setting| (setting >= 8).then_some(f64::from(setting))).collect();
    let (found, cost) = race(&mut Machine::new(), &levels);
    assert_eq!((found.reference, found.best, found.rejected.len()), (8, Some(9), 8));
    assert!(cost < 3 * 2 * 10, "{cost} rounds are more than three heats of all ten");
}

#[test]
fn tune_keeps_its_ranking_if_the_reference_fails_in_the_fresh_rounds() {
    let run = |heat: tune::Heat| {
        let entry = |&setting: &usize| {
            if setting == 0 && heat.name.starts_with("fresh") {
                return Err("it crashed".to_owned());
            }
            let gains = (1..=heat.rounds).map(|round| (round, [0.0, 1.0, 0.5][setting] + f64::from(round % 2) / 1e3));
            Ok(tune::Figures { by_metric: BTreeMap::from([(Metric::Decode, gains.collect())]), ..Default::default() })
        };
        Ok(heat.settings.iter().map(entry).collect())
    };
    let race = tune::race(3, Metric::Decode, 2, run).unwrap();
    assert!(race.best == Some(1) && race.fresh.is_none() && race.rejected.keys().eq(&[0]));
    assert!(race.gain(2, Metric::Decode).is_some_and(|gain| (gain - 0.5).abs() < 0.01));
}

#[test]
fn tune_gives_a_setting_with_no_figures_one_more_heat() {
    let run = |heat: tune::Heat| {
        let entry = |&setting: &usize| {
            let is_lacking = setting == 2 || setting == 1 && heat.name == "heat-1";
            let gain = setting as f64 - heat.settings[0] as f64;
            let gains =
                (1..=heat.rounds).filter(|_| !is_lacking).map(|round| (round, gain + f64::from(round % 2) / 1e3));
            Ok(tune::Figures { by_metric: BTreeMap::from([(Metric::Decode, gains.collect())]), ..Default::default() })
        };
        Ok(heat.settings.iter().map(entry).collect())
    };
    let race = tune::race(3, Metric::Decode, 24, run).unwrap();
    assert!(race.best == Some(1) && race.rejected.keys().eq(&[2]));
}

#[test]
fn tune_goes_on_without_settings_that_fail() {
    let (found, _) = race(&mut Machine::new(), &[None, Some(0.0), None, Some(0.5)]);
    assert_eq!((found.reference, found.best, found.rejected.len()), (1, Some(3), 2));
    assert_eq!(race(&mut Machine::new(), &[None, Some(0.0)]).0.best, Some(1));
    assert_eq!(race(&mut Machine::new(), &[None, None]).0.best, None);
}
