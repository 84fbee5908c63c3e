//! What a race keeps beside an ordinary run.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RaceFacts {
    /// How fast the machine's CPU cores read memory together, in GB a second.
    pub read_gb_s: Option<f64>,
    /// By the arm's name: the bytes of weights that one token reads, where that is known.
    pub bytes_a_token: BTreeMap<String, u64>,
    /// By the arm's name: the arm that is the same but for its drafting.
    pub twins: BTreeMap<String, String>,
    /// The arms that a brief trial before the race found slow. One round is enough for those to drop out.
    pub slow_starters: BTreeSet<String>,
}
