//! Watches the machine during each batch of requests.
//!
//! `begin` and `end` read only the engine's memory, and the machine's counters at most twice a second. Whatever may be
//! slow (finding new processes, GPUs, power) is left to one thread that wakes four times a second.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::batch::{Batch, Counters};
use super::os;
use super::reading::{MIB, Memory, Power};
use super::tree::Tree;
use crate::model::HostSample;

const TICK: Duration = Duration::from_millis(250);
const POWER_EVERY: Duration = Duration::from_secs(5);
/// CPU time comes in 10 ms steps. Shorter batches share a reading, which goes to the last of them.
const COUNTER_SPAN: Duration = Duration::from_millis(500);
/// After a longer pause between batches, the counters start afresh.
const COUNTER_GAP: Duration = Duration::from_millis(50);

pub struct Sampler(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    trees: HashMap<u32, Tree>,
    power: Power,
    batch: Option<Batch>,
    counters: Option<Counters>,
    last_end: Option<Instant>,
}

impl Sampler {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let watched = Arc::downgrade(&state);
        // Without the thread, `begin` and `end` still give what they read themselves.
        let _ = thread::Builder::new().name("sampler".into()).spawn(move || watch(&watched));
        Self(state)
    }

    /// Opens a batch. `engine` is the pid of a started engine; of an attached one, nothing is known.
    pub fn begin(&self, engine: Option<u32>) {
        let mut state = lock(&self.0);
        let continues = state.last_end.is_some_and(|end| end.elapsed() < COUNTER_GAP);
        if !continues || state.counters.as_ref().is_none_or(|counters| counters.engine != engine) {
            state.counters = Some(Counters::read(engine, &state.members(engine)));
        }
        let pids = engine.map_or_else(Vec::new, |root| state.tree(root).pids());
        pids.iter().copied().for_each(os::reset_memory_mark);
        let mut batch = Batch::new(engine);
        batch.peaks.see(memories(&pids));
        batch.see_power(state.power);
        state.batch = Some(batch);
    }

    /// Closes the batch. What could not be read, or not in so short a time, is `None`.
    pub fn end(&self) -> HostSample {
        let mut state = lock(&self.0);
        let Some(mut batch) = state.batch.take() else { return HostSample::default() };
        let engine = batch.engine;
        let duration = batch.start.elapsed();
        if let Some(before) = state.counters.take_if(|counters| counters.at.elapsed() >= COUNTER_SPAN) {
            let after = Counters::read(engine, &state.members(engine));
            batch.sample.other_cores = after.other_cores_since(&before);
            batch.sample.swapped_mib = after.swapped_mib_since(&before);
        }
        batch.peaks.see(memories(&engine.map_or_else(Vec::new, |root| state.tree(root).pids())));
        state.last_end = Some(Instant::now());
        batch.finish(duration)
    }
}

impl State {
    fn tree(&mut self, root: u32) -> &mut Tree {
        if !self.trees.contains_key(&root) {
            // Plans that keep their arms resident return to a tree; others leave a dead one behind each round.
            self.trees.retain(|&root, _| os::process(root).is_some());
        }
        self.trees.entry(root).or_insert_with(|| Tree::new(Some(root), None))
    }

    /// Samples the open batch, if there is one, and gives its start and its engine's processes.
    fn tick(&mut self) -> Option<(Instant, Vec<u32>)> {
        let pids = self.members(self.batch.as_ref()?.engine);
        let batch = self.batch.as_mut()?;
        batch.peaks.see(memories(&pids));
        batch.see_power(self.power);
        Some((batch.start, pids))
    }

    /// The engine's processes, freshly listed.
    fn members(&mut self, engine: Option<u32>) -> Vec<u32> {
        engine.map_or_else(Vec::new, |root| self.tree(root).scan())
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The sampler's thread. It holds the lock for no slow reading, and ends within a tick of the sampler.
fn watch(state: &Weak<Mutex<State>>) {
    let mut meter = os::Meter::default();
    let mut metered = Instant::now();
    let mut power_read: Option<Instant> = None;
    while let Some(state) = state.upgrade() {
        if power_read.is_none_or(|read| read.elapsed() >= POWER_EVERY) {
            let power = os::power();
            power_read = Some(Instant::now());
            lock(&state).power = power;
        }
        let open = lock(&state).tick();
        if let Some((start, pids)) = open {
            let now = Instant::now();
            let devices = meter.read(&pids);
            let previous = std::mem::replace(&mut metered, now);
            if let Some(batch) = lock(&state).batch.as_mut().filter(|batch| batch.start == start) {
                batch.see_devices(devices, (previous >= start).then(|| now - previous));
            }
        }
        thread::sleep(TICK);
    }
}

/// The memory of a process tree now: its physical footprint on macOS, else its resident size.
pub fn memory_mib(pid: u32) -> Option<f64> {
    let levels = memories(&Tree::new(Some(pid), None).scan()).into_values();
    levels.map(|memory| memory.footprint.unwrap_or(memory.resident).now as f64 / MIB).reduce(|a, b| a + b)
}

/// What a process tree has mapped from data files, where [`memory_mib`] and the batches' peaks leave that out.
///
/// It is too slow to read during a batch, and it does not change once the model has answered.
pub(crate) fn mapped_weights_mib(pid: u32) -> Option<f64> {
    os::uncounted_mapped_bytes(&Tree::new(Some(pid), None).scan()).map(|bytes| bytes as f64 / MIB)
}

fn memories(pids: &[u32]) -> HashMap<u32, Memory> {
    pids.iter().filter_map(|&pid| Some((pid, os::memory(pid)?))).collect()
}
