//! The product of a matrix of quantised weights with the activations of any number of tokens.
//!
//! ggml unpacks a block of weights again for each token, or at best for each four. These kernels unpack it once, and
//! take many tokens past it. A token's result does not depend on the threads, or on the other tokens' values.
#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

mod blocks;
mod k_quants;
mod q8;

use blocks::{Q4K, Q5K, Q6K};

/// How far ahead of a block the next ones are asked for, in bytes.
const PREFETCH: usize = 2048;
/// The numbers in a cache line of the output, which no two threads may share.
const LINE: usize = 16;

#[derive(Debug, Clone, Copy)]
pub enum Quant {
    Q4K,
    Q5K,
    Q6K,
    Q8,
}

/// `output[token][row] = weights[row] · activations[token]`. All three are contiguous.
pub struct Product {
    pub quant: Quant,
    pub weights: *const u8,
    pub rows: usize,
    /// The weights of a row, which are whole blocks.
    pub width: usize,
    pub activations: *const f32,
    pub tokens: usize,
    pub output: *mut f32,
}

impl Product {
    /// Does one thread's share. The output is complete when each of `threads` has returned. Each thread quantises all
    /// activations for itself, which costs less than waiting for the others.
    ///
    /// # Safety
    /// `is_supported` must hold, and the pointers must cover what the sizes say.
    pub unsafe fn run(&self, thread: usize, threads: usize) {
        let edge = |thread: usize| (self.rows.div_ceil(LINE) * thread / threads * LINE).min(self.rows);
        let rows = edge(thread)..edge(thread + 1);
        // SAFETY: the caller's promises, and each row is one thread's.
        unsafe {
            match self.quant {
                Quant::Q4K => k_quants::multiply::<Q4K>(self, rows),
                Quant::Q5K => k_quants::multiply::<Q5K>(self, rows),
                Quant::Q6K => k_quants::multiply::<Q6K>(self, rows),
                Quant::Q8 => q8::multiply(self, rows),
            }
        }
    }
}

/// Without their signs, numbers compare as their bits do, and NaN is the largest. It then spoils the block's scale too.
#[inline(always)]
fn largest(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)))
}
