//! Scoring a finished run.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use crate::analysis::fidelity::NO_REFERENCE;
use crate::analysis::weights::Weights;
use crate::host::Watchdog;
use crate::model::{Plan, Summary};
use crate::plan::{Origin, Redactor, Resolved};
use crate::runner::score::{BASELINE, Scorer};
use crate::store::folder::Lock;
use crate::store::{DIVERGENCE, LOGS, MANIFEST, RECORDS, Run, Writer, ownership};
use crate::{commits, file, interrupt};

const NAME_A_REFERENCE: &str = "help: name the weights to judge by, with --reference MODEL";

/// `RUN-scored`, beside `RUN`.
pub fn default_out(dir: &Path) -> Result<PathBuf> {
    // `.` and `..` have no name of their own.
    let named = if dir.file_name().is_some() { dir.components().collect() } else { dir.canonicalize()? };
    let mut name = named.into_os_string();
    name.push("-scored");
    Ok(name.into())
}

/// Writes a scored copy of the run in `dir` to `out`, and leaves `dir` as it is.
///
/// `reference` is a model or `baseline`. By default it is the weights that the run's baseline was started on. As in a
/// run, a model is loaded by this program's own `serve` command.
pub fn score(dir: &Path, reference: Option<&str>, out: &Path) -> Result<(Run, Summary)> {
    let run = Run::open(dir)?;
    ensure!(run.manifest.arms.len() > 1, "{} has one arm, so there is no text to compare", dir.display());
    ensure!(reference != Some(NO_REFERENCE), "`{NO_REFERENCE}` scores nothing\n  {NAME_A_REFERENCE}");
    // The copy gets new hashes, which must not vouch for a run that fails its own.
    if let Some(mismatch) = run.changes_since_sealed().first() {
        bail!("this run is not as it was measured: {mismatch}\n  help: `bench verify` lists every change");
    }
    Writer::check_free(out)?;
    let parent = std::path::absolute(out)?.parent().map(Path::to_owned).unwrap_or_default();
    let existing = parent.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
    ensure!(
        !existing.starts_with(dir.canonicalize()?),
        "the copy cannot lie inside the run\n  help: choose another --out"
    );

    let mut plan = run.manifest.plan.clone();
    plan.anchor_paths(Path::new("."));
    ensure!(
        reference != Some(BASELINE) || !plan.lacks_secrets(),
        "the run's plan held a secret, which was not stored, so its arms cannot be asked again\n  {NAME_A_REFERENCE}"
    );
    let resolved = match reference {
        Some(BASELINE) => Some(with_arms(plan.clone(), &run, dir).context("cannot ask the run's baseline")?),
        // A model needs the workloads only for long prompts, so it can score a run whose files are gone.
        _ => ownership::check_inputs(&plan)
            .and_then(|()| Resolved::new(plan.clone(), Origin::default()))
            .map(|resolved| (resolved, Vec::new()))
            .ok(),
    };
    let (resolved, _builds) = resolved.unzip();

    let work = async {
        let scorer = match reference {
            Some(name) => Scorer::named(name, &Redactor::new(&plan)).await?,
            None => own_weights(&run, &plan).await?,
        };
        let arms = match &resolved {
            Some(resolved) => scorer.reach_arms(resolved, &run).await?,
            None => Vec::new(),
        };
        // The copy takes its name only once it is whole.
        fs::create_dir_all(&parent).with_context(|| format!("cannot create {}", parent.display()))?;
        let draft = tempfile::Builder::new().prefix(file::DRAFT_PREFIX).tempdir_in(&parent);
        let draft = draft.with_context(|| format!("cannot write in {}", parent.display()))?;
        let _removes_it_after_a_kill = Watchdog::of_scratch(draft.path())?;
        let copied = draft.path().join("run");
        copy(dir, &copied).with_context(|| format!("cannot copy {}", dir.display()))?;
        let writer = Writer::reopen(&copied)?;
        scorer.score(&writer, resolved.as_ref(), &arms).await?;
        let (_, summary) = writer.seal()?;
        publish(&copied, out).with_context(|| format!("cannot write {}", out.display()))?;
        Ok((Run::open(out)?, summary))
    };
    // Dropping the work stops its server and removes the unfinished copy.
    interrupt::watch()?;
    interrupt::block_on(async { interrupt::unless_asked(work).await? })
}

