//! Sends one arm's requests for one case, and watches the server and the client meanwhile.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use super::request::Sender;
use crate::host::Sampler;
use crate::model::{Batch, Failure, Outcome, Record, nanoseconds};
use crate::wire::{Client, Exchange};

const GAUGE_INTERVAL: Duration = Duration::from_millis(200);
const LAG_INTERVAL: Duration = Duration::from_millis(50);

/// Requests are built before their batch starts, so that building delays no read, until their bodies come to this.
const READY_BYTES: usize = 256 << 20;
/// With this much sent and unanswered, the next request waits. Its wait counts from when it was due.
const IN_FLIGHT_BYTES: usize = 512 << 20;

/// A request that is ready to leave, and its record so far.
pub struct Pending {
    pub body: Vec<u8>,
    pub record: Record,
    /// The cap to try next, should the server have no room for this one.
    pub lower_cap: Option<u32>,
}

/// The requests that have yet to leave.
pub struct Queue<Build> {
    /// Takes a request's index, and a cap in place of its own.
    build: Build,
    unbuilt: Range<u32>,
    ready: VecDeque<Pending>,
}

impl<Build: FnMut(u32, Option<u32>) -> Pending> Queue<Build> {
    pub fn new(requests: u32, build: Build) -> Self {
        let mut queue = Self { build, unbuilt: 0..requests, ready: VecDeque::new() };
        let mut bytes = 0;
        while bytes < READY_BYTES
            && let Some(built) = queue.build_next()
        {
            bytes += built;
        }
        queue
    }

    fn len(&self) -> usize {
        self.ready.len() + self.unbuilt.len()
    }

    /// Returns the size of the body.
    fn build_next(&mut self) -> Option<usize> {
        let request = (self.build)(self.unbuilt.next()?, None);
        let bytes = request.body.len();
        self.ready.push_back(request);
        Some(bytes)
    }
}

/// A request that has ended.
struct Ended {
    record: Record,
    body_bytes: usize,
    lower_cap: Option<u32>,
}

pub enum Pace {
    /// This many at once: the next leaves when one ends.
    Closed(usize),
    /// Each leaves when it is due, however many are in flight.
    Open(Vec<Duration>),
}

impl Pace {
    /// How many requests leave as the batch begins.
    fn at_the_start(&self) -> usize {
        match self {
            Self::Closed(limit) => *limit,
            Self::Open(times) => times.iter().take_while(|due| due.is_zero()).count(),
        }
    }
}

/// How a batch ended.
#[derive(PartialEq, Eq)]
pub enum Ran {
    Through,
    /// The server refused a field that requests will now go without. Nothing was saved, so the batch can start again.
    WithRefusedField,
}

/// The record that closes a batch, and what was asked of bench on the way.
#[derive(Default)]
struct Sent {
    last: Option<Record>,
    has_refused_field: bool,
    waited: Duration,
    /// The end of a wait that was asked for under load.
    quiet_until: Option<Instant>,
}

/// Hands each record to `save` as its request ends. The last one carries what was seen of the whole batch.
pub async fn run(
    sender: &Sender,
    requests: Queue<impl FnMut(u32, Option<u32>) -> Pending>,
    pace: &Pace,
    (sampler, engine): (&Sampler, Option<u32>),
    mut save: impl FnMut(Record) -> Result<()>,
) -> Result<Ran> {
    let client = &sender.client;
    let before = client.draft_counters().await;
    let (peaks, lag) = (Cell::new((None, None)), Cell::new(Duration::ZERO));
    // One request queues behind nothing, and is better left undisturbed.
    let has_queue = requests.len() > 1;
    let ahead = Exchange::open_ahead(client.endpoint(), pace.at_the_start().min(requests.len())).await;
    sampler.begin(engine);
    let mut sent = tokio::select! {
        biased;
        sent = send(sender, ahead.into(), requests, pace, &mut save) => sent?,
        () = watch_gauges(client, &peaks), if has_queue => Sent::default(),
        () = watch_lag(&lag) => Sent::default(),
    };
    let mut host = sampler.end();
    if sent.has_refused_field {
        return Ok(Ran::WithRefusedField);
    }
    if !sent.waited.is_zero() {
        host.energy_j = None;
    }
    if let Some(until) = sent.quiet_until {
        sent.waited += until.saturating_duration_since(Instant::now());
        sleep_until(until.into()).await;
    }
    let counters = match before {
        Some(before) => client.draft_counters().await.map(|after| after.since(&before)),
        None => None,
    };
    let (running_peak, waiting_peak) = peaks.get();
    let batch = Batch {
        draft: counters.unwrap_or_default(),
        running_peak,
        waiting_peak,
        client_lag_ns: nanoseconds(lag.get()),
        host,
        waited_ns: (!sent.waited.is_zero()).then(|| nanoseconds(sent.waited)),
        is_repeat: false,
    };
    if let Some(last) = sent.last {
        save(Record { batch: Some(batch), ..last })?;
    }
    Ok(Ran::Through)
}

