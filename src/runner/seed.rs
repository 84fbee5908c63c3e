//! Everything that a run's seed decides.

use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::model::CaseInfo;

/// Seeds stay below 2^53, which a JSON reader in any language holds exactly.
pub fn random() -> u64 {
    rand::random_range(0..1 << 53)
}

/// Opens a prompt so that no cache knows it. The same for all arms, and for all turns of a conversation.
pub fn marker(seed: u64, round: u32, case: &CaseInfo, index: u32, attempt: u32) -> String {
    let conversation = case.turn.as_ref().map(|turn| &turn.conversation).or(case.conversation.as_ref());
    let scope = conversation.unwrap_or(&case.id);
    digits(draw(&("marker", seed, round, &case.workload, scope, index, attempt)))
}

/// For prompts that are not measured.
pub fn unique_marker() -> String {
    digits(rand::random())
}

/// Digits, because tokenizers give any twelve of them the same count.
fn digits(number: u64) -> String {
    format!("{:012}", number % 1_000_000_000_000)
}

/// Sorting names by this shuffles them.
pub(super) fn rank(seed: u64, name: &str) -> u64 {
    draw(&("rank", seed, name))
}

/// When each request of an open-loop batch is due: a Poisson process from 0, the same for all arms.
pub fn arrivals(seed: u64, round: u32, case: &CaseInfo) -> Option<Vec<Duration>> {
    let rate = case.rate?;
    let mut clock = 0.0;
    let due = |index| {
        let uniform =
            (draw(&("arrival", seed, round, &case.workload, &case.id, index)) >> 11) as f64 / (1u64 << 53) as f64;
        let due = Duration::from_secs_f64(clock);
        clock -= (1.0 - uniform).ln() / rate;
        due
    };
    Some((0..case.requests).map(due).collect())
}

fn draw(key: &impl serde::Serialize) -> u64 {
    let digest = Sha256::digest(serde_json::to_vec(key).expect("a tuple is valid JSON"));
    digest.iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrivals_are_poisson_at_the_stated_rate() {
        let case = CaseInfo { rate: Some(10.0), requests: 4000, ..Default::default() };
        let due = arrivals(1, 1, &case).unwrap();
        let gaps: Vec<f64> = due.array_windows().map(|[a, b]| (*b - *a).as_secs_f64()).collect();
        let mean = gaps.iter().sum::<f64>() / gaps.len() as f64;
        let over_mean = gaps.iter().filter(|&&gap| gap > 0.1).count() as f64 / gaps.len() as f64;
        assert!((mean - 0.1).abs() < 0.005 && (over_mean - (-1f64).exp()).abs() < 0.03, "{mean} {over_mean}");
        assert_eq!(arrivals(1, 1, &case).unwrap(), due);
        assert_ne!(arrivals(1, 2, &case).unwrap(), due);
    }
}
