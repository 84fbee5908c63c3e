//! One block of K-quants or of activations, as the product holds it.
//!
//! A block has 256 values, in 8 runs of 32 or 16 groups of 16. A weight is
//! `scale × scales[group] × (quant - ZERO) + offsets[run]`, where the quant has 4 to 6 bits and no sign. An activation is
//! a signed byte times its block's scale, as in ggml's Q8_K.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::largest;

pub const BLOCK: usize = 256;

/// Four runs, arranged by [`transpose`].
type Side = [__m256i; 4];

/// The parts of a block of weights other than its quants.
pub struct Header {
    scale: f32,
    /// A signed byte for each group.
    scales: __m128i,
    offsets: __m256,
}

/// How a block lies in a GGUF file. Each function needs AVX2 and F16C, and a whole block at `block`.
pub trait Format {
    const BYTES: usize;
    /// The quant that means 0. A format has either this or offsets.
    const ZERO: i8 = 0;
    /// The runs whose quants are in the low halves of the bytes, and those in the high halves.
    const RUNS: [[usize; 4]; 2] = [[0, 2, 4, 6], [1, 3, 5, 7]];
    unsafe fn header(block: *const u8) -> Header;
    unsafe fn quants(block: *const u8) -> [Side; 2];
}

/// Two F16 scales, 12 bytes with eight scales and eight minima of 6 bits each, and 128 bytes of quants.
pub struct Q4K;
/// The same, with 32 bytes of fifth bits before the quants.
pub struct Q5K;
/// 128 bytes of low halves, 64 bytes of high bits, 16 scales, and an F16 scale.
pub struct Q6K;

/// Gives each group of four runs one 32-bit lane, in all four vectors. Their products can then be added as 16-bit
/// numbers, and scaled once.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose([a, b, c, d]: [__m256i; 4]) -> Side {
    let (low, high) = (
        [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)],
        [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)],
    );
    [
        _mm256_unpacklo_epi64(low[0], low[1]),
        _mm256_unpackhi_epi64(low[0], low[1]),
        _mm256_unpacklo_epi64(high[0], high[1]),
        _mm256_unpackhi_epi64(high[0], high[1]),
    ]
}

/// The low and the high halves of 128 bytes.
#[inline(always)]
unsafe fn nibbles(bytes: *const u8) -> [Side; 2] {
    // SAFETY: the caller's promises.
    unsafe {
        let mut sides = [transpose(bytes.cast::<[__m256i; 4]>().read_unaligned()); 2];
        for at in 0..4 {
            sides[0][at] = _mm256_and_si256(sides[0][at], _mm256_set1_epi8(15));
            sides[1][at] = _mm256_and_si256(_mm256_srli_epi16::<4>(sides[1][at]), _mm256_set1_epi8(15));
        }
        sides
    }
}

/// Puts `count` more bits above the four of each quant. Each run has them in its own 32 `bytes`, `from` a bit on.
#[inline(always)]
unsafe fn add_high_bits(side: &mut Side, bytes: [*const u8; 4], [a, b, c, d]: [i32; 4], count: u32) {
    // SAFETY: the caller's promises.
    unsafe {
        let bytes = transpose(bytes.map(|bytes| bytes.cast::<__m256i>().read_unaligned()));
        for at in 0..4 {
            let bits = _mm256_slli_epi32::<4>(_mm256_srlv_epi32(bytes[at], _mm256_setr_epi32(a, b, c, d, a, b, c, d)));
            side[at] = _mm256_or_si256(side[at], _mm256_and_si256(bits, _mm256_set1_epi8(((1 << count) - 1) << 4)));
        }
    }
}

impl Format for Q4K {
    const BYTES: usize = 144;

    #[inline(always)]
    unsafe fn header(block: *const u8) -> Header {
        // SAFETY: the caller's promises.
        unsafe {
            // The last four scales and minima keep their low bits in the last word, and their high bits above the others'.
            let words = _mm_loadu_si128(block.cast());
            let low = _mm_srlv_epi32(_mm_shuffle_epi32::<0b11_10_11_01>(words), _mm_setr_epi32(0, 0, 0, 4));
            let high = _mm_srli_epi32::<2>(_mm_shuffle_epi32::<0b10_10_01_01>(words));
            let (six, four, two) = (0x3f3f_3f3f, 0x0f0f_0f0f, 0x3030_3030);
            let all = _mm_or_si128(
                _mm_and_si128(low, _mm_setr_epi32(six, four, six, four)),
                _mm_and_si128(high, _mm_setr_epi32(0, two, 0, two)),
            );
            let minima = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_srli_si128::<8>(all)));
            let halves = _mm_cvtph_ps(words);
            let offsets = _mm256_mul_ps(minima, _mm256_set1_ps(-_mm_cvtss_f32(_mm_movehdup_ps(halves))));
            // Each scale serves two groups.
            Header { scale: _mm_cvtss_f32(halves), scales: _mm_unpacklo_epi8(all, all), offsets }
        }
    }

    #[inline(always)]
    unsafe fn quants(block: *const u8) -> [Side; 2] {
        // SAFETY: the caller's promises.
        unsafe { nibbles(block.add(16)) }
    }
}

impl Format for Q5K {
    const BYTES: usize = 176;

    #[inline(always)]
    unsafe fn header(block: *const u8) -> Header {
        // SAFETY: the caller's promises.
        unsafe { Q4K::header(block) }
    }

    #[inline(always)]
    unsafe fn quants(block: *const u8) -> [Side; 2] {
        // SAFETY: the caller's promises.
        unsafe {
            let mut sides = nibbles(block.add(48));
            add_high_bits(&mut sides[0], [block.add(16); 4], [0, 2, 4, 6], 1);
            add_high_bits(&mut sides[1], [block.add(16); 4], [1, 3, 5, 7], 1);
            sides
        }
    }
}

