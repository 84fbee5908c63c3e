//! A started server does not outlive a bench that is killed outright.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::*;

/// A server, its grandchild and a child outside its group. Each ignores SIGTERM, and holds a connection until it dies.
const SERVER: &str = r#"use POSIX; use IO::Socket::INET; $SIG{TERM} = 'IGNORE';
sub hold { my $test = IO::Socket::INET->new("127.0.0.1:$ARGV[0]"); print $test "up\n"; sleep 120; exit }
if (!fork) { hold() if !fork; exit }
if (!fork) { setsid; hold() }
hold();
"#;

#[test]
fn sigkill_takes_the_servers_whole_tree_along() {
    let (dir, witness) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (script, port) = (dir.write("server.pl", SERVER), witness.local_addr().unwrap().port());
    dir.write("work.jsonl", r#"{"id": "greet", "prompt": "Say hello."}"#);
    dir.write("plan.toml", format!("[[arm]]\nname = 'a'\ncommand = ['perl', {script:?}, '{port}', '{{port}}']\n"));
    let mut command = dir.command("run plan.toml --workload work.jsonl --rest 0 --out run");
    let mut bench = command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

    witness.set_nonblocking(true).unwrap();
    let (start, mut members) = (Instant::now(), Vec::new());
    while members.len() < 3 && start.elapsed() < Duration::from_secs(60) && bench.try_wait().unwrap().is_none() {
        let Ok((connection, _)) = witness.accept() else {
            std::thread::sleep(Duration::from_millis(10));
            continue;
        };
        connection.set_nonblocking(false).unwrap();
        connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut member = BufReader::new(connection);
        member.read_line(&mut String::new()).unwrap();
        members.push(member);
    }
    assert_eq!(bench.try_wait().unwrap(), None, "bench ended by itself");

    // The whole group, as a CI runner does.
    kill_process_group(Pid::from_child(&bench), Signal::KILL).unwrap();
    bench.wait().unwrap();
    assert_eq!(members.len(), 3);
    for mut member in members {
        assert_eq!(member.read(&mut [0]).expect("a process outlived bench"), 0);
    }
}
