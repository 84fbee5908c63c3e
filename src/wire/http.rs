//! One HTTP/1.1 exchange on a connection of its own.
//!
//! There is no pool, so nothing caps concurrency, nothing is resent unseen, and no request can race a server that is closing
//! an idle connection. hyper is driven from the caller's task, over a socket that notes when each read returned.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::{Method, Request, Response, Uri, header};
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use tower_service::Service;

use super::{Endpoint, Fault, tls};
use crate::model::Failure;

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// A loopback connection that takes longer than this has met a full listen queue.
const LOOPBACK_CONNECT: Duration = Duration::from_millis(10);
/// Between two connections that are opened ahead, so that the server can accept the first.
const ACCEPT_TIME: Duration = Duration::from_millis(1);
/// The longest that connections are opened ahead. Servers close one that is silent for 5 s.
const AHEAD_LIMIT: Duration = Duration::from_secs(3);
/// A timer that fires this late was held up by a pause of bench itself, such as Ctrl-Z.
pub const PAUSE: Duration = Duration::from_millis(250);
/// After a pause, a timer fires before the sockets are looked at. This is time enough to look.
pub const LAST_LOOK: Duration = Duration::from_millis(20);

/// What `future` gives, unless it takes longer than `limit`. A pause of bench starts the wait again.
pub async fn within<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    loop {
        let started = Instant::now();
        match timeout(limit, &mut future).await {
            Ok(value) => return Some(value),
            Err(_) if started.elapsed().saturating_sub(limit) > PAUSE => {}
            Err(_) => return timeout(LAST_LOOK, future).await.ok(),
        }
    }
}

pub struct Exchange {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has ended.
    connection: Option<http1::Connection<TokioIo<Stamped>, Full<Bytes>>>,
    last_read: Arc<Mutex<Instant>>,
}

impl Exchange {
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        let socket = open_socket(endpoint).await?;
        let last_read = Arc::new(Mutex::new(Instant::now()));
        let socket = TokioIo::new(Stamped { socket, last_read: Arc::clone(&last_read) });
        // Some small servers look for `Content-Length` in exactly that spelling.
        let (sender, connection) = http1::Builder::new().title_case_headers(true).handshake(socket).await?;
        Ok(Self { sender, connection: Some(connection), last_read })
    }

    /// Opens up to `count` connections, one by one, for requests that will leave together.
    ///
    /// Python's stock server queues only five connections. Beyond that Linux makes a client wait a second, and macOS
    /// resets it. A server behind TLS has no such queue, and its handshakes are too slow to make in turn.
    pub async fn open_ahead(endpoint: &Endpoint, count: usize) -> Vec<Self> {
        const MOST_FAILURES: u32 = 20;
        if count < 2 || endpoint.is_tls() {
            return Vec::new();
        }
        let mut open = Vec::new();
        let opening = async {
            let mut failures = 0;
            while open.len() < count && failures < MOST_FAILURES {
                match Self::open(endpoint).await {
                    Ok(exchange) => open.push(exchange),
                    Err(_) => failures += 1,
                }
                sleep(ACCEPT_TIME).await;
                // A reset can follow a connection that seemed to succeed.
                failures += u32::from(open.pop_if(|exchange| !exchange.is_open()).is_some());
            }
        };
        let _ = timeout(AHEAD_LIMIT, opening).await;
        open
    }

    /// Whether the server has kept an unused connection open.
    pub fn is_open(&mut self) -> bool {
        let _ = self.drive(&mut Context::from_waker(Waker::noop()), |_| Poll::<()>::Pending);
        self.connection.is_some()
    }

    /// Sends the request and waits for the head of the response.
    pub async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        let mut response = pin!(self.sender.send_request(request));
        poll_fn(|context| self.drive(context, |context| response.as_mut().poll(context))).await
    }

    /// The next piece of the body, and when the network read that delivered it returned.
    pub async fn next(&mut self, body: &mut Incoming) -> hyper::Result<Option<(Instant, Bytes)>> {
        let frame = poll_fn(|context| self.drive(context, |context| Pin::new(&mut *body).poll_frame(context))).await;
        let at = *self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(frame.transpose()?.map(|frame| (at, frame.into_data().unwrap_or_default())))
    }

    /// The body up to `limit` bytes, or as far as it came.
    pub async fn rest(&mut self, body: &mut Incoming, limit: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < limit
            && let Ok(Some((_, piece))) = self.next(body).await
        {
            bytes.extend_from_slice(&piece);
        }
        bytes.truncate(limit);
        bytes
    }

    /// The connection moves only while `wanted` has nothing, so it never reads ahead of the piece that is handed out.
    fn drive<T>(&mut self, context: &mut Context, mut wanted: impl FnMut(&mut Context) -> Poll<T>) -> Poll<T> {
        if let Poll::Ready(value) = wanted(context) {
            return Poll::Ready(value);
        }
        // Its errors reach `wanted` as well.
        if self.connection.as_mut().is_some_and(|connection| Pin::new(connection).poll(context).is_ready()) {
            self.connection = None;
        }
        wanted(context)
    }
}

