//! The first output is not always the first token.

use super::fixture::*;
use crate::model::Flag;

#[test]
fn an_opening_that_may_be_filler_gives_no_ttft_or_rate() {
    let opens_early = |tokens| reply([vec![text(8, "Working")], prose(800, 10, 40)].concat(), tokens).stopped();
    let doubted = cell([opens_early(41)]);
    let figures = doubted.figures;
    assert_eq!(doubted.flags, [Flag::EarlyOutput]);
    assert_eq!([figures.ttft_s, figures.prefill_tok_s, figures.decode_tok_s], [None; 3]);

    // A count that covers every chunk shows a true first token, and a request under load has cause to stall.
    assert_near(cell([opens_early(42)]).figures.ttft_s, 0.008);
    let mut loaded = manifest(&["a"], &["x"], 1);
    loaded.cases[0].concurrency = 4;
    assert_near(summarize(&loaded, [opens_early(41)]).cells[0].figures.ttft_s, 0.008);
}

#[test]
fn tokens_that_were_held_back_are_not_timed_as_prefill() {
    let holding = |held: u64, first_ms| {
        let first: String = prose(0, 0, held).iter().map(|read| read.text.as_str()).collect();
        cell([reply([vec![reasoning(first_ms, &first)], prose(first_ms + 10, 10, 60)].concat(), held + 60)])
    };
    let held = holding(30, 400);
    assert_eq!((held.flags, held.figures.prefill_tok_s), (vec![Flag::HeldOutput], None));
    assert_near(held.figures.decode_tok_s, 100.0);
    // One draft, or a delay that is small beside a long prefill, leaves the rate.
    assert!([holding(6, 400), holding(30, 9000)].iter().all(|cell| cell.figures.prefill_tok_s.is_some()));
}
