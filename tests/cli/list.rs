//! `bench list`.

use crate::support::Sandbox;

#[test]
fn the_list_says_what_was_tried_and_includes_the_users_presets() {
    let dir = Sandbox::new();
    dir.write("config/presets/mine.toml", "extends = 'llama.cpp'\nbin = 'sh'");
    let listed = dir.bench("list").exits(0).prints("tasks").stdout;
    let row = |name| listed.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(row("llama.cpp ").contains("build 9222") && row("vllm ").contains("not tried"), "{listed}");
    assert!(row("rapid-mlx ").contains("0.16.10, Linux, CPU") && row("lm-studio ").contains("not tried"), "{listed}");
    assert!(row("mine ").contains(" yes ") && row("mine ").contains("not tried"), "{listed}");
}
