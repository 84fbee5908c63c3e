//! No verdict stands between arms that did not do the same work.

use serde_json::Value;

use crate::support::{Finished, Quirk, Sandbox, Script};

/// Gates the second script against the first, on one case of a fixed length. Gives the output and the case's row.
fn gate(baseline: Script, candidate: Script, flags: &str) -> (Finished, Value) {
    let (sandbox, baseline, candidate) = (Sandbox::new(), baseline.start(), candidate.start());
    let arms = format!("--arm old={} --arm new={}", baseline.url(), candidate.url());
    let rounds = "--rounds 3 --max-rounds 3 --warmup 0 --reference none";
    let finished = sandbox.bench(&format!("run --gate {arms} --only prose --max-tokens 32 {rounds} {flags} --out run"));
    (finished, sandbox.json("run/summary.json")["comparisons"][0]["rows"][0].take())
}

fn whole() -> Script {
    Script::default().tokens(32)
}

#[track_caller]
fn assert_withheld(row: &Value, ratio: &str, flag: &str) {
    assert!(row[ratio].is_null() && row["flags"].as_array().unwrap().contains(&flag.into()), "{row}");
}

#[test]
fn a_candidate_that_breaks_off_is_not_faster() {
    let (finished, row) = gate(whole(), whole().tokens(10), "--metric e2e");
    assert_withheld(&row, "e2e_x", "cut_off");
    assert!(!finished.exits(3).stdout.contains("is faster"));
}

#[test]
fn an_estimate_against_a_count_is_invalid() {
    let (finished, row) = gate(whole().quirk(Quirk::NoUsage), whole(), "--metric decode");
    assert_withheld(&row, "decode_x", "estimate_against_count");
    finished.exits(3);
}

#[test]
fn reasoning_on_one_arm_is_invalid() {
    let (finished, row) = gate(whole(), whole().quirk(Quirk::Reasoning), "");
    assert_withheld(&row, "ttft_x", "one_arm_reasoned");
    finished.exits(3);
}
