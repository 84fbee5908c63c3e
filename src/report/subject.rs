//! One input of a report, with all that is derived from it.

use anyhow::{Context, Result, ensure};

use super::input::{Input, Source};
use crate::formats::Published;
use crate::formats::shape::Appendix;
use crate::model::{Definitions, FullSummary, Summary, WarningKind};
use crate::store::Run;
use crate::text;

const PRIVATE: &str = "(private)";

#[derive(Clone)]
pub struct Subject<'a> {
    pub origin: Origin<'a>,
    pub full: FullSummary,
    pub appendix: Appendix,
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
            Source::Run(run) => Self::new(Origin::Run(run), run.derive(definitions)?),
            Source::Imported { name, sha256, file } => Self::imported(name, sha256, file),
        })
    }

    /// A run with every arm compared with `baseline`, whatever its plan said.
    pub fn derive_against(source: &'a Source, definitions: Definitions, baseline: &str) -> Result<Self> {
        let run = source.run().context("--baseline needs a run, and an imported file is none")?;
        let names = || run.manifest.arms.iter().map(|arm| arm.name.as_str());
        ensure!(names().any(|name| name == baseline), "no arm `{baseline}`; {}", text::suggest(baseline, names()));
        let mut rebased = run.clone();
        rebased.manifest.plan.baseline = Some(baseline.to_owned());
        rebased.manifest.plan.arms.iter_mut().for_each(|arm| arm.baseline = None);
        Ok(Self::new(Origin::Run(run), rebased.derive(definitions)?))
    }

    /// An input has a summary and no annex, so that is derived again. A caller's own summary gets none.
    pub fn of_input(input: &'a Input) -> Self {
        match input {
            Input::Run { run, summary } => {
                let derived = run.derive(Definitions::TODAY).ok();
                let fits = |full: &FullSummary| {
                    full.summary.sources == summary.sources && full.summary.cells.len() == summary.cells.len()
                };
                let annex = derived.filter(fits).unwrap_or_default().annex;
                Self::new(Origin::Run(run), FullSummary { summary: summary.clone(), annex })
            }
            Input::Imported { name, sha256, file } => Self::imported(name, sha256, file),
        }
    }

    pub fn new(origin: Origin<'a>, full: FullSummary) -> Self {
        Self { origin, full, appendix: Appendix::default() }
    }

    fn imported(name: &'a str, sha256: &'a str, file: &Published) -> Self {
        let (full, appendix) = file.recast();
        Self { origin: Origin::Imported { name, sha256, file: Box::new(file.clone()) }, full, appendix }
    }

    /// Takes out prompts, outputs and reference answers. A server's error may quote any of them, so those go too.
    pub fn hide_texts(&mut self) {
        if let Origin::Imported { name, sha256, file } = &mut self.origin {
            hide_in_file(file);
            *self = Self::imported(name, sha256, file);
        }
        hide_texts(&mut self.full.summary);
        self.full.annex.comparisons.iter_mut().for_each(|annex| annex.fidelity.worst.clear());
    }
}

pub fn hide_in_file(file: &mut Published) {
    if let Published::Single(file) = file {
        file.prompt = None;
    }
}

pub fn hide_texts(summary: &mut Summary) {
    summary.comparisons.iter_mut().flat_map(|it| &mut it.rows).for_each(|row| row.first_diff = None);
    summary.arms.iter_mut().for_each(|arm| hide(&mut arm.identity.errors));
    summary.cells.iter_mut().for_each(|cell| hide(&mut cell.errors));
    for warning in summary.warnings.iter_mut().filter(|warning| warning.kind == WarningKind::Failures) {
        let arm = warning.arm.as_deref().unwrap_or_default();
        warning.message = format!("Arm `{arm}` had failures, which no figure includes; their messages are private.");
    }
}

/// No list of the names that secrets go by is complete, so no argument is shown at all. A reason for skipping a case
/// may quote the server.
pub fn hide_commands_and_reasons(summary: &mut Summary) {
    summary.arms.iter_mut().for_each(|arm| arm.identity.command.clear());
    summary.cells.iter_mut().flat_map(|cell| &mut cell.skipped).for_each(|reason| *reason = PRIVATE.to_owned());
}

pub fn hide(messages: &mut Vec<String>) {
    messages.truncate(1);
    messages.fill(PRIVATE.to_owned());
}
