//! One input of a report, with all that is derived from it.

use anyhow::{Context, Result, ensure};

use super::input::Source;
use crate::analysis::Definitions;
use crate::formats::Published;
use crate::formats::shape::Appendix;
use crate::model::Summary;
use crate::store::Run;
use crate::text;
use crate::verdict::gate::{Design, Judgement, judge};

const PRIVATE: &str = "(private)";

#[derive(Clone)]
pub struct Subject<'a> {
    pub origin: Origin<'a>,
    pub summary: Summary,
    pub appendix: Appendix,
    /// What the gate of a finished `bench run --gate` found. It is judged before any text is hidden, and may quote some.
    pub gate: Option<Judgement>,
}

#[derive(Clone)]
pub enum Origin<'a> {
    Run(&'a Run),
    Imported {
        name: &'a str,
        sha256: &'a str,
        file: Box<Published>,
    },
    /// A summary with no records at hand, such as the cells of several runs together.
    Summary,
}

impl<'a> Subject<'a> {
    pub fn derive(source: &'a Source, definitions: Definitions) -> Result<Self> {
        Ok(match source {
            Source::Run(run) => {
                let summary = run.derive(definitions)?;
                let was_judged = run.manifest.ended.is_some() && !summary.comparisons.is_empty();
                let policy = run.manifest.plan.gate.as_ref().filter(|_| was_judged);
                let gate = policy.map(|policy| judge(&summary, policy, Design::of(run)));
                Self { gate, ..Self::new(Origin::Run(run), summary) }
            }
            Source::Imported { name, sha256, file } => Self::imported(name, sha256, file),
        })
    }

    /// A run with every arm compared with `baseline`, whatever its plan said.
    pub fn derive_against(source: &'a Source, definitions: Definitions, baseline: &str) -> Result<Self> {
        let run = source.run().context("--baseline needs a run, and an imported file is none")?;
        let names = || run.manifest.arms.iter().map(|arm| arm.name.as_str());
        ensure!(names().any(|name| name == baseline), "no arm `{baseline}`; {}", text::suggest(baseline, names()));
        Ok(Self::new(Origin::Run(run), run.against(baseline).derive(definitions)?))
    }

    pub fn new(origin: Origin<'a>, summary: Summary) -> Self {
        Self { origin, summary, appendix: Appendix::default(), gate: None }
    }

    fn imported(name: &'a str, sha256: &'a str, file: &Published) -> Self {
        let (summary, appendix) = file.recast();
        Self { origin: Origin::Imported { name, sha256, file: Box::new(file.clone()) }, summary, appendix, gate: None }
    }

    pub fn hide_texts(&mut self) {
        if let Origin::Imported { name, sha256, file } = &mut self.origin {
            if let Published::Single(file) = &mut **file {
                file.prompt = None;
            }
            *self = Self::imported(name, sha256, file);
        }
        self.summary.hide_texts();
    }
}

impl Summary {
    /// Takes out prompts, outputs and reference answers. A server's error may quote any of them, so those go too.
    pub fn hide_texts(&mut self) {
        self.comparisons.iter_mut().flat_map(|it| &mut it.fidelity).for_each(|fidelity| fidelity.worst.clear());
        self.comparisons.iter_mut().flat_map(|it| &mut it.rows).for_each(|row| row.first_diff = None);
        self.arms.iter_mut().for_each(|arm| hide(&mut arm.identity.errors));
        self.cells.iter_mut().for_each(|cell| hide(&mut cell.errors));
        self.cells.iter_mut().flat_map(|cell| &mut cell.parted).for_each(|parted| parted.excerpts = None);
        self.warnings.iter_mut().for_each(|warning| warning.quote = None);
        // The first release hid less, and only `bench verify` derives its files again.
        if self.derivation_sha256 == Definitions::First.sha256() {
            for reason in self.cells.iter_mut().flat_map(|cell| &mut cell.skipped) {
                reason.truncate(reason.find(": ").unwrap_or(reason.len()));
            }
            return;
        }
        // No list of the names that secrets go by is complete, so no argument is shown at all.
        self.arms.iter_mut().for_each(|arm| arm.identity.command.clear());
        self.cells.iter_mut().flat_map(|cell| &mut cell.skipped).for_each(|reason| *reason = PRIVATE.to_owned());
    }
}

fn hide(messages: &mut Vec<String>) {
    messages.truncate(1);
    messages.fill(PRIVATE.to_owned());
}
