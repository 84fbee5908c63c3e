//! How many tokens a stream can have held, whatever the tokenizer. A server's count is held against these bounds.

use crate::model::Read;

/// Tokens that an honest server counts and does not send: a stop string, or an empty `<think>` block.
pub(super) const UNSENT_TOKENS: u64 = 4;

/// The same with the tags around reasoning, if there was any.
pub(super) fn unsent_tokens(reasoned: bool) -> u64 {
    const REASONING_TAG_TOKENS: u64 = 8;
    UNSENT_TOKENS + if reasoned { REASONING_TAG_TOKENS } else { 0 }
}

/// Whether `count` passes `bound` by more than `slack`, and by more than a twentieth.
pub(super) fn exceeds(count: u64, bound: u64, slack: u64) -> bool {
    count.saturating_sub(bound) > slack.max(bound / 20)
}

/// What some chunks of text show of the tokens in them.
#[derive(Debug, Default)]
pub(super) struct TokenBounds {
    chunks: u64,
    bytes: u64,
    non_ascii_bytes: u64,
    /// Runs of lower-case letters that follow a space.
    words: u64,
    /// How many fewer tokens than bytes those take, at the least.
    spared_by_words: u64,
    /// A token ends where its word does, so each of these shows a chunk of several tokens.
    word_ends_inside_chunks: u64,
    place: Place,
}

#[derive(Debug, Clone, Copy, Default)]
enum Place {
    #[default]
    Elsewhere,
    AfterSpace,
    InWord {
        odd_letters: bool,
    },
}

impl TokenBounds {
    /// `fields` picks the texts of a read that count.
    pub fn of<const N: usize>(reads: &[Read], fields: impl Fn(&Read) -> [&str; N]) -> Self {
        let mut bounds = Self::default();
        for read in reads {
            let texts = fields(read);
            if texts.iter().any(|text| !text.is_empty()) {
                let events = u64::from(read.events.max(1));
                let word_ends: u64 = texts.iter().map(|text| bounds.add(text)).sum();
                bounds.chunks += events;
                bounds.word_ends_inside_chunks += word_ends.saturating_sub(events - 1);
            }
        }
        bounds
    }

    /// Gives the number of words that end before the text does.
    fn add(&mut self, text: &str) -> u64 {
        let (mut word_ends, mut after_letter) = (0, false);
        self.bytes += text.len() as u64;
        for byte in text.bytes() {
            let letter = byte.is_ascii_alphabetic();
            // Some vocabularies hold `don't` as one token.
            word_ends += u64::from(after_letter && !letter && byte.is_ascii() && byte != b'\'');
            after_letter = letter;
            self.non_ascii_bytes += u64::from(!byte.is_ascii());
            self.place = match (self.place, byte) {
                (_, b' ') => Place::AfterSpace,
                (Place::AfterSpace, b'a'..=b'z') => {
                    self.words += 1;
                    self.spared_by_words += 1;
                    Place::InWord { odd_letters: true }
                }
                (Place::InWord { odd_letters }, b'a'..=b'z') => {
                    self.spared_by_words += u64::from(odd_letters);
                    Place::InWord { odd_letters: !odd_letters }
                }
                _ => Place::Elsewhere,
            };
        }
        word_ends
    }

    /// A token may hold two words, and a gateway may cut one into two chunks, but not both.
    pub fn fewest(&self) -> u64 {
        self.words.min(self.chunks)
    }

    /// Digits, signs and other scripts can take a token a byte, but a word takes at most one for every two letters.
    pub fn most(&self) -> u64 {
        if self.shows_a_token_a_chunk() {
            // The tokens of one character share a chunk.
            self.chunks + self.non_ascii_bytes
        } else {
            (self.bytes - self.spared_by_words).max(self.chunks)
        }
    }

    /// A server that sends several tokens at once soon sends one chunk that runs past the end of a word.
    fn shows_a_token_a_chunk(&self) -> bool {
        const FEWEST_WORDS: u64 = 8;
        /// A parser now and then holds back what may be the start of a tag.
        const WORDS_FOR_EACH_EXCEPTION: u64 = 50;
        self.words >= FEWEST_WORDS && self.word_ends_inside_chunks <= self.words / WORDS_FOR_EACH_EXCEPTION
    }
}
