//! The verdict as a pull request's comment: one line, a short table, and the statistics folded away.

use super::prose::{self, bounds, by_comparison, caption, change, decisive};
use crate::analysis::gate::{Test, Verdict};
use crate::document::Table;
use crate::findings::gate::Ruling;
use crate::findings::{machine, number};
use crate::lists::{distinct, join, known};
use crate::model::{Better, FidelityVerdict, Summary};
use crate::report::markdown::{self, escape};
use crate::text::{printable, shorten};

const LOG_LINES: usize = 20;
const LOG_LINE_CHARS: usize = 300;

pub fn render(ruling: &Ruling, summary: &Summary) -> String {
    let judgement = &ruling.judgement;
    let list = |lines: Vec<String>| lines.iter().map(|line| format!("- {}\n", escape(line))).collect::<String>();
    let mut blocks = vec![opening(ruling, summary), short_table(ruling)];
    blocks.push(list([prose::text_verdicts(ruling), prose::findings(ruling), conditions(ruling, summary)].concat()));
    blocks.extend(crashes(summary));

    blocks.push("<details><summary>Statistics</summary>\n".to_owned());
    blocks.push(format!("{}\n", escape(&prose::headline(judgement))));
    for tests in by_comparison(judgement) {
        blocks.push(format!("#### {}\n", escape(&caption(&tests[0]))));
        let geomeans: Vec<&Test> = tests.iter().collect();
        let cases: Vec<&Test> = tests.iter().flat_map(|test| &test.cases).collect();
        blocks.extend([geomeans, cases].map(|rows| markdown::table(&prose::table(&rows).sheet)));
    }
    blocks.extend([list(prose::notes(judgement)), "</details>\n".to_owned()]);
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

/// `**bench gate: regressed.** Decode rate -13.7%, from 3f2a9c1e to 77b01d4a.`
fn opening(ruling: &Ruling, summary: &Summary) -> String {
    let judgement = &ruling.judgement;
    let deciding = judgement.all_tests().find(|test| test.verdict == Some(judgement.verdict));
    let failing = judgement.findings.iter().find(|finding| finding.verdict == Some(judgement.verdict));
    let gain = judgement.tests.iter().find(|test| judgement.verdict == Verdict::Pass && is_gain(ruling, test));
    let shown = gain.or(deciding).or(judgement.tests.first());

    let mut parts = Vec::new();
    if let Some(finding) = failing.filter(|_| deciding.is_none()) {
        let is_degraded = finding.arm.as_deref().is_some_and(|arm| is_degraded(ruling, arm));
        let has_crashed = summary.arms.iter().any(|arm| !arm.identity.errors.is_empty());
        parts.push(match judgement.verdict {
            Verdict::Invalid if has_crashed => "an engine crashed or did not start".to_owned(),
            Verdict::Invalid => "the arms could not be compared".to_owned(),
            _ if is_degraded => "the text is degraded".to_owned(),
            _ => "a check fails".to_owned(),
        });
    }
    if let Some(test) = shown.filter(|_| judgement.verdict != Verdict::Invalid) {
        let case = test.case.as_ref().map(|case| format!(" on {case}")).unwrap_or_default();
        let figure = format!("{} {}{case}", test.metric.definition().title, change(test.change));
        parts.push(if gain.is_some() { format!("a gain: {figure}") } else { figure });
    }
    let of_summary = summary.comparisons.first().map(|it| [&it.baseline, &it.candidate]);
    if let Some(arms) = shown.map(|test| [&test.baseline, &test.candidate]).or(of_summary) {
        let [from, to] = arms.map(|arm| ruling.commits.get(arm).map_or(arm.as_str(), |commit| commit.short()));
        parts.push(format!("from {from} to {to}"));
    }
    let mut sentence = join(parts, ", ");
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    format!("**bench gate: {}.** {}.\n", judgement.verdict.name(), escape(&sentence))
}

fn is_degraded(ruling: &Ruling, arm: &str) -> bool {
    ruling.fidelity.iter().any(|check| check.candidate == arm && check.fidelity.verdict == FidelityVerdict::Degraded)
}

/// Both bounds are on the better side by at least half a percent, and the text is sound.
fn is_gain(ruling: &Ruling, test: &Test) -> bool {
    const LEAST: f64 = 0.005;
    let is_better = match test.metric.definition().better {
        Better::Higher => test.low.is_some_and(|low| low > LEAST),
        Better::Lower => test.high.is_some_and(|high| high < -LEAST),
    };
    is_better && test.verdict == Some(Verdict::Pass) && !is_degraded(ruling, &test.candidate)
}

fn short_table(ruling: &Ruling) -> String {
    let tests = decisive(&ruling.judgement.tests);
    if tests.is_empty() {
        return String::new();
    }
    let has_several = by_comparison(&ruling.judgement).count() > 1;
    let table = Table::of(&tests)
        .when(has_several, |table| table.group("Comparison", |test| caption(test)))
        .text("Metric", |test| join([test.metric.definition().title, test.case.as_deref().unwrap_or_default()], ", "))
        .figure("Before", |test| number::with_unit(test.metric, test.baseline_value))
        .figure("After", |test| number::with_unit(test.metric, test.candidate_value))
        .figure("Change", |test| format!("{} ({})", change(test.change), bounds(test)))
        .text("Verdict", |test| if is_gain(ruling, test) { "gain" } else { test.verdict.map_or("", Verdict::name) });
    markdown::table(&table.sheet)
}

fn conditions(ruling: &Ruling, summary: &Summary) -> Vec<String> {
    let commit = |arm: &str| Some(format!("{arm} is {}.", ruling.commits.get(arm)?.title()));
    let mut lines: Vec<String> = summary.arms.iter().filter_map(|arm| commit(&arm.name)).collect();
    let models =
        summary.arms.iter().map(|arm| join([&arm.label, arm.weights.as_ref().unwrap_or(&String::new())], ", "));
    let facts = [
        ("Model", Some(join(distinct(models), "; "))),
        ("Machine", machine::of_arms(&summary.run.host, &summary.arms, str::to_owned)),
    ];
    lines.extend(known(facts).into_iter().map(|(label, fact)| format!("{label}: {fact}.")));
    lines
}

/// An indented block is code whatever it holds, where a fence could be closed by the log itself.
fn crashes(summary: &Summary) -> impl Iterator<Item = String> {
    summary.arms.iter().filter_map(|arm| {
        let lines = arm.identity.errors.first()?.lines().take(LOG_LINES);
        let log: String = lines.map(|line| format!("    {}\n", printable(&shorten(line, LOG_LINE_CHARS)))).collect();
        Some(format!("**{} failed:**\n\n{log}", escape(&arm.name)))
    })
}
