//! Every arm of a run in one table, the fastest first.

use crate::analysis::stats;
use crate::document::{Block, Document, Field, MISSING, Table, Tone, name};
use crate::findings::{Conclusion, Results, Verdict, number};
use crate::lists::{distinct, join};
use crate::model::{Comparison, Figures, Metric, Summary};

/// A row: the baseline, or a candidate with the figure that leads its comparison.
struct Place<'a> {
    arm: &'a str,
    lead: Option<Conclusion<'a>>,
}

pub fn of(summary: &Summary) -> Document {
    let (results, mut document) = (Results::new(summary), Document::default());
    for workload in distinct(summary.cells.iter().map(|cell| &cell.workload)) {
        let comparisons: Vec<&Comparison> =
            summary.comparisons.iter().filter(|comparison| &comparison.workload == workload).collect();
        let baseline = comparisons.first().map_or(&summary.arms[0].name, |comparison| &comparison.baseline);
        let leads = results.ranking(&comparisons);
        let metric = leads.first().map_or(Metric::Decode, |lead| lead.metric);
        let remarks = leads.iter().filter_map(|lead| remark(&results, lead)).collect();

        let ahead =
            leads.iter().take_while(|lead| lead.verdict != Verdict::Degraded && geomean(lead) > Some(1.0)).count();
        let mut places: Vec<Place> =
            leads.into_iter().map(|lead| Place { arm: &lead.comparison.candidate, lead: Some(lead) }).collect();
        places.insert(ahead, Place { arm: baseline, lead: None });

        let title = metric.definition().title;
        document.push(Block::Heading(format!("{workload}, ranked by {title} on {}", results.machine(&summary.arms))));
        document.table(table(&results, workload, &places));
        document.section("Notes", remarks);
    }
    document.section("Warnings", results.warnings());
    document
}

fn table<'a, 'r>(results: &Results, workload: &str, places: &'a [Place<'r>]) -> Table<'a, Place<'r>> {
    // An arm has a figure only if it has one on every case, or arms would be set side by side on different work.
    let typical = |place: &Place, figure: fn(&Figures) -> Option<f64>| {
        let cells = results.summary.cells.iter().filter(|cell| cell.workload == workload && cell.arm == place.arm);
        stats::geomean(&cells.map(|cell| figure(&cell.figures)).collect::<Option<Vec<f64>>>()?)
    };
    Table::of(places)
        .text("Engine", |place| name(place.arm))
        .figure("Decode\ntok/s", |place| number::rate(typical(place, |it| Metric::Decode.of(it))))
        .figure("First\ntoken", |place| number::seconds(typical(place, |it| it.ttft_s)))
        .figure("Ratio", |place| number::ratio(place.lead.as_ref().map_or(Some(1.0), geomean)))
        .figure("95%\ninterval", |place| place.lead.as_ref().map_or(MISSING.to_owned(), Conclusion::interval))
        .text("Verdict", |place| match &place.lead {
            Some(lead) => lead.verdict.label(),
            None => "baseline",
        })
        .text("Text", |place| match place.lead.as_ref().and_then(|lead| results.text_verdict(lead.comparison)) {
            Some(text) if text.is_degraded() => Tone::Bad.on(text.label),
            Some(text) => text.label.into(),
            None => Field::from(MISSING),
        })
}

fn geomean(lead: &Conclusion) -> Option<f64> {
    lead.figures.as_ref().map(|figures| figures.geomean_x)
}

/// What the table has no room for.
fn remark(results: &Results, lead: &Conclusion) -> Option<String> {
    let text = results.text_verdict(lead.comparison).filter(|text| text.fidelity.reason.is_some());
    let differences = crate::findings::as_sentence(results.differences(lead.comparison));
    let remark = join([text.map(|text| text.sentence).unwrap_or_default(), lead.omissions(), differences], " ");
    (!remark.is_empty()).then(|| format!("{}: {remark}", lead.candidate))
}
