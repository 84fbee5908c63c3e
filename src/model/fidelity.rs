//! Whether a candidate still writes the right text.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Fidelity {
    pub verdict: FidelityVerdict,
    pub method: FidelityMethod,
    /// What was wrong, or why nothing could be said, as the end of a sentence. It quotes no prompt and no reply.
    pub reason: Option<String>,
    /// Null where nothing was scored.
    pub baseline: Option<Agreement>,
    pub candidate: Option<Agreement>,
    /// The candidate's worst places, the worst first.
    pub worst: Vec<Place>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FidelityVerdict {
    Faithful,
    Degraded,
    Inconclusive,
    #[default]
    Unchecked,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FidelityMethod {
    /// Every output matched.
    Identical,
    /// The built-in engine scored both arms' replies.
    Reference,
    /// The baseline gave its own probabilities where the replies part.
    Logprobs,
    /// The replies were searched for text that is plainly broken.
    #[default]
    Text,
}

/// How far one arm's text is what the reference would have written.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Agreement {
    /// The share of the scored tokens that were the reference's first choice.
    pub agreement: f64,
    pub tokens: u64,
    pub replies: u32,
}

/// A place at which an arm wrote what it should not have.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Place {
    pub case: String,
    /// The end of the reply up to this place.
    pub before: String,
    pub wrote: String,
    /// What the reference would have written, or what the baseline wrote. The end of a reply is the empty text.
    pub expected: String,
    /// The reference's best logit, less that of the written token. Null where nothing was scored.
    pub margin: Option<f64>,
}
