//! The judgement in words and tables.

use crate::document::{Block, Document, MISSING, Table, Tone};
use crate::lists::{distinct, join};
use crate::model::{FidelityVerdict, Warning};
use crate::text::count;
use crate::verdict::gate::{Judgement, Test, Verdict};
use crate::verdict::{each_once, number, useful_interval};

/// The JSON and JUnit forms list them all.
const FINDINGS_SHOWN: usize = 30;

pub fn document(judgement: &Judgement) -> Document {
    let mut document = Document::default();
    for tests in by_comparison(judgement) {
        document.push(Block::Heading(caption(&tests[0])));
        document.table(table(&decisive(tests)));
    }
    let lists = [text_verdicts(judgement), findings(judgement), notes(judgement)];
    document.blocks.extend(lists.into_iter().filter(|lines| !lines.is_empty()).map(Block::List));
    let tone = match judgement.verdict {
        Verdict::Pass => Tone::Good,
        Verdict::Inconclusive => Tone::Doubt,
        Verdict::Regressed | Verdict::Invalid => Tone::Bad,
    };
    document.push(Block::Verdict(tone.on(headline(judgement))));
    document
}

/// What was found of each candidate's text. A degraded one is among the findings.
pub fn text_verdicts(judgement: &Judgement) -> Vec<String> {
    let checks = judgement.fidelity.iter().filter(|check| check.fidelity.verdict != FidelityVerdict::Degraded);
    let verdicts = checks.map(|check| format!("Output of `{}`. {}", check.candidate, check.sentence));
    let probes = judgement
        .fidelity
        .iter()
        .filter_map(|check| Some(format!("Output of `{}`. {}", check.candidate, check.fidelity.probes_in_words()?)));
    distinct(verdicts.chain(probes))
}

pub fn by_comparison(judgement: &Judgement) -> impl Iterator<Item = &[Test]> {
    judgement.tests.chunk_by(|a, b| (&a.workload, &a.candidate) == (&b.workload, &b.candidate))
}

/// The geomeans, and the single cases that fail the run.
pub fn decisive(tests: &[Test]) -> Vec<&Test> {
    let all = tests.iter().flat_map(|test| std::iter::once(test).chain(&test.cases));
    all.filter(|test| test.verdict.is_some()).collect()
}

pub fn caption(test: &Test) -> String {
    format!("{} against {}, on {}", test.candidate, test.baseline, test.workload)
}

pub fn table<'a>(tests: &'a [&Test]) -> Table<'a, &'a Test> {
    let cases = |test: &Test| test.case.clone().unwrap_or_else(|| count(test.cases.len(), test.metric.subject()));
    Table::of(tests)
        .text("Test", |test| format!("{}, {}", test.metric.definition().title, cases(test)))
        // These come first, so that a narrow terminal does not part them.
        .text("Verdict", |test| test.verdict.map(Verdict::name).unwrap_or_default())
        .figure("Change", |test| change(test))
        .figure("Bounds", |test| bounds(test))
        .figure("Baseline", |test| number::with_unit(test.metric, test.baseline_value))
        .figure("Candidate", |test| number::with_unit(test.metric, test.candidate_value))
        .figure("Tolerance", |test| test.tolerance.to_string())
        .figure("Detectable", |test| {
            test.detectable.map_or(MISSING.to_owned(), |change| format!("{:.1}%", 100.0 * change))
        })
        .figure("Rounds\nneeded", |test| number::integer(test.rounds_needed.map(u64::from)))
        .marks(|test| join(test.flags.iter().map(|flag| flag.name()), ", ").into())
}

pub fn change(test: &Test) -> String {
    number::change(test.metric, test.change)
}

pub fn bounds(test: &Test) -> String {
    match test.low.zip(test.high) {
        Some((low, high)) if useful_interval(Some(1.0 + low), Some(1.0 + high)).is_some() => {
            number::change_bounds(low, high)
        }
        Some(_) => "too few rounds".to_owned(),
        None => MISSING.to_owned(),
    }
}

