//! Cases: loading, sizing and answer checks.

mod case;

pub use case::{Cache, CaseInfo, Expect, Prompt};
