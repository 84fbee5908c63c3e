//! How fast the CPU's cores read memory together.

use std::hint::black_box;
use std::time::Instant;

use super::facts::cores;

/// Far larger than any cache, and yet no burden on a small machine.
const BYTES: usize = 512 << 20;
const TRIALS: usize = 7;

/// In GB a second, by the best trial. The C library's comparison of two halves is vectorised on every machine.
pub fn read_gb_s() -> f64 {
    let memory = vec![1u8; BYTES];
    let trial = |_| {
        let began = Instant::now();
        std::thread::scope(|scope| {
            for share in memory.chunks_exact(BYTES / cores() as usize) {
                let (first, second) = share.split_at(share.len() / 2);
                scope.spawn(move || black_box(black_box(first) == &second[..first.len()]));
            }
        });
        BYTES as f64 / began.elapsed().as_secs_f64() / 1e9
    };
    (0..TRIALS).map(trial).fold(0.0, f64::max)
}
