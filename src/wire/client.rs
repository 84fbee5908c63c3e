//! One server, spoken to in its dialect.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use hyper::HeaderMap;
use serde_json::{Map, Value, json};

use super::body::{self, BodyOptions};
use super::http::{self, Exchange};
use super::identify::{self, Listing};
use super::pages::{PATIENCE, Page, Pages};
use super::protocol::{Protocol, as_chat, whole};
use super::refusals::Refusals;
use super::reply::ReplyReader;
use super::stream::Stream;
use super::{Endpoint, head};
use crate::model::{DraftCounts, Fact, Outcome, Prompt, Reply, Route, ServerIdentity, Thinking, nanoseconds};
use crate::preset::{Preset, Presets, Probe, RequestFields, Tokenize};
use crate::text;

/// A timeout beyond this is as good as none, and would overflow the clock.
const LONGEST_SILENCE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, Clone)]
pub struct Client {
    server: Arc<Server>,
    identity: Arc<ServerIdentity>,
    /// The preset's, fitted to the model and the plan.
    fields: Arc<RequestFields>,
    route: Route,
}

#[derive(Debug)]
struct Server {
    endpoint: Endpoint,
    preset: Preset,
    silence: Duration,
    fingerprint: OnceLock<String>,
    /// The server listed the model when the client connected.
    lists_model: bool,
    /// What replies have said of who answered, since [`Client::facts`] last asked.
    answered_by: Mutex<BTreeSet<Fact>>,
    refusals: Refusals,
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
    /// Finds the server's dialect, unless `preset` names it, and its model. It sends completions, of one token, only to
    /// learn whether a model that is not listed is served.
    pub async fn connect(
        endpoint: Endpoint,
        presets: &Presets,
        preset: Option<&str>,
        model: Option<&str>,
        silence: Duration,
    ) -> Result<Self> {
        let silence = silence.min(LONGEST_SILENCE);
        let mut pages = Pages::new(&endpoint, "", silence.min(PATIENCE));
        pages.fetch_patiently(identify::MODELS).await;
        let listing = Listing::fetch(&mut pages, &endpoint, model.is_some()).await?;
        let preset = match preset {
            Some(name) => presets.get(name)?,
            None => identify::dialect(&mut pages, &endpoint, presets).await?,
        };
        let at_server = |fault: super::Fault| {
            fault.map_cause(|cause| format!("{}: {}", endpoint.display_url(), endpoint.scrub_name(cause)))
        };
        let known = listing.choose(&mut pages, preset, model).await.map_err(at_server)?;
        pages.model = known.as_deref().or(model).unwrap_or_default().to_owned();
        let mut identity = identify::identity(&mut pages, preset).await;
        identity.weights = identity.weights.or_else(|| listing.local_weights());
        let route = endpoint.route();
        identity.reports_drafts &= preset.on(route).reports_drafts;
        let (preset, mut fields) = (preset.clone(), preset.request.clone());
        if preset.quirks.no_thinking_models.as_ref().is_some_and(|models| models.find(&identity.model).is_none()) {
            fields.no_thinking.clear();
        }
        let (fingerprint, answered_by, lists_model) =
            (OnceLock::new(), Mutex::default(), listing.covers(&identity.model));
        let (endpoint_copy, refusals) = (endpoint.clone(), Refusals::default());
        let server =
            Server { endpoint: endpoint_copy, preset, silence, fingerprint, lists_model, answered_by, refusals };
        let client = Self { server: Arc::new(server), identity: Arc::new(identity), fields: Arc::new(fields), route };
        if known.is_none() && !client.serves_unlisted_model().await {
            return Err(at_server(listing.lacks(&client.identity.model)).into());
        }
        if let Some(fault) = listing.forbidden
            && let Outcome::Failed { http_status: Some(401 | 403), .. } = client.greet(&client.identity.model).await
        {
            return Err(fault.into());
        }
        Ok(client)
    }

    /// Has every request ask for thinking to be on or off. `None` leaves the preset's default.
    pub fn with_thinking(mut self, thinking: Option<Thinking>) -> Self {
        let off = &self.server.preset.request.no_thinking;
        // A model that refuses its dialect's switch has no way to turn reasoning off.
        let refuses_off = self.fields.no_thinking.len() < off.len();
        if let Some(thinking) = thinking.filter(|&thinking| thinking == Thinking::On || !refuses_off) {
            Arc::make_mut(&mut self.fields).no_thinking = body::thinking_fields(off, thinking);
        }
        self
    }

    /// The same server, asked for chat completions in the place of a translation. Counts and logprobs need that.
    pub(crate) fn untranslated(&self) -> Self {
        Self { route: if self.protocol().api().is_some() { Route::Chat } else { self.route }, ..self.clone() }
    }

