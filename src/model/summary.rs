//! `summary.json`: every figure of a run. Missing is null, never 0.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ArmIdentity, ByMetric, CacheMiss, Fidelity, Flag, HostFacts, Kind, Loss, Metric, Parting, RaceFacts, Setup, Source,
    Warning, WorkloadIdentity,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub schema: u32,
    pub plan_sha256: String,
    /// Names the version of the metric definitions and the options that shaped this summary.
    pub derivation_sha256: String,
    pub sources: Vec<Source>,
    pub run: RunFacts,
    /// By workload.
    pub kinds: BTreeMap<String, Kind>,
    /// By workload: how many cases it has, run or not.
    pub cases_offered: BTreeMap<String, usize>,
    /// The cases that a budget left out, each as `workload/case`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub beyond_budget: Vec<String>,
    /// The plan's cap on replies, where it overrides the workloads' own.
    pub max_tokens: Option<u32>,
    pub requests: RequestsSent,
    /// By the arm's name: how it ran, as far as its engine and the plan say.
    pub setups: BTreeMap<String, Setup>,
    /// By the arm's name: its `labels.version`.
    pub versions: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<RaceFacts>,
    pub arms: Vec<ArmSummary>,
    /// One for every arm on every case, in the plan's order, even where nothing was measured.
    pub cells: Vec<Cell>,
    /// One for every workload and candidate arm.
    pub comparisons: Vec<Comparison>,
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunFacts {
    pub name: Option<String>,
    pub bench_version: String,
    pub bench_commit: Option<String>,
    pub started: String,
    pub ended: Option<String>,
    pub seed: u64,
    pub rounds: u32,
    pub host: HostFacts,
    pub workloads: Vec<WorkloadIdentity>,
}

/// How the measured requests asked for their text, counted from their records.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestsSent {
    pub count: u64,
    /// With a temperature of 0, or a `top_k` of 1.
    pub greedy: u64,
    /// The distinct temperatures of the others: the lowest eight, in order.
    pub temperatures: Vec<f64>,
    /// Not greedy, and with no temperature, so the server chose one.
    pub default_sampling: u64,
    pub thinking_off: u64,
    pub thinking_on: u64,
}

/// An arm, with every label filled in from the plan or the server.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ArmSummary {
    pub name: String,
    pub key: String,
    pub engine: String,
    pub model: String,
    pub label: String,
    pub weights: Option<String>,
    /// Null when the arm is not known to draft.
    pub drafting: Option<String>,
    pub set: Option<String>,
    pub featured: bool,
    /// Medians over its starts.
    pub load_s: Option<f64>,
    pub memory_after_load_mib: Option<f64>,
    /// What its weights lose, where they could be loaded and the arms' weights differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<Loss>,
    pub identity: ArmIdentity,
}

/// One arm on one case, folded over rounds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cell {
    pub workload: String,
    pub case: String,
    pub task: String,
    pub title: String,
    pub arm: String,
    pub context: Option<u64>,
    pub concurrency: u32,
    pub rate: Option<f64>,
    /// Failed ones too.
    pub requests: u32,
    pub failed: u32,
    /// The distinct messages of the failed requests.
    pub errors: Vec<String>,
    /// Why the arm did not run this case.
    pub skipped: Option<String>,
    /// The arm served this turn, which is skipped only because another arm had no room for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spared: bool,
    /// Times and rates are geometric means over rounds, and token counts medians; acceptance is from summed counts, and peaks are maxima.
    #[serde(flatten)]
    pub figures: Figures,
    /// The answer passed its check in every complete reply. Null with no check or no such reply, and if
    /// none was wrong but the token cap cut one.
    pub correct: Option<bool>,
    /// Over the complete requests of all rounds; percentiles by nearest rank.
    pub load: LoadFigures,
    pub flags: Vec<Flag>,
    pub rounds: Vec<RoundFigures>,
    /// The token cap cut a checked answer before it was right, so that answer is not judged.
    pub cut_short: bool,
    /// These three are for a turn of a replayed conversation, and not for a side request: the conversation's name, the
    /// turn's number, and how many of its turns fit every arm's context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns: Option<u32>,
    /// Where the client or the template made the cache miss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parted: Option<Parting>,
    /// As [`ArmIdentity::is_stored`].
    #[serde(skip)]
    pub is_stored: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    pub prompt_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub ttft_s: Option<f64>,
    pub first_visible_s: Option<f64>,
    pub e2e_s: Option<f64>,
    pub prefill_tok_s: Option<f64>,
    pub decode_tok_s: Option<f64>,
    pub engine_decode_tok_s: Option<f64>,
    pub engine_prefill_s: Option<f64>,
    /// All output tokens over the batch's wall time, prefill included.
    pub total_tok_s: Option<f64>,
    pub drafted_tokens: Option<u64>,
    pub accepted_tokens: Option<u64>,
    pub acceptance_rate: Option<f64>,
    pub acceptance_length: Option<f64>,
    pub step_ms: Option<f64>,
    pub peak_memory_mib: Option<f64>,
    pub peak_resident_mib: Option<f64>,
    pub energy_j_per_token: Option<f64>,
    /// The time between two tokens of a reply. Null unless the server sends a token a chunk.
    pub token_gap_p50_s: Option<f64>,
    pub token_gap_p95_s: Option<f64>,
    /// The time to the end of a round's slow requests, from when each was due.
    pub e2e_p95_s: Option<f64>,
    /// On the last turn of a conversation: the sum of all its turns' `e2e_s` and `charged_s`.
    pub conversation_s: Option<f64>,
    /// The time that the reply would have taken more, had it been as long as the longest arm's. Negative for a loop.
    pub charged_s: Option<f64>,
    /// The part of a turn's `e2e_s` that went into writing.
    pub writing_s: Option<f64>,
    /// The tokens with which a turn's request begins as the one that it continues did.
    pub reusable_tokens: Option<u64>,
    /// The tokens that the server read although it had read them before, and the time that this took. Null where
    /// neither its count nor the clock shows it.
    pub reread_tokens: Option<u64>,
    pub lost_s: Option<f64>,
    /// Null without a miss, and for one whose cause is not known.
    pub cache_miss: Option<CacheMiss>,
}

