//! What the machine is. Nothing here names the machine or its user.

use std::thread;

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, Product, RefreshKind, System};

use super::os;
use crate::model::HostFacts;

pub fn facts() -> HostFacts {
    // On a Mac these two each wait for other programs.
    let (gpus, power) = thread::scope(|scope| {
        let gpus = scope.spawn(os::gpus);
        let power = os::power();
        (gpus.join().unwrap_or_default(), power)
    });
    let wanted =
        RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()).with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted).ok();
    let chip = system.as_ref().and_then(|system| named(system.cpus().first()?.brand()));
    HostFacts {
        chip: if os::is_virtual_mac() { Some(HostFacts::virtual_chip(chip)) } else { chip },
        model: Product::name().ok().and_then(|name| named(&name)),
        cores: Some(cores()),
        memory_mib: system.map(|system| system.total_memory() >> 20).filter(|&mib| mib > 0),
        os: os_name(),
        arch: std::env::consts::ARCH.to_owned(),
        gpus,
        on_battery: power.on_battery,
        low_power: power.low_power,
        thermal: power.thermal.map(str::to_owned),
    }
}

/// The logical cores that this process may use.
pub fn cores() -> u32 {
    thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

fn named(name: &str) -> Option<String> {
    Some(name.trim().to_owned()).filter(|name| !name.is_empty())
}

fn os_name() -> Option<String> {
    let version = System::os_version().unwrap_or_default();
    if cfg!(target_os = "macos") {
        return named(&format!("macOS {version}"));
    }
    let distribution = named(&format!("{} {version}", System::name().unwrap_or_default()));
    // A kernel built at home may carry its builder's name after the number.
    let kernel = System::kernel_version().ok()?;
    let kernel = format!("Linux {}", kernel.split(['-', '+']).next()?);
    Some(distribution.map_or(kernel.clone(), |distribution| format!("{distribution} ({kernel})")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn this_machine_has_an_os_cores_and_memory() {
        let facts = super::facts();
        assert!(facts.os.is_some_and(|os| os.contains("Linux") || os.starts_with("macOS ")));
        assert!(facts.cores >= Some(1));
        assert!(facts.memory_mib > Some(256) && facts.memory_mib < Some(64 << 20));
    }
}
