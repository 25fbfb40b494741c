# This workflow has never been run. `.ci/run` is what every change has passed.
name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install bubblewrap, and allow it namespaces
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap fish zsh
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: The sandbox must pass its self-test
        run: |
          make setup
          .venv/bin/python -c 'from kanproof.sandbox.backends import select_backend as s; print(s("auto").name)'
      # With CI set, a test that lacks a program fails. Only `.ci/run` installs them all.
      - run: env -u CI make test
