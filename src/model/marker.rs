//! The marker that keeps a prompt out of a server's cache.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Prompt, prepend};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Marker {
    /// Twelve digits in brackets, on a line of their own before the first message
    #[default]
    Digits,
}

impl Prompt {
    /// Puts the marker wherever a chat template may begin: in the first message and in the first tool.
    pub(crate) fn mark(&mut self, marker: &str) {
        // A bracketed label on a line of its own reads as a header, which models neither answer nor copy.
        if let Some(first) = self.messages.first_mut() {
            prepend(&mut first["content"], &format!("[{marker}]\n\n"));
        }
        if let Some(first) = self.tools.first_mut() {
            prepend(&mut first["function"]["description"], &format!("[{marker}] "));
        }
    }
}
