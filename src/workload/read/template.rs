//! `--prompt-template`: a prompt made of any columns of a row.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::row::{Row, is_known, is_named, plain_key};
use super::{dialogue, media, options, unsent};
use crate::text;

const MAX_OFFERED_KEYS: usize = 12;

#[derive(Debug)]
pub(in crate::workload) struct Template(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Text(char),
    /// A column, or a path into one, such as `choices.text`.
    Key(String),
}

impl Template {
    /// A shell hands `\n` over as two characters, so the template has escapes of its own.
    pub fn parse(written: &str) -> Result<Self> {
        const BRACES: &str = "write a column as {name}, and a brace as {{ or }}";
        let (mut pieces, mut rest) = (Vec::new(), written);
        while let Some(first) = rest.chars().next() {
            let (piece, bytes) = match rest.get(..2) {
                Some("{{" | "}}" | r"\\") => (Piece::Text(first), 2),
                Some(r"\n") => (Piece::Text('\n'), 2),
                Some(r"\t") => (Piece::Text('\t'), 2),
                _ if first == '{' || first == '}' => {
                    let key = rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).map(|(key, _)| key);
                    let Some(key) = key.filter(|key| can_be_written(key)) else {
                        bail!("the prompt template has a stray `{first}`\n  help: {BRACES}");
                    };
                    (Piece::Key(key.trim().to_owned()), key.len() + 2)
                }
                _ => (Piece::Text(first), first.len_utf8()),
            };
            pieces.push(piece);
            rest = &rest[bytes..];
        }
        let template = Self(pieces);
        ensure!(template.keys().next().is_some(), "the prompt template names no column\n  help: {BRACES}");
        Ok(template)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| if let Piece::Key(key) = piece { Some(key.as_str()) } else { None })
    }

    pub(super) fn names(&self, column: &str) -> bool {
        self.keys()
            .any(|key| is_named(column, key) || key.split_once('.').is_some_and(|(key, _)| is_named(column, key)))
    }

    pub(super) fn fits(&self, row: &Row) -> bool {
        self.keys().all(|key| column(row, key).is_some())
    }

    /// The prompt, unless every column that it names is empty in this row.
    pub(super) fn fill(&self, row: &Row) -> Result<Option<String>> {
        let (mut prompt, mut asks) = (String::new(), false);
        for piece in &self.0 {
            match piece {
                Piece::Text(c) => prompt.push(*c),
                Piece::Key(key) => {
                    let missing = || format!("the row has no `{key}`; {}", text::suggest(key, row.keys()));
                    let ((name, value), path) = column(row, key).with_context(missing)?;
                    let text = written(name, value, path).with_context(|| format!("`{key}`"))?;
                    asks |= !text.trim().is_empty();
                    prompt += &text;
                }
            }
        }
        Ok(asks.then_some(prompt))
    }
}

/// The column that a key names, and the path that leads on into it. A heading may itself hold a dot.
fn column<'a>(row: &'a Row, key: &'a str) -> Option<(&'a (String, Value), &'a str)> {
    let exact = |key: &str| row.fields.iter().find(|(name, _)| name == key);
    let near = |key: &str| row.fields.iter().find(|(name, _)| is_named(name, key));
    let (first, path) = key.split_once('.').unwrap_or((key, ""));
    let whole = exact(key).map(|field| (field, ""));
    whole.or_else(|| Some((exact(first).or_else(|| near(first))?, path)))
}

