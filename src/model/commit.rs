//! A commit of an engine's repository, or one of its releases.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// The full hash, or a release's version.
    #[serde(rename = "commit")]
    pub hash: String,
    pub subject: String,
    /// When it was committed, as RFC 3339.
    pub date: String,
    pub is_merge: bool,
}

impl Commit {
    pub fn release(version: String) -> Self {
        Self { hash: version, ..Self::default() }
    }

    /// Whether a text is a version, and safe in an arm's name and in a path. No hash is one, since it needs a dot.
    pub fn is_version(text: &str) -> bool {
        let is_word = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
        text.len() <= 32
            && text.starts_with(|c: char| c.is_ascii_digit())
            && text.contains('.')
            && text.split(['.', '+']).all(is_word)
    }

    pub fn is_release(&self) -> bool {
        Self::is_version(&self.hash)
    }

    pub fn noun(&self) -> &'static str {
        if self.is_release() { "release" } else { "commit" }
    }

    pub fn short(&self) -> &str {
        if self.is_release() { &self.hash } else { self.hash.get(..8).unwrap_or(&self.hash) }
    }

    /// `3f2a9c1e (Fuse the rotary kernel)`.
    pub(crate) fn title(&self) -> String {
        if self.subject.is_empty() { self.short().to_owned() } else { format!("{} ({})", self.short(), self.subject) }
    }
}
