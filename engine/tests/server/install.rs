//! `cargo install --git` must compile llama.cpp as a checkout does. `scripts/check-release install` tries it.

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Cargo ignores a patch that the lock file does not use, and a checkout would not show it.
#[test]
fn llama_cpp_is_built_through_the_patched_cmake_crate() {
    let lock = read("Cargo.lock");
    let entry = lock.split("[[package]]").find(|entry| entry.contains("name = \"llama-cpp-sys-4\"")).unwrap();
    assert!(entry.contains("\"cmake 0.1.999\""), "{entry}");
}

#[test]
fn every_way_to_build_names_the_same_oldest_macos() {
    let version = |path: &str| -> String {
        let text = read(path);
        let settings = text.split("MACOSX_DEPLOYMENT_TARGET").skip(1);
        let mut values = settings.map(|rest| rest.trim_start_matches(['"', ',', ' ', '=', ':', '-']));
        let value = values.find(|value| value.starts_with(char::is_numeric)).unwrap();
        value.chars().take_while(|&character| character.is_numeric() || character == '.').collect()
    };
    for path in ["patches/cmake/src/lib.rs", "build.rs", "scripts/setup.sh"] {
        assert_eq!(version(path), version(".cargo/config.toml"), "{path}");
    }
}
