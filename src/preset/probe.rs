//! The address of one fact on a server.

use serde::Deserialize;

/// Written `ROUTE#SELECTOR`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Probe {
    pub route: String,
    pub selector: Selector,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Selector {
    /// `/`: the whole body.
    Body,
    /// `/props#/total_slots`. The step `{model}` picks the model's entry from a list.
    Json(String),
    /// `/health#@server`.
    Header(String),
    /// `/metrics#vllm:num_requests_running`.
    Metric(String),
    /// `/metrics#build_info@version`.
    Label { metric: String, label: String },
}

impl TryFrom<String> for Probe {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (route, selector) = text.split_once('#').unwrap_or((&text, ""));
        if !route.starts_with('/') {
            return Err(format!("`{text}` must start with a route, as in `/props#/total_slots`"));
        }
        let selector = match selector.split_once('@') {
            _ if selector.is_empty() => Selector::Body,
            _ if selector.starts_with('/') => Selector::Json(selector.to_owned()),
            Some(("", header)) => Selector::Header(header.to_owned()),
            Some((metric, label)) => Selector::Label { metric: metric.to_owned(), label: label.to_owned() },
            None => Selector::Metric(selector.to_owned()),
        };
        Ok(Self { route: route.to_owned(), selector })
    }
}
