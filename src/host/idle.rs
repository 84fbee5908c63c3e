//! Whether anything else is using the machine.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::reading::merge;
use super::{facts, os};

/// The kernel counts CPU time in 10 ms ticks, so a shorter look is mostly rounding.
const STEP: Duration = Duration::from_millis(250);
const IDLE_GPU_PERCENT: f64 = 10.0;

/// What everything but bench is doing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Load {
    /// Mean cores kept busy, or taken by the hypervisor.
    pub cores: f64,
    pub gpu_percent: Option<f64>,
}

impl Load {
    /// Watches for `span`. `None` if `stop` is raised meanwhile, or the system does not tell.
    pub fn measure(span: Duration, stop: &AtomicBool) -> Option<Self> {
        let others_s = || Some(os::busy_s()? - os::cpu_s(std::process::id())?);
        let (start, before) = (Instant::now(), others_s()?);
        while let Some(left) = span.checked_sub(start.elapsed()) {
            if stop.load(Ordering::Relaxed) {
                return None;
            }
            sleep(left.min(Duration::from_millis(50)));
        }
        let cores = ((others_s()? - before) / start.elapsed().as_secs_f64()).max(0.0);
        Some(Self { cores, gpu_percent: os::gpu_percent() })
    }

    pub fn is_idle(&self) -> bool {
        self.is_idle_on(facts::cores())
    }

    /// A desktop at rest keeps part of a core busy, and a larger one more.
    fn is_idle_on(&self, cores: u32) -> bool {
        self.cores <= (0.05 * f64::from(cores)).max(0.3) && self.gpu_percent.is_none_or(|gpu| gpu <= IDLE_GPU_PERCENT)
    }
}

/// Waits until the CPU, and the GPU where it is visible, have been idle for `idle`.
///
/// False if that has not happened within `patience` (or `idle`, if that is longer), or once `stop` is raised.
pub fn wait_until_idle(idle: Duration, patience: Duration, stop: &AtomicBool) -> bool {
    let steps = |span: Duration| span.div_duration_f64(STEP).ceil() as usize;
    let loads = std::iter::from_fn(|| Load::measure(STEP, stop)).take(steps(patience.max(idle)));
    idle.is_zero() || settles(loads, steps(idle), facts::cores())
}

/// Whether some `needed` loads in a row are idle on average, and at their end. One blip does not restart a long wait.
fn settles(mut loads: impl Iterator<Item = Load>, needed: usize, cores: u32) -> bool {
    let mut window = VecDeque::new();
    loads.any(|load| {
        window.push_back(load);
        if window.len() > needed {
            window.pop_front();
        }
        let gpu_sum = window.iter().fold(None, |sum, load| merge(sum, load.gpu_percent, |a, b| a + b));
        let mean = Load {
            cores: window.iter().map(|load| load.cores).sum::<f64>() / needed as f64,
            gpu_percent: gpu_sum.map(|sum| sum / needed as f64),
        };
        window.len() == needed && load.is_idle_on(cores) && mean.is_idle_on(cores)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu(cores: &[f64]) -> impl Iterator<Item = Load> {
        cores.iter().map(|&cores| Load { cores, gpu_percent: None })
    }

    #[test]
    fn the_whole_span_must_be_idle() {
        assert!(!settles(cpu(&[2.0, 2.0, 0.0, 0.0, 0.0]), 4, 2));
        assert!(settles(cpu(&[2.0, 2.0, 0.0, 0.0, 0.0, 0.0]), 4, 2));
    }

    #[test]
    fn a_blip_is_forgiven_unless_it_comes_last() {
        assert!(settles(cpu(&[0.0, 0.8, 0.0, 0.0]), 4, 2));
        assert!(!settles(cpu(&[0.0, 0.0, 0.0, 0.8]), 4, 2));
    }

    #[test]
    fn a_busy_gpu_is_not_idle() {
        assert!(!Load { cores: 0.0, gpu_percent: Some(60.0) }.is_idle_on(12));
        assert!(Load { cores: 0.5, gpu_percent: Some(3.0) }.is_idle_on(12));
    }

    #[test]
    fn an_interruption_ends_an_endless_wait() {
        assert!(!wait_until_idle(Duration::MAX, Duration::MAX, &AtomicBool::new(true)));
    }
}
