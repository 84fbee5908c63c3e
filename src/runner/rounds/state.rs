//! The state of an arm's server: that its model is in memory, and that it does not remember the task.

use anyhow::Result;

use super::Rounds;
use crate::model::{NO_DRAFTING, Unit};
use crate::preset::fake_acceptance;
use crate::runner::Runner;
use crate::runner::recall::Subject;

impl Rounds<'_> {
    /// Restarts a started server that would remember the unit's task, and has an attached one load its model again.
    pub(super) async fn ready_for(&mut self, arm: usize, unit: &Unit, round: u32) -> Result<()> {
        let Some(live) = self.live.get(&arm) else { return Ok(()) };
        let serving = &self.runner.manifest.arms[arm].serving;
        if live.server.is_some() {
            let mut cases = self.runner.resolved.cases[unit.clone()].iter();
            if serving.remembers && cases.any(|case| self.histories[arm].has_had(case)) {
                self.live.remove(&arm);
                self.bring_up(arm, round, None).await?;
                self.warm_up(arm, round, self.plan().warmup).await;
            }
            return Ok(());
        }
        let client = live.sender.client.clone();
        if !serving.unloads && client.is_loaded().await == Some(false) {
            let has_answered = self.warm_up(arm, round, 1).await;
            self.runner.manifest.arms[arm].serving.unloads = has_answered && client.is_loaded().await == Some(false);
        }
        Ok(())
    }

    /// Notes what a server that has just answered says of itself.
    pub(super) async fn note_state(&mut self, arm: usize) -> Result<()> {
        let Some(sender) = self.live.get(&arm).map(|live| &live.sender) else { return Ok(()) };
        let serving = &mut self.runner.manifest.arms[arm].serving;
        let before = serving.clone();
        serving.refused_fields.extend(sender.client.fields_left_out().cloned());
        serving.gpu_share = serving.gpu_share.into_iter().chain(sender.client.gpu_share().await).reduce(f64::min);
        if serving.fake_acceptance.is_none() {
            let in_requests = fake_acceptance(&serde_json::to_string(&sender.extra)?);
            serving.fake_acceptance = in_requests.or(sender.client.fake_acceptance().await);
        }
        if *serving == before { Ok(()) } else { self.save() }
    }

    /// Finds out whether a server remembers its replies, if its rounds so far give cause to ask.
    pub(super) async fn try_memory(&mut self, arm: usize) -> Result<()> {
        let Runner { manifest, .. } = &mut *self.runner;
        let identity = &mut manifest.arms[arm];
        let Some(live) = self.live.get(&arm).filter(|_| !identity.serving.remembers) else { return Ok(()) };
        let kinds = [&identity.draft, &identity.server.drafting, &identity.serving.setup.drafting];
        let subject = Subject {
            sender: &live.sender,
            history: &self.histories[arm],
            is_attached: live.server.is_none(),
            says_it_drafts: kinds.into_iter().flatten().any(|kind| !kind.eq_ignore_ascii_case(NO_DRAFTING)),
            marker: manifest.marker,
        };
        self.progress.doing(format!("trying whether {} remembers its replies", identity.name));
        identity.serving.remembers = self.trials[arm].show_memory(subject).await;
        if identity.serving.remembers { self.save() } else { Ok(()) }
    }
}
