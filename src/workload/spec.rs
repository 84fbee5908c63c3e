//! A workload as it is written, before any check.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use toml::Spanned;

use crate::model::{Cache, Expect, Kind, Measure, Texts, parse_length};

/// Body fields that bench must set itself to measure one streamed reply.
pub(super) const RESERVED_FIELDS: [&str; 8] =
    ["model", "messages", "tools", "stream", "stream_options", "n", "max_tokens", "max_completion_tokens"];

/// A workload file in TOML. A line of JSON Lines, or a row of CSV, is one `case` of it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkloadFile {
    pub(super) description: Option<String>,
    /// What the workload is for, which decides the figure that leads its reports.
    pub(super) kind: Kind,
    /// Lengths in tokens to pad every case to: `["short", "8K", 32768]`.
    #[serde(alias = "context")]
    #[schemars(with = "Option<Vec<Word>>")]
    pub(super) contexts: Vec<Length>,
    /// What a length counts.
    pub(super) measure: Measure,
    /// A text file to pad with, in place of the generated padding.
    pub(super) corpus: Option<String>,
    /// How many requests run at once. Each value is a case of its own.
    pub(super) concurrency: Vec<u32>,
    /// Open-loop arrivals a second.
    pub(super) rate: Option<f64>,
    /// Requests of a case in one round.
    pub(super) requests: Option<u32>,
    /// The cap of a case that names none. 1,024 by default.
    pub(super) max_tokens: Option<u32>,
    /// Text files by name. `{{name}}` in a case stands for the file's content.
    pub(super) files: BTreeMap<String, String>,
    #[serde(rename = "case", alias = "cases")]
    #[schemars(with = "Option<Vec<CaseSpec>>")]
    pub(super) cases: Vec<Spanned<CaseSpec>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CaseSpec {
    /// Unique in the file. `case_N` by default.
    pub id: Option<Word>,
    pub title: Option<String>,
    /// Start from the prompt of an earlier case (`turn_1`) or of a built-in one (`tasks/story`).
    pub from: Option<String>,
    /// A system message.
    pub system: Option<String>,
    /// Messages in OpenAI's chat shape.
    pub messages: Option<JsonList>,
    /// A user message.
    pub prompt: Option<String>,
    /// Paths of PNG, JPEG, GIF or WebP files, which join the last user message.
    #[serde(alias = "image")]
    pub images: Option<Texts>,
    /// Tools in OpenAI's shape.
    pub tools: Option<JsonList>,
    pub max_tokens: Option<u32>,
    /// Ask the server to ignore the end token, so that the reply runs to its cap.
    pub full_length: bool,
    /// How the answer is checked. A text or a list of texts must be contained in it.
    #[schemars(with = "Option<ExpectShape>")]
    pub expect: Option<WrittenExpect>,
    /// Extra fields for the request's body.
    pub request: Map<String, Value>,
    /// `false` keeps this case at its own length, whatever the contexts.
    pub pad: Option<bool>,
    /// Cases that name one conversation follow each other on a warm cache, one request at a time.
    pub conversation: Option<String>,
    /// By default `cold`; in a conversation `fill` and then `warm`.
    pub cache: Option<Cache>,
    /// Restart a started server before this turn of a conversation.
    pub restart: bool,
    /// An arm's `generate` command runs this case too.
    pub generate: bool,
    /// A reply to `from` is recorded during the run, and stands before this case's messages.
    #[serde(skip)]
    pub follows_recorded_reply: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text or a whole number")]
pub(super) enum Word {
    Text(String),
    Number(i64),
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => text.trim().fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Word")]
pub(super) struct Length(pub u64);

impl TryFrom<Word> for Length {
    type Error = anyhow::Error;

    fn try_from(word: Word) -> anyhow::Result<Self> {
        parse_length(&word.to_string()).map(Self)
    }
}

/// A list, or JSON text that holds one.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list, or JSON text that holds one")]
pub(super) enum JsonList {
    Items(Vec<Value>),
    Text(String),
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "describes `WrittenExpect` to the schema")]
enum ExpectShape {
    Contains(Texts),
    Full(Box<Expect>),
}

/// Read by hand, because an untagged enum would hide which key of the table is wrong.
#[derive(Debug)]
pub(super) struct WrittenExpect(pub Expect);

impl<'de> Deserialize<'de> for WrittenExpect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ExpectVisitor).map(Self)
    }
}

struct ExpectVisitor;

impl<'de> Visitor<'de> for ExpectVisitor {
    type Value = Expect;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a text in quotes, a list of texts or a table of checks")
    }

    fn visit_str<E>(self, text: &str) -> Result<Expect, E> {
        Ok(Expect { contains: vec![text.to_owned()], ..Expect::default() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Expect, A::Error> {
        Ok(Expect { contains: Vec::deserialize(SeqAccessDeserializer::new(list))?, ..Expect::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Expect, A::Error> {
        Expect::deserialize(MapAccessDeserializer::new(table))
    }
}
