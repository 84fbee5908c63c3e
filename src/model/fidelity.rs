//! Whether a candidate still writes the right text.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// The worst places of the arm that `reason` is about, or else the candidate's. The worst comes first.
    pub worst: Vec<Place>,
    /// How many of the pairs of replies that were drawn for scoring could not be scored, by the cause.
    pub left_out: BTreeMap<LeftOut, u32>,
    /// The share of the timed output that was identical or judged. Null where the arms answered no prompt in common.
    pub coverage: Option<f64>,
    /// It is the baseline whose text is wrong. `verdict` is about the candidate.
    pub baseline_degraded: bool,
    /// What is known to make the arms' text differ.
    pub cause: Option<Cause>,
    /// The replies differ, and `--reference none` turned scoring off.
    pub waived: bool,
    /// Null where neither arm tried to call a tool.
    pub tool_calls: Option<ToolCalls>,
    /// The untimed probes that both arms were sent.
    pub probes: Vec<ProbeCounts>,
}

/// How many probes of one kind each arm passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProbeCounts {
    pub kind: ProbeKind,
    pub asked: u32,
    pub baseline: u32,
    pub candidate: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProbeKind {
    /// The reply is a valid call.
    ToolCall,
    /// The reply is complete and not plainly broken, with another request in flight.
    TwoStreams,
    /// The reply states a fact that was planted in a long prompt.
    PlantedFact,
}

impl ProbeKind {
    pub const fn words(self) -> &'static str {
        match self {
            Self::ToolCall => "tool calls",
            Self::TwoStreams => "two streams at once",
            Self::PlantedFact => "planted facts",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The loss is no larger than the arms' weights explain.
    OtherWeights,
    /// The arms count different prompt tokens, as they do with different chat templates.
    OtherPrompts,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCalls {
    pub baseline: CallCounts,
    pub candidate: CallCounts,
}

/// A call that the token cap cut is not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CallCounts {
    pub attempted: u32,
    /// Those that name an offered tool, with arguments that parse and fit its schema.
    pub valid: u32,
    /// Those that the server left as markup in the text.
    pub left_as_text: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Agreement {
    /// The share of the tokens that were the reference's first choice, over all greedy replies, the identical ones too.
    /// Null where only sampled text was scored.
    pub agreement: Option<f64>,
    /// Of the greedy replies that were scored.
    pub tokens: u64,
    pub replies: u32,
    /// The tokens that lay further below the reference's first choice than rounding explains.
    pub large_margins: u64,
    /// How far its sampled text lies from the distribution that was asked for, in standard deviations. Above 0 the text
    /// is likelier than it should be, as at a lower temperature. Null where no sampled text was scored.
    pub sampling_z: Option<f64>,
    pub sampled_tokens: u64,
    /// The `kl` of the arm's `loss`, where its weights could be loaded and the arms' weights differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kl: Option<f64>,
}

/// A place at which an arm wrote what it should not have.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub case: String,
    /// The end of the reply up to this place.
    pub before: String,
    pub wrote: String,
    /// What the reference would have written, or what the other arm wrote. The end of a reply is the empty text.
    pub expected: String,
    /// The reference's best logit, less that of the written token. Null where nothing was scored.
    pub margin: Option<f64>,
    /// It is the baseline that wrote it.
    pub of_baseline: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    /// A model's name or, under `logprobs`, the baseline's.
    pub name: String,
    /// Of the weights, where they are known.
    pub sha256: Option<String>,
}

/// Why a reply could not be scored.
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
    /// The reference's template does not write the reply's reasoning or its calls.
    Unrendered,
    /// The baseline's logprobs have a gap where the replies part.
    Unlisted,
    /// The baseline gave logprobs up to where the replies part, and would not go on from the candidate's text.
    NoContinuation,
    NoLogprobs,
    /// This bench was built without its engine.
    NoEngine,
    ReferenceFailed,
    OutOfTime,
}

