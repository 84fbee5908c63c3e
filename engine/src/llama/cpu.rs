//! The instructions that the CPU kernels were compiled for, against those that this CPU has.

use std::ffi::c_int;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use llama_cpp_sys_4 as sys;

/// A name, ggml's word on whether its kernels use it, and whether this CPU has it.
type Feature = (&'static str, unsafe extern "C" fn() -> c_int, bool);

/// From the oldest to the newest.
#[cfg(target_arch = "x86_64")]
fn features() -> Vec<Feature> {
    use std::arch::is_x86_feature_detected as has;
    // Stable Rust cannot name AMX yet.
    let amx = has!("avx512f") && std::arch::x86_64::__cpuid_count(7, 0).edx & (1 << 25) != 0;
    vec![
        ("ssse3", sys::ggml_cpu_has_ssse3, has!("ssse3")),
        ("avx", sys::ggml_cpu_has_avx, has!("avx")),
        ("f16c", sys::ggml_cpu_has_f16c, has!("f16c")),
        ("fma", sys::ggml_cpu_has_fma, has!("fma")),
        ("bmi2", sys::ggml_cpu_has_bmi2, has!("bmi2")),
        ("avx2", sys::ggml_cpu_has_avx2, has!("avx2")),
        ("avxvnni", sys::ggml_cpu_has_avx_vnni, has!("avxvnni")),
        ("avx512", sys::ggml_cpu_has_avx512, has!("avx512f")),
        ("avx512vnni", sys::ggml_cpu_has_avx512_vnni, has!("avx512vnni")),
        ("avx512vbmi", sys::ggml_cpu_has_avx512_vbmi, has!("avx512vbmi")),
        ("avx512bf16", sys::ggml_cpu_has_avx512_bf16, has!("avx512bf16")),
        ("amx", sys::ggml_cpu_has_amx_int8, amx),
    ]
}

#[cfg(target_arch = "aarch64")]
fn features() -> Vec<Feature> {
    use std::arch::is_aarch64_feature_detected as has;
    vec![
        ("neon", sys::ggml_cpu_has_neon, has!("neon")),
        ("fp16", sys::ggml_cpu_has_fp16_va, has!("fp16")),
        ("dotprod", sys::ggml_cpu_has_dotprod, has!("dotprod")),
        ("i8mm", sys::ggml_cpu_has_matmul_int8, has!("i8mm")),
        ("sve", sys::ggml_cpu_has_sve, has!("sve")),
    ]
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn features() -> Vec<Feature> {
    Vec::new()
}

/// Each feature that the kernels use, and whether this CPU has it.
fn needed() -> Vec<(&'static str, bool)> {
    // SAFETY: each of these functions returns a constant.
    let used = features().into_iter().filter(|(_, is_used, _)| unsafe { is_used() } != 0);
    used.map(|(name, _, present)| (name, present)).collect()
}

/// Whether `bench-kernels` can run here.
pub(super) fn has_own_kernels() -> bool {
    #[cfg(target_arch = "x86_64")]
    return bench_kernels::is_supported();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The newest instruction set that the kernels use: `avx2`, `dotprod`.
pub fn cpu_level() -> &'static str {
    needed().last().map_or("generic", |(name, _)| name)
}

/// What the CPU kernels were compiled with, as `llama-server` logs it: `AVX2`, `OPENMP`.
pub fn cpu_features() -> &'static [String] {
    // llama.cpp writes this text into one buffer, with no lock.
    static FEATURES: LazyLock<Vec<String>> = LazyLock::new(|| {
        super::init();
        // SAFETY: the text is copied before the next call.
        switched_on(&unsafe { super::text(sys::llama_print_system_info()) })
    });
    &FEATURES
}

/// From `MTL : EMBED_LIBRARY = 1 | CPU : NEON = 1 | SVE = 0 | `.
fn switched_on(system_info: &str) -> Vec<String> {
    let of_cpu = system_info.split_once("CPU : ").unwrap_or_default().1.split('|').take_while(|it| !it.contains(" : "));
    of_cpu.filter_map(|feature| feature.trim().strip_suffix(" = 1")).map(Into::into).collect()
}

/// Call before any other use of llama.cpp, which would otherwise die of an illegal instruction.
pub fn check_cpu() -> Result<()> {
    check(&needed())
}

fn check(needed: &[(&str, bool)]) -> Result<()> {
    let missing: Vec<&str> = needed.iter().filter(|(_, present)| !present).map(|(name, _)| *name).collect();
    ensure!(
        missing.is_empty(),
        "the built-in engine was compiled for another CPU: this one lacks {}\n  \
         help: build bench on this machine (scripts/run, or cargo install); other engines can be measured as it is",
        missing.join(", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_that_built_the_kernels_can_run_them() {
        check_cpu().unwrap();
        assert_ne!(cpu_level(), "generic");
    }

    #[test]
    fn only_the_cpus_own_features_are_listed() {
        let info = "MTL : EMBED_LIBRARY = 1 | CPU : NEON = 1 | SVE = 0 | DOTPROD = 1 | BLAS : X = 1 | Y = 1 | ";
        assert_eq!(switched_on(info), ["NEON", "DOTPROD"]);
        assert!(cpu_features().iter().any(|feature| ["SSE3", "NEON"].contains(&feature.as_str())));
    }

    #[test]
    fn every_missing_feature_is_named() {
        let error = check(&[("avx", true), ("avx2", false), ("avx512", false)]).unwrap_err();
        assert!(error.to_string().contains("this one lacks avx2, avx512\n"));
    }
}
