//! The figures and flags of one request.

use super::output::{Parts, ends_in_a_cycle};
use super::stream::{Stream, estimate_tokens, first_visible_ns, seconds};
use super::{flag, stats};
use crate::model::{Cache, CaseInfo, DraftCounts, Flag, Outcome, Record, Request};

/// Differences in a prompt's count below this come from chat templates.
pub(super) const TEMPLATE_TOKENS: u64 = 64;

/// All that is kept of a record.
#[derive(Debug)]
pub(super) struct Observed {
    pub index: u32,
    pub attempt: u32,
    /// From the start of the batch.
    pub sent_ns: u64,
    pub ended_ns: u64,
    /// How long after it was due it left.
    pub late_s: f64,
    pub outcome: Result<Measured, String>,
}

/// A complete reply.
#[derive(Debug)]
pub(super) struct Measured {
    pub finish_reason: String,
    pub prompt_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: Option<u64>,
    pub ttft_s: Option<f64>,
    pub first_visible_s: Option<f64>,
    pub e2e_ns: u64,
    pub prefill_tok_s: Option<f64>,
    pub decode_tok_s: Option<f64>,
    pub engine_decode_tok_s: Option<f64>,
    pub engine_prefill_s: Option<f64>,
    pub draft: DraftCounts,
    pub correct: Option<bool>,
    pub flags: Vec<Flag>,
}

impl Observed {
    /// `None` for a skipped case, which is no request.
    pub fn of(record: &Record, case: &CaseInfo) -> Option<Self> {
        let reply = &record.reply;
        let outcome = match &reply.outcome {
            Outcome::Complete { finish_reason } => Ok(Measured::of(record, case, finish_reason)),
            Outcome::Failed { message, .. } => Err(message.clone()),
            Outcome::Skipped { .. } => return None,
        };
        Some(Self {
            index: record.index,
            attempt: record.attempt,
            sent_ns: record.sent_ns,
            ended_ns: record.sent_ns.saturating_add(reply.end_ns.max(reply.finish_ns.unwrap_or(0))),
            late_s: seconds(record.sent_ns.saturating_sub(record.due_ns)),
            outcome,
        })
    }

    pub fn measured(&self) -> Option<&Measured> {
        self.outcome.as_ref().ok()
    }

    /// One of its times, counted from when the request was due.
    pub fn since_due(&self, time: impl Fn(&Measured) -> Option<f64>) -> Option<f64> {
        Some(self.late_s + time(self.measured()?)?)
    }
}

impl Measured {
    fn of(record: &Record, case: &CaseInfo, finish_reason: &str) -> Self {
        let Record { request, reply, .. } = record;
        let text = reply.text();
        let parts = Parts::of(&text);
        let stream = Stream::of(reply, parts);
        let flags = flags_of(record, case, &stream, parts);
        let flagged = |flag| flags.contains(&flag);

        let prompt_tokens = counted_prompt(record)
            .unwrap_or_else(|| estimate_tokens(request.text_bytes.saturating_add(request.tool_bytes)));
        let ttft_s = stream.first_output_ns().map(seconds);
        let whole_prefill = case.cache != Cache::Warm && !flagged(Flag::Cached) && !flagged(Flag::Buffered);
        let intervals = stream.tokens.saturating_sub(1) as f64;
        Self {
            finish_reason: finish_reason.to_owned(),
            prompt_tokens,
            output_tokens: stream.tokens,
            cached_tokens: reply.usage.cached_tokens,
            ttft_s,
            first_visible_s: first_visible_ns(reply, text.len() - parts.answer.len()).map(seconds),
            e2e_ns: reply.finish_ns.unwrap_or(reply.end_ns),
            prefill_tok_s: stats::quotient(Some(prompt_tokens as f64), ttft_s).filter(|_| whole_prefill),
            decode_tok_s: stream.decode_rate().filter(|_| !flagged(Flag::Buffered) && !flagged(Flag::Short)),
            engine_decode_tok_s: stats::quotient(Some(intervals), reply.server.decode_s)
                .filter(|_| !flagged(Flag::Short)),
            engine_prefill_s: reply.server.prefill_s.and_then(stats::positive),
            draft: reply.server.draft,
            correct: case.expect.as_ref().map(|expect| expect.holds(parts.answer, &reply.tool_calls())),
            flags,
        }
    }
}

fn flags_of(record: &Record, case: &CaseInfo, stream: &Stream, parts: Parts) -> Vec<Flag> {
    let Record { request, reply, .. } = record;
    let prompt = counted_prompt(record);
    let cold = case.cache != Cache::Warm;
    let cached = reply.usage.cached_tokens;
    let reasoning = reply.reasoning();
    let reasoned = !reasoning.trim().is_empty() || !parts.inline_reasoning.is_empty() || stream.hidden_tokens > 0;
    let truncated = prompt.is_some_and(|tokens| tokens.saturating_add(TEMPLATE_TOKENS) <= request.text_bytes / 8);
    let ending = match reply.tool_calls().pop() {
        Some(call) => call.arguments,
        None if parts.answer.is_empty() => reasoning + parts.inline_reasoning,
        None => parts.answer.to_owned(),
    };
    flag::raised([
        (Flag::Buffered, stream.is_buffered()),
        (Flag::Short, stream.is_short()),
        (Flag::EstimatedTokens, stream.estimated || prompt.is_none()),
        (Flag::Cached, cold && cached.is_some_and(|cached| cached > TEMPLATE_TOKENS.max(prompt.unwrap_or(0) / 10))),
        (Flag::MaybeCached, cold && request.marker_seen && cached.is_none()),
        (Flag::TruncatedPrompt, truncated),
        (Flag::ToolsIgnored, !truncated && prompt.is_some_and(|tokens| leaves_no_room_for_tools(tokens, request))),
        (Flag::Thinking, request.thinking_off && reasoned),
        (Flag::Looped, ends_in_a_cycle(&ending)),
    ])
    .collect()
}

fn counted_prompt(record: &Record) -> Option<u64> {
    record.reply.usage.prompt_tokens.filter(|&tokens| tokens > 0)
}

/// Holds the count against the least that the leanest template and tokenizer would need.
fn leaves_no_room_for_tools(prompt_tokens: u64, request: &Request) -> bool {
    const FRAMING_TOKENS: u64 = 16;
    request.tool_bytes > 0 && prompt_tokens < FRAMING_TOKENS + request.text_bytes / 6 + request.tool_bytes / 8
}
