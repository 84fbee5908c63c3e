//! A reverse proxy that passes every exchange on as it comes, and reads the completions among them on the way.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, StatusCode, Version};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde_json::json;

use super::reply::UNREPORTED;
use super::{Endpoint, ReplyReader, fault, http};
use crate::address;
use crate::model::{Outcome, Reply, Route, nanoseconds};
use crate::preset::ReplyPointers;

/// Of a completion's request, and of a reply that is not streamed.
const BODY_LIMIT_MIB: usize = 256;
/// They describe one connection, and each side of the proxy has its own.
const HOP_BY_HOP: [&str; 6] = ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "expect"];

/// A completion that went through, or failed to.
pub struct Passed {
    pub route: Route,
    pub started: Timestamp,
    /// The path and the query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub is_streamed: bool,
    pub reply: Reply,
}

pub struct Proxy {
    pub endpoint: Endpoint,
    /// It is called before the client gets the end of the reply, so no turn finishes unseen.
    pub on_completion: Box<dyn Fn(Passed) + Send + Sync>,
}

impl Proxy {
    pub async fn serve(self, listener: tokio::net::TcpListener) -> Result<()> {
        use axum::serve::ListenerExt;
        let proxy = Arc::new(self);
        let router = axum::Router::new().fallback(move |request| Arc::clone(&proxy).answer(request));
        Ok(axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), router).await?)
    }

    async fn answer(self: Arc<Self>, mut request: Request) -> Response {
        if !names_this_machine(request.headers()) {
            return refusal(StatusCode::FORBIDDEN, "bench record answers only to 127.0.0.1 and localhost");
        }
        let mut tap = None;
        if let Some((_, route)) = Route::ending(request.uri().path()).filter(|_| request.method() == Method::POST) {
            let (mut head, body) = request.into_parts();
            let Ok(body) = axum::body::to_bytes(body, BODY_LIMIT_MIB << 20).await else {
                let message = format!("bench record takes a request of at most {BODY_LIMIT_MIB} MiB");
                return refusal(StatusCode::PAYLOAD_TOO_LARGE, &message);
            };
            // A compressed reply could not be read here.
            if let Some(encodings) = head.headers.get_mut(header::ACCEPT_ENCODING) {
                *encodings = HeaderValue::from_static("identity");
            }
            tap = Some(Tap::new(Arc::clone(&self), route, head.uri.to_string(), head.headers.clone(), body.clone()));
            request = Request::from_parts(head, body.into());
        }
        match (self.forward(request).await, tap) {
            (Ok(response), None) => response.map(Body::new),
            (Ok(response), Some(mut tap)) => {
                tap.status = response.status();
                response.map(|body| tap.pass_on(body))
            }
            (Err(error), tap) => {
                let fault = self.endpoint.sanitize(http::unreachable("reach", &self.endpoint, &error));
                tap.into_iter().for_each(|mut tap| tap.close(Some(fault.clone())));
                refusal(StatusCode::BAD_GATEWAY, &format!("bench record: {fault}"))
            }
        }
    }

    async fn forward(&self, mut request: Request) -> Result<hyper::Response<Incoming>> {
        let upgrade = request.headers().contains_key(header::UPGRADE).then(|| hyper::upgrade::on(&mut request));
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        (*request.uri_mut(), *request.version_mut()) = (self.endpoint.path(target).parse()?, Version::HTTP_11);
        let headers = request.headers_mut();
        end_hop(headers);
        headers.insert(header::HOST, self.endpoint.authority().parse()?);
        headers.extend(self.endpoint.headers().clone());

        let socket = TokioIo::new(http::open_socket(&self.endpoint).await?);
        let (mut sender, connection) = http1::Builder::new().title_case_headers(true).handshake(socket).await?;
        tokio::spawn(connection.with_upgrades());
        let mut response = sender.send_request(request).await.context("it gave no answer")?;
        if let Some(client) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            tokio::spawn(tunnel(client, hyper::upgrade::on(&mut response)));
        }
        end_hop(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }
}

