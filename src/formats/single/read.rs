//! Anyone's `single` file, for the page, the terminal and a spreadsheet.

use serde_json::json;

use super::Single;
use crate::document::{Block, Document, Table};
use crate::formats::shape::{Appendix, Fields, arm, cell, rows_under};
use crate::lists::{distinct, join, known};
use crate::model::{Figures, Summary};
use crate::verdict::number;

pub(super) fn summary(file: &Single) -> Summary {
    let name = &file.model_path;
    let cells = file.runs.iter().map(|run| {
        let figures = Figures {
            prompt_tokens: run.prompt_tokens,
            output_tokens: run.tokens_generated,
            e2e_s: run.elapsed_seconds,
            prefill_tok_s: run.prompt_tokens_per_second,
            decode_tok_s: run.tokens_per_second,
            ..Default::default()
        };
        cell(name, &format!("Run {}", run.run), "", None, figures)
    });
    let mut summary = Summary { arms: vec![arm(name, name, "", name)], cells: cells.collect(), ..Default::default() };
    summary.run.host.chip = file.system.chip.clone();
    summary
}

/// Memory keeps the file's unit, which may be MB or MiB.
pub(super) fn appendix(file: &Single) -> Appendix {
    let system = &file.system;
    let megabytes = |size: f64| format!("{} MB", number::fixed(size, 0));
    let memory = system.total_memory_gb.map(|size| format!("{} GB", number::fixed(size, 0)));
    let version = |(name, version): (&String, &serde_json::Value)| {
        Some(format!("{} {}", name.strip_suffix("_version")?, version.as_str()?))
    };
    let spread = file.std_tps.map(|deviation| format!(", population deviation {}", number::rate(deviation)));
    let facts = known([
        ("Machine", Some(join([&system.chip, &memory, &system.platform].into_iter().flatten(), ", "))),
        ("Versions", Some(join(system.versions.iter().filter_map(version), ", "))),
        ("Image", file.image_path.clone()),
        ("Prompt", file.prompt.clone()),
        ("Mean rate", file.mean_tps.map(|mean| format!("{} tok/s{}", number::rate(mean), spread.unwrap_or_default()))),
        ("Rate from", Some(join(distinct(file.runs.iter().flat_map(|run| &run.tokens_per_second_source)), ", "))),
        ("Load time", file.model_load_time_seconds.map(number::seconds)),
        ("Memory after load", file.memory_after_load_mb.map(megabytes)),
        ("Mean peak memory", file.mean_peak_memory_mb.map(megabytes)),
    ]);
    Appendix { facts, ..Default::default() }
}

pub(super) fn digest(document: &mut Document, file: &Single) {
    let facts = [Some(&file.model_path), file.image_path.as_ref(), file.system.chip.as_ref()];
    document.push(Block::Heading(facts.into_iter().flatten().cloned().collect::<Vec<_>>().join(" · ")));
    document.table(
        Table::of(&file.runs)
            .figure("Run", |run| run.run.to_string())
            .figure("Prompt\ntokens", |run| number::integer(run.prompt_tokens))
            .figure("Reply\ntokens", |run| number::integer(run.tokens_generated))
            .figure("Prefill\ntok/s", |run| number::rate(run.prompt_tokens_per_second))
            .figure("Decode\ntok/s", |run| number::rate(run.tokens_per_second))
            .figure("End\nto end", |run| number::seconds(run.elapsed_seconds))
            .figure("Peak\nmemory", |run| number::rate(run.peak_memory_mb)),
    );
    document.push(Block::Text(format!(
        "Mean {} tok/s, deviation {}. Loaded in {}. Memory is in the file's own unit, MB or MiB.",
        number::rate(file.mean_tps),
        number::rate(file.std_tps),
        number::seconds(file.model_load_time_seconds),
    )));
}

pub(super) fn rows(file: &Single) -> Vec<Fields> {
    rows_under(json!({"model": file.model_path}), &file.runs)
}
