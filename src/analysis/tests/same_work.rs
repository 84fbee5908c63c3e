//! Which ratios and verdicts stand between two arms.

use serde_json::json;

use super::fixture::*;
use crate::analysis::Definitions;
use crate::model::Flag::*;
use crate::model::{Cache, Flag, Manifest, Metric, Policy, Record, Summary};
use crate::verdict::gate::{Design, Verdict, judge};

const DESIGN: Design = Design { rounds: 6, stored_rounds: None, looks: 1 };
const UNEQUAL_WORK: Flag = Flag::UnequalWork;

fn one_case() -> Manifest {
    manifest(&["a", "b"], &["x"], 6)
}

fn run_of(manifest: &Manifest, baseline: &Record, candidate: impl Fn(&str, u32) -> Record) -> Summary {
    let slots = (1..=6).flat_map(|round| manifest.cases.iter().map(move |case| (&*case.id, round)));
    let pair = |(case, round)| [baseline.clone().at("a", case, round), candidate(case, round).at("b", case, round)];
    derive(manifest, Definitions::TODAY, slots.flat_map(pair))
}

fn run(baseline: Record, candidate: Record) -> Summary {
    run_of(&one_case(), &baseline, |_, _| candidate.clone())
}

/// The row has these doubts and just these ratios. The gate passes on those, and is invalid on the others.
#[track_caller]
fn assert_stands(summary: &Summary, flags: &[Flag], standing: &[Metric]) {
    let comparison = &summary.comparisons[0];
    let row = &comparison.rows[0];
    let raised = &row.flags;
    assert!(flags.iter().all(|flag| raised.contains(flag)), "{raised:?}");
    for metric in ALL {
        let stands = standing.contains(&metric);
        assert_eq!(row.ratios[metric].is_some(), stands, "{metric:?} with {raised:?}");
        assert!(stands || raised.iter().any(|flag| flag.obstructs(metric) && flag.obstacle().is_some()));
        let policy = Policy { metrics: Some(vec![metric]), ..Policy::default() };
        assert_eq!(
            judge(summary, &policy, DESIGN).waiving_unjudged_text().verdict,
            if stands { Verdict::Pass } else { Verdict::Invalid },
            "{metric:?}"
        );
    }
}

const ALL: [Metric; 4] = [Metric::Decode, Metric::Ttft, Metric::E2e, Metric::Total];

fn capped(tokens: u64) -> Record {
    reply(prose(100, 10, tokens), tokens).capped(tokens)
}

fn stops_after(tokens: u64) -> Record {
    reply(prose(100, 10, tokens), tokens + 1).stopped().capped(64)
}

#[test]
fn honest_replies_of_different_lengths_keep_decode_and_ttft() {
    let mut fixed_length = one_case();
    fixed_length.cases[0].full_length = true;
    for candidate in [stops_after(12).ending("."), stops_after(50).ending(" elsewhere"), capped(12)] {
        for manifest in [&one_case(), &fixed_length] {
            let summary = run_of(manifest, &capped(64), |_, _| candidate.clone());
            assert_stands(&summary, &[UNEQUAL_WORK], &[Metric::Decode, Metric::Ttft]);
        }
    }
}

#[test]
fn a_reply_that_breaks_off_has_no_ratio() {
    assert_stands(&run(capped(64), stops_after(12)), &[CutOff], &[]);
    assert_stands(&run(stops_after(12), capped(64)), &[CutOff], &[]);
    assert_stands(&run(capped(64), capped(12).ending(".").capped(64)), &[CutOff], &[]);

    let forced = |record: Record| record.with(|it| it.request.body["ignore_eos"] = true.into());
    assert_stands(&run(forced(capped(64)), forced(stops_after(50).ending("."))), &[CutOff, ShortOfLength], &[]);
}

#[test]
fn one_empty_reply_takes_every_ratio() {
    let candidate = |_: &str, round| if round == 5 { reply(Vec::new(), 1).stopped() } else { capped(64) };
    assert_stands(&run_of(&one_case(), &capped(64), candidate), &[EmptyReply], &[]);
}

