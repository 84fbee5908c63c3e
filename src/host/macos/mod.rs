//! Readings from macOS's own tools and from libproc. None needs root.

mod kernel;

use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

pub use kernel::{busy_s, cpu_s, is_virtual_mac, memory, pids, process, swapped_pages};

use super::reading::{Devices, Power};
use super::{apple, mapped};

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// macOS gives every orphan to launchd.
pub fn adopt_orphans(_command: &mut Command) {}

/// The footprint's mark covers a process's whole life.
pub fn reset_memory_mark(_pid: u32) {}

pub fn uncounted_mapped_bytes(pids: &[u32]) -> Option<u64> {
    let mappings: Vec<_> = pids.iter().flat_map(|&pid| kernel::mappings(pid)).collect();
    // Every process maps its own program.
    (!mappings.is_empty()).then(|| mapped::data_bytes(&mappings))
}

pub fn power() -> Power {
    let battery = output("/usr/bin/pmset", &["-g", "batt"]).unwrap_or_default();
    let settings = output("/usr/bin/pmset", &["-g"]).unwrap_or_default();
    let thermal = output("/usr/bin/notifyutil", &["-g", "com.apple.system.thermalpressurelevel"]).unwrap_or_default();
    apple::power(&battery, &settings, &thermal)
}

fn accelerators() -> String {
    output("/usr/sbin/ioreg", &["-r", "-d", "1", "-w", "0", "-c", "IOAccelerator"]).unwrap_or_default()
}

pub fn gpus() -> Vec<String> {
    apple::gpus(&accelerators())
}

pub fn gpu_percent() -> Option<f64> {
    apple::gpu_percent(&accelerators())
}

pub fn owns_port(pids: &[u32], port: u16) -> Option<bool> {
    // lsof does not show other users' sockets, so learn first whether anything listens.
    TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), Duration::from_secs(1)).ok()?;
    let listed = output("/usr/sbin/lsof", &["-nP", &format!("-iTCP:{port}"), "-sTCP:LISTEN", "-t"])?;
    let holders: Vec<u32> = listed.lines().filter_map(|line| line.parse().ok()).collect();
    Some(!holders.is_empty() && holders.iter().all(|holder| pids.contains(holder)))
}

/// The files that a process has mapped, its libraries among them.
pub fn mapped_files(pid: u32) -> Vec<PathBuf> {
    let listed = output("/usr/sbin/lsof", &["-a", "-p", &pid.to_string(), "-d", "txt", "-Fn"]).unwrap_or_default();
    listed.lines().filter_map(|line| line.strip_prefix('n')).map(PathBuf::from).collect()
}

/// The power of the whole chip: CPU, GPU and Neural Engine.
#[derive(Default)]
pub struct Meter {
    #[cfg(target_arch = "aarch64")]
    sampler: Option<Option<macmon::Sampler>>,
}

impl Meter {
    pub fn read(&mut self, engine: &[u32]) -> Devices {
        if engine.is_empty() { Devices::default() } else { self.chip().unwrap_or_default() }
    }

    #[cfg(target_arch = "aarch64")]
    fn chip(&mut self) -> Option<Devices> {
        let sampler = self.sampler.get_or_insert_with(|| macmon::Sampler::new().ok()).as_mut()?;
        // With no interval to wait for, it reports on the time since the previous call.
        let metrics = sampler.get_metrics(0).ok()?;
        // The CPU's counter can stop while the GPU's runs, and a total without the CPU would be too low.
        let meter_moved = metrics.cpu_power > 0.0;
        Some(Devices { watts: Some(metrics.all_power.into()), meter_moved, ..Devices::default() })
    }

    #[cfg(not(target_arch = "aarch64"))]
    fn chip(&mut self) -> Option<Devices> {
        None
    }
}
