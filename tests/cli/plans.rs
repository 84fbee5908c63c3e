//! Plans and flags: a mistake is named before anything starts.

use crate::run::with_prompts;
use crate::support::{Sandbox, Script};

#[test]
fn a_wrong_flag_names_the_nearest_right_one() {
    let (sandbox, server) = (with_prompts(), Script::default().start());
    for (flags, words) in [
        ("--arm b=lama.cpp", "did you mean `llama.cpp`?"),
        ("--workload taks", "did you mean `tasks`?"),
        ("--only code_renam", "did you mean `code_rename`?"),
        ("--baseline bas", "did you mean `base`?"),
        ("--arm b=builtin,modle=x", "did you mean `model`?"),
        ("--arm Base=builtin", "two arms are named"),
        ("--arm b=command,command=server", "{port}"),
        ("--arm b=llama.cpp,bin=old/llama-server,model=m", "check that this path leads to an executable"),
        ("--arm 'b=command,command=no-such-program {port}'", "cannot find the program"),
        ("--arm b=builtin,header.X=1", "did you mean `headers`?"),
        ("--arm b=builtin,route=completion", "did you mean `completions`?"),
        ("--rate 0", "`rate` must be from 0.001 to 10000"),
        ("--rate 1,15000", "`rate` must be from 0.001 to 10000"),
        ("--sample 0", "`sample` must be"),
        ("two.jsonl", "give it as --workload two.jsonl"),
        ("--rounds 0", "`rounds` must be from 1"),
        ("--timeout NaN", "`timeout` must be"),
        ("--concurrency 1,0", "`concurrency` must be"),
        ("--shard 3/2", "I/N"),
        ("--gate", "a gate needs a baseline and a candidate"),
    ] {
        sandbox.bench(&format!("run --arm {} {flags} --out run", server.arm("base"))).exits(2).says(words);
    }
    assert!(server.completions().is_empty() && !sandbox.path("run").exists());
}

#[test]
fn a_wrong_plan_names_its_line() {
    let sandbox = Sandbox::new();
    let arm = "[[arm]]\nname = \"a\"\ntarget = \"builtin\"\nmodel = \"m.gguf\"\n";
    for (plan, words) in [
        (format!("# Mine\nround = 2\n{arm}"), "p.toml, line 2: unknown field `round`; did you mean `rounds`?"),
        (format!("\nrounds = 0\n{arm}"), "p.toml, line 2: `rounds` must be"),
        (format!("workloads = [\n\"tasks\",\n\"matirx\"]\n{arm}"), "p.toml, line 3: unknown workload"),
        (arm.replace("builtin", "olama"), "p.toml, line 3: arm `a`"),
        (format!("{arm}rout = \"chat\"\n"), "p.toml, line 5: unknown field `rout`; did you mean `route`?"),
        (format!("sampel = 3\n{arm}"), "p.toml, line 1: unknown field `sampel`; did you mean `sample`?"),
        (format!("rate = [\n1,\n0.0]\n{arm}"), "p.toml, line 3: `rate` must be"),
        (format!("name = \"olama\" # \"olama\"\n{}", arm.replace("builtin", "olama")), "p.toml, line 4: arm `a`"),
        (format!("context = [\"8Q\"]\n{arm}"), "p.toml, line 1:"),
    ] {
        sandbox.write("p.toml", plan);
        sandbox.bench("run p.toml --dry-run").exits(2).says(words);
    }
}

#[test]
fn a_plan_saved_on_windows_finds_files_beside_it_and_yields_to_flags() {
    let (sandbox, server) = (Sandbox::new(), Script::default().start());
    sandbox.write("plans/mine.csv", "id,prompt\nq,Why?\n");
    let plan = format!(
        "\u{feff}workload = \"mine.csv\"\r\nrounds = 9\r\n[[arm]]\r\nname = \"a\"\r\ntarget = \"{}\"\r\n",
        server.url()
    );
    sandbox.write("plans/p.toml", plan);
    sandbox.bench("run plans/p.toml --rounds 2 --out run").exits(0);
    assert_eq!(sandbox.json_lines("run/records.jsonl").len(), 2);
}

#[test]
fn a_dry_run_counts_the_requests_and_contacts_nothing() {
    let (sandbox, server) = (with_prompts(), Script::default().start());
    let line = format!(
        "run --arm {} --arm {} --workload two.jsonl --concurrency 1,8 --dry-run",
        server.arm("a"),
        server.arm("b")
    );
    sandbox.bench(&line).exits(0).prints("192 requests").prints("round 2: b, a");
    assert!(server.requests().is_empty() && !sandbox.path("results").exists());
}

#[test]
fn every_example_plan_is_valid_and_init_replaces_nothing() {
    let sandbox = Sandbox::new();
    for name in ["starter", "tour", "tasks", "matrix", "context", "load", "single"] {
        sandbox.bench(&format!("init {name}.toml --example {name}")).exits(0);
        sandbox.bench(&format!("run {name}.toml --dry-run")).exits(0);
    }
    sandbox.bench("init tour.toml").exits(2).says("exists already");
}

#[test]
fn a_plan_sweeps_a_list_of_rates_and_finds_its_trace_beside_it() {
    let sandbox = with_prompts();
    let arm = "[[arm]]\nname = 'a'\ntarget = '127.0.0.1:1'\n";
    sandbox.write("plans/rates.toml", format!("workload = '../two.jsonl'\nonly = 'one'\nrate = [1, 2.5]\n{arm}"));
    sandbox.bench("run plans/rates.toml --dry-run").exits(0).prints("1/s").prints("2.5/s");
    sandbox.write("plans/t.jsonl", r#"{"timestamp": 0, "input_length": 100, "output_length": 10}"#);
    sandbox.write("plans/trace.toml", format!("trace = 't.jsonl'\n{arm}"));
    sandbox.bench("run plans/trace.toml --dry-run").exits(0);
}
