//! What a run keeps of each workload, beside its name and hash.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Route;

/// What a workload is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Separate prompts. The decode rate leads.
    #[default]
    Prompts,
    /// A suite of tasks, which the `tasks` format prefers.
    Tasks,
    /// One prompt at growing lengths, drawn as lines.
    Context,
    /// Several prompts at several lengths, drawn as heat maps.
    Matrix,
    /// Many requests at once. The total rate leads.
    Load,
    /// A conversation that tests the cache. The time to the first token leads.
    Agent,
    /// An agent's requests, which bench sorts into conversations and side requests. The total wait leads.
    Conversation,
    /// Prompts with images.
    Vision,
}

/// What a case's `context` counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// The whole prompt, as the server counts it.
    #[default]
    Prompt,
    /// The padding alone.
    Padding,
}

impl Measure {
    /// The length of the whole prompt, for a task that has `unpadded` tokens of its own.
    pub(crate) fn target(self, context: u64, unpadded: u64) -> u64 {
        match self {
            Self::Prompt => context,
            Self::Padding => context + unpadded,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadProfile {
    pub kind: Kind,
    pub measure: Measure,
    /// Its prompts are raw text, for the completions route.
    pub raw_prompts: bool,
    /// How a file of prompts or a trace was understood, in one line.
    pub reading: Option<String>,
    /// By task, the replies that were recorded for later turns to follow. Each shard holds those that it needed.
    pub replies: BTreeMap<String, String>,
    /// The routes that its requests were recorded for, and that not every arm was asked on.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub translated_from: BTreeSet<Route>,
    /// What its requests went without, so that every arm read the same prompts.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub lost: BTreeSet<String>,
}
