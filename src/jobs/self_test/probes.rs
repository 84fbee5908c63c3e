//! Every reading that bench takes of the host, held against what this kind of machine must give.

use super::server::Observed;
use super::{Check, Status};
use crate::model::HostFacts;
use crate::text;
use crate::verdict::number;

/// Each must give every reading that those before it must.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Platform {
    Linux,
    /// An Intel Mac or a virtual one.
    Mac,
    AppleSilicon,
}

impl Platform {
    pub fn of(host: &HostFacts) -> Self {
        match (cfg!(target_os = "macos"), host.arch == "aarch64" && !host.is_virtual_mac()) {
            (false, _) => Self::Linux,
            (true, false) => Self::Mac,
            (true, true) => Self::AppleSilicon,
        }
    }
}

/// `Err` holds a reading that cannot be true.
type Reading = Option<Result<String, String>>;

fn plain(text: Option<impl Into<String>>) -> Reading {
    text.map(|text| Ok(text.into()))
}

fn checked(text: String, is_plausible: bool, otherwise: &str) -> Result<String, String> {
    if is_plausible { Ok(text) } else { Err(format!("{text}, {otherwise}")) }
}

pub fn check(host: &HostFacts, observed: &Observed, platform: Platform) -> Vec<Check> {
    let judge = |(name, required_from, reading): (_, Option<Platform>, Reading)| match reading {
        Some(Ok(finding)) => Check::new(name, Status::Passed, finding),
        Some(Err(finding)) => Check::new(name, Status::Failed, finding),
        None if required_from.is_some_and(|from| platform >= from) => Check::new(name, Status::Failed, "no reading"),
        None => Check::new(name, Status::NotRun, "this machine gives no reading"),
    };
    readings(host, observed).into_iter().map(judge).collect()
}

/// Each reading's name, and the first platform that must have it.
fn readings(host: &HostFacts, observed: &Observed) -> Vec<(&'static str, Option<Platform>, Reading)> {
    let [any, mac, silicon] = [Platform::Linux, Platform::Mac, Platform::AppleSilicon].map(Some);
    let Observed { sample, load, .. } = observed;
    let either = |answer: Option<bool>, yes: &str, no: &str| plain(answer.map(|answer| if answer { yes } else { no }));
    let memory = |mib: Option<f64>| mib.map(|mib| checked(number::memory(mib), mib > 0.0, "for a running engine"));
    let peak = sample.memory_peak_mib().map(|peak| peak + observed.mapped_weights_mib.unwrap_or(0.0));
    // A GPU with memory of its own holds the weights where no process's size shows them.
    let weights_show = !observed.on_gpu() || observed.properties.backend == "Metal";
    let peak = peak.map(|mib| {
        checked(number::memory(mib), mib >= observed.model_mib || !weights_show, "which is less than the weights")
    });
    let cpu_load =
        load.map(|load| checked(format!("{:.2} cores", load.cores), load.cores > 0.0, "while the engine was writing"));
    let port = observed
        .owns_port
        .map(|owns| if owns { Ok("the engine's".to_owned()) } else { Err("not the engine's".to_owned()) });
    let files = Some(observed.mapped_files).filter(|&files| files > 0).map(|files| text::count(files, "file"));
    vec![
        ("chip", mac, plain(host.chip.as_ref())),
        ("model of machine", mac, plain(host.model.as_ref())),
        ("installed memory", any, plain(host.memory_mib.map(|mib| number::memory(mib as f64)))),
        ("GPU name", silicon, plain(Some(host.gpus.join(", ")).filter(|gpus| !gpus.is_empty()))),
        ("power source", silicon, either(host.on_battery, "battery", "mains")),
        ("low-power mode", None, either(host.low_power, "on", "off")),
        ("thermal state", silicon, plain(host.thermal.as_ref())),
        ("throttling", silicon, either(sample.throttled, "yes", "no")),
        ("CPU load", any, cpu_load),
        ("others' CPU load", any, plain(sample.other_cores.map(|cores| format!("{cores:.2} cores")))),
        ("GPU load", silicon, plain(load.and_then(|load| load.gpu_percent).map(|percent| format!("{percent:.0}%")))),
        ("resident size", any, memory(sample.resident_peak_mib)),
        ("footprint", mac, memory(sample.footprint_peak_mib)),
        ("mapped weights", mac, plain(observed.mapped_weights_mib.map(number::memory))),
        ("peak memory", any, peak),
        ("GPU memory", None, memory(sample.gpu_used_peak_mib)),
        ("swapping", any, plain(sample.swapped_mib.map(number::memory))),
        ("energy", silicon, plain(sample.energy_j.map(|joules| format!("{joules:.1} J")))),
        ("port's owner", any, port),
        ("mapped files", any, plain(files)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(name: &str, observed: &Observed, platform: Platform) -> Status {
        check(&HostFacts::default(), observed, platform).iter().find(|check| check.name == name).unwrap().status
    }

    #[test]
    fn a_missing_reading_fails_only_where_the_machine_has_one() {
        let statuses = |name| {
            [Platform::Linux, Platform::Mac, Platform::AppleSilicon].map(|it| status(name, &Observed::default(), it))
        };
        assert_eq!(statuses("energy"), [Status::NotRun, Status::NotRun, Status::Failed]);
        assert_eq!(statuses("footprint"), [Status::NotRun, Status::Failed, Status::Failed]);
        assert_eq!(statuses("CPU load"), [Status::Failed; 3]);
    }

    #[test]
    fn memory_that_leaves_the_weights_out_fails() {
        let with_mapped = |mib| {
            let mut observed = Observed { model_mib: 138.0, mapped_weights_mib: Some(mib), ..Observed::default() };
            observed.properties.backend = "Metal".into();
            observed.sample.footprint_peak_mib = Some(90.0);
            status("peak memory", &observed, Platform::AppleSilicon)
        };
        assert_eq!([with_mapped(138.0), with_mapped(0.0)], [Status::Passed, Status::Failed]);
    }
}
