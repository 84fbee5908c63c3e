//! Gets every arm ready before the first starts: programs found, models fetched, running servers identified.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::identity::observe;
use super::request::Sender;
use super::routes;
use crate::model::{Arm, ArmIdentity, Cache, Route, Thinking};
use crate::plan::{self, Resolved, Target};
use crate::preset::{self, GENERIC, Launch, LaunchValues, ModelKind, Need, Occasion, Preset, Procedure};
use crate::wire::{Client, Endpoint};
use crate::workload::Case;
use crate::{hash, host};

const BUILTIN: &str = "builtin";

pub enum Ready {
    Attached(Sender),
    Startable(Box<Launcher>),
}

impl Ready {
    /// The preset that its server speaks. That of a user's command is unknown until it answers.
    pub fn preset<'a>(&'a self, resolved: &'a Resolved) -> Option<&'a Preset> {
        match self {
            Self::Attached(sender) => Some(sender.client.preset()),
            Self::Startable(launcher) => resolved.presets.get(launcher.dialect.as_deref()?).ok(),
        }
    }

    /// The plan's and the arm's extra body fields.
    pub fn extra(&self) -> &Map<String, Value> {
        match self {
            Self::Attached(sender) => &sender.extra,
            Self::Startable(launcher) => &launcher.extra,
        }
    }

    pub fn route(&self) -> Route {
        match self {
            Self::Attached(sender) => sender.client.endpoint().route(),
            Self::Startable(launcher) => launcher.arm.route(),
        }
    }

    /// The folder or repository that a started engine reads with no import.
    fn safetensors(&self) -> Option<&str> {
        let Self::Startable(launcher) = self else { return None };
        let is_gguf =
            |name: &str| Path::new(name).is_file() || name.contains(':') || name.to_lowercase().contains("gguf");
        launcher.model().filter(|name| launcher.uses_preset_command() && !launcher.takes_gguf() && !is_gguf(name))
    }
}

/// How to start an arm's server.
#[derive(Clone)]
pub struct Launcher {
    pub preset: Preset,
    /// A user's own command, in place of the preset's.
    command: Vec<String>,
    values: LaunchValues,
    occasion: Occasion,
    /// The hash of the projector that bench found for the model.
    pub projector_sha256: Option<String>,
    /// The preset to speak; unknown for a user's command until its server answers.
    pub dialect: Option<String>,
    api_key: Option<String>,
    arm: Arm,
    pub extra: Map<String, Value>,
    /// The model's context window, once its engine has said that it was asked for more.
    window: OnceLock<u64>,
}

/// Returns each arm with what is known of it so far. Cheap checks come first, downloads last.
pub async fn prepare(resolved: &Resolved) -> Result<Vec<(Ready, ArmIdentity)>> {
    let in_flight = resolved
        .cases
        .iter()
        .map(|case| if case.info.rate.is_some() { case.info.requests } else { case.info.concurrency });
    host::raise_open_file_limit(in_flight.max().unwrap_or(1))?;
    let mut arms = Vec::new();
    for arm in &resolved.plan.arms {
        let prepared = match arm.target() {
            Target::Url(url) => attach(arm, url, resolved).await,
            _ => find_program(arm, resolved),
        };
        arms.push(prepared.map_err(|error| resolved.blame(arm, error))?);
    }
    let recorded_route = routes::recorded(resolved, &arms);
    for (arm, prepared) in resolved.plan.arms.iter().zip(&mut arms) {
        match (&mut prepared.0, recorded_route) {
            (Ready::Startable(launcher), Some(route)) => launcher.arm.route = Some(route),
            (Ready::Attached(_), Some(route)) => {
                let moved = Arm { route: Some(route), ..arm.clone() };
                *prepared = attach(&moved, &arm.target, resolved).await.map_err(|error| resolved.blame(arm, error))?;
            }
            (_, None) => {}
        }
        prepared.1.serving.route = prepared.0.route();
    }
    let read_as_they_are: Vec<String> =
        arms.iter().filter_map(|(ready, _)| ready.safetensors()).map(Into::into).collect();
    for (arm, (ready, identity)) in resolved.plan.arms.iter().zip(&mut arms) {
        if let Ready::Startable(launcher) = ready {
            // An import would be quantised by default, and so race another arm's 16 bits with 8.
            let is_shared = launcher.takes_gguf() && read_as_they_are.iter().any(|name| launcher.model() == Some(name));
            if let Some(model) = launcher.values.model.as_mut().filter(|_| is_shared) {
                *model += ":F16";
            }
            launcher.fetch_projector(resolved).await.map_err(|error| resolved.blame(arm, error))?;
            launcher.fetch_model(identity).await.map_err(|error| resolved.blame(arm, error))?;
            launcher.fetch_drafter().await.map_err(|error| resolved.blame(arm, error))?;
        }
    }
    Ok(arms)
}

