# The integrations against the frameworks' newest releases, which the pins keep out of every other run.
name: newest

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  frameworks:
    runs-on: ubuntu-latest # which has PostgreSQL
    timeout-minutes: 45
    env:
      CI: "" # a test that lacks a program, or the right to make namespaces, skips and says so
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # some tests run the first release
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: make test-newest