/// Saves all records but the last, which it returns.
///
/// Requests that leave one at a time wait when the server asks, while the batch's clock stands still. Under load that
/// would measure a lighter load than was asked for, so there a refusal is a failure, and the wait comes afterwards.
async fn send(
    Sender { client, extra, .. }: &Sender,
    mut ahead: VecDeque<Exchange>,
    mut queue: Queue<impl FnMut(u32, Option<u32>) -> Pending>,
    pace: &Pace,
    save: &mut impl FnMut(Record) -> Result<()>,
) -> Result<Sent> {
    let (mut sent, mut has_saved) = (Sent::default(), false);
    let (mut in_flight, mut bytes_in_flight) = (JoinSet::new(), 0);
    let (started_ms, mut start) = (jiff::Timestamp::now().as_millisecond(), Instant::now());
    while queue.len() + in_flight.len() > 0 {
        if queue.ready.is_empty() && !queue.unbuilt.is_empty() {
            // Whatever has arrived is read first.
            tokio::task::yield_now().await;
            queue.build_next();
        }
        let next = queue.ready.front().map(|request| request.record.index as usize);
        let (due, has_turn) = match pace {
            Pace::Closed(limit) => (None, in_flight.len() < *limit),
            Pace::Open(times) => (next.map(|index| times[index]), true),
        };
        let may_leave = next.is_some() && has_turn && bytes_in_flight < IN_FLIGHT_BYTES;
        let time_comes = async {
            if let Some(due) = due.filter(|due| *due > start.elapsed()) {
                sleep_until((start + due).into()).await;
            }
        };
        tokio::select! {
            biased;
            () = time_comes, if may_leave => {
                if let Some(mut request) = queue.ready.pop_front() {
                    request.record.batch_started_ms = started_ms;
                    bytes_in_flight += request.body.len();
                    in_flight.spawn(exchange(client.clone(), ahead.pop_front(), request, start, due));
                }
            }
            Some(ended) = in_flight.join_next() => {
                let Ended { mut record, body_bytes, lower_cap } = ended?;
                bytes_in_flight -= body_bytes;
                if client.negotiate(&record.reply.outcome, extra).await && !has_saved {
                    return Ok(Sent { has_refused_field: true, ..sent });
                }
                client.explain(&mut record.reply.outcome);
                if let Some(wait) = client.asked_wait(&record.reply) {
                    let now = Instant::now();
                    if matches!(pace, Pace::Closed(1)) {
                        sleep(wait).await;
                        queue.ready.push_front((queue.build)(record.index, None));
                        let refused_at = start + Duration::from_nanos(record.sent_ns);
                        (start, sent.waited) = (start + refused_at.elapsed(), sent.waited + wait);
                        continue;
                    }
                    sent.quiet_until = sent.quiet_until.max(Some(now + wait));
                }
                if lower_cap.is_some() && refused_as_too_long(&record).is_some() {
                    queue.ready.push_front((queue.build)(record.index, lower_cap));
                } else if queue.len() + in_flight.len() == 0 {
                    return Ok(Sent { last: Some(record), ..sent });
                } else {
                    save(record)?;
                    has_saved = true;
                }
            }
        }
    }
    Ok(sent)
}

async fn exchange(
    client: Client,
    ahead: Option<Exchange>,
    request: Pending,
    start: Instant,
    due: Option<Duration>,
) -> Ended {
    let Pending { body, record, lower_cap } = request;
    let body_bytes = body.len();
    let (sent, reply) = client.complete_on(ahead, body).await;
    let sent = sent.saturating_duration_since(start);
    let record = Record { due_ns: nanoseconds(due.unwrap_or(sent)), sent_ns: nanoseconds(sent), reply, ..record };
    Ended { record, body_bytes, lower_cap }
}

/// The server's message, if it had no room for the request at the door. Running out of room later is a failure.
pub fn refused_as_too_long(record: &Record) -> Option<&str> {
    match &record.reply.outcome {
        Outcome::Failed { kind: Failure::ContextOverflow, http_status: Some(400..), message } => Some(message),
        _ => None,
    }
}

async fn watch_gauges(client: &Client, peaks: &Cell<(Option<f64>, Option<f64>)>) {
    let higher = |peak: Option<f64>, now: Option<f64>| peak.into_iter().chain(now).reduce(f64::max);
    loop {
        sleep(GAUGE_INTERVAL).await;
        if let Some((running, waiting)) = client.gauges().await {
            let (running_peak, waiting_peak) = peaks.get();
            peaks.set((higher(running_peak, running), higher(waiting_peak, waiting)));
        }
    }
}

/// A timer that fires late shows how long a network read may have waited for us.
async fn watch_lag(lag: &Cell<Duration>) {
    loop {
        let due = Instant::now() + LAG_INTERVAL;
        sleep_until(due.into()).await;
        // A read waits behind every task that is ready. This future does not, so it sends a task to queue with them.
        let _ = tokio::spawn(async {}).await;
        lag.set(lag.get().max(due.elapsed()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_batch_is_not_built_all_at_once() {
        let build = |_, _| Pending { body: vec![0; 1 << 20], record: Record::default(), lower_cap: None };
        let queue = Queue::new(3000, build);
        assert_eq!((queue.ready.len(), queue.len()), (256, 3000));
    }

    #[tokio::test]
    async fn a_backlog_of_short_tasks_counts_as_lag() {
        let lag = Cell::new(Duration::ZERO);
        for _ in 0..400 {
            tokio::spawn(async { std::thread::sleep(Duration::from_millis(1)) });
        }
        let is_noted = async {
            while lag.get().is_zero() {
                sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! { () = watch_lag(&lag) => {}, () = is_noted => {} }
        assert!(lag.get() >= Duration::from_millis(300), "{:?}", lag.get());
    }
}
