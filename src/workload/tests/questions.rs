//! A question that is spread over columns is sent whole, or refused.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use serde_json::{Value, json};

use super::shapes::{read, said};
use super::*;

pub(super) const PNG: &[u8] = b"\x89PNG\r\n\x1a\n and so on";
const SENTENCE: &str = "The ferry ran until the bridge opened.";

fn refusal(name: &str, content: impl AsRef<[u8]>) -> String {
    format!("{:#}", load_text(name, content, &Plan::default()).unwrap_err())
}

fn with_template(name: &str, content: impl AsRef<[u8]>, template: &str) -> Result<Workload> {
    load_text(name, content, &Plan { prompt_template: Some(template.to_owned()), ..Plan::default() })
}

/// The bytes of each image that a case sends.
pub(super) fn images(case: &Case) -> Vec<Vec<u8>> {
    let messages = unpadded(case).messages;
    let parts = messages.iter().filter_map(|message| message["content"].as_array()).flatten();
    let urls = parts.filter_map(|part| part["image_url"]["url"].as_str());
    urls.map(|url| STANDARD.decode(url.strip_prefix("data:image/png;base64,").unwrap()).unwrap()).collect()
}

#[test]
fn options_follow_their_question_and_nothing_marks_the_right_one() {
    let labelled = json!([{"text": "x", "label": "A"}, {"text": "y", "label": "B"}]);
    let rows = [
        json!({"question": "Q", "A": "x", "B": "y", "C": null, "answer": "A", "explanation": SENTENCE}),
        json!({"Question": "Q", "Option B": "y", "Option A": "x"}),
        json!({"question": "Q", "opa": "x", "opb": "y", "cop": 1, "exp": SENTENCE}),
        json!({"question": "Q", "choice_A": "x", "choice_B": "y"}),
        json!({"question": "Q", "options": {"A": "x", "B": "y"}, "answer_idx": "A"}),
        json!({"question": "Q", "choices": {"text": ["x", "y"], "label": ["A", "B"]}, "answerKey": "A"}),
        json!({"question": {"stem": "Q", "choices": labelled}, "answerKey": "A"}),
        json!({"question_stem": "Q", "choices": labelled}),
        json!({"question": "Q", "mc1_targets": {"choices": ["x", "y"], "labels": [1, 0]}}),
        json!({"prompt": "Q", "option1": "x", "option2": "y"}),
    ];
    for row in rows {
        assert_eq!(said(&read("a.jsonl", row.to_string()).0), "case_1 = u:Q\n\nA. x\nB. y", "{row}");
    }
    let rows = [
        json!({"ctx": "Q", "ctx_a": "Q", "endings": ["3", "4"], "label": "1"}),
        json!({"question": "Q", "options": [3, 4], "cot_content": SENTENCE}),
        json!({"question": "Q", "mc1_targets": {"3": 0, "4": 1}, "other": {"solution": SENTENCE}}),
        json!({"input": "Q", "target_scores": {"3": 0, "4": 1}}),
    ];
    for row in rows {
        assert_eq!(said(&read("a.jsonl", row.to_string()).0), "case_1 = u:Q\n\n3\n4", "{row}");
    }
    let (workload, reading) = read("a.csv", "id,question,A,B,answer\n1,Q,x,y,A\n");
    assert_eq!(said(&workload), "1 = u:Q\n\nA. x\nB. y");
    assert!(reading.ends_with("sending `A`, `B`; ignoring `answer`"), "{reading}");
}

#[test]
fn no_option_loses_its_letter_or_hides_behind_a_name() {
    let (workload, _) = read("a.csv", "id,question,A,B,C,D,E\n1,Q,x,,z,A and C,\n");
    assert_eq!(said(&workload), "1 = u:Q\n\nA. x\nC. z\nD. A and C");
    for table in ["question,context,context\nQ,one,two\n", "question,option,option\nQ,x,y\n"] {
        assert!(refusal("a.csv", table).contains("two columns have the heading"));
    }
    let quiz = json!({"question": "Q", "answers": {"a": "rose", "b": "sky"}, "correct_answer": "a"});
    assert!(refusal("a.jsonl", quiz.to_string()).contains("`answers` may be part of the question"));
}

