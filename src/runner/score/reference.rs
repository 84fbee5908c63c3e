//! The reference: the built-in engine, or the MLX scorer. It runs as a child with its own defaults, so no arm's flag
//! reaches it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::excerpt::Reading;
use super::mlx;
use super::questions::{Answer, Question};
use crate::host::{self, Process};
use crate::model::{LeftOut, Plan, Reference};
use crate::plan::Redactor;
use crate::preset::Launch;
use crate::wire::{Endpoint, Page};

const ROUTE: &str = "/v1/chat/completions/score";
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const LOG_LINES_SHOWN: usize = 6;
const NO_ENGINE: &str = "this bench was built without the engine that runs a reference";

/// Weights on this machine.
#[derive(Debug, Clone)]
pub struct Model {
    path: PathBuf,
    /// Where mlx-lm is to load them, the Python that has it.
    mlx_python: Option<PathBuf>,
    /// The variables that its arm runs with, which may say where the weights or a library lie.
    env: BTreeMap<String, String>,
    pub identity: Reference,
}

/// Whether a model that is not on this machine may be downloaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    Allowed,
    Never,
}

impl Model {
    /// Finds, downloads or imports the model.
    #[cfg(feature = "engine")]
    pub async fn find(name: &str, fetch: Fetch) -> Result<Self> {
        let (name, mut store) = (name.to_owned(), bench_engine::models::Store::from_env()?);
        store.hub.offline |= fetch == Fetch::Never;
        let found = tokio::task::spawn_blocking(move || store.resolve(&name, None)).await?;
        let model = match found {
            Err(_) if fetch == Fetch::Never => bail!("this machine has no such model"),
            found => found?,
        };
        let identity = Reference { name: model.name, sha256: Some(model.sha256) };
        Ok(Self { path: model.path, mlx_python: None, env: BTreeMap::new(), identity })
    }

    #[cfg(not(feature = "engine"))]
    pub async fn find(name: &str, _: Fetch) -> Result<Self> {
        let path = PathBuf::from(name);
        ensure!(is_gguf(&path), "`{name}` is not a GGUF file, and a bench built without its engine fetches no model");
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { path, mlx_python: None, env: BTreeMap::new(), identity: Reference { name, sha256: None } })
    }

    /// A folder or a downloaded repository, for the mlx-lm that is installed with `program`.
    pub fn for_mlx(name: &str, program: &str) -> Option<Self> {
        let (path, mlx_python) = (PathBuf::from(name), Some(mlx::python_of(program)?));
        let name = path.file_name()?.to_string_lossy().into_owned();
        Some(Self { path, mlx_python, env: BTreeMap::new(), identity: Reference { name, sha256: None } })
    }

    /// The same for an arm's own mlx-lm.
    pub fn for_arm(name: &str, launch: &Launch) -> Option<Self> {
        Some(Self { env: launch.env.clone(), ..Self::for_mlx(name, launch.argv.first()?)? })
    }

    pub fn is(&self, other: &Self) -> bool {
        self.path == other.path || self.identity.sha256.is_some() && self.identity.sha256 == other.identity.sha256
    }

    /// Whether this build of bench can run it.
    pub fn is_runnable(&self) -> bool {
        cfg!(feature = "engine") || self.mlx_python.is_some()
    }

    /// Only loading a model shows that it is whole.
    pub async fn check_loads(&self, redactor: &Redactor) -> Result<()> {
        const SMALL_CONTEXT: u64 = 256;
        if self.is_runnable() {
            Engine::start(self, SMALL_CONTEXT, false, redactor, tempfile::NamedTempFile::new()?.path()).await?;
        }
        Ok(())
    }
}

pub fn is_gguf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = |mut file| std::io::Read::read_exact(&mut file, &mut magic);
    path.is_file() && std::fs::File::open(path).and_then(read).is_ok() && magic == *b"GGUF"
}

