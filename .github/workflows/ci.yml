name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      CARGO_INCREMENTAL: 0
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Install Rust
        run: rustup toolchain install stable --profile minimal && rustup default stable

      # Runners of one label differ in CPU, and llama.cpp is compiled for the one that builds it.
      - name: Name the CPU and the compiler
        id: machine
        shell: bash
        run: |
          # shellcheck source=/dev/null
          . scripts/setup.sh
          echo "key=$({ cpu_key; rustc -V; } | cksum | cut -d' ' -f1)" >>"$GITHUB_OUTPUT"

      # The registry is cached with target/ because the build of llama.cpp is keyed by its source's file times.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/huggingface
            target
          key: ${{ matrix.os }}-${{ steps.machine.outputs.key }}-${{ hashFiles('Cargo.lock') }}
          restore-keys: ${{ matrix.os }}-${{ steps.machine.outputs.key }}-

      - name: Test
        run: scripts/test

      - name: Take the tour on Metal
        if: runner.os == 'macOS'
        run: |
          scripts/run --out "$RUNNER_TEMP/tour"
          target/release/bench doctor
          jq -e '[.arms[].server.backend | test("metal"; "i")] | length > 0 and all' "$RUNNER_TEMP/tour/manifest.json"
