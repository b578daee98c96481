name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run
        env:
          # The tests on a real torch run if this repository variable names PyTorch's CPU index.
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
          WHEELBISECT_TEST_TORCH: ${{ vars.TORCH_CPU_INDEX && '2.13.0+cpu' || '' }}
