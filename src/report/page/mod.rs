//! The report as one HTML file: no script, no network, nothing beside it.

mod cases;
mod excerpt;
mod fidelity;
mod figures;
pub mod headline;
pub mod method;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts::{self, Chart, Gallery};
use super::view::View;
use super::{claim, markup};
use crate::text;
use crate::verdict::Conclusion;

pub(super) const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";
/// The bytes that the prompts and outputs of a page may take.
const TEXT_BUDGET: usize = 1_000_000;

pub fn render(views: &[View]) -> Result<String> {
    let gallery = Gallery::of(views)?;
    let claims: Vec<Vec<Conclusion>> = views.iter().map(|view| view.all_conclusions().collect()).collect();
    let several = views.len() > 1;

    let mut articles = Vec::new();
    for (index, view) in views.iter().enumerate() {
        articles.push(html! {
            article id={ "result-" (index + 1) } {
                (headline::header(view, claims[index].first(), several))
                (charts("Charts", &gallery.of_views[index]))
                (sentences(view, &claims[index]))
                (fidelity::section(view))
                (cases::section(view, (!view.is_private).then(|| TEXT_BUDGET / views.len()))?)
                (figures::section(view))
                (method::section(view)?)
            }
        });
    }
    let title = match views {
        [view, ..] if view.presentation.title.is_some() => view.presentation.title.clone().unwrap_or_default(),
        [view] => headline::title(view, claims[0].first()),
        _ => text::count(views.len(), "benchmark result"),
    };
    Ok(markup::finish(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) }
                (open_graph(views, &title))
                // Or a browser asks the server for an icon.
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(charts::STYLE)) }
            }
            body {
                main {
                    @if several {
                        (contents(&title, views, &claims))
                        (charts("Side by side", &gallery.shared))
                    }
                    @for article in articles { (article) }
                }
            }
        }
    }))
}

/// Open Graph tags. An image needs a whole URL, which only the author knows.
pub fn open_graph(views: &[View], title: &str) -> Markup {
    let description = super::headline::of(&views[0]);
    html! {
        meta name="description" content=(description);
        meta property="og:type" content="article";
        meta property="og:title" content=(title);
        meta property="og:description" content=(description);
        @if let Some(url) = &views[0].presentation.card_url {
            meta property="og:image" content=(url);
            meta property="og:image:alt" content=(description);
            meta name="twitter:card" content="summary_large_image";
        }
    }
}

fn contents(title: &str, views: &[View], claims: &[Vec<Conclusion>]) -> Markup {
    html! {
        header {
            p.eyebrow { "bench report" }
            h1 { (title) }
            nav { ol {
                @for (index, (view, claims)) in views.iter().zip(claims).enumerate() {
                    li {
                        a href={ "#result-" (index + 1) } { (view.title) }
                        @if view.is_imported { " " span.tag.caution { "imported" } }
                        span.soft { ": " (headline::title(view, claims.first())) }
                    }
                }
            } }
        }
    }
}

fn charts(heading: &str, charts: &[Chart]) -> Markup {
    html! {
        @if !charts.is_empty() {
            section {
                h2 { (heading) }
                @for chart in charts {
                    figure id=(chart.name) {
                        figcaption { h3 { (chart.title) } p.soft { (chart.subtitle) } }
                        (chart.inline(charts::WIDE, "wide"))
                        (chart.inline(charts::NARROW, "narrow"))
                        ul.notes {
                            @for (letter, note) in chart.notes.lines() {
                                li { @if !letter.is_empty() { b { (letter) } " " } (note) }
                            }
                        }
                        details.data { summary { "The figures of this chart" } (figures::table(&chart.table)) }
                    }
                }
            }
        }
    }
}

/// An imported file's claims are all withheld for the one reason that its header gives.
fn sentences(view: &View, claims: &[Conclusion]) -> Markup {
    const SHOWN: usize = 3;
    let list = |claims: &[Conclusion]| {
        html! {
            ul.claims { @for conclusion in claims {
                li.withheld[!conclusion.verdict.names_a_winner()] {
                    (claim::statement(view, conclusion)) " "
                    small.soft { (headline::prose(&claim::qualifications(view, conclusion))) }
                }
            } }
        }
    };
    let (first, rest) = claims.split_at(claims.len().min(SHOWN));
    html! {
        @if !claims.is_empty() && !view.is_imported {
            section {
                h2 { "What can be claimed" }
                (list(first))
                @if !rest.is_empty() {
                    details.data { summary { (text::count(rest.len(), "more claim")) } (list(rest)) }
                }
            }
        }
    }
}
