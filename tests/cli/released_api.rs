//! The library's public API at the first release (commit f0ebb58). Nothing here runs: it only has to compile.
//!
//! A line that fails is a promise broken. Add what a later release makes public, and change nothing.
#![allow(dead_code, deprecated, clippy::type_complexity, reason = "each line repeats a released signature")]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use bench::{analysis, cli, hash, host, plan, preset, report, runner, store, text, verify, wire, workload};
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

fn any<T>() -> T {
    unreachable!("nothing in this file is called")
}

macro_rules! function {
    ($($path:ident)::+($($argument:ty),*) -> $result:ty) => {
        let _: $result = $($path)::+($(any::<$argument>()),*);
    };
    ($($path:ident)::+($($argument:ty),*)) => {
        let () = $($path)::+($(any::<$argument>()),*);
    };
}

/// A struct has these fields, and no other.
macro_rules! fields {
    ($($path:ident)::+ { $($field:tt: $type:ty),* }) => {
        let _ = $($path)::+ { $($field: any::<$type>()),* };
    };
}

/// An enum has these variants, and no other.
macro_rules! variants {
    ($path:path: $($variant:ident $({ $($field:tt: $type:ty),* })?),+) => {{
        use $path as Enum;
        let _ = [$(Enum::$variant { $($($field: any::<$type>()),*)? }),+];
        match any::<Enum>() {
            $(Enum::$variant { .. } => {})+
        }
    }};
}

macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {{
        fn check<T: $($bounds)+>() {}
        check::<$type>();
    }};
}

