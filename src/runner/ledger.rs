//! What an earlier attempt at a run finished, and what it may have left in a server's cache.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use crate::model::{Failure, Outcome, Record, Unit};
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
    /// Batches whose whole unit is recorded, but holds a failure and is to be measured again.
    retried: HashSet<Key>,
    unfinished: usize,
    /// By round and the position of a unit's first case.
    attempts: HashMap<(u32, usize), u32>,
    arms: HashMap<String, usize>,
    cases: HashMap<(String, String), usize>,
}

/// What the records say of each batch.
#[derive(Default)]
struct Seen {
    closed: HashSet<Key>,
    failed: HashSet<Key>,
    /// A prompt of it reached the server.
    sent: HashSet<Key>,
    latest: Option<Key>,
}

impl Ledger {
    pub fn read(run: &Run, schedule: &Schedule, retry_failed: bool) -> Result<Self> {
        let manifest = &run.manifest;
        let mut ledger = Self {
            arms: manifest.arms.iter().map(|arm| arm.name.clone()).zip(0..).collect(),
            cases: manifest.cases.iter().map(|case| (case.workload.clone(), case.id.clone())).zip(0..).collect(),
            ..Self::default()
        };
        let seen = ledger.see(run)?;
        let next_attempt = manifest.resumed.len() as u32 + 1;
        // Work is done in order, so what was in flight is the first unfinished unit, or the first after the latest
        // record. Where there is a gap before that record, an arm may have been sitting out, so each arm's next counts.
        let mut in_flight = usize::from(manifest.ended.is_none());
        for block in (1..=manifest.rounds).flat_map(|round| schedule.round(round)) {
            for (arm, unit) in block.steps.into_iter().filter(|(arm, _)| manifest.arms[*arm].takes_part_in(block.round))
            {
                let keys: Vec<Key> = unit.clone().map(|case| (block.round, arm, case)).collect();
                let is_closed = keys.iter().all(|key| seen.closed.contains(key));
                let is_retried = retry_failed && is_closed && keys.iter().any(|key| seen.failed.contains(key));
                if manifest.ended.is_none() && ledger.unfinished > 0 && keys.iter().any(|&key| Some(key) == seen.latest)
                {
                    in_flight = manifest.arms.len() + 1;
                }
                if is_closed && !is_retried {
                    ledger.finished.extend(keys);
                    continue;
                }
                ledger.unfinished += 1;
                // A started server forgets everything when it stops.
                if !manifest.arms[arm].started {
                    if (in_flight > 0 && !is_retried) || keys.iter().any(|key| seen.sent.contains(key)) {
                        ledger.attempts.insert((block.round, unit.start), next_attempt);
                    }
                    in_flight = in_flight.saturating_sub(usize::from(!is_retried));
                }
                if is_retried {
                    ledger.retried.extend(keys);
                }
            }
        }
        Ok(ledger)
    }

    fn see(&mut self, run: &Run) -> Result<Seen> {
        let was_sent =
            |record: &Record| !matches!(record.reply.outcome, Outcome::Failed { kind: Failure::Connect, .. });
        let mut seen = Seen::default();
        run.each_record_aside(|record| seen.sent.extend(self.key(&record).filter(|_| was_sent(&record))));
        run.each_record(|record| {
            let Some(key @ (round, _, case)) = self.key(&record) else { return };
            let attempt = self.attempts.entry((round, case)).or_default();
            *attempt = record.attempt.max(*attempt);
            seen.latest = Some(key);
            if was_sent(&record) {
                seen.sent.insert(key);
            }
            if matches!(record.reply.outcome, Outcome::Failed { .. }) {
                seen.failed.insert(key);
            }
            if record.batch.is_some() {
                seen.closed.insert(key);
            }
        })?;
        Ok(seen)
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

    pub fn retries(&self, record: &Record) -> bool {
        self.key(record).is_some_and(|key| self.retried.contains(&key))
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
