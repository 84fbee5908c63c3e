//! Whether the built-in engine, and what bench reads of the host, work on this machine.
//!
//! One server is asked what it runs on, and kept busy while the host is probed. Then small comparisons change one
//! setting at a time, and the verdict on their text says whether the setting broke anything.

mod comparisons;
mod probes;
mod server;

use std::path::Path;

use anyhow::Result;
use bench_engine::models::LocalModel;

use crate::host;
use crate::interrupt::{self, Interrupted};
use crate::model::HostFacts;
use server::Observed;

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Passed,
    /// There was nothing to try it on. That is no pass.
    NotRun,
    Inconclusive,
    Failed,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    /// It may quote an engine's log, and so hold paths.
    pub finding: String,
}

#[derive(Debug)]
pub struct SelfTest {
    pub host: HostFacts,
    pub checks: Vec<Check>,
}

impl Check {
    fn new(name: &'static str, status: Status, finding: impl Into<String>) -> Self {
        Self { name, status, finding: finding.into() }
    }
}

impl SelfTest {
    pub fn worst(&self) -> Status {
        self.checks.iter().map(|check| check.status).max().unwrap_or(Status::NotRun)
    }
}

/// Writes its logs and runs into `dir`. A broken engine is a failed check, and not an error.
pub fn run(model: &LocalModel, dir: &Path) -> Result<SelfTest> {
    let host = host::facts();
    let checks = match interruptible(server::observe(model, dir)) {
        Ok(observed) => {
            let mut checks = vec![backend(&observed, expected_gpu()), cost_curve(&observed)];
            checks.extend(comparisons::run(model, observed.on_gpu(), dir)?);
            checks.extend(probes::check(&host, &observed, probes::Platform::of(&host)));
            checks
        }
        Err(error) if error.is::<Interrupted>() => return Err(error),
        Err(error) => vec![
            Check::new("back end", Status::Failed, format!("{error:#}")),
            Check::new("all others", Status::NotRun, "they need an engine that answers"),
        ],
    };
    Ok(SelfTest { host, checks })
}

fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    interrupt::watch()?;
    interrupt::block_on(async { interrupt::unless_asked(work).await? })
}

/// The GPU back end that this build is meant to use.
fn expected_gpu() -> Option<&'static str> {
    let wanted = [
        ("CUDA", cfg!(feature = "cuda")),
        ("Vulkan", cfg!(feature = "vulkan")),
        ("Metal", cfg!(all(target_os = "macos", target_arch = "aarch64"))),
    ];
    wanted.into_iter().find_map(|(name, is_wanted)| is_wanted.then_some(name))
}

fn backend(observed: &Observed, expected_gpu: Option<&str>) -> Check {
    let properties = &observed.properties;
    let found = format!(
        "{} on {}, {}",
        properties.backend,
        properties.device,
        crate::text::count(properties.threads, "thread")
    );
    match expected_gpu {
        Some(gpu) if !observed.on_gpu() => {
            Check::new("back end", Status::Failed, format!("{found}, although this build is for {gpu}"))
        }
        _ => Check::new("back end", Status::Passed, found),
    }
}

/// The planner of drafts needs the time of at least two sizes of pass.
fn cost_curve(observed: &Observed) -> Check {
    let curve = &observed.properties.cost_curve;
    let points: Vec<_> = curve.iter().map(|pass| format!("{}: {:.1}", pass.tokens, 1e3 * pass.seconds)).collect();
    let is_sound = curve.len() >= 2 && curve.iter().all(|pass| pass.seconds > 0.0);
    let finding = format!("ms for a pass of n tokens, {}", points.join(", "));
    Check::new("cost curve", if is_sound { Status::Passed } else { Status::Failed }, finding)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(backend: &str) -> Observed {
        let mut observed = Observed::default();
        observed.properties.backend = backend.to_owned();
        observed
    }

    #[test]
    fn a_build_for_a_gpu_fails_on_the_cpu() {
        assert_eq!(backend(&on("CPU"), Some("Metal")).status, Status::Failed);
        assert_eq!(backend(&on("Metal"), Some("Metal")).status, Status::Passed);
        assert_eq!(backend(&on("CPU"), None).status, Status::Passed);
    }

    #[test]
    fn a_pass_that_took_no_time_was_not_waited_for() {
        let status = |seconds: &[f64]| {
            let mut observed = on("Metal");
            let passes = seconds.iter().zip(1..).map(|(&seconds, tokens)| server::Pass { tokens, seconds });
            observed.properties.cost_curve = passes.collect();
            cost_curve(&observed).status
        };
        assert_eq!(
            [status(&[0.01, 0.02]), status(&[0.01, 0.0]), status(&[])],
            [Status::Passed, Status::Failed, Status::Failed]
        );
    }
}
