//! One event of a stream, in all the spellings that servers have for it.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::Usage;

/// The fields that every event is read for. The rest is skipped without allocation.
#[derive(Deserialize)]
pub struct Chunk<'a> {
    #[serde(borrow)]
    pub choices: Option<Vec<Choice<'a>>>,
    pub usage: Option<Counts>,
    pub timings: Option<Timings>,
    error: Option<IgnoredAny>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct Choice<'a> {
    pub index: Option<u32>,
    pub delta: Option<Delta>,
    /// The output on `/v1/completions`.
    pub text: Option<String>,
    #[serde(borrow)]
    pub finish_reason: Option<Cow<'a, str>>,
    /// Some servers put it here, and not beside the choices.
    pub usage: Option<Box<Counts>>,
}

#[derive(Default, Deserialize)]
pub struct Delta {
    content: Option<Content>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    thinking: Option<Value>,
    reasoning_details: Option<Value>,
    pub tool_calls: Option<Vec<CallPart>>,
    pub function_call: Option<Function>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<Value>),
}

#[derive(Deserialize)]
pub struct CallPart {
    pub index: Option<u32>,
    pub function: Option<Function>,
}

#[derive(Deserialize)]
pub struct Function {
    pub name: Option<String>,
    /// Text by the specification; some servers send the object itself.
    pub arguments: Option<Value>,
}

#[derive(Deserialize)]
pub struct Counts {
    prompt_tokens: Option<f64>,
    completion_tokens: Option<f64>,
    input_tokens: Option<f64>,
    output_tokens: Option<f64>,
    total_tokens: Option<f64>,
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
pub struct Timings {
    pub predicted_n: Option<f64>,
}

impl Chunk<'_> {
    pub fn is_error(&self) -> bool {
        self.error.is_some() || self.object.is_some_and(|kind| kind.get() == r#""error""#)
    }
}

impl Delta {
    /// Takes out the answer's text, and the reasoning.
    pub fn take_text(&mut self) -> (String, String) {
        let (mut text, mut thought) = (String::new(), String::new());
        match self.content.take() {
            Some(Content::Text(whole)) => text = whole,
            Some(Content::Parts(parts)) => {
                for part in &parts {
                    let kind = part["type"].as_str().unwrap_or_default();
                    let is_thought = kind.starts_with("thinking") || kind.starts_with("reasoning");
                    add_text(part, if is_thought { &mut thought } else { &mut text });
                }
            }
            None => {}
        }
        text.extend(self.refusal.take());
        // mlx-vlm and gateways send the same reasoning in several fields.
        for field in [self.reasoning_content.take(), self.reasoning.take()].into_iter().flatten() {
            if thought.is_empty() {
                thought = field;
            }
        }
        for field in self.thinking.iter().chain(&self.reasoning_details) {
            if thought.is_empty() {
                add_text(field, &mut thought);
            }
        }
        (text, thought)
    }
}

/// A part holds its text itself, or in parts of its own.
fn add_text(part: &Value, text: &mut String) {
    match part {
        Value::String(own) => *text += own,
        Value::Array(parts) => parts.iter().for_each(|part| add_text(part, text)),
        Value::Object(fields) => {
            if let Some(inner) = ["text", "thinking", "reasoning"].iter().find_map(|name| fields.get(*name)) {
                add_text(inner, text);
            }
        }
        _ => {}
    }
}

impl Counts {
    /// The counts as OpenAI means them: `completion_tokens` includes the reasoning. Some servers count that apart, and
    /// some only in the total.
    pub fn normalised(&self) -> Usage {
        let prompt_tokens = whole(self.prompt_tokens.or(self.input_tokens));
        let stated = whole(self.completion_tokens.or(self.output_tokens));
        let cached_tokens = whole(self.prompt_tokens_details.as_ref().and_then(|details| details.cached_tokens));
        let in_details = self.completion_tokens_details.as_ref().and_then(|details| details.reasoning_tokens);
        let reasoning = whole(in_details.or(self.reasoning_tokens));
        let rest_of_total = || whole(self.total_tokens)?.checked_sub(prompt_tokens.filter(|&n| n > 0)? + stated?);
        let apart = match (reasoning, rest_of_total()) {
            (Some(reasoning), rest) if rest == Some(reasoning) || stated.is_some_and(|n| n < reasoning) => reasoning,
            // A total may also hold the end token, or the cached part of the prompt.
            (None, Some(rest @ 2..)) if Some(rest) != cached_tokens && stated > Some(0) => rest,
            _ => 0,
        };
        Usage {
            prompt_tokens,
            completion_tokens: stated.map(|tokens| tokens + apart),
            cached_tokens,
            reasoning_tokens: if apart > 0 { Some(apart) } else { reasoning },
        }
    }
}

/// A count, if the number can be one. The bound keeps sums over a run from overflowing.
pub fn whole(number: Option<f64>) -> Option<u64> {
    number.filter(|number| (0.0..1e15).contains(number)).map(|number| number as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reasoning_is_counted_among_the_completion_tokens_once() {
        // The stated completion, reasoning and total with a prompt of 10, and then the right completion and reasoning.
        let counts = [
            ((81, Some(60), Some(91)), (81, Some(60))),
            ((21, Some(60), Some(91)), (81, Some(60))),
            ((61, Some(20), Some(91)), (81, Some(20))),
            ((21, Some(60), None), (81, Some(60))),
            ((21, None, Some(91)), (81, Some(60))),
            ((21, None, Some(32)), (21, None)),
            ((21, Some(0), Some(31)), (21, Some(0))),
        ];
        for ((completion, reasoning, total), (all, of_reasoning)) in counts {
            let usage = json!({
                "prompt_tokens": 10, "completion_tokens": completion, "total_tokens": total,
                "completion_tokens_details": {"reasoning_tokens": reasoning},
            });
            let read = Counts::deserialize(&usage).unwrap().normalised();
            assert_eq!((read.completion_tokens, read.reasoning_tokens), (Some(all), of_reasoning), "{usage}");
        }
    }
}
