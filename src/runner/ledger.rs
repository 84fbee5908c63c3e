//! What an earlier attempt at a run finished, and what it may have left in a server's cache.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use crate::model::{Manifest, Record, Unit};
use crate::plan::Schedule;
use crate::store::Run;

/// Round, arm and position of the case.
type Key = (u32, usize, usize);

/// Empty for a new run.
#[derive(Debug, Default)]
pub struct Ledger {
    /// Batches whose whole unit is recorded. Half a batch or half a conversation cannot be completed later under
    /// the same load or the same cache, so it is measured again.
    finished: HashSet<Key>,
    unfinished: usize,
    /// By round and the position of a unit's first case.
    attempts: HashMap<(u32, usize), u32>,
    arms: HashMap<String, usize>,
    cases: HashMap<(String, String), usize>,
}

impl Ledger {
    pub fn read(run: &Run, schedule: &Schedule) -> Result<Self> {
        let manifest = &run.manifest;
        let mut ledger = Self {
            arms: manifest.arms.iter().map(|arm| arm.name.clone()).zip(0..).collect(),
            cases: manifest.cases.iter().map(|case| (case.workload.clone(), case.id.clone())).zip(0..).collect(),
            ..Self::default()
        };
        let mut closed = HashSet::new();
        run.each_record(|record| {
            if let Some(key @ (round, _, case)) = ledger.key(&record) {
                let attempt = ledger.attempts.entry((round, case)).or_default();
                *attempt = record.attempt.max(*attempt);
                closed.extend(record.batch.map(|_| key));
            }
        })?;

        let mut interrupted = None;
        for block in (1..=manifest.rounds).flat_map(|round| schedule.round(round)) {
            for (arm, unit) in block.steps {
                let keys = unit.clone().map(|case| (block.round, arm, case));
                if keys.clone().all(|key| closed.contains(&key)) {
                    ledger.finished.extend(keys);
                    continue;
                }
                ledger.unfinished += 1;
                if !manifest.arms[arm].started {
                    interrupted.get_or_insert((block.round, unit.start));
                }
            }
        }
        // Work is done in order, so only the first unfinished unit can have reached a server that outlived us.
        ledger.attempts.extend(interrupted.map(|unit| (unit, next_attempt(manifest))));
        Ok(ledger)
    }

    pub fn is_complete(&self) -> bool {
        self.unfinished == 0
    }

    pub fn is_finished(&self, round: u32, arm: usize, unit: &Unit) -> bool {
        self.finished.contains(&(round, arm, unit.start))
    }

    pub fn keeps(&self, record: &Record) -> bool {
        self.key(record).is_some_and(|key| self.finished.contains(&key))
    }

    /// What to derive a unit's markers from.
    pub fn attempt(&self, round: u32, unit: &Unit) -> u32 {
        self.attempts.get(&(round, unit.start)).copied().unwrap_or(0)
    }

    fn key(&self, record: &Record) -> Option<Key> {
        let case = self.cases.get(&(record.workload.clone(), record.case.clone()))?;
        Some((record.round, *self.arms.get(&record.arm)?, *case))
    }
}

fn next_attempt(manifest: &Manifest) -> u32 {
    manifest.resumed.len() as u32 + 1
}
