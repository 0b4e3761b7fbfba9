name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.11.0", "2.12.1", "2.13.0", "2.14.1"]
        python: [cp310, cp311, cp312, cp313, cp314]
        target:
          - { runner: ubuntu-24.04, kernels: cpu }
          - { runner: ubuntu-24.04, kernels: cuda }
          - { runner: ubuntu-24.04-arm, kernels: cpu }
          - { runner: macos-15, kernels: cpu }
    runs-on: ${{ matrix.target.runner }}
    timeout-minutes: 90
    env:
      TORCH: ${{ matrix.torch }}
      TORCH_INPLACE_CUDA: ${{ matrix.target.kernels == 'cuda' && '1' || '0' }}
      TORCH_CUDA_ARCH_LIST: torch
      CIBW_BUILD: ${{ matrix.python }}-*
      CIBW_ARCHS: native
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v4
      - name: Make room for torch, which is installed for the build and again for the test
        if: runner.os == 'Linux'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - uses: pypa/cibuildwheel@v3.2.1
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.torch }}-${{ matrix.python }}-${{ matrix.target.runner }}-${{ matrix.target.kernels }}
          path: wheelhouse/*.whl

  release:
    # A platform that fails does not hold back the wheels of the others.
    if: ${{ !cancelled() && github.ref_type == 'tag' }}
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md."
      - run: gh release upload "$GITHUB_REF_NAME" ./*.whl --clobber
