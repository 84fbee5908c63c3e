//! The presets against stand-ins, which say and do what each engine's source says that it would.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::run::{cells, with_prompts};
use crate::started::wait_until;
use crate::support::{Finished, Sandbox, Script, Server};

const ONCE: &str = "--rounds 1 --warmup 0 --rest 0 --idle 0 --reference none --out run";

fn program(sandbox: &Sandbox, name: &str, body: &str) {
    let file = sandbox.write(name, format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
}

/// `./engine`, which notes its arguments in `starts`, runs `first`, and then serves the model `m`.
fn stand_in(first: &str) -> Sandbox {
    let (sandbox, server) = (with_prompts(), Sandbox::scripted_server());
    let port = r#"$(echo "$* $OLLAMA_HOST" | sed -E 's/.*(--port |127.0.0.1:)([0-9]+).*/\2/')"#;
    let serve = format!("exec {} --model m --port {port}", server.display());
    program(&sandbox, "engine", &format!("echo \"$*\" >>starts\n{first}\n{serve}"));
    sandbox.write("m.gguf", b"GGUF\x03\0\0\0");
    sandbox
}

fn run(sandbox: &Sandbox, arm: &str, work: &str) -> Finished {
    let _ = std::fs::remove_dir_all(sandbox.path("run"));
    sandbox.bench(&format!("run --arm 'a={arm}' --workload {work} {ONCE}"))
}

fn annex(sandbox: &Sandbox) -> Value {
    sandbox.json("run/manifest.json")["annex"]["servers"]["a"].take()
}

fn setup_after(log: &str, arm: &str) -> Value {
    let sandbox = stand_in(&format!("cat <<'END'\n{log}\nEND"));
    run(&sandbox, &format!("{arm},bin=./engine"), "two.jsonl --only one").exits(0);
    annex(&sandbox)["setup"].take()
}

/// What `--dry-run` prints of one arm.
fn launch(arm: &str, work: &str) -> String {
    let printed = with_prompts().bench(&format!("run --dry-run --arm 'a={arm}' --workload {work}")).exits(0).stdout;
    printed.split("\nCases").next().unwrap().to_owned()
}

#[test]
fn a_llama_server_without_vector_kernels_says_so_in_its_log() {
    let log = "\
I system_info: n_threads = 2 (n_threads_batch = 2) / 2 | CPU : SSE3 = 1 | AVX = 0 | LLAMAFILE = 1 | OPENMP = 1 |
I load_tensors:        CUDA0 model buffer size =     0.00 MiB
I load_tensors:   CPU_Mapped model buffer size =   256.63 MiB
I llama_kv_cache: size =  180.00 MiB (  8192 cells,  30 layers,  1/1 seqs), K (f16):   90.00 MiB, V (f16):   90.00 MiB
W common_speculative_init: no implementations specified for speculative decoding";
    let mut setup = setup_after(log, "llama.cpp,model=m.gguf");
    let unused = setup["unused_vector_instructions"].take();
    let expected = json!({
        "backend": "CPU", "vector_instructions": ["SSE3"], "unused_vector_instructions": null, "threads": 2,
        "kv_type": "f16", "drafting": "none", "config_file": null, "caveats": [],
    });
    assert_eq!(setup, expected);
    #[cfg(target_arch = "x86_64")]
    assert_eq!(unused.as_array().unwrap().contains(&"AVX2".into()), is_x86_feature_detected!("avx2"));
    #[cfg(target_arch = "aarch64")]
    assert_eq!(unused[0], "NEON");
}

#[test]
fn a_llama_server_tells_its_gpu_its_drafters_and_the_file_that_set_them() {
    let log = "\
I using config file: /etc/llama.cpp/config.ini
I load_tensors:   CPU_Mapped model buffer size =    54.00 MiB
I load_tensors:  MTL0_Mapped model buffer size =   256.63 MiB
I spec: adding speculative implementation 'ngram-mod'
I spec: adding speculative implementation 'draft-mtp'";
    let setup = setup_after(log, "llama.cpp,model=m.gguf");
    assert_eq!([&setup["backend"], &setup["drafting"]], ["Metal", "ngram-mod, draft-mtp"]);
    assert_eq!(setup["config_file"], "/etc/llama.cpp/config.ini");

    // What it does not say is not held against it.
    assert_eq!((&setup["vector_instructions"], &setup["unused_vector_instructions"]), (&Value::Null, &json!([])));
}

#[test]
fn defaults_that_differ_are_recorded() {
    for (log, arm, field, words) in [
        ("", "splash,model=m", "kv_type", "int8"),
        ("", "splash,model=m,args=--kv-format bf16", "kv_type", "bf16"),
        ("", "magnitude,model=m.gguf", "kv_type", "k8v4"),
        ("", "omlx,model=m", "caveats", "holds its first token"),
        ("", "ollama,model=m,draft=none", "caveats", "may draft although"),
        ("WARN model architecture does not currently support parallel requests", "ollama,model=m", "caveats", "one"),
        ("engine defaults to --kv-cache-turboquant k8v4.", "rapid-mlx,model=m", "caveats", "(k8v4)"),
        ("Spec-decode: mtp (chain)", "rapid-mlx,model=m", "drafting", "mtp"),
    ] {
        let setup = setup_after(log, arm);
        assert!(setup[field].to_string().contains(words), "{arm}: {setup}");
    }
}

#[test]
fn a_dry_run_prints_each_command_without_its_secrets() {
    let printed = launch("llama.cpp,model=my model.gguf,args=--api-key hunter2hunter2,env=HF_TOKEN=abc", "two.jsonl");
    let command = "$ HF_TOKEN=[secret] LLAMA_ARG_CACHE_RAM=0 LLAMA_ARG_LOG_VERBOSITY=4 LLAMA_LOG_VERBOSITY=4 \
        llama-server --host 127.0.0.1 \
                   --port {port} --metrics -c 4096 -m 'my model.gguf' -np 1 --api-key [secret]\n";
    assert!(printed.contains(command) && !printed.contains("hunter2"), "{printed}");
    let printed = launch("ollama,model=m.gguf,draft=none", "two.jsonl");
    assert!(printed.contains("once it is up: ollama create m -f {cache_dir}/Modelfile\n"), "{printed}");
    assert!(printed.contains("OLLAMA_GO_TEMPLATE=0") && !printed.contains("may draft"), "{printed}");
}

#[test]
fn each_engine_is_started_with_what_the_plan_needs_and_no_more() {
    let (plain, together, warm) = ("two.jsonl", "two.jsonl --concurrency 4", "agent");
    for (preset, words, with, without) in [
        ("llama.cpp", "LLAMA_ARG_CACHE_RAM=0", plain, warm),
        ("mlx-lm", "--prompt-cache-size 0", plain, warm),
        ("mlx-lm", "--prompt-concurrency", together, "two.jsonl --concurrency 16"),
        ("mlx-vlm", "APC_ENABLED=1", warm, plain),
        ("rapid-mlx", "RAPID_MLX_PREFIX_CACHE_AUTOLOAD=1", warm, plain),
        ("rapid-mlx", "adds instructions of its own", "tasks", plain),
        ("basert", "--continuous-batching 4", together, plain),
        ("basert", "--prefix-cache\n", warm, plain),
        ("tensorfold", "--parallel 4", together, plain),
        ("transformers", "--continuous-batching", together, plain),
        ("sglang", "--tool-call-parser auto", "tasks", plain),
    ] {
        let arm = format!("{preset},model=m");
        assert!(launch(&arm, with).contains(words) && !launch(&arm, without).contains(words), "{preset}: {words}");
    }
    assert!(!launch("snowllm,model=m", plain).contains("--stats-exact"));
    assert!(launch("rapid-mlx,model=m,draft=mtp", plain).contains(r#"'{"method":"mtp"}'"#));
    assert!(launch("mlx-vlm,model=m", plain).contains("MLX_VLM_TOKEN_QUEUE_TIMEOUT=0"));
}

#[test]
fn a_model_that_cannot_load_fails_although_the_server_stays_up() {
    for (preset, line) in [
        ("mlx-lm", "ERROR - mlx_lm.server generation thread died: Model type novel not supported."),
        ("mlx-vlm", "ERROR - Failed to pre-load language model 'm': Model type novel not supported."),
    ] {
        let sandbox = stand_in(&format!("echo \"{line}\"; exec sleep 600"));
        run(&sandbox, &format!("{preset},bin=./engine,model=m"), "two.jsonl")
            .exits(3)
            .says("its model did not load: ")
            .says("novel not supported.\n  help: `model` must be a folder or repository");
    }
}

#[test]
fn a_context_above_the_models_window_skips_those_cases_alone() {
    for (arm, said) in [
        (
            "vllm,model=m",
            "User-specified max_model_len (9000) is greater than the derived max_model_len (max_position_embeddings=2048 or",
        ),
        ("sglang,model=m", "User-specified context_length (9000) is greater than the derived context_length (2048)."),
        ("rapid-mlx,model=m", "--context-length 9000 exceeds this model's declared 2048-token context window"),
        ("llama.cpp,model=m.gguf", "print_info: n_ctx_train           = 2048"),
    ] {
        let sandbox = stand_in(&format!("case \"$*\" in *' 2048 '*) ;; *) echo \"{said}\"; exit 1 ;; esac"));
        run(&sandbox, &format!("{arm},bin=./engine"), "context --context 1K,8K").exits(0);
        let skipped = cells(&sandbox, "skipped");
        assert!(
            skipped[0].is_null() && skipped[1].as_str().unwrap().ends_with("a context of 2048"),
            "{arm}: {skipped}"
        );
        assert_eq!(sandbox.read("starts").lines().count(), 2);
    }
}

#[test]
fn neither_a_drafters_window_nor_the_engines_own_flag_lowers_the_context() {
    let sandbox = stand_in("echo 'print_info: n_ctx_train = 8192'; echo 'print_info: n_ctx_train = 512'");
    for keys in ["", ",context=16K,args=-c 16384", ",context=16K,args=--rope-scale 2"] {
        run(&sandbox, &format!("llama.cpp,bin=./engine,model=m.gguf{keys}"), "two.jsonl").exits(0);
    }
    assert_eq!(sandbox.read("starts").lines().count(), 3);
}

#[test]
fn vllm_skips_cases_with_tools_until_it_is_given_a_parser() {
    let sandbox = stand_in("");
    let call = json!({"id": "call", "prompt": "Call f.", "tools": [{"type": "function", "function": {"name": "f"}}]});
    sandbox.write("w.jsonl", format!("{call}\n{}\n", json!({"id": "plain", "prompt": "Hello."})));
    run(&sandbox, "vllm,bin=./engine,model=m", "w.jsonl").exits(0);
    assert_eq!(cells(&sandbox, "requests"), json!([0, 1]));
    assert!(cells(&sandbox, "skipped")[0].as_str().unwrap().contains("--tool-call-parser NAME"));
    run(&sandbox, "vllm,bin=./engine,model=m,args=--tool-call-parser hermes", "w.jsonl").exits(0);
    assert_eq!(cells(&sandbox, "requests"), json!([1, 1]));
}

#[test]
fn rapid_mlx_keeps_its_cache_over_a_restart_and_leaves_the_users_alone() {
    let sandbox = stand_in(
        "echo $(cat ~/.cache/huggingface/m ~/.aliases) [$(ls ~/.cache/rapid-mlx)] >>seen; touch ~/.cache/rapid-mlx/new",
    );
    for (file, text) in [(".cache/huggingface/m", "weights\n"), (".aliases", "aliases\n"), (".cache/rapid-mlx/old", "")]
    {
        sandbox.write(&format!("home/{file}"), text);
    }
    run(&sandbox, "rapid-mlx,bin=./engine,model=m", "agent --context 3K").exits(0);
    assert_eq!(sandbox.read("seen"), "weights aliases []\nweights aliases [new]\n");
    assert_eq!(sandbox.shell("cd home/.cache; ls rapid-mlx; cat huggingface/m").stdout, "old\nweights\n");
    assert_eq!(annex(&sandbox)["variables"]["RAPID_MLX_PREFIX_CACHE_AUTOLOAD"], "1");
}

const LM_STUDIO_SETTINGS: &str = "home/.lmstudio/.internal/http-server-config.json";

/// Runs one arm on an app that loads the model `loads`, whatever it is asked for.
fn on_lm_studio(loads: &'static str) -> (Sandbox, Finished, Server) {
    let sandbox = with_prompts();
    sandbox.write(LM_STUDIO_SETTINGS, "1234");
    program(&sandbox, "lms", &format!("echo \"$*\" >>calls; [ \"$2\" != start ] || echo $4 >{LM_STUDIO_SETTINGS}"));
    let arm = "lm-studio,bin=./lms,model=qwen/small,draft=none,args=--gpu max";
    let (finished, app) = std::thread::scope(|scope| {
        let bench = scope.spawn(|| run(&sandbox, arm, "two.jsonl --only one --concurrency 2"));
        wait_until(|| sandbox.read(LM_STUDIO_SETTINGS).ends_with('\n'));
        let port = sandbox.read(LM_STUDIO_SETTINGS).trim().parse().unwrap();
        let app = Server::start_on(port, move |request, connection| {
            if request.path != "/api/v1/models" {
                return Script { model: "bench-small".into(), ..Script::default() }.answer(request, connection);
            }
            let copy = |id: &str, context: u32| json!({"id": id, "config": {"context_length": context}});
            let model = json!({"key": loads, "loaded_instances": [copy(loads, 512), copy("bench-small", 8192)]});
            connection.respond(200, json!({"models": [{"key": "other", "loaded_instances": []}, model]}))
        });
        (bench.join().unwrap(), app.unwrap())
    });
    (sandbox, finished, app)
}

#[test]
fn lm_studio_is_left_with_no_model_of_benchs_and_its_own_port() {
    let (sandbox, finished, app) = on_lm_studio("qwen/small");
    finished.exits(0);
    let calls = sandbox.read("calls");
    let load = "load qwen/small --identifier bench-small --local --ttl 3600 --yes --context-length 8192 --parallel 2 \
                --no-speculative-draft-mtp --gpu max";
    assert!(calls.ends_with(&format!("--bind 127.0.0.1\n{load}\nunload bench-small\nserver stop\n")), "{calls}");
    assert_eq!(sandbox.read(LM_STUDIO_SETTINGS), "1234");
    assert!(app.completions().iter().all(|body| body["model"] == "bench-small" && body["reasoning_effort"] == "none"));
    assert_eq!(sandbox.json("run/manifest.json")["arms"][0]["server"]["context_tokens"], 8192);
}

#[test]
fn a_similar_model_that_lm_studio_picked_is_unloaded_and_not_measured() {
    let (sandbox, finished, app) = on_lm_studio("qwen/small-coder");
    finished.exits(3).says("it loaded `qwen/small-coder` in place of `qwen/small`");
    assert!(sandbox.read("calls").ends_with("unload bench-small\nserver stop\n") && app.completions().is_empty());
}

#[test]
fn lm_studios_running_server_is_neither_moved_nor_stopped() {
    let sandbox = with_prompts();
    program(&sandbox, "lms", r#"echo "$*" >>calls; echo '{"running":true,"port":1234}'"#);
    run(&sandbox, "lm-studio,bin=./lms,model=m", "two.jsonl").exits(3).says("it is running already");
    assert_eq!(sandbox.read("calls"), "server status --json\n");
}

/// A hosted model that reasons unless told not to, if it can be told.
fn hosted(model: &'static str) -> Server {
    Server::start(move |request, connection| {
        let (body, can_be_told) = (&request.body, model == "gpt-5.1");
        let reasons = model != "gpt-4o" && body["reasoning_effort"] != "none";
        let refusal = match body["max_completion_tokens"].as_u64() {
            Some(..16) => "Invalid 'max_completion_tokens': expected a value of at least 16",
            Some(_) if !can_be_told && !body["reasoning_effort"].is_null() => "Unsupported value: 'reasoning_effort'",
            Some(_) if reasons && body["temperature"] == 0 => "Unsupported value: 'temperature' does not support 0",
            _ => return Script { model: model.into(), ..Script::default() }.answer(request, connection),
        };
        connection.respond(400, json!({"error": {"message": refusal}}))
    })
}

#[test]
fn hosted_models_get_requests_that_they_accept_or_the_user_gets_the_fix() {
    let sandbox = with_prompts();
    let on = |model, keys: &str| {
        let server = hosted(model);
        run(&sandbox, &format!("{},dialect=openai{keys}", server.url()), "context --context 1K")
    };
    on("gpt-5.1", "").exits(0);
    on("gpt-4o", "").exits(0);
    on("o3", "").exits(3).says("in the arm: request.temperature=null");
    on("o3", ",request.temperature=null").exits(0);
}

/// A server whose replies are one event with these fields.
fn replying(fields: impl Fn() -> Value + Send + Sync + 'static) -> Server {
    Server::start(move |request, connection| {
        if !request.path.ends_with("completions") {
            return connection.respond(200, json!({"data": [{"id": "m", "context_length": 9000}]}));
        }
        let mut event = fields();
        event["choices"] = json!([{"delta": {"content": "Hi"}, "finish_reason": "stop"}]);
        event["usage"] = json!({"prompt_tokens": 9, "completion_tokens": 64});
        connection.begin_stream()?;
        connection.event(event)?;
        connection.end_stream()
    })
}

#[test]
fn openrouter_is_held_to_one_provider() {
    let (sandbox, seen) = (with_prompts(), AtomicUsize::new(0));
    let server = replying(move || json!({"provider": format!("P{}", seen.fetch_add(1, Ordering::SeqCst))}));
    run(&sandbox, &format!("{},dialect=openrouter", server.url()), "two.jsonl").exits(3).says("from P0 to P1");
    assert_eq!(server.completions()[0]["provider"], json!({"allow_fallbacks": false}));
    assert_eq!(sandbox.json("run/manifest.json")["arms"][0]["server"]["context_tokens"], 9000);
}

#[test]
fn mlx_vlms_decode_time_is_stored_without_the_first_token() {
    let (sandbox, server) = (with_prompts(), replying(|| json!({"timings": {"predicted_ms": 4000}})));
    run(&sandbox, &format!("{},dialect=mlx-vlm", server.url()), "two.jsonl").exits(0);
    assert_eq!(sandbox.json_lines("run/records.jsonl")[0]["reply"]["server"]["decode_s"], 4.0 * 63.0 / 64.0);
}

#[test]
fn rapid_mlx_gets_no_acceptance_length() {
    let counts = json!({"speculative_decoding": {"drafted_by_depth": [2, 2], "accepted_by_depth": [2, 1]}});
    let (sandbox, server) = (with_prompts(), replying(move || json!({"metrics": counts})));
    run(&sandbox, &format!("{},dialect=rapid-mlx", server.url()), "two.jsonl --only one").exits(0);
    assert_eq!(annex(&sandbox)["partial_draft_counts"], true);
    assert_eq!(cells(&sandbox, "acceptance_rate"), json!([0.75]));
    assert_eq!(cells(&sandbox, "acceptance_length"), json!([null]));
}

#[test]
fn attaching_to_mlx_lm_loads_nothing_and_still_names_the_weights() {
    let (sandbox, server) = (with_prompts(), Script { model: "/models/small".into(), ..Script::default() }.start());
    run(&sandbox, &format!("{},dialect=mlx-lm", server.url()), "two.jsonl").exits(0);
    assert!(server.completions().iter().all(|body| body["model"] == "default_model"));
    assert_eq!(sandbox.json("run/manifest.json")["arms"][0]["server"]["weights"], "small");
}
