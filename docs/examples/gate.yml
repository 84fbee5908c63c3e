# Builds a pull request and its base on one Mac, comments, and fails if the pull request is slower.
# Written for a fork of llama.cpp. Change `engine` and `build` for your engine, and point `your-org/bench` at the
# repository that holds bench. The model is named here, because a fork's pull request gets no repository variables.
name: Speed

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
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
          gate-args: |
            --tolerance=5%
            --inconclusive=pass

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: bench
          path: |
            bench-run
            bench-gate
