//! `context`: a series for each arm, and a row for each candidate at each length.

use super::{Accept, Context, Point, Row, Side};
use crate::analysis::stats;
use crate::formats::provenance::{self, Exceptions};
use crate::formats::series::{Request, Series, free_name, prefill, round, slug, tiebreaks};
use crate::lists::distinct;
use crate::model::{ArmSummary, Cell, Flag};
use crate::verdict::number;

const SCHEMA: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Clock {
    Client,
    Engine,
}

/// The measured cells of one arm on one task, and the words for its configuration.
struct Curve<'a> {
    series: &'a Series<'a>,
    cells: Vec<&'a Cell>,
    configuration: String,
    clock: Clock,
}

pub(crate) fn write(series: &[Series], request: &Request) -> Context {
    let curves = curves(series, request.selection.own_clock);
    let mut file = Context { schema: SCHEMA, ..Context::default() };
    let mut exceptions = Exceptions::new();
    for curve in &curves {
        let arm = curve.series.arm;
        let label = [&*arm.engine, &arm.label, &curve.configuration].join(" · ");
        file.series.push(super::Series {
            key: free_name(&slug(&label), |key| file.series.iter().any(|series| series.key == key)),
            engine: arm.engine.clone(),
            model: arm.label.clone(),
            arm: curve.configuration.clone(),
            label,
            featured: arm.featured,
            points: curve.cells.iter().map(|cell| point(cell, arm, curve.clock)).collect(),
        });
    }
    let compared_with = |curve: &Curve, other: &Curve| {
        other.series.place == curve.series.place
            && other.series.baseline().is_some_and(|it| it.name == curve.series.arm.name)
    };
    let is_only_a_baseline =
        |curve: &Curve| curve.series.baseline().is_none() && curves.iter().any(|it| compared_with(curve, it));
    for curve in curves.iter().filter(|curve| curve.clock == Clock::Client && !is_only_a_baseline(curve)) {
        let pairs_with = |other: &&Curve| {
            let is_alike = is_one_model(curve.series, other.series.arm) && other.cells[0].task == curve.cells[0].task;
            other.clock == Clock::Client && compared_with(other, curve) && is_alike
        };
        let baseline = curves.iter().find(pairs_with);
        for cell in &curve.cells {
            let row = row(cell, curve, baseline);
            note_withheld(&row, file.rows.len(), &mut exceptions);
            file.rows.push(row);
        }
    }
    file.series.sort_by_key(|series| !series.featured);
    Context { provenance: Some(provenance::of(series, request, exceptions)), ..file }
}

/// Servers spell one model in many ways, so only a label or known weights tell two apart.
fn is_one_model(candidate: &Series, baseline: &ArmSummary) -> bool {
    let mut planned = candidate.run.manifest.plan.arms.iter();
    let is_labelled =
        planned.any(|arm| arm.labels.model.is_some() && [&candidate.arm.name, &baseline.name].contains(&&arm.name));
    let differ = candidate.comparison().is_some_and(|comparison| comparison.flags.contains(&Flag::DifferentWeights));
    candidate.arm.model == baseline.model || !(is_labelled || differ)
}

fn curves<'a>(series: &'a [Series], own_clock: bool) -> Vec<Curve<'a>> {
    let drafting = |arm: &ArmSummary| arm.drafting.clone().unwrap_or_else(|| "no spec".to_owned());
    let tiebreaks = tiebreaks(series, |arm| (arm.engine.clone(), arm.label.clone(), drafting(arm)));
    let tasks = distinct(series.iter().flat_map(Series::measured).map(|cell| &cell.task));
    let mut curves = Vec::new();
    for (series, tiebreak) in series.iter().zip(tiebreaks) {
        for &task in &tasks {
            let mut cells: Vec<&Cell> = series.measured().filter(|cell| &cell.task == task).collect();
            cells.sort_by_key(|cell| cell.context);
            let clocks = match own_clock && cells.iter().any(|cell| cell.figures.engine_decode_tok_s.is_some()) {
                true => vec![(Clock::Client, Some("HTTP")), (Clock::Engine, Some("Engine"))],
                false => vec![(Clock::Client, None)],
            };
            for (clock, name) in clocks.into_iter().filter(|_| !cells.is_empty()) {
                let details = [tiebreak.as_deref(), (tasks.len() > 1).then_some(task.as_str()), name];
                let configuration =
                    details.iter().flatten().fold(drafting(series.arm), |all, it| format!("{all}, {it}"));
                curves.push(Curve { series, cells: cells.clone(), configuration, clock });
            }
        }
    }
    curves
}

