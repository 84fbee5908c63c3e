//! The product of a matrix of Q8_0 with any number of tokens. Activations are rounded as ggml rounds them.

use std::arch::x86_64::*;
use std::ops::Range;

use super::{PREFETCH, Product, largest};
use crate::panel::{self, Floats, LANES, Pairs, ROWS};
use crate::total;

/// A block is an F16 scale and 32 signed bytes.
const BLOCK: usize = 32;
const BYTES: usize = 2 + BLOCK;
/// From this many tokens on, a panel is quicker although some of its lanes are empty.
const MANY: usize = 13;
/// The bytes of panels that pass the weights together. They must stay in the second-level cache.
const TOGETHER: usize = 320 << 10;

/// One block of a token.
struct Activations {
    quants: __m256i,
    scale: __m256,
}

/// One block of each token of a panel.
struct Panel {
    quants: [Pairs; BLOCK / 2],
    scales: Floats,
}

/// One block of each of a few rows.
#[derive(Clone)]
struct Weights {
    quants: [[__m256i; 2]; ROWS],
    scales: [f32; ROWS],
}

/// # Safety
/// As for [`Product::run`].
#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn multiply(product: &Product, rows: Range<usize>) {
    // SAFETY: the caller's promises.
    unsafe { if product.tokens < MANY { multiply_few(product, rows) } else { multiply_many(product, rows) } }
}

/// The quants and the scale of one block of a token.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn quantise(product: &Product, token: usize, block: usize) -> ([i16; BLOCK], f32) {
    // SAFETY: the block lies within the token's activations.
    let values: &[f32; BLOCK] = unsafe { &*product.activations.add(token * product.width + block * BLOCK).cast() };
    let (largest, mut quants) = (largest(values), [0; BLOCK]);
    panel::round(values, if largest > 0.0 { 127.0 / largest } else { 0.0 }, &mut quants);
    let as_f16 = _mm_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm_set_ss(largest / 127.0));
    (quants, _mm_cvtss_f32(_mm_cvtph_ps(as_f16)))
}

/// Reads the weights in the order in which they lie, and takes up to four tokens past a row at a time.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn multiply_few(product: &Product, rows: Range<usize>) {
    let blocks = product.width / BLOCK;
    let mut activations = Vec::with_capacity(product.tokens * blocks);
    // SAFETY: the caller's promises, and a vector is any 32 bytes.
    unsafe {
        for block in 0..blocks {
            for token in 0..product.tokens {
                let (quants, scale) = quantise(product, token, block);
                let [first, second] = std::mem::transmute::<[i16; BLOCK], [__m256i; 2]>(quants);
                let quants = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi16(first, second));
                activations.push(Activations { quants, scale: _mm256_set1_ps(scale) });
            }
        }
        for row in rows {
            for first in (0..product.tokens).step_by(4) {
                match product.tokens - first {
                    1 => multiply_row::<1>(product, row, first, &activations),
                    2 => multiply_row::<2>(product, row, first, &activations),
                    3 => multiply_row::<3>(product, row, first, &activations),
                    _ => multiply_row::<4>(product, row, first, &activations),
                }
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn multiply_row<const COUNT: usize>(product: &Product, row: usize, first: usize, activations: &[Activations]) {
    let (blocks, mut sums) = (product.width / BLOCK, [_mm256_setzero_ps(); COUNT]);
    // SAFETY: the caller's promises. A prefetch may name any address.
    unsafe {
        for block in 0..blocks {
            let start = product.weights.add((row * blocks + block) * BYTES);
            _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(PREFETCH).cast());
            let (scale, quants) = (scale_of(start), _mm256_loadu_si256(start.add(2).cast()));
            for token in 0..COUNT {
                let other = activations.get_unchecked(block * product.tokens + first + token);
                // The instruction wants one side without signs, so the other side takes them.
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(quants), _mm256_sign_epi8(other.quants, quants));
                let fours = _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                sums[token] = _mm256_fmadd_ps(fours, _mm256_mul_ps(scale, other.scale), sums[token]);
            }
        }
        for token in 0..COUNT {
            *product.output.add((first + token) * product.rows + row) = total(sums[token]);
        }
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn multiply_many(product: &Product, rows: Range<usize>) {
    let blocks = product.width / BLOCK;
    let together = (TOGETHER / (blocks * size_of::<Panel>())).max(1) * LANES;
    let empty = Weights { quants: [[_mm256_setzero_si256(); 2]; ROWS], scales: [0.0; ROWS] };
    let (mut panels, mut weights) = (Vec::new(), vec![empty; blocks]);
    // SAFETY: the caller's promises.
    unsafe {
        for start in (0..product.tokens).step_by(together) {
            let firsts = (start..product.tokens.min(start + together)).step_by(LANES);
            panels.clear();
            for first in firsts.clone() {
                (0..blocks).for_each(|block| panels.push(fill_panel(product, first, block)));
            }
            for row in rows.clone().step_by(ROWS) {
                unpack(product, row, &mut weights);
                for (first, panel) in firsts.clone().zip(panels.chunks_exact(blocks)) {
                    for (sums, row) in dot(&weights, panel).into_iter().zip(row..rows.end) {
                        for (sum, token) in panel::numbers(sums).into_iter().zip(first..product.tokens) {
                            *product.output.add(token * product.rows + row) = sum;
                        }
                    }
                }
            }
        }
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn fill_panel(product: &Product, first: usize, block: usize) -> Panel {
    let (mut quants, mut scales) = ([Pairs::default(); BLOCK / 2], [0.0; LANES]);
    for (lane, token) in (first..product.tokens).take(LANES).enumerate() {
        // SAFETY: the caller's promises.
        let (own, scale) = unsafe { quantise(product, token, block) };
        panel::fill_lane(&mut quants, lane, &own);
        scales[lane] = scale;
    }
    Panel { quants, scales: panel::floats(scales) }
}

/// Past the matrix's end, its last row is repeated.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn unpack(product: &Product, first: usize, weights: &mut [Weights]) {
    let row_bytes = weights.len() * BYTES;
    for row in 0..ROWS {
        let blocks = product.weights.wrapping_add((first + row).min(product.rows - 1) * row_bytes);
        for (block, weights) in weights.iter_mut().enumerate() {
            // SAFETY: a whole block starts there. A prefetch may name any address.
            unsafe {
                let start = blocks.add(block * BYTES);
                _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(ROWS * row_bytes).cast());
                weights.scales[row] = _mm256_cvtss_f32(scale_of(start));
                for side in 0..2 {
                    let quants = _mm_loadu_si128(start.add(2 + 16 * side).cast());
                    weights.quants[row][side] = _mm256_cvtepi8_epi16(quants);
                }
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn scale_of(block: *const u8) -> __m256 {
    // SAFETY: the caller passes a whole block.
    _mm256_cvtph_ps(_mm_set1_epi16(unsafe { block.cast::<i16>().read_unaligned() }))
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn dot(weights: &[Weights], panels: &[Panel]) -> [Floats; ROWS] {
    let mut sums = [[_mm256_setzero_ps(); 2]; ROWS];
    for (weights, panel) in weights.iter().zip(panels) {
        // SAFETY: each row has a block of numbers.
        let products = unsafe { panel::multiply(weights.quants.as_ptr().cast(), BLOCK / 2, 1, &panel.quants) };
        for row in 0..ROWS {
            for side in 0..2 {
                let scale = _mm256_mul_ps(_mm256_set1_ps(weights.scales[row]), panel.scales[side]);
                sums[row][side] = _mm256_fmadd_ps(products[row][side], scale, sums[row][side]);
            }
        }
    }
    sums
}
