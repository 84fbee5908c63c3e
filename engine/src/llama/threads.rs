//! Uses fewer threads while other programs hold some of the cores.
//!
//! ggml's threads meet at a barrier after every operation, hundreds of times in a pass. A thread that has lost its core
//! keeps the others waiting at each one, so two threads beside one busy process are several times slower than one.

use std::time::{Duration, Instant};

/// Passes are judged together once they add up to this.
const WINDOW: Duration = Duration::from_millis(200);
/// A thread is first given up after this many contested windows in a row. A program that runs for a moment has gone by
/// then, and the passes that followed it with fewer threads would be noise in every measurement.
const PATIENCE: u32 = 3;
/// A thread that was taken back on trial is given up again on this much evidence.
const TRIAL: Duration = Duration::from_millis(40);
/// The cores are contested if the passes lost this much of one, and were preempted this often in a second. Lost time
/// alone could be a wait for the disk.
const LOST_CORES: f32 = 0.3;
const PREEMPTIONS_PER_SECOND: f32 = 25.0;
/// Threads that sleep at their barriers lose time too, with no rival. OpenMP makes them do so when it is told to, or when
/// the process has several engines. They then sleep far more often than they are preempted.
const SLEEPS_PER_PREEMPTION: u64 = 10;
/// How many windows pass before a thread is taken back. The wait grows fourfold each time that this fails.
const SHORTEST_WAIT: u32 = 1;
const LONGEST_WAIT: u32 = 64;

/// What the process used during some passes.
#[derive(Clone, Copy, Default)]
struct Usage {
    wall: Duration,
    cpu: Duration,
    preemptions: u64,
    sleeps: u64,
}

impl Usage {
    /// How many of the cores for `threads` went to other programs, if that is enough to matter.
    fn lost_cores(self, threads: usize) -> Option<f32> {
        let seconds = self.wall.as_secs_f32();
        let lost = threads as f32 - self.cpu.as_secs_f32() / seconds;
        let has_rival = self.preemptions as f32 / seconds >= PREEMPTIONS_PER_SECOND
            && self.sleeps <= SLEEPS_PER_PREEMPTION * self.preemptions;
        (lost >= LOST_CORES && has_rival).then_some(lost)
    }
}

/// The process's counters when a pass began.
pub struct Meter {
    started: Instant,
    before: libc::rusage,
}

impl Meter {
    pub fn start() -> Self {
        // SAFETY: all zeroes is a valid `rusage`, and the call cannot fail with these arguments.
        let before = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage
        };
        Self { started: Instant::now(), before }
    }

    fn stop(self) -> Usage {
        let (before, after) = (self.before, Self::start().before);
        let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, 1000 * time.tv_usec as u32);
        let cpu = |usage: libc::rusage| duration(usage.ru_utime) + duration(usage.ru_stime);
        Usage {
            wall: self.started.elapsed(),
            cpu: cpu(after).saturating_sub(cpu(before)),
            preemptions: (after.ru_nivcsw - before.ru_nivcsw) as u64,
            sleeps: (after.ru_nvcsw - before.ru_nvcsw) as u64,
        }
    }
}

/// How many threads the next pass gets.
pub struct ThreadCount {
    current: usize,
    most: usize,
    window: Usage,
    /// Contested windows in a row.
    contested: u32,
    /// Uncontested windows in a row, and how many of them earn another thread.
    calm: u32,
    wait: u32,
    /// A thread was taken back for this window.
    on_trial: bool,
}

impl ThreadCount {
    pub fn new(most: usize) -> Self {
        let window = Usage::default();
        Self { current: most, most, window, contested: 0, calm: 0, wait: SHORTEST_WAIT, on_trial: false }
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn record(&mut self, pass: Meter) {
        self.add(pass.stop());
    }

    fn add(&mut self, pass: Usage) {
        self.window.wall += pass.wall;
        self.window.cpu += pass.cpu;
        self.window.preemptions += pass.preemptions;
        self.window.sleeps += pass.sleeps;
        let lost = self.window.lost_cores(self.current).filter(|_| self.current > 1);
        if self.window.wall >= if self.on_trial && lost.is_some() { TRIAL } else { WINDOW } {
            self.window = Usage::default();
            self.judge(lost);
        }
    }

    fn judge(&mut self, lost_cores: Option<f32>) {
        let was_on_trial = std::mem::take(&mut self.on_trial);
        self.contested = if lost_cores.is_some() { self.contested + 1 } else { 0 };
        if let Some(lost) = lost_cores {
            if !was_on_trial && self.contested < PATIENCE {
                return;
            }
            self.current -= (lost.round() as usize).clamp(1, self.current / 2);
            if !was_on_trial {
                note!("note: other programs hold some cores, so {} of {} threads run for now", self.current, self.most);
            }
            self.wait = if was_on_trial { (4 * self.wait).min(LONGEST_WAIT) } else { SHORTEST_WAIT };
            self.calm = 0;
        } else if self.current < self.most {
            self.calm += 1;
            if was_on_trial || self.calm >= self.wait {
                self.current += 1;
                self.on_trial = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The threads in each of `windows`, on a machine with `free` cores.
    fn run(count: &mut ThreadCount, free: usize, windows: usize) -> Vec<usize> {
        let mut used = Vec::new();
        for _ in 0..windows {
            let threads = count.current();
            let cores = if threads > free { free as f32 + 0.4 } else { threads as f32 };
            count.add(Usage {
                wall: WINDOW,
                cpu: WINDOW.mul_f32(cores),
                preemptions: 30 * u64::from(threads > free),
                sleeps: 0,
            });
            used.push(threads);
        }
        used
    }

    #[test]
    fn a_thread_is_given_up_to_a_busy_process_and_tried_again_ever_more_rarely() {
        let used = run(&mut ThreadCount::new(2), 1, 200);
        let with_both: Vec<_> = (0..200).filter(|&window| used[window] == 2).collect();
        assert_eq!(with_both, [0, 1, 2, 4, 9, 26, 91, 156]);
    }

    #[test]
    fn a_program_that_runs_for_a_moment_costs_no_thread() {
        let mut count = ThreadCount::new(2);
        assert_eq!([1, 2, 1, 2].map(|free| run(&mut count, free, 2)).concat(), [2; 8]);
    }

    #[test]
    fn threads_come_back_one_after_another_when_the_machine_is_free() {
        let mut count = ThreadCount::new(8);
        assert_eq!(run(&mut count, 5, 3), [8, 8, 8]);
        assert_eq!(run(&mut count, 8, 5), [5, 6, 7, 8, 8]);
    }

    #[test]
    fn waiting_for_the_disk_or_sleeping_at_barriers_costs_no_thread() {
        let mut count = ThreadCount::new(4);
        count.add(Usage { wall: WINDOW, cpu: WINDOW / 10, preemptions: 1, sleeps: 5 });
        count.add(Usage { wall: WINDOW, cpu: 3 * WINDOW, preemptions: 30, sleeps: 2000 });
        assert_eq!(count.current(), 4);
    }
}
