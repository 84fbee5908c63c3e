//! The calls into libproc and Mach.

// libc would have the Mach calls below come from another crate.
#![allow(deprecated)]

use std::mem::{MaybeUninit, size_of};
use std::sync::LazyLock;

use libc::c_int;

use crate::host::mapped::Mapping;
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

/// The regions of a process's memory that files back. The kernel visits every page, so this is slow.
pub fn mappings(pid: u32) -> Vec<Mapping> {
    // SAFETY: `sysconf` has no preconditions.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let (mut mappings, mut address) = (Vec::new(), 0);
    while let Some(libc::proc_regionwithpathinfo { prp_prinfo: region, prp_vip: file, .. }) = region_from(pid, address)
    {
        // A region can be empty.
        address = region.pri_address.saturating_add(region.pri_size).max(address + 1);
        let path: Vec<u8> = file.vip_path.as_flattened().iter().map(|&c| c as u8).take_while(|&c| c != 0).collect();
        if path.is_empty() {
            continue;
        }
        let allows = |protection: c_int| region.pri_protection & protection as u32 != 0;
        // The footprint has the pages that the process has written to.
        let written = if allows(libc::PROT_WRITE) { region.pri_pages_dirtied } else { 0 };
        mappings.push(Mapping {
            path: String::from_utf8_lossy(&path).into_owned(),
            file_bytes: file.vip_vi.vi_stat.vst_size.max(0) as u64,
            resident_bytes: u64::from(region.pri_pages_resident.saturating_sub(written)) * page_bytes,
            is_code: allows(libc::PROT_EXEC),
        });
    }
    mappings
}

/// The region that holds `address`, or else the next one.
fn region_from(pid: u32, address: u64) -> Option<libc::proc_regionwithpathinfo> {
    let mut region = MaybeUninit::<libc::proc_regionwithpathinfo>::zeroed();
    let (buffer, size) = (region.as_mut_ptr().cast(), size_of::<libc::proc_regionwithpathinfo>() as c_int);
    // SAFETY: the buffer has the type and size of this flavour, and all zeros is a valid value of it.
    unsafe {
        let written = libc::proc_pidinfo(pid as c_int, libc::PROC_PIDREGIONPATHINFO, address, buffer, size);
        (written == size).then(|| region.assume_init())
    }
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

fn host() -> libc::mach_port_t {
    // SAFETY: it has no preconditions. Each call takes a reference to the port, so take one only.
    static HOST: LazyLock<libc::mach_port_t> = LazyLock::new(|| unsafe { libc::mach_host_self() });
    *HOST
}

/// CPU seconds that the whole machine has spent working.
///
/// `host_statistics` has the same ticks, but it repeats an old answer to a program that asks more than a few times a
/// second. A busy machine would look idle.
pub fn busy_s() -> Option<f64> {
    const TICKS_PER_S: f64 = 100.0;
    const WORKING: [c_int; 3] = [libc::CPU_STATE_USER, libc::CPU_STATE_SYSTEM, libc::CPU_STATE_NICE];
    let (mut cores, mut info, mut words) = (0, std::ptr::null_mut(), 0);
    // SAFETY: on success the kernel has allocated `words` integers, which hold one structure for each core.
    unsafe {
        let status =
            libc::host_processor_info(host(), libc::PROCESSOR_CPU_LOAD_INFO, &mut cores, &mut info, &mut words);
        if status != libc::KERN_SUCCESS {
            return None;
        }
        let loads = std::slice::from_raw_parts(info.cast::<libc::processor_cpu_load_info>(), cores as usize);
        let ticks = loads.iter().flat_map(|load| WORKING.map(|state| f64::from(load.cpu_ticks[state as usize])));
        let seconds = ticks.sum::<f64>() / TICKS_PER_S;
        libc::vm_deallocate(libc::mach_task_self(), info as usize, words as usize * size_of::<libc::integer_t>());
        Some(seconds)
    }
}

/// Pages moved to or from swap since boot. If asked often, the count may be a second old.
pub fn swapped_pages() -> Option<u64> {
    let mut vm = MaybeUninit::<libc::vm_statistics64>::zeroed();
    let mut words = (size_of::<libc::vm_statistics64>() / size_of::<libc::integer_t>()) as u32;
    // SAFETY: the kernel writes at most `words` integers, and any integers are a valid value.
    let vm = unsafe {
        let status = libc::host_statistics64(host(), libc::HOST_VM_INFO64, vm.as_mut_ptr().cast(), &mut words);
        (status == libc::KERN_SUCCESS).then(|| vm.assume_init())
    }?;
    Some(vm.swapins + vm.swapouts)
}

pub fn is_virtual_mac() -> bool {
    let (mut present, mut size): (c_int, _) = (0, size_of::<c_int>());
    let name = c"kern.hv_vmm_present";
    // SAFETY: the value is one `int`. On failure it stays 0.
    unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut present).cast(), &mut size, std::ptr::null_mut(), 0) };
    present != 0
}
