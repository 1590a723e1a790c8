# Verifies a pull request's kernels on cpu and sim. The base runs first, on the same runner, so
# bits and peak memory are compared whatever hardware that is.
name: guardbit pre-merge
on:
  pull_request:
permissions:
  contents: read
concurrency:
  group: guardbit-${{ github.ref }}
  cancel-in-progress: true
defaults:
  run:
    shell: bash
env:
  KERNELS: kernels.py # A Python file, or a shared library that the steps below build first.

jobs:
  verify:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      # The pull request merged into its base, which is that commit's first parent.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: ./.github/actions/install-guardbit
        with:
          token: ${{ secrets.GUARDBIT_TOKEN }}

      - name: Record the base's bits on this runner
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" HEAD^1
          cd "$RUNNER_TEMP/base"
          if [ ! -d baselines ]; then
            echo "::notice::The base has no baselines, so it is not run."
            exit
          fi
          # Status 1 is let through: the pull request may be what mends the base.
          guardbit run --load "$KERNELS" --with-bundled --device cpu --device sim --jobs 2 \
            --shrink-seconds 0 ||
            [ $? = 1 ] || echo "::warning::Some of the base could not be run, so its bits are not compared."
          if [ -f reports/latest/results.json ]; then guardbit accept || [ $? = 1 ]; fi

      # To change a kernel's bits on purpose, commit what `guardbit accept` writes.
      - name: Take the baselines that the pull request changes
        run: |
          mkdir -p "$RUNNER_TEMP/base/baselines"
          git diff --name-only --no-renames HEAD^1 HEAD -- baselines | while read -r file; do
            mkdir -p "$RUNNER_TEMP/base/$(dirname "$file")"
            rm -f "$RUNNER_TEMP/base/$file"
            if [ -f "$file" ]; then cp "$file" "$RUNNER_TEMP/base/$file"; fi
          done

      - name: Verify the pull request
        run: |
          guardbit run --load "$KERNELS" --with-bundled --device cpu --device sim --jobs 2 \
            --baselines "$RUNNER_TEMP/base/baselines" --require-baseline

      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('reports/latest/summary.md') != '' }}
        run: cat reports/latest/summary.md >>"$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: guardbit-report
          path: reports/latest
