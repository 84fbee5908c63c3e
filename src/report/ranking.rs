//! Every arm of a run in one table, the best first.

use crate::analysis::stats;
use crate::document::{Block, Document, Field, MISSING, Table, Tone, name};
use crate::lists::{distinct, join};
use crate::model::{Comparison, Metric, Summary, Warning};
use crate::verdict::{Conclusion, Results, Standing, as_sentence, each_once, number};

pub fn of(summary: &Summary) -> Document {
    let (results, mut document) = (Results::new(summary), Document::default());
    for workload in distinct(summary.cells.iter().map(|cell| &cell.workload)) {
        let comparisons: Vec<&Comparison> =
            summary.comparisons.iter().filter(|comparison| &comparison.workload == workload).collect();
        let mut standings = results.standings(&comparisons);
        if standings.is_empty() {
            standings.push(Standing { arm: &summary.arms[0].name, lead: None, finishes_later_than: None });
        }
        let metric = standings.iter().find_map(|it| it.lead.as_ref()).map_or(Metric::Decode, |lead| lead.metric);
        let (title, machine) = (metric.definition().title, results.machine(&summary.arms));
        document.push(Block::Heading(format!("{workload}, ranked by {title} on {machine}")));
        document.table(table(&results, workload, &standings));
        document.section("Notes", standings.iter().filter_map(|standing| remark(&results, standing)).collect());
    }
    document.section("Warnings", each_once(&summary.warnings, Warning::with_quote));
    document
}

fn table<'a, 'r>(results: &Results, workload: &str, standings: &'a [Standing<'r>]) -> Table<'a, Standing<'r>> {
    // An arm has a figure only if it has one on every case, or arms would be set side by side on different work.
    let typical = |standing: &Standing, metric: Metric| {
        let cells = results.summary.cells.iter().filter(|cell| cell.workload == workload && cell.arm == standing.arm);
        let figures: Option<Vec<f64>> = cells.map(|cell| metric.of(&cell.figures)).collect();
        number::of_metric(metric, figures.and_then(|figures| stats::geomean(&figures)))
    };
    Table::of(standings)
        .text("Engine", |it| name(it.arm))
        .figure("Decode\ntok/s", |it| typical(it, Metric::Decode))
        .figure("First\ntoken", |it| typical(it, Metric::Ttft))
        .figure("End\nto end", |it| typical(it, Metric::E2e))
        .figure("Ratio", |it| it.lead.as_ref().map_or(number::ratio(1.0), Conclusion::geomean))
        .figure("95%\ninterval", |it| it.lead.as_ref().map_or(MISSING.to_owned(), Conclusion::interval))
        .text("Verdict", |it| it.lead.as_ref().map_or("baseline", |lead| lead.verdict.label()))
        .text("Text", |it| match it.lead.as_ref().and_then(|lead| results.text_verdict(lead.comparison)) {
            Some(text) if text.is_degraded() => Tone::Bad.on(text.label),
            Some(text) => text.label.into(),
            None => Field::from(MISSING),
        })
}

/// What the table has no room for.
fn remark(results: &Results, standing: &Standing) -> Option<String> {
    let mut sentences = vec![standing.demotion()];
    if let Some(lead) = &standing.lead {
        let text = results.text_verdict(lead.comparison).filter(|text| text.fidelity.reason.is_some());
        sentences.push(lead.notes());
        sentences.extend(text.map(|text| text.sentence));
        sentences.push(as_sentence(results.differences(lead.comparison)));
    }
    let remark = join(sentences, " ");
    (!remark.is_empty()).then(|| format!("{}: {remark}", results.name(standing.arm)))
}
