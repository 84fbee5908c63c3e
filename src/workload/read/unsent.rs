//! Refuses a row whose question may go on in a column that is not sent. Half a question would give a wrong figure.
//!
//! A column is judged by its name, and one of an unknown name by whether it holds a sentence.

use std::collections::HashSet;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde_json::Value;

use super::dialogue::Turn;
use super::row::{Row, is_known, words};
use super::{known_shapes, media, options};
use crate::text;

/// Words that name a reference answer, what judges one, or a record of where the row came from.
const REFERENCE_WORDS: &str = "analysis answer canary checklist chosen citation completion correct cot criteria \
    equation evaluation exp expected explanation feedback formula generated generation gold golden gt highlight ideal info label license \
    meta metadata original output patch prediction rationale reasoning reference rejected reply response result rubric \
    score solution summary target test thinking thought trajectory translation truth";
/// Words that end the name of a remark on the row.
const REMARK_WORDS: &str = "about area author category class classe cluster comment concept dataset date difficulty \
    discipline domain field id idx index keyword kind lang language length level link metric model name note readme skill \
    source split src subcategory subdomain subfield subject tag task time timestamp title topic type uid url version";
/// Words that end the name of something to read.
const PASSAGE_WORDS: &str = "article context doc document paragraph passage table";

/// The fewest words that count as a part of the question: under a name that says so, under an unknown one, and under
/// that of a remark, as a patient's `note` has.
const NAMED_WORDS: usize = 2;
const SENTENCE_WORDS: usize = 5;
const LONG_REMARK_WORDS: usize = 40;
/// What a training format puts round the columns of a row: a preamble, headings and a template's tokens.
const MAX_FRAME_BYTES: usize = 300;
const MAX_OPENING_LINES: usize = 8;

/// What of a row is sent.
pub(super) struct Sent<'a> {
    pub turns: &'a [Turn],
    pub columns: &'a [&'a str],
    pub has_images: bool,
    /// A `prompt` or a list of messages is meant to be whole, so only a column's name can speak against it.
    pub is_finished: bool,
}

pub(super) fn check(row: &Row, sent: &Sent) -> Result<()> {
    let unsent = || row.fields.iter().filter(|(key, value)| !is_empty(value) && !sent.columns.contains(&key.as_str()));
    if row.get("tools").is_none() && unsent().any(|(key, _)| key == "involved_classes") {
        bail!(
            "`involved_classes` names tools that the file does not hold; --prompt-column question sends the turns \
             without them"
        );
    }
    if let Some((key, _)) = unsent().find(|(key, value)| is_media(key, value, sent)) {
        bail!(
            "`{key}` points to an image, a sound or a film that bench cannot send: it reads images, from disk or bytes"
        );
    }
    let messages = sent.turns.iter().flat_map(|turn| turn.messages.iter().flatten());
    for message in messages.filter(|message| message["role"] == "user" && is_empty(&message["content"])) {
        let is_usual = |key: &str| ["role", "name", "images"].contains(&key);
        let mut fields = message.as_object().into_iter().flatten();
        if let Some((key, _)) = fields.find(|(key, value)| !is_usual(key) && !texts(value).concat().is_empty()) {
            bail!("a message has `{key}` and an empty `content`, so it would be sent empty");
        }
    }
    let possible_options: HashSet<&String> = options::possible_columns(row).map(|(key, _)| key).collect();
    let is_part = |key: &String, value: &Value| {
        let is_option = possible_options.contains(key) && !(sent.is_finished && is_reference(key))
            || options::is_list(key) && (!sent.is_finished || options::in_list(key, value).is_some());
        let Some(fewest) = (if is_option { Some(1) } else { fewest_words(key, sent) }) else { return false };
        let is_number = is_option && value.is_number();
        let texts = texts_but_references(value);
        // A list of short texts may be options, facts or a table.
        let is_list = fewest <= SENTENCE_WORDS && texts.len() >= if value.is_array() { 2 } else { fewest };
        is_number || texts.into_iter().any(|text| (is_list || has_words(text, fewest)) && !sent.repeats(text, row))
    };
    let parts =
        unsent().filter(|(key, value)| is_part(key, value)).map(|(key, _)| format!("`{key}`")).take(8).join(", ");
    if !parts.is_empty() {
        bail!("{} may be part of the question, and would not be sent", text::shorten(&parts, 120));
    }
    Ok(())
}

