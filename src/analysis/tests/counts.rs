//! A count against its stream, and a reply against its request.

use serde_json::json;

use super::fixture::*;
use crate::analysis::Definitions;
use crate::model::Flag::*;
use crate::model::{Cache, CaseInfo, Expect, Flag, Limits, Read, Record, Summary};

fn of_case(edit: impl FnOnce(&mut CaseInfo), record: Record) -> Summary {
    let mut manifest = manifest(&["a"], &["x"], 1);
    edit(&mut manifest.cases[0]);
    derive(&manifest, Definitions::TODAY, [record])
}

fn rate_and_flags(record: Record) -> (Option<f64>, Vec<Flag>) {
    let summary = of_case(|_| (), record);
    (summary.cells[0].figures.decode_tok_s.map(f64::round), count_flags(&summary.cells[0]))
}

/// The flags that holding the count against the stream can raise.
fn count_flags(cell: &crate::model::Cell) -> Vec<Flag> {
    cell.flags.iter().copied().filter(|&flag| flag >= EmptyReply).collect()
}

/// Twenty chunks, 40 ms apart.
fn chunks(chunk: &str, tokens: u64) -> Record {
    reply((0..20).map(|at| text(100 + 40 * at, chunk)).collect(), tokens)
}

#[test]
fn tokens_that_were_counted_and_never_sent_give_no_rate() {
    for counted in [48, 60, 80, 400] {
        let summary =
            of_case(|_| (), reply(prose(900, 10, 40), counted).with(|it| it.reply.server.decode_s = Some(1.0)));
        let figures = summary.cells[0].figures;
        assert_eq!(count_flags(&summary.cells[0]), [MiscountedTokens], "{counted}");
        let rates = [figures.decode_tok_s, figures.prefill_tok_s, figures.total_tok_s, figures.engine_decode_tok_s];
        assert_eq!(rates, [None; 4]);
    }
    assert_eq!(rate_and_flags(chunks(" the old mill pond", 400)), (None, vec![MiscountedTokens]));
}

#[test]
fn a_count_below_the_words_gives_no_rate() {
    assert_eq!(rate_and_flags(reply(prose(100, 10, 40), 20)), (None, vec![MiscountedTokens]));
}

#[test]
fn several_tokens_a_chunk_keep_their_rate_however_few_their_bytes() {
    for chunk in [" the old mill pond", "3141", "你好世界", "😀", " x=y;", "aZ3+", "ACGT", " kirjoittaa."] {
        assert_eq!(rate_and_flags(chunks(chunk, 80)), (Some(100.0), vec![]), "{chunk}");
    }
}

#[test]
fn the_tags_around_reasoning_are_no_miscount() {
    let reads = [thoughts(100, 10, 10), prose(200, 10, 10)].concat();
    assert_eq!(rate_and_flags(reply(reads, 28).stopped()).1, []);
}

#[test]
fn reasoning_that_was_only_summarised_gives_no_rate() {
    let answer = (0..100).map(|at| text(2000 + 40 * at, " 12, 345")).collect();
    let record = reply([thoughts(1900, 10, 6), answer].concat(), 466);
    let record = record.with(|it| it.reply.usage.reasoning_tokens = Some(66));
    assert_eq!(rate_and_flags(record), (None, vec![MiscountedTokens]));
}

#[test]
fn hidden_reasoning_keeps_the_decode_rate_and_loses_the_prefill_rate() {
    let reported = reply(prose(900, 10, 21), 101).with(|it| it.reply.usage.reasoning_tokens = Some(80));
    let counted = (81..).zip(prose(900, 10, 21)).map(|(so_far, read)| Read { tokens: Some(so_far), ..read });
    for record in [reported, reply(counted.collect(), 101)] {
        assert_eq!(rate_and_flags(record.clone()), (Some(100.0), vec![HiddenReasoning]));
        assert_eq!(cell([record]).figures.prefill_tok_s, None);
    }
}

#[test]
fn a_flag_says_why_a_tool_call_has_no_rate() {
    let record = reply((0..8).map(|at| call(100 + 20 * at, "", "abcd")).collect(), 31).stopped();
    assert_eq!(rate_and_flags(record), (None, vec![UntimedToolCall]));
}

#[test]
fn a_count_over_the_cap_is_believed_only_if_the_stream_bears_it_out() {
    assert_eq!(rate_and_flags(reply(prose(100, 10, 40), 40).capped(8)), (Some(100.0), vec![OverCap]));
    assert_eq!(rate_and_flags(chunks("3141", 80).capped(40)), (None, vec![MiscountedTokens, OverCap]));
    assert_eq!(rate_and_flags(chunks("3141", 80).capped(78)), (Some(100.0), vec![]));
}