#[test]
fn passages_histories_and_rows_inside_rows_are_sent() {
    let squad = json!({"context": "D", "qas": [{"id": "q", "question": "Q", "answers": [{"text": "REF"}]}]});
    let rows = [
        (json!({"question": "Q", "passage": "D", "answer": true}), "case_1 = u:D\n\nQ"),
        (json!({"instruction": "R", "history": [["Q", "A"]], "output": "REF"}), "case_1 = u:Q|a:A|u:R"),
        (json!({"instructions": ["Q", "R"], "outputs": ["REF"], "input": "D"}), "case_1 = u:D\n\nQ; case_2 = u:D\n\nR"),
        (
            json!({"id": "a", "article": "D", "questions": ["Q", "R"], "options": [["w", "x"], ["y", "z"]]}),
            "case_1 = u:D\n\nQ\n\nw\nx; case_2 = u:D\n\nR\n\ny\nz",
        ),
        (json!({"version": "2", "data": [{"title": "T", "paragraphs": [squad]}]}), "q = u:Q\n\nD"),
        (json!({"canary": SENTENCE, "examples": [{"input": "Q", "target": "REF"}]}), "case_1 = u:Q"),
        (json!({"Definition": ["D"], "Instances": [{"input": "Q", "output": ["REF"]}]}), "case_1 = u:D\n\nQ"),
        (
            json!({"id": 4, "history": [{"user": "Q", "bot": "A"}, {"user": "R", "bot": "REF"}]}),
            "4 = u:Q; 4_turn2 = u:Q|a:A|u:R",
        ),
        (json!({"conversations": ["Q", "REF"]}), "case_1 = u:Q"),
        (json!({"conversation": [{"input": "Q", "output": "REF"}]}), "case_1 = u:Q"),
        (json!({"turns": [{"speaker": "user", "text": "Q"}, {"speaker": "bot", "text": "REF"}]}), "case_1 = u:Q"),
    ];
    for (row, wanted) in rows {
        assert_eq!(said(&read("a.json", row.to_string()).0), wanted, "{row}");
    }
}

#[test]
fn a_column_that_adds_nothing_to_the_question_does_not_stop_a_row() {
    let rows = [
        json!({"instruction": SENTENCE, "output": "A", "text": format!("Below is a task.\n{SENTENCE}\nResponse: A")}),
        json!({"question": SENTENCE, "source": "A book of questions on the rivers of Fife", "level": 3, "kind": "x"}),
        json!({"input": SENTENCE, "all_classes": ["Any boat that crosses a river", "Food"], "tags": ["x", "y"]}),
        json!({"prompt": SENTENCE, "test_code": "assert this is no part of it", "choices": ["ferry", "bridge"]}),
        json!({"prompt": SENTENCE, "choices": [{"text": "REF", "finish_reason": "stop"}], "options": {"top_k": 1}}),
        json!({"messages": [{"role": "user", "content": SENTENCE}], "problem": SENTENCE, "image": null}),
    ];
    for row in rows {
        assert_eq!(said(&read("a.jsonl", row.to_string()).0), format!("case_1 = u:{SENTENCE}"), "{row}");
    }
}

