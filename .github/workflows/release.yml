# A tag builds the archives and wheels, tries each, and attaches them to a draft release. Nothing goes to PyPI.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - os: macos-latest
          # The binary needs a glibc as new as its builder's. This system has 2.28, and is the base of manylinux_2_28.
          - os: ubuntu-latest
            container: almalinux:8
          - os: ubuntu-24.04-arm
            container: almalinux:8
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    steps:
      - name: Equip the container
        if: matrix.container
        run: |
          dnf install --assumeyes clang-devel cmake findutils gcc-toolset-14-gcc-c++ git gzip make python3.12 tar
          ln -s /usr/bin/python3.12 /usr/local/bin/python3
          curl --proto '=https' --silent --show-error --fail https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          printf '%s\n' /opt/rh/gcc-toolset-14/root/usr/bin "$HOME/.cargo/bin" >>"$GITHUB_PATH"
          git config --global --add safe.directory "$GITHUB_WORKSPACE"

      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - name: Install Rust
        run: rustup toolchain install stable --profile minimal && rustup default stable

      - name: Build the archive and the wheel
        run: scripts/package --wheel --out dist

      - name: Test the wheel's engine in an empty environment
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index dist/*.whl
          cd "$RUNNER_TEMP"
          [ "$GITHUB_REF_TYPE" != tag ] || [ "$(venv/bin/bench --version)" = "bench ${GITHUB_REF_NAME#v}" ]
          venv/bin/bench doctor --engine

      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.os }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
