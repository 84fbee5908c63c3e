//! What a forward pass over a given number of tokens costs on this machine.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::llama::{Batch, Context};

/// The pass sizes worth telling apart. Kernels work in tiles, so a size between two costs about as much as the larger.
pub const SIZES: [usize; 14] = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64];
/// Large sizes come early, since they show what a long draft can gain.
const TIMING_ORDER: [usize; SIZES.len()] = [1, 2, 3, 4, 8, 16, 32, 12, 6, 64, 48, 24, 5, 7];
const QUICK_PASS: Duration = Duration::from_millis(100);
/// Sizes not reached at start-up are estimated, and corrected once they are used. On a CPU, the start-up gets the time
/// of this many single tokens, within the two limits. A GPU gets the longer one: it changes kernels with the size, so its
/// cost is a staircase that no line through small sizes predicts.
const CALIBRATION_TOKENS: u32 = 40;
const SHORTEST_CALIBRATION: Duration = Duration::from_millis(1500);
const LONGEST_CALIBRATION: Duration = Duration::from_secs(6);

/// Seconds for a pass = `level` × `shape[size]`. Load moves all sizes together and quickly, so it goes into the level; the
/// shape belongs to the kernels, and moves slowly. A long context changes both, so after a cold start on a long prompt the
/// first drafts are too long.
pub struct Costs {
    level: f32,
    shape: [f32; SIZES.len()],
    /// How much cheaper than its shape each size is assumed to be, for not having been tried lately. Without this, a
    /// size that was once timed on a busy machine would never be tried again.
    doubt: [f32; SIZES.len()],
    /// The same for all sizes together.
    idleness: f32,
    /// How many passes of each size its shape rests on.
    samples: [u32; SIZES.len()],
    /// The sizes that were timed at start-up, with their seconds.
    pub timed: Vec<(usize, f32)>,
}

impl Costs {
    /// Times passes of up to `largest` tokens on sequence 0, which it leaves empty. `outputs` gives the rows of logits
    /// in a pass of each size.
    pub fn measure(context: &mut Context, largest: usize, outputs: fn(usize) -> usize) -> Result<Self> {
        let on_gpu = context.model().on_gpu();
        Self::calibrate(largest, on_gpu, |size| time_pass(context, size, outputs(size)))
    }

    /// Pages the weights in and has a GPU compile its kernels, as [`Self::measure`] does. Returns a single pass's time.
    pub fn warm_up(context: &mut Context, largest: usize, outputs: fn(usize) -> usize) -> Result<Duration> {
        // Metal has a kernel for nearly every size up to 8, and one for larger ones.
        let sizes = if context.model().on_gpu() { largest.min(9) } else { 1 };
        (1..=sizes).rev().try_for_each(|size| time_pass(context, size, outputs(size)).map(drop))?;
        time_pass(context, 1, 1)
    }

    /// `None` unless `timed` is such a list as [`Self::measure`] leaves.
    pub fn from_kept(timed: Vec<(usize, f32)>) -> Option<Self> {
        let is_sound = timed.first()?.0 == 1
            && timed.is_sorted_by(|a, b| a.0 < b.0)
            && timed.iter().all(|&(_, seconds)| seconds.is_normal() && seconds > 0.0);
        is_sound.then(|| Self::from_timed(timed))
    }

    pub fn set_level(&mut self, seconds: f32) {
        self.level = seconds.max(1e-6);
    }

