//! What every renderer draws from: a subject's findings, and the edition whose words show them.

use std::ops::Deref;

use anyhow::Result;
use maud::Markup;

use super::Presentation;
use super::subject::{Origin, Subject};
use crate::document::Document;
use crate::findings::{Conclusion, Results, Rules, listed, machine, short};
use crate::formats::Published;
use crate::formats::shape::{Appendix, ShowRatio};
use crate::lists::{distinct, join};
use crate::model::{ArmSummary, Cell, FullSummary};
use crate::store::Run;
use crate::text;

const MOST_ARMS: usize = 8;

/// What a release may show in its own way. All else is shared by every edition.
pub trait Edition {
    fn rules(&self) -> &'static dyn Rules;

    /// A run for the terminal and for Markdown.
    fn digest(&self, view: &View) -> Document;

    /// How the terminal and Markdown write the ratios of an imported file.
    fn imported_ratio(&self) -> ShowRatio;

    /// A claim's first sentence, and those that must go with it.
    fn claim(&self, view: &View, conclusion: &Conclusion) -> [String; 2];

    /// The lead of each comparison, in the order of the chart that shows them all.
    fn overview_order<'a>(&self, view: &View<'a>) -> Vec<Conclusion<'a>>;

    /// What a page's head says of it to other sites.
    fn link_preview(&self, views: &[View], title: &str) -> Markup;

    /// Whether the charts include the plain bars, which the page has no need of.
    fn has_bar_chart(&self) -> bool;

    /// The figure on a badge.
    fn badge_figure(&self, conclusion: &Conclusion) -> String;

    fn headline(&self, view: &View, conclusion: Option<&Conclusion>) -> Headline;

    /// The page's method and provenance.
    fn method(&self, view: &View, run: &Run) -> Result<Markup>;

    /// Changes a published file before it is written.
    fn amend(&self, _: &mut Published) {}
}

/// What stands under a page's title.
pub struct Headline {
    /// The highest rates that met the limits.
    pub capacities: Vec<String>,
    pub tiles: Vec<Tile>,
    pub warnings: Vec<String>,
}

/// A figure, with what it is and a line of detail.
pub struct Tile {
    pub name: String,
    pub figure: String,
    pub detail: String,
}

pub struct View<'a> {
    pub(super) results: Results<'a>,
    pub title: String,
    pub presentation: &'a Presentation,
    pub origin: &'a Origin<'a>,
    pub appendix: &'a Appendix,
    pub edition: &'static dyn Edition,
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
    pub fn all(
        subjects: &'a [Subject],
        edition: &'static dyn Edition,
        is_private: bool,
        presentation: &'a Presentation,
    ) -> Vec<Self> {
        let title = |(index, subject): (usize, &Subject)| {
            let run = &subject.full.summary.run;
            short(&match (&subject.origin, &run.name) {
                (Origin::Imported { name, .. }, _) => (*name).to_owned(),
                (_, Some(name)) => name.clone(),
                _ if subjects.len() > 1 => format!("run {}", index + 1),
                _ => join(run.workloads.iter().map(|workload| &workload.name), ", "),
            })
        };
        let titles: Vec<String> = subjects.iter().enumerate().map(title).collect();
        let view = |(index, (subject, title)): (usize, (&'a Subject, &String))| {
            let is_imported = matches!(subject.origin, Origin::Imported { .. });
            let has_namesake = titles.iter().filter(|other| *other == title).count() > 1;
            let mut results = Results::new(&subject.full).under(edition.rules(), is_imported);
            results.names.clone_from(&presentation.names);
            Self {
                results,
                presentation,
                title: if has_namesake { format!("{title} #{}", index + 1) } else { title.clone() },
                origin: &subject.origin,
                appendix: &subject.appendix,
                edition,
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
        let mut full = FullSummary::default();
        for view in &runs {
            let named = |arm: &str| format!("{arm} ({})", view.title);
            for workload in &view.summary.run.workloads {
                let mut namesakes =
                    runs.iter().flat_map(|run| &run.summary.run.workloads).filter(|other| other.name == workload.name);
                if namesakes.clone().count() > 1 && namesakes.all(|other| other == workload) {
                    let cells = view.summary.cells.iter().filter(|cell| cell.workload == workload.name);
                    for cell in cells {
                        full.summary.cells.push(Cell { arm: named(&cell.arm), ..cell.clone() });
                        full.annex.cells.push(view.cell_annex(cell).cloned().unwrap_or_default());
                    }
                    full.annex.kinds.insert(workload.name.clone(), view.kind(&workload.name));
                }
            }
            full.summary
                .arms
                .extend(view.summary.arms.iter().map(|arm| ArmSummary { name: named(&arm.name), ..arm.clone() }));
        }
        (!full.summary.cells.is_empty()).then(|| Subject::new(Origin::Summary, full))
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
