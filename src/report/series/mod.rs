//! What a bisection, a history or a tuning found.

mod page;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::format::Format;
use super::{Presentation, Stamp, Terminal, VERSION, markdown};
use crate::analysis::Definitions;
use crate::document::{Block, Document, Field, MISSING, Table, Tone};
use crate::lists::{first_few, join};
use crate::model::{
    Bisection, Commit, FidelityVerdict, History, HistoryPoint, Metric, MetricRatios, Ranked, SeriesResult, Tuning,
};
use crate::text::{count, json, shorten};
use crate::verdict::{machine, number};

const SUBJECT_CHARS: usize = 40;
const INCOMPLETE: &str = "Compared only in part";

/// A series' result, ready to be written in any of its formats.
pub struct SeriesReport {
    result: SeriesResult,
    /// For the stamp: the hash of what the result was derived from. A table that is only looked at needs none.
    pub sources: Option<String>,
    is_private: bool,
}

impl SeriesReport {
    pub fn new(result: SeriesResult, sources: String, is_private: bool) -> Result<Self> {
        let result = match result {
            SeriesResult::History(history) if is_private => SeriesResult::History(history.into_private()),
            result => {
                ensure!(!is_private, "only a history has a private report\n  help: leave out --private");
                result
            }
        };
        Ok(Self { result, sources: Some(sources), is_private })
    }

    pub fn render(&self, format: Format, terminal: Terminal) -> Result<String> {
        let way_back = if format == Format::Site { super::page::way_back() } else { Default::default() };
        let body = match (format, &self.result) {
            (Format::Json, result) => return Ok(json(result)),
            (Format::Table, result) => terminal.draw(&document(result)),
            (Format::Markdown, result) => markdown::draw(&document(result)),
            (Format::Html | Format::Site, SeriesResult::History(history)) => page::of_history(history, way_back),
            (Format::Html | Format::Site, result) => page::of_document(&document(result), way_back),
            _ => bail!("this series has no --format {format}\n  help: choose table, markdown, html or json"),
        };
        let Some(sources) = self.sources.clone() else { return Ok(body) };
        let stamp = Stamp {
            version: VERSION.to_owned(),
            format,
            definitions: Definitions::TODAY,
            presentation: Presentation::default(),
            chart: None,
            width: terminal.stated_width().filter(|_| format == Format::Table),
            private: self.is_private,
            sources,
        };
        Ok(stamp.put_on(body))
    }
}

fn document(result: &SeriesResult) -> Document {
    match result {
        SeriesResult::Bisection(result) => bisection(result),
        SeriesResult::History(result) => history(result),
        SeriesResult::Tuning(result) => tuning(result),
    }
}

/// The run that a bug report shows: the one that confirms the first culprit, or that of the first change for the worse.
pub fn run_at_fault(result: &SeriesResult) -> Result<&str> {
    let run = match result {
        SeriesResult::Bisection(bisection) => bisection.culprits.first().and_then(|culprit| {
            let parent = Commit { hash: culprit.parent.clone(), ..Commit::default() };
            let name = format!("/{}-{}-confirm-", culprit.commit.short(), parent.short());
            bisection.runs.iter().find(|run| run.contains(&name))
        }),
        SeriesResult::History(history) => {
            history.changes.iter().find(|change| change.is_worse).and_then(|change| {
                history.commits.iter().find(|point| point.commit.hash == change.commit)?.runs.first()
            })
        }
        SeriesResult::Tuning(_) => None,
    };
    let help = "help: to show two of its arms all the same, name one of the folders in its runs/";
    run.map(String::as_str).with_context(|| format!("this series found no change for the worse to report\n  {help}"))
}

/// What a series found, in a few sentences.
pub fn findings(result: &SeriesResult) -> Vec<String> {
    let mut sentences = Vec::new();
    for block in document(result).blocks {
        if let Block::Verdict(verdict) = block {
            sentences.push(verdict.text);
        }
    }
    if let SeriesResult::History(history) = result {
        sentences.extend(history.changes.iter().map(|change| change.sentence.clone()));
    }
    sentences
}

