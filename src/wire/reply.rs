//! From the timed bytes of a stream to a [`Reply`]. No I/O and no clock.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::calls::Calls;
use super::fault::{self, Fault};
use super::protocol::{COMPLETED, Delta, Event, Output, Protocol, whole};
use super::{filler, sse};
use crate::model::{DraftCounts, Failure, Outcome, Read, Reply, ServerFigures, ToolCall, Usage};
use crate::preset::ReplyPointers;

const STREAM_LIMIT_MIB: usize = 256;
const OUTPUT_LIMIT_MIB: usize = 16;
const OUTPUT_EVENT_LIMIT: u64 = 500_000;
/// Of a body that turns out to be no event stream, this much is kept to explain it.
const OPENING_BYTES: usize = 4096;
const ABORTS: [&str; 6] = ["abort", "aborted", "error", "cancelled", "canceled", "timeout"];
/// What gateways send as data to keep a connection open.
const KEEP_ALIVES: [&str; 5] = ["ping", "keepalive", "keep-alive", "heartbeat", "null"];
/// Stands for the finish reason of a reply that ended in good order, short of its cap, and gave none.
pub(super) const UNREPORTED: &str = "unreported";

pub struct ReplyReader {
    protocol: &'static dyn Protocol,
    decoder: sse::Decoder,
    stream_bytes: usize,
    last_push_ns: u64,
    opening: Vec<u8>,
    events: Events,
}

/// What the events so far add up to.
#[derive(Default)]
struct Events {
    reply: Reply,
    finish_reason: Option<String>,
    failure: Option<Fault>,
    cap: Option<u64>,
    /// The `index` of the choice that brought the latest output.
    index: u32,
    /// The latest counts came as the closing ones do, and not as running counts beside some output.
    has_closing_counts: bool,
    any: bool,
    done: bool,
    output_events: u64,
    output_event_limit: u64,
    output_bytes: usize,
    calls: Calls,
    /// The id and model of the latest output, how many outputs in a row have had them, and the reads before those.
    source: [String; 2],
    outputs_of_source: u64,
    reads_before_source: usize,
    /// The top-level fields of the events that close the stream, where servers put their own figures.
    closing: Map<String, Value>,
}

impl ReplyReader {
    /// `cap` is the request's token cap. A server that streams far past it is cut off.
    pub fn new(protocol: &'static dyn Protocol, cap: Option<u64>) -> Self {
        let generous = cap.map_or(u64::MAX, |cap| cap.saturating_mul(16).saturating_add(4096));
        let events = Events { cap, output_event_limit: generous.min(OUTPUT_EVENT_LIMIT), ..Events::default() };
        Self {
            protocol,
            decoder: sse::Decoder::default(),
            stream_bytes: 0,
            last_push_ns: 0,
            opening: Vec::new(),
            events,
        }
    }

    /// Takes bytes that arrived `at_ns` after the send. Pieces with one time are one network read.
    pub fn push(&mut self, at_ns: u64, bytes: &[u8]) {
        let decoded = self.decoder.offer(bytes, |offer| self.events.take(self.protocol, at_ns, &offer));
        self.last_push_ns = at_ns;
        if !self.events.any {
            self.opening.extend(bytes.iter().take(OPENING_BYTES - self.opening.len()));
        }
        self.stream_bytes += bytes.len();
        if decoded.is_err() {
            self.events.passed(format!("{} MiB in one line or event", sse::EVENT_LIMIT_MIB));
        } else if self.stream_bytes > STREAM_LIMIT_MIB << 20 {
            self.events.passed(format!("{STREAM_LIMIT_MIB} MiB"));
        }
    }

    /// Takes a reply that was not streamed, as one read.
    pub(super) fn push_whole(&mut self, at_ns: u64, reply: Value) {
        for event in self.protocol.events_of(reply) {
            self.push(at_ns, format!("data: {event}\n\n").as_bytes());
        }
    }

    /// For a reader that was made before the request's cap was known.
    pub(super) fn set_cap(&mut self, cap: Option<u64>) {
        self.events.cap = cap;
    }

