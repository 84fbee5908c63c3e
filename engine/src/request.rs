//! A chat completion request: from JSON to checked values.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::llama::{Chat, Token, ToolChoice};
use crate::prompt::Attachments;
use crate::sampling::Sampling;

const MAX_IMAGES: usize = 32;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

pub struct Request {
    pub chat: Chat,
    pub attachments: Attachments,
    pub sampling: Sampling,
    pub stops: Vec<String>,
    pub max_tokens: Option<usize>,
    pub ignore_eos: bool,
    pub use_cache: bool,
    pub delivery: Delivery,
}

#[derive(Clone, Copy)]
pub struct Delivery {
    pub stream: bool,
    pub final_usage: bool,
    pub running_usage: bool,
}

/// A JSON object whose errors name the field. Null counts as absent, and unknown fields are ignored.
pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        serde_json::from_slice(body).map(Self).context("the request body is not a JSON object")
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .with_context(|| format!("`{name}` is not valid"))
    }

    fn number(&mut self, name: &str, default: f32, least: f32, most: f32) -> Result<f32> {
        let number = self.take(name)?.unwrap_or(default);
        ensure!((least..=most).contains(&number), "`{name}` is {number}; it must be from {least} to {most}");
        Ok(number)
    }

    /// A count, where -1 is llama.cpp's way to say "no limit".
    fn limit(&mut self, name: &str) -> Result<Option<usize>> {
        match self.take::<i64>(name)? {
            Some(-1) => Ok(Some(usize::MAX)),
            Some(count) if count < 0 => bail!("`{name}` is {count}; it cannot be negative"),
            count => Ok(count.map(|count| count as usize)),
        }
    }
}

impl Request {
    pub fn parse(body: &[u8], vocabulary_size: usize) -> Result<Self> {
        let mut fields = Fields::parse(body)?;
        ensure!(fields.take::<u64>("n")?.is_none_or(|n| n == 1), "`n` must be 1; send one request for each reply");
        ensure!(fields.take("logprobs")? != Some(true), "`logprobs` is not supported");
        let max_tokens = fields.limit("max_completion_tokens")?.or(fields.limit("max_tokens")?);
        ensure!(max_tokens != Some(0), "`max_tokens` must be at least 1");
        let mut options = Fields(fields.take("stream_options")?.unwrap_or_default());
        let mut attachments = Attachments { marker: format!("<image-{:032x}>", rand::random::<u128>()), files: vec![] };
        Ok(Self {
            chat: chat(&mut fields, &mut attachments)?,
            attachments,
            sampling: sampling(&mut fields, vocabulary_size)?,
            stops: stops(fields.take("stop")?)?,
            max_tokens,
            ignore_eos: fields.take("ignore_eos")?.unwrap_or(false),
            use_cache: fields.take("cache_prompt")?.unwrap_or(true),
            delivery: Delivery {
                stream: fields.take("stream")?.unwrap_or(false),
                final_usage: options.take("include_usage")?.unwrap_or(false),
                running_usage: options.take("continuous_usage_stats")?.unwrap_or(false),
            },
        })
    }
}

fn chat(fields: &mut Fields, attachments: &mut Attachments) -> Result<Chat> {
    let mut messages: Vec<Value> = fields.take("messages")?.unwrap_or_default();
    ensure!(!messages.is_empty(), "`messages` must hold at least one message");
    for (index, message) in messages.iter_mut().enumerate() {
        check_message(message, attachments).with_context(|| format!("`messages[{index}]` is not valid"))?;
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
        (Some("json_object"), _) => Ok(Some(json!({"type": "object"}))),
        (Some("json_schema"), schema @ Value::Object(_)) => Ok(Some(schema.clone())),
        _ => bail!("`response_format` must have the type text, json_object, or json_schema with `json_schema.schema`"),
    }
}

fn sampling(fields: &mut Fields, vocabulary_size: usize) -> Result<Sampling> {
    let entry = |(token, bias): (String, Value)| {
        let known = token.parse().ok().filter(|&token: &usize| token < vocabulary_size);
        let token = known.with_context(|| format!("`logit_bias` keys must be token ids below {vocabulary_size}"))?;
        let bias = bias.as_f64().filter(|bias| bias.abs() <= 100.0);
        Ok((token as Token, bias.context("`logit_bias` values must be from -100 to 100")? as f32))
    };
    let bias: Map<String, Value> = fields.take("logit_bias")?.unwrap_or_default();
    let seed: Option<serde_json::Number> = fields.take("seed")?;
    ensure!(seed.as_ref().is_none_or(|seed| !seed.is_f64()), "`seed` must be a whole number");
    Ok(Sampling {
        temperature: fields.number("temperature", 1.0, 0.0, 100.0)?,
        top_k: fields.limit("top_k")?.unwrap_or(0),
        top_p: fields.number("top_p", 1.0, 0.0, 1.0)?,
        min_p: fields.number("min_p", 0.0, 0.0, 1.0)?,
        seed: seed.and_then(|seed| seed.as_i128()).filter(|&seed| seed != -1).map(|seed| seed as u64),
        presence_penalty: fields.number("presence_penalty", 0.0, -2.0, 2.0)?,
        frequency_penalty: fields.number("frequency_penalty", 0.0, -2.0, 2.0)?,
        repeat_penalty: {
            let alias = fields.number("repetition_penalty", 1.0, 0.01, 100.0)?;
            fields.number("repeat_penalty", alias, 0.01, 100.0)?
        },
        repeat_window: fields.limit("repeat_last_n")?.unwrap_or(64),
        bias: bias.into_iter().map(entry).collect::<Result<_>>()?,
    })
}

fn stops(stop: Option<Value>) -> Result<Vec<String>> {
    let stops: Vec<String> = match stop {
        None => Vec::new(),
        Some(Value::String(one)) => vec![one],
        Some(list) => serde_json::from_value(list).ok().context("`stop` must be a string or a list of strings")?,
    };
    let within_limits = stops.len() <= MAX_STOPS && stops.iter().all(|stop| stop.len() <= MAX_STOP_BYTES);
    ensure!(within_limits, "`stop` may hold {MAX_STOPS} strings of up to {MAX_STOP_BYTES} bytes");
    Ok(stops)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(mut body: Value) -> Result<Request> {
        body.as_object_mut().unwrap().entry("messages").or_insert(json!([{"role": "user", "content": "Hi"}]));
        Request::parse(body.to_string().as_bytes(), 100)
    }

    #[test]
    fn each_error_names_its_field() {
        for (field, value) in [
            ("messages", json!([])),
            ("messages", json!(["Hi"])),
            ("messages", json!([{"role": "user", "content": [{"type": "audio"}]}])),
            ("temperature", json!(-1)),
            ("top_p", json!("high")),
            ("max_tokens", json!(0)),
            ("max_tokens", json!(-5)),
            ("seed", json!(0.5)),
            ("n", json!(2)),
            ("stop", json!([1])),
            ("logit_bias", json!({"100": 1})),
            ("tools", json!([7])),
            ("tool_choice", json!({"function": {"name": "absent"}})),
            ("response_format", json!({"type": "yaml"})),
        ] {
            let error = format!("{:#}", parse(json!({field: value})).err().expect(field));
            assert!(error.contains(&format!("`{field}")), "{error}");
        }
    }

    #[test]
    fn null_is_absent_and_the_newer_token_cap_wins() {
        let request = parse(json!({"stop": null, "max_tokens": 9, "max_completion_tokens": 5, "user": 1})).unwrap();
        assert_eq!((request.max_tokens, request.stops.len(), request.use_cache), (Some(5), 0, true));
    }
}