    fn calibrate(largest: usize, on_gpu: bool, mut pass: impl FnMut(usize) -> Result<Duration>) -> Result<Self> {
        let (mut timed, mut spent, mut allowed) = (Vec::new(), Duration::ZERO, LONGEST_CALIBRATION);
        for size in TIMING_ORDER.into_iter().filter(|&size| size <= largest.max(2)) {
            if size > 4 && spent > allowed {
                break;
            }
            // A GPU compiles a kernel when it first needs it. That time says nothing of a pass, and belongs in no request.
            if on_gpu {
                pass(size)?;
            }
            let mut times = vec![pass(size)?];
            // The first pass of a size also builds its graph, which matters only if the pass is quick.
            while times.len() < if size <= 4 { 3 } else { 1 + usize::from(times[0] < QUICK_PASS) } {
                times.push(pass(size)?);
            }
            spent += times.iter().sum::<Duration>();
            let best = times.into_iter().min().unwrap_or_default();
            timed.push((size, best.as_secs_f32()));
            if size == 1 && !on_gpu {
                allowed = (CALIBRATION_TOKENS * best).clamp(SHORTEST_CALIBRATION, LONGEST_CALIBRATION);
            }
        }
        if on_gpu {
            // Metal has a kernel for nearly every size up to 8.
            let mut untimed = (5..=largest.min(7)).filter(|size| timed.iter().all(|known| known.0 != *size));
            untimed.try_for_each(|size| pass(size).map(drop))?;
        }
        timed.sort_by_key(|&(size, _)| size);
        Ok(Self::from_timed(timed))
    }

    /// From the times of at least the first two `SIZES`.
    #[cfg(test)]
    pub fn from_seconds(seconds: &[f32]) -> Self {
        Self::from_timed(SIZES.into_iter().zip(seconds.iter().copied()).collect())
    }

    /// A size between two that were timed lies on the line between them. A size beyond them all is taken to be cheap, so
    /// that it gets tried: kernels are most efficient on large passes, and an estimate that is too high is never corrected.
    fn from_timed(timed: Vec<(usize, f32)>) -> Self {
        let level = timed[0].1.max(1e-6);
        let estimate = |size: usize| {
            let above = timed.partition_point(|known| known.0 <= size);
            let (smaller, seconds) = timed[above - 1];
            match timed.get(above) {
                Some(&(larger, more)) => {
                    seconds + (more - seconds) * (size - smaller) as f32 / (larger - smaller) as f32
                }
                None => seconds * (size as f32 / smaller as f32).powf(0.7),
            }
        };
        Self {
            level,
            shape: SIZES.map(|size| (estimate(size) / level).clamp(1.0, size as f32)),
            doubt: [1.0; SIZES.len()],
            idleness: 1.0,
            samples: SIZES.map(|size| if timed.iter().any(|known| known.0 == size) { 2 } else { 0 }),
            timed,
        }
    }

    pub fn seconds(&self, tokens: usize) -> f32 {
        let rank = rank(tokens);
        self.level
            * self.idleness
            * (self.shape[rank] * self.doubt[rank]).max(1.0)
            * (tokens as f32 / SIZES[rank] as f32).max(1.0)
    }

    /// Notes a step without a pass. The passes come to look cheaper, so that a slow spell does not rule them out for good.
    pub fn rest(&mut self) {
        self.idleness *= 0.995;
    }

    pub fn record(&mut self, tokens: usize, took: Duration) {
        let rank = rank(tokens);
        self.doubt.iter_mut().for_each(|doubt| *doubt = (*doubt * 0.9998).max(0.75));
        (self.doubt[rank], self.idleness) = (1.0, 1.0);
        // One pass that the operating system interrupted must not count for much.
        let surprise = (took.as_secs_f32() / self.seconds(tokens)).clamp(0.5, 2.0);
        // A size that is new takes the blame for a surprise, and one that is well known passes it on to the level.
        let novelty = 1.0 / (1.25 + self.samples[rank] as f32);
        self.level *= surprise.powf(0.2 * (1.0 - novelty));
        if SIZES[rank] == tokens {
            self.samples[rank] = self.samples[rank].saturating_add(1);
            // The first size is the unit of the others, so a quick change there would bend the whole curve.
            self.shape[rank] *= surprise.powf(if rank == 0 { 0.1 } else { novelty.max(0.1) });
            let single = self.shape[0];
            self.level *= single;
            for (shape, size) in self.shape.iter_mut().zip(SIZES) {
                *shape = (*shape / single).clamp(1.0, 1.25 * size as f32);
            }
        }
    }
}

