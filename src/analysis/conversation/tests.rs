//! Made-up turns with known times. A token is four bytes, and takes a millisecond to read and ten to write.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::model::CacheMiss::{self, Client, Engine, Template};
use crate::model::{Overlap, Reuse};

const RULES: Rules = Rules { one_tokenizer: true, may_draft: true };
const PACE: Pace = Pace { least: 0.01, most: Some(0.01) };

fn overlap(earlier: u64, own: u64, shared: u64, repeated: u64) -> Overlap {
    let [earlier_bytes, bytes, shared_bytes, repeated_bytes] = [earlier, own, shared, repeated].map(|it| 4 * it);
    Overlap { bytes, earlier_bytes, shared_bytes, repeated_bytes, excerpts: None }
}

fn turn(sent: Overlap, cached: u64) -> Sample {
    let (prompt, reading_s) = (sent.bytes / 4, 0.02 + (sent.bytes / 4 - cached) as f64 / 1000.0);
    Sample {
        reuse: Reuse { sent, ..Reuse::default() },
        prompt_tokens: Some(prompt),
        cached_tokens: Some(cached),
        reading_s: Some(reading_s),
        e2e_s: reading_s + 0.5,
        ..reply(50.0)
    }
}

fn reply(tokens: f64) -> Sample {
    let (reading_s, token_s) = (Some(1.0), Some(0.01));
    let e2e_s = 1.0 + 0.01 * tokens;
    Sample { tokens, bytes: 4.0 * tokens, is_counted: true, e2e_s, reading_s, token_s, ..Sample::default() }
}

/// Five turns that hit, from 2,000 tokens in steps of 200.
fn healthy() -> Vec<Sample> {
    let later = (2000..2800).step_by(200).map(|earlier| turn(overlap(earlier, earlier + 200, earlier, 0), earlier));
    [turn(overlap(0, 2000, 0, 0), 0)].into_iter().chain(later).collect()
}

fn with_third(third: Sample) -> Vec<Sample> {
    let mut turns = healthy();
    turns[2] = third;
    turns
}

fn uncounted(mut turns: Vec<Sample>) -> Vec<Sample> {
    turns.iter_mut().for_each(|turn| turn.cached_tokens = None);
    turns
}

fn findings(turns: &[Sample]) -> Vec<Finding> {
    let turns = turns.iter().enumerate().map(|(at, turn)| (Some(turn), at.checked_sub(1))).collect();
    Replay { turns, pace: PACE, shortest_wait_s: None }.findings().into_iter().flatten().collect()
}

fn causes(turns: &[Sample]) -> Vec<(usize, CacheMiss)> {
    findings(turns).iter().zip(1..).filter_map(|(finding, number)| Some((number, finding.cause?))).collect()
}

fn planted(cause: CacheMiss) -> Vec<Sample> {
    let (appended, changed) = (overlap(2200, 2400, 2200, 0), overlap(2200, 2400, 500, 1650));
    let mut third = match cause {
        Client => turn(changed.clone(), 500),
        Template => turn(appended.clone(), 500),
        Engine => turn(appended.clone(), 0),
    };
    third.reuse.rendered = Some(if cause == Engine { appended } else { changed });
    with_third(third)
}

#[test]
fn each_kind_of_miss_is_found_by_the_count_and_by_the_clock() {
    for (cause, tokens) in [(Client, 1650.0), (Template, 1650.0), (Engine, 2200.0)] {
        for turns in [planted(cause), uncounted(planted(cause))] {
            assert_eq!(causes(&turns), [(3, cause)]);
            let miss = &findings(&turns)[2];
            assert!((miss.reread_tokens.unwrap() - tokens).abs() < 30.0, "{miss:?}");
            assert!((miss.lost_s.unwrap() - tokens / 1000.0).abs() < 0.05, "{miss:?}");
            assert_eq!(miss.reusable_tokens, if cause == Client { 500.0 } else { 2200.0 });
        }
    }
}

#[test]
fn noise_of_a_factor_of_two_blames_nobody() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..500 {
        let mut turns = vec![turn(overlap(0, random.random_range(300..8000), 0, 0), 0)];
        for _ in 0..8 {
            let earlier = turns[turns.len() - 1].reuse.sent.bytes / 4;
            turns.push(turn(overlap(earlier, earlier + random.random_range(20..4000), earlier, 0), earlier));
        }
        for turn in &mut turns {
            // Attention makes a token cost twice as much at 4,000.
            let middle = (turn.prompt_tokens.unwrap() + turn.cached_tokens.unwrap()) as f64 / 2.0;
            turn.reading_s = turn.reading_s.map(|it| it * (1.0 + middle / 4000.0) * random.random_range(1.0..2.0));
        }
        assert_eq!(causes(&uncounted(turns)), []);
    }
}

