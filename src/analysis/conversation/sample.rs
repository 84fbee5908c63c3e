//! What is kept of a turn's reply, and the pace at which an arm writes.

use crate::analysis::request::Measured;
use crate::analysis::stats;
use crate::analysis::stream::seconds;
use crate::model::{Flag, Record, Reuse};

/// A server sends nothing of a tool call until it has read about this many tokens of framing and name.
pub(super) const FRAMING_TOKENS: f64 = 16.0;

/// One arm's complete reply to one turn in one round.
#[derive(Debug, Clone, Default)]
pub(in crate::analysis) struct Sample {
    pub reuse: Reuse,
    /// The server's counts.
    pub prompt_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    /// Of the reply. They are an estimate, or in doubt, unless it `is_counted`.
    pub tokens: f64,
    pub is_counted: bool,
    /// Of the reply in the one spelling that arms are compared on.
    pub bytes: f64,
    pub e2e_s: f64,
    /// The wait for the first token, if the reply shows when that was made.
    pub reading_s: Option<f64>,
    /// That wait may include the framing of a call.
    pub is_framed: bool,
    /// The time between two tokens, if the reply shows it.
    pub token_s: Option<f64>,
    pub looped: bool,
    pub was_cached: bool,
    pub may_have_been_cached: bool,
}

impl Sample {
    pub fn of(record: &Record, reply: &Measured) -> Option<Self> {
        let has_any = |flags: &[Flag]| flags.iter().any(|&flag| reply.has(flag));
        let (tokens, e2e_s) = (reply.output_tokens as f64, seconds(reply.e2e_ns));
        let ttft_s = reply.ttft_s.filter(|_| !has_any(&[Flag::Buffered, Flag::HeldOutput, Flag::HiddenReasoning]));
        let is_framed = reply.has(Flag::UntimedToolCall);
        let of_a_call = ttft_s.filter(|_| is_framed && tokens >= 2.0 * FRAMING_TOKENS);
        let of_a_call = of_a_call.and_then(|ttft_s| stats::positive((e2e_s - ttft_s) / (tokens - FRAMING_TOKENS)));
        Some(Self {
            reuse: record.request.reuse.clone()?,
            prompt_tokens: record.reply.usage.prompt_tokens.filter(|&tokens| tokens > 0),
            cached_tokens: reply.cached_tokens,
            tokens,
            is_counted: !has_any(&[Flag::EstimatedTokens, Flag::MiscountedTokens, Flag::HiddenReasoning]),
            bytes: record.comparable_output().len() as f64,
            e2e_s,
            reading_s: ttft_s.or(reply.engine_prefill_s.map(|prefill_s| prefill_s.min(e2e_s))),
            is_framed,
            token_s: reply.decode_tok_s.or(reply.engine_decode_tok_s).map(f64::recip).or(of_a_call),
            looped: reply.has(Flag::Looped),
            was_cached: reply.has(Flag::Cached),
            may_have_been_cached: has_any(&[Flag::Cached, Flag::MaybeCached]),
        })
    }
}

/// Bounds on the seconds that an arm takes to write a token. They are equal where its replies show the time.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Pace {
    pub least: f64,
    /// Null if it wrote nothing.
    pub most: Option<f64>,
}

impl Pace {
    /// Null unless one of the replies has a rate. A loop flatters drafting, so it counts only if all replies loop.
    pub fn measured<'a>(samples: impl Iterator<Item = &'a Sample> + Clone) -> Option<Self> {
        let pooled = |with_loops: bool| {
            let counted = samples.clone().filter(|sample| with_loops || !sample.looped);
            let timed = counted.filter_map(|sample| Some((sample.tokens * sample.token_s?, sample.tokens)));
            let (time, tokens) = timed.fold((0.0, 0.0), |sums, (time, tokens)| (sums.0 + time, sums.1 + tokens));
            stats::positive(time / tokens)
        };
        pooled(false).or_else(|| pooled(true)).map(|token_s| Self { least: token_s, most: Some(token_s) })
    }

    /// For replies that come in one piece. An arm writes no faster than on a warm-up's short prompt, and no slower than
    /// if a turn's whole time had gone into writing.
    pub fn bounded<'a>(samples: impl Iterator<Item = &'a Sample>, on_a_warm_up: Option<f64>) -> Self {
        let most = samples.filter_map(|sample| stats::positive(sample.e2e_s / sample.tokens)).reduce(f64::min);
        Self { least: on_a_warm_up.unwrap_or(0.0).min(most.unwrap_or(0.0)), most }
    }

    /// The upper bound, held to `times` the lower one where there is one. With no cache, every turn is mostly reading.
    pub fn at_most(self, times: f64) -> f64 {
        let most = self.most.unwrap_or(0.0);
        if self.least > 0.0 { most.min(times * self.least) } else { most }
    }
}