/// The plan with its commits built, so that its arms can be started again.
fn with_arms(mut plan: Plan, run: &Run, dir: &Path) -> Result<(Resolved, Vec<commits::Build>)> {
    plan.reference = None;
    if !ownership::is_own(&run.manifest) {
        let actions = ownership::actions(&plan);
        let help = "judge by a model, with --reference MODEL. Or, if you trust all of that, first give the plan or its \
                    flags to `bench run --resume`";
        ensure!(actions.is_empty(), ownership::refusal(dir, &actions, help));
        ownership::check_inputs(&plan)?;
    }
    let mut resolved = Resolved::new(plan, Origin::default())?;
    let builds = commits::prepare(&mut resolved)?;
    Ok((resolved, builds))
}

/// An `out` that exists may hold a file manager's litter, and so cannot simply be replaced.
fn publish(copied: &Path, out: &Path) -> Result<()> {
    if !out.exists() {
        return Ok(fs::rename(copied, out)?);
    }
    let _lock = Lock::take(out)?;
    Writer::check_free(out)?;
    for entry in fs::read_dir(copied)? {
        let name = entry?.file_name();
        fs::rename(copied.join(&name), out.join(&name))?;
    }
    Ok(())
}

/// The file that the baselines were started on, or a candidate's finer one, if it is on this machine and still that file.
async fn own_weights(run: &Run, plan: &Plan) -> Result<Scorer> {
    let is_baseline =
        |name: &str| plan.arms.iter().any(|arm| arm.baseline.as_deref().unwrap_or(plan.baseline()) == name);
    // The finest weights judge both arms, so that the verdict does not hang on which is the baseline.
    let all: Vec<Weights> = run.manifest.arms.iter().map(|arm| Weights::of_arm(&run.manifest, &arm.name)).collect();
    let arms = || plan.arms.iter().zip(&run.manifest.arms).zip(&all);
    let mut baselines: Vec<_> = arms().filter(|((arm, _), _)| is_baseline(&arm.name)).collect();
    for finer in arms().filter(|((_, identity), _)| identity.started && identity.server.model_sha256.is_some()) {
        if baselines.iter().all(|(_, weights)| finer.1.is_finer_than(weights)) {
            baselines = vec![finer];
        }
    }
    let baselines = baselines.into_iter().map(|(arm, _)| arm);
    let weights = baselines.map(|(arm, it)| (arm.model.as_deref(), it.server.model_sha256.as_deref(), it.started));
    let Ok((Some(model), sha256 @ Some(_), true)) = weights.dedup().exactly_one() else {
        bail!("this run has no one file of weights that bench started its baseline on\n  {NAME_A_REFERENCE}");
    };
    let scorer = Scorer::at_hand(model, &Redactor::new(plan))
        .await
        .map_err(|error| anyhow!("cannot use the baseline's weights `{model}`: {error:#}\n  {NAME_A_REFERENCE}"))?;
    ensure!(
        scorer.sha256().is_none() || scorer.sha256() == sha256,
        "`{model}` is no longer the file that the baseline ran\n  {NAME_A_REFERENCE}"
    );
    Ok(scorer)
}

/// Copies the observations. Everything else is derived again.
fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.join(LOGS))?;
    let logs = fs::read_dir(from.join(LOGS)).into_iter().flatten().flatten();
    let logs = logs.filter(|log| log.path().is_file()).map(|log| Path::new(LOGS).join(log.file_name()));
    let divergence = Some(DIVERGENCE.into()).filter(|name| from.join(name).is_file());
    for name in logs.chain([MANIFEST, RECORDS].map(PathBuf::from)).chain(divergence) {
        // `fs::copy` would keep a stored run's files read-only.
        std::io::copy(&mut fs::File::open(from.join(&name))?, &mut fs::File::create(to.join(&name))?)?;
    }
    Ok(())
}
