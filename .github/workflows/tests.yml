# The core suite on every system and Python. `.ci/run` is the stricter check, and the one that must pass.
name: tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  core:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.12", "3.13", "3.14", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      CI: "" # a test that lacks a program, or the right to make namespaces, skips and says so
      PIP_CONSTRAINT: .ci/constraints.txt
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # some tests run the first release
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          allow-prereleases: true
      # In no virtual environment: on Windows its python.exe starts another, and the tests would kill only the first.
      - run: python -m pip install --editable ".[test]"
      - run: python -m pytest -n auto --dist worksteal --part core
