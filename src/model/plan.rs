//! A plan as its TOML file and the manifest hold it.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::{Budget, Marker, Policy, Route, parse_length};

/// What `bench run` measures. Flags override these keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// Names the run, and its directory.
    pub name: Option<String>,
    #[serde(rename = "arm", alias = "arms")]
    pub arms: Vec<Arm>,
    /// The arm that the others are compared with; by default the first.
    pub baseline: Option<String>,
    /// Built-in names, or files.
    #[serde(alias = "workload", deserialize_with = "one_or_many")]
    pub workloads: Vec<String>,
    /// Run these cases or tasks alone.
    #[serde(deserialize_with = "one_or_many")]
    pub only: Vec<String>,
    /// Leave these cases out, each as `workload/case`, with the turns that follow them. A budget fills this in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skip: Vec<String>,
    /// Choose the rounds and the cases that fit this time, such as `10m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// Passes of every arm over every case: 4, or 6 to start with under a gate.
    pub rounds: Option<u32>,
    /// Warm-ups, each a short and a long prompt, for every arm in every round.
    pub warmup: u32,
    /// Lowers every case's token cap to this.
    pub max_tokens: Option<u32>,
    /// Replaces the workloads' own.
    #[serde(deserialize_with = "one_or_many")]
    pub concurrency: Vec<u32>,
    /// Replaces the workloads' own lengths.
    #[serde(deserialize_with = "one_or_many")]
    pub context: Vec<Length>,
    /// Open-loop arrivals a second.
    pub rate: Option<f64>,
    /// A text file to pad prompts with.
    pub corpus: Option<String>,
    /// Fixes the markers, the padding and the arrivals. Random by default.
    pub seed: Option<u64>,
    /// Seconds of silence after which a request fails.
    pub timeout: f64,
    /// Seconds that a started server may take to answer; by default `timeout`, kept between 15 and 1,800.
    pub start_timeout: Option<f64>,
    /// Seconds to rest before each server start.
    pub rest: f64,
    /// Seconds for which the machine must then be idle.
    pub idle: f64,
    /// Keep all started servers running together, and alternate case by case.
    pub resident: bool,
    /// Extra body fields for every arm.
    pub request: Map<String, Value>,
    pub limits: Limits,
    /// With this table the run is gated, as by `--gate`.
    pub gate: Option<Policy>,
    /// Presets to add or override, by name.
    pub preset: Map<String, Value>,
    /// What judges the arms' text: a model, `baseline` or `none`. By default the best that the baseline allows.
    pub reference: Option<String>,
    /// How prompts are kept out of the servers' caches.
    pub marker: Option<Marker>,
    /// Whether a model that can reason is asked to. By default it is off wherever the server's preset knows how.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking: Option<Thinking>,
    /// Send a workload's different prompts together, and give one result for each level of load.
    pub mix: bool,
    /// Take this many prompts of each workload file, at random.
    pub sample: Option<u32>,
    /// Keep the first this many turns of each conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns: Option<u32>,
    /// The column or key of a workload file that holds the prompt.
    pub prompt_column: Option<String>,
    /// The prompt of each row of a workload file, made of its columns: `{context}\n\n{question}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_template: Option<String>,
    /// Open-loop arrivals a second, in place of `rate`. Each value is a case of its own.
    pub rates: Vec<f64>,
    /// A file of arrival times and lengths to replay.
    pub trace: Option<String>,
    /// A shell command that builds an arm's `rev`, run in its checkout.
    pub build: Option<String>,
    /// The git repository that holds each `rev`. By default the current one.
    pub repo: Option<String>,
    /// Start every server anew in each round. If false, they keep running when they clearly fit in memory together.
    /// By default it is false under a gate, and true otherwise.
    pub restart: Option<bool>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            name: None,
            arms: Vec::new(),
            baseline: None,
            workloads: Vec::new(),
            only: Vec::new(),
            skip: Vec::new(),
            budget: None,
            rounds: None,
            warmup: 1,
            max_tokens: None,
            concurrency: Vec::new(),
            context: Vec::new(),
            rate: None,
            corpus: None,
            seed: None,
            // A prefill of two hours has been published.
            timeout: 3.0 * 3600.0,
            start_timeout: None,
            rest: 0.5,
            idle: 0.5,
            resident: false,
            request: Map::new(),
            limits: Limits::default(),
            gate: None,
            preset: Map::new(),
            reference: None,
            marker: None,
            thinking: None,
            mix: false,
            sample: None,
            turns: None,
            prompt_column: None,
            prompt_template: None,
            rates: Vec::new(),
            trace: None,
            build: None,
            repo: None,
            restart: None,
        }
    }
}

impl Plan {
    /// The arm that the others are compared with.
    pub fn baseline(&self) -> &str {
        self.baseline.as_deref().or(self.arms.first().map(|arm| arm.name.as_str())).unwrap_or_default()
    }

