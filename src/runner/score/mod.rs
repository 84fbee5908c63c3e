//! Scores the arms' text, after all timing and with one model in memory at a time. The verdict is the analysis's.

pub(super) mod divergence;
mod excerpt;
mod logprobs;
mod message;
mod mlx;
mod pairs;
mod questions;
mod reference;
mod untimed;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use tempfile::TempDir;

use super::arm::{self, Ready};
use super::identity;
use super::progress::Progress;
use super::request::Sender;
use super::server::Server;
use crate::analysis::fidelity::{NO_REFERENCE, UNEXPLAINED_MARGIN};
use crate::analysis::weights::Weights;
use crate::model::{
    ArmIdentity, Comparison, Divergence, FidelityMethod, LeftOut, Record, Reference, ScoredPair, Scores,
};
use crate::plan::{Redactor, Resolved};
use crate::store::{Run, Writer};
use pairs::Selection;
use questions::Questions;
use reference::{Engine, Fetch, Model};
use untimed::Untimed;

/// The value of `reference` that asks the baseline for its logprobs.
pub(crate) const BASELINE: &str = "baseline";
/// How many untimed prompts give a verdict enough text.
const GREEDY_PROMPTS: usize = 16;
const SAMPLED_PROMPTS: usize = 24;
/// About 2,000 tokens.
const LONG_PROMPT_BYTES: u64 = 8192;
const FEWEST_PADDING_BYTES: u64 = 4000;
/// No arm's name begins so.
const REFERENCE_LOG: &str = "_reference";

/// What judges a run's text.
pub enum Scorer {
    Off,
    /// Nothing was asked for, so each baseline that may be asked gets the best that it allows.
    Default,
    Baseline,
    Model(Model),
}

impl Scorer {
    /// Refuses a reference that could not be used, before any time is spent.
    pub async fn prepare(resolved: &Resolved, _: &[Ready]) -> Result<Self> {
        match resolved.plan.reference.as_deref() {
            Some(name) => Self::named(name, &resolved.redactor).await,
            None => Ok(Self::Default),
        }
    }

    pub async fn named(name: &str, redactor: &Redactor) -> Result<Self> {
        let load = async || {
            let refusal = match Model::find(name, Fetch::Allowed).await {
                Ok(model) => return model.check_loads(redactor).await.map(|()| Self::Model(model)),
                Err(refusal) => refusal,
            };
            match Model::for_mlx(name, mlx::PROGRAM) {
                Some(model) if model.check_loads(redactor).await.is_ok() => Ok(Self::Model(model)),
                _ => Err(refusal),
            }
        };
        match name {
            NO_REFERENCE => Ok(Self::Off),
            BASELINE => Ok(Self::Baseline),
            _ => match load().await {
                Ok(scorer) => Ok(scorer),
                Err(error) => bail!(
                    "cannot use the reference `{name}`: {error:#}\n  \
                     help: --reference takes a model that `bench serve` or mlx-lm can load, `{BASELINE}` or `{NO_REFERENCE}`"
                ),
            },
        }
    }

    /// A model that a run names. No hub is asked for it, since the run may be a stranger's.
    pub async fn at_hand(name: &str, redactor: &Redactor) -> Result<Self> {
        let model = Model::find(name, Fetch::Never).await?;
        model.check_loads(redactor).await.map(|()| Self::Model(model))
    }

    /// The hash of the weights that it scores with.
    pub fn sha256(&self) -> Option<&str> {
        if let Self::Model(model) = self { model.identity.sha256.as_deref() } else { None }
    }

    /// The arms of a finished run, if this scorer asks them, and if they are still what they were.
    pub async fn reach_arms(&self, resolved: &Resolved, run: &Run) -> Result<Vec<Ready>> {
        if !matches!(self, Self::Baseline) {
            return Ok(Vec::new());
        }
        let (arms, identities): (Vec<_>, Vec<_>) = arm::prepare(resolved).await?.into_iter().unzip();
        for (before, now) in run.manifest.arms.iter().zip(identities) {
            identity::check_unchanged(before, &now).with_context(|| format!("cannot ask arm `{}`", now.name))?;
        }
        Ok(arms)
    }