/// How many words make a column a part of the question. None do under the name of a reference answer.
fn fewest_words(key: &str, sent: &Sent) -> Option<usize> {
    if is_known(key) || is_reference(key) {
        None
    } else if known_shapes::columns().any(|column| column == key) || ends_in(key, PASSAGE_WORDS) {
        Some(NAMED_WORDS)
    } else if sent.is_finished {
        None
    } else if is_remark(key) {
        Some(LONG_REMARK_WORDS)
    } else {
        Some(SENTENCE_WORDS)
    }
}

fn is_media(key: &str, value: &Value, sent: &Sent) -> bool {
    if key == "images" || media::names_other_media(key) {
        return true;
    }
    if is_reference(key) {
        return false;
    }
    let texts = texts(value);
    // Beside an image that is sent, an id or an address names that same image.
    let names_a_file = !is_known(key) && !is_remark(key) && texts.iter().any(|text| media::is_embedded_or_file(text));
    !sent.has_images && (media::names_an_image(key) || names_a_file)
        || texts.iter().any(|text| media::is_embedded(text))
}

impl Sent<'_> {
    /// Whether a text is in the prompt already, or is the row written out for training: the prompt, the answer and
    /// the other columns, with little more.
    fn repeats(&self, text: &str, row: &Row) -> bool {
        let text = text.trim();
        let messages = self.turns.iter().flat_map(|turn| turn.messages.iter().flatten());
        let prompts = self.turns.iter().filter_map(|turn| turn.prompt.as_deref());
        let said = prompts.chain(messages.flat_map(|message| texts(&message["content"]))).collect_vec();
        if said.iter().any(|said| said.contains(text)) {
            return true;
        }
        let mut lines = said.iter().flat_map(|said| said.trim().lines()).take(MAX_OPENING_LINES);
        let mut answers = row.fields.iter().filter(|(key, _)| is_reference(key)).flat_map(|(_, value)| texts(value));
        let holds = |part: &str| !part.trim().is_empty() && text.contains(part.trim());
        if !lines.any(holds) || !(self.is_finished || answers.any(holds)) {
            return false;
        }
        let others = row.fields.iter().flat_map(|(_, value)| texts(value)).filter(|other| other.trim() != text);
        let others: usize = others.map(str::len).sum();
        text.len() <= others + others / 8 + MAX_FRAME_BYTES
    }
}

pub(super) fn is_reference(key: &str) -> bool {
    words(key).iter().any(|word| is_among(word, REFERENCE_WORDS)) && !ends_in(key, PASSAGE_WORDS)
}

pub(super) fn is_remark(key: &str) -> bool {
    ends_in(key, REMARK_WORDS)
}

fn ends_in(key: &str, list: &str) -> bool {
    words(key).last().is_some_and(|word| is_among(word, list))
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub(super) fn is_sentence(text: &str) -> bool {
    has_words(text, SENTENCE_WORDS)
}

/// Chinese and Japanese have no spaces, and about two characters to a word.
fn has_words(text: &str, words: usize) -> bool {
    text.split_whitespace().nth(words - 1).is_some()
        || text.chars().filter(|&c| c >= '\u{2e80}').nth(2 * words).is_some()
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.iter().all(is_empty),
        Value::Object(fields) => fields.values().all(is_empty),
        _ => false,
    }
}

fn texts_but_references(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(texts_but_references).collect(),
        Value::Object(fields) => {
            fields.iter().filter(|(key, _)| !is_reference(key)).flat_map(|(_, it)| texts_but_references(it)).collect()
        }
        _ => texts(value),
    }
}

/// Every text in a value, at any depth.
pub(super) fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}
