//! The report as one HTML file: no script, no network, nothing beside it.

mod cases;
mod excerpt;
mod fidelity;
mod figures;
pub mod headline;
pub mod method;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub(super) use self::figures::table;
use super::charts::{self, Chart, Gallery};
use super::view::View;
use super::{claim, markup};
use crate::lists::join;
use crate::text;
use crate::verdict::Conclusion;

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data: 'self'; base-uri 'none'; form-action 'none'";
/// The bytes that the prompts and outputs of a page may take.
const TEXT_BUDGET: usize = 1_000_000;

pub fn render(views: &[View], is_in_a_site: bool) -> Result<String> {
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
    let body = html! {
        main {
            @if is_in_a_site { (way_back()) }
            @if several {
                (contents(&title, views, &claims))
                (charts("Side by side", &gallery.shared))
            }
            @for article in articles { (article) }
        }
    };
    Ok(shell(&title, open_graph(views, &title), body))
}

/// What every page of ours has round its body.
pub(super) fn shell(title: &str, tags: Markup, body: Markup) -> String {
    markup::finish(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) }
                (tags)
                // Or a browser asks the server for an icon.
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(charts::STYLE)) }
            }
            body { (body) }
        }
    })
}

pub(super) fn way_back() -> Markup {
    html! { nav.back { a href="../index.html" { "← All results" } } }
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
                        ": " (headline::title(view, claims.first()))
                        @if let Some(claim) = claims.first() {
                            @let conditions = view.conditions(claim.comparison);
                            br; span.soft { (join([conditions.model, conditions.machine], " · ")) }
                        }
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

/// The header has the warnings and the conditions, and the one reason for which an imported file claims nothing.
fn sentences(view: &View, claims: &[Conclusion]) -> Markup {
    const SHOWN: usize = 3;
    let list = |claims: &[Conclusion]| {
        html! {
            ul.claims { @for conclusion in claims {
                li.withheld[!conclusion.verdict.names_a_winner()] {
                    (claim::statement(view, conclusion)) " "
                    small.soft { (conclusion.notes()) }
                }
            } }
        }
    };
    let (first, rest) = claims.split_at(claims.len().min(SHOWN));
    html! {
        @if !claims.is_empty() && !view.is_imported {
            section {
                h2 { "What can be claimed" }
                p.soft { "Each holds with the verdict on the text, the warnings and the conditions above." }
                (list(first))
                @if !rest.is_empty() {
                    details.data { summary { (text::count(rest.len(), "more claim")) } (list(rest)) }
                }
            }
        }
    }
}
