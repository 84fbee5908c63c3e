//! What a case is, as the manifest records it, and the prompt that it sends.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::expect::Expect;
use super::padding::{Filler, Padding};
use super::spec::Measure;
use super::task::Task;

/// One unit of work: a task, at a context length, at a concurrency.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseInfo {
    pub workload: String,
    /// Unique in its workload: the task's id, and `@8K`, `@c4` or `@8K-c4` for a dimension with several values.
    pub id: String,
    pub task: String,
    pub title: String,
    /// The nominal length: of the whole prompt, or in `matrix` of the padding. Null when nothing is added.
    pub context: Option<u64>,
    pub concurrency: u32,
    /// Requests in one arm's batch of one round.
    pub requests: u32,
    /// Open-loop arrivals a second. With it, `concurrency` sets no limit.
    pub rate: Option<f64>,
    pub max_tokens: u32,
    /// The reply should run to its cap: the end token is ignored where the server can do that.
    pub full_length: bool,
    pub expect: Option<Expect>,
    pub cache: Cache,
    /// Cases of one conversation follow each other, share a marker, and are never parted.
    pub conversation: Option<String>,
    /// A started server is restarted first, keeping its cache directory. An attached arm skips the case.
    pub restart: bool,
    /// An arm's `generate` command runs this case too.
    pub generate: bool,
    /// File names of its images.
    pub images: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    /// A new prompt, with the server's cache switched off where it can be.
    #[default]
    Cold,
    /// A new prompt that the server should keep: it must still be cold.
    Fill,
    /// A prompt whose prefix the server has seen, on purpose.
    Warm,
}

/// A case that can build its prompt. Cheap to clone: the text is shared, and padding is made on demand.
#[derive(Debug, Clone)]
pub struct Case {
    pub info: CaseInfo,
    pub(super) task: Arc<Task>,
    /// The first turn of its conversation, if this is a later one.
    pub(super) opening: Option<Arc<Case>>,
    pub(super) sweep: Arc<Sweep>,
}

/// How the cases of one workload are padded.
#[derive(Debug, Default)]
pub(super) struct Sweep {
    pub filler: Filler,
    pub measure: Measure,
    /// The least and the greatest of the lengths that are padded to.
    pub shortest: u64,
    pub longest: u64,
}

impl Case {
    /// The prompt of one request. The same arguments always give the same prompt.
    pub fn prompt(&self, marker: &str, padding: Padding) -> Prompt {
        self.task.prompt(marker, &self.sweep.filler.text(padding))
    }

    /// Whether it takes padding, whose size [`super::sizing`] must find.
    pub fn needs_sizing(&self) -> bool {
        self.info.context.is_some()
    }

    /// The case whose padding this one takes: itself, or the first turn of its conversation.
    pub fn sizing_case(&self) -> &Case {
        self.opening.as_deref().unwrap_or(self)
    }

    /// `workload/case` of [`Self::sizing_case`]. Cases with equal keys must get equal padding.
    pub fn sizing_key(&self) -> String {
        format!("{}/{}", self.info.workload, self.sizing_case().info.id)
    }

    /// The prompt's length with no tokenizer at hand. It errs a little high.
    pub fn estimated_prompt_tokens(&self) -> u64 {
        let own = self.task.estimated_tokens;
        let Some(context) = self.info.context else { return own };
        let unpadded = self.sizing_case().task.estimated_tokens;
        let sized = self.sweep.measure.target(context, unpadded);
        // Calibration may overshoot by 3%.
        (sized + sized * 3 / 100).max(unpadded) + own.saturating_sub(unpadded)
    }

    /// The tokens that a context must leave for the reply. A default cap says nothing of the reply's length, so it
    /// does not keep a case from running.
    pub fn reply_room(&self) -> u64 {
        const UNSTATED: u32 = 64;
        if self.task.cap_stated { self.info.max_tokens } else { self.info.max_tokens.min(UNSTATED) }.into()
    }

    /// Extra fields for the request's body.
    pub fn request(&self) -> &Map<String, Value> {
        &self.task.request
    }
}

/// The part of a request that is alike for all arms, in OpenAI's chat shape.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Prompt {
    pub messages: Vec<Value>,
    pub tools: Vec<Value>,
}

impl Prompt {
    /// Bytes of message text, without images or tools.
    pub fn text_bytes(&self) -> u64 {
        self.texts().map(|text| text.len() as u64).sum()
    }

    /// Bytes of the tool definitions as compact JSON; 0 with no tools.
    pub fn tool_bytes(&self) -> u64 {
        if self.tools.is_empty() { 0 } else { json!(self.tools).to_string().len() as u64 }
    }

    /// Each message's text, or each of its text parts.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().flat_map(|message| {
            let parts = message["content"].as_array().into_iter().flatten();
            message["content"].as_str().into_iter().chain(parts.filter_map(|part| part["text"].as_str()))
        })
    }

    /// Puts the marker wherever a chat template may begin: in the first message and in the first tool.
    pub(super) fn mark(&mut self, marker: &str) {
        // A bracketed label on a line of its own reads as a header, which models neither answer nor copy.
        if let Some(first) = self.messages.first_mut() {
            prepend(&mut first["content"], &format!("[{marker}]\n\n"));
        }
        if let Some(first) = self.tools.first_mut() {
            prepend(&mut first["function"]["description"], &format!("[{marker}] "));
        }
    }
}

/// Opens a message's content with `text`, be the content a string, a list of parts or nothing.
pub(super) fn prepend(content: &mut Value, text: &str) {
    match content {
        Value::String(own) => own.insert_str(0, text),
        Value::Array(parts) => match parts.first_mut().and_then(|part| part.get_mut("text")) {
            Some(own) => prepend(own, text),
            None => parts.insert(0, json!({"type": "text", "text": text})),
        },
        _ => *content = text.trim_end().into(),
    }
}
