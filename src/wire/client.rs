//! One server, spoken to in its dialect.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::Request;
use hyper::body::{Bytes, Incoming};
use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout};

use super::body::{self, BodyOptions};
use super::http::{self, Exchange};
use super::pages::{PATIENCE, Page, Pages};
use super::reply::{ReplyReader, whole};
use super::{Endpoint, fault, identify};
use crate::model::{DraftCounts, Failure, Outcome, Prompt, Reply, ServerIdentity, nanoseconds};
use crate::preset::{Preset, Presets, Tokenize};

const ERROR_BODY_LIMIT: usize = 64 << 10;
/// Keep-alives end a silence, but may stand in for output only for this many timeouts.
const KEEP_ALIVE_TIMEOUTS: u32 = 10;
/// A timeout beyond this is as good as none, and would overflow the clock.
const LONGEST_SILENCE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, Clone)]
pub struct Client {
    server: Arc<Server>,
    identity: Arc<ServerIdentity>,
}

#[derive(Debug)]
struct Server {
    endpoint: Endpoint,
    preset: Preset,
    silence: Duration,
    fingerprint: OnceLock<String>,
}

/// A reading of a server's draft counters.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counters {
    counts: DraftCounts,
    epoch: Option<f64>,
}

impl Counters {
    /// What was added since an earlier reading. All null if the counters were reset in between.
    pub fn since(&self, before: &Self) -> DraftCounts {
        let (now, then) = (self.counts, before.counts);
        let pairs = [now.drafted.zip(then.drafted), now.accepted.zip(then.accepted), now.steps.zip(then.steps)];
        if self.epoch != before.epoch || pairs.iter().flatten().any(|(now, then)| now < then) {
            return DraftCounts::default();
        }
        let [drafted, accepted, steps] = pairs.map(|pair| pair.map(|(now, then)| now - then));
        DraftCounts { drafted, accepted, steps }
    }
}

/// Whether neither the health route nor the list of models says that the server is still starting. Only a completion
/// shows that the model has loaded.
pub async fn is_ready(endpoint: &Endpoint, preset: &Preset) -> bool {
    for route in [&preset.health.route, identify::MODELS] {
        let Ok(page) = Page::fetch(endpoint, route, None, PATIENCE).await else { return false };
        let flag = preset.health.flag.as_ref().and_then(|flag| page.json.pointer(flag));
        // Waiting mends neither a missing key nor a missing route, and the next request explains both.
        if matches!(page.status, 500 | 502..) || flag.is_some_and(|up| up != true) {
            return false;
        }
    }
    true
}

impl Client {
    /// Finds the server's dialect, unless `preset` names it, and its model. Sends no completion.
    pub async fn connect(
        endpoint: Endpoint,
        presets: &Presets,
        preset: Option<&str>,
        model: Option<&str>,
        silence: Duration,
    ) -> Result<Self> {
        let silence = silence.min(LONGEST_SILENCE);
        let mut pages = Pages::new(&endpoint, "", silence.min(PATIENCE));
        let listed = identify::listed_models(&mut pages, &endpoint, model.is_some()).await?;
        let preset = match preset {
            Some(name) => presets.get(name)?,
            None => identify::dialect(&mut pages, &endpoint, presets).await?,
        };
        pages.model = identify::model(&mut pages, preset, &listed, model).await.context(endpoint.display_url())?;
        let identity = Arc::new(identify::identity(&mut pages, preset).await);
        let server = Server { endpoint, preset: preset.clone(), silence, fingerprint: OnceLock::new() };
        Ok(Self { server: Arc::new(server), identity })
    }

    pub fn identity(&self) -> &ServerIdentity {
        &self.identity
    }

    pub fn preset(&self) -> &Preset {
        &self.server.preset
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.server.endpoint
    }

