//! The product of a matrix of K-quants with the activations of any number of tokens.
//!
//! ggml unpacks a block of weights again for each token, or at best for each four. This kernel unpacks it once into
//! registers, and takes many tokens past it. A token's result does not depend on the other tokens or on the threads.

mod blocks;

use std::arch::x86_64::*;
use std::cell::RefCell;
use std::ops::Range;

use blocks::{Activations, BLOCK, Format, Q4K, Q5K, Q6K, Spreads, Weights};

/// The tokens that share one unpacking, and the rows that share one fetch of their activations. The sums of both
/// together, and one block of activations for each token, must fit the first-level cache.
const TOKENS: usize = 32;
const ROWS: usize = 16;
/// How far ahead of a block the next ones are asked for, in bytes.
const PREFETCH: usize = 2048;

#[derive(Debug, Clone, Copy)]
pub enum Quant {
    Q4K,
    Q5K,
    Q6K,
}

/// `output[token][row] = weights[row] · activations[token]`. All three are contiguous.
pub struct Product {
    pub quant: Quant,
    pub weights: *const u8,
    pub rows: usize,
    /// The weights of a row, a multiple of 256.
    pub width: usize,
    pub activations: *const f32,
    pub tokens: usize,
    pub output: *mut f32,
}

thread_local! {
    /// Each thread quantises all activations for itself, which costs less than waiting for the others.
    static QUANTISED: RefCell<Vec<Activations>> = const { RefCell::new(Vec::new()) };
}

impl Product {
    /// Does one thread's share. The output is complete when each of `threads` has returned.
    ///
    /// # Safety
    /// `is_supported` must hold, and the pointers must cover what the sizes say.
    pub unsafe fn run(&self, thread: usize, threads: usize) {
        // Whole cache lines of the output, so that no two threads write to one.
        let edge = |thread: usize| (self.rows.div_ceil(ROWS) * thread / threads * ROWS).min(self.rows);
        let rows = edge(thread)..edge(thread + 1);
        // SAFETY: the caller's promises, and each row is one thread's.
        QUANTISED.with_borrow_mut(|quantised| unsafe {
            self.quantise(quantised);
            match self.quant {
                Quant::Q4K => self.multiply::<Q4K>(quantised, rows),
                Quant::Q5K => self.multiply::<Q5K>(quantised, rows),
                Quant::Q6K => self.multiply::<Q6K>(quantised, rows),
            }
        });
    }

    /// Groups of tokens of nearly equal size.
    fn tiles(&self) -> impl Iterator<Item = Range<usize>> {
        let (tokens, tiles) = (self.tokens, self.tokens.div_ceil(TOKENS));
        (0..tiles).map(move |tile| tokens * tile / tiles..tokens * (tile + 1) / tiles)
    }

    /// In the order of use: by tile, then by block, then by token.
    #[target_feature(enable = "avx2,fma")]
    unsafe fn quantise(&self, quantised: &mut Vec<Activations>) {
        quantised.clear();
        for tile in self.tiles() {
            for start in (0..self.width).step_by(BLOCK) {
                for token in tile.clone() {
                    // SAFETY: the block lies within the token's activations.
                    quantised.push(Activations::quantise(unsafe {
                        &*self.activations.add(token * self.width + start).cast()
                    }));
                }
            }
        }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn multiply<F: Format>(&self, quantised: &[Activations], rows: Range<usize>) {
        // SAFETY: the caller's promises.
        unsafe {
            match self.tokens {
                1 => self.multiply_few::<F, 1>(quantised, rows),
                2 => self.multiply_few::<F, 2>(quantised, rows),
                3 => self.multiply_few::<F, 3>(quantised, rows),
                4 => self.multiply_few::<F, 4>(quantised, rows),
                5 => self.multiply_few::<F, 5>(quantised, rows),
                6 => self.multiply_few::<F, 6>(quantised, rows),
                7 => self.multiply_few::<F, 7>(quantised, rows),
                8 => self.multiply_few::<F, 8>(quantised, rows),
                _ => self.multiply_many::<F>(quantised, rows),
            }
        }
    }

    /// Reads the weights in the order in which they lie, and keeps the sums in registers.
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn multiply_few<F: Format, const COUNT: usize>(&self, quantised: &[Activations], rows: Range<usize>) {
        let (blocks, spreads) = (quantised.as_chunks::<COUNT>().0, Spreads::new());
        let mut start = self.weights.wrapping_add(rows.start * blocks.len() * F::BYTES);
        for row in rows {
            let mut sums = [_mm256_setzero_ps(); COUNT];
            for activations in blocks {
                // SAFETY: a whole block starts there.
                let weights = unsafe { fetch::<F>(start, &spreads) };
                for (sum, activations) in sums.iter_mut().zip(activations) {
                    *sum = _mm256_add_ps(*sum, weights.times(activations));
                }
                start = start.wrapping_add(F::BYTES);
            }
            for (token, sum) in sums.into_iter().enumerate() {
                // SAFETY: the output has a number for each token and row.
                unsafe { *self.output.add(token * self.rows + row) = total(sum) };
            }
        }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn multiply_many<F: Format>(&self, quantised: &[Activations], rows: Range<usize>) {
        let (blocks, spreads) = (self.width / BLOCK, Spreads::new());
        let mut sums = [_mm256_setzero_ps(); ROWS * TOKENS];
        for first in rows.clone().step_by(ROWS) {
            let rows = first..rows.end.min(first + ROWS);
            for tile in self.tiles() {
                let (count, of_tile) = (tile.len(), &quantised[tile.start * blocks..tile.end * blocks]);
                for block in 0..blocks {
                    let activations = &of_tile[block * count..][..count];
                    for row in rows.clone() {
                        let start = self.weights.wrapping_add((row * blocks + block) * F::BYTES);
                        // SAFETY: a whole block starts there.
                        let weights = unsafe { fetch::<F>(start, &spreads) };
                        for (sum, activations) in sums[(row - first) * count..][..count].iter_mut().zip(activations) {
                            *sum = _mm256_add_ps(*sum, weights.times(activations));
                        }
                    }
                }
                for row in rows.clone() {
                    for (sum, token) in sums[(row - first) * count..].iter_mut().zip(tile.clone()) {
                        // SAFETY: the output has a number for each token and row.
                        unsafe { *self.output.add(token * self.rows + row) = total(*sum) };
                        *sum = _mm256_setzero_ps();
                    }
                }
            }
        }
    }
}

/// Unpacks a block, and asks for one that lies ahead.
#[inline(always)]
unsafe fn fetch<F: Format>(block: *const u8, spreads: &Spreads) -> Weights {
    // SAFETY: the caller's promises. A prefetch may name any address.
    unsafe {
        for line in (0..F::BYTES).step_by(64) {
            _mm_prefetch::<_MM_HINT_T0>(block.wrapping_add(PREFETCH + line).cast());
        }
        Weights::unpack::<F>(block, spreads)
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn total(lanes: __m256) -> f32 {
    let four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}
