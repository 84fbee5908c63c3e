//! Starts and stops arms, sends cases and appends records.

mod arm;
mod batch;
mod fit;
mod generate;
mod identity;
mod ledger;
mod marker;
mod progress;
mod recording;
mod request;
mod residence;
mod rest;
mod resume;
mod rounds;
pub(crate) mod score;
pub mod seed;
pub(crate) mod server;

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

pub use arm::check_launches;
pub(crate) use arm::preview;

use crate::host;
use crate::model::{Arm, ArmIdentity, FORMAT, FullSummary, Manifest, ManifestAnnex, ServerAnnex, Shard, Summary};
use crate::plan::{Resolved, Schedule};
use crate::store::{Run, Writer};
use arm::Ready;
use ledger::Ledger;
use recording::BatchName;
use rounds::Rounds;

/// A run that has passed every check and owns its directory.
pub struct Runner {
    resolved: Resolved,
    schedule: Schedule,
    arms: Vec<Ready>,
    manifest: Manifest,
    writer: Writer,
    ledger: Ledger,
    /// Batches after which their attached server could not be asked what it is.
    unconfirmed: HashSet<BatchName>,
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
        survive_file_size_limit()?;
        let mut schedule = resolved.schedule(shard)?;
        let (arms, identities): (Vec<_>, Vec<_>) = arm::prepare(&resolved).await?.into_iter().unzip();
        let scorer = score::Scorer::prepare(&resolved, &arms).await?;
        let host = host::facts();
        let kept_resident = !schedule.case_by_case && residence::is_wanted(&resolved, &arms, &host);
        schedule.case_by_case |= kept_resident;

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
            host,
            arms: identities,
            workloads: resolved.workloads.clone(),
            cases: resolved.case_infos(),
            started: now(),
            ..Default::default()
        };
        let servers = resolved.plan.arms.iter().zip(&manifest.arms);
        let annex = ManifestAnnex {
            plan: resolved.redactor.annex(&resolved.annex),
            servers: servers
                .map(|(arm, identity)| (arm.name.clone(), server_annex(&resolved, arm, identity)))
                .collect(),
            marker: marker::choose(&resolved, &arms)?,
            workloads: resolved.workload_annexes.clone(),
            commits: resolved.commits.clone(),
            kept_resident,
            unselected: resolved.unselected.clone(),
            mapped_weights_mib: Default::default(),
        };
        let writer = Writer::create_with(dir, &manifest, annex)?;
        Ok(Self {
            resolved,
            schedule,
            arms,
            manifest,
            writer,
            ledger: Ledger::default(),
            unconfirmed: HashSet::new(),
            scorer,
        })
    }

    /// Measures until the plan is done or a signal comes. Either way every server is stopped and the run is sealed.
    pub async fn run(self) -> Result<Finished> {
        let (run, FullSummary { summary, .. }) = self.measure().await?;
        Ok(Finished { interrupted: run.manifest.ended.is_none(), run, summary })
    }

    /// [`Self::run`], with everything that is derived. A run that was interrupted has no `ended`.
    pub(crate) async fn measure(mut self) -> Result<(Run, FullSummary)> {
        let _awake = host::KeepAwake::start();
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

/// A limit on the size of files should be a write error, like a full disk, and not the end of the process. The handler
/// stays for as long as the process runs.
fn survive_file_size_limit() -> Result<()> {
    Ok(signal(SignalKind::from_raw(libc::SIGXFSZ)).map(drop)?)
}

/// What the manifest's annex holds of an arm before its first request.
fn server_annex(resolved: &Resolved, arm: &Arm, identity: &ArmIdentity) -> ServerAnnex {
    let facts = if identity.started { Vec::new() } else { identity.server.facts() };
    let preset = resolved.presets.get(&identity.server.preset);
    ServerAnnex {
        route: resolved.annex.route(arm),
        facts: facts.into_iter().collect(),
        partial_draft_counts: preset.is_ok_and(|preset| preset.quirks.partial_draft_counts),
        ..Default::default()
    }
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
