//! A server's address and credentials. The credentials leave only as a request header.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio_rustls::TlsConnector;

use super::{Fault, check_header, header_value, tls};
use crate::address;
use crate::model::{Arm, Route};
use crate::text::{self, Scrubber};

const HIDDEN: &str = "[hidden]";

#[derive(Clone)]
pub struct Endpoint {
    /// The API's base, such as `/v1`, without credentials or query.
    api: Url,
    query: Option<String>,
    route: Route,
    /// The credentials, and the arm's own headers.
    headers: HeaderMap,
    /// Set if the arm names a certificate.
    tls: Option<TlsConnector>,
    /// The user vouches for a model that the server does not list.
    pub(super) serves_unlisted: bool,
    scrubber: Scrubber,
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
        let mut scrubber = Scrubber::default();
        scrubber.learn_url(&with_scheme(target.trim()));
        let mut authorization = None;
        if !password.is_empty() {
            let pair = format!("{}:{}", decoded(api.username()), decoded(api.password().unwrap_or_default()));
            authorization = Some(format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(pair)));
        }
        if let Some(key) = api_key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
            scrubber.learn("Bearer", key);
            authorization = Some(format!("Bearer {key}"));
        }
        let authorization = authorization.map(HeaderValue::try_from).transpose().ok().context(
            "the API key has a character that cannot be sent\n  help: look for a line break inside the variable",
        )?;
        let headers = authorization.map(|value| (AUTHORIZATION, value)).into_iter().collect();

        let query = api.query().filter(|query| !query.is_empty()).map(str::to_owned);
        let _ = (api.set_username(""), api.set_password(None));
        api.set_query(None);
        api.set_fragment(None);
        let route = Route::ending(api.path()).map(|(_, route)| route).unwrap_or_default();
        api.set_path(&api_path(api.path()));
        Ok(Self { api, query, route, headers, tls: None, serves_unlisted: false, scrubber })
    }

    /// Applies an arm's route, headers and certificate.
    pub fn for_arm(mut self, arm: &Arm) -> Result<Self> {
        for (name, template) in &arm.headers {
            let replaced =
                self.headers.insert(check_header(name, template)?, header_value(name, template, &mut self.scrubber)?);
            ensure!(
                replaced.is_none(),
                "the header `{name}` is set twice\n  help: give the key or the header in one way"
            );
        }
        if let Some(file) = &arm.certificate {
            ensure!(
                self.is_tls(),
                "`certificate` has no effect without TLS\n  help: give a URL that starts with https://"
            );
            self.tls = Some(tls::connector_trusting(file.as_ref())?);
        }
        Ok(Self { serves_unlisted: arm.unlisted, ..self }.on(arm.route))
    }

    /// With the headers that the route needs. `None` keeps the URL's route.
    pub(crate) fn on(mut self, route: Option<Route>) -> Self {
        self.route = route.unwrap_or(self.route);
        if self.route == Route::Messages {
            self.headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
            let bearer = self.headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
            if let Some(key) = bearer.and_then(|key| HeaderValue::from_bytes(key).ok()) {
                self.headers.entry("x-api-key").or_insert(key);
            }
        }
        self
    }

    /// Hides these secrets too. A server's message is shortened here, and half a secret would not be found later.
    pub(crate) fn also_hiding(mut self, secrets: &Scrubber) -> Self {
        self.scrubber.extend(secrets);
        self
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
        address::is_loopback(self.host())
    }

    /// `text` with every credential taken out. Servers do echo them.
    pub fn scrub(&self, text: &str) -> String {
        self.scrubber.diagnostic(text, HIDDEN)
    }

    /// [`Self::scrub`] for a name, which a placeholder key must not spoil.
    pub(super) fn scrub_name(&self, name: &str) -> String {
        self.scrubber.content("", name, HIDDEN)
    }

    /// A fault that is fit to store and show: no secrets, short, and unable to steer a terminal.
    pub(super) fn sanitize(&self, fault: Fault) -> Fault {
        fault.map_cause(|cause| text::printable(&text::shorten(&self.scrub(cause), 500)))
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

    pub(super) fn connector(&self) -> Result<TlsConnector> {
        self.tls.clone().map_or_else(tls::shared_connector, Ok)
    }

    pub(super) fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The path and query for a route. Those under `/v1` belong to the API's base, the others lie beside it.
    pub fn path(&self, route: &str) -> String {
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

/// A path that names a route or a version is taken at its word; any other gets `/v1`.
fn api_path(path: &str) -> String {
    let path = path.trim_end_matches('/');
    if let Some((base, _)) = Route::ending(path) {
        return base.to_owned();
    }
    let is_version = |step: &str| step.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_numeric()));
    let base = path.strip_suffix("/models").unwrap_or(path);
    if base.split('/').any(is_version) { base.to_owned() } else { format!("{path}/v1") }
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
