//! Which server this is and which model it serves.

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

use super::fault::{self, Fault};
use super::pages::Pages;
use super::protocol::whole;
use super::{Endpoint, http};
use crate::lists::first_few;
use crate::model::{Fact, Failure, ServerIdentity};
use crate::preset::{GENERIC, Preset, Presets};
use crate::text;

pub const MODELS: &str = "/v1/models";

/// The entries of a server's list of models.
pub struct Listing {
    entries: Vec<Value>,
    /// The list is closed to these credentials, which may still be good for completions.
    pub forbidden: Option<Fault>,
}

impl Listing {
    /// A server with no such route lists none, which is fine if the user `named` one.
    pub async fn fetch(pages: &mut Pages<'_>, endpoint: &Endpoint, named: bool) -> Result<Self, Fault> {
        let page = pages.page(MODELS).await.as_ref();
        let page = page.map_err(|error| endpoint.sanitize(http::unreachable("reach", endpoint, error)))?;
        if page.is_success() {
            let entries = page.json["data"].as_array().or(page.json.as_array()).cloned().unwrap_or_default();
            return Ok(Self { entries, forbidden: None });
        }
        let fault = match page.status {
            200..300 | 404 | 405 | 501 if named => return Ok(Self { entries: Vec::new(), forbidden: None }),
            404 => Fault::new(Failure::Http, "HTTP 404").mended_by(
                "check the URL's port and path; if the server lists no models, name one",
                "model",
                "NAME",
            ),
            status => endpoint.sanitize(fault::refusal(status, page.text.as_bytes())),
        };
        let fault = fault.map_cause(|cause| format!("{}/models answered {cause}", endpoint.display_url()));
        match page.status {
            401 | 403 if named => Ok(Self { entries: Vec::new(), forbidden: Some(fault) }),
            403 => Err(fault.mended_by(
                "check the API key; if only the list is forbidden, name the model",
                "model",
                "NAME",
            )),
            _ => Err(fault),
        }
    }

    fn ids(&self) -> Vec<&str> {
        self.entries.iter().filter_map(|entry| entry["id"].as_str()).collect()
    }

    /// Whether it lists the model by name, by a pattern such as `team/*`, or as the base of `base:adapter`.
    pub fn covers(&self, model: &str) -> bool {
        let is_adapter_of = |id: &str| model.strip_prefix(id).is_some_and(|rest| rest.starts_with(':'));
        self.ids().into_iter().any(|id| matches(id, model) || is_adapter_of(id))
    }

    /// The model itself while it is listed, and otherwise what is. Empty if nothing is.
    pub fn in_place_of(&self, model: &str) -> String {
        if self.covers(model) { model.to_owned() } else { text::shorten(&first_few(&self.ids(), 3), 500) }
    }

    /// What the model's entry tells beyond its name. llama-server's `meta` holds the size of the weights.
    pub fn facts(&self, model: &str) -> Vec<Fact> {
        let entry = self.entries.iter().find(|entry| entry["id"] == model);
        let fields = [("/owned_by", "owner"), ("/root", "source"), ("/meta/size", "size")];
        let fact = |(pointer, what)| {
            let value = entry?.pointer(pointer).filter(|value| !value.is_null())?;
            let shown = value.as_str().map_or_else(|| value.to_string(), |text| text::shorten(text, 500));
            Some((format!("model's {what}"), shown))
        };
        fields.into_iter().filter_map(fact).collect()
    }

    /// The name of the one listed folder. Among its downloads, mlx-lm lists by its path the model that it was given.
    pub fn local_weights(&self) -> Option<String> {
        self.ids().into_iter().filter(|id| id.starts_with('/')).exactly_one().ok().map(weights_name)
    }

    /// The `model` of requests. `None` if the list does not vouch for the named one.
    pub async fn choose(
        &self,
        pages: &mut Pages<'_>,
        preset: &Preset,
        named: Option<&str>,
    ) -> Result<Option<String>, Fault> {
        let listed = self.ids();
        let Some(name) = named else {
            let (cause, advice) = match (&listed[..], &preset.models.default) {
                // Asking mlx-lm for a listed name would load that model anew, and without its adapter.
                (_, Some(default)) => return Ok(Some(default.clone())),
                ([only], _) if !only.contains('*') => return Ok(Some((*only).to_owned())),
                ([], _) => ("the server lists no model".to_owned(), "load one, or name it"),
                ([pattern], _) => (format!("the server lists only the pattern `{pattern}`"), "name a model"),
                _ => (format!("the server lists {} models; {}", listed.len(), text::suggest("", &listed)), "name one"),
            };
            return Err(Fault::new(Failure::Http, cause).mended_by(advice, "model", "NAME"));
        };
        if listed.is_empty() || listed.contains(&name) || preset.models.default.as_deref() == Some(name) {
            return Ok(Some(name.to_owned()));
        }
        let mut alike = listed.iter().filter(|id| same_model(id, name));
        if let (Some(only), None) = (alike.next(), alike.next()) {
            return Ok(Some((*only).to_owned()));
        }
        if let [only] = listed[..] {
            only.clone_into(&mut pages.model);
            if pages.text(preset.identity.weights.as_ref()).await.is_some_and(|file| same_model(&file, name)) {
                return Ok(Some(only.to_owned()));
            }
        }
        Ok((self.covers(name) && !preset.answers_to_any_name()).then(|| name.to_owned()))
    }

