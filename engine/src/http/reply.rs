//! The scheduler's events as a chat completion or a text completion, whole or streamed.

use std::convert::Infallible;
use std::time::SystemTime;

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::Stream;
use serde_json::{Map, Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::error::ApiError;
use super::message::Told;
use crate::llama::Rendered;
use crate::logprobs::{self, TokenLogprobs};
use crate::request::Delivery;
use crate::scheduler::{Event, Finish, Tally};

pub struct Reply {
    events: UnboundedReceiver<Event>,
    /// Whether the shape is that of a chat completion, and not of a text completion.
    is_chat: bool,
    /// `None` when the whole reply is content.
    parser: Option<Rendered>,
    delivery: Delivery,
    /// The fields that every chunk repeats.
    envelope: Value,
    text: String,
    told: Told,
    opened: bool,
    /// They wait here for the next chunk, since a step may have no text to send.
    logprobs: Vec<TokenLogprobs>,
    /// How many characters the tokens of earlier chunks had.
    text_offset: usize,
}

pub fn event_stream(frames: impl Stream<Item = Result<String, Infallible>> + Send + 'static) -> Response {
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    (headers, Body::from_stream(frames)).into_response()
}

impl Reply {
    /// `rendered` is `None` for a raw prompt.
    pub fn new(events: UnboundedReceiver<Event>, rendered: Option<Rendered>, delivery: Delivery, model: &str) -> Self {
        let is_chat = rendered.is_some();
        let (id, object) = match (is_chat, delivery.stream) {
            (true, true) => ("chatcmpl", "chat.completion.chunk"),
            (true, false) => ("chatcmpl", "chat.completion"),
            (false, _) => ("cmpl", "text_completion"),
        };
        let envelope = json!({
            "id": format!("{id}-{:032x}", rand::random::<u128>()),
            "object": object,
            "created": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            "model": model,
        });
        Self {
            events,
            is_chat,
            parser: rendered.filter(|rendered| rendered.needs_parsing),
            delivery,
            envelope,
            text: String::new(),
            told: Told::default(),
            opened: false,
            logprobs: Vec::new(),
            text_offset: 0,
        }
    }

    pub async fn respond(self) -> Result<Response, ApiError> {
        if self.delivery.stream { Ok(self.streamed()) } else { self.whole().await }
    }

    pub fn delivery(&self) -> Delivery {
        self.delivery
    }

    pub async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or_else(|| Event::Failed("the engine has stopped".into()))
    }

    async fn whole(mut self) -> Result<Response, ApiError> {
        loop {
            match self.next().await {
                Event::Logprobs(tokens) => self.logprobs.extend(tokens),
                Event::Scored(_) => {}
                Event::Text(text, _) if self.parser.is_some() => self.text += &text,
                Event::Text(text, _) => _ = self.told.append(&text),
                Event::Failed(message) => return Err(ApiError::internal(message)),
                Event::Finished(finish, tally) => {
                    self.last_delta(finish);
                    let choice = self.choice("message", self.told.whole(), Some(self.reason(finish)));
                    let mut body = self.wrap([choice], Some(&tally));
                    body["timings"] = tally.timings();
                    return Ok(Json(body).into_response());
                }
            }
        }
    }

    fn streamed(self) -> Response {
        let frames = futures_util::stream::unfold(Some(self), |reply| async {
            let mut reply = reply?;
            loop {
                let (chunks, is_last) = match reply.next().await {
                    Event::Logprobs(tokens) => {
                        reply.logprobs.extend(tokens);
                        continue;
                    }
                    Event::Scored(_) => continue,
                    Event::Text(text, tally) => (Vec::from_iter(reply.text_chunk(&text, &tally)), false),
                    Event::Finished(finish, tally) => (reply.last_chunks(finish, &tally), true),
                    Event::Failed(message) => (vec![ApiError::internal(message).body], true),
                };
                let mut frame: String = chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).collect();
                frame += if is_last { "data: [DONE]\n\n" } else { "" };
                if !frame.is_empty() {
                    return Some((Ok::<_, Infallible>(frame), (!is_last).then_some(reply)));
                }
            }
        });
        event_stream(frames)
    }

    /// What the text of one step adds to the message.
    pub fn delta(&mut self, text: &str) -> Map<String, Value> {
        let Some(parser) = &self.parser else { return self.told.append(text) };
        self.text += text;
        parser.parse(&self.text, true).map(|message| self.told.advance(message)).unwrap_or_default()
    }

    fn text_chunk(&mut self, text: &str, tally: &Tally) -> Option<Value> {
        let delta = self.delta(text);
        (!delta.is_empty()).then(|| self.chunk(delta, None, tally))
    }

    fn last_chunks(&mut self, finish: Finish, tally: &Tally) -> Vec<Value> {
        let mut chunks = Vec::new();
        let delta = self.last_delta(finish);
        if !delta.is_empty() {
            chunks.push(self.chunk(delta, None, &tally.up_to_last_text(Some(finish))));
        }
        let mut last = self.chunk(Map::new(), Some(self.reason(finish)), tally);
        if self.delivery.final_usage {
            chunks.push(std::mem::replace(&mut last, self.wrap([], Some(tally))));
        }
        last["timings"] = tally.timings();
        chunks.push(last);
        chunks
    }

    /// What the parser held back. A reply that does not fit the template's format is given as plain content.
    pub fn last_delta(&mut self, finish: Finish) -> Map<String, Value> {
        let Some(parser) = &self.parser else { return Map::new() };
        if self.text.is_empty() {
            return Map::new();
        }
        let parsed = parser.parse(&self.text, false).or_else(|_| parser.parse(&self.text, true));
        let mut message = parsed.unwrap_or_default();
        for call in message.tool_calls.iter_mut().filter(|call| call.function.arguments.is_empty()) {
            call.function.arguments = if finish == Finish::Length { "" } else { "{}" }.into();
        }
        let delta = self.told.advance(message);
        if self.told.is_empty() && finish != Finish::Length { self.told.append(&self.text) } else { delta }
    }

    fn reason(&self, finish: Finish) -> &'static str {
        match finish {
            Finish::Length => "length",
            _ if self.told.has_calls() => "tool_calls",
            _ => "stop",
        }
    }

    fn chunk(&mut self, mut delta: Map<String, Value>, reason: Option<&str>, tally: &Tally) -> Value {
        if !std::mem::replace(&mut self.opened, true) {
            delta.insert("role".into(), "assistant".into());
        }
        let choice = self.choice("delta", delta.into(), reason);
        self.wrap([choice], self.delivery.running_usage.then_some(tally))
    }

    /// A chat completion holds `message` under `key`. A text completion holds only its content.
    fn choice(&mut self, key: &str, message: Value, reason: Option<&str>) -> Value {
        let mut choice = if self.is_chat {
            json!({"index": 0, key: message, "finish_reason": reason})
        } else {
            let text = message["content"].as_str().unwrap_or_default();
            json!({"index": 0, "text": text, "logprobs": null, "finish_reason": reason})
        };
        if self.delivery.logprobs.is_some() {
            let tokens = std::mem::take(&mut self.logprobs);
            choice["logprobs"] = if self.is_chat {
                logprobs::chat_shape(&tokens)
            } else {
                logprobs::text_shape(&tokens, &mut self.text_offset)
            };
        }
        choice
    }

    fn wrap(&self, choices: impl IntoIterator<Item = Value>, usage: Option<&Tally>) -> Value {
        let mut body = self.envelope.clone();
        body["choices"] = choices.into_iter().collect();
        if let Some(tally) = usage {
            body["usage"] = tally.usage();
        }
        body
    }
}
