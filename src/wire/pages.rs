//! A server's side routes, each fetched once however many probes read it.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::HeaderMap;
use serde_json::Value;

use super::http::{self, Exchange};
use super::{Endpoint, prometheus};
use crate::preset::{Probe, Selector};

const PAGE_LIMIT: usize = 32 << 20;
/// How long a side route may take, unless the user's own timeout is shorter.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub struct Page {
    pub status: u16,
    headers: HeaderMap,
    pub text: String,
    /// Null unless the text is JSON.
    pub json: Value,
}

impl Page {
    pub async fn fetch(endpoint: &Endpoint, route: &str, body: Option<&Value>, patience: Duration) -> Result<Self> {
        let fetch = async {
            let request = http::request(endpoint, route, body.map(serde_json::to_vec).transpose()?)?;
            let mut exchange = Exchange::open(endpoint).await?;
            let (head, mut body) = exchange.send(request).await?.into_parts();
            let text = String::from_utf8_lossy(&exchange.rest(&mut body, PAGE_LIMIT).await).into_owned();
            let json = serde_json::from_str(&text).unwrap_or_default();
            Ok(Self { status: head.status.as_u16(), headers: head.headers, text, json })
        };
        http::within(patience, fetch)
            .await
            .with_context(|| format!("no answer to {route} in {} s", patience.as_secs_f64()))?
    }

    pub fn retry_after(&self) -> Option<Duration> {
        super::head::retry_after(self.status, &self.headers)
    }

    /// LM Studio answers an unknown route with status 200 and an error.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status) && self.json["error"].is_null()
    }

    pub fn select(&self, selector: &Selector, model: &str) -> Option<Value> {
        let value = match selector {
            Selector::Header(name) => self.headers.get(name)?.to_str().ok()?.into(),
            _ if !self.is_success() => return None,
            Selector::Body => self.text.as_str().into(),
            Selector::Metric(metric) => prometheus::total(&self.text, metric)?.into(),
            Selector::Label { metric, label } => prometheus::label(&self.text, metric, label)?.into(),
            Selector::Json(pointer) => follow(&self.json, pointer, model)?.clone(),
        };
        Some(value).filter(|value| !value.is_null())
    }
}

/// Follows a JSON pointer in which the step `{model}` picks the model's entry from a list.
fn follow<'a>(json: &'a Value, pointer: &str, model: &str) -> Option<&'a Value> {
    let Some((list, rest)) = pointer.split_once("/{model}") else { return json.pointer(pointer) };
    let entries = || json.pointer(list).and_then(Value::as_array).into_iter().flatten();
    let is_model = |entry: &&Value| ["id", "name", "key"].iter().any(|key| entry[key] == model);
    // LM Studio lists a loaded copy, by the name that requests use, inside its model's entry.
    let holds_model = |entry: &&Value| {
        let fields = entry.as_object().into_iter().flat_map(|fields| fields.values());
        fields.filter_map(Value::as_array).flatten().any(|inner| is_model(&inner))
    };
    follow(entries().find(is_model).or_else(|| entries().find(holds_model))?, rest, model)
}

pub struct Pages<'a> {
    endpoint: &'a Endpoint,
    patience: Duration,
    /// What `{model}` in a probe picks.
    pub model: String,
    fetched: HashMap<String, Result<Page>>,
}

impl<'a> Pages<'a> {
    pub fn new(endpoint: &'a Endpoint, model: &str, patience: Duration) -> Self {
        Self { endpoint, patience, model: model.to_owned(), fetched: HashMap::new() }
    }

    /// Fetches a route ahead of its readers, and once more after a wait that the server asks for.
    pub async fn fetch_patiently(&mut self, route: &str) {
        const LONGEST_WAIT: Duration = Duration::from_secs(60);
        if let Some(wait) = self.page(route).await.as_ref().ok().and_then(Page::retry_after)
            && wait <= LONGEST_WAIT
        {
            tokio::time::sleep(wait).await;
            self.fetched.remove(route);
        }
    }

    pub async fn page(&mut self, route: &str) -> &Result<Page> {
        if !self.fetched.contains_key(route) {
            self.fetched.insert(route.to_owned(), Page::fetch(self.endpoint, route, None, self.patience).await);
        }
        &self.fetched[route]
    }

    pub async fn value(&mut self, probe: Option<&Probe>) -> Option<Value> {
        let (probe, model) = (probe?, self.model.clone());
        self.page(&probe.route).await.as_ref().ok()?.select(&probe.selector, &model)
    }

    pub async fn number(&mut self, probe: Option<&Probe>) -> Option<f64> {
        self.value(probe).await?.as_f64()
    }

    pub async fn text(&mut self, probe: Option<&Probe>) -> Option<String> {
        let text = match self.value(probe).await? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        Some(crate::text::shorten(&self.endpoint.scrub_name(&text), 1024)).filter(|text| !text.is_empty())
    }
}
