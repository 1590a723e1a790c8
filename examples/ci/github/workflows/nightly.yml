# Runs the nightly tier on each kind of accelerator, in shards, and merges all into one report.
name: guardbit nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
defaults:
  run:
    shell: bash
env:
  KERNELS: kernels.py
  SEARCH_SECONDS: 1200

jobs:
  verify:
    strategy:
      fail-fast: false
      matrix:
        # Put your own runners' labels here, and their device types under `report`.
        target:
          - { name: h100, runner: [self-hosted, linux, h100], device: cuda }
          - { name: a100, runner: [self-hosted, linux, a100], device: cuda }
          - { name: mac, runner: [self-hosted, macos, arm64], device: mps }
        shard: [1/2, 2/2]
    runs-on: ${{ matrix.target.runner }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-guardbit
        with:
          token: ${{ secrets.GUARDBIT_TOKEN }}
      - name: Verify a shard
        env:
          DEVICE: ${{ matrix.target.device }}
          SHARD: ${{ matrix.shard }}
        # The run's number seeds the fresh inputs and the search: new each night, and the same when a
        # job is run again.
        run: |
          guardbit run --load "$KERNELS" --with-bundled --tier nightly --device "$DEVICE" --shard "$SHARD" \
            --jobs 8 --fresh-seed "$GITHUB_RUN_ID" --search "$SEARCH_SECONDS" --require-baseline --out shard
      - if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.target.name }}-${{ strategy.job-index }}
          path: shard
          overwrite: true

  report:
    needs: verify
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      DEVICE_TYPES: cuda-*h100* cuda-*a100* mps
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-guardbit
        with:
          token: ${{ secrets.GUARDBIT_TOKEN }}
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Merge the shards
        run: |
          read -ra types <<<"$DEVICE_TYPES"
          guardbit report shards "${types[@]/#/--expect-device=}" --out merged
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('merged/summary.md') != '' }}
        run: cat merged/summary.md >>"$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: guardbit-report
          path: merged
          overwrite: true
