//! The rules of the three formats that are one table: `matrix`, `load` and `single`.

use std::collections::HashSet;

use super::range::{quotient, rounded, tokens};
use super::{Audit, Unchecked};
use crate::analysis::stats;
use crate::report::published::load::{self, FEW_REQUESTS};
use crate::report::published::{Load, Matrix, Single, single};
use crate::verify::hashes::is_sha256;

pub(super) fn matrix(file: &Matrix, audit: &mut Audit) -> Unchecked {
    let mut seen = HashSet::new();
    for (index, row) in file.rows.iter().enumerate() {
        let due = quotient(tokens(row.prompt_tokens), rounded(row.ttft_s, 3));
        let field = format!("[{index}].prefill_tok_s");
        audit.rounded("prefill_tok_s = prompt_tokens / ttft_s", &field, row.prefill_tok_s, 1, due);
        let is_new = seen.insert([&row.engine, &row.weights, &row.drafting, &row.task, &row.context]);
        audit.require("an arm has one row for a task and context", &format!("[{index}]"), is_new, || {
            "is a repeat".into()
        });
    }
    &["the measurements: prompt_tokens, ttft_s, decode_tok_s", "the descriptions: engine, weights, drafting"]
}

pub(super) fn load(file: &Load, audit: &mut Audit) -> Unchecked {
    for (index, row) in file.rows.iter().enumerate() {
        load_row(row, &format!("rows[{index}]"), audit);
    }
    for (field, hash) in [("plan_sha256", &file.plan_sha256), ("derivation_sha256", &file.derivation_sha256)] {
        hash.iter().for_each(|hash| check_hash(field, hash, audit));
    }
    let requests = |row: &load::Row| Some(row.requests?.saturating_mul(row.repetitions?));
    if file.rows.iter().filter_map(requests).any(|requests| requests < FEW_REQUESTS) {
        let says_so = file.limitations.iter().any(|sentence| sentence.to_lowercase().contains("p95"));
        let rule = "with under 20 requests, limitations warns of p95";
        audit.require(rule, "limitations", says_so, || "does not mention p95".to_owned());
    }
    &[
        "the measurements: percentiles, rates, peaks and GPU memory, since the file holds no single request",
        "whether the hashes are those of the sources, the plan and the derivation",
    ]
}

fn load_row(row: &load::Row, place: &str, audit: &mut Audit) {
    let field = format!("{place}.requests");
    if !audit.is_excused(&field) {
        audit.equal("requests = max(4, concurrency)", &field, row.requests, Some(row.due_requests()));
    }
    if let Some((min, max)) = row.actual_prompt_min.zip(row.actual_prompt_max) {
        let field = format!("{place}.actual_prompt_min");
        audit.require("actual_prompt_min is at most the max", &field, min <= max, || format!("is {min}, over {max}"));
    }
    let field = format!("{place}.first_visible_p95_s");
    if let Some((any, visible)) = row.first_output_p95_s.zip(row.first_visible_p95_s)
        && !audit.is_excused(&field)
    {
        let fault = || format!("is {visible}, before first_output_p95_s at {any}");
        audit.require("no visible output comes before the first output", &field, any <= visible, fault);
    }
    for (index, source) in row.sources.iter().enumerate() {
        check_hash(&format!("{place}.sources[{index}].sha256"), &source.sha256, audit);
    }
}

fn check_hash(field: &str, hash: &str, audit: &mut Audit) {
    audit
        .require("hashes have the form of a SHA-256", field, is_sha256(&hash.to_lowercase()), || "is malformed".into());
}

pub(super) fn single(file: &Single, audit: &mut Audit) -> Unchecked {
    const MEANS: &str = "the means follow from the runs";
    let all = |figure: fn(&single::Run) -> Option<f64>| file.runs.iter().filter_map(figure).collect::<Vec<_>>();
    let rates = all(|run| run.tokens_per_second);
    audit.exact(MEANS, "mean_tps", file.mean_tps, stats::mean(&rates));
    audit.exact(MEANS, "mean_elapsed_seconds", file.mean_elapsed_seconds, stats::mean(&all(|run| run.elapsed_seconds)));
    audit.exact(MEANS, "mean_peak_memory_mb", file.mean_peak_memory_mb, stats::mean(&all(|run| run.peak_memory_mb)));

    // A small deviation of large rates keeps few exact digits, so the tolerance is the rates'.
    let (due, scale) = (stats::population_deviation(&rates), stats::max(&rates).unwrap_or(0.0));
    let is_near = file.std_tps.zip(due).is_some_and(|(stated, due)| (stated - due).abs() <= super::EXACT * scale);
    audit.equal(
        "std_tps is the population deviation",
        "std_tps",
        file.std_tps,
        if is_near { file.std_tps } else { due },
    );

    audit.equal("the runs are counted and numbered", "num_runs", file.num_runs, Some(file.runs.len() as u32));
    for (index, run) in file.runs.iter().enumerate() {
        let field = format!("runs[{index}].run");
        audit.equal("the runs are counted and numbered", &field, Some(run.run), Some(index as u32 + 1));
    }
    &[
        "the measurements: each run's time, counts, rates and memory, the load time and the memory after loading",
        "memory_delta_mb, whose starting point the file does not give",
        "the descriptions: model, image, prompt, system",
    ]
}
