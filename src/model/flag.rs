//! The flags of the first release. A new one is a [`Doubt`](super::Doubt).

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// A doubt about a figure. It travels to every table that shows the figure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Flag {
    Buffered,
    Short,
    EstimatedTokens,
    Cached,
    MaybeCached,
    TruncatedPrompt,
    ToolsIgnored,
    Thinking,
    DifferentWeights,
    Looped,
    UnequalWork,
    NoDrafts,
    /// The acceptance length was inferred from accepted tokens.
    Derived,
    /// The client fell behind, so its times include its own delay.
    ClientBehind,
}

impl Flag {
    pub const ALL: [Self; 14] = [
        Self::Buffered,
        Self::Short,
        Self::EstimatedTokens,
        Self::Cached,
        Self::MaybeCached,
        Self::TruncatedPrompt,
        Self::ToolsIgnored,
        Self::Thinking,
        Self::DifferentWeights,
        Self::Looped,
        Self::UnequalWork,
        Self::NoDrafts,
        Self::Derived,
        Self::ClientBehind,
    ];

    /// As `summary.json` spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Buffered => "buffered",
            Self::Short => "short",
            Self::EstimatedTokens => "estimated_tokens",
            Self::Cached => "cached",
            Self::MaybeCached => "maybe_cached",
            Self::TruncatedPrompt => "truncated_prompt",
            Self::ToolsIgnored => "tools_ignored",
            Self::Thinking => "thinking",
            Self::DifferentWeights => "different_weights",
            Self::Looped => "looped",
            Self::UnequalWork => "unequal_work",
            Self::NoDrafts => "no_drafts",
            Self::Derived => "derived",
            Self::ClientBehind => "client_behind",
        }
    }

    /// The cause and its effect, as one sentence.
    pub const fn explain(self) -> &'static str {
        match self {
            Self::Buffered => "A reply arrived in one burst, so it gives no decode rate, prefill rate or TTFT ratio.",
            Self::Short => "A reply had fewer than 8 tokens, too few for a decode rate.",
            Self::EstimatedTokens => "The server gave no token counts, so counts and rates are estimates.",
            Self::Cached => "The server took part of a cold prompt from its cache: no prefill rate or TTFT ratio.",
            Self::MaybeCached => "The server may have cached this prompt, and does not say: no TTFT ratio.",
            Self::TruncatedPrompt => "The server read only part of the prompt, so the case is left out of ratios.",
            Self::ToolsIgnored => "The prompt's token count shows that the chat template dropped the tools.",
            Self::Thinking => "The model reasoned although asked not to; no ratios where only one arm did.",
            Self::DifferentWeights => "The arms ran different models or quantisations, not only different engines.",
            Self::Looped => "A reply ended in a repeating cycle, which is unusually easy to draft.",
            Self::UnequalWork => "The arms' prompts or replies differ in length by over 10%, which skews total times.",
            Self::NoDrafts => "Drafting was asked for, and the server drafted nothing.",
            Self::Derived => "The acceptance length is inferred from accepted tokens; the server counts no steps.",
            Self::ClientBehind => "bench fell behind the streams, so these times include some delay of its own.",
        }
    }
}

/// A program that reads a summary into the released types passes over the flags that they lack.
pub(super) fn released_flags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Flag>, D::Error> {
    Ok(Vec::<Value>::deserialize(deserializer)?.iter().filter_map(|name| Flag::deserialize(name).ok()).collect())
}
