//! A Messages or Responses request as a chat request, or the reason why that would answer another question.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use bench_translate::{Api, Loss, Origin, Translation};
use serde_json::{Map, Value, json};

use super::{Fields, Input, Request};

pub struct Translated {
    pub request: Request,
    /// What the request asked for, and the reply is valid without.
    pub ignored: Vec<Loss>,
    pub origins: HashMap<String, Origin>,
    /// The fields of the request that a reply repeats.
    pub echo: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Reply,
    Count,
}

const ECHOED: [&str; 9] = [
    "instructions",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "max_output_tokens",
    "temperature",
    "top_p",
    "text",
    "metadata",
];

impl Translated {
    pub fn parse(api: Api, body: &[u8], purpose: Purpose, vocabulary_size: usize) -> Result<Self> {
        let fields = Fields::parse(body)?;
        let is_capped = fields.has("max_tokens") || api == Api::Responses || purpose == Purpose::Count;
        ensure!(is_capped, "`max_tokens` is missing; give the most tokens that the reply may have");
        ensure!(fields.0.get("logprobs").is_none_or(|it| it != true), "`logprobs` needs /v1/chat/completions");
        let echoed = ECHOED.iter().filter(|field| api == Api::Responses && fields.has(field));
        let echo = echoed.map(|&field| (field.to_owned(), fields.0[field].clone())).collect();
        let Translation { mut body, mut lost, origins } = api.to_chat(fields.0)?;
        lost.retain(|loss| purpose == Purpose::Reply || *loss != Loss::Prefill);
        lost.iter().try_for_each(|loss| tolerate(loss, body.contains_key("tools")))?;
        if api == Api::Messages {
            // In this protocol a model reasons only when it is asked to.
            body.entry("reasoning_effort").or_insert(json!("none"));
        }
        let request = Request::of(Fields(body), vocabulary_size, Input::chat)?;
        Ok(Self { request, ignored: lost.into_iter().collect(), origins, echo })
    }
}

/// A reply that calls none of several tools is a valid one, so a hosted tool may stand beside the client's own.
fn tolerate(loss: &Loss, has_functions: bool) -> Result<()> {
    match loss {
        Loss::HostedTool(_) if !has_functions => bail!("{loss} is not supported; give `tools` that the client runs"),
        Loss::Content(_) => bail!("{loss} is not supported; send text, images, and calls of the client's own tools"),
        Loss::Feature("previous_response_id" | "conversation" | "prompt") => {
            bail!("{loss} is not supported, because this server stores nothing; send the whole conversation in `input`")
        }
        Loss::Feature("tool_choice") => bail!("{loss} must be auto, none or required, or name a function"),
        Loss::Feature(_) => bail!("{loss} is not supported; leave it out"),
        Loss::Prefill => bail!("{loss} is not supported; end `messages` with the user's turn"),
        _ => Ok(()),
    }
}

/// An error about the chat request, with the names that the client used.
pub fn in_own_words(api: Api, message: &str) -> String {
    let names: &[(&str, &str)] = match api {
        Api::Messages => &[("`stop`", "`stop_sequences`"), ("`response_format`", "`output_config.format`")],
        Api::Responses => &[
            ("`max_tokens`", "`max_output_tokens`"),
            ("`response_format`", "`text.format`"),
            ("`json_schema.schema`", "`schema`"),
            ("`reasoning_effort`", "`reasoning.effort`"),
        ],
    };
    // The places of Chat's messages are not those of the client's.
    let message = match message.split_once("is not valid: its image") {
        Some((_, cause)) => format!("an image{cause}"),
        None => message.to_owned(),
    };
    names.iter().fold(message, |message, (chats, own)| message.replace(chats, own))
}
