//! A reused prefix saves work, is reported, and changes nothing.

use std::path::Path;

use serde_json::json;

use crate::client::{ROOMY, Reply, Served, events};
use crate::files_under;
use crate::oracle::{Case, Oracle};
use crate::tiny::Tiny;

const MODELS: [Tiny; 3] = [Tiny::Llama, Tiny::Hybrid, Tiny::Window];
const SYSTEM_TOKENS: usize = 240;

fn after_system_prompt(oracle: &mut Oracle, subject: &str, topic: &str) -> Case {
    let mut text = format!("You know all about {subject}. ").repeat(20);
    text.truncate(SYSTEM_TOKENS);
    oracle.case_after(&[("system", text)], topic, 50)
}

fn with_folder(model: Tiny, folder: &Path, flags: &[&str]) -> Served {
    Served::start(model, &[&["--cache-dir", folder.to_str().unwrap()], flags].concat())
}

/// Serves one case from start to stop.
fn one_life(model: Tiny, folder: &Path, flags: &[&str], case: &Case) -> Reply {
    let server = with_folder(model, folder, flags);
    let reply = server.answers(case);
    server.stop();
    reply
}

#[test]
fn repeats_next_turns_and_shared_system_prompts_are_reused() {
    for model in MODELS {
        for parallel in ["1", "4"] {
            let (server, mut oracle) = (Served::start(model, &["--parallel", parallel]), Oracle::new(model));
            let first = after_system_prompt(&mut oracle, "tides", "first");
            assert_eq!(server.answers(&first).cached, 0);
            let again = server.answers(&first).cached;
            assert!((first.prompt_tokens - 16..first.prompt_tokens).contains(&again), "{model:?}: {again}");
            let next = server.answers(&oracle.follow_up(&first, 40)).cached;
            assert!(next >= first.prompt_tokens + first.answer.len() - 1, "{model:?}: {next}");
            let other = server.answers(&after_system_prompt(&mut oracle, "tides", "other")).cached;
            assert!((SYSTEM_TOKENS..SYSTEM_TOKENS + 20).contains(&other), "{model:?}: {other}");
            assert_eq!(server.metric("cached_tokens_total"), again + next + other);
        }
    }
}

/// The tokens of these turns, as the template writes them.
fn length(turns: &[(&str, String)]) -> usize {
    turns.iter().map(|(role, text)| role.len() + text.len() + 4).sum()
}

#[test]
fn one_stream_keeps_its_conversations_through_what_agents_do() {
    for model in MODELS {
        // A small batch, so that a sliding window soon forgets.
        let flags = ["--parallel", "1", "--context", "4096", "--batch", "32"];
        let (server, mut oracle) = (Served::start(model, &flags), Oracle::new(model));
        let reuses = |case: &Case, tokens: usize, what: &str| {
            let cached = server.answers(case).cached;
            assert!(cached + 2 >= tokens, "{model:?}, {what}: {cached} of {tokens}");
        };
        let first = after_system_prompt(&mut oracle, "tides", &"first ".repeat(20));
        server.answers(&first);
        for side in ["a title", "a summary", "a plan", "a name", "a check"] {
            server.answers(&oracle.case(&format!("{side} {}", "for this ".repeat(8)), 10));
        }
        let second = oracle.follow_up(&first, 20);
        reuses(&second, first.prompt_tokens, "after side requests");

        let other = after_system_prompt(&mut oracle, "tides", &"other ".repeat(20));
        reuses(&other, SYSTEM_TOKENS, "a second conversation with the same tools");
        let third = oracle.follow_up(&second, 20);
        reuses(&third, second.prompt_tokens, "back in the first");
        reuses(&oracle.follow_up(&other, 20), other.prompt_tokens, "back in the second");

        let history = &third.turns[..third.turns.len() - 1];
        let replaced = oracle.case_after(history, "something else", 20);
        reuses(&replaced, length(history), "a replaced last message");

        let mut with_reasoning = replaced.turns.clone();
        for step in 0..6 {
            with_reasoning
                .extend([("assistant", format!("thinking {step} ").repeat(6)), ("tool", "result ".repeat(9))]);
            server.chat(&Case { turns: with_reasoning.clone(), answer: "abc".into(), ..Case::default() }.request());
        }
        let without = [&replaced.turns[..], &[("assistant", "done".to_owned())]].concat();
        reuses(&oracle.case_after(&without, "thanks", 20), length(&replaced.turns), "dropped reasoning");
    }
}

#[test]
fn a_shelf_of_no_size_keeps_nothing() {
    let (server, mut oracle) =
        (Served::start(Tiny::Llama, &["--parallel", "1", "--cache-memory", "0"]), Oracle::new(Tiny::Llama));
    let first = after_system_prompt(&mut oracle, "tides", "first");
    server.answers(&first);
    server.answers(&oracle.case("a title", 10));
    assert!(server.answers(&first).cached < 16);
}

#[test]
fn streams_that_share_a_prefix_do_not_disturb_each_other() {
    for (model, attention) in MODELS.into_iter().flat_map(|model| [(model, "auto"), (model, "on"), (model, "off")]) {
        let (server, mut oracle) = (Served::start(model, &["--flash-attn", attention]), Oracle::new(model));
        let cases =
            ["one", "two", "three", "four", "five"].map(|topic| after_system_prompt(&mut oracle, "tides", topic));
        server.answers(&cases[0]);
        let replies = server.answers_together(&cases);
        assert!(replies.iter().all(|reply| reply.cached >= SYSTEM_TOKENS), "{replies:?}");
    }
}

