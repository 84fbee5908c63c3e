# The CPU level of a release archive, as a CMake toolchain file.
#
# Without its `native` feature, llama-cpp-sys-4 turns the vector kernels off in CMake's cache. These plain variables
# shadow the cache's. Unlike CFLAGS they reach only the kernels, so the rest of bench starts on any CPU.

include("${CMAKE_CURRENT_LIST_DIR}/../engine/llama.cmake")

# x86-64: Haswell, Zen and later.
foreach(feature AVX AVX2 BMI2 F16C FMA)
  set(GGML_${feature} ON)
endforeach()

# Arm: every Apple Silicon chip, Graviton 2 and later.
set(GGML_CPU_ARM_ARCH armv8.2-a+dotprod+fp16)
