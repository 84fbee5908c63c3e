//! A server's address and credentials. The credentials leave only as a request header.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::fault::HELP;
use crate::model::Route;
use crate::text;

const HIDDEN: &str = "[hidden]";

#[derive(Clone)]
pub struct Endpoint {
    /// The API's base, such as `/v1`, without credentials or query.
    api: Url,
    query: Option<String>,
    route: Route,
    authorization: Option<HeaderValue>,
    /// Longest first, so that none leaves a piece of another behind.
    secrets: Vec<String>,
}

impl Endpoint {
    /// Whether an arm's target is an address, rather than a preset's name.
    pub fn looks_like(target: &str) -> bool {
        let target = target.trim();
        let host = target.split('/').next().unwrap_or_default();
        let has_path = target.ends_with("/v1") || target.contains("/v1/");
        target.contains(':') || has_path || host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    }

    pub fn parse(target: &str, api_key: Option<String>) -> Result<Self> {
        // Errors never quote the target, which may hold a password.
        const EXAMPLE: &str = "help: write it like http://127.0.0.1:8080, with any / ? # in a password percent-encoded";
        let mut api = Url::parse(&with_scheme(target.trim()))
            .map_err(|error| anyhow!("the server's URL is not valid: {error}\n  {EXAMPLE}"))?;
        ensure!(matches!(api.scheme(), "http" | "https"), "a server's URL must be http or https\n  {EXAMPLE}");
        let stray_at = [Some(api.path()), api.fragment()].into_iter().flatten().any(|part| part.contains('@'));
        ensure!(!stray_at, "the server's URL has an @ after its host\n  {EXAMPLE}");

        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        // A user name with no password is a token.
        let password = api.password().unwrap_or(api.username());
        let mut secrets = vec![password.to_owned(), decoded(password)];
        let mut authorization = None;
        if !password.is_empty() {
            let pair = format!("{}:{}", decoded(api.username()), decoded(api.password().unwrap_or_default()));
            let encoded = base64::engine::general_purpose::STANDARD.encode(pair);
            authorization = Some(format!("Basic {encoded}"));
            secrets.push(encoded);
        }
        if let Some(key) = api_key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
            authorization = Some(format!("Bearer {key}"));
            secrets.push(key.to_owned());
        }
        let query = api.query().filter(|query| !query.is_empty()).map(str::to_owned);
        for (name, value) in query.iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('=')) {
            if !is_public(name) {
                secrets.extend([value.to_owned(), decoded(value)]);
            }
        }
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let authorization = authorization.map(HeaderValue::try_from).transpose().ok().context(
            "the API key has a character that cannot be sent\n  help: look for a line break inside the variable",
        )?;

        let _ = (api.set_username(""), api.set_password(None));
        api.set_query(None);
        api.set_fragment(None);
        let path = api.path().trim_end_matches('/');
        let is_raw = path.ends_with("/completions") && !path.ends_with("/chat/completions");
        let route = if is_raw { Route::Completions } else { Route::Chat };
        api.set_path(&api_path(api.path()));
        Ok(Self { api, query, route, authorization, secrets })
    }

    /// Where prompts are sent.
    pub fn route(&self) -> Route {
        self.route
    }

    /// The API's base, without credentials or query.
    pub fn display_url(&self) -> String {
        self.api.as_str().trim_end_matches('/').to_owned()
    }

    /// Equal for two spellings of one server.
    pub fn origin(&self) -> String {
        format!("{}:{}", if self.is_loopback() { "127.0.0.1" } else { self.host() }, self.port())
    }

    pub fn is_loopback(&self) -> bool {
        match self.host().parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
            Err(_) => self.host() == "localhost" || self.host().ends_with(".localhost"),
        }
    }

    /// `text` with every credential taken out. Servers do echo them.
    pub fn scrub(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| {
            // A placeholder key such as `x` also occurs inside ordinary words.
            if secret.len() >= 6 {
                text.replace(secret, HIDDEN)
            } else {
                text::replace_word(&text, secret, HIDDEN, char::is_alphanumeric)
            }
        })
    }

    /// A failure's message, fit to store and show: no secrets, short, and unable to steer a terminal.
    pub(super) fn sanitize(&self, message: &str) -> String {
        let clean = |part| text::printable(&text::shorten(&self.scrub(part), 500));
        match message.rsplit_once(HELP) {
            Some((said, advice)) => format!("{}{HELP}{}", clean(said), clean(advice)),
            None => clean(message),
        }
    }

    pub(super) fn host(&self) -> &str {
        self.api.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.')
    }

    pub(super) fn port(&self) -> u16 {
        self.api.port_or_known_default().unwrap_or(80)
    }

    pub(super) fn authority(&self) -> &str {
        self.api.authority()
    }

    pub(super) fn is_tls(&self) -> bool {
        self.api.scheme() == "https"
    }

    pub(super) fn authorization(&self) -> Option<&HeaderValue> {
        self.authorization.as_ref()
    }

    /// The path and query for a route. Those under `/v1` belong to the API's base, the others lie beside it.
    pub(super) fn path(&self, route: &str) -> String {
        let api = self.api.path().trim_end_matches('/');
        let path = match route.strip_prefix("/v1/") {
            Some(rest) => format!("{api}/{rest}"),
            None => format!("{}{route}", api.strip_suffix("/v1").unwrap_or(api)),
        };
        match &self.query {
            Some(query) => format!("{path}{}{query}", if route.contains('?') { '&' } else { '?' }),
            None => path,
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.display_url())
    }
}

