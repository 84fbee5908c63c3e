//! The one scrubber. It first learns which values are secrets, from where they stand, and then hides them in any text.
//!
//! A key may be an ordinary word, since a local server takes any key. Hiding `test` wherever it occurs would spoil the
//! stored command and the replies, so how far a secret is hidden depends on how likely it is to occur by chance.

mod known;
mod learn;
mod looks;

use std::cmp::Reverse;
use std::ops::Range;

use memchr::memmem;

pub use known::{diagnostic, printed, quoted, stored};
use looks::{is_name_char, names_a_secret};

/// What stands in a secret's place.
pub const HIDDEN: &str = "[secret]";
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
        let before = before.trim_end_matches([' ', '\t', '=', ':', ',', '[', '"', '\'', '\\']);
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
    // No quoting parts a run of letters and digits, so a text without the longest run needs no second look.
    let longest = looks::words(value).map(|range| &value[range]).max_by_key(|word| word.len()).unwrap_or(value);
    let bare = value.replace(QUOTING, "");
    if longest == value || memmem::find(text.as_bytes(), longest.as_bytes()).is_none() {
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
            "serve --api-key % --port 1",
            "serve --api_key=%",
            "serve --api-key first-one % --port 1",
            "serve -hft %",
            "sh -c 'exec serve --api-key %'",
            "sh -c 'HF_TOKEN=% serve'",
            "bash -lc \"cd . && export MY_SECRET='%'; serve\"",
            "sh -c 'ssh box \"serve --password %\"'",
            "docker run -e OPENAI_API_KEY_2=% image",
            "serve --header 'Authorization: Bearer %'",
            "serve -H 'X-Api-Key: %'",
            "serve '--header=Cookie: %'",
            "serve --options a=b,accessToken=%",
            "serve --config '{\"hub\": {\"authToken\": \"%\"}}'",
            "serve --from https://me:%@hub.example/m",
            "serve --from 'https://hub.example/m?v=2&sig=%'",
            "serve --config {\"hub\":{\"a\":1,\"api_key\":\"%\"}}",
            "CFG={\"token\":\"%\"} serve",
            "serve --config {\"api_key\": \"%\"}",
            "curl -u me:%",
            "serve '[\"--api-key\",\"%\"]'",
        ];
        for line in lines {
            for key in ["Zq7sEcReT9w1xYz", "swordfish", "pw", "open-sesame"] {
                assert_eq!(stored(&line.replace('%', key)), line.replace('%', "#").replace("first-one", "#"));
            }
        }
    }

    #[test]
    fn a_random_word_is_a_secret_under_any_name() {
        assert_eq!(stored("serve --licence Zq7sEcReT9w1xYz"), "serve --licence #");
        assert_eq!(stored("serve X=hf_abcDEFghiJKLmnoPQRstuVWX"), "serve X=#");
    }

    #[test]
    fn a_long_number_in_hex_is_a_secret_unless_it_is_given_as_a_hash() {
        let hex = "d41d8cd98f00b204e9800998ecf8427e";
        for line in ["serve -k %", "WANDB=% serve", "serve https://a.example/%/v1"] {
            assert_eq!(stored(&line.replace('%', hex)), line.replace('%', "#"));
        }
        for line in ["serve --revision=%", "docker run org/image@sha256:%", "serve snapshots/%/m.gguf"] {
            assert_eq!(stored(&line.replace('%', hex)), line.replace('%', hex));
        }
    }

    #[test]
    fn a_headers_long_value_is_a_secret_unless_its_name_is_harmless() {
        let line = "serve --header=X-Door:open-sesame -H 'X-Pool: blue' -H 'Content-Type: application/json'";
        assert_eq!(stored(line), line.replace("open-sesame", "#"));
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
            "probe /api/version#/version /opt/versions/3",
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
