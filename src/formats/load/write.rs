//! `load`: one arm's cells, with sentences for what they cannot show.

use std::slice;

use super::{FEW_REQUESTS, Load, Row};
use crate::formats::provenance::{self, Exceptions};
use crate::formats::series::{Request, Series, rounds};
use crate::model::Cell;

pub(crate) fn write(series: &Series, request: &Request) -> Load {
    let summary = series.summary;
    let cells: Vec<&Cell> = series.measured().collect();
    let rows: Vec<Row> = cells.iter().map(|cell| row(cell, series)).collect();
    let mut exceptions = Exceptions::new();
    for (index, row) in rows.iter().enumerate() {
        if row.requests != Some(row.due_requests()) {
            let reason = "the plan set another number: open-loop arrivals, or no stated concurrency";
            exceptions.insert(format!("rows[{index}].requests"), reason.to_owned());
        }
        if row.first_visible_p95_s.is_some() && row.first_visible_p95_s < row.first_output_p95_s {
            let reason = "some replies were all reasoning, so fewer requests stand behind it";
            exceptions.insert(format!("rows[{index}].first_visible_p95_s"), reason.to_owned());
        }
    }
    let mut provenance = provenance::of(slice::from_ref(series), request, exceptions);
    provenance["cases"] = cells.iter().map(|cell| cell.case.as_str()).collect();
    Load {
        arm: series.arm.name.clone(),
        workload: Some(series.cells[0].workload.clone()),
        plan_path: Some(crate::store::MANIFEST.to_owned()),
        plan_sha256: Some(summary.plan_sha256.clone()),
        derivation_sha256: Some(summary.derivation_sha256.clone()),
        limitations: limitations(&cells).into_iter().chain(provenance::limitations([series])).collect(),
        rows,
        provenance: Some(provenance),
    }
}

fn row(cell: &Cell, series: &Series) -> Row {
    let (load, whole) = (&cell.load, |mib: Option<f64>| mib.map(|mib| mib.round() as u64));
    Row {
        nominal_context: cell.context,
        concurrency: load.concurrency_reached.filter(|_| cell.rate.is_some()).unwrap_or(cell.concurrency),
        requests: cell.rounds.iter().map(|round| round.requests).max(),
        repetitions: Some(rounds(cell)),
        actual_prompt_min: load.prompt_tokens_min,
        actual_prompt_max: load.prompt_tokens_max,
        first_output_p95_s: load.first_output_p95_s,
        first_visible_p95_s: load.first_visible_p95_s,
        decode_tokens_s_p50: load.decode_tok_s_p50,
        aggregate_output_tokens_s: cell.figures.total_tok_s,
        engine_running_peak: load.engine_running_peak,
        engine_waiting_peak: load.engine_waiting_peak,
        gpu_used_peak_mib: whole(load.gpu_used_peak_mib),
        gpu_free_min_mib: whole(load.gpu_free_min_mib),
        sources: series.summary.sources.clone(),
    }
}

fn limitations(cells: &[&Cell]) -> Vec<String> {
    let mut sentences = Vec::new();
    if cells.iter().any(|cell| cell.requests - cell.failed < FEW_REQUESTS) {
        sentences.push(format!(
            "In rows with under {FEW_REQUESTS} requests in all, p95 is the maximum, not a tail estimate."
        ));
    }
    if let Some(rate) = cells.iter().find_map(|cell| cell.rate) {
        sentences.push(format!(
            "Requests arrived at {rate} a second (open loop); concurrency is the most that were in flight."
        ));
    }
    for Cell { case, concurrency, load, .. } in cells.iter().filter(|cell| cell.rate.is_none()) {
        if let Some(reached) = load.concurrency_reached.filter(|reached| reached < concurrency) {
            sentences
                .push(format!("On {case}, at most {reached} of the {concurrency} requests asked for were in flight."));
        }
        if let Some(running) =
            load.engine_running_peak.filter(|&peak| *concurrency > 1 && peak < f64::from(*concurrency))
        {
            sentences.push(format!(
                "On {case}, the engine was seen to run at most {running} of {concurrency} requests at once."
            ));
        }
    }
    if cells.iter().all(|cell| cell.load.engine_running_peak.is_none()) {
        sentences.push("The server reported no gauges of running and waiting requests.".to_owned());
    }
    sentences
}
