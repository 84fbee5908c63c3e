//! What a server says of the state that it is in.

use serde_json::{Map, Value};

use super::pages::{PATIENCE, Page};
use super::{BodyOptions, Client};
use crate::model::Prompt;
use crate::preset::fake_acceptance;

impl Client {
    /// Whether its model is in memory. `None` if it does not say.
    pub(crate) async fn is_loaded(&self) -> Option<bool> {
        let (mut pages, models) = (self.pages(), &self.preset().models);
        let probe = models.loaded.as_ref()?;
        let state = pages.value(Some(probe)).await;
        match &models.loaded_is {
            Some(loaded) => state.map(|state| state == **loaded),
            None => {
                pages.page(&probe.route).await.as_ref().is_ok_and(|page| page.is_success()).then_some(state.is_some())
            }
        }
    }

    /// The text that its chat template makes of a prompt. `None` if it has no route for that.
    pub(crate) async fn render(&self, prompt: &Prompt, extra: &Map<String, Value>) -> Option<String> {
        let route = self.preset().tokenize.iter().find_map(|way| way.template.as_ref())?;
        let options = BodyOptions { max_tokens: 1, cache_off: false, full_length: false, extra };
        let mut body = self.untranslated().body(prompt, &options);
        body.as_object_mut()?.retain(|field, _| !field.starts_with("stream"));
        let page = Page::fetch(self.endpoint(), route, Some(&body), PATIENCE).await.ok()?;
        page.json["prompt"].as_str().filter(|_| self.protocol().is_templated()).map(str::to_owned)
    }

    /// The share of its loaded model that is on a GPU.
    pub(crate) async fn gpu_share(&self) -> Option<f64> {
        let (mut pages, probes) = (self.pages(), &self.preset().identity);
        let all = pages.number(probes.model_bytes.as_ref()).await.filter(|&bytes| bytes > 0.0)?;
        Some((pages.number(probes.gpu_bytes.as_ref()).await? / all).clamp(0.0, 1.0))
    }

    /// The switch that fakes its acceptance of drafts, if its routes show one.
    pub(crate) async fn fake_acceptance(&self) -> Option<String> {
        let mut pages = self.pages();
        for probe in &self.preset().identity.settings {
            let switch = match pages.value(Some(probe)).await {
                Some(Value::String(text)) => fake_acceptance(&text),
                other => other.and_then(|json| fake_acceptance(&json.to_string())),
            };
            if switch.is_some() {
                return switch;
            }
        }
        None
    }
}
