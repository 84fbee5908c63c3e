//! Warnings about a whole run.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::fixture::*;
use crate::model::{Batch, HostSample, Metric, Summary, WarningKind};

fn kinds(summary: &Summary) -> Vec<WarningKind> {
    summary.warnings.iter().map(|warning| warning.kind).collect()
}

/// Two equal engines in the order AB, BA, ... on a machine whose speed is a function of the share of the run done.
fn equal_engines(rounds: u32, mut speed: impl FnMut(f64) -> f64) -> Summary {
    let records = (0..2 * rounds).map(|slot| {
        let speed = speed(f64::from(slot) / f64::from(2 * rounds - 1));
        paced(0.1 / speed, 100.0 * speed).at(["a", "b", "b", "a"][slot as usize % 4], "x", slot / 2 + 1)
    });
    summarize(&manifest(&["a", "b"], &["x"], rounds), records)
}

#[test]
fn a_machine_that_slows_by_a_tenth_gives_a_warning_and_no_winner() {
    let gradual = |done: f64| 1.0 - 0.1 * done;
    let sudden = |done: f64| if done < 0.5 { 1.0 } else { 0.9 };
    for rounds in [3, 4, 6, 24] {
        let summaries = [Some(equal_engines(rounds, gradual)), (rounds > 3).then(|| equal_engines(rounds, sudden))];
        for summary in summaries.into_iter().flatten() {
            assert_eq!(kinds(&summary), [WarningKind::Drift], "{rounds} rounds");
            let decode = summary.comparisons[0].ratios[Metric::Decode];
            assert!(decode.low <= Some(1.0) && Some(1.0) <= decode.high, "{decode:?}");
        }
    }
}

#[test]
fn noise_is_seldom_taken_for_drift() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let warned = |_: &u32| !equal_engines(4, |_| random.random_range(0.95..1.05)).warnings.is_empty();
    let alarms = (0..300).filter(warned).count();
    assert!(alarms <= 12, "{alarms} of 300");
}

#[test]
fn the_state_of_the_machine_becomes_warnings() {
    let warned = |host, client_lag_ns| {
        let record = plain().with(|it| it.batch = Some(Batch { host, client_lag_ns, ..Default::default() }));
        kinds(&summarize(&manifest(&["a"], &["x"], 1), [record]))
    };
    let calm =
        HostSample { other_cores: Some(0.1), swapped_mib: Some(1.0), on_battery: Some(false), ..Default::default() };
    assert_eq!(warned(calm, 2 * MS), []);
    let (on_battery, low_power, throttled) = (Some(true), Some(true), Some(true));
    let (other_cores, swapped_mib) = (Some(1.5), Some(500.0));
    let troubled = HostSample { on_battery, low_power, throttled, other_cores, swapped_mib, ..Default::default() };
    use WarningKind::*;
    assert_eq!(warned(troubled, 80 * MS), [ClientBehind, Battery, LowPower, Throttled, Swapping, Busy]);
}

#[test]
fn a_dead_arm_and_its_missing_rounds_are_named() {
    let mut manifest = manifest(&["a", "b"], &["x"], 2);
    manifest.arms[1].errors = vec!["exited with status 1\n  its log ends: ...".into()];
    let summary = summarize(&manifest, [plain(), plain().at("a", "x", 2), plain().at("b", "x", 1)]);
    assert_eq!(kinds(&summary), [WarningKind::Failures, WarningKind::Incomplete]);
    assert_eq!(summary.warnings[0].with_quote(), "Arm `b` failed during the run. The error: exited with status 1.");
    assert!(summary.warnings[1].with_quote().starts_with("Arm `b` lacks 1 of its 2"));
}

#[test]
fn a_shard_answers_for_its_own_cases_alone() {
    let mut manifest = manifest(&["a"], &["x", "y", "z"], 1);
    manifest.shard = Some("1/2".parse().unwrap());
    let summary = summarize(&manifest, [plain()]);
    assert_eq!(summary.cells.iter().map(|cell| &*cell.case).collect::<Vec<_>>(), ["x", "z"]);
    assert!(summary.warnings[0].with_quote().starts_with("Arm `a` lacks 1 of its 2"));
}

#[test]
fn another_template_explains_other_text() {
    let mut manifest = manifest(&["a", "b"], &["x"], 1);
    let explained = |manifest: &_, record: crate::model::Record| {
        summarize(manifest, [plain().prompt(37), record.at("b", "x", 1)]).warnings.pop().map(|it| it.with_quote())
    };
    assert!(explained(&manifest, plain().prompt(16).ending("other")).unwrap().contains("as 16 tokens and not 37"));
    assert_eq!(explained(&manifest, plain().prompt(16)), None);
    assert_eq!(explained(&manifest, plain().prompt(37).ending("other")), None);
    manifest.arms[1].server.preset = "ollama".into();
    assert!(explained(&manifest, plain().prompt(37).ending("other")).unwrap().contains("repeat penalty"));
}

#[test]
fn a_virtual_mac_is_warned_of_but_not_in_a_summary_of_the_first_release() {
    use crate::analysis::Definitions;
    let warns = |chip: &str, definitions| {
        let mut manifest = manifest(&["a"], &["x"], 1);
        manifest.host.chip = Some(chip.into());
        derive(&manifest, definitions, [plain()]).warnings.iter().any(|it| it.with_quote().contains("paravirtual"))
    };
    assert!(warns("Apple M1 (Virtual)", Definitions::TODAY));
    assert!(!warns("Apple M1", Definitions::TODAY) && !warns("Apple M1 (Virtual)", Definitions::First));
}
