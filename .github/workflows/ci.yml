# Tests, wheels and the WebAssembly package. CONTRIBUTING.md says which jobs have run.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm # the Debian whose compilers and emulators the tests expect
    timeout-minutes: 60
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      # The repository's variable names a .tar.gz of the folder of docs/internals/data.md.
      - name: Fetch the test data
        env:
          ARCHIVE: ${{ vars.GATE8_DATA_URL }}
        run: |
          mkdir /data
          curl --fail --location "${ARCHIVE:?set the variable GATE8_DATA_URL}" | tar -xz -C /data
      - name: Run all tests and linters
        run: |
          git config --global --add safe.directory '*'
          GATE8_DATA=/data .ci/run

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Windows'
        id: msys2
        uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          install: mingw-w64-ucrt-x86_64-gcc
      - if: runner.os == 'Windows'
        run: Add-Content $env:GITHUB_PATH "${{ steps.msys2.outputs.msys2-location }}\ucrt64\bin"
      - uses: pypa/cibuildwheel@v3.4.1
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  webassembly:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - run: make wasm
      - uses: actions/upload-artifact@v4
        with:
          name: webassembly
          path: build/wasm
