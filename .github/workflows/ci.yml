name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # The newest libraries are tried weekly and on request, so that they block no pull request.
        check: >-
          ${{ fromJSON((github.event_name == 'push' || github.event_name == 'pull_request')
          && '["oldest", "floors", "colab", "tests", "gpu"]' || '["fresh", "newest"]') }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.13
      - run: bash .ci/run ${{ matrix.check }}
