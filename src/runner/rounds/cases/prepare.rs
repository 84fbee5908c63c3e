//! What a prompt needs from a server before it can be built: the replies that it follows, and the size of its padding.

use anyhow::{Result, ensure};

use super::context;
use crate::plan::Block;
use crate::runner::request::Sender;
use crate::runner::rounds::{Live, Rounds};
use crate::runner::{Runner, fit, seed};
use crate::workload::{Case, Padding};

impl Rounds<'_> {
    /// Readies every case of the block that is not ready yet.
    pub(in crate::runner::rounds) async fn size(&mut self, block: &Block) -> Result<()> {
        let mut changed = false;
        let baseline = self.plan().arms.iter().position(|arm| arm.name == self.plan().baseline());
        let steps = block.steps.iter().flat_map(|(arm, unit)| unit.clone().map(move |position| (arm, position)));
        for (arm, position) in steps {
            let case = self.runner.resolved.cases[position].clone();
            self.learn_if_tools_are_taken(*arm, &case).await;
            for part in case.parts() {
                for recorder in baseline.filter(|baseline| baseline != arm).into_iter().chain([*arm]) {
                    changed |= self.record_replies(recorder, part).await;
                }
                changed |= self.find_padding(*arm, part).await?;
                // One member that cannot be sent keeps a mix or a trace from running.
                if self.lack(*arm, part).is_some() {
                    break;
                }
            }
        }
        // Once, because the manifest lists every case.
        if changed { self.save() } else { Ok(()) }
    }

    /// A lone prompt is skipped once its tools are refused. But a mix or a trace is sent whole or not at all, and a
    /// prompt that must be prepared would fail sooner, so for those the server is asked beforehand.
    pub(super) async fn learn_if_tools_are_taken(&mut self, arm: usize, case: &Case) {
        let is_prepared = case.needs_sizing() || case.unanswered_turn(&self.runner.manifest).is_some();
        if let Some(live) = self.live.get_mut(&arm)
            && !live.tried_tools
            && live.sender.no_tools.is_none()
            && (case.has_members() || is_prepared)
            && case.parts().iter().any(Case::has_tools)
        {
            live.tried_tools = true;
            live.sender.try_tools().await;
        }
    }

    /// Why an arm cannot be given this prompt yet.
    pub(super) fn lack(&self, arm: usize, case: &Case) -> Option<String> {
        if let Some(turn) = case.unanswered_turn(&self.runner.manifest) {
            return Some(format!("no reply to `{}` could be recorded for it to follow", turn.info.id));
        }
        self.sizer.refusal(case, fit::model_key(&self.plan().arms[arm])).cloned()
    }

    /// Asks the arm, untimed, for each reply that the case follows and that no arm has given yet.
    async fn record_replies(&mut self, arm: usize, case: &Case) -> bool {
        let Some(live) = self.live.get(&arm).filter(|live| live.takes_tools_of(case)) else { return false };
        let Runner { resolved, manifest, .. } = &mut *self.runner;
        let mut recorded = false;
        while let Some(turn) = case.unanswered_turn(manifest) {
            self.progress.doing(format!("recording a reply to {}", turn.info.id));
            match reply(&live.sender, &turn).await {
                Ok(text) => {
                    let workload = manifest.profiles.entry(turn.info.workload).or_default();
                    workload.replies.insert(turn.info.task, resolved.redactor.prompt(&text));
                    recorded = true;
                }
                Err(error) => {
                    let warning = format!("arm `{}` gave no reply to record: {error:#}", resolved.plan.arms[arm].name);
                    self.progress.warn_once([resolved.redactor.text(&warning)]);
                    break;
                }
            }
        }
        recorded
    }

    /// Finds the padding of a case that has none yet, by preference on an arm that can count tokens.
    async fn find_padding(&mut self, arm: usize, case: &Case) -> Result<bool> {
        let lacks = self.lack(arm, case).is_some();
        let Runner { resolved, manifest, .. } = &mut *self.runner;
        let model = fit::model_key(&resolved.plan.arms[arm]);
        let holds = |live: &Live| {
            live.takes_tools_of(case) && fit::exceeds_by_name(case, context(&resolved.plan, arm, live)).is_none()
        };
        if lacks || fit::padding(manifest, model, case).is_some() || !self.live.get(&arm).is_some_and(holds) {
            return Ok(false);
        }
        self.progress.doing(format!("sizing {}", case.info.id));
        let peers = self.live.iter().filter(|(peer, _)| fit::model_key(&resolved.plan.arms[**peer]) == model);
        let senders: Vec<&Sender> =
            peers.filter(|(_, live)| live.takes_tools_of(case)).map(|(_, live)| &live.sender).collect();
        match self.sizer.size(&case.with_replies(manifest), model, manifest.seed, &senders).await {
            Ok(None) => Ok(false),
            Ok(Some(bytes)) => {
                manifest.padding.entry(model.to_owned()).or_default().insert(case.sizing_key(), bytes);
                Ok(true)
            }
            Err(error) => self.fail(arm, error.context(format!("cannot size `{}`", case.info.id))).map(|()| false),
        }
    }
}

/// A reply that the cap cut off in its reasoning still makes a history of the right size.
async fn reply(sender: &Sender, turn: &Case) -> Result<String> {
    let prompt = turn.prompt(&seed::unique_marker(), Padding::default());
    let mut cap = turn.info.max_tokens;
    let reply = loop {
        match (sender.ask(&prompt, cap).await, turn.lower_cap(cap)) {
            (Err(refused), Some(lower)) if refused.http_status == Some(400) => cap = lower,
            (reply, _) => break reply?,
        }
    };
    let text = [reply.text(), reply.reasoning()].into_iter().find(|text| !text.trim().is_empty()).unwrap_or_default();
    ensure!(!text.is_empty(), "its reply was empty");
    Ok(text.trim().to_owned())
}
