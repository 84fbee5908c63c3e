//! Whatever parses must give a summary and a verdict, with no panic and no figure that JSON cannot hold.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::fixture::*;
use crate::analysis::token_timeline;
use crate::model::*;
use crate::verdict::gate::{Design, judge};

fn count() -> impl Strategy<Value = u64> {
    prop_oneof![2 => 0..40u64, 2 => (0..400u64).prop_map(|ms| ms * MS), 1 => select(&[0, u64::MAX - 1, u64::MAX][..])]
}

fn figure() -> impl Strategy<Value = Option<f64>> {
    option::of(select(&[0.0, -1.0, 5e-324, 1e-300, 0.5, 1e300, f64::MAX, f64::MIN][..]))
}

fn drafts() -> impl Strategy<Value = DraftCounts> {
    [(); 3].map(|()| option::of(count())).prop_map(|[drafted, accepted, steps]| DraftCounts {
        drafted,
        accepted,
        steps,
    })
}

fn read() -> impl Strategy<Value = Read> {
    let words = select(&["", " ", "a", "語語", " word", "<think>", "</think>", "{\"a\":1e999}", "[1.0]"][..]);
    (count(), select(&[0, 1, 1, 1, u32::MAX][..]), words, 0..6, option::of(count())).prop_map(
        |(at_ns, events, words, kind, tokens)| {
            let read = match kind {
                0 => reasoning(0, words),
                1 => call(0, "", words),
                _ => text(0, words),
            };
            Read { at_ns, events, tokens, ..read }
        },
    )
}

prop_compose! {
    fn record()(
        (arm, case, round) in (select(&["a", "b", "?"][..]), select(&["x", "y"][..]), select(&[0, 1, 2, 3, u32::MAX][..])),
        (index, attempt, outcome, closes) in (0..3u32, 0..2u32, 0..8, prop::bool::weighted(0.8)),
        (reads, sorted) in (vec(read(), 0..8), any::<bool>()),
        [due_ns, sent_ns, end_ns, text_bytes, tool_bytes, client_lag_ns] in [(); 6].map(|()| count()),
        [finish_ns, prompt_tokens, completion_tokens, cached_tokens, reasoning_tokens] in [(); 5].map(|()| option::of(count())),
        [prefill_s, decode_s, resident_peak_mib, energy_j, other_cores] in [(); 5].map(|()| figure()),
        (draft, counters) in (drafts(), drafts()),
    ) -> Record {
        let record = match (outcome, reply(reads, 0).at(arm, case, round)) {
            (0, record) => record.failed("no"),
            (1, record) => record.skipped(),
            (2..5, record) => record.stopped(),
            (_, record) => record,
        };
        record.with(|it| {
            if sorted {
                it.reply.reads.sort_by_key(|read| read.at_ns);
            }
            (it.index, it.attempt, it.due_ns, it.sent_ns) = (index, attempt, due_ns, sent_ns);
            (it.request.text_bytes, it.request.tool_bytes) = (text_bytes, tool_bytes);
            it.request.body = serde_json::json!({"max_tokens": cached_tokens, "ignore_eos": sorted});
            (it.reply.finish_ns, it.reply.end_ns) = (finish_ns, end_ns);
            it.reply.usage = Usage { prompt_tokens, completion_tokens, cached_tokens, reasoning_tokens };
            it.reply.server = ServerFigures { prefill_s, decode_s, draft };
            let host = HostSample { resident_peak_mib, energy_j, other_cores, ..Default::default() };
            it.batch = closes.then(|| Batch { draft: counters, client_lag_ns, host, ..Default::default() });
        })
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_records_give_a_summary_that_json_can_hold(
        records in vec(record(), 0..40),
        arms in select(vec![&["a", "b"][..], &["a", "b"], &["b", "a", "a"], &["a"], &[]]),
        cases in select(vec![&["x", "y"][..], &["x"], &["x", "x"], &[]]),
        rounds in select(&[0, 1, 3, u32::MAX][..]),
    ) {
        for record in &records {
            prop_assert!(token_timeline(record).iter().all(|(seconds, tokens)| seconds.is_finite() && tokens.is_finite()));
        }
        let manifest = manifest(arms, cases, rounds);
        let summary = summarize(&manifest, records.clone());
        let json = serde_json::to_string(&summary).unwrap();
        let written = format!("{summary:?}");
prop_assert!(["(NaN", "(inf", "(-inf"].iter().all(|figure| !written.contains(figure)));
        prop_assert_eq!(serde_json::to_string(&summarize(&manifest, records)).unwrap(), json);

        let policy = Policy { metrics: Some(Metric::ALL.to_vec()), same_output: true, ..Policy::default() };
        for stored_rounds in [None, Some(2)] {
            let judgement = format!("{:?}", judge(&summary, &policy, Design { rounds, stored_rounds, looks: 1 }));
            prop_assert!(!judgement.contains("NaN") && !judgement.contains("inf)"), "{}", judgement);
        }
    }
}