/// One test on its own.
pub fn sentence(test: &Test) -> String {
    let Test { workload, baseline, candidate, tolerance, .. } = test;
    let place = test.case.as_ref().map_or(workload.clone(), |case| format!("{workload}/{case}"));
    let bounds = if test.low.is_some() { format!("{}; ", bounds(test)) } else { String::new() };
    let (title, change) = (test.metric.definition().title, change(test));
    format!(
        "The {title} of `{candidate}` on `{place}` is {change} against `{baseline}` ({bounds}tolerance {tolerance}).{}",
        changed_with(test)
    )
}

/// ` With it, cached tokens fell from 812 to 0.`, or nothing.
pub fn changed_with(test: &Test) -> String {
    if test.changed_with.is_empty() { String::new() } else { format!(" With it, {}.", test.changed_with.join("; ")) }
}

/// The verdict, and its first reason.
pub fn headline(judgement: &Judgement) -> String {
    let verdict = Some(judgement.verdict);
    let test = judgement.deciding_test().map(sentence);
    let finding = judgement.findings.iter().find(|it| it.verdict == verdict).map(|it| it.message.clone());
    let reason = match judgement.verdict {
        Verdict::Pass => "Every tested metric is within its tolerance.".to_owned(),
        Verdict::Regressed | Verdict::Invalid => test.or(finding).unwrap_or_default(),
        Verdict::Inconclusive => {
            test.map(|test| format!("{test} {}", advice(judgement))).or(finding).unwrap_or_default()
        }
    };
    let rounds = count(judgement.rounds as usize, "round");
    format!("{} after {rounds}. {reason}", judgement.verdict.name().to_uppercase())
}

fn advice(judgement: &Judgement) -> String {
    let undecided = || judgement.tests.iter().filter(|test| test.verdict == Some(Verdict::Inconclusive));
    let short = undecided().filter_map(|test| test.rounds_needed.filter(|&needed| needed > test.rounds)).max();
    match short {
        _ if undecided().any(|test| test.rounds == 2) => "Two rounds can agree by chance: run 6.".to_owned(),
        Some(rounds) => format!("About {rounds} rounds would resolve the tolerance on a machine this noisy."),
        None if undecided().any(|test| test.low.is_none()) => "One round says nothing of the noise: run 6.".to_owned(),
        None if undecided().any(|test| test.rounds_needed.is_none()) => {
            "The noise is far beyond the tolerance.".to_owned()
        }
        None => "The change is too close to the tolerance to call; more rounds may decide it.".to_owned(),
    }
}

pub fn findings(judgement: &Judgement) -> Vec<String> {
    let mut findings: Vec<_> = judgement.findings.iter().collect();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
    let shown = findings.iter().take(FINDINGS_SHOWN);
    let mut lines: Vec<String> =
        shown.map(|it| format!("{}: {}", it.verdict.map_or("warning", Verdict::name), it.message)).collect();
    if findings.len() > FINDINGS_SHOWN {
        lines.push(format!("and {} more, which `--format json` lists.", findings.len() - FINDINGS_SHOWN));
    }
    lines.extend(
        each_once(&judgement.warnings, Warning::with_quote).iter().map(|warning| format!("warning: {warning}")),
    );
    lines
}

pub fn notes(judgement: &Judgement) -> Vec<String> {
    if judgement.tests.is_empty() {
        return Vec::new();
    }
    let percent = (1e4 * judgement.confidence).round() / 100.0;
    let looks =
        if judgement.looks > 1 { format!(" (95% spread over {} looks)", judgement.looks) } else { String::new() };
    let mut notes = vec![
        format!("Each bound is one-sided, at {percent}%{looks}."),
        "Detectable: the smallest change that this run could have detected. Rounds needed: to detect the tolerance."
            .to_owned(),
    ];
    let raised =
        judgement.tests.iter().flat_map(|test| &test.flags).collect::<std::collections::BTreeSet<_>>().into_iter();
    notes.extend(raised.map(|flag| format!("{}: {}", flag.name(), flag.explain())));
    if !judgement.paired {
        notes.push(
            "A stored run is the weaker test: the arms did not alternate, so any change in the machine between the two \
             runs counts as a change in the engine."
                .to_owned(),
        );
    }
    notes
}
