//! The verdict as a pull request's comment: one line, a short table, and the statistics folded away.

use itertools::Itertools;

use super::prose::{self, bounds, by_comparison, caption, change, decisive};
use crate::document::Table;
use crate::lists::{distinct, join, known};
use crate::model::{FidelityVerdict, Summary};
use crate::report::markdown::{self, escape};
use crate::text::{count, printable, shorten};
use crate::verdict::gate::{Finding, FindingKind, Judgement, Test, Verdict};
use crate::verdict::{Results, machine, number};

const LOG_LINES: usize = 20;
const LOG_LINE_CHARS: usize = 300;

pub fn render(judgement: &Judgement, summary: &Summary) -> String {
    let list = |lines: Vec<String>| lines.iter().map(|line| format!("- {}\n", escape(line))).collect::<String>();
    let mut blocks = vec![opening(judgement, summary), short_table(judgement)];
    blocks.push(list(
        [prose::text_verdicts(judgement), prose::findings(judgement), conditions(judgement, summary)].concat(),
    ));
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
fn opening(judgement: &Judgement, summary: &Summary) -> String {
    let deciding = judgement.deciding_test();
    let failing = judgement.findings.iter().find(|finding| finding.verdict == Some(judgement.verdict));
    let gain = judgement.tests.iter().find(|test| judgement.verdict == Verdict::Pass && is_gain(judgement, test));
    // Of a pass with no gain, the metric that leads the report is news enough.
    let shown = gain.or(deciding.filter(|_| judgement.verdict != Verdict::Pass)).or(judgement.tests.first());

    let mut parts = Vec::new();
    if let Some(finding) = failing.filter(|_| deciding.is_none()) {
        let is_degraded = finding.arm.as_deref().is_some_and(|arm| is_degraded(judgement, arm));
        let has_crashed = summary.arms.iter().any(|arm| !arm.identity.errors.is_empty());
        parts.push(match judgement.verdict {
            Verdict::Invalid if has_crashed => "an engine crashed or did not start".to_owned(),
            Verdict::Invalid => "the arms could not be compared".to_owned(),
            _ if finding.kind == FindingKind::UnjudgedText => "the text could not be judged".to_owned(),
            _ if is_degraded => "the text is degraded".to_owned(),
            _ if finding.kind == FindingKind::Loops => "replies loop".to_owned(),
            _ if finding.kind == FindingKind::SideRequests => "side requests take longer".to_owned(),
            _ => "a check fails".to_owned(),
        });
    }
    if let Some(test) = shown.filter(|_| judgement.verdict != Verdict::Invalid) {
        let case = test.case.as_ref().map(|case| format!(" on {case}")).unwrap_or_default();
        let figure = format!("{} {}{case}", test.metric.definition().title, change(test));
        parts.push(if gain.is_some() { format!("a gain: {figure}") } else { figure });
        if let Some(comparison) = summary.comparison(&test.workload, &test.candidate) {
            let trade_offs = Results::new(summary).conclusion(comparison, test.metric).trade_offs;
            let losses = join(trade_offs.iter().filter(|it| it.is_loss()).map(|it| it.clause()), " and ");
            parts.extend((!losses.is_empty()).then(|| format!("but {losses}")));
        }
    }
    let of_summary = summary.comparisons.first().map(|it| [&it.baseline, &it.candidate]);
    if let Some(arms) = shown.map(|test| [&test.baseline, &test.candidate]).or(of_summary) {
        let [from, to] = arms.map(|arm| judgement.commits.get(arm).map_or(arm.as_str(), |commit| commit.short()));
        parts.push(format!("from {from} to {to}"));
    }
    let mut sentence = join(parts, ", ");
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    let changed_with = shown.map(prose::changed_with).unwrap_or_default();
    format!("**bench gate: {}.** {}\n", judgement.verdict.name(), escape(&format!("{sentence}.{changed_with}")))
}

fn is_degraded(judgement: &Judgement, arm: &str) -> bool {
    judgement.fidelity.iter().any(|check| check.candidate == arm && check.fidelity.verdict == FidelityVerdict::Degraded)
}

fn is_gain(judgement: &Judgement, test: &Test) -> bool {
    let doubts_text = |finding: &&Finding| finding.kind == FindingKind::UnjudgedText;
    let is_unjudged = judgement.findings.iter().filter(doubts_text).any(|it| it.arm.as_ref() == Some(&test.candidate));
    test.is_gain && judgement.verdict != Verdict::Invalid && !is_unjudged && !is_degraded(judgement, &test.candidate)
}

fn short_table(judgement: &Judgement) -> String {
    let tests = decisive(&judgement.tests);
    if tests.is_empty() {
        return String::new();
    }
    let has_several = by_comparison(judgement).count() > 1;
    let table = Table::of(&tests)
        .when(has_several, |table| table.group("Comparison", |test| caption(test)))
        .text("Metric", |test| join([test.metric.definition().title, test.case.as_deref().unwrap_or_default()], ", "))
        .figure("Before", |test| number::with_unit(test.metric, test.baseline_value))
        .figure("After", |test| number::with_unit(test.metric, test.candidate_value))
        .figure("Change", |test| format!("{} ({})", change(test), bounds(test)))
        .text("Verdict", |test| if is_gain(judgement, test) { "gain" } else { test.verdict.map_or("", Verdict::name) });
    markdown::table(&table.sheet)
}

fn conditions(judgement: &Judgement, summary: &Summary) -> Vec<String> {
    let commit = |arm: &str| Some(format!("{arm} is {}.", judgement.commits.get(arm)?.title()));
    let mut lines: Vec<String> = summary.arms.iter().filter_map(|arm| commit(&arm.name)).collect();
    let models =
        summary.arms.iter().map(|arm| join([&arm.label, arm.weights.as_ref().unwrap_or(&String::new())], ", "));
    let facts = [
        ("Timed", timed(summary)),
        ("Model", Some(join(distinct(models), "; "))),
        ("Machine", machine::of_arms(&summary.run.host, &summary.arms, str::to_owned)),
    ];
    lines.extend(known(facts).into_iter().map(|(label, fact)| format!("{label}: {fact}.")));
    lines
}

/// `5 cases, with prompts of 50 to 1,530 tokens (up to 1,450 of them cached) and replies of up to 64, one request at a
/// time`, so that a pass is not taken for more than it covers.
fn timed(summary: &Summary) -> Option<String> {
    let cells = || summary.cells.iter().filter(|cell| cell.requests > cell.failed);
    let cases = count(cells().map(|cell| (&cell.workload, &cell.case)).unique().count(), "case");
    let (shortest, longest) = cells().filter_map(|cell| cell.figures.prompt_tokens).minmax().into_option()?;
    let prompts = join(distinct([shortest, longest]).into_iter().map(|tokens| number::integer(Some(tokens))), " to ");
    let cached = match cells().filter_map(|cell| cell.figures.cached_tokens).max() {
        None | Some(0) => String::new(),
        tokens => format!(" (up to {} of them cached)", number::integer(tokens)),
    };
    let reply = number::integer(cells().filter_map(|cell| cell.figures.output_tokens).max());
    let load = match cells().filter_map(|cell| cell.load.concurrency_reached).max() {
        None | Some(0 | 1) => "one request at a time".to_owned(),
        Some(most) => format!("up to {most} requests at once"),
    };
    Some(format!("{cases}, with prompts of {prompts} tokens{cached} and replies of up to {reply}, {load}"))
}

/// An indented block is code whatever it holds, where a fence could be closed by the log itself.
fn crashes(summary: &Summary) -> impl Iterator<Item = String> {
    summary.arms.iter().filter_map(|arm| {
        let lines = arm.identity.errors.first()?.lines().take(LOG_LINES);
        let log: String = lines.map(|line| format!("    {}\n", printable(&shorten(line, LOG_LINE_CHARS)))).collect();
        Some(format!("**{} failed:**\n\n{log}", escape(&arm.name)))
    })
}
