//! Folds the readings taken during one batch into its [`HostSample`].

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::os;
use super::reading::{Devices, Level, MIB, Memory, Power, either, merge};
use crate::model::HostSample;

pub struct Batch {
    pub engine: Option<u32>,
    pub start: Instant,
    pub peaks: Peaks,
    pub sample: HostSample,
    /// The part of the batch whose power is known, and the energy spent in it.
    metered: Duration,
    joules: f64,
    meter_moved: bool,
}

impl Batch {
    pub fn new(engine: Option<u32>) -> Self {
        let (peaks, sample, metered, joules, meter_moved) = Default::default();
        Self { engine, start: Instant::now(), peaks, sample, metered, joules, meter_moved }
    }

    pub fn see_power(&mut self, power: Power) {
        let sample = &mut self.sample;
        sample.on_battery = either(sample.on_battery, power.on_battery);
        sample.low_power = either(sample.low_power, power.low_power);
        sample.throttled = either(sample.throttled, power.throttled);
    }

    /// `span` is the time since the previous reading, if all of it lies in this batch.
    pub fn see_devices(&mut self, devices: Devices, span: Option<Duration>) {
        let sample = &mut self.sample;
        sample.gpu_used_peak_mib = merge(sample.gpu_used_peak_mib, devices.gpu_used_mib, f64::max);
        sample.gpu_free_min_mib = merge(sample.gpu_free_min_mib, devices.gpu_free_mib, f64::min);
        let Some(span) = span else { return };
        sample.throttled = either(sample.throttled, devices.throttled);
        if let Some(watts) = devices.watts {
            self.meter_moved |= devices.meter_moved;
            self.metered += span;
            self.joules += watts * span.as_secs_f64();
        }
    }

    pub fn finish(self, duration: Duration) -> HostSample {
        // The edges of the batch are taken to draw the mean power of the rest, which must be most of it.
        let covered = self.metered.div_duration_f64(duration);
        let mib = |bytes: u64| bytes as f64 / MIB;
        HostSample {
            resident_peak_mib: self.peaks.resident.map(mib),
            footprint_peak_mib: self.peaks.footprint.map(mib),
            energy_j: (self.meter_moved && covered >= 0.75).then(|| self.joules / covered),
            ..self.sample
        }
    }
}

/// The most memory that a set of processes held together, in bytes.
#[derive(Default)]
pub struct Peaks {
    last: HashMap<u32, Memory>,
    resident: Option<u64>,
    footprint: Option<u64>,
}

impl Peaks {
    pub fn see(&mut self, now: HashMap<u32, Memory>) {
        // A mark that has risen was reached since the last look. Any other may date from before the batch.
        let highest = |now: Level, last: Option<Level>| match last {
            Some(last) if now.mark > last.mark => now.mark.max(now.now),
            _ => now.now,
        };
        let total = |level: fn(&Memory) -> Option<Level>| {
            let each = now.iter().filter_map(|(pid, it)| Some(highest(level(it)?, self.last.get(pid).and_then(level))));
            each.reduce(|a, b| a + b)
        };
        self.resident = self.resident.max(total(|memory| Some(memory.resident)));
        self.footprint = self.footprint.max(total(|memory| memory.footprint));
        self.last = now;
    }
}

/// The machine's running totals at one moment.
pub struct Counters {
    pub engine: Option<u32>,
    pub at: Instant,
    busy_s: Option<f64>,
    /// The CPU time of the engine's tree and of bench.
    ours_s: Option<f64>,
    swapped_pages: Option<u64>,
}

impl Counters {
    pub fn read(engine: Option<u32>, members: &[u32]) -> Self {
        let engine_s = members.iter().filter_map(|&pid| os::cpu_s(pid)).reduce(|a, b| a + b);
        let ours_s = engine_s.zip(os::cpu_s(std::process::id())).map(|(engine, bench)| engine + bench);
        Self { engine, at: Instant::now(), busy_s: os::busy_s(), ours_s, swapped_pages: os::swapped_pages() }
    }

    pub fn other_cores_since(&self, before: &Self) -> Option<f64> {
        let (busy_s, ours_s) = (self.busy_s? - before.busy_s?, self.ours_s? - before.ours_s?);
        // A total falls when a counter wraps, or a process of the tree ends with no parent there to inherit its time.
        (busy_s >= 0.0 && ours_s > -1e-6).then(|| (busy_s - ours_s).max(0.0) / (self.at - before.at).as_secs_f64())
    }

    pub fn swapped_mib_since(&self, before: &Self) -> Option<f64> {
        // SAFETY: `sysconf` has no preconditions.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
        Some(self.swapped_pages?.checked_sub(before.swapped_pages?)? as f64 * page_bytes as f64 / MIB)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each look lists, for processes 0, 1, ..., the size and the mark.
    fn peak(looks: &[&[(u64, u64)]]) -> Option<u64> {
        let mut peaks = Peaks::default();
        for look in looks {
            let memory = |&(now, mark)| Memory { resident: Level { now, mark }, footprint: None };
            peaks.see((0..).zip(look.iter().map(memory)).collect());
        }
        assert_eq!(peaks.footprint, None);
        peaks.resident
    }

    #[test]
    fn a_spike_between_looks_counts_and_one_before_the_batch_does_not() {
        assert_eq!(peak(&[&[(10, 10)], &[(12, 90)]]), Some(90));
        assert_eq!(peak(&[&[(10, 90)], &[(12, 90)]]), Some(12));
        assert_eq!(peak(&[&[], &[]]), None);
    }

    #[test]
    fn peaks_at_different_times_are_not_added() {
        assert_eq!(peak(&[&[(1, 1), (1, 1)], &[(1, 50), (1, 1)], &[(1, 50), (1, 70)]]), Some(71));
    }

    #[test]
    fn energy_needs_a_meter_for_most_of_the_batch() {
        let energy = |seconds: u64| {
            let mut batch = Batch::new(Some(1));
            let at = |watts| Devices { watts: Some(watts), meter_moved: true, ..Devices::default() };
            batch.see_devices(at(999.0), None);
            batch.see_devices(at(10.0), Some(Duration::from_secs(1)));
            batch.see_devices(at(40.0), Some(Duration::from_secs(2)));
            batch.finish(Duration::from_secs(seconds)).energy_j
        };
        assert_eq!([energy(3), energy(4), energy(5)], [Some(90.0), Some(120.0), None]);
    }

    #[test]
    fn readings_of_no_power_count_unless_there_are_no_others() {
        let energy = |readings: [f64; 4]| {
            let mut batch = Batch::new(Some(1));
            for watts in readings {
                let devices = Devices { watts: Some(watts), meter_moved: watts > 0.0, ..Devices::default() };
                batch.see_devices(devices, Some(Duration::from_secs(1)));
            }
            batch.finish(Duration::from_secs(4)).energy_j
        };
        assert_eq!([energy([20.0, 0.0, 40.0, 20.0]), energy([0.0; 4])], [Some(80.0), None]);
    }

    #[test]
    fn other_cores_leave_out_the_engine_and_bench() {
        let start = Instant::now();
        let at = |seconds, busy_s, ours_s| Counters {
            engine: None,
            at: start + Duration::from_secs(seconds),
            busy_s: Some(busy_s),
            ours_s,
            swapped_pages: None,
        };
        let before = at(0, 100.0, Some(20.0));
        assert_eq!(at(2, 104.0, Some(23.0)).other_cores_since(&before), Some(0.5));
        assert_eq!(at(2, 104.0, Some(5.0)).other_cores_since(&before), None);
        assert_eq!(at(2, 104.0, None).other_cores_since(&before), None);
    }
}
