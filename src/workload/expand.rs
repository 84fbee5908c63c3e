//! Crosses a file's tasks with lengths and levels of load.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::json;

use super::case::{Case, Sweep};
use super::padding::Filler;
use super::read::{MAX_CASES, Source};
use super::sample::{Sample, Sampling};
use super::spec::WorkloadFile;
use super::task::{self, Task};
use super::{Workload, conversation, estimate, folder};
use crate::hash;
use crate::lists::distinct;
use crate::model::{Cache, CaseInfo, MAX_LENGTH, Plan, Turn, format_length, same_conversation};

const MAX_CONCURRENCY: u32 = 4096;
pub(super) const MAX_REQUESTS: u32 = 100_000;
const RATES: RangeInclusive<f64> = 0.001..=10_000.0;
/// A started server's slots under a sweep of rates, a mix at a rate or a trace, where no concurrency is stated.
pub(super) const DEFAULT_SLOTS: u32 = 8;
/// With a stated concurrency, a batch has at least this many requests.
const MIN_REQUESTS: u32 = 4;
/// An open-loop batch has enough arrivals to last this long, and no fewer than `MIN_ARRIVALS`.
const ARRIVAL_SECONDS: f64 = 10.0;
const MIN_ARRIVALS: u32 = 8;

pub(super) fn workload(source: &Source, plan: &Plan) -> Result<Workload> {
    let mut tasks = sample(task::tasks(source)?, source.sampling);
    let all = tasks.len();
    if let Some(most) = plan.turns {
        tasks = conversation::first_turns(tasks, most);
    }
    let later_turns = all - tasks.len();
    if plan.mix {
        // A turn after a restart only repeats an earlier one.
        tasks.retain(|task| !task.info.restart);
        ensure!(!tasks.is_empty(), "{} has no prompts to mix", source.place);
    }
    let in_workload = || format!("workload {}", source.place);
    let grid = Grid::new(&source.file, plan).with_context(in_workload)?;
    let most = tasks.len().saturating_mul(grid.contexts.len()).saturating_mul(grid.levels.len());
    ensure!(most <= MAX_CASES, "{} comes to {most} cases, over the limit of {MAX_CASES}", source.place);
    let sweep = Arc::new(sweep(source, plan, &grid.contexts, &tasks).with_context(in_workload)?);
    let mut cases = grid.cases(&tasks, &sweep);

    let mut ids = HashSet::new();
    if let Some(twin) = cases.iter().find(|case| !ids.insert(&case.info.id)) {
        bail!("{}: two cases come to the id `{}`; rename the one that holds an @", source.place, twin.info.id);
    }
    let padding = cases.iter().any(Case::needs_sizing).then(|| json!([sweep.filler.identity(), sweep.measure]));
    let infos: Vec<&CaseInfo> = cases.iter().map(|case| &case.info).collect();
    let contents: Vec<String> = tasks.iter().map(hash::of_json).collect();
    // Hashed before the cases learn the workload's name, so that a renamed file is the same work.
    let sha256 = hash::of_json(&(contents, infos, padding));
    for case in &mut cases {
        case.info.workload.clone_from(&source.name);
    }
    link_conversations(&mut cases);
    let mut warnings = source.warnings.clone();
    if plan.turns.is_some() && tasks.iter().all(|task| task.info.conversation.is_none()) {
        warnings.push(format!("{}: --turns changes nothing, because it replays no conversation", source.place));
    }
    if !plan.context.is_empty() && !source.logged.is_empty() {
        warnings.push(format!("{}: --context changes nothing, because a log is sent as it stands", source.place));
    }
    let is_prefilled =
        |task: &&Arc<Task>| task.unmarked.messages.last().is_some_and(|last| last["role"] == "assistant");
    warnings.extend(tasks.iter().find(is_prefilled).map(|task| {
        format!("{}: `{}` ends with an assistant's message, which is sent as it stands", source.place, task.info.id)
    }));
    let later_turns = if plan.mix { 0 } else { later_turns * grid.contexts.len() };
    Ok(Workload { name: source.name.clone(), sha256, cases, warnings, profile: Default::default(), later_turns })
}

/// A conversation is taken whole, or not at all.
fn sample(tasks: Vec<Arc<Task>>, sampling: Option<Sampling>) -> Vec<Arc<Task>> {
    let mut sample = Sample::new(sampling);
    for turns in tasks.chunk_by(|a, b| same_conversation(&a.info, &b.info)) {
        sample.offer(turns);
    }
    sample.in_order().concat()
}

