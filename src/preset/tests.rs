use super::*;

fn load(plan: &str) -> anyhow::Result<Presets> {
    Presets::load_from(None, &plan.parse().unwrap())
}

fn values(model: &str, draft: Option<&str>, args: &str) -> LaunchValues {
    LaunchValues {
        model: Some(model.into()),
        draft: draft.map(Into::into),
        port: 8123,
        context: 1000,
        parallel: 2,
        cache_dir: "/cache".into(),
        args: args.split_whitespace().map(Into::into).collect(),
        ..LaunchValues::default()
    }
}

fn line(preset: &str, values: &LaunchValues) -> String {
    let launch = load("").unwrap().get(preset).unwrap().launch(values);
    launch.map_or_else(|error| format!("{error:#}"), |launch| launch.argv.join(" "))
}

#[test]
fn every_engine_starts_on_the_given_port_with_every_kind_of_drafting() {
    let presets = load("").unwrap();
    let startable: Vec<_> = presets.iter().filter(|preset| preset.can_start()).collect();
    assert_eq!(startable.len(), 17);
    for preset in startable {
        for draft in preset.draft_kinds().map(|kind| Some(kind.replace("FILE", "d.gguf"))).chain([None]) {
            let given = LaunchValues { bin: Some("engine".into()), ..values("m.gguf", draft.as_deref(), "") };
            let launch = format!("{:?}", preset.launch(&given).unwrap());
            assert!(launch.contains("8123") && launch.contains("m.gguf"), "{launch}");
            assert_eq!(launch.contains("d.gguf"), draft.is_some_and(|draft| draft.ends_with("d.gguf")), "{launch}");
        }
    }
}

#[test]
fn context_and_slots_give_way_to_the_users_own() {
    let start = "llama-server --host 127.0.0.1 --port 8123 --metrics";
    assert_eq!(line("LLAMA.CPP", &values("m", None, "")), format!("{start} -c 2000 -m m -np 2"));
    assert_eq!(line("llama-server", &values("m", None, "--ctx_size=64")), format!("{start} -m m -np 2 --ctx_size=64"));
    // Each of the user's eight slots still holds a whole request.
    assert_eq!(line("llamacpp", &values("m", None, "-np 8")), format!("{start} -c 8000 -m m -np 8"));
    let by_variable =
        LaunchValues { env: [("LLAMA_ARG_CTX_SIZE".into(), "64".into())].into(), ..values("m", None, "") };
    assert_eq!(line("llama.cpp", &by_variable), format!("{start} -m m -np 2"));
}

#[test]
fn what_cannot_be_started_says_why() {
    assert!(line("mlx-lm", &values("m", Some("lookup"), "")).contains("no draft=lookup\n  help: it offers none, FILE"));
    assert!(line("vllm", &values("m", None, "--host 0.0.0.0")).contains("`--host` cannot be set"));
    assert!(line("mlx-lm", &LaunchValues::default()).contains("add model=..."));
    assert!(line("openai", &values("m", None, "")).contains("running server's URL"));
    assert!(load("").unwrap().get("olama").unwrap_err().to_string().ends_with("did you mean `ollama`?"));
}

#[test]
fn ollama_imports_a_file_into_its_own_store_and_leaves_a_name_alone() {
    let presets = load("").unwrap();
    let launch = |model| presets.get("ollama").unwrap().launch(&values(model, None, "")).unwrap();
    let file = launch("/models/My Model.GGUF");
    assert_eq!(file.setup, [["ollama", "create", "My_Model", "-f", "/cache/Modelfile"]]);
    assert_eq!((&*file.env["OLLAMA_MODELS"], file.model.as_deref()), ("/cache/models", Some("My_Model")));
    let name = launch("qwen3:8b");
    assert!(name.setup.is_empty() && !name.env.contains_key("OLLAMA_MODELS"));
    assert_eq!(name.model.as_deref(), Some("qwen3:8b"));
}

