//! What each operating system's module reports.

pub const MIB: f64 = (1 << 20) as f64;

/// A live process. Zombies are not reported.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ProcessInfo {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    /// Its start, in the system's own unit. With the pid it names one process for good.
    pub born: u64,
}

/// One process's memory, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Memory {
    pub resident: Level,
    pub footprint: Option<Level>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Level {
    pub now: u64,
    /// The kernel's high-water mark, or 0 where it keeps none.
    pub mark: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Power {
    pub on_battery: Option<bool>,
    pub low_power: Option<bool>,
    pub thermal: Option<&'static str>,
    pub throttled: Option<bool>,
}

/// The devices that an engine runs on.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Devices {
    /// The mean since the previous reading.
    pub watts: Option<f64>,
    /// The meter counted something. One reading of 0 W may be true, or made up for by the next. A meter that reads
    /// nothing else has stopped, as in a virtual machine.
    pub meter_moved: bool,
    pub gpu_used_mib: Option<f64>,
    pub gpu_free_mib: Option<f64>,
    pub throttled: Option<bool>,
}

/// Combines two readings, either of which may be missing.
pub fn merge<T>(a: Option<T>, b: Option<T>, combine: impl FnOnce(T, T) -> T) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(combine(a, b)),
        (a, b) => a.or(b),
    }
}

/// Whether either reading says yes; unknown only if both are.
pub fn either(a: Option<bool>, b: Option<bool>) -> Option<bool> {
    a.max(b)
}