/// What `--dry-run` can check with nothing installed: that each preset offers what its arm asks for.
pub fn check_launches(resolved: &Resolved) -> Result<()> {
    for arm in resolved.plan.arms.iter().filter(|arm| !arm.is_attached()) {
        preview(arm, resolved)?;
    }
    Ok(())
}

/// How an arm would be started, with `{port}` and `{cache_dir}` for what differs from one start to the next. The model
/// stands as the arm names it. Secrets are still in it.
pub(crate) fn preview(arm: &Arm, resolved: &Resolved) -> Result<Procedure> {
    // An odd number, which no usual context or batch size is.
    const PORT: u16 = 65533;
    const CACHE: &str = "/{cache_dir}";
    let procedure = Launcher::new(arm, resolved).and_then(|launcher| launcher.procedure(PORT, Path::new(CACHE)));
    let mut procedure = procedure.map_err(|error| resolved.blame(arm, error))?;
    let Procedure { launch: Launch { argv, env, stop, setup, .. }, cleanup, .. } = &mut procedure;
    let commands = [argv, stop].into_iter().chain(setup).chain(cleanup);
    for word in commands.flatten().chain(env.values_mut()) {
        *word = word.replace(&PORT.to_string(), "{port}").replace(CACHE, "{cache_dir}");
    }
    Ok(procedure)
}

async fn attach(arm: &Arm, url: &str, resolved: &Resolved) -> Result<(Ready, ArmIdentity)> {
    let plan = &resolved.plan;
    let endpoint = endpoint(url, api_key(arm)?, arm, resolved)?;
    let same_server = |other: &&Arm| {
        other.is_attached()
            && Endpoint::parse(&other.target, None).is_ok_and(|theirs| theirs.origin() == endpoint.origin())
    };
    let shares_markers = plan.seed.is_some() || plan.arms.iter().filter(same_server).count() > 1;
    let url = Some(resolved.redactor.name(&endpoint.display_url()));
    let silence = Duration::from_secs_f64(plan.timeout);
    let client =
        Client::connect(endpoint, &resolved.presets, arm.dialect.as_deref(), arm.model.as_deref(), silence).await?;
    let draft = arm.draft.as_deref().map(|draft| resolved.redactor.name(draft));
    let mut identity = ArmIdentity { name: arm.name.clone(), url, draft, ..Default::default() };
    observe(&mut identity, client.identity(), &resolved.redactor)?;
    let client = client.with_thinking(plan.thinking);
    let sender = Sender { client, extra: extra_fields(arm, resolved), shares_markers, no_tools: None };
    Ok((Ready::Attached(sender), identity))
}

