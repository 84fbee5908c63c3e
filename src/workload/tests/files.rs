use serde_json::json;

use super::*;

const TOML: &str = r#"
[[case]]
id = "greet"
prompt = """
Say "héllo",
twice."""
max_tokens = 64
expect = "héllo"

[[case]]
id = 7
messages = [{ role = "user", content = "Count." }]
"#;
const JSONL: &str = r#"{"id": "greet", "prompt": "Say \"héllo\",\ntwice.", "max_tokens": 64, "expect": ["héllo"]}

{"id": 7, "prompt": "Count.", "tools": null}
"#;
const CSV: &str = "id,prompt,max_tokens,expect\ngreet,\"Say \"\"héllo\"\",\ntwice.\",64,héllo\n7,Count.,,\n";

fn read(name: &str, content: impl AsRef<[u8]>) -> Workload {
    load_text(name, content, &Plan::default()).unwrap()
}

#[test]
fn the_same_cases_are_the_same_work_however_they_were_saved() {
    let clean = read("mine.toml", TOML);
    assert_eq!((clean.name.as_str(), ids(&clean)), ("mine", vec!["greet", "7"]));
    assert_eq!(
        unpadded(&clean.cases[0]).messages,
        [json!({"role": "user", "content": "[123]\n\nSay \"héllo\",\ntwice."})]
    );
    assert_eq!([0, 1].map(|n| (clean.cases[n].info.max_tokens, clean.cases[n].reply_room())), [(64, 64), (1024, 64)]);

    let spreadsheet = "sep=;\nMy prompts;;\n\n ID ;Prompt;Max Tokens;Expect;\n\
                       greet;\"Say \"\"héllo\"\",\ntwice.\";64,0;héllo;\n;;;;\n7;Count.";
    let list = format!("[\n{}]", JSONL.replacen("\n\n", ",\n", 1));
    let files = [("a.toml", TOML), ("b.jsonl", JSONL), ("c.CSV", CSV), ("d.csv", spreadsheet), ("e.json", &list)];
    for (name, text) in files {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), windows.as_bytes(), &utf16] {
            assert_eq!(read(name, bytes).sha256, clean.sha256, "{name}");
        }
    }
    assert_ne!(read("c.csv", CSV.replace("Count", "count")).sha256, clean.sha256);
}

#[test]
fn a_batch_request_keeps_its_settings_but_not_its_model() {
    let body = json!({"model": "m", "stream": false, "messages": [{"role": "user", "content": "Hi"}],
                      "max_completion_tokens": 9, "stop": ["."]});
    let line = json!({"custom_id": "r-1", "method": "POST", "url": "/v1/chat/completions", "body": body});
    let batch = read("batch.jsonl", line.to_string());
    assert_eq!((ids(&batch), batch.cases[0].info.max_tokens), (vec!["r-1"], 9));
    assert_eq!(json!(batch.cases[0].request()), json!({"stop": ["."]}));
    assert!(batch.warnings.is_empty());
}

#[test]
fn a_column_that_means_nothing_is_named_in_a_warning() {
    let workload = read("a.csv", "category,prompt\nmaths,Add.\n");
    assert_eq!(ids(&workload), ["case_1"]);
    assert!(workload.warnings[0].ends_with("a.csv: ignoring `category`"));
}

