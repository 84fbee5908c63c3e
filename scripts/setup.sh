# shellcheck shell=bash
# Sourced by the other scripts: installs what the build needs, and looks after llama.cpp's build folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tool_cache=${XDG_CACHE_HOME:-$HOME/.cache}/bench
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
# As in .cargo/config.toml, which cargo reads only when it is started inside the checkout.
export MACOSX_DEPLOYMENT_TARGET=${MACOSX_DEPLOYMENT_TARGET:-13.3}
export CMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE:-$root/engine/llama.cmake}

say() { printf '%s\n' "$*" >&2; }
die() {
    say "error: $1"
    [ $# -lt 2 ] || say "  help: $2"
    exit 2
}
has() { command -v "$1" >/dev/null 2>&1; }

# Prints the comment that opens the calling script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

has cargo || die "cargo is not on the PATH" "install Rust 1.95 or later: https://rustup.rs"

# Asked of cargo, because its configuration may move it.
target=$(cargo metadata --manifest-path "$root/Cargo.toml" --no-deps --format-version 1 |
    sed -n 's/.*"target_directory":"\([^"]*\)".*/\1/p')
[ -n "$target" ] || die "cargo cannot read $root/Cargo.toml" "bench needs Rust 1.95 or later: rustup update"

has_libclang() {
    local library
    for library in "${LIBCLANG_PATH:-/usr/lib}"/libclang.so /usr/lib/llvm-*/lib/libclang.so /usr/lib64/libclang.so; do
        [ ! -e "$library" ] || return 0
    done
    [ -n "${LIBCLANG_PATH:-}" ]
}

apt_install() {
    local as_root=(env)
    has apt-get || die "this needs what Debian calls: $*" "install them with this system's package manager"
    if [ "$(id -u)" != 0 ]; then
        has sudo || die "this needs $*, and sudo is not installed" "as root, run: apt-get update && apt-get install $*"
        as_root=(sudo env)
    fi
    say "Installing with apt-get: $*"
    # One unreachable source fails the update, and may not be the one that is needed.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2 ||
        die "apt-get could not install $*" "install them by hand, then run this again"
}

install_on_linux() {
    local missing=()
    { has "${CXX:-c++}" && has make; } || missing+=(build-essential)
    has cmake || missing+=(cmake)
    has_libclang || missing+=(libclang-dev)
    [ ${#missing[@]} -eq 0 ] || apt_install "${missing[@]}"
}

install_on_macos() {
    # These hold the C++ compiler, make, libclang and Python.
    if ! xcode-select -p >/dev/null 2>&1; then
        say "Installing Xcode's command-line tools: confirm in the window that opens."
        xcode-select --install >&2 || true
        die "Xcode's command-line tools are not installed yet" "run this again once they are"
    fi
    PATH=$PATH:/Applications/CMake.app/Contents/bin:$tool_cache/cmake/bin
    if has cmake; then
        return
    elif has brew; then
        say "Installing with Homebrew: cmake"
        brew install cmake >&2
    else
        say "Installing with pip, into $tool_cache/cmake: cmake"
        python3 -m venv "$tool_cache/cmake"
        "$tool_cache/cmake/bin/python" -m pip install --quiet --only-binary :all: cmake >&2
    fi
}

install_build_tools() {
    case $(uname -s) in
    Linux) install_on_linux ;;
    Darwin) install_on_macos ;;
    *) die "bench runs on Linux and macOS, not on $(uname -s)" ;;
    esac
}

# The instruction sets that a native build would use here, and on a Mac the oldest system that it would start on.
# Names in lower case only tune it.
cpu_key() {
    local native=-mcpu=native
    [ "$(uname -m)" != x86_64 ] || native=-march=native
    {
        "${CC:-cc}" "$native" -dM -E - </dev/null 2>/dev/null | grep -E '^#define __[A-Z0-9_]+ 1$' || true
        [ "$(uname -s)" != Darwin ] || echo "$(sysctl -n machdep.cpu.brand_string) $MACOSX_DEPLOYMENT_TARGET"
    } | LC_ALL=C sort | cksum
}

# Neither cargo nor the crate notices when target/ moves to another CPU, or when our part of llama.cpp's build changes.
forget_stale_llama_build() {
    local stamp=$target/llama-cmake-cache/cpu key profile
    key=$(cpu_key | cat - "$root/engine/llama.cmake" "$root/engine/amx.h" | cksum)
    if [ -f "$stamp" ] && [ "$(cat "$stamp")" != "$key" ]; then
        say "llama.cpp was built for another CPU or system, or with other settings; removing that build."
        for profile in dev release; do
            cargo clean --quiet --manifest-path "$root/Cargo.toml" --profile "$profile" --package llama-cpp-sys-4
        done
        rm -rf "$target/llama-cmake-cache"
    fi
    if [ ! -d "$target/llama-cmake-cache" ]; then
        say "The first build compiles llama.cpp, and takes 11 to 18 minutes on two cores."
        mkdir -p "$target/llama-cmake-cache"
    fi
    printf '%s\n' "$key" >"$stamp"
}

# Every profile gets its own copy of llama.cpp's source, but all share one build folder, which the `cmake` crate empties
# when the line CMAKE_HOME_DIRECTORY names another copy. Indented, the line is hidden from the crate and not from CMake,
# which goes on building from the first copy. The copies are equal: the folder's name is a hash of their version.
share_llama_build() {
    local cache source made_in
    for cache in "$target"/llama-cmake-cache/*/build/CMakeCache.txt; do
        [ -f "$cache" ] || continue
        source=$(sed -n 's/^ *CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$cache")
        made_in=$(sed -n 's/^CMAKE_CACHEFILE_DIR:INTERNAL=//p' "$cache")
        if [ -d "$source" ] && [ "$made_in" -ef "$(dirname "$cache")" ]; then
            # With a newer time CMake would configure again.
            sed 's/^CMAKE_HOME_DIRECTORY/ &/' "$cache" >"$cache.new"
            touch -r "$cache" "$cache.new"
            mv "$cache.new" "$cache"
        else
            # The source was cleaned, or the folder moved. The crate configures afresh.
            rm -rf "$cache" "$(dirname "$cache")/CMakeFiles"
        fi
    done
}

prepare_build() {
    install_build_tools
    forget_stale_llama_build
    share_llama_build
}
