name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          # 3.12 is the evaluator's. The last one listed runs everything else.
          python-version: |
            3.12
            3.11
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: .ci/run
