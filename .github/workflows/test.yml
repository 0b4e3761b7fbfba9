name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04
    timeout-minutes: 45
    steps:
      - run: apt-get update && apt-get install -y git python3-dev python3-venv
      - uses: actions/checkout@v4
      - run: .ci/run

  other-compilers:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - run: sudo apt-get update && sudo apt-get install -y clang g++-aarch64-linux-gnu qemu-user
      - uses: actions/checkout@v4
      - run: make -j4 test-clang test-aarch64
