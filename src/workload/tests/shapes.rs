use std::io::Write;

use itertools::Itertools;
use serde_json::json;

use super::*;

pub(super) fn read_with(name: &str, content: impl AsRef<[u8]>, plan: &Plan, seed: Option<u64>) -> (Workload, String) {
    let workload = load_text(name, content, &Plan { seed, ..plan.clone() }).unwrap();
    let reading = workload.profile.reading.clone().unwrap_or_default();
    (workload, reading)
}

pub(super) fn read(name: &str, content: impl AsRef<[u8]>) -> (Workload, String) {
    read_with(name, content, &Plan::default(), None)
}

/// Each case as `id = u:Hello|a:Hi`, with the initial of each role.
pub(super) fn said(workload: &Workload) -> String {
    let message =
        |it: &serde_json::Value| format!("{:.1}:{}", it["role"].as_str().unwrap(), it["content"].as_str().unwrap());
    let case =
        |case: &Case| format!("{} = {}", case.info.id, case.task.unmarked.messages.iter().map(message).join("|"));
    workload.cases.iter().map(case).join("; ")
}

pub(super) fn sample(size: u32) -> Plan {
    Plan { sample: Some(size), ..Plan::default() }
}

#[test]
fn each_known_shape_sends_its_questions_and_never_a_closing_answer() {
    let [q, a, r] =
        [("user", "Q"), ("assistant", "A"), ("user", "R")].map(|(role, text)| json!({"role": role, "content": text}));
    let rows = [
        (json!({"question_id": 8, "turns": ["Q", "R"], "reference": ["A"]}), "8 = u:Q; 8_turn2 = u:Q|a:|u:R"),
        (json!({"question_id": "f3", "cluster": "c", "turns": [{"content": "Q"}]}), "f3 = u:Q"),
        (json!({"uid": "k7", "category": "hard", "prompt": "Q"}), "k7 = u:Q"),
        (json!({"question_id": 8, "prompt": "Q", "input": "I"}), "case_1 = u:Q"),
        (json!({"prompt": ["Q", "R"]}), "case_1 = u:Q; case_1_turn2 = u:Q|a:|u:R"),
        (json!({"conversation_id": "c", "conversation": [q, a, r, a]}), "c = u:Q; c_turn2 = u:Q|a:A|u:R"),
        (json!({"instruction": "Q", "input": "I", "output": "A", "text": "Q I A"}), "case_1 = u:Q\n\nI"),
        (json!({"instruction": "Q", "context": "", "response": "A", "system": ""}), "case_1 = u:Q"),
        (json!({"question": "Q", "answer": "A", "system_prompt": "S"}), "case_1 = s:S|u:Q"),
        (json!({"question": "Q", "choices": ["x", "y"], "answer": 1}), "case_1 = u:Q\n\nx\ny"),
        (json!({"problem": "Q", "solution": "A", "cache": 3}), "case_1 = u:Q"),
        (json!({"text": "Q"}), "case_1 = u:Q"),
        (json!({"prompt": "Q", "completion": "A", "expected": "A"}), "case_1 = u:Q"),
        (json!({"messages": [q, a, r, a]}), "case_1 = u:Q|a:A|u:R"),
        (json!({"prompt": "Q", "prompt_id": "p", "messages": [q, a]}), "case_1 = u:Q"),
        (json!({"input": [q], "ideal": "A"}), "case_1 = u:Q"),
        (json!({"input": {"messages": [q]}, "preferred_output": [a]}), "case_1 = u:Q"),
        (json!([q, a]), "case_1 = u:Q"),
        (json!([[q], [r]]), "case_1 = u:Q; case_2 = u:R"),
        (json!(["Q", "R"]), "case_1 = u:Q; case_2 = u:R"),
    ];
    for (row, wanted) in rows {
        assert_eq!(said(&read("a.jsonl", row.to_string()).0), wanted, "{row}");
    }
    assert_eq!(said(&read("a.txt", "Q, \"q\"\r\n\r\nR").0), "case_1 = u:Q, \"q\"; case_2 = u:R");
    assert_eq!(said(&read("a.csv", "Question;Kind\nQ;prompt\n;text\n").0), "case_1 = u:Q");
}

#[test]
fn a_scraped_conversation_is_made_to_alternate() {
    let chat = |id: &str, turns: &[(&str, &str)]| json!({"id": id, "conversations": turns.iter().map(|(from, value)| json!({"from": from, "value": value})).collect_vec()});
    let file = json!([
        chat(
            "x",
            &[
                ("gpt", "stale"),
                ("human", "Q"),
                ("gpt", "A"),
                ("chatgpt", "B"),
                ("human", " "),
                ("user", "R"),
                ("bing", "C")
            ]
        ),
        chat("y", &[]),
        chat("z", &[("gpt", "alone")]),
        chat("x", &[("system", "S"), ("human", "HALF"), ("function_call", "{}"), ("human", "R")]),
    ]);
    let (workload, reading) = read("a.json", format!("{file:#}").replace("HALF", r"\ud83d \ud83d\ude00"));
    assert_eq!(said(&workload), "x = u:Q; x_turn2 = u:Q|a:A\n\nB|u:R; x_2 = s:S|u:\u{fffd} 😀");
    assert_eq!(
        reading,
        "3 cases from 4 rows; prompts in `conversations` (as in ShareGPT); later turns follow the file's answers; \
         closing answers are not sent; 2 rows with no prompt left out"
    );
}

