use super::*;
use crate::analysis::tests::fixture::*;
use crate::model::{Expect, Manifest, Metric, Record, Tolerance};

const CASES: [&str; 4] = ["c1", "c2", "c3", "c4"];

/// Arm `a` always gives `plain()`, and arm `b` what `candidate` makes of the case and round.
fn run_of(manifest: &Manifest, candidate: impl Fn(&str, u32) -> Record) -> Summary {
    let slots = (1..=manifest.rounds).flat_map(|round| manifest.cases.iter().map(move |case| (&*case.id, round)));
    summarize(
        manifest,
        slots.flat_map(|(case, round)| [plain().at("a", case, round), candidate(case, round).at("b", case, round)]),
    )
}

fn run(rounds: u32, candidate: impl Fn(&str, u32) -> Record) -> Summary {
    run_of(&manifest(&["a", "b"], &CASES, rounds), candidate)
}

fn judged(summary: &Summary, policy: &str) -> Judgement {
    let policy: Policy = toml::from_str(policy).unwrap();
    judge(summary, &policy, Design { rounds: summary.run.rounds, stored_rounds: None, looks: 1 })
        .waiving_unjudged_text()
}

fn verdict(summary: &Summary) -> Verdict {
    judged(summary, "").verdict
}

fn kinds(judgement: &Judgement) -> Vec<FindingKind> {
    judgement.findings.iter().map(|finding| finding.kind).filter(|&kind| kind != FindingKind::Loss).collect()
}

#[test]
fn each_metric_is_held_to_the_tolerance_in_its_own_direction() {
    let at = |ttft_s, tok_s| verdict(&run(6, |_, _| paced(ttft_s, tok_s)));
    assert_eq!([at(0.1, 100.0), at(0.1049, 100.0), at(0.1, 95.1), at(0.05, 200.0)], [Verdict::Pass; 4]);
    assert_eq!([at(0.1051, 100.0), at(0.1, 94.9)], [Verdict::Regressed; 2]);
}

#[test]
fn a_metric_can_have_a_tolerance_of_its_own() {
    let summary = run(6, |_, _| paced(0.12, 100.0));
    let tolerated = judged(&summary, "tolerances.ttft = '25%'\ntolerances.e2e = '15%'");
    assert_eq!((tolerated.verdict, tolerated.findings[0].kind), (Verdict::Pass, FindingKind::Loss));
    assert_eq!(judged(&summary, "metrics = ['decode']").verdict, Verdict::Pass);
    assert_eq!(judged(&summary, "metrics = ['decode']\ntolerances.e2e = '5%'").verdict, Verdict::Regressed);
}

/// The expected values are SciPy's: `ttest_rel`, and `ttest_ind` with unequal variances, at 90% on both sides.
#[test]
fn bounds_and_power_match_scipy() {
    let (old, new) = ([100.0, 104.0, 98.0, 101.0, 99.0, 103.0], [97.0, 99.0, 98.0, 96.0, 99.0, 98.0]);
    let decode = |new: &[f64], stored_rounds| {
        let side = |arm, rates: &[f64]| {
            (1..).zip(rates).map(|(at, &rate)| paced(0.1, rate).at(arm, "x", at)).collect::<Vec<_>>()
        };
        let mut manifest = manifest(&["a", "b"], &["x"], new.len() as u32);
        manifest.arms[0].is_stored = new.len() < old.len();
        let summary = summarize(&manifest, [side("a", &old), side("b", new)].concat());
        let policy = toml::from_str("metrics = ['decode']\ntolerance = '1%'").unwrap();
        judge(&summary, &policy, Design { rounds: new.len() as u32, stored_rounds, looks: 1 }).tests.remove(0)
    };
    let paired = decode(&new, None);
    assert_near(paired.change, -0.029597179901938383);
    assert_near(paired.low, -0.04893505184847928);
    assert_near(paired.high, -0.009866113681812267);
    assert_near(paired.detectable, 0.0360551197210322);
    assert_eq!(paired.rounds_needed, Some(52));
    let unpaired = decode(&new[..4], Some(6));
    assert_near(unpaired.low, -0.05332908138117387);
    assert_near(unpaired.high, -0.012049132716202546);
}

