//! Starts the engine as a user would, and watches it and the host while it writes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bench_engine::models::LocalModel;
use serde::Deserialize;
use serde_json::json;

use crate::host::{self, Load, Process, Sampler};
use crate::model::HostSample;
use crate::wire::{Endpoint, Page};

/// Long enough for the energy meter, which must cover most of a batch at four readings a second.
const BUSY_FOR: Duration = Duration::from_secs(4);
/// A GPU in software compiles its kernels for minutes.
const TIMEOUT: Duration = Duration::from_secs(900);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const LOG_LINES_SHOWN: usize = 6;

/// The part of `/props` that is checked.
#[derive(Debug, Default, Deserialize)]
pub struct Properties {
    pub backend: String,
    pub device: String,
    pub threads: usize,
    pub cost_curve: Vec<Pass>,
}

#[derive(Debug, Deserialize)]
pub struct Pass {
    pub tokens: usize,
    pub seconds: f64,
}

#[derive(Debug, Default)]
pub struct Observed {
    pub properties: Properties,
    /// These two cover the time in which the engine wrote. The load includes the engine's own.
    pub sample: HostSample,
    pub load: Option<Load>,
    pub model_mib: f64,
    pub mapped_weights_mib: Option<f64>,
    pub mapped_files: usize,
    pub owns_port: Option<bool>,
}

impl Observed {
    pub fn on_gpu(&self) -> bool {
        self.properties.backend != "CPU"
    }
}

/// An error ends with the engine's last words.
pub async fn observe(model: &LocalModel, dir: &Path) -> Result<Observed> {
    let port = host::free_port().context("cannot find a free port")?;
    let [program, file] = [&std::env::current_exe()?, &model.path].map(|path| path.to_string_lossy().into_owned());
    let argv = [&program, "serve", &file, "--port", &port.to_string(), "--context", "2048"].map(str::to_owned);
    let process = Process::spawn(&argv, &BTreeMap::new(), &dir.join("serve.log"), str::to_owned)?;
    let endpoint = Endpoint::parse(&format!("http://127.0.0.1:{port}"), None)?;
    let watched = tokio::time::timeout(TIMEOUT, watch(&process, &endpoint, port)).await;
    let watched = watched.unwrap_or_else(|_| Err(anyhow!("the engine did not finish in {} s", TIMEOUT.as_secs())));
    let observed = watched.map_err(|error| anyhow!("{error:#}\n{}", process.log_tail(LOG_LINES_SHOWN).trim()))?;
    Ok(Observed { model_mib: (model.path.metadata()?.len() >> 20) as f64, ..observed })
}

async fn watch(process: &Process, endpoint: &Endpoint, port: u16) -> Result<Observed> {
    let sampler = Sampler::start();
    let properties = loop {
        if let Some(status) = process.exited() {
            return Err(anyhow!("the engine ended ({status})"));
        }
        match Page::fetch(endpoint, "/props", None, TIMEOUT).await {
            Ok(page) => break Properties::deserialize(&page.json).context("cannot read the engine's /props")?,
            Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
        }
    };
    sampler.begin(Some(process.pid()));
    let load = tokio::task::spawn_blocking(|| Load::measure(BUSY_FOR, &AtomicBool::new(false)));
    let request =
        json!({"messages": [{"role": "user", "content": "Tell a story."}], "max_tokens": 16, "temperature": 0});
    while !load.is_finished() {
        let reply = Page::fetch(endpoint, "/v1/chat/completions", Some(&request), TIMEOUT).await?;
        ensure!(reply.is_success(), "a request failed with status {}: {}", reply.status, reply.text);
    }
    Ok(Observed {
        properties,
        sample: sampler.end(),
        load: load.await?,
        mapped_weights_mib: host::mapped_weights_mib(process.pid()),
        mapped_files: process.mapped_files().len(),
        owns_port: process.owns_port(port),
        ..Observed::default()
    })
}