    /// An answer proves it only of a server that refuses a name which nobody has.
    async fn serves_unlisted_model(&self) -> bool {
        let preset = self.preset();
        if self.endpoint().serves_unlisted || preset.models.unlisted {
            return true;
        }
        // A server with a default model would unload it to look for another.
        if preset.answers_to_any_name() || preset.models.default.is_some() {
            return false;
        }
        matches!(self.greet("bench-no-such-model").await, Outcome::Failed { http_status: Some(_), .. })
            && matches!(self.greet(&self.identity.model).await, Outcome::Complete { .. })
    }

    async fn greet(&self, model: &str) -> Outcome {
        let prompt = Prompt::of_user("Hello.");
        let max_tokens = self.preset().quirks.smallest_cap.max(1);
        let options = BodyOptions { max_tokens, cache_off: false, full_length: false, extra: &Map::new() };
        self.complete_patiently(&body::build(&self.fields(), self.protocol(), model, &prompt, &options)).await.outcome
    }

    /// What the server now says that it is, and what its replies have said since the last call. `None` if it cannot
    /// be asked.
    pub(crate) async fn facts(&self) -> Option<Vec<Fact>> {
        let mut pages = self.pages();
        let listing = Listing::fetch(&mut pages, self.endpoint(), true).await.ok()?;
        if self.server.lists_model && listing.forbidden.is_some() {
            return None;
        }
        let mut now = identify::probed(&mut pages, self.preset()).await;
        if self.server.lists_model {
            now.model = listing.in_place_of(&self.identity.model);
        }
        let answered_by = std::mem::take(&mut *self.server.answered_by.lock().unwrap_or_else(PoisonError::into_inner));
        Some(now.facts().into_iter().chain(listing.facts(&self.identity.model)).chain(answered_by).collect())
    }

    pub(crate) async fn probe(&self, probe: &Probe) -> Option<String> {
        self.pages().text(Some(probe)).await
    }

    /// The `system_fingerprint` of its first reply that had one.
    pub(crate) fn fingerprint(&self) -> Option<String> {
        self.server.fingerprint.get().map(|text| self.shown(text))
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

    pub fn protocol(&self) -> &'static dyn Protocol {
        self.route.protocol()
    }

    /// Asks again after a completion: Ollama tells its context, and mlx-lm its version, only then.
    pub async fn refresh_identity(&mut self) {
        let fresh = identify::identity(&mut self.pages(), self.preset()).await;
        let fingerprint = self.server.fingerprint.get().filter(|_| self.preset().identity.version_in_fingerprint);
        let version = fingerprint.and_then(|text| text.split('-').next()).map(|text| self.shown(text));
        let known = Arc::make_mut(&mut self.identity);
        known.version = fresh.version.or(version).or(known.version.take());
        known.quantization = fresh.quantization.or(known.quantization.take());
        known.drafting = fresh.drafting.or(known.drafting.take());
        known.context_tokens = fresh.context_tokens.or(known.context_tokens);
        known.slots = fresh.slots.or(known.slots);
    }

    pub fn body(&self, prompt: &Prompt, options: &BodyOptions) -> Value {
        let extra = &self.extra_without(self.fields_left_out(), options);
        body::build(&self.fields(), self.protocol(), &self.identity.model, prompt, &BodyOptions { extra, ..*options })
    }

