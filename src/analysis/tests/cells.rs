//! Requests folded into rounds and cells.

use super::fixture::*;
use crate::model::{DraftCounts, Expect, Figures, Flag, Limits, Record, WarningKind};

fn rounds(records: impl IntoIterator<Item = Record>) -> Vec<Record> {
    (1..).zip(records).map(|(round, record)| record.at("a", "x", round)).collect()
}

#[test]
fn a_cell_is_the_geometric_mean_over_rounds() {
    let cell = cell(rounds([10.0, 40.0, 20.0, 400.0].map(|rate| paced(1.0, rate))));
    assert_near(cell.figures.decode_tok_s, 42.29485);
    assert_eq!((cell.requests, cell.rounds.len()), (4, 4));
}

#[test]
fn a_failure_is_counted_and_is_in_no_figure() {
    let fast = || paced(0.001, 500.0).failed("out of memory");
    let mixed = cell(rounds([plain(), fast(), fast()]));
    assert_eq!((mixed.requests, mixed.failed, &mixed.errors[..]), (3, 2, &["out of memory".to_owned()][..]));
    assert_eq!(mixed.figures, cell([plain()]).figures);
    assert_eq!(cell([fast()]).figures, Figures::default());
}

#[test]
fn a_skipped_case_is_neither_a_request_nor_a_gap() {
    let summary = summarize(&manifest(&["a"], &["x"], 4), [plain().skipped()]);
    let cell = &summary.cells[0];
    assert_eq!((cell.requests, cell.failed, cell.skipped.as_deref()), (0, 0, Some("too long")));
    assert_eq!(summary.warnings, []);
}

#[test]
fn an_interrupted_batch_counts_only_once_it_is_sent_again() {
    let torn = batch([paced(9.0, 1.0), plain()]).remove(0);
    let summary = summarize(&manifest(&["a"], &["x"], 1), [torn.clone()]);
    assert_eq!(summary.cells[0].requests, 0);
    assert!(
        summary.warnings.iter().any(|it| it.kind == WarningKind::Incomplete && it.with_quote().contains("1 record"))
    );

    let again = batch([plain(), plain()].map(|record| record.with(|it| it.attempt = 1)));
    let cell = cell([vec![torn], again].concat());
    assert_eq!((cell.requests, cell.figures.ttft_s), (2, Some(0.1)));
}

#[test]
fn the_total_rate_spans_the_whole_batch() {
    let cell = cell(batch([plain(), plain().sent(100, 100), plain().sent(300, 300)]));
    assert_near(cell.figures.total_tok_s, 33.0 / 0.5);
    assert_eq!(cell.load.concurrency_reached, Some(2));
}

#[test]
fn requests_that_only_touch_do_not_overlap() {
    let second = || paced(0.9, 100.0);
    assert_eq!(cell(batch([second(), second().sent(1000, 1000)])).load.concurrency_reached, Some(1));
}

#[test]
fn latency_also_counts_from_when_a_request_was_due() {
    let cell = cell(batch((0..10).map(|at| paced(0.4, 100.0).sent(100 * at, 500 * at))));
    assert_near(cell.figures.ttft_s, 0.4);
    assert_near(cell.load.first_output_p50_s, 2.0);
    assert_near(cell.load.first_output_p95_s, 4.0);
}

#[test]
fn failed_and_late_requests_miss_the_limits() {
    let mut manifest = manifest(&["a"], &["x"], 1);
    let requests = batch([plain(), plain().sent(0, 900), paced(0.1, 20.0), plain().failed("no")]);
    assert_eq!(summarize(&manifest, requests.clone()).cells[0].load.within_limits, None);
    manifest.plan.limits = Limits { ttft_s: Some(0.5), decode_tok_s: Some(50.0) };
    assert_eq!(summarize(&manifest, requests).cells[0].load.within_limits, Some(0.25));
}

#[test]
fn draft_counts_are_summed_before_dividing() {
    let cell = cell(rounds([plain().drafts(2, 2), plain().drafts(18, 3)]));
    assert_near(cell.figures.acceptance_rate, 0.25);
    assert_near(cell.figures.acceptance_length, 20.0 / 15.0);
    assert_near(cell.figures.step_ms, 1000.0 * (20.0 / 15.0) / 100.0);
    assert_eq!(cell.flags, [Flag::Derived]);
}

#[test]
fn reported_steps_need_no_inference() {
    let cell = cell([plain().drafts(8, 5).with(|it| it.reply.server.draft.steps = Some(4))]);
    assert_eq!((cell.figures.acceptance_length, cell.flags), (Some(2.5), vec![]));
}

