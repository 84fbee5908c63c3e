//! A claim names what decides it, and an unfair race is never clean.

use serde_json::{Value, json};

use crate::given::*;
use crate::support::*;

const CLEAN_BADGE: &str = "#0968b8";

/// A run in which `ours` decodes 2.34 times as fast as `base`.
fn race(drafts: bool, [base, ours]: [Value; 2]) -> Sandbox {
    let draft = drafts.then(|| "lookup".to_owned());
    let dir = Fixture { draft, rounds: vec![1.0; 6], ..Fixture::of([case("a", 2.3401), case("b", 2.3401)]) }.saved();
    edit_manifest(&dir, |manifest| {
        manifest["annex"]["servers"] = json!({"base": {"setup": base}, "ours": {"setup": ours}})
    });
    dir
}

#[test]
fn a_rival_without_vector_kernels_or_on_the_cpu_beside_a_gpu_gets_a_warning_everywhere() {
    let (cpu, metal) = (json!({"backend": "CPU"}), json!({"backend": "Metal"}));
    holds(&report(&race(false, [cpu.clone(), cpu.clone()]), "badge"), &[CLEAN_BADGE]);
    let unused = |backend: &str| json!({"backend": backend, "unused_vector_instructions": ["AVX2", "FMA"]});
    holds(&report(&race(false, [unused("Metal"), metal.clone()]), "badge"), &[CLEAN_BADGE]);

    for (setups, warning, brief) in [
        ([unused("CPU"), cpu.clone()], "has no kernels for this machine", "base was built without AVX2"),
        ([cpu, metal], "ran on the CPU, and", "Metal against CPU"),
    ] {
        let dir = race(false, setups);
        for format in ["markdown", "html", "svg", "sentences", "badge", "json", "tasks"] {
            holds(&report(&dir, format), &[warning]);
        }
        holds(&dir.bench("gate run --format markdown").stdout, &[warning]);
        holds(&report(&dir, "headline"), &[brief]);
        assert!(!report(&dir, "badge").contains(CLEAN_BADGE));
    }
}

#[test]
fn a_back_end_that_only_the_log_names_is_shown() {
    let dir = race(false, [json!({"backend": "ROCm"}), json!({"backend": "ROCm"})]);
    for format in ["table", "markdown", "html"] {
        holds(&report(&dir, format), &["ROCm"]);
    }
}

#[test]
fn a_claim_names_the_differences_and_the_share_of_the_workload() {
    let base = json!({"drafting": "none", "threads": 1, "kv_type": "f16"});
    let dir = race(true, [base, json!({"threads": 8, "kv_type": "F16"})]);
    edit_manifest(&dir, |manifest| {
        (manifest["annex"]["unselected"]["tasks"], manifest["plan"]["max_tokens"]) = (18.into(), 64.into());
    });
    let claim = claim(&dir, "decode");
    assert_eq!(claim["differences"], json!(["ours drafts (lookup) and base does not", "8 threads against 1 thread"]));
    assert_eq!(claim["share_of_workload"], "2 of the workload's 20 cases, replies capped at 64 tokens");
    for format in ["sentences", "markdown", "html", "headline"] {
        holds(&report(&dir, format), &["ours drafts (lookup) and base does not", "2 of the workload"]);
    }
}

#[test]
fn a_decode_ratio_is_split_only_where_both_arms_steps_are_known() {
    // 39 tokens after the first, of which 20 were accepted drafts, took 19 steps.
    let dir = race(true, [json!({"drafting": "none"}), json!({})]);
    assert_eq!(claim(&dir, "decode")["causes"], json!({"tokens_a_step_x": 2.05, "step_time_x": 1.14}));
    holds(&report(&dir, "markdown"), &["2.05× from tokens a step, and 1.14× from step time"]);

    let claim = claim(&race(true, [json!({}), json!({})]), "decode");
    assert_eq!(claim["causes"], Value::Null);
    assert_eq!(claim["differences"], json!(["ours drafts (lookup) and base is not known to"]));
}
