//! Output that comes before the model's first token: a gateway's placeholder, a proxy's loading text, or an early
//! `<think>`. Taken for the first token, it would give a TTFT of a few milliseconds.
//!
//! A silence after the first output proves nothing, because a server under load stalls there too. So filler is removed
//! only on further evidence. What stays in doubt is flagged when the record is read.

use crate::model::{Filler, Outcome, Read, ReasoningMarkers, Reply};

const LEAST_SILENCE_NS: u64 = 25_000_000;
/// A silence is this many times the usual gap of what follows it.
const SILENCE_GAPS: u64 = 5;

/// What the whole reply says of any opening of it.
struct Evidence<'a> {
    reply: &'a Reply,
    /// The reads that came under another id or model than the rest.
    foreign_reads: usize,
    /// Chunks beyond the tokens that the server counted.
    surplus: Option<u64>,
    /// One if the count may hold an end token, which is never sent.
    end_token: u64,
    /// Every chunk is a counted token.
    is_exact: bool,
}

/// The first reads of a reply.
#[derive(Default)]
struct Opening {
    reads: usize,
    events: u64,
    has_text: bool,
    has_reasoning: bool,
    /// Its text without padding, as far as a marker could reach.
    signs: String,
}

pub fn remove(reply: &mut Reply, foreign_reads: usize) {
    let Outcome::Complete { finish_reason } = &reply.outcome else { return };
    let events: u64 = reply.reads.iter().map(|read| u64::from(read.events)).sum();
    let (tokens, end_token) = (reply.usage.completion_tokens, u64::from(finish_reason != "length"));
    let (surplus, is_exact) = (tokens.and_then(|it| events.checked_sub(it)), tokens == Some(events + end_token));
    let evidence = Evidence { reply, foreign_reads, surplus, end_token, is_exact };

    let (mut opening, mut found) = (Opening::default(), None);
    for read in &reply.reads[..reply.reads.len().saturating_sub(1)] {
        // A running count shows a token.
        if read.tokens > Some(0) || !read.tool_calls.is_empty() {
            break;
        }
        opening.add(read);
        if evidence.shows_filler(&opening) {
            let is_uncounted = surplus >= Some(opening.events);
            let is_of_the_reply = opening.is_marker() || opening.signs.is_empty() && !is_uncounted;
            found = Some((opening.reads, opening.events, is_of_the_reply && opening.reads != foreign_reads));
        }
    }
    let Some((reads, events, keeps_text)) = found else { return };
    reply.filler = Some(Filler { at_ns: reply.reads[0].at_ns, events });
    let text: String = reply.reads.drain(..reads).map(|read| read.text).collect();
    let first = &mut reply.reads[0];
    if keeps_text && first.reasoning.is_empty() {
        first.text.insert_str(0, &text);
        first.events += if is_exact { events as u32 } else { 0 };
    }
}

impl Opening {
    fn add(&mut self, read: &Read) {
        const LONGEST_MARKER: usize = 64;
        self.reads += 1;
        self.events += u64::from(read.events);
        self.has_text |= !read.text.is_empty();
        self.has_reasoning |= !read.reasoning.is_empty();
        if self.signs.len() < LONGEST_MARKER {
            let is_padding = |c: char| c.is_whitespace() || ".…\u{200b}\u{2060}\u{feff}".contains(c);
            let signs = read.reasoning.chars().chain(read.text.chars()).filter(|&c| !is_padding(c));
            self.signs.extend(signs.take(LONGEST_MARKER));
        }
    }

    fn is_marker(&self) -> bool {
        ReasoningMarkers::ALL.iter().any(|markers| markers.opened(&self.signs) == Some(""))
    }
}

