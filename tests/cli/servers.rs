//! Servers that need more than a URL, and servers that do not stay the same.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::json;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::run::{cells, column, with_prompts};
use crate::support::{Finished, Quirk, Sandbox, Script, Server};

const WORK: &str = "--workload two.jsonl --rounds 1 --warmup 0";

fn run(sandbox: &Sandbox, arm: &str) -> Finished {
    let _ = std::fs::remove_dir_all(sandbox.path("run"));
    sandbox.bench(&format!("run --arm 'a={arm}' {WORK} --out run"))
}

/// Writes `NAME.pem` as openssl makes it by default, and serves it in front of `server`. Returns the URL.
fn behind_tls(sandbox: &Sandbox, name: &str, subject: &str, server: &Server) -> String {
    let request = format!("-subj /CN=test -addext subjectAltName={subject} -keyout {name}.key -out {name}.pem");
    let curve = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -pkeyopt ec_param_enc:named_curve";
    sandbox.shell(&format!("openssl req -x509 {curve} -nodes -days 2 {request}")).exits(0);
    let certificate = CertificateDer::from_pem_file(sandbox.path(&format!("{name}.pem"))).unwrap();
    let key = PrivateKeyDer::from_pem_file(sandbox.path(&format!("{name}.key"))).unwrap();
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    let (acceptor, port) = (TlsAcceptor::from(Arc::new(config)), server.port);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    let relay = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((socket, _)) = listener.accept().await {
            let accepted = acceptor.accept(socket);
            tokio::spawn(async move {
                let mut plain = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::io::copy_bidirectional(&mut accepted.await?, &mut plain).await
            });
        }
    };
    std::thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(relay));
    url
}

#[test]
fn a_self_signed_certificate_is_trusted_only_if_it_is_named() {
    let (sandbox, server) = (with_prompts(), Script::default().start());
    let url = behind_tls(&sandbox, "own", "IP:127.0.0.1", &server);
    let misnamed = behind_tls(&sandbox, "other", "DNS:other.example", &server);
    run(&sandbox, &url).exits(2).says("certificate=FILE");
    sandbox.bench(&format!("doctor {url}")).exits(2).says("--certificate FILE");
    run(&sandbox, &format!("{url},certificate=other.pem")).exits(2).says("TLS failed");
    run(&sandbox, &format!("{url},certificate=own.key")).exits(2).says("holds no certificate");
    assert!(server.requests().is_empty());

    run(&sandbox, &format!("{url},certificate=own.pem")).exits(0);
    run(&sandbox, &format!("{misnamed},certificate=other.pem")).exits(0);
    let by_variable = |file, url| sandbox.bench_with("SSL_CERT_FILE", file, &format!("run --arm a={url} {WORK}"));
    by_variable("own.pem", &url).exits(0);
    by_variable("other.pem", &misnamed).exits(2).says("not valid for name");
}

#[test]
fn an_arms_headers_go_with_every_request() {
    let (sandbox, server) = (with_prompts(), Script::default().start());
    let headers = "headers = { X-Tenant = 'blue', X-Gate = 'Key ${GATE}' }";
    sandbox.write("p.toml", format!("[[arm]]\nname = 'a'\nurl = '{}'\n{headers}\n", server.url()));
    sandbox.bench(&format!("run p.toml {WORK}")).exits(2).says("the variable GATE is not set");
    sandbox.bench_with("GATE", "open", &format!("run p.toml {WORK} --out run")).exits(0);
    assert_eq!(server.completions().len(), 2);
    for request in server.requests() {
        assert_eq!((&*request.headers["x-tenant"], &*request.headers["x-gate"]), ("blue", "Key open"));
    }
    let stored = &sandbox.json("run/manifest.json")["annex"]["plan"]["arms"]["a"]["headers"];
    assert_eq!(*stored, json!({"X-Gate": "Key ${GATE}", "X-Tenant": "blue"}));
    let changed = format!("run --resume run --arm {},headers.X-Tenant=red", server.arm("a"));
    sandbox.bench(&changed).exits(2).says("the plan has changed, in `arm`");
    run(&sandbox, &format!("{},headers.Content-Length=1", server.url())).exits(2).says("bench's own to set");
}

#[test]
fn a_model_that_is_not_listed_is_measured_if_something_shows_that_it_is_served() {
    let sandbox = with_prompts();
    let listing = |model: &str| Script { model: model.into(), ..Script::default() };
    let strict = Server::start(move |request, connection| match request.body["model"].as_str() {
        None | Some("tuned") => Script::default().answer(request, connection),
        Some(_) => connection.respond(404, json!({"error": "no such model"})),
    });
    let (pattern, base) = (listing("team/*").start(), listing("base").start());
    for (server, keys) in
        [(&pattern, "team/small"), (&base, "base:sql"), (&strict, "tuned"), (&base, "x,unlisted=true")]
    {
        run(&sandbox, &format!("{},model={keys}", server.url())).exits(0);
        assert_eq!(server.completions().last().unwrap()["model"], keys.split(',').next().unwrap());
    }
    let llama = listing("base").quirk(Quirk::LlamaCpp).start();
    for (server, model) in [(&strict, "tunde"), (&base, "other"), (&pattern, "other/small"), (&llama, "base:7b")] {
        run(&sandbox, &format!("{},model={model}", server.url())).exits(2).says("has no model").says("unlisted=true");
    }
}