    /// Asks again after a completion: Ollama tells its context, and mlx-lm its version, only then.
    pub async fn refresh_identity(&mut self) {
        let fresh = identify::identity(&mut self.pages(), self.preset()).await;
        let fingerprint = self.server.fingerprint.get().filter(|_| self.preset().identity.version_in_fingerprint);
        let version = fingerprint.and_then(|text| text.split('-').next()).map(|text| self.endpoint().sanitize(text));
        let known = Arc::make_mut(&mut self.identity);
        known.version = fresh.version.or(version).or(known.version.take());
        known.quantization = fresh.quantization.or(known.quantization.take());
        known.drafting = fresh.drafting.or(known.drafting.take());
        known.context_tokens = fresh.context_tokens.or(known.context_tokens);
        known.slots = fresh.slots.or(known.slots);
    }

    pub fn body(&self, prompt: &Prompt, options: &BodyOptions) -> Value {
        body::build(&self.preset().request, &self.identity.model, prompt, options)
    }

    pub fn asks_no_thinking(&self, body: &Value) -> bool {
        body::asks_no_thinking(&self.preset().request, body)
    }

    pub fn cache_is_off(&self, body: &Value) -> bool {
        body::holds(body, &self.preset().request.cache_off)
    }

    /// Sends one completion, once, and says when: after the connection was made, before the first byte was written.
    pub async fn complete(&self, body: Vec<u8>) -> (Instant, Reply) {
        let mut reader = ReplyReader::new(body::cap(&body));
        let mut sent = Instant::now();
        let opened = async {
            let request = http::request(self.endpoint(), "/v1/chat/completions", Some(body))?;
            anyhow::Ok((request, Exchange::open(self.endpoint()).await?))
        };
        let broke = match opened.await {
            Ok((request, mut exchange)) => {
                sent = Instant::now();
                self.exchange(&mut exchange, request, sent, &mut reader).await.err()
            }
            Err(error) => {
                let message = format!("cannot connect to {}: {error:#}", self.endpoint().display_url());
                Some(fault::failed(Failure::Connect, message))
            }
        };
        if let Some(fingerprint) = reader.fingerprint() {
            self.server.fingerprint.get_or_init(|| fingerprint.to_owned());
        }
        let mut reply = reader.finish(nanoseconds(sent.elapsed()), broke, &self.preset().reply);
        if let Outcome::Failed { message, .. } = &mut reply.outcome {
            *message = self.endpoint().sanitize(message);
        }
        (sent, reply)
    }

    async fn exchange(
        &self,
        exchange: &mut Exchange,
        request: Request<Full<Bytes>>,
        sent: Instant,
        reader: &mut ReplyReader,
    ) -> Result<(), Outcome> {
        let silence = self.server.silence;
        let response = timeout(silence, exchange.send(request)).await.map_err(|_| timed_out("nothing", silence))?;
        let (head, mut body) = response.map_err(|error| broken("before it answered", error))?.into_parts();
        if head.status.is_success() {
            return self.read_stream(exchange, &mut body, sent, reader).await;
        }
        let said = timeout(silence.min(PATIENCE), exchange.rest(&mut body, ERROR_BODY_LIMIT)).await;
        Err(fault::refusal(head.status.as_u16(), &said.unwrap_or_default()))
    }

