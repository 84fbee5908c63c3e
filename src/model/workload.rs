//! What a run keeps of each workload, beside its name and hash.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a workload is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// Separate prompts. The decode rate leads.
    #[default]
    Tasks,
    /// One prompt at growing lengths, drawn as lines.
    Context,
    /// Several prompts at several lengths, drawn as heat maps.
    Matrix,
    /// Many requests at once. The total rate leads.
    Load,
    /// A conversation that tests the cache. The time to the first token leads.
    Agent,
    /// Prompts with images.
    Vision,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct WorkloadAnnex {
    pub kind: Kind,
}
