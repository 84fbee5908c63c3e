//! The figures and flags of one request.

use super::output::{Parts, ends_in_a_cycle};
use super::stream::{Stream, estimate_tokens, first_visible_ns, seconds};
use super::token_bounds::{UNSENT_TOKENS, exceeds};
use super::token_gaps::TokenGaps;
use super::work::Work;
use super::{Definitions, flag, stats};
use crate::model::{Cache, CaseInfo, DraftCounts, Expect, Flag, Outcome, REASONING_END, Record, Request};

/// Differences in a prompt's count below this come from chat templates.
pub(super) const TEMPLATE_TOKENS: u64 = 64;

/// What a record is read by, beside itself.
#[derive(Debug, Clone, Copy)]
pub(super) struct Setting<'a> {
    pub case: &'a CaseInfo,
    pub definitions: Definitions,
    /// Some arm may count tokens in another way than the one that sized the prompts.
    pub several_tokenizers: bool,
}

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

/// What is needed of a complete reply only until its batch has ended and been compared.
#[derive(Debug, Default)]
pub(super) struct Details {
    pub work: Option<Work>,
    pub token_gaps: TokenGaps,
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
    pub reasoned: bool,
    pub correct: Option<bool>,
    /// The cap cut its answer before that was right, so it is not judged.
    pub cut_short: bool,
    pub flags: Vec<Flag>,
}

impl Observed {
    /// `None` for a skipped case, which is no request.
    pub fn of(record: &Record, setting: Setting) -> Option<(Self, Details)> {
        let reply = &record.reply;
        let (outcome, details) = match &reply.outcome {
            Outcome::Complete { finish_reason } => {
                let (measured, details) = Measured::of(record, setting, finish_reason);
                (Ok(measured), details)
            }
            Outcome::Failed { message, .. } => (Err(message.clone()), Details::default()),
            Outcome::Skipped { .. } => return None,
        };
        let observed = Self {
            index: record.index,
            attempt: record.attempt,
            sent_ns: record.sent_ns,
            ended_ns: record.sent_ns.saturating_add(reply.end_ns.max(reply.finish_ns.unwrap_or(0))),
            late_s: seconds(record.sent_ns.saturating_sub(record.due_ns)),
            outcome,
        };
        Some((observed, details))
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
    fn of(record: &Record, setting: Setting, finish_reason: &str) -> (Self, Details) {
        let Record { request, reply, .. } = record;
        let text = reply.text();
        let parts = setting.definitions.parts(&text, record);
        let stream = Stream::of(reply, parts);
        let reading = Reading { record, setting, parts, stream: &stream };
        let mut flags: Vec<Flag> = reading.flags().collect();
        let mut details = Details::default();
        if reading.checks_counts() {
            flags.extend(reading.miscounts(finish_reason));
        }
        if setting.definitions.doubts_first_output() && !flags.contains(&Flag::MiscountedTokens) {
            flags.extend(reading.doubts_about_first_output());
        }
        let any = |causes: &[Flag]| causes.iter().any(|cause| flags.contains(cause));
        let (buffered, short, miscounted) = (Flag::Buffered, Flag::Short, Flag::MiscountedTokens);

        let prompt_tokens = counted_prompt(record)
            .unwrap_or_else(|| estimate_tokens(request.text_bytes.saturating_add(request.tool_bytes)));
        let may_be_filler = any(&[Flag::EarlyOutput]);
        let ttft_s = if may_be_filler { None } else { stream.first_output_ns().map(seconds) };
        let first_visible_ns = if may_be_filler { None } else { first_visible_ns(reply, parts.answer_start) };
        let whole_prefill =
            reading.is_cold() && !any(&[Flag::Cached, buffered, miscounted, Flag::HiddenReasoning, Flag::HeldOutput]);
        let intervals = stream.tokens.saturating_sub(1) as f64;
        let check = setting.case.expect.as_ref().map(|expect| reading.check(expect));
        let measured = Self {
            finish_reason: finish_reason.to_owned(),
            prompt_tokens,
            output_tokens: stream.tokens,
            cached_tokens: reply.usage.cached_tokens,
            ttft_s,
            first_visible_s: first_visible_ns.map(seconds),
            e2e_ns: reply.finish_ns.unwrap_or(reply.end_ns),
            prefill_tok_s: stats::quotient(Some(prompt_tokens as f64), ttft_s).filter(|_| whole_prefill),
            decode_tok_s: stream.decode_rate().filter(|_| !any(&[buffered, short, miscounted, Flag::EarlyOutput])),
            engine_decode_tok_s: stats::quotient(Some(intervals), reply.server.decode_s)
                .filter(|_| !any(&[short, miscounted])),
            engine_prefill_s: reply.server.prefill_s.and_then(stats::positive),
            draft: reply.server.draft,
            reasoned: reading.reasoned(),
            correct: check.flatten(),
            cut_short: check == Some(None),
            flags,
        };
        if reading.checks_counts() {
            details.work = Some(Work::of(record, setting.case, &stream, &measured.flags, measured.reasoned));
            details.token_gaps = TokenGaps::of(&stream, measured.has(Flag::Buffered) || may_be_filler);
        }
        (measured, details)
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }
}

/// A complete reply, taken apart.
struct Reading<'a> {
    record: &'a Record,
    setting: Setting<'a>,
    parts: Parts<'a>,
    stream: &'a Stream,
}