/// One arm's batch in one round: medians over its complete requests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoundFigures {
    pub round: u32,
    pub requests: u32,
    pub failed: u32,
    #[serde(flatten)]
    pub figures: Figures,
    pub correct: Option<bool>,
    /// Of the batch's first request.
    pub finish_reason: Option<String>,
    pub flags: Vec<Flag>,
    /// The metrics whose ratios leave this round out, because of a flag or because another arm lacks it.
    pub unpaired: Vec<Metric>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadFigures {
    pub prompt_tokens_min: Option<u64>,
    pub prompt_tokens_max: Option<u64>,
    /// These four count from when a request was due.
    pub first_output_p50_s: Option<f64>,
    pub first_output_p95_s: Option<f64>,
    pub first_visible_p50_s: Option<f64>,
    pub first_visible_p95_s: Option<f64>,
    pub decode_tok_s_p50: Option<f64>,
    /// The most requests that were in flight at once.
    pub concurrency_reached: Option<u32>,
    pub engine_running_peak: Option<f64>,
    pub engine_waiting_peak: Option<f64>,
    pub gpu_used_peak_mib: Option<f64>,
    pub gpu_free_min_mib: Option<f64>,
    /// The share of all requests, failed ones too, that met the plan's limits.
    pub within_limits: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub workload: String,
    pub baseline: String,
    pub candidate: String,
    /// Rows whose outputs are identical, of the `compared` rows that have an output on both sides.
    pub identical: u32,
    pub compared: u32,
    #[serde(flatten)]
    pub ratios: ByMetric<Ratios>,
    pub flags: Vec<Flag>,
    pub rows: Vec<Row>,
    /// Null only for a published file, which holds no text.
    pub fidelity: Option<Fidelity>,
}

/// Ratios across cases; above 1 when the candidate is better.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ratios {
    pub geomean: Option<f64>,
    pub median: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub n: u32,
    /// The geomean's 95% interval; null with one round.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// Of the geomean's logarithm. Student's t with these degrees of freedom gives the interval.
    pub standard_error: Option<f64>,
    pub degrees_of_freedom: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Row {
    pub case: String,
    pub concurrency: u32,
    /// Null where the case does not count.
    #[serde(flatten)]
    pub ratios: ByMetric<Option<f64>>,
    /// The 95% interval of `decode_x`.
    pub decode_low: Option<f64>,
    pub decode_high: Option<f64>,
    pub identical: Option<bool>,
    /// In the first round that differs, counting characters from 0.
    pub first_diff_char: Option<usize>,
    pub first_diff_round: Option<u32>,
    /// The text around that place: the baseline's, then the candidate's.
    pub first_diff: Option<[String; 2]>,
    /// Both cells' flags, and those of the pair.
    pub flags: Vec<Flag>,
}
