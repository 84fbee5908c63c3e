//! What OpenAI's two completion protocols share: their settings, and their chunks in all the spellings that servers have.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{Asked, CallPart, Delta, Event, Outline, Output, thinking_switches, whole};
use crate::model::Usage;

pub const CAP_FIELDS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

pub fn body(model: &str, prompt: Vec<(&str, Value)>, cap: Option<(&str, u32)>) -> Map<String, Value> {
    let mut fields = vec![("model", model.into())];
    fields.extend(prompt);
    fields.extend(cap.map(|(field, tokens)| (field, tokens.into())));
    fields.extend([("stream", true.into()), ("stream_options", json!({"include_usage": true}))]);
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub fn outline(body: &[u8]) -> Outline {
    #[derive(Default, Deserialize)]
    struct Skimmed {
        model: Option<Value>,
        max_tokens: Option<f64>,
        max_completion_tokens: Option<f64>,
    }
    let body: Skimmed = serde_json::from_slice(body).unwrap_or_default();
    Outline { model: body.model, cap: whole(body.max_tokens).max(whole(body.max_completion_tokens)) }
}

/// All that a body asked, but for its prompt.
pub fn settings(body: &Value) -> Asked<'static> {
    let temperature = body["temperature"].as_f64();
    Asked {
        cap: body["max_tokens"].as_u64().max(body["max_completion_tokens"].as_u64()),
        forces_length: body["ignore_eos"] == true,
        temperature,
        is_greedy: temperature.is_some_and(|temperature| temperature <= 0.0) || body["top_k"] == 1,
        thinks: thinking_switches(body).any(|on| on),
        ..Asked::default()
    }
}

pub fn read(data: &str, is_finished: bool) -> Event<'_> {
    match serde_json::from_str::<Chunk>(data) {
        Ok(chunk) if chunk.is_error() => Event::Error,
        Ok(chunk) => Event::Delta(chunk.into_delta(is_finished)),
        Err(_) if data == "[DONE]" => Event::End,
        Err(_) => Event::Unreadable { may_hold_output: data.contains("\"choices\"") },
    }
}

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
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    model: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u32>,
    delta: Option<Message>,
    /// The output on `/v1/completions`.
    text: Option<String>,
    #[serde(borrow)]
    finish_reason: Option<Cow<'a, str>>,
    /// Some servers put it here, and not beside the choices.
    usage: Option<Box<Counts>>,
}

#[derive(Default, Deserialize)]
struct Message {
    content: Option<Content>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    thinking: Option<Value>,
    reasoning_details: Option<Value>,
    tool_calls: Option<Vec<Call>>,
    function_call: Option<Function>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<Value>),
}

#[derive(Deserialize)]
struct Call {
    index: Option<u32>,
    id: Option<Value>,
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
struct Timings {
    predicted_n: Option<f64>,
}

impl<'a> Chunk<'a> {
    fn is_error(&self) -> bool {
        self.error.is_some() || self.object.is_some_and(|kind| kind.get() == r#""error""#)
    }

    fn into_delta(self, is_finished: bool) -> Delta<'a> {
        let choices = self.choices.unwrap_or_default();
        // bench asks for one choice, so a choice that comes alone is ours: some servers number the chunks in `index`.
        let takes_any = choices.len() == 1 && !is_finished;
        let is_ours = |choice: &Choice| takes_any || choice.usage.is_some() || choice.index.unwrap_or(0) == 0;
        let choice = choices.into_iter().find(is_ours);
        let in_choice = choice.as_ref().and_then(|choice| choice.usage.as_deref());
        Delta {
            usage: self.usage.as_ref().or(in_choice).map(Counts::normalised),
            running_count: self.timings.and_then(|timings| whole(timings.predicted_n)),
            source: [self.id, self.model].map(|name| name.map_or("", RawValue::get)),
            output: choice.map(Choice::into_output),
            ..Delta::default()
        }
    }
}

impl<'a> Choice<'a> {
    fn into_output(self) -> Output<'a> {
        let mut delta = self.delta.unwrap_or_default();
        let (mut text, reasoning) = delta.take_text();
        if text.is_empty() && reasoning.is_empty() {
            text = self.text.unwrap_or_default();
        }
        let legacy = delta.function_call.map(|function| Call { index: Some(0), id: None, function: Some(function) });
        let calls = delta.tool_calls.into_iter().flatten().chain(legacy).filter_map(Call::into_part).collect();
        let finish_reason = self.finish_reason.filter(|reason| !["", "null"].contains(&&**reason));
        Output { index: self.index.unwrap_or(0), text, reasoning, calls, finish_reason }
    }
}

impl Call {
    fn into_part(self) -> Option<CallPart> {
        let function = self.function?;
        let arguments = match function.arguments {
            Some(Value::String(text)) => text,
            other => other.map(|value| value.to_string()).unwrap_or_default(),
        };
        let id = self.id.filter(|id| id != "").map(|id| id.to_string()).unwrap_or_default();
        Some(CallPart { index: self.index, id, name: function.name.unwrap_or_default(), arguments, restates: false })
    }
}

impl Message {
    /// Takes out the answer's text, and the reasoning.
    fn take_text(&mut self) -> (String, String) {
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
    fn normalised(&self) -> Usage {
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

#[cfg(test)]
mod tests {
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
