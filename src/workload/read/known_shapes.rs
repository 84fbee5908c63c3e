//! The table of known shapes: where each kind of file keeps its prompt.

#[derive(Debug, Clone, Copy)]
pub(super) struct Shape<'a> {
    pub column: &'a str,
    /// The best-known files of this shape.
    pub known_as: Option<&'static str>,
    pub holds: Holds,
    /// Columns whose text follows the prompt's, each after an empty line.
    pub joins: &'static [&'static str],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Holds {
    /// A text, or whatever else the value turns out to be.
    Text,
    /// The messages of one request.
    Messages,
    /// A conversation, in which each of the user's turns is a case.
    Turns,
}

const fn shape(
    column: &'static str,
    holds: Holds,
    known_as: Option<&'static str>,
    joins: &'static [&'static str],
) -> Shape<'static> {
    Shape { column, known_as, holds, joins }
}

/// The first that a row has decides. Many files have a `text` or an `input` beside their prompt, so those come last.
pub(super) const SHAPES: [Shape; 13] = [
    shape("messages", Holds::Messages, None, &[]),
    shape("prompt", Holds::Text, None, &[]),
    shape("turns", Holds::Turns, Some("MT-Bench, Spec-Bench, Arena-Hard"), &[]),
    shape("conversations", Holds::Turns, Some("ShareGPT"), &[]),
    shape("conversation", Holds::Turns, Some("LMSYS-Chat, WildChat"), &[]),
    shape("instruction", Holds::Text, Some("Alpaca, Dolly"), &["input", "context"]),
    shape("question", Holds::Text, Some("GSM8K, MMLU"), &["context", "choices", "options"]),
    shape("problem", Holds::Text, Some("MATH"), &[]),
    shape("query", Holds::Text, None, &[]),
    shape("input", Holds::Text, None, &["context"]),
    shape("inputs", Holds::Text, None, &[]),
    shape("text_input", Holds::Text, None, &[]),
    shape("text", Holds::Text, None, &[]),
];

pub(super) fn columns() -> impl Iterator<Item = &'static str> {
    SHAPES.iter().flat_map(|shape| shape.joins.iter().copied().chain([shape.column]))
}

pub(super) fn holds_prompts(key: &str) -> bool {
    SHAPES.iter().any(|shape| shape.column == key)
}