    /// Those that the server reads on this route.
    pub(super) fn fields(&self) -> Cow<'_, RequestFields> {
        match self.preset().on(self.route).reads_request {
            true => Cow::Borrowed(&self.fields),
            false => Cow::Owned(self.fields.standard(self.route)),
        }
    }

    pub(super) fn refusals(&self) -> &Refusals {
        &self.server.refusals
    }

    pub(super) fn silence(&self) -> Duration {
        self.server.silence
    }

    pub fn asks_no_thinking(&self, body: &Value) -> bool {
        body::asks_no_thinking(&self.fields, &as_chat(self.protocol().api(), body))
    }

    pub fn cache_is_off(&self, body: &Value) -> bool {
        body::holds(body, &self.fields().cache_off)
    }

    /// Sends one completion, once, and says when: after the connection was made, before the first byte was written.
    pub async fn complete(&self, body: Vec<u8>) -> (Instant, Reply) {
        self.complete_on(None, body).await
    }

    /// [`Self::complete`], on a connection that was opened ahead if there is one and it is still open.
    pub(crate) async fn complete_on(&self, mut ahead: Option<Exchange>, body: Vec<u8>) -> (Instant, Reply) {
        let (endpoint, outline) = (self.endpoint(), self.protocol().outline(&body));
        let mut reader = ReplyReader::new(self.protocol(), outline.cap);
        let (mut sent, mut head) = (Instant::now(), None);
        let opened = async {
            let request = http::request(endpoint, self.protocol().path(), Some(body))?;
            match ahead.take_if(|exchange| exchange.is_open()) {
                Some(exchange) => anyhow::Ok((request, exchange)),
                None => Ok((request, Exchange::open(endpoint).await?)),
            }
        };
        let broke = match opened.await {
            Ok((request, exchange)) => {
                sent = Instant::now();
                let silence = self.server.silence;
                Stream { exchange, reader: &mut reader, sent, silence, head: &mut head }.run(request).await.err()
            }
            Err(error) => Some(http::unreachable("connect to", endpoint, &error)),
        };
        let end_ns = nanoseconds(sent.elapsed());
        if let Some(fingerprint) = reader.closing_text("system_fingerprint") {
            self.server.fingerprint.get_or_init(|| fingerprint.to_owned());
        }
        let (status, headers) = head.unwrap_or_default();
        // A case may ask for a model of its own.
        if outline.model.is_some_and(|asked| asked == self.identity.model) {
            self.note_who_answered(&reader, broke.is_none().then_some(&headers));
        }
        let broke = broke.map(|fault| endpoint.sanitize(fault).into());
        let mut reply = reader.finish_with(end_ns, broke, &self.preset().reply, |fault| endpoint.sanitize(fault));
        if self.preset().quirks.decode_time_counts_first_token {
            let tokens = reply.usage.completion_tokens.filter(|&tokens| tokens > 1).map(|tokens| tokens as f64);
            reply.server.decode_s = reply.server.decode_s.zip(tokens).map(|(all, n)| all * (n - 1.0) / n);
        }
        if self.preset().on(self.route).pads_counts {
            reply.usage.cached_tokens.take_if(|tokens| *tokens == 0);
            reply.usage.reasoning_tokens.take_if(|tokens| *tokens == 0);
        }
        reply.retry_after_ns = head::retry_after(status, &headers).map(nanoseconds);
        if reply.is_complete() {
            self.server.refusals.waits_in_a_row.store(0, Ordering::Relaxed);
        }
        (sent, reply)
    }

    fn note_who_answered(&self, reader: &ReplyReader, headers: Option<&HeaderMap>) {
        let mut answered_by = self.server.answered_by.lock().unwrap_or_else(PoisonError::into_inner);
        for (name, value) in headers.into_iter().flatten() {
            if self.preset().quirks.constant_headers.iter().any(|constant| name == constant.as_str()) {
                answered_by.insert((format!("header {name}"), self.shown(&String::from_utf8_lossy(value.as_bytes()))));
            }
        }
        for field in self.preset().quirks.constant_fields.iter().map(String::as_str).chain(["model"]) {
            if let Some(value) = reader.closing_text(field) {
                answered_by.insert((format!("{field}, as replies name it"), self.shown(value)));
            }
        }
    }

    /// A name that a reply gave, fit to store.
    fn shown(&self, name: &str) -> String {
        text::printable(&text::shorten(&self.endpoint().scrub_name(name), 500))
    }

    /// The tokens of the whole templated prompt, if the server can count them without running the model.
    pub async fn count_tokens(&self, prompt: &Prompt) -> Option<u64> {
        let options = BodyOptions { max_tokens: 1, cache_off: false, full_length: false, extra: &Map::new() };
        let mut body = self.untranslated().body(prompt, &options);
        body.as_object_mut()?.retain(|field, _| !field.starts_with("stream"));
        for way in &self.preset().tokenize {
            if let Some(count) = self.count_by(way, &body).await {
                return Some(count);
            }
        }
        None
    }

    async fn count_by(&self, way: &Tokenize, request: &Value) -> Option<u64> {
        let patience = self.server.silence.min(6 * PATIENCE);
        let is_raw = !self.protocol().is_templated();
        let content = |prompt: Option<&str>| Some(json!({"content": prompt?, "add_special": true}));
        let templated = match &way.template {
            Some(_) if is_raw => Some(content(self.protocol().asked(request).raw)?),
            Some(route) => {
                let page = Page::fetch(self.endpoint(), route, Some(request), patience).await.ok()?;
                Some(content(page.json["prompt"].as_str())?)
            }
            None if is_raw && way.count.route.contains("/chat/") => return None,
            None => None,
        };
        let body = templated.as_ref().unwrap_or(request);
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

    pub(super) fn pages(&self) -> Pages<'_> {
        Pages::new(self.endpoint(), &self.identity.model, self.server.silence.min(PATIENCE))
    }
}
