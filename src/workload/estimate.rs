//! Token counts with no tokenizer. The weights suit a small vocabulary that splits every digit, which is the costly
//! kind, so that the estimate errs high.

use serde_json::{Value, json};

use crate::model::Prompt;

/// The marker, and the system message that some templates add.
pub(super) const PER_PROMPT: u64 = 48;
const PER_MESSAGE: u64 = 6;
/// A template's instructions on how to call tools.
const PER_TOOL_LIST: u64 = 128;
/// Encoders take from 64 to a few thousand tokens for a page.
pub(super) const PER_IMAGE: u64 = 2048;

pub(super) fn prompt_tokens(prompt: &Prompt) -> u64 {
    let tools = if prompt.tools.is_empty() { 0 } else { tool_tokens(&json!(prompt.tools)) };
    PER_PROMPT + prompt.messages.iter().map(message_tokens).sum::<u64>() + tools
}

pub(super) fn tool_tokens(tools: &Value) -> u64 {
    PER_TOOL_LIST + text_tokens(&tools.to_string())
}

pub(super) fn message_tokens(message: &Value) -> u64 {
    let parts = || message["content"].as_array().into_iter().flatten();
    let texts = [&message["content"], &message["reasoning_content"]].into_iter().chain(parts().map(|it| &it["text"]));
    PER_MESSAGE
        + texts.filter_map(Value::as_str).map(text_tokens).sum::<u64>()
        + message.get("tool_calls").map_or(0, |calls| text_tokens(&calls.to_string()))
        + PER_IMAGE * parts().filter(|part| part["type"] == "image_url").count() as u64
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Letter,
    Digit,
    Space,
    Punctuation,
    NotAscii,
}

fn class(byte: u8) -> Class {
    match byte {
        0x80.. => Class::NotAscii,
        _ if byte.is_ascii_alphabetic() => Class::Letter,
        _ if byte.is_ascii_digit() => Class::Digit,
        _ if byte.is_ascii_whitespace() => Class::Space,
        _ => Class::Punctuation,
    }
}

pub(super) fn text_tokens(text: &str) -> u64 {
    let same_piece = |a: &u8, b: &u8| class(*a) == class(*b) && !(a.is_ascii_lowercase() && b.is_ascii_uppercase());
    let tokens = |run: &[u8]| match class(run[0]) {
        Class::Letter if run.len() > 1 && run[1].is_ascii_uppercase() => run.len().div_ceil(3),
        Class::Letter => run.len().div_ceil(7),
        Class::Digit => run.len(),
        // A lone space joins the next word.
        Class::Space if run == b" " => 0,
        Class::Space => 1 + usize::from(run.starts_with(b"\n\n")) + usize::from(run.ends_with(b"\t")),
        Class::Punctuation => run.len().div_ceil(2),
        Class::NotAscii => (2 * run.len()).div_ceil(3),
    };
    let bytes = text.as_bytes();
    let spaces_before_digits = bytes.windows(2).filter(|pair| pair[0] == b' ' && pair[1].is_ascii_digit()).count();
    let pieces = bytes.chunk_by(same_piece).map(tokens).sum::<usize>() + spaces_before_digits;
    // Rare words and names split further than their length suggests.
    (pieces + pieces / 16) as u64
}
