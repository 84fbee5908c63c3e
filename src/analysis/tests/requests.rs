//! One request at a time.

use super::fixture::*;
use crate::analysis::token_timeline;
use crate::model::{Cache, Figures, Flag, Read, Record};

fn figures(record: Record) -> Figures {
    cell([record]).figures
}

fn flags(record: Record) -> Vec<Flag> {
    cell([record]).flags
}

#[test]
fn an_empty_delta_is_not_the_first_token() {
    let figures = figures(reply([vec![text(0, "")], words(500, 10, 11)].concat(), 11));
    assert_near(figures.ttft_s, 0.5);
    assert_near(figures.prefill_tok_s, 200.0);
    assert_near(figures.decode_tok_s, 100.0);
}

#[test]
fn reasoning_is_output_but_not_visible() {
    let figures = figures(reply(vec![reasoning(100, "Hm"), text(2000, "Yes")], 2));
    assert_eq!((figures.ttft_s, figures.first_visible_s), (Some(0.1), Some(2.0)));
}

#[test]
fn a_cap_inside_the_reasoning_leaves_nothing_visible() {
    let figures = figures(reply((0..11).map(|at| reasoning(100 + 10 * at, " hmm")).collect(), 11));
    assert_eq!((figures.ttft_s, figures.first_visible_s), (Some(0.1), None));
    assert_near(figures.decode_tok_s, 100.0);
}

#[test]
fn inline_reasoning_is_not_visible_however_its_tags_are_split() {
    let thought = |parts: &[&str]| {
        let reads = (1..).zip(parts).map(|(at, part)| text(100 * at, part)).collect();
        let cell = cell([reply(reads, parts.len() as u64).with(|it| it.request.thinking_off = true)]);
        (cell.figures.first_visible_s, cell.flags.contains(&Flag::Thinking))
    };
    assert_eq!(thought(&["<th", "ink>hm</th", "ink>\n", "Yes"]), (Some(0.4), true));
    assert_eq!(thought(&["hm", "</think>", "Yes"]), (Some(0.3), true));
    assert_eq!(thought(&["<think>", "hm"]), (None, true));
    assert_eq!(thought(&["<think>\n\n</think>\n\n", "Yes"]), (Some(0.2), false));
    assert_eq!(thought(&["Write ", "<think>x</think>"]), (Some(0.1), false));
}

#[test]
fn reasoning_is_flagged_only_when_it_was_switched_off() {
    let thinks = plain().with(|it| it.reply.reads[0] = reasoning(100, " hmm"));
    assert_eq!(flags(thinks.clone()), []);
    assert_eq!(flags(thinks.with(|it| it.request.thinking_off = true)), [Flag::Thinking]);
}

#[test]
fn the_tokens_of_the_first_chunk_are_not_decoded_after_it() {
    let chunks = (0..5).map(|at| text(200 + 40 * at, &format!(" a{at}a b{at}b c{at}c d{at}d"))).collect();
    let figures = figures(reply(chunks, 20).with(|it| it.reply.end_ns = 400 * MS));
    assert_near(figures.decode_tok_s, 100.0);
    assert_near(figures.e2e_s, 0.36);
}

#[test]
fn a_long_first_token_is_still_one_token() {
    let long = reply(words(100, 10, 41), 41).with(|it| it.reply.reads[0].text = "Unfortunately".into());
    assert_near(figures(long.clone()).decode_tok_s, 100.0);
    // Two characters further on took two tokens each.
    assert_near(figures(long.with(|it| it.reply.usage.completion_tokens = Some(43))).decode_tok_s, 105.0);
}

#[test]
fn one_large_first_chunk_among_single_tokens_is_seen() {
    let reads = [vec![text(90, &"abc ".repeat(10))], words(100, 10, 190)].concat();
    assert_near(figures(reply(reads, 200)).decode_tok_s, 100.0);
}

