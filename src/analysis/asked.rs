//! What a request asked for. It is read from the request's own record, because those of one case can differ.

use serde_json::Value;

use crate::model::{Request, RequestsSent};

const TEMPERATURES_KEPT: usize = 8;

impl Request {
    pub(super) fn cap(&self) -> Option<u64> {
        self.body["max_tokens"].as_u64().max(self.body["max_completion_tokens"].as_u64())
    }

    /// The server was told to go on to the cap, whatever the model says.
    pub(super) fn forces_length(&self) -> bool {
        self.body["ignore_eos"] == true
    }

    /// Whether the prompt holds these words, the model's own earlier turns apart.
    pub(super) fn mentions(&self, words: &str) -> bool {
        let contents = self.messages().iter().filter(|it| it["role"] != "assistant").map(|it| &it["content"]);
        contents.chain([&self.body["prompt"]]).any(|content| content.to_string().contains(words))
    }

    /// The most tokens that a turn can have added to the conversation before it.
    pub(super) fn most_new_tokens(&self) -> u64 {
        /// A cache keeps whole blocks, so up to one block of the old prompt is read again.
        const BLOCK_TOKENS: u64 = 256;
        let messages = self.messages();
        let Some(last) = messages.len().checked_sub(1) else { return u64::MAX };
        let start = messages.iter().rposition(|message| message["role"] == "assistant").unwrap_or(last);
        BLOCK_TOKENS + messages[start..].iter().map(|message| message.to_string().len() as u64 / 2).sum::<u64>()
    }

    fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().map_or(&[], Vec::as_slice)
    }
}

impl RequestsSent {
    pub(super) fn add(&mut self, request: &Request) {
        self.count += 1;
        self.thinking_off += u64::from(request.thinking_off);
        let temperature = request.body["temperature"].as_f64();
        if temperature.is_some_and(|temperature| temperature <= 0.0) || request.body["top_k"] == 1 {
            self.greedy += 1;
        } else if let Some(temperature) = temperature {
            if let Err(at) = self.temperatures.binary_search_by(|known| known.total_cmp(&temperature)) {
                self.temperatures.insert(at, temperature);
                self.temperatures.truncate(TEMPERATURES_KEPT);
            }
        } else {
            self.default_sampling += 1;
        }
    }
}
