//! What each turn's prompt has in common with the one that it continues: as the client sends it, and as the server's
//! chat template writes it. A miss of the cache is blamed by these.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::analysis::Difference;
use crate::model::{Overlap, Prompt, ReasoningMarkers, Reuse, Turn, is_system, spoken};
use crate::plan::Redactor;
use crate::workload::Case;

/// An earlier prompt that has no more than this after the shared part has lost only its closing line.
const LEAST_TAIL_BYTES: usize = 128;
/// The mean length of the chunks in which moved text is found.
const CHUNK_BYTES: usize = 32;
/// A secret is recognised only whole, so this much is scrubbed on each side before an excerpt is cut from it.
const SCRUBBED_BYTES: usize = 8192;

/// The prompts that later turns of one unit will continue, by conversation and number.
#[derive(Default)]
pub struct Trail {
    awaited: HashMap<(String, u32), usize>,
    prompts: HashMap<(String, u32), Written>,
}

/// A prompt as one text.
#[derive(Default)]
struct Written {
    text: String,
    tools: String,
    messages: Vec<Message>,
    rendered: Option<String>,
}

struct Message {
    start: usize,
    role: &'static str,
    reasoning_bytes: usize,
}

impl Trail {
    pub fn of(unit: &[Case]) -> Self {
        let turns = unit.iter().filter_map(|case| case.info.turn.as_ref());
        let awaited = turns.filter_map(|turn| Some((turn.conversation.clone(), turn.follows?))).counts();
        Self { awaited, prompts: HashMap::new() }
    }

    pub fn add(&mut self, turn: &Turn, prompt: &Prompt, rendered: Option<String>, redactor: &Redactor) -> Reuse {
        let (written, key) = (Written::of(prompt, rendered), |number| (turn.conversation.clone(), number));
        let earlier = turn.follows.and_then(|number| self.prompts.get(&key(number)));
        let reuse = written.after(earlier.unwrap_or(&Written::default()), redactor);
        if let Some(earlier) = turn.follows.map(key)
            && let Some(awaited) = self.awaited.get_mut(&earlier)
        {
            *awaited -= 1;
            if *awaited == 0 {
                self.prompts.remove(&earlier);
            }
        }
        if self.awaited.contains_key(&key(turn.number)) {
            self.prompts.insert(key(turn.number), written);
        }
        reuse
    }
}

impl Written {
    /// Templates put the tools before the system prompt, or after it. Here they come after it, and a change in them
    /// counts as one at the very start. So the shared part is never longer than the server's own.
    fn of(prompt: &Prompt, rendered: Option<String>) -> Self {
        let tools = if prompt.tools.is_empty() { String::new() } else { json!(prompt.tools).to_string() };
        let mut written = Self { tools, rendered, ..Self::default() };
        let first_spoken = prompt.messages.iter().position(|message| !is_system(message));
        for (at, message) in prompt.messages.iter().enumerate() {
            if Some(at) == first_spoken {
                written.text += &written.tools;
            }
            written.push(message);
        }
        written
    }

    fn push(&mut self, message: &Value) {
        let role = ["user", "assistant", "tool"].into_iter().find(|role| message["role"] == *role).unwrap_or("system");
        let (apart, said) = (message["reasoning_content"].as_str().or(message["reasoning"].as_str()), spoken(message));
        let inline = if role == "assistant" { ReasoningMarkers::THINK.split(&said) } else { None };
        let reasoning_bytes = apart.or(inline.map(|(reasoning, _)| reasoning)).map_or(0, str::len);
        self.messages.push(Message { start: self.text.len(), role, reasoning_bytes });
        self.text += &format!("[{role}]\n{}{said}\n", apart.unwrap_or_default());
    }