#[rustfmt::skip]
fn analysis() {
    fields!(analysis::gate::Finding { kind: analysis::gate::FindingKind, verdict: Option<analysis::gate::Verdict>,
        workload: Option<String>, case: Option<String>, arm: Option<String>, message: String });
    implements!(analysis::gate::Finding: Debug + Clone + PartialEq + Serialize + Send + Sync);
    variants!(analysis::gate::FindingKind: NoCandidate, FailedRequests, MissingCells, Mismatch, Unmeasured,
        WrongAnswer, ChangedOutput, Limit, FlippedAnswer, LeftOut);
    implements!(analysis::gate::FindingKind: Debug + Copy + Eq + Serialize + Send + Sync);
    fields!(analysis::gate::Judgement { verdict: analysis::gate::Verdict, paired: bool, rounds: u32, looks: u32,
        confidence: f64, tests: Vec<analysis::gate::Test>, findings: Vec<analysis::gate::Finding>,
        warnings: Vec<analysis::Warning> });
    implements!(analysis::gate::Judgement: Debug + Clone + PartialEq + Serialize + Send + Sync);
    let _: Vec<&analysis::gate::Test> =
        analysis::gate::Judgement::all_tests(any::<&analysis::gate::Judgement>()).collect();
    fields!(analysis::gate::Test { workload: String, case: Option<String>, baseline: String, candidate: String,
        metric: analysis::Metric, tolerance: analysis::gate::Tolerance, verdict: Option<analysis::gate::Verdict>,
        rounds: u32, baseline_value: Option<f64>, candidate_value: Option<f64>, change: Option<f64>, low: Option<f64>,
        high: Option<f64>, detectable: Option<f64>, rounds_needed: Option<u32>, flags: Vec<analysis::Flag>,
        cases: Vec<analysis::gate::Test> });
    implements!(analysis::gate::Test: Debug + Clone + PartialEq + Serialize + Send + Sync);
    variants!(analysis::gate::Verdict: Pass, Inconclusive, Regressed, Invalid);
    implements!(analysis::gate::Verdict: Debug + Copy + Ord + Serialize + Send + Sync);
    function!(analysis::gate::Verdict::name(analysis::gate::Verdict) -> &'static str);
    variants!(analysis::gate::OnInconclusive: Fail, Pass);
    implements!(analysis::gate::OnInconclusive: Debug + Copy + Eq + Serialize + DeserializeOwned + JsonSchema
        + ValueEnum + Send + Sync);
    fields!(analysis::gate::Policy { metrics: Vec<analysis::Metric>, tolerance: analysis::gate::Tolerance,
        tolerances: BTreeMap<analysis::Metric, analysis::gate::Tolerance>, same_output: bool,
        floor: BTreeMap<analysis::Metric, f64>, ceiling: BTreeMap<analysis::Metric, f64>, max_rounds: u32,
        inconclusive: analysis::gate::OnInconclusive });
    implements!(analysis::gate::Policy: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + JsonSchema + Send + Sync);
    function!(analysis::gate::Policy::validate(&analysis::gate::Policy) -> anyhow::Result<()>);
    let _: Vec<(analysis::Metric, analysis::gate::Tolerance)> =
        analysis::gate::Policy::tested(any::<&analysis::gate::Policy>()).collect();
    function!(analysis::gate::Policy::first_rounds(&analysis::gate::Policy) -> u32);
    implements!(analysis::gate::Tolerance: Debug + Copy + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + FromStr + Display + Send + Sync);
    function!(analysis::gate::Tolerance::fraction(analysis::gate::Tolerance) -> f64);
    let _: store::Manifest = any::<analysis::gate::Against>().manifest;
    implements!(analysis::gate::Against: Debug + Send + Sync);
    function!(analysis::gate::Against::new(&store::Manifest, &store::Manifest, bool) -> analysis::gate::Against);
    function!(analysis::gate::Against::design(&analysis::gate::Against) -> Result<analysis::gate::Design,
        Box<analysis::gate::Judgement>>);
    function!(analysis::gate::Against::adopt(&analysis::gate::Against, store::Record) -> Option<store::Record>);
    fields!(analysis::gate::Design { rounds: u32, stored_rounds: Option<u32>, looks: u32 });
    implements!(analysis::gate::Design: Debug + Copy + Eq + Send + Sync);
    function!(analysis::gate::Design::of(&store::Run) -> analysis::gate::Design);
    function!(analysis::gate::judge(&analysis::Summary, &analysis::gate::Policy, analysis::gate::Design)
        -> analysis::gate::Judgement);
    function!(analysis::gate::next_rounds(&analysis::gate::Policy, u32, &analysis::Summary) -> Option<u32>);
    function!(analysis::stats::finite(f64) -> Option<f64>);
    function!(analysis::stats::positive(f64) -> Option<f64>);
    function!(analysis::stats::quotient(Option<f64>, Option<f64>) -> Option<f64>);
    function!(analysis::stats::mean(&[f64]) -> Option<f64>);
    function!(analysis::stats::geomean(&[f64]) -> Option<f64>);
    function!(analysis::stats::median(&[f64]) -> Option<f64>);
    function!(analysis::stats::nearest_rank(&[f64], u32) -> Option<f64>);
    function!(analysis::stats::min(&[f64]) -> Option<f64>);
    function!(analysis::stats::max(&[f64]) -> Option<f64>);
    function!(analysis::stats::population_deviation(&[f64]) -> Option<f64>);
    function!(analysis::stats::sample_deviation(&[f64]) -> Option<f64>);
    function!(analysis::stats::t_critical(f64, f64) -> Option<f64>);
    fields!(analysis::stats::Estimate { mean: f64, standard_error: f64, freedom: f64 });
    implements!(analysis::stats::Estimate: Debug + Copy + PartialEq + Send + Sync);
    function!(analysis::stats::Estimate::of(&[f64]) -> Option<analysis::stats::Estimate>);
    function!(analysis::stats::Estimate::minus(analysis::stats::Estimate, analysis::stats::Estimate)
        -> analysis::stats::Estimate);
    function!(analysis::stats::Estimate::margin(analysis::stats::Estimate, f64) -> Option<f64>);
    function!(analysis::ratios_over(&analysis::Summary, &analysis::Comparison, analysis::Metric, fn(&analysis::Row)
        -> bool) -> analysis::Ratios);
    implements!(analysis::CellIndex: Debug + Send + Sync);
    function!(analysis::CellIndex::of(&[analysis::Cell]) -> analysis::CellIndex);
    function!(analysis::CellIndex::get(&analysis::CellIndex, &str, &str, &str) -> Option<&analysis::Cell>);
    function!(analysis::CellIndex::pairs(&analysis::CellIndex, &analysis::Comparison) -> Vec<analysis::Pair>);
    fields!(analysis::Pair { row: &analysis::Row, baseline: &analysis::Cell, candidate: &analysis::Cell });
    implements!(analysis::Pair: Debug + Copy + Send + Sync);
    function!(analysis::Pair::is_comparable(&analysis::Pair) -> bool);
    variants!(analysis::Better: Higher, Lower);
    implements!(analysis::Better: Debug + Copy + Eq + Serialize + Send + Sync);
    fields!(analysis::Definition { key: &'static str, field: &'static str, title: &'static str, unit: &'static str,
        better: analysis::Better });
    implements!(analysis::Definition: Debug + Copy + Eq + Send + Sync);
    variants!(analysis::Metric: Decode, Ttft, E2e, Total, Memory, Acceptance, AcceptanceLength);
    implements!(analysis::Metric: Debug + Copy + Ord + Hash + Serialize + DeserializeOwned + JsonSchema + Send + Sync);
    let _: [analysis::Metric; 7] = analysis::Metric::ALL;
    function!(analysis::Metric::definition(analysis::Metric) -> analysis::Definition);
    function!(analysis::Metric::of(analysis::Metric, &analysis::Figures) -> Option<f64>);
    function!(analysis::Metric::comparable(analysis::Metric, &analysis::Figures, &[analysis::Flag]) -> Option<f64>);
    function!(analysis::Metric::ratio(analysis::Metric, Option<f64>, Option<f64>) -> Option<f64>);
    function!(analysis::comparable_output(&store::Reply) -> String);
    function!(analysis::token_timeline(&store::Record) -> Vec<(f64, f64)>);
    implements!(analysis::Summarizer: Debug + Send + Sync);
    function!(analysis::Summarizer::new(&store::Manifest) -> analysis::Summarizer);
    function!(analysis::Summarizer::add(&mut analysis::Summarizer, store::Record));
    function!(analysis::Summarizer::finish(analysis::Summarizer, Vec<store::Source>) -> analysis::Summary);
    let _: u32 = analysis::SCHEMA;
    function!(analysis::derivation_sha256() -> String);
    fields!(analysis::Summary { schema: u32, plan_sha256: String, derivation_sha256: String,
        sources: Vec<store::Source>, run: analysis::RunFacts, arms: Vec<analysis::ArmSummary>,
        cells: Vec<analysis::Cell>, comparisons: Vec<analysis::Comparison>, warnings: Vec<analysis::Warning> });
    implements!(analysis::Summary: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    function!(analysis::Summary::arm(&analysis::Summary, &str) -> Option<&analysis::ArmSummary>);
    function!(analysis::Summary::cell(&analysis::Summary, &str, &str, &str) -> Option<&analysis::Cell>);
    function!(analysis::Summary::comparison(&analysis::Summary, &str, &str) -> Option<&analysis::Comparison>);
    function!(analysis::Summary::drafts(&analysis::Summary, &analysis::Comparison) -> bool);
    function!(analysis::Summary::index(&analysis::Summary) -> analysis::CellIndex);
    function!(analysis::Summary::pairs(&analysis::Summary, &analysis::Comparison) -> Vec<analysis::Pair>);
    fields!(analysis::RunFacts { name: Option<String>, bench_version: String, bench_commit: Option<String>,
        started: String, ended: Option<String>, seed: u64, rounds: u32, host: store::HostFacts,
        workloads: Vec<store::WorkloadIdentity> });
    implements!(analysis::RunFacts: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    fields!(analysis::ArmSummary { name: String, key: String, engine: String, model: String, label: String,
        weights: Option<String>, drafting: Option<String>, set: Option<String>, featured: bool, load_s: Option<f64>,
        memory_after_load_mib: Option<f64>, identity: store::ArmIdentity });
    implements!(analysis::ArmSummary: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + JsonSchema + Send + Sync);
    function!(analysis::ArmSummary::engine_and_version(&analysis::ArmSummary) -> String);
    fields!(analysis::Cell { workload: String, case: String, task: String, title: String, arm: String,
        context: Option<u64>, concurrency: u32, rate: Option<f64>, requests: u32, failed: u32, errors: Vec<String>,
        skipped: Option<String>, figures: analysis::Figures, correct: Option<bool>, load: analysis::LoadFigures,
        flags: Vec<analysis::Flag>, rounds: Vec<analysis::RoundFigures> });
    implements!(analysis::Cell: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    function!(analysis::Cell::is_measured(&analysis::Cell) -> bool);
    let _: Vec<&analysis::RoundFigures> = analysis::Cell::measured_rounds(any::<&analysis::Cell>()).collect();
    function!(analysis::Cell::was_cut_short(&analysis::Cell) -> bool);
    fields!(analysis::Figures { prompt_tokens: Option<u64>, output_tokens: Option<u64>, cached_tokens: Option<u64>,
        ttft_s: Option<f64>, first_visible_s: Option<f64>, e2e_s: Option<f64>, prefill_tok_s: Option<f64>,
        decode_tok_s: Option<f64>, engine_decode_tok_s: Option<f64>, engine_prefill_s: Option<f64>,
        total_tok_s: Option<f64>, drafted_tokens: Option<u64>, accepted_tokens: Option<u64>,
        acceptance_rate: Option<f64>, acceptance_length: Option<f64>, step_ms: Option<f64>,
        peak_memory_mib: Option<f64>, peak_resident_mib: Option<f64>, energy_j_per_token: Option<f64> });
    implements!(analysis::Figures: Debug + Copy + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    fields!(analysis::RoundFigures { round: u32, requests: u32, failed: u32, figures: analysis::Figures,
        correct: Option<bool>, finish_reason: Option<String>, flags: Vec<analysis::Flag> });
    implements!(analysis::RoundFigures: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + JsonSchema + Send + Sync);
    fields!(analysis::LoadFigures { prompt_tokens_min: Option<u64>, prompt_tokens_max: Option<u64>,
        first_output_p50_s: Option<f64>, first_output_p95_s: Option<f64>, first_visible_p50_s: Option<f64>,
        first_visible_p95_s: Option<f64>, decode_tok_s_p50: Option<f64>, concurrency_reached: Option<u32>,
        engine_running_peak: Option<f64>, engine_waiting_peak: Option<f64>, gpu_used_peak_mib: Option<f64>,
        gpu_free_min_mib: Option<f64>, within_limits: Option<f64> });
    implements!(analysis::LoadFigures: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + JsonSchema + Send + Sync);
    fields!(analysis::Comparison { workload: String, baseline: String, candidate: String, identical: u32,
        compared: u32, decode: analysis::Ratios, e2e: analysis::Ratios, ttft: analysis::Ratios,
        total: analysis::Ratios, flags: Vec<analysis::Flag>, rows: Vec<analysis::Row> });
    implements!(analysis::Comparison: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + JsonSchema + Send + Sync);
    function!(analysis::Comparison::ratios(&analysis::Comparison, analysis::Metric) -> analysis::Ratios);
    fields!(analysis::Ratios { geomean: Option<f64>, median: Option<f64>, min: Option<f64>, max: Option<f64>, n: u32,
        low: Option<f64>, high: Option<f64> });
    implements!(analysis::Ratios: Debug + Copy + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    function!(analysis::Ratios::of(&[f64]) -> analysis::Ratios);
    fields!(analysis::Row { case: String, concurrency: u32, decode_x: Option<f64>, decode_low: Option<f64>,
        decode_high: Option<f64>, e2e_x: Option<f64>, ttft_x: Option<f64>, total_x: Option<f64>,
        identical: Option<bool>, first_diff_char: Option<usize>, first_diff_round: Option<u32>,
        first_diff: Option<[String; 2]>, flags: Vec<analysis::Flag> });
    implements!(analysis::Row: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    function!(analysis::Row::ratio(&analysis::Row, analysis::Metric) -> Option<f64>);
    variants!(analysis::Flag: Buffered, Short, EstimatedTokens, Cached, MaybeCached, TruncatedPrompt, ToolsIgnored,
        Thinking, DifferentWeights, Looped, UnequalWork, NoDrafts, Derived, ClientBehind);
    implements!(analysis::Flag: Debug + Copy + Ord + Hash + Serialize + DeserializeOwned + JsonSchema + Send + Sync);
    let _: [analysis::Flag; 14] = analysis::Flag::ALL;
    function!(analysis::Flag::name(analysis::Flag) -> &'static str);
    function!(analysis::Flag::explain(analysis::Flag) -> &'static str);
    fields!(analysis::Warning { kind: analysis::WarningKind, arm: Option<String>, message: String });
    implements!(analysis::Warning: Debug + Clone + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send + Sync);
    variants!(analysis::WarningKind: Battery, LowPower, Throttled, Swapping, Busy, Drift, ClientBehind, Failures,
        Incomplete, DifferentSetup, SharedLibraries);
    implements!(analysis::WarningKind: Debug + Copy + Eq + Serialize + DeserializeOwned + JsonSchema + Send + Sync);
}

#[rustfmt::skip]
fn cli() {
    implements!(cli::gate::Args: Debug + clap::Args + Send + Sync);
    implements!(cli::gate::Options: Debug + Clone + Default + PartialEq + clap::Args + Send + Sync);
    function!(cli::gate::Options::apply(&cli::gate::Options, &mut analysis::gate::Policy) -> anyhow::Result<()>);
    function!(cli::gate::run(&cli::gate::Args) -> anyhow::Result<cli::Exit>);
    function!(cli::gate::conclude(&store::Run, &analysis::Summary, &cli::gate::Options) -> anyhow::Result<cli::Exit>);
    function!(cli::note(&str));
    implements!(cli::Cli: Debug + clap::Args + clap::Parser + Send + Sync);
    variants!(cli::Exit: Done, Rejected, BadInput, Failed, Inconclusive, Interrupted);
    implements!(cli::Exit: Debug + Copy + Eq + Send + Sync);
    function!(cli::main() -> ExitCode);
    function!(cli::emit(&str, Option<&Path>) -> anyhow::Result<()>);
}

#[rustfmt::skip]
fn hash() {
    function!(hash::of_bytes(&[u8]) -> String);
    function!(hash::of_json(&u8) -> String);
    function!(hash::of_file(&Path) -> std::io::Result<String>);
}

#[rustfmt::skip]
fn host() {
    function!(host::facts() -> store::HostFacts);
    fields!(host::Load { cores: f64, gpu_percent: Option<f64> });
    implements!(host::Load: Debug + Copy + PartialEq + Send + Sync);
    function!(host::Load::measure(Duration, &AtomicBool) -> Option<host::Load>);
    function!(host::Load::is_idle(&host::Load) -> bool);
    function!(host::wait_until_idle(Duration, Duration, &AtomicBool) -> bool);
    implements!(host::Process: Send + Sync);
    function!(host::Process::spawn(&[String], &BTreeMap<String, String>, &Path, fn(&str) -> String)
        -> anyhow::Result<host::Process>);
    function!(host::Process::pid(&host::Process) -> u32);
    function!(host::Process::exited(&host::Process) -> Option<ExitStatus>);
    function!(host::Process::log_tail(&host::Process, usize) -> String);
    function!(host::Process::owns_port(&host::Process, u16) -> Option<bool>);
    function!(host::Process::mapped_files(&host::Process) -> std::collections::BTreeSet<PathBuf>);
    function!(host::Process::stop(&mut host::Process));
    implements!(host::KeepAwake: Send + Sync);
    function!(host::KeepAwake::start() -> host::KeepAwake);
    function!(host::find_program(&Path) -> Option<PathBuf>);
    function!(host::free_port() -> std::io::Result<u16>);
    function!(host::raise_open_file_limit(u32) -> anyhow::Result<()>);
    implements!(host::Sampler: Send + Sync);
    function!(host::Sampler::start() -> host::Sampler);
    function!(host::Sampler::begin(&host::Sampler, Option<u32>));
    function!(host::Sampler::end(&host::Sampler) -> store::HostSample);
    function!(host::memory_mib(u32) -> Option<f64>);
    function!(host::enable_watchdog());
}

#[rustfmt::skip]
fn plan() {
    fields!(plan::Block { round: u32, arms: Vec<usize>, steps: Vec<(usize, plan::Unit)> });
    implements!(plan::Block: Debug + Clone + PartialEq + Send + Sync);
    let _: Vec<plan::Unit> = any::<plan::Schedule>().units;
    let _: bool = any::<plan::Schedule>().case_by_case;
    implements!(plan::Schedule: Debug + Clone + Send + Sync);
    function!(plan::Schedule::new(usize, &[workload::CaseInfo], Option<plan::Shard>, bool) -> plan::Schedule);
    function!(plan::Schedule::round(&plan::Schedule, u32) -> Vec<plan::Block>);
    fields!(plan::Shard { index: u32, count: u32 });
    implements!(plan::Shard: Debug + Copy + Eq + Serialize + DeserializeOwned + JsonSchema + FromStr + Send + Sync);
    function!(plan::Shard::cases(plan::Shard, &[workload::CaseInfo]) -> Vec<&workload::CaseInfo>);
    let _: plan::Unit = any::<Range<usize>>();
    implements!(plan::Origin: Debug + Clone + Default + Send + Sync);
    function!(plan::Origin::read(&Path) -> anyhow::Result<(plan::Plan, plan::Origin)>);
    function!(plan::Origin::blame(&plan::Origin, &str, &str, anyhow::Error) -> anyhow::Error);
    let _: plan::Plan = any::<plan::Resolved>().plan;
    let _: preset::Presets = any::<plan::Resolved>().presets;
    let _: plan::Redactor = any::<plan::Resolved>().redactor;
    let _: Vec<store::WorkloadIdentity> = any::<plan::Resolved>().workloads;
    let _: Vec<workload::Case> = any::<plan::Resolved>().cases;
    implements!(plan::Resolved: Send + Sync);
    function!(plan::Resolved::new(plan::Plan, plan::Origin) -> anyhow::Result<plan::Resolved>);
    function!(plan::Resolved::blame(&plan::Resolved, &plan::Arm, anyhow::Error) -> anyhow::Error);
    function!(plan::Resolved::case_infos(&plan::Resolved) -> Vec<workload::CaseInfo>);
    function!(plan::Resolved::sha256(&plan::Resolved) -> String);
    function!(plan::Resolved::schedule(&plan::Resolved, Option<plan::Shard>) -> anyhow::Result<plan::Schedule>);
    variants!(plan::Target: Url { 0: &str }, Preset { 0: &str }, Command);
    implements!(plan::Target: Debug + Copy + Eq + Send + Sync);
    implements!(plan::Redactor: Debug + Clone + Default + Send + Sync);
    function!(plan::Redactor::new(&plan::Plan) -> plan::Redactor);
    function!(plan::Redactor::text(&plan::Redactor, &str) -> String);
    function!(plan::Redactor::list(&plan::Redactor, &[String]) -> Vec<String>);
    function!(plan::Redactor::json(&plan::Redactor, &mut Value));
    function!(plan::Redactor::plan(&plan::Redactor, &plan::Plan) -> plan::Plan);
    function!(plan::Redactor::without_home(&plan::Redactor, &str) -> String);
    function!(plan::api_key(&str) -> anyhow::Result<String>);
    fields!(plan::Arm { name: String, target: String, model: Option<String>, draft: Option<String>,
        api_key_env: Option<String>, request: Map<String, Value>, bin: Option<String>, args: Vec<String>,
        env: BTreeMap<String, String>, command: Vec<String>, dialect: Option<String>, context: Option<plan::Length>,
        parallel: Option<u32>, generate: Option<Vec<String>>, baseline: Option<String>, labels: plan::Labels });
    implements!(plan::Arm: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema + FromStr
        + Send + Sync);
    function!(plan::Arm::target(&plan::Arm) -> plan::Target);
    function!(plan::Arm::is_attached(&plan::Arm) -> bool);
    fields!(plan::Labels { engine: Option<String>, model: Option<String>, weights: Option<String>,
        drafting: Option<String>, label: Option<String>, set: Option<String>, key: Option<String>, featured: bool });
    implements!(plan::Labels: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send
        + Sync);
    fields!(plan::Length { 0: u64 });
    implements!(plan::Length: Debug + Copy + Eq + Serialize + DeserializeOwned + JsonSchema + FromStr + Send + Sync);
    fields!(plan::Limits { ttft_s: Option<f64>, decode_tok_s: Option<f64> });
    implements!(plan::Limits: Debug + Copy + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send
        + Sync);
    fields!(plan::Plan { name: Option<String>, arms: Vec<plan::Arm>, baseline: Option<String>, workloads: Vec<String>,
        only: Vec<String>, rounds: Option<u32>, warmup: u32, max_tokens: Option<u32>, concurrency: Vec<u32>,
        context: Vec<plan::Length>, rate: Option<f64>, corpus: Option<String>, seed: Option<u64>, timeout: f64,
        start_timeout: Option<f64>, rest: f64, idle: f64, resident: bool, request: Map<String, Value>,
        limits: plan::Limits, gate: Option<analysis::gate::Policy>, preset: Map<String, Value> });
    implements!(plan::Plan: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send
        + Sync);
    function!(plan::Plan::anchor_paths(&mut plan::Plan, &Path));
    function!(plan::Plan::lacks_secrets(&plan::Plan) -> bool);
    function!(plan::Plan::baseline(&plan::Plan) -> &str);
    function!(plan::Plan::rounds(&plan::Plan) -> u32);
}

#[rustfmt::skip]
async fn preset() {
    fields!(preset::Launch { argv: Vec<String>, env: BTreeMap<String, String>, stop: Vec<String>,
        model: Option<String>, files: BTreeMap<String, String>, setup: Vec<Vec<String>> });
    implements!(preset::Launch: Debug + Clone + Default + PartialEq + Send + Sync);
    let _: anyhow::Result<()> = preset::Launch::set_up(any::<&preset::Launch>()).await;
    fields!(preset::LaunchValues { bin: Option<String>, model: Option<String>, draft: Option<String>, port: u16,
        context: u64, parallel: u32, cache_dir: PathBuf, args: Vec<String>, env: BTreeMap<String, String> });
    implements!(preset::LaunchValues: Debug + Clone + Default + Send + Sync);
    variants!(preset::ModelKind: Gguf, AsIs);
    implements!(preset::ModelKind: Debug + Copy + Default + Eq + DeserializeOwned + Send + Sync);
    implements!(preset::Presets: Debug + Clone + Send + Sync);
    function!(preset::Presets::load(&toml::Table) -> anyhow::Result<preset::Presets>);
    function!(preset::Presets::load_from(Option<&Path>, &toml::Table) -> anyhow::Result<preset::Presets>);
    function!(preset::Presets::get(&preset::Presets, &str) -> anyhow::Result<&preset::Preset>);
    let _: Vec<&preset::Preset> = preset::Presets::iter(any::<&preset::Presets>()).collect();
    fields!(preset::ReplyPointers { prefill_ms: Option<String>, prefill_s: Option<String>, decode_ms: Option<String>,
        decode_s: Option<String>, drafted: Option<String>, accepted: Option<String>, steps: Option<String> });
    implements!(preset::ReplyPointers: Debug + Clone + Default + DeserializeOwned + Send + Sync);
    fields!(preset::Probe { route: String, selector: preset::Selector });
    implements!(preset::Probe: Debug + Clone + Ord + DeserializeOwned + Send + Sync);
    variants!(preset::Selector: Body, Json { 0: String }, Header { 0: String }, Metric { 0: String },
        Label { metric: String, label: String });
    implements!(preset::Selector: Debug + Clone + Ord + Send + Sync);
    function!(preset::expand(&[String], &preset::LaunchValues) -> anyhow::Result<Vec<String>>);
    function!(preset::expand_generate(&[String], &preset::LaunchValues, &str, u32) -> anyhow::Result<Vec<String>>);
    let _: &str = preset::GENERIC;
    let _: String = any::<preset::Preset>().name;
    let _: Vec<String> = any::<preset::Preset>().aliases;
    let _: String = any::<preset::Preset>().engine;
    let _: Option<String> = any::<preset::Preset>().tried;
    let _: Option<String> = any::<preset::Preset>().install;
    let _: Vec<String> = any::<preset::Preset>().libraries;
    let _: preset::ModelKind = any::<preset::Preset>().model_kind;
    let _: Option<Vec<String>> = any::<preset::Preset>().generate;
    let _: Vec<String> = any::<preset::Preset>().hosts;
    let _: BTreeMap<preset::Probe, String> = any::<preset::Preset>().detect;
    let _: preset::Health = any::<preset::Preset>().health;
    let _: preset::Models = any::<preset::Preset>().models;
    let _: preset::IdentityProbes = any::<preset::Preset>().identity;
    let _: preset::RequestFields = any::<preset::Preset>().request;
    let _: preset::ReplyPointers = any::<preset::Preset>().reply;
    let _: Vec<preset::Tokenize> = any::<preset::Preset>().tokenize;
    let _: preset::CounterProbes = any::<preset::Preset>().counters;
    let _: preset::GaugeProbes = any::<preset::Preset>().gauges;
    implements!(preset::Preset: Debug + Clone + Default + DeserializeOwned + Send + Sync);
    function!(preset::Preset::launch(&preset::Preset, &preset::LaunchValues) -> anyhow::Result<preset::Launch>);
    function!(preset::Preset::can_start(&preset::Preset) -> bool);
    let _: Vec<&str> = preset::Preset::draft_kinds(any::<&preset::Preset>()).collect();
    function!(preset::Preset::default_bin(&preset::Preset) -> Option<&str>);
    fields!(preset::Health { route: String, flag: Option<String> });
    implements!(preset::Health: Debug + Clone + Default + DeserializeOwned + Send + Sync);
    fields!(preset::Models { default: Option<String>, unlisted: bool });
    implements!(preset::Models: Debug + Clone + Default + DeserializeOwned + Send + Sync);
    fields!(preset::IdentityProbes { version: Option<preset::Probe>, version_in_fingerprint: bool,
        backend: Option<preset::Probe>, weights: Option<preset::Probe>, model_sha256: Option<preset::Probe>,
        quantization: Option<preset::Probe>, drafting: Option<preset::Probe>, context_tokens: Option<preset::Probe>,
        slots: Option<preset::Probe>, reports_drafts: bool });
    implements!(preset::IdentityProbes: Debug + Clone + Default + DeserializeOwned + Send + Sync);
    fields!(preset::RequestFields { cap_field: String, always: Map<String, Value>, no_thinking: Map<String, Value>,
        cache_off: Map<String, Value>, full_length: Map<String, Value> });
    implements!(preset::RequestFields: Debug + Clone + Default + DeserializeOwned + Send + Sync);
    fields!(preset::Tokenize { template: Option<String>, count: preset::Probe });
    implements!(preset::Tokenize: Debug + Clone + DeserializeOwned + Send + Sync);
    fields!(preset::CounterProbes { drafted: Option<preset::Probe>, accepted: Option<preset::Probe>,
        steps: Option<preset::Probe>, epoch: Option<preset::Probe> });
    implements!(preset::CounterProbes: Debug + Clone + Default + DeserializeOwned + Send + Sync);
    fields!(preset::GaugeProbes { running: Option<preset::Probe>, waiting: Option<preset::Probe> });
    implements!(preset::GaugeProbes: Debug + Clone + Default + DeserializeOwned + Send + Sync);
    function!(preset::read_generated(&str) -> Option<(u64, f64)>);
}

#[rustfmt::skip]
fn report() {
    function!(report::badge::svg(&[report::Input]) -> String);
    let _: String = any::<report::chart::Chart>().name;
    let _: String = any::<report::chart::Chart>().title;
    implements!(report::chart::Chart: Debug + Send + Sync);
    function!(report::chart::Chart::svg(&report::chart::Chart) -> String);
    function!(report::chart::all(&[report::Input]) -> anyhow::Result<Vec<report::chart::Chart>>);
    function!(report::chart::svg(&[report::Input], Option<&str>) -> anyhow::Result<String>);
    fields!(report::claims::Claim { source: String, imported: bool, workload: String, baseline: String,
        candidate: String, metric: analysis::Metric, verdict: report::claims::Verdict, sentence: String,
        withheld: Option<report::claims::Withheld>, figures: Option<report::claims::Figures>,
        measured: Option<report::claims::Figures>, left_out: Vec<report::claims::LeftOut>,
        identical: Option<report::claims::Count>, baseline_correct: Option<report::claims::Count>,
        candidate_correct: Option<report::claims::Count>, cut_short: usize, conditions: report::claims::Conditions,
        warnings: Vec<String> });
    implements!(report::claims::Claim: Debug + Clone + Serialize + Send + Sync);
    variants!(report::claims::Verdict: Faster, Slower, Withheld);
    implements!(report::claims::Verdict: Debug + Copy + Eq + Serialize + Send + Sync);
    variants!(report::claims::Withheld: NoRatio, Imported, NoInterval, IncludesOne);
    implements!(report::claims::Withheld: Debug + Copy + Eq + Serialize + Send + Sync);
    fields!(report::claims::Figures { median_x: f64, geomean_x: f64, low: Option<f64>, high: Option<f64>, n: u32,
        best: report::claims::Extreme, worst: report::claims::Extreme });
    implements!(report::claims::Figures: Debug + Clone + Serialize + Send + Sync);
    fields!(report::claims::Extreme { case: String, title: String, x: f64 });
    implements!(report::claims::Extreme: Debug + Clone + Serialize + Send + Sync);
    fields!(report::claims::LeftOut { case: String, reason: &'static str });
    implements!(report::claims::LeftOut: Debug + Clone + Serialize + Send + Sync);
    fields!(report::claims::Count { count: usize, of: usize });
    implements!(report::claims::Count: Debug + Copy + Serialize + Send + Sync);
    fields!(report::claims::Conditions { model: String, machine: String, baseline_version: String,
        candidate_version: String, date: String });
    implements!(report::claims::Conditions: Debug + Clone + Serialize + Send + Sync);
    function!(report::claims::json(&[report::Input]) -> anyhow::Result<String>);
    function!(report::claims::sentences(&[report::Input]) -> String);
    implements!(report::embed::Host: Debug + Send + Sync);
    function!(report::embed::Host::read(&Path) -> anyhow::Result<report::embed::Host>);
    function!(report::embed::Host::text(&report::embed::Host) -> &str);
    function!(report::embed::Host::slots(&report::embed::Host) -> anyhow::Result<Vec<report::embed::Slot>>);
    function!(report::embed::Host::slot(&report::embed::Host, &str) -> anyhow::Result<report::embed::Slot>);
    function!(report::embed::Host::content(&report::embed::Host, &report::embed::Slot) -> String);
    function!(report::embed::Host::render(&report::embed::Host, &[report::Input], report::Format, &report::Options)
        -> anyhow::Result<String>);
    function!(report::embed::Host::replace(report::embed::Host, &report::embed::Slot, &str) -> anyhow::Result<()>);
    let _: String = any::<report::embed::Slot>().name;
    let _: usize = any::<report::embed::Slot>().line;
    implements!(report::embed::Slot: Debug + Clone + Send + Sync);
    variants!(report::gate::Format: Table, Markdown, Junit, Json, Bencher, GithubBigger, GithubSmaller);
    implements!(report::gate::Format: Debug + Copy + Eq + ValueEnum + Send + Sync);
    function!(report::gate::render(report::gate::Format, &analysis::gate::Judgement, &analysis::Summary, bool)
        -> String);
    function!(report::html::page(&[report::Input], bool) -> anyhow::Result<String>);
    let _: &str = report::number::MISSING;
    function!(report::number::fixed(f64, usize) -> String);
    function!(report::number::integer(Option<u64>) -> String);
    function!(report::number::rate(Option<f64>) -> String);
    function!(report::number::seconds(Option<f64>) -> String);
    function!(report::number::ratio(Option<f64>) -> String);
    function!(report::number::interval(Option<f64>, Option<f64>) -> String);
    function!(report::number::percent(Option<f64>) -> String);
    function!(report::number::decimal(Option<f64>) -> String);
    function!(report::number::memory(Option<f64>) -> String);
    function!(report::number::context(u64) -> String);
    function!(report::number::round(f64, i32) -> f64);
    function!(report::output::check_place(&Path, &[PathBuf]) -> anyhow::Result<()>);
    function!(report::output::write(&Path, &[u8]) -> anyhow::Result<()>);
    fields!(report::published::context::Context { schema: u32, rows: Vec<report::published::context::Row>,
        series: Vec<report::published::context::Series>, provenance: Option<Value> });
    implements!(report::published::context::Context: Debug + Clone + Default + PartialEq + Serialize
        + DeserializeOwned + Send + Sync);
    fields!(report::published::context::Row { model: String, isl_target: u64, isl_short: String, isl: Option<u64>,
        candidate: report::published::context::Side, baseline: Option<report::published::context::Side>,
        ratio: Option<f64>, ttft_ratio: Option<f64> });
    implements!(report::published::context::Row: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::context::Side { key: String, decode: Option<f64>, prefill: Option<f64>,
        ttft: Option<f64>, accept: Option<report::published::context::Accept>, arm: String, step_ms: Option<f64> });
    implements!(report::published::context::Side: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::context::Accept { unit: String, mean: Option<f64>, derived: bool });
    implements!(report::published::context::Accept: Debug + Clone + Default + PartialEq + Serialize
        + DeserializeOwned + Send + Sync);
    fields!(report::published::context::Series { key: String, engine: String, model: String, arm: String,
        label: String, featured: bool, points: Vec<report::published::context::Point> });
    implements!(report::published::context::Series: Debug + Clone + Default + PartialEq + Serialize
        + DeserializeOwned + Send + Sync);
    fields!(report::published::context::Point { isl_target: u64, isl_short: String, isl: Option<u64>,
        decode: Option<f64>, prefill: Option<f64>, ttft: Option<f64>, step_ms: Option<f64>, al: Option<f64>,
        accept_pct: Option<f64>, derived: bool });
    implements!(report::published::context::Point: Debug + Clone + Default + PartialEq + Serialize
        + DeserializeOwned + Send + Sync);
    let _: u32 = report::published::load::FEW_REQUESTS;
    fields!(report::published::load::Load { arm: String, workload: Option<String>, plan_path: Option<String>,
        plan_sha256: Option<String>, derivation_sha256: Option<String>, limitations: Vec<String>,
        rows: Vec<report::published::load::Row>, provenance: Option<Value> });
    implements!(report::published::load::Load: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::load::Row { nominal_context: Option<u64>, concurrency: u32, requests: Option<u32>,
        repetitions: Option<u32>, actual_prompt_min: Option<u64>, actual_prompt_max: Option<u64>,
        first_output_p95_s: Option<f64>, first_visible_p95_s: Option<f64>, decode_tokens_s_p50: Option<f64>,
        aggregate_output_tokens_s: Option<f64>, engine_running_peak: Option<f64>, engine_waiting_peak: Option<f64>,
        gpu_used_peak_mib: Option<u64>, gpu_free_min_mib: Option<u64>, sources: Vec<store::Source> });
    implements!(report::published::load::Row: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    function!(report::published::load::Row::due_requests(&report::published::load::Row) -> u32);
    fields!(report::published::matrix::Matrix { rows: Vec<report::published::matrix::Row> });
    implements!(report::published::matrix::Matrix: Debug + Clone + Default + PartialEq + Serialize
        + DeserializeOwned + Send + Sync);
    fields!(report::published::matrix::Row { engine: String, weights: String, drafting: String, task: String,
        context: String, prompt_tokens: Option<u64>, ttft_s: Option<f64>, prefill_tok_s: Option<f64>,
        decode_tok_s: Option<f64> });
    implements!(report::published::matrix::Row: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::single::Single { model_path: String, served_revision: Option<String>,
        image_path: Option<String>, prompt: Option<String>, max_tokens: Option<u64>,
        system: report::published::single::System, model_load_time_seconds: Option<f64>,
        memory_after_load_mb: Option<f64>, num_warmup: Option<u32>, num_runs: Option<u32>, mean_tps: Option<f64>,
        std_tps: Option<f64>, mean_elapsed_seconds: Option<f64>, mean_peak_memory_mb: Option<f64>,
        runs: Vec<report::published::single::Run>, provenance: Option<Value> });
    implements!(report::published::single::Single: Debug + Clone + Default + PartialEq + Serialize
        + DeserializeOwned + Send + Sync);
    fields!(report::published::single::System { platform: Option<String>, processor: Option<String>,
        machine: Option<String>, chip: Option<String>, total_memory_gb: Option<f64>, versions: Map<String, Value> });
    implements!(report::published::single::System: Debug + Clone + Default + PartialEq + Serialize
        + DeserializeOwned + Send + Sync);
    fields!(report::published::single::Run { run: u32, elapsed_seconds: Option<f64>, tokens_generated: Option<u64>,
        tokens_generated_source: Option<String>, tokens_per_second: Option<f64>,
        tokens_per_second_source: Option<String>, peak_memory_mb: Option<f64>, memory_delta_mb: Option<f64>,
        process_peak_rss_mb: Option<f64>, prompt_tokens: Option<u64>, prompt_tokens_per_second: Option<f64>,
        finish_reason: Option<String> });
    implements!(report::published::single::Run: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::tasks::Tasks { claims: Option<report::published::tasks::Claims>, date: Option<String>,
        measured: Option<String>, machine: Option<String>, machine_inline: Option<String>,
        machine_short: Option<String>, versions: BTreeMap<String, Option<String>>, source: Option<String>,
        task_count: Option<u64>, sets: BTreeMap<String, report::published::tasks::Set>, generate: BTreeMap<String,
        BTreeMap<String, report::published::tasks::Generate>>, extras: BTreeMap<String,
        report::published::tasks::Extras>, provenance: Option<Value> });
    implements!(report::published::tasks::Tasks: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::tasks::Claims { headline_model: String, headline_x: Option<serde_json::Number>,
        median_x: Option<f64> });
    implements!(report::published::tasks::Claims: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::tasks::Set { model: String, label: String, config: String, reps: Option<u32>,
        baseline: report::published::tasks::Rounds, tasks: Option<u64>, identical: Option<u64>,
        decode: report::published::tasks::Spread, e2e: report::published::tasks::Spread, best: Option<String>,
        generate_tps: Option<f64>, best_vs_generate_x: Option<f64>, rows: Vec<report::published::tasks::Row> });
    implements!(report::published::tasks::Set: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::tasks::Rounds { key: String, reps: Option<u32> });
    implements!(report::published::tasks::Rounds: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::tasks::Spread { geomean: Option<f64>, median: Option<f64>, min: Option<f64>,
        max: Option<f64>, n: u32 });
    implements!(report::published::tasks::Spread: Debug + Copy + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::tasks::Row { id: String, task: String, baseline: report::published::tasks::Side,
        candidate: report::published::tasks::Side, decode_x: Option<f64>, e2e_x: Option<f64>, identical: Option<bool>,
        first_diff_char: Option<usize> });
    implements!(report::published::tasks::Row: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::tasks::Side { key: String, tps: Option<f64>, ttft_s: Option<f64>, e2e_s: Option<f64>,
        tokens: Option<u64> });
    implements!(report::published::tasks::Side: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    fields!(report::published::tasks::Generate { tokens: Option<u64>, tps: f64 });
    implements!(report::published::tasks::Generate: Debug + Copy + Default + PartialEq + Serialize
        + DeserializeOwned + Send + Sync);
    fields!(report::published::tasks::Extras { agent_prompt_tokens_turn1: Option<u64>, agent_turn1_s: Option<f64>,
        agent_turns2_10_median_s: Option<f64>, agent_after_restart_turn1_s: Option<f64>, concurrent4_tps: Option<f64>,
        concurrent4_reps: Option<u32> });
    implements!(report::published::tasks::Extras: Debug + Copy + Default + PartialEq + Serialize + DeserializeOwned
        + Send + Sync);
    let _: report::published::Context = any::<report::published::context::Context>();
    let _: report::published::Load = any::<report::published::load::Load>();
    let _: report::published::Matrix = any::<report::published::matrix::Matrix>();
    let _: report::published::Single = any::<report::published::single::Single>();
    let _: report::published::Extras = any::<report::published::tasks::Extras>();
    let _: report::published::Tasks = any::<report::published::tasks::Tasks>();
    variants!(report::published::Published: Tasks { 0: report::published::tasks::Tasks },
        Matrix { 0: report::published::matrix::Matrix }, Context { 0: report::published::context::Context },
        Load { 0: report::published::load::Load }, Single { 0: report::published::single::Single });
    implements!(report::published::Published: Debug + Clone + PartialEq + Send + Sync);
    function!(report::published::Published::parse(&str) -> anyhow::Result<report::published::Published>);
    function!(report::published::Published::name(&report::published::Published) -> &'static str);
    function!(report::published::Published::provenance(&report::published::Published) -> Option<&Value>);
    function!(report::published::Published::limitations(&report::published::Published) -> Vec<String>);
    function!(report::published::Published::to_value(&report::published::Published) -> anyhow::Result<Value>);
    function!(report::table::render(&analysis::Summary, bool) -> String);
    fields!(report::Selection { workload: Option<String>, arm: Option<String>, case: Option<String>, own_clock: bool });
    implements!(report::Selection: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + clap::Args
        + Send + Sync);
    function!(report::caveats(&[report::Input], report::Format, &report::Options) -> Vec<String>);
    variants!(report::Format: Table, Json, Csv, Markdown, Html, Svg, Badge, Claims, Sentences, Tasks, Matrix, Context,
        Load, Single);
    implements!(report::Format: Debug + Copy + Eq + Display + ValueEnum + Send + Sync);
    function!(report::Format::of_file(&Path) -> Option<report::Format>);
    function!(report::Format::is_published(report::Format) -> bool);
    fields!(report::Options { private: bool, colour: bool, chart: Option<String>, selection: report::Selection });
    implements!(report::Options: Debug + Clone + Default + PartialEq + Send + Sync);
    function!(report::render(&[report::Input], report::Format, &report::Options) -> anyhow::Result<String>);
    function!(report::shown(&[report::Input], bool) -> Cow<[report::Input]>);
    let _: u64 = report::FILE_LIMIT_MIB;
    variants!(report::Input: Run { run: store::Run, summary: analysis::Summary }, Imported { name: String,
        sha256: String, file: report::published::Published });
    implements!(report::Input: Debug + Clone + Send + Sync);
    function!(report::Input::summary(&report::Input) -> Option<&analysis::Summary>);
    function!(report::Input::import(&Path) -> anyhow::Result<report::Input>);
    function!(report::load(&[PathBuf]) -> anyhow::Result<Vec<report::Input>>);
    function!(report::run_dir(&Path) -> Option<PathBuf>);
}

#[rustfmt::skip]
async fn runner() {
    function!(runner::seed::random() -> u64);
    function!(runner::seed::marker(u64, u32, &workload::CaseInfo, u32, u32) -> String);
    function!(runner::seed::unique_marker() -> String);
    function!(runner::seed::arrivals(u64, u32, &workload::CaseInfo) -> Option<Vec<Duration>>);
    function!(runner::check_launches(&plan::Resolved) -> anyhow::Result<()>);
    implements!(runner::Runner: Send + Sync);
    let _: anyhow::Result<runner::Runner> = runner::Runner::create(any::<plan::Resolved>(), any::<&Path>(),
        any::<Option<plan::Shard>>()).await;
    let _: anyhow::Result<Option<runner::Runner>> = runner::Runner::resume(any::<plan::Resolved>(),
        any::<&Path>()).await;
    let _: anyhow::Result<runner::Finished> = runner::Runner::run(any::<runner::Runner>()).await;
    fields!(runner::Finished { run: store::Run, summary: analysis::Summary, interrupted: bool });
    implements!(runner::Finished: Send + Sync);
}

#[rustfmt::skip]
fn store() {
    fields!(store::Part { dir: PathBuf, manifest: store::Manifest });
    implements!(store::Part: Debug + Clone + Send + Sync);
    fields!(store::Run { manifest: store::Manifest, parts: Vec<store::Part> });
    implements!(store::Run: Debug + Clone + Send + Sync);
    function!(store::Run::open(&Path) -> anyhow::Result<store::Run>);
    function!(store::Run::open_all(&[PathBuf]) -> anyhow::Result<Vec<store::Run>>);
    function!(store::Run::sources(&store::Run) -> anyhow::Result<Vec<store::Source>>);
    function!(store::Run::each_record(&store::Run, fn(store::Record)) -> anyhow::Result<()>);
    function!(store::Run::summarize(&store::Run) -> anyhow::Result<analysis::Summary>);
    fields!(store::Source { path: String, sha256: String });
    implements!(store::Source: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    implements!(store::Writer: Debug + Send + Sync);
    function!(store::Writer::check_free(&Path) -> anyhow::Result<()>);
    function!(store::Writer::create(&Path, &store::Manifest) -> anyhow::Result<store::Writer>);
    function!(store::Writer::reopen(&Path) -> anyhow::Result<store::Writer>);
    function!(store::Writer::dir(&store::Writer) -> &Path);
    function!(store::Writer::log(&store::Writer, &str) -> PathBuf);
    function!(store::Writer::is_sealed(&store::Writer) -> bool);
    function!(store::Writer::unseal(&mut store::Writer, fn(&store::Record) -> bool) -> anyhow::Result<()>);
    function!(store::Writer::append(&mut store::Writer, &store::Record) -> anyhow::Result<()>);
    function!(store::Writer::save(&store::Writer, &store::Manifest) -> anyhow::Result<()>);
    function!(store::Writer::seal(&store::Writer) -> anyhow::Result<(store::Run, analysis::Summary)>);
    function!(store::summary_json(&analysis::Summary) -> String);
    let _: &str = store::MANIFEST;
    let _: &str = store::RECORDS;
    let _: &str = store::SUMMARY;
    let _: &str = store::SUMS;
    let _: &str = store::LOGS;
    let _: u32 = store::FORMAT;
    fields!(store::Manifest { format: u32, bench_version: String, bench_commit: Option<String>, plan: plan::Plan,
        plan_sha256: String, seed: u64, shard: Option<plan::Shard>, rounds: u32, command: Vec<String>,
        host: store::HostFacts, arms: Vec<store::ArmIdentity>, workloads: Vec<store::WorkloadIdentity>,
        cases: Vec<workload::CaseInfo>, padding: BTreeMap<String, BTreeMap<String, usize>>, started: String,
        resumed: Vec<String>, ended: Option<String> });
    implements!(store::Manifest: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::WorkloadIdentity { name: String, sha256: String });
    implements!(store::WorkloadIdentity: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + JsonSchema + Send + Sync);
    fields!(store::HostFacts { chip: Option<String>, model: Option<String>, cores: Option<u32>,
        memory_mib: Option<u64>, os: Option<String>, arch: String, gpus: Vec<String>, on_battery: Option<bool>,
        low_power: Option<bool>, thermal: Option<String> });
    implements!(store::HostFacts: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    fields!(store::ArmIdentity { name: String, started: bool, url: Option<String>, command: Vec<String>,
        binary_sha256: Option<String>, binary_path: Option<String>, libraries: Vec<store::Source>,
        draft: Option<String>, server: store::ServerIdentity, starts: Vec<store::Start>,
        generated: Vec<store::Generated>, errors: Vec<String> });
    implements!(store::ArmIdentity: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    fields!(store::ServerIdentity { preset: String, engine: String, version: Option<String>, backend: Option<String>,
        model: String, weights: Option<String>, model_sha256: Option<String>, quantization: Option<String>,
        drafting: Option<String>, context_tokens: Option<u64>, slots: Option<u32>, reports_drafts: bool });
    implements!(store::ServerIdentity: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned
        + JsonSchema + Send + Sync);
    fields!(store::Start { round: u32, load_s: f64, memory_mib: Option<f64>, idle: Option<bool> });
    implements!(store::Start: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send
        + Sync);
    fields!(store::Generated { case: String, tokens: u64, tok_s: f64 });
    implements!(store::Generated: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    fields!(store::Record { workload: String, case: String, arm: String, round: u32, index: u32, attempt: u32,
        batch_started_ms: i64, due_ns: u64, sent_ns: u64, request: store::Request, reply: store::Reply,
        batch: Option<store::Batch> });
    implements!(store::Record: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::Request { sha256: String, prompt_sha256: String, body: Value, text_bytes: u64, tool_bytes: u64,
        thinking_off: bool, marker_seen: bool });
    implements!(store::Request: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::Reply { outcome: store::Outcome, reads: Vec<store::Read>, finish_ns: Option<u64>, end_ns: u64,
        usage: store::Usage, server: store::ServerFigures });
    implements!(store::Reply: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    function!(store::Reply::is_complete(&store::Reply) -> bool);
    function!(store::Reply::text(&store::Reply) -> String);
    function!(store::Reply::reasoning(&store::Reply) -> String);
    function!(store::Reply::tool_calls(&store::Reply) -> Vec<store::ToolCall>);
    variants!(store::Outcome: Complete { finish_reason: String }, Failed { kind: store::Failure,
        http_status: Option<u16>, message: String }, Skipped { reason: String });
    implements!(store::Outcome: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    variants!(store::Failure: Connect, Http, ContextOverflow, StreamError, Truncated, Timeout, Malformed, Limit);
    implements!(store::Failure: Debug + Copy + Eq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::Read { at_ns: u64, events: u32, text: String, reasoning: String, tool_calls: Vec<store::ToolCall>,
        tokens: Option<u64> });
    implements!(store::Read: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::ToolCall { index: u32, name: String, arguments: String });
    implements!(store::ToolCall: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::Usage { prompt_tokens: Option<u64>, completion_tokens: Option<u64>, cached_tokens: Option<u64>,
        reasoning_tokens: Option<u64> });
    implements!(store::Usage: Debug + Copy + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::ServerFigures { prefill_s: Option<f64>, decode_s: Option<f64>, draft: store::DraftCounts });
    implements!(store::ServerFigures: Debug + Copy + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::DraftCounts { drafted: Option<u64>, accepted: Option<u64>, steps: Option<u64> });
    implements!(store::DraftCounts: Debug + Copy + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::Batch { draft: store::DraftCounts, running_peak: Option<f64>, waiting_peak: Option<f64>,
        client_lag_ns: u64, host: store::HostSample });
    implements!(store::Batch: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(store::HostSample { resident_peak_mib: Option<f64>, footprint_peak_mib: Option<f64>,
        gpu_used_peak_mib: Option<f64>, gpu_free_min_mib: Option<f64>, energy_j: Option<f64>,
        other_cores: Option<f64>, swapped_mib: Option<f64>, on_battery: Option<bool>, low_power: Option<bool>,
        throttled: Option<bool> });
    implements!(store::HostSample: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    function!(store::HostSample::memory_peak_mib(&store::HostSample) -> Option<f64>);
}

#[rustfmt::skip]
fn text() {
    function!(text::read_file(&Path, u64) -> anyhow::Result<String>);
    function!(text::line_at(&str, usize) -> usize);
    function!(text::printable(&str) -> String);
    function!(text::printable_lines(&str) -> String);
    function!(text::note(&str));
    function!(text::shorten(&str, usize) -> String);
    function!(text::count(usize, &str) -> String);
    function!(text::suggest(&str, Vec<String>) -> String);
    function!(text::parse_toml(&str, &str) -> anyhow::Result<u8>);
    function!(text::with_suggestion(&str) -> String);
}

#[rustfmt::skip]
fn verify() {
    function!(verify::audit(&Path) -> anyhow::Result<verify::Findings>);
    function!(verify::first_difference(&str, &str, usize) -> Option<String>);
    function!(verify::report(&Path, &[report::Input]) -> anyhow::Result<verify::Findings>);
    function!(verify::run(&Path) -> anyhow::Result<verify::Findings>);
    fields!(verify::Findings { subject: String, mismatches: Vec<String>, confirmed: String, remarks: Vec<(String,
        Vec<String>)> });
    implements!(verify::Findings: Debug + Default + Display + Send + Sync);
    function!(verify::Findings::hold(&verify::Findings) -> bool);
}

#[rustfmt::skip]
async fn wire() {
    let _: usize = wire::sse::EVENT_LIMIT_MIB;
    fields!(wire::sse::Event { is_error: bool, data: &[u8] });
    implements!(wire::sse::Event: Debug + Eq + Send + Sync);
    let _ = wire::sse::TooLong;
    implements!(wire::sse::TooLong: Debug + Eq + Send + Sync);
    implements!(wire::sse::Decoder: Debug + Default + Send + Sync);
    function!(wire::sse::Decoder::push(&mut wire::sse::Decoder, &[u8], fn(wire::sse::Event)) -> Result<(),
        wire::sse::TooLong>);
    fields!(wire::BodyOptions { max_tokens: u32, cache_off: bool, full_length: bool, extra: &Map<String, Value> });
    implements!(wire::BodyOptions: Debug + Copy + Send + Sync);
    implements!(wire::Client: Debug + Clone + Send + Sync);
    let _: anyhow::Result<wire::Client> = wire::Client::connect(any::<wire::Endpoint>(), any::<&preset::Presets>(),
        any::<Option<&str>>(), any::<Option<&str>>(), any::<Duration>()).await;
    function!(wire::Client::identity(&wire::Client) -> &store::ServerIdentity);
    function!(wire::Client::preset(&wire::Client) -> &preset::Preset);
    function!(wire::Client::endpoint(&wire::Client) -> &wire::Endpoint);
    let _: () = wire::Client::refresh_identity(any::<&mut wire::Client>()).await;
    function!(wire::Client::body(&wire::Client, &workload::Prompt, &wire::BodyOptions) -> Value);
    function!(wire::Client::asks_no_thinking(&wire::Client, &Value) -> bool);
    function!(wire::Client::cache_is_off(&wire::Client, &Value) -> bool);
    let _: (Instant, store::Reply) = wire::Client::complete(any::<&wire::Client>(), any::<Vec<u8>>()).await;
    let _: Option<u64> = wire::Client::count_tokens(any::<&wire::Client>(), any::<&workload::Prompt>()).await;
    let _: Option<wire::Counters> = wire::Client::draft_counters(any::<&wire::Client>()).await;
    let _: Option<(Option<f64>, Option<f64>)> = wire::Client::gauges(any::<&wire::Client>()).await;
    implements!(wire::Counters: Debug + Copy + Default + PartialEq + Send + Sync);
    function!(wire::Counters::since(&wire::Counters, &wire::Counters) -> store::DraftCounts);
    let _: bool = wire::is_ready(any::<&wire::Endpoint>(), any::<&preset::Preset>()).await;
    implements!(wire::Endpoint: Debug + Clone + Send + Sync);
    function!(wire::Endpoint::looks_like(&str) -> bool);
    function!(wire::Endpoint::parse(&str, Option<String>) -> anyhow::Result<wire::Endpoint>);
    function!(wire::Endpoint::display_url(&wire::Endpoint) -> String);
    function!(wire::Endpoint::origin(&wire::Endpoint) -> String);
    function!(wire::Endpoint::is_loopback(&wire::Endpoint) -> bool);
    function!(wire::Endpoint::scrub(&wire::Endpoint, &str) -> String);
    implements!(wire::ReplyReader: Default + Send + Sync);
    function!(wire::ReplyReader::new(Option<u64>) -> wire::ReplyReader);
    function!(wire::ReplyReader::push(&mut wire::ReplyReader, u64, &[u8]));
    function!(wire::ReplyReader::is_over(&wire::ReplyReader) -> bool);
    function!(wire::ReplyReader::finish(wire::ReplyReader, u64, Option<store::Outcome>, &preset::ReplyPointers)
        -> store::Reply);
}

#[rustfmt::skip]
async fn workload() {
    let _: anyhow::Result<usize> = workload::sizing::by_counting(any::<&workload::Case>(), any::<u64>(),
        any::<&str>(), async |_: &workload::Prompt| Ok(0)).await;
    implements!(workload::sizing::Calibration: Debug + Clone + Send + Sync);
    let _: anyhow::Result<workload::sizing::Calibration> =
        workload::sizing::Calibration::measure(any::<&workload::Case>(), any::<u64>(),
        async |_: &workload::Prompt| Ok(0)).await;
    function!(workload::sizing::Calibration::bytes_for(&workload::sizing::Calibration, &workload::Case)
        -> anyhow::Result<usize>);
    variants!(workload::Cache: Cold, Fill, Warm);
    implements!(workload::Cache: Debug + Copy + Default + Eq + Serialize + DeserializeOwned + JsonSchema + Send + Sync);
    let _: workload::CaseInfo = any::<workload::Case>().info;
    implements!(workload::Case: Debug + Clone + Send + Sync);
    function!(workload::Case::prompt(&workload::Case, &str, workload::Padding) -> workload::Prompt);
    function!(workload::Case::needs_sizing(&workload::Case) -> bool);
    function!(workload::Case::sizing_case(&workload::Case) -> &workload::Case);
    function!(workload::Case::sizing_key(&workload::Case) -> String);
    function!(workload::Case::estimated_prompt_tokens(&workload::Case) -> u64);
    function!(workload::Case::reply_room(&workload::Case) -> u64);
    function!(workload::Case::request(&workload::Case) -> &Map<String, Value>);
    fields!(workload::CaseInfo { workload: String, id: String, task: String, title: String, context: Option<u64>,
        concurrency: u32, requests: u32, rate: Option<f64>, max_tokens: u32, full_length: bool,
        expect: Option<workload::Expect>, cache: workload::Cache, conversation: Option<String>, restart: bool,
        generate: bool, images: Vec<String> });
    implements!(workload::CaseInfo: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync);
    fields!(workload::Prompt { messages: Vec<Value>, tools: Vec<Value> });
    implements!(workload::Prompt: Debug + Clone + Default + PartialEq + Serialize + Send + Sync);
    function!(workload::Prompt::text_bytes(&workload::Prompt) -> u64);
    function!(workload::Prompt::tool_bytes(&workload::Prompt) -> u64);
    fields!(workload::Expect { json: bool, equals: Option<String>, contains: Vec<String>, mentions: Vec<String>,
        lacks: Vec<String>, fields: Map<String, Value>, calls: Option<String>, arguments: Map<String, Value> });
    implements!(workload::Expect: Debug + Clone + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
        + Send + Sync);
    function!(workload::Expect::holds(&workload::Expect, &str, &[store::ToolCall]) -> bool);
    function!(workload::format_length(u64) -> String);
    function!(workload::parse_length(&str) -> anyhow::Result<u64>);
    fields!(workload::Padding { seed: u64, bytes: usize });
    implements!(workload::Padding: Debug + Copy + Default + Eq + Send + Sync);
    implements!(workload::WorkloadFile: Debug + Default + DeserializeOwned + JsonSchema + Send + Sync);
    let _: [&str; 8] = workload::BUILTINS;
    fields!(workload::Workload { name: String, sha256: String, cases: Vec<workload::Case>, warnings: Vec<String> });
    implements!(workload::Workload: Debug + Clone + Send + Sync);
    fields!(workload::Overrides { contexts: Vec<u64>, concurrency: Vec<u32>, rate: Option<f64>,
        max_tokens: Option<u32>, corpus: Option<PathBuf> });
    implements!(workload::Overrides: Debug + Clone + Default + Send + Sync);
    function!(workload::load(&str, &workload::Overrides) -> anyhow::Result<workload::Workload>);
    function!(workload::builtins() -> Vec<(String, String)>);
    function!(workload::warmups() -> [workload::Case; 2]);
}
