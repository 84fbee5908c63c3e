//! From the timed bytes of a chat stream to a [`Reply`]. No I/O and no clock.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{fault, sse};
use crate::model::{DraftCounts, Failure, Outcome, Read, Reply, ServerFigures, ToolCall, Usage};
use crate::preset::ReplyPointers;

const STREAM_LIMIT_MIB: usize = 256;
const OUTPUT_LIMIT_MIB: usize = 16;
const OUTPUT_EVENT_LIMIT: u64 = 500_000;
/// Of a body that turns out to be no event stream, this much is kept to explain it.
const OPENING_BYTES: usize = 4096;
const ABORTS: [&str; 6] = ["abort", "aborted", "error", "cancelled", "canceled", "timeout"];

/// The fields that every event is read for. The rest is skipped without allocation.
#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Counts>,
    timings: Option<Timings>,
    error: Option<IgnoredAny>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u32>,
    delta: Option<Delta>,
    #[serde(borrow)]
    finish_reason: Option<Cow<'a, str>>,
}

#[derive(Default, Deserialize)]
struct Delta {
    content: Option<Content>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<CallPart>>,
    function_call: Option<Function>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<Value>),
}

#[derive(Deserialize)]
struct CallPart {
    index: Option<u32>,
    function: Option<Function>,
}

#[derive(Deserialize)]
struct Function {
    name: Option<String>,
    /// Text by the specification; some servers send the object itself.
    arguments: Option<Value>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<f64>,
    completion_tokens: Option<f64>,
    reasoning_tokens: Option<f64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<f64>,
    reasoning_tokens: Option<f64>,
}

#[derive(Deserialize)]
struct Timings {
    predicted_n: Option<f64>,
}

#[derive(Default)]
pub struct ReplyReader {
    decoder: sse::Decoder,
    stream_bytes: usize,
    opening: Vec<u8>,
    events: Events,
}

/// What the events so far add up to.
#[derive(Default)]
struct Events {
    reply: Reply,
    finish_reason: Option<String>,
    failure: Option<Outcome>,
    any: bool,
    done: bool,
    output_events: u64,
    output_event_limit: u64,
    output_bytes: usize,
    calls: u32,
    /// The top-level fields of the events that close the stream, where servers put their own figures.
    closing: Map<String, Value>,
}

impl ReplyReader {
    /// `cap` is the request's token cap. A server that streams far past it is cut off.
    pub fn new(cap: Option<u64>) -> Self {
        let generous = cap.map_or(u64::MAX, |cap| cap.saturating_mul(16).saturating_add(4096));
        let events = Events { output_event_limit: generous.min(OUTPUT_EVENT_LIMIT), ..Events::default() };
        Self { events, ..Self::default() }
    }

    /// Takes bytes that arrived `at_ns` after the send. Pieces with one time are one network read.
    pub fn push(&mut self, at_ns: u64, bytes: &[u8]) {
        let decoded = self.decoder.push(bytes, |event| self.events.take(at_ns, &event));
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

    /// Nothing that follows could change the reply.
    pub fn is_over(&self) -> bool {
        self.events.done || self.events.failure.is_some()
    }

    pub(super) fn has_finished(&self) -> bool {
        self.events.finish_reason.is_some()
    }

    pub(super) fn last_output_ns(&self) -> Option<u64> {
        self.events.reply.reads.last().map(|read| read.at_ns)
    }

    pub(super) fn fingerprint(&self) -> Option<&str> {
        self.events.closing.get("system_fingerprint")?.as_str()
    }

    /// `broke` says why the stream ended, if not by itself. After a finish reason that no longer matters.
    pub fn finish(self, end_ns: u64, broke: Option<Outcome>, pointers: &ReplyPointers) -> Reply {
        let Events { mut reply, finish_reason, failure, any, closing, .. } = self.events;
        let complete = finish_reason.map(|finish_reason| Outcome::Complete { finish_reason });
        reply.outcome = failure.or(complete).or(broke).unwrap_or_else(|| unfinished(any, &self.opening));
        reply.end_ns = end_ns;
        reply.server = server_figures(&Value::Object(closing), pointers);
        if !reply.reads.is_empty() && reply.usage.completion_tokens == Some(0) {
            // Some gateways fill in zeros for counts that they do not have.
            reply.usage.completion_tokens = None;
        }
        reply.usage.prompt_tokens.take_if(|tokens| *tokens == 0);
        if !counts_are_running(&reply.reads) {
            reply.reads.iter_mut().for_each(|read| read.tokens = None);
        }
        reply
    }
}

impl Events {
    fn take(&mut self, at_ns: u64, event: &sse::Event) {
        let data = event.data.trim_ascii();
        if self.done || self.failure.is_some() || (data.is_empty() && !event.is_error) {
            return;
        }
        self.any = true;
        if event.is_error {
            self.failure = Some(fault::in_stream(data));
        } else if data == b"[DONE]" {
            self.done = true;
        } else {
            // A token may end inside a character, and some servers send its bytes as they are.
            let text = std::str::from_utf8(data).map_or_else(|_| String::from_utf8_lossy(data), Cow::Borrowed);
            match serde_json::from_str::<Chunk>(&text) {
                Ok(chunk) if chunk.error.is_some() || chunk.object.is_some_and(|kind| kind.get() == r#""error""#) => {
                    self.failure = Some(fault::in_stream(data));
                }
                Ok(chunk) => self.chunk(at_ns, chunk, &text),
                Err(_) => {
                    let message = format!("an event is not a chat chunk: {text}");
                    self.failure = Some(fault::failed(Failure::Malformed, message));
                }
            }
        }
    }

