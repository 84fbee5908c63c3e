//! Kernels for x86-64 CPUs with AVX2, which make a pass over a few tokens cost little more than a pass over one.
//!
//! They are a crate of their own so that debug builds can optimise them.
#![cfg(target_arch = "x86_64")]

mod attention;
mod product;

pub use attention::{Attention, Vectors, Workspace};
pub use product::{Product, Quant};

/// Whether this CPU has the instructions that the kernels use.
pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}
