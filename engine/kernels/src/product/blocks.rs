//! One block of weights or of activations, as the product holds it.
//!
//! A block has 256 values in 16 groups. A weight is `scale × scales[group] × quant + offset × offsets[group]`, where the
//! quant has 4 to 6 bits and no sign. An activation is a signed byte times its block's scale, as in ggml's Q8_K.

use std::arch::x86_64::*;
use std::mem::transmute;

pub const BLOCK: usize = 256;

/// The parts of a block of weights other than its quants.
pub struct Header {
    scale: f32,
    /// A signed byte for each group, as is `offsets`.
    scales: __m128i,
    offset: f32,
    offsets: __m128i,
}

/// How a block lies in a GGUF file. Each function needs AVX2 and F16C, and a whole block at `block`.
pub trait Format {
    const BYTES: usize;
    unsafe fn header(block: *const u8) -> Header;
    /// The 32 quants from `32 × run` on.
    unsafe fn quants(block: *const u8, run: usize) -> __m256i;
}

/// Two F16 scales, 12 bytes with eight scales and eight minima of 6 bits each, and 128 bytes of quants.
pub struct Q4K;
/// The same, with 32 bytes of fifth bits before the quants.
pub struct Q5K;
/// 128 bytes of low halves, 64 bytes of high bits, 16 scales, and an F16 scale. A quant of 32 means 0.
pub struct Q6K;

/// The `count` bits from bit `from` on, of each of 32 bytes.
#[inline(always)]
unsafe fn bits(bytes: *const u8, from: usize, count: u32) -> __m256i {
    // SAFETY: the caller's promises.
    unsafe {
        let shifted = _mm256_srl_epi16(_mm256_loadu_si256(bytes.cast()), _mm_cvtsi32_si128(from as i32));
        _mm256_and_si256(shifted, _mm256_set1_epi8((1 << count) - 1))
    }
}

#[inline(always)]
unsafe fn half(bytes: *const u8) -> f32 {
    // SAFETY: the caller's promises.
    unsafe { _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(bytes.cast::<u16>().read_unaligned().into()))) }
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
            // Each serves two groups.
            let (scales, offsets) = (_mm_unpacklo_epi8(all, all), _mm_unpackhi_epi8(all, all));
            let halves = _mm_cvtph_ps(words);
            Header { scale: _mm_cvtss_f32(halves), scales, offset: -_mm_cvtss_f32(_mm_movehdup_ps(halves)), offsets }
        }
    }

    #[inline(always)]
    unsafe fn quants(block: *const u8, run: usize) -> __m256i {
        // SAFETY: the caller's promises.
        unsafe { bits(block.add(16 + 32 * (run / 2)), 4 * (run % 2), 4) }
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
    unsafe fn quants(block: *const u8, run: usize) -> __m256i {
        // SAFETY: the caller's promises.
        unsafe { _mm256_or_si256(Q4K::quants(block.add(32), run), _mm256_slli_epi16::<4>(bits(block.add(16), run, 1))) }
    }
}

impl Format for Q6K {
    const BYTES: usize = 210;

    #[inline(always)]
    unsafe fn header(block: *const u8) -> Header {
        // SAFETY: the caller's promises.
        let (scale, scales) = unsafe { (half(block.add(208)), _mm_loadu_si128(block.add(192).cast())) };
        Header { scale, scales, offset: -32.0 * scale, offsets: scales }
    }

    #[inline(always)]
    unsafe fn quants(block: *const u8, run: usize) -> __m256i {
        let (side, run) = (run / 4, run % 4);
        // SAFETY: the caller's promises.
        unsafe {
            let low = bits(block.add(64 * side + 32 * (run % 2)), 4 * (run / 2), 4);
            _mm256_or_si256(low, _mm256_slli_epi16::<4>(bits(block.add(128 + 32 * side), 2 * run, 2)))
        }
    }
}

/// From 64 values in order to two vectors that hold the first and the second halves of four groups, in the order 0, 2,
/// 1, 3. Their products can then be added as 16-bit numbers, and scaled once.
#[inline]
#[target_feature(enable = "avx2")]
fn halves(first: __m256i, second: __m256i) -> [__m256i; 2] {
    [_mm256_unpacklo_epi64(first, second), _mm256_unpackhi_epi64(first, second)]
}

