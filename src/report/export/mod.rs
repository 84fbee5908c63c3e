//! Runs written in the five published formats. What was not measured is null or left out, never invented.

mod context;
mod load;
mod matrix;
mod provenance;
mod single;
mod tasks;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::published::Published;
use super::{Format, Input, Options, number};
use crate::analysis::stats;
use crate::lists::distinct;
use crate::model::{ArmSummary, Cell, Summary};
use crate::store::Run;
use crate::text;

/// Which part of the runs a published format shows. Its file records this, so that `verify` can write it again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Selection {
    /// The workload that a published format shows [default: that of its own name, else the first that suits]
    #[arg(long, value_name = "NAME")]
    pub workload: Option<String>,
    /// The arm that `load` and `single` show [default: the featured one, else the first candidate]
    #[arg(long, value_name = "NAME")]
    pub arm: Option<String>,
    /// The case that `single` shows [default: the first]
    #[arg(long, value_name = "ID")]
    pub case: Option<String>,
    /// In `context`, add a series by each engine's own clock
    #[arg(long)]
    pub own_clock: bool,
}

/// One arm of one run, with its cells in the chosen workload.
struct Series<'a> {
    /// The run's place among the inputs.
    place: usize,
    run: &'a Run,
    summary: &'a Summary,
    arm: &'a ArmSummary,
    cells: Vec<&'a Cell>,
}

pub(super) fn file(inputs: &[Input], format: Format, options: &Options) -> Result<Published> {
    let series = select(inputs, format, &options.selection)?;
    Ok(match format {
        Format::Tasks => Published::Tasks(tasks::write(&series, &all_series(inputs, tasks::is_of_agent), options)?),
        Format::Matrix => Published::Matrix(matrix::write(&series)),
        Format::Context => Published::Context(context::write(&series, options)),
        Format::Load => Published::Load(load::write(&series[0], options)),
        Format::Single => Published::Single(single::write(&series[0], options)?),
        _ => bail!("`{format}` is not one of the published formats"),
    })
}

/// What the user should hear that the file cannot say: the choices made for them, and a bare array's doubts.
pub fn caveats(inputs: &[Input], format: Format, options: &Options) -> Vec<String> {
    let inputs = &*super::shown(inputs, options.private);
    let selection = &options.selection;
    let shown = if format.is_published() { select(inputs, format, selection).unwrap_or_default() } else { Vec::new() };
    let Some(cell) = shown.first().and_then(|series| series.cells.first()) else { return Vec::new() };
    let fitting = all_series(inputs, |cell| fits(format, cell, false));
    let cells = || fitting.iter().flat_map(|series| &series.cells);
    let others = || cells().filter(|other| other.workload == cell.workload);
    let choices = [
        ("workload", &cell.workload, selection.workload.is_none() && others().count() < cells().count()),
        ("arm", &cell.arm, selection.arm.is_none() && shows_one_arm(format) && others().any(|it| it.arm != cell.arm)),
        (
            "case",
            &cell.case,
            selection.case.is_none() && format == Format::Single && others().any(|it| it.case != cell.case),
        ),
    ];
    let choices = choices.into_iter().filter(|&(.., was_open)| was_open);
    let mut caveats: Vec<String> =
        choices.map(|(what, name, _)| format!("This shows the {what} `{name}`; --{what} chooses another.")).collect();
    if format == Format::Matrix {
        caveats.extend(provenance::limitations(&shown));
    }
    caveats
}

fn shows_one_arm(format: Format) -> bool {
    matches!(format, Format::Load | Format::Single)
}

/// Whether a format can show a cell. A built-in workload that has a format of its own suits another only if named.
fn fits(format: Format, cell: &Cell, is_named: bool) -> bool {
    let is_alone = cell.concurrency == 1 && cell.rate.is_none();
    let is_own = is_named || cell.workload == own_workload(format);
    let is_free = is_own || !["matrix", "context", "load", "agent", "vision"].contains(&cell.workload.as_str());
    match format {
        Format::Context => is_free && is_alone && cell.context.is_some(),
        Format::Load => is_own || is_free && !is_alone,
        Format::Matrix | Format::Single => is_free && is_alone,
        _ => is_free,
    }
}

fn own_workload(format: Format) -> String {
    if format == Format::Single { "vision".to_owned() } else { format.to_string() }
}

