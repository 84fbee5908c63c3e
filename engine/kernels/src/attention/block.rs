//! The inner loops: a few queries against one block of keys and values.
//!
//! Their tiles fill the 16 vector registers: twelve sums, three operands that are reused, and one just loaded.
//! The load and the multiply-add are assembly to keep their order: given intrinsics, LLVM hoists the loads and spills
//! a sum, which halves the speed.
#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use std::arch::asm;
use std::arch::x86_64::*;
use std::f32::consts::LOG2_E;

use super::Vectors;

pub const BLOCK: usize = 64;
const HIDDEN: i16 = 0xfc00_u16 as i16;

/// One query of one head, and its running sums.
pub struct Row {
    pub query: *const f32,
    pub mask: *const u16,
    pub weights: *mut [f32; 2],
    pub values: *mut f32,
}

#[target_feature(enable = "avx2")]
pub unsafe fn any_visible(mask: *const u16) -> bool {
    let mut differences = _mm256_setzero_si256();
    for key in (0..BLOCK).step_by(16) {
        // SAFETY: the caller passes a whole block.
        let numbers = unsafe { _mm256_loadu_si256(mask.add(key).cast()) };
        differences = _mm256_or_si256(differences, _mm256_xor_si256(numbers, _mm256_set1_epi16(HIDDEN)));
    }
    _mm256_testz_si256(differences, differences) == 0
}

/// Adds the block at the start of `keys` and `values` to each row's sums.
#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn attend(mut rows: &[Row], keys: &Vectors<u16>, values: &Vectors<u16>, scale: f32) {
    while !rows.is_empty() {
        // SAFETY: the caller's pointers cover a block.
        let done = unsafe {
            match rows.len() {
                1 => attend_tile::<1>(rows, keys, values, scale),
                2 | 4 => attend_tile::<2>(rows, keys, values, scale),
                _ => attend_tile::<3>(rows, keys, values, scale),
            }
        };
        rows = &rows[done..];
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn attend_tile<const R: usize>(rows: &[Row], keys: &Vectors<u16>, values: &Vectors<u16>, scale: f32) -> usize {
    let rows: &[Row; R] = rows.first_chunk().expect("the caller counted the rows");
    let mut scores = [[0.0; BLOCK]; R];
    let mut decay = [0.0; R];
    // SAFETY: the caller's pointers cover a block, and the values' width is a multiple of 16.
    unsafe {
        score(rows, keys, &mut scores);
        for row in 0..R {
            decay[row] = weigh(&rows[row], &mut scores[row], scale);
        }
        let wide = values.width / 32 * 32;
        for column in (0..wide).step_by(32) {
            mix::<R, 4>(rows, values, &scores, decay, column);
        }
        if wide < values.width {
            mix::<R, 2>(rows, values, &scores, decay, wide);
        }
    }
    R
}

#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn load_f16(at: *const u16) -> __m256 {
    let numbers;
    // SAFETY: the caller passes eight numbers.
    unsafe {
        asm!("vcvtph2ps {}, [{}]", out(ymm_reg) numbers, in(reg) at, options(readonly, nostack, preserves_flags))
    };
    numbers
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_product(sum: &mut __m256, a: __m256, b: __m256) {
    // SAFETY: touches only these registers.
    unsafe {
        asm!("vfmadd231ps {}, {}, {}", inout(ymm_reg) *sum, in(ymm_reg) a, in(ymm_reg) b, options(nomem, nostack, preserves_flags));
    }
}

/// Asks for the same place in the next block. The CPU's own prefetcher does not follow a walk by head.
#[inline]
#[target_feature(enable = "avx2")]
fn prefetch(at: *const u16, token_stride: usize) {
    _mm_prefetch::<_MM_HINT_T1>(at.wrapping_add(BLOCK * token_stride).cast());
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn score<const R: usize>(rows: &[Row; R], keys: &Vectors<u16>, scores: &mut [[f32; BLOCK]; R]) {
    let stride = keys.token_stride;
    for first in (0..BLOCK).step_by(4) {
        let start = keys.at(first, 0);
        let mut sums = [[_mm256_setzero_ps(); 4]; R];
        for column in (0..keys.width).step_by(32) {
            (0..4).for_each(|key| prefetch(start.wrapping_add(key * stride + column), stride));
        }
        // SAFETY: widths are multiples of 8, and four scores fit at `first`.
        unsafe {
            for column in (0..keys.width / 8).map(|lane| lane * 8) {
                let mut queries = [_mm256_setzero_ps(); R];
                for row in 0..R {
                    queries[row] = _mm256_loadu_ps(rows[row].query.add(column));
                }
                for key in 0..4 {
                    let numbers = load_f16(start.add(key * stride + column));
                    for row in 0..R {
                        add_product(&mut sums[row][key], queries[row], numbers);
                    }
                }
            }
            for row in 0..R {
                let [a, b, c, d] = sums[row];
                let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
                let four = _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves));
                _mm_storeu_ps(scores[row].as_mut_ptr().add(first), four);
            }
        }
    }
}