    /// The lengths that replace the workloads' own, in tokens.
    pub fn lengths(&self) -> Vec<u64> {
        self.context.iter().map(|length| length.0).collect()
    }

    /// The rounds to start with.
    pub fn rounds(&self) -> u32 {
        self.rounds.or(self.gate.as_ref().map(Policy::first_rounds)).unwrap_or(4)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    On,
    Off,
}

/// One configuration under test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Arm {
    pub name: String,
    /// A URL to attach to, a preset to start, or `command`.
    #[serde(alias = "url", alias = "preset")]
    pub target: String,
    /// A started arm's weights, or the name by which an attached server knows them.
    pub model: Option<String>,
    /// `none`, `lookup`, `mtp`, `auto` or a drafter's file. For an attached arm, what its server was started with.
    pub draft: Option<String>,
    /// The environment variable that holds the API key.
    pub api_key_env: Option<String>,
    /// Extra body fields.
    pub request: Map<String, Value>,
    /// The program to start, in place of the preset's.
    pub bin: Option<String>,
    /// Added to the launch command.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// A whole launch command, with `{port}` and, if wanted, `{model}`, `{context}`, `{parallel}` and `{cache_dir}`.
    pub command: Vec<String>,
    /// The preset whose dialect an attached or `command` arm speaks; by default it is detected.
    pub dialect: Option<String>,
    /// Tokens that one request may hold; by default a started server gets room for the largest case.
    pub context: Option<Length>,
    /// A started server's parallel slots; by default the highest concurrency.
    pub parallel: Option<u32>,
    /// A command that generates with no server, with `{model}`, `{prompt}` and `{max_tokens}`. Empty switches it off.
    pub generate: Option<Vec<String>>,
    /// The arm to compare this one with, in place of the plan's baseline. Its own name makes it a baseline.
    pub baseline: Option<String>,
    pub labels: Labels,
    /// Where prompts are sent. By default to the route that the arm's URL ends in, or else to `chat`. A recording goes
    /// to its own route if every arm has that.
    pub route: Option<Route>,
    /// Sent with every request. `${NAME}` in a value stands for an environment variable, which is never stored.
    pub headers: BTreeMap<String, String>,
    /// A PEM file with the server's own certificate, or that of an authority to trust for it.
    pub certificate: Option<String>,
    /// Ask for `model` although the server does not list it, and nothing shows that it serves it.
    pub unlisted: bool,
    /// A commit to build. `{checkout}` in `bin`, `command`, `args`, `env`, `model` or `draft` stands for its folder.
    pub rev: Option<String>,
    /// A version of a Python engine, which is installed with `uv` into an environment of bench's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// The engine's version in reports, beside what the server says. It may also be written as `labels.version`.
    pub version: Option<String>,
}

impl Arm {
    /// Stands for the folder of an arm's commit or release.
    pub const CHECKOUT: &str = "{checkout}";

    pub fn names_checkout(&self) -> bool {
        let words = self.command.iter().chain(&self.args).chain(&self.bin).chain(&self.model).chain(&self.draft);
        words.chain(self.env.values()).any(|text| text.contains(Self::CHECKOUT))
    }
}

/// How reports describe an arm. Each has a default, taken from the server.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Labels {
    pub engine: Option<String>,
    /// A short key for the model. Arms that share it get the same padding.
    pub model: Option<String>,
    /// The weights' format: `Q4_K_M (GGUF)`.
    pub weights: Option<String>,
    pub drafting: Option<String>,
    /// The model's full name: `Qwen3.5-9B 4-bit`.
    pub label: Option<String>,
    /// This arm's key under `sets` in the `tasks` format.
    pub set: Option<String>,
    /// This arm's name inside keys of the published formats (`mlx` in `mlx_tps`), if not its own.
    pub key: Option<String>,
    /// Show this arm first, and make its model the headline.
    pub featured: bool,
}

/// What a request must meet to count as good.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The longest time to the first token, from when the request was due.
    pub ttft_s: Option<f64>,
    /// The lowest decode rate.
    pub decode_tok_s: Option<f64>,
}

/// A number of tokens: `8192`, or `"8K"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Length(#[schemars(with = "LengthText")] pub u64);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of tokens, such as 8192 or \"8K\"")]
enum LengthText {
    Number(u64),
    Text(String),
}

impl FromStr for Length {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        parse_length(text).map(Self)
    }
}

impl<'de> Deserialize<'de> for Length {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match LengthText::deserialize(deserializer)? {
            LengthText::Number(tokens) => tokens.to_string().parse(),
            LengthText::Text(text) => text.parse(),
        }
        .map_err(D::Error::custom)
    }
}

fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let list = match Value::deserialize(deserializer)? {
        Value::Array(list) => list,
        one => vec![one],
    };
    list.into_iter().map(|item| T::deserialize(item).map_err(D::Error::custom)).collect()
}
