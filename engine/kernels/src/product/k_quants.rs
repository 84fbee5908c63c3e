//! The product of a matrix of K-quants with any number of tokens. A token's result is the same in a batch of any size.

use std::arch::x86_64::*;
use std::cell::RefCell;
use std::ops::Range;

use super::blocks::{Activations, BLOCK, Format, Spreads, Weights};
use super::{PREFETCH, Product};
use crate::total;

/// The tokens that share one unpacking, and the rows that share one fetch of their activations. The sums of both
/// together, and one block of activations for each token, must fit the first-level cache.
const TOKENS: usize = 32;
const ROWS: usize = 16;

thread_local! {
    static QUANTISED: RefCell<Vec<Activations>> = const { RefCell::new(Vec::new()) };
}

/// # Safety
/// As for [`Product::run`].
pub unsafe fn multiply<F: Format>(product: &Product, rows: Range<usize>) {
    // SAFETY: the caller's promises.
    QUANTISED.with_borrow_mut(|quantised| unsafe {
        quantise::<F>(product, quantised);
        match product.tokens {
            1 => multiply_few::<F, 1>(product, quantised, rows),
            2 => multiply_few::<F, 2>(product, quantised, rows),
            3 => multiply_few::<F, 3>(product, quantised, rows),
            4 => multiply_few::<F, 4>(product, quantised, rows),
            5 => multiply_few::<F, 5>(product, quantised, rows),
            6 => multiply_few::<F, 6>(product, quantised, rows),
            7 => multiply_few::<F, 7>(product, quantised, rows),
            8 => multiply_few::<F, 8>(product, quantised, rows),
            _ => multiply_many::<F>(product, quantised, rows),
        }
    });
}

/// Groups of tokens of nearly equal size.
fn tiles(tokens: usize) -> impl Iterator<Item = Range<usize>> {
    let tiles = tokens.div_ceil(TOKENS);
    (0..tiles).map(move |tile| tokens * tile / tiles..tokens * (tile + 1) / tiles)
}

/// In the order of use: by tile, then by block, then by token.
#[target_feature(enable = "avx2,fma")]
unsafe fn quantise<F: Format>(product: &Product, quantised: &mut Vec<Activations>) {
    quantised.clear();
    for tile in tiles(product.tokens) {
        for start in (0..product.width).step_by(BLOCK) {
            for token in tile.clone() {
                // SAFETY: the block lies within the token's activations.
                let values = unsafe { &*product.activations.add(token * product.width + start).cast() };
                quantised.push(Activations::quantise::<F>(values));
            }
        }
    }
}

/// Reads the weights in the order in which they lie, and keeps the sums in registers.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn multiply_few<F: Format, const COUNT: usize>(
    product: &Product,
    quantised: &[Activations],
    rows: Range<usize>,
) {
    let (blocks, spreads) = (quantised.as_chunks::<COUNT>().0, Spreads::new::<F>());
    let mut start = product.weights.wrapping_add(rows.start * blocks.len() * F::BYTES);
    for row in rows {
        let mut sums = [_mm256_setzero_ps(); COUNT];
        for activations in blocks {
            // SAFETY: a whole block starts there.
            let weights = unsafe { fetch::<F>(start, &spreads) };
            for (sum, activations) in sums.iter_mut().zip(activations) {
                weights.add_to::<F>(sum, activations);
            }
            start = start.wrapping_add(F::BYTES);
        }
        for (token, sum) in sums.into_iter().enumerate() {
            // SAFETY: the output has a number for each token and row.
            unsafe { *product.output.add(token * product.rows + row) = total(sum) };
        }
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn multiply_many<F: Format>(product: &Product, quantised: &[Activations], rows: Range<usize>) {
    let (blocks, spreads) = (product.width / BLOCK, Spreads::new::<F>());
    let mut sums = [_mm256_setzero_ps(); ROWS * TOKENS];
    for first in rows.clone().step_by(ROWS) {
        let rows = first..rows.end.min(first + ROWS);
        for tile in tiles(product.tokens) {
            let (count, of_tile) = (tile.len(), &quantised[tile.start * blocks..tile.end * blocks]);
            for block in 0..blocks {
                let activations = &of_tile[block * count..][..count];
                for row in rows.clone() {
                    let start = product.weights.wrapping_add((row * blocks + block) * F::BYTES);
                    // SAFETY: a whole block starts there.
                    let weights = unsafe { fetch::<F>(start, &spreads) };
                    for (sum, activations) in sums[(row - first) * count..][..count].iter_mut().zip(activations) {
                        weights.add_to::<F>(sum, activations);
                    }
                }
            }
            for row in rows.clone() {
                for (sum, token) in sums[(row - first) * count..].iter_mut().zip(tile.clone()) {
                    // SAFETY: the output has a number for each token and row.
                    unsafe { *product.output.add(token * product.rows + row) = total(*sum) };
                    *sum = _mm256_setzero_ps();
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
