//! Takes up a stored run, unless anything has changed that its figures depend on.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::arm::{self, Ready};
use super::ledger::Ledger;
use super::{Runner, identity, now, score, survive_file_size_limit};
use crate::model::{Manifest, Outcome};
use crate::plan::{Resolved, Schedule};
use crate::store::{Aside, Run, Writer, sums};
use crate::{host, lists, text};

/// A stored run that has passed every check which needs nothing to be built, started or contacted.
pub struct Unfinished {
    writer: Writer,
    run: Run,
    schedule: Schedule,
    ledger: Ledger,
    retry_failed: bool,
}

impl Unfinished {
    /// Opens a run whose files, plan and machine are still the same. Null if nothing is left to do.
    ///
    /// With `retry_failed`, every batch in which a request failed is left to do. Its records then move to
    /// `logs/failed.jsonl`, and the arm's `errors` say so.
    pub fn open(resolved: &Resolved, dir: &Path, retry_failed: bool) -> Result<Option<Self>> {
        let writer = Writer::reopen(dir)?;
        let run = Run::open(dir)?;
        let manifest = &run.manifest;
        let cannot = || format!("cannot resume {}", dir.display());
        check_unedited(dir).with_context(cannot)?;
        check_same_plan(resolved, manifest).with_context(cannot)?;
        let mut schedule = resolved.schedule(manifest.shard)?;
        schedule.case_by_case |= manifest.kept_resident;
        let ledger = Ledger::read(&run, &schedule, retry_failed)?;
        if writer.is_sealed() && manifest.ended.is_some() && ledger.is_complete() {
            return Ok(None);
        }
        check_same_machine(manifest).with_context(cannot)?;
        Ok(Some(Self { writer, run, schedule, ledger, retry_failed }))
    }

    /// Takes the run up, if its engines are still the same.
    pub async fn take_up(self, mut resolved: Resolved) -> Result<Runner> {
        let Self { mut writer, run, schedule, ledger, retry_failed } = self;
        survive_file_size_limit()?;
        let mut manifest = run.manifest.clone();
        keep_routes(&mut resolved, &manifest);
        let arms = prepare_same_arms(&resolved, &mut manifest).await?;
        let scorer = score::Scorer::prepare(&resolved, &arms).await?;
        manifest.resumed.push(now());
        manifest.ended = None;
        if retry_failed {
            note_retried(&run, &ledger, &mut manifest)?;
        }
        // The failures leave the records only once the manifest tells of them.
        writer.unseal(|record| ledger.keeps(record) || ledger.retries(record))?;
        writer.save(&manifest)?;
        if retry_failed {
            writer.set_aside(Aside::Failed, |record| ledger.retries(record))?;
        }
        Ok(Runner { resolved, schedule, arms, manifest, writer, ledger, unconfirmed: HashSet::new(), scorer })
    }
}

/// Sealing the run again would vouch for the edit.
fn check_unedited(dir: &Path) -> Result<()> {
    let changes = sums::changes(dir);
    ensure!(
        changes.is_empty(),
        "its hashes do not hold: {}\n  help: restore its files, or start a new run",
        lists::first_few(&changes, 3)
    );
    Ok(())
}

fn check_same_plan(resolved: &Resolved, manifest: &Manifest) -> Result<()> {
    let help = "help: give --resume alone or with the same plan and flags, or start a new run";
    let (stored, given) = (json!(manifest.plan), json!(resolved.plan));
    let mut keys = [&stored, &given].into_iter().filter_map(|plan| plan.as_object()).flat_map(|plan| plan.keys());
    if let Some(key) = keys.find(|&key| !resolved.redactor.could_be(&stored[key], &given[key])) {
        bail!("the plan has changed, in `{key}`\n  {help}");
    }
    let same_work = resolved.workloads == manifest.workloads && resolved.case_infos() == manifest.cases;
    ensure!(same_work, "a workload has changed since the run began\n  help: restore it, or start a new run");
    ensure!(manifest.arms.len() == manifest.plan.arms.len(), "its manifest is damaged");
    Ok(())
}

fn check_same_machine(manifest: &Manifest) -> Result<()> {
    let (here, there) = (host::facts(), &manifest.host);
    ensure!(
        (&here.chip, here.cores, &here.arch) == (&there.chip, there.cores, &there.arch),
        "it began on another kind of machine\n  help: start a new run"
    );
    Ok(())
}

/// A run goes on with its routes, however they would be chosen now. The first release sent chats even to a URL that
/// ends in `/completions`.
fn keep_routes(resolved: &mut Resolved, manifest: &Manifest) {
    for (arm, before) in resolved.plan.arms.iter_mut().zip(&manifest.arms) {
        arm.route = Some(before.serving.route);
    }
}

async fn prepare_same_arms(resolved: &Resolved, manifest: &mut Manifest) -> Result<Vec<Ready>> {
    let prepared = arm::prepare(resolved).await?;
    for ((arm, before), (ready, now)) in resolved.plan.arms.iter().zip(&mut manifest.arms).zip(&prepared) {
        let cannot = || format!("cannot resume arm `{}`", arm.name);
        identity::check_unchanged(before, now).with_context(cannot)?;
        if let Ready::Attached(sender) = ready {
            identity::confirm(&sender.client, &mut before.serving.facts, &resolved.redactor)
                .await
                .with_context(cannot)?;
        }
    }
    Ok(prepared.into_iter().map(|(ready, _)| ready).collect())
}

/// Tells each arm's errors of the failures that will no longer be among its records.
fn note_retried(run: &Run, ledger: &Ledger, manifest: &mut Manifest) -> Result<()> {
    let mut failures: BTreeMap<String, (usize, String)> = BTreeMap::new();
    run.each_record(|record| {
        if let Outcome::Failed { message, .. } = &record.reply.outcome
            && ledger.retries(&record)
        {
            let first_line = message.lines().next().unwrap_or_default();
            failures.entry(record.arm.clone()).or_insert_with(|| (0, first_line.to_owned())).0 += 1;
        }
    })?;
    for arm in &mut manifest.arms {
        if let Some((failed, first)) = failures.get(&arm.name) {
            let (requests, file) = (text::count(*failed, "request"), Aside::Failed.file());
            arm.errors.push(format!(
                "{requests}, since sent again by --retry-failed ({}); the first: {first}",
                file.display()
            ));
        }
    }
    Ok(())
}