impl Reading<'_> {
    fn checks_counts(&self) -> bool {
        self.setting.definitions.checks_counts()
    }

    fn is_cold(&self) -> bool {
        self.setting.case.cache != Cache::Warm
    }

    fn reasoned(&self) -> bool {
        // Some servers count an empty block as reasoning.
        let empty_block = if self.checks_counts() { UNSENT_TOKENS } else { 0 };
        self.record.reply.reads.iter().any(|read| !read.reasoning.trim().is_empty())
            || !self.parts.inline_reasoning.is_empty()
            || self.stream.hidden_tokens > empty_block
    }

    fn flags(&self) -> impl Iterator<Item = Flag> {
        let Self { record: Record { request, reply, .. }, parts, stream, .. } = self;
        let (prompt, cached, cold) = (counted_prompt(self.record), reply.usage.cached_tokens, self.is_cold());
        // On a warm turn some servers count only the tokens that are new.
        let whole_prompt = prompt.filter(|_| cold || !self.checks_counts());
        let truncated = whole_prompt.is_some_and(|tokens| self.is_truncated(tokens));
        let ending = match reply.tool_calls().pop() {
            Some(call) => call.arguments,
            None if parts.answer.is_empty() => reply.reasoning() + parts.inline_reasoning,
            None => parts.answer.to_owned(),
        };
        flag::raised([
            (Flag::Buffered, stream.is_buffered()),
            (Flag::Short, stream.is_short()),
            (Flag::EstimatedTokens, stream.estimated || prompt.is_none()),
            (Flag::Cached, cold && cached.is_some_and(|cached| cached > TEMPLATE_TOKENS.max(prompt.unwrap_or(0) / 10))),
            (Flag::MaybeCached, cold && request.marker_seen && cached.is_none()),
            (Flag::TruncatedPrompt, truncated),
            (Flag::ToolsIgnored, !truncated && whole_prompt.is_some_and(|it| leaves_no_room_for_tools(it, request))),
            (Flag::Thinking, request.thinking_off && self.reasoned()),
            (Flag::Looped, ends_in_a_cycle(&ending)),
        ])
    }

    fn doubts_about_first_output(&self) -> impl Iterator<Item = Flag> {
        let Self { record, setting: Setting { case, .. }, stream, .. } = self;
        let is_alone = case.concurrency <= 1 && case.rate.is_none() && record.due_ns == record.sent_ns;
        flag::raised([
            (Flag::EarlyOutput, is_alone && stream.may_open_with_filler()),
            (Flag::HeldOutput, !stream.decodes_before_its_first_output() && stream.holds_back_its_first_tokens()),
        ])
    }

    fn is_truncated(&self, prompt_tokens: u64) -> bool {
        let text_bytes = self.record.request.text_bytes;
        // A case's length is that of the whole prompt or of its padding, so the prompt is at least that long.
        let sized =
            self.setting.case.context.filter(|&tokens| tokens <= text_bytes && self.checks_counts()).unwrap_or(0);
        let least = sized - sized / if self.setting.several_tokenizers { 5 } else { 10 };
        let with_template = prompt_tokens.saturating_add(TEMPLATE_TOKENS);
        with_template <= text_bytes / 8 || prompt_tokens < least && with_template <= sized
    }

    /// Holds the count against the stream, and the reply against the request.
    fn miscounts(&self, finish_reason: &str) -> impl Iterator<Item = Flag> {
        let Self { record: Record { request, reply, .. }, parts, stream, setting } = self;
        let cap = request.cap();
        // Some servers leave reasoning out of the cap, and an estimate can be far too high.
        let capped_tokens = match stream.is_counted() {
            true => stream.tokens.saturating_sub(reply.usage.reasoning_tokens.unwrap_or(0)),
            false => stream.tokens / 2,
        };
        let over_cap = cap.is_some_and(|cap| exceeds(capped_tokens, cap, UNSENT_TOKENS));
        let miscounted = !stream.count_fits(reply, self.reasoned()) || over_cap && !stream.bears_out_its_count();
        let fixed_length = cap.filter(|_| setting.case.full_length || request.forces_length());
        let empty = stream.is_empty();
        flag::raised([
            (Flag::EmptyReply, empty),
            (Flag::MiscountedTokens, miscounted && !empty),
            (Flag::HiddenReasoning, stream.decodes_before_its_first_output()),
            (Flag::UntimedToolCall, stream.is_untimed_tool_call()),
            (Flag::OverCap, over_cap),
            (Flag::ShortOfLength, !empty && fixed_length.is_some_and(|cap| stream.falls_short_of(cap))),
            (Flag::NoAnswer, !empty && parts.answer.trim().is_empty() && !stream.calls_tools),
            (Flag::NoFinishReason, finish_reason == "unreported"),
        ])
    }

    /// `None` for an answer that the cap cut while it could still have become right.
    fn check(&self, expect: &Expect) -> Option<bool> {
        let (answer, calls) = (self.parts.answer, self.record.reply.tool_calls());
        if !self.checks_counts() {
            return Some(expect.holds_of_answer(answer.split_once(REASONING_END).map_or(answer, |it| it.1), &calls));
        }
        let right = expect.holds_of_answer(answer, &calls);
        (right || !self.stream.reached_the_cap || expect.forbids(answer)).then_some(right)
    }
}

fn counted_prompt(record: &Record) -> Option<u64> {
    record.reply.usage.prompt_tokens.filter(|&tokens| tokens > 0)
}

/// Holds the count against the least that the leanest template and tokenizer would need.
fn leaves_no_room_for_tools(prompt_tokens: u64, request: &Request) -> bool {
    const FRAMING_TOKENS: u64 = 16;
    request.tool_bytes > 0 && prompt_tokens < FRAMING_TOKENS + request.text_bytes / 6 + request.tool_bytes / 8
}
