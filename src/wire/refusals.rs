//! Ways on from a refusal: waiting as the server asks, and leaving out a field of bench's own that it does not take.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{BodyOptions, Client};
use crate::model::{Failure, Outcome, Prompt, Record, Reply};
use crate::preset::RequestFields;

const LONGEST_WAIT: Duration = Duration::from_secs(300);
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
/// After this many waits with no reply between them, the quota is taken to be spent.
const MOST_WAITS_IN_A_ROW: u32 = 6;
const RUNNING_COUNTS: &str = "stream_options.continuous_usage_stats";

/// What a server's refusals have shown so far.
#[derive(Debug, Default)]
pub(super) struct Refusals {
    pub waits_in_a_row: AtomicU32,
    fields: OnceLock<RefusedFields>,
}

#[derive(Debug, Default)]
struct RefusedFields {
    /// The work stays the same without these.
    left_out: BTreeSet<String>,
    /// It would not without this one.
    needed: Option<String>,
}

impl Client {
    /// How long to wait before a refused request is sent again. `None` if it is not to be.
    pub fn asked_wait(&self, reply: &Reply) -> Option<Duration> {
        let wait = Duration::from_nanos(reply.retry_after_ns?);
        let waits = &self.refusals().waits_in_a_row;
        (wait <= LONGEST_WAIT.min(self.silence()) && waits.fetch_add(1, Ordering::Relaxed) < MOST_WAITS_IN_A_ROW)
            .then_some(wait.max(SHORTEST_WAIT))
    }

    /// For a request that is not measured. It is sent again after each wait that the server asks for.
    pub async fn complete_patiently(&self, body: &Value) -> Reply {
        loop {
            let (_, reply) = self.complete(body.to_string().into_bytes()).await;
            match self.asked_wait(&reply) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return reply,
            }
        }
    }

    /// After the first bad request, finds out whether a field that bench adds was the cause. Returns whether later
    /// bodies will differ. `extra` are the user's fields.
    pub async fn negotiate(&self, outcome: &Outcome, extra: &Map<String, Value>) -> bool {
        if !is_bad_request(outcome) || self.refusals().fields.get().is_some() {
            return false;
        }
        let refused = self.find_refused_fields(extra).await.unwrap_or_default();
        !self.refusals().fields.get_or_init(|| refused).left_out.is_empty()
    }

    /// Names the field, if a bad request is known to be one that cannot go without it.
    pub fn explain(&self, outcome: &mut Outcome) {
        if is_bad_request(outcome)
            && let Some(field) = self.refusals().fields.get().and_then(|fields| fields.needed.as_ref())
            && let Outcome::Failed { message, .. } = outcome
            && !message.contains(&format!("request.{field}"))
        {
            *message += &format!(
                "\n  help: the server refuses `{field}`, which bench adds, and would do other work without it; \
                 to accept that, put request.{field}=null in the arm"
            );
        }
    }

    /// The fields of bench's own that requests now go without.
    pub fn fields_left_out(&self) -> impl Iterator<Item = &String> {
        self.refusals().fields.get().into_iter().flat_map(|fields| &fields.left_out)
    }

    /// The user's fields, on top of those that take the `left_out` ones away.
    pub(super) fn extra_without<'a>(
        &self,
        left_out: impl IntoIterator<Item = &'a String>,
        options: &BodyOptions,
    ) -> Map<String, Value> {
        let (mut extra, caps) = (Map::new(), self.protocol().cap_fields());
        for field in left_out {
            if field == RUNNING_COUNTS {
                extra.entry("stream_options").or_insert(json!({"continuous_usage_stats": null}));
                continue;
            }
            extra.insert(field.clone(), Value::Null);
            // A reply must have a cap, so the protocol's other name for it takes its place.
            if caps.contains(&field.as_str()) {
                let others = caps.iter().filter(|&other| other != field).take(1);
                extra.extend(others.map(|&other| (other.to_owned(), options.max_tokens.into())));
            }
        }
        extra.extend(options.extra.clone());
        extra
    }

    /// An error seldom names the field, so a short prompt is sent with none of them, and they are put back one by one.
    async fn find_refused_fields(&self, extra: &Map<String, Value>) -> Option<RefusedFields> {
        let options = BodyOptions { max_tokens: 16, cache_off: true, full_length: true, extra };
        let prompt = Prompt::of_user("Hello.");
        let ask_without = async |fields: &BTreeSet<String>| {
            let extra = &self.extra_without(fields, &options);
            self.complete_patiently(&self.body(&prompt, &BodyOptions { extra, ..options })).await
        };
        if !is_bad_request(&ask_without(&BTreeSet::new()).await.outcome) {
            return None;
        }
        let whole = self.body(&prompt, &options);
        let (caps, mut refused): (BTreeSet<_>, BTreeSet<_>) = self
            .own_fields(&whole, &self.as_sent(extra))
            .partition(|field| self.protocol().cap_fields().contains(&field.as_str()));
        let mut accepted = ask_without(&refused).await;
        if !accepted.is_complete() {
            // With no other name for it, the cap cannot be left out.
            self.protocol().cap_fields().get(1)?;
            refused.extend(caps);
            accepted = Some(ask_without(&refused).await).filter(Reply::is_complete)?;
        }
        for field in refused.clone() {
            refused.remove(&field);
            match ask_without(&refused).await {
                reply if reply.is_complete() => accepted = reply,
                reply if is_bad_request(&reply.outcome) => drop(refused.insert(field)),
                _ => return None,
            }
        }

        let asks_to_think = self.protocol().asked(&whole).thinks;
        let hides_reasoning = accepted.usage.reasoning_tokens > Some(4);
        let thinks = hides_reasoning || !Record { reply: accepted, ..Record::default() }.said().reasoning.is_empty();
        let RequestFields { no_thinking, sampling, .. } = &*self.fields();
        let no_thinking = self.as_sent(no_thinking);
        let changes_the_work = |field: &String| {
            field == "temperature"
                || sampling.contains_key(field)
                || no_thinking.contains_key(field) && thinks != asks_to_think
        };
        let (needed, left_out): (BTreeSet<_>, _) = refused.into_iter().partition(changes_the_work);
        Some(RefusedFields { left_out, needed: needed.into_iter().next() })
    }

    /// The fields under their names in the route's protocol too.
    fn as_sent(&self, fields: &Map<String, Value>) -> Map<String, Value> {
        let mut all = fields.clone();
        self.protocol().api().inspect(|api| api.respell(&mut all));
        all.extend(fields.clone());
        all
    }

    /// The fields of a body that are neither the prompt's nor the user's.
    fn own_fields(&self, body: &Value, extra: &Map<String, Value>) -> impl Iterator<Item = String> + use<> {
        let mut fields: Vec<&str> = body.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
        fields.retain(|field| {
            !["model", "stream"].contains(field)
                && !self.protocol().prompt_fields().contains(field)
                && !extra.contains_key(*field)
        });
        if fields.contains(&"stream_options") && body["stream_options"]["continuous_usage_stats"] == true {
            fields.push(RUNNING_COUNTS);
        }
        fields.into_iter().map(str::to_owned).collect::<Vec<_>>().into_iter()
    }
}

fn is_bad_request(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Failed { kind: Failure::Http, http_status: Some(400 | 422), .. })
}
