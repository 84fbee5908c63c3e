//! What a reply says: its answer, whether it loops, and where it parts from another.

use serde_json::Value;

use crate::model::{REASONING_END, REASONING_START, ReasoningMarkers, Record, Reply, split_bare_harmony, unframed};

/// A reply's reasoning and its answer, alike however the server marked them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Said {
    /// Trimmed, and without its markers.
    pub reasoning: String,
    /// Without tool calls.
    pub answer: String,
}

impl Record {
    pub fn said(&self) -> Said {
        let text = self.reply.text();
        let parts = Parts::of(&text, self);
        let reasoning = self.reply.reasoning() + parts.inline_reasoning;
        // Parsers differ in whether they keep the blank line after the reasoning.
        let answer = if reasoning.is_empty() { parts.answer } else { parts.answer.trim_start() };
        Said { reasoning: reasoning.trim().to_owned(), answer: answer.to_owned() }
    }

    /// The text that two arms are compared on, and that `first_diff_char` indexes: the reasoning, a blank line, the
    /// answer, and a line for each tool call.
    pub fn comparable_output(&self) -> String {
        let Said { reasoning, answer } = self.said();
        let output = with_calls(answer, &self.reply);
        let separator = if reasoning.is_empty() || output.is_empty() { "" } else { "\n\n" };
        reasoning + separator + &output
    }
}

/// What the first two definitions compared: the text as it came and the tool calls, or else the reasoning.
pub(super) fn comparable_output(reply: &Reply) -> String {
    let output = with_calls(reply.text(), reply);
    if output.is_empty() { reply.reasoning() } else { output }
}

/// Adds a line for each tool call, with its arguments in one spelling.
fn with_calls(mut output: String, reply: &Reply) -> String {
    for call in reply.tool_calls() {
        let arguments =
            serde_json::from_str(&call.arguments).map_or(call.arguments, |json| canonical(json).to_string());
        let separator = if output.is_empty() { "" } else { "\n" };
        output += &format!("{separator}{}({arguments})", call.name);
    }
    output
}

/// Sorts keys and writes `1.0` as `1`, because servers parse the arguments and write them again.
fn canonical(json: Value) -> Value {
    const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
    match json {
        Value::Array(items) => items.into_iter().map(canonical).collect(),
        Value::Object(mut fields) => {
            fields.sort_keys();
            Value::Object(fields.into_iter().map(|(key, value)| (key, canonical(value))).collect())
        }
        _ => match json.as_f64() {
            Some(number) if number.fract() == 0.0 && number.abs() < EXACT_INTEGERS => (number as i64).into(),
            _ => json,
        },
    }
}

/// A reply's text, parted from any reasoning that the server left inside it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Parts<'a> {
    pub inline_reasoning: &'a str,
    pub answer: &'a str,
    /// A byte offset into the text.
    pub answer_start: usize,
}

impl<'a> Parts<'a> {
    /// `text` is that of the record's reply.
    pub fn of(text: &'a str, record: &Record) -> Self {
        // The markers that open the text outrank those that it may quote.
        let opening = ReasoningMarkers::ALL.into_iter().filter(|markers| markers.opened(text).is_some());
        let mut splits = opening.chain(ReasoningMarkers::ALL).filter_map(|markers| split(text, record, markers));
        let parts = Self::new(text, splits.next().or_else(|| split_bare_harmony(text)));
        let inside = unframed(parts.answer);
        Self { answer_start: parts.answer_start + inside.start, answer: &parts.answer[inside], ..parts }
    }

    /// As the second definitions read it: they knew only `<think>`.
    pub fn at_think_tags(text: &'a str, record: &Record) -> Self {
        Self::new(text, split(text, record, ReasoningMarkers::THINK))
    }

    /// As the first definitions read it: a closing tag ends reasoning even where it is quoted.
    pub fn at_any_tag(text: &'a str) -> Self {
        let opened = text.trim_start().strip_prefix(REASONING_START);
        let split = match opened {
            Some(opened) => Some(opened.split_once(REASONING_END).unwrap_or((opened, ""))),
            None => text.split_once(REASONING_END).filter(|(reasoning, _)| !reasoning.contains(REASONING_START)),
        };
        Self::new(text, split)
    }

    /// `split` holds the reasoning, and the end of the text.
    fn new(text: &'a str, split: Option<(&'a str, &'a str)>) -> Self {
        let (inline_reasoning, answer) =
            split.map_or(("", text), |(before, after)| (before.trim(), after.trim_start()));
        Self { inline_reasoning, answer, answer_start: text.len() - answer.len() }
    }
}

/// The reasoning and the rest, unless the reply only quotes the closing marker.
fn split<'a>(text: &'a str, record: &Record, markers: ReasoningMarkers) -> Option<(&'a str, &'a str)> {
    let Record { request, reply, .. } = record;
    let (before, after) = markers.split(text)?;
    if markers.opened(text).is_some() {
        return Some((before, after));
    }
    let sent_apart = reply.reads.iter().any(|read| !read.reasoning.is_empty());
    let on_its_own_line = before.ends_with('\n') && after.starts_with('\n') && !after.trim().is_empty();
    // Some templates reason although asked not to, so that alone does not make the marker a quotation.
    let ends_reasoning = !sent_apart && (!request.mentions(markers.end) || on_its_own_line && !request.thinking_off);
    ends_reasoning.then_some((before, after))
}

/// Whether the text ends in at least three turns of one cycle, 64 bytes or more in all.
pub(super) fn ends_in_a_cycle(text: &str) -> bool {
    const TURNS: usize = 3;
    const SHORTEST: usize = 64;
    const SEARCHED: usize = 16 << 10;
    let tail: Vec<u8> = text.trim_end().bytes().rev().take(SEARCHED).collect();
    // The prefix function of Knuth, Morris and Pratt gives the shortest period of every ending in one pass.
    let mut borders = vec![0; tail.len()];
    for end in 1..tail.len() {
        let mut border = borders[end - 1];
        while border > 0 && tail[end] != tail[border] {
            border = borders[border - 1];
        }
        borders[end] = border + usize::from(tail[end] == tail[border]);
        let length = end + 1;
        if length >= SHORTEST && length >= TURNS * (length - borders[end]) {
            return true;
        }
    }
    false
}

/// The place at which two outputs part.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    pub at_char: usize,
    pub excerpts: [String; 2],
}

impl Difference {
    pub fn between(baseline: &str, candidate: &str) -> Option<Self> {
        (baseline != candidate).then(|| {
            let at_char = baseline.chars().zip(candidate.chars()).take_while(|(a, b)| a == b).count();
            Self { at_char, excerpts: [baseline, candidate].map(|output| excerpt(output, at_char)) }
        })
    }
}

fn excerpt(output: &str, at_char: usize) -> String {
    const BEFORE: usize = 24;
    const AFTER: usize = 40;
    let start = at_char.saturating_sub(BEFORE);
    let length = at_char - start + AFTER;
    let shown: String = output.chars().skip(start).take(length + 1).collect();
    format!("{}{}", if start > 0 { "…" } else { "" }, crate::text::shorten(&shown, length))
}
