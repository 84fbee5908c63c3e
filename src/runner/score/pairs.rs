//! Which replies are scored: a random sample of those that differ, of each kind of output.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Map, Value};

use crate::analysis::fidelity::{Digests, OutputKind, ReplyPair};
use crate::hash;
use crate::model::{Comparison, LeftOut, Prompt, Record, ScoredPair, ScoredReply, Scores, Slot};
use crate::plan::Resolved;
use crate::runner::request::Sender;
use crate::runner::{marker, seed};
use crate::store::Run;
use crate::wire::BodyOptions;

/// Of each kind of output. A fault in one reply of ten escapes this many draws 3 times in 100.
const MOST_PAIRS: usize = 32;
/// Reading the prompts is most of the cost, so beyond the fewest pairs a sample ends at this many bytes of them.
const FEWEST_PAIRS: usize = 12;
const PROMPT_BUDGET_BYTES: u64 = 256 << 10;
/// Replies that both arms wrote alike are scored only so that agreement can count them.
const MOST_ALIKE: usize = 4;
const SHORT_PROMPT_BYTES: u64 = 4096;
/// A comparison with fewer different requests a round, or with fewer sampled tokens, gets untimed prompts.
const ENOUGH_REQUESTS: usize = 16;
const ENOUGH_SAMPLED_TOKENS: u64 = 1200;

/// Two arms' replies to one prompt.
pub struct Pair {
    pub case: String,
    /// Null for an untimed prompt.
    pub round: Option<u32>,
    pub index: u32,
    pub prompt: Prompt,
    /// The case's own fields of the request.
    pub fields: Map<String, Value>,
    pub sides: [Record; 2],
    pub is_alike: bool,
}

impl Pair {
    /// The request of one side, made again. A record holds no secrets, so its own body would not do.
    pub fn body(
        &self,
        side: usize,
        sender: &Sender,
        prompt: &Prompt,
        max_tokens: Option<u64>,
        cache_off: bool,
    ) -> Value {
        let asked = self.sides[side].request.asked();
        let mut extra = self.fields.clone();
        extra.extend(sender.extra.clone());
        extra.retain(|field, _| !sender.client.protocol().cap_fields().contains(&field.as_str()));
        if asked.is_greedy {
            extra.remove("temperature");
        }
        let max_tokens =
            max_tokens.into_iter().chain(asked.cap).min().unwrap_or(u64::MAX).try_into().unwrap_or(u32::MAX);
        sender
            .client
            .body(prompt, &BodyOptions { max_tokens, cache_off, full_length: asked.forces_length, extra: &extra })
    }

    /// Whether both requests may force a token that the model would not choose.
    pub fn is_steered(&self) -> bool {
        self.sides.iter().all(|record| steers(&record.request.as_chat()))
    }

    pub fn scored(&self, [baseline, candidate]: [ScoredReply; 2]) -> ScoredPair {
        let (case, round, index, steered) = (self.case.clone(), self.round, self.index, self.is_steered());
        ScoredPair { case, round, index, baseline, candidate, steered, ..Default::default() }
    }
}

fn steers(body: &Value) -> bool {
    const CONSTRAINTS: [&str; 5] = ["response_format", "grammar", "json_schema", "structured_outputs", "logit_bias"];
    const PENALTIES: [(&str, f64); 4] =
        [("presence_penalty", 0.0), ("frequency_penalty", 0.0), ("repeat_penalty", 1.0), ("repetition_penalty", 1.0)];
    !body["tool_choice"].is_null() && body["tool_choice"] != "auto"
        || CONSTRAINTS.iter().any(|field| !body[field].is_null())
        || PENALTIES.iter().any(|(field, off)| body[field].as_f64().is_some_and(|penalty| penalty != *off))
}

/// The work on one comparison.
pub struct Selection {
    pub scores: Scores,
    pub pairs: Vec<Pair>,
    /// Its own replies differ, and are too few to judge.
    pub wants_untimed: bool,
    pub longest_prompt_bytes: u64,
}

