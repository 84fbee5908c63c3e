//! Starts and stops arms, sends cases and appends records.

mod arm;
mod batch;
mod fit;
mod generate;
mod identity;
mod ledger;
mod marker;
mod progress;
mod request;
mod rest;
mod rounds;
pub(crate) mod score;
pub mod seed;
mod server;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

pub use arm::check_launches;

use crate::host;
use crate::model::{FORMAT, FullSummary, Manifest, ManifestAnnex, Shard, Summary};
use crate::plan::{Resolved, Schedule};
use crate::store::{Run, Writer};
use arm::Ready;
use ledger::Ledger;
use rounds::Rounds;

/// A run that has passed every check and owns its directory.
pub struct Runner {
    resolved: Resolved,
    schedule: Schedule,
    arms: Vec<Ready>,
    manifest: Manifest,
    writer: Writer,
    ledger: Ledger,
    scorer: score::Scorer,
}

pub struct Finished {
    pub run: Run,
    pub summary: Summary,
    pub interrupted: bool,
}

impl Runner {
    pub async fn create(resolved: Resolved, dir: &Path, shard: Option<Shard>) -> Result<Self> {
        Writer::check_free(dir)?;
        let schedule = resolved.schedule(shard)?;
        let (arms, identities): (Vec<_>, Vec<_>) = arm::prepare(&resolved).await?.into_iter().unzip();
        let scorer = score::Scorer::prepare(&resolved, &arms).await?;

        let manifest = Manifest {
            format: FORMAT,
            bench_version: env!("CARGO_PKG_VERSION").to_owned(),
            bench_commit: option_env!("BENCH_COMMIT").map(str::to_owned),
            plan: resolved.redactor.plan(&resolved.plan),
            plan_sha256: resolved.sha256(),
            seed: resolved.plan.seed.unwrap_or_else(seed::random),
            shard,
            rounds: resolved.plan.rounds(),
            command: resolved.redactor.list(&resolved.command),
            host: host::facts(),
            arms: identities,
            workloads: resolved.workloads.clone(),
            cases: resolved.case_infos(),
            started: now(),
            ..Default::default()
        };
        let annex = ManifestAnnex {
            plan: resolved.annex.clone(),
            marker: marker::choose(&resolved, &arms)?,
            workloads: resolved.workload_annexes.clone(),
        };
        let writer = Writer::create_with(dir, &manifest, annex)?;
        Ok(Self { resolved, schedule, arms, manifest, writer, ledger: Ledger::default(), scorer })
    }

    /// Takes up a run, if its plan, its machine and its engines are still the same. Null if nothing is left to do.
    pub async fn resume(resolved: Resolved, dir: &Path) -> Result<Option<Self>> {
        let mut writer = Writer::reopen(dir)?;
        let run = Run::open(dir)?;
        let mut manifest = run.manifest.clone();
        check_same_plan(&resolved, &manifest).with_context(|| format!("cannot resume {}", dir.display()))?;
        let schedule = resolved.schedule(manifest.shard)?;
        let ledger = Ledger::read(&run, &schedule)?;
        if writer.is_sealed() && manifest.ended.is_some() && ledger.is_complete() {
            return Ok(None);
        }

        let (here, there) = (host::facts(), &manifest.host);
        ensure!(
            (&here.chip, here.cores, &here.arch) == (&there.chip, there.cores, &there.arch),
            "cannot resume {}: it began on another kind of machine\n  help: start a new run",
            dir.display()
        );
        let (arms, identities): (Vec<_>, Vec<_>) = arm::prepare(&resolved).await?.into_iter().unzip();
        for (before, now) in manifest.arms.iter_mut().zip(identities) {
            identity::check_unchanged(before, &now).with_context(|| format!("cannot resume arm `{}`", now.name))?;
            before.errors.clear();
        }
        let scorer = score::Scorer::prepare(&resolved, &arms).await?;
        manifest.resumed.push(now());
        manifest.ended = None;
        writer.unseal(|record| ledger.keeps(record))?;
        writer.save(&manifest)?;
        Ok(Some(Self { resolved, schedule, arms, manifest, writer, ledger, scorer }))
    }

    /// Measures until the plan is done or a signal comes. Either way every server is stopped and the run is sealed.
    pub async fn run(self) -> Result<Finished> {
        let (run, FullSummary { summary, .. }) = self.measure().await?;
        Ok(Finished { interrupted: run.manifest.ended.is_none(), run, summary })
    }

    /// [`Self::run`], with everything that is derived. A run that was interrupted has no `ended`.
    pub(crate) async fn measure(mut self) -> Result<(Run, FullSummary)> {
        let _awake = host::KeepAwake::start();
        // A file-size limit should be a write error, like a full disk, and not the end of the process.
        let _oversize = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let interrupted = tokio::select! {
            biased;
            _ = interrupt.recv() => true,
            _ = terminate.recv() => true,
            done = Rounds::new(&mut self).run() => done.map(|()| false)?,
        };
        self.manifest.ended = (!interrupted).then(now);
        self.writer.save(&self.manifest)?;
        self.writer.seal_full()
    }
}

fn check_same_plan(resolved: &Resolved, manifest: &Manifest) -> Result<()> {
    let help = "help: give --resume alone or with the same plan and flags, or start a new run";
    let (before, now) =
        (serde_json::to_value(&manifest.plan)?, serde_json::to_value(resolved.redactor.plan(&resolved.plan))?);
    let changed = before.as_object().into_iter().flatten().find(|(key, value)| now[key.as_str()] != **value);
    if let Some((key, _)) = changed {
        anyhow::bail!("the plan has changed, in `{key}`\n  {help}");
    }
    let same_work = resolved.workloads == manifest.workloads && resolved.case_infos() == manifest.cases;
    ensure!(same_work, "a workload has changed since the run began\n  help: restore it, or start a new run");
    ensure!(manifest.arms.len() == manifest.plan.arms.len(), "its manifest is damaged");
    Ok(())
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
