//! Requests: from JSON to checked values.

mod input;
mod translated;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::llama::Token;
use crate::sampling::Sampling;
pub use input::Input;
pub use translated::{Purpose, Translated, in_own_words};

const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
const MAX_TOP_LOGPROBS: usize = 20;
const MAX_SCORED_TOP: usize = 1024;
/// How other servers are asked to constrain a reply. To ignore these would be to answer another question.
const FOREIGN_CONSTRAINTS: [&str; 9] = [
    "grammar",
    "json_schema",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "structured_outputs",
    "regex",
    "ebnf",
];

/// A request for a reply.
pub struct Request {
    pub input: Input,
    pub sampling: Sampling,
    pub stops: Vec<String>,
    pub max_tokens: Option<usize>,
    pub ignore_eos: bool,
    pub use_cache: bool,
    pub delivery: Delivery,
}

/// A request to score replies that some engine has written.
pub struct ScoreRequest {
    pub input: Input,
    pub replies: Vec<WrittenReply>,
    pub ignore_eos: bool,
    /// The distribution that the replies should have been drawn from.
    pub sampling: Option<Sampling>,
    /// How many of the likeliest tokens to list at each place.
    pub top: usize,
    /// These take the place of the prompt that `input` gives.
    pub prompt_ids: Option<Vec<Token>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it needs `chunks`, a list of texts, or `message`, an assistant's message")]
pub enum WrittenReply {
    Text {
        /// The text as it arrived. Each chunk is one token or several.
        chunks: Vec<String>,
        /// Whether an end token followed the text.
        #[serde(default)]
        stopped: bool,
    },
    /// A reply with reasoning or tool calls, whose framing its server has parsed away.
    Message { message: Map<String, Value> },
    /// Tokens that another model has scored, and for each the ones whose probabilities are wanted in its place.
    Ids { ids: Vec<Token>, listed: Vec<Vec<Token>> },
}

#[derive(Clone, Copy)]
pub struct Delivery {
    pub stream: bool,
    pub final_usage: bool,
    pub running_usage: bool,
    /// How many alternatives to list beside each token's log probability, if those are wanted at all.
    pub logprobs: Option<usize>,
}

/// A JSON object whose errors name the field. Null counts as absent, and unknown fields are ignored.
pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let body =
            std::io::read_to_string(crate::text::decoder(body)).context("the request body is not a JSON object")?;
        serde_json::from_str(&body).map(Self).context("the request body is not a JSON object")
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .with_context(|| format!("`{name}` is not valid"))
    }

    fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null())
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
    pub fn parse(body: &[u8], vocabulary_size: usize, input: fn(&mut Fields) -> Result<Input>) -> Result<Self> {
        Self::of(Fields::parse(body)?, vocabulary_size, input)
    }

    fn of(mut fields: Fields, vocabulary_size: usize, input: fn(&mut Fields) -> Result<Input>) -> Result<Self> {
        ensure!(fields.take::<u64>("n")?.is_none_or(|n| n == 1), "`n` must be 1; send one request for each reply");
        for name in FOREIGN_CONSTRAINTS {
            let is_unset = fields.take::<Value>(name)?.is_none_or(|value| value == "");
            ensure!(is_unset, "`{name}` is not supported; constrain the reply with `response_format` or `tool_choice`");
        }
        let max_tokens = fields.limit("max_completion_tokens")?.or(fields.limit("max_tokens")?);
        ensure!(max_tokens != Some(0), "`max_tokens` must be at least 1");
        let mut options = Fields(fields.take("stream_options")?.unwrap_or_default());
        Ok(Self {
            input: input(&mut fields)?,
            sampling: sampling(&mut fields, vocabulary_size)?,
            stops: stops(fields.take("stop")?)?,
            max_tokens,
            ignore_eos: fields.take("ignore_eos")?.unwrap_or(false),
            use_cache: fields.take("cache_prompt")?.unwrap_or(true),
            delivery: Delivery {
                stream: fields.take("stream")?.unwrap_or(false),
                final_usage: options.take("include_usage")?.unwrap_or(false),
                running_usage: options.take("continuous_usage_stats")?.unwrap_or(false),
                logprobs: logprobs(&mut fields)?,
            },
        })
    }
}

impl ScoreRequest {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let mut fields = Fields::parse(body)?;
        let asked = fields.take("sampling")?.map(|asked| sampling(&mut Fields(asked), 0));
        let asked = asked.transpose().context("`sampling` is not valid")?;
        ensure!(asked.as_ref().is_none_or(|it| it.temperature > 0.0), "`sampling.temperature` must be above 0");
        let top = fields.take("top")?.unwrap_or(0);
        ensure!(top <= MAX_SCORED_TOP, "`top` is {top}; it must be from 0 to {MAX_SCORED_TOP}");
        let prompt_ids: Option<Vec<Token>> = fields.take("prompt_ids")?;
        ensure!(prompt_ids.as_ref().is_none_or(|ids| !ids.is_empty()), "`prompt_ids` must hold a token");
        let replies: Vec<Value> = fields.take("replies")?.unwrap_or_default();
        ensure!(!replies.is_empty(), "`replies` must hold at least one {{\"chunks\": [TEXT, ...], \"stopped\": BOOL}}");
        let reply =
            |(index, reply)| serde_json::from_value(reply).with_context(|| format!("`replies[{index}]` is not valid"));
        Ok(Self {
            replies: replies.into_iter().enumerate().map(reply).collect::<Result<_>>()?,
            input: Input::chat_or_raw(&mut fields)?,
            sampling: asked,
            top,
            prompt_ids,
            ignore_eos: fields.take("ignore_eos")?.unwrap_or(false),
        })
    }
}

/// Chat asks with `logprobs: true` and a count in `top_logprobs`. Text completions put the count in `logprobs`.
fn logprobs(fields: &mut Fields) -> Result<Option<usize>> {
    let top = fields.take::<usize>("top_logprobs")?.unwrap_or(0);
    let (name, count) = match fields.take("logprobs")?.unwrap_or(Value::Bool(false)) {
        Value::Bool(false) if top == 0 => return Ok(None),
        Value::Bool(false) => bail!("`top_logprobs` needs `logprobs` to be true"),
        Value::Bool(true) => ("top_logprobs", top),
        count => ("logprobs", count.as_u64().context("`logprobs` must be true, false or a count")? as usize),
    };
    ensure!(count <= MAX_TOP_LOGPROBS, "`{name}` is {count}; it must be from 0 to {MAX_TOP_LOGPROBS}");
    Ok(Some(count))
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
    use serde_json::json;

    use super::*;

    fn parse(mut body: Value) -> Result<Request> {
        body.as_object_mut().unwrap().entry("messages").or_insert(json!([{"role": "user", "content": "Hi"}]));
        Request::parse(body.to_string().as_bytes(), 100, Input::chat)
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
            ("logprobs", json!("yes")),
            ("logprobs", json!(21)),
            ("top_logprobs", json!(3)),
            ("top_logprobs", json!(-1)),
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
