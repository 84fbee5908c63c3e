//! Something about a whole run, or one arm, that a reader should know.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "Written", from = "Written")]
#[schemars(with = "Written")]
pub struct Warning {
    pub kind: WarningKind,
    pub arm: Option<String>,
    /// In bench's own words: a whole sentence, or what follows the arm's name in one.
    pub words: String,
    /// A server's words. They may repeat a prompt, so what is made for publishing leaves them out.
    pub quote: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    Battery,
    LowPower,
    Throttled,
    Swapping,
    Busy,
    Drift,
    ClientBehind,
    Failures,
    Incomplete,
    /// The arms' prompts or sampling defaults differ, which explains differing outputs.
    DifferentSetup,
    /// Two programs loaded the same engine libraries, so their builds were not compared.
    SharedLibraries,
    /// An arm ran its baseline's program file, with the same settings.
    SameProgram,
    /// An arm is faster on a task that it has had before, or accepts drafts unchecked, so figures are withheld.
    Withheld,
    /// A server's refusal made bench wait, leave a field out or lower a token cap.
    Adjusted,
    /// A workload was sent in another protocol than its own, or without parts that not every engine reads.
    Translated,
}

/// Something about the whole run or one arm that a reader should know.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Warning")]
struct Written {
    kind: WarningKind,
    arm: Option<String>,
    /// A whole sentence.
    message: String,
}

impl Warning {
    pub fn of_run(kind: WarningKind, sentence: impl Into<String>) -> Self {
        Self { kind, arm: None, words: sentence.into(), quote: None }
    }

    pub fn of_arm(kind: WarningKind, arm: &str, predicate: impl Into<String>) -> Self {
        Self { arm: Some(arm.to_owned()), ..Self::of_run(kind, predicate) }
    }

    /// The sentence, and then what the server said.
    pub fn with_quote(&self) -> String {
        match &self.quote {
            Some(quote) => format!("{self} The error: {quote}."),
            None => self.to_string(),
        }
    }
}

/// Without the server's words.
impl fmt::Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.arm {
            Some(arm) => write!(out, "Arm `{arm}` {}", self.words),
            None => out.write_str(&self.words),
        }
    }
}

impl From<Written> for Warning {
    fn from(Written { kind, arm, message }: Written) -> Self {
        let opening = arm.as_ref().map(|arm| format!("Arm `{arm}` ")).unwrap_or_default();
        Self { kind, arm, words: message.strip_prefix(&opening).unwrap_or(&message).to_owned(), quote: None }
    }
}

impl From<Warning> for Written {
    fn from(warning: Warning) -> Self {
        Self { message: warning.with_quote(), kind: warning.kind, arm: warning.arm }
    }
}