    async fn read_stream(
        &self,
        exchange: &mut Exchange,
        body: &mut Incoming,
        sent: Instant,
        reader: &mut ReplyReader,
    ) -> Result<(), Outcome> {
        let silence = self.server.silence;
        let mut heard = Instant::now();
        // One timer that looks up now and then costs less than one that every chunk resets.
        let mut alarm = pin!(sleep(silence.min(PATIENCE)));
        while !reader.is_over() {
            tokio::select! {
                biased;
                piece = exchange.next(body) => {
                    let Some((at, bytes)) = piece.map_err(|error| broken("with no finish reason", error))? else { break };
                    heard = at;
                    reader.push(nanoseconds(at - sent), &bytes);
                }
                () = &mut alarm => {
                    // After the finish reason, only the counts are still to come.
                    let (quiet, idle) = match reader.has_finished() {
                        true => (silence.min(PATIENCE), PATIENCE),
                        false => (silence, silence * KEEP_ALIVE_TIMEOUTS),
                    };
                    let output = sent + Duration::from_nanos(reader.last_output_ns().unwrap_or(0));
                    let now = Instant::now();
                    if now >= heard + quiet {
                        return Err(timed_out("nothing", quiet));
                    } else if now >= output + idle {
                        return Err(timed_out("only keep-alives", idle));
                    }
                    alarm.as_mut().reset((heard + quiet).min(output + idle).min(now + PATIENCE).into());
                }
            }
        }
        Ok(())
    }

    /// The tokens of the whole templated prompt, if the server can count them without running the model.
    pub async fn count_tokens(&self, prompt: &Prompt) -> Option<u64> {
        let options = BodyOptions { max_tokens: 1, cache_off: false, full_length: false, extra: &Map::new() };
        let mut body = self.body(prompt, &options);
        body.as_object_mut()?.retain(|field, _| !field.starts_with("stream"));
        for way in &self.preset().tokenize {
            if let Some(count) = self.count_by(way, &body).await {
                return Some(count);
            }
        }
        None
    }

    async fn count_by(&self, way: &Tokenize, chat: &Value) -> Option<u64> {
        let patience = self.server.silence.min(6 * PATIENCE);
        let mut templated = None;
        if let Some(route) = &way.template {
            let page = Page::fetch(self.endpoint(), route, Some(chat), patience).await.ok()?;
            templated = Some(json!({"content": page.json["prompt"].as_str()?, "add_special": true}));
        }
        let body = templated.as_ref().unwrap_or(chat);
        let page = Page::fetch(self.endpoint(), &way.count.route, Some(body), patience).await.ok()?;
        let answer = page.select(&way.count.selector, &self.identity.model)?;
        answer.as_array().map(|tokens| tokens.len() as u64).or(whole(answer.as_f64())).filter(|&count| count > 0)
    }

    /// `None` if the dialect has no counters, or the server shows none.
    pub async fn draft_counters(&self) -> Option<Counters> {
        let (mut pages, probes) = (self.pages(), &self.preset().counters);
        let counts = DraftCounts {
            drafted: whole(pages.number(probes.drafted.as_ref()).await),
            accepted: whole(pages.number(probes.accepted.as_ref()).await),
            steps: whole(pages.number(probes.steps.as_ref()).await),
        };
        let epoch = pages.number(probes.epoch.as_ref()).await;
        (counts != DraftCounts::default()).then_some(Counters { counts, epoch })
    }

    /// Requests running and waiting. `None` if the server shows neither.
    pub async fn gauges(&self) -> Option<(Option<f64>, Option<f64>)> {
        let (mut pages, probes) = (self.pages(), &self.preset().gauges);
        let gauges = (pages.number(probes.running.as_ref()).await, pages.number(probes.waiting.as_ref()).await);
        (gauges != (None, None)).then_some(gauges)
    }

    fn pages(&self) -> Pages<'_> {
        Pages::new(self.endpoint(), &self.identity.model, self.server.silence.min(PATIENCE))
    }
}

fn timed_out(what: &str, span: Duration) -> Outcome {
    let (seconds, help) = (span.as_secs_f64(), fault::HELP);
    let message = format!("timed out: the server sent {what} for {seconds} s{help}raise --timeout if it is only slow");
    fault::failed(Failure::Timeout, message)
}

fn broken(when: &str, error: hyper::Error) -> Outcome {
    let kind = if error.is_parse() { Failure::Malformed } else { Failure::Truncated };
    fault::failed(kind, format!("the connection to the server broke {when}: {:#}", anyhow::Error::new(error)))
}