/// The rates that the plan asks for, each once.
pub(super) fn rates(plan: &Plan) -> Result<Vec<f64>> {
    let given = if plan.rates.is_empty() { plan.rate.as_slice() } else { &plan.rates };
    given.iter().unique_by(|rate| rate.to_bits()).copied().map(checked_rate).collect()
}

fn checked_rate(rate: f64) -> Result<f64> {
    ensure!(RATES.contains(&rate), "`rate` must be from {} to {}, not {rate}", RATES.start(), RATES.end());
    Ok(rate)
}

pub(super) fn sweep(source: &Source, plan: &Plan, contexts: &[u64], tasks: &[Arc<Task>]) -> Result<Sweep> {
    let measure = source.file.measure;
    let longest = contexts.iter().copied().max().unwrap_or(0);
    let shortest = contexts.iter().copied().filter(|&context| context > 0).min().unwrap_or(0);
    let sweep = Sweep { filler: Filler::Generated, measure, shortest, longest, traced: false };
    let corpus = match (&plan.corpus, &source.file.corpus) {
        (Some(path), _) => folder::read_text(path.as_ref())?,
        (None, Some(name)) => source.folder.text(name)?,
        (None, None) => return Ok(sweep),
    };
    // The estimate errs high, so a corpus that falls short by it is short. Sizing makes the exact check.
    let held = estimate::text_tokens(&corpus);
    let padded = tasks.iter().filter(|task| task.pad).map(|task| task.estimated_tokens);
    let needed = padded.map(|own| measure.target(longest, own).saturating_sub(own)).max().unwrap_or(0);
    ensure!(
        held >= needed,
        "the corpus holds about {held} tokens, too short for a context of {}. It is never repeated, because that would \
         flatter a drafter; give a longer text or a shorter context",
        format_length(longest)
    );
    Ok(Sweep { filler: Filler::Corpus(corpus), ..sweep })
}

/// The dimensions of a workload, after the plan. Neither list is empty.
struct Grid {
    contexts: Vec<u64>,
    levels: Vec<Level>,
    requests: Option<u32>,
    max_tokens: u32,
    /// The cases will be mixed, so the turns of a conversation become prompts like any other.
    mix: bool,
}

/// A level of load. With neither value, a case has one request.
#[derive(Clone, Copy, Default)]
struct Level {
    /// Under a rate it limits nothing, but still tells a started server how many slots to have.
    concurrency: Option<u32>,
    rate: Option<f64>,
}

fn levels(file: &WorkloadFile, plan: &Plan) -> Result<Vec<Level>> {
    let concurrency = overridden(&plan.concurrency, &file.concurrency);
    if let Some(wrong) = concurrency.iter().find(|n| !(1..=MAX_CONCURRENCY).contains(n)) {
        bail!("a concurrency must be from 1 to {MAX_CONCURRENCY}, not {wrong}");
    }
    let mut rates = rates(plan)?;
    if rates.is_empty() && plan.concurrency.is_empty() {
        rates.extend(file.rate.map(checked_rate).transpose()?);
    }
    if rates.is_empty() {
        let levels: Vec<Level> = concurrency.into_iter().map(|n| Level { concurrency: Some(n), rate: None }).collect();
        return Ok(if levels.is_empty() { vec![Level::default()] } else { levels });
    }
    ensure!(
        plan.concurrency.is_empty() || concurrency.len() == 1,
        "arrivals at a rate wait for nothing, so several concurrencies would be the same case; give one or none"
    );
    // One prompt at one rate keeps the single slot that stored runs were measured with.
    let unstated = (plan.mix || rates.len() > 1).then_some(DEFAULT_SLOTS);
    let concurrency = concurrency.into_iter().max().or(unstated);
    Ok(rates.into_iter().map(|rate| Level { concurrency, rate: Some(rate) }).collect())
}

