//! How many tokens of a reply arrived when.

use super::output::Parts;
use super::stats;
use super::token_bounds::{TokenBounds, UNSENT_TOKENS, exceeds, unsent_tokens};
use crate::model::{Outcome, Read, Record, Reply};

/// The usual length of a token of English or code.
const BYTES_PER_TOKEN: f64 = 4.0;
/// Output that arrives within this time counts as arriving at once.
const BURST_NS: u64 = 5_000_000;
/// A silence is a gap this many times longer than the usual one.
const SILENCE_GAPS: f64 = 5.0;
const FEWEST_TOKENS_FOR_A_RATE: u64 = 8;
const CAP_REASONS: [&str; 4] = ["length", "max_tokens", "max_output_tokens", "model_length"];

pub(super) fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

pub(super) fn estimate_tokens(bytes: u64) -> u64 {
    (bytes as f64 / BYTES_PER_TOKEN).ceil() as u64
}

/// For each read with output: the seconds since the send, and the tokens so far. Exact where the server sends running
/// counts or a token a chunk; otherwise the tokens are spread over the text.
pub fn token_timeline(record: &Record) -> Vec<(f64, f64)> {
    let text = record.reply.text();
    let stream = Stream::of(&record.reply, Parts::of(&text, record));
    stream.arrivals.iter().map(|arrival| (seconds(arrival.at_ns), stream.tokens_by(arrival))).collect()
}

/// A read with output. The counts include all earlier reads.
#[derive(Debug, Clone, Copy, Default)]
struct Arrival {
    at_ns: u64,
    bytes: u64,
    events: u64,
    running_count: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Stream {
    arrivals: Vec<Arrival>,
    /// The completion tokens.
    pub tokens: u64,
    /// The server gave no count of them.
    pub estimated: bool,
    /// Reasoning that was counted and not sent.
    pub hidden_tokens: u64,
    /// The tokens that the output spells out.
    pub shown_tokens: u64,
    pub calls_tools: bool,
    pub reached_the_cap: bool,
    pub stopped_by_itself: bool,
}

impl Stream {
    pub fn of(reply: &Reply, parts: Parts) -> Self {
        let arrivals = arrivals(&reply.reads);
        let last = arrivals.last().copied().unwrap_or_default();
        // Some servers send a usage of zeros in place of none.
        let counted = reply.usage.completion_tokens.filter(|&tokens| tokens > 0 || arrivals.is_empty());
        let tokens = counted.or(last.running_count).unwrap_or(estimate_tokens(last.bytes).max(last.events));
        let hidden_tokens = counted.map_or(0, |tokens| hidden_reasoning(reply, parts).min(tokens));
        let finish_reason = match &reply.outcome {
            Outcome::Complete { finish_reason } => Some(finish_reason.to_lowercase()),
            _ => None,
        };
        let reached_the_cap = finish_reason.as_deref().is_some_and(|reason| CAP_REASONS.contains(&reason));
        let stopped_by_itself = !reached_the_cap && finish_reason.is_some_and(|reason| reason != "content_filter");
        let end_token = u64::from(counted.is_some() && stopped_by_itself);
        Self {
            arrivals,
            tokens,
            estimated: counted.is_none(),
            hidden_tokens,
            shown_tokens: (tokens - hidden_tokens).saturating_sub(end_token),
            calls_tools: reply.reads.iter().any(|read| tool_bytes(read) > 0),
            reached_the_cap,
            stopped_by_itself,
        }
    }

    pub fn first_output_ns(&self) -> Option<u64> {
        self.arrivals.first().map(|arrival| arrival.at_ns)
    }

    pub fn is_short(&self) -> bool {
        self.tokens - self.hidden_tokens < FEWEST_TOKENS_FOR_A_RATE
    }

    pub fn is_buffered(&self) -> bool {
        self.starts_with_a_burst() || self.ends_with_a_burst() == Some(true)
    }

    /// The server counted the tokens, at the end or as they came.
    pub fn is_counted(&self) -> bool {
        !self.estimated || self.has_running_counts()
    }

    fn has_running_counts(&self) -> bool {
        self.arrivals.last().is_some_and(|last| last.running_count.is_some())
    }

    /// Nothing came, and neither hidden reasoning nor a cap inside the first character accounts for that.
    pub fn is_empty(&self) -> bool {
        let accounted_for = self.tokens > 0 && self.shown_tokens <= UNSENT_TOKENS;
        self.arrivals.is_empty() && !(self.reached_the_cap && accounted_for)
    }

    /// Whether it ended over a tenth before the cap.
    pub fn falls_short_of(&self, cap: u64) -> bool {
        self.tokens < cap - cap / 10 && (self.is_counted() || !self.reached_the_cap)
    }