#[test]
fn an_error_gives_the_file_the_line_and_the_cause() {
    let first = r#"{"id": "a", "prompt": "x"}"#;
    let second = |line: &str| format!("{first}\n{line}\n");
    let files = [
        ("a.jsonl", second(first), "line 2: duplicate id `a`, first used on line 1"),
        ("a.jsonl", second(&format!("{{\"id\": \"b\",\n{first}")), "line 2: this is not valid JSON"),
        ("a.jsonl", second(r#"{"promt": "x"}"#), "line 2: unknown field `promt`; did you mean `prompt`?"),
        ("a.jsonl", second(r#"{"prompt": 3}"#), "line 2: `prompt`: invalid type"),
        ("a.jsonl", second(r#"{"prompt": " "}"#), "line 2: the prompt is empty"),
        ("a.jsonl", second(r#"{"prompt": "x", "max_tokens": 0}"#), "line 2: `max_tokens` must be at least 1"),
        ("a.jsonl", second(r#"{"prompt": "x", "tools": [3]}"#), "line 2: tool 1 is not of the shape"),
        ("a.jsonl", second(r#"{"prompt": "x", "image": "no.png"}"#), "line 2: cannot read the image"),
        ("a.jsonl", second(r#"{"prompt": "x", "image": "a.jsonl"}"#), "line 2: a.jsonl is not a PNG"),
        ("a.jsonl", second(r#"{"prompt": "x", "request": {"n": 2}}"#), "line 2: `request` cannot set `n`"),
        ("a.jsonl", second(r#"{"id": "\u001b[2J", "prompt": "x"}"#), "line 2: the id `\\u{1b}[2J` holds a control"),
        ("a.jsonl", second(r#"{"messages": [{"role": "usr"}]}"#), "line 2: message 1: unknown role `usr`"),
        ("a.jsonl", "\n".into(), "has no cases"),
        ("a.csv", "id,prompt\na,x\n\nb,one, two\n".into(), "line 4: column 3 has a value but no heading"),
        ("a.csv", "id,prompt\na,\"x\nb,y\n".into(), "line 2: a quote opens in this row and never closes"),
        ("a.csv", "id,prompt,prompt\na,x,y\n".into(), "line 2: two columns have the heading `prompt`"),
        ("a.csv", "id,words\na,x\n".into(), "line 1: no row of headings has a `prompt`"),
        ("a.csv", "id, prompt, expect\na, \"Hello, world\"\n".into(), "line 2: a space stands before the quote"),
        ("a.tsv", "id\tprompt\na\t\"To be\nb\tHe is 6\" tall\n".into(), "line 2: a quote opens column 2 but does not"),
        ("a.csv", "prompt\nx\n\"Hello\" in French?\n".into(), "line 3: a quote opens column 1 but does not"),
        ("a.csv", "p\0r\0".into(), "line 1: this is not UTF-8 text"),
        ("a.csv", "turns\n['x']\n".into(), "line 2: `turns` is not a JSON list"),
        ("a.json", format!("[{first},\n"), "line 2: this is not valid JSON: the file ends too soon"),
        ("a.json", format!("[{first}\n{first}]"), "line 2: this is not valid JSON: expected `,`"),
        ("a.jsonl", second(r#"{"words": "x"}"#), "line 2: the row has no `prompt`, `messages` or other known key"),
        ("a.jsonl", second(r#"{"turns": [{"from": "humn", "value": "x"}]}"#), "unknown speaker `humn`; did you mean"),
        ("a.csv", "question,answer\n,5\n".into(), "but no row asks anything"),
        ("a.parquet", "PAR1".into(), "is not a whole Parquet file"),
        ("a.xlsx", "PK".into(), "must end in .jsonl"),
        ("a.jsonl", second("\u{feff}{}"), r#"on line 2, at "\u{feff}{}""#),
        ("a.jsonl", second(r#"{"é": NaN}"#), r#"expected value on line 2, at "NaN}""#),
        ("a.csv", "question,A,B\n,x,y\n".into(), "but no row asks anything"),
        ("a.toml", "\n[[case]]".repeat(200_001), "more than the limit of 200000 cases"),
        ("a.toml", "[[case]]\nprompt = 'x'\nexpect.contain = 'y'".into(), "line 3: unknown field `contain`; did you"),
        ("a.toml", "[[case]]\nprompt = 'x'\n\n[[case]]\nid = 'b'".into(), "line 4: the case has no `prompt`"),
        ("a.toml", "[[case]]\nfrom = 'tasks/stroy'".into(), "did you mean `story`?"),
        ("a.toml", "\ncontexts = ['8KB']".into(), "line 2: `8KB` is not a length"),
    ];
    for (name, content, wanted) in files {
        let error = format!("{:#}", load_text(name, &content, &Plan::default()).unwrap_err());
        assert!(error.contains(name) && error.contains(wanted), "{content}: {error}");
    }
}

#[test]
fn files_and_images_are_found_beside_the_workload_and_hashed() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    let open = || load(folder.path().join("w.toml").to_str().unwrap(), &Plan::default()).unwrap();
    write("w.toml", b"files.doc = 'doc.txt'\n[[case]]\nprompt = '{{doc}} {{other}}'\nimages = ['a.bin']");
    write("doc.txt", b"{{doc}}!\r\n");
    write("a.bin", b"\xff\xd8\xff1");
    let before = open();
    assert_eq!(unpadded(&before.cases[0]).texts().collect::<Vec<_>>(), ["[123]\n\n{{doc}}! {{other}}"]);
    write("a.bin", b"\xff\xd8\xff2");
    assert_ne!(open().sha256, before.sha256);
}