/// The text at the end of a path. A list gives a line for each item.
fn written(name: &str, value: &Value, path: &str) -> Result<String> {
    if path.is_empty()
        && let Some(options) = options::in_list(name, value)
    {
        return Ok(options.to_string());
    }
    if path.is_empty()
        && let Some(questions) = dialogue::questions(value)
    {
        return written("", &questions, "");
    }
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    Ok(match value {
        Value::Null => String::new(),
        Value::Array(items) => match step.parse::<usize>() {
            Ok(index) => written("", &value[index], rest)?,
            Err(_) => items.iter().map(|item| written("", item, path)).collect::<Result<Vec<_>>>()?.join("\n"),
        },
        Value::Object(fields) if !path.is_empty() => {
            let missing = || format!("it has no `{step}`; {}", text::suggest(step, fields.keys()));
            written(step, fields.get(step).with_context(missing)?, rest)?
        }
        _ if !path.is_empty() => bail!("it has no `{step}`"),
        _ if unsent::texts(value).into_iter().any(media::is_embedded) => {
            bail!("it holds bytes, not text; images are sent without being named")
        }
        Value::String(text) => text.clone(),
        Value::Object(part) if part.get("type").is_some_and(|kind| kind == "text") => written("", &value["text"], "")?,
        other => other.to_string(),
    })
}

fn can_be_written(key: &str) -> bool {
    !key.trim().is_empty() && !key.contains(['{', '}', '"', '\'', '\\', '\n'])
}

/// The end of a refusal: a template of the row's keys that may hold its question.
pub(super) fn offer(row: &Row) -> String {
    let mut paths = Vec::new();
    for (key, value) in &row.fields {
        let leads_into = if value.is_array() { &value[0] } else { value };
        let texts = unsent::texts(value);
        let is_long_remark = unsent::is_remark(key) && value.as_str().is_some_and(unsent::is_sentence);
        match leads_into.as_object() {
            _ if options::in_list(key, value).is_some() || dialogue::questions(value).is_some() => {
                paths.push(key.clone())
            }
            _ if is_long_remark && !unsent::is_reference(key) => paths.push(key.clone()),
            _ if !may_hold_question(key) || texts.into_iter().any(media::is_embedded_or_file) => {}
            Some(inner) => {
                let inner = inner.iter().filter(|(name, value)| may_hold_question(name) && has_text(value));
                paths.extend(inner.map(|(name, _)| format!("{key}.{name}")));
            }
            None if has_text(value) || options::may_hold_options(key) => paths.push(key.clone()),
            None => {}
        }
    }
    // Such options lack the right one, which stands under the name of a reference answer.
    if paths.iter().any(|key| ["distractor", "incorrect", "wrong"].iter().any(|it| key.to_lowercase().starts_with(it)))
    {
        paths.extend(row.keys().find(|key| is_named(key, "correct_answer")).map(str::to_owned));
    }
    offer_of(paths, row.keys())
}

/// [`offer`], where only the headings are known.
pub(super) fn offer_for_headings(headings: &[String]) -> String {
    offer_of(
        headings.iter().filter(|key| may_hold_question(key)).cloned().collect(),
        headings.iter().map(String::as_str),
    )
}

fn offer_of<'a>(mut likely: Vec<String>, all: impl Iterator<Item = &'a str>) -> String {
    if likely.is_empty() {
        likely.extend(all.filter(|key| !unsent::is_reference(key)).map(str::to_owned));
    }
    likely.retain(|key| can_be_written(key) && key.len() <= 40);
    // What there is to read comes first, and the options last.
    likely.sort_by_key(|key| {
        (
            options::may_hold_options(key) || is_named(key, "correct_answer"),
            ["question", "query"].contains(&key.as_str()),
        )
    });
    let template = likely.iter().take(MAX_OFFERED_KEYS).map(|key| format!("{{{key}}}")).join(r"\n\n");
    let template = if template.is_empty() { "{NAME}" } else { &template };
    format!("say what to send with --prompt-template '{template}', or name one column with --prompt-column")
}

fn may_hold_question(key: &str) -> bool {
    let is_setting = is_known(&plain_key(key)) && key != "prompt" && key != "messages";
    let is_media = media::names_an_image(key) || media::names_other_media(key);
    options::may_hold_options(key) || !(is_setting || is_media || unsent::is_reference(key) || unsent::is_remark(key))
}

fn has_text(value: &Value) -> bool {
    unsent::texts(value).iter().any(|text| !text.trim().is_empty())
}