pub fn bisection(bisection: &Bisection) -> Document {
    let mut document = Document::default();
    let (noun, is_release) = (bisection.good.noun(), bisection.good.is_release());
    let (good, bad, builds) = (
        bisection.good.short(),
        bisection.bad.short(),
        count(bisection.builds, if is_release { "install" } else { "build" }),
    );
    document.push(Block::Title(format!("Bisection of {good}..{bad}, with {builds}")));
    let steps = Table::of(&bisection.steps)
        .text("Step", |step| step.purpose)
        .text(&capitalised(noun), |step| step.commit.short())
        .text("Against", |step| step.baseline.short())
        .figure("Rounds", |step| rounds(step.rounds as usize))
        .text("Result", |step| first_line(&step.result));
    document.table(steps);

    for (at, culprit) in bisection.culprits.iter().enumerate().rev() {
        let (commit, evidence) = (&culprit.commit, &culprit.evidence);
        let opening = if at == 0 { "First bad" } else { "A later bad" };
        let (name, parent) = match is_release {
            true => (commit.hash.clone(), culprit.parent.as_str()),
            false => (format!("{} ({})", commit.hash, commit.subject), "its parent"),
        };
        document.push(Block::Verdict(Tone::Bad.on(format!("{opening} {noun}: {name}"))));
        document.push(Block::Text(format!("Against {parent}, on fresh rounds: {evidence}")));
        if commit.is_merge {
            let merge = commit.short();
            let range = format!("$(git merge-base {merge}^1 {merge}^2)..{merge}^2");
            document.push(Block::Text(format!("It is a merge. To look inside its branch, bisect {range}")));
        }
    }
    if let Some(undecided) = &bisection.undecided {
        let opening = if bisection.first_bad.is_some() { "Its parent is bad too." } else { "Cannot tell." };
        document.push(Block::Verdict(Tone::Doubt.on(format!("{opening} {undecided}"))));
        let remaining: Vec<&str> =
            bisection.remaining.iter().map(|hash| if is_release { hash } else { &hash[..8] }).collect();
        let (first, last) = (remaining[0], remaining[remaining.len() - 1]);
        let range = if is_release { String::new() } else { format!("{first}^..{last}, which is ") };
        document.push(Block::Text(format!("Remaining: {range}{}.", first_few(&remaining, 8))));
    }
    document
}

pub fn history(history: &History) -> Document {
    let mut document = Document::default();
    document.push(Block::Title(history_title(history)));
    document.push(Block::Text(history_conditions(history)));
    document.table(commits_table(history));
    document.section("Skipped", skipped_commits(history));
    document.section(INCOMPLETE, incomplete_commits(history));
    document.section("Warnings", history.warnings.clone());
    document.section("Changes", history.changes.iter().map(|change| change.sentence.clone()).collect());
    document.push(Block::Verdict(history_verdict(history)));
    document
}

fn history_title(history: &History) -> String {
    let [first, last] = [0, history.commits.len() - 1].map(|at| history.commits[at].commit.short());
    format!("History of {}, {first}..{last}", history.arm)
}

fn history_conditions(history: &History) -> String {
    let machines = history.machines.iter().map(|name| machine::without_boilerplate(name));
    let conditions = join(history.models.iter().cloned().chain(machines), "; ");
    let ratios =
        format!("Each ratio is against {}, in the same rounds; above 1× is better.", history.commits[0].commit.short());
    if conditions.is_empty() { ratios } else { format!("{conditions}. {ratios}") }
}

