//! Fits prompts to their target length, and finds those that an arm cannot hold.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result, anyhow};

use super::request::Sender;
use super::seed;
use crate::model::{Arm, Manifest, Prompt};
use crate::wire::Client;
use crate::workload::sizing::{self, Calibration};
use crate::workload::{Case, Padding};

/// Arms with the same key get the same text.
pub fn model_key(arm: &Arm) -> &str {
    arm.labels.model.as_deref().unwrap_or_default()
}

/// The bytes of padding that a case gets; null until it has been sized.
pub fn padding(manifest: &Manifest, model: &str, case: &Case) -> Option<usize> {
    if !case.needs_sizing() {
        return Some(0);
    }
    manifest.padding.get(model)?.get(&case.sizing_key()).copied()
}

/// The server failed while a prompt was sized. Any other error in sizing means that the case cannot have that length.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct ProbeFailed(anyhow::Error);

#[derive(Default)]
pub struct Sizer {
    /// By model, workload and task.
    calibrations: HashMap<[String; 3], Calibration>,
    /// Why a case cannot be brought to its length, by model and sizing key.
    refusals: HashMap<[String; 2], String>,
}

impl Sizer {
    /// Asks the first of `senders` that has a tokenize route, or else probes the first. Null is a [`Self::refusal`].
    pub async fn size(&mut self, case: &Case, model: &str, seed: u64, senders: &[&Sender]) -> Result<Option<usize>> {
        match self.find(case.sizing_case(), model, seed, senders).await {
            Err(error) if !error.is::<ProbeFailed>() => {
                self.refusals.insert([model.to_owned(), case.sizing_key()], format!("{error:#}"));
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    pub fn refusal(&self, case: &Case, model: &str) -> Option<&String> {
        self.refusals.get(&[model.to_owned(), case.sizing_key()])
    }

    async fn find(&mut self, case: &Case, model: &str, seed: u64, senders: &[&Sender]) -> Result<usize> {
        let key = [model, &case.info.workload, &case.info.task].map(str::to_owned);
        // A trace has too many lengths to count each, so it is calibrated once.
        if let Some(calibration) = self.calibrations.get(&key).filter(|_| case.is_traced()) {
            return calibration.bytes_for(case);
        }
        let marker = seed::marker(seed, 0, &case.info, 0, 0);
        let counter = first_that_counts(senders, &case.prompt(&marker, Padding { seed, bytes: 0 })).await;
        let sender = senders.first().context("no arm is up")?;
        let count = async |prompt: &Prompt| match counter {
            Some(client) => Ok(client
                .count_tokens(prompt)
                .await
                .ok_or_else(|| ProbeFailed(anyhow!("the tokenize route failed")))?),
            None => {
                let reply = sender.ask(prompt, 1).await.map_err(|refused| ProbeFailed(refused.into()))?;
                let count = reply.usage.prompt_tokens;
                count.context("the server reports no token counts, so no prompt can be brought to a length")
            }
        };
        if counter.is_some() && !case.is_traced() {
            return sizing::by_counting(case, seed, &marker, count).await;
        }
        let calibration = match self.calibrations.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(Calibration::measure(case, seed, count).await?),
        };
        calibration.bytes_for(case)
    }
}

async fn first_that_counts<'a>(senders: &[&'a Sender], prompt: &Prompt) -> Option<&'a Client> {
    for Sender { client, .. } in senders {
        if client.count_tokens(prompt).await.is_some() {
            return Some(client);
        }
    }
    None
}

/// A lower cap for a case, if the one that it has does not fit one of the arms' `contexts`. A context that cannot hold
/// the case at all sets no cap, because its arm skips the case.
pub async fn lower_cap(
    case: &Case,
    cap: u32,
    prompt: impl FnOnce() -> Prompt,
    client: &Client,
    contexts: &[u64],
) -> Option<u32> {
    /// Another arm's template, or another round's marker, may take a few more tokens.
    const MARGIN: u64 = 32;
    let (estimate, least) = (case.estimated_prompt_tokens(), case.reply_room());
    if least >= cap.into() || contexts.iter().all(|&context| estimate + u64::from(cap) <= context) {
        return None;
    }
    let prompt_tokens = client.count_tokens(&prompt()).await.unwrap_or(estimate);
    let rooms = contexts.iter().map(|context| context.saturating_sub(prompt_tokens));
    let room = rooms.filter(|room| (least..cap.into()).contains(room)).min()?;
    Some(room.saturating_sub(MARGIN).max(least) as u32)
}

/// Why a context cannot hold a case, judging by its nominal length alone.
pub fn exceeds_by_name(case: &Case, context: Option<u64>) -> Option<String> {
    too_long(case.info.context?, case, context?)
}

/// Why a context cannot hold a case. Where nothing can be counted, the server's own refusal decides.
pub async fn exceeds(
    case: &Case,
    prompt: impl FnOnce() -> Prompt,
    client: &Client,
    context: Option<u64>,
) -> Option<String> {
    if let Some(reason) = exceeds_by_name(case, context) {
        return Some(reason);
    }
    too_long(case.estimated_prompt_tokens(), case, context?)?;
    too_long(client.count_tokens(&prompt()).await?, case, context?)
}

fn too_long(prompt_tokens: u64, case: &Case, context: u64) -> Option<String> {
    let reply = case.reply_room();
    (prompt_tokens + reply > context)
        .then(|| format!("{prompt_tokens} prompt tokens and {reply} for the reply do not fit a context of {context}"))
}
