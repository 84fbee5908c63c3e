//! Links the hash library that llama.cpp's image code refers to, which `llama-cpp-sys-4` builds but leaves out.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Absent when the C++ build is skipped for a type check.
    if let Ok(root) = std::env::var("DEP_LLAMA_ROOT") {
        println!("cargo::rustc-link-search=native={root}/build/vendor/hash");
        println!("cargo::rustc-link-lib=static:-bundle=vendor-hash");
        let cache = std::fs::read_to_string(format!("{root}/build/CMakeCache.txt"));
        if cache.is_ok_and(|cache| !cache.contains("\nCMAKE_TOOLCHAIN_FILE:")) {
            println!(
                "cargo::warning=llama.cpp was built without bench's llama.cmake, and may crash on a CPU with AMX; \
                 remove {root}, and install with --locked from a checkout or from git"
            );
        }
    }
}
