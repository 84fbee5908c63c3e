//! What a reply says: its answer, whether it loops, and where it parts from another.

use serde_json::Value;

use crate::model::{REASONING_END, REASONING_START, Record, Reply, split_reasoning};

/// The text that two arms are compared on, and that `first_diff_char` indexes: the reply's text, then a line for each
/// tool call with its arguments in one spelling. A reply that never got past its reasoning is compared on that.
pub fn comparable_output(reply: &Reply) -> String {
    let mut output = reply.text();
    for call in reply.tool_calls() {
        let arguments =
            serde_json::from_str(&call.arguments).map_or(call.arguments, |json| canonical(json).to_string());
        let separator = if output.is_empty() { "" } else { "\n" };
        output += &format!("{separator}{}({arguments})", call.name);
    }
    if output.is_empty() { reply.reasoning() } else { output }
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
    /// Always the end of the text.
    pub answer: &'a str,
}

impl<'a> Parts<'a> {
    /// `text` is that of the record's reply.
    pub fn of(text: &'a str, record: &Record) -> Self {
        let Record { request, reply, .. } = record;
        let is_reasoning = |(before, after): &(&str, &str)| {
            if text.trim_start().starts_with(REASONING_START) {
                return true;
            }
            let sent_apart = reply.reads.iter().any(|read| !read.reasoning.is_empty());
            let on_its_own_line = before.ends_with('\n') && after.starts_with('\n') && !after.trim().is_empty();
            // Some templates reason although asked not to, so that alone does not make the tag a quotation.
            !sent_apart && (!request.mentions(REASONING_END) || on_its_own_line && !request.thinking_off)
        };
        match split_reasoning(text).filter(is_reasoning) {
            Some((reasoning, answer)) => Self { inline_reasoning: reasoning.trim(), answer: answer.trim_start() },
            None => Self { inline_reasoning: "", answer: text },
        }
    }

    /// As the first definitions read it: a closing tag ends reasoning even where it is quoted.
    pub fn at_any_tag(text: &'a str) -> Self {
        let opened = text.trim_start().strip_prefix(REASONING_START);
        match (opened, opened.unwrap_or(text).split_once(REASONING_END)) {
            (Some(unfinished), None) => Self { inline_reasoning: unfinished.trim(), answer: "" },
            (_, Some((reasoning, answer))) if opened.is_some() || !reasoning.contains(REASONING_START) => {
                Self { inline_reasoning: reasoning.trim(), answer: answer.trim_start() }
            }
            _ => Self { inline_reasoning: "", answer: text },
        }
    }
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
pub(super) struct Difference {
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
