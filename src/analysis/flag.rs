//! What each flag is called, and what it means.

use super::Flag;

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

/// The flags whose condition holds.
pub(super) fn raised<const N: usize>(conditions: [(Flag, bool); N]) -> impl Iterator<Item = Flag> {
    conditions.into_iter().filter_map(|(flag, holds)| holds.then_some(flag))
}

/// Each flag once, in the order of their declaration.
pub(super) fn distinct(flags: impl IntoIterator<Item = Flag>) -> Vec<Flag> {
    flags.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
