//! Attention for a prompt's many queries, in 16-bit integers.
//!
//! Each query, key and value is scaled to a length of 32,767. Its numbers then keep about as many digits as F16 has, and
//! no dot product can overflow. Each has a scale of its own, so what a query cannot see does not change its rounding.
#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use std::arch::x86_64::*;
use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::block::{BLOCK, exp2};
use super::{Attention, Sums};
use crate::panel::{self, Floats, LANES, Pairs, ROWS};

const LENGTH: f32 = i16::MAX as f32;

/// A panel of queries of one head, and their running sums.
struct Queries {
    pairs: Vec<Pairs>,
    scales: Floats,
    largest: Floats,
    total: Floats,
    values: Vec<Floats>,
}

/// A block of one head's keys and values.
struct Block {
    keys: Vec<i16>,
    key_scales: [f32; BLOCK],
    /// For each two keys, the pair of their values in each column.
    values: Vec<[i16; 2]>,
    value_scales: [f32; BLOCK],
}

/// For each key of a block, the F16 mask of each query of a panel.
type Mask = [[u16; LANES]; BLOCK];

impl Attention {
    /// Starts the sums of `queries` with the blocks that begin at these keys.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub(super) unsafe fn accumulate_panels(&self, sums: &mut Sums, queries: Range<usize>, blocks: &[usize]) {
        let (heads, width) = (self.queries.heads, self.values.width);
        let group = heads / self.keys.heads;
        let panels: Vec<_> =
            queries.clone().step_by(LANES).map(|first| first..queries.end.min(first + LANES)).collect();
        let mut block = Block {
            keys: vec![0; BLOCK * self.keys.width],
            key_scales: [0.0; BLOCK],
            values: vec![[0; 2]; BLOCK / 2 * width],
            value_scales: [0.0; BLOCK],
        };
        let mut masks = vec![[[0; LANES]; BLOCK]; panels.len()];
        let all = || (0..heads).flat_map(|head| panels.iter().map(move |panel| (head, panel.clone())));
        // SAFETY: the caller's promises.
        let mut running: Vec<_> = all().map(|(head, panel)| unsafe { self.panel(panel, head) }).collect();
        for &key in blocks {
            // SAFETY: a whole block starts at `key`.
            unsafe {
                masks.iter_mut().zip(&panels).for_each(|(mask, panel)| self.load_mask(mask, panel.clone(), key));
                for (shared_head, readers) in running.chunks_mut(group * panels.len()).enumerate() {
                    self.load(&mut block, key, shared_head);
                    readers.iter_mut().zip(masks.iter().cycle()).for_each(|(panel, mask)| panel.attend(&block, mask));
                }
            }
        }
        for ((head, panel), done) in all().zip(running) {
            for (lane, query) in panel.enumerate() {
                let (index, own) = ((query - queries.start) * heads + head, |lanes| panel::numbers(lanes)[lane]);
                sums.weights[index] = [own(done.largest), own(done.total)];
                sums.values[index * width..].iter_mut().zip(&done.values).for_each(|(sum, &lanes)| *sum = own(lanes));
            }
        }
    }

    #[target_feature(enable = "avx2,fma")]
    unsafe fn panel(&self, queries: Range<usize>, head: usize) -> Queries {
        let width = self.queries.width;
        let (mut pairs, mut scales, mut integers) = (vec![Pairs::default(); width / 2], [0.0; LANES], vec![0; width]);
        for (lane, query) in queries.enumerate() {
            // SAFETY: the query has that many numbers.
            let numbers = unsafe { std::slice::from_raw_parts(self.queries.at(query, head), width) };
            scales[lane] = self.scale * quantise(numbers, &mut integers);
            panel::fill_lane(&mut pairs, lane, &integers);
        }
        let [scales, largest, zero] = [scales, [f32::MIN; LANES], [0.0; LANES]].map(panel::floats);
        Queries { pairs, scales, largest, total: zero, values: vec![zero; self.values.width] }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn load(&self, block: &mut Block, first: usize, head: usize) {
        let (keys, values) = (&self.keys, &self.values);
        let (mut key, mut value) = (vec![0.0; keys.width], vec![0.0; values.width]);
        let mut two = vec![0; 2 * values.width];
        for at in 0..BLOCK {
            // SAFETY: a whole block starts at `first`.
            unsafe {
                widen(keys.at(first + at, head), &mut key);
                widen(values.at(first + at, head), &mut value);
            }
            block.key_scales[at] = quantise(&key, &mut block.keys[at * keys.width..]);
            block.value_scales[at] = quantise(&value, &mut two[at % 2 * values.width..]);
            if at % 2 == 1 {
                let (even, odd) = two.split_at(values.width);
                let pairs = block.values[at / 2 * values.width..].iter_mut();
                pairs.zip(even.iter().zip(odd)).for_each(|(pair, (&even, &odd))| *pair = [even, odd]);
            }
        }
    }

    unsafe fn load_mask(&self, mask: &mut Mask, queries: Range<usize>, key: usize) {
        for (lane, query) in queries.enumerate() {
            // SAFETY: the mask has a number for every key.
            let numbers = unsafe { &*self.mask.at(query, 0).add(key).cast::<[u16; BLOCK]>() };
            mask.iter_mut().zip(numbers).for_each(|(lanes, &number)| lanes[lane] = number);
        }
    }
}

