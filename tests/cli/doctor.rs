//! `bench doctor` reports what a server really does.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn doctor(server: &Server) -> Finished {
    Sandbox::new().bench(&format!("doctor {}", server.url()))
}

#[test]
fn an_engine_on_the_path_is_listed_and_not_run() {
    let dir = Sandbox::new();
    let program = dir.write("bin/llama-server", "#!/bin/sh\n: > \"$0.ran\"\n");
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let output = dir.command("doctor").env("PATH", dir.path("bin")).output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && stdout.contains(&format!("llama.cpp        {}", program.display())), "{stdout}");
    assert!(!stdout.contains("Server") && !dir.path("bin/llama-server.ran").exists());
}

#[test]
fn a_server_that_tells_much_is_credited_for_it() {
    let server = Script::default().quirk(Quirk::LlamaCpp).start();
    doctor(&server)
        .exits(0)
        .prints("preset           llama.cpp")
        .prints("and 24 completion tokens")
        .prints("running counts   yes")
        .prints("timings          yes");
    assert!(server.completions().len() <= 4);
}

#[test]
fn a_server_that_tells_nothing_is_credited_with_nothing() {
    let finished = doctor(&Script::default().quirk(Quirk::NoUsage).start()).exits(0).prints("usage            no");
    assert!(!finished.stdout.contains("  yes"), "{}", finished.stdout);
}

#[test]
fn a_cache_switch_that_does_nothing_is_found_out() {
    let server = Script::default().quirk(Quirk::LlamaCpp).quirk(Quirk::Cached).start();
    doctor(&server).prints("cache report     yes").prints("cached although it was switched off");
}

#[test]
fn a_server_that_cannot_complete_is_a_failure() {
    doctor(&Script::default().quirk(Quirk::ErrorMid).start()).exits(3).says("cannot complete a request");
}

#[test]
fn the_key_comes_from_the_environment_and_is_never_shown() {
    let server = Script { api_key: Some("sk-very-secret".into()), ..Script::default() }.start();
    let (dir, url) = (Sandbox::new(), server.url());
    doctor(&server).exits(2).says("401");
    let typed = dir.bench(&format!("doctor {url} --api-key-env sk-very-secret")).exits(2).says("is not set");
    assert!(!typed.stderr.contains("sk-very"));
    let output = dir.command(&format!("doctor {url} --api-key-env KEY")).env("KEY", "sk-very-secret").output().unwrap();
    assert!(output.status.success() && !format!("{output:?}").contains("sk-very"), "{output:?}");
}

#[test]
fn the_self_test_takes_no_server() {
    let dir = Sandbox::new();
    dir.bench("doctor --engine http://127.0.0.1:1").exits(2).says("cannot be used with");
    dir.bench("doctor --model small").exits(2).says("required");
}

#[test]
#[cfg(feature = "engine")]
fn an_engine_that_cannot_start_fails_the_self_test_and_shows_no_folder() {
    let dir = Sandbox::new();
    dir.write("secret project/cut.gguf", b"GGUF\x03\0\0\0\x09");
    let mut command = dir.command("doctor --engine --model 'secret project/cut.gguf'");
    let output = command.env("TMPDIR", dir.path("")).output().unwrap();
    let block = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(3), "{block}");
    assert!(block.starts_with("```text\n") && block.ends_with("1 FAILED, 1 not run\n```\n"), "{block}");
    assert!(block.contains("cannot load the model .../cut.gguf") && !block.contains("secret"), "{block}");
    dir.bench("doctor --engine --model absent.gguf").exits(2).says("does not exist");
}
