//! What watching the machine costs: `cargo run --release --example host_overhead`.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bench::internal::{Process, Sampler, enable_watchdog, host_facts};

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call fills the structure.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn timed<T>(label: &str, repeats: u32, mut work: impl FnMut() -> T) {
    let start = Instant::now();
    (0..repeats).for_each(|_| drop(work()));
    println!("{label}: {:.1?}", start.elapsed() / repeats);
}

fn main() -> anyhow::Result<()> {
    enable_watchdog();
    timed("the machine's facts", 1, host_facts);

    let log = tempfile::NamedTempFile::new()?;
    let mut engine = Process::spawn(&["sleep".into(), "600".into()], &BTreeMap::new(), log.path(), str::to_owned)?;
    let sampler = Sampler::start();
    for (label, engine) in [("a batch on a started engine", Some(engine.pid())), ("a batch on an attached one", None)] {
        timed(label, 20_000, || (sampler.begin(engine), sampler.end()));
    }

    let (before, span) = (cpu_time(), Duration::from_secs(5));
    sampler.begin(Some(engine.pid()));
    sleep(span);
    println!("during a batch: {:.2}% of a core", 100.0 * (cpu_time() - before).div_duration_f64(span));
    println!("other processes meanwhile: {:.2?} cores", sampler.end().other_cores);

    timed("stopping a server", 1, || engine.stop());
    Ok(())
}
