//! The rules of the `load` format.

use super::{FEW_REQUESTS, Load, Row};
use crate::formats::audit::{Audit, Unchecked};
use crate::store::sums::is_sha256;

pub(super) fn check(file: &Load, audit: &mut Audit) -> Unchecked {
    for (index, row) in file.rows.iter().enumerate() {
        check_row(row, &format!("rows[{index}]"), audit);
    }
    for (field, hash) in [("plan_sha256", &file.plan_sha256), ("derivation_sha256", &file.derivation_sha256)] {
        hash.iter().for_each(|hash| check_hash(field, hash, audit));
    }
    let requests = |row: &Row| Some(row.requests?.saturating_mul(row.repetitions?));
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

fn check_row(row: &Row, place: &str, audit: &mut Audit) {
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