fn with_scheme(target: &str) -> String {
    let port = target.split('/').next().unwrap_or_default().strip_prefix(':');
    match port {
        _ if target.contains("://") => target.to_owned(),
        Some(port) if port.parse::<u16>().is_ok() => format!("http://127.0.0.1{target}"),
        _ => format!("http://{target}"),
    }
}

/// A path that names the completions route or a version is taken at its word; any other gets `/v1`.
fn api_path(path: &str) -> String {
    let path = path.trim_end_matches('/');
    if let Some(base) = path.strip_suffix("/chat/completions") {
        return base.to_owned();
    }
    let is_version = |step: &str| step.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_numeric()));
    let base = ["/models", "/completions"].iter().find_map(|route| path.strip_suffix(route)).unwrap_or(path);
    if base.split('/').any(is_version) { base.to_owned() } else { format!("{path}/v1") }
}

fn is_public(query_name: &str) -> bool {
    ["api-version", "model"].contains(&query_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(target: &str) -> Endpoint {
        Endpoint::parse(target, None).unwrap()
    }

    #[test]
    fn every_spelling_of_a_server_means_the_same() {
        let spellings = ["127.0.0.1:80", "localhost", ":80", " HTTP://LocalHost/v1/ ", "[::1]/v1/chat/completions"];
        for target in spellings.into_iter().chain(["http://0.0.0.0/v1/models"]) {
            assert!(Endpoint::looks_like(target), "{target}");
            assert_eq!(
                (parse(target).origin(), parse(target).path("/v1/models")),
                ("127.0.0.1:80".into(), "/v1/models".into())
            );
        }
        assert!(!["llama.cpp", "mlx-lm", "builtin", "./server"].into_iter().any(Endpoint::looks_like));
    }

    #[test]
    fn a_prefix_and_a_query_are_kept() {
        assert_eq!(parse("https://a.example/llm").path("/props"), "/llm/props");
        assert_eq!(parse("https://a.example/v1beta/openai/").path("/v1/models"), "/v1beta/openai/models");
        let deployment = parse("https://a.example/deployments/x/chat/completions?api-version=1");
        assert_eq!(deployment.path("/v1/chat/completions"), "/deployments/x/chat/completions?api-version=1");
    }

    #[test]
    fn no_message_shows_a_password() {
        assert_eq!(format!("{:?}", parse("https://me:secret@a.example?key=secret")), "https://a.example/v1");
        for target in ["http://me:secret@a:port", "ftp://me:secret@a", "http://me:12/secret@a", "me:12#secret@a"] {
            assert!(!format!("{:#}", Endpoint::parse(target, None).unwrap_err()).contains("secret"), "{target}");
        }
    }

    #[test]
    fn a_short_key_is_hidden_only_where_it_stands_alone() {
        let endpoint = Endpoint::parse("localhost", Some("x".into())).unwrap();
        assert_eq!(endpoint.scrub("context: bad key x."), "context: bad key [hidden].");
    }
}
