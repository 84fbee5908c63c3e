//! Prompts and outputs, cut to a budget of bytes around the place that matters.

use maud::{Markup, html};
use serde_json::Value;

use crate::model::Request;
use crate::report::markup;
use crate::verdict::number;

/// A text parted at one character, with the middle of the first part and the end of the second cut if need be.
#[derive(Debug, Default, PartialEq)]
pub struct Excerpt {
    head: String,
    /// Characters cut between `head` and `before`.
    skipped: usize,
    before: String,
    after: String,
    /// Characters cut after `after`.
    dropped: usize,
}

/// How many bytes of `chars` fit a budget once they are escaped.
fn fitting(chars: impl Iterator<Item = char>, budget: usize) -> usize {
    let mut cost = 0;
    let fits = |&c: &char| {
        cost += if matches!(c, '<' | '>' | '&' | '"') || markup::is_spelt_out(c) { 8 } else { c.len_utf8() };
        cost <= budget
    };
    chars.take_while(fits).map(char::len_utf8).sum()
}

impl Excerpt {
    /// Two texts that agree up to `at` are cut alike up to there.
    pub fn around(text: &str, at: usize, budget: usize) -> Self {
        let (first, second) = text.split_at(text.char_indices().nth(at).map_or(text.len(), |(index, _)| index));
        let (rest, before) = first.split_at(first.len() - fitting(first.chars().rev(), budget / 4));
        let (head, skipped) = rest.split_at(fitting(rest.chars(), budget / 2));
        let (after, dropped) =
            second.split_at(fitting(second.chars(), budget.saturating_sub(head.len() + before.len())));
        let [head, before, after] = [head, before, after].map(str::to_owned);
        Self { head, skipped: skipped.chars().count(), before, after, dropped: dropped.chars().count() }
    }

    /// The start and the end, where a prompt has its instructions.
    pub fn ends(text: &str, budget: usize) -> Self {
        Self::around(text, usize::MAX, budget)
    }

    /// Whether the two first differ just where they were parted.
    pub fn parts_from(&self, other: &Self) -> bool {
        (&self.head, self.skipped, &self.before) == (&other.head, other.skipped, &other.before)
            && self.after.chars().next() != other.after.chars().next()
    }

    pub fn whole(&self, marked: bool) -> Markup {
        let gap = |count: usize| {
            html! {
                @if count > 0 { span.cut { (number::integer(count as u64)) " characters cut" } }
            }
        };
        let is_empty = self.head.is_empty() && self.before.is_empty() && self.after.is_empty();
        // The span keeps a browser from dropping a first line break.
        html! {
            pre tabindex="0" {
                span.soft[marked] { (self.head) (gap(self.skipped)) (self.before) }
                @if marked { (mark(&self.after)) } @else if is_empty { span.cut { "empty" } } @else { (self.after) }
                (gap(self.dropped))
            }
        }
    }

    /// Only the surroundings of the mark.
    pub fn close_up(&self) -> Markup {
        let start = self.before.len() - fitting(self.before.chars().rev(), 90);
        let end = fitting(self.after.chars(), 130);
        html! {
            pre {
                span.soft { @if start > 0 || !self.head.is_empty() { "…" } (self.before[start..]) }
                (mark(&self.after[..end]))
                @if end < self.after.len() || self.dropped > 0 { "…" }
            }
        }
    }
}

/// Marks the first word, in a way that shows even if it is blank or absent.
fn mark(text: &str) -> Markup {
    let Some(first) = text.chars().next() else { return html! { mark.sign { "ends here" } } };
    let word = text.char_indices().skip(1).enumerate().find(|(count, (_, c))| c.is_whitespace() || *count > 24);
    let (word, rest) = text.split_at(if first == '\n' { 0 } else { word.map_or(text.len(), |(_, (index, _))| index) });
    html! { @if first == '\n' { mark.sign { "line break" } } @else { mark { (word) } } (rest) }
}

/// A request's messages as plain text.
pub fn prompt(request: &Request) -> String {
    let asked = request.asked();
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let name = |tool: &Value| tool["function"]["name"].as_str().unwrap_or("?").to_owned();
    let tools: Vec<String> = asked.tools.iter().map(name).collect();
    let mut parts = Vec::from_iter((!tools.is_empty()).then(|| format!("[tools]\n{}", tools.join(", "))));
    parts.extend(asked.raw.map(str::to_owned));
    for message in asked.messages.iter() {
        let mut lines = vec![format!("[{}]", message["role"].as_str().unwrap_or("?"))];
        lines.extend(message["content"].as_str().map(str::to_owned));
        lines.extend(
            items(&message["content"]).iter().map(|part| part["text"].as_str().unwrap_or("[image]").to_owned()),
        );
        let call =
            |call: &Value| format!("{}({})", name(call), call["function"]["arguments"].as_str().unwrap_or_default());
        lines.extend(items(&message["tool_calls"]).iter().map(call));
        parts.push(lines.join("\n"));
    }
    parts.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_deep_in_a_long_output_is_kept_and_marked() {
        let text = |word: &str| format!("{}{word} {}", "é<".repeat(50_000), "z".repeat(90_000));
        let [ours, theirs] = ["left", "right"].map(|word| Excerpt::around(&text(word), 100_000, 4000));
        assert!(ours.parts_from(&theirs));
        let shown = ours.whole(true).into_string();
        assert!(shown.contains("<mark>left</mark>") && shown.len() < 6000, "{shown}");
        let kept: usize = [&ours.head, &ours.before, &ours.after].map(|part| part.chars().count()).iter().sum();
        assert_eq!(kept + ours.skipped + ours.dropped, text("left").chars().count());
    }

    #[test]
    fn an_unseen_difference_gets_a_sign() {
        let shown = |text| Excerpt::around(text, 2, 100).whole(true).into_string();
        assert!(shown("ab").contains("ends here") && shown("ab\nc").contains("line break"));
    }
}