async fn tunnel(client: OnUpgrade, server: OnUpgrade) -> Result<()> {
    let (client, server) = tokio::try_join!(client, server)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await?;
    Ok(())
}

fn end_hop(headers: &mut HeaderMap) {
    HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(*name)));
    if headers.contains_key(header::UPGRADE) {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    }
}

/// A web page can reach a loopback port under a name of its own. The engine cannot refuse that name, since it never
/// sees it. Containers know their host by a name in `.internal`, which nobody can register.
fn names_this_machine(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST) else { return true };
    let authority = hyper::http::uri::Authority::try_from(host.as_bytes());
    authority.is_ok_and(|it| address::is_loopback(it.host()) || it.host().ends_with(".internal"))
}

/// In a shape that OpenAI's and Anthropic's clients both read.
fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"type": "error", "error": {"type": "api_error", "message": message}}))).into_response()
}

/// Reads a reply as it passes. If the client leaves, it closes with what it has.
struct Tap {
    proxy: Arc<Proxy>,
    sent: Instant,
    status: StatusCode,
    /// `None` once it has closed.
    open: Option<(Passed, ReplyReader)>,
    /// A reply that is not a stream.
    whole: Vec<u8>,
}

impl Tap {
    fn new(proxy: Arc<Proxy>, route: Route, target: String, headers: HeaderMap, body: Bytes) -> Self {
        let passed = Passed {
            route,
            started: Timestamp::now(),
            target,
            headers,
            body,
            is_streamed: false,
            reply: Reply::default(),
        };
        let open = Some((passed, ReplyReader::new(route.protocol(), None)));
        Self { proxy, sent: Instant::now(), status: StatusCode::OK, open, whole: Vec::new() }
    }

    fn pass_on(self, body: Incoming) -> Body {
        Body::from_stream(futures_util::stream::unfold((self, body), |(mut tap, mut body)| async {
            let piece = body.frame().await?.map(|frame| frame.into_data().unwrap_or_default());
            match &piece {
                Ok(bytes) => tap.read(bytes, body.is_end_stream()),
                // The pieces before an error are lost unless they are written first.
                Err(_) => tokio::task::yield_now().await,
            }
            Some((piece, (tap, body)))
        }))
    }

    fn read(&mut self, bytes: &[u8], is_last: bool) {
        let Some((passed, reader)) = &mut self.open else { return };
        let opens_a_stream = || bytes.trim_ascii_start().first().is_some_and(|first| *first != b'{');
        passed.is_streamed |= self.status.is_success() && self.whole.trim_ascii().is_empty() && opens_a_stream();
        if passed.is_streamed {
            reader.push(nanoseconds(self.sent.elapsed()), bytes);
        } else if self.whole.len() < BODY_LIMIT_MIB << 20 {
            self.whole.extend_from_slice(bytes);
        }
        if is_last || reader.is_over() {
            self.close(None);
        }
    }

    fn close(&mut self, broke: Option<fault::Fault>) {
        let Some((mut passed, mut reader)) = self.open.take() else { return };
        let (end_ns, endpoint) = (nanoseconds(self.sent.elapsed()), &self.proxy.endpoint);
        let mut is_over = reader.is_over();
        if !self.status.is_success() {
            reader.fail(fault::refusal(self.status.as_u16(), &self.whole));
        } else if let Ok(whole) = serde_json::from_slice(&self.whole) {
            reader.push_whole(end_ns, whole);
            is_over = true;
        }
        // The client takes a reply that ended in good order, even with neither a finish reason nor counts.
        let unreported = Outcome::Complete { finish_reason: UNREPORTED.to_owned() };
        let ending = broke.map(Outcome::from).or((is_over && reader.last_output_ns().is_some()).then_some(unreported));
        reader.set_cap(passed.route.protocol().outline(&passed.body).cap);
        passed.reply = reader.finish_with(end_ns, ending, &ReplyPointers::default(), |it| endpoint.sanitize(it));
        (self.proxy.on_completion)(passed);
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.close(None);
    }
}
