//! The measuring loop: rounds of blocks of batches.

mod arms;
mod cases;
mod state;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::fit::Sizer;
use super::progress::Progress;
use super::recall::{History, Trials};
use super::request::Sender;
use super::reuse::Trail;
use super::server::Server;
use super::{Runner, generate};
use crate::host::Sampler;
use crate::model::{Marker, Plan, Scores, Unit};
use crate::plan::Block;
use crate::store::Run;
use crate::verdict::gate;
use crate::workload::Case;

/// Dropping it stops every server.
pub struct Rounds<'a> {
    runner: &'a mut Runner,
    /// By arm.
    live: BTreeMap<usize, Live>,
    /// Arms that could not start, and are not tried again.
    given_up: HashSet<usize>,
    /// These two have one for each arm.
    histories: Vec<History>,
    trials: Vec<Trials>,
    sizer: Sizer,
    sampler: Sampler,
    progress: Progress,
}

struct Live {
    sender: Sender,
    server: Option<Server>,
    /// Its server has been asked whether it takes tools.
    tried_tools: bool,
}

impl Live {
    fn new(sender: Sender, server: Option<Server>) -> Self {
        Self { sender, server, tried_tools: false }
    }

    fn takes_tools_of(&self, case: &Case) -> bool {
        self.sender.no_tools.is_none() || !case.has_tools()
    }
}

impl<'a> Rounds<'a> {
    pub fn new(runner: &'a mut Runner) -> Self {
        let (live, given_up, sizer) = Default::default();
        let (histories, trials) = runner.arms.iter().map(|_| (History::default(), Trials::default())).unzip();
        Self {
            runner,
            live,
            given_up,
            histories,
            trials,
            sizer,
            sampler: Sampler::start(),
            progress: Progress::start(),
        }
    }

    /// An error here is the run directory's. An arm's trouble is recorded, and the others go on.
    pub async fn run(mut self) -> Result<()> {
        // A resumed run may get other replies than those that were scored.
        Scores::save(&[], self.runner.writer.dir())?;
        let mut first = 1;
        loop {
            let rounds = first..=self.runner.manifest.rounds;
            self.progress
                .expect(rounds.clone().flat_map(|round| self.blocks(round)).map(|block| self.work(&block.steps)).sum());
            for round in rounds {
                for block in self.blocks(round) {
                    self.run_block(block).await?;
                }
            }
            first = self.runner.manifest.rounds + 1;
            let Some(rounds) = self.next_look()? else { break };
            self.progress.note(&format!("Inconclusive after {} rounds; going on to {rounds}.", first - 1));
            self.runner.manifest.rounds = rounds;
            self.save()?;
        }
        self.live.clear();
        for arm in (0..self.runner.arms.len()).filter(|arm| !self.given_up.contains(arm)) {
            generate::add_rates(self.runner, arm, &self.progress).await;
        }
        drop(self.progress);
        let Runner { scorer, writer, resolved, arms, .. } = self.runner;
        scorer.score(writer, Some(resolved), arms).await
    }

    fn plan(&self) -> &Plan {
        &self.runner.resolved.plan
    }

    fn save(&self) -> Result<()> {
        self.runner.writer.save(&self.runner.manifest)
    }

    /// A round's blocks, less what an earlier attempt finished.
    fn blocks(&self, round: u32) -> Vec<Block> {
        let mut blocks = self.runner.schedule.round(round);
        for block in &mut blocks {
            block.steps.retain(|(arm, unit)| !self.runner.ledger.is_finished(round, *arm, unit));
            block.arms.retain(|arm| block.steps.iter().any(|(stepping, _)| stepping == arm));
        }
        blocks
    }

    /// In decoded tokens, of which one costs about as much as eight of the prompt.
    fn work(&self, steps: &[(usize, Unit)]) -> u64 {
        let cases = steps.iter().flat_map(|(_, unit)| &self.runner.resolved.cases[unit.clone()]);
        cases
            .map(|case| {
                (case.estimated_prompt_tokens() / 8 + u64::from(case.info.max_tokens)) * u64::from(case.info.requests)
            })
            .sum()
    }

    /// A shard sees too little of the plan to decide.
    fn next_look(&self) -> Result<Option<u32>> {
        let Some(policy) = self.plan().gate.as_ref().filter(|_| self.runner.manifest.shard.is_none()) else {
            return Ok(None);
        };
        let summary = Run::open(self.runner.writer.dir())?.summarize()?;
        Ok(gate::next_rounds(policy, self.plan().rounds(), &summary)
            .filter(|&rounds| rounds > self.runner.manifest.rounds))
    }

    async fn run_block(&mut self, block: Block) -> Result<()> {
        for &arm in &block.arms {
            if !self.live.contains_key(&arm) && !self.given_up.contains(&arm) {
                self.bring_up(arm, block.round, None).await?;
            }
        }
        if self.runner.manifest.marker == Marker::Off {
            // With no marker, only a cache that is switched off is known not to hold the prompt.
            self.live.values_mut().for_each(|live| live.sender.shares_markers = true);
        }
        self.size(&block).await?;
        for &arm in &block.arms {
            // A model that another arm has evicted must load again, and that is never to be timed.
            let least = u32::from(self.runner.resolved.may_be_evicted(&self.plan().arms[arm]));
            self.warm_up(arm, block.round, self.plan().warmup.max(least)).await;
            self.note_state(arm).await?;
        }
        for step @ (arm, unit) in &block.steps {
            let attempt = self.runner.ledger.attempt(block.round, unit);
            self.ready_for(*arm, unit, block.round).await?;
            let mut trail = Trail::of(&self.runner.resolved.cases[unit.clone()]);
            for position in unit.clone() {
                let case = self.runner.resolved.cases[position].clone();
                self.run_case(*arm, &case, block.round, attempt, &mut trail).await?;
            }
            self.progress.advance(self.work(std::slice::from_ref(step)));
        }
        for &arm in &block.arms {
            self.note_state(arm).await?;
            self.try_memory(arm).await?;
        }
        // Once a block, because the manifest lists every case.
        if !self.runner.manifest.lowered_caps.is_empty() {
            self.save()?;
        }
        if !self.runner.schedule.case_by_case {
            self.live.clear();
        }
        Ok(())
    }
}
