use serde_json::Value;

use super::*;

#[test]
fn every_builtin_loads_and_differs_from_the_warmups() {
    let warm = warmups().map(|case| unpadded(&case));
    for (name, description) in builtins() {
        assert!(!description.is_empty(), "{name}");
        assert!(builtin(&name).cases.iter().all(|case| !warm.contains(&unpadded(case))), "{name}");
    }
    assert!(load("task", &Plan::default()).unwrap_err().to_string().contains("did you mean `tasks`?"));
}

#[test]
fn no_placeholder_is_left_in_a_task() {
    for case in builtin("tasks").cases {
        let written = serde_json::to_string(&(unpadded(&case), &case.info.expect)).unwrap();
        assert!(!written.contains("{{"), "{}", case.info.id);
    }
}

#[test]
fn a_reference_passes_its_check_and_fits_its_cap_but_the_input_does_not_pass() {
    let tasks = builtin("tasks");
    let mut references = 0;
    for case in &tasks.cases {
        let (id, expect) = (&case.info.id, case.info.expect.as_ref().unwrap());
        let Some(reference) = &expect.equals else { continue };
        references += 1;
        assert!(expect.holds(&format!("```\n{reference}\n```"), &[]), "{id}");
        assert!(!expect.holds(unpadded(case).texts().last().unwrap(), &[]), "{id}");
        assert!(estimate::text_tokens(reference) < case.info.max_tokens.into(), "{id}");
    }
    assert_eq!((tasks.cases.len(), references), (20, 7));
}

#[test]
fn the_agent_turn_nearly_fills_8k_with_its_reply() {
    let tasks = builtin("tasks");
    let turn = case(&tasks, "agent_step_8k");
    assert!((7500..=8192).contains(&(turn.estimated_prompt_tokens() + turn.reply_room())));
}

#[test]
fn the_marker_opens_the_first_message_and_the_first_tool() {
    let prompt = unpadded(case(&builtin("tasks"), "tool_call"));
    assert!(prompt.messages[0]["content"].as_str().unwrap().starts_with("[123]\n\nYou are"));
    assert!(prompt.tools[0]["function"]["description"].as_str().unwrap().starts_with("[123] Find"));
    assert_eq!(serde_json::to_string(&prompt).unwrap().matches("[123]").count(), 2);
}

#[test]
fn an_image_follows_the_marker_and_is_not_text() {
    let vision = builtin("vision");
    let prompt = unpadded(&vision.cases[0]);
    let parts = &prompt.messages[0]["content"];
    assert!(parts[0]["text"].as_str().unwrap().starts_with("[123]"));
    assert!(parts[1]["image_url"]["url"].as_str().unwrap().starts_with("data:image/png;base64,iVBOR"));
    assert_eq!((prompt.text_bytes(), prompt.tool_bytes()), (parts[0]["text"].as_str().unwrap().len() as u64, 0));
    assert_eq!(vision.cases[0].info.images, ["invoice.png"]);
}

#[test]
fn each_turn_extends_the_one_before_and_the_restart_repeats_the_first() {
    let agent = builtin("agent");
    let prompts: Vec<Prompt> =
        agent.cases.iter().map(|case| case.prompt("1", Padding { seed: 1, bytes: 99 })).collect();
    for pair in prompts[..10].windows(2) {
        assert_eq!(pair[1].messages[..pair[1].messages.len() - 2], pair[0].messages);
    }
    assert_eq!(prompts[10], prompts[0]);
    let caches: Vec<Cache> = agent.cases.iter().map(|case| case.info.cache).collect();
    assert_eq!(caches, [&[Cache::Fill][..], &[Cache::Warm; 10], &[Cache::Cold]].concat());
    assert!(agent.cases[..11].iter().all(|case| case.sizing_key() == "agent/turn_01"));
    assert!(case(&agent, "restart").info.restart);
}

#[test]
fn overrides_leave_a_conversation_whole() {
    let agent = load("agent", &Plan { concurrency: vec![2, 8], ..at(&[4096, 8192]) }).unwrap();
    assert_eq!(ids(&agent)[10..12], ["restart@4K", "turn_01@8K"]);
    assert_eq!(ids(&agent)[22..], ["streams@c2", "streams@c8"]);
    let turn = case(&agent, "turn_07@8K");
    assert_eq!((turn.info.conversation.as_deref(), turn.info.requests), (Some("agent@8K"), 1));
    assert_eq!(turn.sizing_key(), "agent/turn_01@8K");
    assert!(!case(&agent, "streams@c8").needs_sizing());
}

#[test]
fn each_combination_is_a_case_once() {
    let plan = Plan { concurrency: vec![1, 8, 1], max_tokens: Some(9), ..at(&[0, 1000, 1000]) };
    let sweep = load("load", &plan).unwrap();
    assert_eq!(ids(&sweep), ["answer@short-c1", "answer@short-c8", "answer@1000-c1", "answer@1000-c8"]);
    let work: Vec<_> = sweep.cases.iter().map(|case| (case.info.requests, case.info.max_tokens)).collect();
    assert_eq!(work, [(4, 9), (8, 9), (4, 9), (8, 9)]);
    assert_eq!(builtin("context").cases[0].info.requests, 1);
    assert_ne!(sweep.sha256, builtin("load").sha256);
}

#[test]
fn a_rate_takes_the_place_of_the_concurrencies() {
    let open = load("load", &Plan { rate: Some(2.5), ..Plan::default() }).unwrap();
    assert_eq!(ids(&open), ["answer@8K", "answer@32K"]);
    assert_eq!((open.cases[0].info.rate, open.cases[0].info.requests), (Some(2.5), 25));
    for rate in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert!(load("load", &Plan { rate: Some(rate), ..Plan::default() }).is_err());
    }
}

#[test]
#[ignore = "reads BENCH_SHARED_DIR"]
fn the_tasks_are_those_of_the_shared_file() {
    let path = Path::new(&std::env::var("BENCH_SHARED_DIR").unwrap()).join("formats/tasks.json");
    let published: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let rows = published["sets"]["9b"]["rows"].as_array().unwrap();
    let theirs: Vec<_> = rows.iter().map(|row| (row["id"].as_str().unwrap(), row["task"].as_str().unwrap())).collect();
    let tasks = builtin("tasks");
    let ours: Vec<_> = tasks.cases.iter().map(|case| (case.info.id.as_str(), case.info.title.as_str())).collect();
    assert_eq!(ours, theirs);
    for (case, row) in tasks.cases.iter().zip(rows) {
        assert!(u64::from(case.info.max_tokens) >= row["mlx_tokens"].as_u64().unwrap(), "{}", case.info.id);
    }
}
