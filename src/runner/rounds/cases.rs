//! One arm on one case: its prompt sized, its requests sent and its records saved.

use std::sync::Arc;

use anyhow::Result;

use super::{Live, Rounds};
use crate::model::{Batch, Outcome, Plan, Record, Reply};
use crate::plan::Block;
use crate::runner::batch::{self, Pace, Pending};
use crate::runner::marker::{self, Slot};
use crate::runner::request::Sender;
use crate::runner::server::Server;
use crate::runner::{Runner, fit, seed};
use crate::workload::{Case, Padding};

impl Rounds<'_> {
    /// Finds the padding of every case that has none yet, by preference on an arm that can count tokens.
    pub(super) async fn size(&mut self, block: &Block) -> Result<()> {
        for (arm, unit) in &block.steps {
            let Runner { resolved, manifest, .. } = &mut *self.runner;
            let case = &resolved.cases[unit.start];
            let model = fit::model_key(&resolved.plan.arms[*arm]);
            let holds = |live: &Live| fit::exceeds_by_name(case, context(&resolved.plan, *arm, live)).is_none();
            let settled = fit::padding(manifest, model, case).is_some() || self.sizer.refusal(case, model).is_some();
            if settled || !self.live.get(arm).is_some_and(holds) {
                continue;
            }
            self.progress.doing(format!("sizing {}", case.info.id));
            let peers = self.live.iter().filter(|(peer, _)| fit::model_key(&resolved.plan.arms[**peer]) == model);
            let senders: Vec<&Sender> = peers.map(|(_, live)| &live.sender).collect();
            match self.sizer.size(case, model, manifest.seed, &senders).await {
                Ok(None) => {}
                Ok(Some(bytes)) => {
                    manifest.padding.entry(model.to_owned()).or_default().insert(case.sizing_key(), bytes);
                    self.save()?;
                }
                Err(error) => {
                    let error = error.context(format!("cannot size `{}`", case.info.id));
                    self.fail(*arm, error)?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn run_case(&mut self, arm: usize, case: &Case, round: u32, attempt: u32) -> Result<()> {
        let info = &case.info;
        let name = self.plan().arms[arm].name.clone();
        let blank = Record {
            workload: info.workload.clone(),
            case: info.id.clone(),
            arm: name,
            round,
            attempt,
            ..Default::default()
        };
        let Some(live) = self.live.get(&arm) else { return Ok(()) };
        let Runner { resolved, manifest, .. } = &*self.runner;
        let model = fit::model_key(&resolved.plan.arms[arm]);
        let bytes = fit::padding(manifest, model, case);
        let (run_seed, padding) = (manifest.seed, Padding { seed: manifest.seed, bytes: bytes.unwrap_or(0) });
        let prompt = |runner: &Runner, index| {
            marker::prompt(
                runner,
                &case.of_request(index, &runner.writer.annex),
                Slot { round, index, attempt },
                padding,
            )
        };

        let obstacle = match &live.server {
            None if info.restart => Some("bench restarts only servers that it started".to_owned()),
            _ if let Some(reason) = self.sizer.refusal(case, model) => Some(reason.clone()),
            _ => {
                fit::exceeds(case, || prompt(self.runner, 0), &live.sender.client, context(&resolved.plan, arm, live))
                    .await
            }
        };
        if let Some(reason) = obstacle {
            let reply = Reply { outcome: Outcome::Skipped { reason }, ..Default::default() };
            let batch_started_ms = jiff::Timestamp::now().as_millisecond();
            return self.runner.writer.append(&Record {
                batch_started_ms,
                reply,
                batch: Some(Batch::default()),
                ..blank
            });
        }
        if info.restart {
            let cache = self.live.remove(&arm).and_then(|live| live.server).map(|server| Arc::clone(&server.cache));
            self.bring_up(arm, round, cache).await?;
        }

        let Some(live) = self.live.get(&arm) else { return Ok(()) };
        let request = |index| {
            let (body, request) = live.sender.build(case, &prompt(self.runner, index), &self.runner.resolved.redactor);
            Pending { body, record: Record { index, request, ..blank.clone() } }
        };
        let requests = (0..info.requests).map(request).collect();
        let pace = seed::arrivals(run_seed, round, info).map_or(Pace::Closed(info.concurrency as usize), Pace::Open);
        self.progress.doing(format!("round {round} of {}, {}, {}", self.runner.manifest.rounds, blank.arm, info.id));
        self.measure(arm, requests, &pace).await
    }

    async fn measure(&mut self, arm: usize, requests: Vec<Pending>, pace: &Pace) -> Result<()> {
        let Some(live) = self.live.get(&arm) else { return Ok(()) };
        let Runner { resolved, writer, .. } = &mut *self.runner;
        let mut failures = Vec::new();
        let save = |mut record: Record| {
            if let Outcome::Failed { message, .. } = &mut record.reply.outcome {
                *message = resolved.redactor.text(message);
                failures.push(format!("arm `{}` failed on `{}`: {message}", record.arm, record.case));
            }
            writer.append(&record)
        };
        let engine = live.server.as_ref().and_then(Server::pid);
        batch::run(&live.sender.client, requests, pace, (&self.sampler, engine), save).await?;

        let failed = !failures.is_empty();
        self.progress.warn_once(failures);
        if let Some(server) = &live.server
            && let Err(error) = server.check_alive(failed).await
        {
            self.fail(arm, error)?;
        }
        Ok(())
    }
}

/// What the server says that it holds, or else what the plan says.
fn context(plan: &Plan, arm: usize, live: &Live) -> Option<u64> {
    live.sender.client.identity().context_tokens.or(plan.arms[arm].context.map(|length| length.0))
}
