//! A commit of an engine's repository.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// The full hash.
    #[serde(rename = "commit")]
    pub hash: String,
    pub subject: String,
    /// When it was committed, as RFC 3339.
    pub date: String,
    pub is_merge: bool,
}

impl Commit {
    pub fn short(&self) -> &str {
        self.hash.get(..8).unwrap_or(&self.hash)
    }

    /// `3f2a9c1e (Fuse the rotary kernel)`.
    pub(crate) fn title(&self) -> String {
        if self.subject.is_empty() { self.short().to_owned() } else { format!("{} ({})", self.short(), self.subject) }
    }
}
