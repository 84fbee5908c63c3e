use serde_json::{Value, json};

use super::*;

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

/// A system prompt, and then the user and the assistant by turns.
fn chat(system: &str, texts: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = [said("system", system)].into_iter().chain(roles.zip(texts).map(|(role, text)| said(role, text)));
    json!({"model": "m", "stream": true, "max_tokens": 32000, "messages": messages.collect::<Vec<_>>()})
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn log(rows: &[Value]) -> Workload {
    load_text("work.jsonl", lines(rows), &Plan::default()).unwrap()
}

fn two_sessions() -> Vec<Value> {
    vec![
        chat("Give a title.", &["Fix a."]),
        chat("Code.", &["Fix a."]),
        chat("Code.", &["Fix b."]),
        chat("Code.", &["Fix a.", "A is fixed.", "Go on."]),
        chat("Code.", &["Fix b.", "B is fixed.", "Go on."]),
        chat("Sum up.", &["A long story."]),
        chat("Code.", &["Fix a.", "A is fixed.", "Go on.", "Done.", "Thanks."]),
        chat("Code.", &["Fix c."]),
        chat("Code.", &["Fix c.", "C is fixed.", "Go on."]),
    ]
}

#[test]
fn requests_keep_their_order_and_are_sorted_into_conversations() {
    let work = log(&two_sessions());
    let (a, b, c) =
        (["c1_turn_01", "c1_turn_02", "c1_turn_03"], ["c2_turn_01", "c2_turn_02"], ["c3_turn_01", "c3_turn_02"]);
    assert_eq!(ids(&work), ["side_1", a[0], b[0], a[1], b[1], "side_2", a[2], c[0], c[1]]);
    let reading = "9 Chat requests; 3 conversations of 7 turns in all, and 2 side requests";
    assert_eq!((work.profile.kind, work.profile.reading.as_deref()), (Kind::Conversation, Some(reading)));
    let infos: Vec<_> = work.cases.iter().map(|case| case.info.clone()).collect();
    assert_eq!(crate::model::units(&infos), [0..7, 7..9]);
    assert_eq!([infos[2].cache, infos[3].cache], [Cache::Fill, Cache::Warm]);
    assert_eq!(json!(work.cases[6].prompt("", Padding::default()).messages), two_sessions()[6]["messages"]);
    assert!(infos[0].max_tokens == 4096 && work.cases[0].request().is_empty());
}

#[test]
fn a_client_may_change_what_it_sent() {
    let [first, second] = [&["Fix a."][..], &["Fix a.", "Which a?", "This one."]];
    let third = ["Fix a.", "Which a?", "This one.", "Done.", "Thanks."];
    let with_counter = |mut row: Value, counter: &str| {
        row["messages"].as_array_mut().unwrap().push(said("user", counter));
        row
    };
    let logs = [
        [chat("At 10:01.", first), chat("At 10:02.", second), chat("At 10:03.", &third)],
        [with_counter(chat("", first), "1 of 9"), with_counter(chat("", second), "2 of 9"), chat("", &third)],
        [
            chat("", &["Fix a.\n\nBe brief."]),
            chat("", &["Fix a.", "Which a?", "This one.\n\nBe brief."]),
            chat("", &third),
        ],
        [
            chat("", &["Files: a, b.", "Ok.", "Fix a."]),
            chat("", &["Fix a.", "Which a?", "Files: a, b.", "Ok.", "This one."]),
            chat("", &["Fix a.", "Which a?", "This one.", "Done.", "Files: a, c.", "Ok.", "Thanks."]),
        ],
    ];
    for rows in logs {
        assert_eq!(ids(&log(&rows)), ["turn_01", "turn_02", "turn_03"], "{rows:?}");
    }
}

#[test]
fn a_turn_after_a_fork_follows_the_one_with_most_in_common() {
    let rows = [
        chat("", &["Fix a."]),
        chat("", &["Fix a.", "One way.", "Go on."]),
        chat("", &["Fix a.", "Another way.", "No."]),
        chat("", &["Fix a.", "One way.", "Go on.", "Done.", "Thanks."]),
    ];
    let follows: Vec<_> = log(&rows).cases.iter().map(|case| case.info.turn.as_ref().unwrap().follows).collect();
    assert_eq!(follows, [None, Some(1), Some(2), Some(2)]);
}

#[test]
fn prompts_that_share_their_examples_stay_prompts() {
    let shots = ["2+2?", "4", "3+3?", "6"];
    let rows = ["2+2?", "5+5?", "3+3?", "7+7?"].map(|question| chat("Add.", &[&shots[..], &[question]].concat()));
    assert_eq!(log(&rows).profile.kind, Kind::Prompts);
    let to_learn = [&shots[..2], &shots].map(|texts| json!({"messages": chat("", texts)["messages"]}));
    assert_eq!(ids(&log(&to_learn)), ["case_1", "case_2"]);
}

#[test]
fn a_log_reads_the_same_however_it_was_wrapped_or_saved() {
    let rows = two_sessions();
    let wrapped = |wrap: fn(&Value) -> Value| lines(&rows.iter().map(wrap).collect::<Vec<_>>());
    let files = [
        wrapped(|body| json!({"route": "chat", "request": body})),
        wrapped(|body| json!({"method": "POST", "path": "/v1/chat/completions", "body": body.to_string()}))
            + "{\"method\": \"GET\", \"path\": \"/v1/models\"}\n",
        format!("\u{feff}{}\r\n", lines(&rows).replace('\n', "\r\n")),
        serde_json::to_string_pretty(&rows).unwrap(),
    ];
    for file in files {
        assert_eq!(load_text("work.jsonl", &file, &Plan::default()).unwrap().sha256, log(&rows).sha256, "{file}");
    }
}

#[test]
fn a_log_in_another_protocol_keeps_its_own_bodies() {
    let texts = ["Fix a.", "Which a?", "This one."];
    let turns = |count: usize| chat("", &texts[..count])["messages"].as_array().unwrap()[1..].to_vec();
    let header = "x-anthropic-billing-header: cc_version=2.1; cch=a1b2c;";
    let system = json!([{"type": "text", "text": header}, {"type": "text", "text": "Code."}]);
    let work = log(&[1, 3].map(|count| json!({"model": "m", "system": system, "messages": turns(count)})));
    assert_eq!(work.profile.reading.as_deref(), Some("2 Messages requests; 1 conversation of 2 turns"));
    let marked = unpadded(&work.cases[1]);
    assert_eq!(marked.messages[0]["content"], format!("{header}[123]\n\nCode."));
    let native = marked.native.unwrap().fields;
    assert_eq!((&native["system"][0], &native["system"][1]["text"]), (&system[0], &json!("[123]\n\nCode.")));
    assert_eq!(native["messages"], json!(turns(3)));

    let work = log(&[1, 3].map(|count| json!({"model": "m", "instructions": "Code.", "input": turns(count)})));
    assert_eq!(work.profile.reading.as_deref(), Some("2 Responses requests; 1 conversation of 2 turns"));
}

#[test]
fn only_the_last_line_may_be_cut() {
    let (whole, last) = (lines(&two_sessions()), chat("Code.", &["Fix é."]).to_string());
    for end in 1..last.len() {
        let file = [whole.as_bytes(), &last.as_bytes()[..end]].concat();
        let work = load_text("work.jsonl", file, &Plan::default()).unwrap();
        assert!(work.cases.len() == 9 && work.warnings[0].contains("line 10: the last line is cut short"), "{end}");
    }
    let error = load_text("work.jsonl", format!("{whole}{}\n{last}\n", &last[..40]), &Plan::default()).unwrap_err();
    assert!(error.to_string().contains("line 10: this is not valid JSON"), "{error}");
    let error = load_text("work.jsonl", format!("{whole}{{\"messages\": [7]}}"), &Plan::default()).unwrap_err();
    assert!(error.to_string().contains("line 10: message 1 needs a `role`"), "{error}");
}

#[test]
fn turns_keeps_the_start_of_each_conversation_with_its_side_requests() {
    let plan = |turns| Plan { turns: Some(turns), ..Plan::default() };
    let work = load_text("work.jsonl", lines(&two_sessions()), &plan(1)).unwrap();
    assert_eq!((ids(&work), work.later_turns), (vec!["side_1", "c1_turn_01", "c2_turn_01", "c3_turn_01"], 5));
    assert_eq!(ids(&load("coding", &plan(3)).unwrap()), ["turn_01", "turn_02", "title", "turn_03"]);
    assert_eq!(ids(&load("agent", &plan(2)).unwrap()), ["turn_01", "turn_02", "streams"]);
}

#[test]
fn a_manifest_lists_traces_whose_rows_state_their_conversations() {
    let folder = tempfile::tempdir().unwrap();
    let row = |index: u32, text: &str| {
        let messages = [said("user", text)];
        json!({"conversation_id": "a", "conversation_idx": index, "messages": messages, "target_output_tokens": 900})
    };
    std::fs::write(folder.path().join("a.jsonl"), lines(&[row(0, "One."), row(1, "Two.")])).unwrap();
    let read = |traces: &[&str]| {
        let tasks: Vec<Value> = traces.iter().map(|trace| json!({"trace": trace})).collect();
        std::fs::write(folder.path().join("manifest.json"), format!("{:#}", json!({"tasks": tasks}))).unwrap();
        load(folder.path().join("manifest.json").to_str().unwrap(), &Plan::default())
    };
    let work = read(&["a.jsonl", "./a.jsonl"]).unwrap();
    assert_eq!(ids(&work), ["c1_turn_01", "c1_turn_02", "c2_turn_01", "c2_turn_02"]);
    assert_eq!(work.cases[0].info.max_tokens, 3600);
    for wrong in ["b.jsonl", "../a.jsonl"] {
        assert!(read(&["a.jsonl", wrong]).unwrap_err().to_string().contains("task 2: `"));
    }
}

#[test]
fn coding_has_its_side_request_at_every_length() {
    let coding = load("coding", &at(&[2048, 4096])).unwrap();
    assert_eq!(ids(&coding)[7..11], ["turn_07@2K", "turn_01@4K", "turn_02@4K", "title@4K"]);
    let (side, turn) = (case(&coding, "title@2K"), case(&coding, "turn_05@4K"));
    assert!(side.info.turn.as_ref().unwrap().is_side && !side.needs_sizing());
    assert_eq!((&*turn.info.turn.as_ref().unwrap().conversation, &*turn.sizing_key()), ("1@4K", "coding/turn_01@4K"));
}
