//! The part of some runs that a published format shows.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::analysis::stats;
use crate::lists::distinct;
use crate::model::{ArmSummary, Cell, Comparison, Kind, Summary};
use crate::store::Run;
use crate::text;
use crate::verdict::{Results, number};

/// Which part of the runs a published format shows. Its file records this, so that `verify` can write it again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Selection {
    /// The workload that a published format shows [default: the first of its own kind, else the first that suits]
    #[arg(long, value_name = "NAME")]
    pub workload: Option<String>,
    /// The arm that `load` and `single` show [default: the featured one, else the first candidate]
    #[arg(long, value_name = "NAME")]
    pub arm: Option<String>,
    /// The case whose replies a table shows, or that `single` shows [default there: the first]
    #[arg(long, value_name = "ID")]
    pub case: Option<String>,
    /// In `context`, add a series by each engine's own clock
    #[arg(long)]
    pub own_clock: bool,
}

/// A run, and what it shows.
pub type Measured<'a> = (&'a Run, &'a Results<'a>);

pub struct Request<'a> {
    /// As `--format` names it.
    pub format: String,
    /// The kind of workload that the format is made for.
    pub kind: Kind,
    pub selection: &'a Selection,
    pub private: bool,
}

/// One arm of one run, with its cells in the chosen workload.
pub struct Series<'a> {
    /// The run's place among the inputs.
    pub place: usize,
    pub run: &'a Run,
    pub results: &'a Results<'a>,
    pub summary: &'a Summary,
    pub arm: &'a ArmSummary,
    pub cells: Vec<&'a Cell>,
}

impl Request<'_> {
    fn shows_one_arm(&self) -> bool {
        matches!(self.kind, Kind::Load | Kind::Vision)
    }

    /// Whether the format can show a cell. A workload whose kind has a format of its own suits another only if named.
    fn fits(&self, results: &Results, cell: &Cell, is_named: bool) -> bool {
        let kind = results.kind(&cell.workload);
        let is_alone = cell.concurrency == 1 && cell.rate.is_none();
        let is_own = is_named || kind == self.kind;
        let is_free = is_own || matches!(kind, Kind::Prompts | Kind::Tasks);
        match self.kind {
            Kind::Context => is_free && is_alone && cell.context.is_some(),
            Kind::Load => is_own || is_free && !is_alone,
            Kind::Matrix | Kind::Vision => is_free && is_alone,
            _ => is_free,
        }
    }
}

/// What the user should hear that the file cannot say: the choices that were made for them.
pub fn choices_made(runs: &[Measured], request: &Request) -> Vec<String> {
    let shown = select(runs, request).unwrap_or_default();
    let Some(cell) = shown.first().and_then(|series| series.cells.first()) else { return Vec::new() };
    let fitting = all(runs, |results, cell| request.fits(results, cell, false));
    let cells = || fitting.iter().flat_map(|series| &series.cells);
    let others = || cells().filter(|other| other.workload == cell.workload);
    let Selection { workload, arm, case, .. } = request.selection;
    let choices = [
        ("workload", &cell.workload, workload.is_none() && others().count() < cells().count()),
        ("arm", &cell.arm, arm.is_none() && request.shows_one_arm() && others().any(|it| it.arm != cell.arm)),
        ("case", &cell.case, case.is_none() && request.kind == Kind::Vision && others().any(|it| it.case != cell.case)),
    ];
    let choices = choices.into_iter().filter(|&(.., was_open)| was_open);
    choices.map(|(what, name, _)| format!("This shows the {what} `{name}`; --{what} chooses another.")).collect()
}

/// The series of the one workload that a format shows. Only `tasks` may get none, since its extras can stand alone.
pub fn select<'a>(runs: &[Measured<'a>], request: &Request) -> Result<Vec<Series<'a>>> {
    let cells = || runs.iter().flat_map(|&(_, results)| results.summary.cells.iter().map(move |cell| (results, cell)));
    let suitable = || cells().filter(|(results, cell)| request.fits(results, cell, false));
    let own = suitable().find(|(results, cell)| results.kind(&cell.workload) == request.kind);
    let names = distinct(cells().map(|(_, cell)| cell.workload.as_str()));
    let workload = match &request.selection.workload {
        Some(name) => Some(known("workload", name, &names)?),
        None => own.or_else(|| suitable().next()).map(|(_, cell)| cell.workload.as_str()),
    };
    // A workload under load keeps its rows at concurrency 1.
    let series = all(runs, |results, cell| Some(&*cell.workload) == workload && request.fits(results, cell, true));
    let is_an_extra =
        |(results, cell): (&Results, &Cell)| results.kind(&cell.workload) == Kind::Agent && cell.is_measured();
    let has_extras = request.kind == Kind::Tasks && cells().any(is_an_extra);
    if !has_extras && !series.iter().any(|series| series.measured().next().is_some()) {
        let format = &request.format;
        if let Some(workload) = workload.filter(|_| !series.is_empty()) {
            bail!(
                "--format {format} has nothing to show: no request of `{workload}` completed\n  help: --format table says why"
            );
        }
        bail!(
            "--format {format} has nothing to show from the workload {}\n  help: measure it with `bench run --workload {}`",
            workload.map_or_else(|| names.join(", "), str::to_owned),
            if request.kind == Kind::Vision { "vision" } else { format }
        );
    }
    if request.shows_one_arm() { Ok(vec![one_arm(series, request)?]) } else { Ok(series) }
}