impl Evidence<'_> {
    fn shows_filler(&self, opening: &Opening) -> bool {
        let (head, rest) = self.reply.reads.split_at(opening.reads);
        let (next, last) = (&rest[0], &rest[rest.len() - 1]);
        let usual_gap = last.at_ns.saturating_sub(next.at_ns).checked_div(rest.len() as u64 - 1).unwrap_or(0);
        let silence = next.at_ns.saturating_sub(head[head.len() - 1].at_ns);
        let is_before_a_silence = silence >= LEAST_SILENCE_NS.max(usual_gap.saturating_mul(SILENCE_GAPS));
        // Decoding it at the pace of the rest would not have taken a third of the time.
        let decoding = usual_gap.saturating_mul(3 * head.len() as u64);
        let is_too_early = next.at_ns.saturating_sub(head[0].at_ns) >= decoding.saturating_add(LEAST_SILENCE_NS);
        let is_on_another_channel = opening.has_reasoning && !opening.has_text && next.reasoning.is_empty();
        let is_uncounted = self.surplus.is_some_and(|surplus| {
            (surplus..=surplus + self.end_token).contains(&opening.events) && (surplus > 0 || is_on_another_channel)
        });

        if opening.reads == self.foreign_reads {
            return is_uncounted || is_too_early && (!self.is_exact || is_on_another_channel);
        }
        if !is_too_early {
            return false;
        }
        let prefill_ns = self.reply.server.prefill_s.unwrap_or(0.0) * 1e9;
        let is_within_the_prefill =
            (head[head.len() - 1].at_ns as f64) < 0.5 * prefill_ns && prefill_ns <= 1.1 * next.at_ns as f64;
        let counting_starts = next.tokens == Some(next.events.into());
        let is_no_token = opening.signs.is_empty() || is_within_the_prefill;
        is_uncounted || is_before_a_silence && (opening.is_marker() || counting_starts || is_no_token && !self.is_exact)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::model::Reply;
    use crate::preset::Presets;
    use crate::wire::ReplyReader;
    use crate::wire::protocol::Chat;

    const MS: u64 = 1_000_000;

    /// `opening` has times, ids and deltas. Twenty words follow from 800 ms, under the id `r`.
    fn read(opening: &[(u64, &str, Value)], finish: &str, closing: Value) -> Reply {
        let words = (0..20).map(|at| (800 + 10 * at, "r", json!({"content": " word"})));
        let mut reader = ReplyReader::new(&Chat, None);
        let mut push = |at_ms: u64, event: Value| reader.push(at_ms * MS, format!("data: {event}\n\n").as_bytes());
        for (at_ms, id, delta) in opening.iter().cloned().chain(words) {
            push(at_ms, json!({"id": id, "choices": [{"delta": delta}]}));
        }
        push(1000, json!({"choices": [{"delta": {}, "finish_reason": finish}]}));
        push(1000, closing);
        let presets = Presets::load_from(None, &toml::Table::new()).unwrap();
        reader.finish(1000 * MS, None, &presets.get("generic").unwrap().reply)
    }

    fn counted(tokens: u64) -> Value {
        json!({"usage": {"completion_tokens": tokens}})
    }

    #[test]
    fn filler_is_not_the_first_token() {
        let (text, thought) = (|text: &str| json!({"content": text}), |text: &str| json!({"reasoning_content": text}));
        let progress: Vec<_> = (0..8).map(|at| (5 + 110 * at, "r", thought("loading"))).collect();
        let timed = json!({"timings": {"prompt_ms": 790}});
        for (what, opening, finish, closing) in [
            ("another id", vec![(8, "wait", text("Working"))], "stop", json!({})),
            ("uncounted", vec![(8, "r", text("Working"))], "length", counted(20)),
            ("uncounted, with an end token", vec![(8, "r", thought("Working"))], "stop", counted(21)),
            ("progress", progress, "stop", counted(21)),
            ("padding", vec![(8, "r", text(" ")), (400, "r", text("\u{200b}"))], "length", counted(20)),
            ("before the engine's prefill ended", vec![(8, "r", text("Working"))], "stop", timed),
        ] {
            let reply = read(&opening, finish, closing);
            assert_eq!((reply.reads[0].at_ns, reply.text()), (800 * MS, " word".repeat(20)), "{what}");
            assert_eq!((&*reply.reasoning(), reply.filler.unwrap().events), ("", opening.len() as u64), "{what}");
        }
    }

    #[test]
    fn an_early_tag_counts_as_arriving_with_the_first_token() {
        for (tokens, events) in [(20, 1), (21, 2)] {
            let reply = read(&[(8, "r", json!({"content": "<think>\n"}))], "length", counted(tokens));
            let first = &reply.reads[0];
            assert_eq!((first.at_ns, &*first.text, first.events), (800 * MS, "<think>\n word", events));
        }
    }

    #[test]
    fn a_first_token_before_a_stall_stays() {
        // The second server does not count the end token, and the third has another id on its first chunk.
        for (id, word, finish, tokens) in
            [("r", "The", "stop", 22), ("r", "The", "stop", 21), ("x", "\n", "length", 21)]
        {
            let reply = read(&[(100, id, json!({"content": word}))], finish, counted(tokens));
            assert_eq!((reply.reads[0].at_ns, reply.filler), (100 * MS, None));
        }
    }
}
