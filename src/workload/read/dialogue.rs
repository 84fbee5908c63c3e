//! A conversation as data sets write it, cut into the turns that the user takes.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::MAX_CASES;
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

/// The keys of an item that holds a question and its answer.
const PAIRS: [(&str, &[&str]); 7] = [
    ("user", &["bot", "assistant"]),
    ("human", &["assistant", "gpt", "bot"]),
    ("input", &["output"]),
    ("question", &["answer", "response"]),
    ("query", &["response", "answer"]),
    ("prompt", &["response", "completion"]),
    ("instruction", &["output", "response"]),
];
const SPEAKER_KEYS: [&str; 5] = ["role", "from", "speaker", "author", "sender"];
const CONTENT_KEYS: [&str; 5] = ["content", "value", "text", "message", "utterance"];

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

/// Chat templates want the speakers to alternate, starting with the user, so empty turns and opening answers are
/// dropped, and an answer in parts is joined. Bare texts are the user's, or with `alternate` every other one is.
pub(super) fn turns(items: Vec<Value>, alternate: bool) -> Result<Vec<Turn>> {
    let (mut turns, mut system, mut answer) = (Vec::<Turn>::new(), Vec::new(), Vec::new());
    for (speaker, content) in speeches(items, alternate)? {
        if content.is_null() || content.as_str().is_some_and(|text| text.trim().is_empty()) {
            continue;
        }
        match role(&speaker)? {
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

/// A conversation that leads up to a question, as the messages to send before it.
pub(super) fn messages(items: Vec<Value>) -> Result<Vec<Value>> {
    let message = |(speaker, content): (String, Value)| {
        let role = match role(&speaker)? {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool => bail!("it holds a tool call, which each data set writes in its own way"),
        };
        Ok(json!({"role": role, "content": content}))
    };
    speeches(items, true)?.into_iter().map(message).collect()
}

/// What the user and the system say, if the value is a conversation. The assistant's words are reference answers.
pub(super) fn questions(value: &Value) -> Option<Value> {
    if !is_turn(&value[0]) && !is_turn(&value[0][0]) {
        return None;
    }
    let mut said = speeches(value.as_array()?.clone(), false).ok()?;
    said.retain(|(speaker, content)| !content.is_null() && !matches!(role(speaker), Ok(Role::Assistant | Role::Tool)));
    Some(said.into_iter().map(|(_, content)| content).collect())
}

pub(super) fn is_turn(item: &Value) -> bool {
    let has = |key: &&str| item.get(key).is_some();
    SPEAKER_KEYS.iter().any(has) && CONTENT_KEYS.iter().any(has) || ["user", "human"].iter().any(has)
}

fn role(speaker: &str) -> Result<Role> {
    match SPEAKERS.iter().find(|(name, _)| *name == speaker) {
        Some((_, role)) => Ok(*role),
        None => bail!("unknown speaker `{speaker}`; {}", text::suggest(speaker, SPEAKERS.map(|(name, _)| name))),
    }
}

/// Who says what. An item is a text, a message, a question with its answer, or a list of texts or messages.
fn speeches(items: Vec<Value>, alternate: bool) -> Result<Vec<(String, Value)>> {
    let mut said = Vec::new();
    for (index, item) in items.into_iter().enumerate() {
        match item {
            Value::String(_) | Value::Null => {
                said.push((if alternate && index % 2 == 1 { "assistant" } else { "user" }.to_owned(), item));
            }
            Value::Array(items) => said.extend(speeches(items, true)?),
            Value::Object(fields) => said.extend(message_or_pair(fields)?),
            _ => bail!("a turn must be a text or a message, not {item}"),
        }
        ensure!(said.len() <= MAX_CASES, "it has more than the limit of {MAX_CASES} turns");
    }
    Ok(said)
}

fn message_or_pair(mut fields: Map<String, Value>) -> Result<Vec<(String, Value)>> {
    let mut first_of = |keys: &[&str]| keys.iter().find_map(|key| fields.shift_remove(*key));
    let (speaker, content) = (first_of(&SPEAKER_KEYS), first_of(&CONTENT_KEYS));
    if speaker.is_none() && content.is_none() {
        for (question, answers) in PAIRS {
            if let Some(question) = first_of(&[question]) {
                let pair = [("system", first_of(&["system"])), ("user", Some(question)), ("bot", first_of(answers))];
                return Ok(pair.map(|(speaker, content)| (speaker.to_owned(), content.unwrap_or_default())).into());
            }
        }
    }
    let says_nothing = speaker.is_some() && fields.keys().all(|key| key == "tool_calls" || key == "function_call");
    ensure!(content.is_some() || says_nothing, "a turn needs a `content` or a `value`");
    let speaker = match speaker {
        None | Some(Value::Null) => "user".to_owned(),
        Some(Value::String(name)) => name.trim().to_lowercase(),
        Some(other) => other["role"].as_str().map_or_else(|| other.to_string(), str::to_owned),
    };
    Ok(vec![(speaker, content.unwrap_or_default())])
}

fn whole_answer(mut parts: Vec<Value>) -> Option<Value> {
    let texts: Option<Vec<&str>> = parts.iter().map(Value::as_str).collect();
    let content = match texts {
        Some(texts) if texts.len() > 1 => texts.join("\n\n").into(),
        _ => parts.pop()?,
    };
    Some(json!({"role": "assistant", "content": content}))
}
