//! What a translation could not carry over.

use std::fmt;

use serde_json::Value;

/// It holds the names of fields and of kinds, and never a request's own text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// A tool that the provider defines or runs, by its type.
    HostedTool(String),
    /// A part of the conversation, by its type.
    Content(String),
    /// A field that refers to what a server keeps, or that asks for another kind of answer.
    Feature(&'static str),
    /// A field that the reply is valid without.
    Hint(&'static str),
    EncryptedReasoning,
    /// The model reads the grammar of a custom tool, but is not held to it.
    ToolGrammar,
    /// `is_error` on a tool's result.
    ErrorMark,
    /// Messages goes on from a closing assistant message. Chat leaves that to the server.
    Prefill,
    /// Messages has one system prompt, ahead of the conversation.
    SystemMessages,
    SpeakerNames,
    MalformedArguments,
}

/// A `type`, if it looks like one.
pub(crate) fn kind(part: &Value) -> String {
    let is_name = |name: &&str| name.len() <= 48 && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    part["type"].as_str().filter(is_name).unwrap_or("unknown").to_owned()
}

impl fmt::Display for Loss {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::HostedTool(kind) => write!(out, "the tool of type `{kind}`"),
            Self::Content(kind) => write!(out, "content of type `{kind}`"),
            Self::Feature(field) | Self::Hint(field) => write!(out, "`{field}`"),
            Self::EncryptedReasoning => out.write_str("encrypted reasoning"),
            Self::ToolGrammar => out.write_str("the enforcement of a custom tool's grammar"),
            Self::ErrorMark => out.write_str("`is_error` on tool results"),
            Self::Prefill => out.write_str("going on from a closing assistant message"),
            Self::SystemMessages => out.write_str("separate system messages after the first"),
            Self::SpeakerNames => out.write_str("the `name` of messages"),
            Self::MalformedArguments => out.write_str("the arguments of earlier calls that are no JSON object"),
        }
    }
}