/// The series of the one workload that a format shows. Only `tasks` may get none, since its extras can stand alone.
fn select<'a>(inputs: &'a [Input], format: Format, selection: &Selection) -> Result<Vec<Series<'a>>> {
    let cells = || inputs.iter().filter_map(Input::summary).flat_map(|summary| &summary.cells);
    let suitable = distinct(cells().filter(|cell| fits(format, cell, false)).map(|cell| &cell.workload));
    let (own, all) = (own_workload(format), distinct(cells().map(|cell| cell.workload.as_str())));
    let default = suitable.iter().find(|name| ***name == own).or(suitable.first()).copied();
    let workload = match &selection.workload {
        Some(name) => Some(known("workload", name, &all)?),
        None => default.map(String::as_str),
    };
    // A workload under load keeps its rows at concurrency 1.
    let mut series = all_series(inputs, |cell| Some(&*cell.workload) == workload && fits(format, cell, true));
    let has_extras = format == Format::Tasks && cells().any(|cell| tasks::is_of_agent(cell) && cell.is_measured());
    if !has_extras && !series.iter().any(|series| series.measured().next().is_some()) {
        if let Some(workload) = workload.filter(|_| !series.is_empty()) {
            bail!(
                "--format {format} has nothing to show: no request of `{workload}` completed\n  help: --format table says why"
            );
        }
        bail!(
            "--format {format} has nothing to show from the workload {}\n  help: measure it with `bench run --workload {own}`",
            workload.map_or_else(|| all.join(", "), str::to_owned)
        );
    }
    if shows_one_arm(format) {
        series = vec![one_arm(series, format, selection)?];
    }
    Ok(series)
}

fn one_arm<'a>(mut series: Vec<Series<'a>>, format: Format, selection: &Selection) -> Result<Series<'a>> {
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
    if format == Format::Single {
        chosen.cells = chosen.measured().take(1).collect();
    }
    Ok(chosen)
}

fn known<'a>(what: &str, name: &'a str, valid: &[&str]) -> Result<&'a str> {
    valid.contains(&name).then_some(name).with_context(|| format!("no {what} `{name}`; {}", text::suggest(name, valid)))
}

fn all_series(inputs: &[Input], keep: impl Fn(&Cell) -> bool) -> Vec<Series<'_>> {
    let mut all = Vec::new();
    for (place, input) in inputs.iter().enumerate() {
        let Input::Run { run, summary } = input else { continue };
        for arm in &summary.arms {
            let cells: Vec<&Cell> = summary.cells.iter().filter(|cell| cell.arm == arm.name && keep(cell)).collect();
            if !cells.is_empty() {
                all.push(Series { place, run, summary, arm, cells });
            }
        }
    }
    all
}

impl<'a> Series<'a> {
    fn measured(&self) -> impl Iterator<Item = &'a Cell> {
        self.cells.iter().copied().filter(|cell| cell.is_measured())
    }

    /// The comparison in which this arm is the candidate.
    fn comparison(&self) -> Option<&'a crate::analysis::Comparison> {
        self.summary.comparison(&self.cells.first()?.workload, &self.arm.name)
    }

    fn baseline(&self) -> Option<&'a ArmSummary> {
        self.summary.arm(&self.comparison()?.baseline)
    }

    /// The names of the baseline and of this arm inside keys, which must differ.
    fn keys(&self, baseline: &ArmSummary) -> [String; 2] {
        [baseline, self.arm].map(|arm| if baseline.key == self.arm.key { &arm.name } else { &arm.key }.clone())
    }
}

fn rounds(cell: &Cell) -> u32 {
    cell.measured_rounds().count() as u32
}

/// For the formats that state their decimals.
fn round(value: Option<f64>, decimals: i32) -> Option<f64> {
    value.map(|value| number::round(value, decimals))
}

/// The formats define this as one field over another, which a cell's own median over rounds need not equal.
fn prefill(cell: &Cell, seconds: Option<f64>) -> Option<f64> {
    cell.figures.prefill_tok_s.and(stats::quotient(cell.figures.prompt_tokens.map(|tokens| tokens as f64), seconds))
}

/// `wanted`, or the first of `wanted_2`, `wanted_3`, ... that is free.
fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    [wanted.to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

/// For each series, what must be added to its description to tell it from another's: nothing, or its arm and run.
fn tiebreaks<K: PartialEq>(series: &[Series], describe: impl Fn(&ArmSummary) -> K) -> Vec<Option<String>> {
    let tiebreak = |own: &Series| {
        let alike: Vec<&Series> = series.iter().filter(|other| describe(other.arm) == describe(own.arm)).collect();
        let namesakes = alike.iter().filter(|other| other.arm.name == own.arm.name).count();
        let run = if namesakes > 1 { format!(", run {}", own.place + 1) } else { String::new() };
        (alike.len() > 1).then(|| format!("{}{run}", own.arm.name))
    };
    series.iter().map(tiebreak).collect()
}

/// `Qwen3.5-9B 4-bit` as `qwen3_5_9b_4_bit`.
fn slug(text: &str) -> String {
    text.to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}