impl Grid {
    fn new(file: &WorkloadFile, plan: &Plan) -> Result<Self> {
        let own_contexts: Vec<u64> = file.contexts.iter().map(|length| length.0).collect();
        let lengths = plan.lengths();
        let contexts = overridden(&lengths, &own_contexts);
        ensure!(
            contexts.iter().all(|&n| n <= MAX_LENGTH),
            "a context is over the limit of {}",
            format_length(MAX_LENGTH)
        );
        let requests_fit = file.requests.is_none_or(|n| (1..=MAX_REQUESTS).contains(&n));
        ensure!(requests_fit, "`requests` must be from 1 to {MAX_REQUESTS}");
        ensure!(plan.max_tokens != Some(0), "the token cap must be at least 1");
        Ok(Self {
            contexts: if contexts.is_empty() { vec![0] } else { contexts },
            levels: levels(file, plan)?,
            requests: file.requests,
            max_tokens: plan.max_tokens.unwrap_or(u32::MAX),
            mix: plan.mix,
        })
    }

    /// By length, then task, then level, which keeps the turns of a conversation together.
    fn cases(&self, tasks: &[Arc<Task>], sweep: &Arc<Sweep>) -> Vec<Case> {
        let mut cases = Vec::new();
        let has_padding = tasks.iter().any(|task| task.pad);
        // A side request is not padded, and still has its place at every length.
        let is_swept = |task: &Task| task.pad || has_padding && task.info.turn.is_some();
        for context in &self.contexts {
            let last_pass = Some(context) == self.contexts.last();
            for task in tasks.iter().filter(|task| is_swept(task) || last_pass) {
                let levels = if self.is_turn(task) { &[Level::default()][..] } else { &self.levels };
                let info = |level| self.info(task, *context, is_swept(task), level);
                let case = |&level| Case::new(info(level), task.clone(), sweep.clone());
                cases.extend(levels.iter().map(case));
            }
        }
        cases
    }

    fn is_turn(&self, task: &Task) -> bool {
        task.info.conversation.is_some() && !self.mix
    }

    fn info(&self, task: &Task, context: u64, is_swept: bool, level: Level) -> CaseInfo {
        let length = (is_swept && self.contexts.len() > 1).then(|| format_length(context));
        let load = match level {
            _ if self.levels.len() == 1 => None,
            Level { rate: Some(rate), .. } => Some(format!("r{rate}")),
            Level { concurrency, .. } => concurrency.map(|n| format!("c{n}")),
        };
        let dimensions = [length, load].into_iter().flatten().join("-");
        let named = |name: &String| if dimensions.is_empty() { name.clone() } else { format!("{name}@{dimensions}") };
        let is_turn = self.is_turn(task);
        let turn = task.info.turn.as_ref().filter(|_| is_turn);
        CaseInfo {
            id: named(&task.info.id),
            turn: turn.map(|turn| Turn { conversation: named(&turn.conversation), ..turn.clone() }),
            conversation: task.info.conversation.as_ref().filter(|_| is_turn).map(named),
            cache: if self.mix { Cache::Cold } else { task.info.cache },
            context: (task.pad && context > 0).then_some(context),
            concurrency: level.concurrency.unwrap_or(1),
            requests: if is_turn { 1 } else { self.requests(level) },
            rate: level.rate,
            max_tokens: task.info.max_tokens.min(self.max_tokens),
            ..task.info.clone()
        }
    }

    fn requests(&self, level: Level) -> u32 {
        match (level.rate, self.requests, level.concurrency) {
            (Some(_), Some(stated), _) => stated,
            (Some(rate), None, _) => ((rate * ARRIVAL_SECONDS).ceil() as u32).max(MIN_ARRIVALS),
            // Fewer requests than the concurrency would never reach it.
            (None, stated, Some(concurrency)) => stated.unwrap_or(MIN_REQUESTS).max(concurrency),
            (None, stated, None) => stated.unwrap_or(1),
        }
    }
}

/// The overriding list if it has anything, else the file's own; each value once.
fn overridden<T: Copy + Ord>(overriding: &[T], own: &[T]) -> Vec<T> {
    distinct(if overriding.is_empty() { own } else { overriding }.iter().copied())
}

fn link_conversations(cases: &mut [Case]) {
    for turns in cases.chunk_by_mut(|a, b| same_conversation(&a.info, &b.info)) {
        let first_padded = turns.iter().position(Case::needs_sizing).unwrap_or(0);
        if let [first, later @ ..] = &mut turns[first_padded..]
            && !later.is_empty()
        {
            let opening = Arc::new(first.clone());
            later.iter_mut().for_each(|turn| turn.opening = Some(opening.clone()));
        }
    }
}
