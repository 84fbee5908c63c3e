//! A reply with reasoning or tool calls. The reference writes it through its chat template, and only the model's own
//! words in that text are judged: the reasoning, the answer, each call's name and its arguments' values. The framing,
//! the order of keys and the spaces are the server's, and prove nothing.

use std::ops::Range;

use serde_json::{Value, json};

use super::excerpt::{Reading, Token};
use crate::analysis::Said;
use crate::model::{LeftOut, ToolCall};

pub struct Message {
    said: Said,
    /// Each name with its arguments.
    calls: Vec<(String, Value)>,
    stopped: bool,
}

/// The place of some of the model's own words in the reference's text.
#[derive(Debug, PartialEq)]
pub struct Span {
    bytes: Range<usize>,
    end: End,
}

/// What the token after a span may be faulted for.
#[derive(Debug, Clone, Copy, PartialEq)]
enum End {
    /// Nothing, since the cap ended the span.
    Cut,
    /// For ending the words, where the model would have gone on.
    Words,
    /// For that, and for closing a call, where the model would have given another argument.
    Call,
}

impl Message {
    pub fn new(said: Said, calls: Vec<ToolCall>, stopped: bool) -> Result<Self, LeftOut> {
        let mut parsed = Vec::new();
        for ToolCall { name, arguments, .. } in calls {
            let arguments = if arguments.trim().is_empty() { "{}" } else { &arguments };
            parsed
                .push((name, serde_json::from_str(arguments).ok().filter(Value::is_object).ok_or(LeftOut::ToolCall)?));
        }
        Ok(Self { said, calls: parsed, stopped })
    }

    pub fn to_json(&self) -> Value {
        let mut message = json!({"role": "assistant", "content": self.said.answer});
        if !self.said.reasoning.is_empty() {
            message["reasoning_content"] = self.said.reasoning.as_str().into();
        }
        if !self.calls.is_empty() {
            // Mistral's template refuses an id that is not nine characters long.
            let calls = self.calls.iter().enumerate().map(|(index, (name, arguments))| {
                let function = json!({"name": name, "arguments": arguments.to_string()});
                json!({"id": format!("call{index:05}"), "type": "function", "function": function})
            });
            message["tool_calls"] = calls.collect();
        }
        message
    }

    /// Null if the template left something out.
    pub fn spans(&self, text: &str) -> Option<Vec<Span>> {
        let (mut spans, mut from) = (Vec::new(), 0);
        for words in [&*self.said.reasoning, self.said.answer.trim()].into_iter().filter(|words| !words.is_empty()) {
            let bytes = find(text, from, words)?;
            from = bytes.end;
            spans.push(Span { bytes, end: End::Words });
        }
        for (name, arguments) in &self.calls {
            let (first, name) = (spans.len(), find(text, from, name)?);
            spans.push(Span { bytes: name.clone(), end: End::Words });
            find_values(text, name.end, arguments, &mut name.end.clone(), &mut spans)?;
            spans[first..].sort_by_key(|span| span.bytes.start);
            let has_values = spans.len() > first + 1;
            let last = spans.last_mut()?;
            from = last.bytes.end;
            if has_values {
                last.end = End::Call;
            }
        }
        if !self.stopped {
            spans.last_mut()?.end = End::Cut;
        }
        Some(spans)
    }
}

fn find(text: &str, from: usize, words: &str) -> Option<Range<usize>> {
    text[from..].find(words).map(|at| from + at..from + at + words.len())
}

/// Adds the span of each string, number and truth value. `start` is where the call's arguments begin.
fn find_values(text: &str, start: usize, value: &Value, from: &mut usize, spans: &mut Vec<Span>) -> Option<()> {
    // Templates write a value as JSON, as it is, or as Python does.
    let spellings = match value {
        Value::Null => return Some(()),
        Value::String(words) if words.trim().is_empty() => return Some(()),
        Value::Array(items) => return items.iter().try_for_each(|item| find_values(text, start, item, from, spans)),
        Value::Object(fields) => {
            for (key, field) in fields {
                // Some templates sort the keys.
                *from = find(text, *from, key).or_else(|| find(text, start, key))?.end;
                find_values(text, start, field, from, spans)?;
            }
            return Some(());
        }
        Value::String(words) => {
            let quoted = value.to_string();
            [quoted[1..quoted.len() - 1].to_owned(), words.trim().to_owned()]
        }
        Value::Bool(truth) => [truth.to_string(), (if *truth { "True" } else { "False" }).to_owned()],
        Value::Number(number) => [number.to_string(), number.as_f64()?.to_string()],
    };
    let bytes = spellings.iter().filter_map(|words| find(text, *from, words)).min_by_key(|bytes| bytes.start)?;
    *from = bytes.end;
    spans.push(Span { bytes, end: End::Words });
    Some(())
}

