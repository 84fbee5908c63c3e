//! What charts, claims and the page are drawn from. An imported file is recast as a [`Summary`], so that each of them
//! is written once.

mod facts;
mod flags;
mod import;

use std::borrow::Cow;
use std::collections::HashMap;

pub use facts::listed;
pub use flags::{flag_meaning, flag_name, flag_names};

use super::{Input, number};
use crate::lists::join;
use crate::model::{ArmSummary, Cell, Comparison, Summary};
use crate::store::Run;
use crate::text;

/// Names and titles are cut here wherever they are shown.
const NAME_LIMIT: usize = 120;

#[derive(Debug)]
pub struct View<'a> {
    pub title: String,
    pub origin: Origin<'a>,
    pub summary: Cow<'a, Summary>,
    pub appendix: Appendix,
    cell_places: HashMap<[String; 3], usize>,
    arm_places: HashMap<String, usize>,
    several_models: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Origin<'a> {
    Run(&'a Run),
    Imported {
        format: &'static str,
        sha256: &'a str,
    },
    /// The cells of several runs, which did not alternate with each other.
    Together,
}

/// What an imported file says that a summary has no place for.
#[derive(Debug, Default)]
pub struct Appendix {
    pub facts: Vec<(String, String)>,
    pub limitations: Vec<String>,
    pub tables: Vec<(String, Sheet)>,
}

/// Figures as text, for a table on the page.
#[derive(Debug, Clone, Default)]
pub struct Sheet {
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Sheet {
    pub fn new(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self { head: head.iter().map(|&name| name.to_owned()).collect(), rows: rows.into_iter().collect() }
    }
}

impl<'a> View<'a> {
    pub fn all(inputs: &'a [Input]) -> Vec<Self> {
        let numbered = inputs.iter().enumerate();
        let mut views: Vec<Self> =
            numbered.map(|(index, input)| Self::of(input, (inputs.len() > 1).then_some(index + 1))).collect();
        let titles: Vec<String> = views.iter().map(|view| view.title.clone()).collect();
        for (index, view) in views.iter_mut().enumerate() {
            if titles.iter().filter(|&title| *title == view.title).count() > 1 {
                view.title += &format!(" #{}", index + 1);
            }
        }
        views
    }

    fn of(input: &'a Input, number: Option<usize>) -> Self {
        match input {
            Input::Run { run, summary } => {
                let workloads: Vec<&str> = summary.run.workloads.iter().map(|one| one.name.as_str()).collect();
                let title = summary.run.name.clone().or(number.map(|number| format!("run {number}")));
                let title = title.unwrap_or_else(|| workloads.join(", "));
                Self::new(&title, Origin::Run(run), Cow::Borrowed(summary), Appendix::default())
            }
            Input::Imported { name, sha256, file } => {
                let (summary, appendix) = import::recast(file);
                Self::new(name, Origin::Imported { format: file.name(), sha256 }, Cow::Owned(summary), appendix)
            }
        }
    }

    fn new(title: &str, origin: Origin<'a>, summary: Cow<'a, Summary>, appendix: Appendix) -> Self {
        let key = |cell: &Cell| [cell.workload.clone(), cell.case.clone(), cell.arm.clone()];
        let cell_places = summary.cells.iter().enumerate().map(|(index, cell)| (key(cell), index)).collect();
        let arm_places = summary.arms.iter().enumerate().map(|(index, arm)| (arm.name.clone(), index)).collect();
        let several_models = summary.arms.iter().any(|arm| arm.label != summary.arms[0].label);
        Self { title: short(title), origin, summary, appendix, cell_places, arm_places, several_models }
    }

    /// The arms of all runs on the first run's kind of machine, on the workloads that more than one of them ran.
    pub fn together(views: &[Self]) -> Option<Self> {
        let machine = |view: &Self| {
            let host = &view.summary.run.host;
            (host.chip.clone(), host.memory_mib, host.gpus.clone())
        };
        let runs = || views.iter().filter(|view| !view.is_imported());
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
                    summary.cells.extend(cells.map(|cell| Cell { arm: named(&cell.arm), ..cell.clone() }));
                }
            }
            summary
                .arms
                .extend(view.summary.arms.iter().map(|arm| ArmSummary { name: named(&arm.name), ..arm.clone() }));
        }
        (!summary.cells.is_empty())
            .then(|| Self::new("Runs together", Origin::Together, Cow::Owned(summary), Appendix::default()))
    }

    pub fn is_imported(&self) -> bool {
        matches!(self.origin, Origin::Imported { .. })
    }

    pub fn cell(&self, workload: &str, case: &str, arm: &str) -> Option<&Cell> {
        self.cell_places.get(&[workload, case, arm].map(str::to_owned)).map(|&index| &self.summary.cells[index])
    }

    pub fn arm(&self, name: &str) -> Option<&ArmSummary> {
        self.arm_places.get(name).map(|&index| &self.summary.arms[index])
    }

    /// What readers call an arm. An imported arm's name only tells it from its namesakes on other models.
    pub fn name(&self, arm: &str) -> String {
        short(self.arm(arm).filter(|_| self.is_imported()).map_or(arm, |arm| &arm.key))
    }

    pub fn model(&self, arm: &str) -> String {
        short(self.arm(arm).map_or("", |arm| &arm.label))
    }

    pub fn has_several_models(&self) -> bool {
        self.several_models
    }

    /// The name, with the model where the name alone may not tell arms apart.
    pub fn full_name(&self, arm: &str) -> String {
        let with_model = self.is_imported() && self.has_several_models();
        join([self.name(arm), if with_model { self.model(arm) } else { String::new() }], " · ")
    }

    /// Featured ones first, then in the plan's order: the results never choose the headline.
    pub fn comparisons(&self) -> Vec<&Comparison> {
        let mut comparisons: Vec<&Comparison> = self.summary.comparisons.iter().collect();
        comparisons.sort_by_key(|comparison| !self.arm(&comparison.candidate).is_some_and(|arm| arm.featured));
        comparisons
    }

    pub fn row_title(&self, comparison: &Comparison, case: &str) -> String {
        self.cell(&comparison.workload, case, &comparison.candidate).map_or_else(|| short(case), case_title)
    }
}

fn short(name: &str) -> String {
    text::printable(&text::shorten(name, NAME_LIMIT))
}

/// The task's title, and whatever tells this case from the task's others.
pub fn case_title(cell: &Cell) -> String {
    let mut parts = vec![short(if cell.title.is_empty() { &cell.task } else { &cell.title })];
    if cell.case != cell.task {
        parts.extend(cell.context.map(number::context));
        parts.extend(load_name(cell));
    }
    parts.join(" · ")
}

/// `4 streams` or `2 requests/s`; nothing for one request at a time.
pub fn load_name(cell: &Cell) -> Option<String> {
    match cell.rate {
        Some(rate) => Some(format!("{rate} requests/s")),
        None => (cell.concurrency > 1).then(|| text::count(cell.concurrency as usize, "stream")),
    }
}
