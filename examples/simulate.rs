//! The planner of drafts on machines that are not at hand: replays the replies of a run against cost curves.
//!
//! cargo run --release --example simulate -- results/example HuggingFaceTB/SmolLM2-135M-Instruct

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bench::internal::Run;
use bench_engine::Settings;
use bench_engine::measure::{Drafters, Machine, Recorder, Recording};
use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// A run, of which the first reply to each case is replayed
    run: PathBuf,
    /// Their model is the draft model
    #[command(flatten)]
    settings: Settings,
}

/// The time of a pass over so many tokens, where one token takes 1.
type Curve = fn(usize) -> f32;

const CURVES: [(&str, Curve); 4] = [
    ("8 tokens for 1.2", |tokens| staircase(tokens, 8)),
    ("4 tokens for 1.2", |tokens| staircase(tokens, 4)),
    ("steps of 4", |tokens| 0.8 + 0.4 * tokens.div_ceil(4) as f32 - if tokens == 1 { 0.2 } else { 0.0 }),
    ("a line", |tokens| 0.75 + 0.25 * tokens as f32),
];

/// Metal's shape. Up to `cheap` tokens cost little more than one. Beyond them another kernel works in tiles of 32.
fn staircase(tokens: usize, cheap: usize) -> f32 {
    if tokens <= cheap {
        1.0 + 0.2 * (tokens - 1) as f32 / (cheap - 1) as f32
    } else {
        1.0 + 1.5 * tokens.div_ceil(32) as f32
    }
}

/// The draft model's pass takes this share of the model's.
const DRAFTER_SHARE: f32 = 0.15;

fn main() -> Result<()> {
    let Arguments { run, settings } = Arguments::parse();
    let mut replies = BTreeMap::new();
    Run::open(&run)?.each_record(|record| {
        if record.reply.is_complete() && record.reply.reads.len() > 1 && record.reply.tool_calls().is_empty() {
            replies.entry(record.case).or_insert((record.request.body, record.reply.text()));
        }
    })?;
    ensure!(!replies.is_empty(), "{} has no whole reply in text", run.display());
    let recorder = Recorder::new(&settings)?;
    let recordings: Vec<Recording> =
        replies.values().map(|(request, reply)| recorder.record(request, reply)).collect::<Result<_>>()?;

    println!("curve,drafters,cases,planner_x,oracle_x,share_of_oracle,least_planner_x");
    for (name, curve) in CURVES {
        let machine = Machine { model: &curve, drafter: &|tokens| DRAFTER_SHARE * curve(tokens) };
        for (label, drafters) in [("lookup", Drafters::Lookup), ("model", Drafters::Model), ("both", Drafters::Both)] {
            let speedups = |seconds: fn(&Recording, &Machine, Drafters) -> f32| -> Vec<f32> {
                recordings.iter().map(|it| it.plain_seconds(&machine) / seconds(it, &machine, drafters)).collect()
            };
            let each = speedups(Recording::planned_seconds);
            let (planner, oracle) = (geomean(&each), geomean(&speedups(Recording::oracle_seconds)));
            let least = each.iter().copied().fold(f32::INFINITY, f32::min);
            println!("{name},{label},{},{planner:.2},{oracle:.2},{:.2},{least:.2}", each.len(), planner / oracle);
        }
    }
    Ok(())
}

fn geomean(values: &[f32]) -> f32 {
    (values.iter().map(|value| value.ln()).sum::<f32>() / values.len() as f32).exp()
}