    /// Scores the run that `writer` holds. An error is the run directory's; a reference's trouble is stored.
    ///
    /// Without `resolved` no long prompt can be rebuilt, and without `arms` no untimed prompt is sent.
    pub async fn score(&self, writer: &Writer, resolved: Option<&Resolved>, arms: &[Ready]) -> Result<()> {
        let run = Run::open(writer.dir())?;
        let redactor = resolved.map_or_else(|| Redactor::new(&run.manifest.plan), |it| it.redactor.clone());
        let scoring =
            Scoring { scorer: self, run: &run, writer, resolved, arms, redactor, progress: Progress::start() };
        let may_ask = run.manifest.arms.iter().any(|arm| scoring.ready(&arm.name).is_some());
        if matches!(self, Self::Off) || matches!(self, Self::Default) && !may_ask || run.manifest.arms.len() < 2 {
            return Ok(());
        }
        if may_ask {
            Divergence::save(&scoring.divergences().await?, writer.dir())?;
        }
        let summary = run.summarize()?;
        let comparable = summary.comparisons.iter().filter(|comparison| comparison.compared > 0);
        let comparisons = comparable.map(|comparison| (comparison, scoring.finer_first(comparison))).collect_vec();
        let mut scores = Vec::new();
        for judge in comparisons.iter().map(|(_, [judge, _])| *judge).unique() {
            let comparisons = comparisons.iter().copied().filter(|(_, arms)| arms[0] == judge).collect_vec();
            scores.extend(scoring.against(judge, &comparisons).await?);
        }
        scores.retain(|scores| !scores.drawn.is_empty() || !scores.probes.is_empty());
        // What the baseline would have written comes straight from its server.
        for pair in scores.iter_mut().flat_map(|scores| &mut scores.pairs) {
            for miss in pair.baseline.misses.iter_mut().chain(&mut pair.candidate.misses) {
                miss.expected = scoring.redactor.prompt(&miss.expected);
            }
        }
        Scores::save(&scores, writer.dir())
    }
}

struct Scoring<'a> {
    scorer: &'a Scorer,
    run: &'a Run,
    writer: &'a Writer,
    resolved: Option<&'a Resolved>,
    arms: &'a [Ready],
    redactor: Redactor,
    progress: Progress,
}