#[test]
fn an_answer_that_is_meant_to_be_continued_is_sent_with_a_warning() {
    let messages = json!([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]);
    let row = json!({"messages": messages, "request": {"continue_final_message": true}});
    let (workload, _) = read("a.jsonl", row.to_string());
    assert_eq!(said(&workload), "case_1 = u:Q|a:A");
    assert!(workload.warnings[0].contains("ends with an assistant's message"));
}

#[test]
fn other_names_for_the_cap_count_and_a_slip_is_only_a_warning() {
    let keys = [
        r#""output_tokens": 12"#,
        r#""outputLength": "13""#,
        r#""max_new_tokens": 9, "max_tokens": 14"#,
        r#""output_tokens": [1], "max_token": 5"#,
    ];
    let (workload, _) = read("a.jsonl", keys.map(|keys| format!(r#"{{"prompt": "Q", {keys}}}"#)).join("\n"));
    assert_eq!(workload.cases.iter().map(|case| case.info.max_tokens).collect_vec(), [12, 13, 14, 1024]);
    assert!(workload.warnings[1].ends_with("did you mean `max_tokens`?"));
}

#[test]
fn the_user_can_name_the_column() {
    let plan = Plan { prompt_column: Some("request".to_owned()), ..Plan::default() };
    let (workload, reading) = read_with("a.csv", "prompt,Request,max_tokens\nP,Q,7\n", &plan, None);
    assert_eq!((said(&workload).as_str(), workload.cases[0].info.max_tokens), ("case_1 = u:Q", 7));
    assert_eq!(reading, "1 case from 1 row; prompts in `request`; ignoring `prompt`");
}

#[test]
fn rows_that_stray_quotes_may_have_joined_draw_a_warning() {
    let (workload, _) = read("a.tsv", "id\tprompt\na\t\"To be\nb\tHe is 6\"\n");
    assert!(workload.warnings[0].contains("line 2: a text in quotes spans lines"));
}

#[test]
fn a_file_longer_than_one_read_gives_the_same_rows_in_every_form() {
    let prompts = (0..700).map(|n| format!("é {n} {}", "long ".repeat(n % 200)).trim().to_owned()).collect_vec();
    let lines = prompts.iter().map(|prompt| format!("{}\r\n", json!({"prompt": prompt, "x": -1.5e-9}))).join("");
    let table = format!("prompt\r\n{}", prompts.iter().map(|prompt| format!("\"{prompt}\"\r\n")).join(""));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(lines.as_bytes()).unwrap();
    let (clean, _) = read("a.txt", prompts.join("\n"));
    assert_eq!(clean.cases.len(), 700);
    for (name, bytes) in [
        ("a.JSONL.gz", gzip.finish().unwrap()),
        ("a.json", json!(prompts).to_string().into()),
        ("a.csv", table.clone().into()),
    ] {
        let (workload, _) = read(name, bytes);
        assert_eq!((&workload.name, &workload.sha256), (&clean.name, &clean.sha256), "{name}");
    }
    for (name, text, line) in [("a.csv", table + "x,y", "line 702:"), ("a.jsonl", lines + "7", "line 701:")] {
        assert!(load_text(name, text, &Plan::default()).unwrap_err().to_string().contains(line), "{name}");
    }
}

#[test]
fn a_sample_is_fixed_unless_the_plan_has_a_seed() {
    let file = (1..=100).map(|n| json!({"turns": [format!("Q{n}"), "R"]}).to_string()).join("\n");
    let take = |seed| read_with("a.jsonl", &file, &sample(3), seed);
    let (workload, reading) = take(None);
    assert!(reading.starts_with("6 cases from a sample of 3 of 100 rows"), "{reading}");
    let number = workload.cases[0].info.id.strip_prefix("case_").unwrap();
    assert!(said(&workload).starts_with(&format!("case_{number} = u:Q{number}; ")));
    assert_eq!(workload.sha256, take(None).0.sha256);
    assert_ne!(workload.sha256, take(Some(1)).0.sha256);
    assert_eq!(load("tasks", &sample(5)).unwrap().cases.len(), 5);
}

#[test]
fn prompts_that_repeat_a_file_without_end_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let workload = folder.path().join("w.toml");
    std::fs::write(folder.path().join("doc.txt"), "x".repeat(1 << 20)).unwrap();
    std::fs::write(&workload, format!("files.doc = 'doc.txt'\n[[case]]\nprompt = '{}'", "{{doc}}".repeat(4000)))
        .unwrap();
    let error = load(workload.to_str().unwrap(), &Plan::default()).unwrap_err();
    assert!(error.to_string().contains("limit of 512 MiB"), "{error}");
}
