//! The arms of a run: their labels, and which is compared with which.

use std::collections::BTreeMap;

use super::weights::Weights;
use super::{Definitions, stats};
use crate::model::{Arm, ArmIdentity, ArmSummary, Manifest, NO_DRAFTING, Setup};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Drafting {
    /// The plan asked for it.
    pub asked: bool,
    /// It was asked for, or the server is known to do it.
    pub expected: bool,
    /// The server reports every draft, so a reply without counts had none.
    pub reported: bool,
    /// Its counts leave out some kinds of draft, so no number of steps follows from them.
    pub partial: bool,
}

/// A baseline and a candidate, by their place among the arms.
#[derive(Debug, Clone, Copy)]
pub(super) struct Match {
    pub baseline: usize,
    pub candidate: usize,
    pub different_weights: bool,
}

#[derive(Debug)]
pub(super) struct Arms {
    pub summaries: Vec<ArmSummary>,
    pub drafting: Vec<Drafting>,
    pub matches: Vec<Match>,
}

impl Arms {
    pub fn of(manifest: &Manifest) -> Self {
        let unplanned = Arm::default();
        let planned = |name: &str| manifest.plan.arms.iter().find(|arm| arm.name == name).unwrap_or(&unplanned);
        let arms: Vec<(&Arm, &ArmIdentity)> = manifest.arms.iter().map(|it| (planned(&it.name), it)).collect();
        let weights: Vec<Weights> = arms.iter().map(|(arm, identity)| Weights::of(arm, &identity.server)).collect();
        let mut summaries: Vec<ArmSummary> =
            arms.iter().zip(&weights).map(|((arm, identity), weights)| describe(arm, identity, weights)).collect();

        let mut matches = Vec::new();
        for (candidate, (arm, _)) in arms.iter().enumerate() {
            let name = arm.baseline.as_deref().unwrap_or(manifest.plan.baseline());
            let baseline = manifest.arms.iter().position(|arm| arm.name == name || name.is_empty());
            let Some(baseline) = baseline.filter(|&baseline| baseline != candidate) else { continue };
            let (ours, theirs) = (&weights[candidate], &weights[baseline]);
            // Reports group arms by this key, so two spellings of one model must share it.
            if arm.labels.model.is_none() && ours.known_same_model(theirs) {
                summaries[candidate].model = summaries[baseline].model.clone();
            }
            matches.push(Match { baseline, candidate, different_weights: ours.known_to_differ(theirs) });
        }
        let drafting = arms.iter().zip(&summaries).map(|((arm, identity), summary)| Drafting {
            asked: kind_of_drafting([&identity.draft, &arm.draft]).is_some(),
            expected: summary.drafting.is_some(),
            reported: identity.server.reports_drafts,
            partial: identity.serving.partial_draft_counts,
        });
        Self { drafting: drafting.collect(), summaries, matches }
    }

    /// What each engine's log said, and for the rest what its routes and the plan did.
    pub fn setups(&self, definitions: Definitions) -> BTreeMap<String, Setup> {
        let setup = |arm: &ArmSummary| {
            let mut logged = arm.identity.serving.setup.clone();
            if arm.identity.serving.partial_draft_counts && arm.drafting.is_some() {
                logged
                    .caveats
                    .push("counts only some kinds of draft, so its acceptance rate leaves the others out".to_owned());
            }
            let server = &arm.identity.server;
            let is_off = arm.identity.draft.as_deref().is_some_and(|kind| kind.eq_ignore_ascii_case(NO_DRAFTING));
            let is_plain = server.reports_drafts || is_off && definitions.pairs_rounds();
            // Counts of drafts outweigh a log that mentions none.
            let drafting = match (&arm.drafting, logged.drafting.as_deref()) {
                (Some(kind), None | Some(NO_DRAFTING)) => Some(kind.as_str()),
                (Some(kind), Some(_)) if kind != "on" => Some(kind.as_str()),
                (_, logged) => logged.or(is_plain.then_some(NO_DRAFTING)),
            };
            let (drafting, backend) = (drafting.map(str::to_owned), logged.backend.clone().or(server.backend.clone()));
            (arm.name.clone(), Setup { drafting, backend, ..logged })
        };
        self.summaries.iter().map(setup).collect()
    }

    /// The matches that an arm takes part in, with their places.
    pub fn matches_of(&self, arm: usize) -> impl Iterator<Item = (usize, Match)> {
        self.matches.iter().copied().enumerate().filter(move |(_, it)| it.baseline == arm || it.candidate == arm)
    }
}

fn describe(arm: &Arm, identity: &ArmIdentity, weights: &Weights) -> ArmSummary {
    let (labels, server) = (&arm.labels, &identity.server);
    let label = |given: &Option<String>, defaults: &[&String]| {
        given.iter().chain(defaults.iter().copied()).find(|it| !it.is_empty()).unwrap_or(&identity.name).clone()
    };
    let load_s: Vec<f64> = identity.starts.iter().map(|start| start.load_s).collect();
    let memory_mib: Vec<f64> = identity.starts.iter().filter_map(|start| start.memory_mib).collect();
    ArmSummary {
        name: identity.name.clone(),
        key: label(&labels.key, &[]),
        engine: label(&labels.engine, &[&server.engine, &server.preset]),
        model: label(&labels.model, &[&weights.name]),
        label: label(&labels.label, &[&weights.name]),
        weights: labels.weights.clone().or(server.quantization.clone()),
        drafting: kind_of_drafting([&labels.drafting, &server.drafting, &identity.draft, &arm.draft]),
        set: labels.set.clone(),
        featured: labels.featured,
        load_s: stats::median(&load_s),
        memory_after_load_mib: stats::median(&memory_mib),
        loss: None,
        identity: identity.clone(),
    }
}

/// The first statement that names a kind.
fn kind_of_drafting<const N: usize>(statements: [&Option<String>; N]) -> Option<String> {
    statements.into_iter().flatten().find(|kind| !["", "none", "off"].contains(&&*kind.to_lowercase())).cloned()
}
