//! The verdict on each candidate's text, and the places where it strayed furthest.

use maud::{Markup, html};

use crate::model::Place;
use crate::report::view::View;
use crate::text::shorten;
use crate::verdict::number;

const COMPARISONS: usize = 24;

pub fn section(view: &View) -> Markup {
    let comparisons = view.comparisons();
    let texts = comparisons.iter().filter_map(|&comparison| Some((comparison, view.text_verdict(comparison)?)));
    let mut texts: Vec<_> = texts.collect();
    texts.sort_by_key(|(_, text)| !text.is_degraded());
    html! {
        @if !texts.is_empty() {
            section {
                h2 { "Is the text right?" }
                @for (comparison, text) in texts.iter().take(COMPARISONS) {
                    @let candidate = view.name(&comparison.candidate);
                    h3 { (candidate) " against " (view.name(&comparison.baseline)) " on the " (comparison.workload) " workload" }
                    p { (text.sentence) }
                    @if let Some(probes) = text.fidelity.probes_in_words() { p { (probes) } }
                    @if !text.fidelity.worst.is_empty() {
                        details.data open[text.is_degraded()] {
                            summary { "The worst places" }
                            @for place in &text.fidelity.worst { (worst_place(place, &view.name(if place.of_baseline { &comparison.baseline } else { &comparison.candidate }))) }
                        }
                    }
                }
            }
        }
    }
}

fn worst_place(place: &Place, arm: &str) -> Markup {
    let side = |who: &str, next: &str| {
        html! {
            div {
                p.who { (who) }
                pre {
                    span.soft { (place.before) }
                    @match next {
                        "" => mark.sign { "ends here" },
                        _ if next.trim().is_empty() => mark.sign { (format!("{:?}", shorten(next, 20))) },
                        _ => mark { (shorten(next, 300)) },
                    }
                }
            }
        }
    };
    let other = if place.margin.is_some() { "The reference would have written" } else { "The other arm wrote" };
    html! {
        h4 { (shorten(&place.case, 120)) @if place.margin.is_some() { ", by a margin of " (number::decimal(place.margin)) } }
        div.sides { (side(&format!("{arm} wrote"), &place.wrote)) (side(other, &place.expected)) }
    }
}
