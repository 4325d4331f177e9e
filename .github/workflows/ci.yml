name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    # As root in Debian, .ci/run installs the browser and the X server that some tests need.
    container: python:3.11-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # .ci/run installs the package from this clone, which the runner's user owns.
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
