//! Checks a whole plan and loads what it names. Nothing is contacted or started.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Allowance, Origin, Redactor, Schedule, cases};
use crate::model::{Arm, CaseInfo, Commit, Plan, RaceFacts, Route, Shard, WorkloadIdentity, WorkloadProfile};
use crate::preset::Presets;
use crate::text;
use crate::wire::{self, Endpoint};
use crate::workload::Case;

const COMMAND: &str = "command";
const DAYS_30: f64 = 30.0 * 86_400.0;

/// A plan that is known to be sound, with its cases.
pub struct Resolved {
    pub plan: Plan,
    origin: Origin,
    pub presets: Presets,
    pub redactor: Redactor,
    pub workloads: Vec<WorkloadIdentity>,
    pub profiles: BTreeMap<String, WorkloadProfile>,
    /// How many cases `only` left out, by workload.
    pub(crate) unselected: BTreeMap<String, usize>,
    pub cases: Vec<Case>,
    /// The command line that asked for this plan, for the manifest. Empty unless the caller sets it.
    pub command: Vec<String>,
    /// Both arms get a gate's untimed probes. A search over commits sets it for runs that stand in for a gate.
    pub(crate) sends_probes: bool,
    /// The commit of each arm that has a `rev`, and the folder that it is built in. `commits` fills them in.
    pub(crate) commits: BTreeMap<String, Commit>,
    pub(crate) checkouts: BTreeMap<String, String>,
    /// Set once the plan has been fitted to its budget.
    pub(crate) allowance: Option<Allowance>,
    /// In a series, about how many such runs are to follow.
    pub(crate) runs_ahead: usize,
    /// Makes a new run a race.
    pub(crate) race: Option<RaceFacts>,
}

/// How an arm is reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target<'a> {
    Url(&'a str),
    Preset(&'a str),
    Command,
}

impl Arm {
    pub fn target(&self) -> Target<'_> {
        match self.target.as_str() {
            "" | COMMAND => Target::Command,
            url if Endpoint::looks_like(url) => Target::Url(url),
            name => Target::Preset(name),
        }
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.target(), Target::Url(_))
    }

    /// An attached arm's server, and all that chooses a model there: the path, and fields such as `draft_model`.
    fn served_at(&self) -> Option<(String, Vec<String>)> {
        let Target::Url(url) = self.target() else { return None };
        let endpoint = Endpoint::parse(url, None).ok()?;
        let fields = self.request.iter().filter(|(field, _)| field.contains("model") || field.contains("lora"));
        let mut model = vec![endpoint.path("/"), self.model.clone().unwrap_or_default()];
        model.extend(fields.map(|(field, value)| format!("{field}={value}")));
        Some((endpoint.origin(), model))
    }

    /// The route that its prompts are sent to.
    pub fn route(&self) -> Route {
        match (self.route, self.target()) {
            (Some(route), _) => route,
            (None, Target::Url(url)) => Endpoint::parse(url, None).map(|url| url.route()).unwrap_or_default(),
            (None, _) => Route::default(),
        }
    }
}

impl Resolved {
    pub fn new(plan: Plan, origin: Origin) -> Result<Self> {
        check_numbers(&plan, &origin)?;
        let presets = Presets::load(&toml::Table::try_from(&plan.preset)?)?;
        check_arms(&plan, &presets, &origin)?;
        let cases::Loaded { workloads, profiles, cases, unselected } = cases::load(&plan, &origin)?;
        Ok(Self {
            redactor: Redactor::of_whole_plan(&plan, presets.user_files(), &cases),
            sends_probes: plan.gate.is_some(),
            plan,
            origin,
            presets,
            workloads,
            profiles,
            unselected,
            cases,
            command: Vec::new(),
            commits: BTreeMap::new(),
            checkouts: BTreeMap::new(),
            allowance: None,
            runs_ahead: 0,
            race: None,
        })
    }

    /// Adds to the plan's `skip`.
    pub fn skip(&mut self, keys: Vec<String>) {
        cases::skip(&keys, &mut self.cases, &mut self.unselected);
        self.plan.skip.extend(keys);
    }

