//! The last step of every page and drawing.

use maud::Markup;

/// The document as text. maud has escaped the markup characters; this spells out those that XML forbids or that would
/// reorder the text around them.
pub fn finish(document: Markup) -> String {
    let document = document.into_string();
    let mut text = String::with_capacity(document.len() + 1);
    for c in document.chars() {
        if is_spelt_out(c) { text.extend(c.escape_default()) } else { text.push(c) }
    }
    text + "\n"
}

pub fn is_spelt_out(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}
