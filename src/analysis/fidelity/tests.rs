use serde_json::json;

use super::text::{Defect, before_second_turn, defect};
use super::*;
use crate::model::FidelityVerdict::{Inconclusive, Unchecked};
use crate::model::{
    Arm, CallCounts, Likelihood, Miss, Outcome, ProbeKind, ProbeOutcome, Read, Reply, ScoredPair, ScoredReply,
    ServerIdentity, Slot, ToolCall,
};

const CASES: usize = 16;

fn record(arm: &str, case: usize, read: Read) -> Record {
    let outcome = Outcome::Complete { finish_reason: "stop".into() };
    let reply = Reply { outcome, reads: vec![read], ..Default::default() };
    let mut record = Record { arm: arm.into(), case: case.to_string(), round: 1, reply, ..Default::default() };
    let parameters = json!({"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]});
    let tools = json!([{"function": {"name": "pay", "parameters": parameters}}]);
    record.request.body = json!({"messages": [], "temperature": 0, "tools": tools});
    record
}

fn words(text: &str) -> Read {
    Read { text: text.into(), ..Default::default() }
}

fn call(name: &str, arguments: &str) -> Read {
    Read {
        tool_calls: vec![ToolCall { index: 0, name: name.into(), arguments: arguments.into() }],
        ..Default::default()
    }
}

/// The verdict on arms that wrote `write(side)` on each of so many cases.
fn verdict_on(cases: usize, write: impl Fn(usize) -> Read, shards: &[Scores], arms: &Contenders) -> Fidelity {
    let (mut digests, ids) = (Digests::default(), (0..cases).map(|case| case.to_string()).collect::<Vec<_>>());
    for (case, side) in itertools::iproduct!(0..cases, [BASELINE, CANDIDATE]) {
        digests.add(&record(ROLES[side], case, write(side)));
    }
    verdict::of(&digests.pairs("", ids.iter().map(String::as_str), ROLES), shards, arms, false)
}

fn judged_with(scores: &Scores, arms: &Contenders) -> Fidelity {
    verdict_on(CASES, |side| words(ROLES[side]), std::slice::from_ref(scores), arms)
}

fn judged(scores: &Scores) -> Fidelity {
    judged_with(scores, &Contenders::default())
}

/// 48 tokens, with one near tie and this many margins of one logit.
fn reply(large: u32) -> ScoredReply {
    let miss = |token: u32, margin| Miss { token, at: 2, wrote: format!("w{token}"), expected: "e".into(), margin };
    let misses = (1..=large).map(|token| miss(token, 1.0)).chain([miss(47, 0.1)]).collect();
    ScoredReply {
        prompt_tokens: Some(30),
        text: "It is".into(),
        tokens: 48,
        shared_tokens: 1,
        misses,
        ..Default::default()
    }
}

/// Every case is drawn and scored. The first have these large margins, the baseline's and then the candidate's.
fn scores(large: &[(u32, u32)]) -> Scores {
    let pair = |case: usize| {
        let (baseline, candidate) = large.get(case).copied().unwrap_or_default();
        let (case, baseline, candidate) = (case.to_string(), reply(baseline), reply(candidate));
        ScoredPair {
            case,
            round: Some(1),
            baseline,
            candidate,
            coverage: Some(1.0),
            throughout: true,
            ..Default::default()
        }
    };
    let drawn = (0..CASES).map(|case| Slot(case.to_string(), 1, 0)).collect();
    Scores { method: FidelityMethod::Reference, pairs: (0..CASES).map(pair).collect(), drawn, ..Default::default() }
}

fn quantised(names: [&str; 2]) -> Contenders {
    let server = |name: &str| ServerIdentity { quantization: Some(name.into()), ..Default::default() };
    Contenders { weights: names.map(|name| Weights::of(&Arm::default(), &server(name))), ..Default::default() }
}

#[test]
fn each_arm_is_held_against_the_other_and_not_against_perfection() {
    let verdicts = [
        (&[][..], Faithful),
        (&[(3, 3); 16], Faithful),
        (&[(0, 2); 8], Degraded),
        (&[(1, 5); 16], Degraded),
        (&[(0, 2); 4], Inconclusive),
        (&[(0, 4)], Faithful),
        (&[(0, 30)], Degraded),
    ];
    for (large, verdict) in verdicts {
        let (fidelity, mirror) = (judged(&scores(large)), judged(&scores(large).mirrored()));
        assert_eq!((fidelity.verdict, fidelity.baseline_degraded), (verdict, false), "{large:?}");
        let of_the_sound_arm = if verdict == Degraded { Faithful } else { verdict };
        assert_eq!((mirror.verdict, mirror.baseline_degraded), (of_the_sound_arm, verdict == Degraded), "{large:?}");
    }
}

#[test]
fn one_margin_that_no_rounding_explains_forbids_faithful_and_a_second_confirms_it() {
    let mut scores = scores(&[(0, 1), (0, 1)]);
    scores.pairs[0].candidate.misses[0].margin = 14.0;
    assert_eq!(judged(&scores).verdict, Inconclusive);
    scores.pairs[0].candidate.repeated = true;
    assert_eq!(judged(&scores).verdict, Degraded);
    (scores.pairs[0].candidate.repeated, scores.pairs[1].candidate.misses[0].margin) = (false, 5.0);
    let worst: Vec<_> = judged(&scores).worst.into_iter().map(|place| (place.case, place.margin)).collect();
    assert_eq!(
        (judged(&scores).verdict, &worst[..2]),
        (Degraded, &[("0".into(), Some(14.0)), ("1".into(), Some(5.0))][..])
    );
    scores.pairs.iter_mut().for_each(|pair| pair.steered = true);
    assert_eq!(judged(&scores).verdict, Faithful);
}

#[test]
fn only_a_random_sample_speaks_for_what_was_not_read() {
    let of_64 = |scores: Scores| verdict_on(64, |side| words(ROLES[side]), &[scores], &Contenders::default());
    let sample = of_64(scores(&[]));
    assert_eq!((sample.verdict, sample.coverage), (Faithful, Some(0.25)));
    assert_eq!(of_64(Scores { drawn: Vec::new(), ..scores(&[]) }).verdict, Inconclusive);

    let mut died =
        Scores { left_out: [(LeftOut::ReferenceFailed, 4)].into(), failure: Some("secret".into()), ..scores(&[]) };
    died.pairs.truncate(12);
    let reason = "only 75% of the timed output was identical or judged; replies not read: 4 after the reference failed";
    assert_eq!((judged(&died).verdict, judged(&died).reason.as_deref()), (Inconclusive, Some(reason)));
    died.pairs.iter_mut().for_each(|pair| pair.round = None);
    assert_eq!(judged(&died).verdict, Unchecked);
}

#[test]
fn other_weights_excuse_only_a_loss_of_their_size() {
    let arms = quantised(["Q8_0", "Q4_K_M"]);
    let [usual, junk] = [2, 40].map(|large| judged_with(&scores(&[(0, large); 16]), &arms));
    assert_eq!(
        [(usual.verdict, usual.cause), (junk.verdict, junk.cause)],
        [(Degraded, Some(Cause::OtherWeights)), (Degraded, None)]
    );
    let by_the_coarser = Contenders { judges: [true, false], ..quantised(["Q4_K_M", "Q8_0"]) };
    assert_eq!(judged_with(&scores(&[(0, 2); 16]), &by_the_coarser).verdict, Inconclusive);
}

#[test]
fn other_prompts_are_called_other_prompts() {
    let mut scores = scores(&[(0, 2); 16]);
    scores.pairs.iter_mut().for_each(|pair| pair.candidate.prompt_tokens = Some(9));
    assert_eq!((judged(&scores).verdict, judged(&scores).cause), (Inconclusive, Some(Cause::OtherPrompts)));
}

#[test]
fn a_reference_that_describes_neither_arm_is_no_measure() {
    let fidelity = judged(&scores(&[(7, 30); 16]));
    assert!(fidelity.verdict == Unchecked && fidelity.reason.unwrap().contains("another model"));
}

#[test]
fn agreement_counts_the_identical_replies_too() {
    let mut scores = Scores { alike: vec![ScoredReply { tokens: 48, ..Default::default() }], ..scores(&[(0, 3); 16]) };
    scores.identical.insert(format!("{UNTIMED}a/0"), 16);
    assert_eq!(judged(&scores).candidate.unwrap().agreement, Some(0.5 * 44.0 / 48.0 + 0.5));
}

#[test]
fn sampled_text_is_held_to_the_distribution_that_was_asked_for() {
    let sampled = |z: [f64; 2], open_filters: bool| {
        let mut scores = scores(&[]);
        for pair in &mut scores.pairs {
            let [baseline, candidate] = z.map(|z| Some(Likelihood { deviation: z * 1.5, variance: 36.0 }));
            (pair.baseline.sampled, pair.candidate.sampled, pair.open_filters) = (baseline, candidate, open_filters);
        }
        let fidelity = judged(&scores);
        assert_eq!(fidelity.candidate.unwrap().sampling_z, Some(z[1]));
        fidelity.verdict
    };
    let verdicts = [[1.0, -2.0], [0.0, -7.0], [0.0, 7.0], [6.0, 7.0]].map(|z| sampled(z, false));
    assert_eq!(verdicts, [Faithful, Degraded, Degraded, Faithful]);
    assert_eq!([sampled([0.0, 7.0], true), sampled([0.0, -19.0], true)], [Inconclusive, Degraded]);
}

#[test]
fn calls_are_checked_with_no_model() {
    let against_valid = |read: Read| {
        let write = |side| if side == BASELINE { call("pay", r#"{"sum": 1}"#) } else { read.clone() };
        let fidelity = verdict_on(8, write, &[], &Contenders::default());
        (fidelity.verdict, fidelity.tool_calls.unwrap().candidate)
    };
    let invalid = CallCounts { attempted: 8, valid: 0, left_as_text: 0 };
    for read in
        [call("pay", r#"{"sum": "#), call("buy", r#"{"sum": 1}"#), call("pay", r#"{"sum": "1"}"#), call("pay", "")]
    {
        assert_eq!(against_valid(read), (Degraded, invalid));
    }
    for text in [r#"<tool_call>{"name": "pay""#, r#"{"name": "pay", "parameters": {}}"#] {
        assert_eq!(against_valid(words(text)), (Degraded, CallCounts { left_as_text: 8, ..invalid }));
    }
    assert_eq!(against_valid(call("pay", r#"{"sum": 2}"#)), (Unchecked, CallCounts { valid: 8, ..invalid }));
    assert_eq!(against_valid(call("pay", r#"{ "sum":1.0 }"#)).0, Faithful);
}

#[test]
fn two_lost_probes_degrade_an_arm_whose_timed_text_is_identical() {
    let losing = |lost: usize| {
        let probe =
            |at| ProbeOutcome { kind: ProbeKind::PlantedFact, passed: [true, at >= lost], outputs: Default::default() };
        let scores = Scores { probes: (0..5).map(probe).collect(), ..Default::default() };
        verdict_on(4, |_| words("Alike."), &[scores], &Contenders::default()).verdict
    };
    assert_eq!([losing(1), losing(2)], [Faithful, Degraded]);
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
