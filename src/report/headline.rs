//! The first claim of each input, short enough for a landing page.

use super::claim::NOTHING_COMPARED;
use super::view::View;
use crate::text;

pub fn of(view: &View) -> String {
    let headline = match view.won_race() {
        Some(race) => super::ranking::headline(view, &race),
        None => view.all_conclusions().next().map(|lead| view.headline(&lead)),
    };
    headline.map_or(NOTHING_COMPARED.to_owned(), |headline| text::printable(&headline))
}

pub fn render(views: &[View]) -> String {
    views.iter().map(|view| of(view) + "\n").collect::<Vec<_>>().join("\n")
}
