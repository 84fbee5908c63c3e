//! Keeps the turns that pass through the proxy.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use crate::model::{Outcome, Reply};
use crate::store::Recording;
use crate::text::secrets::HIDDEN;
use crate::text::{Scrubber, note};
use crate::wire::Passed;

pub struct Recorder {
    /// Those of the engine's address and of the environment.
    secrets: Scrubber,
    state: Mutex<(Recording, Tally)>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub recorded: usize,
    /// Finished turns that could not be written.
    pub lost: usize,
}

impl Recorder {
    pub fn new(recording: Recording, url: &str) -> Self {
        let mut secrets = Scrubber::default();
        secrets.learn_environment();
        secrets.learn_arguments(&[url]);
        secrets.make_known();
        Self { secrets, state: Mutex::new((recording, Tally::default())) }
    }

    pub fn tally(&self) -> Tally {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).1
    }

    /// Writes a turn, and tells the user of it.
    pub fn keep(&self, passed: &Passed) {
        let path = passed.route.protocol().path();
        let row = match self.row(passed) {
            Ok(row) => row,
            Err(error) => return note(&format!("not recorded, on {path}: {error:#}")),
        };
        let (recording, tally) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        match recording.append(&row) {
            Ok(()) => {
                tally.recorded += 1;
                note(&format!("turn {}, on {path}: {}", tally.recorded, describe(&passed.reply)));
            }
            Err(error) => {
                tally.lost += 1;
                note(&format!("error: a turn could not be written: {error}\n  help: make room on the disk"));
            }
        }
    }

    fn row(&self, Passed { route, started, target, headers, body, is_streamed, reply }: &Passed) -> Result<Value> {
        let mut secrets = self.secrets.clone();
        secrets.learn_url(target);
        for (name, value) in headers {
            secrets.learn_fields(name.as_str(), &value.to_str().unwrap_or_default().into());
        }
        let finish_reason = match &reply.outcome {
            Outcome::Complete { finish_reason } => finish_reason,
            Outcome::Failed { message, .. } | Outcome::Skipped { reason: message } => {
                bail!("{}", secrets.diagnostic(message.lines().next().unwrap_or_default(), HIDDEN))
            }
        };
        let request: Map<String, Value> = serde_json::from_slice(body).ok().context("its body is not plain JSON")?;
        for (name, value) in request.iter().filter(|(name, _)| !holds_the_work(name)) {
            secrets.learn_fields(name, value);
        }
        let calls = reply.tool_calls().into_iter().map(|call| json!({"name": call.name, "arguments": call.arguments}));
        let mut row = json!({
            "route": route,
            "started": format!("{started:.3}"),
            "first_token_s": reply.reads.first().filter(|_| *is_streamed).map(|read| seconds(read.at_ns)),
            "total_s": seconds(reply.finish_ns.unwrap_or(reply.end_ns)),
            "request": null,
            "reply": {
                "text": reply.text(),
                "reasoning": reply.reasoning(),
                "tool_calls": calls.collect::<Value>(),
                "finish_reason": finish_reason,
                "usage": reply.usage,
            },
        });
        row["request"] = request.into();
        hide(&secrets, "", &mut row);
        Ok(row)
    }
}

/// In these a field named `password` is a part of a schema or of a call, and no key of the client's.
fn holds_the_work(field: &str) -> bool {
    ["messages", "input", "tools", "response_format", "text", "output_config"].contains(&field)
}

/// An agent that reads a settings file sends its own key in the next prompt.
fn hide(secrets: &Scrubber, name: &str, value: &mut Value) {
    match value {
        Value::String(text) => *text = secrets.content(name, text, HIDDEN),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(secrets, name, item)),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| hide(secrets, name, field)),
        _ => {}
    }
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

fn describe(Reply { usage, end_ns, .. }: &Reply) -> String {
    let counts =
        [(usage.prompt_tokens, "tokens in"), (usage.cached_tokens, "cached"), (usage.completion_tokens, "out")];
    let counts: String = counts.iter().filter_map(|(tokens, what)| Some(format!("{} {what}, ", (*tokens)?))).collect();
    format!("{counts}{:.1} s", seconds(*end_ns))
}
