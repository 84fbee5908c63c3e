//! Raising flags.

use std::collections::BTreeSet;

use crate::model::{Doubt, Flag};

/// The flags whose condition holds.
pub(super) fn raised<F, const N: usize>(conditions: [(F, bool); N]) -> impl Iterator<Item = F> {
    conditions.into_iter().filter_map(|(flag, holds)| holds.then_some(flag))
}

/// Each flag once, in the order of their declaration.
pub(super) fn distinct<F: Ord>(flags: impl IntoIterator<Item = F>) -> Vec<F> {
    flags.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
}

/// Those that the released types can hold.
pub(super) fn released<'a>(doubts: impl IntoIterator<Item = &'a Doubt>) -> impl Iterator<Item = Flag> {
    doubts.into_iter().filter_map(|doubt| doubt.released())
}

/// The others, for an annex.
pub(super) fn added<'a>(doubts: impl IntoIterator<Item = &'a Doubt>) -> Vec<Doubt> {
    distinct(doubts.into_iter().copied().filter(|doubt| doubt.released().is_none()))
}
