//! The first claim of each input, short enough for a landing page.

use super::claim::NOTHING_COMPARED;
use super::view::View;
use crate::text;

pub fn of(view: &View) -> String {
    let lead = view.all_conclusions().next();
    lead.map_or(NOTHING_COMPARED.to_owned(), |lead| text::printable(&view.headline(&lead)))
}

pub fn render(views: &[View]) -> String {
    views.iter().map(|view| of(view) + "\n").collect::<Vec<_>>().join("\n")
}
