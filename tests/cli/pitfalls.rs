//! Streams on which other tools went wrong, from their bytes to the figures, on a fixed clock.

use bench::internal::CaseInfo;
use bench::internal::{ArmIdentity, Batch, Failure, Manifest, Outcome, Record, Reply};
use bench::internal::{Cell, Definitions, Flag, Summarizer};
use bench::internal::{Chat, ReplyReader};
use serde_json::{Value, json};

use crate::support::presets;

/// Network reads, each at its millisecond.
#[derive(Default, Clone)]
struct Timeline(Vec<(u64, Vec<u8>)>);

impl Timeline {
    fn bytes(mut self, ms: u64, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.push((ms, bytes.into()));
        self
    }

    fn event(self, ms: u64, data: impl ToString) -> Self {
        self.bytes(ms, format!("data: {}\n\n", data.to_string()))
    }

    fn delta(self, ms: u64, delta: Value) -> Self {
        self.event(ms, json!({"choices": [{"delta": delta}]}))
    }

    /// `count` chunks of one word in `field`, 10 ms apart.
    fn words(self, ms: u64, field: &str, count: u64) -> Self {
        (0..count).fold(self, |all, at| all.delta(ms + 10 * at, json!({field: format!(" w{at:02}")})))
    }

    fn finish(self, ms: u64, reason: &str, tokens: u64) -> Self {
        self.event(ms, json!({"choices": [{"delta": {}, "finish_reason": reason}]}))
            .event(ms, json!({"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": tokens}}))
    }

    fn reply_in(&self, dialect: &str) -> Reply {
        let mut reader = ReplyReader::new(&Chat, None);
        self.0.iter().for_each(|(ms, bytes)| reader.push(ms * 1_000_000, bytes));
        reader.finish(self.0.last().map_or(0, |(ms, _)| ms * 1_000_000), None, &presets().get(dialect).unwrap().reply)
    }

    fn reply(&self) -> Reply {
        self.reply_in("generic")
    }

    fn cell(&self) -> Cell {
        let case = CaseInfo { concurrency: 1, requests: 1, ..CaseInfo::default() };
        let manifest =
            Manifest { rounds: 1, arms: vec![ArmIdentity::default()], cases: vec![case], ..Manifest::default() };
        let mut summarizer = Summarizer::new(&manifest, Definitions::TODAY);
        summarizer.add(Record { round: 1, reply: self.reply(), batch: Some(Batch::default()), ..Record::default() });
        summarizer.finish(Vec::new(), &[]).cells.remove(0)
    }

    #[track_caller]
    fn fails(&self, wanted: Failure, words: &str) {
        let Outcome::Failed { kind, message, .. } = self.reply().outcome else { panic!("it did not fail") };
        assert!(kind == wanted && message.contains(words), "{kind:?}: {message}");
        let cell = self.cell();
        assert_eq!((cell.failed, cell.figures.ttft_s, cell.figures.decode_tok_s), (1, None, None));
    }
}

fn at() -> Timeline {
    Timeline::default()
}

#[track_caller]
fn assert_near(figure: Option<f64>, wanted: f64) {
    assert!(figure.is_some_and(|figure| (figure / wanted - 1.0).abs() < 1e-9), "{figure:?} is not {wanted}");
}

#[test]
fn a_role_or_an_empty_delta_is_not_the_first_token() {
    let empty = json!({"content": "", "reasoning": null, "tool_calls": [{"index": 0, "function": {"name": ""}}]});
    let opening = at().delta(0, json!({"role": "assistant"})).delta(0, empty).bytes(1, ": keepalive 1/9\n\n");
    let figures = opening.words(500, "content", 11).finish(600, "length", 11).cell().figures;
    assert_near(figures.ttft_s, 0.5);
    assert_near(figures.prefill_tok_s, 2000.0);
}

#[test]
fn reasoning_is_output_but_not_visible() {
    let figures =
        at().words(100, "reasoning", 190).words(2000, "content", 10).finish(2100, "length", 200).cell().figures;
    assert_near(figures.ttft_s, 0.1);
    assert_near(figures.first_visible_s, 2.0);
}

#[test]
fn a_cap_inside_the_reasoning_leaves_the_rates_valid() {
    let figures = at().words(100, "reasoning_content", 20).finish(300, "length", 20).cell().figures;
    assert_near(figures.ttft_s, 0.1);
    assert_near(figures.decode_tok_s, 100.0);
    assert_eq!(figures.first_visible_s, None);
}

#[test]
fn reasoning_in_both_fields_counts_once() {
    assert_eq!(at().delta(5, json!({"reasoning": "hm", "reasoning_content": "hm"})).reply().reasoning(), "hm");
}

#[test]
fn chunks_are_not_tokens() {
    let chunk = |all: Timeline, step: u64| all.delta(200 + 40 * step, json!({"content": format!(" a{step} bb cc dd")}));
    let chunks = (0..5).fold(at().delta(10, json!({"role": "assistant"})), chunk);
    assert_near(chunks.finish(400, "length", 20).cell().figures.decode_tok_s, 100.0);
}

