//! The client against servers that misbehave.

use std::io;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bench::internal::{Client, Endpoint, is_ready};
use bench::internal::{Failure, Outcome, Reply};
use futures_util::future::join_all;
use serde_json::json;

use crate::support::{Connection, Quirk, Script, Server, connect, presets};

const BODY: &str = r#"{"max_tokens": 12, "stream_options": {"include_usage": true}}"#;
const WORD: &str = r#"{"choices":[{"delta":{"content":" word"}}]}"#;
const STOP: &str = r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#;

/// A server whose completions go as the test says.
fn completing(answer: impl Fn(&mut Connection) -> io::Result<()> + Send + Sync + 'static) -> Server {
    let script = Script::default();
    Server::start(move |request, connection| match request.path.as_str() {
        "/v1/chat/completions" => answer(connection),
        _ => script.answer(request, connection),
    })
}

async fn reply_of(server: &Server) -> Reply {
    connect(&server.url(), None, None).await.unwrap().complete(BODY.into()).await.1
}

/// With a timeout short enough to wait for. Connecting is tried again, since a busy machine may miss it too.
async fn impatient_reply_of(server: &Server) -> Reply {
    let endpoint = Endpoint::parse(&server.url(), None).unwrap();
    for _ in 0..20 {
        if let Ok(client) = Client::connect(endpoint.clone(), &presets(), None, None, Duration::from_millis(400)).await
        {
            return client.complete(BODY.into()).await.1;
        }
    }
    panic!("the server never answered");
}

#[track_caller]
fn assert_failed(reply: &Reply, wanted: Failure, words: &str) {
    let matches =
        matches!(&reply.outcome, Outcome::Failed { kind, message, .. } if *kind == wanted && message.contains(words));
    assert!(matches, "wanted {wanted:?} with `{words}`, got {:?}", reply.outcome);
}

#[tokio::test]
async fn framing_changes_neither_the_text_nor_the_counts() {
    let clean = reply_of(&Script::default().start()).await;
    assert_eq!(clean.usage.completion_tokens, Some(12));
    for quirk in [Quirk::RoleFirst, Quirk::Keepalive, Quirk::Crlf, Quirk::Buffered] {
        let reply = reply_of(&Script::default().quirk(quirk).start()).await;
        assert_eq!((&reply.outcome, reply.text(), reply.usage), (&clean.outcome, clean.text(), clean.usage));
        assert!(reply.reads[0].at_ns >= 20_000_000, "{quirk:?}: output before the server had any");
    }
    assert_eq!(reply_of(&Script::default().quirk(Quirk::Split).start()).await.text(), " 語".repeat(12));
}

/// The reply to a stream of exactly these bytes, which then ends cleanly.
async fn reply_to(stream: String) -> Reply {
    reply_of(&completing(move |c| c.begin_stream().and(c.chunk(&stream)).and(c.end_stream()))).await
}

