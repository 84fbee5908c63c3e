//! Every flag that bench raises.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flag, Metric};

/// A doubt about a figure. It travels to every table that shows the figure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Doubt {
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
    #[serde(untagged)]
    Flag(Flag),
}

impl Doubt {
    /// As `summary.json` spells it.
    pub const fn name(self) -> &'static str {
        self.words().0
    }

    /// The cause and its effect, as one sentence.
    pub const fn explain(self) -> &'static str {
        self.words().1
    }

    /// Why a case with this doubt may have no ratio, in a few words: `the prompt was truncated`.
    pub const fn obstacle(self) -> Option<&'static str> {
        Some(match self {
            Self::EmptyReply => "a reply was empty",
            Self::CutOff => "a reply was cut off",
            Self::OneArmReasoned | Self::Flag(Flag::Thinking) => "only one arm reasoned",
            Self::MiscountedTokens => "the token count does not fit the reply",
            Self::EstimateAgainstCount => "only one arm counts its tokens",
            Self::HiddenReasoning => "the TTFT includes hidden reasoning",
            Self::UnequalPrompts => "the prompts differ in length",
            Self::UntimedToolCall => "a tool call cannot be timed",
            Self::Flag(Flag::TruncatedPrompt) => "the prompt was truncated",
            Self::Flag(Flag::Buffered) => "a reply came in one burst",
            Self::Flag(Flag::Short) => "a reply was too short for a rate",
            Self::Flag(Flag::Cached | Flag::MaybeCached) => "the prompt may have been cached",
            Self::Flag(Flag::UnequalWork) => "unequal work",
            _ => return None,
        })
    }

    /// Whether this doubt can be the reason that a case has no ratio of `metric`.
    pub const fn obstructs(self, metric: Metric) -> bool {
        use Metric::{Decode, E2e, Total, Ttft};
        match self {
            Self::EmptyReply | Self::CutOff | Self::OneArmReasoned | Self::MiscountedTokens => true,
            Self::Flag(Flag::TruncatedPrompt | Flag::Thinking) => true,
            Self::EstimateAgainstCount => matches!(metric, Decode | Total),
            Self::UnequalPrompts => matches!(metric, Ttft | E2e | Total),
            Self::Flag(Flag::UnequalWork) => matches!(metric, E2e | Total),
            Self::Flag(Flag::Buffered) => matches!(metric, Decode | Ttft),
            Self::UntimedToolCall | Self::Flag(Flag::Short) => matches!(metric, Decode),
            Self::HiddenReasoning | Self::Flag(Flag::Cached | Flag::MaybeCached) => matches!(metric, Ttft),
            _ => false,
        }
    }

    /// The flag, if the first release had it.
    pub const fn released(self) -> Option<Flag> {
        if let Self::Flag(flag) = self { Some(flag) } else { None }
    }

    const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Flag(Flag::UnequalWork) => (
                Flag::UnequalWork.name(),
                "The arms' prompts or replies differ in length by over 10%: no end-to-end or total ratio.",
            ),
            Self::Flag(flag) => (flag.name(), flag.explain()),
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
            Self::MarkerEchoed => {
                ("marker_echoed", "A reply repeats the marker that kept its prompt cold, so bench changed the answer.")
            }
        }
    }
}

impl From<Flag> for Doubt {
    fn from(flag: Flag) -> Self {
        Self::Flag(flag)
    }
}
