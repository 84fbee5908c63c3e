//! Real processes. Perl plays the server, because every Debian and every Mac has it.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::*;

struct Server {
    process: Process,
    folder: TempDir,
}

impl Server {
    /// Runs `script` in a folder of its own.
    fn start(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("use POSIX; use IO::Socket::INET; $| = 1; chdir $ENV{{FOLDER}}; {script}");
        let env = BTreeMap::from([("FOLDER".to_owned(), folder.path().display().to_string())]);
        let argv = ["perl", "-e", &script].map(String::from);
        let process = Process::spawn(&argv, &env, &folder.path().join("log"), |line| line.replace("hunter2", "***"));
        Self { process: process.unwrap(), folder }
    }

    /// The number that the script prints after `label`.
    fn says(&self, label: &str) -> u32 {
        let find = |log: String| log.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok());
        eventually(|| find(self.process.log_tail(50)))
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        sleep(Duration::from_millis(5));
    }
}

fn alive(pid: u32) -> bool {
    os::process(pid).is_some()
}

#[test]
fn a_server_that_dies_shows_its_status_and_its_last_words() {
    let server = Server::start(r#"print "key hunter2\n"; print STDERR "no memory" unless <STDIN>; exit 7"#);
    assert_eq!(eventually(|| server.process.exited()).code(), Some(7));
    eventually(|| (server.process.log_tail(5) == "key ***\nno memory").then_some(()));
    assert_eq!(server.log(), "key ***\nno memory\n");
}

#[test]
fn a_missing_program_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let spawned =
        Process::spawn(&["no-such-server".into()], &BTreeMap::new(), &folder.path().join("log"), str::to_owned);
    assert_eq!(spawned.err().unwrap().to_string(), "cannot start `no-such-server`");
}

#[test]
fn a_server_gets_one_signal_and_time_to_write_its_cache() {
    let mut server = Server::start(
        r#"$SIG{TERM} = sub { $n++ }; print "ready 1\n"; select(undef, undef, undef, 0.01) until $n;
           select(undef, undef, undef, 0.1) for 1..3; print "saved after $n\n""#,
    );
    server.says("ready");
    server.process.stop();
    assert_eq!(server.log(), "ready 1\nsaved after 1\n");
    assert!(server.process.exited().unwrap().success());
}

#[test]
fn a_tree_that_ignores_the_request_is_killed_and_a_bystander_is_not() {
    let stubborn = r#"$SIG{TERM} = 'IGNORE';
        if (!fork) { if (!fork) { print "grandchild $$\n"; sleep 300 } exit }
        if (!fork) { setsid; %ENV = (); print "stray $$\n"; exec '/bin/sleep', 300 }
        sleep 300"#;
    let (mut server, bystander) = (Server::start(stubborn), Server::start("sleep 300"));
    let pids = [server.process.pid(), server.says("grandchild"), server.says("stray")];
    assert_eq!(pids.map(alive), [true; 3]);
    server.process.stop_within(Duration::from_millis(100));
    assert_eq!(pids.map(alive), [false; 3]);
    assert_eq!(server.process.exited().unwrap().signal(), Some(libc::SIGKILL));
    assert_eq!(bystander.process.exited(), None);
}

#[test]
fn dropping_a_dead_server_stops_its_orphans() {
    let server = Server::start(r#"if (!fork) { print "orphan $$\n"; sleep 300 }"#);
    let orphan = server.says("orphan");
    eventually(|| server.process.exited());
    assert!(alive(orphan));
    drop(server);
    assert!(!alive(orphan));
}

// macOS hides the environment of its own programs, Perl among them.
#[cfg(target_os = "linux")]
#[test]
fn a_daemon_with_no_group_and_no_parent_is_stopped() {
    let mut server = Server::start(r#"if (!fork) { setsid; print "daemon $$\n"; sleep 300 }"#);
    let daemon = server.says("daemon");
    eventually(|| server.process.exited());
    server.process.stop();
    assert!(!alive(daemon));
}

#[test]
fn a_port_is_owned_only_by_the_tree_that_listens_on_it() {
    let server = Server::start(
        r#"if (!fork) { $s = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 9);
                        print "port ", $s->sockport, "\n" } sleep 300"#,
    );
    assert_eq!(server.process.owns_port(server.says("port") as u16), Some(true));
    let older = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_eq!(server.process.owns_port(older.local_addr().unwrap().port()), Some(false));
}

/// A child of the root holds 100 MiB for an instant, when the file `go` appears.
const SPIKE: &str = r#"if (!fork) { print "ready 1\n"; select(undef, undef, undef, 0.005) until -e 'go';
    vec($held, (100 << 20) - 1, 8) = 1; undef $held; print "done 1\n" } sleep 300"#;

#[test]
fn a_spike_in_a_child_counts_in_its_own_batch_only() {
    let (server, sampler) = (Server::start(SPIKE), Sampler::start());
    server.says("ready");
    let resting = memory_mib(server.process.pid()).unwrap();

    sampler.begin(Some(server.process.pid()));
    fs::write(server.folder.path().join("go"), "").unwrap();
    server.says("done");
    let spike = sampler.end().memory_peak_mib().unwrap() - resting;
    assert!((95.0..135.0).contains(&spike), "{spike}");

    // An allocator may keep what was freed.
    let after = memory_mib(server.process.pid()).unwrap();
    sampler.begin(Some(server.process.pid()));
    assert!((sampler.end().memory_peak_mib().unwrap() - after).abs() < 5.0);
}

#[cfg(target_os = "macos")]
#[test]
fn a_mapped_file_is_found_beside_the_footprint() {
    use std::os::fd::AsRawFd;
    const BYTES: usize = 64 << 20;
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, &vec![1; BYTES]).unwrap();
    let pid = std::process::id();
    let before = mapped_weights_mib(pid).unwrap();
    // SAFETY: the mapping is read within its length, and stays for the life of the process.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), BYTES, libc::PROT_READ, libc::MAP_SHARED, file.as_raw_fd(), 0);
        assert_ne!(start, libc::MAP_FAILED);
        (0..BYTES).step_by(4096).for_each(|at| assert_eq!(start.cast::<u8>().add(at).read_volatile(), 1));
    }
    let grown = mapped_weights_mib(pid).unwrap() - before;
    assert!((60.0..72.0).contains(&grown), "{grown}");
}

#[test]
fn short_batches_share_a_reading_of_the_other_processes() {
    let (server, sampler) = (Server::start("sleep 300"), Sampler::start());
    let other_cores = eventually(|| {
        sampler.begin(Some(server.process.pid()));
        sleep(Duration::from_millis(100));
        sampler.end().other_cores
    });
    assert!(other_cores >= 0.0);
}

#[test]
fn of_an_attached_server_nothing_is_claimed() {
    let sampler = Sampler::start();
    sampler.begin(None);
    sleep(Duration::from_millis(550));
    let sample = sampler.end();
    assert_eq!([sample.memory_peak_mib(), sample.other_cores, sample.energy_j, sample.gpu_used_peak_mib], [None; 4]);
    assert!(sample.swapped_mib.is_some());
}
