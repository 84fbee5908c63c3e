//! Reads a completion's answer off its connection, and gives up on a server that keeps bench waiting.

use std::pin::pin;
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::{HeaderMap, Request};
use tokio::time::sleep;

use super::fault::{self, Fault};
use super::http::{Exchange, LAST_LOOK, PAUSE, within};
use super::pages::PATIENCE;
use super::reply::ReplyReader;
use crate::model::{Failure, nanoseconds};

const ERROR_BODY_LIMIT: usize = 64 << 10;
/// Keep-alives end a silence, but may stand in for output only for this many timeouts.
const KEEP_ALIVE_TIMEOUTS: u32 = 10;

pub struct Stream<'a> {
    pub exchange: Exchange,
    pub reader: &'a mut ReplyReader,
    pub sent: Instant,
    /// The longest that the server may send nothing.
    pub silence: Duration,
    /// Gets the answer's status and headers.
    pub head: &'a mut Option<(u16, HeaderMap)>,
}

impl Stream<'_> {
    /// An error says why the stream did not end by itself.
    pub async fn run(mut self, request: Request<Full<Bytes>>) -> Result<(), Fault> {
        let response = within(self.silence, self.exchange.send(request)).await;
        let response = response.ok_or_else(|| timed_out("nothing", self.silence))?;
        let (head, mut body) = response.map_err(|error| broken("before it answered", error))?.into_parts();
        let (_, headers) = self.head.insert((head.status.as_u16(), head.headers));
        if head.status.is_success() {
            return match super::head::stand_in(headers) {
                Some(fault) => Err(fault),
                None => self.read(&mut body).await,
            };
        }
        let said = within(self.silence.min(PATIENCE), self.exchange.rest(&mut body, ERROR_BODY_LIMIT)).await;
        Err(fault::refusal(head.status.as_u16(), &said.unwrap_or_default()))
    }

    async fn read(&mut self, body: &mut Incoming) -> Result<(), Fault> {
        // The latest bytes, and the end of the latest pause of bench, before which no wait is held against the server.
        let (mut heard, mut resumed) = (Instant::now(), self.sent);
        let mut has_looked = false;
        // One timer that looks up now and then costs less than one that every chunk resets.
        let mut alarm = pin!(sleep(self.silence.min(PATIENCE)));
        while !self.reader.is_over() {
            tokio::select! {
                biased;
                piece = self.exchange.next(body) => {
                    let Some((at, bytes)) = piece.map_err(|error| broken("with no finish reason", error))? else { break };
                    heard = at;
                    self.reader.push(nanoseconds(at - self.sent), &bytes);
                }
                () = &mut alarm => {
                    let now = Instant::now();
                    if alarm.deadline().elapsed() > PAUSE {
                        resumed = now;
                    }
                    let (deadline, what, span) = self.deadline(heard, resumed);
                    if now >= deadline && has_looked {
                        self.refuse_endless_output(span);
                        return Err(timed_out(what, span));
                    }
                    has_looked = now >= deadline;
                    alarm.as_mut().reset(if has_looked { now + LAST_LOOK } else { deadline.min(now + PATIENCE) }.into());
                }
            }
        }
        Ok(())
    }

    /// When to give up if nothing changes, with what the server will have sent by then and for how long.
    fn deadline(&self, heard: Instant, resumed: Instant) -> (Instant, &'static str, Duration) {
        let (mut quiet, mut idle) = (self.silence, self.silence * KEEP_ALIVE_TIMEOUTS);
        let finish = self.reader.finish_ns();
        if finish.is_some() {
            // Only the counts are still to come, and more output buys no time.
            (quiet, idle) = (quiet.min(PATIENCE), idle.min(PATIENCE));
        }
        let progress = self.sent + Duration::from_nanos(finish.or(self.reader.last_output_ns()).unwrap_or(0));
        let (silent, stalled) = (heard.max(resumed) + quiet, progress.max(resumed) + idle);
        if silent <= stalled { (silent, "nothing", quiet) } else { (stalled, "only keep-alives", idle) }
    }

    /// A reply whose counts never came is complete, but not one whose text was still coming when the wait ended.
    fn refuse_endless_output(&mut self, waited: Duration) {
        if let (Some(finish), Some(output)) = (self.reader.finish_ns(), self.reader.last_output_ns())
            && output > finish + nanoseconds(waited / 2)
        {
            let cause =
                format!("the server went on with its output for {} s after its finish reason", waited.as_secs_f64());
            self.reader.fail(Fault::new(Failure::Malformed, cause));
        }
    }
}

fn timed_out(what: &str, span: Duration) -> Fault {
    Fault::new(Failure::Timeout, format!("timed out: the server sent {what} for {} s", span.as_secs_f64()))
        .advising("raise --timeout if it is only slow")
}

fn broken(when: &str, error: hyper::Error) -> Fault {
    let kind = if error.is_parse() { Failure::Malformed } else { Failure::Truncated };
    Fault::new(kind, format!("the connection to the server broke {when}: {:#}", anyhow::Error::new(error)))
}
