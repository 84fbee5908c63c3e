//! A reply as a row of blocks, which is how Messages and Responses both tell it. They differ in their [`Shape`].

use std::convert::Infallible;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::reply::{Reply, event_stream};
use crate::scheduler::{Event, Finish, Tally};

#[derive(Clone, PartialEq)]
pub enum Kind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

pub struct Block {
    pub kind: Kind,
    /// Of a call, its arguments.
    pub text: String,
}

pub struct Ending {
    pub finish: Finish,
    pub tally: Tally,
    pub reasoning_tokens: usize,
}

/// The events and the whole reply of one protocol. `index` is a block's place in the reply.
pub trait Shape: Send + 'static {
    fn begin(&self, tally: &Tally) -> Vec<Value>;
    fn open(&self, index: usize, kind: &Kind) -> Vec<Value>;
    fn grow(&self, index: usize, kind: &Kind, more: &str) -> Option<Value>;
    /// `is_cut`: the reply's cap ended the block.
    fn close(&self, index: usize, block: &Block, is_cut: bool) -> Vec<Value>;
    fn whole(&self, blocks: &[Block], ending: &Ending) -> Value;
    /// The last events of a stream. The first of them gets the timings.
    fn end(&self, whole: Value) -> Vec<Value>;
    fn fail(&self, message: &str) -> Value;
    /// An event as it is sent, given how many went before it.
    fn number(&self, event: Value, _count: usize) -> Value {
        event
    }
}

pub struct Blocks<S> {
    reply: Reply,
    shape: S,
    blocks: Vec<Block>,
    /// The place of each call's block.
    calls: Vec<usize>,
    reasoning_tokens: usize,
    events_sent: usize,
}

impl<S: Shape> Blocks<S> {
    pub fn new(reply: Reply, shape: S) -> Self {
        Self { reply, shape, blocks: Vec::new(), calls: Vec::new(), reasoning_tokens: 0, events_sent: 0 }
    }

    pub async fn respond(mut self) -> Result<Response, ApiError> {
        if self.reply.delivery().stream {
            let frames = futures_util::stream::unfold(Some(self), |blocks| async {
                let mut blocks = blocks?;
                let (frame, is_last) = blocks.next_frame().await;
                Some((Ok::<_, Infallible>(frame), (!is_last).then_some(blocks)))
            });
            return Ok(event_stream(frames));
        }
        loop {
            if let (_, Some(ending)) = self.step().await.map_err(ApiError::internal)? {
                let mut whole = self.shape.whole(&self.blocks, &ending);
                whole["timings"] = ending.tally.timings();
                return Ok(Json(whole).into_response());
            }
        }
    }

    /// The events of the next step that has any, and whether they are the last.
    async fn next_frame(&mut self) -> (String, bool) {
        let (events, is_last) = loop {
            match self.step().await {
                Ok((events, None)) if events.is_empty() => {}
                Ok((events, None)) => break (events, false),
                Ok((events, Some(ending))) => {
                    let mut last = self.shape.end(self.shape.whole(&self.blocks, &ending));
                    last[0]["timings"] = ending.tally.timings();
                    break ([events, last].concat(), true);
                }
                Err(message) => break (vec![self.shape.fail(&message)], true),
            }
        };
        let mut frame = String::new();
        for event in events {
            let event = self.shape.number(event, self.events_sent);
            frame += &format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default());
            self.events_sent += 1;
        }
        (frame, is_last)
    }

    async fn step(&mut self) -> Result<(Vec<Value>, Option<Ending>), String> {
        let (delta, tally, finish) = match self.reply.next().await {
            Event::Text(text, tally) => (self.reply.delta(&text), tally, None),
            Event::Finished(finish, tally) => (self.reply.last_delta(finish), tally, Some(finish)),
            Event::Failed(message) => return Err(message),
            Event::Logprobs(_) | Event::Scored(_) => return Ok((Vec::new(), None)),
        };
        let mut events = if self.events_sent == 0 { self.shape.begin(&tally) } else { Vec::new() };
        let so_far = tally.up_to_last_text(finish).generated;
        let mut added = self.add(&delta, so_far);
        if self.reply.delivery().running_usage {
            added.iter_mut().for_each(|event| event["timings"] = json!({"predicted_n": so_far}));
        }
        events.extend(added);
        let Some(finish) = finish else { return Ok((events, None)) };
        events.extend(self.close_last(finish == Finish::Length));
        Ok((events, Some(Ending { finish, tally, reasoning_tokens: self.reasoning_tokens })))
    }

    /// Takes in a chat delta, with the reply's tokens so far.
    fn add(&mut self, delta: &Map<String, Value>, tokens: usize) -> Vec<Value> {
        let text = |field: &str| delta.get(field).and_then(Value::as_str).unwrap_or_default();
        let calls = delta.get("tool_calls").and_then(Value::as_array).into_iter().flatten();
        let (opening, growing): (Vec<_>, Vec<_>) = calls.partition(|call| call["id"].is_string());
        let field = |call: &Value, name: &str| call["function"][name].as_str().unwrap_or_default().to_owned();
        let mut events = Vec::new();
        // A call that is under way ends before anything new begins.
        for call in growing {
            if let Some(&index) = call["index"].as_u64().and_then(|nth| self.calls.get(nth as usize)) {
                events.extend(self.grow(index, &field(call, "arguments")));
            }
        }
        if !text("reasoning_content").is_empty() {
            self.reasoning_tokens = tokens;
        }
        events.extend(self.write(Kind::Reasoning, text("reasoning_content")));
        events.extend(self.write(Kind::Text, text("content")));
        for call in opening {
            let kind = Kind::Call { id: call["id"].as_str().unwrap_or_default().into(), name: field(call, "name") };
            events.extend(self.open(kind));
            self.calls.push(self.blocks.len() - 1);
            events.extend(self.grow(self.blocks.len() - 1, &field(call, "arguments")));
        }
        events
    }

    fn write(&mut self, kind: Kind, more: &str) -> Vec<Value> {
        if more.is_empty() {
            return Vec::new();
        }
        let is_open = self.blocks.last().is_some_and(|last| last.kind == kind);
        let mut events = if is_open { Vec::new() } else { self.open(kind) };
        events.extend(self.grow(self.blocks.len() - 1, more));
        events
    }

    fn open(&mut self, kind: Kind) -> Vec<Value> {
        let events = [self.close_last(false), self.shape.open(self.blocks.len(), &kind)].concat();
        self.blocks.push(Block { kind, text: String::new() });
        events
    }

    fn grow(&mut self, index: usize, more: &str) -> Option<Value> {
        self.blocks[index].text += more;
        self.shape.grow(index, &self.blocks[index].kind, more)
    }

    fn close_last(&self, is_cut: bool) -> Vec<Value> {
        self.blocks.last().map(|last| self.shape.close(self.blocks.len() - 1, last, is_cut)).unwrap_or_default()
    }
}