impl Format for Q6K {
    const BYTES: usize = 210;
    const ZERO: i8 = 32;
    const RUNS: [[usize; 4]; 2] = [[0, 1, 4, 5], [2, 3, 6, 7]];

    #[inline(always)]
    unsafe fn header(block: *const u8) -> Header {
        // SAFETY: the caller's promises.
        unsafe {
            let scale = _mm_cvtss_f32(_mm_cvtph_ps(_mm_set1_epi16(block.add(208).cast::<i16>().read_unaligned())));
            Header { scale, scales: _mm_loadu_si128(block.add(192).cast()), offsets: _mm256_setzero_ps() }
        }
    }

    #[inline(always)]
    unsafe fn quants(block: *const u8) -> [Side; 2] {
        // SAFETY: the caller's promises.
        unsafe {
            let (mut sides, high) = (nibbles(block), [128, 128, 160, 160].map(|start| block.add(start)));
            add_high_bits(&mut sides[0], high, [0, 2, 0, 2], 2);
            add_high_bits(&mut sides[1], high, [4, 6, 4, 6], 2);
            sides
        }
    }
}

/// The sums of eight products each, which wrap around at 16 bits.
#[inline]
#[target_feature(enable = "avx2")]
fn products(quants: &Side, activations: &Side) -> __m256i {
    let mut sum = _mm256_setzero_si256();
    for at in 0..4 {
        sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(quants[at], activations[at]));
    }
    sum
}

pub struct Activations {
    quants: [Side; 2],
    /// Their [`products`] with the quant that means 0.
    zeros: [__m256i; 2],
    /// The sum of each run's values.
    sums: __m256,
    scale: __m256,
}

impl Activations {
    #[target_feature(enable = "avx2,fma")]
    pub fn quantise<F: Format>(values: &[f32; BLOCK]) -> Self {
        /// Adding this leaves a small number's nearest integer in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        let largest = largest(values);
        let (scale, inverse) = (largest / 127.0, if largest > 0.0 { 127.0 / largest } else { 0.0 });
        let mut bytes = [0i8; BLOCK];
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = (value * inverse + ROUNDER).to_bits() as i8;
        }
        let mut sums = [0f32; 8];
        for (sum, run) in sums.iter_mut().zip(bytes.as_chunks::<32>().0) {
            *sum = scale * f32::from(run.iter().map(|&byte| i16::from(byte)).sum::<i16>());
        }
        // SAFETY: a vector is any 32 bytes.
        let (runs, sums) =
            unsafe { (transmute::<[i8; BLOCK], [__m256i; 8]>(bytes), transmute::<[f32; 8], __m256>(sums)) };
        let side = |[a, b, c, d]: [usize; 4]| transpose([runs[a], runs[b], runs[c], runs[d]]);
        let (quants, zero) = ([side(F::RUNS[0]), side(F::RUNS[1])], [_mm256_set1_epi8(F::ZERO); 4]);
        let zeros = [products(&zero, &quants[0]), products(&zero, &quants[1])];
        Self { quants, zeros, sums, scale: _mm256_set1_ps(scale) }
    }
}

/// For each side of a block, the shuffle that puts each group's scale in its lane.
pub struct Spreads([__m256i; 2]);

impl Spreads {
    pub fn new<F: Format>() -> Self {
        let lanes = |runs: [usize; 4]| [0, 1].map(|half| runs.map(|run| [(2 * run + half) as u8; 4]));
        // SAFETY: a vector is any 32 bytes.
        let shuffles = unsafe { transmute::<[[[[u8; 4]; 4]; 2]; 2], [__m256i; 2]>(F::RUNS.map(lanes)) };
        // Given constants, the compiler makes three shuffles of each.
        Self(std::hint::black_box(shuffles))
    }
}

pub struct Weights {
    quants: [Side; 2],
    /// A 16-bit scale for each of the sums in [`products`].
    scales: [__m256i; 2],
    scale: __m256,
    offsets: __m256,
}

impl Weights {
    /// # Safety
    /// As for [`Format`].
    #[inline(always)]
    pub unsafe fn unpack<F: Format>(block: *const u8, spreads: &Spreads) -> Self {
        // SAFETY: the caller's promises.
        unsafe {
            let Header { scale, scales, offsets } = F::header(block);
            let mut scales = [_mm256_broadcastsi128_si256(scales); 2];
            for side in 0..2 {
                scales[side] = _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(scales[side], spreads.0[side]));
            }
            Self { quants: F::quants(block), scales, scale: _mm256_set1_ps(scale), offsets }
        }
    }

    /// Adds the dot product to the eight numbers of `sum`.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    pub fn add_to<F: Format>(&self, sum: &mut __m256, activations: &Activations) {
        let mut whole = _mm256_setzero_si256();
        for side in 0..2 {
            // Less the zero, eight products are at most 32 × 127 each. They fit 16 bits, whatever wrapped on the way.
            let mut eights = products(&self.quants[side], &activations.quants[side]);
            if F::ZERO != 0 {
                eights = _mm256_sub_epi16(eights, activations.zeros[side]);
            }
            whole = _mm256_add_epi32(whole, _mm256_madd_epi16(eights, self.scales[side]));
        }
        if F::ZERO == 0 {
            *sum = _mm256_fmadd_ps(self.offsets, activations.sums, *sum);
        }
        *sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(whole), _mm256_mul_ps(self.scale, activations.scale), *sum);
    }
}
