//! Continuous batching, on the one thread that owns the model's context.
//!
//! Each turn of the loop admits waiting requests, takes one step for all streams that are writing, and reads one chunk
//! of one prompt, or of a reply that is being scored.

mod passes;
mod reuse;
mod scoring;
mod stream;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::cache::{Disk, Prefix, Shelf};
use crate::draft::Drafter;
use crate::llama::{BackendFailed, Context, Model, Projector};
use crate::metrics::Metrics;
use stream::Stream;
pub use stream::{Event, Finish, Job, Tally, Task, Writer};

/// How long the engine must be idle before it copies its streams to the cache folder.
const IDLE_BEFORE_SAVING: Duration = Duration::from_secs(1);

pub enum Command {
    Run(Box<Job>),
    Stop,
}

/// One sequence of the context: what its memory holds, and the request that is using it.
#[derive(Default)]
struct Slot {
    prefix: Prefix,
    stream: Option<Stream>,
    last_used: Option<Instant>,
    /// Whether it has changed since the cache folder was last offered it.
    unsaved: bool,
}

pub struct Scheduler {
    drafter: Drafter,
    context: Context,
    model: Arc<Model>,
    projector: Option<Arc<Projector>>,
    shelf: Shelf,
    disk: Option<Disk>,
    metrics: Arc<Metrics>,
    slots: Vec<Slot>,
    waiting: VecDeque<Box<Job>>,
    prefill_tokens_per_second: f32,
    /// Why the engine cannot go on, once its back end has failed.
    breakdown: Option<String>,
}

impl Scheduler {
    pub fn new(
        context: Context,
        drafter: Drafter,
        projector: Option<Arc<Projector>>,
        shelf: Shelf,
        disk: Option<Disk>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let slots = (0..context.options().sequences).map(|_| Slot::default()).collect();
        let (model, waiting) = (context.model().clone(), VecDeque::new());
        Self {
            drafter,
            context,
            model,
            projector,
            shelf,
            disk,
            metrics,
            slots,
            waiting,
            prefill_tokens_per_second: 0.0,
            breakdown: None,
        }
    }

    /// Serves until told to stop, then ends the open requests and saves the cache. Returns false if the back end failed.
    pub fn run(mut self, commands: &Receiver<Command>) -> bool {
        while self.breakdown.is_none() && self.receive(commands) {
            self.drop_abandoned();
            while self.slots.iter().any(|slot| slot.stream.is_none())
                && let Some(job) = self.waiting.pop_front()
            {
                self.metrics.running.add(1);
                self.metrics.waiting.subtract(1);
                self.admit(*job);
            }
            self.decode();
            if self.breakdown.is_none() {
                self.prefill();
            }
        }
        let breakdown = self.breakdown.take();
        let stopping = || Event::Failed(breakdown.as_deref().unwrap_or("the server is shutting down").into());
        self.waiting.drain(..).for_each(|job| _ = job.events.send(stopping()));
        for sequence in 0..self.slots.len() {
            self.release(sequence, stopping());
            if breakdown.is_none() {
                self.save(sequence);
            }
        }
        breakdown.is_none()
    }

    /// Takes in new jobs, waiting for one if there is nothing to do. Returns false when it is time to stop.
    fn receive(&mut self, commands: &Receiver<Command>) -> bool {
        loop {
            let idle = self.waiting.is_empty() && self.slots.iter().all(|slot| slot.stream.is_none());
            let unsaved = self.slots.iter().position(|slot| slot.unsaved);
            let patience = match (idle, unsaved) {
                (false, _) => Duration::ZERO,
                (true, Some(_)) => IDLE_BEFORE_SAVING,
                (true, None) => Duration::MAX,
            };
            match commands.recv_timeout(patience) {
                Ok(Command::Run(job)) => self.waiting.push_back(job),
                Ok(Command::Stop) | Err(RecvTimeoutError::Disconnected) => return false,
                Err(RecvTimeoutError::Timeout) if idle => unsaved.into_iter().for_each(|sequence| self.save(sequence)),
                Err(RecvTimeoutError::Timeout) => return true,
            }
        }
    }

    fn drop_abandoned(&mut self) {
        let before = self.waiting.len();
        self.waiting.retain(|job| !job.events.is_closed());
        self.metrics.waiting.subtract(before - self.waiting.len());
        for sequence in self.sequences(|stream| stream.job.events.is_closed()) {
            self.release(sequence, Event::Failed("the client left".into()));
        }
    }

    fn sequences(&self, wanted: impl Fn(&Stream) -> bool) -> Vec<usize> {
        (0..self.slots.len()).filter(|&sequence| self.slots[sequence].stream.as_ref().is_some_and(&wanted)).collect()
    }

    /// Sends a stream's new text, and ends the stream if its reply is complete.
    fn deliver(&mut self, sequence: usize) {
        let Some(stream) = &mut self.slots[sequence].stream else { return };
        stream.flush();
        if let Some(finish) = stream.finish {
            let last = Event::Finished(finish, stream.tally);
            self.release(sequence, last);
        }
    }

    /// Ends one stream with an error. Its memory can no longer be trusted; other streams go on, unless the
    /// back end itself has failed.
    fn fail(&mut self, sequence: usize, error: &anyhow::Error) {
        note!("a request failed: {error:#}");
        if error.is::<BackendFailed>() && self.breakdown.is_none() {
            note!("stopping. If the device ran out of memory, lower --context, --parallel or --batch");
            self.breakdown = Some(format!("the server is stopping, because {error:#}"));
        }
        self.forget(sequence);
        self.release(sequence, Event::Failed(format!("{error:#}")));
    }

    fn release(&mut self, sequence: usize, last: Event) {
        let slot = &mut self.slots[sequence];
        let Some(Stream { job, .. }) = slot.stream.take() else { return };
        slot.last_used = Some(Instant::now());
        slot.unsaved = job.use_cache && self.disk.is_some();
        // A client that reacts to the last event must find its place free and the gauge down.
        drop(job.place);
        self.metrics.running.subtract(1);
        let _ = job.events.send(last);
        if !job.use_cache {
            self.forget(sequence);
        }
    }

    fn forget(&mut self, sequence: usize) {
        self.context.clear(sequence);
        self.slots[sequence].prefix = Prefix::default();
        self.drafter.forget(sequence);
    }
}

impl Slot {
    fn busy(&mut self) -> (&mut Stream, &mut Prefix) {
        (self.stream.as_mut().expect("only slots with a stream are scheduled"), &mut self.prefix)
    }
}
