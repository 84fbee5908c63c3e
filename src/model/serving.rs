//! How an arm's server was found to run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Route;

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