#[test]
fn a_projector_is_passed_unless_the_arm_has_its_own() {
    let occasion = Occasion { needs: [Need::Projector].into(), projector: Some("p.gguf".into()) };
    for name in ["llama.cpp", "builtin"] {
        let preset = load("").unwrap().get(name).unwrap().clone();
        let given = |args| LaunchValues { bin: Some("engine".into()), ..values("m", None, args) };
        let line = |args| preset.procedure(&given(args), &occasion).unwrap().launch.argv.join(" ");
        assert!(preset.takes_projector(&given("")) && line("").ends_with("--mmproj p.gguf"));
        assert!(!preset.takes_projector(&given("--mmproj own")) && !line("--mmproj own").contains("p.gguf"));
    }
}

#[test]
fn every_engine_is_bound_to_loopback_and_can_be_told_not_to_think() {
    for preset in load("").unwrap().iter().filter(|preset| preset.default_bin().is_some()) {
        let launch = format!("{:?}", preset.launch(&values("m", None, "")).unwrap());
        assert!(launch.contains("127.0.0.1") && !preset.request.no_thinking.is_empty(), "{}", preset.name);
    }
}

#[test]
fn values_stay_text() {
    let template = ["{model}", r#"{"port":{port}}"#, "{other}", "{"].map(String::from);
    let filled = expand(&template, &values("a {port}; b", None, "")).unwrap();
    assert_eq!(filled, ["a {port}; b", r#"{"port":8123}"#, "{other}", "{"]);
    assert!(line("vllm", &values("m", Some("a/\"b"), "")).contains(r#""model":"a/\"b""#));
    assert!(expand(&["{prot}".into()], &values("m", None, "")).unwrap_err().to_string().contains("`{port}`"));
}

#[test]
fn files_then_the_plan_are_merged_key_by_key() {
    let folder = tempfile::tempdir().unwrap();
    let file = "\u{feff}bin = 'from-file'\r\nrequest.always.top_k = 1\r\n";
    std::fs::write(folder.path().join("Llama.cpp.TOML"), file).unwrap();
    let plan = "fork = { extends = 'llama.cpp', request.always.top_k = 2 }\nnew.bin = 'new'".parse().unwrap();
    let presets = Presets::load_from(Some(folder.path()), &plan).unwrap();

    let (llama, fork) = (presets.get("llama.cpp").unwrap(), presets.get("fork").unwrap());
    assert!(llama.request.always["top_k"] == 1 && fork.request.always["top_k"] == 2);
    assert!(fork.default_bin() == Some("from-file") && fork.request.always["repeat_penalty"] == 1.0);
    assert!(fork.tried.is_none() && fork.detect.is_empty());
    assert_eq!(presets.get("new").unwrap().engine, "new");
}

#[test]
fn a_mistake_in_a_preset_is_placed() {
    let error = |plan| load(plan).unwrap_err().to_string();
    assert_eq!(error("a.launch.arg = []"), "preset `a`, in `launch`: unknown field `arg`; did you mean `args`?");
    assert!(error("a.extends = 'b'\nb.extends = 'a'").contains("extends itself"));
    assert!(error("a.extends = 'vlm'").contains("extends unknown `vlm`"));
    assert!(error("a.startup.failure = ['(']").contains("`(` is not a regular expression"));
    assert!(error("a.setup.backend = [{ from = 'logs' }]").contains("`logs` must be log, command"));
    assert!(error("a.option.x.when = 'tool'").contains("did you mean `tools`?"));
    assert!(error("a.gauges.running = 'metrics'").contains("must start with a route"));

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("mine.toml"), "bin = 'x'\nengin = 'y'").unwrap();
    let error = Presets::load_from(Some(folder.path()), &toml::Table::new()).unwrap_err().to_string();
    assert!(error.ends_with("mine.toml, line 2: unknown field `engin`; did you mean `engine`?"), "{error}");
}

#[test]
fn the_rate_is_read_from_the_last_report_line() {
    let stdout = "Generation: 1 tokens, 9 said the model\n====\nPrompt: 37 tokens, 5.1 tokens-per-sec\n\
                  Generation: 64 tokens, 81.250 tokens-per-sec\nPeak memory: 0.5 GB\n";
    assert_eq!(read_generated(stdout), Some((64, 81.25)));
    assert_eq!(read_generated("No text generated for this prompt"), None);
}
