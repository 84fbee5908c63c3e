//! Which replies are scored: those that differ, each once, and no more of them than a verdict needs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use serde_json::Value;

use crate::analysis::comparable_output;
use crate::analysis::fidelity::has_reasoning;
use crate::hash;
use crate::model::{Comparison, LeftOut, Prompt, Record, Reply, Scores};
use crate::store::Run;

/// Of one comparison's measured replies.
const MOST_PAIRS: usize = 24;
/// Reading the prompt is most of the cost, so a case with more text than this has only one of its prompts scored.
const SHORT_PROMPT_BYTES: u64 = 4096;

/// A request's body and its complete reply.
#[derive(Debug, Clone)]
pub struct Exchange {
    pub body: Value,
    pub reply: Reply,
}

/// The baseline's and the candidate's reply to one prompt.
pub struct Pair {
    pub case: String,
    /// Null for an untimed prompt.
    pub round: Option<u32>,
    pub index: u32,
    pub sides: [Exchange; 2],
}

/// The work on one comparison.
pub struct Selection {
    pub scores: Scores,
    pub pairs: Vec<Pair>,
    /// How many different replies of one round can be judged.
    pub replies: usize,
}

impl Selection {
    pub fn leave_out(&mut self, cause: LeftOut) {
        *self.scores.left_out.entry(cause).or_default() += 1;
    }

    pub fn add_untimed(&mut self, case: String, sides: [Exchange; 2]) {
        let [baseline, candidate] = sides.each_ref().map(|side| Digest::of(&side.body, &side.reply));
        if baseline.output == candidate.output {
            self.scores.identical.insert(format!("{case}/0"), candidate.tokens);
        } else if baseline.left_out.or(candidate.left_out).is_none() {
            self.pairs.push(Pair { case, round: None, index: 0, sides });
        }
    }
}

/// The little that is held of every record.
#[derive(Clone, Copy, Default)]
struct Digest {
    line: usize,
    prompt: u64,
    is_short: bool,
    output: u64,
    tokens: u64,
    left_out: Option<LeftOut>,
}

impl Digest {
    fn of(body: &Value, reply: &Reply) -> Self {
        let is_sampled = body["temperature"].as_f64() > Some(0.0) && body["top_k"] != 1;
        let causes = [
            (is_sampled, LeftOut::Sampled),
            (body["messages"].is_null(), LeftOut::RawPrompt),
            (has_reasoning(reply), LeftOut::Reasoning),
            (reply.reads.iter().any(|read| !read.tool_calls.is_empty()), LeftOut::ToolCall),
        ];
        Self {
            // Some servers trim a reply, which is no choice of the model's.
            output: fingerprint(comparable_output(reply).trim()),
            tokens: reply.usage.completion_tokens.unwrap_or(reply.reads.len() as u64),
            left_out: causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause)),
            ..Self::default()
        }
    }
}

/// One arm's complete replies on one workload: by case, and then by round and index.
type Digests = HashMap<String, BTreeMap<(u32, u32), Digest>>;

