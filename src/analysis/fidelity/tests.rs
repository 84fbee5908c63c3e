use super::text::{Defect, before_second_turn, defect};
use super::*;
use crate::model::FidelityVerdict::{Degraded, Faithful, Inconclusive, Unchecked};
use crate::model::{LeftOut, Miss, Read, Reference, Reply, ScoredPair, ScoredReply};

/// 48 tokens, with one near tie and this many large margins.
fn reply(large: u32) -> ScoredReply {
    let miss = |token: u32, margin| Miss { token, at: 2, wrote: format!("w{token}"), expected: "e".into(), margin };
    let misses = (1..=large).map(|token| miss(token, 1.0 + f64::from(token))).chain([miss(47, 0.1)]).collect();
    ScoredReply { prompt_tokens: Some(30), text: "It is".into(), tokens: 48, shared_tokens: 1, misses }
}

/// Sixteen cases. The first have these large margins, the baseline's and then the candidate's.
fn scores(large: &[(u32, u32)]) -> Scores {
    let pair = |case: usize| {
        let (baseline, candidate) = large.get(case).copied().unwrap_or_default();
        let (baseline, candidate) = (reply(baseline), reply(candidate));
        ScoredPair { case: case.to_string(), round: Some(1), index: 0, baseline, candidate }
    };
    let reference = Some(Reference { name: "m".into(), sha256: Some("own".into()) });
    Scores { method: FidelityMethod::Reference, reference, pairs: (0..16).map(pair).collect(), ..Default::default() }
}

fn judged(scores: &Scores) -> Fidelity {
    margins::judge(&[scores], Some("own"))
}

#[test]
fn the_candidate_is_held_against_the_baseline_and_not_against_perfection() {
    let verdicts = [
        (&[][..], Faithful),
        (&[(3, 3); 16], Faithful),
        (&[(0, 2); 8], Degraded),
        (&[(1, 5); 16], Degraded),
        (&[(0, 2); 4], Inconclusive),
        (&[(2, 0); 16], Faithful),
    ];
    for (large, verdict) in verdicts {
        assert_eq!(judged(&scores(large)).verdict, verdict, "{large:?}");
    }
}

#[test]
fn a_few_wild_tokens_are_not_a_fault_and_a_ruined_reply_is() {
    assert_eq!(judged(&scores(&[(0, 4)])).verdict, Faithful);
    assert_eq!(judged(&scores(&[(0, 10)])).verdict, Inconclusive);
    assert_eq!(judged(&scores(&[(0, 30)])).verdict, Degraded);
}

#[test]
fn rounds_that_repeat_a_slip_count_once() {
    let mut scores = scores(&[(0, 2); 16]);
    for (round, pair) in scores.pairs.iter_mut().enumerate() {
        (pair.case, pair.candidate.text) = ("one".into(), format!("round {round}"));
    }
    assert_eq!(judged(&scores).verdict, Faithful);
}

#[test]
fn a_verdict_gives_agreement_and_the_worst_place_of_each_case() {
    let fidelity = judged(&scores(&[(0, 3), (0, 4), (0, 2), (0, 2)]));
    let candidate = fidelity.candidate.unwrap();
    assert_eq!((candidate.tokens, candidate.replies, candidate.large_margins), (768, 16, 11));
    assert_eq!((fidelity.baseline.unwrap().agreement, candidate.agreement), (752.0 / 768.0, 741.0 / 768.0));
    let worst: Vec<_> = fidelity.worst.iter().map(|place| (&*place.case, &*place.before, place.margin)).collect();
    assert_eq!(worst[..2], [("1", "It", Some(5.0)), ("0", "It", Some(4.0))]);
}

#[test]
fn a_baseline_that_the_reference_does_not_describe_is_never_a_measure() {
    let broken_baseline = scores(&[(9, 0); 16]);
    assert_eq!(judged(&broken_baseline).verdict, Faithful);
    assert!(judged(&broken_baseline).reason.unwrap().contains("closer to the reference"));
    let other_model = margins::judge(&[&scores(&[(7, 30); 16])], Some("other"));
    assert_eq!(other_model.verdict, Unchecked);
    assert!(other_model.reason.unwrap().contains("another model"));
}

#[test]
fn differing_prompt_counts_are_named() {
    let mut scores = scores(&[(0, 3); 16]);
    scores.pairs[0].candidate.prompt_tokens = Some(9);
    assert!(judged(&scores).reason.unwrap().contains("chat templates may differ"));
}

#[test]
fn too_little_evidence_is_never_faithful() {
    let mut few = scores(&[]);
    few.pairs.truncate(1);
    assert_eq!(judged(&few).verdict, Inconclusive);
    few.identical.insert("other".into(), 200);
    assert_eq!(judged(&few).verdict, Faithful);

    let mut only_untimed = Scores { left_out: [(LeftOut::TooLong, 2)].into(), ..scores(&[]) };
    only_untimed.pairs.iter_mut().for_each(|pair| pair.round = None);
    assert!(judged(&only_untimed).reason.unwrap().contains("2 too long"));

    let died = Scores { failure: Some("it died".into()), ..Default::default() };
    assert_eq!(margins::judge(&[&scores(&[]), &died], None).reason.as_deref(), Some("it died"));
    assert_eq!(margins::judge(&[&scores(&[(0, 3); 16]), &died], None).verdict, Degraded);
}

#[test]
fn plainly_broken_text_is_told_from_text_that_only_repeats() {
    let of = |text: &str| {
        let reply = Reply { reads: vec![Read { text: text.into(), ..Default::default() }], ..Default::default() };
        defect(&reply, text)
    };
    assert_eq!(of(" \n "), Some(Defect::Blank));
    assert_eq!(of(&"qz\u{fffd}#§".repeat(6)), Some(Defect::Garbled));
    assert_eq!(of(&format!("The{}\n{}", ",".repeat(30), ",".repeat(30))), Some(Defect::Cycle));
    assert_eq!(of(",,,,,\n\n\n,\n\n,,\n the,,,\n,,\n\n\n\n,,\n,"), Some(Defect::Cycle));
    assert_eq!(of(&" of the".repeat(9)), Some(Defect::Cycle));
    assert_eq!(of("11, 12, 13, 14, 15, 16, 17"), Some(Defect::NearCycle));
    for sound in ["No.", "語を\u{fffd}\u{fffd}", "A canal lock is a chamber with a gate at each end."] {
        assert_eq!(of(sound), None, "{sound}");
    }
}

#[test]
fn a_loop_is_scored_up_to_its_second_turn() {
    let (opening, turn) = ("Well then: ", "the ferry leaves at six, and ");
    let looped = format!("{opening}{}", turn.repeat(9));
    assert!((opening.len() + turn.len()..opening.len() + 2 * turn.len()).contains(&before_second_turn(&looped)));
    for whole in ["", "語語", &turn.repeat(2)] {
        assert_eq!(before_second_turn(whole), whole.len());
    }
}
