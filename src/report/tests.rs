//! Every output of a run tells the same story.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::format::Format;
use super::subject::{Origin, Subject};
use super::{Options, Report, Terminal, gate, ranking};
use crate::analysis::stats;
use crate::analysis::tests::fixture::*;
use crate::model::{Manifest, Metric, Policy, Record, Summary};
use crate::store::Run;
use crate::verdict::gate::{Design, judge};
use crate::verdict::{Results, Verdict, number};

const CASES: [&str; 5] = ["c1", "c2", "c3", "c4", "c5"];
const ROUNDS: u32 = 4;
/// What a server says of a failure, which may repeat a prompt.
const SERVERS_WORDS: &str = "cannot parse the private prompt";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mishap {
    Nothing,
    Loops,
    Skips,
    Fails,
    FailsOnce,
    IsCachedOnce,
}

#[derive(Debug, Clone)]
struct Engine {
    ttft_s: f64,
    tok_s: f64,
    /// For each case and round.
    noise: Vec<f64>,
    mishaps: Vec<Mishap>,
}

fn engine() -> impl Strategy<Value = Engine> {
    use Mishap::*;
    let mishap = prop_oneof![15 => Just(Nothing), 3 => prop::sample::select(&[Loops, Skips, Fails, FailsOnce, IsCachedOnce][..])];
    let noise = prop::collection::vec(-1.0..1.0, CASES.len() * ROUNDS as usize);
    let speeds = (prop::sample::select(&[0.1, 0.11, 0.5][..]), prop::sample::select(&[50.0, 52.0, 80.0][..]));
    (speeds, prop::sample::select(&[0.01, 0.3][..]), noise, prop::collection::vec(mishap, CASES.len())).prop_map(
        |((ttft_s, tok_s), spread, noise, mishaps)| Engine {
            ttft_s,
            tok_s,
            noise: noise.iter().map(|draw: &f64| (spread * draw).exp()).collect(),
            mishaps,
        },
    )
}

impl Engine {
    fn records(&self, arm: &str) -> Vec<Record> {
        let mut records = Vec::new();
        for (at, noise) in self.noise.iter().enumerate() {
            let (case, round) = (at % CASES.len(), (at / CASES.len()) as u32 + 1);
            let record = paced(self.ttft_s * noise, self.tok_s / noise).at(arm, CASES[case], round);
            records.push(match (self.mishaps[case], round) {
                (Mishap::Loops, _) => {
                    record.with(|it| it.reply.reads.iter_mut().for_each(|read| read.text = " and again".into()))
                }
                (Mishap::Skips, _) => {
                    record.with(|it| it.reply.outcome = crate::model::Outcome::Skipped { reason: SERVERS_WORDS.into() })
                }
                (Mishap::Fails, _) | (Mishap::FailsOnce, 2) => record.failed(SERVERS_WORDS),
                (Mishap::IsCachedOnce, 3) => record.cached(90),
                _ => record,
            });
        }
        records
    }
}

