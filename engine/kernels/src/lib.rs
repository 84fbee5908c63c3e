//! Kernels for x86-64 CPUs with AVX2, which make a pass over a few tokens cost little more than a pass over one.
//!
//! They are a crate of their own so that debug builds can optimise them.
#![cfg(target_arch = "x86_64")]

mod attention;
mod panel;
mod product;

use std::arch::x86_64::*;

pub use attention::{Attention, Vectors, Workspace};
pub use product::{Product, Quant};

/// Whether this CPU has the instructions that the kernels use.
pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

#[inline]
#[target_feature(enable = "avx2")]
fn total(lanes: __m256) -> f32 {
    let four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}
