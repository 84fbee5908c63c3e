//! The wait for a whole conversation, as if every arm's replies had been equally long.
//!
//! Replies end when the model ends them, so an arm that writes less would finish sooner. Each turn is therefore charged
//! the time that the arm would have taken, at its own pace, to write as much as the longest reply to that turn.

use super::sample::{Pace, Sample};

/// Where an arm's pace is known only within bounds, they may move its total by no more than this share.
const MOST_DOUBT: f64 = 0.25;
/// Beyond this share they must also be small beside the difference between two arms, of which they could be a part.
const HARMLESS_DOUBT: f64 = 0.05;

/// What an arm's turns are charged in one round.
pub(super) struct Charges {
    pub by_turn: Vec<f64>,
    pub total_s: f64,
    /// The share of the total by which it may be too high.
    pub doubt: f64,
}

pub(super) fn stands_out(ratio: f64, doubt: f64) -> bool {
    doubt <= HARMLESS_DOUBT.max(ratio.ln().abs() / 3.0)
}

/// How the arms' replies are brought to one length.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rules {
    /// The arms count tokens alike. Otherwise lengths are in bytes.
    pub one_tokenizer: bool,
    /// A loop then flatters an arm, so its time is not counted.
    pub may_draft: bool,
}

/// Null if the total would rest too much on a pace that was not measured. Each turn
/// comes with all arms' replies to it, the arm's own included.
pub(super) fn charges(turns: &[(&Sample, Vec<&Sample>)], pace: Pace, rules: Rules) -> Option<Charges> {
    let sum = |amount: fn(&Sample) -> f64| turns.iter().map(|(own, _)| amount(own)).sum::<f64>();
    let tokens_a_byte = sum(|own| own.tokens) / sum(|own| own.bytes).max(1.0);
    let (mut charges, mut doubt_s) = (Vec::new(), 0.0);
    for (own, all) in turns {
        let missing = missing_tokens(own, all, rules, tokens_a_byte);
        let charge = match own.token_s {
            _ if missing == 0.0 => 0.0,
            Some(token_s) if missing < 0.0 => missing * token_s,
            _ => {
                doubt_s += missing.abs() * (pace.most? - pace.least);
                missing * if missing > 0.0 { pace.most? } else { pace.least }
            }
        };
        charges.push(charge.max(own.reading_s.unwrap_or(0.0) - own.e2e_s));
    }
    let total_s = sum(|own| own.e2e_s) + charges.iter().sum::<f64>();
    (doubt_s <= MOST_DOUBT * total_s).then(|| Charges { by_turn: charges, total_s, doubt: doubt_s / total_s })
}

/// Negative for a loop, which is cut to the longest reply that does not loop.
fn missing_tokens(own: &Sample, all: &[&Sample], rules: Rules, tokens_a_byte: f64) -> f64 {
    let by_tokens = rules.one_tokenizer && all.iter().all(|reply| reply.is_counted);
    let length = |reply: &Sample| if by_tokens { reply.tokens } else { reply.bytes };
    let longest = |with_loops: bool| {
        let replies = all.iter().filter(|reply| with_loops || !reply.looped);
        replies.max_by(|a, b| length(a).total_cmp(&length(b)))
    };
    match longest(false).or(longest(!rules.may_draft)) {
        None => (1.0 - own.tokens).min(0.0),
        // Servers count the framing of the same call differently.
        Some(longest) if longest.bytes == own.bytes => 0.0,
        Some(longest) => (length(longest) - length(own)) * if by_tokens { 1.0 } else { tokens_a_byte },
    }
}
