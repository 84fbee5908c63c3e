//! The text that brings a prompt to a length: seeded prose and code, or a user's corpus.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;

use crate::hash;

/// Raise it with any change to this file that changes the text. Changes to the grammar are noticed by its hash.
const GENERATOR_VERSION: u32 = 1;
const GRAMMAR_TOML: &str = include_str!("../../workloads/padding/grammar.toml");
static GRAMMAR: LazyLock<Grammar> = LazyLock::new(Grammar::compile);

/// Every page is half prose and half code, and the kinds of code take turns. So tokens per byte are the same
/// throughout, for any tokenizer, and a few short probes can size a long prompt.
const PAGE_BYTES: usize = 1000;
const LANGUAGES: [&str; 3] = ["python", "typescript", "rust"];
/// The distance after which that pattern recurs.
pub(super) const PERIOD_BYTES: usize = PAGE_BYTES * LANGUAGES.len();

/// Which padding, and how much. With one seed, a shorter padding is the start of a longer one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Padding {
    pub seed: u64,
    pub bytes: usize,
}

impl Padding {
    /// The generated text.
    pub fn text(self) -> String {
        generate(self)
    }
}

#[derive(Debug, Default)]
pub(super) enum Filler {
    #[default]
    Generated,
    Corpus(String),
}

impl Filler {
    pub fn text(&self, padding: Padding) -> Cow<'_, str> {
        match self {
            Self::Generated => generate(padding).into(),
            Self::Corpus(text) => text[..text.floor_char_boundary(padding.bytes)].into(),
        }
    }

    /// The most bytes that it can give.
    pub fn capacity(&self) -> usize {
        match self {
            Self::Generated => usize::MAX,
            Self::Corpus(text) => text.len(),
        }
    }

    /// Changes whenever the text would.
    pub fn identity(&self) -> String {
        match self {
            Self::Generated => hash::of_json(&(GENERATOR_VERSION, GRAMMAR_TOML.lines().collect::<Vec<_>>())),
            Self::Corpus(text) => hash::of_bytes(text),
        }
    }
}

fn generate(Padding { seed, bytes }: Padding) -> String {
    let mut writer =
        Writer { random: ChaCha8Rng::seed_from_u64(seed), text: String::with_capacity(bytes + PAGE_BYTES) };
    for (start, language) in (0..bytes).step_by(PAGE_BYTES).zip(LANGUAGES.iter().cycle()) {
        writer.section("prose", start + PAGE_BYTES / 2);
        writer.section(language, start + PAGE_BYTES);
    }
    writer.text.truncate(writer.text.floor_char_boundary(bytes));
    writer.text
}

struct Writer {
    random: ChaCha8Rng,
    text: String,
}

impl Writer {
    /// Writes the rule `KIND_open`, then `KIND` until the text is about `end` bytes long, then `KIND_close`.
    fn section(&mut self, kind: &str, end: usize) {
        let [open, line, close] = ["_open", "", "_close"].map(|part| GRAMMAR.index[&format!("{kind}{part}")]);
        self.expand(open);
        while self.text.len() < end {
            self.expand(line);
        }
        self.expand(close);
    }

    fn expand(&mut self, rule: usize) {
        let choices = &GRAMMAR.rules[rule];
        // Not `random_range`, whose values a new release of rand may change.
        for piece in &choices[self.random.next_u32() as usize % choices.len()] {
            match piece {
                Piece::Text(text) => self.text.push_str(text),
                Piece::Rule { rule, capital } => {
                    let start = self.text.len();
                    self.expand(*rule);
                    if let Some(first) = self.text.get_mut(start..=start).filter(|_| *capital) {
                        first.make_ascii_uppercase();
                    }
                }
            }
        }
    }
}

struct Grammar {
    index: BTreeMap<String, usize>,
    /// For each rule its choices, each a row of pieces.
    rules: Vec<Vec<Vec<Piece>>>,
}

enum Piece {
    Text(String),
    Rule { rule: usize, capital: bool },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum WrittenRule {
    Words(String),
    Choices(Vec<String>),
}

impl Grammar {
    fn compile() -> Self {
        let written: BTreeMap<String, WrittenRule> = toml::from_str(GRAMMAR_TOML).expect("the grammar is tested");
        let index = written.keys().cloned().zip(0..).collect();
        let compile = |rule: &WrittenRule| match rule {
            WrittenRule::Words(words) => words.split_whitespace().map(|word| pieces(word, &index)).collect(),
            WrittenRule::Choices(choices) => choices.iter().map(|choice| pieces(choice, &index)).collect(),
        };
        Self { rules: written.values().map(compile).collect(), index }
    }
}

/// Splits a choice at its `$rule$` slots.
fn pieces(choice: &str, index: &BTreeMap<String, usize>) -> Vec<Piece> {
    let piece = |(position, part): (usize, &str)| match position % 2 {
        0 => Piece::Text(part.to_owned()),
        _ => Piece::Rule { rule: index[&part.to_lowercase()], capital: part.starts_with(char::is_uppercase) },
    };
    choice.split('$').enumerate().filter(|(_, part)| !part.is_empty()).map(piece).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn padding_has_its_size_and_follows_its_seed() {
        let text = generate(Padding { seed: 7, bytes: 5000 });
        assert_eq!(text.len(), 5000);
        assert!(text.starts_with(&generate(Padding { seed: 7, bytes: 1234 })));
        assert_ne!(text[..100], generate(Padding { seed: 8, bytes: 100 }));
        assert_eq!(generate(Padding { seed: 7, bytes: 0 }), "");
    }

    #[test]
    fn the_longest_padding_does_not_repeat() {
        let text = generate(Padding { seed: 1, bytes: 1_000_000 });
        let words: Vec<&str> = text.split_whitespace().collect();
        let repeats = |n| {
            let mut seen = HashSet::new();
            words.windows(n).filter(|run| !seen.insert(*run)).count()
        };
        assert_eq!(repeats(12), 0);
        assert!(repeats(4) * 25 < words.len(), "{} of {}", repeats(4), words.len());
    }

    #[test]
    fn a_corpus_is_cut_between_characters_and_never_looped() {
        let corpus = Filler::Corpus("añb".to_owned());
        assert_eq!(corpus.text(Padding { seed: 0, bytes: 2 }), "a");
        assert_eq!(corpus.text(Padding { seed: 0, bytes: 99 }), "añb");
    }
}
