//! Engines as data: how each is started, recognised, asked and read. docs/presets.md describes the files.

mod launch;
mod load;
mod part;
mod pointers;
mod probe;
mod reading;
mod switches;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

pub use launch::{Launch, LaunchValues, ModelKind};
pub use load::Presets;
pub(crate) use part::{Need, Occasion, Procedure};
pub use pointers::ReplyPointers;
pub use probe::{Probe, Selector};
pub(crate) use reading::{Evidence, Origin, Pattern, SetupReadings};
pub(crate) use switches::fake_acceptance;
pub use template::{expand, expand_generate};

use crate::host;
use crate::model::Route;

/// The dialect of a server that no preset recognises, and what every other preset extends.
pub const GENERIC: &str = "generic";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    #[serde(skip)]
    pub name: String,
    pub aliases: Vec<String>,
    extends: Option<String>,
    /// The engine's name for people.
    pub engine: String,
    /// The real server that this preset has run against. Without it, the preset follows documentation alone.
    pub tried: Option<String>,
    /// How to get the engine.
    pub install: Option<String>,
    /// What `release=` installs: the engine's Python package, and then whatever else it needs.
    pub packages: Vec<String>,

    bin: Option<String>,
    /// How the file names begin of the shared libraries that hold the engine's own code.
    pub libraries: Vec<String>,
    pub model_kind: ModelKind,
    /// What `bench race` may give it as `model`.
    pub(crate) loads: Vec<Weights>,
    /// For an engine that loads only from a library of its own: how to list that.
    pub(crate) library: Option<Library>,
    launch: part::Part,
    /// Parts of the launch that give way to the user's own settings.
    option: BTreeMap<String, part::Part>,
    /// Parts of the launch by the arm's `draft`: `lookup`, `dflash:FILE`, `FILE`.
    draft: BTreeMap<String, part::Part>,
    draft_help: Option<String>,
    /// A command that generates with no server. See [`expand_generate`].
    pub generate: Option<Vec<String>>,

    /// Hosts that speak this dialect.
    pub hosts: Vec<String>,
    /// A server is this engine if every probe reads text that starts with its value.
    pub detect: BTreeMap<Probe, String>,
    pub health: Health,
    pub models: Models,
    pub identity: IdentityProbes,
    /// What it serves beside OpenAI's two completion routes.
    pub(crate) routes: BTreeMap<Route, RouteSupport>,
    pub request: RequestFields,
    pub reply: ReplyPointers,
    pub tokenize: Vec<Tokenize>,
    pub counters: CounterProbes,
    pub gauges: GaugeProbes,

    pub(crate) startup: Startup,
    pub(crate) setup: SetupReadings,
    pub(crate) quirks: Quirks,
}

/// A form in which an engine takes a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Weights {
    /// The path of a GGUF file.
    Gguf,
    /// A folder of safetensors.
    Folder,
    /// A Hugging Face repository of safetensors.
    Repository,
}

/// The engine's program, with `args`, prints a JSON list of models. Each has its name and its path under these keys.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "engine"), expect(dead_code, reason = "only a race reads it"))]
pub(crate) struct Library {
    pub args: Vec<String>,
    pub name: String,
    pub path: String,
}

