//! Files of requests: bench's own recordings, logs of request bodies, and agentperf-local's traces and manifests.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::{Map, Value};

use super::window::Window;
use super::{MAX_CASES, Source, error_at, json};
use crate::model::{CaseInfo, Kind, Prompt, Route};
use crate::text::{self, count};
use crate::wire::protocol::{Recorded, read_body};
use crate::workload::conversation::{self, Linker, Pool};
use crate::workload::folder::MAX_TEXT_MIB;
use crate::workload::task::Task;

/// Rows of `messages` are a file of prompts, unless one of this many continues another.
const ROWS_TRIED: usize = 200;
/// Where logs keep a request's body.
const WRAPPERS: [&str; 4] = ["request", "request_body", "body", "payload"];
/// A row with one of these was written as a case of bench's own, or for a batch.
const OWN_KEYS: [&str; 10] =
    ["prompt", "expect", "from", "conversation", "cache", "restart", "pad", "full_length", "images", "custom_id"];
/// A data set may have an `input` and a `model` too, but none of these.
const RESPONSES_KEYS: [&str; 6] = ["instructions", "tools", "stream", "store", "max_output_tokens", "reasoning"];
/// How `bench record` names each route, the end of its path, and its name for people.
const ROUTES: [(Route, &str, &str, &str); 3] = [
    (Route::Chat, "chat", "/chat/completions", "Chat"),
    (Route::Responses, "responses", "/responses", "Responses"),
    (Route::Messages, "messages", "/messages", "Messages"),
];
/// The fields that shape a reply. Any other names a user, a session or a slot, or is for one server alone.
const SENT_FIELDS: [&str; 13] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stop",
    "frequency_penalty",
    "presence_penalty",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "reasoning_effort",
    "chat_template_kwargs",
];
/// Clients ask for 32,000 tokens. A started engine would need room for them all, and a model that loops would write them.
const TIMES_THE_RECORDED_REPLY: u64 = 4;
const LEAST_CAP: u64 = 1024;
const CAP_WITH_NO_RECORDED_REPLY: u64 = 4096;

/// Returns false, having changed nothing, for a file that is no log of requests.
pub(super) fn read(path: &Path, source: &mut Source) -> Result<bool> {
    let mut log = Log::default();
    let read = log.read_file(path, None);
    if !log.is_certain {
        return Ok(false);
    }
    read?;
    let Log { mut tasks, warnings, protocols, other_rows, lost, .. } = log;
    ensure!(!tasks.is_empty(), "{} holds no request for a reply", source.place);
    if conversation::arrange(&mut tasks) {
        source.profile.kind = Kind::Conversation;
    }
    let requests = count(tasks.len(), &format!("{} request", protocols.iter().join(" or ")));
    let others = (other_rows > 0).then(|| format!("{} of other routes left out", count(other_rows, "row")));
    source.profile.reading = Some([requests, conversation::describe(&tasks)].into_iter().chain(others).join("; "));
    source.profile.lost = lost;
    source.warnings.extend(warnings);
    source.logged = tasks.into_iter().map(Into::into).collect();
    Ok(true)
}

#[derive(Default)]
struct Log {
    /// The file is known to be a log. Until then, whatever is amiss leaves it to the reader of prompts.
    is_certain: bool,
    tasks: Vec<Task>,
    pool: Pool,
    linker: Linker,
    protocols: BTreeSet<&'static str>,
    lost: BTreeSet<String>,
    other_rows: usize,
    warnings: Vec<String>,
}

impl Log {
    /// `trace` numbers the files of a manifest.
    fn read_file(&mut self, path: &Path, trace: Option<usize>) -> Result<()> {
        let mut window = Window::open(path, true)?.forgiving_a_cut();
        let (place, mut row_is_at_fault) = (window.place.clone(), false);
        let read = json::each_value(&mut window, |line, value| {
            let added = match value["tasks"].as_array().filter(|_| trace.is_none()) {
                Some(tasks) if value["tasks"][0]["trace"].is_string() => self.read_traces(path, tasks),
                _ => self.add(value, trace).map_err(|cause| error_at(&place, line, &cause)),
            };
            row_is_at_fault = added.is_err();
            added.map(|()| self.is_certain || self.tasks.len() + self.other_rows < ROWS_TRIED)
        });
        match read {
            Err(_) if !row_is_at_fault && self.is_certain && window.is_on_its_last_line() => {
                self.warnings.push(format!(
                    "{place}, line {}: the last line is cut short or damaged, and is skipped",
                    window.line
                ));
                Ok(())
            }
            other => other,
        }
    }

    fn read_traces(&mut self, manifest: &Path, tasks: &[Value]) -> Result<()> {
        self.is_certain = true;
        for (at, task) in tasks.iter().enumerate() {
            let place = || format!("{}, task {}", text::printable(&manifest.display().to_string()), at + 1);
            let name = task["trace"].as_str().with_context(|| format!("{} has no `trace`", place()))?;
            let is_inside =
                Path::new(name).components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
            let path = manifest.with_file_name(name);
            ensure!(
                is_inside && path.is_file(),
                "{}: `{}` is not a file in the manifest's folder\n  help: copy the whole folder, with its traces",
                place(),
                text::printable(name)
            );
            self.read_file(&path, Some(at))?;
        }
        Ok(())
    }

