name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  ANONYMIZED_TELEMETRY: "False"
  PYTHONUTF8: "1"

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install ".[all,testing,train,lint,docs]"
      - run: ruff check && ruff format --check && mypy && lint-imports && mkdocs build --strict

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11"]
        include:
          - { os: ubuntu-latest, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # On Linux, PyPI's torch is a CUDA build of several GB.
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install ".[test,train]"
      - run: pytest -n 2

  # This job has not run yet: so far only the engine, the local mode and a stand-in have been tested.
  qdrant-server:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    services:
      qdrant:
        image: qdrant/qdrant:v1.19.0
        ports: ["6333:6333", "6334:6334"]
        env:
          QDRANT__TELEMETRY_DISABLED: "true"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install ".[test]"
      - run: pytest integration/qdrant/test_suite.py integration/qdrant/test_drop_in.py -k "TestServer or real_server"
        env:
          QDRANT_URL: http://127.0.0.1:6333

  install:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, checks: wheel git extras oldest oldest-train read-only }
          - { os: macos-latest, checks: wheel git read-only }
          - { os: windows-latest, checks: wheel git }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones this checkout
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv
      - run: python integration/install/check.py ${{ matrix.checks }}
        env:
          UV_TORCH_BACKEND: cpu
