//! One line of `records.jsonl`: everything observed about one request.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub workload: String,
    pub case: String,
    pub arm: String,
    /// Counted from 1.
    pub round: u32,
    /// The request's place in its batch (one arm's requests on one case in one round), from 0.
    pub index: u32,
    /// Which resumption the marker was derived for; 0 unless an interruption may have left it in a cache.
    pub attempt: u32,
    /// Milliseconds since the Unix epoch at which the batch started. For ordering only, never for timing.
    pub batch_started_ms: i64,
    /// When the request should have left, from the start of its batch. Before `sent_ns` only under open-loop arrivals.
    pub due_ns: u64,
    /// When it left, from the start of its batch.
    pub sent_ns: u64,
    pub request: Request,
    pub reply: Reply,
    /// On the last record of a batch, and only there. A batch without it was interrupted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
}

/// What a turn's prompt has in common with that of the turn which it continues.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reuse {
    /// Of the messages and tools, as the client sends them.
    pub sent: Overlap,
    /// Where those part: `the tools`, `message 3 (tool)`. Null if the turn only appends.
    pub place: Option<String>,
    /// Of the text that the server's chat template makes of them, if the server shows it.
    pub rendered: Option<Overlap>,
    /// When a user speaks again, some templates move the tools or drop the reasoning since the user last spoke. These
    /// are the bytes of the earlier prompt that this would displace, and those of them that are reasoning.
    pub rewritable_bytes: u64,
    pub reasoning_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overlap {
    pub bytes: u64,
    pub earlier_bytes: u64,
    /// At the start of both.
    pub shared_bytes: u64,
    /// Of the rest, those that the earlier prompt held too.
    pub repeated_bytes: u64,
    /// The text around the place where they part: the earlier prompt's, then this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpts: Option<[String; 2]>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Of the exact bytes sent.
    pub sha256: String,
    /// Of the messages and tools alone. Two outputs are comparable only if this is equal.
    pub prompt_sha256: String,
    /// The body as sent, but for the middle of any string over 64 KiB.
    pub body: Value,
    /// Bytes of message text, without images or tools.
    pub text_bytes: u64,
    /// Bytes of the tool definitions as compact JSON; 0 with no tools.
    pub tool_bytes: u64,
    /// The request asked for no reasoning.
    pub thinking_off: bool,
    /// The server may have seen this marker before, and its cache could not be switched off.
    pub marker_seen: bool,
    /// For a turn of a replayed conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reuse: Option<Reuse>,
}

/// Times are nanoseconds from the send, read when a network read returned.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub outcome: Outcome,
    /// The reads that carried output, in order.
    pub reads: Vec<Read>,
    /// Arrival of the finish reason.
    pub finish_ns: Option<u64>,
    /// When the stream ended, for better or worse.
    pub end_ns: u64,
    pub usage: Usage,
    pub server: ServerFigures,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filler: Option<Filler>,
    /// The wait that a refusal asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ns: Option<u64>,
}

/// Output that came before the model's first token, and is not among the reads.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Filler {
    pub at_ns: u64,
    pub events: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Outcome {
    Complete {
        finish_reason: String,
    },
    Failed {
        kind: Failure,
        http_status: Option<u16>,
        message: String,
    },
    /// The arm cannot take this case, so it is neither a request nor a failure.
    Skipped {
        reason: String,
    },
}

impl Default for Outcome {
    fn default() -> Self {
        Self::Failed { kind: Failure::Truncated, http_status: None, message: "no reply".to_owned() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Connect,
    Http,
    /// The server refused the prompt as longer than its context.
    ContextOverflow,
    /// The server refused a request with tools, which its model or its settings cannot take.
    ToolsUnsupported,
    /// An error event, or an abort as the finish reason, under status 200.
    StreamError,
    /// The stream ended with no finish reason.
    Truncated,
    Timeout,
    Malformed,
    /// A line or the stream passed a stated size.
    Limit,
}

/// The output that one network read delivered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Read {
    pub at_ns: u64,
    /// How many events in the read carried output.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub events: u32,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// Tokens generated so far, where the server sends a running count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
}

impl Default for Read {
    fn default() -> Self {
        let (text, reasoning, tool_calls) = Default::default();
        Self { at_ns: 0, events: 1, text, reasoning, tool_calls, tokens: None }
    }
}

/// A span in the unit of records.
pub(crate) fn nanoseconds(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn one() -> u32 {
    1
}

fn is_one(events: &u32) -> bool {
    *events == 1
}

/// A whole tool call, or in a [`Read`] a fragment of one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub index: u32,
    pub name: String,
    pub arguments: String,
}

/// The server's counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub prompt_tokens: Option<u64>,
    pub completion_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
}

/// What the server says of its own work on a request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerFigures {
    pub prefill_s: Option<f64>,
    /// From its first token to its last.
    pub decode_s: Option<f64>,
    pub draft: DraftCounts,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct DraftCounts {
    pub drafted: Option<u64>,
    /// Without the model's own bonus token.
    pub accepted: Option<u64>,
    /// Every decode step, those with no draft too. A count of verify rounds alone does not belong here.
    pub steps: Option<u64>,
}

/// What was observed around a whole batch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The change in the server's draft counters. Null where they are missing or were reset.
    pub draft: DraftCounts,
    pub running_peak: Option<f64>,
    pub waiting_peak: Option<f64>,
    /// The longest that the client's own event loop ran late.
    pub client_lag_ns: u64,
    pub host: HostSample,
    /// How long bench waited because the server asked it to. The batch's clock stood still meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waited_ns: Option<u64>,
    /// The same server had had one of its tasks before in this run, or it holds a task twice.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
}

/// The machine during a batch. Memory is in MiB.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostSample {
    /// Peak resident size of a started engine's process tree.
    pub resident_peak_mib: Option<f64>,
    /// Its peak physical footprint (macOS).
    pub footprint_peak_mib: Option<f64>,
    pub gpu_used_peak_mib: Option<f64>,
    pub gpu_free_min_mib: Option<f64>,
    pub energy_j: Option<f64>,
    /// Mean cores kept busy by anything but bench and the engine. Null for an attached arm, whose processes are unknown.
    pub other_cores: Option<f64>,
    pub swapped_mib: Option<f64>,
    pub on_battery: Option<bool>,
    pub low_power: Option<bool>,
    pub throttled: Option<bool>,
}

impl HostSample {
    /// The footprint where the platform has one, because it alone counts Metal buffers.
    pub fn memory_peak_mib(&self) -> Option<f64> {
        self.footprint_peak_mib.or(self.resident_peak_mib)
    }
}

impl Reply {
    pub fn is_complete(&self) -> bool {
        matches!(self.outcome, Outcome::Complete { .. })
    }

    pub fn text(&self) -> String {
        self.reads.iter().map(|read| read.text.as_str()).collect()
    }

    pub fn reasoning(&self) -> String {
        self.reads.iter().map(|read| read.reasoning.as_str()).collect()
    }

    /// The fragments, joined by index.
    pub fn tool_calls(&self) -> Vec<ToolCall> {
        let mut calls = std::collections::BTreeMap::new();
        for part in self.reads.iter().flat_map(|read| &read.tool_calls) {
            let call = calls.entry(part.index).or_insert_with(|| ToolCall { index: part.index, ..Default::default() });
            call.name += &part.name;
            call.arguments += &part.arguments;
        }
        calls.into_values().collect()
    }
}
