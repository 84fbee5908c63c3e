//! Starts and stops arms, sends cases and appends records.

mod arm;
mod batch;
pub mod budget;
mod engine_change;
mod fit;
mod generate;
mod identity;
mod ledger;
mod marker;
pub mod precision;
mod progress;
mod recall;
mod recording;
mod request;
mod residence;
mod rest;
mod resume;
mod reuse;
mod rounds;
mod routes;
pub(crate) mod score;
pub mod seed;
pub(crate) mod server;

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

pub use arm::check_launches;
pub(crate) use arm::preview;
pub use engine_change::{change_between, engine_change};
pub use resume::Unfinished;

use crate::host;
use crate::interrupt::{self, Interrupted};
use crate::model::{ArmIdentity, FORMAT, Manifest, Serving, Shard, Summary};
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

impl Runner {
    pub async fn create(resolved: Resolved, dir: &Path, shard: Option<Shard>) -> Result<Self> {
        Writer::check_free(dir)?;
        survive_file_size_limit()?;
        let mut schedule = resolved.schedule(shard)?;
        let (arms, mut identities): (Vec<_>, Vec<_>) = arm::prepare(&resolved).await?.into_iter().unzip();
        for (arm, identity) in resolved.plan.arms.iter().zip(&mut identities) {
            identity.serving = serving(&resolved, identity);
            identity.commit = resolved.commits.get(&arm.name).cloned();
            (identity.release, identity.packages) = (arm.release.clone(), resolved.packages(arm));
        }
        let scorer = score::Scorer::prepare(&resolved, &arms).await?;
        let host = host::facts();
        let kept_resident = !schedule.case_by_case && residence::is_wanted(&resolved, &arms, &host);
        schedule.case_by_case |= kept_resident;

        let profiles = routes::profiles(&resolved, &arms, &identities);
        let marker = marker::choose(&resolved, &arms)?;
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
            marker,
            profiles,
            unselected: resolved.unselected.clone(),
            kept_resident,
            race: resolved.race.clone(),
            ..Default::default()
        };
        let writer = Writer::create(dir, &manifest)?;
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
    /// A run that was interrupted has no `ended`.
    pub async fn measure(mut self) -> Result<(Run, Summary)> {
        let _awake = host::KeepAwake::start();
        interrupt::watch()?;
        let interrupted = match interrupt::unless_asked(Rounds::new(&mut self).run()).await {
            Ok(done) => done.map(|()| false)?,
            Err(Interrupted) => true,
        };
        self.manifest.ended = (!interrupted).then(now);
        self.writer.save(&self.manifest)?;
        self.writer.seal()
    }
}

/// A limit on the size of files should be a write error, like a full disk, and not the end of the process. The handler
/// stays for as long as the process runs.
fn survive_file_size_limit() -> Result<()> {
    Ok(signal(SignalKind::from_raw(libc::SIGXFSZ)).map(drop)?)
}

/// What is known of an arm's server before its first request.
fn serving(resolved: &Resolved, identity: &ArmIdentity) -> Serving {
    let facts = if identity.started { Vec::new() } else { identity.server.facts() };
    let preset = resolved.presets.get(&identity.server.preset);
    Serving {
        route: identity.serving.route,
        facts: facts.into_iter().collect(),
        partial_draft_counts: preset.is_ok_and(|preset| preset.quirks.partial_draft_counts),
        ..Default::default()
    }
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
