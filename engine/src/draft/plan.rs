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
    /// Expected, over all streams.
    tokens: f32,
    seconds: f32,
}

impl Plan {
    /// The seconds that it is expected to save: what `other` would take for as many tokens, less its own.
    pub fn saving_over(&self, other: &Plan) -> f32 {
        self.tokens * other.seconds / other.tokens - self.seconds
    }
}

impl Planner {
    pub fn new(costs: Costs, slicing: Slicing, room: usize, fixed: bool) -> Self {
        Self { costs, slicing, sequences: Vec::new(), room, fixed }
    }

    /// `chances[stream][i]` is the chance that drafted token `i` is right, given that those before it are.
    /// `overhead` is the time that making the drafts takes.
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

        let (mut lengths, mut tokens) = (vec![0; chances.len()], chances.len() as f32);
        let mut best = Plan { tokens, seconds: self.seconds(&lengths) + overhead, lengths: lengths.clone() };
        for (taken, &(survival, stream)) in (1..).zip(&offers) {
            lengths[stream] += 1;
            tokens += survival;
            if SIZES.contains(&(chances.len() + taken)) || taken == offers.len() {
                let seconds = MARGIN * self.seconds(&lengths) + overhead;
                let plan = Plan { tokens, seconds, lengths: lengths.clone() };
                if self.fixed || plan.saving_over(&best) > 0.0 {
                    best = plan;
                }
            }
        }
        best
    }

    /// What one token takes in a step without drafts.
    pub fn plain_token_seconds(&self) -> f32 {
        self.seconds(&vec![0; self.sequences.len()]) / self.sequences.len() as f32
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
