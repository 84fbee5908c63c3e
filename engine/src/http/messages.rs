//! A reply in the shape of Anthropic's Messages.

use bench_translate::Api;
use serde_json::{Map, Value, json};

use super::blocks::{Block, Ending, Kind, Shape};
use super::error::ApiError;
use crate::scheduler::{Finish, Tally};

pub struct Messages {
    id: String,
    model: String,
    stop_sequences: Vec<String>,
}

impl Messages {
    pub fn new(model: &str, stop_sequences: Vec<String>) -> Self {
        Self { id: format!("msg_{:032x}", rand::random::<u128>()), model: model.into(), stop_sequences }
    }

    fn message(
        &self,
        content: Vec<Value>,
        (reason, sequence): (Option<&str>, Option<&String>),
        tally: &Tally,
    ) -> Value {
        let usage = json!({
            "input_tokens": tally.prompt_tokens - tally.cached_tokens,
            "cache_read_input_tokens": tally.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": tally.generated,
        });
        json!({
            "id": self.id, "type": "message", "role": "assistant", "model": self.model, "content": content,
            "stop_reason": reason, "stop_sequence": sequence, "usage": usage,
        })
    }
}

fn block(kind: &Kind, text: &str) -> Value {
    match kind {
        // Nothing checks a signature here, so there is none.
        Kind::Reasoning => json!({"type": "thinking", "thinking": text, "signature": ""}),
        Kind::Text => json!({"type": "text", "text": text}),
        Kind::Call { id, name } => {
            // A call that the cap cut has no whole input.
            let input: Map<String, Value> = serde_json::from_str(text).unwrap_or_default();
            json!({"type": "tool_use", "id": id, "name": name, "input": input})
        }
    }
}

impl Shape for Messages {
    fn begin(&self, tally: &Tally) -> Vec<Value> {
        vec![json!({"type": "message_start", "message": self.message(Vec::new(), (None, None), tally)})]
    }

    fn open(&self, index: usize, kind: &Kind) -> Vec<Value> {
        vec![json!({"type": "content_block_start", "index": index, "content_block": block(kind, "")})]
    }

    fn grow(&self, index: usize, kind: &Kind, more: &str) -> Option<Value> {
        let delta = match kind {
            Kind::Reasoning => json!({"type": "thinking_delta", "thinking": more}),
            Kind::Text => json!({"type": "text_delta", "text": more}),
            Kind::Call { .. } => json!({"type": "input_json_delta", "partial_json": more}),
        };
        Some(json!({"type": "content_block_delta", "index": index, "delta": delta}))
    }

    fn close(&self, index: usize, _: &Block, _: bool) -> Vec<Value> {
        vec![json!({"type": "content_block_stop", "index": index})]
    }

    fn whole(&self, blocks: &[Block], ending: &Ending) -> Value {
        let sequence =
            if let Finish::StopString(place) = ending.finish { self.stop_sequences.get(place) } else { None };
        let reason = match ending.finish {
            Finish::Length => "max_tokens",
            _ if sequence.is_some() => "stop_sequence",
            _ if blocks.iter().any(|block| matches!(block.kind, Kind::Call { .. })) => "tool_use",
            _ => "end_turn",
        };
        let content = blocks.iter().map(|it| block(&it.kind, &it.text)).collect();
        self.message(content, (Some(reason), sequence), &ending.tally)
    }

    fn end(&self, whole: Value) -> Vec<Value> {
        let delta = json!({"stop_reason": whole["stop_reason"], "stop_sequence": whole["stop_sequence"]});
        vec![json!({"type": "message_delta", "delta": delta, "usage": whole["usage"]}), json!({"type": "message_stop"})]
    }

    fn fail(&self, message: &str) -> Value {
        ApiError::internal(message).for_api(Api::Messages).body
    }
}
