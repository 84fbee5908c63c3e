//! The engine's GPU branches, on the stand-in device.

use serde_json::json;

use crate::client::{ROOMY, Served, events};
use crate::oracle::Oracle;
use crate::stand_in::{self, Fault};
use crate::tiny::Tiny;

#[test]
fn drafting_works_on_a_gpu() {
    stand_in::run_tests(&["drafting::", "--skip", "sampled_text", "--skip", "slow_drafter"]);
}

#[test]
fn batching_the_cache_images_and_scoring_work_on_a_gpu() {
    stand_in::run_tests(&["batching::", "prefix_cache::", "images::", "scoring::", "logprobs::"]);
}

#[test]
fn the_back_end_in_use_is_reported() {
    stand_in::alone(|| {
        for (flags, backend) in
            [(&[][..], "StandIn"), (&["--gpu-layers", "1"], "StandIn+CPU"), (&["--gpu-layers", "0"], "CPU")]
        {
            let server = Served::start(Tiny::Llama, flags);
            let case = Oracle::new(Tiny::Llama).case("where", 10);
            stand_in::take_passes();
            server.answers(&case);
            assert_eq!(server.json("/props")["backend"], backend);
            assert_eq!(stand_in::take_passes().is_empty(), backend == "CPU");
        }
    });
}

#[test]
fn a_gpu_that_leaves_matrix_products_to_the_cpu_is_named_after_the_cpu() {
    stand_in::alone(|| {
        stand_in::refuse_matrix_products();
        let name = "CPU (StandIn runs no matrix products)";
        assert_eq!(bench_engine::backends()[0].name, name);
        for flags in [&[][..], &["--gpu-layers", "1"]] {
            let server = Served::start(Tiny::Llama, flags);
            server.answers(&Oracle::new(Tiny::Llama).case("where", 10));
            assert_eq!(server.json("/props")["backend"], name);
        }
    });
}

#[test]
fn what_does_not_fit_the_working_set_is_refused_with_the_numbers() {
    stand_in::alone(|| {
        let (llama, hybrid, sibling) = (Tiny::Llama.path(), Tiny::Hybrid.path(), Tiny::Sibling.path());
        let refusal =
            |model: &str, flags: &[&str]| Served::try_start(model, &[flags, &["--batch", "32"]].concat()).err();
        // A token of the tiny Llama's cache is 384 bytes, so 32,768 tokens take 12 MiB.
        stand_in::set_working_set(25 << 20);
        let error = refusal(&llama, &["--context", "32768", "--parallel", "4"]).unwrap();
        assert!(
            ["48.00 MiB", "25.00 MiB", "--context", "--parallel"].iter().all(|part| error.contains(part)),
            "{error}"
        );
        let one_stream = ["--context", "32768", "--parallel", "1"];
        assert_eq!(refusal(&llama, &one_stream), None);
        assert_eq!(refusal(&llama, &["--context", "32768", "--parallel", "4", "--gpu-layers", "0"]), None);
        let error = refusal(&llama, &[&one_stream[..], &["--draft", &sibling]].concat()).unwrap();
        assert!(error.contains("drafter"), "{error}");

        stand_in::set_working_set(100_000);
        assert!(refusal(&llama, &[]).unwrap().contains("--gpu-layers"));

        // A hybrid keeps a state for each token that it may take back, and MTP drafts only three.
        let cache = |flags: &[&str]| {
            let error = refusal(&hybrid, flags).unwrap();
            error.split(", ").find(|part| part.starts_with("cache")).unwrap().to_owned()
        };
        assert_eq!(cache(&["--draft", "mtp", "--no-lookup"]), cache(&["--draft", "lookup", "--draft-max", "3"]));
        assert_eq!(cache(&["--draft", "lookup"]), cache(&["--draft", "lookup", "--draft-max", "15"]));
        assert_ne!(cache(&["--draft", "mtp", "--no-lookup"]), cache(&["--draft", "lookup"]));
    });
}

#[test]
fn a_failed_pass_fails_its_requests_and_stops_the_engine() {
    stand_in::alone(|| {
        let draft = Tiny::Draft.path();
        for (fault, draft) in [(Fault::AtOnce, "none"), (Fault::WhenAwaited, "none"), (Fault::WhenAwaited, &draft)] {
            let server = Served::start(Tiny::Llama, &["--context", "65536", "--draft", draft, "--draft-fixed"]);
            let stream = server.occupy();
            stand_in::fail_next_pass(fault);
            let last = stream.take(5000).last().unwrap();
            assert!(last["error"]["message"].to_string().contains("the stand-in failed"), "{last}");
            assert!(server.try_stop().unwrap_err().is::<bench_engine::Crashed>());
        }
        // The pass that gives the first token is the one whose stale logits a short request would get.
        let server = Served::start(Tiny::Llama, &[]);
        stand_in::fail_next_pass(Fault::WhenAwaited);
        assert_eq!(server.refusal(&json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})).0, 500);
    });
}

#[test]
fn streams_share_a_pass_whichever_slots_they_hold() {
    stand_in::alone(|| {
        for model in [Tiny::Llama, Tiny::Hybrid] {
            let server = Served::start(model, &[&ROOMY[..], &["--parallel", "3"]].concat());
            let [_first, second, _third] = [(); 3].map(|()| server.occupy());
            drop(second);
            server.wait_for("requests_running", 2);
            stand_in::take_passes();
            let steps = server.metric("decode_steps_total");
            while server.metric("decode_steps_total") < steps + 20 {}
            let passes = stand_in::take_passes();
            assert!(!passes.is_empty() && passes.iter().all(|&rows| rows == 2), "{model:?}: {passes:?}");
        }
    });
}

#[test]
fn a_draft_model_keeps_nothing_of_a_request_that_is_off_the_cache() {
    stand_in::alone(|| {
        let flags = ["--draft-fixed", "--draft-max", "2", "--no-lookup", "--parallel", "1", "--cache-memory", "0"];
        let draft = ["--draft", &Tiny::Draft.path(), "--batch", "32"];
        let server = Served::start(Tiny::Llama, &[&draft[..], &flags[..]].concat());
        let case = Oracle::new(Tiny::Llama).case(&"cold ".repeat(40), 4);
        let passes = |cache: bool| {
            stand_in::take_passes();
            events(server.ask(&case.with(json!({"cache_prompt": cache, "stream": true})))).for_each(drop);
            stand_in::take_passes().len()
        };
        // Each model reads the prompt in passes of 32 tokens. Only the last request finds both of them ready.
        let [cold @ .., warm] = [false, false, true, false, true, true].map(passes);
        assert_eq!(cold, [cold[0]; 5]);
        assert!(cold[0] - warm > case.prompt_tokens.div_ceil(32), "{cold:?}, {warm}");
    });
}
