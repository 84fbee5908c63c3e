//! The loss of each arm's weights.

use crate::model::{Divergence, Loss, Summary};

/// The smallest share that the tokens outside a list are taken to have, since 1 less the others' may round to nothing.
const LEAST_SHARE: f64 = 1e-6;

/// The divergence of `ours` from `reference` at one place. Both are the log probabilities of the same tokens, and all
/// other tokens count as one, so the true divergence is a little larger.
pub fn kl(reference: &[f64], ours: &[f64]) -> f64 {
    let listed: f64 = reference.iter().zip(ours).map(|(p, q)| p.exp() * (p - q)).sum();
    let [p, q] =
        [reference, ours].map(|logprobs| (1.0 - logprobs.iter().map(|it| it.exp()).sum::<f64>()).max(LEAST_SHARE));
    (listed + p * (p / q).ln()).max(0.0)
}

/// Each shard has entries of its own. An arm gets a loss only if it read as much as the reference did.
pub fn add_losses(summary: &mut Summary, entries: &[Divergence]) {
    let passages = |arm: &String| {
        let own = entries.iter().filter(|entry| entry.arms.contains(arm));
        own.flat_map(|entry| &entry.passages).collect::<Vec<_>>()
    };
    let most = summary.arms.iter().map(|arm| passages(&arm.name).len()).max().unwrap_or(0);
    for arm in &mut summary.arms {
        let (entry, passages) = (entries.iter().find(|entry| entry.arms.contains(&arm.name)), passages(&arm.name));
        let tokens: u64 = passages.iter().map(|passage| u64::from(passage.tokens)).sum();
        arm.loss = entry.filter(|_| tokens > 0 && passages.len() == most).map(|entry| Loss {
            reference: entry.reference.name.clone(),
            is_reference: entry.is_reference,
            kl: passages.iter().map(|passage| passage.kl).sum::<f64>() / tokens as f64,
            agreement: passages.iter().map(|passage| f64::from(passage.agreed)).sum::<f64>() / tokens as f64,
            tokens,
        });
    }
    let kl_of = |name: &str| Some(summary.arms.iter().find(|arm| arm.name == name)?.loss.as_ref()?.kl);
    for comparison in &mut summary.comparisons {
        let Some(fidelity) = &mut comparison.fidelity else { continue };
        for (side, arm) in
            [(&mut fidelity.baseline, &comparison.baseline), (&mut fidelity.candidate, &comparison.candidate)]
        {
            if let Some(kl) = kl_of(arm) {
                side.get_or_insert_default().kl = Some(kl);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_divergence_is_exact_with_every_token_and_no_larger_with_fewer() {
        let (reference, ours) = ([0.6, 0.3, 0.08, 0.02].map(f64::ln), [0.4, 0.4, 0.05, 0.15].map(f64::ln));
        // 0.6 ln 1.5 + 0.3 ln 0.75 + 0.08 ln 1.6 + 0.02 ln (2/15), and the same with the last two as one.
        assert!((kl(&reference, &ours) - 0.154_276_7).abs() < 1e-6);
        assert!((kl(&reference[..2], &ours[..2]) - 0.087_659_7).abs() < 1e-6);
        assert_eq!(kl(&reference[..2], &reference[..2]), 0.0);
    }
}