#[test]
fn the_completions_route_sends_the_prompts_text_and_skips_what_is_no_text() {
    let sandbox = with_prompts();
    let server = Server::start(|request, connection| {
        if request.path != "/v1/completions" {
            return Script::default().answer(request, connection);
        }
        connection.begin_stream()?;
        connection.event(json!({"choices": [{"index": 0, "text": " raw", "finish_reason": "stop"}]}))?;
        connection.end_stream()
    });
    let tool = json!({"type": "function", "function": {"name": "f"}});
    let rows =
        [json!({"id": "one", "prompt": "Once upon"}), json!({"id": "two", "prompt": "Call f.", "tools": [tool]})];
    sandbox.write("two.jsonl", format!("{}\n{}\n", rows[0], rows[1]));
    for arm in [format!("{},route=completions", server.url()), format!("{}/v1/completions", server.url())] {
        run(&sandbox, &arm).exits(0);
        let records = sandbox.json_lines("run/records.jsonl");
        let body = &records[0]["request"]["body"];
        assert!(body["prompt"].as_str().unwrap().ends_with("Once upon") && body["messages"].is_null(), "{body}");
        assert_eq!(records[0]["reply"]["reads"][0]["text"], " raw");
        assert!(cells(&sandbox, "skipped")[1].as_str().unwrap().contains("sends only text"));
    }
    assert!(server.completions().is_empty());
}

/// Lists another model from its `nth` completion on, until `restored` is set.
fn swapping_at(nth: usize, restored: &Arc<AtomicBool>) -> Server {
    let (seen, restored) = (AtomicUsize::new(0), Arc::clone(restored));
    Server::start(move |request, connection| {
        let is_completion = usize::from(request.path.ends_with("completions"));
        let is_swapped = seen.fetch_add(is_completion, Ordering::SeqCst) + is_completion >= nth;
        let is_other = is_swapped && !restored.load(Ordering::SeqCst);
        let (model, tokens) = if is_other { ("other-7b", 9) } else { ("small", 12) };
        Script { model: model.into(), tokens, ..Script::default() }.answer(request, connection)
    })
}

#[test]
fn no_batch_of_a_model_that_was_swapped_in_counts() {
    let (sandbox, restored) = (with_prompts(), Arc::new(AtomicBool::new(false)));
    // It changes in the middle of the second case of the second round.
    let (a, b) = (Script::default().start(), swapping_at(8, &restored));
    let arms = format!("--arm {} --arm {}", a.arm("a"), b.arm("b"));
    sandbox.write("two.toml", "requests = 2\n[[case]]\nid = 'one'\nprompt = 'A'\n[[case]]\nid = 'two'\nprompt = 'B'\n");
    let line = format!("run {arms} --workload two.toml --rounds 4 --warmup 0 --out run");
    sandbox.bench(&line).exits(3).says("from small to other-7b, so the rounds since then are left out");
    assert_eq!((cells(&sandbox, "requests"), b.completions().len()), (json!([8, 4, 8, 2]), 8));
    assert_eq!(column(&sandbox.json_lines("run/logs/swapped.jsonl"), "round"), json!([2, 2]));
    assert!(sandbox.json("run/summary.json")["warnings"].to_string().contains("other-7b"));
    sandbox.bench("verify run").exits(0);

    sandbox.bench("run --resume run").exits(2).says("cannot resume arm `b`").says("from small to other-7b");
    restored.store(true, Ordering::SeqCst);
    sandbox.bench("run --resume run");
    assert_eq!(cells(&sandbox, "requests"), json!([8, 8, 8, 8]));
    assert!(crate::run::all_differ(&crate::run::prompts(&b)));
}

#[test]
fn a_swap_behind_an_alias_shows_in_the_replies() {
    let (sandbox, seen) = (with_prompts(), AtomicUsize::new(0));
    let server = Server::start(move |request, connection| {
        if !request.path.ends_with("completions") {
            return Script::default().answer(request, connection);
        }
        let model = if seen.fetch_add(1, Ordering::SeqCst) == 0 { "small" } else { "large" };
        connection.begin_stream()?;
        connection
            .event(json!({"model": model, "choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}))?;
        connection.end_stream()
    });
    run(&sandbox, &server.url()).exits(3).says("from small to large");
    assert_eq!(cells(&sandbox, "requests"), json!([1, 0]));
}

#[test]
fn shards_of_unlike_arms_are_refused_with_the_difference() {
    let (sandbox, same, elsewhere) = (with_prompts(), Script::default().start(), Script::default().start());
    let other = Script { model: "other-7b".into(), ..Script::default() }.start();
    let shard = |arm: &str, index, out: &str| {
        sandbox.bench(&format!("run --arm {arm} {WORK} --shard {index}/2 --out {out}")).exits(0)
    };
    shard(&same.arm("a"), 1, "first");
    shard(&elsewhere.arm("a"), 2, "second");
    sandbox.bench("report first second").exits(0);
    for (out, arm, words) in [
        ("model", other.arm("a"), "ran different models: scripted in first, but other-7b in model"),
        ("fields", same.arm("a") + ",request.temperature=1", "request fields: {} in first, but {\"temperature\":1}"),
        ("headers", same.arm("a") + ",headers.X-Pool=b", "different headers"),
    ] {
        shard(&arm, 2, out);
        sandbox.bench(&format!("report first {out}")).exits(2).says("do not belong together").says(words);
    }
}
