//! The one scrubber. It first learns which values are secrets, from where they stand, and then hides them in any text.
//!
//! A key may be an ordinary word, since a local server takes any key. Hiding `test` wherever it occurs would spoil the
//! stored command and the replies, so how far a secret is hidden depends on how likely it is to occur by chance.

mod learn;
mod looks;

use std::cmp::Reverse;
use std::ops::Range;

use memchr::memmem;

use looks::{is_name_char, names_a_secret};

/// A shorter secret is hidden only where it stands alone.
const SHORTEST_INSIDE_A_WORD: usize = 8;
/// What a shell or JSON adds to a secret when it quotes it.
const QUOTING: [char; 3] = ['\\', '"', '\''];

#[derive(Clone, Default)]
pub(crate) struct Scrubber {
    secrets: Vec<Secret>,
}

#[derive(Clone, PartialEq)]
struct Secret {
    value: String,
    /// The word that it followed: a flag, a field's name or a user's.
    name: String,
    reach: Reach,
}

/// Where a secret is hidden. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    /// After its own name or another secret's, as in `Bearer test`. This is all that a placeholder gets.
    InPlace,
    /// In logs and error messages, as a whole word.
    Diagnostics,
    Everywhere,
}

impl Scrubber {
    /// For a log or an error. It also hides what looks like a well-known kind of key, which a server may read from a
    /// file of its own.
    pub fn diagnostic(&self, text: &str, mark: &str) -> String {
        let mut ranges = self.find("", text, Reach::Diagnostics);
        ranges.extend(looks::words(text).filter(|range| looks::has_key_prefix(&text[range.clone()])));
        replace(text, ranges, mark)
    }

    /// For an argument, a name or a prompt, whose ordinary words must stay. `name` is the flag or field before it.
    pub fn content(&self, name: &str, text: &str, mark: &str) -> String {
        replace(text, self.find(name, text, Reach::Everywhere), mark)
    }

    /// [`Self::content`] for a text that came in pieces. Each hidden byte becomes a star, so that every piece keeps
    /// its length, from which tokens are estimated.
    pub fn mask<'a>(&self, pieces: impl IntoIterator<Item = &'a mut String>) {
        if self.secrets.is_empty() {
            return;
        }
        let pieces: Vec<&mut String> = pieces.into_iter().collect();
        let mut whole: String = pieces.iter().map(|piece| piece.as_str()).collect();
        let ranges = merged(self.find("", &whole, Reach::Everywhere));
        if ranges.is_empty() {
            return;
        }
        for range in ranges {
            whole.replace_range(range.clone(), &"*".repeat(range.len()));
        }
        let mut rest = whole.as_str();
        for piece in pieces {
            let own;
            (own, rest) = rest.split_at(piece.len());
            own.clone_into(piece);
        }
    }

    /// Takes a value as no more than a placeholder, because it is also shown as the name of something.
    pub fn allow(&mut self, public_name: &str) {
        for secret in self.secrets.iter_mut().filter(|secret| secret.reach == Reach::Diagnostics) {
            if secret.value.eq_ignore_ascii_case(public_name) {
                secret.reach = Reach::InPlace;
            }
        }
    }

    /// Adds what another has learnt, whose judgement of a value stands.
    pub fn extend(&mut self, other: &Self) {
        self.secrets.retain(|ours| other.secrets.iter().all(|theirs| theirs.value != ours.value));
        self.secrets.extend_from_slice(&other.secrets);
    }

    /// The secrets in `text` that stand in a secret's place, or whose reach is at least `reach`.
    fn find(&self, name: &str, text: &str, reach: Reach) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        for secret in &self.secrets {
            for range in occurrences(text, &secret.value) {
                let (before, after) = (&text[..range.start], &text[range.end..]);
                let stands_alone = !before.ends_with(is_name_char) && !after.starts_with(is_name_char);
                let is_hidden = if stands_alone {
                    secret.reach >= reach || secret.is_in_place(if before.is_empty() { name } else { before }, after)
                } else {
                    secret.reach == Reach::Everywhere && secret.value.len() >= SHORTEST_INSIDE_A_WORD
                };
                if is_hidden {
                    ranges.push(range);
                }
            }
        }
        ranges
    }
}

impl Secret {
    fn is_in_place(&self, before: &str, after: &str) -> bool {
        let in_url = after.starts_with('@') && before.ends_with([':', '/']);
        let before = before.trim_end_matches([' ', '\t', '=', ':', '"', '\'', '\\']);
        let name = &before[before.trim_end_matches(is_name_char).len()..];
        in_url || names_a_secret(name) || (!self.name.is_empty() && before.ends_with(&self.name))
    }
}

/// Shows no secret.
impl std::fmt::Debug for Scrubber {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Scrubber of {} secrets", self.secrets.len())
    }
}

