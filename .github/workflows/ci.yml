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
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 26
      - run: rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt && rustup default 1.100
      # Ubuntu restricts user namespaces, and the sandbox is tested both with and without them.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run

  archive:
    runs-on: ubuntu-24.04
    # Debian 12's C library is older than the runner's, so the binary runs on more systems.
    container: rust:1.100-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: scripts/package
      - uses: actions/upload-artifact@v4
        with:
          name: notioncode-${{ github.sha }}
          path: target/dist
          retention-days: 30
          if-no-files-found: error