#[test]
fn a_wait_that_does_not_depend_on_the_prompt_shows_nothing() {
    let mut turns = uncounted(healthy());
    turns.iter_mut().for_each(|turn| turn.reading_s = Some(0.8));
    assert!(findings(&turns)[1..].iter().all(|it| it.reread_tokens.is_none() && it.cause.is_none()));
}

#[test]
fn a_server_that_always_says_0_is_judged_by_the_clock() {
    let mut turns = healthy();
    turns.iter_mut().for_each(|turn| turn.cached_tokens = Some(0));
    assert!(findings(&turns).iter().all(|it| it.reread_tokens == Some(0.0)));
}

#[test]
fn a_counted_hit_that_took_as_long_as_a_miss_is_neither() {
    let third = Sample { cached_tokens: Some(2200), ..turn(overlap(2200, 2400, 2200, 0), 0) };
    let found = findings(&with_third(third)).iter().map(|it| it.reread_tokens).collect_vec();
    assert_eq!(found, [Some(0.0), Some(0.0), None, Some(0.0), Some(0.0)]);
}

#[test]
fn a_change_that_cost_nothing_is_no_miss() {
    let replaced_last_message = turn(overlap(2200, 2400, 1800, 0), 1800);
    let engine_coped = turn(overlap(2200, 2400, 10, 2180), 2190);
    let last_block = turn(overlap(2200, 2400, 2200, 0), 2048);
    for third in [replaced_last_message, engine_coped, last_block] {
        assert_eq!(causes(&with_third(third.clone())), []);
        assert_eq!(causes(&uncounted(with_third(third))), []);
    }
}

#[test]
fn a_template_that_is_not_shown_is_blamed_only_by_the_count_of_what_it_dropped() {
    let mut third = turn(overlap(2200, 2400, 2200, 0), 1200);
    third.reuse.rewritable_bytes = 4 * 1000;
    let miss = &findings(&with_third(third.clone()))[2];
    assert_eq!((miss.reread_tokens, miss.cause), (Some(1000.0), None));
    (third.reuse.reasoning_bytes, third.prompt_tokens) = (4 * 400, Some(2000));
    assert_eq!(findings(&with_third(third))[2].cause, Some(Template));
}

fn totals(replies: [&Sample; 2], pace: Pace) -> [Option<f64>; 2] {
    replies.map(|own| Some((wait::charges(&[(own, replies.into())], pace, RULES)?.total_s * 1e6).round() / 1e6))
}

#[test]
fn an_engine_with_no_cache_is_never_cleared_because_its_calls_come_in_one_piece() {
    let cold = |it: Sample| Sample { reading_s: None, token_s: None, ..turn(it.reuse.sent, 0) };
    let turns = uncounted(healthy().into_iter().map(cold).collect());
    for token_s in [Some(0.009), None] {
        let pace = Pace::bounded(turns.iter(), token_s);
        let turns = turns.iter().enumerate().map(|(at, turn)| (Some(turn), at.checked_sub(1))).collect();
        for finding in (Replay { turns, pace, shortest_wait_s: Some(0.03) }).findings().into_iter().flatten().skip(1) {
            assert_ne!(finding.reread_tokens, Some(0.0));
            assert_eq!(finding.cause, token_s.and(Some(Engine)));
        }
    }
}

#[test]
fn writing_less_gains_nothing_and_a_loop_costs_nothing() {
    assert_eq!(totals([&reply(20.0), &reply(200.0)], PACE), [Some(3.0); 2]);
    assert_eq!(totals([&reply(20.0), &Sample { looped: true, ..reply(900.0) }], PACE), [Some(1.2); 2]);
    let estimated = Sample { is_counted: false, ..reply(20.0) };
    assert_eq!(totals([&estimated, &reply(200.0)], PACE), [Some(3.0); 2]);
    let counts_more = Sample { tokens: 80.0, ..reply(50.0) };
    assert_eq!(totals([&reply(50.0), &counts_more], PACE), [Some(1.5); 2]);
}

#[test]
fn replies_in_one_piece_count_unless_the_charge_would_be_a_guess() {
    let whole = |tokens| Sample { reading_s: None, token_s: None, ..reply(tokens) };
    let pace = Pace::bounded([whole(20.0)].iter(), None);
    assert_eq!(totals([&whole(20.0), &whole(20.0)], pace), [Some(1.2); 2]);
    assert_eq!(totals([&whole(20.0), &whole(200.0)], pace), [None, Some(3.0)]);
    assert!(wait::stands_out(3.0, 0.2) && wait::stands_out(1.0, 0.03) && !wait::stands_out(0.85, 0.15));
}
