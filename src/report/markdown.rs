//! The terminal's report for a README or a pull request, or as a piece of a page.

use maud::html;

use crate::document::{Block, Column, Document, Sheet};
use crate::text::printable;

pub(super) fn draw(document: &Document) -> String {
    let blocks = document.blocks.iter().map(|block| match block {
        Block::Title(text) => format!("### {}\n", escape(text)),
        Block::Heading(text) => format!("#### {}\n", escape(text)),
        Block::Text(text) => format!("{}\n", escape(text)),
        Block::Verdict(field) => format!("**{}**\n", escape(&field.text)),
        Block::List(items) => items.iter().map(|item| format!("- {}\n", escape(item))).collect(),
        Block::Table(sheet) => table(sheet),
    });
    blocks.collect::<Vec<_>>().join("\n")
}

pub(super) fn table(sheet: &Sheet) -> String {
    let columns = &sheet.columns;
    let line = |fields: Vec<String>| format!("| {} |\n", fields.join(" | "));
    let titles = columns.iter().map(|column| escape(&column.title_on_one_line()));
    let rules = columns.iter().map(|column| if column.is_figure() { "---:" } else { "---" }.to_owned());
    let rows = sheet.rows().map(|row| line(row.map(|(field, _)| escape(&field.text)).collect()));
    [line(titles.collect()), line(rules.collect())].into_iter().chain(rows).collect()
}

/// One line that reads as `text` wherever it stands: it opens no emphasis, link, tag, mention, formula, list or cell.
pub fn escape(text: &str) -> String {
    let chars: Vec<char> = printable(text.trim()).chars().collect();
    let is_word = |at: Option<usize>| at.and_then(|at| chars.get(at)).is_some_and(|c| c.is_alphanumeric());
    let leading_digits = chars.iter().take_while(|c| c.is_ascii_digit()).count();
    let mut line = String::new();
    for (at, &c) in chars.iter().enumerate() {
        let (after_word, before_word) = (is_word(at.checked_sub(1)), is_word(Some(at + 1)));
        let is_markup = match c {
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '#' | '$' => true,
            '_' => !(after_word && before_word),
            // A sign before a figure opens no list.
            '-' | '+' | '=' => at == 0 && !chars.get(1).is_some_and(char::is_ascii_digit),
            ':' => chars.get(at + 1) == Some(&'/'),
            '.' | ')' => at == leading_digits && !before_word || chars[..at].ends_with(&['w'; 3]),
            _ => false,
        };
        match c {
            '<' => line += "&lt;",
            '>' => line += "&gt;",
            '&' => line += "&amp;",
            // GitHub finds mentions after it has undone escapes, so only a joiner stops one.
            '@' if !after_word => line += "@&zwj;",
            _ if is_markup => line.extend(['\\', c]),
            _ => line.push(c),
        }
    }
    line
}

/// The same blocks as HTML with no styles, to stand between the markers of someone's own page.
pub(super) fn draw_html(document: &Document) -> String {
    let align = |column: &Column| column.is_figure().then_some("text-align: right");
    let blocks = document.blocks.iter().map(|block| match block {
        Block::Title(text) => html! { h3 { (printable(text)) } },
        Block::Heading(text) => html! { h4 { (printable(text)) } },
        Block::Text(text) => html! { p { (printable(text)) } },
        Block::Verdict(field) => html! { p { strong { (printable(&field.text)) } } },
        Block::List(items) => html! { ul { @for item in items { li { (printable(item)) } } } },
        Block::Table(sheet) => html! {
            table {
                thead { tr { @for column in &sheet.columns {
                    th style=[align(column)] { (printable(&column.title_on_one_line())) }
                } } }
                tbody { @for row in sheet.rows() { tr { @for (field, column) in row {
                    td style=[align(column)] { (printable(&field.text)) }
                } } } }
            }
        },
    });
    blocks.map(|block| block.into_string() + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::escape;

    #[test]
    fn markup_stays_text() {
        assert_eq!(escape("a|b <img> [x](y) *z* `c`"), r"a\|b &lt;img&gt; \[x\](y) \*z\* \`c\`");
        assert_eq!(escape("1. _a_ @team http://x\n# h"), r"1\. \_a\_ @&zwj;team http\://x\\n\# h");
    }

    #[test]
    fn ordinary_names_and_figures_are_left_alone() {
        for text in ["code_rename@8K-c4", "1.57×", "Q4_K_M (GGUF), median: 2.5"] {
            assert_eq!(escape(text), text);
        }
    }
}