    /// Whether the output can hold as many tokens as the server counted, and as few.
    pub fn count_fits(&self, reply: &Reply, reasoned: bool) -> bool {
        // Running counts say when each token came, sent or not. Nothing bounds the tokens that frame a tool call.
        if self.estimated || self.has_running_counts() || self.calls_tools {
            return true;
        }
        let slack = unsent_tokens(reasoned);
        let all = TokenBounds::of(&reply.reads, |read| [&read.reasoning, &read.text]);
        let summarised = reply.usage.reasoning_tokens.is_some_and(|tokens| {
            let most = TokenBounds::of(&reply.reads, |read| [&read.reasoning]).most();
            most > 0 && exceeds(tokens, most, slack)
        });
        !summarised
            && !exceeds(self.shown_tokens, all.most(), slack)
            && !exceeds(all.fewest(), self.shown_tokens, slack)
    }

    /// Whether the output is as long as its count would usually make it. A suspect count must pass this stricter test.
    pub fn bears_out_its_count(&self) -> bool {
        self.shown_tokens - self.shown_tokens / 5 <= estimate_tokens(self.bytes()).max(self.events())
    }

    pub fn decodes_before_its_first_output(&self) -> bool {
        let unsent = |first: &Arrival| first.running_count.unwrap_or(0).saturating_sub(first.bytes);
        self.hidden_tokens > UNSENT_TOKENS
            || !self.calls_tools && self.arrivals.first().map_or(0, unsent) > unsent_tokens(true)
    }

    /// A few chunks, then a silence that dwarfs both the wait for them and the gaps that follow, and no count that
    /// shows them to be tokens. A request that is alone on its server has no reason to stall there.
    pub fn may_open_with_filler(&self) -> bool {
        const LEAST_SILENCE_NS: u64 = 100_000_000;
        let is_accounted_for = self.has_running_counts() || !self.estimated && self.events() == self.shown_tokens;
        if is_accounted_for || self.calls_tools || self.hidden_tokens > 0 || self.is_buffered() {
            return false;
        }
        let Some(last) = self.arrivals.last() else { return false };
        let opening = self.arrivals.array_windows().take(self.arrivals.len().div_ceil(4));
        opening.zip(2..).any(|([before, after], reads)| {
            let silence = after.at_ns - before.at_ns;
            let usual_gap = (last.at_ns - after.at_ns).checked_div((self.arrivals.len() - reads) as u64).unwrap_or(0);
            silence >= LEAST_SILENCE_NS && silence / 2 >= before.at_ns && silence / 10 >= usual_gap
        })
    }

    /// The first chunk held more tokens than any draft does, and making them took over a tenth of the TTFT.
    pub fn holds_back_its_first_tokens(&self) -> bool {
        let (Some(first), Some(last), Some(rate)) = (self.arrivals.first(), self.arrivals.last(), self.decode_rate())
        else {
            return false;
        };
        let tokens = first.running_count.unwrap_or_else(|| self.tokens_in_first_read(first, last));
        let held = tokens.saturating_sub(first.events);
        held > unsent_tokens(true) && held as f64 / rate > 0.1 * seconds(first.at_ns) && !self.is_buffered()
    }

    pub fn is_untimed_tool_call(&self) -> bool {
        self.calls_tools && !self.has_running_counts() && !self.is_buffered()
    }

    /// For each read but the first: the time before each of its chunks, and their number. Chunks that came in one read
    /// share the wait for it.
    pub fn chunk_gaps_ns(&self) -> impl Iterator<Item = (u64, u64)> {
        self.arrivals.array_windows().map(|[before, after]| {
            let chunks = after.events - before.events;
            ((after.at_ns - before.at_ns) / chunks, chunks)
        })
    }

    /// The tokens generated between the first output and the last, over that time.
    pub fn decode_rate(&self) -> Option<f64> {
        let (first, last) = (self.arrivals.first()?, self.arrivals.last()?);
        let tokens = match first.running_count.zip(last.running_count) {
            Some((before, after)) => after.saturating_sub(before),
            // The tokens that frame a call are counted and never seen, so nothing says when they were made.
            None if self.calls_tools => return None,
            None => self.shown_tokens.saturating_sub(self.tokens_in_first_read(first, last)),
        };
        stats::positive(tokens as f64 / seconds(last.at_ns - first.at_ns))
    }

