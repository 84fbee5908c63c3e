//! Has each set of weights read the same text as the finest, and holds their distributions against each other.

use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::excerpt::{Excerpt, Side};
use super::pairs::{self, Pair};
use super::reference::{self, Engine, Fetch, Model};
use super::{REFERENCE_LOG, Scorer, Scoring, questions};
use crate::analysis::divergence::kl;
use crate::analysis::fidelity::{UNTIMED, before_second_turn};
use crate::analysis::weights::Weights;
use crate::lists::group_by;
use crate::model::{Divergence, Passage, Record};
use crate::runner::arm::Ready;

/// The size of the text. Its mean divergence is then good to about a tenth.
pub const TEXT_TOKENS: u64 = 512;
/// Many short passages show more than one long one.
const PASSAGE_CHUNKS: usize = 96;
/// Every set of weights reads the prompts too, so beyond the first passage the text ends at this many tokens of them.
pub const PROMPT_TOKENS: u64 = 2048;
/// The reference's likeliest tokens that are compared one by one.
const LISTED: usize = 256;
/// Two vocabularies are the same if they spell this share of the text's tokens alike. Control tokens' names may differ.
const SPELT_ALIKE: f64 = 0.9;

/// Where the run's replies are too few, the beginnings of these documents follow, each as the reply to its request.
const DOCUMENTS: [(&str, &str); 6] = [
    ("Write an article.", include_str!("../../../workloads/tasks/article.md")),
    ("Write a rate limiter in Python.", include_str!("../../../workloads/tasks/rate_limit.py.txt")),
    ("Write a notice.", include_str!("../../../workloads/tasks/notice.fixed.txt")),
    ("Write a job queue in TypeScript.", include_str!("../../../workloads/tasks/job_queue.ts.txt")),
    ("Document a policy for retries.", include_str!("../../../workloads/tasks/agent_retries.md")),
    ("Write a service for bookings in Go.", include_str!("../../../workloads/tasks/bookings.go.txt")),
];
const BYTES_A_TOKEN: usize = 4;

/// A reply, as a request to the score route.
struct Text {
    case: String,
    body: Value,
    context: u64,
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    prompt_ids: Vec<i64>,
    replies: [Reading; 1],
}

#[derive(Deserialize)]
struct Reading {
    tokens: Vec<Place>,
}

#[derive(Deserialize)]
struct Place {
    text: String,
    id: i64,
    best_id: i64,
    logprobs: Vec<(i64, f64)>,
}

