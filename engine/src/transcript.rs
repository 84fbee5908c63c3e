//! Turns token bytes into text that is safe to send: whole characters, and nothing of a stop string.

pub struct Transcript {
    stops: Vec<String>,
    /// The start of a character whose other bytes are yet to come.
    partial: Vec<u8>,
    unsent: String,
}

impl Transcript {
    pub fn new(stops: Vec<String>) -> Self {
        Self { stops, partial: vec![], unsent: "".into() }
    }

    /// Adds a token's bytes. If they complete a stop string, it drops that and returns its place in the list.
    pub fn push(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut pending = std::mem::take(&mut self.partial);
        pending.extend(bytes);
        let mut chunks = pending.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            self.unsent.push_str(chunk.valid());
            let unfinished = str::from_utf8(chunk.invalid()).is_err_and(|error| error.error_len().is_none());
            if unfinished && chunks.peek().is_none() {
                self.partial = chunk.invalid().to_vec();
            } else if !chunk.invalid().is_empty() {
                self.unsent.push(char::REPLACEMENT_CHARACTER);
            }
        }
        let stops = self.stops.iter().enumerate().filter(|(_, stop)| !stop.is_empty());
        let (at, place) = stops.filter_map(|(place, stop)| Some((self.unsent.find(stop)?, place))).min()?;
        self.unsent.truncate(at);
        Some(place)
    }

    /// The text so far, but for an ending that may yet grow into a stop string.
    pub fn take(&mut self) -> String {
        let may_grow = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.unsent[at..]));
        let held = self.unsent.char_indices().map(|(at, _)| at).find(may_grow).unwrap_or(self.unsent.len());
        self.unsent.drain(..held).collect()
    }

    /// All that is left at the end of a reply. Half a character is dropped.
    pub fn take_rest(&mut self) -> String {
        std::mem::take(&mut self.unsent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(stops: &[&str], pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
        let mut transcript = Transcript::new(stops.iter().map(|stop| stop.to_string()).collect());
        let mut text = String::new();
        for piece in pieces {
            if transcript.push(piece.as_ref()).is_some() {
                break;
            }
            text += &transcript.take();
        }
        text + &transcript.take_rest()
    }

    #[test]
    fn the_text_does_not_depend_on_where_tokens_split_it() {
        let reply = "naïve 日本 EN ENÐ ENÐE and more";
        for size in 1..reply.len() {
            assert_eq!(sent(&["ENÐE", ""], reply.as_bytes().chunks(size)), "naïve 日本 EN ENÐ ");
            assert_eq!(sent(&["more!"], reply.as_bytes().chunks(size)), reply);
        }
    }

    #[test]
    fn a_stray_byte_is_replaced_and_half_a_last_character_dropped() {
        assert_eq!(sent(&[], [&b"a\xff"[..], b"\xe6b", b"\xe6\x97"]), "a\u{fffd}\u{fffd}b");
    }
}
