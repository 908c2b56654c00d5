# Builds the wheels and the npm tarball for a tag, tests each on its platform, and attaches them to a draft release.
name: release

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
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.symlinks true
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: rustup default 1.95
      - name: Build and test the wheel
        working-directory: idem-python
        run: |
          pip install maturin pytest
          maturin build --release --locked --out wheels
          pip install wheels/*.whl
          pytest tests/test_calls.py tests/test_values.py
      - name: Build and test the addon
        working-directory: idem-node
        run: |
          npm ci
          npm run build
          node --test tests/*.test.mjs
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: |
            idem-python/wheels
            idem-node/addons
            idem-node/dist

  release:
    needs: build
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Pack one tarball with every platform's addon
        working-directory: idem-node
        run: npm pack --ignore-scripts
      - if: startsWith(github.ref, 'refs/tags/')
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft idem-python/wheels/*.whl idem-node/*.tgz
