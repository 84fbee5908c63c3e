//! One arm on one case: its requests built and sent, and its records saved.

mod prepare;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::{Live, Rounds};
use crate::model::{Arm, ArmIdentity, Batch, Failure, Outcome, Plan, Prompt, Record, Reply, Request};
use crate::runner::batch::{self, Pace, Pending, Queue, Ran};
use crate::runner::marker::{self, Slot};
use crate::runner::recording::Recording;
use crate::runner::request::takes_no_tools;
use crate::runner::reuse::Trail;
use crate::runner::server::Server;
use crate::runner::{Runner, fit, seed};
use crate::workload::{Case, Padding};

impl Rounds<'_> {
    pub(super) async fn run_case(
        &mut self,
        arm: usize,
        case: &Case,
        round: u32,
        attempt: u32,
        trail: &mut Trail,
    ) -> Result<()> {
        let info = &case.info;
        let name = self.plan().arms[arm].name.clone();
        let mut blank = Record {
            workload: info.workload.clone(),
            case: info.id.clone(),
            arm: name,
            round,
            attempt,
            ..Default::default()
        };
        let slot = Slot { round, index: 0, attempt };
        self.learn_if_tools_are_taken(arm, case).await;
        self.end_if_outgrown(arm, case, slot).await?;
        if let Some(reason) = self.obstacle(arm, case, slot).await {
            let reply = Reply { outcome: Outcome::Skipped { reason }, ..Default::default() };
            let batch_started_ms = jiff::Timestamp::now().as_millisecond();
            return self.runner.writer.append(&Record {
                batch_started_ms,
                reply,
                batch: Some(Batch::default()),
                ..blank
            });
        }
        if info.restart
            && let Some(live) = self.live.remove(&arm)
        {
            let cache = live.server.map(|server| Arc::clone(&server.cache));
            self.bring_up(arm, round, cache).await?;
        }

        self.fit_caps(arm, case, slot).await;
        if let Some((turn, live)) = info.turn.as_ref().zip(self.live.get(&arm)) {
            let prompt = prompt(self.runner, arm, case, slot);
            let rendered = if turn.is_side { None } else { live.sender.render(case, &prompt).await };
            blank.request.reuse = Some(trail.add(turn, &prompt, rendered, &self.runner.resolved.redactor));
        }
        let is_repeat = self.histories[arm].begin(case);
        while self.measure(arm, case, &blank, is_repeat).await? == Ran::WithRefusedField {}
        if self.runner.manifest.has_no_room(&blank.arm, info) { self.save() } else { Ok(()) }
    }

    /// The context of each arm for which it is known.
    fn contexts(&self) -> impl Iterator<Item = u64> {
        let known = |at: usize, planned: &Arm, identity: &ArmIdentity| match self.live.get(&at) {
            Some(live) => context(self.plan(), at, live),
            None => identity.server.context_tokens.or(planned.context.map(|length| length.0)),
        };
        let arms = self.plan().arms.iter().zip(&self.runner.manifest.arms).enumerate();
        arms.filter_map(move |(at, (arm, identity))| known(at, arm, identity))
    }

    /// Ends a conversation at a turn that the arm is known to have no room for.
    async fn end_if_outgrown(&mut self, arm: usize, case: &Case, slot: Slot) -> Result<()> {
        let name = self.plan().arms[arm].name.clone();
        let is_open = case.info.turn.is_some() && self.runner.manifest.stops(&name, &case.info, slot.round).is_none();
        let (true, Some(live)) = (is_open, self.live.get(&arm)) else { return Ok(()) };
        let (prompt, room) = (|| prompt(self.runner, arm, case, slot), context(self.plan(), arm, live));
        let Some(reason) = fit::exceeds(case, prompt, &live.sender.client, room).await else { return Ok(()) };
        let cause = format!("{reason}, which is that of `{name}`");
        self.runner.manifest.end_conversation_at(&case.info, &name, slot.round, &cause);
        self.save()
    }

    /// Lowers, for all arms, each cap that some arm is known to have no room for.
    async fn fit_caps(&mut self, arm: usize, case: &Case, slot: Slot) {
        let Some(live) = self.live.get(&arm) else { return };
        let contexts: Vec<u64> = self.contexts().collect();
        for part in case.parts() {
            let prompt = || prompt(self.runner, arm, &part.with_replies(&self.runner.manifest), slot);
            let cap = part.cap(&self.runner.manifest);
            if let Some(lower) = fit::lower_cap(part, cap, prompt, &live.sender.client, &contexts).await {
                self.runner.manifest.lowered_caps.insert(part.key(), lower);
            }
        }
    }

    /// Why a running arm must skip the case. A mix or a trace is sent whole or not at all, so that arms do equal work.
    async fn obstacle(&self, arm: usize, case: &Case, slot: Slot) -> Option<String> {
        let live = self.live.get(&arm)?;
        if let Some(outgrown) = self.runner.manifest.stops(&self.plan().arms[arm].name, &case.info, slot.round) {
            return Some(outgrown.reason.clone());
        }
        if case.info.restart && live.server.is_none() {
            return Some("bench restarts only servers that it started".to_owned());
        }
        for part in case.parts() {
            let prompt = || prompt(self.runner, arm, &part.with_replies(&self.runner.manifest), slot);
            let reason = match live.sender.cannot_send(prompt).or_else(|| self.lack(arm, part)) {
                None => fit::exceeds(part, prompt, &live.sender.client, context(self.plan(), arm, live)).await,
                lack => lack,
            };
            match reason {
                Some(reason) if case.has_members() => return Some(format!("its request `{}`: {reason}", part.info.id)),
                Some(reason) => return Some(reason),
                None => {}
            }
        }
        None
    }

    async fn measure(&mut self, arm: usize, case: &Case, blank: &Record, is_repeat: bool) -> Result<Ran> {
        let Some(live) = self.live.get(&arm) else { return Ok(Ran::Through) };
        let (round, attempt, manifest) = (blank.round, blank.attempt, &self.runner.manifest);
        let arrivals = case.arrivals().map(<[_]>::to_vec).or_else(|| seed::arrivals(manifest.seed, round, &case.info));
        let pace = arrivals.map_or(Pace::Closed(case.info.concurrency as usize), Pace::Open);
        self.progress.doing(format!("round {round} of {}, {}, {}", manifest.rounds, blank.arm, blank.case));

        let window = context(self.plan(), arm, live);
        // A large batch builds requests and saves records by turns.
        let runner = RefCell::new(&mut *self.runner);
        let (mut recording, history) = (Recording::default(), &mut self.histories[arm]);
        // By the request's index: the cap that it is being tried with, after the server had no room for a higher one.
        let tried_caps = RefCell::new(HashMap::new());
        let build = |index, cap: Option<u32>| {
            let runner = runner.borrow();
            let mut case = case.of_request(index, &runner.manifest);
            let prompt = prompt(&runner, arm, &case, Slot { round, index, attempt });
            let mut tried_caps = tried_caps.borrow_mut();
            tried_caps.extend(cap.map(|cap| (index, cap)));
            case.info.max_tokens = tried_caps.get(&index).copied().unwrap_or(case.cap(&runner.manifest));
            let (mut body, request) = live.sender.build(&case, &prompt, &runner.resolved.redactor);
            let request = Request { reuse: blank.request.reuse.clone(), ..request };
            body.shrink_to_fit();
            let lower_cap = case.lower_cap(case.info.max_tokens);
            Pending { body, record: Record { index, request, ..blank.clone() }, lower_cap }
        };
        let save = |mut record: Record| {
            let Runner { resolved, writer, manifest, .. } = &mut **runner.borrow_mut();
            if let Some(cap) = tried_caps.borrow_mut().remove(&record.index)
                && record.reply.is_complete()
            {
                let part = case.of_request(record.index, manifest);
                manifest.lowered_caps.insert(part.key(), cap.min(part.cap(manifest)));
            }
            if let Some(batch) = &mut record.batch {
                batch.is_repeat = is_repeat;
            }
            history.add(case, &record);
            if batch::refused_as_too_long(&record).is_some() {
                let tokens = case.estimated_prompt_tokens();
                let room = window.map_or("its context".to_owned(), |tokens| format!("its context of {tokens}"));
                let cause = format!("`{}` refused about {tokens} prompt tokens as too long for {room}", record.arm);
                manifest.end_conversation_at(&case.info, &record.arm, round, &cause);
            }
            // Among different requests it stays a failure, or the others would pass for the whole.
            if let Some(reason) = reason_to_skip(&record).filter(|_| !case.has_members()) {
                record.reply.outcome = Outcome::Skipped { reason };
            }
            recording.save(record, &resolved.redactor, writer)
        };
        let engine = live.server.as_ref().and_then(Server::pid);
        let requests = Queue::new(case.info.requests, build);
        let ran = batch::run(&live.sender, requests, &pace, (&self.sampler, engine), save).await?;
        self.close_batch(arm, recording).await?;
        Ok(ran)
    }
}

/// Why the server cannot take a case at all, if its refusal says so.
fn reason_to_skip(record: &Record) -> Option<String> {
    match &record.reply.outcome {
        Outcome::Failed { kind: Failure::ToolsUnsupported, message, .. } => Some(takes_no_tools(message)),
        _ => batch::refused_as_too_long(record).map(|message| format!("too long for the context: {message}")),
    }
}

/// The prompt of one request, whose case [`Case::of_request`] gave.
fn prompt(runner: &Runner, arm: usize, case: &Case, slot: Slot) -> Prompt {
    let bytes = fit::padding(&runner.manifest, fit::model_key(&runner.resolved.plan.arms[arm]), case).unwrap_or(0);
    marker::prompt(runner, case, slot, Padding { seed: runner.manifest.seed, bytes })
}

/// What the server says that it holds, or else what it was started with, or what the plan says.
fn context(plan: &Plan, arm: usize, live: &Live) -> Option<u64> {
    let window = live.server.as_ref().and_then(|server| server.window);
    live.sender.client.identity().context_tokens.or(window).or(plan.arms[arm].context.map(|length| length.0))
}