    fn add(&mut self, mut row: Value, trace: Option<usize>) -> Result<()> {
        let said = stated_route(&row);
        let route = ROUTES.iter().find(|(_, key, path, _)| said.is_some_and(|it| it == *key || it.ends_with(path)));
        if said.is_some() && route.is_none() {
            self.other_rows += 1;
            return Ok(());
        }
        ensure!(self.is_certain || OWN_KEYS.iter().all(|key| row.get(key).is_none()), "this is a case");
        let stated = row.get("conversation_id").filter(|id| !id.is_null()).map(|id| format!("{trace:?} {id}"));
        let counts = ["/target_output_tokens", "/reply/usage/completion_tokens", "/response/usage/completion_tokens"];
        let reply_tokens = counts.iter().find_map(|pointer| row.pointer(pointer)?.as_u64());
        let is_wrapped = !is_body(&row);
        let Some(body) = take_body(&mut row) else {
            bail!("this row holds no request: it needs `messages`, or `model` and `input`, here or under `request`");
        };
        self.is_certain |= body.contains_key("conversation_idx") || is_wrapped && row.get("body").is_none();
        let names_a_model = body.contains_key("model");
        let Recorded { prompt, mut fields, lost } = read_body(body, route.map(|it| it.0))?;
        check(&prompt)?;
        let route = prompt.native.as_ref().map_or(Route::Chat, |native| native.route);
        self.is_certain |= names_a_model && route != Route::Chat;
        self.protocols.extend(ROUTES.iter().filter(|it| it.0 == route).map(|it| it.3));
        self.lost.extend(lost);
        let is_answered = prompt.messages.last().is_some_and(|last| last["role"] == "assistant");
        ensure!(self.is_certain || names_a_model || !is_answered, "this is an example to learn from");

        let prompt = self.pool.share(prompt);
        self.is_certain = self.is_certain || self.linker.add(&prompt, None).follows.is_some();
        ensure!(
            self.tasks.len() < MAX_CASES && self.pool.bytes as u64 <= MAX_TEXT_MIB << 20,
            "the file passes the limit of {MAX_CASES} requests or {MAX_TEXT_MIB} MiB of different messages; split it"
        );
        let caps = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        let asked = caps.iter().find_map(|key| fields.get(*key)?.as_u64().filter(|&cap| cap > 0));
        fields.retain(|key, value| SENT_FIELDS.contains(&key.as_str()) && !value.is_null());
        self.tasks.push(Task {
            info: CaseInfo { max_tokens: cap(asked, reply_tokens), conversation: stated, ..CaseInfo::default() },
            estimated_tokens: prompt.estimated_tokens(),
            shared: Some(prompt),
            request: fields,
            ..Task::default()
        });
        Ok(())
    }
}

fn cap(asked: Option<u64>, recorded: Option<u64>) -> u32 {
    let ample = recorded
        .map_or(CAP_WITH_NO_RECORDED_REPLY, |tokens| tokens.saturating_mul(TIMES_THE_RECORDED_REPLY).max(LEAST_CAP));
    asked.map_or(ample, |asked| asked.min(ample)).try_into().unwrap_or(u32::MAX)
}

/// The route or the path of a logged request. A proxy also logs lists of models, counts of tokens and embeddings.
fn stated_route(row: &Value) -> Option<&str> {
    let is_logged = row.get("method").is_some() || WRAPPERS.iter().any(|key| row.get(key).is_some());
    let address = ["route", "path", "url"].iter().find_map(|key| row[key].as_str().or(row["request"][key].as_str()))?;
    is_logged.then(|| address.split('?').next().unwrap_or_default().trim_end_matches('/'))
}

fn is_body(value: &Value) -> bool {
    let has = |key: &str| value.get(key).is_some();
    let lists_items = value["input"][0].is_object();
    value["messages"].is_array()
        || has("input") && has("model") && !has("output") && (lists_items || RESPONSES_KEYS.into_iter().any(has))
}

/// The row itself, or a body inside it, which a log may keep as JSON text.
fn take_body(row: &mut Value) -> Option<Map<String, Value>> {
    if is_body(row) {
        return row.as_object_mut().map(std::mem::take);
    }
    WRAPPERS.iter().find_map(|key| match row.get_mut(key)? {
        Value::String(text) => take_body(&mut json::parse(text).ok()?),
        inner => take_body(inner),
    })
}

/// What a server took is sent as it stands, so this asks only what the marker needs.
fn check(prompt: &Prompt) -> Result<()> {
    ensure!(!prompt.messages.is_empty(), "this request has no messages");
    if let Some(at) = prompt.messages.iter().position(|message| !message["role"].is_string()) {
        bail!("message {} needs a `role`", at + 1);
    }
    if let Some(at) = prompt.tools.iter().position(|tool| !tool["function"].is_object()) {
        bail!(r#"tool {} is not of the shape {{"type": "function", "function": {{"name": ...}}}}"#, at + 1);
    }
    Ok(())
}
