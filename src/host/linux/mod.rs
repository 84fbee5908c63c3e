//! Readings from `/proc` and `/sys`.

mod devices;

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{getpid, set_child_subreaper};

pub use devices::{Meter, gpu_percent, gpus};

use super::reading::{Level, Memory, Power, ProcessInfo};

/// `USER_HZ`, which is part of the kernel's interface.
const TICKS_PER_S: f64 = 100.0;

fn read(path: impl AsRef<Path>) -> Option<String> {
    // These files state no length, and a buffer that starts small would have the kernel render them in pieces.
    let mut bytes = Vec::with_capacity(8192);
    File::open(path).ok()?.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_end().to_owned())
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The number after `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

pub fn pids() -> Vec<u32> {
    entries("/proc").filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect()
}

pub fn process(pid: u32) -> Option<ProcessInfo> {
    parse_stat(pid, &read(format!("/proc/{pid}/stat"))?).map(|(info, _)| info)
}

/// Makes the command's process the parent of every orphan among its descendants.
pub fn adopt_orphans(command: &mut Command) {
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(|| set_child_subreaper(Some(getpid())).or(Ok(()))) };
}

/// CPU seconds of a process and of the children that it has reaped.
pub fn cpu_s(pid: u32) -> Option<f64> {
    parse_stat(pid, &read(format!("/proc/{pid}/stat"))?).map(|(_, cpu_s)| cpu_s)
}

fn parse_stat(pid: u32, stat: &str) -> Option<(ProcessInfo, f64)> {
    // The program's name may hold spaces and brackets. Fields are numbered as in proc_pid_stat(5).
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let number = |n: usize| fields.get(n - 3)?.parse::<u64>().ok();
    // The main thread turns zombie while the others may still hold memory and sockets.
    if matches!(*fields.first()?, "Z" | "X") && number(20)? <= 1 {
        return None;
    }
    let ticks: u64 = (14..=17).map(number).sum::<Option<u64>>()?;
    let info = ProcessInfo { pid, parent: number(4)? as u32, group: number(5)? as u32, born: number(22)? };
    Some((info, ticks as f64 / TICKS_PER_S))
}

pub fn memory(pid: u32) -> Option<Memory> {
    let status = read(format!("/proc/{pid}/status"))?;
    let resident = Level { now: field(&status, "VmRSS:")? << 10, mark: field(&status, "VmHWM:").unwrap_or(0) << 10 };
    Some(Memory { resident, footprint: None })
}

/// Lowers a process's high-water mark to its present size. No page is touched.
pub fn reset_memory_mark(pid: u32) {
    let _ = fs::write(format!("/proc/{pid}/clear_refs"), "5");
}

/// The resident size has the pages of mapped files already.
pub fn uncounted_mapped_bytes(_pids: &[u32]) -> Option<u64> {
    None
}

pub fn is_virtual_mac() -> bool {
    false
}

/// The files that a process has mapped, its libraries among them.
pub fn mapped_files(pid: u32) -> Vec<PathBuf> {
    let maps = read(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.lines().filter_map(|line| Some(line[line.find('/')?..].into())).collect()
}

/// CPU seconds that the whole machine has spent working, or lost to its hypervisor.
pub fn busy_s() -> Option<f64> {
    parse_busy_s(&read("/proc/stat")?)
}

fn parse_busy_s(stat: &str) -> Option<f64> {
    let ticks = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace().map(|word| word.parse().ok());
    let ticks: Vec<u64> = ticks.collect::<Option<_>>()?;
    let [user, nice, system, _idle, _iowait, irq, softirq, steal, ..] = ticks[..] else { return None };
    Some((user + nice + system + irq + softirq + steal) as f64 / TICKS_PER_S)
}

/// Pages moved to or from swap since boot.
pub fn swapped_pages() -> Option<u64> {
    let vmstat = read("/proc/vmstat")?;
    Some(field(&vmstat, "pswpin ")? + field(&vmstat, "pswpout ")?)
}

pub fn power() -> Power {
    let low_power = read("/sys/firmware/acpi/platform_profile").map(|profile| profile == "low-power");
    Power { on_battery: on_battery(Path::new("/sys/class/power_supply")), low_power, ..Power::default() }
}

fn on_battery(supplies: &Path) -> Option<bool> {
    let is = |supply: &Path, key: &str, value: &str| read(supply.join(key)).is_some_and(|text| text == value);
    entries(supplies)
        // A wireless mouse has a battery too.
        .filter(|supply| !is(supply, "scope", "Device"))
        .map(|supply| is(&supply, "type", "Battery") && is(&supply, "status", "Discharging"))
        .max()
}

/// Whether `pids` hold every socket that would take a loopback connection to `port`.
pub fn owns_port(pids: &[u32], port: u16) -> Option<bool> {
    let tables: Vec<String> = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(read).collect();
    let mut sockets: Vec<PathBuf> = tables.iter().flat_map(|table| listeners(table, port)).collect();
    if sockets.is_empty() {
        return None;
    }
    let mut hidden = false;
    for pid in pids {
        let folder = format!("/proc/{pid}/fd");
        hidden |= fs::read_dir(&folder).is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
        for target in entries(folder).filter_map(|descriptor| fs::read_link(descriptor).ok()) {
            sockets.retain(|socket| *socket != target);
        }
    }
    (sockets.is_empty() || !hidden).then_some(sockets.is_empty())
}

/// The sockets on `port` that listen on 127.0.0.1 or on every address, as `/proc/PID/fd` names them.
fn listeners(table: &str, port: u16) -> impl Iterator<Item = PathBuf> {
    const LISTENING: &str = "0A";
    let loopback = format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]));
    table.lines().filter_map(move |line| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let (address, its_port) = columns.get(1)?.split_once(':')?;
        let reachable = address.ends_with(&loopback) || address.bytes().all(|digit| digit == b'0');
        let listening = *columns.get(3)? == LISTENING && u16::from_str_radix(its_port, 16) == Ok(port);
        (reachable && listening).then_some(format!("socket:[{}]", columns.get(9)?).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_does_not_shift_the_fields() {
        let stat = |state: &str, threads: u32| {
            format!("9 (a) Z (b) {state} 7 8 8 0 -1 0 0 0 0 0 100 20 3 2 20 0 {threads} 0 5555 0 0")
        };
        let alive = Some((ProcessInfo { pid: 9, parent: 7, group: 8, born: 5555 }, 1.25));
        assert_eq!(parse_stat(9, &stat("S", 1)), alive);
        assert_eq!(parse_stat(9, &stat("Z", 3)), alive);
        assert_eq!(parse_stat(9, &stat("Z", 1)), None);
    }

    #[test]
    fn stolen_time_is_busy_and_waiting_for_a_disk_is_not() {
        assert_eq!(parse_busy_s("cpu  100 10 20 9000 700 1 4 65 50 0\ncpu0 1 1"), Some(2.0));
    }

    #[test]
    fn only_the_machines_own_battery_counts() {
        let supplies = tempfile::tempdir().unwrap();
        let add = |name: &str, keys: &[(&str, &str)]| {
            fs::create_dir_all(supplies.path().join(name)).unwrap();
            for (key, value) in keys {
                fs::write(supplies.path().join(name).join(key), format!("{value}\n")).unwrap();
            }
            on_battery(supplies.path())
        };
        assert_eq!(add("mouse", &[("type", "Battery"), ("scope", "Device"), ("status", "Discharging")]), None);
        assert_eq!(add("BAT0", &[("type", "Battery"), ("status", "Charging")]), Some(false));
        assert_eq!(add("BAT0", &[("status", "Discharging")]), Some(true));
    }
}
