# Splits the 20 tasks over three Macs, each of which runs both builds, and judges the parts together.
# Written for a fork of llama.cpp. Change `engine` and `build` for your engine, and point `your-org/bench` at the
# repository that holds bench. The model is named here, because a fork's pull request gets no repository variables.
name: Speed, sharded

on: pull_request

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  measure:
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    # Metal's kernels run only on a real Mac. A fork's code stays off yours, and is gated on a hosted Mac's CPU.
    # A fork can edit this line, so in the repository's settings require approval for all external contributors.
    runs-on: ${{ github.event.pull_request.head.repo.full_name == github.repository && fromJSON('["self-hosted", "macOS", "ARM64"]') || 'macos-latest' }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: your-org/bench@v0.2.0
        with:
          engine: llama.cpp,bin={checkout}/build/bin/llama-server,model=HuggingFaceTB/SmolLM2-135M-Instruct
          build: cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build --target llama-server --parallel 3
          shard: ${{ matrix.shard }}/3
          args: |
            --workload=tasks
            --max-tokens=128
            --rounds=12

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: bench-run

  gate:
    needs: measure
    # A skipped job would count as passed. This way a failed or missing shard fails the gate.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*

      - uses: your-org/bench@v0.2.0
        with:
          runs: |
            shard-1
            shard-2
            shard-3
          gate-args: --inconclusive=pass

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: verdict
          path: bench-gate
