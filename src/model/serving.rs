//! How an arm's server was found to run.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Route, WarmUp};

/// The `drafting` of an arm that is known to make one token a step.
pub const NO_DRAFTING: &str = "none";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Serving {
    /// Where the arm's prompts were sent.
    pub route: Route,
    /// What an attached server has said of itself, by the words for it. It is held to this after every batch.
    pub facts: BTreeMap<String, String>,
    pub setup: Setup,
    /// Its draft counts leave out some kinds of draft, so no number of steps follows from them.
    pub partial_draft_counts: bool,
    /// The variables that a started server was given, by its preset and by its arm.
    pub variables: BTreeMap<String, String>,
    /// The hash of the projector that bench found for the arm's model.
    pub projector_sha256: Option<String>,
    /// Fields of bench's own that the server refused, and that requests went without.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub refused_fields: BTreeSet<String>,
    /// It is faster on a task that it has had before, as with a pool of drafts or a cache of replies.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub remembers: bool,
    /// The name of a switch by which it accepts drafts unchecked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fake_acceptance: Option<String>,
    /// The least share of its model that it said was on a GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_share: Option<f64>,
    /// It said that its model was not in memory, straight after a request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unloads: bool,
    /// Noted only in a run that replays a conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_up: Option<WarmUp>,
}

impl Serving {
    /// The share of its model on the CPU, if the rest was on a GPU.
    pub fn share_off_the_gpu(&self) -> Option<f64> {
        self.gpu_share.filter(|&share| 0.0 < share && share < 0.995).map(|share| 1.0 - share)
    }

    /// Adds what another shard found out about the same arm.
    pub fn add_findings(&mut self, other: &Self) {
        self.refused_fields.extend(other.refused_fields.iter().cloned());
        self.remembers |= other.remembers;
        self.fake_acceptance = self.fake_acceptance.take().or(other.fake_acceptance.clone());
        self.gpu_share = self.gpu_share.into_iter().chain(other.gpu_share).reduce(f64::min);
        self.unloads |= other.unloads;
        self.warm_up = self.warm_up.into_iter().chain(other.warm_up).reduce(WarmUp::best);
    }
}

/// How a started engine says that it runs. What it does not say is null.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Setup {
    /// `CPU`, `Metal`, `CUDA`, or `Metal+CPU` if the layers are split.
    pub backend: Option<String>,
    /// The vector instruction sets that its CPU kernels use: `AVX2`, `NEON`.
    pub vector_instructions: Option<Vec<String>>,
    /// Those that the machine has and its kernels do not use.
    pub unused_vector_instructions: Vec<String>,
    pub threads: Option<u32>,
    pub kv_type: Option<String>,
    /// `none`, or the kind: `lookup`, `mtp`.
    pub drafting: Option<String>,
    /// A file of the user's from which it took settings.
    pub config_file: Option<String>,
    /// What its preset warns of for this launch. Each completes a sentence that begins with the arm's name.
    pub caveats: Vec<String>,
}