    /// Nothing that follows could change the reply.
    pub fn is_over(&self) -> bool {
        self.events.done || self.events.failure.is_some()
    }

    pub(super) fn finish_ns(&self) -> Option<u64> {
        self.events.reply.finish_ns
    }

    pub(super) fn last_output_ns(&self) -> Option<u64> {
        self.events.reply.reads.last().map(|read| read.at_ns)
    }

    /// A text field of the events that closed the stream, such as `model`.
    pub(super) fn closing_text(&self, field: &str) -> Option<&str> {
        self.events.closing.get(field)?.as_str().filter(|text| !text.is_empty())
    }

    /// Fails the reply even if it has a finish reason.
    pub(super) fn fail(&mut self, fault: Fault) {
        self.events.failure.get_or_insert(fault);
    }

    /// `broke` says why the stream ended, if not by itself. After a finish reason that no longer matters.
    pub fn finish(self, end_ns: u64, broke: Option<Outcome>, pointers: &ReplyPointers) -> Reply {
        self.finish_with(end_ns, broke, pointers, |fault| fault)
    }

    /// [`Self::finish`], passing a fault that quotes the stream through `sanitize`.
    pub(super) fn finish_with(
        mut self,
        end_ns: u64,
        broke: Option<Outcome>,
        pointers: &ReplyPointers,
        sanitize: impl Fn(Fault) -> Fault,
    ) -> Reply {
        // A last line with no line end counts if it is a whole chunk.
        let _ = self
            .decoder
            .offer(b"\n", |offer| offer.is_open && self.events.take(self.protocol, self.last_push_ns, &offer));
        let finish_reason = self.events.stated_finish_reason().or_else(|| self.events.implied_finish_reason());
        let foreign_reads = self.events.foreign_reads();
        let Events { mut reply, failure, any, closing, .. } = self.events;
        let complete = finish_reason.map(|finish_reason| Outcome::Complete { finish_reason });
        let failed = |fault| Outcome::from(sanitize(fault));
        let ending = failure.map(failed).or(complete).or(broke);
        reply.outcome = ending.unwrap_or_else(|| failed(unfinished(any, &self.opening)));
        reply.end_ns = end_ns;
        reply.server = server_figures(&Value::Object(closing), pointers);
        if !reply.reads.is_empty() && reply.usage.completion_tokens == Some(0) {
            // Some gateways fill in zeros for counts that they do not have.
            reply.usage.completion_tokens = None;
        }
        if self.protocol.counts_cached_apart() {
            reply.usage.prompt_tokens = reply.usage.prompt_tokens.map(|it| it + reply.usage.cached_tokens.unwrap_or(0));
        }
        reply.usage.prompt_tokens.take_if(|tokens| *tokens == 0);
        filler::remove(&mut reply, foreign_reads);
        if !counts_are_running(&reply.reads) {
            reply.reads.iter_mut().for_each(|read| read.tokens = None);
        }
        reply
    }
}

impl Events {
    /// Returns whether the event was read. One that is still open is left alone unless it is a whole chunk already.
    fn take(
        &mut self,
        protocol: &dyn Protocol,
        at_ns: u64,
        sse::Offer { event, is_open, is_named }: &sse::Offer,
    ) -> bool {
        let data = event.data.trim_ascii();
        if self.done || self.failure.is_some() {
            return true;
        }
        // A token may end inside a character, and some servers send its bytes as they are.
        let text = std::str::from_utf8(data).map_or_else(|_| String::from_utf8_lossy(data), Cow::Borrowed);
        match protocol.read(&text, self.finish_reason.is_some()) {
            Event::Unreadable { .. } if !event.is_error && is_keep_alive(&text, *is_named) => return true,
            Event::Unreadable { .. } if *is_open => return false,
            _ if event.is_error => self.failure = Some(fault::in_stream(data)),
            Event::Error => self.failure = Some(fault::in_stream(data)),
            Event::Delta(delta) => self.delta(at_ns, delta, &text),
            Event::End => self.done = true,
            Event::Unreadable { may_hold_output: false } if *is_named => return true,
            Event::Unreadable { .. } => {
                self.failure = Some(Fault::new(Failure::Malformed, format!("an event is not a chat chunk: {text}")))
            }
        }
        self.any = true;
        true
    }