impl Selection {
    pub fn add(&mut self, pair: Pair) {
        if !pair.is_alike || self.pairs.iter().filter(|pair| pair.is_alike).count() < MOST_ALIKE {
            self.pairs.push(pair);
        }
    }

    pub fn has_work(&self) -> bool {
        self.pairs.iter().any(|pair| !pair.is_alike)
    }

    /// Stores what came of the pair at `at`.
    pub fn settle(&mut self, at: usize, outcome: Result<ScoredPair, LeftOut>) {
        let pair = &self.pairs[at];
        match outcome {
            Ok(scored) if pair.is_alike => self.scores.alike.push(scored.baseline),
            Ok(scored) => self.scores.pairs.push(scored),
            Err(cause) if pair.round.is_some() && !pair.is_alike => self.leave_out(cause),
            Err(_) => {}
        }
    }

    pub fn leave_out(&mut self, cause: LeftOut) {
        *self.scores.left_out.entry(cause).or_default() += 1;
    }

    pub fn leave_all_out(&mut self, cause: LeftOut) {
        (0..self.pairs.len()).for_each(|at| self.settle(at, Err(cause)));
    }
}

/// One selection for each comparison, with its two arms in the given order. Without `resolved` no long prompt is rebuilt.
pub fn select(
    run: &Run,
    comparisons: &[(&Comparison, [&str; 2])],
    resolved: Option<&Resolved>,
) -> Result<Vec<Selection>> {
    let mut digests = Digests::default();
    run.each_record(|record| digests.add(&record))?;
    let mut chosen = Vec::new();
    for (comparison, arms) in comparisons {
        let all = digests.pairs(&comparison.workload, comparison.rows.iter().map(|row| &*row.case), *arms);
        let drawn = draw(&all, run.manifest.seed);
        let differing = drawn.iter().filter(|pair| pair.differs()).collect_vec();
        let requests = all.iter().unique_by(|pair| (pair.case, pair.sides[0].index)).count();
        let sampled = differing.iter().filter(|pair| pair.kind() == OutputKind::Sampled).map(|pair| pair.sides[0]);
        // Of a call, only the few tokens of its values are scored.
        let sampled_tokens = sampled.map(|it| if it.calls.attempted == 0 { it.tokens } else { 0 }).sum1::<u64>();
        let is_little =
            requests < ENOUGH_REQUESTS || sampled_tokens.is_some_and(|tokens| tokens < ENOUGH_SAMPLED_TOKENS);
        let [workload, baseline, candidate] = [&*comparison.workload, arms[0], arms[1]].map(str::to_owned);
        let slots = differing.iter().map(|pair| pair.slot()).collect();
        let selection = Selection {
            scores: Scores { workload, baseline, candidate, drawn: slots, ..Default::default() },
            pairs: Vec::new(),
            wants_untimed: is_little && !differing.is_empty(),
            longest_prompt_bytes: all.iter().map(|pair| pair.sides[0].prompt_bytes).max().unwrap_or_default(),
        };
        chosen.push((selection, drawn));
    }

    let wanted: HashSet<usize> =
        chosen.iter().flat_map(|(_, drawn)| drawn).flat_map(|pair| pair.sides.map(|side| side.line)).collect();
    let (mut records, mut line) = (HashMap::new(), 0);
    run.each_record(|record| {
        if wanted.contains(&line) {
            records.insert(line, record);
        }
        line += 1;
    })?;
    for (selection, drawn) in &mut chosen {
        for pair in drawn {
            let (sides, Slot(case, round, index)) = (pair.sides.map(|side| records[&side.line].clone()), pair.slot());
            let planned = resolved.into_iter().flat_map(|resolved| &resolved.cases);
            let mut planned = planned.filter(|it| it.info.id == case && it.info.workload == sides[0].workload);
            let fields =
                planned.next().map(|it| it.of_request(index, &run.manifest).request().clone()).unwrap_or_default();
            match whole_prompt(&sides[0], run, resolved) {
                Some(prompt) => {
                    selection.add(Pair {
                        case,
                        round: Some(round),
                        index,
                        prompt,
                        fields,
                        sides,
                        is_alike: !pair.differs(),
                    });
                }
                None if pair.differs() => selection.leave_out(LeftOut::PromptLost),
                None => {}
            }
        }
    }
    Ok(chosen.into_iter().map(|(selection, _)| selection).collect())
}

