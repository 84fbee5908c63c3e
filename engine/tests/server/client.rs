//! A server in this process, and a client that knows only its HTTP.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use bench_engine::{Server, Settings};
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Value, json};

use crate::oracle::Case;
use crate::stand_in;
use crate::tiny::Tiny;

/// Reached only when a test has failed. QEMU, for which `scripts/check-arm` builds, is many times slower.
const PATIENCE: Duration = Duration::from_secs(if option_env!("BENCH_EMULATED").is_some() { 1800 } else { 120 });
pub const CHAT: &str = "/v1/chat/completions";
pub const TEXT: &str = "/v1/completions";
pub const SCORE: &str = "/v1/chat/completions/score";
/// With these flags, [`endless`] would take a tiny model minutes.
pub const ROOMY: [&str; 4] = ["--context", "65536", "--draft", "none"];

pub struct Served {
    server: Server,
    client: Client,
}

/// A reply, whether it came whole or streamed.
#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    pub reasoning: String,
    /// Names and arguments.
    pub calls: Vec<(String, String)>,
    pub finish: String,
    pub prompt_tokens: usize,
    pub tokens: usize,
    pub cached: usize,
    pub drafted: usize,
    pub accepted: usize,
    pub steps: usize,
}

#[derive(Debug, PartialEq, serde::Deserialize)]
pub struct Scored {
    pub at: usize,
    pub text: String,
    pub margin: f64,
    pub best: String,
}

impl Served {
    pub fn start(model: Tiny, flags: &[&str]) -> Self {
        Self::try_start(&model.path(), flags).unwrap_or_else(|error| panic!("{model:?} {flags:?}: {error}"))
    }

    pub fn try_start(model: &str, flags: &[&str]) -> Result<Self, String> {
        stand_in::install_if_wanted();
        let context = if flags.contains(&"--context") { &[][..] } else { &["--context", "1024"] };
        let words = [&[model, "--host", "127.0.0.1", "--port", "0", "--threads", "1"], context, flags].concat();
        let server = Server::start(Settings::parse(words).unwrap()).map_err(|error| format!("{error:#}"))?;
        // No certificates: loading the system's takes longer than most of these tests.
        let client = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Ok(Self { server, client })
    }

    pub fn stop(self) {
        self.try_stop().unwrap();
    }

