//! Measuring a plan's arms on the same work.

use std::path::Path;

use anyhow::{Context, Result};

use crate::model::{Flag, Shard, Summary, WarningKind};
use crate::plan::Resolved;
use crate::runner::budget::{self, RoundLimits};
use crate::runner::{Runner, Unfinished};
use crate::store::{Run, Writer, ownership};
use crate::{commits, interrupt};

/// How a job comes by its run directory.
#[derive(Debug, Clone, Copy)]
pub enum Start {
    /// In a new or empty directory: the whole plan, or one shard of it.
    New(Option<Shard>),
    /// Measures what the directory's run lacks.
    Resume,
    /// The same, and the batches that failed too.
    RetryFailed,
}

#[derive(Debug)]
pub struct Measured {
    pub run: Run,
    pub summary: Summary,
    /// It was to be resumed, and nothing was left to do.
    pub was_complete: bool,
}

/// Marks an error that came after the run had begun. Its finished requests are saved, and it can be resumed.
#[derive(Debug, thiserror::Error)]
#[error("the run broke off")]
pub struct BrokeOff;

/// Builds the commits that a plan names, and runs it to its end, or until a signal comes. Progress goes to stderr.
/// A plan that is resumed must have been [pinned](commits::pin), as it was when the run began.
pub fn run(mut resolved: Resolved, dir: &Path, start: Start) -> Result<Measured> {
    let (shard, unfinished) = match start {
        // Builds can take an hour, and should not end in a refusal.
        Start::New(shard) => Writer::check_free(dir).map(|()| (shard, None))?,
        Start::Resume | Start::RetryFailed => {
            let Some(unfinished) = Unfinished::open(&resolved, dir, matches!(start, Start::RetryFailed))? else {
                let run = Run::open(dir)?;
                return Ok(Measured { summary: run.summarize()?, run, was_complete: true });
            };
            (None, Some(unfinished))
        }
    };
    let _builds = commits::prepare(&mut resolved)?;
    if let (Some(time), None, None) = (resolved.plan.budget, &resolved.allowance, &unfinished) {
        let (piloted, limits) = (budget::pilot_all(&resolved, time)?, RoundLimits::of(&resolved.plan));
        budget::fit(&mut resolved, &piloted, time, piloted.iter().map(|arm| arm.took_s).sum(), limits)?;
    }
    interrupt::block_on(async {
        let runner = match unfinished {
            Some(unfinished) => interrupt::unless_asked(unfinished.take_up(resolved)).await??,
            None => interrupt::unless_asked(Runner::create(resolved, dir, shard)).await??,
        };
        ownership::remember(&Run::open(dir)?.manifest);
        let (run, summary) = runner.measure().await.context(BrokeOff)?;
        Ok(Measured { run, summary, was_complete: false })
    })
}

impl Measured {
    pub fn was_interrupted(&self) -> bool {
        self.run.manifest.ended.is_none()
    }

    pub fn has_failed_requests(&self) -> bool {
        self.summary.cells.iter().any(|cell| cell.failed > 0)
    }

    /// An engine could not start, or died. That stays on record, and is forgiven once resuming has filled every gap.
    pub fn has_failed_engines(&self) -> bool {
        let manifest = &self.run.manifest;
        let has_gaps = self.summary.warnings.iter().any(|warning| warning.kind == WarningKind::Incomplete);
        manifest.arms.iter().any(|arm| !arm.errors.is_empty()) && (manifest.resumed.is_empty() || has_gaps)
    }

    /// No reply held any output.
    pub fn is_empty(&self) -> bool {
        self.summary.cells.iter().all(|cell| cell.figures.ttft_s.is_none() && !cell.flags.contains(&Flag::EarlyOutput))
    }
}
