//! Sends one arm's requests for one case, and watches the server and the client meanwhile.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use crate::host::Sampler;
use crate::model::{Batch, Failure, Outcome, Record, nanoseconds};
use crate::wire::Client;

const GAUGE_INTERVAL: Duration = Duration::from_millis(200);
const LAG_INTERVAL: Duration = Duration::from_millis(50);

/// A request that is ready to leave, and its record so far.
pub struct Pending {
    pub body: Vec<u8>,
    pub record: Record,
}

pub enum Pace {
    /// This many at once: the next leaves when one ends.
    Closed(usize),
    /// Each leaves when it is due, however many are in flight.
    Open(Vec<Duration>),
}

/// Hands each record to `save` as its request ends. The last one carries what was seen of the whole batch.
pub async fn run(
    client: &Client,
    requests: Vec<Pending>,
    pace: &Pace,
    (sampler, engine): (&Sampler, Option<u32>),
    mut save: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let before = client.draft_counters().await;
    let (peaks, lag) = (Cell::new((None, None)), Cell::new(Duration::ZERO));
    // One request queues behind nothing, and is better left undisturbed.
    let has_queue = requests.len() > 1;
    sampler.begin(engine);
    let last = tokio::select! {
        biased;
        last = send(client, requests, pace, &mut save) => last?,
        () = watch_gauges(client, &peaks), if has_queue => None,
        () = watch_lag(&lag) => None,
    };
    let host = sampler.end();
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
    };
    last.map_or(Ok(()), |last| save(Record { batch: Some(batch), ..last }))
}

/// Saves all records but the last, which it returns.
async fn send(
    client: &Client,
    requests: Vec<Pending>,
    pace: &Pace,
    save: &mut impl FnMut(Record) -> Result<()>,
) -> Result<Option<Record>> {
    let mut unfinished = requests.len();
    let mut waiting = requests.into_iter().enumerate().peekable();
    let mut in_flight = JoinSet::new();
    let (started_ms, start) = (jiff::Timestamp::now().as_millisecond(), Instant::now());
    while unfinished > 0 {
        let next = waiting.peek().map(|(index, _)| *index);
        let (due, may_leave) = match pace {
            Pace::Closed(limit) => (None, next.is_some() && in_flight.len() < *limit),
            Pace::Open(times) => (next.map(|index| times[index]), next.is_some()),
        };
        let time_comes = async {
            if let Some(due) = due.filter(|due| *due > start.elapsed()) {
                sleep_until((start + due).into()).await;
            }
        };
        tokio::select! {
            biased;
            () = time_comes, if may_leave => {
                if let Some((_, mut request)) = waiting.next() {
                    request.record.batch_started_ms = started_ms;
                    in_flight.spawn(exchange(client.clone(), request, start, due));
                }
            }
            Some(record) = in_flight.join_next() => {
                unfinished -= 1;
                match unfinished {
                    0 => return Ok(Some(record?)),
                    _ => save(record?)?,
                }
            }
        }
    }
    Ok(None)
}

async fn exchange(client: Client, Pending { body, record }: Pending, start: Instant, due: Option<Duration>) -> Record {
    let (sent, mut reply) = client.complete(body).await;
    // Refused at the door, the prompt is too long. Running out of room later is a failure.
    if let Outcome::Failed { kind: Failure::ContextOverflow, http_status: Some(400..), message } = &reply.outcome {
        reply.outcome = Outcome::Skipped { reason: format!("too long for the context: {message}") };
    }
    let sent = sent.saturating_duration_since(start);
    Record { due_ns: nanoseconds(due.unwrap_or(sent)), sent_ns: nanoseconds(sent), reply, ..record }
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
        lag.set(lag.get().max(due.elapsed()));
    }
}