/// One selection for each comparison. `rebuild` offers the prompts that a record with an abridged one may have had.
pub fn select(
    run: &Run,
    comparisons: &[&Comparison],
    rebuild: impl Fn(&Record) -> Vec<Prompt>,
) -> Result<Vec<Selection>> {
    let mut digests: HashMap<[String; 2], Digests> = HashMap::new();
    let mut line = 0;
    run.each_record(|Record { workload, case, arm, round, index, request, reply, .. }| {
        if reply.is_complete() {
            let (prompt, is_short) = (fingerprint(&request.prompt_sha256), request.text_bytes <= SHORT_PROMPT_BYTES);
            let digest = Digest { line, prompt, is_short, ..Digest::of(&request.body, &reply) };
            digests.entry([workload, arm]).or_default().entry(case).or_default().insert((round, index), digest);
        }
        line += 1;
    })?;
    let chosen: Vec<_> = comparisons.iter().map(|comparison| choose(comparison, &digests)).collect();

    let wanted: HashSet<usize> = chosen.iter().flat_map(|(_, lines)| lines.as_flattened()).copied().collect();
    let (mut records, mut line) = (HashMap::new(), 0);
    run.each_record(|record| {
        if wanted.contains(&line) {
            records.insert(line, record);
        }
        line += 1;
    })?;
    let fill = |(mut selection, lines): (Selection, Vec<[usize; 2]>)| {
        for [baseline, candidate] in lines.into_iter().map(|lines| lines.map(|line| &records[&line])) {
            let Some(prompt) = whole_prompt(baseline, &rebuild) else {
                selection.leave_out(LeftOut::PromptLost);
                continue;
            };
            let sides = [baseline, candidate].map(|record| {
                let mut body = record.request.body.clone();
                body["messages"] = prompt.messages.clone().into();
                if !prompt.tools.is_empty() {
                    body["tools"] = prompt.tools.clone().into();
                }
                Exchange { body, reply: record.reply.clone() }
            });
            selection.pairs.push(Pair {
                case: baseline.case.clone(),
                round: Some(baseline.round),
                index: baseline.index,
                sides,
            });
        }
        selection
    };
    Ok(chosen.into_iter().map(fill).collect())
}

/// A selection that still lacks its pairs, and the lines of their records. Every case gets a pair before any gets two.
fn choose(comparison: &Comparison, digests: &HashMap<[String; 2], Digests>) -> (Selection, Vec<[usize; 2]>) {
    let Comparison { workload, baseline, candidate, rows, .. } = comparison;
    let [workload, baseline, candidate] = [workload, baseline, candidate].map(String::clone);
    let arms = [&baseline, &candidate].map(|arm| digests.get(&[workload.clone(), arm.clone()]));
    let scores = Scores { workload, baseline, candidate, ..Default::default() };
    let mut selection = Selection { scores, pairs: Vec::new(), replies: 0 };
    let mut ranked = Vec::new();
    for row in rows {
        let [Some(baseline), Some(candidate)] = arms.map(|arm| arm?.get(&row.case)) else { continue };
        let (mut seen, mut first_prompt, mut first_round) = (HashSet::new(), None, None);
        let mut of_first_round = HashSet::new();
        for (slot @ (round, index), ours) in baseline {
            let Some(theirs) = candidate.get(slot).filter(|theirs| theirs.prompt == ours.prompt) else { continue };
            if ours.output == theirs.output {
                if selection.scores.identical.len() < MOST_PAIRS {
                    selection.scores.identical.insert(format!("{}/{index}", row.case), theirs.tokens);
                }
            } else if let Some(cause) = theirs.left_out.or(ours.left_out) {
                selection.leave_out(cause);
                continue;
            } else if (*first_prompt.get_or_insert(ours.prompt) == ours.prompt || ours.is_short)
                && seen.insert([ours.output, theirs.output])
            {
                // The cases come in a mixed order, so that a long sorted file is not judged by its start.
                ranked.push((seen.len(), fingerprint(&row.case), [ours.line, theirs.line]));
            }
            if *first_round.get_or_insert(round) == round {
                of_first_round.insert(ours.output);
            }
        }
        selection.replies += of_first_round.len();
    }
    ranked.sort_unstable();
    (selection, ranked.into_iter().take(MOST_PAIRS).map(|(.., lines)| lines).collect())
}

/// The prompt that was sent, by its hash.
fn whole_prompt(record: &Record, rebuild: impl Fn(&Record) -> Vec<Prompt>) -> Option<Prompt> {
    let body = record.request.body.as_object()?;
    let list = |field| body.get(field).and_then(Value::as_array).cloned().unwrap_or_default();
    let was_sent = |prompt: &Prompt| hash::of_json(prompt) == record.request.prompt_sha256;
    let stored = Prompt { messages: list("messages"), tools: list("tools") };
    if was_sent(&stored) { Some(stored) } else { rebuild(record).into_iter().find(was_sent) }
}

fn fingerprint(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
