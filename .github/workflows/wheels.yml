# Builds a wheel on each platform, and tests it there. It publishes nothing.
name: wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        # Linux, macOS and Windows, each on x86-64 and on Arm.
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15, windows-2025, windows-11-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Test the kernels against their oracle
        run: cargo test --locked --package ndpool --test pooling
      # One wheel serves Python 3.11 and later. On Linux it is built in a manylinux container.
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist
          manylinux: "2_28"
      # The other tests need PyTorch and more, which some of these platforms lack.
      - name: Test the wheel
        run: |
          python -m pip install dist/*.whl pandas pillow pytest
          python -m pytest tests/test_arrays.py tests/test_errors.py tests/test_pitfalls.py
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.runner }}
          path: dist