#[tokio::test]
async fn a_whole_reply_is_not_lost_to_odd_framing() {
    let usage = r#""usage":{"prompt_tokens":5,"completion_tokens":2}"#;
    let numbered = |index| format!(r#"{{"choices":[{{"index":{index},"delta":{{"content":" word"}}}}]}}"#);
    let end = format!(r#"{{"choices":[{{"index":2,"delta":{{}},"finish_reason":"stop"}}],{usage}}}"#);
    let (words, counts) = (format!("data: {WORD}\n\ndata: {WORD}\n\n"), format!(r#"{{"choices":[],{usage}}}"#));
    for (stream, reason) in [
        (format!("data: {}\n\ndata: {}\n\ndata: {end}\n\n", numbered(0), numbered(1)), "stop"),
        (format!("event: ping\ndata: still here\n\ndata: ping\n\ndata: : ping\n\n{words}data: {end}\n\n"), "stop"),
        (format!("event: chunk\ndata: {WORD}\n\nevent: note\ndata: {{a\n\ndata: {WORD}\n\ndata: {end}\n\n"), "stop"),
        (format!("{words}data: {end}\n"), "stop"),
        (format!("{words}data: {end}"), "stop"),
        (format!("data: {WORD}\ndata: {WORD}\ndata: {end}\ndata: [DONE]\n"), "stop"),
        (format!("{words}data: {}\n\n", end.replacen('[', "\ndata: [", 1)), "stop"),
        (format!("{words}data: {{\"choices\":[{{\"finish_reason\":\"stop\",{usage}}}]}}\n\n"), "stop"),
        (format!("{words}data: {counts}\n\ndata: [DONE]\n\n"), "unreported"),
    ] {
        let reply = reply_to(stream.clone()).await;
        assert_eq!(reply.outcome, Outcome::Complete { finish_reason: reason.into() }, "{stream}");
        assert_eq!((&*reply.text(), reply.usage.completion_tokens), (" word word", Some(2)), "{stream}");
    }
}

#[tokio::test]
async fn leniency_lets_no_broken_reply_pass() {
    let counted = |n| format!(r#"{{"choices":[{{"delta":{{"content":" w"}}}}],"usage":{{"completion_tokens":{n}}}}}"#);
    let other = r#"{"choices":[{"index":1,"delta":{"content":" other"}}]}"#;
    for (stream, kind) in [
        (format!("data: {WORD}\n\ndata: [DONE]\n\n"), Failure::Truncated),
        (format!("data: {}\n\ndata: {}\n\ndata: [DONE]\n\n", counted(1), counted(2)), Failure::Truncated),
        (format!("data: {WORD}\n\ndata: {}", &STOP[..STOP.len() - 2]), Failure::Truncated),
        (format!("data: {WORD}\n\ndata: {other}\n\ndata: {WORD}\n\ndata: {STOP}\n\n"), Failure::Malformed),
        (format!("data: {WORD}\n\ndata: garbage\n\ndata: {STOP}\n\n"), Failure::Malformed),
    ] {
        assert_failed(&reply_to(stream).await, kind, "");
    }
}

#[tokio::test]
async fn thinking_parts_are_reasoning() {
    let parts = json!([
        {"type": "thinking", "thinking": [{"type": "text", "text": "Let me"}]},
        {"type": "thinking", "thinking": " see."},
        {"type": "text", "text": "Yes."},
    ]);
    let reply =
        reply_to(format!("data: {}\n\ndata: {STOP}\n\n", json!({"choices": [{"delta": {"content": parts}}]}))).await;
    assert_eq!((&*reply.reasoning(), &*reply.text()), ("Let me see.", "Yes."));
}

#[tokio::test]
async fn http_chunks_that_arrive_together_are_one_read() {
    let server = completing(|connection| {
        let framed = |data: &str| format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8);
        connection.begin_stream()?;
        connection.raw(framed(WORD).repeat(5) + &framed(STOP) + "0\r\n\r\n")
    });
    let reply = reply_of(&server).await;
    assert_eq!(reply.reads.iter().map(|read| read.events).collect::<Vec<_>>(), [5]);
}

#[tokio::test]
async fn a_stream_that_ends_early_is_a_failure_that_keeps_its_text() {
    let cut = reply_of(&Script::default().quirk(Quirk::Cut).start()).await;
    assert_failed(&cut, Failure::Truncated, "no finish reason");
    assert_eq!(cut.text().split_whitespace().count(), 6);
    let error = reply_of(&Script::default().quirk(Quirk::ErrorMid).start()).await;
    assert_failed(&error, Failure::StreamError, "engine out of memory");

    let killed = completing(|connection| connection.begin_stream().and(connection.event(WORD)).and(connection.close()));
    assert_failed(&reply_of(&killed).await, Failure::Truncated, "broke with no finish reason");
}

#[tokio::test]
async fn a_dropped_request_is_not_sent_again() {
    let server = completing(Connection::close);
    assert_failed(&reply_of(&server).await, Failure::Truncated, "before it answered");
    assert_eq!(server.completions().len(), 1);
}

#[tokio::test]
async fn a_server_that_hangs_up_after_each_reply_loses_no_request() {
    let server = completing(|connection| {
        connection.begin_stream().and(connection.event(WORD)).and(connection.event(STOP))?;
        connection.end_stream().and(connection.close())
    });
    let client = connect(&server.url(), None, None).await.unwrap();
    for _ in 0..50 {
        assert!(client.complete(BODY.into()).await.1.is_complete());
    }
}

#[tokio::test]
async fn nothing_caps_the_number_of_streams() {
    // No reply starts until all 128 requests are in.
    let all_in = Barrier::new(128);
    let server = completing(move |connection| {
        all_in.wait();
        connection.begin_stream().and(connection.event(STOP)).and(connection.end_stream())
    });
    let client = connect(&server.url(), None, None).await.unwrap();
    let replies = join_all((0..128).map(|_| client.complete(BODY.into()))).await;
    assert!(replies.iter().all(|(_, reply)| reply.is_complete()));
}

#[tokio::test]
async fn the_timeout_bounds_a_silence_wherever_it_falls() {
    let (before, during) = (completing(Connection::stall), Script::default().quirk(Quirk::Stall).start());
    let after = completing(|c| c.begin_stream().and(c.event(WORD)).and(c.event(STOP)).and_then(|()| c.stall()));
    let kept_alive = completing(|connection| {
        connection.begin_stream()?;
        loop {
            connection.chunk(": ping\n\n")?;
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    let unstoppable = completing(|connection| {
        connection.begin_stream().and(connection.event(STOP))?;
        loop {
            connection.event(WORD)?;
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    let replies = join_all([&before, &during, &after, &kept_alive, &unstoppable].map(impatient_reply_of)).await;
    assert_failed(&replies[0], Failure::Timeout, "nothing for 0.4 s");
    assert_failed(&replies[1], Failure::Timeout, "raise --timeout");
    assert!(replies[2].is_complete(), "only the counts were missing");
    assert_failed(&replies[3], Failure::Timeout, "only keep-alives for 4 s");
    assert_failed(&replies[4], Failure::Malformed, "4 s after its finish reason");
}

#[tokio::test]
async fn what_never_ends_hits_a_stated_limit() {
    let endless = |head: &'static str, piece: String| {
        completing(move |connection| {
            connection.raw(head)?;
            loop {
                connection.raw(&piece)?;
            }
        })
    };
    let line = endless("HTTP/1.0 200 OK\r\n\r\ndata: ", "x".repeat(1 << 16));
    assert_failed(&reply_of(&line).await, Failure::Limit, "8 MiB in one line");
    let stream = endless("HTTP/1.0 200 OK\r\n\r\n", format!("data: {WORD}\n\n"));
    assert_failed(&reply_of(&stream).await, Failure::Limit, "4288 events");
    let error_body = endless("HTTP/1.0 500 Oops\r\n\r\n", "oops ".repeat(100));
    assert_failed(&reply_of(&error_body).await, Failure::Http, "HTTP 500: oops");
}

#[tokio::test]
async fn each_refusal_has_its_own_advice() {
    for (status, advice) in [(401, "api_key_env"), (404, "URL's path"), (429, "--concurrency"), (307, "no redirect")] {
        let server = completing(move |connection| connection.respond(status, json!({"error": "no"})));
        assert_failed(&reply_of(&server).await, Failure::Http, advice);
        assert_eq!(server.completions().len(), 1);

        let server = Server::start(move |_, connection| connection.respond(status, json!({"error": "no"})));
        let error = connect(&server.url(), None, None).await.unwrap_err().to_string();
        assert!(error.contains(&format!("HTTP {status}")) && error.contains("help:"), "{error}");
    }
}

#[tokio::test]
async fn only_a_prompt_that_does_not_fit_is_an_overflow() {
    let answers = [
        (500, "the input length exceeds the context length", Failure::ContextOverflow),
        (500, "out of memory for context length 8192", Failure::Http),
        (429, "tokens a minute exceeded for this context length", Failure::Http),
    ];
    for (status, said, kind) in answers {
        let server = completing(move |connection| connection.respond(status, json!({"error": said})));
        assert_failed(&reply_of(&server).await, kind, said);
    }
}

#[tokio::test]
async fn a_server_that_is_not_there_is_named() {
    // Bound but not listening, so that no other test can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    let error = connect(&format!("me:hunter22@{address}"), None, None).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot reach http://{address}/v1")) && !error.contains("hunter22"), "{error}");
}

#[tokio::test]
async fn credentials_are_sent_but_never_kept_even_if_echoed() {
    let server = Server::start(|request, connection| match request.path.as_str() {
        "/v1/models" => connection.respond(200, json!({"data": [{"id": "m"}]})),
        _ => connection.respond(400, format!("\x1b[2J{} {} p@ssword", request.headers["authorization"], request.query)),
    });
    let url = format!("http://me:p%40ssword@127.0.0.1:{}/v1?token=query-secret", server.port);
    for (key, header) in [(None, "Basic bWU6cEBzc3dvcmQ="), (Some("sk-secret\n".to_owned()), "Bearer sk-secret")] {
        let endpoint = Endpoint::parse(&url, key).unwrap();
        let client = Client::connect(endpoint, &presets(), None, None, Duration::from_secs(60)).await.unwrap();
        let (_, reply) = client.complete(BODY.into()).await;
        assert_eq!(server.requests().pop().unwrap().headers["authorization"], header);
        assert_failed(&reply, Failure::Http, "[hidden] token=[hidden] [hidden]");
        assert_failed(&reply, Failure::Http, "\\u{1b}[2J");
    }
}

#[tokio::test]
async fn draft_counters_are_differences_and_null_after_a_reset() {
    // Drafted, accepted, and when the process started.
    let readings = [(1000, 600, 1), (1040, 630, 1), (8, 5, 1), (5000, 4000, 2)];
    let scrapes = AtomicUsize::new(0);
    let server = Server::start(move |request, connection| match request.path.as_str() {
        "/v1/models" => {
            connection.respond(200, json!({"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 4096}]}))
        }
        "/metrics" => {
            let (drafted, accepted, started) = readings[scrapes.fetch_add(1, Ordering::SeqCst)];
            let page = format!(
                "vllm:spec_decode_num_draft_tokens_total{{engine=\"0\"}} {drafted}.0\n\
                 vllm:spec_decode_num_accepted_tokens_total{{engine=\"0\"}} {accepted}.0\n\
                 process_start_time_seconds {started}\n"
            );
            connection.respond(200, page)
        }
        _ => connection.respond(404, ""),
    });
    let client = connect(&server.url(), None, None).await.unwrap();
    assert_eq!((&*client.identity().preset, client.identity().context_tokens), ("vllm", Some(4096)));
    let before = client.draft_counters().await.unwrap();
    let added = client.draft_counters().await.unwrap().since(&before);
    assert_eq!((added.drafted, added.accepted, added.steps), (Some(40), Some(30), None));
    assert_eq!(client.draft_counters().await.unwrap().since(&before), Default::default());
    assert_eq!(client.draft_counters().await.unwrap().since(&before), Default::default());
}

#[tokio::test]
async fn json_counters_are_differences_too() {
    let rows = AtomicUsize::new(500);
    let server = Server::start(move |request, connection| match request.path.as_str() {
        "/health" => {
            connection.respond(200, json!({"accounting": {"decode_rows": rows.fetch_add(25, Ordering::SeqCst)}}))
        }
        _ => Script::default().answer(request, connection),
    });
    let client = connect(&server.url(), None, None).await.unwrap();
    assert_eq!(client.identity().preset, "snowllm");
    let before = client.draft_counters().await.unwrap();
    assert_eq!(client.draft_counters().await.unwrap().since(&before).steps, Some(25));
}

#[tokio::test]
async fn a_server_that_answers_every_route_is_not_taken_for_a_known_one() {
    let server = Server::start(|_, connection| connection.respond(200, json!({"data": [{"id": "m"}], "version": "1"})));
    let client = connect(&server.url(), None, None).await.unwrap();
    assert_eq!((&*client.identity().preset, &client.identity().version), ("generic", &None));
}

#[tokio::test]
async fn a_server_that_is_still_loading_is_not_ready() {
    // The preset, the answers of /health and /v1/models, and whether that is ready.
    let states = [
        ("generic", (503, "{}"), 200, false),
        ("generic", (200, "{}"), 503, false),
        ("generic", (404, ""), 200, true),
        ("lm-studio", (200, r#"{"error": "Unexpected endpoint"}"#), 200, true),
        ("mlx-vlm", (200, r#"{"model_ready": false}"#), 200, false),
        ("mlx-vlm", (200, r#"{"model_ready": true}"#), 200, true),
    ];
    for (preset, (status, body), models, ready) in states {
        let server = Server::start(move |request, connection| match request.path.as_str() {
            "/health" => connection.respond(status, body),
            _ => connection.respond(models, "{}"),
        });
        let endpoint = Endpoint::parse(&server.url(), None).unwrap();
        assert_eq!(is_ready(&endpoint, presets().get(preset).unwrap()).await, ready, "{preset}: {status} {body}");
    }
}
