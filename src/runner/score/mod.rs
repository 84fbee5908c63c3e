//! Scores the arms' text, after all timing and with one model in memory at a time. The verdict is the analysis's.

mod excerpt;
mod logprobs;
mod pairs;
mod questions;
mod reference;
mod untimed;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use tempfile::TempDir;

use super::arm::{self, Ready};
use super::progress::Progress;
use super::request::Sender;
use super::server::Server;
use super::{identity, marker};
use crate::analysis::fidelity::{NO_REFERENCE, UNTIMED_FOR_LOGPROBS, UNTIMED_FOR_REFERENCE};
use crate::model::{ArmIdentity, Comparison, FidelityMethod, Reference, Scores};
use crate::plan::{Redactor, Resolved};
use crate::store::{Run, Writer};
use logprobs::Baseline;
use pairs::{Exchange, Selection};
use questions::{Answer, Question, Questions};
use reference::{Engine, Fetch, Model};
use untimed::Untimed;

/// The value of `reference` that asks the baseline for its logprobs.
pub(crate) const BASELINE: &str = "baseline";
/// A comparison with fewer different replies a round than this gets untimed prompts.
const ENOUGH_REPLIES: usize = 16;
/// No arm's name begins so.
const REFERENCE_LOG: &str = "_reference";