/// What can go wrong while a server starts.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Startup {
    /// The engine has only one server, and it is in use.
    pub busy: Option<Busy>,
    /// Lines of the log that mean that the model will never load, although the process stays up.
    pub failure: Vec<Pattern>,
    /// Reads the name of the model that was loaded, for an engine that would settle for a similar one.
    pub loaded_model: Option<Probe>,
    /// What to try if the model does not load.
    pub help: String,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Busy {
    /// For the engine's program.
    pub args: Vec<String>,
    pub prints: Pattern,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Quirks {
    /// The last `setup` command loads the model, so it gets the arguments of the options, the draft and the arm.
    pub args_go_to_setup: bool,
    /// The least cap for requests that are not measured.
    pub smallest_cap: u32,
    /// Only models whose names match accept the fields of `no_thinking`.
    pub no_thinking_models: Option<Pattern>,
    /// Its draft counts leave out some kinds of draft.
    pub partial_draft_counts: bool,
    /// Its decode time is that of all N tokens, where the time from the first to the last is that of N - 1.
    pub decode_time_counts_first_token: bool,
    /// Fields of a reply, besides `model`, that must stay the same throughout a run.
    pub constant_fields: Vec<String>,
    /// The same for headers, in which a proxy names the model that answered.
    pub constant_headers: Vec<String>,
    /// Its drafts draw on no earlier request, so that need not be tried.
    pub drafts_within_a_request: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Health {
    /// Gives a server error until the server is up.
    pub route: String,
    /// A JSON pointer into that answer, which must hold `true`.
    pub flag: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Models {
    /// The name that stands for the model on the server's command line.
    pub default: Option<String>,
    /// The server loads models that it does not list, and refuses a wrong name itself.
    pub unlisted: bool,
    /// Finds something while the model is in memory, or else finds `loaded_is`.
    pub loaded: Option<Probe>,
    pub loaded_is: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IdentityProbes {
    pub version: Option<Probe>,
    /// The version opens each reply's `system_fingerprint`, up to the first hyphen.
    pub version_in_fingerprint: bool,
    pub backend: Option<Probe>,
    pub weights: Option<Probe>,
    pub model_sha256: Option<Probe>,
    pub quantization: Option<Probe>,
    pub drafting: Option<Probe>,
    pub context_tokens: Option<Probe>,
    pub slots: Option<Probe>,
    pub reports_drafts: bool,
    /// The size of the loaded model, and of the part of it that is on a GPU.
    pub model_bytes: Option<Probe>,
    pub gpu_bytes: Option<Probe>,
    /// Where it lists its settings.
    pub settings: Vec<Probe>,
}

/// Fields of the request body, by when they are sent.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequestFields {
    /// The name of the field that caps the reply.
    pub cap_field: String,
    pub always: Map<String, Value>,
    pub no_thinking: Map<String, Value>,
    pub cache_off: Map<String, Value>,
    pub full_length: Map<String, Value>,
    /// For a request with a temperature above 0: what switches the engine's own default filters off.
    pub sampling: Map<String, Value>,
    /// What makes the server go on from a closing assistant message, if it does not by itself.
    pub continuation: Map<String, Value>,
}

impl RequestFields {
    /// For a route on which a server may ignore its own fields. bench must not count on a cache being off there.
    pub(crate) fn standard(&self, route: Route) -> Self {
        let is_defined =
            |field: &str| ["temperature", "top_p"].contains(&field) || route == Route::Messages && field == "top_k";
        let defined =
            |fields: &Map<String, Value>| fields.clone().into_iter().filter(|(it, _)| is_defined(it)).collect();
        // A switch for reasoning is worth sending, because a reply shows whether it was ignored.
        let no_thinking = self.no_thinking.clone();
        Self { always: defined(&self.always), sampling: defined(&self.sampling), no_thinking, ..Self::default() }
    }
}

/// How much of a preset holds on a route.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RouteSupport {
    /// The server reads all the fields of `request` there.
    pub reads_request: bool,
    /// It sends its draft counts there.
    pub reports_drafts: bool,
    /// It sends 0 for the cached and the reasoning tokens when it has not counted them.
    pub pads_counts: bool,
}

/// One way to count a prompt's tokens without running the model.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tokenize {
    /// A route that turns the chat body into `prompt`, which is then counted as `content`.
    pub template: Option<String>,
    /// Reads the count, or the list of tokens, from the answer to a POST.
    pub count: Probe,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CounterProbes {
    pub drafted: Option<Probe>,
    pub accepted: Option<Probe>,
    /// All decode steps, never verify rounds alone.
    pub steps: Option<Probe>,
    /// Changes when the server restarts.
    pub epoch: Option<Probe>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GaugeProbes {
    pub running: Option<Probe>,
    pub waiting: Option<Probe>,
}

impl Preset {
    /// The program that starts this engine. `None` for a dialect that can only be attached to, and for `builtin`.
    pub fn default_bin(&self) -> Option<&str> {
        self.bin.as_deref()
    }

    pub(crate) fn on(&self, route: Route) -> RouteSupport {
        match route {
            Route::Chat | Route::Completions => {
                RouteSupport { reads_request: true, reports_drafts: true, pads_counts: false }
            }
            Route::Responses | Route::Messages => self.routes.get(&route).copied().unwrap_or_default(),
        }
    }

    /// A server that is started on one GGUF file serves it under whatever name a request gives.
    pub(crate) fn answers_to_any_name(&self) -> bool {
        self.model_kind == ModelKind::Gguf
    }

    /// Where the engine's program is installed.
    pub(crate) fn installed_at(&self) -> Option<PathBuf> {
        host::find_program(self.bin.as_ref()?)
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.installed_at().is_some() || (self.name == "builtin" && cfg!(feature = "engine"))
    }
}

/// Tokens and tokens a second from a `generate` command's last line like `Generation: 64 tokens, 81.2 tokens-per-sec`.
pub fn read_generated(stdout: &str) -> Option<(u64, f64)> {
    stdout.lines().rev().find_map(|line| {
        let (tokens, rate) = line.trim().strip_prefix("Generation:")?.split_once("tokens,")?;
        let rate: f64 = rate.split_whitespace().next()?.parse().ok()?;
        (rate.is_finite() && rate > 0.0).then_some((tokens.trim().parse().ok()?, rate))
    })
}
