//! What the names and the values of secrets look like.

use std::ops::Range;

/// A name that ends in one of these words is a secret's.
const LAST_WORDS: [&str; 17] = [
    "key",
    "keys",
    "token",
    "pass",
    "pwd",
    "pat",
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "creds",
    "jwt",
    "sig",
    "signature",
    "secrets",
];
/// So is one that holds one of these, even with no separator, as in `xapikey`.
const PARTS: [&str; 9] =
    ["apikey", "accesskey", "apitoken", "accesstoken", "authtoken", "secret", "password", "passwd", "passphrase"];
/// These make the name that of a switch, of a model's token, or of the place where a secret is kept.
const FIRST_WORDS_OF_OTHERS: [&str; 5] = ["no", "disable", "enable", "use", "require"];
const KINDS_OF_OTHERS: [&str; 13] =
    ["bos", "eos", "eot", "pad", "unk", "mask", "stop", "start", "end", "image", "per", "cache", "public"];
const LAST_WORDS_OF_OTHERS: [&str; 7] = ["file", "path", "dir", "env", "name", "stdin", "length"];

/// A header or a query's field that ends in one of these words describes the request, and opens no door.
const PUBLIC_LAST_WORDS: [&str; 9] =
    ["version", "model", "type", "accept", "agent", "host", "referer", "title", "language"];

/// How the keys of well-known services start.
const KEY_PREFIXES: [&str; 13] =
    ["sk-", "hf_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "gsk_", "nvapi-", "xai-", "AIza", "AKIA", "eyJ"];

/// What people give as the key of a server that takes any.
const PLACEHOLDERS: [&str; 17] = [
    "empty",
    "test",
    "dummy",
    "unused",
    "local",
    "any",
    "anything",
    "key",
    "token",
    "placeholder",
    "ollama",
    "llama",
    "llama.cpp",
    "lm-studio",
    "lmstudio",
    "vllm",
    "mlx",
];

pub fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

/// The stretches of letters, digits, `_` and `-`.
pub fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let range = |word: &str| {
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        start..start + word.len()
    };
    text.split(|c| !is_name_char(c)).filter(|word| !word.is_empty()).map(range)
}

/// The words of `--api-key`, `HF_TOKEN_2` or `accessToken`, in lower case and without numbers.
fn words_of_name(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// `HF_TOKEN` and `--api-key`, but not `--max-tokens`, `--eos-token` or `--api-key-file`.
pub fn names_a_secret(name: &str) -> bool {
    let words = words_of_name(name);
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words[..] {
        [] => false,
        [first, ..] if FIRST_WORDS_OF_OTHERS.contains(&first) => false,
        [.., kind, _] if KINDS_OF_OTHERS.contains(&kind) => false,
        [.., last] if LAST_WORDS_OF_OTHERS.contains(&last) => false,
        [.., last] => LAST_WORDS.contains(&last) || PARTS.iter().any(|part| words.concat().contains(part)),
    }
}

pub fn names_headers(name: &str) -> bool {
    words_of_name(name).last().is_some_and(|last| last == "header" || last == "headers")
}

pub fn names_a_hash(name: &str) -> bool {
    const WORDS: [&str; 10] = ["revision", "rev", "commit", "ref", "sha", "hash", "digest", "checksum", "salt", "id"];
    words_of_name(name).iter().any(|word| WORDS.contains(&word.as_str()))
}

pub fn names_something_public(name: &str) -> bool {
    words_of_name(name).last().is_some_and(|last| PUBLIC_LAST_WORDS.contains(&last.as_str()))
}

/// A value that a secret's name may take although it is none: a switch, a small number, or a reference such as `$KEY`.
pub fn is_a_setting(value: &str) -> bool {
    const WORDS: [&str; 10] = ["true", "false", "yes", "no", "on", "off", "none", "null", "bearer", "basic"];
    let is_variable = |name: &str| name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    WORDS.iter().any(|word| value.eq_ignore_ascii_case(word))
        || (value.len() < 4 && value.bytes().all(|byte| byte.is_ascii_digit()))
        || value.strip_prefix('$').is_some_and(|rest| rest.starts_with(['{', '(']) || is_variable(rest))
        || ["{port}", "[secret]"].contains(&value)
}

pub fn is_a_placeholder(value: &str) -> bool {
    value.len() == 1 || PLACEHOLDERS.iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether a secret could also be a word or a name, such as `swordfish` or `llama-3`.
pub fn could_be_ordinary(value: &str) -> bool {
    let parts: Vec<&str> = value.split(['-', '_', '.', ' ']).collect();
    let is_plain = |part: &&str| {
        let changes = changes_of_kind(part);
        part.chars().all(char::is_alphanumeric) && (changes == 0 || (changes == 1 && part.len() < 7))
    };
    let is_long_number = value.len() >= 8 && value.bytes().all(|byte| byte.is_ascii_digit());
    let says_so = parts.len() > 1
        && (parts.iter().any(|part| names_a_secret(part)) || KEY_PREFIXES.iter().any(|start| value.starts_with(start)));
    value.len() < 16 && parts.iter().all(is_plain) && !is_long_number && !says_so
}

pub fn has_key_prefix(word: &str) -> bool {
    word.len() >= 20
        && KEY_PREFIXES.iter().any(|start| word.starts_with(start))
        && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
}

/// Whether a word holds a long stretch that was drawn at random from both cases.
pub fn is_random(word: &str) -> bool {
    word.split(['-', '_']).any(|part| {
        let has_both_cases = part.contains(char::is_lowercase) && part.contains(char::is_uppercase);
        part.len() >= 14 && has_both_cases && 10 * changes_of_kind(part) >= 3 * part.len()
    })
}

pub fn is_long_hex(word: &str) -> bool {
    word.len() >= 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// How often digits, small letters and capitals take turns. A capital that opens a word does not count.
fn changes_of_kind(word: &str) -> usize {
    let changes = |(a, b): &(char, char)| a.is_numeric() != b.is_numeric() || (a.is_lowercase() && b.is_uppercase());
    word.chars().zip(word.chars().skip(1)).filter(changes).count()
}