#[test]
fn events_that_share_the_first_read_all_precede_the_clock() {
    let first = Read { events: 3, ..text(100, " a b c") };
    assert_near(figures(reply([vec![first], words(110, 10, 10)].concat(), 13)).decode_tok_s, 100.0);
}

#[test]
fn running_counts_are_exact_even_for_a_tool_call() {
    let parts = [(100, 9), (200, 12), (300, 20), (400, 39)];
    let reads = parts.map(|(at, tokens)| Read { tokens: Some(tokens), ..call(at, "", "abcd") });
    let record = reply(reads.to_vec(), 44).stopped();
    assert_eq!(token_timeline(&record), [(0.1, 9.0), (0.2, 12.0), (0.3, 20.0), (0.4, 39.0)]);
    assert_near(figures(record).decode_tok_s, 100.0);
}

#[test]
fn a_tool_call_without_running_counts_has_no_rate() {
    let cell = cell([reply((0..8).map(|at| call(100 + 20 * at, "", "abcd")).collect(), 31).stopped()]);
    assert_eq!(
        (cell.figures.decode_tok_s, cell.figures.ttft_s, cell.flags),
        (None, Some(0.1), vec![Flag::UntimedToolCall])
    );
}

#[test]
fn hidden_reasoning_stays_out_of_the_decode_rate() {
    let record = reply(words(5000, 10, 19), 500).stopped().with(|it| it.reply.usage.reasoning_tokens = Some(480));
    assert_eq!(token_timeline(&record).last(), Some(&(5.18, 19.0)));
    let figures = figures(record);
    assert_near(figures.decode_tok_s, 100.0);
    assert_eq!(figures.output_tokens, Some(500));
}

#[test]
fn reasoning_that_was_streamed_is_not_hidden() {
    let reads = [(0..5).map(|at| reasoning(100 + 10 * at, " hmm")).collect(), words(150, 10, 6)].concat();
    assert_near(figures(reply(reads, 11).with(|it| it.reply.usage.reasoning_tokens = Some(5))).decode_tok_s, 100.0);
}

#[test]
fn usage_counts_the_unseen_end_token() {
    assert_near(figures(reply(words(100, 10, 7), 8).stopped()).decode_tok_s, 100.0);
}

#[test]
fn seven_tokens_are_too_few_for_any_rate() {
    let cell = cell([reply(words(100, 10, 7), 7).with(|it| it.reply.server.decode_s = Some(0.06))]);
    assert_eq!((cell.figures.decode_tok_s, cell.figures.engine_decode_tok_s), (None, None));
    assert_eq!(cell.flags, [Flag::Short]);
}

#[test]
fn a_reply_in_one_chunk_keeps_only_the_engines_own_rate() {
    let cell = cell([reply(vec![call(900, "find", "{}")], 31).with(|it| it.reply.server.decode_s = Some(0.3))]);
    assert_eq!((cell.figures.decode_tok_s, cell.figures.prefill_tok_s), (None, None));
    assert_near(cell.figures.engine_decode_tok_s, 100.0);
    assert_eq!(cell.flags, [Flag::Buffered]);
}

