name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * 0"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    # .ci/run installs Chromium with apt. Debian packages it, while Ubuntu has only a snap.
    container: python:3.11-bookworm
    timeout-minutes: 90
    env:
      PIP_NO_CACHE_DIR: "1" # a second copy of torch's CUDA wheels would crowd the runner's disk
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
      - run: make pytest SELECTED=slow
        if: github.event_name == 'schedule'