fn serve_command(model: &Path, port: u16, context: u64, on_cpu: bool) -> Result<Vec<String>> {
    let [program, file] = [&std::env::current_exe()?, model].map(|path| path.to_string_lossy().into_owned());
    let mut argv = vec![program, "serve".to_owned(), file];
    argv.extend(format!("--port {port} --context {context} --parallel 1 --draft none").split(' ').map(Into::into));
    if on_cpu {
        argv.extend(["--gpu-layers", "0"].map(Into::into));
    }
    Ok(argv)
}

/// Dropping it stops the server.
pub struct Engine {
    process: Process,
    endpoint: Endpoint,
    patience: Duration,
    _folder: TempDir,
}

impl Engine {
    /// An error ends with the engine's last words.
    pub async fn start(model: &Model, context: u64, on_cpu: bool, redactor: &Redactor, log: &Path) -> Result<Self> {
        ensure!(model.is_runnable(), NO_ENGINE);
        let port = host::free_port().context("cannot find a free port")?;
        let folder = TempDir::with_prefix("bench-reference-")?;
        let argv = match &model.mlx_python {
            Some(python) => mlx::command(python, &model.path, port, folder.path())?,
            None => serve_command(&model.path, port, context, on_cpu)?,
        };
        let (redactor, mut env) = (redactor.clone(), model.env.clone());
        env.insert("HF_HUB_OFFLINE".to_owned(), "1".to_owned());
        let process = Process::spawn(&argv, &env, log, move |line| redactor.text(line))?;
        let endpoint = Endpoint::parse(&format!("http://127.0.0.1:{port}"), None)?;
        // The plan's timeout is meant for the arms, which may be much faster than this engine.
        let patience = Duration::from_secs_f64(Plan::default().timeout);
        let engine = Self { process, endpoint, patience, _folder: folder };
        let ready = timeout(patience, engine.wait_until_ready(port)).await;
        ready.unwrap_or_else(|_| Err(anyhow!("the engine did not answer"))).map(|()| engine)
    }

    async fn wait_until_ready(&self, port: u16) -> Result<()> {
        loop {
            if let Some(status) = self.process.exited() {
                bail!("its engine ended ({status}): {}", self.process.log_tail(LOG_LINES_SHOWN).trim());
            }
            let health = Page::fetch(&self.endpoint, "/health", None, self.patience).await;
            if health.is_ok_and(|page| page.is_success()) {
                ensure!(self.process.owns_port(port) != Some(false), "another process holds port {port}");
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn answer(&self, question: &Question) -> Result<Answer> {
        let mut body = question.body.clone();
        body["replies"] = json!(question.excerpts);
        let answer = match self.ask(&body).await? {
            Ok(answer) => answer,
            Err(cause) => return Ok(Err(cause)),
        };
        let replies = Vec::<Reading>::deserialize(&answer["replies"]).ok();
        let replies = replies.filter(|replies| replies.len() == question.excerpts.len());
        Ok(Ok(replies.context("the reference's answer is damaged")?))
    }

    /// One request to the score route. An error quotes nothing that the engine said, which may hold the prompt.
    pub async fn ask(&self, body: &Value) -> Result<Result<Value, LeftOut>> {
        let Ok(page) = Page::fetch(&self.endpoint, ROUTE, Some(body), self.patience).await else {
            // Its socket closes a moment before its exit can be seen.
            sleep(4 * POLL_INTERVAL).await;
            match self.process.exited() {
                Some(status) => bail!("the reference died while scoring ({status})"),
                None => bail!("the reference stopped answering"),
            }
        };
        match page.status {
            400 if page.text.contains("context") => return Ok(Err(LeftOut::TooLong)),
            400 | 413 => return Ok(Err(LeftOut::Refused)),
            status => ensure!(page.is_success(), "the reference failed while scoring (status {status})"),
        }
        Ok(Ok(page.json))
    }
}
