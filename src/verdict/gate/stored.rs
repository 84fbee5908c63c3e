//! A run against a stored one: the two are summarised as one run, whose baselines are the stored arms.

use anyhow::Result;

use super::{Design, Finding, FindingKind, Judgement, judge};
use crate::analysis::weights::Weights;
use crate::analysis::{Definitions, Summarizer};
use crate::model::{Arm, ArmIdentity, HostFacts, Manifest, Policy, Record};
use crate::store::Run;

/// The weaker test: the two runs' arms did not alternate. With `any_host`, the stored run may be of other hardware.
pub fn judge_against(run: &Run, stored: &Run, policy: &Policy, any_host: bool) -> Result<Judgement> {
    let against = Against::new(&run.manifest, &stored.manifest, any_host);
    if !against.mismatches.is_empty() {
        let findings = against.mismatches.iter().map(|message| Finding::new(FindingKind::Mismatch, message));
        return Ok(Judgement::new(against.design, Vec::new(), findings.collect()));
    }
    let mut summarizer = Summarizer::new(&against.manifest, Definitions::TODAY);
    stored.each_record(|record| against.adopt(record).into_iter().for_each(|record| summarizer.add(record)))?;
    run.each_record(|record| summarizer.add(record))?;
    Ok(judge(&summarizer.finish(Vec::new(), &[]), policy, against.design))
}

struct Against {
    /// Summarise the new run's records under this, and the stored run's after [`Self::adopt`].
    manifest: Manifest,
    design: Design,
    mismatches: Vec<String>,
    /// Marks the stored arms' names.
    prefix: String,
}

impl Against {
    /// Each new arm meets the stored arm of its name or, if there is none, the stored run's baseline.
    fn new(new: &Manifest, stored: &Manifest, any_host: bool) -> Self {
        let mut prefix = "stored:".to_owned();
        while new.arms.iter().any(|arm| arm.name.starts_with(&prefix)) {
            prefix += ":";
        }
        let mut mismatches: Vec<String> = other_work(new, stored).into_iter().collect();
        mismatches.extend(other_host(&new.host, &stored.host).filter(|_| !any_host));
        let mut manifest = Manifest { arms: Vec::new(), rounds: new.rounds.min(stored.rounds), ..new.clone() };
        manifest.plan.arms.clear();
        let mut enter = |arm: Arm, identity: &ArmIdentity, name: &str, baseline: &str| {
            if manifest.arms.iter().all(|known| known.name != name) {
                manifest.plan.arms.push(Arm { name: name.to_owned(), baseline: Some(baseline.to_owned()), ..arm });
                manifest.arms.push(ArmIdentity {
                    name: name.to_owned(),
                    is_stored: name == baseline,
                    ..identity.clone()
                });
            }
        };
        for ours in &new.arms {
            let named = |name: &str| stored.arms.iter().find(|arm| arm.name == name);
            let Some(theirs) = named(&ours.name).or(named(stored.plan.baseline())) else { continue };
            let (our_arm, their_arm) = (planned(new, ours), planned(stored, theirs));
            let (our_weights, their_weights) =
                (Weights::of(&our_arm, &ours.server), Weights::of(&their_arm, &theirs.server));
            if !our_weights.seem_the_same(&their_weights) {
                mismatches.push(format!(
                    "`{}` ran other weights (`{}`) than the stored run (`{}`).",
                    ours.name, our_weights.name, their_weights.name
                ));
            }
            let baseline = format!("{prefix}{}", theirs.name);
            enter(their_arm, theirs, &baseline, &baseline);
            enter(our_arm, ours, &ours.name, &baseline);
        }
        let design = Design { rounds: new.rounds, stored_rounds: Some(stored.rounds), looks: 1 };
        Self { manifest, design, mismatches, prefix }
    }

    /// A record of the stored run under its arm's new name. `None` if that arm is nobody's baseline.
    fn adopt(&self, record: Record) -> Option<Record> {
        let arm = format!("{}{}", self.prefix, record.arm);
        self.manifest.arms.iter().any(|known| known.name == arm).then_some(Record { arm, ..record })
    }
}

fn planned(manifest: &Manifest, identity: &ArmIdentity) -> Arm {
    manifest.plan.arms.iter().find(|arm| arm.name == identity.name).cloned().unwrap_or_default()
}

fn other_work(new: &Manifest, stored: &Manifest) -> Option<String> {
    let names = |run: &Manifest| run.workloads.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ");
    let difference = if names(new) != names(stored) {
        format!("this run has `{}`, and the stored one `{}`", names(new), names(stored))
    } else if new.workloads != stored.workloads {
        format!("the content of `{}` has changed", names(new))
    } else if new.cases != stored.cases {
        "their cases, token caps, lengths or concurrency are not the same".to_owned()
    } else {
        return None;
    };
    Some(format!("The workloads differ: {difference}."))
}

/// The hardware alone: a change of the system may be the very thing to test.
fn other_host(new: &HostFacts, stored: &HostFacts) -> Option<String> {
    let describe = |host: &HostFacts| {
        let cores = host.cores.map(|cores| format!("{cores} cores"));
        // Virtual machines of one type differ by a few MiB.
        let memory = host.memory_mib.map(|mib| format!("{:.0} GiB", mib as f64 / 1024.0));
        let facts = [host.chip.clone(), host.model.clone(), Some(host.arch.clone()), cores, memory];
        facts.into_iter().flatten().chain(host.gpus.clone()).collect::<Vec<_>>().join(", ")
    };
    let (new, stored) = (describe(new), describe(stored));
    (new != stored).then(|| {
        format!(
            "The hosts differ: this run had ({new}), and the stored one ({stored}). `--any-host` compares them anyway."
        )
    })
}
