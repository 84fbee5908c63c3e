//! From a written case to a checked task.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::conversation::{self, SharedPrompt};
use super::folder::Image;
use super::read::{self, Source};
use super::spec::{CaseSpec, JsonList, RESERVED_FIELDS};
use super::{estimate, is_builtin};
use crate::model::{Cache, CaseInfo, Expect, Kind, Marker, Prompt, prepend};
use crate::{hash, text};

const DEFAULT_MAX_TOKENS: u32 = 1024;
const MAX_ID_CHARS: usize = 200;
const MAX_IMAGES_MIB: usize = 2048;
/// Cases can share a file or an earlier turn, so their prompts may come to far more than the workload's own size.
const MAX_PROMPTS_MIB: u64 = 512;
/// About what a message takes in memory beside its text.
const MESSAGE_BYTES: u64 = 400;
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// What a case sends, before its marker and padding.
#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct Task {
    /// What all its cases have in common.
    #[serde(skip)]
    pub info: CaseInfo,
    pub unmarked: Prompt,
    /// In its place, the prompt of a logged request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<SharedPrompt>,
    pub images: Vec<Attachment>,
    pub request: Map<String, Value>,
    #[serde(skip)]
    pub pad: bool,
    #[serde(skip)]
    pub cap_stated: bool,
    #[serde(skip)]
    pub estimated_tokens: u64,
    /// The messages that are empty until a reply has been recorded, in order.
    #[serde(skip)]
    pub gaps: Vec<Gap>,
}

#[derive(Debug, Clone)]
pub(super) struct Gap {
    pub message: usize,
    /// The earlier turn whose reply fills it.
    pub turn: Arc<Task>,
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct Attachment {
    /// The index of the message that it joins.
    message: usize,
    image: Arc<Image>,
}

impl Task {
    pub fn prompt(&self, marker: &str, padding: &str) -> Prompt {
        let mut prompt = self.shared.as_ref().map_or_else(|| self.unmarked.clone(), SharedPrompt::whole);
        if !padding.is_empty() {
            let first_user = prompt.messages.iter().position(|message| message["role"] == "user").unwrap_or(0);
            // Framed, so that the model takes it for neither the task nor the task's input.
            let framed = format!("Project archive, for reference only:\n\n{padding}\n\nEnd of the archive.\n\n");
            prepend(&mut prompt.messages[first_user]["content"], &framed);
        }
        for Attachment { message, image } in &self.images {
            let content = &mut prompt.messages[*message]["content"];
            let mut parts = match content.take() {
                Value::Array(parts) => parts,
                text => vec![json!({"type": "text", "text": text})],
            };
            parts.push(json!({"type": "image_url", "image_url": {"url": image.data_url}}));
            *content = parts.into();
        }
        prompt.mark(Marker::Digits, marker);
        prompt
    }
}

/// The tasks of a file, in its order. An error names the file and the line.
pub(super) fn tasks(source: &Source) -> Result<Vec<Arc<Task>>> {
    if !source.logged.is_empty() {
        return Ok(source.logged.clone());
    }
    let mut builder = Builder::new(source)?;
    let mut bytes = 0;
    for (line, spec) in &source.cases {
        let task = builder.task(spec).map_err(|error| source.error_at(*line, &error))?;
        let prompt = &task.unmarked;
        bytes += prompt.text_bytes() + prompt.tool_bytes() + MESSAGE_BYTES * prompt.messages.len() as u64;
        ensure!(
            bytes >> 20 < MAX_PROMPTS_MIB,
            "the prompts of {} pass the limit of {MAX_PROMPTS_MIB} MiB in all\n  help: use fewer cases, as with --sample N",
            source.place
        );
        builder.by_id.insert(task.info.id.clone(), builder.tasks.len());
        builder.conversations.extend(task.info.conversation.clone());
        builder.tasks.push(Arc::new(task));
    }
    ensure!(!builder.tasks.is_empty(), "{} has no cases", source.place);
    if source.file.kind != Kind::Conversation {
        return Ok(builder.tasks);
    }
    let mut tasks: Vec<Task> = builder.tasks.into_iter().map(Arc::unwrap_or_clone).collect();
    ensure!(
        conversation::arrange(&mut tasks),
        "{} is of the kind `conversation`, and no case continues another\n  help: give each later turn a `from`, and \
         messages that begin with the assistant's reply",
        source.place
    );
    Ok(tasks.into_iter().map(Arc::new).collect())
}

struct Builder<'a> {
    source: &'a Source,
    files: BTreeMap<&'a str, String>,
    images: HashMap<String, Arc<Image>>,
    image_bytes: usize,
    tasks: Vec<Arc<Task>>,
    by_id: HashMap<String, usize>,
    conversations: HashSet<String>,
    builtins: HashMap<String, Vec<Arc<Task>>>,
}