impl Scoring<'_> {
    /// Nothing unless the arms run one model in several sets of weights, or a reference was named.
    pub(super) async fn divergences(&self) -> Result<Vec<Divergence>> {
        let mut sets = self.sets_of_weights().await;
        let weights = |arms: &[String]| Weights::of_arm(&self.run.manifest, &arms[0]);
        // Of two that are as fine, the built-in engine reads its own more quickly.
        sets.sort_by_key(|(model, arms)| (std::cmp::Reverse(weights(arms).bits()), model.identity.sha256.is_none()));
        let Some((finest, finest_arms)) = sets.first().cloned() else { return Ok(Vec::new()) };
        let reference = if let Scorer::Model(named) = self.scorer { named.clone() } else { finest };
        let finest = weights(&finest_arms);
        sets.retain(|(_, arms)| {
            let own = weights(arms);
            *arms == finest_arms || own.differ_in_quantization_alone(&finest) || own.known_same_model(&finest)
        });
        if sets.iter().all(|(model, _)| model.is(&reference)) {
            return Ok(Vec::new());
        }

        let texts = self.texts(&finest_arms)?;
        let Some(context) = texts.iter().map(|text| text.context).max() else { return Ok(Vec::new()) };
        self.progress.expect(texts.len() as u64 * sets.len() as u64);
        let read = match self.read_first(&reference, &texts, context, sets.len()).await {
            Ok(read) => read,
            Err(error) => return Ok(self.without_a_loss(&reference, &error)),
        };
        let mut entries = Vec::new();
        for (model, arms) in sets {
            let is_reference = model.is(&reference);
            let passages = match is_reference {
                true => read.iter().map(|(text, theirs)| compare(text, theirs, theirs)).collect(),
                false => self.read_again(&model, &read, context).await,
            };
            match passages {
                Ok(passages) => {
                    entries.push(Divergence { reference: reference.identity.clone(), arms, is_reference, passages })
                }
                Err(error) => entries.extend(self.without_a_loss(&model, &error)),
            }
        }
        Ok(entries)
    }

    fn without_a_loss(&self, model: &Model, error: &anyhow::Error) -> Vec<Divergence> {
        let cause = self.redactor.text(&format!("{error:#}"));
        self.progress.note(&format!("warning: no loss was measured with {}: {cause}", model.identity.name));
        Vec::new()
    }

    /// The weights that the built-in engine or an arm's own mlx-lm can load, each with the arms that ran them.
    async fn sets_of_weights(&self) -> Vec<(Model, Vec<String>)> {
        let started = self.run.manifest.arms.iter().filter(|arm| !arm.starts.is_empty()).filter_map(|arm| {
            let (_, Ready::Startable(launcher)) = self.ready(&arm.name)? else { return None };
            Some((arm, launcher.model()?, launcher.procedure(0, Path::new("")).ok()?.launch))
        });
        let groups = group_by(started, |(arm, name, _)| arm.server.model_sha256.as_deref().unwrap_or(name));
        if groups.len() < 2 && !matches!(self.scorer, Scorer::Model(_)) {
            return Vec::new();
        }
        let mut sets = Vec::new();
        for (_, arms) in groups {
            let name = arms[0].1;
            let model = if reference::is_gguf(Path::new(name)) {
                Model::find(name, Fetch::Never).await.ok().filter(Model::is_runnable)
            } else {
                arms.iter().find_map(|(.., launch)| Model::for_arm(name, launch))
            };
            sets.extend(model.map(|model| (model, arms.iter().map(|(arm, ..)| arm.name.clone()).collect())));
        }
        sets
    }

    /// Replies of the finest arms first, and those with short prompts. A loop would be too easy, and is cut off.
    fn texts(&self, finest: &[String]) -> Result<Vec<Text>> {
        const CANDIDATES: usize = 256;
        let rank = |it: &Record| {
            (!finest.contains(&it.arm), it.reply.usage.prompt_tokens.and_then(u64::checked_ilog2), it.round)
        };
        let mut records = Vec::new();
        self.run.each_record(|record| {
            records.extend(record.reply.is_complete().then_some(record));
            if records.len() == 2 * CANDIDATES {
                records.sort_by_key(rank);
                records.truncate(CANDIDATES);
            }
        })?;
        records.sort_by_key(rank);

        let (mut texts, mut seen, mut tokens, mut prompt_tokens) = (Vec::new(), HashSet::new(), 0, 0);
        for record in records.into_iter().filter(|record| seen.insert(record.comparable_output())) {
            let own = record.reply.usage;
            prompt_tokens += own.prompt_tokens.unwrap_or(0);
            if tokens >= TEXT_TOKENS || !texts.is_empty() && prompt_tokens > PROMPT_TOKENS {
                break;
            }
            let Some(prompt) = pairs::whole_prompt(&record, self.run, self.resolved) else { continue };
            let (case, round, index, sides) =
                (record.case.clone(), Some(record.round), record.index, [record.clone(), record]);
            let Ok([side, _]) = Side::both(&sides, true) else { continue };
            let mut excerpt = side.excerpt();
            tokens += match &mut excerpt {
                Excerpt::Text { chunks, stopped } => {
                    let (mut left, whole) = (before_second_turn(&chunks.concat()), chunks.len());
                    let fits = |chunk: &&String| left.checked_sub(chunk.len()).inspect(|&rest| left = rest).is_some();
                    let kept = chunks.iter().take(PASSAGE_CHUNKS).take_while(fits).count();
                    chunks.truncate(kept);
                    *stopped &= kept == whole;
                    own.completion_tokens.unwrap_or(whole as u64) * kept as u64 / whole.max(1) as u64
                }
                Excerpt::Message { .. } => own.completion_tokens.unwrap_or(0),
            };
            let pair = Pair { case, round, index, prompt, fields: Default::default(), sides, is_alike: true };
            let mut body = questions::body(&pair, 0);
            let context = questions::context(&body, own.prompt_tokens, &excerpt);
            (body["ignore_eos"], body["replies"]) = (false.into(), json!([excerpt]));
            texts.push(Text { case: pair.case, body, context });
        }
        let lacking = TEXT_TOKENS.saturating_sub(tokens) as usize / PASSAGE_CHUNKS;
        for (request, document) in DOCUMENTS.into_iter().take(lacking) {
            let beginning = &document[..document.floor_char_boundary(PASSAGE_CHUNKS * BYTES_A_TOKEN)];
            let excerpt = Excerpt::Text { chunks: vec![beginning.to_owned()], stopped: false };
            let messages = json!([{"role": "user", "content": request}]);
            let body =
                json!({"messages": messages, "chat_template_kwargs": {"enable_thinking": false}, "replies": [excerpt]});
            texts.push(Text {
                case: format!("{UNTIMED}document"),
                context: questions::context(&body, None, &excerpt),
                body,
            });
        }
        Ok(texts)
    }

    /// The texts that the reference takes, with its tokens and its likeliest choices. Under a budget, they end when it
    /// has had its share of the time that is left for all `readers`.
    async fn read_first<'t>(
        &self,
        reference: &Model,
        texts: &'t [Text],
        context: u64,
        readers: usize,
    ) -> Result<Vec<(&'t Text, Answer)>> {
        let allowance = self.resolved.and_then(|resolved| resolved.allowance.as_ref());
        let (began, share_s) = (Instant::now(), allowance.map_or(f64::INFINITY, |it| it.left_s() / readers as f64));
        let (engine, mut read) = (self.load(reference, context).await?, Vec::new());
        for text in texts {
            if !read.is_empty() && began.elapsed().as_secs_f64() > share_s {
                break;
            }
            let mut body = text.body.clone();
            body["top"] = LISTED.into();
            if let Ok(answer) = engine.ask(&body).await? {
                read.push((text, serde_json::from_value(answer)?));
            }
            self.progress.advance(1);
        }
        Ok(read)
    }

    async fn read_again(&self, model: &Model, read: &[(&Text, Answer)], context: u64) -> Result<Vec<Passage>> {
        let (engine, mut passages) = (self.load(model, context).await?, Vec::new());
        for (text, theirs) in read {
            let (mut body, places) = (text.body.clone(), &theirs.replies[0].tokens);
            let ids: Vec<i64> = places.iter().map(|place| place.id).collect();
            let listed: Vec<Vec<i64>> =
                places.iter().map(|place| place.logprobs.iter().map(|it| it.0).collect()).collect();
            (body["prompt_ids"], body["replies"]) = (json!(theirs.prompt_ids), json!([{"ids": ids, "listed": listed}]));
            let ours =
                engine.ask(&body).await?.map_err(|_| anyhow::anyhow!("it does not take the reference's tokens"))?;
            passages.push(compare(text, theirs, &serde_json::from_value(ours)?)?);
            self.progress.advance(1);
        }
        Ok(passages)
    }

    async fn load(&self, model: &Model, context: u64) -> Result<Engine> {
        self.progress.doing(format!("measuring the loss, {}", model.identity.name));
        Engine::start(model, context, false, &self.redactor, &self.writer.log(REFERENCE_LOG)).await
    }
}

fn compare(text: &Text, reference: &Answer, ours: &Answer) -> Result<Passage> {
    let (theirs, ours) = (&reference.replies[0].tokens, &ours.replies[0].tokens);
    let places = || theirs.iter().zip(ours);
    let spelt_alike = places().filter(|(theirs, ours)| theirs.text == ours.text).count();
    ensure!(
        ours.len() == theirs.len() && (spelt_alike + 1) as f64 >= SPELT_ALIKE * theirs.len() as f64,
        "its vocabulary is not the reference's"
    );
    let logprobs = |place: &Place| place.logprobs.iter().map(|it| it.1).collect::<Vec<_>>();
    Ok(Passage {
        case: text.case.clone(),
        tokens: theirs.len() as u32,
        agreed: places().filter(|(theirs, ours)| theirs.best_id == ours.best_id).count() as u32,
        kl: places().map(|(theirs, ours)| kl(&logprobs(theirs), &logprobs(ours))).sum(),
    })
}
