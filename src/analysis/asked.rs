//! What a request asked for. It is read from the request's own record, because those of one case can differ.

use crate::model::{Request, RequestsSent};

const TEMPERATURES_KEPT: usize = 8;

impl Request {
    pub(super) fn cap(&self) -> Option<u64> {
        self.asked().cap
    }

    /// The server was told to go on to the cap, whatever the model says.
    pub(super) fn forces_length(&self) -> bool {
        self.asked().forces_length
    }

    /// Whether the prompt holds these words, the model's own earlier turns apart.
    pub(super) fn mentions(&self, words: &str) -> bool {
        let asked = self.asked();
        let mut contents = asked.messages.iter().filter(|it| it["role"] != "assistant").map(|it| &it["content"]);
        asked.raw.is_some_and(|raw| raw.contains(words)) || contents.any(|content| content.to_string().contains(words))
    }

    /// The most tokens that a turn can have added to the conversation before it.
    pub(super) fn most_new_tokens(&self) -> u64 {
        /// A cache keeps whole blocks, so up to one block of the old prompt is read again.
        const BLOCK_TOKENS: u64 = 256;
        let messages = self.asked().messages;
        let Some(last) = messages.len().checked_sub(1) else { return u64::MAX };
        let start = messages.iter().rposition(|message| message["role"] == "assistant").unwrap_or(last);
        BLOCK_TOKENS + messages[start..].iter().map(|message| message.to_string().len() as u64 / 2).sum::<u64>()
    }
}

impl RequestsSent {
    pub(super) fn add(&mut self, request: &Request) {
        self.count += 1;
        self.thinking_off += u64::from(request.thinking_off);
        let asked = request.asked();
        self.thinking_on += u64::from(asked.thinks);
        if asked.is_greedy {
            self.greedy += 1;
        } else if let Some(temperature) = asked.temperature {
            if let Err(at) = self.temperatures.binary_search_by(|known| known.total_cmp(&temperature)) {
                self.temperatures.insert(at, temperature);
                self.temperatures.truncate(TEMPERATURES_KEPT);
            }
        } else {
            self.default_sampling += 1;
        }
    }
}
