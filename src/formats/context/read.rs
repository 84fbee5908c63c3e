//! Anyone's `context` file, for the page, the terminal and a spreadsheet.

use serde_json::json;

use crate::document::{Block, Document, Table, name};
use crate::formats::context::{self, Context};
use crate::formats::shape::{Fields, arm, cell, rows_under};
use crate::lists::{distinct, group_by, join};
use crate::model::{ArmSummary, Cell, Comparison, Figures, Flag, Row, Summary};
use crate::verdict::number;

pub(super) fn summary(file: &Context) -> Summary {
    let mut summary = Summary::default();
    for series in &file.series {
        let key = join([&series.engine, &series.arm], " · ");
        summary
            .arms
            .push(ArmSummary { featured: series.featured, ..arm(&series.key, &key, &series.engine, &series.model) });
        for point in &series.points {
            let figures = Figures {
                prompt_tokens: point.isl,
                decode_tok_s: point.decode,
                prefill_tok_s: point.prefill,
                ttft_s: point.ttft,
                step_ms: point.step_ms,
                acceptance_length: point.al,
                acceptance_rate: point.accept_pct,
                ..Default::default()
            };
            let flags = if point.derived { vec![Flag::Derived] } else { Vec::new() };
            let cell = cell(&series.key, "prompt", "Prompt", Some(point.isl_target.to_string()), figures);
            summary.cells.push(Cell { context: Some(point.isl_target), flags, ..cell });
        }
    }
    let pairs = file.rows.iter().filter_map(|row| {
        Some(([series_of(file, row, row.baseline.as_ref()?)?, series_of(file, row, &row.candidate)?], row))
    });
    for ([baseline, candidate], rows) in group_by(pairs, |(arms, _)| *arms) {
        let rows = rows.into_iter().map(|(_, row)| {
            let case = format!("prompt@{}", row.isl_target);
            Row {
                case,
                concurrency: 1,
                ratios: [(crate::model::Metric::Decode, row.ratio), (crate::model::Metric::Ttft, row.ttft_ratio)]
                    .into(),
                ..Default::default()
            }
        });
        let (baseline, candidate) = (baseline.to_owned(), candidate.to_owned());
        summary.comparisons.push(Comparison { baseline, candidate, rows: rows.collect(), ..Default::default() });
    }
    summary
}

/// A row does not name its series. It is the one of that model and configuration whose figures are nearest.
fn series_of<'a>(file: &'a Context, row: &context::Row, side: &context::Side) -> Option<&'a str> {
    let apart = |a: Option<f64>, b: Option<f64>| a.zip(b).map_or(0.0, |(a, b)| (a / b).ln().abs());
    let alike = file.series.iter().filter(|series| series.model == row.model && series.arm == side.arm);
    let distances = alike.filter_map(|series| {
        let point = series.points.iter().find(|point| point.isl_target == row.isl_target)?;
        Some((apart(point.decode, side.decode) + apart(point.ttft, side.ttft), series.key.as_str()))
    });
    distances.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, key)| key)
}

pub(super) fn digest(document: &mut Document, file: &Context) {
    let mut lengths = distinct(file.series.iter().flat_map(|series| &series.points).map(|point| point.isl_target));
    lengths.sort_unstable();
    let mut add = |heading: &str, figure: fn(&context::Point) -> String| {
        document.push(Block::Heading(heading.to_owned()));
        let table = Table::of(&file.series)
            .group("Model", |series| name(&series.model))
            .text("Engine", |series| name(&series.engine))
            .text("Arm", |series| name(&series.arm));
        let title = |&length: &u64| number::context(length);
        document.table(table.spread(&lengths, title, |series, &length| {
            series.points.iter().find(|point| point.isl_target == length).map_or(number::MISSING.to_owned(), figure)
        }));
    };
    add("Decode, tok/s", |point| number::rate(point.decode));
    add("TTFT", |point| number::seconds(point.ttft));
    add("Prefill, tok/s", |point| number::rate(point.prefill));
    add("Tokens a step (~ where inferred)", |it| {
        format!("{}{}", if it.derived { "~" } else { "" }, number::decimal(it.al))
    });

    let pairs: Vec<_> = file.rows.iter().filter_map(|row| Some((row, row.baseline.as_ref()?))).collect();
    let arms = |(row, baseline): &(&context::Row, &context::Side)| {
        format!("{} vs {}, {}", name(&row.candidate.key), name(&baseline.key), name(&row.model))
    };
    document.table(
        Table::of(&pairs)
            .group("Comparison", arms)
            .figure("Prompt", |(row, _)| number::context(row.isl_target))
            .figure("Decode ratio", |(row, _)| number::ratio(row.ratio))
            .figure("TTFT ratio", |(row, _)| number::ratio(row.ttft_ratio)),
    );
}

pub(super) fn rows(file: &Context) -> Vec<Fields> {
    let shared = |it: &context::Series| json!({"key": it.key, "engine": it.engine, "model": it.model, "arm": it.arm});
    file.series.iter().flat_map(|series| rows_under(shared(series), &series.points)).collect()
}
