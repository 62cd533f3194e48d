name: CI

on:
  push: # Branches and tags.
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: |
          rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt
          rustup default 1.100
      # Ubuntu restricts user namespaces, and the sandbox is tested both with and without them.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run

  # Keeps the archive, the wheel and the npm packages. Nothing is published.
  packages:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { cpu: x64, runner: ubuntu-24.04 }
          - { cpu: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    # A binary that is linked on Debian 12 runs on Ubuntu 22.04. One from the runner would not.
    container: rust:1.100-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: scripts/package
      - name: Require glibc 2.35 or older
        run: find target/dist -name '*.whl' | grep -E 'manylinux_2_([12][0-9]|3[0-5])_'
      - uses: actions/upload-artifact@v7
        with:
          name: notioncode-${{ github.sha }}-linux-${{ matrix.cpu }}
          path: target/dist
          retention-days: 30
          if-no-files-found: error

  # Debian 12's kernel in QEMU. The arm64 binary is cross-built.
  machines:
    strategy:
      fail-fast: false
      matrix:
        architecture: [amd64, arm64]
    runs-on: ubuntu-24.04
    container: rust:1.100-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - if: matrix.architecture == 'arm64'
        run: |
          rustup target add aarch64-unknown-linux-gnu
          apt-get update
          apt-get install --yes --no-install-recommends crossbuild-essential-arm64
      - run: scripts/test-machine ${{ matrix.architecture }}
