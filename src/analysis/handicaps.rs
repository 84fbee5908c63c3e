//! What makes a race unfair, from what each engine says of how it runs.

use std::collections::BTreeMap;

use crate::model::{ArmSummary, Setup, Summary, Warning, WarningKind};
use crate::text::shorten;

/// These words come from a server or a preset.
const MOST_CHARS: usize = 300;

impl Setup {
    pub(crate) fn may_run_on_the_cpu(&self) -> bool {
        self.backend.as_deref().is_none_or(|backend| backend.to_uppercase().starts_with("CPU"))
    }
}

/// `setups` has one for each arm, by its name.
pub(super) fn warnings(summary: &Summary, setups: &BTreeMap<String, Setup>) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if summary.run.host.is_virtual_mac() {
        let message = "This Mac is a virtual machine with a paravirtual GPU, so Metal's kernels were not measured, \
            and its figures are not those of a real one.";
        warnings.push(Warning::of_run(WarningKind::DifferentSetup, message));
    }
    for arm in &summary.arms {
        for predicate in of_arm(summary, arm, setups) {
            let predicate = shorten(predicate.trim_end_matches('.'), MOST_CHARS) + ".";
            warnings.push(Warning::of_arm(WarningKind::DifferentSetup, &arm.name, predicate));
        }
    }
    warnings
}

fn of_arm(summary: &Summary, arm: &ArmSummary, setups: &BTreeMap<String, Setup>) -> Vec<String> {
    let setup = &setups[&arm.name];
    let mut predicates = Vec::new();

    let pairs = summary.comparisons.iter().map(|comparison| [&comparison.baseline, &comparison.candidate]);
    let mut rivals = pairs.filter(|pair| pair.contains(&&arm.name)).flatten().filter_map(|name| summary.arm(name));
    let serving = &arm.identity.serving;
    let is_on_the_cpu = serving.gpu_share == Some(0.0) || setup.backend.is_some() && setup.may_run_on_the_cpu();
    let gpu_of = |rival: &ArmSummary| match &setups[&rival.name] {
        setup if !setup.may_run_on_the_cpu() => setup.backend.clone(),
        _ => (rival.identity.serving.gpu_share > Some(0.0)).then(|| "a GPU".to_owned()),
    };
    if is_on_the_cpu && let Some((rival, gpu)) = rivals.find_map(|rival| Some((&rival.name, gpu_of(rival)?))) {
        predicates.push(format!("ran on the CPU, and `{rival}` on {gpu}, so the ratio also compares their hardware"));
    }
    if let Some(share) = serving.share_off_the_gpu() {
        let percent = 100.0 * share;
        predicates.push(format!("had {percent:.0}% of its model on the CPU and the rest on a GPU, which slows it"));
    }
    if serving.unloads {
        predicates
            .push("does not list its model as loaded after a request, so its times may include loading".to_owned());
    }
    if !setup.unused_vector_instructions.is_empty() && setup.may_run_on_the_cpu() {
        predicates.push(format!(
            "has no kernels for this machine's {}, so it is slower than a build for this processor would be",
            setup.unused_vector_instructions.join(", ")
        ));
    }
    predicates.extend(setup.config_file.iter().map(|file| format!("took settings from {file}, which the run lacks")));
    predicates.extend(setup.caveats.iter().cloned());
    predicates
}
