//! The tests' scripted server as a program. It listens on 127.0.0.1, prints its port, and exits after half an hour.
//!
//!     cargo run --example scripted_server -- --port 8099 --ttft 0.2 --step 0.01 --quirk keepalive
#![allow(dead_code, reason = "the tests use the rest")]

#[path = "../tests/cli/support/http.rs"]
mod http;
#[path = "../tests/cli/support/scripted.rs"]
mod scripted;

use clap::Parser;

fn main() {
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let server = scripted::Script::parse().start();
    println!("{}", server.port);
    std::thread::sleep(std::time::Duration::from_secs(1800));
}