impl<'a> Builder<'a> {
    fn new(source: &'a Source) -> Result<Self> {
        let mut files = BTreeMap::new();
        for (name, path) in &source.file.files {
            let content = source.folder.text(path).with_context(|| format!("{}, `files.{name}`", source.place))?;
            files.insert(name.as_str(), content.trim_end_matches('\n').to_owned());
        }
        let (images, image_bytes, tasks, by_id, conversations, builtins) = Default::default();
        Ok(Self { source, files, images, image_bytes, tasks, by_id, conversations, builtins })
    }

    fn task(&mut self, spec: &CaseSpec) -> Result<Task> {
        let id = self.id(spec)?;
        self.check_size(spec)?;
        let base = spec.from.as_deref().map(|from| self.earlier(from)).transpose()?.unwrap_or_default();
        let (mut history, mut gaps) = (base.unmarked.clone(), base.gaps.clone());
        if spec.follows_recorded_reply {
            gaps.push(Gap { message: history.messages.len(), turn: base.clone() });
            history.messages.push(json!({"role": "assistant", "content": ""}));
        }
        let unmarked = self.prompt(spec, history)?;
        let mut images = base.images.clone();
        for path in spec.images.iter().flat_map(|paths| paths.as_slice()) {
            let message = unmarked.messages.iter().rposition(|message| message["role"] == "user");
            images.push(Attachment {
                message: message.context("an image needs a user message")?,
                image: self.image(path)?,
            });
        }
        if let Some(field) = RESERVED_FIELDS.iter().find(|field| spec.request.contains_key(**field)) {
            bail!("`request` cannot set `{field}`, which comes from the case or the arm");
        }
        // A case that only renames another is the same work; any other needs a cap and a check of its own.
        let same_work = (unmarked == base.unmarked && spec.max_tokens.is_none()).then_some(&base.info);
        let inherited_cap = same_work.filter(|_| base.cap_stated).map(|info| info.max_tokens);
        let max_tokens = spec.max_tokens.or(inherited_cap).or(self.source.file.max_tokens);
        ensure!(max_tokens != Some(0), "`max_tokens` must be at least 1");
        let inherited_title = (unmarked == base.unmarked).then(|| base.info.title.clone());
        let info = CaseInfo {
            title: spec.title.clone().or(inherited_title).unwrap_or_else(|| id.clone()),
            task: id.clone(),
            id,
            max_tokens: max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
            full_length: spec.full_length,
            expect: self.expect(spec, &unmarked)?.or(same_work.and_then(|info| info.expect.clone())),
            cache: self.cache(spec)?,
            conversation: spec.conversation.clone(),
            restart: spec.restart,
            generate: spec.generate,
            images: images.iter().map(|attachment| attachment.image.name.clone()).collect(),
            ..CaseInfo::default()
        };
        let replies: u64 = gaps.iter().map(|gap| u64::from(gap.turn.info.max_tokens)).sum();
        let estimated_tokens = estimate::prompt_tokens(&unmarked) + estimate::PER_IMAGE * images.len() as u64 + replies;
        let request = base.request.clone().into_iter().chain(spec.request.clone()).collect();
        let (pad, cap_stated) = (spec.pad.unwrap_or(true), max_tokens.is_some());
        Ok(Task { info, unmarked, shared: None, images, request, pad, cap_stated, estimated_tokens, gaps })
    }

