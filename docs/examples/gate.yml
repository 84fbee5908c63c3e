# Builds the base and the head of a pull request on one Mac, and fails if the head is slower.
# Written for a fork of llama.cpp. Change the build step and the two arms for your engine, point `your-org/bench` at
# the repository that holds bench, and set the repository variable MODEL_URL to a small GGUF.
name: Speed

on: pull_request

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: macos-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false

      # The pull request merged into its base, so that the two builds differ by nothing else.
      - uses: actions/checkout@v4
        with:
          path: head
          persist-credentials: false

      - name: Build both
        run: |
          for tree in base head; do
            cmake -S "$tree" -B "$tree/build" -DCMAKE_BUILD_TYPE=Release
            cmake --build "$tree/build" --target llama-server --parallel "$(getconf _NPROCESSORS_ONLN)"
          done

      - name: Fetch the model
        env:
          MODEL_URL: ${{ vars.MODEL_URL }}
        run: curl --fail --location --retry 3 --output model.gguf "$MODEL_URL"

      - uses: your-org/bench@v0.1.0
        with:
          baseline: llama.cpp,bin=base/build/bin/llama-server,model=model.gguf
          candidate: llama.cpp,bin=head/build/bin/llama-server,model=model.gguf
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
