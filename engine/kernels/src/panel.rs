//! The inner loop for a prompt's many tokens: four rows of 16-bit numbers times a panel of 16 tokens.
//!
//! AVX2 multiplies twice as many 16-bit numbers at once as floats. Each token has a lane to itself, so no sum crosses lanes.
#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use std::arch::asm;
use std::arch::x86_64::*;

pub const LANES: usize = 16;
pub const ROWS: usize = 4;

/// A number for each token of a panel.
pub type Floats = [__m256; 2];

/// Two successive numbers for each token of a panel.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Pairs(pub [[i16; 2]; LANES]);

#[inline(always)]
pub fn floats(numbers: [f32; LANES]) -> Floats {
    // SAFETY: a vector is any 32 bytes.
    unsafe { std::mem::transmute(numbers) }
}

#[inline(always)]
pub fn numbers(floats: Floats) -> [f32; LANES] {
    // SAFETY: a float is any 4 bytes.
    unsafe { std::mem::transmute(floats) }
}

/// The nearest integers to `factor` times each of `numbers`, whose count is a multiple of 8.
#[inline]
#[target_feature(enable = "avx2")]
pub fn round(numbers: &[f32], factor: f32, integers: &mut [i16]) {
    for (from, to) in numbers.as_chunks::<8>().0.iter().zip(integers.as_chunks_mut::<8>().0) {
        // SAFETY: each side has eight numbers.
        unsafe {
            let whole = _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(from.as_ptr()), _mm256_set1_ps(factor)));
            let packed = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256::<1>(whole));
            _mm_storeu_si128(to.as_mut_ptr().cast(), packed);
        }
    }
}

/// Makes `integers` one token's numbers in a panel.
#[inline(always)]
pub fn fill_lane(panel: &mut [Pairs], lane: usize, integers: &[i16]) {
    panel.iter_mut().zip(integers.as_chunks::<2>().0).for_each(|(pairs, pair)| pairs.0[lane] = *pair);
}

/// The dot product of each row with each token, which must fit 32 bits.
///
/// # Safety
/// The CPU needs AVX2, and the panel's length is a multiple of 4. Each row needs as many pairs, which lie `step` apart.
#[inline(always)]
pub unsafe fn multiply(rows: *const [i16; 2], row_stride: usize, step: usize, panel: &[Pairs]) -> [Floats; ROWS] {
    // SAFETY: the caller's promises, and a vector is any 32 bytes.
    unsafe {
        let mut sums = [[_mm256_setzero_si256(); 2]; ROWS];
        for (chunk, four) in panel.as_chunks::<4>().0.iter().enumerate() {
            for at in 0..4 {
                let tokens = std::mem::transmute::<Pairs, [__m256i; 2]>(four[at]);
                for row in 0..ROWS {
                    let pair = rows.add(row * row_stride + (4 * chunk + at) * step);
                    let pair = _mm256_set1_epi32(pair.cast::<i32>().read_unaligned());
                    add_products(&mut sums[row][0], pair, tokens[0]);
                    add_products(&mut sums[row][1], pair, tokens[1]);
                }
            }
        }
        let mut floats = [[_mm256_setzero_ps(); 2]; ROWS];
        for row in 0..ROWS {
            floats[row] = [_mm256_cvtepi32_ps(sums[row][0]), _mm256_cvtepi32_ps(sums[row][1])];
        }
        floats
    }
}

/// Assembly, because LLVM regroups integer sums until they no longer fit the registers.
#[inline]
#[target_feature(enable = "avx2")]
fn add_products(sum: &mut __m256i, a: __m256i, b: __m256i) {
    // SAFETY: touches only these registers.
    unsafe {
        asm!(
            "vpmaddwd {products}, {a}, {b}",
            "vpaddd {sum}, {sum}, {products}",
            sum = inout(ymm_reg) *sum, a = in(ymm_reg) a, b = in(ymm_reg) b, products = out(ymm_reg) _,
            options(nomem, nostack, preserves_flags)
        );
    }
}