/// A POST of JSON if there is a body, else a GET.
pub fn request(endpoint: &Endpoint, route: &str, body: Option<Vec<u8>>) -> Result<Request<Full<Bytes>>> {
    let mut request = Request::builder()
        .uri(endpoint.path(route))
        .header(header::HOST, endpoint.authority())
        .header(header::USER_AGENT, concat!("bench/", env!("CARGO_PKG_VERSION")))
        .header(header::ACCEPT, "*/*")
        .header(header::ACCEPT_ENCODING, "identity");
    if body.is_some() {
        request = request.method(Method::POST).header(header::CONTENT_TYPE, "application/json");
    }
    let mut request = request.body(body.unwrap_or_default().into())?;
    request.headers_mut().extend(endpoint.headers().clone());
    Ok(request)
}

/// Words an error of [`Exchange::open`], or of a request that got no answer. `attempt` is what could not be done.
pub fn unreachable(attempt: &str, endpoint: &Endpoint, error: &anyhow::Error) -> Fault {
    let fault = Fault::new(Failure::Connect, format!("cannot {attempt} {}: {error:#}", endpoint.display_url()));
    if tls::is_distrust(error) {
        return fault.mended_by("to trust this server, name its certificate's PEM file", "certificate", "FILE");
    }
    fault.advising("start the server, or check the URL's scheme, host and port")
}

pub async fn open_socket(endpoint: &Endpoint) -> Result<Box<dyn Socket>> {
    let socket = within(CONNECT_LIMIT, connect(endpoint)).await;
    socket.with_context(|| format!("no connection after {} s", CONNECT_LIMIT.as_secs()))?
}

async fn connect(endpoint: &Endpoint) -> Result<Box<dyn Socket>> {
    let proxied = endpoint.is_tls() && !endpoint.is_loopback();
    let tcp = match if proxied { tunnel(endpoint).await? } else { None } {
        Some(tcp) => tcp,
        None if endpoint.is_loopback() => connect_locally(endpoint).await?,
        None => TcpStream::connect((endpoint.host(), endpoint.port())).await?,
    };
    tcp.set_nodelay(true)?;
    if !endpoint.is_tls() {
        return Ok(Box::new(tcp));
    }
    let tls = endpoint.connector()?;
    Ok(Box::new(tls.connect(endpoint.host().to_owned().try_into()?, tcp).await.context("TLS failed")?))
}

/// Tries again within milliseconds if the server's listen queue is full, where the kernel would wait a second.
async fn connect_locally(endpoint: &Endpoint) -> io::Result<TcpStream> {
    let addresses: Vec<_> = lookup_host((endpoint.host(), endpoint.port())).await?.collect();
    for doublings in 0..7 {
        let patience = LOOPBACK_CONNECT * (1 << doublings);
        match timeout(patience, TcpStream::connect(&addresses[..])).await {
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionReset => sleep(patience).await,
            Ok(connected) => return connected,
            Err(_) => {}
        }
    }
    TcpStream::connect(&addresses[..]).await
}

/// A connection through the proxy that the environment names for this host, if it names one.
async fn tunnel(endpoint: &Endpoint) -> Result<Option<TcpStream>> {
    let target: Uri = format!("https://{}", endpoint.authority()).parse()?;
    let Some(proxy) = Matcher::from_env().intercept(&target) else { return Ok(None) };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(Some(tunnel.call(target).await.context("the proxy in HTTPS_PROXY failed")?.into_inner()))
}

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

struct Stamped {
    socket: Box<dyn Socket>,
    last_read: Arc<Mutex<Instant>>,
}

impl AsyncRead for Stamped {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        if buffer.filled().len() > before {
            *self.last_read.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stamped {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    fn listener(backlog: u32) -> (TcpListener, Endpoint) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let endpoint = Endpoint::parse(&socket.local_addr().unwrap().to_string(), None).unwrap();
        (socket.listen(backlog).unwrap(), endpoint)
    }

    #[tokio::test]
    async fn more_connections_are_opened_ahead_than_the_server_can_queue() {
        let ((listener, endpoint), mut accepted) = (listener(1), Vec::new());
        let accept_slowly = async {
            loop {
                sleep(Duration::from_millis(5)).await;
                accepted.push(listener.accept().await.unwrap());
            }
        };
        tokio::select! {
            open = Exchange::open_ahead(&endpoint, 16) => assert_eq!(open.len(), 16),
            () = accept_slowly => {}
        }
    }

    #[tokio::test]
    async fn a_connection_that_the_server_has_closed_is_known_to_be() {
        let (listener, endpoint) = listener(1);
        let mut exchange = Exchange::open(&endpoint).await.unwrap();
        let accepted = listener.accept().await.unwrap();
        assert!(exchange.is_open());
        drop(accepted);
        let noticed = async {
            while exchange.is_open() {
                sleep(ACCEPT_TIME).await;
            }
        };
        timeout(CONNECT_LIMIT, noticed).await.unwrap();
    }
}
