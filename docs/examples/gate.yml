# Builds the base and the head of a pull request on one Mac, comments, and fails if the head is slower.
# Written for a fork of llama.cpp. Change `engine` and `build` for your engine, point `your-org/bench` at
# the repository that holds bench, and set the repository variable MODEL_URL to a small GGUF.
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
    # GitHub's hosted Macs are virtual, with a paravirtual GPU. Use your own Mac for figures to publish.
    runs-on: macos-latest
    timeout-minutes: 90
    steps:
      # The pull request merged into its base, with the history that holds the base.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: Fetch the model
        env:
          MODEL_URL: ${{ vars.MODEL_URL }}
        run: curl --fail --location --retry 3 --output model.gguf "$MODEL_URL"

      - uses: your-org/bench@v0.1.1
        with:
          engine: llama.cpp,bin={checkout}/build/bin/llama-server,model=model.gguf
          build: cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build --target llama-server --parallel 3
          gate-args: |
            --tolerance=5%
            --inconclusive=pass

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: bench
          path: |
            bench-run
            bench-gate
