//! How often an interval holds the truth, and how often equal arms get a winner, on simulated runs.
//! `cargo test --lib verdict::simulation -- --nocapture` prints the rates.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Results;
use crate::analysis::tests::fixture::{normal, of_rounds};
use crate::model::{Figures, Metric, Summary};

const RUNS: usize = 2000;
const CASES: [&str; 4] = ["c1", "c2", "c3", "c4"];
/// How far the machine's speed wanders between rounds.
const WANDER: f64 = 0.15;

/// What disturbs a measurement, beside the wandering that all arms share.
#[derive(Debug, Clone, Copy)]
enum Noise {
    /// All cases of an arm's round are off together, so averaging them removes none of it.
    Shared,
    /// A request is only ever slowed, by an exponential draw.
    Skewed,
    /// One request in ten takes twice as long.
    Stalling,
    /// As `Shared`, and one request in twenty fails.
    Failing,
}

impl Noise {
    /// `speeds` are the arms' true ones.
    fn run(self, speeds: &[f64], rounds: u32, random: &mut ChaCha8Rng) -> Summary {
        let arms = &["a", "b", "c", "d", "e"][..speeds.len()];
        let mut draws = |count: usize| (0..count).map(|_| normal(random)).collect::<Vec<_>>();
        let (machine, of_batches) = (draws(rounds as usize), draws(rounds as usize * arms.len()));
        of_rounds(arms, &CASES, rounds, |arm, case, round| {
            let round = round as usize - 1;
            let own = match self {
                Self::Failing if random.random_bool(0.05) => return None,
                Self::Shared | Self::Failing => 0.05 * of_batches[round * arms.len() + arm],
                Self::Skewed => 0.1 * random.random_range(f64::EPSILON..1.0).ln(),
                Self::Stalling => f64::from(u8::from(random.random_bool(0.1))) * 0.5f64.ln(),
            };
            let noise = WANDER * machine[round] + own + 0.03 * normal(random);
            let decode_tok_s = Some(speeds[arm] * 20.0 * (1 + case) as f64 * noise.exp());
            Some(Figures { decode_tok_s, ..Figures::default() })
        })
    }

    fn assert_coverage(self) {
        const TRUTH: f64 = 1.2;
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for rounds in [4, 12, 24] {
            let intervals = (0..RUNS).filter_map(|_| {
                let ratios = self.run(&[1.0, TRUTH], rounds, &mut random).comparisons[0].ratios[Metric::Decode];
                Some(ratios.low?..=ratios.high?)
            });
            let coverage = intervals.filter(|interval| interval.contains(&TRUTH)).count() as f64 / RUNS as f64;
            println!("{self:?}, {rounds} rounds: the interval holds the truth in {:.1}%", 100.0 * coverage);
            // One stall among four rounds widens the interval more than it moves it, so there Student's t errs on the safe side.
            let most = if matches!(self, Self::Stalling) && rounds == 4 { 0.98 } else { 0.97 };
            assert!((0.93..=most).contains(&coverage), "{self:?}, {rounds} rounds: {coverage}");
        }
    }
}

#[test]
fn intervals_hold_under_shared_noise() {
    Noise::Shared.assert_coverage();
}

#[test]
fn intervals_hold_under_skewed_noise() {
    Noise::Skewed.assert_coverage();
}

#[test]
fn intervals_hold_under_stalls() {
    Noise::Stalling.assert_coverage();
}

#[test]
fn intervals_hold_where_cases_lack_rounds() {
    Noise::Failing.assert_coverage();
}

#[test]
fn five_equal_arms_seldom_have_a_winner_or_a_loser() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for noise in [Noise::Shared, Noise::Skewed, Noise::Stalling] {
        let named = (0..RUNS).filter(|_| {
            let summary = noise.run(&[1.0; 5], 4, &mut random);
            let results = Results::new(&summary);
            summary.comparisons.iter().any(|it| results.verdict(it, Metric::Decode).names_a_winner())
        });
        let share = named.count() as f64 / RUNS as f64;
        println!("{noise:?}, five equal arms: some winner or loser in {:.1}%", 100.0 * share);
        assert!(share <= 0.06);
    }
}
