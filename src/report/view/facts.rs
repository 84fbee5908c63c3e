//! The conditions under which figures hold.

use super::{View, short};
use crate::analysis::ArmSummary;
use crate::lists::{distinct, first_few, join};
use crate::report::number;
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
            facts.push((
                "Machine".to_owned(),
                join([self.machine(&arms.iter().collect::<Vec<_>>()), self.system()], "; "),
            ));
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

    /// The host's facts are the client's, so they say nothing of an arm that was reached over a network.
    pub fn machine(&self, arms: &[&ArmSummary]) -> String {
        let host = &self.summary.run.host;
        let memory = host.memory_mib.map(|mib| format!("{} GB", number::fixed(mib as f64 / 1024.0, 0)));
        let gpus = distinct(host.gpus.iter().filter(|&gpu| Some(gpu) != host.chip.as_ref()).cloned());
        let machine = short(&join(host.chip.iter().chain(&gpus).chain(&memory), ", "));
        let remote: Vec<String> = arms.iter().filter(|arm| is_remote(arm)).map(|arm| short(&arm.name)).collect();
        if remote.is_empty() { machine } else { format!("client on {machine}; unknown for {}", listed(&remote)) }
    }

    fn system(&self) -> String {
        let host = &self.summary.run.host;
        let cores = host.cores.map(|cores| text::count(cores as usize, "core"));
        short(&join([cores, host.model.clone(), host.os.clone()].into_iter().flatten(), ", "))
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

fn is_remote(arm: &ArmSummary) -> bool {
    let url =
        arm.identity.url.as_deref().filter(|_| !arm.identity.started).and_then(|url| reqwest::Url::parse(url).ok());
    url.as_ref().and_then(reqwest::Url::host_str).is_some_and(|host| {
        let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        host != "localhost" && !address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
    })
}

/// The first few names, and how many more there are.
pub fn listed(names: &[String]) -> String {
    first_few(names, LISTED)
}
