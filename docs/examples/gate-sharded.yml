# Splits the 20 tasks over three Macs, each of which runs both builds, and judges the parts together.
# Written for a fork of llama.cpp. Change the build step and the two arms for your engine, point `your-org/bench` at
# the repository that holds bench, and set the repository variable MODEL_URL to a small GGUF.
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

      - uses: your-org/bench@v0.1.1
        with:
          baseline: llama.cpp,bin=base/build/bin/llama-server,model=model.gguf
          candidate: llama.cpp,bin=head/build/bin/llama-server,model=model.gguf
          shard: ${{ matrix.shard }}/3
          args: |
            --workload=tasks
            --max-tokens=128
            --rounds=12

      - uses: actions/upload-artifact@v4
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
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*

      - uses: your-org/bench@v0.1.1
        with:
          runs: |
            shard-1
            shard-2
            shard-3
          gate-args: --inconclusive=pass

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: verdict
          path: bench-gate
