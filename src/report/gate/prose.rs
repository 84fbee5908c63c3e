//! The judgement in words: for a terminal, and as Markdown.

use comfy_table::{CellAlignment, Table, presets};

use crate::analysis::gate::{Judgement, Test, Verdict};
use crate::model::{Flag, Metric};
use crate::report::markdown::escape;
use crate::report::number::{self, MISSING};
use crate::text::{count, printable};

const HEADER: [&str; 9] =
    ["Test", "Baseline", "Candidate", "Change", "Bounds", "Tolerance", "Detectable", "Rounds needed", "Verdict"];
/// The JSON and JUnit forms list them all.
const FINDINGS_SHOWN: usize = 30;

pub fn table(judgement: &Judgement) -> String {
    let mut blocks = Vec::new();
    for tests in by_comparison(judgement) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(HEADER);
        table.add_rows(decisive(tests).map(|test| row(test).map(|cell| printable(&cell))));
        for column in table.column_iter_mut().take(HEADER.len() - 1).skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        blocks.push(format!("{}\n{}", printable(&caption(&tests[0])), table.trim_fmt()));
    }
    for lines in [findings(judgement), notes(judgement)].into_iter().filter(|lines| !lines.is_empty()) {
        blocks.push(lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"));
    }
    blocks.push(printable(&headline(judgement)));
    blocks.join("\n\n") + "\n"
}

pub fn markdown(judgement: &Judgement) -> String {
    let list = |lines: Vec<String>| lines.iter().map(|line| format!("- {}\n", escape(line))).collect::<String>();
    let mut blocks = vec![
        format!("## bench gate: {}\n", judgement.verdict.name()),
        format!("{}\n", escape(&headline(judgement))),
        list(findings(judgement)),
    ];
    for tests in by_comparison(judgement) {
        blocks.push(format!("### {}\n", escape(&caption(&tests[0]))));
        blocks.push(markdown_table(decisive(tests)));
        let cases = markdown_table(tests.iter().flat_map(|test| &test.cases));
        blocks.push(format!("<details><summary>Each case</summary>\n\n{cases}\n</details>\n"));
    }
    blocks.push(list(notes(judgement)));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

fn markdown_table<'a>(tests: impl Iterator<Item = &'a Test>) -> String {
    let line = |cells: &[String]| format!("| {} |\n", cells.join(" | "));
    let rule = format!("|---|{}---|\n", "--:|".repeat(HEADER.len() - 2));
    let rows: String = tests.map(|test| line(&row(test).map(|cell| escape(&cell)))).collect();
    format!("{}{rule}{rows}", line(&HEADER.map(str::to_owned)))
}

fn by_comparison(judgement: &Judgement) -> impl Iterator<Item = &[Test]> {
    judgement.tests.chunk_by(|a, b| (&a.workload, &a.candidate) == (&b.workload, &b.candidate))
}

/// The geomeans, and the single cases that fail the run.
fn decisive(tests: &[Test]) -> impl Iterator<Item = &Test> {
    tests.iter().flat_map(|test| std::iter::once(test).chain(&test.cases)).filter(|test| test.verdict.is_some())
}

fn caption(test: &Test) -> String {
    format!("{} against {}, on {}", test.candidate, test.baseline, test.workload)
}

fn row(test: &Test) -> [String; HEADER.len()] {
    let of = test.case.clone().unwrap_or_else(|| count(test.cases.len(), "case"));
    let verdict = test.verdict.map(Verdict::name).into_iter().chain(test.flags.iter().map(|flag| flag.name()));
    [
        format!("{}, {of}", test.metric.definition().title),
        figure(test.metric, test.baseline_value),
        figure(test.metric, test.candidate_value),
        change(test.change),
        bounds(test),
        test.tolerance.to_string(),
        test.detectable.map_or(MISSING.to_owned(), |change| format!("{:.1}%", 100.0 * change)),
        number::integer(test.rounds_needed.map(u64::from)),
        verdict.collect::<Vec<_>>().join(", "),
    ]
}

fn figure(metric: Metric, value: Option<f64>) -> String {
    let unit = if matches!(metric, Metric::Decode | Metric::Total) { " tok/s" } else { "" };
    number::of_metric(metric, value) + unit
}

fn change(change: Option<f64>) -> String {
    change.map_or(MISSING.to_owned(), |change| format!("{:+.1}%", 100.0 * change))
}

fn bounds(test: &Test) -> String {
    if test.low.is_some() { format!("{} to {}", change(test.low), change(test.high)) } else { MISSING.to_owned() }
}

/// One test on its own.
pub fn sentence(test: &Test) -> String {
    let Test { workload, baseline, candidate, tolerance, .. } = test;
    let place = test.case.as_ref().map_or(workload.clone(), |case| format!("{workload}/{case}"));
    let bounds = if test.low.is_some() { format!("{}; ", bounds(test)) } else { String::new() };
    let (title, change) = (test.metric.definition().title, change(test.change));
    format!(
        "The {title} of `{candidate}` on `{place}` is {change} against `{baseline}` ({bounds}tolerance {tolerance})."
    )
}

/// The verdict, and its first reason.
pub fn headline(judgement: &Judgement) -> String {
    let verdict = Some(judgement.verdict);
    let test = judgement.all_tests().find(|test| test.verdict == verdict).map(sentence);
    let finding = judgement.findings.iter().find(|it| it.verdict == verdict).map(|it| it.message.clone());
    let reason = match judgement.verdict {
        Verdict::Pass => "Every metric is within its tolerance.".to_owned(),
        Verdict::Regressed | Verdict::Invalid => test.or(finding).unwrap_or_default(),
        Verdict::Inconclusive => format!("{} {}", test.unwrap_or_default(), advice(judgement)),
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

fn findings(judgement: &Judgement) -> Vec<String> {
    let mut findings: Vec<_> = judgement.findings.iter().collect();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
    let shown = findings.iter().take(FINDINGS_SHOWN);
    let mut lines: Vec<String> =
        shown.map(|it| format!("{}: {}", it.verdict.map_or("warning", Verdict::name), it.message)).collect();
    if findings.len() > FINDINGS_SHOWN {
        lines.push(format!("and {} more, which `--format json` lists.", findings.len() - FINDINGS_SHOWN));
    }
    lines.extend(judgement.warnings.iter().map(|warning| format!("warning: {}", warning.message)));
    lines
}

fn notes(judgement: &Judgement) -> Vec<String> {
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
    let raised = Flag::ALL.into_iter().filter(|flag| judgement.tests.iter().any(|test| test.flags.contains(flag)));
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