    fn id(&self, spec: &CaseSpec) -> Result<String> {
        let id = spec.id.as_ref().map_or_else(|| format!("case_{}", self.tasks.len() + 1), ToString::to_string);
        ensure!(!id.is_empty(), "the id is empty");
        ensure!(id.chars().count() <= MAX_ID_CHARS, "the id is longer than the limit of {MAX_ID_CHARS} characters");
        ensure!(text::printable(&id) == id, "the id `{id}` holds a control character");
        if let Some(&first) = self.by_id.get(&id) {
            let (line, _) = self.source.cases[first];
            bail!("duplicate id `{id}`, first used on {} {line}; give each case its own", self.source.unit);
        }
        Ok(id)
    }

    /// A few bytes that name a large file many times must be refused before they are filled in.
    fn check_size(&self, spec: &CaseSpec) -> Result<()> {
        if !self.files.is_empty() {
            let written = format!("{spec:?}");
            let names = written.split("{{").skip(1).filter_map(|piece| Some(piece.split_once("}}")?.0));
            let bytes: usize = names.filter_map(|name| self.files.get(name)).map(String::len).sum();
            ensure!(
                bytes as u64 >> 20 < MAX_PROMPTS_MIB,
                "the files in this case pass the limit of {MAX_PROMPTS_MIB} MiB"
            );
        }
        Ok(())
    }

    fn earlier(&mut self, from: &str) -> Result<Arc<Task>> {
        if let Some(&index) = self.by_id.get(from) {
            return Ok(self.tasks[index].clone());
        }
        let (tasks, id) = match from.split_once('/') {
            Some((name, id)) if is_builtin(name) => {
                if !self.builtins.contains_key(name) {
                    self.builtins.insert(name.to_owned(), tasks(&Source::builtin(name)?)?);
                }
                (&self.builtins[name], id)
            }
            _ => (&self.tasks, from),
        };
        tasks.iter().find(|task| task.info.id == id).cloned().with_context(|| {
            let nearest = text::suggest(id, tasks.iter().map(|task| &task.info.id));
            format!("`from` names `{from}`, which is neither an earlier case nor a built-in one; {nearest}")
        })
    }