/// What judges a run's text.
pub enum Scorer {
    Off,
    /// Nothing was asked for, so each started baseline gets the best that it allows.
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
            let model = Model::find(name, Fetch::Allowed).await?;
            model.check_loads(redactor).await.map(|()| Self::Model(model))
        };
        match name {
            NO_REFERENCE => Ok(Self::Off),
            BASELINE => Ok(Self::Baseline),
            _ => match load().await {
                Ok(scorer) => Ok(scorer),
                Err(error) => bail!(
                    "cannot use the reference `{name}`: {error:#}\n  \
                     help: --reference takes a model that `bench serve` can load, `{BASELINE}` or `{NO_REFERENCE}`"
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
        let has_judge = match self {
            Self::Off => false,
            Self::Default => arms.iter().any(|arm| matches!(arm, Ready::Startable(_))),
            Self::Baseline | Self::Model(_) => true,
        };
        let run = Run::open(writer.dir())?;
        if !has_judge || run.manifest.arms.len() < 2 {
            return Ok(());
        }
        let summary = run.summarize()?;
        let differing: Vec<&Comparison> = summary.comparisons.iter().filter(|it| it.identical < it.compared).collect();
        let redactor = resolved.map_or_else(|| Redactor::new(&run.manifest.plan), |it| it.redactor.clone());
        let scoring =
            Scoring { scorer: self, run: &run, writer, resolved, arms, redactor, progress: Progress::start() };
        let mut scores = Vec::new();
        for baseline in differing.iter().map(|comparison| &comparison.baseline).unique() {
            let comparisons: Vec<_> = differing.iter().copied().filter(|it| it.baseline == *baseline).collect();
            scores.extend(scoring.against(baseline, &comparisons).await?);
        }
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
    /// Scores the comparisons that share a baseline.
    async fn against(&self, baseline: &str, comparisons: &[&Comparison]) -> Result<Vec<Scores>> {
        let model = match self.scorer {
            Scorer::Model(model) => Some(model.clone()),
            Scorer::Default if self.ready(baseline).is_none() => return Ok(Vec::new()),
            Scorer::Default => self.own_weights(baseline).await,
            Scorer::Off | Scorer::Baseline => None,
        };
        let rebuild = |record: &_| match self.resolved {
            Some(resolved) => marker::rebuild(resolved, &self.run.manifest, record),
            None => Vec::new(),
        };
        let mut selections = pairs::select(self.run, comparisons, rebuild)?;
        let (method, reference) = match &model {
            Some(model) => (FidelityMethod::Reference, model.identity.clone()),
            None => {
                let arm = self.run.manifest.arms.iter().find(|arm| arm.name == baseline);
                let sha256 = arm.and_then(|arm| arm.server.model_sha256.clone());
                (FidelityMethod::Logprobs, Reference { name: baseline.to_owned(), sha256 })
            }
        };
        let done = match &model {
            _ if selections.iter().all(|selection| selection.pairs.is_empty()) => Ok(()),
            Some(model) => self.by_reference(model, baseline, &mut selections).await,
            None => self.by_logprobs(baseline, &mut selections).await,
        };
        let failure = done.err().map(|error| error.to_string());
        // Nobody asked for logprobs, so a server that has none is left with the plain search of its text.
        let is_unscored = matches!(self.scorer, Scorer::Default) && failure.as_deref() == Some(logprobs::NOT_OFFERED);
        let finish = |Selection { scores, .. }| match is_unscored {
            true => Scores { failure: failure.clone(), ..scores },
            false => Scores { method, reference: Some(reference.clone()), failure: failure.clone(), ..scores },
        };
        Ok(selections.into_iter().map(finish).collect())
    }

    /// The baseline's weights, if the built-in engine can load them.
    async fn own_weights(&self, baseline: &str) -> Option<Model> {
        let (resolved, Ready::Startable(launcher)) = self.ready(baseline)? else { return None };
        // Any other program that uses this library has no `serve` command.
        let is_bench = cfg!(feature = "engine") && !resolved.command.is_empty();
        let file = launcher.model().filter(|file| is_bench && reference::is_gguf(Path::new(file)))?;
        self.progress.doing("loading the reference".to_owned());
        let model = Model::find(file, Fetch::Never).await.ok()?;
        model.check_loads(&self.redactor).await.ok().map(|()| model)
    }

    async fn by_reference(&self, model: &Model, baseline: &str, selections: &mut [Selection]) -> Result<()> {
        ensure!(cfg!(feature = "engine"), reference::NO_ENGINE);
        self.add_untimed(baseline, selections, UNTIMED_FOR_REFERENCE).await;
        let questions = Questions::of(selections, |sides, arm| reference::body(&sides[arm].body));
        self.progress.doing("loading the reference".to_owned());
        // On the GPU, a reference would share that GPU's faults, and prefer its text to a CPU baseline's.
        let is_cpu_baseline = |arm: &ArmIdentity| arm.name == baseline && arm.server.backend.as_deref() == Some("CPU");
        let (on_cpu, log) = (self.run.manifest.arms.iter().any(is_cpu_baseline), self.writer.log(REFERENCE_LOG));
        let engine = Engine::start(model, questions.context(), on_cpu, &self.redactor, &log).await;
        let engine = engine.with_context(|| format!("the reference did not start (see logs/{REFERENCE_LOG}.log)"))?;
        questions.ask(selections, &self.progress, async |question| engine.answer(question).await).await
    }

    async fn by_logprobs(&self, baseline: &str, selections: &mut [Selection]) -> Result<()> {
        let patience = Duration::try_from_secs_f64(self.run.manifest.plan.timeout)?;
        let (mut server, mut sender) = self.connect(baseline).await?;
        ensure!(Baseline { sender: &sender, patience }.offers_logprobs().await, logprobs::NOT_OFFERED);
        if selections.iter().any(|selection| self.wants_untimed(selection)) {
            drop(server);
            self.add_untimed(baseline, selections, UNTIMED_FOR_LOGPROBS).await;
            (server, sender) = self.connect(baseline).await?;
        }
        let (_running, baseline) = (server, Baseline { sender: &sender, patience });
        let questions = Questions::of(selections, |[baseline, _], _| baseline.body.clone());
        questions.ask(selections, &self.progress, async |question| baseline.answer(question).await).await
    }

    fn wants_untimed(&self, Selection { scores, pairs, replies }: &Selection) -> bool {
        let may_ask = [&scores.baseline, &scores.candidate].iter().all(|arm| self.ready(arm).is_some());
        may_ask && !pairs.is_empty() && *replies < ENOUGH_REPLIES
    }

    async fn add_untimed(&self, baseline: &str, selections: &mut [Selection], count: usize) {
        let untimed = Untimed::draw(&self.run.manifest, count);
        let mut replies: HashMap<String, Vec<Exchange>> = HashMap::new();
        for selection in selections.iter_mut().filter(|selection| self.wants_untimed(selection)) {
            let arms = [baseline.to_owned(), selection.scores.candidate.clone()];
            for arm in &arms {
                if !replies.contains_key(arm) {
                    replies.insert(arm.clone(), self.send_untimed(arm, &untimed).await);
                }
            }
            for (case, ours, theirs) in itertools::izip!(untimed.case_ids(), &replies[&arms[0]], &replies[&arms[1]]) {
                selection.add_untimed(case, [ours.clone(), theirs.clone()]);
            }
        }
    }

    async fn send_untimed(&self, arm: &str, untimed: &Untimed) -> Vec<Exchange> {
        let count = untimed.case_ids().count();
        self.progress.expect(count as u64);
        let mut replies = Vec::new();
        if let Ok((_running, sender)) = self.connect(arm).await {
            self.progress.doing(format!("untimed prompts, {arm}"));
            replies = untimed.send(&sender, &self.progress).await;
            replies.iter_mut().for_each(|exchange| self.redactor.reply(&mut exchange.reply));
        }
        if replies.len() < count {
            self.progress.note(&format!("warning: arm `{arm}` answered {} of {count} untimed prompts", replies.len()));
        }
        replies
    }

    /// An arm that may be sent more requests. An attached one may only if a reference was asked for.
    fn ready(&self, arm: &str) -> Option<(&Resolved, &Ready)> {
        let ready = self.arms.get(self.run.manifest.arms.iter().position(|it| it.name == arm)?)?;
        let is_allowed = matches!(ready, Ready::Startable(_)) || !matches!(self.scorer, Scorer::Default);
        self.resolved.zip(is_allowed.then_some(ready))
    }

    /// The start of a server here is no measurement, and the manifest does not list it.
    async fn connect(&self, arm: &str) -> Result<(Option<Server>, Sender)> {
        let failed = || format!("arm `{arm}` could not be started again");
        match self.ready(arm).with_context(failed)? {
            (_, Ready::Attached(sender)) => Ok((None, sender.clone())),
            (resolved, Ready::Startable(launcher)) => {
                self.progress.doing(format!("starting {arm}, to judge its text"));
                let cache = Arc::new(TempDir::with_prefix("bench-cache-").with_context(failed)?);
                let started = Server::start(launcher, cache, &self.writer.log(arm), resolved).await;
                started.map(|(server, sender, _)| (Some(server), sender)).with_context(failed)
            }
        }
    }
}
