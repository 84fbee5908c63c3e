//! Requests to the hub and to the file hosts that it redirects to.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{HeaderMap, LOCATION, RANGE, RETRY_AFTER};
use reqwest::{Certificate, StatusCode, Url, redirect};

use super::Hub;
use crate::models::cache::env_path;

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest silence, not the longest download.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// How often to wait out a rate limit for one request.
const RATE_LIMIT_WAITS: u32 = 3;
/// The hub counts requests in windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(310);

/// An answer that asking again will not change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refused(pub String);

pub(super) struct Client<'a> {
    pub hub: &'a Hub,
    http: reqwest::blocking::Client,
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub) -> Result<Self> {
        let mut http = reqwest::blocking::Client::builder()
            .user_agent(concat!("bench/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(READ_TIMEOUT);
        if hub.url([])?.host_str().is_some_and(|host| ["127.0.0.1", "[::1]", "localhost"].contains(&host)) {
            http = http.no_proxy();
        }
        // Elsewhere the platform's verifier reads this variable itself.
        if cfg!(target_os = "macos")
            && let Some(path) = env_path("SSL_CERT_FILE")
        {
            let bundle =
                std::fs::read(&path).with_context(|| format!("cannot read SSL_CERT_FILE, {}", path.display()))?;
            http = http.tls_certs_merge(Certificate::from_pem_bundle(&bundle)?);
        }
        Ok(Self { hub, http: http.build()? })
    }

    /// A successful answer, asked for from byte `from` on. Redirects are followed here so that the token goes only
    /// to the hub's own scheme, host and port, however the hops run.
    pub fn get(&self, url: &Url, from: u64) -> Result<Response> {
        let home = self.hub.url([])?.origin();
        let mut url = url.clone();
        let mut token = self.hub.token.as_ref();
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.http.get(url.clone());
            let sent_token = if url.origin() == home { token } else { None };
            if let Some(token) = sent_token {
                request = request.bearer_auth(token);
            }
            if from > 0 {
                request = request.header(RANGE, format!("bytes={from}-"));
            }
            // Only the origin is shown: a file host's address carries a signature.
            let host = url.origin().ascii_serialization();
            let response = send_within_rate_limit(&request, &host)?;
            if response.status().is_success() {
                return Ok(response);
            }
            // A token that has expired or was revoked is refused even for a model that needs none.
            if response.status() == StatusCode::UNAUTHORIZED && sent_token.is_some() {
                token = None;
                continue;
            }
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let next = url.join(location.ok_or_else(|| self.explain(&host, response.status()))?.to_str()?)?;
            let downgraded = url.scheme() == "https" && next.scheme() != "https";
            ensure!(!downgraded, Refused(format!("{host} redirects to an address that is not encrypted")));
            url = next;
        }
        bail!(Refused(format!("the hub redirects more than {MAX_REDIRECTS} times")))
    }

    fn explain(&self, host: &str, status: StatusCode) -> anyhow::Error {
        let advice = match (status.as_u16(), &self.hub.token) {
            (401 | 403, None) => {
                "check the name; a private or gated model needs HF_TOKEN, and no HF_HUB_DISABLE_IMPLICIT_TOKEN"
            }
            (401 | 403, Some(_)) => "check the name, that the token is valid, and that its account accepted any terms",
            (404, _) => "check the name; if the repository has changed, try `bench pull --update`",
            (429, None) => "wait a few minutes, or set HF_TOKEN, which has a higher limit",
            (429, Some(_)) => "wait a few minutes",
            _ => return anyhow!("{host} answered {status}: try again later"),
        };
        Refused(format!("{host} answered {status}: {advice}")).into()
    }
}

fn send_within_rate_limit(request: &RequestBuilder, host: &str) -> Result<Response> {
    let mut waits = 0;
    loop {
        let sent = request.try_clone().context("the request is not valid: check HF_TOKEN")?.send();
        let response = sent.map_err(reqwest::Error::without_url).context(format!("cannot reach {host}"))?;
        let wait = stated_wait(response.headers()).unwrap_or(Duration::from_secs(1 << waits));
        if response.status() != StatusCode::TOO_MANY_REQUESTS || waits == RATE_LIMIT_WAITS || wait > LONGEST_WAIT {
            return Ok(response);
        }
        note!("{host} limits the rate of requests; trying again in {} s", wait.as_secs());
        std::thread::sleep(wait);
        waits += 1;
    }
}

/// From `Retry-After: 55`, or from the hub's `RateLimit: "api";r=0;t=55`.
fn stated_wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let until_reset =
        || header("ratelimit")?.split([';', ',']).find_map(|part| part.trim().strip_prefix("t=")?.parse().ok());
    let after = header(RETRY_AFTER.as_str()).and_then(|seconds| seconds.trim().parse().ok());
    after.or_else(until_reset).map(Duration::from_secs)
}
