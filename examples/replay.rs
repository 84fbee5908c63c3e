//! What drafting gains on the tasks that have a reference answer, with that answer standing in for the model's choices.
//!
//! cargo run --release --example replay -- model.gguf --parallel 1 --only code_rename

use anyhow::{Context, Result};
use bench::internal::{Padding, Plan, load_workload};
use bench_engine::measure::{Replay, Tally};
use bench_engine::{Draft, Settings};
use clap::Parser;
use serde_json::json;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    #[arg(long, value_delimiter = ',', default_value = "code_rename,code_bugfix_file,apply_change_request")]
    only: Vec<String>,
    /// Replay no more of each answer than this
    #[arg(long)]
    max_tokens: Option<usize>,
}

fn main() -> Result<()> {
    let Arguments { settings, only, max_tokens } = Arguments::parse();
    let plain = Settings { draft: Draft::None, ..settings.clone() };
    let tasks = load_workload("tasks", &Plan::default())?;
    println!("task,tokens,plain_tok_s,drafting_tok_s,ratio,acceptance_rate,acceptance_length");
    for id in only {
        let case =
            tasks.cases.iter().find(|case| case.info.id == id).with_context(|| format!("there is no task {id}"))?;
        let answer = case.info.expect.as_ref().and_then(|expect| expect.equals.as_ref());
        let answer = answer.with_context(|| format!("{id} has no reference answer"))?;
        let request = json!({"messages": case.prompt("", Padding::default()).messages, "temperature": 0, "max_tokens": max_tokens});
        // One engine at a time, because OpenMP's threads wait more slowly when a process has more of them than cores.
        let without = Replay::new(&plain)?.run(&request, answer)?;
        let with = Replay::new(&settings)?.run(&request, answer)?;
        println!(
            "{id},{},{:.1},{:.1},{:.2},{:.3},{:.1}",
            with.generated,
            rate(&without),
            rate(&with),
            rate(&with) / rate(&without),
            with.accepted as f64 / with.drafted as f64,
            (with.generated - 1) as f64 / with.steps as f64
        );
    }
    Ok(())
}

fn rate(tally: &Tally) -> f64 {
    (tally.generated - 1) as f64 / tally.decode.as_secs_f64()
}
