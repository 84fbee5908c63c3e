//! The headline claim as a badge for a README.

use maud::html;

use super::chart::{Pen, wrap};
use super::claims::{self, Claim, Verdict, Withheld};
use super::view::View;
use super::{Input, markup, number};
use crate::text;

const PEN: Pen = Pen { size: 11.0, ..Pen::LABEL };
const PADDING: f64 = 7.0;
const GREY: &str = "#646d77";

/// It shows the median, never the best case; its title is the whole claim.
pub fn svg(inputs: &[Input]) -> String {
    let headline = View::all(inputs).iter().find_map(|view| claims::of(view).into_iter().next());
    let (subject, (message, colour), title) = match &headline {
        Some(claim) => {
            let metric = claim.metric.definition().title;
            let [candidate, baseline] =
                [&claim.candidate, &claim.baseline].map(|name| wrap(name, PEN, 130.0, 1).concat());
            (format!("{metric}, {candidate} vs {baseline}"), message(claim), claim.sentence.as_str())
        }
        None => ("bench".to_owned(), ("no claim".to_owned(), GREY), claims::NOTHING_COMPARED),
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

fn message(claim: &Claim) -> (String, &'static str) {
    let Some(figures) = &claim.figures else {
        let why = match claim.withheld {
            Some(Withheld::IncludesOne) => "no clear winner",
            Some(Withheld::Imported) => "no claim: imported",
            Some(Withheld::NoInterval) => "no claim: no interval",
            _ => "no claim",
        };
        return (why.to_owned(), GREY);
    };
    let median = format!("{} median", number::ratio(figures.median_x));
    let warnings = match claim.warnings.len() {
        0 => String::new(),
        count => format!(" · {}", text::count(count, "warning")),
    };
    match claim.verdict {
        Verdict::Slower => (format!("slower: {median}{warnings}"), "#b3401a"),
        _ if warnings.is_empty() && figures.median_x > 1.0 => (median, "#0968b8"),
        _ => (median + &warnings, "#955f00"),
    }
}