/// Turns scores into weights relative to the row's largest score so far. Returns what its earlier sums shrink by.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn weigh(row: &Row, scores: &mut [f32; BLOCK], scale: f32) -> f32 {
    let lanes = |vector: __m256| unsafe { std::mem::transmute::<__m256, [f32; 8]>(vector) };
    // SAFETY: the mask covers the block, and the row's sums are its own.
    unsafe {
        let [largest, total] = &mut *row.weights;
        let mut exponents = [_mm256_setzero_ps(); BLOCK / 8];
        let mut top = _mm256_set1_ps(*largest);
        for lane in 0..BLOCK / 8 {
            let (score, mask) = (_mm256_loadu_ps(scores.as_ptr().add(lane * 8)), load_f16(row.mask.add(lane * 8)));
            exponents[lane] =
                _mm256_mul_ps(_mm256_fmadd_ps(score, _mm256_set1_ps(scale), mask), _mm256_set1_ps(LOG2_E));
            top = _mm256_max_ps(top, exponents[lane]);
        }
        top = _mm256_max_ps(top, _mm256_permute2f128_ps::<1>(top, top));
        top = _mm256_max_ps(top, _mm256_permute_ps::<0b0100_1110>(top));
        top = _mm256_max_ps(top, _mm256_permute_ps::<0b1011_0001>(top));
        let mut sum = _mm256_setzero_ps();
        for lane in 0..BLOCK / 8 {
            let weights = exp2(_mm256_sub_ps(exponents[lane], top));
            _mm256_storeu_ps(scores.as_mut_ptr().add(lane * 8), weights);
            sum = _mm256_add_ps(sum, weights);
        }
        let decay = lanes(exp2(_mm256_sub_ps(_mm256_set1_ps(*largest), top)))[0];
        let [a, b, c, d, e, f, g, h] = lanes(sum);
        (*largest, *total) = (lanes(top)[0], *total * decay + (((a + e) + (c + g)) + ((b + f) + (d + h))));
        decay
    }
}

/// 2^x for x ≤ 0, to about 1e-7. Exactly 0 far down, which hides masked keys and avoids slow subnormal numbers.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub fn exp2(x: __m256) -> __m256 {
    // The Taylor series of 2^f, for f within a half of 0, highest power first.
    const SERIES: [f32; 6] = [1.333_355_8e-3, 9.618_129e-3, 5.550_411e-2, 0.240_226_5, std::f32::consts::LN_2, 1.0];
    let whole = _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(x);
    let fraction = _mm256_sub_ps(x, whole);
    let mut power = _mm256_set1_ps(1.540_353e-4);
    for coefficient in SERIES {
        power = _mm256_fmadd_ps(power, fraction, _mm256_set1_ps(coefficient));
    }
    let scaled = _mm256_add_epi32(_mm256_castps_si256(power), _mm256_slli_epi32::<23>(_mm256_cvtps_epi32(whole)));
    _mm256_andnot_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(x, _mm256_set1_ps(-64.0)), _mm256_castsi256_ps(scaled))
}

/// Adds the weighted values to `8 × W` columns of each row's sums.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn mix<const R: usize, const W: usize>(
    rows: &[Row; R],
    values: &Vectors<u16>,
    weights: &[[f32; BLOCK]; R],
    decay: [f32; R],
    column: usize,
) {
    let mut sums = [[_mm256_setzero_ps(); W]; R];
    // SAFETY: the caller keeps `column + 8 × W` within the width.
    unsafe {
        for key in 0..BLOCK {
            let start = values.at(key, 0).add(column);
            prefetch(start, values.token_stride);
            let mut factors = [_mm256_setzero_ps(); R];
            for row in 0..R {
                factors[row] = _mm256_set1_ps(weights[row][key]);
            }
            for lane in 0..W {
                let numbers = load_f16(start.add(lane * 8));
                for row in 0..R {
                    add_product(&mut sums[row][lane], factors[row], numbers);
                }
            }
        }
        for row in 0..R {
            for lane in 0..W {
                let at = rows[row].values.add(column + lane * 8);
                _mm256_storeu_ps(at, _mm256_fmadd_ps(_mm256_loadu_ps(at), _mm256_set1_ps(decay[row]), sums[row][lane]));
            }
        }
    }
}