    pub fn is_late(&self) -> bool {
        self.allowance.as_ref().is_some_and(|allowance| allowance.left_s() == 0.0)
    }

    /// Names the arm that an error is about, and its place in the plan.
    pub fn blame(&self, arm: &Arm, error: anyhow::Error) -> anyhow::Error {
        self.origin.blame("name", &arm.name, error.context(format!("arm `{}`", arm.name)))
    }

    pub fn case_infos(&self) -> Vec<CaseInfo> {
        self.cases.iter().map(|case| case.info.clone()).collect()
    }

    pub fn sha256(&self) -> String {
        self.redactor.plan(&self.plan).sha256(&self.workloads)
    }

    /// Whether another arm asks this one's server for another model. Many servers hold only one at a time.
    pub fn may_be_evicted(&self, arm: &Arm) -> bool {
        let Some((origin, model)) = arm.served_at() else { return false };
        self.plan.arms.iter().filter_map(Arm::served_at).any(|theirs| theirs.0 == origin && theirs.1 != model)
    }

    pub fn schedule(&self, shard: Option<Shard>) -> Result<Schedule> {
        let arms = &self.plan.arms;
        let case_by_case = (self.plan.resident || arms.iter().all(Arm::is_attached))
            && !arms.iter().any(|arm| self.may_be_evicted(arm));
        let schedule = Schedule::new(self.plan.arms.len(), &self.case_infos(), shard, case_by_case);
        ensure!(!schedule.units.is_empty(), "this shard would hold no case\n  help: use fewer shards");
        Ok(schedule)
    }
}

fn check_numbers(plan: &Plan, origin: &Origin) -> Result<()> {
    fn within<T: PartialOrd + Display>(
        origin: &Origin,
        key: &str,
        values: impl IntoIterator<Item = T>,
        range: RangeInclusive<T>,
    ) -> Result<()> {
        let Some(value) = values.into_iter().find(|value| !range.contains(value)) else { return Ok(()) };
        let error = anyhow!("`{key}` must be from {} to {}, not {value}", range.start(), range.end());
        Err(origin.blame(key, &value.to_string(), error))
    }

    within(origin, "rounds", plan.rounds, 1..=100_000)?;
    within(origin, "warmup", [plan.warmup], 0..=100)?;
    within(origin, "max_tokens", plan.max_tokens, 1..=1_000_000)?;
    within(origin, "concurrency", plan.concurrency.iter().copied(), 1..=4096)?;
    within(origin, "parallel", plan.arms.iter().filter_map(|arm| arm.parallel), 1..=4096)?;
    within(origin, "rate", plan.rate.iter().chain(&plan.rates).copied(), 0.001..=10_000.0)?;
    ensure!(plan.rate.is_none() || plan.rates.is_empty(), "give `rate` or `rates`, not both");
    within(origin, "sample", plan.sample, 1..=u32::MAX)?;
    within(origin, "turns", plan.turns, 1..=u32::MAX)?;
    within(origin, "timeout", [plan.timeout], 0.001..=DAYS_30)?;
    within(origin, "start_timeout", plan.start_timeout, 0.001..=DAYS_30)?;
    within(origin, "rest", [plan.rest], 0.0..=3600.0)?;
    within(origin, "idle", [plan.idle], 0.0..=3600.0)?;
    within(origin, "ttft_s", plan.limits.ttft_s, 0.0..=DAYS_30)?;
    within(origin, "decode_tok_s", plan.limits.decode_tok_s, 0.0..=1e9)
}

