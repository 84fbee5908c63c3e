//! The pause before an engine starts, so that each one meets the same machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::progress::Progress;
use crate::host;
use crate::model::Plan;

/// Ends the wait if the run is interrupted.
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Returns whether the machine became idle, if the plan asks to wait for that.
pub async fn before(arm: &str, plan: &Plan, progress: &Progress) -> Option<bool> {
    progress.doing(format!("resting before {arm}"));
    tokio::time::sleep(Duration::from_secs_f64(plan.rest)).await;
    let idle = Some(Duration::from_secs_f64(plan.idle)).filter(|idle| !idle.is_zero())?;
    progress.doing(format!("waiting for an idle machine before {arm}"));
    let guard = StopOnDrop(Arc::default());
    let stop = Arc::clone(&guard.0);
    tokio::task::spawn_blocking(move || host::wait_until_idle(idle, 6 * idle, &stop)).await.ok()
}