#[test]
fn one_empty_case_among_many_does_not_pass() {
    let manifest = manifest(&["a", "b"], &["c1", "c2", "c3", "c4", "c5", "c6"], 6);
    let summary = run_of(&manifest, &plain(), |case, _| if case == "c2" { reply(Vec::new(), 0) } else { plain() });
    let judgement = judge(&summary, &Policy::default(), DESIGN);
    assert_eq!(judgement.verdict, Verdict::Invalid);
    assert_eq!(judgement.findings[0].message, "On `w/c2`, `b` did not do the same work as `a`: a reply was empty.");
}

#[test]
fn an_estimate_is_not_held_against_a_count() {
    let estimated = || capped(64).with(|it| it.reply.usage = Default::default());
    assert_stands(&run(estimated(), capped(64)), &[EstimateAgainstCount], &[Metric::Ttft, Metric::E2e]);
    assert_stands(&run(estimated(), estimated()), &[], &ALL);
}

#[test]
fn the_same_text_counted_in_two_ways_has_no_ratio() {
    let digits = |tokens| reply((0..20).map(|at| text(100 + 40 * at, &format!("{at:08}"))).collect(), tokens);
    assert_stands(&run(digits(80), digits(160)), &[MiscountedTokens], &[]);
    assert_stands(&run(digits(80), digits(80)), &[], &ALL);
}

#[test]
fn reasoning_on_one_arm_takes_every_ratio_even_if_it_was_allowed() {
    let thinks = || reply([thoughts(100, 10, 32), prose(420, 10, 32)].concat(), 64);
    assert_stands(&run(capped(64), thinks()), &[OneArmReasoned], &[]);
    assert_stands(&run(thinks(), thinks().with(|it| it.request.thinking_off = true)), &[], &ALL);
}

#[test]
fn hidden_reasoning_on_both_arms_takes_the_ttft_ratio() {
    let hides = || reply(prose(900, 10, 21), 101).with(|it| it.reply.usage.reasoning_tokens = Some(80));
    assert_stands(&run(hides(), hides()), &[HiddenReasoning], &[Metric::Decode, Metric::E2e, Metric::Total]);
}

#[test]
fn prompts_of_different_lengths_keep_only_the_decode_ratio() {
    assert_stands(&run(plain().prompt(37), plain().prompt(16)), &[UnequalPrompts, UNEQUAL_WORK], &[Metric::Decode]);
    assert_stands(&run(plain().prompt(16), plain().prompt(18)), &[], &ALL);
}

#[test]
fn a_warm_turn_may_count_only_its_new_tokens() {
    let mut manifest = one_case();
    manifest.cases[0].cache = Cache::Warm;
    let messages = ["user", "assistant", "user"].map(|role| json!({"role": role, "content": "And then?"}));
    let turn = |tokens| {
        plain()
            .prompt(tokens)
            .with(|it| (it.request.text_bytes, it.request.body) = (80_000, json!({"messages": messages})))
    };
    assert_stands(&run_of(&manifest, &turn(20_000), |_, _| turn(30)), &[], &ALL);
    assert_stands(&run_of(&manifest, &turn(20_000), |_, _| turn(4096)), &[UnequalPrompts], &[Metric::Decode]);
}

#[test]
fn the_requests_of_a_mixed_batch_are_held_against_their_own_partners() {
    let mixed = |arm, lengths: [u64; 3]| batch(lengths.map(|tokens| capped(tokens).at(arm, "x", 1)));
    let row = |theirs| {
        let records = [mixed("a", [10, 40, 200]), mixed("b", theirs)].concat();
        summarize(&manifest(&["a", "b"], &["x"], 1), records).comparisons.remove(0).rows.remove(0)
    };
    assert_eq!((row([10, 40, 200]).ratios[Metric::Total], row([10, 40, 200]).flags), (Some(1.0), vec![]));
    // The medians are equal.
    assert_eq!((row([10, 40, 120]).ratios[Metric::Total], row([10, 40, 120]).flags), (None, vec![Flag::UnequalWork]));
}

#[test]
fn the_first_definitions_keep_their_ratios() {
    let records = [capped(64), stops_after(12).at("b", "x", 1)];
    let row = derive(&one_case(), Definitions::First, records).comparisons.remove(0).rows.remove(0);
    assert_eq!((ALL.map(|metric| row.ratios[metric].is_some()), row.flags), ([true; 4], vec![Flag::UnequalWork]));
}
