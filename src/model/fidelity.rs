//! Whether a candidate still writes the right text.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
pub struct Fidelity {
    pub verdict: FidelityVerdict,
    pub method: FidelityMethod,
    /// What was wrong, or why nothing could be said, as the end of a sentence. It quotes no prompt and no reply.
    pub reason: Option<String>,
    /// What scored the text. Null where nothing did.
    pub reference: Option<Reference>,
    /// Null where nothing was scored.
    pub baseline: Option<Agreement>,
    pub candidate: Option<Agreement>,
    /// The candidate's worst places, the worst first.
    pub worst: Vec<Place>,
    /// How many of the candidate's replies differ from the baseline's and could not be scored, by the cause.
    pub left_out: BTreeMap<LeftOut, u32>,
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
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
pub struct Agreement {
    /// The share of the scored tokens that were the reference's first choice.
    pub agreement: f64,
    pub tokens: u64,
    pub replies: u32,
    /// The tokens that lay further below the reference's first choice than rounding explains.
    pub large_margins: u64,
}

/// A place at which an arm wrote what it should not have.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    /// A model's name or, under `logprobs`, the baseline's.
    pub name: String,
    /// Of the weights, where they are known.
    pub sha256: Option<String>,
}

/// Why a reply cannot be scored as greedy text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LeftOut {
    Sampled,
    Reasoning,
    ToolCall,
    Image,
    /// The prompt was sent as plain text, with no chat template.
    RawPrompt,
    /// The record holds only part of the prompt, and the workload no longer gives the rest.
    PromptLost,
    TooLong,
    Refused,
}

impl LeftOut {
    /// What follows a number of replies: `3 replies with tool calls`.
    pub const fn words(self) -> &'static str {
        match self {
            Self::Sampled => "sampled on request",
            Self::Reasoning => "with reasoning",
            Self::ToolCall => "with tool calls",
            Self::Image => "about an image",
            Self::RawPrompt => "to a raw prompt",
            Self::PromptLost => "whose prompt could not be rebuilt",
            Self::TooLong => "too long for the reference's context",
            Self::Refused => "whose prompt the reference refused",
        }
    }
}

/// An entry of `scores.json`: what a reference said of the replies of one comparison. It holds no verdict.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub workload: String,
    pub baseline: String,
    pub candidate: String,
    pub method: FidelityMethod,
    pub reference: Option<Reference>,
    /// Why the scoring could not be finished.
    pub failure: Option<String>,
    pub left_out: BTreeMap<LeftOut, u32>,
    /// The tokens of replies that both arms wrote alike, and that so needed no score, by `case/index`.
    pub identical: BTreeMap<String, u64>,
    pub pairs: Vec<ScoredPair>,
}

/// Two different replies to one prompt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ScoredPair {
    pub case: String,
    /// Null for an untimed prompt.
    pub round: Option<u32>,
    /// The request's place in its batch.
    pub index: u32,
    pub baseline: ScoredReply,
    pub candidate: ScoredReply,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ScoredReply {
    /// By the arm's own count.
    pub prompt_tokens: Option<u64>,
    /// The start of the reply, as far as it was sent to be scored.
    pub text: String,
    pub tokens: u32,
    /// Those of the tokens that come before the two replies part.
    pub shared_tokens: u32,
    pub misses: Vec<Miss>,
}

/// A token that was not the reference's first choice.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Miss {
    /// Its place among the reply's tokens, and the byte of the text at which it begins.
    pub token: u32,
    pub at: usize,
    pub wrote: String,
    pub expected: String,
    pub margin: f64,
}
