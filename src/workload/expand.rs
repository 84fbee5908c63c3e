//! Crosses a file's tasks with lengths and concurrencies.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::case::{Case, Sweep};
use super::padding::Filler;
use super::read::{MAX_CASES, Source};
use super::spec::WorkloadFile;
use super::task::{self, Task};
use super::{Overrides, Workload, estimate, folder};
use crate::hash;
use crate::lists::distinct;
use crate::model::{CaseInfo, MAX_LENGTH, format_length};

const MAX_CONCURRENCY: u32 = 4096;
const MAX_REQUESTS: u32 = 100_000;
/// With a stated concurrency, a batch has at least this many requests.
const MIN_REQUESTS: u32 = 4;
/// An open-loop batch has enough arrivals to last this long, and no fewer than `MIN_ARRIVALS`.
const ARRIVAL_SECONDS: f64 = 10.0;
const MIN_ARRIVALS: u32 = 8;

pub(super) fn workload(source: &Source, overrides: &Overrides) -> Result<Workload> {
    let tasks = task::tasks(source)?;
    let in_workload = || format!("workload {}", source.place);
    let grid = Grid::new(&source.file, overrides).with_context(in_workload)?;
    let most = tasks.len().saturating_mul(grid.contexts.len()).saturating_mul(grid.concurrency.len());
    ensure!(most <= MAX_CASES, "{} comes to {most} cases, over the limit of {MAX_CASES}", source.place);
    let sweep = Arc::new(sweep(source, overrides, &grid, &tasks).with_context(in_workload)?);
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
    Ok(Workload { name: source.name.clone(), sha256, cases, warnings: source.warnings.clone() })
}

fn sweep(source: &Source, overrides: &Overrides, grid: &Grid, tasks: &[Arc<Task>]) -> Result<Sweep> {
    let measure = source.file.measure;
    let longest = grid.contexts.iter().copied().max().unwrap_or(0);
    let shortest = grid.contexts.iter().copied().filter(|&context| context > 0).min().unwrap_or(0);
    let corpus = match (&overrides.corpus, &source.file.corpus) {
        (Some(path), _) => folder::read_text(path)?,
        (None, Some(name)) => source.folder.text(name)?,
        (None, None) => return Ok(Sweep { filler: Filler::Generated, measure, shortest, longest }),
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
    Ok(Sweep { filler: Filler::Corpus(corpus), measure, shortest, longest })
}

/// The dimensions of a workload, after the overrides. Neither list is empty.
struct Grid {
    contexts: Vec<u64>,
    /// Null where none was stated.
    concurrency: Vec<Option<u32>>,
    rate: Option<f64>,
    requests: Option<u32>,
    max_tokens: u32,
}

impl Grid {
    fn new(file: &WorkloadFile, overrides: &Overrides) -> Result<Self> {
        let own_contexts: Vec<u64> = file.contexts.iter().map(|length| length.0).collect();
        let contexts = overridden(&overrides.contexts, &own_contexts);
        ensure!(
            contexts.iter().all(|&n| n <= MAX_LENGTH),
            "a context is over the limit of {}",
            format_length(MAX_LENGTH)
        );
        let mut concurrency = overridden(&overrides.concurrency, &file.concurrency);
        if let Some(wrong) = concurrency.iter().find(|n| !(1..=MAX_CONCURRENCY).contains(n)) {
            bail!("a concurrency must be from 1 to {MAX_CONCURRENCY}, not {wrong}");
        }
        let rate = overrides.rate.or(file.rate.filter(|_| overrides.concurrency.is_empty()));
        if let Some(rate) = rate {
            ensure!((0.001..=10_000.0).contains(&rate), "a rate must be from 0.001 to 10000 a second, not {rate}");
            ensure!(
                overrides.concurrency.is_empty() || concurrency.len() == 1,
                "arrivals at a rate wait for nothing, so several concurrencies would be the same case; give one or none"
            );
            // It limits nothing now, but still tells a started server how many slots to have.
            concurrency = concurrency.into_iter().max().into_iter().collect();
        }
        let requests_fit = file.requests.is_none_or(|n| (1..=MAX_REQUESTS).contains(&n));
        ensure!(requests_fit, "`requests` must be from 1 to {MAX_REQUESTS}");
        ensure!(overrides.max_tokens != Some(0), "the token cap must be at least 1");
        Ok(Self {
            contexts: if contexts.is_empty() { vec![0] } else { contexts },
            concurrency: if concurrency.is_empty() { vec![None] } else { concurrency.into_iter().map(Some).collect() },
            rate,
            requests: file.requests,
            max_tokens: overrides.max_tokens.unwrap_or(u32::MAX),
        })
    }

    /// By length, then task, then concurrency, which keeps the turns of a conversation together.
    fn cases(&self, tasks: &[Arc<Task>], sweep: &Arc<Sweep>) -> Vec<Case> {
        let mut cases = Vec::new();
        for context in &self.contexts {
            let last_pass = Some(context) == self.contexts.last();
            for task in tasks.iter().filter(|task| task.pad || last_pass) {
                let levels = if task.info.conversation.is_some() { &[None][..] } else { &self.concurrency };
                cases.extend(levels.iter().map(|&concurrency| Case {
                    info: self.info(task, *context, concurrency),
                    task: task.clone(),
                    opening: None,
                    sweep: sweep.clone(),
                }));
            }
        }
        cases
    }

    fn info(&self, task: &Task, context: u64, concurrency: Option<u32>) -> CaseInfo {
        let length = (task.pad && self.contexts.len() > 1).then(|| format_length(context));
        let level = concurrency.filter(|_| self.concurrency.len() > 1).map(|n| format!("c{n}"));
        let dimensions = [length, level].into_iter().flatten().collect::<Vec<_>>().join("-");
        let named = |name: &String| if dimensions.is_empty() { name.clone() } else { format!("{name}@{dimensions}") };
        let is_turn = task.info.conversation.is_some();
        CaseInfo {
            id: named(&task.info.id),
            conversation: task.info.conversation.as_ref().map(named),
            context: (task.pad && context > 0).then_some(context),
            concurrency: concurrency.unwrap_or(1),
            requests: if is_turn { 1 } else { self.requests(concurrency) },
            rate: self.rate.filter(|_| !is_turn),
            max_tokens: task.info.max_tokens.min(self.max_tokens),
            ..task.info.clone()
        }
    }

    fn requests(&self, concurrency: Option<u32>) -> u32 {
        match (self.rate, self.requests, concurrency) {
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
    let together = |a: &Case, b: &Case| a.info.conversation.is_some() && a.info.conversation == b.info.conversation;
    for turns in cases.chunk_by_mut(together) {
        if let [first, later @ ..] = turns
            && !later.is_empty()
        {
            let opening = Arc::new(first.clone());
            later.iter_mut().for_each(|turn| turn.opening = Some(opening.clone()));
        }
    }
}
