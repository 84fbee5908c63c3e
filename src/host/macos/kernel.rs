//! The calls into libproc and Mach.

// libc would have the two Mach calls below come from another crate.
#![allow(deprecated)]

use std::mem::{MaybeUninit, size_of};
use std::sync::LazyLock;

use libc::c_int;

use crate::host::reading::{Level, Memory, ProcessInfo};

pub fn pids() -> Vec<u32> {
    // SAFETY: with no buffer the call only counts.
    let count = unsafe { libc::proc_listallpids(std::ptr::null_mut(), 0) };
    let mut pids = vec![0u32; count.max(0) as usize + 256];
    // SAFETY: the size given is the buffer's, in bytes.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int) };
    pids.truncate(count.max(0) as usize);
    pids
}

pub fn process(pid: u32) -> Option<ProcessInfo> {
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let size = size_of::<libc::proc_bsdinfo>() as c_int;
    // SAFETY: the buffer has the type and size of this flavour, and all zeros is a valid value of it.
    let (written, info) = unsafe {
        (
            libc::proc_pidinfo(pid as c_int, libc::PROC_PIDTBSDINFO, 0, info.as_mut_ptr().cast(), size),
            info.assume_init(),
        )
    };
    let born = info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec;
    let alive = written == size && info.pbi_status != libc::SZOMB;
    alive.then_some(ProcessInfo { pid, parent: info.pbi_ppid, group: info.pbi_pgid, born })
}

fn usage(pid: u32) -> Option<libc::rusage_info_v4> {
    let mut usage = MaybeUninit::<libc::rusage_info_v4>::zeroed();
    // SAFETY: the call fills the structure of this flavour at the pointer, despite the pointer's declared type.
    unsafe {
        let status = libc::proc_pid_rusage(pid as c_int, libc::RUSAGE_INFO_V4, usage.as_mut_ptr().cast());
        (status == 0).then(|| usage.assume_init())
    }
}

pub fn memory(pid: u32) -> Option<Memory> {
    let usage = usage(pid).filter(|usage| usage.ri_proc_exit_abstime == 0)?;
    let footprint = Level { now: usage.ri_phys_footprint, mark: usage.ri_lifetime_max_phys_footprint };
    Some(Memory { resident: Level { now: usage.ri_resident_size, mark: 0 }, footprint: Some(footprint) })
}

/// CPU seconds of a process and of the children that it has reaped.
pub fn cpu_s(pid: u32) -> Option<f64> {
    let usage = usage(pid)?;
    let ticks = usage.ri_user_time + usage.ri_system_time + usage.ri_child_user_time + usage.ri_child_system_time;
    // A tick is a nanosecond on Intel only.
    let mut tick = libc::mach_timebase_info { numer: 0, denom: 0 };
    // SAFETY: the call fills the structure.
    let known = unsafe { libc::mach_timebase_info(&mut tick) } == libc::KERN_SUCCESS;
    known.then(|| ticks as f64 * f64::from(tick.numer) / f64::from(tick.denom) / 1e9)
}

/// # Safety
/// `T` must be the plain structure of integers that `flavor` names.
unsafe fn host_statistics<T>(flavor: c_int) -> Option<T> {
    // SAFETY: it has no preconditions. Each call takes a reference to the port, so take one only.
    static HOST: LazyLock<libc::mach_port_t> = LazyLock::new(|| unsafe { libc::mach_host_self() });
    let mut statistics = MaybeUninit::<T>::zeroed();
    let mut words = (size_of::<T>() / size_of::<libc::integer_t>()) as u32;
    // SAFETY: the kernel writes at most `words` integers, and any integers are a valid `T`.
    unsafe {
        let status = libc::host_statistics64(*HOST, flavor, statistics.as_mut_ptr().cast(), &mut words);
        (status == libc::KERN_SUCCESS).then(|| statistics.assume_init())
    }
}

/// CPU seconds that the whole machine has spent working.
pub fn busy_s() -> Option<f64> {
    const TICKS_PER_S: f64 = 100.0;
    // SAFETY: the type is the flavour's.
    let ticks = unsafe { host_statistics::<libc::host_cpu_load_info>(libc::HOST_CPU_LOAD_INFO) }?.cpu_ticks;
    let working = [libc::CPU_STATE_USER, libc::CPU_STATE_SYSTEM, libc::CPU_STATE_NICE];
    Some(working.map(|state| f64::from(ticks[state as usize])).iter().sum::<f64>() / TICKS_PER_S)
}

/// Pages moved to or from swap since boot.
pub fn swapped_pages() -> Option<u64> {
    // SAFETY: the type is the flavour's.
    let vm = unsafe { host_statistics::<libc::vm_statistics64>(libc::HOST_VM_INFO64) }?;
    Some(vm.swapins + vm.swapouts)
}