fn point(cell: &Cell, arm: &ArmSummary, clock: Clock) -> Point {
    let figures = &cell.figures;
    let (ttft, decode) = match clock {
        Clock::Client => (figures.ttft_s, figures.decode_tok_s),
        Clock::Engine => (figures.engine_prefill_s, figures.engine_decode_tok_s),
    };
    let al = figures.acceptance_length.or(arm.drafting.is_none().then_some(1.0));
    let isl_target = cell.context.unwrap_or_default();
    Point {
        isl_target,
        isl_short: number::context(isl_target),
        isl: figures.prompt_tokens,
        decode: round(decode, 2),
        prefill: round(prefill(cell, ttft), 1),
        ttft: round(ttft, 3),
        step_ms: round(stats::quotient(al.map(|al| 1000.0 * al), decode), 2),
        al: round(al, 3),
        accept_pct: round(figures.acceptance_rate, 4),
        derived: cell.flags.contains(&Flag::Derived),
    }
}

fn row(cell: &Cell, curve: &Curve, baseline: Option<&Curve>) -> Row {
    let arm = curve.series.arm;
    let side = |key: String, cell: &Cell, curve: &Curve| {
        let Point { decode, prefill, ttft, step_ms, al, derived, .. } = point(cell, curve.series.arm, Clock::Client);
        let accept = Some(Accept { unit: "AL".to_owned(), mean: al, derived });
        Side { key, decode, prefill, ttft, accept, arm: curve.configuration.clone(), step_ms }
    };
    let [baseline_key, key] = baseline.map_or([String::new(), arm.key.clone()], |it| curve.series.keys(it.series.arm));
    let baseline = baseline.and_then(|curve| {
        let theirs = curve.cells.iter().find(|other| other.case == cell.case && other.is_measured())?;
        Some(Side { step_ms: None, ..side(baseline_key, theirs, curve) })
    });
    let ratios = curve.series.comparison().and_then(|it| it.rows.iter().find(|row| row.case == cell.case));
    let ratios = ratios.filter(|_| baseline.is_some());
    let isl_target = cell.context.unwrap_or_default();
    Row {
        model: arm.label.clone(),
        isl_target,
        isl_short: number::context(isl_target),
        isl: cell.figures.prompt_tokens,
        candidate: side(key, cell, curve),
        baseline,
        ratio: round(ratios.and_then(|row| row.ratios[crate::model::Metric::Decode]), 2),
        ttft_ratio: round(ratios.and_then(|row| row.ratios[crate::model::Metric::Ttft]), 2),
    }
}

fn note_withheld(row: &Row, index: usize, exceptions: &mut Exceptions) {
    let Some(baseline) = &row.baseline else { return };
    let ratios = [
        ("ratio", row.ratio, baseline.decode.and(row.candidate.decode)),
        ("ttft_ratio", row.ttft_ratio, baseline.ttft.and(row.candidate.ttft)),
    ];
    for (field, ..) in ratios.into_iter().filter(|(_, ratio, both)| ratio.is_none() && both.is_some()) {
        exceptions.insert(format!("rows[{index}].{field}"), "withheld: a flag under limitations forbids it".to_owned());
    }
}