    fn chunk(&mut self, at_ns: u64, chunk: Chunk, text: &str) {
        let counted = chunk.usage.as_ref().and_then(|usage| whole(usage.completion_tokens));
        let tokens = counted.or(chunk.timings.and_then(|timings| whole(timings.predicted_n)));
        if let Some(counts) = chunk.usage {
            counts.update(&mut self.reply.usage);
        }
        let choice = chunk.choices.into_iter().flatten().find(|choice| choice.index.unwrap_or(0) == 0);
        let has_choice = choice.is_some();
        if let Some(Choice { delta, finish_reason, .. }) = choice {
            let read = self.output(delta.unwrap_or_default());
            self.add(Read { at_ns, tokens, ..read });
            match finish_reason.as_deref() {
                None | Some("") => {}
                Some(reason) if ABORTS.contains(&reason) => {
                    let message = format!("the server gave up on the reply (finish reason `{reason}`)");
                    self.failure = Some(fault::failed(Failure::StreamError, message));
                }
                Some(reason) => {
                    self.reply.finish_ns.get_or_insert(at_ns);
                    self.finish_reason.get_or_insert_with(|| reason.to_owned());
                }
            }
        }
        if (!has_choice || self.finish_reason.is_some()) && self.closing.len() < 256 {
            let fields: Map<String, Value> = serde_json::from_str(text).unwrap_or_default();
            self.closing.extend(fields.into_iter().filter(|(_, value)| !value.is_null()));
        }
    }

    fn output(&mut self, delta: Delta) -> Read {
        let mut text = match delta.content {
            Some(Content::Text(text)) => text,
            Some(Content::Parts(parts)) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            None => String::new(),
        };
        text.extend(delta.refusal);
        // mlx-vlm sends the same text in both fields.
        let reasoning = delta.reasoning_content.filter(|text| !text.is_empty()).or(delta.reasoning).unwrap_or_default();
        let legacy = delta.function_call.map(|function| CallPart { index: Some(0), function: Some(function) });
        let parts = delta.tool_calls.into_iter().flatten().chain(legacy);
        Read { text, reasoning, tool_calls: parts.filter_map(|part| self.call(part)).collect(), ..Read::default() }
    }

    fn call(&mut self, part: CallPart) -> Option<ToolCall> {
        let function = part.function?;
        let name = function.name.unwrap_or_default();
        let arguments = match function.arguments {
            Some(Value::String(text)) => text,
            other => other.map(|value| value.to_string()).unwrap_or_default(),
        };
        // Without an index, each name opens the next call.
        self.calls += u32::from(!name.is_empty());
        let index = part.index.unwrap_or(self.calls.saturating_sub(1));
        (!name.is_empty() || !arguments.is_empty()).then_some(ToolCall { index, name, arguments })
    }

    fn add(&mut self, read: Read) {
        let calls = read.tool_calls.iter().map(|call| size_of::<ToolCall>() + call.name.len() + call.arguments.len());
        let bytes = read.text.len() + read.reasoning.len() + calls.sum::<usize>();
        if bytes == 0 {
            return;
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
    }

    fn passed(&mut self, limit: String) {
        if !self.done {
            self.failure
                .get_or_insert(fault::failed(Failure::Limit, format!("the stream passed the limit of {limit}")));
        }
    }
}

impl Counts {
    fn update(self, usage: &mut Usage) {
        let cached = self.prompt_tokens_details.and_then(|details| details.cached_tokens);
        let reasoning = self.completion_tokens_details.and_then(|details| details.reasoning_tokens);
        usage.prompt_tokens = whole(self.prompt_tokens).or(usage.prompt_tokens);
        usage.completion_tokens = whole(self.completion_tokens).or(usage.completion_tokens);
        usage.cached_tokens = whole(cached).or(usage.cached_tokens);
        usage.reasoning_tokens = whole(reasoning.or(self.reasoning_tokens)).or(usage.reasoning_tokens);
    }
}

/// A count, if the number can be one. The bound keeps sums over a run from overflowing.
pub(super) fn whole(number: Option<f64>) -> Option<u64> {
    number.filter(|number| (0.0..1e15).contains(number)).map(|number| number as u64)
}

/// Counts mean "tokens so far" only if the first and the last output have one, and they rise in between.
fn counts_are_running(reads: &[Read]) -> bool {
    let ends = reads.first().and_then(|read| read.tokens).zip(reads.last().and_then(|read| read.tokens));
    ends.is_some_and(|(first, last)| 0 < first && first < last)
        && reads.iter().filter_map(|read| read.tokens).is_sorted()
}

fn unfinished(any_event: bool, opening: &[u8]) -> Outcome {
    let opening = opening.trim_ascii();
    let is_stream = [":", "data", "event", "id:", "retry:"].iter().any(|start| opening.starts_with(start.as_bytes()));
    if any_event || opening.is_empty() || is_stream {
        return fault::failed(Failure::Truncated, "the stream ended with no finish reason");
    }
    if serde_json::from_slice::<Value>(opening).is_ok_and(|body| !body["error"].is_null()) {
        return fault::in_stream(opening);
    }
    let (said, help) = (fault::message_in(opening), fault::HELP);
    let message = format!("the answer is not an event stream: {said}{help}the server must support `stream: true`");
    fault::failed(Failure::Malformed, message)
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