fn find_program(arm: &Arm, resolved: &Resolved) -> Result<(Ready, ArmIdentity)> {
    let launcher = Launcher { api_key: api_key(arm)?, ..Launcher::new(arm, resolved)? };
    launcher.endpoint(1, resolved)?;
    let is_own_binary = arm.target.eq_ignore_ascii_case(BUILTIN) && arm.bin.is_none();
    ensure!(
        cfg!(feature = "engine") || !is_own_binary,
        "this bench was built without its engine\n  help: build it with the default features, or name a URL or a preset"
    );
    let name = launcher.procedure(0, Path::new(""))?.launch.argv.swap_remove(0);
    let help = match &launcher.preset.install {
        _ if name.contains('/') => "check that this path leads to an executable file".to_owned(),
        Some(command) => format!("install it ({command}), or give its path as `bin`"),
        None => "install it, or give its path".to_owned(),
    };
    let program =
        host::find_program(&name).with_context(|| format!("cannot find the program `{name}`\n  help: {help}"))?;
    let identity = ArmIdentity {
        name: arm.name.clone(),
        started: true,
        binary_sha256: hash::of_file(&program).ok(),
        draft: arm.draft.as_deref().map(|draft| resolved.redactor.name(draft)),
        ..Default::default()
    };
    Ok((Ready::Startable(Box::new(launcher)), identity))
}

fn endpoint(url: &str, api_key: Option<String>, arm: &Arm, resolved: &Resolved) -> Result<Endpoint> {
    Ok(Endpoint::parse(url, api_key)?.for_arm(arm)?.also_hiding(resolved.redactor.scrubber()))
}

fn api_key(arm: &Arm) -> Result<Option<String>> {
    arm.api_key_env.as_deref().map(plan::api_key).transpose()
}

fn extra_fields(arm: &Arm, resolved: &Resolved) -> Map<String, Value> {
    resolved.plan.request.clone().into_iter().chain(arm.request.clone()).collect()
}

impl Launcher {
    pub fn new(arm: &Arm, resolved: &Resolved) -> Result<Self> {
        let arm = &resolved.in_checkout(arm)?;
        let dialect = match arm.target() {
            Target::Preset(name) => Some(name.to_owned()),
            _ => arm.dialect.clone(),
        };
        let own_binary = || std::env::current_exe().ok().map(|path| path.to_string_lossy().into_owned());
        let (context, parallel) = room(resolved);
        let values = LaunchValues {
            bin: arm.bin.clone().or_else(|| own_binary().filter(|_| arm.target.eq_ignore_ascii_case(BUILTIN))),
            model: arm.model.clone(),
            draft: arm.draft.clone(),
            port: 0,
            context: arm.context.map_or(context, |length| length.0),
            parallel: arm.parallel.unwrap_or(parallel),
            cache_dir: PathBuf::new(),
            args: arm.args.clone(),
            env: arm.env.clone(),
        };
        Ok(Self {
            preset: resolved.presets.get(dialect.as_deref().unwrap_or(GENERIC))?.clone(),
            command: arm.command.clone(),
            values,
            occasion: Occasion { needs: needs(resolved), projector: None },
            projector_sha256: None,
            dialect: arm.dialect.clone().or(dialect),
            api_key: None,
            arm: arm.clone(),
            extra: extra_fields(arm, resolved),
            window: OnceLock::new(),
        })
    }

    /// The same server with its prefix cache on and room for this many streams, unless the arm sets its own number.
    pub fn for_probes(&self, streams: u32) -> Self {
        let mut launcher = self.clone();
        launcher.values.parallel = self.arm.parallel.unwrap_or(self.values.parallel.max(streams));
        launcher.occasion.needs.remove(&Need::Cold);
        launcher.occasion.needs.insert(Need::Warm);
        if launcher.values.parallel > 1 {
            launcher.occasion.needs.insert(Need::Concurrency);
        }
        launcher
    }

    fn takes_gguf(&self) -> bool {
        self.uses_preset_command() && self.preset.model_kind == ModelKind::Gguf
    }

    /// That of safetensors weights, where their configuration states it.
    pub fn precision(&self) -> Option<String> {
        if self.takes_gguf() { None } else { super::precision::of(&self.arm) }
    }

