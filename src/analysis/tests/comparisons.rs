//! One arm against another.

use super::fixture::*;
use crate::model::{Flag, Metric, Record, Row, Summary};

/// Arm `b` against `a` on one case, a pair a round.
fn compare<const N: usize>(rounds: [(Record, Record); N]) -> Summary {
    let records = (1..).zip(rounds).flat_map(|(round, (a, b))| [a.at("a", "x", round), b.at("b", "x", round)]);
    summarize(&manifest(&["a", "b"], &["x"], N as u32), records)
}

fn row<const N: usize>(rounds: [(Record, Record); N]) -> Row {
    compare(rounds).comparisons.remove(0).rows.remove(0)
}

fn ratios(row: &Row) -> [Option<f64>; 4] {
    [row.ratios[Metric::Decode], row.ratios[Metric::Ttft], row.ratios[Metric::E2e], row.ratios[Metric::Total]]
}

#[test]
fn every_ratio_is_above_one_when_the_candidate_is_better() {
    let row = row([(paced(0.2, 50.0), paced(0.1, 100.0))]);
    ratios(&row).into_iter().for_each(|ratio| assert_near(ratio, 2.0));
    assert_eq!((row.decode_low, row.identical), (None, Some(true)));
}

fn two_cases() -> Summary {
    let rates = [
        ("a", "x", [100.0, 104.0, 98.0, 101.0]),
        ("a", "y", [50.0, 49.0, 52.0, 51.0]),
        ("b", "x", [120.0, 119.0, 125.0, 118.0]),
        ("b", "y", [55.0, 58.0, 54.0, 57.0]),
    ];
    let records = rates.into_iter().flat_map(|(arm, case, rates)| {
        (1..).zip(rates).map(move |(round, rate)| paced(0.1, rate).at(arm, case, round))
    });
    summarize(&manifest(&["a", "b"], &["x", "y"], 4), records)
}

/// The expected values are from Python's `statistics`, with t = 3.182 for three degrees of freedom.
#[test]
fn the_interval_is_from_the_rounds_mean_log_ratios() {
    let summary = two_cases();
    let comparison = &summary.comparisons[0];
    assert_near(comparison.ratios[Metric::Decode].geomean, 1.1515489182163579);
    assert_near(comparison.ratios[Metric::Decode].low, 1.137568409320101);
    assert_near(comparison.ratios[Metric::Decode].high, 1.1657012450247481);
    assert_near(comparison.rows[0].decode_low, 1.1096180722733842);
    assert_near(comparison.rows[0].decode_high, 1.289128464880726);
}

#[test]
fn a_round_that_lacks_a_case_does_not_widen_the_interval() {
    let round = |round| {
        let y = paced(0.1, 400.0).at("b", "y", round);
        let a = ["x", "y"].map(|case| plain().at("a", case, round));
        a.into_iter().chain([plain().at("b", "x", round), if round == 3 { y.failed("no") } else { y }])
    };
    let decode = summarize(&manifest(&["a", "b"], &["x", "y"], 3), (1..=3).flat_map(round)).comparisons[0].ratios
        [Metric::Decode];
    [decode.low, decode.geomean, decode.high].into_iter().for_each(|figure| assert_near(figure, 2.0));
}

#[test]
fn a_doubtful_round_is_left_out_of_the_ttft_ratio_and_half_of_them_take_it_away() {
    let seen = paced(0.01, 100.0).with(|it| it.request.marker_seen = true);
    for doubtful in [paced(0.01, 100.0).cached(90), seen, reply(vec![text(200, "all at once")], 11)] {
        let one_of_three = row([(plain(), plain()), (plain(), doubtful.clone()), (plain(), plain())]);
        assert_near(one_of_three.ratios[Metric::Ttft], 1.0);
        assert_near(one_of_three.ratios[Metric::Decode], 1.0);
        let one_of_two = row([(plain(), plain()), (plain(), doubtful)]);
        assert_eq!(one_of_two.ratios[Metric::Ttft], None, "{:?}", one_of_two.flags);
    }
}

#[test]
fn a_silently_cut_prompt_is_left_out_of_ratios() {
    let summary = compare([(plain().prompt(741), plain().prompt(512))]);
    assert_eq!((&summary.cells[0].flags[..], &summary.cells[1].flags[..]), (&[][..], &[Flag::TruncatedPrompt][..]));
    assert_eq!(
        (ratios(&summary.comparisons[0].rows[0]), summary.comparisons[0].ratios[Metric::Decode].n),
        ([None; 4], 0)
    );
    // Another template: short by a large share but few tokens, or by many tokens but a small share.
    for (theirs, ours) in [(37, 16), (1000, 900)] {
        assert!(!row([(plain().prompt(theirs), plain().prompt(ours))]).flags.contains(&Flag::TruncatedPrompt));
    }
}

