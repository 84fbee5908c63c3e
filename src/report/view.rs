//! What every renderer draws from: a subject's findings, and how its author wants them shown.

use std::ops::Deref;

use super::Presentation;
use super::subject::{Origin, Subject};
use crate::formats::shape::Appendix;
use crate::lists::{distinct, join};
use crate::model::{ArmSummary, Cell, Summary};
use crate::text;
use crate::verdict::gate::Judgement;
use crate::verdict::{Results, listed, machine, short};

const MOST_ARMS: usize = 8;

pub struct View<'a> {
    pub(super) results: Results<'a>,
    pub title: String,
    pub presentation: &'a Presentation,
    pub origin: &'a Origin<'a>,
    pub appendix: &'a Appendix,
    pub gate: Option<&'a Judgement>,
    /// Prompts, outputs and command lines are left out.
    pub is_private: bool,
}

impl<'a> Deref for View<'a> {
    type Target = Results<'a>;

    fn deref(&self) -> &Results<'a> {
        &self.results
    }
}

impl<'a> View<'a> {
    pub fn all(subjects: &'a [Subject], is_private: bool, presentation: &'a Presentation) -> Vec<Self> {
        let title = |(index, subject): (usize, &Subject)| {
            let run = &subject.summary.run;
            short(&match (&subject.origin, &run.name) {
                (Origin::Imported { name, .. }, _) => (*name).to_owned(),
                (_, Some(name)) => name.clone(),
                _ if subjects.len() > 1 => {
                    format!("run {}, {}", index + 1, run.started.split('T').next().unwrap_or_default())
                }
                _ => join(run.workloads.iter().map(|workload| &workload.name), ", "),
            })
        };
        let titles: Vec<String> = subjects.iter().enumerate().map(title).collect();
        let view = |(index, (subject, title)): (usize, (&'a Subject, &String))| {
            let is_imported = matches!(subject.origin, Origin::Imported { .. });
            let has_namesake = titles.iter().filter(|other| *other == title).count() > 1;
            let mut results = Results::new(&subject.summary);
            results.is_imported = is_imported;
            results.names.clone_from(&presentation.names);
            Self {
                results,
                presentation,
                title: if has_namesake { format!("{title} #{}", index + 1) } else { title.clone() },
                origin: &subject.origin,
                appendix: &subject.appendix,
                gate: subject.gate.as_ref(),
                is_private,
            }
        };
        subjects.iter().zip(&titles).enumerate().map(view).collect()
    }

    /// The arms of all runs on the first run's kind of machine, on the workloads that more than one of them ran.
    pub fn together(views: &[Self]) -> Option<Subject<'static>> {
        let machine = |view: &Self| {
            let host = &view.summary.run.host;
            (host.chip.clone(), host.memory_mib, host.gpus.clone())
        };
        let runs = || views.iter().filter(|view| !view.is_imported);
        let first = machine(runs().next()?);
        let runs: Vec<&Self> = runs().filter(|view| machine(view) == first).collect();
        let mut summary = Summary::default();
        for view in &runs {
            let named = |arm: &str| format!("{arm} ({})", view.title);
            for workload in &view.summary.run.workloads {
                let mut namesakes =
                    runs.iter().flat_map(|run| &run.summary.run.workloads).filter(|other| other.name == workload.name);
                if namesakes.clone().count() > 1 && namesakes.all(|other| other == workload) {
                    let cells = view.summary.cells.iter().filter(|cell| cell.workload == workload.name);
                    for cell in cells {
                        summary.cells.push(Cell { arm: named(&cell.arm), ..cell.clone() });
                    }
                    summary.kinds.insert(workload.name.clone(), view.kind(&workload.name));
                }
            }
            summary
                .arms
                .extend(view.summary.arms.iter().map(|arm| ArmSummary { name: named(&arm.name), ..arm.clone() }));
        }
        (!summary.cells.is_empty()).then(|| Subject::new(Origin::Summary, summary))
    }

    /// Model, machine, versions and date, as far as they are known.
    pub fn facts(&self) -> Vec<(String, String)> {
        let arms = &self.summary.arms;
        let models = distinct(arms.iter().map(|arm| self.model(&arm.name)));
        let mut facts = vec![(if models.len() > 1 { "Models" } else { "Model" }.to_owned(), listed(&models))];
        if self.is_imported {
            facts.extend(self.appendix.facts.iter().map(|(name, fact)| (short(name), text::shorten(fact, 600))));
        } else {
            let details = short(&machine::details(&self.summary.run.host).unwrap_or_default());
            facts.push(("Machine".to_owned(), join([self.machine(arms), details], "; ")));
            let model = |arm: &ArmSummary| if models.len() > 1 { self.model(&arm.name) } else { String::new() };
            let fact = |arm: &ArmSummary| {
                (format!("Arm {}", short(&arm.name)), join([self.configuration(arm), model(arm)], " · "))
            };
            facts.extend(arms.iter().take(MOST_ARMS).map(fact));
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

    fn configuration(&self, arm: &ArmSummary) -> String {
        let drafting = arm.drafting.as_ref().map(|drafting| format!("drafting: {drafting}"));
        let details = [self.backend(&arm.name).map(str::to_owned), arm.weights.clone(), drafting];
        join([self.version(&arm.name)].into_iter().chain(details.iter().flatten().map(|detail| short(detail))), " · ")
    }
}
