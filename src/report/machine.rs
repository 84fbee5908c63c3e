//! A host in words.

use crate::store::HostFacts;

pub fn memory_gb(host: &HostFacts) -> Option<f64> {
    host.memory_mib.map(|mib| mib as f64 / 1024.0)
}

fn memory(host: &HostFacts) -> Option<String> {
    memory_gb(host).map(|gb| format!("{gb:.0} GB"))
}

/// The chip, and any GPUs that are not part of it.
fn processors(host: &HostFacts) -> Option<String> {
    join(crate::lists::distinct(host.chip.iter().chain(&host.gpus)).into_iter().map(|name| Some(name.clone())))
}

/// `Apple M4 Pro, 48 GB`.
pub fn short(host: &HostFacts) -> Option<String> {
    join([processors(host), memory(host)])
}

/// `Apple M4 Pro (48 GB)`.
pub fn inline(host: &HostFacts) -> Option<String> {
    processors(host).zip(memory(host)).map(|(chip, memory)| format!("{chip} ({memory})")).or_else(|| short(host))
}

/// `Mac16,11, Apple M4 Pro, 48 GB, macOS 26.5.1, on AC power`.
pub fn full(host: &HostFacts) -> Option<String> {
    let power = host.on_battery.map(|on_battery| if on_battery { "on battery" } else { "on AC power" }.to_owned());
    join([host.model.clone(), short(host), host.os.clone(), power])
}

fn join(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    parts.into_iter().flatten().reduce(|all, part| format!("{all}, {part}"))
}