#[test]
fn what_one_pair_shows_does_not_spoil_another() {
    let records = [("a", 500), ("b", 900), ("c", 500)].map(|(arm, tokens)| plain().prompt(tokens).at(arm, "x", 1));
    let summary = summarize(&manifest(&["a", "b", "c"], &["x"], 1), records);
    assert_eq!([0, 1].map(|at| summary.comparisons[at].ratios[Metric::Decode].n), [0, 1]);
}

#[test]
fn the_other_arms_count_shows_dropped_tools_in_a_long_prompt() {
    let long =
        |tokens| plain().prompt(tokens).with(|it| (it.request.text_bytes, it.request.tool_bytes) = (24_000, 2000));
    assert_eq!(row([(long(7500), long(6900))]).flags, [Flag::ToolsIgnored]);
    assert_eq!(row([(long(7500), long(7400))]).flags, []);
}

#[test]
fn arms_are_compared_only_if_both_think_or_neither() {
    let thinks = || plain().with(|it| (it.request.thinking_off, it.reply.reads[0]) = (true, reasoning(100, " hmm")));
    assert_eq!(ratios(&row([(plain(), thinks())])), [None; 4]);
    assert_eq!(ratios(&row([(thinks(), thinks())])), [Some(1.0); 4]);
}

#[test]
fn a_reply_that_ends_early_keeps_its_rate_and_is_unequal_work() {
    let row = row([(reply(words(100, 10, 128), 128), reply(words(100, 10, 87), 88).stopped())]);
    assert_near(row.ratios[Metric::Decode], 1.0);
    assert_eq!((row.flags, row.first_diff_char), (vec![Flag::UnequalWork], Some(87 * 4)));
}

#[test]
fn the_first_difference_is_of_the_first_round_that_has_one_in_characters() {
    let says = |words: &str| reply(vec![text(100, words)], 1);
    let rounds = [("é語a", "é語a"), ("é語a", "é語b"), ("x", "y")];
    let records =
        (1..4).zip(rounds).rev().flat_map(|(round, (a, b))| [says(a).at("a", "x", round), says(b).at("b", "x", round)]);
    let comparison = summarize(&manifest(&["a", "b"], &["x"], 3), records.collect::<Vec<_>>()).comparisons.remove(0);
    let row = &comparison.rows[0];
    assert_eq!((row.identical, row.first_diff_round, row.first_diff_char), (Some(false), Some(2), Some(2)));
    assert_eq!(row.first_diff, Some(["é語a".to_owned(), "é語b".to_owned()]));
    assert_eq!((comparison.identical, comparison.compared), (0, 1));
}

#[test]
fn outputs_are_compared_only_for_one_prompt_and_two_complete_replies() {
    let other_prompt = plain().ending("other").with(|it| it.request.prompt_sha256 = "other".into());
    assert_eq!(row([(plain(), other_prompt.clone())]).identical, None);
    assert_eq!(row([(plain(), plain().failed("no"))]).identical, None);
    assert_eq!(row([(plain(), other_prompt), (plain(), plain())]).identical, Some(true));
}

#[test]
fn concurrent_replies_are_matched_by_index_in_any_order() {
    let ours = batch([plain().ending("one"), plain().ending("two")]);
    let mut theirs = batch([plain().ending("two"), plain().ending("one")].map(|record| record.at("b", "x", 1)));
    (theirs[0].index, theirs[1].index) = (1, 0);
    assert_eq!(summarize(&manifest(&["a", "b"], &["x"], 1), [ours, theirs].concat()).comparisons[0].identical, 1);
}

#[test]
fn tool_calls_are_compared_as_parsed() {
    let streamed = reply(vec![call(100, "find", "{\"b\": 1.0, "), call(200, "", "\"a\": \"\\u00e9\"}")], 30);
    assert_eq!(streamed.comparable_output(), r#"find({"a":"é","b":1})"#);
    let whole = |arguments| reply(vec![call(200, "find", arguments)], 31);
    assert_eq!(row([(streamed.clone(), whole(r#"{"a":"é","b":1}"#))]).identical, Some(true));
    assert_eq!(row([(streamed, whole(r#"{"a":"é","b":2}"#))]).identical, Some(false));
}

#[test]
fn two_replies_with_nothing_but_different_reasoning_are_not_identical() {
    let only = |thought| reply(vec![reasoning(100, thought)], 1);
    assert_eq!(row([(only("this"), only("that"))]).identical, Some(false));
}
