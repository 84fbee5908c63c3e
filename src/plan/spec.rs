//! A plan as its TOML file and the manifest hold it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::analysis::gate::Policy;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    pub name: Option<String>,
    #[serde(rename = "arm")]
    pub arms: Vec<Arm>,
    pub baseline: Option<String>,
    pub workloads: Vec<String>,
    pub rounds: u32,
    pub seed: Option<u64>,
    /// Seconds to rest before each server start.
    pub rest: f64,
    /// Seconds for which the machine must be idle before each server start.
    pub idle: f64,
    pub request: Map<String, Value>,
    pub limits: Limits,
    pub gate: Option<Policy>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            name: None,
            arms: Vec::new(),
            baseline: None,
            workloads: Vec::new(),
            rounds: 4,
            seed: None,
            rest: 0.5,
            idle: 0.5,
            request: Map::new(),
            limits: Limits::default(),
            gate: None,
        }
    }
}

impl Plan {
    /// The arm that the others are compared with.
    pub fn baseline(&self) -> &str {
        self.baseline.as_deref().or(self.arms.first().map(|arm| arm.name.as_str())).unwrap_or_default()
    }
}

/// One configuration under test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Arm {
    pub name: String,
    pub target: String,
    pub model: Option<String>,
    pub draft: Option<String>,
    /// The arm to compare this one with, in place of the plan's baseline. Its own name makes it a baseline.
    pub baseline: Option<String>,
    pub env: BTreeMap<String, String>,
    pub labels: Labels,
}

/// How reports describe an arm. Each has a default, taken from the server.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Labels {
    pub engine: Option<String>,
    /// A short key for the model. Arms that share it get the same padding.
    pub model: Option<String>,
    /// The weights' format: `Q4_K_M (GGUF)`.
    pub weights: Option<String>,
    pub drafting: Option<String>,
    /// The model's full name: `Qwen3.5-9B 4-bit`.
    pub label: Option<String>,
    /// This arm's key under `sets` in the `tasks` format.
    pub set: Option<String>,
    /// This arm's name inside keys of the published formats (`mlx` in `mlx_tps`), if not its own.
    pub key: Option<String>,
    /// Show this arm first, and make its model the headline.
    pub featured: bool,
}

/// What a request must meet to count as good.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The longest time to the first token, from when the request was due.
    pub ttft_s: Option<f64>,
    /// The lowest decode rate.
    pub decode_tok_s: Option<f64>,
}

/// Part `index` (from 1) of `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}