fn measure(arms: &[&str], engines: [&Engine; 2]) -> (Run, Summary) {
    let manifest = Manifest { ended: Some(String::new()), ..manifest(arms, &CASES, ROUNDS) };
    let summary = summarize(&manifest, [engines[0].records("old"), engines[1].records("new")].concat());
    (Run { manifest, parts: Vec::new() }, summary)
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_winner_is_shown_with_the_cases_that_it_loses() {
    let record = |arm: &str, case: &str, round: u32| {
        let tok_s = match (arm, case) {
            ("old", _) => 50.0,
            (_, "c5") => 30.0,
            _ => 100.0,
        };
        paced(0.5, tok_s + f64::from(round) / 10.0).at(arm, case, round)
    };
    let records = itertools::iproduct!(["old", "new"], CASES, 1..=ROUNDS).map(|(arm, case, at)| record(arm, case, at));
    let records: Vec<Record> = records.collect();
    for (arms, exception) in [(["old", "new"], "worse on 1 of 5 cases (0.60×)"), (["new", "old"], "better on 1 of 5")]
    {
        let summary = summarize(&manifest(&arms, &CASES, ROUNDS), records.clone());
        let reservations = Results::new(&summary).lead(&summary.comparisons[0]).reservations();
        assert!(reservations.iter().any(|it| it.starts_with(exception)), "{reservations:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_two_outputs_disagree(old in engine(), new in engine()) {
        let (run, summary) = measure(&["old", "new"], [&old, &new]);
        let report = Report::of_subjects(vec![Subject::new(Origin::Run(&run), summary.clone())], false);
        let render = |format| report.render(format, &Options::default()).unwrap();
        let (results, comparison) = (Results::new(&summary), &summary.comparisons[0]);
        let lead = results.lead(comparison);
        let judgement = judge(&summary, &Policy::default(), Design { rounds: ROUNDS, stored_rounds: None, looks: 1 });
        let comment = gate::render(gate::Format::Markdown, &judgement, &summary, true, Terminal::default());
        let claims: Value = serde_json::from_str(&render(Format::Claims)).unwrap();
        let tasks: Value = serde_json::from_str(&render(Format::Tasks)).unwrap();

        // One centre, from the rows, each from its cells; and the same cases everywhere.
        for claim in claims["claims"].as_array().unwrap() {
            let metric: Metric = serde_json::from_value(claim["metric"].clone()).unwrap();
            let (ratios, pairs) = (comparison.ratios[metric], summary.pairs(comparison));
            let counted: Vec<_> = pairs.iter().filter(|pair| pair.row.ratios[metric].is_some()).collect();
            let of_cells = counted.iter().map(|it| metric.ratio(metric.of(&it.baseline.figures), metric.of(&it.candidate.figures)));
            prop_assert_eq!(ratios.geomean, stats::geomean(&of_cells.collect::<Option<Vec<f64>>>().unwrap()));
            prop_assert_eq!(claim["left_out"].as_array().unwrap().len(), CASES.len() - counted.len());
            let Some(geomean) = ratios.geomean else { continue };
            let test = judgement.tests.iter().find(|test| test.metric == metric).unwrap();
            assert_near(test.gain().exp(), geomean);
            assert_near((ratios.low.unwrap() * ratios.high.unwrap()).sqrt(), geomean);
            prop_assert!(test.cases.iter().map(|it| it.case.as_ref().unwrap()).eq(counted.iter().map(|it| &it.row.case)));
            prop_assert!(!test.is_gain || claim["verdict"] == "faster");
            prop_assert!(test.verdict != Some(crate::verdict::gate::Verdict::Regressed) || claim["verdict"] != "faster");
            if claim["verdict"] != "withheld" {
                prop_assert_eq!(&claim["figures"]["geomean_x"], &json!(number::round_down(geomean)));
                prop_assert_eq!(claim["verdict"] == "faster", geomean > 1.0);
            }
        }
        let set = tasks["sets"].as_object().unwrap().values().next().unwrap();
        prop_assert_eq!(set["decode"]["geomean"].as_f64(), comparison.ratios[Metric::Decode].geomean);
        prop_assert!(lead.verdict == Verdict::Faster || tasks["claims"]["median_x"].as_f64() <= Some(1.0));

        // One direction, and the same reservations.
        let (badge, page) = (render(Format::Badge), render(Format::Html));
        prop_assert_eq!(badge.contains(">slower: "), lead.verdict == Verdict::Slower);
        prop_assert!(!badge.contains("#0968b8") || lead.verdict == Verdict::Faster && lead.reservations().is_empty());
        let headline = render(Format::Headline);
        prop_assert_eq!(headline.contains("(95% interval"), lead.verdict == Verdict::Faster);
        prop_assert_eq!(headline.contains(" only "), lead.verdict == Verdict::Slower);
        let public = [
            headline.clone(),
            badge.split("</title>").nth(1).unwrap().to_owned(),
            page.split("</header>").next().unwrap().split("<body>").nth(1).unwrap().to_owned(),
            render(Format::Card),
            claims["claims"][0]["sentence"].to_string(),
            render(Format::Markdown),
            tasks["provenance"]["limitations"].to_string(),
        ];
        let of_a_race = on_one_line(&Terminal::default().draw(&ranking::with_picks(&Results::new(&summary))));
        prop_assert!(lead.shortfalls.iter().all(|shortfall| of_a_race.contains(shortfall)), "{}", of_a_race);
        let for_the_user = [render(Format::Table)];
        for output in public.iter().chain(&for_the_user).map(|output| on_one_line(output)) {
            for (clause, terse) in lead.reservations().iter().zip(lead.reservations_in_short()) {
                prop_assert!(output.contains(clause) || output.contains(&terse), "`{}` is not in: {}", clause, output);
            }
        }
        for loss in lead.trade_offs.iter().filter(|it| it.is_loss() && comment.contains("gain")) {
            prop_assert!(comment.contains(&loss.clause()) || comment.contains("regressed"), "{}", comment);
        }
        let charts = report.chart_files().unwrap().into_iter().map(|(_, svg)| svg);
        for output in public.into_iter().chain([badge, tasks.to_string(), claims.to_string()]).chain(charts) {
            prop_assert!(!output.contains("private prompt"), "{}", output);
        }
    }

    #[test]
    fn swapping_the_arms_mirrors_every_verdict(old in engine(), new in engine()) {
        let [(_, forth), (_, back)] = [["old", "new"], ["new", "old"]].map(|arms| measure(&arms, [&old, &new]));
        let (ours, theirs) = (Results::new(&forth), Results::new(&back));
        for metric in Metric::ALL {
            let (there, here) = (ours.conclusion(&forth.comparisons[0], metric), theirs.conclusion(&back.comparisons[0], metric));
            let mirrored = match there.verdict {
                Verdict::Faster => Verdict::Slower,
                Verdict::Slower => Verdict::Faster,
                other => other,
            };
            // Only the candidate's text is judged.
            if [there.verdict, here.verdict].contains(&Verdict::Degraded) {
                continue;
            }
            prop_assert_eq!(here.verdict, mirrored);
            prop_assert_eq!((here.counted.len(), here.shortfalls.len()), (there.counted.len(), there.shortfalls.len()));
            if [(&ours, &forth), (&theirs, &back)].iter().all(|(results, it)| !results.text_verdict(&it.comparisons[0]).unwrap().is_degraded()) {
                let sides = |it: &crate::verdict::Conclusion, loss: bool| -> Vec<_> {
                    it.trade_offs.iter().map(|other| (other.metric, other.is_loss() == loss)).collect()
                };
                prop_assert_eq!(sides(&there, true), sides(&here, false));
            }
        }
    }
}
