//! OpenAI's plain completions: the prompt's text as it is, for base models.

use serde_json::{Map, Value};

use super::{Asked, Event, Outline, Protocol, openai};
use crate::model::Prompt;

pub struct Completions;

impl Protocol for Completions {
    fn path(&self) -> &'static str {
        "/v1/completions"
    }

    fn prompt_fields(&self) -> &'static [&'static str] {
        &["prompt"]
    }

    fn cap_fields(&self) -> &'static [&'static str] {
        &openai::CAP_FIELDS
    }

    fn is_templated(&self) -> bool {
        false
    }

    fn cannot_send(&self, prompt: &dyn Fn() -> Prompt) -> Option<&'static str> {
        let prompt = prompt();
        let mut parts = prompt.messages.iter().filter_map(|message| message["content"].as_array()).flatten();
        let calls_tools = prompt.messages.iter().any(|message| !message["tool_calls"].is_null());
        (!prompt.tools.is_empty() || calls_tools || parts.any(|part| !part["text"].is_string()))
            .then_some("route=completions sends only text, and this case has tools or images")
    }

    fn body(&self, model: &str, prompt: &Prompt, cap: Option<(&str, u32)>) -> Map<String, Value> {
        openai::body(model, vec![("prompt", prompt.texts().collect::<Vec<_>>().join("\n\n").into())], cap)
    }

    fn outline(&self, body: &[u8]) -> Outline {
        openai::outline(body)
    }

    fn read<'a>(&self, data: &'a str, is_finished: bool) -> Event<'a> {
        openai::read(data, is_finished)
    }

    fn owns(&self, body: &Value) -> bool {
        body["prompt"].is_string() && body["messages"].is_null()
    }

    fn asked<'a>(&self, body: &'a Value) -> Asked<'a> {
        Asked { raw: body["prompt"].as_str(), ..openai::settings(body) }
    }
}
