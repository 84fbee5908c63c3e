//! A history as one HTML file, with a chart for each metric that was searched for changes.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    INCOMPLETE, commits_table, history_conditions, history_title, history_verdict, incomplete_commits, metric_title,
    skipped_commits,
};
use crate::model::{ChangeKind, FidelityVerdict, History, Metric};
use crate::report::charts::plot::Canvas;
use crate::report::charts::plot::band::{Band, Mark, Stop};
use crate::report::charts::{self, NARROW, WIDE};
use crate::report::{markup, page};

const STYLE: &str = ".bench-chart polyline.band { fill: currentColor; fill-opacity: .16; stroke: none; }
.bench-chart rect.span { fill-opacity: .12; }";

pub fn render(history: &History) -> String {
    let (title, sheet) = (history_title(history), commits_table(history).sheet);
    let changes: Vec<String> = history.changes.iter().map(|change| change.sentence.clone()).collect();
    markup::finish(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(page::POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("../page/page.css"))) (PreEscaped(charts::STYLE)) (PreEscaped(STYLE)) }
            }
            body { main {
                header {
                    p.eyebrow { (title) }
                    h1 { (history_verdict(history).text) }
                    p.lead { (history_conditions(history)) }
                }
                (list("Changes", &changes))
                section {
                    h2 { "Charts" }
                    @for (&metric, tolerance) in &history.tolerances {
                        figure id=(metric.definition().key) aria-details="commits" {
                            figcaption {
                                h3 { (metric_title(metric)) }
                                p.soft { "Higher is better. The band is the 95% interval, and the tolerance is " (tolerance.to_string()) "." }
                            }
                            (chart(history, metric, WIDE, "wide"))
                            (chart(history, metric, NARROW, "narrow"))
                            ul.notes { li { "A number marks a change from the list above. A diamond is a commit with degraded text or work left undone, and a cross on the axis one that was skipped." } }
                        }
                    }
                }
                section id="commits" {
                    h2 { "Commits" }
                    div.scroll tabindex="0" { table {
                        thead { tr { @for column in &sheet.columns { th.w[!column.is_figure()] scope="col" { (column.title) } } } }
                        tbody { @for row in sheet.rows() {
                            tr { @for (field, column) in row { td.w[!column.is_figure()] { (field.text) } } }
                        } }
                    } }
                }
                (list("Skipped", &skipped_commits(history)))
                (list(INCOMPLETE, &incomplete_commits(history)))
                (list("Warnings", &history.warnings))
            } }
        }
    })
}

fn list(heading: &str, items: &[String]) -> Markup {
    html! {
        @if !items.is_empty() { section { h2 { (heading) } ol.prose { @for item in items { li { (item) } } } } }
    }
}

fn chart(history: &History, metric: Metric, width: f64, class: &str) -> Markup {
    let stops = history.commits.iter().map(|point| Stop {
        label: point.commit.short().to_owned(),
        value: point.ratios.x(metric),
        bounds: point.ratios.bounds(metric),
        is_flagged: point.fidelity == FidelityVerdict::Degraded || point.leaves_work_undone,
    });
    let position = |hash: &str| history.commits.iter().position(|point| point.commit.hash == hash);
    let mut marks = Vec::new();
    for (change, number) in history.changes.iter().zip(1..).filter(|(it, _)| it.metric.is_none_or(|own| own == metric))
    {
        let Some((from, to)) = position(&change.since).zip(position(&change.commit)) else { continue };
        let word = match change.kind {
            ChangeKind::Creep => "creep",
            ChangeKind::Step => "step",
            ChangeKind::Fidelity => "text",
            ChangeKind::Check => "check",
        };
        marks.push(Mark { from, to, label: format!("{number}. {word}"), is_bad: change.is_worse });
    }
    let mut canvas = Canvas::new(width);
    Band { stops: stops.collect(), marks }.draw(&mut canvas);
    html! {
        svg class={ "bench-chart " (class) } viewBox={ "0 0 " (width) " " (canvas.bottom.ceil()) } role="img"
            aria-label={ (metric_title(metric)) " by commit. The figures follow as a table." } { (canvas.finish()) }
    }
}
