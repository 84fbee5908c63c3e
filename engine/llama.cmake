# Shortens and mends the build of llama.cpp. `.cargo/config.toml` names this as CMake's toolchain file, which is the only
# way in that llama-cpp-sys-4 leaves. ggml and the llama library, which do the model's work, keep their own optimisation.

# These plain variables shadow the cache's, in which the crate asks for 19 programs that bench never runs.
set(LLAMA_BUILD_TOOLS OFF)
set(LLAMA_BUILD_MTMD ON)

# Gives the sources of `target` whose paths match `pattern` a property.
function(bench_mark target pattern property value)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "${pattern}")
    list(TRANSFORM sources PREPEND "${folder}/" REGEX "^[^/]")
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target} PROPERTIES ${property} "${value}")
endfunction()

function(bench_shorten_build)
    if(NOT TARGET llama-common OR NOT TARGET mtmd)
        return()
    endif()
    # The many small files of each chat format and vision model spend their time on the same headers.
    set_target_properties(llama-common mtmd PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    bench_mark(llama-common "parsers/.*\\.cpp$" UNITY_GROUP formats)
    bench_mark(mtmd "models/.*\\.cpp$" UNITY_GROUP models)

    # The last -O flag wins. What runs for every token keeps -O3, and what bench never calls gets none.
    target_compile_options(llama-common PRIVATE -O1)
    bench_mark(llama-common "^(peg-parser|chat-peg-parser|sampling|speculative|trie|unicode)\\.cpp$" COMPILE_OPTIONS -O3)
    bench_mark(llama-common "^(arg|console|debug|download|hf-cache|imatrix-loader|preset)\\.cpp$" COMPILE_OPTIONS -O0)
    target_compile_options(cpp-httplib PRIVATE -O0)
endfunction()

function(bench_mend_amx)
    if(TARGET ggml-cpu)
        bench_mark(ggml-cpu "amx/mmq\\.cpp$" COMPILE_OPTIONS "-include;${CMAKE_CURRENT_FUNCTION_LIST_DIR}/amx.h")
    endif()
endfunction()

if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19)
    cmake_language(DEFER CALL bench_mend_amx)
    cmake_language(DEFER CALL bench_shorten_build)
endif()
