# Builds a wheel for each platform, and tests it beside the torch that it was built for and another.
name: wheels
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
defaults:
  run:
    shell: bash -el {0}

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-file: environment.yml
          cache-environment: true
      - name: Build the wheel
        run: python -m pip wheel --no-build-isolation --no-deps --wheel-dir dist .
      - name: Try it
        run: |
          for torch in 2.11.0 2.6.0; do
            python -m venv --clear "$RUNNER_TEMP/venv"
            "$RUNNER_TEMP/venv/bin/pip" install --quiet "torch==$torch" numpy dist/*.whl
            (cd "$RUNNER_TEMP" && venv/bin/guardbit run --op linear --allow-new)
          done
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