    fn tokens_in_first_read(&self, first: &Arrival, last: &Arrival) -> u64 {
        /// One long token can be this many times the mean.
        const LONG_TOKEN: u64 = 4;
        let by_share = self.share_of_tokens(first).round() as u64;
        if self.sends_a_token_a_chunk() && by_share <= first.events.saturating_mul(LONG_TOKEN) {
            return first.events;
        }
        // Every event holds at least one token, the later ones too.
        by_share.min(self.shown_tokens.saturating_sub(last.events - first.events)).max(first.events)
    }

    /// Within a tenth, because the tokens of one character share a chunk.
    pub fn sends_a_token_a_chunk(&self) -> bool {
        self.events().abs_diff(self.shown_tokens) <= self.shown_tokens / 10
    }

    fn events(&self) -> u64 {
        self.arrivals.last().map_or(0, |last| last.events)
    }

    fn share_of_tokens(&self, arrival: &Arrival) -> f64 {
        self.shown_tokens as f64 * arrival.bytes as f64 / self.bytes() as f64
    }

    pub fn bytes(&self) -> u64 {
        self.arrivals.last().map_or(0, |last| last.bytes)
    }

    fn tokens_by(&self, arrival: &Arrival) -> f64 {
        match (arrival.running_count, self.arrivals.last()) {
            (Some(count), _) => count.saturating_sub(self.hidden_tokens) as f64,
            (None, Some(last)) if self.sends_a_token_a_chunk() => {
                self.shown_tokens as f64 * arrival.events as f64 / last.events as f64
            }
            (None, _) => self.share_of_tokens(arrival),
        }
    }

    /// One token is no burst, though it may be most of a very short reply.
    fn is_a_burst(bytes: u64, of_bytes: u64, tokens: f64) -> bool {
        2 * bytes >= of_bytes && tokens.round() > 1.0
    }

    fn starts_with_a_burst(&self) -> bool {
        let start = self.first_output_ns().unwrap_or_default();
        let early = self.arrivals.iter().take_while(|arrival| arrival.at_ns - start <= BURST_NS).last();
        early.is_some_and(|early| Self::is_a_burst(early.bytes, self.bytes(), self.tokens_by(early)))
    }

    fn ends_with_a_burst(&self) -> Option<bool> {
        /// A large burst takes longer than `BURST_NS` to send, but its events still come faster than any decoding.
        const FLUSH_NS_PER_EVENT: u64 = 200_000;
        let gaps: Vec<f64> = self.arrivals.array_windows().map(|[a, b]| (b.at_ns - a.at_ns) as f64).collect();
        let (place, &silence) = gaps.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        let (before, after, last) = (&self.arrivals[place], &self.arrivals[place + 1], self.arrivals.last()?);
        let usual_gap = stats::median(&gaps[..place]).unwrap_or_default().max(BURST_NS as f64);
        let flush_ns = (last.events - before.events).saturating_mul(FLUSH_NS_PER_EVENT).max(BURST_NS);
        let tokens = self.tokens_by(last) - self.tokens_by(before);
        Some(
            silence >= SILENCE_GAPS * usual_gap
                && last.at_ns - after.at_ns <= flush_ns
                && Self::is_a_burst(last.bytes - before.bytes, last.bytes, tokens),
        )
    }
}

fn arrivals(reads: &[Read]) -> Vec<Arrival> {
    let mut so_far = Arrival::default();
    let arrival = |read: &Read| {
        let bytes = (read.text.len() + read.reasoning.len() + tool_bytes(read)) as u64;
        (bytes > 0).then(|| {
            so_far = Arrival {
                at_ns: read.at_ns.max(so_far.at_ns),
                bytes: so_far.bytes + bytes,
                events: so_far.events + u64::from(read.events.max(1)),
                running_count: read.tokens,
            };
            so_far
        })
    };
    reads.iter().filter_map(arrival).collect()
}

fn tool_bytes(read: &Read) -> usize {
    read.tool_calls.iter().map(|call| call.name.len() + call.arguments.len()).sum()
}

/// The arrival of the first output that is not reasoning. `answer_start` is a byte offset into the reply's text.
pub(super) fn first_visible_ns(reply: &Reply, answer_start: usize) -> Option<u64> {
    let mut text_bytes = 0;
    let visible = |read: &&Read| {
        text_bytes += read.text.len();
        text_bytes > answer_start || tool_bytes(read) > 0
    };
    reply.reads.iter().find(visible).map(|read| read.at_ns)
}

fn hidden_reasoning(reply: &Reply, parts: Parts) -> u64 {
    let shown = !parts.inline_reasoning.is_empty() || reply.reads.iter().any(|read| !read.reasoning.is_empty());
    if shown { 0 } else { reply.usage.reasoning_tokens.unwrap_or(0) }
}
