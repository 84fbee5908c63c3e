//! OpenAI's chat completions: messages, which the server puts into the model's template.

use serde_json::{Map, Value};

use super::{Asked, Event, Outline, Protocol, openai};
use crate::model::Prompt;

pub struct Chat;

impl Protocol for Chat {
    fn path(&self) -> &'static str {
        "/v1/chat/completions"
    }

    fn prompt_fields(&self) -> &'static [&'static str] {
        &["messages", "tools"]
    }

    fn cap_fields(&self) -> &'static [&'static str] {
        &openai::CAP_FIELDS
    }

    fn body(&self, model: &str, prompt: &Prompt, cap: Option<(&str, u32)>) -> Map<String, Value> {
        let mut fields = vec![("messages", prompt.messages.clone().into())];
        if !prompt.tools.is_empty() {
            fields.push(("tools", prompt.tools.clone().into()));
        }
        openai::body(model, fields, cap)
    }

    fn outline(&self, body: &[u8]) -> Outline {
        openai::outline(body)
    }

    fn read<'a>(&self, data: &'a str, is_finished: bool) -> Event<'a> {
        openai::read(data, is_finished)
    }

    fn events_of(&self, mut reply: Value) -> Vec<Value> {
        if let Some(choice) = reply.pointer_mut("/choices/0").and_then(Value::as_object_mut) {
            let message = choice.shift_remove("message").unwrap_or_default();
            choice.insert("delta".to_owned(), message);
        }
        vec![reply]
    }

    fn owns(&self, body: &Value) -> bool {
        body["messages"].is_array()
    }

    fn asked<'a>(&self, body: &'a Value) -> Asked<'a> {
        let list = |field: &str| body[field].as_array().map_or(&[][..], Vec::as_slice).into();
        Asked { messages: list("messages"), tools: list("tools"), ..openai::settings(body) }
    }
}
