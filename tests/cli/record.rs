//! `bench record` passes everything on, and keeps each finished turn.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, ChildStderr, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";

struct Recorder {
    child: Child,
    address: String,
    log: Lines<BufReader<ChildStderr>>,
}

impl Recorder {
    fn start(sandbox: &Sandbox, url: &str) -> Self {
        let mut command = sandbox.command(&format!("record {url} --out work.jsonl --port 0"));
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let line = log.by_ref().map(Result::unwrap).find(|line| line.starts_with("recording at")).unwrap();
        Self { child, address: line.split(' ').nth(2).unwrap().replace("http://", ""), log }
    }

    fn post(&self, path: &str) -> RequestBuilder {
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.post(format!("http://{}{path}", self.address))
    }

    fn ask(&self, text: &str) -> u16 {
        let body = json!({"messages": [{"role": "user", "content": text}], "stream": true, "max_tokens": 2});
        let mut response = self.post(CHAT).json(&body).send().unwrap();
        let _ = response.read_to_end(&mut Vec::new());
        response.status().as_u16()
    }

    fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket
    }

    /// Presses Ctrl-C, and returns the rest of the log.
    fn stop(mut self) -> String {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
        self.log.by_ref().map(|line| line.unwrap() + "\n").collect()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn read_until(socket: &mut impl Read, end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        bytes.extend(byte);
    }
    String::from_utf8(bytes).unwrap()
}

fn prompts(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.json_lines("work.jsonl").iter().map(|row| row["request"]["messages"][0]["content"].clone()).collect()
}

