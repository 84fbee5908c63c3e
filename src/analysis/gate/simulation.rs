//! The gate's error rates, on simulated runs. `cargo test --lib simulation -- --nocapture` prints them.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Design, Policy, Verdict, judge, next_rounds};
use crate::analysis::tests::fixture::{manifest, summarize};
use crate::model::{Figures, RoundFigures, Summary};

const RUNS: u32 = 1000;
const DRIFT: f64 = 0.1;

#[derive(Debug, Clone, Copy)]
enum Noise {
    Normal,
    /// Three degrees of freedom: the heaviest tails that still have a deviation.
    Student,
}

impl Noise {
    /// With a deviation of 1.
    fn draw(self, random: &mut ChaCha8Rng) -> f64 {
        // Box and Muller's transform.
        let mut normal = || {
            let radius = (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt();
            radius * (std::f64::consts::TAU * random.random::<f64>()).cos()
        };
        match self {
            Self::Normal => normal(),
            Self::Student => normal() / (normal().powi(2) + normal().powi(2) + normal().powi(2)).sqrt(),
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct Scenario {
    noise: Noise,
    deviation: f64,
    /// The candidate's decode rate over the baseline's. Its TTFT is unchanged, so one metric alone must show it.
    speed: f64,
}

impl Scenario {
    /// All cases of an arm's round share their noise, so that averaging over cases removes none of it.
    fn add_round(self, summary: &mut Summary, policy: &Policy, random: &mut ChaCha8Rng) {
        summary.run.rounds += 1;
        let round = summary.run.rounds;
        for (place, arm) in (0..).zip(if round % 2 == 1 { ["a", "b"] } else { ["b", "a"] }) {
            // A run drifts by the whole amount within its first look, and as much again with each further one.
            let done = f64::from(2 * (round - 1) + place) / f64::from(2 * policy.first_rounds());
            let machine = (1.0 - DRIFT).powf(done);
            let [decode, ttft] = [(); 2].map(|()| machine * (self.deviation * self.noise.draw(random)).exp());
            let decode_tok_s = Some(100.0 * decode * if arm == "b" { self.speed } else { 1.0 });
            let figures = Figures { decode_tok_s, ttft_s: Some(0.1 / ttft), ..Figures::default() };
            for cell in summary.cells.iter_mut().filter(|cell| cell.arm == arm) {
                cell.figures = figures;
                cell.rounds.push(RoundFigures { round, requests: 1, figures, ..RoundFigures::default() });
            }
        }
    }

    /// The shares of runs that end in pass, regressed and inconclusive.
    fn rates(self) -> [f64; 3] {
        let policy = Policy::default();
        let empty = summarize(&manifest(&["a", "b"], &["c1", "c2", "c3", "c4"], 0), []);
        let mut random = ChaCha8Rng::seed_from_u64(5);
        let (mut verdicts, mut rounds) = (Vec::new(), 0);
        for _ in 0..RUNS {
            let mut summary = empty.clone();
            let mut look = Some(policy.first_rounds());
            while let Some(wanted) = look {
                (summary.run.rounds..wanted).for_each(|_| self.add_round(&mut summary, &policy, &mut random));
                look = next_rounds(&policy, policy.first_rounds(), &summary);
            }
            let looks = policy.looks(policy.first_rounds());
            verdicts.push(
                judge(&summary, &policy, Design { rounds: summary.run.rounds, stored_rounds: None, looks }).verdict,
            );
            rounds += summary.run.rounds;
        }
        let share = |verdict| verdicts.iter().filter(|&&it| it == verdict).count() as f64 / f64::from(RUNS);
        let rates = [Verdict::Pass, Verdict::Regressed, Verdict::Inconclusive].map(share);
        println!(
            "{self:?}: pass, regressed, inconclusive {rates:?}; mean rounds {}",
            f64::from(rounds) / f64::from(RUNS)
        );
        rates
    }
}

#[test]
fn an_unchanged_engine_passes_and_is_not_called_regressed() {
    for noise in [Noise::Normal, Noise::Student] {
        let [pass, regressed, _] = Scenario { noise, deviation: 0.03, speed: 1.0 }.rates();
        assert!(pass >= 0.9 && regressed <= 0.01);
    }
}

#[test]
fn a_slowdown_of_a_tenth_is_caught() {
    for noise in [Noise::Normal, Noise::Student] {
        let [_, regressed, _] = Scenario { noise, deviation: 0.03, speed: 0.9 }.rates();
        assert!(regressed >= 0.95);
    }
}

#[test]
fn a_very_noisy_machine_is_inconclusive_and_not_regressed() {
    let [_, regressed, inconclusive] = Scenario { noise: Noise::Normal, deviation: 0.1, speed: 1.0 }.rates();
    assert!(regressed <= 0.03 && inconclusive >= 0.8);
}
