//! `single`: one arm on one case, a run for each round. Memory is in MiB throughout.

use std::slice;

use anyhow::Result;
use serde_json::Map;

use super::{Run, Single, System};
use crate::analysis::stats;
use crate::formats::provenance::{self, Exceptions};
use crate::formats::series::{Request, Series, slug};
use crate::model::{Cell, Flag, RoundFigures};
use crate::verdict::machine;

pub(crate) fn write(series: &Series, request: &Request) -> Result<Single> {
    let (cell, arm, manifest) = (series.cells[0], series.arm, &series.run.manifest);
    let case = manifest.cases.iter().find(|case| case.workload == cell.workload && case.id == cell.case);
    let runs: Vec<Run> = (1..).zip(cell.measured_rounds()).map(|(number, round)| run(number, round, series)).collect();
    let all = |figure: fn(&Run) -> Option<f64>| runs.iter().filter_map(figure).collect::<Vec<_>>();
    let mut provenance = provenance::of(slice::from_ref(series), request, Exceptions::new());
    provenance["arm"] = arm.name.clone().into();
    provenance["correct"] = cell.correct.into();
    provenance["memory_unit"] = "MiB".into();
    Ok(Single {
        model_path: arm.label.clone(),
        served_revision: None,
        image_path: case.and_then(|case| case.images.first().cloned()),
        prompt: if request.private { None } else { prompt(series, cell)? },
        max_tokens: case.map(|case| case.max_tokens.into()),
        system: system(series),
        model_load_time_seconds: arm.load_s,
        memory_after_load_mb: arm.memory_after_load_mib,
        num_warmup: Some(manifest.plan.warmup),
        num_runs: Some(runs.len() as u32),
        mean_tps: stats::mean(&all(|run| run.tokens_per_second)),
        std_tps: stats::population_deviation(&all(|run| run.tokens_per_second)),
        mean_elapsed_seconds: stats::mean(&all(|run| run.elapsed_seconds)),
        mean_peak_memory_mb: stats::mean(&all(|run| run.peak_memory_mb)),
        runs,
        provenance: Some(provenance),
    })
}

fn run(number: u32, round: &RoundFigures, Series { arm, .. }: &Series) -> Run {
    let figures = &round.figures;
    // A resident server keeps the start of an earlier round.
    let loaded = arm.identity.starts.iter().rfind(|start| start.round <= round.round).and_then(|it| it.memory_mib);
    let count = if round.flags.contains(&Flag::EstimatedTokens) { "estimated by bench" } else { "server usage" };
    Run {
        run: number,
        elapsed_seconds: figures.e2e_s,
        tokens_generated: figures.output_tokens,
        tokens_generated_source: Some(count.to_owned()),
        tokens_per_second: figures.decode_tok_s,
        tokens_per_second_source: Some("bench decode_tok_s, timed at the client".to_owned()),
        peak_memory_mb: figures.peak_memory_mib,
        memory_delta_mb: figures.peak_memory_mib.zip(loaded).map(|(peak, loaded)| peak - loaded),
        process_peak_rss_mb: figures.peak_resident_mib,
        prompt_tokens: figures.prompt_tokens,
        prompt_tokens_per_second: figures.prefill_tok_s,
        finish_reason: round.finish_reason.clone(),
    }
}

fn system(Series { summary, arm, .. }: &Series) -> System {
    let host = &summary.run.host;
    let versions = [
        (format!("{}_version", slug(&arm.engine)), arm.identity.server.version.clone().into()),
        ("bench_version".to_owned(), summary.run.bench_version.clone().into()),
    ];
    if machine::is_remote(arm) {
        return System { versions: Map::from_iter(versions), ..System::default() };
    }
    System {
        platform: host.os.clone(),
        processor: Some(host.arch.clone()),
        machine: Some(host.arch.clone()),
        chip: host.chip.clone(),
        total_memory_gb: machine::memory_gb(host),
        versions: Map::from_iter(versions),
    }
}

/// The last message of the first request, as sent, with `<image>` for each image.
fn prompt(series: &Series, cell: &Cell) -> Result<Option<String>> {
    let mut prompt = None;
    series.run.each_record(|record| {
        if prompt.is_none() && [&record.workload, &record.case, &record.arm] == [&cell.workload, &cell.case, &cell.arm]
        {
            prompt = record.request.asked().last_message();
        }
    })?;
    Ok(prompt)
}
