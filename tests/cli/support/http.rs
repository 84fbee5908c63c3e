//! A loopback HTTP server that writes exactly the bytes it is told to, when it is told to.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::Value;

pub const COMPLETIONS: &str = "/v1/chat/completions";

#[derive(Debug, Clone)]
pub struct Request {
    pub received: Instant,
    pub method: String,
    /// Without the query.
    pub path: String,
    pub query: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    /// Null unless the body is JSON.
    pub body: Value,
}

pub struct Connection(TcpStream);

/// Stops listening when dropped.
pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    stopped: Arc<AtomicBool>,
}

impl Server {
    /// Calls `answer` for each request, on a thread a connection. An error closes the connection.
    pub fn start(answer: impl Fn(&Request, &mut Connection) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self::start_on(0, answer).expect("a free loopback port")
    }

    pub fn start_on(
        port: u16,
        answer: impl Fn(&Request, &mut Connection) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        // A Mac's shell allows 256 open files, and all tests share one process.
        let _ = rlimit::increase_nofile_limit(4096);
        let listener = listen(port)?;
        let server = Self { port: listener.local_addr()?.port(), requests: Arc::default(), stopped: Arc::default() };
        let (answer, requests, stopped) = (Arc::new(answer), server.requests.clone(), server.stopped.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let (answer, requests) = (answer.clone(), requests.clone());
                thread::spawn(move || -> io::Result<()> {
                    stream.set_nodelay(true)?;
                    let mut connection = Connection(stream);
                    while let Some(request) = connection.read_request()? {
                        requests.lock().unwrap().push(request.clone());
                        answer(&request, &mut connection)?;
                    }
                    Ok(())
                });
            }
        });
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// `NAME=URL`, for `--arm`.
    pub fn arm(&self, name: &str) -> String {
        format!("{name}={}", self.url())
    }

    /// Everything that it was asked, in order.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The bodies of the chat completions that it was asked for, in order.
    pub fn completions(&self) -> Vec<Value> {
        self.requests().into_iter().filter(|request| request.path == COMPLETIONS).map(|request| request.body).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that waits in `accept`.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// The standard library's listener queues only 128 connections, too few for a burst.
fn listen(port: u16) -> io::Result<TcpListener> {
    let bind = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let _inside = runtime.enter();
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(([127, 0, 0, 1], port).into())?;
        socket.listen(4096)?.into_std()
    };
    // On a thread of its own, because an async test may not drop a runtime.
    let listener = thread::spawn(bind).join().expect("binding does not panic")?;
    listener.set_nonblocking(false)?;
    Ok(listener)
}

impl Connection {
    fn read_request(&self) -> io::Result<Option<Request>> {
        let mut reader = BufReader::new(&self.0);
        let mut lines = reader.by_ref().lines();
        let Some(first) = lines.next().transpose()? else { return Ok(None) };
        let (method, target) =
            (first.split(' ').next().unwrap_or_default(), first.split(' ').nth(1).unwrap_or_default());
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut headers = BTreeMap::new();
        for line in lines.map_while(Result::ok).take_while(|line| !line.is_empty()) {
            let (name, value) = line.split_once(':').unwrap_or_default();
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let mut body = vec![0; headers.get("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let (received, body) = (Instant::now(), serde_json::from_slice(&body).unwrap_or_default());
        Ok(Some(Request {
            received,
            method: method.to_owned(),
            path: path.to_owned(),
            query: query.to_owned(),
            headers,
            body,
        }))
    }

    /// Bytes as they are, in one write.
    pub fn raw(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.write_all(bytes.as_ref())
    }

    /// A whole response. JSON values and text both do as a body.
    pub fn respond(&mut self, status: u16, body: impl ToString) -> io::Result<()> {
        let body = body.to_string();
        self.raw(format!("HTTP/1.1 {status} Scripted\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
    }

    pub fn begin_stream(&mut self) -> io::Result<()> {
        self.raw("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    }

    /// One HTTP chunk of a stream.
    pub fn chunk(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let bytes = bytes.as_ref();
        self.raw([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
    }

    pub fn event(&mut self, data: impl ToString) -> io::Result<()> {
        self.chunk(format!("data: {}\n\n", data.to_string()))
    }

    pub fn end_stream(&mut self) -> io::Result<()> {
        self.chunk("")
    }

    /// Says nothing more until the client hangs up.
    pub fn stall(&mut self) -> io::Result<()> {
        io::copy(&mut self.0, &mut io::sink()).map(drop)
    }

    pub fn close(&mut self) -> io::Result<()> {
        self.0.shutdown(Shutdown::Both)
    }
}
