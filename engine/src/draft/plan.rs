//! How much of each proposal to verify: whatever gives the most tokens per second, in expectation.

use super::cost::{Costs, SIZES};
use crate::llama::Slicing;

/// A draft must promise this much more than plain decoding, since chances and costs are both estimates.
const MARGIN: f32 = 1.06;

pub struct Planner {
    pub costs: Costs,
    slicing: Slicing,
    /// The sequence of each stream in the step that is being planned, in order.
    pub sequences: Vec<usize>,
    /// The most drafted tokens in one pass, over all streams.
    room: usize,
    /// Take every offer that there is room for, whatever it costs.
    pub fixed: bool,
}

pub struct Plan {
    pub lengths: Vec<usize>,
    pub tokens_per_second: f32,
}

impl Plan {
    pub fn drafts(&self) -> bool {
        self.lengths.iter().any(|&length| length > 0)
    }
}

impl Planner {
    pub fn new(costs: Costs, slicing: Slicing, room: usize, fixed: bool) -> Self {
        Self { costs, slicing, sequences: Vec::new(), room, fixed }
    }

    /// `chances[stream][i]` is the chance that drafted token `i` is right, given that those before it are.
    /// `overhead` is the time that making the drafts would take.
    pub fn plan(&self, chances: &[&[f32]], overhead: f32) -> Plan {
        let mut offers = Vec::new();
        for (stream, chances) in chances.iter().enumerate() {
            let mut survival = 1.0;
            offers.extend(chances.iter().map(|chance| {
                survival *= chance;
                (survival, stream)
            }));
        }
        // Survival only falls along a draft, so taking the best offers first takes a prefix of each.
        offers.sort_by(|a, b| b.0.total_cmp(&a.0));
        offers.truncate(self.room);

        let mut lengths = vec![0; chances.len()];
        let mut expected = chances.len() as f32;
        let mut best =
            Plan { tokens_per_second: expected / (self.seconds(&lengths) + overhead), lengths: lengths.clone() };
        for (taken, &(survival, stream)) in (1..).zip(&offers) {
            lengths[stream] += 1;
            expected += survival;
            if SIZES.contains(&(chances.len() + taken)) || taken == offers.len() {
                let tokens_per_second = expected / (self.seconds(&lengths) + overhead) / MARGIN;
                if self.fixed || tokens_per_second > best.tokens_per_second {
                    best = Plan { tokens_per_second, lengths: lengths.clone() };
                }
            }
        }
        best
    }

    /// Gives a token to each stream that has none, as far as the room goes.
    pub fn add_probes(&self, lengths: &mut [usize]) {
        let spare = self.room - lengths.iter().sum::<usize>();
        lengths.iter_mut().filter(|length| **length == 0).take(spare).for_each(|length| *length = 1);
    }

    fn seconds(&self, lengths: &[usize]) -> f32 {
        self.slices(lengths).into_iter().map(|tokens| self.costs.seconds(tokens)).sum()
    }

    /// The sizes of the trips through the weights that drafts of these lengths take.
    pub fn slices(&self, lengths: &[usize]) -> Vec<usize> {
        let Slicing { adjacent_only, whole_runs } = self.slicing;
        if !adjacent_only && !whole_runs {
            return vec![lengths.iter().map(|length| length + 1).sum()];
        }
        // Each sequence, and how many of its tokens are left.
        let mut runs: Vec<_> =
            self.sequences.iter().zip(lengths).map(|(&sequence, length)| (sequence, length + 1)).collect();
        let mut slices = Vec::new();
        while let Some(&(_, first)) = runs.first() {
            let mut count = 1 + runs.windows(2).take_while(|pair| !adjacent_only || pair[0].0 + 1 == pair[1].0).count();
            let mut each = runs[..count].iter().map(|run| run.1).fold(first, usize::min);
            if whole_runs {
                count = runs[..count].iter().take_while(|run| run.1 == each).count().max(1);
                each = first;
            }
            slices.push(count * each);
            runs[..count].iter_mut().for_each(|run| run.1 -= each);
            runs.retain(|run| run.1 > 0);
        }
        slices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planner(cost_of_a_token: f32) -> Planner {
        let seconds = SIZES.map(|size| 1.0 + cost_of_a_token * (size - 1) as f32);
        Planner::new(Costs::from_seconds(&seconds), Slicing::default(), 63, false)
    }

    #[test]
    fn drafts_grow_with_their_chances_and_shrink_with_their_cost() {
        let length = |cost, chance| planner(cost).plan(&[&[chance; 63]], 0.0).lengths[0];
        assert_eq!(length(0.3, 0.25), 0);
        assert_eq!(length(0.3, 0.8), 3);
        assert_eq!(length(0.02, 0.8), 11);
        assert_eq!(length(0.02, 0.999), 63);
        assert_eq!(length(1.0, 0.999), 0);
    }

    #[test]
    fn the_room_goes_to_the_stream_that_is_copying() {
        let plan = Planner { room: 6, ..planner(0.1) }.plan(&[&[0.1; 8], &[0.99; 8]], 0.0);
        assert_eq!(plan.lengths, [0, 6]);
    }

    #[test]
    fn probes_take_only_the_room_that_is_left() {
        let mut lengths = [0, 4, 0, 0];
        Planner { room: 6, ..planner(0.1) }.add_probes(&mut lengths);
        assert_eq!(lengths, [1, 4, 1, 0]);
    }

    #[test]
    fn a_pass_is_cut_as_llama_cpp_cuts_it() {
        let slices = |adjacent_only, whole_runs, sequences: &[usize], lengths: &[usize]| {
            let slicing = Slicing { adjacent_only, whole_runs };
            Planner { slicing, sequences: sequences.into(), ..planner(0.1) }.slices(lengths)
        };
        assert_eq!(slices(false, false, &[0, 2, 3, 4], &[3, 0, 3, 5]), [15]);
        assert_eq!(slices(true, false, &[0, 1, 2, 3], &[3, 0, 3, 5]), [4, 3, 6, 2]);
        assert_eq!(slices(true, false, &[0, 2], &[0, 0]), [1, 1]);
        assert_eq!(slices(false, true, &[0, 2], &[3, 3]), [8]);
        assert_eq!(slices(false, true, &[0, 1, 2, 3], &[3, 0, 0, 5]), [4, 2, 6]);
    }
}
