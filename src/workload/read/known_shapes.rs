//! The table of known shapes: where each kind of file keeps its prompt.

#[derive(Debug, Clone, Copy)]
pub(super) struct Shape<'a> {
    pub column: &'a str,
    /// The best-known files of this shape.
    pub known_as: Option<&'static str>,
    pub holds: Holds,
    /// Columns whose text is sent before the prompt's, with an empty line between.
    pub before: &'static [&'static str],
    /// Columns whose text is sent after it.
    pub after: &'static [&'static str],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Holds {
    /// A text, or whatever else the value turns out to be.
    Text,
    /// The messages of one request.
    Messages,
    /// A conversation, in which each of the user's turns is a case. Bare texts are all the user's.
    Turns,
    /// The same, but bare texts are the user's and the assistant's by turns.
    Dialogue,
    /// A list of turns, each of which is a list of messages.
    MessageLists,
    /// A list of rows, which share the other keys of the row that holds them.
    Rows,
    /// The same, but a row may be a bare question.
    Questions,
}

const PASSAGES: &[&str] = &[
    "instructions",
    "background",
    "passage",
    "passages",
    "paragraph",
    "article",
    "document",
    "documents",
    "story",
    "premise",
    "contexts",
    "input",
];

/// The first that a row has decides. Many files have a `text` or an `input` beside their prompt, so those come late.
pub(super) const SHAPES: &[Shape] = &[
    Shape::new("messages", Holds::Messages),
    Shape::new("prompt", Holds::Text),
    Shape::new("turns", Holds::Turns).as_in("MT-Bench, Spec-Bench, Arena-Hard"),
    Shape::new("conversations", Holds::Dialogue).as_in("ShareGPT"),
    Shape::new("conversation", Holds::Dialogue).as_in("LMSYS-Chat, WildChat"),
    Shape::new("question", Holds::MessageLists).as_in("BFCL"),
    Shape::new("instruction", Holds::Text).as_in("Alpaca, Dolly").between(&[], &["input", "context", "question"]),
    Shape::new("question", Holds::Text).as_in("GSM8K, MMLU").between(PASSAGES, &["context", "hint"]),
    Shape::new("question_stem", Holds::Text).as_in("OpenBookQA"),
    Shape::new("problem", Holds::Text).as_in("MATH").between(PASSAGES, &["context"]),
    Shape::new("query", Holds::Text).between(PASSAGES, &["context"]),
    Shape::new("ctx", Holds::Text).as_in("HellaSwag"),
    Shape::new("instructions", Holds::Questions).as_in("L-Eval"),
    Shape::new("questions", Holds::Questions).as_in("RACE"),
    Shape::new("qas", Holds::Rows).as_in("SQuAD"),
    Shape::new("input", Holds::Text).between(&["instructions", "definition", "task_prefix"], &["context"]),
    Shape::new("inputs", Holds::Text),
    Shape::new("text_input", Holds::Text),
    Shape::new("text", Holds::Text),
    Shape::new("history", Holds::Dialogue).as_in("MT-Bench-101"),
    Shape::new("examples", Holds::Rows).as_in("BIG-Bench Hard"),
    Shape::new("prompts", Holds::Questions),
    Shape::new("data", Holds::Rows),
    Shape::new("paragraphs", Holds::Rows),
    Shape::new("instances", Holds::Rows),
    Shape::new("items", Holds::Rows),
    Shape::new("rows", Holds::Rows),
];

impl<'a> Shape<'a> {
    pub const fn new(column: &'a str, holds: Holds) -> Self {
        Self { column, known_as: None, holds, before: &[], after: &[] }
    }

    const fn as_in(self, files: &'static str) -> Self {
        Self { known_as: Some(files), ..self }
    }

    const fn between(self, before: &'static [&'static str], after: &'static [&'static str]) -> Self {
        Self { before, after, ..self }
    }

    pub fn holds_rows(&self) -> bool {
        matches!(self.holds, Holds::Rows | Holds::Questions)
    }
}

/// Every column that the table names.
pub(super) fn columns() -> impl Iterator<Item = &'static str> {
    SHAPES.iter().flat_map(|shape| shape.before.iter().chain(shape.after).copied().chain([shape.column]))
}

/// Whether a cell of CSV under this heading is a prompt. "Questions" or "History" is more likely a sheet's title.
pub(super) fn is_prompt_heading(key: &str) -> bool {
    key != "history" && SHAPES.iter().any(|shape| shape.column == key && !shape.holds_rows())
}