fn time_pass(context: &mut Context, size: usize, outputs: usize) -> Result<Duration> {
    let started = Instant::now();
    context.decode(&Batch::of(0, 0, &vec![0; size], outputs))?;
    let took = started.elapsed();
    context.clear(0);
    Ok(took)
}

fn rank(tokens: usize) -> usize {
    SIZES.iter().position(|&size| size >= tokens).unwrap_or(SIZES.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_whose_small_passes_gain_nothing_still_learns_that_large_ones_do() {
        let milliseconds = |size: usize| if size < 16 { 20 + 35 * size } else { 100 + 18 * size };
        let costs = Costs::calibrate(64, false, |size| Ok(Duration::from_millis(milliseconds(size) as u64))).unwrap();
        assert_eq!(costs.timed.iter().map(|timed| timed.0).collect::<Vec<_>>(), [1, 2, 3, 4, 8, 16, 32]);
        assert!((costs.seconds(6) - 0.230).abs() < 1e-4 && (costs.seconds(24) - 0.532).abs() < 1e-4);
        assert!(costs.seconds(64) < 2.0 * costs.seconds(32));
    }

    #[test]
    fn a_gpu_that_compiles_on_first_use_still_has_its_whole_staircase_measured() {
        let milliseconds = |size: usize| if size <= 8 { 40 + 20 * size } else { 220 * size.div_ceil(32) };
        let mut compiled = Vec::new();
        let costs = Costs::calibrate(64, true, |size| {
            let compiling = if compiled.contains(&size) { 0 } else { 900 };
            compiled.push(size);
            Ok(Duration::from_millis((milliseconds(size) + compiling) as u64))
        });
        let costs = costs.unwrap();
        for size in [1, 4, 8, 9, 32, 33, 64] {
            assert!((1e3 * costs.seconds(size) - milliseconds(size) as f32).abs() < 1.0, "{size}");
        }
        assert!((1..=8).all(|size| compiled.contains(&size)));
    }

    #[test]
    fn a_slow_cpu_is_not_kept_waiting_for_large_sizes() {
        let mut largest = 0;
        let pass = |size| {
            largest = size;
            Ok(Duration::from_millis(600))
        };
        Costs::calibrate(64, false, pass).unwrap();
        assert_eq!(largest, 4);
    }

    #[test]
    fn a_kept_curve_keeps_its_shape_and_a_damaged_one_is_refused() {
        let mut costs = Costs::from_kept(vec![(1, 0.010), (4, 0.015)]).unwrap();
        costs.set_level(0.020);
        assert!((costs.seconds(4) - 0.030).abs() < 1e-6);
        for damaged in [vec![], vec![(2, 0.1)], vec![(1, 0.1), (1, 0.2)], vec![(1, 0.1), (2, -0.2)]] {
            assert!(Costs::from_kept(damaged).is_none());
        }
    }

    #[test]
    fn one_pass_corrects_a_size_that_was_only_estimated() {
        let mut costs = Costs::from_seconds(&[0.010, 0.015]);
        costs.record(16, Duration::from_millis(90));
        assert!((costs.seconds(16) - 0.090).abs() < 0.009 && (costs.seconds(1) - 0.010).abs() < 0.0005);
    }

    #[test]
    fn an_unused_size_comes_to_look_cheaper_until_it_is_tried() {
        let mut costs = Costs::from_seconds(&[0.010, 0.020]);
        (0..2000).for_each(|_| costs.record(1, Duration::from_millis(10)));
        assert!((costs.seconds(2) - 0.015).abs() < 1e-4);
        costs.record(2, Duration::from_millis(20));
        assert!((costs.seconds(2) - 0.020).abs() < 1e-4);
    }

    #[test]
    fn the_curve_follows_a_machine_that_changes() {
        let mut costs = Costs::from_seconds(&[0.010, 0.011, 0.012, 0.013]);
        for _ in 0..60 {
            costs.record(1, Duration::from_millis(20));
            costs.record(4, Duration::from_millis(60));
        }
        assert!((costs.seconds(1) / 0.020 - 1.0).abs() < 0.05 && (costs.seconds(4) / 0.060 - 1.0).abs() < 0.05);
    }
}
