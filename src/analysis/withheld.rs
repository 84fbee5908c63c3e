//! Rounds whose times say nothing of the speed that users meet: those of an arm that had had the task before and
//! remembers it, or that fakes its acceptance of drafts.

use super::cell::Round;
use super::request::{Measured, Observed};
use super::stats;
use crate::model::{ArmIdentity, Flag, Summary, Warning, WarningKind};
use crate::text::count;

/// `rounds` are one arm's on one case, in order.
pub(super) fn mark(rounds: &mut [Round], arm: &ArmIdentity) {
    // Someone may have sent an attached server the same task before this run.
    let was_new = arm.started || !arm.serving.remembers || starts_unaided(rounds);
    for (at, round) in rounds.iter_mut().enumerate() {
        let is_first_sight = was_new && !round.batch.is_repeat && (arm.started || at == 0);
        if arm.serving.fake_acceptance.is_some() {
            round.withheld = Some(Flag::FakeAcceptance);
        } else if arm.serving.remembers && !is_first_sight {
            round.withheld = Some(Flag::Remembered);
        }
    }
}

/// Takes the shares of a greedy reply that came from accepted drafts, at first sight and on a repeat. Without a memory
/// they are equal. With one the rise can still be small, because rounding soon parts a repeat from the first reply:
/// llama-server's pool gave a small model no tokens of 128 at first, and then 3 to 24.
pub fn is_drafted_from_memory(first: f64, repeat: f64) -> bool {
    repeat - first >= 0.2 || repeat >= 2.0 * first + 0.02
}

/// Whether the first round shows that it had no help from memory: by its drafts, or else by its time.
fn starts_unaided(rounds: &[Round]) -> bool {
    const LEAST_STEP: f64 = 0.15;
    let Some((first, later)) = rounds.split_at_checked(1) else { return false };
    let per_token = |rounds: &[Round], amount: fn(&Measured) -> u64| {
        let replies = rounds.iter().flat_map(|round| &round.requests).filter_map(Observed::measured);
        stats::median(&replies.map(|it| amount(it) as f64 / it.output_tokens.max(1) as f64).collect::<Vec<_>>())
    };
    let [accepted, accepted_later] = [first, later].map(|it| per_token(it, |reply| reply.draft.accepted.unwrap_or(0)));
    if let Some((first, later)) = accepted.zip(accepted_later)
        && later > 0.0
    {
        return is_drafted_from_memory(first, later);
    }
    let [time, time_later] = [first, later].map(|it| per_token(it, |reply| reply.e2e_ns));
    time.zip(time_later).is_some_and(|(first, later)| first >= (1.0 + LEAST_STEP) * later)
}

pub(super) fn warnings(summary: &Summary) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for arm in &summary.arms {
        let cells = summary.cells.iter().filter(|cell| cell.arm == arm.name);
        let remembered = cells.filter(|cell| cell.flags.contains(&Flag::Remembered)).count();
        let predicate = if let Some(switch) = &arm.identity.serving.fake_acceptance {
            format!("accepts drafts unchecked (`{switch}`), so its speed is made up, and no time or rate is given.")
        } else if remembered > 0 {
            let advice = match arm.identity.started {
                true => "Send each prompt once a round, as --mix can.",
                false => "Let bench start it, so that each round meets a fresh process.",
            };
            format!(
                "is faster on a task that it has had before, as with a pool of drafts or a cache of replies. \
                 Its repeats of {} give no times or rates. {advice}",
                count(remembered, "case")
            )
        } else {
            continue;
        };
        warnings.push(Warning::of_arm(WarningKind::Withheld, &arm.name, predicate));
    }
    warnings
}
