//! The time between tokens.

use super::fixture::*;
use crate::analysis::Definitions;
use crate::model::{Read, Record};

fn gaps_s(rounds: u32, records: impl IntoIterator<Item = Record>) -> Option<(f64, f64)> {
    let cell = derive(&manifest(&["a"], &["x"], rounds), Definitions::TODAY, records).cells.remove(0);
    cell.figures.token_gap_p50_s.zip(cell.figures.token_gap_p95_s)
}

#[test]
fn percentiles_are_over_all_gaps_of_a_round_and_rounds_give_their_geometric_mean() {
    let (p50, p95) = gaps_s(2, [reply(prose(100, 10, 95), 95), reply(prose(100, 250, 7), 7).at("a", "x", 2)]).unwrap();
    assert_near(p50, 0.05);
    assert_near(p95, 0.05);
    assert_eq!(gaps_s(1, batch([reply(prose(100, 10, 96), 96), reply(prose(100, 250, 6), 6)])), Some((0.01, 0.01)));
}

#[test]
fn a_gap_keeps_three_digits() {
    assert_eq!(gaps_s(1, [paced(0.1, 81.0)]), Some((0.0123, 0.0123)));
}

#[test]
fn chunks_of_one_read_share_the_wait_for_it() {
    let pairs = (0..10).map(|at| Read { events: 2, ..text(100 + 20 * at, " so on") }).collect();
    assert_eq!(gaps_s(1, [reply(pairs, 20)]), Some((0.01, 0.01)));
}

#[test]
fn chunks_that_are_not_tokens_give_no_gaps() {
    let drafted = || reply((0..10).map(|at| text(100 + 40 * at, " the old mill pond")).collect(), 40);
    let estimated = plain().with(|it| it.reply.usage.completion_tokens = None);
    for record in [drafted(), estimated, reply(words(100, 0, 20), 20), plain().failed("no")] {
        assert_eq!(gaps_s(1, [record]), None);
    }
    assert_eq!(gaps_s(1, batch([plain(), drafted()])), None);
}

#[test]
fn an_interrupted_batch_leaves_no_gaps_behind() {
    let torn = batch([paced(0.1, 1.0), plain()]).remove(0);
    assert_eq!(gaps_s(1, [vec![torn], batch([plain(), plain()])].concat()), Some((0.01, 0.01)));
}