pub struct Activations {
    quants: [[__m256i; 2]; 4],
    /// The sum of each group's values.
    sums: [__m256; 2],
    scale: __m256,
}

impl Activations {
    #[target_feature(enable = "avx2,fma")]
    pub fn quantise(values: &[f32; BLOCK]) -> Self {
        /// Adding this leaves a small number's nearest integer in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        // Without their signs, numbers compare as their bits do, and NaN is the largest. It then spoils the scale too.
        let largest = f32::from_bits(values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)));
        let (scale, inverse) = (largest / 127.0, if largest > 0.0 { 127.0 / largest } else { 0.0 });
        let mut bytes = [0i8; BLOCK];
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = (value * inverse + ROUNDER).to_bits() as i8;
        }
        let mut sums = [0f32; 16];
        for (sum, group) in sums.iter_mut().zip(bytes.as_chunks::<16>().0) {
            *sum = scale * f32::from(group.iter().map(|&byte| i16::from(byte)).sum::<i16>());
        }
        // SAFETY: a vector is any 32 bytes.
        let (runs, sums) =
            unsafe { (transmute::<[i8; BLOCK], [[__m256i; 2]; 4]>(bytes), transmute::<[f32; 16], [__m256; 2]>(sums)) };
        Self { quants: runs.map(|[first, second]| halves(first, second)), sums, scale: _mm256_set1_ps(scale) }
    }
}

/// For each quarter of a block, the shuffle that spreads the scales of its four groups in the order of [`halves`].
pub struct Spreads([__m256i; 4]);

impl Spreads {
    #[target_feature(enable = "avx2")]
    pub fn new() -> Self {
        let spread = |first: i64| {
            let [a, b, c, d] = [0, 2, 1, 3].map(|group| (first + group) * 0x0101_0101_0101_0101);
            _mm256_setr_epi64x(a, b, c, d)
        };
        // Given constants, the compiler makes three shuffles of each.
        Self(std::hint::black_box([0, 4, 8, 12].map(spread)))
    }
}

pub struct Weights {
    quants: [[__m256i; 2]; 4],
    /// A 16-bit scale for each two quants.
    scales: [__m256i; 4],
    scale: __m256,
    offsets: [__m256; 2],
}

impl Weights {
    /// # Safety
    /// As for [`Format`].
    #[inline(always)]
    pub unsafe fn unpack<F: Format>(block: *const u8, spreads: &Spreads) -> Self {
        // SAFETY: the caller's promises.
        unsafe {
            let header = F::header(block);
            let (offset, both) = (_mm256_set1_ps(header.offset), _mm256_broadcastsi128_si256(header.scales));
            let mut weights = Self {
                quants: [[_mm256_setzero_si256(); 2]; 4],
                scales: [_mm256_setzero_si256(); 4],
                scale: _mm256_set1_ps(header.scale),
                offsets: [
                    _mm256_mul_ps(offset, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(header.offsets))),
                    _mm256_mul_ps(
                        offset,
                        _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_srli_si128::<8>(header.offsets))),
                    ),
                ],
            };
            for quarter in 0..4 {
                weights.quants[quarter] = halves(F::quants(block, 2 * quarter), F::quants(block, 2 * quarter + 1));
                weights.scales[quarter] = _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(both, spreads.0[quarter]));
            }
            weights
        }
    }

    /// Eight numbers that add up to the dot product.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    pub fn times(&self, activations: &Activations) -> __m256 {
        let mut sum = _mm256_setzero_si256();
        for quarter in 0..4 {
            let ([first, second], others) = (self.quants[quarter], activations.quants[quarter]);
            // Four products of at most 63 × 127 fit 16 bits.
            let products =
                _mm256_add_epi16(_mm256_maddubs_epi16(first, others[0]), _mm256_maddubs_epi16(second, others[1]));
            sum = _mm256_add_epi32(sum, _mm256_madd_epi16(products, self.scales[quarter]));
        }
        let offsets = _mm256_mul_ps(self.offsets[0], activations.sums[0]);
        let offsets = _mm256_fmadd_ps(self.offsets[1], activations.sums[1], offsets);
        _mm256_fmadd_ps(_mm256_cvtepi32_ps(sum), _mm256_mul_ps(self.scale, activations.scale), offsets)
    }
}