/// Where `value` stands in `text`, as it is or with quotes and backslashes inside it.
fn occurrences(text: &str, value: &str) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> = memmem::find_iter(text.as_bytes(), value).map(|at| at..at + value.len()).collect();
    let bare = value.replace(QUOTING, "");
    if value.chars().all(is_name_char) || bare.is_empty() || !text.contains(QUOTING) {
        return ranges;
    }
    let (offsets, unquoted): (Vec<usize>, Vec<u8>) =
        text.bytes().enumerate().filter(|&(_, byte)| !QUOTING.contains(&char::from(byte))).unzip();
    ranges.extend(memmem::find_iter(&unquoted, &bare).map(|at| offsets[at]..offsets[at + bare.len() - 1] + 1));
    ranges
}

/// In order, with those that overlap made one.
fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| (range.start, Reverse(range.end)));
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    ranges
}

fn replace(text: &str, ranges: Vec<Range<usize>>, mark: &str) -> String {
    let (mut result, mut copied) = (String::with_capacity(text.len()), 0);
    for range in merged(ranges) {
        result.extend([&text[copied..range.start], mark]);
        copied = range.end;
    }
    result + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A command line as it would be stored.
    fn stored(line: &str) -> String {
        let mut scrubber = Scrubber::default();
        scrubber.learn_arguments(&shlex::split(line).unwrap());
        scrubber.content("", line, "#")
    }

    #[test]
    fn a_secret_is_found_by_its_place_whatever_it_looks_like() {
        let lines = [
            "serve --api-key K --port 1",
            "serve --api_key=K",
            "serve --api-key first-one K --port 1",
            "serve -hft K",
            "sh -c 'exec serve --api-key K'",
            "sh -c 'HF_TOKEN=K serve'",
            "bash -lc \"cd . && export MY_SECRET='K'; serve\"",
            "sh -c 'ssh box \"serve --password K\"'",
            "docker run -e OPENAI_API_KEY_2=K image",
            "serve --header 'Authorization: Bearer K'",
            "serve -H 'X-Api-Key: K'",
            "serve '--header=Cookie: K'",
            "serve --options a=b,accessToken=K",
            "serve --config '{\"hub\": {\"authToken\": \"K\"}}'",
            "serve --from https://me:K@hub.example/m",
            "serve --from 'https://hub.example/m?v=2&sig=K'",
            "curl -u me:K",
        ];
        for line in lines {
            for key in ["Zq7sEcReT9w1xYz", "swordfish", "pw", "open-sesame"] {
                let expected = line.replace("first-one", "#").replace(":K", ":#").replace("=K", "=#");
                let expected = expected.replace(" K", " #").replace("'K'", "'#'").replace("\"K\"", "\"#\"");
                assert_eq!(stored(&expected.replacen("# #", "first-one #", 1).replace('#', key)), expected);
            }
        }
    }

    #[test]
    fn a_random_word_is_a_secret_under_any_name() {
        assert_eq!(stored("serve --licence Zq7sEcReT9w1xYz"), "serve --licence #");
        assert_eq!(stored("serve X=hf_abcDEFghiJKLmnoPQRstuVWX"), "serve X=#");
    }

    #[test]
    fn quoting_does_not_shelter_a_secret() {
        assert_eq!(stored(r#"serve --password pa\$\"ss1"#), "serve --password #");
        assert_eq!(stored(r#"sh -c "PASSWORD='two words' serve""#), r#"sh -c "PASSWORD='#' serve""#);
    }

    #[test]
    fn ordinary_arguments_stay() {
        for line in [
            "serve --max-tokens 4096 --tokenizer org/tok --eos-token end --api-key-file keys.txt --no-auth model",
            "serve Qwen/Qwen2.5-7B-Instruct --architecture Qwen3MoeForCausalLM --auth none -c 4096",
            "serve --revision 3c585b3a9f0e4d7b8c1a2e5f6d7c8b9a0e1f2d3c /tmp/aB3dE5gH7jK9mN1p/m.gguf",
            "sh -c 'serve --api-key $MY_KEY --port {port}' npx tool@1.2",
        ] {
            assert_eq!(stored(line), line);
        }
    }

    #[test]
    fn a_key_that_could_be_a_word_is_hidden_only_where_it_is_one() {
        let mut scrubber = Scrubber::default();
        scrubber.learn("key", "test");
        scrubber.learn("key", "swordfish");
        let text = "the latest test of a swordfish: Bearer test, key=swordfish";
        assert_eq!(scrubber.content("", text, "#"), "the latest test of a swordfish: Bearer #, key=#");
        assert_eq!(scrubber.diagnostic(text, "#"), "the latest test of a #: Bearer #, key=#");
    }

    #[test]
    fn a_secret_that_is_streamed_in_pieces_is_masked_and_each_piece_keeps_its_length() {
        let mut scrubber = Scrubber::default();
        scrubber.learn("key", "sk-é12345678");
        let mut pieces = ["it is s", "k-é", "", "12345678!"].map(str::to_owned);
        scrubber.mask(&mut pieces);
        assert_eq!(pieces, ["it is *", "****", "", "********!"]);
    }
}
