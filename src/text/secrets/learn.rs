//! Finds secrets by where they stand: in arguments, shell strings, JSON, headers and URLs.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use super::looks::{self, is_name_char, names_a_secret};
use super::{Reach, Scrubber, Secret};

/// How deep commands may be quoted inside each other.
const NESTING: u32 = 8;
/// Under a name that says nothing, a shorter value is taken as a setting.
const SHORTEST_UNNAMED: usize = 8;
const LONGEST_KEY: usize = 1024;
/// Flags that take a secret and do not say so. llama.cpp's `-hft` is its Hugging Face token.
const SECRET_FLAGS: [&str; 1] = ["-hft"];
const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

impl Scrubber {
    /// Learns a value that is known to be a secret, and the other ways in which a server may spell it.
    pub fn learn(&mut self, name: &str, value: &str) {
        let value = value.trim().trim_end_matches(';');
        if let Some((scheme, key)) = value.split_once(' ')
            && ["bearer", "basic", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
        {
            return self.learn(scheme, key);
        }
        if looks::is_a_setting(value) {
            return;
        }
        let (decoded, encoded) = (percent_decode_str(value).decode_utf8_lossy(), utf8_percent_encode(value, IN_URLS));
        // A list of keys, or a key with the rest of a shell's line.
        let pieces = value.split(',').chain(value.split([';', '&', '|']).take(1)).filter(|piece| piece.len() >= 4);
        for spelling in [value, &decoded, &encoded.to_string()].into_iter().chain(pieces) {
            let reach = match spelling {
                _ if looks::is_a_placeholder(spelling) => Reach::InPlace,
                _ if looks::could_be_ordinary(spelling) => Reach::Diagnostics,
                _ => Reach::Everywhere,
            };
            let secret = Secret { value: spelling.to_owned(), name: name.to_owned(), reach };
            if !self.secrets.contains(&secret) {
                self.secrets.push(secret);
            }
        }
    }

    /// A header, or a field of a query. Gateways take keys under names of their own, so a long value is suspect.
    pub fn learn_header(&mut self, name: &str, value: &str) {
        let is_suspect = value.len() >= SHORTEST_UNNAMED && !looks::names_something_public(name);
        if (names_a_secret(name) || is_suspect) && !value.contains("${") {
            self.learn(name, value);
        }
    }

    /// The secrets in the environment, which started servers inherit.
    pub fn learn_environment(&mut self) {
        for (name, value) in std::env::vars_os() {
            let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
            let is_path = value.starts_with('/') && std::path::Path::new(value).exists();
            if names_a_secret(name) && value.len() >= SHORTEST_UNNAMED && !is_path {
                self.learn(name, value);
            } else if value.contains("://") {
                self.learn_password(value);
            }
        }
    }

    /// The fields of a JSON value whose names are those of secrets, however deep.
    pub fn learn_fields(&mut self, name: &str, value: &Value) {
        match value {
            Value::String(text) if names_a_secret(name) => self.learn(name, text),
            Value::Number(number) if names_a_secret(name) => self.learn(name, &number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.learn_fields(name, item)),
            Value::Object(fields) if looks::names_headers(name) => {
                for (name, field) in fields {
                    self.learn_header(name, field.as_str().unwrap_or_default());
                }
            }
            Value::Object(fields) => fields.iter().for_each(|(name, field)| self.learn_fields(name, field)),
            _ => {}
        }
    }

    /// [`Self::learn_fields`], and whatever the value's strings and lists of arguments hold.
    pub fn learn_json(&mut self, value: &Value) {
        self.learn_fields("", value);
        self.search_json("", value, NESTING);
    }

    pub fn learn_arguments(&mut self, arguments: &[impl AsRef<str>]) {
        self.search_arguments(&arguments.iter().map(AsRef::as_ref).collect::<Vec<_>>(), NESTING);
    }

    /// A URL's password and the values of its query, as typed.
    pub fn learn_url(&mut self, url: &str) {
        self.learn_password(url);
        let Some((_, query)) = url.split_once(['?', '#']).filter(|(address, _)| address.contains([':', '/'])) else {
            return;
        };
        // A fragment that is a path, as in a preset's `/props#/version`, is a JSON pointer.
        for pair in query.split(['&', '#']).filter(|pair| !pair.starts_with('/') || pair.contains('=')) {
            let (name, value) = pair.split_once('=').unwrap_or(("", pair));
            self.learn_header(name, value);
        }
    }

    fn learn_password(&mut self, url: &str) {
        let after_scheme = url.split_once("://").map(|(_, rest)| rest);
        let Some((credentials, _)) = after_scheme.unwrap_or(url).rsplit_once('@') else { return };
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        // Without a scheme, `name@version` is no URL.
        if user.contains('/') || (after_scheme.is_none() && password.is_empty()) {
            return;
        }
        // A user name with no password is a token.
        if password.is_empty() {
            self.learn("", user)
        } else {
            self.learn(user, password)
        }
        let pair: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
        self.learn("Basic", &BASE64_STANDARD.encode(pair));
    }

    fn search_json(&mut self, name: &str, value: &Value, depth: u32) {
        match value {
            Value::String(text) => self.search_argument(name, text, depth),
            Value::Array(items) => match items.iter().map(Value::as_str).collect::<Option<Vec<_>>>() {
                Some(arguments) => self.search_arguments(&arguments, depth),
                None => items.iter().for_each(|item| self.search_json(name, item, depth)),
            },
            Value::Object(fields) => fields.iter().for_each(|(name, field)| self.search_json(name, field, depth)),
            _ => {}
        }
    }

    fn search_arguments(&mut self, arguments: &[&str], depth: u32) {
        let mut flag = "";
        for (at, &argument) in arguments.iter().enumerate() {
            self.search_argument(flag, argument, depth);
            let is_flag = argument.starts_with('-') && is_name(argument);
            flag = if is_flag { argument } else { "" };
            let mut values = arguments[at + 1..].iter().copied().take_while(|value| !value.starts_with('-'));
            let Some(value) = values.next() else { continue };
            match (argument, value.split_once(':')) {
                ("-u" | "--user", Some((user, password))) => self.learn(user, password),
                _ if SECRET_FLAGS.contains(&argument) || argument.eq_ignore_ascii_case("bearer") => {
                    self.learn(argument, value);
                }
                // JSON whose quotes and spaces a shell has taken for its own: `{key: value}`.
                (_, _)
                    if argument.strip_suffix(':').is_some_and(|key| names_a_secret(key.trim_start_matches('{')))
                        && value.ends_with([',', '}']) =>
                {
                    self.learn(argument, value.trim_end_matches([',', '}']));
                }
                _ if is_flag && names_a_secret(argument) => {
                    self.learn(argument, value);
                    if argument.trim_end_matches('s').ends_with("key") {
                        self.learn_further_keys(value, values);
                    }
                }
                _ => {}
            }
        }
    }

    /// vLLM takes several keys after one flag. A path, a placeholder or a shell's operator ends the list.
    fn learn_further_keys<'a>(&mut self, first: &'a str, values: impl Iterator<Item = &'a str>) {
        let mut previous = first;
        for key in values.take_while(|value| value.chars().all(|c| is_name_char(c) || c == '=' || c == '+')) {
            if previous.ends_with(';') {
                break;
            }
            self.learn(previous, key);
            previous = key;
        }
    }

