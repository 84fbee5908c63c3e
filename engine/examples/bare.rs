//! llama.cpp in a bare loop: prefill, decode, its share of the memory bandwidth, and the cost of verifying drafts.
//!
//! cargo run --release --workspace --example bare -- model.gguf --prompt 2000 --parallel 1

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use bench_engine::Settings;
use bench_engine::measure::Bare;
use clap::Parser;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// Tokens of prompt
    #[arg(long, default_value_t = 512)]
    prompt: usize,
    /// Tokens to generate
    #[arg(long, default_value_t = 128)]
    tokens: usize,
    /// Pass sizes to time after them
    #[arg(long, value_delimiter = ',')]
    verify: Vec<usize>,
}

fn main() -> Result<()> {
    let Arguments { settings, prompt, tokens, verify } = Arguments::parse();
    let mut bare = Bare::new(&settings)?;
    bare.prefill(32)?;
    println!("prefill_tok_s {:.1}", prompt as f64 / bare.prefill(prompt)?.as_secs_f64());
    let rate = tokens as f64 / bare.decode(tokens)?.as_secs_f64();
    println!("decode_tok_s {rate:.2}");
    // The sizes take turns, so that a slow spell of the machine does not bend the curve.
    let mut times = vec![Vec::new(); verify.len()];
    for _ in 0..5 {
        for (&size, times) in verify.iter().zip(&mut times) {
            times.push(bare.verify(size)?);
        }
    }
    for (size, mut times) in verify.into_iter().zip(times) {
        times.sort();
        println!("verify_{size}_ms {:.1}", times[2].as_secs_f64() * 1e3);
    }
    // A dense model reads all its weights for a token, and the cache as it is halfway through the reply.
    let state = bare.state_bytes() as f64 * (prompt + tokens / 2) as f64 / (prompt + tokens) as f64;
    if cfg!(debug_assertions) {
        eprintln!("bandwidth is measured only with --release");
        return Ok(());
    }
    let bandwidth = read_bandwidth(settings.thread_count());
    println!("bandwidth_gb_s {:.1}", bandwidth / 1e9);
    println!("share_of_bandwidth {:.3}", rate * (bare.weight_bytes() as f64 + state) / bandwidth);
    Ok(())
}

/// Bytes a second that these threads read from memory far larger than any cache; the best of five.
fn read_bandwidth(threads: usize) -> f64 {
    let memory = vec![1u64; 64 << 20];
    let read = || {
        let started = Instant::now();
        std::thread::scope(|scope| {
            for share in memory.chunks(memory.len().div_ceil(threads)) {
                // One word of each cache line, from four places at once, keeps the most fetches in flight.
                let quarter = share.len() / 4;
                let lines = move |at| (0..4).map(|part| share[part * quarter + at]).sum::<u64>();
                scope.spawn(move || black_box((0..quarter).step_by(8).map(lines).sum::<u64>()));
            }
        });
        started.elapsed()
    };
    size_of_val(&memory[..]) as f64 / (0..5).map(|_| read()).fold(Duration::MAX, Duration::min).as_secs_f64()
}