    fn after(&self, earlier: &Self, redactor: &Redactor) -> Reuse {
        let mut sent = overlap(&earlier.text, &self.text, redactor);
        let shared = sent.shared_bytes as usize;
        let place = if !earlier.text.is_empty() && earlier.tools != self.tools {
            (sent.shared_bytes, sent.repeated_bytes) = (0, sent.shared_bytes + sent.repeated_bytes);
            Some("the tools".to_owned())
        } else if shared < earlier.text.len() {
            Some(match self.messages.iter().rposition(|message| message.start <= shared) {
                Some(at) if self.messages[..=at].iter().any(|message| message.role != "system") => {
                    format!("message {} ({})", at + 1, self.messages[at].role)
                }
                _ => "the system prompt".to_owned(),
            })
        } else {
            None
        };
        let rendered = earlier.rendered.as_ref().zip(self.rendered.as_ref());
        let mut reuse = Reuse { sent, place, ..Reuse::default() };
        reuse.rendered = rendered.map(|(earlier, own)| overlap(earlier, own, redactor));

        let user_speaks_again = self.messages.iter().any(|message| message.role == "user" && message.start >= shared);
        if user_speaks_again && let Some(at) = earlier.messages.iter().rposition(|message| message.role == "user") {
            let reasoning_bytes: usize = earlier.messages[at..].iter().map(|message| message.reasoning_bytes).sum();
            if reasoning_bytes + earlier.tools.len() > 0 {
                reuse.rewritable_bytes = (earlier.text.len() - earlier.messages[at].start + earlier.tools.len()) as u64;
                reuse.reasoning_bytes = reasoning_bytes as u64;
            }
        }
        reuse
    }
}

fn overlap(earlier: &str, own: &str, redactor: &Redactor) -> Overlap {
    let shared = match own.starts_with(earlier) {
        true => earlier.len(),
        false => own.floor_char_boundary(earlier.bytes().zip(own.bytes()).take_while(|(a, b)| a == b).count()),
    };
    let mut overlap = Overlap {
        bytes: own.len() as u64,
        earlier_bytes: earlier.len() as u64,
        shared_bytes: shared as u64,
        ..Overlap::default()
    };
    if earlier.len() - shared > LEAST_TAIL_BYTES {
        let mut unmatched = chunks(&earlier[shared..]).counts();
        let mut is_in_a_match = false;
        for chunk in chunks(&own[shared..]) {
            // A short chunk alone may be the same by chance.
            let left =
                unmatched.get_mut(chunk).filter(|left| **left > 0 && (is_in_a_match || chunk.len() >= CHUNK_BYTES));
            is_in_a_match = left.is_some();
            if let Some(left) = left {
                *left -= 1;
                overlap.repeated_bytes += chunk.len() as u64;
            }
        }
        let [before, after] = [earlier, own].map(|text| {
            let ends = [shared.saturating_sub(SCRUBBED_BYTES), shared + SCRUBBED_BYTES];
            redactor.prompt(&text[text.floor_char_boundary(ends[0])..text.floor_char_boundary(ends[1])])
        });
        overlap.excerpts = Difference::between(&before, &after).map(|difference| difference.excerpts);
    }
    overlap
}

/// Content-defined chunks. The last eight bytes decide a cut, so text that has moved is cut as before.
fn chunks(text: &str) -> impl Iterator<Item = &[u8]> {
    const LONGEST: usize = 256;
    let (mut window, mut length) = (0u64, 0);
    text.as_bytes().split_inclusive(move |&byte| {
        (window, length) = (window << 8 | u64::from(byte), length + 1);
        let is_cut = length >= LONGEST || window.wrapping_mul(0x9e37_79b9_7f4a_7c15) < u64::MAX / CHUNK_BYTES as u64;
        if is_cut {
            length = 0;
        }
        is_cut
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Padding;

    #[test]
    fn text_that_moved_is_repeated_and_other_text_is_not() {
        let [text, other] = [1, 2].map(|seed| Padding { seed, bytes: 8000 }.text().replace('\n', " "));
        let measure = |own: &str| overlap(&format!("At 10:41é {text}"), own, &Redactor::default());
        let moved = measure(&format!("At 10:41è, or so. {text} More."));
        assert!(moved.shared_bytes == 8 && (7700..=8000).contains(&moved.repeated_bytes), "{moved:?}");
        assert!(moved.excerpts.unwrap()[1].starts_with("At 10:41è, or so."));
        assert!(measure(&format!("At 10:42 {other}")).repeated_bytes < 400);
        let appended = measure(&format!("At 10:41é {text} More."));
        assert_eq!((appended.shared_bytes, appended.repeated_bytes), (appended.earlier_bytes, 0));
    }
}
