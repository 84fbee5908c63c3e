//! The conditions under which figures hold.

use super::{View, short};
use crate::lists::{distinct, first_few, join};
use crate::model::ArmSummary;
use crate::report::machine;
use crate::text;

const LISTED: usize = 8;

impl View<'_> {
    /// Model, machine, versions and date, as far as they are known.
    pub fn facts(&self) -> Vec<(String, String)> {
        let arms = &self.summary.arms;
        let models = distinct(arms.iter().map(|arm| self.model(&arm.name)));
        let mut facts = vec![(if models.len() > 1 { "Models" } else { "Model" }.to_owned(), listed(&models))];
        if self.is_imported() {
            facts.extend(self.appendix.facts.iter().map(|(name, fact)| (short(name), text::shorten(fact, 600))));
        } else {
            let details = short(&machine::details(&self.summary.run.host).unwrap_or_default());
            facts.push(("Machine".to_owned(), join([self.machine(arms), details], "; ")));
            let model = |arm: &ArmSummary| if models.len() > 1 { self.model(&arm.name) } else { String::new() };
            let fact =
                |arm: &ArmSummary| (format!("Arm {}", short(&arm.name)), join([configuration(arm), model(arm)], " · "));
            facts.extend(arms.iter().take(LISTED).map(fact));
            let run = &self.summary.run;
            let rounds = text::count(run.rounds as usize, "round");
            facts.push((
                "Measured".to_owned(),
                format!("{}, {rounds}, bench {}", self.date(), short(&run.bench_version)),
            ));
        }
        facts.retain(|(_, fact)| !fact.is_empty());
        facts
    }

    pub fn date(&self) -> String {
        self.summary.run.started.chars().take(10).collect()
    }

    pub fn machine<'a>(&self, arms: impl IntoIterator<Item = &'a ArmSummary>) -> String {
        machine::of_arms(&self.summary.run.host, arms, short).unwrap_or_default()
    }

    /// `llama.cpp b7100`.
    pub fn version(&self, arm: &str) -> String {
        self.arm(arm).map(engine).unwrap_or_default()
    }
}

fn engine(arm: &ArmSummary) -> String {
    short(&arm.engine_and_version())
}

fn configuration(arm: &ArmSummary) -> String {
    let drafting = arm.drafting.as_ref().map(|drafting| format!("drafting: {drafting}"));
    let details = [arm.identity.server.backend.clone(), arm.weights.clone(), drafting];
    join([engine(arm)].into_iter().chain(details.iter().flatten().map(|detail| short(detail))), " · ")
}

/// The first few names, and how many more there are.
pub fn listed(names: &[String]) -> String {
    first_few(names, LISTED)
}
