//! What the terminal and Markdown reports say: the figures that a person wants at a glance, and every doubt about them.

pub mod cases;
mod conversation;
pub mod notes;
pub mod verdict;
pub mod workload;

use self::notes::Marks;
use self::workload::Workload;
use super::subject::Origin;
use super::view::View;
use crate::analysis::highest_peak_mib;
use crate::document::{Block, Document, Table, name};
use crate::formats::{Extras, Published};
use crate::lists::{distinct, join};
use crate::model::{ArmSummary, Metric};
use crate::text::{count, shorten};
use crate::verdict::{Layout, machine, number};

/// Who reads a table, which decides what it holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// The user, who needs a server's own words to mend a failure.
    User,
    /// The same, with the gate's verdict to follow in place of the report's.
    UserOfTheGate,
    /// Anyone. A server's words may repeat a prompt, so they are left out.
    Public,
}

pub fn of(view: &View, reader: Reader) -> Document {
    match view.origin {
        Origin::Imported { name, file, .. } => of_file(name, file),
        _ => of_run(view, reader),
    }
}

fn of_file(file_name: &str, file: &Published) -> Document {
    let mut document = Document::default();
    document.push(Block::Title(format!("{file_name} · imported · {} format", file.name())));
    document.push(Block::Text("These are the file's own figures; bench did not measure them.".to_owned()));
    file.shape().digest(&mut document);
    document.section("Limitations", file.limitations());
    document
}

fn of_run(view: &View, reader: Reader) -> Document {
    let mut document = opening(view);
    if view.summary.race.is_some() {
        document.blocks.extend(super::ranking::with_picks(view).blocks);
    }
    let marks = Marks::of(view);
    for name in distinct(view.summary.cells.iter().map(|cell| &cell.workload)) {
        let mut comparisons = view.summary.comparisons.iter().filter(|comparison| &comparison.workload == name);
        let lead = comparisons.next().map(|comparison| view.metrics(comparison)[0]);
        let workload = Workload::of(view, name, view.layout(name), lead.unwrap_or(Metric::Decode));
        cases::add(&mut document, &workload, &marks);
        if workload.layout == Layout::Agent && workload.arms.iter().any(|arm| workload.extras(arm) != Extras::default())
        {
            document.table(cases::conversation(&workload));
        }
        if reader != Reader::UserOfTheGate {
            verdict::add(&mut document, &workload);
        }
        document.blocks.extend(view.capacities(name).into_iter().map(Block::Text));
    }
    notes::add(&mut document, view, &marks, reader);
    document
}

/// The title, and the table of arms.
fn opening(view: &View) -> Document {
    let (summary, run) = (view.summary, &view.summary.run);
    let day = run.started.split('T').next().unwrap_or_default();
    let machine = machine::of_arms(&run.host, &summary.arms, str::to_owned);
    let title = view.presentation.title.clone().or(run.name.clone());
    let facts = [title, Some(count(run.rounds as usize, "round")), machine];
    let mut document = Document::default();
    document.push(Block::Title(join(facts.iter().flatten().map(String::as_str).chain([day]), " · ")));

    let peak = |arm: &ArmSummary| highest_peak_mib(summary.cells.iter().filter(|cell| cell.arm == arm.name));
    let model = |arm: &ArmSummary| match &arm.weights {
        Some(weights) if !arm.label.contains(weights) => format!("{} {}", name(&arm.label), name(weights)),
        _ => name(&arm.label),
    };
    document.table(
        Table::of(&summary.arms)
            .text("Arm", |arm| name(&arm.name))
            .text("Engine", |arm| shorten(&view.version(&arm.name), 64))
            .text("Back end", |arm| name(view.backend(&arm.name).unwrap_or_default()))
            .text("Model", model)
            .text("Drafting", |arm| name(arm.drafting.as_deref().unwrap_or_default()))
            .figure("Load", |arm| number::seconds(arm.load_s))
            .figure("Peak memory", |arm| number::memory(peak(arm))),
    );
    document
}
