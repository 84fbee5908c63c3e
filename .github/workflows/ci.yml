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
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - name: Install Rust
        run: rustup toolchain install stable --profile minimal --component clippy,rustfmt && rustup default stable

      # Runners of one label differ in CPU, and llama.cpp is compiled for the one that builds it.
      - name: Name the CPU and the compiler
        id: machine
        shell: bash
        run: |
          # shellcheck source=/dev/null
          . scripts/setup.sh
          echo "key=$({ cpu_key; rustc -V; } | cksum | cut -d' ' -f1)" >>"$GITHUB_OUTPUT"

      # The registry is cached with target/ because the build of llama.cpp is keyed by its source's file times.
      - uses: actions/cache@v6
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/huggingface
            target
          key: ${{ matrix.os }}-${{ steps.machine.outputs.key }}-${{ hashFiles('Cargo.lock') }}
          restore-keys: ${{ matrix.os }}-${{ steps.machine.outputs.key }}-

      # A Mac's own shell allows this many open files, and the runner's more.
      - name: Test
        run: ulimit -Sn 256 && scripts/test

      - name: Lint the Rust
        run: |
          cargo fmt --check
          cargo clippy --all-targets --workspace --locked -- -D warnings

      # The runner's image has shellcheck and Go. The Python tools' versions are those of .ci/run.
      - name: Lint the scripts and the workflows
        if: runner.os == 'Linux'
        shell: bash
        run: |
          git grep -lE '^(#!/usr/bin/env bash|# shellcheck shell)' -- .ci scripts tests | xargs shellcheck --external-sources
          python3 -m venv "$RUNNER_TEMP/python"
          PATH=$RUNNER_TEMP/python/bin:$PATH
          grep -o 'openai==.*' .ci/run | xargs pip install --quiet
          git ls-files '*.py' ':!workloads/tasks' >"$RUNNER_TEMP/python-files"
          xargs ruff check --no-cache <"$RUNNER_TEMP/python-files"
          xargs ruff format --check --no-cache <"$RUNNER_TEMP/python-files"
          xargs mypy --strict <"$RUNNER_TEMP/python-files"
          git ls-files '.github/*.yml' 'docs/*.yml' | xargs go run github.com/rhysd/actionlint/cmd/actionlint@v1.7.12

      # A hosted Mac's GPU is paravirtual, and leaves matrix products and attention to the CPU. No job here runs
      # Metal's kernels for those.
      - name: Test the engine and the host's readings
        shell: bash
        run: target/debug/bench doctor --engine | tee -a "$GITHUB_STEP_SUMMARY"

      - name: Take the tour on a Mac
        if: runner.os == 'macOS'
        run: |
          scripts/run --out "$RUNNER_TEMP/tour"
          target/release/bench doctor
          jq -e '[.arms[].server.backend | test("metal"; "i")] | length > 0 and all' "$RUNNER_TEMP/tour/manifest.json"
          otool -l target/release/bench | grep -E 'minos 13\.3$'