impl Queries {
    #[target_feature(enable = "avx2,fma,f16c")]
    fn attend(&mut self, block: &Block, mask: &Mask) {
        let mut scores = [[_mm256_setzero_ps(); 2]; BLOCK];
        let pairs_of_a_key = self.pairs.len();
        for (keys, scores) in block.keys.chunks_exact(ROWS * 2 * pairs_of_a_key).zip(scores.as_chunks_mut().0) {
            // SAFETY: each key is as wide as a query.
            *scores = unsafe { panel::multiply(keys.as_ptr().cast(), pairs_of_a_key, 1, &self.pairs) };
        }
        let mut weights = [Pairs::default(); BLOCK / 2];
        let (left_decay, left_scale) = self.weigh(0, &mut scores, block, mask, &mut weights);
        let (right_decay, right_scale) = self.weigh(1, &mut scores, block, mask, &mut weights);
        let (decay, scales, width) = ([left_decay, right_decay], [left_scale, right_scale], self.values.len());
        for (column, sums) in (0..).step_by(ROWS).zip(self.values.as_chunks_mut::<ROWS>().0) {
            // SAFETY: each two keys have a pair in each column.
            let added = unsafe { panel::multiply(block.values.as_ptr().add(column), 1, width, &weights) };
            for row in 0..ROWS {
                for side in 0..2 {
                    let kept = _mm256_mul_ps(sums[row][side], decay[side]);
                    sums[row][side] = _mm256_fmadd_ps(added[row][side], scales[side], kept);
                }
            }
        }
    }

    /// Turns the scores of half the lanes into weights that add up to `LENGTH`. Returns what the earlier sums shrink by,
    /// and the scale of the weights.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn weigh(
        &mut self,
        side: usize,
        scores: &mut [Floats; BLOCK],
        block: &Block,
        mask: &Mask,
        weights: &mut [Pairs; BLOCK / 2],
    ) -> (__m256, __m256) {
        let mut top = self.largest[side];
        for key in 0..BLOCK {
            // SAFETY: each side has eight lanes.
            let mask = unsafe { _mm256_cvtph_ps(_mm_loadu_si128(mask[key][8 * side..].as_ptr().cast())) };
            let scale = _mm256_mul_ps(self.scales[side], _mm256_set1_ps(block.key_scales[key]));
            scores[key][side] = _mm256_mul_ps(_mm256_fmadd_ps(scores[key][side], scale, mask), _mm256_set1_ps(LOG2_E));
            top = _mm256_max_ps(top, scores[key][side]);
        }
        let (mut total, mut scaled_total) = (_mm256_setzero_ps(), _mm256_set1_ps(1e-33));
        for key in 0..BLOCK {
            let weight = exp2(_mm256_sub_ps(scores[key][side], top));
            scores[key][side] = _mm256_mul_ps(weight, _mm256_set1_ps(block.value_scales[key]));
            (total, scaled_total) = (_mm256_add_ps(total, weight), _mm256_add_ps(scaled_total, scores[key][side]));
        }
        let factor = _mm256_div_ps(_mm256_set1_ps(LENGTH), scaled_total);
        for (pairs, two) in weights.iter_mut().zip(scores.as_chunks::<2>().0) {
            let even = _mm256_cvtps_epi32(_mm256_mul_ps(two[0][side], factor));
            let odd = _mm256_cvtps_epi32(_mm256_mul_ps(two[1][side], factor));
            let both = _mm256_or_si256(even, _mm256_slli_epi32::<16>(odd));
            // SAFETY: each side has eight lanes.
            unsafe { _mm256_storeu_si256(pairs.0[8 * side..].as_mut_ptr().cast(), both) };
        }
        let decay = exp2(_mm256_sub_ps(self.largest[side], top));
        (self.largest[side], self.total[side]) = (top, _mm256_fmadd_ps(self.total[side], decay, total));
        (decay, _mm256_div_ps(scaled_total, _mm256_set1_ps(LENGTH)))
    }
}

/// Reads a vector of F16, and asks for the next head's.
#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn widen(from: *const u16, to: &mut [f32]) {
    for (column, to) in (0..).step_by(8).zip(to.as_chunks_mut::<8>().0) {
        // SAFETY: the caller passes as many numbers as `to` takes.
        unsafe { _mm256_storeu_ps(to.as_mut_ptr(), _mm256_cvtph_ps(_mm_loadu_si128(from.add(column).cast()))) };
    }
    (0..to.len())
        .step_by(32)
        .for_each(|column| _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(to.len() + column).cast()));
}

/// Returns the scale of the integers.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn quantise(numbers: &[f32], integers: &mut [i16]) -> f32 {
    let mut squares = _mm256_setzero_ps();
    for eight in numbers.as_chunks::<8>().0 {
        // SAFETY: there are eight numbers.
        let eight = unsafe { _mm256_loadu_ps(eight.as_ptr()) };
        squares = _mm256_fmadd_ps(eight, eight, squares);
    }
    let length = crate::total(squares).sqrt();
    panel::round(numbers, if length > 0.0 { LENGTH / length } else { 0.0 }, integers);
    length / LENGTH
}
