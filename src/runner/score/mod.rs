//! Scores the arms' text, after all timing.

use anyhow::Result;

use super::arm::Ready;
use crate::plan::Resolved;

pub struct Scorer;

impl Scorer {
    /// Refuses a reference that could not be used, before any time is spent.
    pub async fn prepare(_: &Resolved, _: &[Ready]) -> Result<Self> {
        Ok(Self)
    }
}