    fn delta(&mut self, at_ns: u64, delta: Delta, text: &str) {
        let counted = delta.usage.and_then(|usage| usage.completion_tokens);
        let (only_closes, events_before) = (delta.output.is_none(), self.output_events);
        if let Some(output) = delta.output {
            self.output(Read { at_ns, tokens: counted.or(delta.running_count), ..Read::default() }, output);
        }
        let has_output = self.output_events > events_before;
        if has_output {
            if self.source != delta.source {
                self.source = delta.source.map(str::to_owned);
                (self.outputs_of_source, self.reads_before_source) = (0, self.reply.reads.len() - 1);
            }
            self.outputs_of_source += 1;
        }
        if has_output || counted.is_some() {
            self.has_closing_counts = counted.is_some()
                && (!has_output || (events_before > 0 && self.reply.usage.completion_tokens.is_none()));
        }
        if let Some(usage) = delta.usage {
            update(&mut self.reply.usage, usage);
        }
        if (only_closes || self.finish_reason.is_some()) && self.closing.len() < 256 {
            let fields: Map<String, Value> = serde_json::from_str(text).unwrap_or_default();
            self.closing.extend(fields.into_iter().filter(|(_, value)| !value.is_null()));
        }
        self.closing.extend(delta.model.map(|model| ("model".to_owned(), model.into())));
        self.done |= delta.is_last;
    }

    /// The reads before the reply's own id and model. Some servers give every chunk a new id, or only the first any.
    fn foreign_reads(&self) -> usize {
        let is_steady = self.outputs_of_source > 1 && self.source.iter().any(|name| !name.is_empty());
        if is_steady { self.reads_before_source } else { 0 }
    }

    /// `read` holds the event's time and its running count.
    fn output(&mut self, read: Read, output: Output) {
        let Output { index, text, reasoning, calls, finish_reason } = output;
        let tool_calls = calls.into_iter().filter_map(|part| self.calls.place(part)).collect();
        if self.add(Read { text, reasoning, tool_calls, ..read }) && std::mem::replace(&mut self.index, index) > index {
            let fault = Fault::new(Failure::Malformed, "the stream mixes several choices");
            self.failure = Some(fault.advising("bench times one reply to a request; leave `n` at 1"));
        }
        match finish_reason.as_deref() {
            None => {}
            Some(reason) if ABORTS.contains(&reason) => {
                let cause = format!("the server gave up on the reply (finish reason `{reason}`)");
                self.failure = Some(Fault::new(Failure::StreamError, cause));
            }
            Some(reason) => {
                self.reply.finish_ns.get_or_insert(read.at_ns);
                self.finish_reason.get_or_insert_with(|| reason.to_owned());
            }
        }
    }

    fn stated_finish_reason(&self) -> Option<String> {
        let reached_the_cap = self.cap.is_some() && self.reply.usage.completion_tokens >= self.cap;
        let reason = match self.finish_reason.as_deref()? {
            COMPLETED if reached_the_cap => "length",
            COMPLETED if self.reply.reads.iter().any(|read| !read.tool_calls.is_empty()) => "tool_calls",
            COMPLETED => "stop",
            reason => reason,
        };
        Some(reason.to_owned())
    }

    /// `[DONE]` alone proves nothing, since servers send it after a failure too. With the closing counts it does.
    fn implied_finish_reason(&self) -> Option<String> {
        let tokens = self.reply.usage.completion_tokens.filter(|&tokens| tokens > 0)?;
        let reason = if self.cap.is_some_and(|cap| tokens >= cap) { "length" } else { UNREPORTED };
        (self.done && self.has_closing_counts && self.output_events > 0).then(|| reason.to_owned())
    }

