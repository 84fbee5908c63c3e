//! Completions and man pages.

use crate::support::*;

#[test]
fn each_shell_learns_the_flags() {
    for shell in ["bash", "zsh", "Fish"] {
        Sandbox::new().bench(&format!("completions {shell}")).exits(0).prints("api-key-env");
    }
    Sandbox::new().bench("completions bsh").exits(2).says("bash");
}

#[test]
fn each_command_has_a_man_page_with_its_examples() {
    let dir = Sandbox::new();
    dir.bench("completions --man-pages man/man1").exits(0);
    assert!(dir.read("man/man1/bench.1").contains("doctor"));
    assert!(dir.read("man/man1/bench-doctor.1").contains("bench doctor http://127.0.0.1:8080"));
}
