//! A case, as the manifest records it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Expect, Turn};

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
    /// Cases with one name here follow each other, and are never parted. They share a marker, unless they have a `turn`:
    /// conversations and side requests that were recorded in between each other stay together too.
    pub conversation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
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
