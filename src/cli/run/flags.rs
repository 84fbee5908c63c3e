//! The flags that override a plan's keys, for every command that measures.

use std::path::PathBuf;

use crate::model::{Arm, Length, Marker, Plan, Thinking};
use crate::plan::typed_path;

#[derive(Debug, clap::Args)]
pub struct PlanFlags {
    /// A plan, as `bench init` writes; flags override it
    #[arg(id = "plan", value_name = "PLAN.toml", value_parser = typed_path())]
    pub file: Option<PathBuf>,
    /// A built-in workload, a recording, or a file of prompts
    #[arg(long = "workload", value_name = "NAME|FILE")]
    pub workloads: Vec<String>,
    /// Run these cases alone
    #[arg(long, value_name = "CASE,...", value_delimiter = ',')]
    pub only: Vec<String>,
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// Warm-ups for every arm in every round [default: 1]
    #[arg(long, value_name = "N")]
    warmup: Option<u32>,
    /// Lower every token cap to this
    #[arg(long, value_name = "N")]
    max_tokens: Option<u32>,
    /// Whether a model that can reason is asked to; its reasoning counts against the token cap [default: off]
    #[arg(long, value_enum, ignore_case = true, value_name = "on|off", hide_possible_values = true)]
    thinking: Option<Thinking>,
    /// Requests at once; each value is a case of its own
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    concurrency: Vec<u32>,
    /// Prompt lengths in tokens, such as 1K,8K,32768; each is a case of its own
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    context: Vec<Length>,
    /// Send this many requests a second, as seeded Poisson arrivals; each value is a case of its own
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    rate: Vec<f64>,
    /// Send a workload's different prompts together, and give one result for each level of load
    #[arg(long)]
    mix: bool,
    /// Replay the arrival times and lengths in this file
    #[arg(long, value_name = "FILE")]
    trace: Option<String>,
    /// Take this many rows of each workload at random, or the first of a trace
    #[arg(long, value_name = "N")]
    sample: Option<u32>,
    /// Keep the first N turns of each conversation
    #[arg(long, value_name = "N")]
    turns: Option<u32>,
    /// The column or key of a workload file that holds the prompt
    #[arg(long, value_name = "NAME")]
    prompt_column: Option<String>,
    /// The prompt of each row of a workload file, made of its columns: '{context}\n\n{question}'
    #[arg(long, value_name = "TEXT", conflicts_with = "prompt_column", allow_hyphen_values = true)]
    prompt_template: Option<String>,
    /// What judges the arms' text: a model, `baseline` or `none` [default: the best that the baseline allows]
    #[arg(long, value_name = "MODEL")]
    reference: Option<String>,
    /// How prompts are kept out of the servers' caches
    #[arg(long, value_enum, ignore_case = true)]
    marker: Option<Marker>,
    /// Report the share of requests whose first token came within this time of when they were due
    #[arg(long, value_name = "SECONDS")]
    limit_ttft: Option<f64>,
    /// Report the share of requests that decoded at least this fast
    #[arg(long, value_name = "TOK/S")]
    limit_decode: Option<f64>,
    /// Pad prompts with this text file
    #[arg(long, value_name = "FILE")]
    corpus: Option<String>,
    /// Fix the prompts' markers and padding [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Fail a request after this long a silence [default: 10800]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<f64>,
    /// Rest before each server start; 0 also skips the wait for an idle machine [default: 0.5]
    #[arg(long, value_name = "SECONDS")]
    rest: Option<f64>,
    /// Then wait until the machine has been idle this long [default: 0.5]
    #[arg(long, value_name = "SECONDS")]
    idle: Option<f64>,
    /// Keep started servers running together, and alternate case by case
    #[arg(long)]
    resident: bool,
    /// Start every server anew in each round, even where a gate would keep them running
    #[arg(long, conflicts_with = "resident")]
    restart: bool,
    /// A shell command that builds a commit, run in its checkout
    #[arg(long, value_name = "COMMAND")]
    build: Option<String>,
    /// The git repository that holds the commits [default: the current one]
    #[arg(long, value_name = "DIR")]
    repo: Option<String>,
}

impl PlanFlags {
    /// Any `arms` replace the plan's own.
    pub fn apply(&self, arms: Vec<Arm>, plan: &mut Plan) {
        fn replace<T: Clone>(list: &mut Vec<T>, given: &[T]) {
            if !given.is_empty() {
                *list = given.to_vec();
            }
        }

        replace(&mut plan.arms, &arms);
        replace(&mut plan.workloads, &self.workloads);
        replace(&mut plan.only, &self.only);
        replace(&mut plan.concurrency, &self.concurrency);
        replace(&mut plan.context, &self.context);
        plan.corpus = self.corpus.clone().or(plan.corpus.take());
        plan.rounds = self.rounds.or(plan.rounds);
        plan.max_tokens = self.max_tokens.or(plan.max_tokens);
        match self.rate[..] {
            [] => {}
            [rate] => (plan.rate, plan.rates) = (Some(rate), Vec::new()),
            _ => (plan.rate, plan.rates) = (None, self.rate.clone()),
        }
        plan.mix |= self.mix;
        plan.trace = self.trace.clone().or(plan.trace.take());
        plan.sample = self.sample.or(plan.sample);
        plan.turns = self.turns.or(plan.turns);
        // Either flag takes the place of both keys.
        if self.prompt_column.is_some() || self.prompt_template.is_some() {
            plan.prompt_column.clone_from(&self.prompt_column);
            plan.prompt_template.clone_from(&self.prompt_template);
        }
        plan.reference = self.reference.clone().or(plan.reference.take());
        plan.marker = self.marker.or(plan.marker);
        plan.thinking = self.thinking.or(plan.thinking);
        plan.seed = self.seed.or(plan.seed);
        plan.limits.ttft_s = self.limit_ttft.or(plan.limits.ttft_s);
        plan.limits.decode_tok_s = self.limit_decode.or(plan.limits.decode_tok_s);
        plan.warmup = self.warmup.unwrap_or(plan.warmup);
        plan.timeout = self.timeout.unwrap_or(plan.timeout);
        plan.rest = self.rest.unwrap_or(plan.rest);
        plan.idle = self.idle.or(self.rest.filter(|&rest| rest == 0.0)).unwrap_or(plan.idle);
        plan.resident |= self.resident;
        if self.restart {
            (plan.resident, plan.restart) = (false, Some(true));
        }
        plan.build = self.build.clone().or(plan.build.take());
        plan.repo = self.repo.clone().or(plan.repo.take());
    }
}