fn history_verdict(history: &History) -> Field {
    let measured = || history.commits[1..].iter().filter(|point| point.skipped.is_none());
    // That nothing changed can be said only of the commits that were compared in full.
    let counted = measured().filter(|point| point.incomplete.is_none() || !history.changes.is_empty()).count();
    let (measured, uncounted) = (count(counted, history.commits[0].commit.noun()), history.commits.len() - 1 - counted);
    let worse = history.changes.iter().filter(|change| change.is_worse).count();
    let (tone, found) = match (worse, history.changes.len() - worse) {
        (0, 0) => (Tone::Plain, "No change was found".to_owned()),
        (0, better) => (Tone::Good, format!("{} for the better", count(better, "change"))),
        (_, 0) => (Tone::Bad, format!("{} for the worse", count(worse, "change"))),
        (_, better) => (Tone::Bad, format!("{} for the worse and {better} for the better", count(worse, "change"))),
    };
    let mut verdict = tone.on(format!("{found} in {measured}"));
    if history.pending > 0 {
        verdict = Tone::Doubt.on(format!("{}, with {} still to measure", verdict.text, history.pending));
    }
    if uncounted > 0 && history.changes.is_empty() {
        verdict = Tone::Doubt.on(format!("{}; {uncounted} more could not be compared", verdict.text));
    }
    verdict
}

fn commits_table(history: &History) -> Table<'_, HistoryPoint> {
    let metrics: Vec<Metric> = history.tolerances.keys().copied().collect();
    let text = |point: &HistoryPoint| match point.fidelity {
        _ if point.skipped.is_some() => Tone::Doubt.on("skipped"),
        _ if point.rounds == 0 => "baseline".into(),
        FidelityVerdict::Degraded => Tone::Bad.on("degraded"),
        _ if point.fails.is_some() => Tone::Bad.on("fails a check"),
        _ if point.leaves_work_undone => Tone::Bad.on("work undone"),
        FidelityVerdict::Faithful => "faithful".into(),
        FidelityVerdict::Inconclusive => Tone::Doubt.on("inconclusive"),
        FidelityVerdict::Unchecked => Tone::Doubt.on("unchecked"),
    };
    let ratio = |point: &HistoryPoint, &metric: &Metric| match point.rounds {
        0 => number::ratio(point.ratios.x(metric)),
        _ => with_interval(&point.ratios, metric),
    };
    Table::of(&history.commits)
        .text(&capitalised(history.commits[0].commit.noun()), |point| point.commit.short())
        .text("Subject", |point| shorten(&point.commit.subject, SUBJECT_CHARS))
        .spread(&metrics, |&metric| metric_title(metric), ratio)
        .figure("Rounds", |point| rounds(point.rounds as usize))
        .text("Text", text)
}

fn skipped_commits(history: &History) -> Vec<String> {
    let line =
        |point: &HistoryPoint| Some(format!("{}: {}", point.commit.title(), first_line(point.skipped.as_ref()?)));
    history.commits.iter().filter_map(line).collect()
}

fn incomplete_commits(history: &History) -> Vec<String> {
    let line =
        |point: &HistoryPoint| Some(format!("{}: {}", point.commit.title(), first_line(point.incomplete.as_ref()?)));
    history.commits.iter().filter_map(line).collect()
}

