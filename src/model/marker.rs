//! The marker that keeps a prompt out of a server's cache.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Prompt, prepend};

const LENGTH: usize = 12;
const FIRST_SIGNS_BYTES: usize = 5;
/// One for each digit. After a space, each is one token.
const SYMBOLS: [char; 10] = ['.', ',', ';', ':', ')', ']', '}', '%', '^', '?'];
/// A model copies a marker that it could begin a reply with, and no reply begins with this.
const FIRST_SYMBOL: char = ')';

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Marker {
    /// Send every prompt as it is
    Off,
    /// Twelve punctuation marks on a line of their own, which models seldom repeat; images are marked too
    Symbols,
    /// Twelve digits in brackets on a line of their own, as the first release sent
    #[default]
    Digits,
}

impl Marker {
    fn spell(self, digits: &str) -> Option<String> {
        match self {
            _ if digits.is_empty() => None,
            Self::Off => None,
            Self::Symbols => {
                let symbols = digits.chars().skip(1).filter_map(|c| Some(SYMBOLS[c.to_digit(10)? as usize]));
                Some(std::iter::once(FIRST_SYMBOL).chain(symbols).join(" "))
            }
            Self::Digits => Some(format!("[{digits}]")),
        }
    }

    /// Whether `output` holds the marker that opens a prompt. Two thirds of it count,
    /// or its first signs at the very start, since a model may slip or be cut off.
    pub(crate) fn is_echoed(self, opening: &str, output: &str) -> bool {
        let Some(marker) = self.spell(&"0".repeat(LENGTH)).and_then(|any| opening.get(..any.len())) else {
            return false;
        };
        let signs = marker.strip_prefix('[').map_or(marker, |digits| digits.trim_end_matches(']'));
        let digit = |c: char| match self {
            Self::Symbols => char::from_digit(SYMBOLS.iter().position(|&symbol| symbol == c)? as u32, 10),
            _ => c.is_ascii_digit().then_some(c),
        };
        // A run may hold prompts with no marker.
        let is_marker = self.spell(&signs.chars().filter_map(digit).collect::<String>()).is_some_and(|it| it == marker);
        let third = signs.len() / 3;
        is_marker
            && (output.trim_start().starts_with(&marker[..FIRST_SIGNS_BYTES])
                || output.contains(&signs[third..])
                || output.contains(&signs[..signs.len() - third]))
    }
}

impl Prompt {
    /// Puts the marker wherever a chat template may begin: in the first message and in the first tool. With no digits
    /// it adds nothing.
    pub(crate) fn mark(&mut self, form: Marker, digits: &str) {
        let Some(marker) = form.spell(digits) else { return };
        if let Some(first) = self.messages.first_mut() {
            prepend(&mut first["content"], &format!("{marker}\n\n"));
        }
        if let Some(first) = self.tools.first_mut() {
            prepend(&mut first["function"]["description"], &format!("{marker} "));
        }
        if let Some(native) = &mut self.native {
            native.prepend(&format!("{marker}\n\n"), &format!("{marker} "));
        }
    }
}
