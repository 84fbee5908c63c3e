//! The OpenAI-compatible server: starting it, and stopping it cleanly.

mod blocks;
mod error;
mod message;
mod messages;
mod reply;
mod responses;
mod routes;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use tokio::runtime::{self, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;

use crate::engine::Engine;
use crate::settings::Settings;

/// How long the last events of open streams get to reach their clients.
const FAREWELL: Duration = Duration::from_millis(500);

/// The engine failed after it had started. Every other error of `serve` is one of settings or files.
#[derive(Debug, thiserror::Error)]
#[error("the engine crashed")]
pub struct Crashed;

/// Serves until SIGINT or SIGTERM, then writes the cache and returns.
pub fn serve(settings: Settings) -> Result<()> {
    let server = Server::start(settings)?;
    server.runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (engine, address) = (&server.engine, server.address);
        let property = |name: &str| engine.properties[name].as_str().unwrap_or_default();
        note!(
            "serving {} at http://{address}/v1 ({}, drafting: {}, {} x {} tokens)",
            engine.name,
            property("backend"),
            property("draft"),
            engine.properties["total_slots"],
            engine.context
        );
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = engine.ended() => {}
        }
        anyhow::Ok(())
    })?;
    server.stop()
}

/// A running server. Dropping it stops it.
pub struct Server {
    address: SocketAddr,
    engine: Arc<Engine>,
    serving: Option<JoinHandle<std::io::Result<()>>>,
    runtime: Runtime,
}

impl Server {
    /// Returns once the model is loaded and the port is open. Call it outside any async runtime.
    pub fn start(settings: Settings) -> Result<Self> {
        let api_key = settings.api_key_env.as_deref().map(api_key).transpose()?;
        let wanted = SocketAddr::new(settings.host, settings.port);
        let bind =
            || TcpListener::bind(wanted).with_context(|| format!("cannot listen on {wanted}; try another --port"));
        // A taken port is reported before the long load, but stays closed until there is something behind it.
        drop(bind()?);
        if !settings.host.is_loopback() && api_key.is_none() {
            note!("warning: anyone who can reach {} can use this server; --api-key-env sets a key", settings.host);
        }
        let engine = Arc::new(Engine::start(&settings)?);

        // One thread delivers all tokens, so that the cores stay with the model.
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(1).max_blocking_threads(4).thread_stack_size(16 << 20).enable_all().build()?;
        let listener = bind()?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
        let watched = engine.clone();
        let serving = axum::serve(listener, routes::router(engine.clone(), api_key))
            .with_graceful_shutdown(async move { watched.ended().await });
        Ok(Self { address, engine, serving: Some(runtime.spawn(serving.into_future())), runtime })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Ends the open requests, writes the cache and closes the port.
    pub fn stop(mut self) -> Result<()> {
        Ok(self.shut_down()?)
    }

    fn shut_down(&mut self) -> Result<(), Crashed> {
        let clean = self.engine.stop();
        if let Some(serving) = self.serving.take() {
            let _ = self.runtime.block_on(async { tokio::time::timeout(FAREWELL, serving).await });
        }
        if clean { Ok(()) } else { Err(Crashed) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.shut_down();
    }
}

fn api_key(variable: &str) -> Result<String> {
    let key = std::env::var(variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
    key.with_context(|| format!("--api-key-env names {variable}, which is not set; export the key in it"))
}