#[test]
fn text_finish_and_usage_in_one_event_are_all_read() {
    let choice = json!({"delta": {"content": "All of it at once, in a single event."}, "finish_reason": "stop"});
    let stream = at().event(90, json!({"choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 11}}));
    let cell = stream.cell();
    assert_eq!((cell.failed, cell.figures.output_tokens, cell.figures.decode_tok_s), (0, Some(11), None));
    assert!(stream.reply().text().starts_with("All of it"));
}

#[test]
fn hidden_reasoning_stays_out_of_the_decode_rate() {
    let details = json!({"completion_tokens": 500, "completion_tokens_details": {"reasoning_tokens": 480}});
    for usage in [details, json!({"completion_tokens": 500, "reasoning_tokens": 480})] {
        let stream = at().words(4000, "content", 20).finish(4200, "length", 500).event(4200, json!({"usage": usage}));
        assert_near(stream.cell().figures.decode_tok_s, 100.0);
    }
}

#[test]
fn success_needs_a_finish_reason_and_no_error() {
    at().event(0, "[DONE]").fails(Failure::Truncated, "no finish reason");
    at().fails(Failure::Truncated, "no finish reason");
    let started = || at().words(10, "content", 3);
    started().fails(Failure::Truncated, "no finish reason");
    started().finish(40, "abort", 3).fails(Failure::StreamError, "`abort`");
    started().event(40, "{\"choices\": [").fails(Failure::Malformed, "not a chat chunk");
    started().bytes(40, "event: error\ndata: boom\n\n").fails(Failure::StreamError, "boom");
    let errors = [
        json!({"error": {"message": "boom"}}),
        json!({"error": "boom"}),
        json!({"object": "error", "message": "boom"}),
    ];
    for error in errors {
        started().event(40, &error).event(40, "[DONE]").fails(Failure::StreamError, "boom");
        started().finish(40, "stop", 4).event(50, &error).fails(Failure::StreamError, "boom");
    }
}

#[test]
fn a_body_that_is_no_stream_is_a_failure() {
    at().bytes(5, r#"{"choices": [{"message": {"content": "Hi"}}]}"#).fails(Failure::Malformed, "not an event stream");
    at().bytes(5, "<html>\n<p>Sign in").fails(Failure::Malformed, "<html> <p>Sign in");
    at().bytes(5, r#"{"error": "Unexpected endpoint"}"#).fails(Failure::StreamError, "Unexpected endpoint");
}

#[test]
fn every_dialects_overflow_is_recognised() {
    let errors = [
        json!({"type": "exceed_context_size_error", "message": "too much"}),
        json!({"code": "context_length_exceeded", "message": "too much"}),
        json!("This model's maximum context length is 4096 tokens."),
        json!("The input (5000 tokens) is longer than the model's context length (4096 tokens)."),
        json!("Prompt too long: 5000 tokens"),
    ];
    for error in errors {
        at().event(5, json!({"error": error})).fails(Failure::ContextOverflow, "");
    }
}

#[test]
fn cuts_line_ends_and_comments_change_neither_text_nor_times() {
    let clean = at().delta(10, json!({"content": "語"})).delta(20, json!({"content": "🙂"})).finish(30, "stop", 7);
    let mut rough = at();
    for (ms, bytes) in &clean.0 {
        let event = format!(": ping\r\n{}", String::from_utf8_lossy(bytes).replace('\n', "\r\n"));
        rough = event.bytes().fold(rough, |all, byte| all.bytes(*ms, [byte]));
    }
    assert_eq!(rough.reply(), clean.reply());
}

#[test]
fn the_unseen_end_token_is_not_timed() {
    assert_near(at().words(100, "content", 7).finish(170, "stop", 8).cell().figures.decode_tok_s, 100.0);
}

#[test]
fn a_whole_tool_call_after_a_silence_is_buffered() {
    let call = json!({"index": 0, "function": {"name": "weather", "arguments": "{\"city\": \"Paris\"}"}});
    let cell = at().delta(3000, json!({"tool_calls": [call]})).finish(3000, "tool_calls", 30).cell();
    assert!(cell.flags.contains(&Flag::Buffered) && cell.figures.decode_tok_s.is_none());
}

#[test]
fn tool_calls_without_an_index_stay_apart() {
    let part =
        |name: &str, arguments: Value| json!({"tool_calls": [{"function": {"name": name, "arguments": arguments}}]});
    let stream =
        at().delta(1, part("a", json!("{"))).delta(2, part("", json!("}"))).delta(3, part("b", json!({"n": 1})));
    let calls: Vec<_> = stream.reply().tool_calls().into_iter().map(|call| call.name + &call.arguments).collect();
    assert_eq!(calls, ["a{}", "b{\"n\":1}"]);
}

#[test]
fn counts_on_chunks_are_used_only_if_they_run() {
    let counts_read = |counts: [u64; 3]| {
        let chunk = |count| json!({"choices": [{"delta": {"content": "x"}}], "usage": {"completion_tokens": count}});
        let stream = (1..).zip(counts).fold(at(), |all, (ms, count)| all.event(ms, chunk(count)));
        stream.reply().reads.iter().filter_map(|read| read.tokens).collect::<Vec<_>>()
    };
    assert_eq!(counts_read([1, 5, 9]), [1, 5, 9]);
    for not_running in [[1, 1, 1], [0, 0, 9], [1, 4, 2]] {
        assert_eq!(counts_read(not_running), [0; 0]);
    }
}

#[test]
fn acceptance_is_read_where_each_dialect_puts_it() {
    let closings = [
        ("llama.cpp", json!({"timings": {"draft_n": 12, "draft_n_accepted": 9}})),
        (
            "sglang",
            json!({"sglext": {"spec_tokens_details": {"spec_num_proposed_drafts": 12, "spec_num_correct_drafts": 9}}}),
        ),
        (
            "rapid-mlx",
            json!({"metrics": {"speculative_decoding": {"drafted_by_depth": [6, 6], "accepted_by_depth": [5, 4]}}}),
        ),
        ("basert", json!({"superfluid": {"spec": {"proposed": 12, "accepted": 9}}})),
    ];
    for (dialect, closing) in closings {
        let draft =
            at().words(10, "content", 3).finish(40, "stop", 4).event(40, closing).reply_in(dialect).server.draft;
        assert_eq!((draft.drafted, draft.accepted), (Some(12), Some(9)), "{dialect}");
    }
}
