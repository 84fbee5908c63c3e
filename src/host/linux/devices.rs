//! NVIDIA GPUs through NVML, which is loaded at run time, and the CPU's thermal throttle.

use std::collections::HashMap;
use std::ops::Add;
use std::sync::LazyLock;
use std::time::Instant;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::{Device, Nvml};

use super::{entries, process, read};
use crate::host::reading::{Devices, MIB, either, merge};

/// Reaching the power cap is how a GPU normally runs under load, so it is not among these.
const THROTTLED: ThrottleReasons = ThrottleReasons::HW_SLOWDOWN
    .union(ThrottleReasons::SW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);

fn devices() -> impl Iterator<Item = Device<'static>> {
    static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());
    NVML.iter().flat_map(|nvml| (0..nvml.device_count().unwrap_or(0)).filter_map(|i| nvml.device_by_index(i).ok()))
}

pub fn gpus() -> Vec<String> {
    // Starting NVML can take a second a GPU, so ask the driver's files first.
    let model = |text: String| text.lines().find_map(|line| Some(line.strip_prefix("Model:")?.trim().to_owned()));
    let mut names: Vec<String> =
        entries("/proc/driver/nvidia/gpus").filter_map(|gpu| model(read(gpu.join("information"))?)).collect();
    if names.is_empty() {
        names.extend(devices().filter_map(|device| device.name().ok()));
    }
    names.sort();
    names
}

/// The use of the busiest GPU.
pub fn gpu_percent() -> Option<f64> {
    devices().filter_map(|device| device.utilization_rates().ok()).map(|rates| rates.gpu).max().map(f64::from)
}

#[derive(Default)]
pub struct Meter {
    /// Each GPU's last energy counter, in millijoules.
    energy: HashMap<usize, (Instant, u64)>,
    throttle_events: Option<u64>,
}

impl Meter {
    /// Reads the GPUs that `engine` runs on.
    pub fn read(&mut self, engine: &[u32]) -> Devices {
        let mut total = Devices { throttled: self.cpu_throttled(), ..Devices::default() };
        let earlier = std::mem::take(&mut self.energy);
        for (index, device) in devices().enumerate().filter(|(_, device)| runs_on(engine, device)) {
            let memory = device.memory_info().ok();
            let mib = |bytes: u64| bytes as f64 / MIB;
            total.gpu_used_mib = merge(total.gpu_used_mib, memory.as_ref().map(|memory| mib(memory.used)), f64::add);
            total.gpu_free_mib = merge(total.gpu_free_mib, memory.map(|memory| mib(memory.free)), f64::add);
            let throttled = device.current_throttle_reasons().ok().map(|reasons| reasons.intersects(THROTTLED));
            total.throttled = either(total.throttled, throttled);
            self.energy.extend(device.total_energy_consumption().ok().map(|mj| (index, (Instant::now(), mj))));
        }
        let watts = self.energy.iter().map(|(index, &(now, mj))| {
            let &(then, earlier_mj) = earlier.get(index)?;
            Some(mj.checked_sub(earlier_mj)? as f64 / 1000.0 / (now - then).as_secs_f64())
        });
        if !self.energy.is_empty() {
            total.watts = watts.sum();
            total.meter_moved = total.watts > Some(0.0);
        }
        total
    }

    /// Intel CPUs count the times that they were too hot.
    fn cpu_throttled(&mut self) -> Option<bool> {
        let now = read("/sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count")?.parse().ok()?;
        Some(self.throttle_events.replace(now)? < now)
    }
}

fn runs_on(engine: &[u32], device: &Device) -> bool {
    // In a container NVML gives the host's pids, so one that names no process here may be the engine.
    let may_be_engine = |pid| engine.contains(&pid) || process(pid).is_none();
    !engine.is_empty()
        && (device.running_compute_processes().into_iter().flatten().any(|user| may_be_engine(user.pid))
            || device.running_graphics_processes().into_iter().flatten().any(|user| engine.contains(&user.pid)))
}
