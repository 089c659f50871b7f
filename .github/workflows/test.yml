name: test

on:
  push:
    branches: [main]
  pull_request:
  # A nightly run, or one started by hand, is make soak.
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # a test builds the first release
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
          cache: maven
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The runner has gcc and Maven. make installs the rest into .tools/.
      - if: github.event_name == 'push' || github.event_name == 'pull_request'
        run: make test
      - if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: make soak
