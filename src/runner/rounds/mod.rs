//! The measuring loop: rounds of blocks of batches.

mod arms;
mod cases;
mod schedule;
mod state;

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use anyhow::Result;
use itertools::Itertools;

use super::budget::{Costs, Pace};
use super::fit::Sizer;
use super::progress::Progress;
use super::recall::{History, Trials};
use super::request::Sender;
use super::reuse::Trail;
use super::server::Server;
use super::{Runner, generate};
use crate::host::Sampler;
use crate::model::{Divergence, Marker, Plan, Scores};
use crate::plan::Block;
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
    /// Each case's weight in the progress bar.
    work: Vec<u64>,
    /// The time that starting servers has taken in this round.
    starting_s: f64,
    /// The arms' replies will have to be scored. Until the first round has ended, this is a guess.
    replies_differ: bool,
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
        let costs = Costs::new(&runner.resolved, &[], false);
        let work = (0..runner.resolved.cases.len()).map(|case| costs.case_s(case, Pace::NOMINAL) as u64).collect();
        let replies_differ =
            !runner.resolved.plan.arms.iter().map(|arm| (&arm.target, &arm.model, &arm.draft)).all_equal();
        Self {
            replies_differ,
            work,
            starting_s: 0.0,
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
        Divergence::save(&[], self.runner.writer.dir())?;
        self.foresee(1);
        let mut round = 0;
        while round < self.runner.manifest.rounds {
            let began = Instant::now();
            (round, self.starting_s) = (round + 1, 0.0);
            for block in self.blocks(round) {
                self.run_block(block).await?;
            }
            let once_s = if self.runner.schedule.case_by_case { self.starting_s } else { 0.0 };
            let round_s = began.elapsed().as_secs_f64() - once_s;
            let share_left = self.drop_losers(round)?;
            self.reschedule(round, share_left * round_s)?;
        }
        self.live.clear();
        let has_time = self.runner.resolved.allowance.is_none();
        for arm in (0..self.runner.arms.len()).filter(|arm| has_time && !self.given_up.contains(arm)) {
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
            block.steps.retain(|(arm, unit)| {
                self.runner.manifest.arms[*arm].takes_part_in(round)
                    && !self.runner.ledger.is_finished(round, *arm, unit)
            });
            block.arms.retain(|arm| block.steps.iter().any(|(stepping, _)| stepping == arm));
        }
        blocks
    }

    async fn run_block(&mut self, block: Block) -> Result<()> {
        // A race has many arms and little work for each, so one that has kept running is not warmed up again.
        let warm: HashSet<usize> = self.live.keys().copied().filter(|_| self.runner.manifest.race.is_some()).collect();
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
            let times = if warm.contains(&arm) { 0 } else { self.plan().warmup };
            self.warm_up(arm, block.round, times.max(least)).await;
            self.note_state(arm).await?;
        }
        for (arm, unit) in &block.steps {
            let attempt = self.runner.ledger.attempt(block.round, unit);
            self.ready_for(*arm, unit, block.round).await?;
            let mut trail = Trail::of(&self.runner.resolved.cases[unit.clone()]);
            for position in unit.clone() {
                let case = self.runner.resolved.cases[position].clone();
                self.run_case(*arm, &case, block.round, attempt, &mut trail).await?;
                self.progress.advance(self.work[position]);
            }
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
