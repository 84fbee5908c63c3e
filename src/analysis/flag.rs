//! Raising flags.

use std::collections::BTreeSet;

/// The flags whose condition holds.
pub(super) fn raised<F, const N: usize>(conditions: [(F, bool); N]) -> impl Iterator<Item = F> {
    conditions.into_iter().filter_map(|(flag, holds)| holds.then_some(flag))
}

/// Each flag once, in the order of their declaration.
pub(super) fn distinct<F: Ord>(flags: impl IntoIterator<Item = F>) -> Vec<F> {
    flags.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
}