#[test]
fn too_few_rounds_are_inconclusive_however_clear_they_look() {
    for (rounds, tok_s) in [(1, 100.0), (2, 100.0), (1, 50.0), (2, 50.0)] {
        assert_eq!(verdict(&run(rounds, |_, _| paced(0.1, tok_s))), Verdict::Inconclusive);
    }
}

#[test]
fn one_case_that_the_geomean_hides_fails_the_run_only_if_it_is_far_slower() {
    let with_one_at = |tok_s| judged(&run(6, |case, _| paced(0.1, if case == "c2" { tok_s } else { 110.0 })), "");
    let judgement = with_one_at(70.0);
    assert_eq!((judgement.verdict, judgement.tests[0].verdict), (Verdict::Regressed, Some(Verdict::Pass)));
    assert_eq!(judgement.tests[0].cases[1].verdict, Some(Verdict::Regressed));
    assert_eq!(with_one_at(92.0).verdict, Verdict::Pass);
}

#[test]
fn broken_data_is_invalid_whatever_the_figures_say() {
    for tok_s in [100.0, 50.0] {
        let spoilt = |spoil: fn(Record) -> Record| {
            let record = |case: &str, _| if case == "c1" { spoil(paced(0.1, tok_s)) } else { paced(0.1, tok_s) };
            let judgement = judged(&run(6, record), "");
            assert_eq!(judgement.verdict, Verdict::Invalid);
            kinds(&judgement)
        };
        assert_eq!(spoilt(|record| record.failed("no")), [FindingKind::FailedRequests]);
        assert_eq!(spoilt(|record| record.skipped()), [FindingKind::MissingCells]);
        assert_eq!(spoilt(|record| record.with(|it| it.batch = None)), [FindingKind::MissingCells]);
    }
}

#[test]
fn a_case_that_both_arms_skip_is_no_fault_unless_it_is_the_only_one() {
    let skipping = |cases: &[&str]| {
        let measured = (1..=6).flat_map(|round| ["a", "b"].map(|arm| plain().at(arm, "x", round)));
        let skipped = ["a", "b"].map(|arm| plain().skipped().at(arm, "long", 1));
        verdict(&summarize(&manifest(&["a", "b"], cases, 6), measured.chain(skipped)))
    };
    assert_eq!((skipping(&["x", "long"]), skipping(&["long"])), (Verdict::Pass, Verdict::Invalid));
}

#[test]
fn nothing_to_measure_is_never_a_pass() {
    let alone = summarize(&manifest(&["a"], &["x"], 1), [plain()]);
    assert_eq!(kinds(&judged(&alone, "")), [FindingKind::NoCandidate]);
    let short = || reply(words(100, 10, 3), 3);
    let both_short = (1..=6).flat_map(|round| ["a", "b"].map(|arm| short().at(arm, "x", round)));
    assert_eq!(verdict(&summarize(&manifest(&["a", "b"], &["x"], 6), both_short)), Verdict::Invalid);
    assert_eq!(verdict(&run(6, |case, _| if case == "c1" { short() } else { plain() })), Verdict::Invalid);
    for policy in ["metrics = ['decode', 'memory']", "floor.acceptance = 0.5"] {
        assert_eq!(judged(&run(6, |_, _| plain()), policy).verdict, Verdict::Invalid);
    }
}

#[test]
fn a_missing_figure_does_not_hide_a_regression_in_another() {
    assert_eq!(judged(&run(6, |_, _| paced(0.1, 50.0)), "metrics = ['decode', 'memory']").verdict, Verdict::Regressed);
}

#[test]
fn a_cached_round_is_left_out_and_the_others_decide() {
    let judgement =
        judged(&run(6, |_, round| if round == 2 { paced(0.001, 100.0).cached(90) } else { paced(0.12, 100.0) }), "");
    let ttft = judgement.tests.iter().find(|test| test.metric == Metric::Ttft).unwrap();
    assert_eq!((judgement.verdict, ttft.rounds), (Verdict::Regressed, 5));
    assert_near(ttft.change, 0.2);
}

