//! What a run that is under way knows of its budget.

use std::ops::RangeInclusive;
use std::time::Instant;

/// The clock alone decides by it. No result does, so it cannot stop a run at a lucky moment.
#[derive(Debug, Clone)]
pub struct Allowance {
    pub deadline: Instant,
    /// The rounds that are measured whatever the clock says, and the most.
    pub rounds: RangeInclusive<u32>,
    pub closing: Closing,
}

/// The seconds that a run takes after its last round.
#[derive(Debug, Clone, Copy, Default)]
pub struct Closing {
    /// The probes, and the loss of each arm's weights.
    pub fixed_s: f64,
    /// What is kept for judging replies that differ.
    pub scoring_s: f64,
    /// To start every arm again for untimed prompts, and to have one answered and read.
    pub restarts_s: f64,
    pub untimed_prompt_s: f64,
}

impl Allowance {
    pub fn left_s(&self) -> f64 {
        self.deadline.saturating_duration_since(Instant::now()).as_secs_f64()
    }

    /// They get no more than half the time that is left, since the timed replies matter more.
    pub fn untimed_prompts(&self) -> usize {
        ((self.left_s() / 2.0 - self.closing.restarts_s) / self.closing.untimed_prompt_s) as usize
    }
}