    pub fn try_stop(self) -> anyhow::Result<()> {
        self.server.stop()
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("http://{}{path}", self.server.address()))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("http://{}{path}", self.server.address()))
    }

    pub fn json(&self, path: &str) -> Value {
        self.get(path).send().unwrap().json().unwrap()
    }

    pub fn ask(&self, request: &Value) -> Response {
        self.post(CHAT).json(request).send().unwrap()
    }

    /// The JSON of a request that must succeed.
    #[track_caller]
    pub fn call(&self, path: &str, request: &Value) -> Value {
        let response = self.post(path).json(request).send().unwrap();
        assert_eq!(response.status(), 200, "{}", response.text().unwrap());
        response.json().unwrap()
    }

    /// The text of each event of the streamed reply, and whether the reply stopped by itself.
    pub fn chunks(&self, request: &Value) -> (Vec<String>, bool) {
        let choices: Vec<_> = events(self.ask(&merged(request, json!({"stream": true}))))
            .map(|event| event["choices"][0].clone())
            .collect();
        let texts = choices.iter().filter_map(|choice| choice["delta"]["content"].as_str().map(str::to_owned));
        (texts.collect(), choices.iter().any(|choice| choice["finish_reason"] == "stop"))
    }

    /// The scored tokens of each of `replies`.
    #[track_caller]
    pub fn score(&self, request: &Value, replies: Value) -> Vec<Vec<Scored>> {
        let body = self.call(SCORE, &merged(request, json!({"replies": replies})));
        let tokens = |reply: &Value| serde_json::from_value(reply["tokens"].clone()).unwrap();
        body["replies"].as_array().unwrap().iter().map(tokens).collect()
    }

    pub fn chat(&self, request: &Value) -> Reply {
        let response = self.ask(request);
        assert_eq!(response.status(), 200, "{}", response.text().unwrap());
        let mut reply = Reply::default();
        if request["stream"] == true {
            events(response).for_each(|event| reply.absorb(&event, "delta"));
        } else {
            reply.absorb(&response.json().unwrap(), "message");
        }
        reply
    }

    /// Asks, and requires the oracle's answer.
    #[track_caller]
    pub fn answers(&self, case: &Case) -> Reply {
        let reply = self.chat(&case.request());
        assert_eq!((&reply.text, reply.prompt_tokens), (&case.answer, case.prompt_tokens), "{reply:?}");
        reply
    }

    /// Asks all at once.
    pub fn answers_together(&self, cases: &[Case]) -> Vec<Reply> {
        std::thread::scope(|scope| {
            let asking: Vec<_> = cases.iter().map(|case| scope.spawn(|| self.answers(case))).collect();
            asking.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    /// The status and message of an error.
    #[track_caller]
    pub fn refusal(&self, request: &Value) -> (u16, String) {
        error(self.ask(request))
    }

    /// A stream that has produced its first token and goes on until it is dropped.
    pub fn occupy(&self) -> impl Iterator<Item = Value> + use<> {
        let mut stream = events(self.ask(&endless(true)));
        stream.next().unwrap();
        stream
    }

    pub fn metric(&self, name: &str) -> usize {
        let text = self.get("/metrics").send().unwrap().text().unwrap();
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("bench_{name} ")));
        value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, metric: &str, value: usize) {
        let started = Instant::now();
        while self.metric(metric) != value {
            assert!(started.elapsed() < PATIENCE, "{metric} never became {value}");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn address(&self) -> std::net::SocketAddr {
        self.server.address()
    }
}

impl Reply {
    fn absorb(&mut self, body: &Value, part: &str) {
        assert!(body["error"].is_null(), "{body}");
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let count = |value: &Value| value.as_u64().unwrap_or_else(|| panic!("a count is missing: {body}")) as usize;
        let (choice, usage, timings) = (&body["choices"][0], &body["usage"], &body["timings"]);
        self.text += &text(&choice[part]["content"]);
        self.reasoning += &text(&choice[part]["reasoning_content"]);
        self.finish += &text(&choice["finish_reason"]);
        for call in choice[part]["tool_calls"].as_array().into_iter().flatten() {
            if call["id"].is_string() {
                self.calls.push(Default::default());
            }
            let (name, arguments) = self.calls.last_mut().expect("a call starts with its id");
            *name += &text(&call["function"]["name"]);
            *arguments += &text(&call["function"]["arguments"]);
        }
        if !usage.is_null() {
            (self.prompt_tokens, self.tokens) = (count(&usage["prompt_tokens"]), count(&usage["completion_tokens"]));
            self.cached = count(&usage["prompt_tokens_details"]["cached_tokens"]);
        }
        if !timings.is_null() {
            [self.drafted, self.accepted, self.steps] =
                ["draft_n", "draft_n_accepted", "decode_steps"].map(|key| count(&timings[key]));
        }
    }
}

/// `request`, with `more` fields added or replaced.
pub fn merged(request: &Value, more: Value) -> Value {
    let mut request = request.clone();
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

pub fn endless(stream: bool) -> Value {
    json!({"messages": [{"role": "user", "content": "Go."}], "temperature": 0, "stream": stream})
}

/// The JSON events of a stream, which must end in `[DONE]` if it is read to the end.
pub fn events(response: Response) -> impl Iterator<Item = Value> {
    let mut lines = BufReader::new(response).lines().map(Result::unwrap).filter(|line| !line.is_empty());
    std::iter::from_fn(move || {
        let line = lines.next().expect("the stream ended without [DONE]");
        (line != "data: [DONE]").then(|| serde_json::from_str(line.strip_prefix("data: ").unwrap()).unwrap())
    })
}

/// The status and message of an error in OpenAI's shape.
#[track_caller]
pub fn error(response: Response) -> (u16, String) {
    let (status, body) = (response.status().as_u16(), response.json::<Value>().unwrap());
    assert!(body["error"]["type"].is_string(), "not an error: {status} {body}");
    (status, body["error"]["message"].as_str().unwrap().to_owned())
}
