//! The versions of the rules by which records become figures.

/// A run verifies under the definitions that sealed it, so that a correction does not look like an edit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Definitions {
    First = 1,
    Second = 2,
}

/// The shape of `summary.json`. A new field does not change it.
pub const SCHEMA: u32 = 1;

impl Definitions {
    pub const ALL: &[Self] = &[Self::First, Self::Second];
    pub const TODAY: Self = Self::Second;

    /// A summary's `derivation_sha256`. The options that shape a summary (baselines, limits) are part of the plan.
    pub fn sha256(self) -> String {
        crate::hash::of_bytes(format!("bench summary schema {SCHEMA}, metric definitions {}", self as u32))
    }

    pub fn named(sha256: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|definitions| definitions.sha256() == sha256)
    }
}