impl Scoring<'_> {
    /// The arm that judges comes first: the baseline, unless the candidate has the finer weights and can be asked.
    fn finer_first<'c>(&self, Comparison { baseline, candidate, .. }: &'c Comparison) -> [&'c str; 2] {
        let [ours, theirs] = [candidate, baseline].map(|arm| Weights::of_arm(&self.run.manifest, arm));
        let candidate_judges = ours.is_finer_than(&theirs) && self.ready(candidate).is_some();
        if candidate_judges { [candidate, baseline] } else { [baseline, candidate] }
    }

    /// Scores the comparisons that one arm judges, by its weights or its logprobs, unless a model was named.
    async fn against(&self, judge: &str, comparisons: &[(&Comparison, [&str; 2])]) -> Result<Vec<Scores>> {
        if matches!(self.scorer, Scorer::Default) && self.ready(judge).is_none() {
            return Ok(Vec::new());
        }
        let mut selections = pairs::select(self.run, comparisons, self.resolved)?;
        let probes = self.probes(&selections);
        self.add_untimed(&probes, &mut selections).await;
        if selections.iter().any(Selection::has_work) {
            let model = match self.scorer {
                Scorer::Model(model) => Some(model.clone()),
                Scorer::Default => self.own_weights(judge).await,
                Scorer::Off | Scorer::Baseline => None,
            };
            let done = match &model {
                Some(model) => self.by_reference(model, judge, &mut selections).await,
                None => self.by_logprobs(judge, &mut selections).await,
            };
            let (method, reference) = match model {
                Some(model) => (FidelityMethod::Reference, model.identity),
                None => {
                    let sha256 = self.identity(judge).and_then(|arm| arm.server.model_sha256.clone());
                    (FidelityMethod::Logprobs, Reference { name: judge.to_owned(), sha256 })
                }
            };
            if let Err(error) = &done {
                self.progress.note(&format!("warning: the text was not all judged: {error}"));
            }
            for selection in &mut selections {
                if !self.is_late() {
                    self.confirm(selection).await;
                }
                let scores = &mut selection.scores;
                // Nobody asked for logprobs, so a server that has none is left with the plain search of its text.
                if !matches!(self.scorer, Scorer::Default) || !scores.left_out.contains_key(&LeftOut::NoLogprobs) {
                    (scores.method, scores.reference) = (method, Some(reference.clone()));
                }
                scores.failure = done.as_ref().err().map(ToString::to_string);
            }
        }
        Ok(selections.into_iter().map(|selection| selection.scores).collect())
    }

    /// An arm's weights, if the built-in engine can load them, or an mlx-lm that is installed with the arm's program.
    async fn own_weights(&self, arm: &str) -> Option<Model> {
        let (_, Ready::Startable(launcher)) = self.ready(arm)? else { return None };
        let name = launcher.model()?;
        self.progress.doing("loading the reference".to_owned());
        let model = if reference::is_gguf(Path::new(name)) {
            Model::find(name, Fetch::Never).await.ok().filter(Model::is_runnable)?
        } else {
            Model::for_arm(name, &launcher.procedure(0, Path::new("")).ok()?.launch)?
        };
        model.check_loads(&self.redactor).await.ok().map(|()| model)
    }

    async fn by_reference(&self, model: &Model, judge: &str, selections: &mut [Selection]) -> Result<()> {
        if !model.is_runnable() {
            selections.iter_mut().for_each(|selection| selection.leave_all_out(LeftOut::NoEngine));
            return Ok(());
        }
        self.add_untimed(&self.plain_prompts(selections), selections).await;
        let questions = Questions::of(selections);
        self.progress.doing("loading the reference".to_owned());
        // On the GPU, a reference would share that GPU's faults, and prefer its text to a CPU baseline's.
        let on_cpu = self.identity(judge).is_some_and(|arm| arm.server.backend.as_deref() == Some("CPU"));
        match Engine::start(model, questions.context(), on_cpu, &self.redactor, &self.writer.log(REFERENCE_LOG)).await {
            Ok(engine) => {
                let answer =
                    async |it: &_| self.in_time(engine.answer(it)).await.unwrap_or(Ok(Err(LeftOut::OutOfTime)));
                questions.ask(selections, &self.progress, answer).await
            }
            Err(_) => {
                selections.iter_mut().for_each(|selection| selection.leave_all_out(LeftOut::ReferenceFailed));
                bail!("the reference did not start (see logs/{REFERENCE_LOG}.log)")
            }
        }
    }

    async fn by_logprobs(&self, judge: &str, selections: &mut [Selection]) -> Result<()> {
        let patience = Duration::try_from_secs_f64(self.run.manifest.plan.timeout)?;
        // One model is in memory at a time, so the judge is stopped while the other arms answer untimed prompts.
        let mut untimed = self.plain_prompts(selections);
        loop {
            let connected = self.connect(judge).await;
            let (_running, sender) = connected.inspect_err(|_| {
                selections.iter_mut().for_each(|selection| selection.leave_all_out(LeftOut::ReferenceFailed));
            })?;
            let sender = Sender { client: sender.client.untranslated(), ..sender };
            let Some(mut judge) = logprobs::Judge::new(&sender, patience, self.run.manifest.seed).await else {
                selections.iter_mut().for_each(|selection| selection.leave_all_out(LeftOut::NoLogprobs));
                return Ok(());
            };
            if untimed.is_empty() {
                return judge.score(selections, &self.progress).await;
            }
            drop(_running);
            self.add_untimed(&std::mem::take(&mut untimed), selections).await;
        }
    }

    /// A gate gets every kind. Any other run with long prompts gets planted facts, in a text nearly as long as its longest.
    fn probes(&self, selections: &[Selection]) -> Vec<Untimed> {
        let manifest = &self.run.manifest;
        let longest = selections.iter().map(|selection| selection.longest_prompt_bytes).max().unwrap_or_default();
        let mut probes = Vec::new();
        if self.is_gated() {
            probes.extend(Untimed::tool_calls());
            probes.extend(Untimed::two_streams(manifest));
        }
        if self.is_gated() || longest >= LONG_PROMPT_BYTES {
            probes.extend(Untimed::planted_facts(manifest.seed, (longest / 4 * 3).max(FEWEST_PADDING_BYTES) as usize));
        }
        probes
    }

    /// They are sampled if the run's own replies were.
    fn plain_prompts(&self, selections: &[Selection]) -> Vec<Untimed> {
        let wanting = selections.iter().filter(|selection| selection.wants_untimed).collect_vec();
        let mut pairs = wanting.iter().flat_map(|selection| &selection.pairs);
        let sampled = pairs.find(|pair| !pair.sides[0].request.asked().is_greedy);
        let mut fields = sampled.map(|pair| pair.fields.clone()).unwrap_or_default();
        fields.retain(|field, _| ["temperature", "top_k", "top_p", "min_p"].contains(&field.as_str()));
        let count = if sampled.is_some() { SAMPLED_PROMPTS } else { GREEDY_PROMPTS };
        let allowance = self.resolved.and_then(|resolved| resolved.allowance.as_ref());
        let count = allowance.map_or(count, |allowance| count.min(allowance.untimed_prompts()));
        if wanting.is_empty() { Vec::new() } else { Untimed::plain(&self.run.manifest, count, &fields) }
    }

    async fn add_untimed(&self, untimed: &[Untimed], selections: &mut [Selection]) {
        let mut replies: HashMap<String, Vec<Record>> = HashMap::new();
        for selection in selections {
            let arms = [selection.scores.baseline.clone(), selection.scores.candidate.clone()];
            let is_wanted = untimed.iter().any(|it| it.is_probe() || selection.wants_untimed);
            if !is_wanted || arms.iter().any(|arm| self.ready(arm).is_none()) {
                continue;
            }
            for arm in &arms {
                if !replies.contains_key(arm) {
                    replies.insert(arm.clone(), self.send_untimed(arm, untimed).await);
                }
            }
            for (it, ours, theirs) in itertools::izip!(untimed, &replies[&arms[0]], &replies[&arms[1]]) {
                it.add_to(selection, [ours, theirs]);
            }
        }
    }

    async fn send_untimed(&self, arm: &str, untimed: &[Untimed]) -> Vec<Record> {
        let Ok((_running, sender)) = self.connect(arm).await else {
            self.progress.note(&format!("warning: arm `{arm}` did not start again, so it got no untimed prompts"));
            return Vec::new();
        };
        self.progress.expect(untimed.len() as u64);
        self.progress.doing(format!("untimed prompts, {arm}"));
        Untimed::send_all(untimed, &sender, &self.redactor, &self.progress).await
    }

    /// Where only one of an arm's replies has a margin that no rounding explains, asks that prompt again.
    async fn confirm(&self, Selection { scores, pairs, .. }: &mut Selection) {
        for (side, arm) in [&scores.baseline, &scores.candidate].into_iter().enumerate() {
            let is_wild = |scored: &&mut ScoredPair| {
                !scored.steered
                    && scored.replies()[side].worst_miss().is_some_and(|miss| miss.margin >= UNEXPLAINED_MARGIN)
            };
            let Ok(scored) = scores.pairs.iter_mut().filter(is_wild).exactly_one() else { continue };
            let slot = (&scored.case, scored.round, scored.index);
            let Some(pair) = pairs.iter().find(|pair| (&pair.case, pair.round, pair.index) == slot) else { continue };
            let Ok((_running, sender)) = self.connect(arm).await else { continue };
            let body = pair.body(side, &sender, &pair.prompt, None, true);
            let (_, reply) = sender.client.complete(body.to_string().into_bytes()).await;
            let first = pair.sides[side].comparable_output();
            let again = Record { reply, ..pair.sides[side].clone() }.comparable_output();
            let reply = if side == 0 { &mut scored.baseline } else { &mut scored.candidate };
            let Some(miss) = reply.worst_miss() else { continue };
            let up_to_it = reply.text.get(..miss.at + miss.wrote.len()).filter(|_| !miss.wrote.is_empty());
            reply.repeated =
                again == first || up_to_it.is_some_and(|text| again.trim_start().starts_with(text.trim_start()));
        }
    }

    /// Reading one long prompt can take a good part of a budget, so it is given up at the deadline.
    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match self.resolved.and_then(|resolved| resolved.allowance.as_ref()) {
            None => Some(work.await),
            Some(_) if self.is_late() => None,
            Some(allowance) => tokio::time::timeout_at(allowance.deadline.into(), work).await.ok(),
        }
    }

    fn is_late(&self) -> bool {
        self.resolved.is_some_and(Resolved::is_late)
    }

    fn is_gated(&self) -> bool {
        self.resolved.is_some_and(|resolved| resolved.sends_probes)
    }

    fn identity(&self, arm: &str) -> Option<&ArmIdentity> {
        self.run.manifest.arms.iter().find(|it| it.name == arm)
    }

    /// An arm that may be sent more requests. An attached one may only under a gate, or if a reference was asked for.
    fn ready(&self, arm: &str) -> Option<(&Resolved, &Ready)> {
        let ready = self.arms.get(self.run.manifest.arms.iter().position(|it| it.name == arm)?)?;
        let was_asked = !matches!(self.scorer, Scorer::Default) || self.is_gated();
        self.resolved.zip((was_asked || matches!(ready, Ready::Startable(_))).then_some(ready))
    }

    /// The start of a server here is no measurement, and the manifest does not list it.
    async fn connect(&self, arm: &str) -> Result<(Option<Server>, Sender)> {
        let failed = || format!("arm `{arm}` could not be started again");
        match self.ready(arm).with_context(failed)? {
            (_, Ready::Attached(sender)) => Ok((None, sender.clone())),
            (resolved, Ready::Startable(launcher)) => {
                self.progress.doing(format!("starting {arm}, to judge its text"));
                let launcher = launcher.for_probes(if self.is_gated() { untimed::STREAMS } else { 1 });
                let cache = Arc::new(TempDir::with_prefix("bench-cache-").with_context(failed)?);
                let started = Server::start(&launcher, cache, &self.writer.log(arm), resolved).await;
                started.map(|(server, sender, _)| (Some(server), sender)).with_context(failed)
            }
        }
    }
}
