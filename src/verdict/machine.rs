//! A host in words.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::address::is_loopback;
use crate::lists::{first_few, group_by, join};
use crate::model::{ArmSummary, HostFacts};
use crate::text::count;

const MOST_ARMS: usize = 8;

pub fn memory_gb(host: &HostFacts) -> Option<f64> {
    host.memory_mib.map(|mib| mib as f64 / 1024.0)
}

fn memory(host: &HostFacts) -> Option<String> {
    memory_gb(host).map(|gb| format!("{gb:.0} GB"))
}

/// What a GPU's name adds to that of the chip, if it is part of the chip.
fn within_chip<'a>(gpu: &'a str, host: &HostFacts) -> Option<&'a str> {
    gpu.strip_prefix(host.chip.as_deref()?)
}

/// The chip, and any GPUs that are not part of it: `AMD EPYC 9654, 8× NVIDIA H100`.
fn processors(host: &HostFacts) -> Option<String> {
    let gpus = group_by(host.gpus.iter().filter(|gpu| within_chip(gpu, host).is_none()), |&gpu| gpu);
    let named =
        |(gpu, all): (&String, Vec<_>)| if all.len() > 1 { format!("{}× {gpu}", all.len()) } else { gpu.clone() };
    listed([host.chip.clone()].into_iter().chain(gpus.into_iter().map(named).map(Some)))
}

/// `Apple M4 Pro, 48 GB`.
pub fn short(host: &HostFacts) -> Option<String> {
    listed([processors(host), memory(host)])
}

/// `Apple M4 Pro (48 GB)`.
pub fn inline(host: &HostFacts) -> Option<String> {
    processors(host).zip(memory(host)).map(|(chip, memory)| format!("{chip} ({memory})")).or_else(|| short(host))
}

/// `Mac16,11, Apple M4 Pro, 48 GB, 20 GPU cores, macOS 26.5.1, on AC power`.
pub fn full(host: &HostFacts) -> Option<String> {
    let power = host.on_battery.map(|on_battery| if on_battery { "on battery" } else { "on AC power" }.to_owned());
    listed([host.model.clone(), short(host), gpu_cores(host), host.os.clone(), power])
}

/// `Apple M4 Pro, 14 cores, 48 GB`. The published formats keep the chip's name as the system gives it.
fn for_readers(host: &HostFacts) -> Option<String> {
    let cores = host.cores.map(|cores| count(cores as usize, "core"));
    listed([processors(host).map(|names| without_boilerplate(&names)), cores, memory(host)])
}

/// `Intel Xeon 8481C` for `Intel(R) Xeon(R) 8481C CPU @ 2.70GHz`.
pub fn without_boilerplate(name: &str) -> String {
    static BOILERPLATE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\((R|TM)\)| CPU\b| @ [\d.]+GHz| (\d+-Cores? )?Processor\b").expect("a valid pattern")
    });
    BOILERPLATE.replace_all(name, "").into_owned()
}

/// What [`of_arms`] leaves out: `20 GPU cores, Mac16,11, macOS 26.5.1`.
pub fn details(host: &HostFacts) -> Option<String> {
    listed([gpu_cores(host), host.model.clone(), host.os.clone()])
}

/// One Apple chip is sold with GPUs of several sizes.
fn gpu_cores(host: &HostFacts) -> Option<String> {
    let cores = host.gpus.iter().find_map(|gpu| within_chip(gpu, host)?.strip_prefix(" (")?.strip_suffix(" cores)"))?;
    Some(format!("{cores} GPU cores"))
}

/// The machine that these arms ran on. `fit` trims each name, so that it cannot cut the caveat.
pub fn of_arms<'a>(
    host: &HostFacts,
    arms: impl IntoIterator<Item = &'a ArmSummary>,
    fit: fn(&str) -> String,
) -> Option<String> {
    let machine = for_readers(host).map(|machine| fit(&machine));
    let remote: Vec<String> = arms.into_iter().filter(|arm| is_remote(arm)).map(|arm| fit(&arm.name)).collect();
    if remote.is_empty() {
        return machine;
    }
    let client = machine.map_or("machine ".to_owned(), |machine| format!("client on {machine}; "));
    Some(format!("{client}unknown for {}", first_few(&remote, MOST_ARMS)))
}

/// The host's facts are the client's, so they say nothing of an arm that was reached over a network.
pub fn is_remote(arm: &ArmSummary) -> bool {
    let url = arm.identity.url.as_deref().filter(|_| !arm.identity.started);
    url.and_then(|url| reqwest::Url::parse(url).ok())
        .is_some_and(|url| !is_loopback(url.host_str().unwrap_or_default()))
}

fn listed(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    Some(join(parts.into_iter().flatten(), ", ")).filter(|list| !list.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(chip: &str, gpus: &[&str]) -> HostFacts {
        let gpus = gpus.iter().map(|gpu| gpu.to_string()).collect();
        HostFacts { chip: Some(chip.into()), gpus, memory_mib: Some(48 << 10), ..Default::default() }
    }

    #[test]
    fn a_macs_gpu_is_part_of_its_chip() {
        let mac = host("Apple M4 Pro", &["Apple M4 Pro (20 cores)"]);
        assert_eq!(inline(&mac).unwrap(), "Apple M4 Pro (48 GB)");
        assert_eq!(full(&mac).unwrap(), "Apple M4 Pro, 48 GB, 20 GPU cores");
    }

    #[test]
    fn readers_get_the_cores_and_no_trade_marks() {
        let name = |chip| for_readers(&HostFacts { cores: Some(8), ..host(chip, &[]) }).unwrap();
        assert_eq!(name("Intel(R) Core(TM) i7-9700K CPU @ 3.60GHz"), "Intel Core i7-9700K, 8 cores, 48 GB");
        assert_eq!(name("AMD EPYC 9654 96-Core Processor"), "AMD EPYC 9654, 8 cores, 48 GB");
    }

    #[test]
    fn equal_gpus_are_counted() {
        assert_eq!(short(&host("EPYC", &["H100", "H100", "T4"])).unwrap(), "EPYC, 2× H100, T4, 48 GB");
    }
}
