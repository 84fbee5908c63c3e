//! The turns of a replayed conversation, and what their prompts have in common.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CaseInfo, Manifest};
use crate::hash;

/// A request's place in a workload of the kind `conversation`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    /// Unique in the workload. A side request is a conversation of its own.
    pub conversation: String,
    /// From 1.
    pub number: u32,
    /// The number of the turn that it continues. After a fork, that is not the one before it.
    pub follows: Option<u32>,
    /// It continues nothing, and nothing continues it, as with a request for a title.
    pub is_side: bool,
}

/// The first turn of a conversation that some arm's context could not hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outgrown {
    pub turn: u32,
    /// In bench's own words, with the arm and the numbers.
    pub reason: String,
    /// The round that showed it. In that round each arm goes on as far as it can, which shows who is to blame.
    pub round: u32,
    /// By arm: the first turn that it had no room for.
    pub ends: BTreeMap<String, u32>,
}

/// Why a server read tokens again that it had read before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CacheMiss {
    /// The request changed something that came before them.
    Client,
    /// The request only appended, and the chat template changed something that came before them.
    Template,
    /// The prompt began as before, and the engine did not reuse it.
    Engine,
}

/// Where a prompt that missed the cache parted from the one before it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parting {
    /// `the system prompt`, `message 3 (tool)`, `about token 410`.
    pub place: String,
    /// The text there: the earlier prompt's, then this one's.
    pub excerpts: Option<[String; 2]>,
}

/// The best that an arm did on a warm-up. It stands in for what a conversation's own turns do not show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct WarmUp {
    pub first_output_s: Option<f64>,
    /// The time between two tokens.
    pub token_s: Option<f64>,
}

impl WarmUp {
    pub fn best(self, other: Self) -> Self {
        let least = |ours: Option<f64>, theirs| ours.into_iter().chain(theirs).reduce(f64::min);
        Self {
            first_output_s: least(self.first_output_s, other.first_output_s),
            token_s: least(self.token_s, other.token_s),
        }
    }
}

impl CacheMiss {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Template => "template",
            Self::Engine => "engine",
        }
    }
}

impl Manifest {
    /// Why no arm is measured on a turn: it, or a turn before it, did not fit an arm's context.
    pub fn outgrown_by(&self, case: &CaseInfo) -> Option<&Outgrown> {
        let turn = case.turn.as_ref()?;
        self.outgrown.get(&turn.key(&case.workload)).filter(|outgrown| outgrown.turn <= turn.number)
    }

    /// Whether an arm had no room for a turn, or for one before it.
    pub fn has_no_room(&self, arm: &str, case: &CaseInfo) -> bool {
        let end = self.outgrown_by(case).and_then(|outgrown| outgrown.ends.get(arm));
        end.zip(case.turn.as_ref()).is_some_and(|(&end, turn)| end <= turn.number)
    }

    /// Why an arm is not even sent a turn.
    pub fn stops(&self, arm: &str, case: &CaseInfo, round: u32) -> Option<&Outgrown> {
        self.outgrown_by(case).filter(|outgrown| round > outgrown.round || self.has_no_room(arm, case))
    }

    /// Ends a conversation for all arms at a turn that `arm` has no room for.
    pub fn end_conversation_at(&mut self, case: &CaseInfo, arm: &str, round: u32, cause: &str) {
        let Some(turn) = case.turn.as_ref().filter(|_| !self.has_no_room(arm, case)) else { return };
        let is_earliest = self.outgrown_by(case).is_none();
        let outgrown = self.outgrown.entry(turn.key(&case.workload)).or_default();
        outgrown.ends.insert(arm.to_owned(), turn.number);
        if is_earliest {
            let what = match turn.is_side {
                true => format!("`{}` is left out", case.id),
                false => format!("conversation {} ends before turn {}", turn.conversation, turn.number),
            };
            (outgrown.turn, outgrown.round, outgrown.reason) =
                (turn.number, round, format!("{what} for all arms: {cause}"));
        }
    }
}

impl Turn {
    fn key(&self, workload: &str) -> String {
        format!("{workload}/{}", self.conversation)
    }
}

/// What a message says and calls, however its client spells that, and without its reasoning.
pub(crate) fn spoken(message: &Value) -> String {
    let mut text = message["content"].as_str().unwrap_or_default().to_owned();
    for part in message["content"].as_array().into_iter().flatten() {
        match part["text"].as_str() {
            Some(words) => text += words,
            None => text += &format!("[{}]", hash::of_json(part)),
        }
    }
    for call in message["tool_calls"].as_array().into_iter().flatten() {
        let [name, arguments] = ["name", "arguments"].map(|key| &call["function"][key]);
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        text += &format!("\n{}({arguments})", name.as_str().unwrap_or_default());
    }
    text
}

pub(crate) fn is_system(message: &Value) -> bool {
    message["role"] == "system" || message["role"] == "developer"
}