/// The tokens that touch a span, and those after one at which the model would have gone on.
pub fn chosen(spans: &[Span], reading: &Reading) -> Vec<Token> {
    let mut chosen = Vec::new();
    for (index, token) in reading.tokens.iter().enumerate() {
        let end = reading.tokens.get(index + 1).map_or(reading.text.len(), |next| next.at);
        let touches = |span: &&Span| token.at <= span.bytes.end && span.bytes.start < end.max(token.at + 1);
        let Some(span) = spans.iter().find(touches) else { continue };
        let own = reading.text.get(token.at.max(span.bytes.start)..end.min(span.bytes.end)).unwrap_or_default();
        let is_inside = token.at >= span.bytes.start && token.at < span.bytes.end && end <= span.bytes.end;
        let is_last = end >= span.bytes.end;
        if is_last && span.end == End::Cut {
            continue;
        }
        // At an edge, the first choice may have the same words in other framing: `.\n` for `.`, or `"}` for `",`.
        let is_reframed = match token.best.split_once(own) {
            Some((before, _)) if before.contains(char::is_alphanumeric) => false,
            Some((_, after)) if is_last => !goes_on(after, span.end),
            Some((_, after)) => !is_inside && after.is_empty(),
            None => false,
        };
        if is_reframed && token.margin > 0.0 || own.is_empty() && token.margin == 0.0 {
            continue;
        }
        chosen.push(token.clone());
    }
    chosen
}

/// Whether text that follows a span adds to it.
fn goes_on(after: &str, end: End) -> bool {
    after.trim_start_matches([' ', '.', '_', '-']).starts_with(char::is_alphanumeric)
        || end == End::Call && after.contains(',')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(reasoning: &str, arguments: &str) -> Message {
        let call = ToolCall { index: 0, name: "pay".into(), arguments: arguments.into() };
        Message::new(Said { reasoning: reasoning.into(), answer: String::new() }, vec![call], true).unwrap()
    }

    fn words<'a>(message: &Message, text: &'a str) -> Option<Vec<&'a str>> {
        Some(message.spans(text)?.into_iter().map(|span| &text[span.bytes]).collect())
    }

    #[test]
    fn the_models_own_words_are_found_in_any_framing_and_order_of_keys() {
        let message = message("Pay 1.", r#"{"to": "A \"B\"", "sum1": 1, "now": true}"#);
        let json = r#"<think>Pay 1.</think>{"name": "pay", "arguments": {"to": "A \"B\"", "sum1": 1, "now": true}}"#;
        assert_eq!(words(&message, json).unwrap(), ["Pay 1.", "pay", r#"A \"B\""#, "1", "true"]);
        let sorted = r#"Pay 1.<function=pay><now>True</now><sum1>1</sum1><to>A "B"</to>"#;
        assert_eq!(words(&message, sorted).unwrap(), ["Pay 1.", "pay", "True", "1", r#"A "B""#]);
        assert_eq!(words(&message, "<think>Pay 1.</think>"), None);
    }

    /// The margins that count, where the reference would have written `best` in place of the token at `index`.
    fn faults(index: usize, best: &str) -> usize {
        let texts = ["pay", "({\"", "to", "\":", " \"", "Ann", "\",", " \"", "sum", "\":", " 20", "})"];
        let mut reading = Reading::default();
        for (at, text) in texts.into_iter().enumerate() {
            let (margin, best) = if at == index { (9.0, best) } else { (0.0, text) };
            reading.tokens.push(Token {
                at: reading.text.len(),
                text: text.into(),
                margin,
                best: best.into(),
                ..Token::default()
            });
            reading.text += text;
        }
        let spans = message("", r#"{"to": "Ann", "sum": 20}"#).spans(&reading.text).unwrap();
        chosen(&spans, &reading).iter().filter(|token| token.margin > 0.0).count()
    }

    #[test]
    fn a_wrong_or_shortened_value_is_a_fault_and_other_framing_is_not() {
        for (index, best) in [(0, "refund"), (5, "Bob"), (5, "Anna"), (6, "abel"), (10, " 30"), (11, "0"), (11, ",")] {
            assert_eq!(faults(index, best), 1, "{best}");
        }
        for (index, best) in [(1, "\n"), (2, "sum"), (4, "\""), (5, "Ann\""), (6, "\"}"), (10, "20"), (11, "\n}")] {
            assert_eq!(faults(index, best), 0, "{best}");
        }
    }
}