#[test]
fn the_servers_counters_belong_to_the_whole_batch() {
    let counters = DraftCounts { drafted: Some(20), accepted: Some(10), steps: None };
    let last = plain().with(|it| it.batch.as_mut().unwrap().draft = counters);
    let figures = cell(batch([plain(), last.clone()])).figures;
    assert_eq!((figures.acceptance_rate, figures.acceptance_length), (Some(0.5), Some(2.0)));
    assert_eq!(cell(batch([plain().failed("no"), last])).figures.acceptance_rate, None);
}

#[test]
fn silence_means_no_drafts_only_from_a_server_that_reports_them() {
    let fold = |draft: &str, reports, records| {
        let mut manifest = manifest(&["a"], &["x"], 2);
        (manifest.arms[0].draft, manifest.arms[0].server.reports_drafts) = (Some(draft.into()), reports);
        let cell = summarize(&manifest, rounds(records)).cells.remove(0);
        (cell.flags, cell.figures.acceptance_length)
    };
    assert_eq!(fold("lookup", true, [plain(), plain()]), (vec![Flag::NoDrafts], Some(1.0)));
    assert_eq!(fold("lookup", false, [plain(), plain()]), (vec![], None));
    assert_eq!(fold("none", true, [plain(), plain()]), (vec![], None));
    assert_eq!(fold("lookup", true, [plain(), plain().drafts(8, 4)]), (vec![Flag::Derived], Some(1.25)));
}

#[test]
fn an_arm_that_drafts_unasked_is_not_described_as_plain() {
    let drafting = |records| summarize(&manifest(&["a"], &["x"], 2), rounds(records)).arms.remove(0).drafting;
    assert_eq!(drafting([plain(), plain().drafts(8, 4)]).as_deref(), Some("on"));
    assert_eq!(drafting([plain(), plain()]), None);
}

#[test]
fn an_answer_is_correct_only_if_it_always_is() {
    let mut manifest = manifest(&["a"], &["x"], 2);
    manifest.cases[0].expect = Some(Expect { contains: vec!["yes".into()], ..Default::default() });
    let correct = |records| summarize(&manifest, rounds(records)).cells[0].correct;
    assert_eq!(correct([plain().ending("yes"), plain().failed("no")]), Some(true));
    assert_eq!(correct([plain().ending("yes"), plain().ending("yes</think>no").stopped()]), Some(false));
    assert_eq!(correct([plain().ending("yes"), plain().ending("cut at the cap")]), None);
    assert_eq!(correct([plain().failed("no"), plain().failed("no")]), None);
}

#[test]
fn memory_is_the_peak_and_energy_is_shared_among_the_tokens() {
    let sampled = |mib, joules| {
        plain().with(|it| {
            let host = &mut it.batch.as_mut().unwrap().host;
            (host.resident_peak_mib, host.footprint_peak_mib, host.energy_j) = (Some(50.0), Some(mib), Some(joules));
        })
    };
    let figures = cell(rounds([sampled(700.0, 22.0), sampled(900.0, 44.0)])).figures;
    assert_eq!((figures.peak_memory_mib, figures.peak_resident_mib), (Some(900.0), Some(50.0)));
    assert_near(figures.energy_j_per_token, 8f64.sqrt());
}

#[test]
fn weights_count_as_memory_whether_they_are_mapped_or_copied() {
    let mut manifest = manifest(&["a", "b"], &["x"], 1);
    manifest.arms[0].starts.push(crate::model::Start { memory_mib: Some(300.0), ..Default::default() });
    let mut manifest = manifest;
    manifest.arms[0].mapped_weights_mib = Some(4000.0);
    let mut summarizer = crate::analysis::Summarizer::new(&manifest, crate::analysis::Definitions::TODAY);
    for (arm, footprint) in [("a", 500.0), ("b", 4500.0)] {
        summarizer.add(plain().with(|it| {
            it.arm = arm.into();
            it.batch.as_mut().unwrap().host.footprint_peak_mib = Some(footprint);
        }));
    }
    let summary = summarizer.finish(Vec::new(), &[]);
    let peaks = summary.cells.iter().flat_map(|cell| [cell.figures, cell.rounds[0].figures]);
    assert_eq!(peaks.map(|figures| figures.peak_memory_mib).collect::<Vec<_>>(), [Some(4500.0); 4]);
    assert_eq!(summary.arms[0].memory_after_load_mib, Some(4300.0));
}
