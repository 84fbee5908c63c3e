//! The gate's error rates, on simulated runs. `cargo test --lib simulation -- --nocapture` prints them.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::{Design, Verdict, judge};
use crate::analysis::tests::fixture::{normal, of_rounds};
use crate::model::{Figures, Policy};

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
        let mut normal = || normal(random);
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
    /// The candidate's decode rate over the baseline's. Its TTFT is unchanged.
    speed: f64,
}

impl Scenario {
    /// Both arms' figures in one round. All cases share their noise, so that averaging over cases removes none of it.
    fn round(self, round: u32, policy: &Policy, random: &mut ChaCha8Rng) -> [Figures; 2] {
        [0, 1].map(|arm| {
            // A run drifts by the whole amount within its first look, and as much again with each further one.
            let place = (arm + round - 1) % 2;
            let machine = (1.0 - DRIFT).powf(f64::from(2 * (round - 1) + place) / f64::from(2 * policy.first_rounds()));
            let [decode, ttft] = [(); 2].map(|()| machine * (self.deviation * self.noise.draw(random)).exp());
            let (decode_tok_s, ttft_s) = (100.0 * decode * if arm == 1 { self.speed } else { 1.0 }, 0.1 / ttft);
            let e2e_s = Some(ttft_s + 64.0 / decode_tok_s);
            Figures { decode_tok_s: Some(decode_tok_s), ttft_s: Some(ttft_s), e2e_s, ..Figures::default() }
        })
    }

    /// The shares of runs that end in pass, regressed and inconclusive.
    fn rates(self) -> [f64; 3] {
        let policy = Policy::default();
        let looks = policy.looks(policy.first_rounds());
        let mut random = ChaCha8Rng::seed_from_u64(5);
        let (mut verdicts, mut rounds) = (Vec::new(), 0);
        for _ in 0..RUNS {
            let (mut measured, mut verdict) = (Vec::new(), Verdict::Inconclusive);
            let mut look = Some(policy.first_rounds());
            while let (Some(wanted), Verdict::Inconclusive) = (look, verdict) {
                for round in measured.len() as u32 + 1..=wanted {
                    measured.push(self.round(round, &policy, &mut random));
                }
                let summary = of_rounds(&["a", "b"], &["c1", "c2", "c3", "c4"], wanted, |arm, _, round| {
                    Some(measured[round as usize - 1][arm])
                });
                // Simulated rounds have figures, and no text to judge.
                let design = Design { rounds: wanted, stored_rounds: None, looks };
                verdict = judge(&summary, &policy, design).waiving_unjudged_text().verdict;
                look = policy.look_after(wanted);
            }
            verdicts.push(verdict);
            rounds += measured.len() as u32;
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
