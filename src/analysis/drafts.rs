//! Speculative acceptance. Counts are summed before they are divided.

use super::arms::Drafting;
use super::request::Observed;
use super::{flag, stats};
use crate::model::{DraftCounts, Figures, Flag};

/// Counts over the requests that have them.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Drafts {
    /// Tokens drafted, and those of them accepted.
    proposals: Option<(u64, u64)>,
    /// Tokens after each reply's first, and the steps that made them.
    tokens: u64,
    steps: u64,
    derived: bool,
}

impl Drafts {
    /// From the replies' own counts, or else from the change in the server's counters around them.
    pub fn of_batch(requests: &[Observed], counters: DraftCounts, drafting: Drafting) -> Self {
        let replies = || requests.iter().filter_map(Observed::measured);
        let decoded = |output_tokens: u64| output_tokens.saturating_sub(1);
        let silent = DraftCounts::default();
        if replies().all(|reply| reply.draft == silent) && counters != silent {
            // The counters hold the work of failed requests too, and nothing says how much.
            let all_complete = replies().count() == requests.len();
            let tokens = replies().map(|reply| decoded(reply.output_tokens)).fold(0, u64::saturating_add);
            return if all_complete { Self::of(counters, tokens, drafting) } else { Self::default() };
        }
        let nothing = DraftCounts { drafted: Some(0), accepted: Some(0), steps: None };
        let counts = |own| if own == silent && drafting.reported && drafting.expected { nothing } else { own };
        replies().map(|reply| Self::of(counts(reply.draft), decoded(reply.output_tokens), drafting)).sum()
    }

    fn of(counts: DraftCounts, tokens: u64, drafting: Drafting) -> Self {
        let accepted = counts.accepted.or(counts.drafted.filter(|&drafted| drafted == 0));
        let proposals = counts.drafted.zip(accepted).filter(|(drafted, accepted)| accepted <= drafted);
        let drafted_any = counts.drafted.max(accepted) > Some(0);
        // A last step can accept tokens past the cap or the end, and still takes one step.
        let implies_steps = !drafting.partial && (drafted_any || drafting.expected);
        let inferred = accepted.filter(|_| implies_steps).map(|it| tokens.saturating_sub(it).max(1));
        match counts.steps.or(inferred).filter(|&steps| steps > 0 && tokens > 0) {
            Some(steps) => Self { proposals, tokens, steps, derived: counts.steps.is_none() && drafted_any },
            None => Self { proposals, ..Self::default() },
        }
    }

    pub fn fill(self, figures: &mut Figures) {
        (figures.drafted_tokens, figures.accepted_tokens) = self.proposals.unzip();
        figures.acceptance_rate =
            self.proposals.and_then(|(all, accepted)| stats::finite(accepted as f64 / all as f64));
        figures.acceptance_length = stats::positive(self.tokens as f64 / self.steps as f64);
        figures.step_ms = super::rounds::step_ms(figures);
    }

    pub fn flags(self, drafting: Drafting) -> impl Iterator<Item = Flag> {
        let drafted_nothing = self.proposals.is_some_and(|(drafted, _)| drafted == 0);
        flag::raised([(Flag::NoDrafts, drafting.asked && drafted_nothing), (Flag::Derived, self.derived)])
    }
}

impl std::iter::Sum for Drafts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            proposals: [a.proposals, b.proposals]
                .into_iter()
                .flatten()
                .reduce(|a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1))),
            tokens: a.tokens.saturating_add(b.tokens),
            steps: a.steps.saturating_add(b.steps),
            derived: a.derived || b.derived,
        })
    }
}