#[test]
fn a_row_in_doubt_is_refused_with_a_template_that_reads_it() {
    let long = format!("{} What then?", [SENTENCE; 20].join(" "));
    let rows = [
        (
            json!({"question": "Q", "scenario": SENTENCE, "answer": "REF"}),
            "`scenario` may",
            r"{scenario}\n\n{question}",
        ),
        (json!({"question": "Q", "材料": "渡船一直开到大桥通车的那一天"}), "`材料` may", r"{材料}\n\n{question}"),
        (json!({"question": "What then?", "full": long}), "`full` may", r"{full}\n\n{question}"),
        (json!({"prompt": "Q", "document": SENTENCE}), "`document` may", r"{prompt}\n\n{document}"),
        (
            json!({"question": "Q", "answerA": "x", "answerB": "y"}),
            "`answerB` may",
            r"{question}\n\n{answerA}\n\n{answerB}",
        ),
        (
            json!({"question": "Q", "context": {"sentences": [[SENTENCE]], "labels": ["REF"]}}),
            "`context` may",
            r"{context.sentences}\n\n{question}",
        ),
        (json!({"question": "Q", "image_url": "https://a.invalid/a.png"}), "`image_url` points", "{question}"),
        (json!({"question": "Q", "picks": ["x", "y"]}), "`picks` may", r"{picks}\n\n{question}"),
        (json!({"question": "Q", "table": {"rows": [["x", "y"]]}}), "`table` may", r"{table.rows}\n\n{question}"),
        (json!({"question": "Q", "image_id": 42}), "`image_id` points", "{question}"),
        (json!({"question": "Q", "audio": {"path": "a.wav"}}), "`audio` points", "{question}"),
        (
            json!({"id": 1, "goal": "Q", "sol1": "x", "sol2": "y", "label": 0}),
            "known key",
            r"{goal}\n\n{sol1}\n\n{sol2}",
        ),
        (
            json!({"context": SENTENCE, "messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "REF"}]}),
            "`context` may",
            r"{context}\n\n{messages}",
        ),
        (json!({"task": SENTENCE, "topic": "ferries", "target": "REF"}), "known key", "{task}"),
        (json!({"question": {"body": "Q"}}), "invalid type", "{question.body}"),
    ];
    for (row, cause, template) in rows {
        let error = refusal("a.jsonl", row.to_string());
        assert!(error.contains(cause) && error.contains(&format!("--prompt-template '{template}'")), "{error}");
        assert!(!said(&with_template("a.jsonl", row.to_string(), template).unwrap()).contains("REF"));
    }
    let message = json!([{"role": "user", "content": "", "parts": ["Q"]}]);
    assert!(refusal("a.json", message.to_string()).contains("has `parts` and an empty `content`"));
    assert!(refusal("a.csv", "Sheet 1\nid;Setup;Ask;answer\n1;D;Q;A").contains(r"'{Setup}\n\n{Ask}'"));
    assert!(refusal("a.csv", format!("{SENTENCE},x,y,A")).contains("begin the file with a row of headings"));
    assert!(refusal("a.csv", "Timestamp,Request tokens\n1,2").contains("give it as --trace"));
}

#[test]
fn a_template_is_filled_once_and_its_mistakes_are_named() {
    let row = json!({"id": "a", "Doc Text": "{n}", "n": 3, "qs": [{"q": "Q"}, {"q": "R"}], "none": null}).to_string();
    let filled = with_template("a.jsonl", &row, r"{{{doc_text}}}\t{n}\\n{none}\n{qs.q} {qs.1.q}").unwrap();
    assert_eq!(said(&filled), "a = u:{{n}}\t3\\n\nQ\nR R");
    let table = with_template("a.csv", "Title\nleft,right,max_tokens\nx,y,7\n,,9\n", "{left} or {right}?").unwrap();
    assert_eq!((said(&table).as_str(), table.cases[0].info.max_tokens), ("case_1 = u:x or y?", 7));
    let inner = json!({"title": "T", "examples": [{"ask": "Q"}]}).to_string();
    assert_eq!(said(&with_template("a.json", inner, "{title}: {ask}").unwrap()), "case_1 = u:T: Q");
    let error = with_template("a.toml", "[[case]]\nprompt = 'Q'", "{prompt}").unwrap_err();
    assert!(error.to_string().contains("would change nothing"), "{error}");
    for (template, wanted) in [
        ("{doc_txet}", "the row has no `doc_txet`; did you mean `Doc Text`?"),
        ("{qs.r}", "`qs.r`: it has no `r`"),
        ("{n", "a stray `{`"),
        (r#"{n} as {"a": 1}"#, "a stray `{`"),
        ("Hello", "names no column"),
        ("Say {none}", "no row asks anything"),
    ] {
        let error = with_template("a.jsonl", &row, template).unwrap_err().to_string();
        assert!(error.contains(wanted), "{template}: {error}");
    }
}

#[test]
fn images_are_found_in_any_column_and_in_the_parts_of_a_message() {
    let base64 = STANDARD.encode(PNG);
    let user = |part: Value| json!([{"role": "user", "content": [part, {"type": "text", "value": "Q"}]}]);
    let rows = [
        (json!({"question": "Q", "image_1": "a.png", "image_2": "a.png", "image_3": null, "img_type": "Maps"}), 2),
        (json!({"question": "Q", "file_name": "a.png", "answer_image": "missing.png"}), 1),
        (json!({"question": "Q", "image": "missing.png", "decoded_image": {"bytes": base64, "path": "x"}}), 1),
        (json!({"prompt": "Q", "scan": format!("data:image/png;base64,{base64}")}), 1),
        (json!({"messages": user(json!({"type": "image"})), "images": ["a.png"]}), 1),
        (json!({"messages": user(json!({"type": "image", "value": "a.png"}))}), 1),
        (json!({"messages": [{"role": "user", "content": "Q", "images": [base64]}]}), 1),
    ];
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.jsonl");
    std::fs::write(folder.path().join("a.png"), PNG).unwrap();
    for (row, count) in rows {
        std::fs::write(&file, row.to_string()).unwrap();
        let case = load(file.to_str().unwrap(), &Plan::default()).unwrap().cases.remove(0);
        assert_eq!((images(&case), unpadded(&case).texts().join("")), (vec![PNG.to_vec(); count], "[123]\n\nQ".into()));
    }
    assert_eq!(images(&read("a.tsv", format!("question\timage\nQ\t{base64}")).0.cases[0]), [PNG]);
    assert!(refusal("a.jsonl", user(json!({"type": "image"})).to_string()).contains("the row has none"));
    assert!(refusal("a.jsonl", user(json!({"type": "text", "words": "x"})).to_string()).contains("needs a `text`"));
}

#[test]
fn functions_become_tools_with_the_types_of_json_schema() {
    let turn = |text: &str| json!([{"role": "user", "content": text}]);
    let schema = |[dict, tuple, float, any]: [&str; 4]| json!({"type": dict, "properties": {"at": {"type": tuple, "items": {"type": float}}, "type": {"type": any}}});
    let function = json!({"name": "tide.at", "parameters": schema(["dict", "tuple", "float", "any"])});
    let row = json!({"id": "t", "question": [turn("Q"), turn("R")], "function": [function]});
    let (workload, _) = read("a.json", row.to_string());
    assert_eq!(said(&workload), "t = u:Q; t_turn2 = u:Q|a:|u:R");
    let function = json!({"name": "tide_at", "parameters": schema(["object", "array", "number", "string"])});
    assert_eq!(workload.cases[1].task.unmarked.tools, [json!({"type": "function", "function": function})]);
    let row = json!({"question": [turn("Q")], "involved_classes": ["Tides"]});
    assert!(refusal("a.json", row.to_string()).contains("names tools that the file does not hold"));
}

#[test]
fn a_row_of_too_many_values_is_refused_before_they_are_built() {
    let list = format!("[{}0]", "0,".repeat(1_000_000));
    for (name, content) in [
        ("a.jsonl", format!(r#"{{"prompt": "Q", "ids": {list}}}"#)),
        ("a.jsonl", format!(r#"{{"prompt": "Q", "tools": "{list}"}}"#)),
        ("a.csv", format!("prompt\nQ{}", ",".repeat(1_000_001))),
        ("a.csv", format!("messages\n\"{list}\"")),
    ] {
        assert!(refusal(name, content).contains("limit of 1000000 values"), "{name}");
    }
    assert_eq!(read("a.jsonl", format!(r#"{{"prompt": "Q", "ids": "\"{list}"}}"#)).0.cases.len(), 1);
}