fn one_arm<'a>(mut series: Vec<Series<'a>>, request: &Request) -> Result<Series<'a>> {
    let Request { format, selection, .. } = request;
    if let Some(name) = &selection.arm {
        known("arm", name, &distinct(series.iter().map(|series| series.arm.name.as_str())))?;
        series.retain(|series| &series.arm.name == name);
    }
    if let Some(id) = &selection.case {
        known("case", id, &distinct(series.iter().flat_map(|series| &series.cells).map(|cell| cell.case.as_str())))?;
        series.iter_mut().for_each(|series| series.cells.retain(|cell| &cell.case == id));
    }
    series.retain(|series| series.measured().next().is_some());
    series.sort_by_key(|series| (!series.arm.featured, series.baseline().is_none()));
    if series.iter().filter(|other| other.arm.name == series[0].arm.name).count() > 1 {
        bail!(
            "--format {format} shows one arm of one run, and several have `{}`\n  help: give one run",
            series[0].arm.name
        );
    }
    let mut chosen =
        series.into_iter().next().context("no request of that arm completed\n  help: --format table says why")?;
    if request.kind == Kind::Vision {
        chosen.cells = chosen.measured().take(1).collect();
    }
    Ok(chosen)
}

/// A series for each arm that has cells to keep.
pub fn all<'a>(runs: &[Measured<'a>], keep: impl Fn(&Results, &Cell) -> bool) -> Vec<Series<'a>> {
    let mut all = Vec::new();
    for (place, &(run, results)) in runs.iter().enumerate() {
        let summary = results.summary;
        for arm in &summary.arms {
            let cells: Vec<&Cell> =
                summary.cells.iter().filter(|cell| cell.arm == arm.name && keep(results, cell)).collect();
            if !cells.is_empty() {
                all.push(Series { place, run, results, summary, arm, cells });
            }
        }
    }
    all
}

impl<'a> Series<'a> {
    pub fn measured(&self) -> impl Iterator<Item = &'a Cell> {
        self.cells.iter().copied().filter(|cell| cell.is_measured())
    }

    /// The comparison in which this arm is the candidate.
    pub fn comparison(&self) -> Option<&'a Comparison> {
        self.summary.comparison(&self.cells.first()?.workload, &self.arm.name)
    }

    pub fn baseline(&self) -> Option<&'a ArmSummary> {
        self.summary.arm(&self.comparison()?.baseline)
    }

    /// The names of the baseline and of this arm inside keys, which must differ.
    pub fn keys(&self, baseline: &ArmSummary) -> [String; 2] {
        [baseline, self.arm].map(|arm| if baseline.key == self.arm.key { &arm.name } else { &arm.key }.clone())
    }
}

fn known<'a>(what: &str, name: &'a str, valid: &[&str]) -> Result<&'a str> {
    valid.contains(&name).then_some(name).with_context(|| format!("no {what} `{name}`; {}", text::suggest(name, valid)))
}

pub(super) fn rounds(cell: &Cell) -> u32 {
    cell.measured_rounds().count() as u32
}

/// For the formats that state their decimals.
pub(super) fn round(value: Option<f64>, decimals: i32) -> Option<f64> {
    value.map(|value| number::round(value, decimals))
}

/// The formats define this as one field over another, which a cell's own median over rounds need not equal.
pub(super) fn prefill(cell: &Cell, seconds: Option<f64>) -> Option<f64> {
    cell.figures.prefill_tok_s.and(stats::quotient(cell.figures.prompt_tokens.map(|tokens| tokens as f64), seconds))
}

/// `wanted`, or the first of `wanted_2`, `wanted_3`, ... that is free.
pub(super) fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    [wanted.to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

/// For each series, what must be added to its description to tell it from another's: nothing, or its arm and run.
pub(super) fn tiebreaks<K: PartialEq>(series: &[Series], describe: impl Fn(&ArmSummary) -> K) -> Vec<Option<String>> {
    let tiebreak = |own: &Series| {
        let alike: Vec<&Series> = series.iter().filter(|other| describe(other.arm) == describe(own.arm)).collect();
        let namesakes = alike.iter().filter(|other| other.arm.name == own.arm.name).count();
        let run = if namesakes > 1 { format!(", run {}", own.place + 1) } else { String::new() };
        (alike.len() > 1).then(|| format!("{}{run}", own.arm.name))
    };
    series.iter().map(tiebreak).collect()
}

/// `Qwen3.5-9B 4-bit` as `qwen3_5_9b_4_bit`.
pub(super) fn slug(text: &str) -> String {
    text.to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}
