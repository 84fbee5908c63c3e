//! A seeded sample of a stream whose length is not known beforehand.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

#[derive(Debug, Clone, Copy)]
pub(super) struct Sampling {
    pub size: usize,
    pub seed: u64,
}

/// Gives each item a random number and keeps those with the lowest. So every item is as likely to be kept, and with one
/// seed a smaller sample is part of a larger one.
pub(super) struct Sample<T> {
    size: usize,
    random: ChaCha8Rng,
    offered: usize,
    /// By random number and place in the stream.
    kept: BTreeMap<(u64, usize), T>,
}

impl<T> Sample<T> {
    /// With no sampling, it keeps everything.
    pub fn new(sampling: Option<Sampling>) -> Self {
        let Sampling { size, seed } = sampling.unwrap_or(Sampling { size: usize::MAX, seed: 0 });
        Self { size, random: ChaCha8Rng::seed_from_u64(seed), offered: 0, kept: BTreeMap::new() }
    }

    /// Returns the item for which there is no room any more, which may be this one.
    pub fn offer(&mut self, item: T) -> Option<T> {
        self.kept.insert((self.random.next_u64(), self.offered), item);
        self.offered += 1;
        if self.kept.len() > self.size { self.kept.pop_last().map(|(_, item)| item) } else { None }
    }

    pub fn in_order(self) -> Vec<T> {
        self.kept.into_iter().sorted_by_key(|((_, place), _)| *place).map(|(_, item)| item).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(size: usize, seed: u64) -> Vec<usize> {
        let mut sample = Sample::new(Some(Sampling { size, seed }));
        (0..10).for_each(|item| _ = sample.offer(item));
        sample.in_order()
    }

    #[test]
    fn every_item_is_as_likely_to_be_kept() {
        let kept = (0..2000).flat_map(|seed| sample(3, seed)).counts();
        assert!((0..10).all(|item| kept[&item].abs_diff(600) < 80), "{kept:?}");
    }

    #[test]
    fn a_sample_keeps_the_order_and_is_part_of_any_larger_one() {
        let (small, large) = (sample(3, 1), sample(6, 1));
        assert!(small.len() == 3 && large.is_sorted() && small.iter().all(|item| large.contains(item)));
        assert_eq!(sample(99, 1), Vec::from_iter(0..10));
    }
}