fn check_arms(plan: &Plan, presets: &Presets, origin: &Origin) -> Result<()> {
    ensure!(!plan.arms.is_empty(), "the plan has no arm\n  help: add an [[arm]] table, or --arm NAME=TARGET");
    ensure!(
        plan.gate.is_none() || plan.arms.len() > 1,
        "a gate needs a baseline and a candidate\n  help: add a second arm, or use `bench gate RUN --against RUN`"
    );
    let names: Vec<&str> = plan.arms.iter().map(|arm| arm.name.as_str()).collect();
    // Each name is a log's file name, and a Mac's file system ignores letter case.
    let mut seen = HashSet::new();
    for arm in &plan.arms {
        let name = &arm.name;
        let blame = |error| origin.blame("name", name, error);
        check_name(name).map_err(blame)?;
        if !seen.insert(name.to_lowercase()) {
            return Err(blame(anyhow!("two arms are named `{name}`\n  help: give each its own name")));
        }
        check_arm(arm, presets)
            .with_context(|| format!("arm `{name}`"))
            .map_err(|error| origin.blame("target", &arm.target, error))?;
        check_connection(arm).with_context(|| format!("arm `{name}`")).map_err(blame)?;
    }
    let mut baselines = plan.arms.iter().flat_map(|arm| &arm.baseline).chain(&plan.baseline);
    if let Some(unknown) = baselines.find(|baseline| !names.contains(&baseline.as_str())) {
        let error = anyhow!("the baseline `{unknown}` is not an arm; {}", text::suggest(unknown, names));
        return Err(origin.blame("baseline", unknown, error));
    }
    let holds_a_prompt =
        |field: &str| plan.arms.iter().any(|arm| arm.route().protocol().prompt_fields().contains(&field));
    let is_reserved =
        |field: &str| ["messages", "stream", "n"].contains(&field) || field != "tools" && holds_a_prompt(field);
    let mut fields = plan.arms.iter().flat_map(|arm| arm.request.keys()).chain(plan.request.keys());
    if let Some(field) = fields.find(|field| is_reserved(field)) {
        bail!("`request` cannot set `{field}`: bench times one streamed reply to the workload's prompt");
    }
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "an arm has no name\n  help: add name = \"...\" to its [[arm]] table");
    let plain =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "_.-+".contains(c));
    ensure!(
        plain && name.len() <= 64,
        "`{}` cannot name an arm\n  help: use up to 64 letters, digits and `_.-+`, and put any other text in `labels`",
        text::shorten(name, 80)
    );
    Ok(())
}

fn check_arm(arm: &Arm, presets: &Presets) -> Result<()> {
    if let Some(dialect) = &arm.dialect {
        presets.get(dialect)?;
    }
    if let Some(name) = &arm.api_key_env {
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(is_name, "`api_key_env` takes the name of an environment variable, never the key itself");
    }
    match arm.target() {
        Target::Url(url) => {
            Endpoint::parse(url, None)?;
            let launch_keys = [
                ("bin", arm.bin.is_some()),
                ("args", !arm.args.is_empty()),
                ("env", !arm.env.is_empty()),
                ("command", !arm.command.is_empty()),
                ("parallel", arm.parallel.is_some()),
            ];
            if let Some((key, _)) = launch_keys.iter().find(|(_, given)| *given) {
                bail!("`{key}` has no effect on a running server\n  help: remove it, or name a preset as the target");
            }
        }
        Target::Preset(name) => {
            presets.get(name).map_err(|error| anyhow!("{error:#}\n  help: a URL needs a port or http://"))?;
            ensure!(
                arm.command.is_empty(),
                "it has both a preset and a `command`\n  help: set dialect = \"{name}\" instead"
            );
        }
        Target::Command => {
            ensure!(!arm.command.is_empty(), "it needs a `target` (a URL, `builtin` or a preset) or a `command`");
            let mut words = arm.command.iter().chain(&arm.args).chain(arm.env.values());
            ensure!(
                words.any(|word| word.contains("{port}")),
                "its `command` has no {{port}}\n  help: bench picks a free port; pass it on, as in \"--port\", \"{{port}}\""
            );
        }
    }
    Ok(())
}

fn check_connection(arm: &Arm) -> Result<()> {
    for (name, template) in &arm.headers {
        wire::check_header(name, template)?;
    }
    ensure!(
        arm.is_attached() || arm.certificate.is_none(),
        "`certificate` has no effect on a server that bench starts\n  help: remove it"
    );
    ensure!(
        !arm.is_attached() || arm.rev.is_none(),
        "`rev` has no effect on a running server\n  help: remove it, or name a preset as the target"
    );
    ensure!(!arm.unlisted || arm.model.is_some(), "`unlisted` needs a `model`\n  help: name the model to ask for");
    Ok(())
}