pub fn tuning(tuning: &Tuning) -> Document {
    let mut document = Document::default();
    let (title, reference) = (tuning.metric.definition().title, setting(&tuning.reference));
    document.push(Block::Title(format!("{} by {title}", count(tuning.ranking.len(), "setting"))));
    document.push(Block::Text(format!("Each ratio is against {reference}; above 1× is better.")));
    let others = [Metric::Decode, Metric::Ttft, Metric::E2e, Metric::Memory].into_iter();
    let metrics: Vec<Metric> = [tuning.metric].into_iter().chain(others.filter(|&it| it != tuning.metric)).collect();
    let (rejected, ranked): (Vec<&Ranked>, Vec<&Ranked>) = tuning.ranking.iter().partition(|it| it.rejected.is_some());
    let table = Table::of(&ranked)
        .text("Setting", |ranked| setting(&ranked.setting))
        .spread(&metrics, |&metric| metric_title(metric), |ranked, &metric| number::ratio(ranked.ratios.x(metric)))
        .figure("Rounds", |ranked| rounds(ranked.rounds) + if ranked.is_fresh { ", then fresh" } else { "" });
    document.table(table);
    let reason =
        |it: &&Ranked| format!("{}: {}", setting(&it.setting), first_line(it.rejected.as_deref().unwrap_or_default()));
    document.section("Rejected", rejected.iter().map(reason).collect());
    let best_x = ranked.first().and_then(|best| best.ratios.x(tuning.metric));
    let demotion = |it: &&Ranked| {
        let sooner = it.finishes_later_than.as_ref().filter(|_| it.ratios.x(tuning.metric) > best_x)?;
        Some(format!("{}: it finishes its replies later than {}.", setting(&it.setting), setting(sooner)))
    };
    document.section(&format!("Passed over, despite a better {title}"), ranked.iter().filter_map(demotion).collect());
    let [requests, grid] = [tuning.requests, tuning.full_grid_requests].map(number::integer);
    let saved = (tuning.requests < tuning.full_grid_requests).then(|| format!(", where a full grid takes {grid}"));
    document.push(Block::Text(format!(
        "It took {requests} timed requests{}. A setting with few rounds has only a rough figure.",
        saved.unwrap_or_default()
    )));
    let Some(best) = &tuning.best else {
        document.push(Block::Verdict(Tone::Bad.on("No setting works.")));
        return document;
    };
    let fresh = ranked.iter().find(|ranked| ranked.is_fresh).map(|fresh| {
        let who =
            if fresh.setting == *best { "it".to_owned() } else { format!("its rival, {},", setting(&fresh.setting)) };
        let is_level = fresh.ratios.bounds(tuning.metric).is_none_or(|[low, high]| (low..=high).contains(&1.0));
        let caveat = if is_level { ", which does not tell the two apart" } else { "" };
        format!(
            " On fresh rounds {who} scored {} against {reference}{caveat}.",
            with_interval(&fresh.ratios, tuning.metric)
        )
    });
    let mut verdict = Tone::Good.on(format!("Best: {}.{}", setting(best), fresh.unwrap_or_default()));
    if rejected.iter().any(|it| it.setting == tuning.reference) {
        let doubt =
            format!("The reference, {reference}, failed after its first rounds, so no fresh rounds confirm this.");
        verdict = Tone::Doubt.on(format!("{} {doubt}", verdict.text));
    }
    if !tuning.beyond_budget.is_empty() {
        let cases = crate::lists::some_cases(&tuning.beyond_budget);
        let doubt = format!("The budget left out the longest cases, on which another setting may win: {cases}.");
        verdict = Tone::Doubt.on(format!("{} {doubt}", verdict.text));
    }
    if let Some(doubt) = &tuning.text_doubt {
        verdict = Tone::Doubt.on(format!("{} bench does not vouch for its text. {doubt}", verdict.text));
    }
    if let Some(best) = ranked.first().filter(|it| it.ratios.bounds(Metric::E2e).is_some_and(|[_, high]| high < 1.0)) {
        verdict.text += &format!(" It finishes its replies later: {}.", with_interval(&best.ratios, Metric::E2e));
    }
    document.push(Block::Verdict(verdict));
    document
}

fn setting(values: &BTreeMap<String, String>) -> String {
    join(values.iter().map(|(name, value)| format!("{name}={value}")), " ")
}

fn metric_title(metric: Metric) -> String {
    capitalised(metric.definition().title)
}

fn capitalised(words: &str) -> String {
    words[..1].to_uppercase() + &words[1..]
}

/// `0.87× (0.85–0.89×)`.
fn with_interval(ratios: &MetricRatios, metric: Metric) -> String {
    let ratio = number::ratio(ratios.x(metric));
    match ratios.bounds(metric) {
        Some([low, high]) => format!("{ratio} ({})", number::interval(Some(low), Some(high))),
        None => ratio,
    }
}

fn rounds(rounds: usize) -> String {
    if rounds == 0 { MISSING.to_owned() } else { rounds.to_string() }
}

/// The rest is a log, which the JSON holds.
fn first_line(text: &str) -> String {
    shorten(text.lines().next().unwrap_or_default(), 300)
}
