//! A conversation as data sets write it, cut into the turns that the user takes.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::text;

#[derive(Clone, Copy)]
enum Role {
    System,
    User,
    Assistant,
    Tool,
}

const SPEAKERS: [(&str, Role); 18] = [
    ("human", Role::User),
    ("user", Role::User),
    ("gpt", Role::Assistant),
    ("assistant", Role::Assistant),
    ("chatgpt", Role::Assistant),
    ("bing", Role::Assistant),
    ("bard", Role::Assistant),
    ("model", Role::Assistant),
    ("bot", Role::Assistant),
    ("system", Role::System),
    ("developer", Role::System),
    ("tool", Role::Tool),
    ("tool_call", Role::Tool),
    ("tool_response", Role::Tool),
    ("function", Role::Tool),
    ("function_call", Role::Tool),
    ("function_response", Role::Tool),
    ("observation", Role::Tool),
];

/// What one case adds to the case before it.
#[derive(Debug, Default)]
pub(super) struct Turn {
    pub prompt: Option<String>,
    pub messages: Option<Vec<Value>>,
    /// The file has no answer to the turn before, so one must be recorded.
    pub follows_recorded_reply: bool,
    /// The file closed with an answer to this turn, which was left out.
    pub had_answer: bool,
}

impl Turn {
    pub fn of_text(prompt: String) -> Self {
        Self { prompt: Some(prompt), ..Self::default() }
    }
}

/// Each item is a text, `{content}`, `{role, content}` or `{from, value}`. Chat templates want the speakers to
/// alternate, starting with the user, so empty turns and opening answers are dropped, and an answer in parts is joined.
pub(super) fn turns(items: Vec<Value>) -> Result<Vec<Turn>> {
    let (mut turns, mut system, mut answer) = (Vec::<Turn>::new(), Vec::new(), Vec::new());
    for item in items {
        let (speaker, content) = speaker_and_content(item)?;
        if content.is_null() || content.as_str().is_some_and(|text| text.trim().is_empty()) {
            continue;
        }
        let Some((_, role)) = SPEAKERS.iter().find(|(name, _)| *name == speaker) else {
            bail!("unknown speaker `{speaker}`; {}", text::suggest(&speaker, SPEAKERS.map(|(name, _)| name)));
        };
        match role {
            Role::System if turns.is_empty() => system.push(json!({"role": "system", "content": content})),
            Role::Assistant if !turns.is_empty() => answer.push(content),
            Role::User => {
                let follows_recorded_reply = !turns.is_empty() && answer.is_empty();
                let mut messages = std::mem::take(&mut system);
                messages.extend(whole_answer(std::mem::take(&mut answer)));
                messages.push(json!({"role": "user", "content": content}));
                turns.push(Turn { messages: Some(messages), follows_recorded_reply, ..Turn::default() });
            }
            _ if turns.is_empty() => {}
            // Each data set writes tool calls in its own way, and what follows one makes no sense without it.
            _ => break,
        }
    }
    if let Some(last) = turns.last_mut() {
        last.had_answer = !answer.is_empty();
    }
    Ok(turns)
}

fn speaker_and_content(item: Value) -> Result<(String, Value)> {
    let mut fields = match item {
        Value::String(_) | Value::Null => return Ok(("user".to_owned(), item)),
        Value::Object(fields) => fields,
        _ => bail!("a turn must be a text or a message, not {item}"),
    };
    let mut first_of = |keys: &[&str]| keys.iter().find_map(|key| fields.shift_remove(*key));
    let speaker = first_of(&["role", "from"]);
    match first_of(&["content", "value", "text"]) {
        None if speaker.is_none() => bail!("a turn needs a `content` or a `value`"),
        content => Ok((
            speaker.as_ref().and_then(Value::as_str).unwrap_or("user").trim().to_lowercase(),
            content.unwrap_or_default(),
        )),
    }
}

fn whole_answer(mut parts: Vec<Value>) -> Option<Value> {
    let texts: Option<Vec<&str>> = parts.iter().map(Value::as_str).collect();
    let content = match texts {
        Some(texts) if texts.len() > 1 => texts.join("\n\n").into(),
        _ => parts.pop()?,
    };
    Some(json!({"role": "assistant", "content": content}))
}
