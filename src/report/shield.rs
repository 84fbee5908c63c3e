//! The headline claim as a badge for a README.

use maud::html;

use super::charts::{Pen, wrap};
use super::view::View;
use super::{claim, markup};
use crate::lists::join;
use crate::text;
use crate::verdict::{Conclusion, Verdict};

const PEN: Pen = Pen { size: 11.0, ..Pen::LABEL };
const PADDING: f64 = 7.0;
const BLUE: &str = "#0968b8";
const AMBER: &str = "#955f00";
const RED: &str = "#b3401a";
const GREY: &str = "#646d77";

/// Its title is the whole claim.
pub fn svg(views: &[View]) -> String {
    let headline = views.iter().find_map(|view| Some((view, view.all_conclusions().next()?)));
    let (subject, (message, colour), title) = match &headline {
        Some((view, lead)) => {
            let metric = lead.metric.definition().title;
            let [candidate, baseline] =
                [&lead.candidate, &lead.baseline].map(|name| wrap(name, PEN, 130.0, 1).concat());
            (format!("{metric}, {candidate} vs {baseline}"), message(view, lead), claim::sentence(view, lead))
        }
        None => ("bench".to_owned(), ("no claim".to_owned(), GREY), claim::NOTHING_COMPARED.to_owned()),
    };
    let [left, right] = [&subject, &message].map(|text| (PEN.width(text) + 2.0 * PADDING).ceil());
    let width = left + right;
    markup::finish(html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height="20" viewBox={ "0 0 " (width) " 20" } role="img" {
            title { (title) }
            rect width=(width) height="20" rx="3" fill="#3b434c" {}
            path d={ "M" (left) " 0h" (right - 3.0) "a3 3 0 0 1 3 3v14a3 3 0 0 1-3 3H" (left) "z" } fill=(colour) {}
            g fill="#fff" font-family="Helvetica, Arial, 'Liberation Sans', sans-serif" font-size=(PEN.size) text-anchor="middle" {
                text x=(left / 2.0) y="14" { (subject) }
                text x=(left + right / 2.0) y="14" { (message) }
            }
        }
    })
}

fn message(view: &View, lead: &Conclusion) -> (String, &'static str) {
    let fidelity = view.text_verdict(lead.comparison);
    let text = fidelity.as_ref().map_or("", |text| text.in_short());
    let (warnings, reservations) = (view.warnings_about(lead).len(), lead.reservations().join(" · "));
    let is_clean = warnings == 0
        && lead.holds_at_the_median()
        && reservations.is_empty()
        && fidelity.is_none_or(|text| text.is_the_same());
    let warnings = if warnings == 0 { String::new() } else { text::count(warnings, "warning") };
    let figure = join([&format!("{} ({})", lead.geomean(), lead.interval()), &reservations, text, &warnings], " · ");
    match lead.verdict {
        Verdict::Faster => (figure, if is_clean { BLUE } else { AMBER }),
        Verdict::Slower => (format!("slower: {figure}"), RED),
        Verdict::Degraded => (text.to_owned(), RED),
        Verdict::DegradedBaseline => (format!("no claim: {text}"), GREY),
        withheld => (join([withheld.label(), &reservations, text, &warnings], " · "), GREY),
    }
}
