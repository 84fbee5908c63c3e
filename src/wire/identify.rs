//! Which server this is and which model it serves, found without a completion.

use anyhow::{Context, Result, anyhow, bail};

use super::pages::Pages;
use super::reply::whole;
use super::{Endpoint, fault};
use crate::model::{Outcome, ServerIdentity};
use crate::preset::{GENERIC, Preset, Presets};
use crate::text;

pub const MODELS: &str = "/v1/models";

/// The models that the server lists. A server with no such route lists none, which is fine if the user named one.
pub async fn listed_models(pages: &mut Pages<'_>, endpoint: &Endpoint, named: bool) -> Result<Vec<String>> {
    let url = endpoint.display_url();
    let page = pages.page(MODELS).await.as_ref().map_err(|error| {
        let cause = endpoint.scrub(&format!("{error:#}"));
        anyhow!("cannot reach {url}: {cause}\n  help: start the server, or check the URL's scheme, host and port")
    })?;
    if page.is_success() {
        let entries = page.json["data"].as_array().or(page.json.as_array()).into_iter().flatten();
        return Ok(entries.filter_map(|entry| entry["id"].as_str()).map(str::to_owned).collect());
    }
    match (page.status, fault::refusal(page.status, page.text.as_bytes())) {
        (200..300 | 404 | 405 | 501, _) if named => Ok(Vec::new()),
        (404, _) => bail!(
            "{url}/models answered HTTP 404\n  \
             help: check the URL's port and path; if the server lists no models, name one in the arm: model=NAME"
        ),
        (_, Outcome::Failed { message, .. }) => bail!("{url}/models answered {}", endpoint.sanitize(&message)),
        _ => Ok(Vec::new()),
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

/// The `model` of requests. llama-server answers to any name, so a wrong one has to be caught here.
pub async fn model(pages: &mut Pages<'_>, preset: &Preset, listed: &[String], named: Option<&str>) -> Result<String> {
    let Some(name) = named else {
        return match (listed, &preset.models.default) {
            ([only], _) => Ok(only.clone()),
            (_, Some(default)) => Ok(default.clone()),
            ([], _) => bail!("the server lists no model\n  help: load one, or name it in the arm: model=NAME"),
            (several, _) => bail!(
                "the server lists {} models\n  help: name one in the arm, model=NAME; {}",
                several.len(),
                text::suggest("", several)
            ),
        };
    };
    if listed.is_empty() || listed.iter().chain(&preset.models.default).any(|id| id == name) {
        return Ok(name.to_owned());
    }
    let mut alike = listed.iter().filter(|id| same_model(id, name));
    if let (Some(only), None) = (alike.next(), alike.next()) {
        return Ok(only.clone());
    }
    if let [only] = listed {
        pages.model.clone_from(only);
        if pages.text(preset.identity.weights.as_ref()).await.is_some_and(|file| same_model(&file, name)) {
            return Ok(only.clone());
        }
    }
    let wrong = || format!("the server has no model `{name}`; {}", text::suggest(name, listed));
    preset.models.unlisted.then(|| name.to_owned()).with_context(wrong)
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
    let is_path = model.starts_with(['/', '.', '~']) || model.ends_with(".gguf") || model.matches('/').count() > 1;
    let name = bare(model);
    if is_path { name.rsplit('/').next().unwrap_or(name) } else { name }.to_owned()
}

/// The version in `mlx_vlm/0.8.6` or `bench 0.1.0 (...)`. Reports put the engine's name before it themselves.
fn without_name(version: &str) -> String {
    match version.split_once(['/', ' ']) {
        Some((name, rest)) if !name.contains(char::is_numeric) && rest.starts_with(char::is_numeric) => rest,
        _ => version,
    }
    .to_owned()
}

pub async fn identity(pages: &mut Pages<'_>, preset: &Preset) -> ServerIdentity {
    let probes = &preset.identity;
    let model = pages.model.clone();
    let named = Some(model.clone()).filter(|model| preset.models.default.as_ref() != Some(model));
    let positive = |number| whole(number).filter(|&count| count > 0);
    ServerIdentity {
        preset: preset.name.clone(),
        engine: preset.engine.clone(),
        version: pages.text(probes.version.as_ref()).await.as_deref().map(without_name),
        backend: pages.text(probes.backend.as_ref()).await,
        weights: pages.text(probes.weights.as_ref()).await.or(named).as_deref().map(weights_name),
        model,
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
