//! What a request gives the model to read: a conversation, or raw text.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde_json::{Map, Value, json};

use super::Fields;
use crate::llama::{Chat, ToolChoice};
use crate::prompt::Attachments;

const MAX_IMAGES: usize = 32;
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

pub enum Input {
    Chat(Box<Chat>, Attachments),
    /// Text that no template touches.
    Raw(String),
}

impl Input {
    pub fn chat(fields: &mut Fields) -> Result<Self> {
        let mut attachments = Attachments { marker: format!("<image-{:032x}>", rand::random::<u128>()), files: vec![] };
        Ok(Self::Chat(chat(fields, &mut attachments)?.into(), attachments))
    }

    pub fn raw(fields: &mut Fields) -> Result<Self> {
        let prompt = fields.take("prompt")?.context("`prompt` is missing; send `messages` to /v1/chat/completions")?;
        let Value::String(prompt) = prompt else { bail!("`prompt` must be one string; send one request for each") };
        ensure!(!prompt.is_empty(), "`prompt` is empty; give the text to continue");
        let has_schema = fields.take("response_format")?.map(schema).transpose()?.flatten().is_some();
        ensure!(!has_schema, "`response_format` needs `messages`; send it to /v1/chat/completions");
        let has_tools = fields.take::<Vec<Value>>("tools")?.is_some_and(|tools| !tools.is_empty());
        ensure!(!has_tools, "`tools` needs `messages`; send it to /v1/chat/completions");
        ensure!(fields.take("echo")? != Some(true), "`echo` is not supported; leave it out");
        let has_suffix = fields.take::<String>("suffix")?.is_some_and(|suffix| !suffix.is_empty());
        ensure!(!has_suffix, "`suffix` is not supported; write the model's fill-in tokens in `prompt`");
        ensure!(fields.take::<u64>("best_of")?.is_none_or(|count| count == 1), "`best_of` must be 1");
        Ok(Self::Raw(prompt))
    }

    /// A `prompt` where there are no `messages`.
    pub fn chat_or_raw(fields: &mut Fields) -> Result<Self> {
        if fields.has("prompt") && !fields.has("messages") { Self::raw(fields) } else { Self::chat(fields) }
    }
}

fn chat(fields: &mut Fields, attachments: &mut Attachments) -> Result<Chat> {
    let mut messages: Vec<Value> = fields.take("messages")?.unwrap_or_default();
    ensure!(!messages.is_empty(), "`messages` must hold at least one message");
    for (index, message) in messages.iter_mut().enumerate() {
        check_message(message, attachments).with_context(|| format!("`messages[{index}]` is not valid"))?;
        quote_cut_arguments(message);
    }
    let mut tools: Vec<Value> = fields.take("tools")?.unwrap_or_default();
    if let Some(index) = tools.iter().position(|tool| !tool["function"]["name"].is_string()) {
        bail!("`tools[{index}]` has no `function.name`");
    }
    let tool_choice = match fields.take("tool_choice")?.unwrap_or(json!("auto")) {
        choice if choice == "auto" => ToolChoice::Auto,
        choice if choice == "none" => ToolChoice::None,
        choice if choice == "required" => ToolChoice::Required,
        choice => {
            let name = choice["function"]["name"].as_str();
            let name = name.context("`tool_choice` must be \"auto\", \"none\", \"required\" or name a function")?;
            tools.retain(|tool| tool["function"]["name"] == name);
            ToolChoice::Required
        }
    };
    ensure!(
        tool_choice != ToolChoice::Required || !tools.is_empty(),
        "`tool_choice` asks for a tool that `tools` lacks"
    );
    let mut variables: Map<String, Value> = fields.take("chat_template_kwargs")?.unwrap_or_default();
    if let Some(effort) = fields.take::<String>("reasoning_effort")? {
        variables.entry("enable_thinking").or_insert((effort != "none").into());
        if effort != "none" {
            variables.entry("reasoning_effort").or_insert(effort.into());
        }
    }
    let thinking = variables.get("enable_thinking");
    ensure!(thinking.is_none_or(Value::is_boolean), "`chat_template_kwargs.enable_thinking` must be true or false");
    Ok(Chat {
        messages,
        tools,
        tool_choice,
        parallel_tool_calls: fields.take("parallel_tool_calls")?.unwrap_or(true),
        json_schema: fields.take("response_format")?.map(schema).transpose()?.flatten(),
        variables,
    })
}

/// A cap can cut a call's arguments, and an agent then sends them back. llama.cpp takes only JSON, so they become a string.
fn quote_cut_arguments(message: &mut Value) {
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    for arguments in calls.filter_map(|call| call.pointer_mut("/function/arguments")) {
        if arguments.as_str().is_some_and(|text| serde_json::from_str::<Value>(text).is_err()) {
            *arguments = arguments.to_string().into();
        }
    }
}

/// Checks the role, and puts a marker in the place of each image.
fn check_message(message: &mut Value, attachments: &mut Attachments) -> Result<()> {
    let role = message["role"].as_str().unwrap_or_default();
    ensure!(ROLES.contains(&role), "`role` must be one of {}", ROLES.join(", "));
    ensure!(role == "assistant" || !message["content"].is_null(), "it has no `content`");
    let Some(parts) = message.get("content").and_then(Value::as_array) else { return Ok(()) };
    let mut text = String::new();
    let mut after_text = false;
    for part in parts {
        match (part["type"].as_str(), part["text"].as_str()) {
            (Some("text"), Some(more)) => text.extend([if after_text { "\n" } else { "" }, more]),
            (Some("image_url"), _) => {
                ensure!(attachments.files.len() < MAX_IMAGES, "a request may hold at most {MAX_IMAGES} images");
                let url = part["image_url"]["url"].as_str().or(part["image_url"].as_str());
                let file = from_data_url(url.context("an image has no `image_url.url`")?);
                attachments.files.push(file.context("its image cannot be read")?);
                text += &attachments.marker;
            }
            _ => bail!("each part of `content` must be a `text` or an `image_url`"),
        }
        after_text = part["type"] == "text";
    }
    message["content"] = text.into();
    Ok(())
}

fn from_data_url(url: &str) -> Result<Vec<u8>> {
    let data = url.split_once(";base64,").filter(|(head, _)| head.to_ascii_lowercase().starts_with("data:"));
    let (_, data) = data.context("this server fetches no URL; send the image as data:image/png;base64,...")?;
    let data: Vec<u8> = data.bytes().filter(|&byte| !byte.is_ascii_whitespace() && byte != b'=').collect();
    BASE64_STANDARD_NO_PAD.decode(data).context("it is not valid base64")
}

fn schema(format: Value) -> Result<Option<Value>> {
    match (format["type"].as_str(), &format["json_schema"]["schema"]) {
        (Some("text"), _) => Ok(None),
        // llama-server's way to give a schema.
        (Some("json_object"), _) if format["schema"].is_object() => Ok(Some(format["schema"].clone())),
        (Some("json_object"), _) => Ok(Some(json!({"type": "object"}))),
        (Some("json_schema"), schema @ Value::Object(_)) => Ok(Some(schema.clone())),
        _ => bail!("`response_format` must have the type text, json_object, or json_schema with `json_schema.schema`"),
    }
}