#[test]
fn a_last_burst_after_a_silence_is_buffered_and_a_stall_is_not() {
    let after_a_silence = |tail: Vec<Read>| flags(reply([words(100, 10, 5), tail].concat(), 35));
    assert_eq!(after_a_silence(vec![call(900, "find", r#"{"city": "Paris", "days": 3}"#)]), [Flag::Buffered]);
    assert_eq!(after_a_silence(words(900, 0, 30)), [Flag::Buffered]);
    assert_eq!(after_a_silence(words(900, 10, 30)), []);
    assert!(!after_a_silence(vec![text(900, " end")]).contains(&Flag::Buffered));
}

#[test]
fn half_the_output_in_the_first_five_milliseconds_is_buffered() {
    let with_early = |early| flags(reply([words(100, 1, early), words(200, 10, 12 - early)].concat(), 12));
    assert_eq!((with_early(5), with_early(6)), (vec![], vec![Flag::Buffered]));
}

#[test]
fn a_single_token_is_no_burst() {
    for record in
        [reply(vec![text(500, "Positive")], 1), reply(vec![text(500, "Positive"), text(510, ".")], 3).stopped()]
    {
        let cell = cell([record]);
        assert_eq!((cell.flags, cell.figures.prefill_tok_s), (vec![Flag::Short], Some(200.0)));
    }
}

#[test]
fn a_complete_reply_with_no_output_has_no_ttft() {
    let figures = figures(reply(Vec::new(), 1).stopped());
    assert_eq!((figures.ttft_s, figures.prefill_tok_s, figures.decode_tok_s), (None, None, None));
}

#[test]
fn counts_are_estimated_from_the_text_and_not_from_chunks() {
    for missing in [None, Some(0)] {
        let chunks = (0..5).map(|at| text(200 + 40 * at, &format!(" a{at}a b{at}b c{at}c d{at}d"))).collect();
        let record = reply(chunks, 0).stopped();
        let cell = cell([
            record.with(|it| (it.reply.usage.prompt_tokens, it.reply.usage.completion_tokens) = (missing, missing))
        ]);
        assert_eq!((cell.figures.prompt_tokens, cell.figures.output_tokens), (Some(100), Some(20)));
        assert_near(cell.figures.decode_tok_s, 100.0);
        assert_eq!(cell.flags, [Flag::EstimatedTokens]);
    }
}

#[test]
fn cached_needs_over_64_tokens_and_over_a_tenth() {
    let cached = |prompt, tokens| flags(plain().prompt(prompt).cached(tokens)) == [Flag::Cached];
    assert_eq!([cached(100, 64), cached(100, 65), cached(1000, 100), cached(1000, 101)], [false, true, false, true]);
    assert_eq!(figures(plain().cached(90)).prefill_tok_s, None);
}

#[test]
fn a_seen_marker_is_a_doubt_only_where_the_cache_is_unobserved() {
    let seen = plain().with(|it| it.request.marker_seen = true);
    assert_eq!((flags(seen.clone().cached(0)), flags(seen)), (vec![], vec![Flag::MaybeCached]));
}

#[test]
fn a_warm_turn_is_not_flagged_and_has_no_prefill_rate() {
    let mut manifest = manifest(&["a"], &["x"], 1);
    manifest.cases[0].cache = Cache::Warm;
    for record in [plain().cached(90), plain().with(|it| it.request.marker_seen = true)] {
        let cell = summarize(&manifest, [record]).cells.remove(0);
        assert_eq!((cell.flags, cell.figures.prefill_tok_s), (vec![], None));
    }
}

#[test]
fn under_a_token_for_eight_bytes_is_truncated() {
    let truncated = |bytes, tokens| flags(plain().prompt(tokens).with(|it| it.request.text_bytes = bytes));
    assert_eq!(truncated(32_000, 2048), [Flag::TruncatedPrompt]);
    assert_eq!((truncated(32_000, 4000), truncated(400, 20)), (vec![], vec![]));
}

#[test]
fn a_count_with_no_room_for_the_tools_shows_that_they_were_dropped() {
    let with_tools =
        |tokens| flags(plain().prompt(tokens).with(|it| (it.request.text_bytes, it.request.tool_bytes) = (17, 200)));
    assert_eq!((with_tools(34), with_tools(80)), (vec![Flag::ToolsIgnored], vec![]));
}

#[test]
fn a_reply_that_ends_in_a_cycle_is_looped() {
    let looped = |ending: String| flags(plain().ending(&ending)).contains(&Flag::Looped);
    let sentence = "The lock fills and the boat rises. ";
    assert!(looped(sentence.repeat(3) + "The lock"));
    assert!(looped("語".repeat(31)));
    assert!(!looped(sentence.repeat(2)));
    assert!(!looped(sentence.repeat(5) + "Then the gate opens."));
    assert!(!looped("}\n".repeat(6)));
}
