# The cheapest build of llama.cpp that runs on Vulkan in software, as a CMake toolchain file. See scripts/check-vulkan.

include("${CMAKE_CURRENT_LIST_DIR}/../engine/llama.cmake")

# Nothing is timed. The last -O flag wins.
add_compile_options(-O0)

set(CMAKE_C_COMPILER_LAUNCHER "$ENV{BENCH_VULKAN_WORK}/compile")
set(CMAKE_CXX_COMPILER_LAUNCHER "$ENV{BENCH_VULKAN_WORK}/compile")
set(Vulkan_GLSLC_EXECUTABLE "$ENV{BENCH_VULKAN_WORK}/glslc" CACHE FILEPATH "")
set(Vulkan_INCLUDE_DIR "$ENV{BENCH_VULKAN_HEADERS}" CACHE PATH "")
