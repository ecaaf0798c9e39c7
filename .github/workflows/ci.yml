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
    timeout-minutes: 60
    container:
      image: python:3.11-bookworm # .ci/run installs TeX and Chromium by their Debian names
      options: --init --shm-size=2g # the tests kill processes, and ranks and data workers share memory
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # the CUDA build is several GB larger
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Let git read a checkout that another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # If a source is down, the tests that need its files skip, and the last step says so.
      - run: make test-data
        continue-on-error: true
      - run: .ci/run
