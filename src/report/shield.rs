//! The headline claim as a badge for a README.

use maud::html;

use super::charts::{Pen, wrap};
use super::view::View;
use super::{claim, markup, ranking};
use crate::lists::join;
use crate::text;
use crate::verdict::{Conclusion, Verdict, number};

const PEN: Pen = Pen { size: 11.0, ..Pen::LABEL };
const PADDING: f64 = 7.0;
const BLUE: &str = "#0968b8";
const AMBER: &str = "#955f00";
const RED: &str = "#b3401a";
const GREY: &str = "#646d77";

struct Badge {
    subject: String,
    message: (String, &'static str),
    /// The whole claim.
    title: String,
}

pub fn svg(views: &[View]) -> String {
    let badge = views.iter().find_map(|view| of_a_race(view).or_else(|| of_a_comparison(view)));
    let Badge { subject, message: (message, colour), title } = badge.unwrap_or(Badge {
        subject: "bench".to_owned(),
        message: ("no claim".to_owned(), GREY),
        title: claim::NOTHING_COMPARED.to_owned(),
    });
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

fn fitted(name: &str) -> String {
    wrap(name, PEN, 130.0, 1).concat()
}

fn of_a_race(view: &View) -> Option<Badge> {
    let race = view.won_race()?;
    let (winner, caveats) = (race.winner()?, ranking::caveats(view, &race));
    let figure =
        format!("{}, {} for {}", fitted(&view.name(&winner.arm.name)), number::seconds(winner.wait_s), race.awaited);
    let (figure, colour) = match race.is_clearly_won() {
        true => (figure, if caveats.is_empty() { BLUE } else { AMBER }),
        false => (format!("no clear winner · {figure}"), GREY),
    };
    Some(Badge {
        subject: format!("quickest of {}", text::count(race.entrants.len(), "arm")),
        message: (join([figure].into_iter().chain(caveats), " · "), colour),
        title: ranking::headline(view, &race)?,
    })
}

fn of_a_comparison(view: &View) -> Option<Badge> {
    let lead = view.all_conclusions().next()?;
    Some(Badge {
        subject: format!(
            "{}, {} vs {}",
            lead.metric.definition().title,
            fitted(&lead.candidate),
            fitted(&lead.baseline)
        ),
        message: message(view, &lead),
        title: claim::sentence(view, &lead),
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