#[test]
fn a_stream_is_passed_on_as_it_comes_and_is_on_disk_before_it_ends() {
    const FIRST: &str = ": hello\r\n\r\ndata:{\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
    const LAST: &str =
        "data: {\"choices\":[{\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":7}}\n\ndata: [DONE]\n\n";
    let (go_on, told) = mpsc::channel();
    let told = Mutex::new(told);
    let server = Server::start(move |request, connection| {
        if request.path != CHAT {
            return connection.respond(404, "");
        }
        connection.begin_stream()?;
        connection.chunk(FIRST)?;
        told.lock().unwrap().recv().unwrap();
        connection.chunk(LAST)?;
        connection.stall()
    });
    let sandbox = Sandbox::new();
    let mut recorder = Recorder::start(&sandbox, &server.url());
    let body = json!({"model": "m", "messages": [{"role": "user", "content": "Hé\nllo"}], "stream": true});
    let mut response = recorder.post(CHAT).body(format!("{body:#}")).send().unwrap();
    assert_eq!(read_until(&mut response, "]}\n\n"), FIRST);
    go_on.send(()).unwrap();
    assert_eq!(read_until(&mut response, "[DONE]\n\n"), LAST);
    recorder.child.kill().unwrap();

    let [row] = &sandbox.json_lines("work.jsonl")[..] else { panic!("not one row") };
    assert_eq!((&row["route"], &row["request"], &server.completions()[0]), (&json!("chat"), &body, &body));
    assert_eq!((&row["reply"]["text"], &row["reply"]["usage"]["prompt_tokens"]), (&json!("Hi"), &json!(7)));
    assert!(row["first_token_s"].as_f64().unwrap() < row["total_s"].as_f64().unwrap());
    assert_eq!(sandbox.path("work.jsonl").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn whole_replies_of_every_protocol_are_recorded_alike() {
    let call = json!({"id": "a", "function": {"name": "f", "arguments": "{\"x\":1}"}});
    let message = json!({"content": "Hi", "reasoning_content": "Hm", "tool_calls": [call]});
    let replies = json!({
        CHAT: {
            "choices": [{"message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens": 5},
        },
        "/v1/messages": {
            "content": [
                {"type": "thinking", "thinking": "Hm"},
                {"type": "text", "text": "Hi"},
                {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}},
            ],
            "stop_reason": "tool_use",
            "usage": {"input_tokens": 5, "cache_read_input_tokens": 4, "output_tokens": 5},
        },
        "/v1/responses": {
            "output": [
                {"type": "reasoning", "summary": [{"text": "Hm"}]},
                {"type": "message", "content": [{"text": "Hi"}]},
                {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{\"x\":1}"},
            ],
            "usage": {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 5},
        },
    });
    let served = replies.clone();
    let server =
        Server::start(move |request, connection| connection.respond(200, format!("{:#}", served[&request.path])));
    let sandbox = Sandbox::new();
    let recorder = Recorder::start(&sandbox, &format!("{}/v1", server.url()));
    for (path, reply) in replies.as_object().unwrap() {
        let response = recorder.post(&format!("{path}?beta=true")).body("{}").send().unwrap();
        assert_eq!(response.text().unwrap(), format!("{reply:#}"));
    }
    let expected = json!({
        "text": "Hi", "reasoning": "Hm", "tool_calls": [call["function"]], "finish_reason": "tool_calls",
        "usage": {"prompt_tokens": 9, "completion_tokens": 5, "cached_tokens": 4, "reasoning_tokens": null},
    });
    let rows = sandbox.json_lines("work.jsonl");
    assert_eq!(rows.iter().map(|row| &row["route"]).collect::<Vec<_>>(), ["chat", "messages", "responses"]);
    rows.iter().for_each(|row| assert_eq!((&row["reply"], &row["first_token_s"]), (&expected, &Value::Null)));
    assert!(recorder.stop().contains("recorded 3 turns"));
}

#[test]
fn other_routes_and_upgrades_pass_unrecorded() {
    let server = Server::start(|request, connection| match request.headers.get("upgrade") {
        Some(_) => connection.raw("HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\nframe."),
        None => connection.raw("HTTP/1.1 418 Teapot\r\nX-Kind: green\r\nContent-Length: 3\r\n\r\ntea"),
    });
    let sandbox = Sandbox::new();
    let recorder = Recorder::start(&sandbox, &server.url());
    let response = recorder.post("/v1/messages/count_tokens?a=b%20c").header("x-own", "1").body("[1]").send().unwrap();
    assert_eq!((response.status().as_u16(), response.headers()["x-kind"].as_bytes()), (418, &b"green"[..]));
    assert_eq!(response.text().unwrap(), "tea");
    let Request { path, query, headers, body, .. } = server.requests().pop().unwrap();
    assert_eq!((&*path, &*query, &*headers["x-own"], body), ("/v1/messages/count_tokens", "a=b%20c", "1", json!([1])));

    let mut socket = recorder.connect();
    write!(socket, "GET /live HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        .unwrap();
    assert!(read_until(&mut socket, "frame.").starts_with("HTTP/1.1 101"));
    let mut socket = recorder.connect();
    write!(socket, "GET /v1/models HTTP/1.1\r\nHost: page.example\r\n\r\n").unwrap();
    assert!(read_until(&mut socket, "\r\n").contains("403"));
    assert_eq!(sandbox.read("work.jsonl"), "");
}

#[test]
fn no_header_or_key_is_stored() {
    let [bearer, other, in_body] = ["Zq81kfLw02Mx7Rt5", "Hn47pdVc93Ks1Yb6", "Tj62wsEa58Gu4Cx9"];
    let (sandbox, server) = (Sandbox::new(), Script { api_key: Some(bearer.into()), ..Script::default() }.start());
    let recorder = Recorder::start(&sandbox, &server.url());
    let messages = json!([{"role": "user", "content": format!("My settings hold {bearer} and {other}.")}]);
    let body = json!({"messages": messages, "stream": true, "api_key": in_body});
    for (key, status) in [(bearer, 200), (in_body, 401)] {
        let request = recorder.post(CHAT).bearer_auth(key).header("x-api-key", other).header("x-team", "marmots");
        let response = request.json(&body).send().unwrap();
        assert_eq!(response.status(), status);
        response.text().unwrap();
    }
    assert_eq!(
        (&server.completions()[0], prompts(&sandbox)),
        (&body, vec![json!("My settings hold [secret] and [secret].")])
    );
    let written = sandbox.read("work.jsonl") + &recorder.stop();
    assert!(![bearer, other, in_body, "marmots"].iter().any(|it| written.contains(it)), "{written}");
}

#[test]
fn a_dead_engine_gives_502_and_the_recording_goes_on() {
    let server = Server::start(|request, connection| match request.body["messages"][0]["content"].as_str() {
        Some("dead") => connection.close(),
        Some("cut") => Script::default().quirk(Quirk::Cut).answer(request, connection),
        Some("two") => {
            connection.respond(200, "data: {\"choices\": [{\"delta\": {\"content\": \"Hi\"}}]}\n\ndata: [DONE]\n\n")
        }
        Some("refused") => connection.respond(400, json!({"error": {"message": "No such thing."}})),
        _ => Script::default().answer(request, connection),
    });
    let sandbox = Sandbox::new();
    let recorder = Recorder::start(&sandbox, &server.url());
    assert_eq!(["one", "dead", "cut", "refused", "two"].map(|text| recorder.ask(text)), [200, 502, 200, 400, 200]);
    assert_eq!(prompts(&sandbox), ["one", "two"]);
    let log = recorder.stop();
    assert!(log.matches("not recorded").count() == 3 && log.contains("No such thing."), "{log}");
}

#[test]
fn a_recording_is_added_to_and_no_other_file_is() {
    let (sandbox, server) = (Sandbox::new(), Script::default().start());
    let record = |text: &str| {
        let recorder = Recorder::start(&sandbox, &server.url());
        recorder.ask(text);
        recorder
    };
    let first = record("one");
    sandbox.bench(&format!("record {} --out work.jsonl --port 0", server.url())).exits(2).says("another bench");
    first.stop();
    let row = sandbox.read("work.jsonl");
    for earlier in [format!("{row}{}", &row[..40]), format!("{row}{{\"ro"), row.trim_end().to_owned()] {
        std::fs::remove_file(sandbox.path("work.jsonl")).unwrap();
        let file = sandbox.write("work.jsonl", earlier);
        record("two").stop();
        assert_eq!(prompts(&sandbox), ["one", "two"]);
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    for content in ["{\"prompt\": \"Mine.\"}", "私の"] {
        sandbox.write("notes", content);
        sandbox.bench(&format!("record {} --out notes --port 0", server.url())).exits(2).says("is not a recording");
        assert_eq!(sandbox.read("notes"), content);
    }
    sandbox.bench(&format!("record {} --out . --port 0", server.url())).exits(2).says("not a file");
    sandbox.bench(&format!("record {} --port {}", server.url(), server.port)).exits(2).says("the engine's own port");
    sandbox.bench("record llama.cpp").exits(2).says("the address of a running engine");
}