    pub fn model(&self) -> Option<&str> {
        self.values.model.as_deref()
    }

    /// How to reach its server. This fails if a header's variable is not set.
    pub fn endpoint(&self, port: u16, resolved: &Resolved) -> Result<Endpoint> {
        endpoint(&format!("http://127.0.0.1:{port}"), self.api_key.clone(), &self.arm, resolved)
    }

    /// The preset's command with no server, taken from beside `bin` if it is there.
    pub fn generate_command(&self) -> Option<Vec<String>> {
        let mut command = self.preset.generate.clone().filter(|_| self.command.is_empty())?;
        let beside_bin = |program: &String| Some(Path::new(self.values.bin.as_ref()?).with_file_name(program));
        if let Some(program) = command.first().and_then(beside_bin).filter(|program| program.is_file()) {
            command[0] = program.to_string_lossy().into_owned();
        }
        Some(command)
    }

    pub fn uses_preset_command(&self) -> bool {
        self.command.is_empty()
    }

    pub fn procedure(&self, port: u16, cache_dir: &Path) -> Result<Procedure> {
        let context = self.window().unwrap_or(self.values.context);
        self.procedure_with(LaunchValues { port, context, cache_dir: cache_dir.to_owned(), ..self.values.clone() })
    }

    fn procedure_with(&self, values: LaunchValues) -> Result<Procedure> {
        if self.uses_preset_command() {
            return self.preset.procedure(&values, &self.occasion);
        }
        let settings = preset::expand(&values.env.values().cloned().collect::<Vec<_>>(), &values)?;
        let launch = Launch {
            argv: preset::expand(&[&self.command[..], &values.args].concat(), &values)?,
            env: values.env.keys().cloned().zip(settings).collect(),
            ..Default::default()
        };
        Ok(Procedure { launch, ..Default::default() })
    }

    /// The model's window, if the context had to be lowered to it.
    pub fn window(&self) -> Option<u64> {
        self.window.get().copied()
    }

    /// Holds later starts to the model's window. Returns whether that changes them: it does not if the context fits,
    /// if it was lowered before, or if the arm sets it by the engine's own flag.
    pub fn lower_context(&self, window: u64) -> bool {
        let with = |context| self.procedure_with(LaunchValues { context, ..self.values.clone() }).ok();
        (1..self.values.context).contains(&window)
            && with(window) != with(self.values.context)
            && self.window.set(window).is_ok()
    }

    /// Finds the model's projector, if the plan has images. Call it while the model still has the name that it was given.
    async fn fetch_projector(&mut self, resolved: &Resolved) -> Result<()> {
        let has_images = resolved.cases.iter().flat_map(Case::parts).any(|case| !case.info.images.is_empty());
        let is_wanted = has_images && self.uses_preset_command() && self.preset.takes_projector(&self.values);
        if let Some(name) = self.values.model.clone().filter(|_| is_wanted)
            && let Some((path, sha256)) = tokio::task::spawn_blocking(move || projector(&name)).await??
        {
            self.occasion.needs.insert(Need::Projector);
            self.occasion.projector = Some(path.to_string_lossy().into_owned());
            self.projector_sha256 = Some(sha256);
        }
        Ok(())
    }

    /// Turns a drafter named as `owner/repo` into a file, where the engine needs one.
    async fn fetch_drafter(&mut self) -> Result<()> {
        let takes_gguf = self.takes_gguf();
        let Some(draft) = self.values.draft.as_mut().filter(|_| takes_gguf) else { return Ok(()) };
        let name = self.preset.drafter(draft)?.to_owned();
        // A file that exists has been made absolute, and the engine reports one that does not.
        let repository = name.split(':').next().unwrap_or_default();
        if repository.contains('/') && !repository.starts_with(['/', '.']) && !repository.ends_with(".gguf") {
            draft.truncate(draft.len() - name.len());
            let (path, _) =
                tokio::task::spawn_blocking(move || gguf(&name)).await?.context("cannot get the drafter")?;
            draft.push_str(&path.to_string_lossy());
        }
        Ok(())
    }

