//! Every flag that bench raises.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Metric, Phase};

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
    Derived,
    ClientBehind,
    EmptyReply,
    CutOff,
    OneArmReasoned,
    MiscountedTokens,
    EstimateAgainstCount,
    HiddenReasoning,
    UnequalPrompts,
    UntimedToolCall,
    OverCap,
    ShortOfLength,
    NoAnswer,
    NoFinishReason,
    MarkerEchoed,
    UnequalMarkers,
    Remembered,
    FakeAcceptance,
    EarlyOutput,
    HeldOutput,
}

impl Flag {
    /// As `summary.json` spells it.
    pub const fn name(self) -> &'static str {
        self.words().0
    }

    /// The cause and its effect, as one sentence.
    pub const fn explain(self) -> &'static str {
        self.words().1
    }

    /// Why a case with this flag may have no ratio, in a few words: `the prompt was truncated`.
    pub const fn obstacle(self) -> Option<&'static str> {
        Some(match self {
            Self::EmptyReply => "a reply was empty",
            Self::CutOff => "a reply was cut off",
            Self::OneArmReasoned | Self::Thinking => "only one arm reasoned",
            Self::MiscountedTokens => "the token count does not fit the reply",
            Self::EstimateAgainstCount => "only one arm counts its tokens",
            Self::HiddenReasoning => "the TTFT includes hidden reasoning",
            Self::UnequalPrompts => "the prompts differ in length",
            Self::UntimedToolCall => "a tool call cannot be timed",
            Self::TruncatedPrompt => "the prompt was truncated",
            Self::Buffered => "a reply came in one burst",
            Self::Short => "a reply was too short for a rate",
            Self::Cached | Self::MaybeCached => "the prompt may have been cached",
            Self::UnequalWork | Self::UnequalMarkers => "unequal work",
            Self::Looped => "a reply looped, which flatters drafting",
            Self::Remembered => "an arm remembers its earlier replies",
            Self::FakeAcceptance => "an arm fakes its acceptance of drafts",
            Self::EarlyOutput => "the first output may be filler",
            Self::HeldOutput => "the first output held many tokens",
            _ => return None,
        })
    }

    /// Whether this flag can be the reason that a case has no ratio of `metric`.
    pub fn obstructs(self, metric: Metric) -> bool {
        use Phase::{Decoding, FirstToken, WholeBatch, WholeReply};
        let phase = metric.definition().phase;
        match self {
            Self::UnequalPrompts | Self::UnequalWork | Self::Cached if phase == Phase::Conversation => true,
            Self::EmptyReply | Self::CutOff | Self::OneArmReasoned | Self::MiscountedTokens => true,
            Self::TruncatedPrompt | Self::Thinking | Self::Remembered | Self::FakeAcceptance => true,
            Self::EstimateAgainstCount => matches!(phase, Decoding | WholeBatch),
            Self::UnequalPrompts => matches!(phase, FirstToken | WholeReply | WholeBatch),
            Self::UnequalWork | Self::UnequalMarkers => matches!(phase, WholeReply | WholeBatch),
            Self::Buffered | Self::EarlyOutput => matches!(phase, Decoding | FirstToken),
            Self::UntimedToolCall | Self::Short => phase == Decoding,
            Self::HiddenReasoning | Self::HeldOutput | Self::Cached | Self::MaybeCached => phase == FirstToken,
            _ => false,
        }
    }

    const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Buffered => {
                ("buffered", "A reply arrived in one burst, so it gives no decode rate, prefill rate or TTFT ratio.")
            }
            Self::Short => ("short", "A reply had fewer than 8 tokens, too few for a decode rate."),
            Self::EstimatedTokens => {
                ("estimated_tokens", "The server gave no token counts, so counts and rates are estimates.")
            }
            Self::Cached => {
                ("cached", "The server took part of a cold prompt from its cache: no prefill rate or TTFT ratio.")
            }
            Self::MaybeCached => {
                ("maybe_cached", "The server may have cached this prompt, and does not say: no TTFT ratio.")
            }
            Self::TruncatedPrompt => {
                ("truncated_prompt", "The server read only part of the prompt, so the case is left out of ratios.")
            }
            Self::ToolsIgnored => {
                ("tools_ignored", "The prompt's token count shows that the chat template dropped the tools.")
            }
            Self::Thinking => {
                ("thinking", "The model reasoned although asked not to; no ratios where only one arm did.")
            }
            Self::DifferentWeights => {
                ("different_weights", "The arms ran different models or quantisations, not only different engines.")
            }
            Self::Looped => (
                "looped",
                "A reply ended in a repeating cycle, which flatters drafting: no ratios if an arm may draft.",
            ),
            Self::UnequalWork => (
                "unequal_work",
                "The arms' prompts or replies differ in length by over 10%: no end-to-end or total ratio.",
            ),
            Self::UnequalMarkers => (
                "unequal_markers",
                "Only one arm spent tokens on the markers around its reasoning: no end-to-end or total ratio.",
            ),
            Self::NoDrafts => ("no_drafts", "Drafting was asked for, and the server drafted nothing."),
            Self::Derived => {
                ("derived", "The acceptance length is inferred from accepted tokens; the server counts no steps.")
            }
            Self::ClientBehind => {
                ("client_behind", "bench fell behind the streams, so these times include some delay of its own.")
            }
            Self::EmptyReply => ("empty_reply", "A reply held nothing at all, so its time is in no figure."),
            Self::CutOff => ("cut_off", "One arm's replies broke off where the other's went on: no ratios."),
            Self::OneArmReasoned => ("one_arm_reasoned", "One arm reasoned and the other did not: no ratios."),
            Self::MiscountedTokens => {
                ("miscounted_tokens", "The server's token count does not fit what it streamed, so it gives no rate.")
            }
            Self::EstimateAgainstCount => (
                "estimate_against_count",
                "One arm's tokens are counted and the other's estimated: no decode or total ratio.",
            ),
            Self::HiddenReasoning => {
                ("hidden_reasoning", "The TTFT includes tokens that were never sent: no prefill rate or TTFT ratio.")
            }
            Self::UnequalPrompts => {
                ("unequal_prompts", "The arms read prompts that differ in length by over 10%: no TTFT ratio.")
            }
            Self::UntimedToolCall => {
                ("untimed_tool_call", "The tokens that frame a tool call are never sent, so it gives no decode rate.")
            }
            Self::OverCap => ("over_cap", "The server counted more tokens than the request's cap allowed."),
            Self::ShortOfLength => ("short_of_length", "A reply that was to run to its cap ended over 10% before it."),
            Self::NoAnswer => ("no_answer", "A reply ended before any answer began, as when reasoning fills the cap."),
            Self::NoFinishReason => {
                ("no_finish_reason", "The server ended a reply with its usage, and did not say why.")
            }
            Self::Remembered => {
                ("remembered", "The arm is faster on a task that it has had before, so only first sight gives figures.")
            }
            Self::FakeAcceptance => {
                ("fake_acceptance", "The arm accepts drafts unchecked, so its speed is made up: no times or rates.")
            }
            Self::EarlyOutput => {
                ("early_output", "The first output came long before the rest, and may be filler: no TTFT or rates.")
            }
            Self::HeldOutput => (
                "held_output",
                "The first chunk held many tokens, which the TTFT includes: no prefill rate or TTFT ratio.",
            ),
            Self::MarkerEchoed => {
                ("marker_echoed", "A reply repeats the marker that kept its prompt cold, so bench changed the answer.")
            }
        }
    }
}