/// The run's seed decides. Every case gets a pair before any gets two, and every stream of a case before any gets two.
fn draw<'a>(all: &[ReplyPair<'a>], seed: u64) -> Vec<ReplyPair<'a>> {
    let mut shuffled = all.to_vec();
    shuffled.sort_by_cached_key(|pair| seed::rank(seed, &format!("{:?}", pair.slot())));
    let (differing, mut alike): (Vec<_>, Vec<_>) = shuffled.into_iter().partition(ReplyPair::differs);
    if differing.is_empty() {
        return differing;
    }
    let mut drawn = Vec::new();
    for kind in differing.iter().map(ReplyPair::kind).sorted().dedup() {
        let of_kind = differing.iter().copied().filter(|pair| pair.kind() == kind).collect();
        let by_stream = take_turns(of_kind, |pair| (pair.case, pair.sides[0].index));
        let mut bytes = 0u64;
        for (count, pair) in take_turns(by_stream, |pair| (pair.case, 0)).into_iter().take(MOST_PAIRS).enumerate() {
            bytes = bytes.saturating_add(pair.sides[0].prompt_bytes);
            if count >= FEWEST_PAIRS && bytes > PROMPT_BUDGET_BYTES {
                break;
            }
            drawn.push(pair);
        }
    }
    alike.retain(|pair| pair.kind() != OutputKind::Sampled && pair.sides[0].prompt_bytes <= SHORT_PROMPT_BYTES);
    drawn.extend(alike.into_iter().take(MOST_ALIKE));
    drawn
}

/// The first pair of each group, then the second of each, and so on.
fn take_turns<'a>(pairs: Vec<ReplyPair<'a>>, group: fn(&ReplyPair<'a>) -> (&'a str, u32)) -> Vec<ReplyPair<'a>> {
    let (mut seen, mut ranked) = (HashMap::new(), Vec::new());
    for pair in pairs {
        let turn: &mut usize = seen.entry(group(&pair)).or_default();
        ranked.push((*turn, pair));
        *turn += 1;
    }
    ranked.sort_by_key(|(turn, _)| *turn);
    ranked.into_iter().map(|(_, pair)| pair).collect()
}

/// The prompt that was sent, by its hash. A raw prompt stays in its record, and has no messages.
pub fn whole_prompt(record: &Record, run: &Run, resolved: Option<&Resolved>) -> Option<Prompt> {
    let (asked, sha256) = (record.request.asked(), &record.request.prompt_sha256);
    if let Some(raw) = asked.raw {
        return (hash::of_json(&raw) == *sha256).then(Prompt::default);
    }
    let stored = Prompt { messages: asked.messages.to_vec(), tools: asked.tools.to_vec(), native: None };
    if hash::of_json(&stored) == *sha256 {
        return Some(stored);
    }
    marker::rebuild(resolved?, &run.manifest, record).into_iter().find(|prompt| hash::of_json(prompt) == *sha256)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::steers;

    #[test]
    fn a_call_that_is_forced_or_forbidden_steers_the_reply() {
        let tide = json!({"type": "function", "function": {"name": "tide"}});
        let choices = [json!(null), json!("auto"), json!("none"), json!("required"), tide.clone()];
        let steered = choices.map(|choice| steers(&json!({"tools": [tide], "tool_choice": choice})));
        assert_eq!(steered, [false, false, true, true, true]);
    }
}