impl LeftOut {
    /// What follows a number of replies: `3 replies with tool calls`.
    pub const fn words(self) -> &'static str {
        match self {
            Self::Sampled => "that were sampled",
            Self::Reasoning => "with reasoning",
            Self::ToolCall => "with tool calls",
            Self::Image => "about an image",
            Self::RawPrompt => "to a raw prompt",
            Self::PromptLost => "whose prompt could not be rebuilt",
            Self::TooLong => "too long for the reference's context",
            Self::Refused => "whose prompt the reference refused",
            Self::Unrendered => "that the reference's template cannot write",
            Self::Unlisted => "at whose parting the logprobs have a gap",
            Self::NoContinuation => "past the first difference, since the server continues no given reply",
            Self::NoLogprobs => "for which the server gives no logprobs",
            Self::NoEngine => "since this bench was built without the engine that runs a reference",
            Self::ReferenceFailed => "after the reference failed",
            Self::OutOfTime => "for which the budget left no time",
        }
    }
}

/// An entry of `scores.json`: what a reference said of the replies of one comparison. It holds no verdict.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub workload: String,
    /// The arm that the other is held to. It is the run's candidate if that has the finer weights.
    pub baseline: String,
    pub candidate: String,
    pub method: FidelityMethod,
    pub reference: Option<Reference>,
    /// Why the scoring could not be finished. No verdict quotes it.
    pub failure: Option<String>,
    pub left_out: BTreeMap<LeftOut, u32>,
    /// The tokens of replies that both arms wrote alike, and that so needed no score, by `case/index`. Only the untimed
    /// ones are needed, since the records hold the others.
    pub identical: BTreeMap<String, u64>,
    pub pairs: Vec<ScoredPair>,
    /// The random sample of timed replies that was to be scored. Empty where the choice was not random.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drawn: Vec<Slot>,
    /// A sample of the replies that both arms wrote alike, so that agreement can count those too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alike: Vec<ScoredReply>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<ProbeOutcome>,
}

/// One probe. The baseline comes first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProbeOutcome {
    pub kind: ProbeKind,
    pub passed: [bool; 2],
    /// What the arms wrote, for a reader of the file.
    pub outputs: [String; 2],
}

/// A timed request: its case, its round and its place in the batch.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot(pub String, pub u32, pub u32);

impl Scores {
    /// The same scores with the arms' roles exchanged.
    pub fn mirrored(&self) -> Self {
        let mut scores = self.clone();
        std::mem::swap(&mut scores.baseline, &mut scores.candidate);
        for pair in &mut scores.pairs {
            std::mem::swap(&mut pair.baseline, &mut pair.candidate);
        }
        for probe in &mut scores.probes {
            probe.passed.reverse();
            probe.outputs.reverse();
        }
        scores
    }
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
    /// The share of the replies that was judged. Null where it follows from their texts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<f64>,
    /// They were judged whole, or where they part and at random places from there to their end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub throughout: bool,
    /// The request had a grammar, a penalty or a bias, which may force a token that the reference would not choose.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub steered: bool,
    /// It was sampled with filters that engines default or order in their own ways.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open_filters: bool,
}

impl ScoredPair {
    pub fn replies(&self) -> [&ScoredReply; 2] {
        [&self.baseline, &self.candidate]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ScoredReply {
    /// By the arm's own count.
    pub prompt_tokens: Option<u64>,
    /// The reply as far as it was scored. Reasoning and calls are in the framing of the reference's template.
    pub text: String,
    pub tokens: u32,
    /// Those of the tokens that come before the two replies part.
    pub shared_tokens: u32,
    /// Empty for a sampled reply.
    pub misses: Vec<Miss>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampled: Option<Likelihood>,
    /// Asked again, the arm wrote the same up to and including its worst token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
}

impl ScoredReply {
    /// Those from where the two replies part.
    pub fn own_misses(&self) -> impl Iterator<Item = &Miss> {
        self.misses.iter().filter(|miss| miss.token >= self.shared_tokens)
    }

    pub fn worst_miss(&self) -> Option<&Miss> {
        self.own_misses().max_by(|a, b| a.margin.total_cmp(&b.margin))
    }
}

/// Sums over sampled tokens, under the distribution that the request asked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Likelihood {
    /// Of each token's log probability less the mean at its place.
    pub deviation: f64,
    pub variance: f64,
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