    /// Returns whether the read held any output.
    fn add(&mut self, read: Read) -> bool {
        let calls = read.tool_calls.iter().map(|call| size_of::<ToolCall>() + call.name.len() + call.arguments.len());
        let bytes = read.text.len() + read.reasoning.len() + calls.sum::<usize>();
        if bytes == 0 {
            return false;
        }
        match self.reply.reads.last_mut() {
            Some(last) if last.at_ns == read.at_ns => {
                last.events += 1;
                last.text += &read.text;
                last.reasoning += &read.reasoning;
                last.tool_calls.extend(read.tool_calls);
                last.tokens = read.tokens;
            }
            _ => self.reply.reads.push(read),
        }
        self.output_events += 1;
        self.output_bytes += bytes;
        if self.output_events > self.output_event_limit {
            self.passed(format!("{} events, far beyond the token cap", self.output_event_limit));
        } else if self.output_bytes > OUTPUT_LIMIT_MIB << 20 {
            self.passed(format!("{OUTPUT_LIMIT_MIB} MiB of output"));
        }
        true
    }

    fn passed(&mut self, limit: String) {
        if !self.done {
            self.failure.get_or_insert(Fault::new(Failure::Limit, format!("the stream passed the limit of {limit}")));
        }
    }
}

/// Data that carries nothing: a blank, a comment in the wrong place, a known word, or a named event's plain text.
fn is_keep_alive(data: &str, is_named: bool) -> bool {
    let is_word = KEEP_ALIVES.iter().any(|word| data.trim_matches(['"', '[', ']']).eq_ignore_ascii_case(word));
    data.is_empty() || data.starts_with(':') || is_word || (is_named && !data.starts_with('{'))
}

fn update(usage: &mut Usage, newer: Usage) {
    usage.prompt_tokens = newer.prompt_tokens.or(usage.prompt_tokens);
    usage.completion_tokens = newer.completion_tokens.or(usage.completion_tokens);
    usage.cached_tokens = newer.cached_tokens.or(usage.cached_tokens);
    usage.reasoning_tokens = newer.reasoning_tokens.or(usage.reasoning_tokens);
}

/// Counts mean "tokens so far" only if the first and the last output have one, and they rise in between.
fn counts_are_running(reads: &[Read]) -> bool {
    let ends = reads.first().and_then(|read| read.tokens).zip(reads.last().and_then(|read| read.tokens));
    ends.is_some_and(|(first, last)| 0 < first && first < last)
        && reads.iter().filter_map(|read| read.tokens).is_sorted()
}

fn unfinished(any_event: bool, opening: &[u8]) -> Fault {
    let opening = opening.trim_ascii();
    let is_stream = [":", "data", "event", "id:", "retry:"].iter().any(|start| opening.starts_with(start.as_bytes()));
    if any_event || opening.is_empty() || is_stream {
        return Fault::new(Failure::Truncated, "the stream ended with no finish reason");
    }
    if serde_json::from_slice::<Value>(opening).is_ok_and(|body| !body["error"].is_null()) {
        return fault::in_stream(opening);
    }
    Fault::new(Failure::Malformed, format!("the answer is not an event stream: {}", fault::message_in(opening)))
        .advising("the server must support `stream: true`")
}

fn server_figures(closing: &Value, pointers: &ReplyPointers) -> ServerFigures {
    let number = |pointer: &Option<String>| match closing.pointer(pointer.as_deref()?)? {
        Value::Array(by_depth) => by_depth.iter().map(Value::as_f64).sum(),
        Value::Object(by_depth) => by_depth.values().map(Value::as_f64).sum(),
        value => value.as_f64(),
    };
    let seconds = |s, ms| number(s).or(number(ms).map(|ms| ms / 1000.0)).filter(|&seconds| seconds > 0.0);
    ServerFigures {
        prefill_s: seconds(&pointers.prefill_s, &pointers.prefill_ms),
        decode_s: seconds(&pointers.decode_s, &pointers.decode_ms),
        draft: DraftCounts {
            drafted: whole(number(&pointers.drafted)),
            accepted: whole(number(&pointers.accepted)),
            steps: whole(number(&pointers.steps)),
        },
    }
}