    fn prompt(&self, spec: &CaseSpec, mut prompt: Prompt) -> Result<Prompt> {
        ensure!(spec.prompt.is_none() || spec.messages.is_none(), "give `prompt` or `messages`, not both");
        ensure!(spec.prompt.as_ref().is_none_or(|text| !text.trim().is_empty()), "the prompt is empty");
        ensure!(spec.system.is_none() || spec.from.is_none(), "`system` cannot follow the messages of `from`");
        let said = |role, text: &String| json!({"role": role, "content": self.fill(text).trim_end_matches('\n')});
        prompt.messages.extend(spec.system.iter().map(|text| said("system", text)));
        prompt.messages.extend(self.list(spec.messages.as_ref(), "messages")?.into_iter().map(role_first));
        prompt.messages.extend(spec.prompt.iter().map(|text| said("user", text)));
        ensure!(prompt.messages.len() > usize::from(spec.system.is_some()), "the case has no `prompt` or `messages`");
        for (index, message) in prompt.messages.iter().enumerate() {
            check_message(message).with_context(|| format!("message {}", index + 1))?;
        }
        prompt.tools.extend(self.list(spec.tools.as_ref(), "tools")?);
        if let Some(index) = prompt.tools.iter().position(|tool| !tool["function"]["name"].is_string()) {
            bail!(r#"tool {} is not of the shape {{"type": "function", "function": {{"name": ...}}}}"#, index + 1);
        }
        Ok(prompt)
    }

    fn list(&self, list: Option<&JsonList>, key: &str) -> Result<Vec<Value>> {
        match list {
            None => Ok(Vec::new()),
            Some(JsonList::Items(items)) => Ok(items.iter().map(|item| self.fill_value(item)).collect()),
            Some(JsonList::Text(json)) => read::json::parse(&self.fill(json))
                .and_then(|list| Ok(serde_json::from_value(list)?))
                .with_context(|| format!("`{key}` is not a JSON list")),
        }
    }

    fn expect(&self, spec: &CaseSpec, prompt: &Prompt) -> Result<Option<Expect>> {
        let Some(written) = &spec.expect else { return Ok(None) };
        let mut expect: Expect = serde_json::from_value(self.fill_value(&json!(written.0)))?;
        // An empty text is in every reply, so it would decide nothing.
        for texts in [&mut expect.contains, &mut expect.mentions, &mut expect.lacks] {
            texts.retain(|text| !text.is_empty());
        }
        ensure!(expect.arguments.is_empty() || expect.calls.is_some(), "`expect.arguments` needs `expect.calls`");
        let tools = || prompt.tools.iter().filter_map(|tool| tool["function"]["name"].as_str());
        if let Some(name) = expect.calls.as_ref().filter(|name| !tools().any(|tool| tool == *name)) {
            bail!(
                "`expect.calls` names `{name}`, which is not among the case's tools; {}",
                text::suggest(name, tools())
            );
        }
        Ok((expect != Expect::default()).then_some(expect))
    }

    fn cache(&self, spec: &CaseSpec) -> Result<Cache> {
        let Some(name) = &spec.conversation else {
            ensure!(!spec.restart, "`restart` needs a `conversation`");
            ensure!(spec.cache != Some(Cache::Warm), "a `warm` cache needs a `conversation` to warm it");
            return Ok(spec.cache.unwrap_or_default());
        };
        let previous = self.tasks.last().filter(|task| task.info.conversation == spec.conversation);
        ensure!(
            previous.is_some() || !self.conversations.contains(name),
            "the turns of `{name}` must follow each other"
        );
        ensure!(
            previous.is_none_or(|task| task.pad == spec.pad.unwrap_or(true)),
            "the turns of `{name}` differ in `pad`"
        );
        Ok(spec.cache.unwrap_or(if previous.is_some() { Cache::Warm } else { Cache::Fill }))
    }

    fn image(&mut self, path: &str) -> Result<Arc<Image>> {
        // An image that stands in the row would be its own key.
        let key = hash::of_bytes(path.as_bytes());
        if !self.images.contains_key(&key) {
            let image = self.source.folder.image(path)?;
            self.image_bytes += image.data_url.len();
            ensure!(
                self.image_bytes >> 20 < MAX_IMAGES_MIB,
                "the images pass the limit of {MAX_IMAGES_MIB} MiB in all"
            );
            self.images.insert(key.clone(), Arc::new(image));
        }
        Ok(self.images[&key].clone())
    }

    /// Replaces each `{{name}}` of `files`. Other braces, and those inside the files, stay as they are.
    fn fill(&self, text: &str) -> String {
        let mut pieces = text.split("{{");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            match piece.split_once("}}").and_then(|(name, rest)| Some((self.files.get(name)?, rest))) {
                Some((content, rest)) => filled.extend([content, rest]),
                None => filled.extend(["{{", piece]),
            }
        }
        filled
    }

    fn fill_value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.fill(text).into(),
            Value::Array(items) => items.iter().map(|item| self.fill_value(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), self.fill_value(value))).collect(),
            other => other.clone(),
        }
    }
}

/// The order of a message's keys means nothing, so it must not change the workload's hash.
fn role_first(message: Value) -> Value {
    let Value::Object(fields) = message else { return message };
    let mut fields: Vec<_> = fields.into_iter().collect();
    fields.sort_by_key(|(key, _)| (key != "role", key.clone()));
    fields.into_iter().collect()
}

fn check_message(message: &Value) -> Result<()> {
    let role = message["role"].as_str().context("it needs a `role` and a `content`")?;
    ensure!(ROLES.contains(&role), "unknown role `{role}`; {}", text::suggest(role, ROLES));
    match &message["content"] {
        Value::String(_) => Ok(()),
        Value::Null if role == "assistant" && message["tool_calls"].is_array() => Ok(()),
        Value::Array(parts) if parts.iter().any(|part| part["type"] == "text" && !part["text"].is_string()) => {
            bail!("a part of the type `text` needs a `text`")
        }
        Value::Array(parts) if parts.iter().all(|part| part["type"].is_string()) => Ok(()),
        _ => bail!("its `content` must be a text, or a list of parts that each have a `type`"),
    }
}