#[test]
fn a_fixed_length_is_held_against_each_requests_own_cap() {
    let flags = |full_length, cap| {
        let edit = |case: &mut CaseInfo| (case.full_length, case.max_tokens) = (full_length, 256);
        count_flags(&of_case(edit, plain().stopped().capped(cap)).cells[0])
    };
    assert_eq!([flags(true, 256), flags(true, 12), flags(false, 256)], [vec![ShortOfLength], vec![], vec![]]);
}

#[test]
fn an_empty_reply_has_no_time_and_meets_no_limit() {
    let mut manifest = manifest(&["a"], &["x"], 1);
    manifest.plan.limits = Limits { ttft_s: None, decode_tok_s: Some(1.0) };
    for empty in [reply(Vec::new(), 0), reply(Vec::new(), 1).stopped(), reply(Vec::new(), 64)] {
        let summary = derive(&manifest, Definitions::TODAY, [empty]);
        let cell = &summary.cells[0];
        assert_eq!((cell.figures.e2e_s, cell.figures.total_tok_s, cell.load.within_limits), (None, None, Some(0.0)));
        assert_eq!(count_flags(&summary.cells[0]), [EmptyReply]);
    }
}

#[test]
fn a_cap_before_the_answer_is_flagged_and_keeps_the_rate() {
    assert_eq!(rate_and_flags(reply(thoughts(100, 10, 21), 21)), (Some(100.0), vec![NoAnswer]));
    // The cap fell inside the first character.
    assert_eq!(rate_and_flags(reply(Vec::new(), 1)).1, [NoAnswer]);
}

#[test]
fn a_prompt_is_held_against_the_length_that_it_was_sized_to() {
    let flags = |cache, tokens| {
        let record = plain().prompt(tokens).with(|it| it.request.text_bytes = 28_000);
        of_case(|case| (case.context, case.cache) = (Some(7168), cache), record).cells.remove(0).flags
    };
    assert_eq!([flags(Cache::Cold, 4098), flags(Cache::Fill, 6144)], [[Flag::TruncatedPrompt]; 2]);
    assert_eq!([flags(Cache::Cold, 6950), flags(Cache::Cold, 9000), flags(Cache::Warm, 40)], [[]; 3]);
}

fn judged(expect: serde_json::Value, record: Record) -> (Option<bool>, bool) {
    let expect: Expect = serde_json::from_value(expect).unwrap();
    let summary = of_case(|case| case.expect = Some(expect), record);
    (summary.cells[0].correct, summary.cells[0].cut_short)
}

#[test]
fn an_answer_that_the_cap_cut_before_it_was_right_is_not_judged() {
    let expect = || json!({"contains": "Paris", "lacks": "Lyon"});
    assert_eq!(judged(expect(), plain()), (None, true));
    assert_eq!(judged(expect(), plain().ending("Paris")), (Some(true), false));
    assert_eq!(judged(expect(), plain().ending("Lyon")), (Some(false), false));
    assert_eq!(judged(expect(), plain().stopped()), (Some(false), false));
}

#[test]
fn a_right_answer_may_quote_the_end_of_reasoning() {
    let says = |words: &str| reply(vec![text(100, words)], 4).stopped().with(|it| it.request.thinking_off = true);
    let asked = |record: Record| {
        record.with(|it| it.request.body = json!({"messages": [{"role": "user", "content": "Repeat: a</think>b"}]}))
    };
    for record in [says("It is `</think>`"), says("It is </think> here"), asked(says("a</think>b"))] {
        assert_eq!(judged(json!({"contains": "</think>"}), record.clone()).0, Some(true));
        assert!(!cell([record]).flags.contains(&Flag::Thinking));
    }
    let after_reasoning = says("a</think>b").with(|it| it.reply.reads.insert(0, reasoning(50, "Hm")));
    for record in [after_reasoning, says("<think>Hm</think>a</think>b")] {
        assert_eq!(judged(json!({"equals": "a</think>b"}), record).0, Some(true));
    }
}

#[test]
fn the_first_definitions_know_none_of_this() {
    let mut manifest = manifest(&["a"], &["x"], 1);
    manifest.cases[0].expect = Some(Expect { contains: vec!["Paris".into()], ..Default::default() });
    let summary = derive(&manifest, Definitions::First, [reply(prose(900, 10, 21), 101).capped(32)]);
    assert_near(summary.cells[0].figures.decode_tok_s, 480.0);
    assert_eq!((summary.cells[0].correct, &summary.cells[0].flags), (Some(false), &vec![]));
}

#[test]
fn the_sampling_is_counted_from_the_records() {
    let bodies =
        [json!({"temperature": 0}), json!({"temperature": 1, "top_k": 1}), json!({"temperature": 0.7}), json!({})];
    let records = batch(bodies.map(|body| plain().with(|it| it.request.body = body)));
    let sent = derive(&manifest(&["a"], &["x"], 1), Definitions::TODAY, records).requests;
    assert_eq!((sent.count, sent.greedy, sent.temperatures, sent.default_sampling), (4, 2, vec![0.7], 1));
}