#[test]
fn drafting_that_stopped_is_a_regression_of_acceptance() {
    let records =
        (1..=6).flat_map(|round| [plain().drafts(8, 6).at("a", "x", round), plain().drafts(0, 0).at("b", "x", round)]);
    assert_eq!(
        judged(&summarize(&manifest(&["a", "b"], &["x"], 6), records), "metrics = ['acceptance']").verdict,
        Verdict::Regressed
    );
}

#[test]
fn an_answer_regresses_only_if_it_is_wrong_in_every_round() {
    let mut manifest = manifest(&["a", "b"], &["x"], 6);
    manifest.cases[0].expect = Some(Expect { contains: vec!["010".into()], ..Default::default() });
    let oops = || plain().ending("oops").stopped().with(|it| it.reply.usage.completion_tokens = Some(12));
    let wrong_until = |last| judged(&run_of(&manifest, |_, round| if round <= last { oops() } else { plain() }), "");
    assert_eq!((wrong_until(6).verdict, kinds(&wrong_until(6))), (Verdict::Regressed, vec![FindingKind::WrongAnswer]));
    assert_eq!((wrong_until(5).verdict, kinds(&wrong_until(5))), (Verdict::Pass, vec![FindingKind::FlippedAnswer]));

    let rambles = judged(&run_of(&manifest, |_, _| plain().ending(" and")), "");
    assert_eq!((rambles.verdict, kinds(&rambles)), (Verdict::Pass, vec![FindingKind::FlippedAnswer]));
    assert!(rambles.findings[0].message.contains("token cap with no right answer yet in 6 of 6 rounds"));
}

#[test]
fn changed_output_and_limits_fail_only_when_asked_for() {
    let summary = run(6, |case, round| if (case, round) == ("c3", 2) { plain().ending(" new") } else { plain() });
    assert_eq!(judged(&summary, "floor.decode = 99\nceiling.ttft = 0.11").verdict, Verdict::Pass);
    for policy in ["floor.decode = 101", "ceiling.ttft = 0.09", "same_output = true"] {
        assert_eq!(judged(&summary, policy).verdict, Verdict::Regressed);
    }
    assert!(judged(&summary, "same_output = true").findings[0].message.contains("character 41 of round 2"));
}

#[test]
fn rounds_are_added_only_while_inconclusive() {
    let policy = Policy::default();
    let noisy = |rounds| run(rounds, |_, round| paced(0.1, if round % 2 == 0 { 70.0 } else { 130.0 }));
    assert_eq!(
        [6, 12, 18, 24].map(|rounds| next_rounds(&policy, 6, &noisy(rounds))),
        [Some(12), Some(18), Some(24), None]
    );
    assert_eq!(next_rounds(&policy, 6, &run(6, |_, _| plain())), None);
    assert_eq!(next_rounds(&policy, 6, &run(6, |_, _| plain().failed("no"))), None);
    assert_eq!([2, 6, 20, 24, 30].map(|first| policy.looks(first)), [5, 4, 2, 1, 1]);
}

#[test]
fn a_policy_survives_the_manifest_and_refuses_nonsense() {
    let policy: Policy = toml::from_str("tolerance = '2.5%'\ntolerances.ttft = '10 %'\nceiling.memory = 900").unwrap();
    assert_eq!(serde_json::from_value::<Policy>(serde_json::to_value(&policy).unwrap()).unwrap(), policy);
    let tolerances: Vec<_> =
        policy.tested(&[Metric::Decode]).map(|(metric, tolerance)| (metric, tolerance.to_string())).collect();
    assert_eq!(tolerances, [(Metric::Decode, "2.5%".into()), (Metric::Ttft, "10%".into())]);
    for text in ["5", "0.05", "-5%", "0%", "100%", "NaN%"] {
        assert!(text.parse::<Tolerance>().is_err(), "{text}");
    }
    for text in ["metrics = []", "floor.ttft = 1", "floor.decode = nan", "max_rounds = 0"] {
        assert!(toml::from_str::<Policy>(text).unwrap().validate().is_err(), "{text}");
    }
}