    /// Turns the model's name into a file where the engine needs one, and hashes it.
    async fn fetch_model(&mut self, identity: &mut ArmIdentity) -> Result<()> {
        let Some(name) = self.values.model.clone() else { return Ok(()) };
        let (path, sha256) = if self.takes_gguf() {
            let wanted = name.clone();
            tokio::task::spawn_blocking(move || gguf(&wanted)).await??
        } else if Path::new(&name).is_file() {
            hashed(&name)?
        } else {
            let is_path = name.starts_with(['/', '.']) || name.ends_with(".gguf");
            ensure!(
                !is_path || !self.command.is_empty() || Path::new(&name).exists(),
                "the model `{name}` does not exist\n  help: check the path"
            );
            let folder = Path::new(&name).file_name().filter(|_| is_path);
            identity.server.weights = Some(folder.map_or(name.clone(), |folder| folder.to_string_lossy().into_owned()));
            return Ok(());
        };
        identity.server.weights = path.file_stem().map(|stem| stem.to_string_lossy().into_owned());
        identity.server.model_sha256 = Some(sha256);
        self.values.model = Some(path.to_string_lossy().into_owned());
        Ok(())
    }
}

/// The context and the slots that the plan's largest case needs, alike for all arms.
pub(super) fn room(resolved: &Resolved) -> (u64, u32) {
    // Warm-ups and sizing probes must fit too.
    const SMALLEST_CONTEXT: u64 = 4096;
    let cases = || resolved.cases.iter();
    let tokens = cases().map(|case| case.estimated_prompt_tokens() + u64::from(case.info.max_tokens)).max();
    let slots = cases().map(|case| case.info.concurrency).max();
    (tokens.unwrap_or(0).next_multiple_of(256).max(SMALLEST_CONTEXT), slots.unwrap_or(1))
}

/// What the plan's cases ask of every engine.
fn needs(resolved: &Resolved) -> BTreeSet<Need> {
    let cases = || resolved.cases.iter();
    let is_warm = cases().any(|case| case.info.cache != Cache::Cold);

    let needs = [
        (Need::Cold, !is_warm),
        (Need::Warm, is_warm),
        (Need::Restart, cases().any(|case| case.info.restart)),
        (Need::Concurrency, cases().any(|case| case.info.concurrency > 1 || case.info.rate.is_some())),
        (Need::NoThinking, resolved.plan.thinking != Some(Thinking::On)),
        (Need::Tools, cases().flat_map(Case::parts).any(Case::has_tools)),
    ];
    needs.into_iter().filter(|(_, holds)| *holds).map(|(need, _)| need).collect()
}

#[cfg(feature = "engine")]
fn projector(name: &str) -> Result<Option<(PathBuf, String)>> {
    Ok(bench_engine::models::resolve_projector(name, None)?.map(|file| (file.path, file.sha256)))
}

/// Without the engine a model is a GGUF file, and nothing ties a projector to that.
#[cfg(not(feature = "engine"))]
fn projector(_: &str) -> Result<Option<(PathBuf, String)>> {
    Ok(None)
}

#[cfg(feature = "engine")]
fn gguf(name: &str) -> Result<(PathBuf, String)> {
    bench_engine::models::resolve(name, None).map(|model| (model.path, model.sha256))
}

#[cfg(not(feature = "engine"))]
fn gguf(name: &str) -> Result<(PathBuf, String)> {
    ensure!(
        Path::new(name).is_file(),
        "no model file `{name}`\n  help: name a GGUF file; a bench built without its engine fetches none"
    );
    hashed(name)
}

fn hashed(file: &str) -> Result<(PathBuf, String)> {
    Ok((file.into(), hash::of_file(file.as_ref()).with_context(|| format!("cannot read {file}"))?))
}
