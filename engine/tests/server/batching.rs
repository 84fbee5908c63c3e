//! Several requests at once: the batch, the queue, and clients that leave.

use std::io::Write;
use std::net::TcpStream;

use crate::client::{CHAT, ROOMY, Served, endless, error, events};
use crate::oracle::{Case, Oracle};
use crate::tiny::Tiny;

#[test]
fn a_batch_gives_each_request_the_text_it_would_get_alone() {
    for model in [Tiny::Llama, Tiny::Hybrid] {
        let mut oracle = Oracle::new(model);
        let cases: Vec<Case> =
            (0..7).map(|n| oracle.case(&format!("{n} sheep, ").repeat(1 + 4 * n), 60 - 4 * n)).collect();
        // Prompts take several chunks, and a stream that is always writing shares every step.
        let server = Served::start(model, &[&ROOMY[..], &["--parallel", "4", "--batch", "32"]].concat());
        let _neighbour = server.occupy();
        server.answers_together(&cases);
        assert_eq!(server.metric("requests_running"), 1);
    }
}

#[test]
fn a_full_queue_answers_503_and_a_queued_request_gets_its_turn() {
    let server = Served::start(Tiny::Llama, &[&ROOMY[..], &["--parallel", "1", "--queue", "1"]].concat());
    let case = Oracle::new(Tiny::Llama).case("queued", 20);
    let running = server.occupy();
    std::thread::scope(|scope| {
        scope.spawn(|| server.answers(&case));
        server.wait_for("requests_waiting", 1);
        let response = server.ask(&case.request());
        assert!(response.headers().contains_key("retry-after"));
        assert_eq!(error(response).0, 503);
        assert_eq!(server.json("/health")["status"], "ok");
        drop(running);
    });
    assert_eq!(
        ["requests_running", "requests_waiting", "requests_refused_total"].map(|name| server.metric(name)),
        [0, 0, 1]
    );
}

/// Sends a request and reads nothing; dropping the socket is the client leaving.
fn send_only(server: &Served, stream: bool) -> TcpStream {
    let (mut socket, body) = (TcpStream::connect(server.address()).unwrap(), endless(stream).to_string());
    write!(
        socket,
        "POST {CHAT} HTTP/1.1\r\nhost: {}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        server.address(),
        body.len()
    )
    .unwrap();
    socket
}

#[test]
fn a_client_that_leaves_stops_its_generation_or_gives_up_its_place() {
    let case = Oracle::new(Tiny::Hybrid).case("next", 20);
    for stream in [true, false] {
        let server = Served::start(Tiny::Hybrid, &[&ROOMY[..], &["--parallel", "1"]].concat());
        let running = send_only(&server, stream);
        server.wait_for("requests_running", 1);
        let waiting = send_only(&server, stream);
        server.wait_for("requests_waiting", 1);
        drop(waiting);
        server.wait_for("requests_waiting", 0);
        drop(running);
        server.wait_for("requests_running", 0);
        assert!(server.metric("generated_tokens_total") < 60_000);
        server.answers(&case);
    }
}

#[test]
fn stopping_the_server_tells_open_streams_that_they_are_unfinished() {
    let server = Served::start(Tiny::Llama, &ROOMY);
    let stream = events(server.ask(&endless(true)));
    server.wait_for("requests_running", 1);
    let last = std::thread::scope(|scope| {
        let reader = scope.spawn(|| stream.last().unwrap());
        server.stop();
        reader.join().unwrap()
    });
    assert!(last["error"]["message"].is_string(), "{last}");
}