#[test]
fn a_request_can_switch_the_cache_off() {
    for model in MODELS {
        let (server, case) = (Served::start(model, &[]), after_system_prompt(&mut Oracle::new(model), "tides", "cold"));
        server.answers(&case);
        let reply = server.chat(&case.with(json!({"cache_prompt": false})));
        assert_eq!((reply.cached, &reply.text), (0, &case.answer));
        assert_eq!(server.metric("prompt_tokens_total"), 2 * case.prompt_tokens);
    }
}

#[test]
fn a_request_that_is_off_the_cache_lends_nothing_while_it_runs() {
    let server = Served::start(Tiny::Llama, &ROOMY);
    let case = after_system_prompt(&mut Oracle::new(Tiny::Llama), "tides", "cold");
    let mut running = events(server.ask(&case.with(json!({"cache_prompt": false, "stream": true, "max_tokens": -1}))));
    running.next().unwrap();
    assert_eq!(server.answers(&case).cached, 0);
}

#[test]
fn a_prompt_is_warm_after_a_restart_and_so_is_its_drafter() {
    let (dflash, eagle3, draft) = (Tiny::Dflash.path(), Tiny::Eagle3.path(), Tiny::Draft.path());
    for (model, draft) in [
        (Tiny::Llama, "none"),
        (Tiny::Hybrid, "mtp"),
        (Tiny::Window, &draft),
        (Tiny::Llama, &dflash),
        (Tiny::Hybrid, &eagle3),
        (Tiny::Llama, &draft),
    ] {
        let (folder, mut oracle) = (tempfile::tempdir().unwrap(), Oracle::new(model));
        let flags = ["--draft", draft, "--draft-fixed", "--draft-max", "3"];
        let case = after_system_prompt(&mut oracle, "tides", "first");
        let cold = one_life(model, folder.path(), &flags, &case);
        let warm = one_life(model, folder.path(), &flags, &case);
        assert!(cold.cached == 0 && warm.cached + 16 >= case.prompt_tokens, "{draft}: {warm:?}");
        assert!(10 * warm.accepted >= 8 * cold.accepted, "{draft}: {cold:?} {warm:?}");
        let other = after_system_prompt(&mut oracle, "tides", "other");
        assert!(one_life(model, folder.path(), &flags, &other).cached >= SYSTEM_TOKENS, "{draft}");
    }
}

#[test]
fn a_damaged_cache_file_is_ignored() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().skip(40).take(32).for_each(|byte| *byte = 0xff),
        |bytes| bytes.iter_mut().rev().skip(2000).take(1).for_each(|byte| *byte ^= 1),
        |bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 0x40;
        },
    ];
    for model in MODELS {
        let (folder, case) =
            (tempfile::tempdir().unwrap(), after_system_prompt(&mut Oracle::new(model), "tides", "first"));
        one_life(model, folder.path(), &[], &case);
        for (number, damage) in damages.iter().enumerate() {
            let files = files_under(folder.path(), "benchkv");
            assert!(!files.is_empty());
            for file in files {
                let mut bytes = std::fs::read(&file).unwrap();
                damage(&mut bytes);
                std::fs::write(file, bytes).unwrap();
            }
            assert_eq!(one_life(model, folder.path(), &[], &case).cached, 0, "{model:?}, damage {number}");
        }
    }
}

#[test]
fn another_models_cache_is_neither_used_nor_lost() {
    let folder = tempfile::tempdir().unwrap();
    let [own, others] =
        [Tiny::Llama, Tiny::Sibling].map(|model| after_system_prompt(&mut Oracle::new(model), "tides", "first"));
    one_life(Tiny::Llama, folder.path(), &[], &own);
    assert_eq!(one_life(Tiny::Sibling, folder.path(), &[], &others).cached, 0);
    assert_eq!(one_life(Tiny::Llama, folder.path(), &["--kv-type", "f32"], &own).cached, 0);
    assert!(one_life(Tiny::Llama, folder.path(), &[], &own).cached >= SYSTEM_TOKENS);
}

#[test]
fn the_folder_stays_under_its_limit_and_keeps_the_latest_prompt() {
    const LIMIT: u64 = 300_000;
    let (folder, mut oracle) = (tempfile::tempdir().unwrap(), Oracle::new(Tiny::Llama));
    let bystander = folder.path().join("notes.txt");
    std::fs::write(&bystander, "not the cache's").unwrap();
    let flags = ["--parallel", "1", "--cache-limit", &LIMIT.to_string()];
    let cases =
        ["ants", "bees", "cats", "dogs", "eels"].map(|subject| after_system_prompt(&mut oracle, subject, "first"));
    let server = with_folder(Tiny::Llama, folder.path(), &flags);
    cases.iter().for_each(|case| drop(server.answers(case)));
    server.stop();

    let size: u64 =
        files_under(folder.path(), "benchkv").iter().map(|file| Path::new(file).metadata().unwrap().len()).sum();
    assert!(size <= LIMIT && bystander.exists(), "{size}");
    let server = with_folder(Tiny::Llama, folder.path(), &flags);
    assert!(server.answers(&cases[4]).cached >= SYSTEM_TOKENS);
    assert!(server.answers(&cases[0]).cached < SYSTEM_TOKENS);
}
