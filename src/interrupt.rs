//! The one handler of Ctrl-C and SIGTERM. A job that has something to save watches for them, and so must every wait in it.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch::Sender;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A wrapper such as `timeout` passes one signal on twice.
const ECHO: Duration = Duration::from_secs(1);

static ASKED: LazyLock<Sender<bool>> = LazyLock::new(|| Sender::new(false));

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// From now on a first signal ends every wait of this module, and a second ends the process.
pub fn watch() -> Result<()> {
    static IS_WATCHING: Mutex<bool> = Mutex::new(false);
    let mut is_watching = IS_WATCHING.lock().unwrap_or_else(PoisonError::into_inner);
    if *is_watching {
        return Ok(());
    }
    let (ready, is_ready) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let failure = listen(|| drop(ready.send(Ok(()))));
        let _ = ready.send(failure);
    });
    is_ready.recv()??;
    *is_watching = true;
    Ok(())
}

/// Returns only if it cannot listen.
fn listen(ready: impl FnOnce()) -> Result<()> {
    runtime()?.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        ready();
        let mut first = None;
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            ASKED.send_replace(true);
            if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                std::process::exit(130);
            }
        }
    })
}

pub fn check() -> Result<(), Interrupted> {
    if *ASKED.borrow() { Err(Interrupted) } else { Ok(()) }
}

/// Drops `work` as soon as a signal has come.
pub async fn unless_asked<T>(work: impl Future<Output = T>) -> Result<T, Interrupted> {
    let mut asked = ASKED.subscribe();
    tokio::select! {
        biased;
        _ = async { drop(asked.wait_for(|&asked| asked).await) } => Err(Interrupted),
        done = work => Ok(done),
    }
}

/// Runs `work` on this thread alone: a second would take a core from the engine, and add its hand-overs to every time.
/// A download that `work` has abandoned is not waited for.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime()?;
    let done = runtime.block_on(work);
    runtime.shutdown_background();
    done
}

/// Asks `poll` until it gives a value, or a signal comes.
pub fn wait_for<T>(mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    loop {
        check()?;
        if let Some(value) = poll()? {
            return Ok(value);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}