    /// `name` is the flag before the argument, or the field or variable that holds it.
    fn search_argument(&mut self, name: &str, argument: &str, depth: u32) {
        let Some(depth) = depth.checked_sub(1) else { return };
        if argument.starts_with(['{', '['])
            && let Ok(json) = serde_json::from_str(argument)
        {
            self.learn_fields(name, &json);
            return self.search_json(name, &json, depth);
        }
        // JSON whose quotes a shell has taken for its own: `{key:value}`.
        if argument.starts_with(['{', '[']) && argument.contains(':') {
            for piece in argument.split(['{', '}', '[', ']', ',']).map(str::trim).filter(|piece| piece.contains(':')) {
                self.search_argument(name, piece, depth);
            }
        }
        let has_words = argument.contains(char::is_whitespace);
        // In the script of `sh -c`, a leading `NAME=` ends with its word. Elsewhere its value runs to the end.
        let is_script = has_words && name.starts_with('-') && !name.starts_with("--") && name.ends_with('c');
        if let Some((key, value)) = argument.split_once(['=', ':']).filter(|(key, _)| is_name(key) && !is_script) {
            if name == "-H" || looks::names_headers(name) {
                self.learn_header(key, value.trim());
            } else if names_a_secret(key) {
                self.learn(key, value);
            }
            // Options such as `a=b,token=c`, and a line such as `a=b;TOKEN=c`.
            let is_list = !has_words && !value.starts_with(['{', '[']);
            for piece in value.split(|c| is_list && matches!(c, ',' | ';')) {
                self.search_argument(key, piece, depth);
            }
            if argument.starts_with('-') || !(has_words || argument.contains(['@', '?', '/'])) {
                return;
            }
        }
        if has_words {
            let words = shlex::split(argument).unwrap_or_else(|| argument.split_whitespace().map(Into::into).collect());
            return self.search_arguments(&words.iter().map(String::as_str).collect::<Vec<_>>(), depth);
        }
        if let Some((_, rest)) = argument.rsplit_once([';', '&', '(']).filter(|_| !argument.contains('?')) {
            self.search_argument("", rest, depth);
        }
        self.learn_url(argument);
        self.learn_random_words(name, argument);
    }

    /// A path is full of random names, and so is left alone.
    fn learn_random_words(&mut self, name: &str, argument: &str) {
        if argument.starts_with(['/', '.', '~']) {
            return;
        }
        let may_hold_a_hash = looks::names_a_hash(name) || (argument.contains(['/', '@']) && !argument.contains("://"));
        for word in looks::words(argument).map(|range| &argument[range]).filter(|word| word.len() <= LONGEST_KEY) {
            if looks::has_key_prefix(word) || looks::is_random(word) || (looks::is_long_hex(word) && !may_hold_a_hash) {
                self.learn("", word);
            }
        }
    }
}

fn is_name(text: &str) -> bool {
    text.chars().all(|c| is_name_char(c) || c == '.')
}