    pub fn lacks(&self, model: &str) -> Fault {
        Fault::new(Failure::Http, format!("the server has no model `{model}`; {}", text::suggest(model, self.ids())))
            .mended_by("if it serves that model without listing it, say so", "unlisted", "true")
    }
}

/// Whether a listed name is the model's own, or a pattern with one `*` that fits it.
fn matches(id: &str, model: &str) -> bool {
    match id.split_once('*') {
        Some((start, end)) => model.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => id == model,
    }
}

/// Asks for other routes only if the list of models does not tell: on SGLang, `/health` runs the model.
pub async fn dialect<'a>(pages: &mut Pages<'_>, endpoint: &Endpoint, presets: &'a Presets) -> Result<&'a Preset> {
    let serves = |host: &String| format!(".{}", endpoint.host()).ends_with(&format!(".{host}"));
    if let Some(preset) = presets.iter().find(|preset| preset.hosts.iter().any(serves)) {
        return Ok(preset);
    }
    let mut candidates: Vec<&Preset> = presets.iter().filter(|preset| !preset.detect.is_empty()).collect();
    candidates.sort_by_key(|preset| {
        let last_route = preset.detect.keys().map(|probe| &probe.route).filter(|route| *route != MODELS).max();
        (last_route, std::cmp::Reverse(preset.detect.len()))
    });
    'candidates: for preset in candidates {
        for (probe, start) in &preset.detect {
            if !pages.text(Some(probe)).await.is_some_and(|text| text.to_lowercase().starts_with(&start.to_lowercase()))
            {
                continue 'candidates;
            }
        }
        return Ok(preset);
    }
    presets.get(GENERIC)
}

/// Whether two names differ only by a folder, the `.gguf` ending, Ollama's default tag or letter case.
fn same_model(a: &str, b: &str) -> bool {
    let (a, b) = (a.to_lowercase(), b.to_lowercase());
    let (a, b) = (bare(&a), bare(&b));
    let within = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|rest| rest.ends_with('/'));
    a == b || within(a, b) || within(b, a)
}

fn bare(name: &str) -> &str {
    name.trim_start_matches("./").trim_end_matches('/').trim_end_matches(":latest").trim_end_matches(".gguf")
}

/// A file's stem, a folder's name, or a repository as it is.
fn weights_name(model: &str) -> String {
    let is_path = model.starts_with(['/', '.', '~'])
        || model.ends_with(".gguf")
        || model.contains('\\')
        || model.matches('/').count() > 1;
    let name = bare(model);
    if is_path { name.rsplit(['/', '\\']).next().unwrap_or(name) } else { name }.to_owned()
}

/// The version in `mlx_vlm/0.8.6` or `bench 0.1.0 (...)`. Reports put the engine's name before it themselves.
fn without_name(version: &str) -> String {
    match version.split_once(['/', ' ']) {
        Some((name, rest)) if !name.contains(char::is_numeric) && rest.starts_with(char::is_numeric) => rest,
        _ => version,
    }
    .to_owned()
}

/// What the server says of itself. If it does not name its weights, the model's name stands for them.
pub async fn identity(pages: &mut Pages<'_>, preset: &Preset) -> ServerIdentity {
    let model = pages.model.clone();
    let named = Some(&model).filter(|model| preset.models.default.as_ref() != Some(model));
    let probed = probed(pages, preset).await;
    ServerIdentity { weights: probed.weights.or(named.map(|model| weights_name(model))), model, ..probed }
}

/// Only what the preset's probes read, so a route that fails to answer leaves a gap and no other value.
pub async fn probed(pages: &mut Pages<'_>, preset: &Preset) -> ServerIdentity {
    let probes = &preset.identity;
    let positive = |number| whole(number).filter(|&count| count > 0);
    ServerIdentity {
        preset: preset.name.clone(),
        engine: preset.engine.clone(),
        version: pages.text(probes.version.as_ref()).await.as_deref().map(without_name),
        backend: pages.text(probes.backend.as_ref()).await,
        // llama-server's router has no model of its own.
        weights: pages.text(probes.weights.as_ref()).await.filter(|path| path != "none").as_deref().map(weights_name),
        model: String::new(),
        model_sha256: pages.text(probes.model_sha256.as_ref()).await,
        quantization: pages.text(probes.quantization.as_ref()).await.filter(|name| name != "unknown"),
        drafting: pages.text(probes.drafting.as_ref()).await,
        context_tokens: positive(pages.number(probes.context_tokens.as_ref()).await),
        slots: positive(pages.number(probes.slots.as_ref()).await).and_then(|slots| slots.try_into().ok()),
        reports_drafts: probes.reports_drafts,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_does_not_repeat_the_engines_name() {
        let versions = ["mlx_vlm/0.8.6", "bench 0.1.0 (llama.cpp 785)", "b9222 (3c585b3)"].map(without_name);
        assert_eq!(versions, ["0.8.6", "0.1.0 (llama.cpp 785)", "b9222 (3c585b3)"]);
    }
}
