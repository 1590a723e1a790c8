#!/usr/bin/env bash
# Verifies the kernels, runs compute-sanitizer and the benchmarks, and writes
# guardbit-results.tar.gz in the current folder, which `guardbit accept` reads.
# Needs no network: LibTorch and CUDA come from the torch 2.11.0+cu130 of `python3`.
# Usage: run.sh [DEVICE [TIER]], by default cuda and quick.
set -uo pipefail
device=${1:-cuda}
tier=${2:-quick}
archive=$PWD/guardbit-results.tar.gz
cd "$(dirname "$0")" || exit 2

torch=$(python3 -c '
import os, sys, torch
if not torch.__version__.startswith("2.11."):
    sys.exit(f"This bundle needs torch 2.11, but python3 has {torch.__version__}.")
print(os.path.dirname(torch.__file__))') || exit 2
export LD_LIBRARY_PATH=$torch/lib:$torch/../nvidia/cu13/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# Idle OpenMP threads spin, and several runs share the cores below.
[[ $device == cuda* ]] && export OMP_NUM_THREADS=2

out=$(mktemp -d)
scratch=$(mktemp -d)
trap 'rm -rf "$out" "$scratch"' EXIT

# step NAME SECONDS COMMAND...: the limits add up to less than 9 minutes for the quick tier.
step() {
  timeout "$2" "${@:3}" >"$out/$1.log" 2>&1
  local status=$?
  echo "$1: exit status $status after $SECONDS s; $(tail -n 1 "$out/$1.log")" | tee -a "$out/summary.txt"
  [ "$status" = 0 ] || touch "$scratch/failed"
}

# No kernel is filtered out: racecheck then fails inside cuBLAS's, with an internal error.
# Without PyTorch's cache every tensor is an allocation of its own, whose bounds the tool knows.
sanitize() {
  step "$1-$2" 200 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
    compute-sanitizer --tool "$1" --target-processes all --error-exitcode 1 \
    bin/guardbit run --device "$device" --filter "*/$2/*" --baselines "$scratch/none" --out "$scratch/$1-$2"
}

step doctor 20 bin/guardbit doctor
step verify "$([ "$tier" = quick ] && echo 150 || echo 3600)" \
  bin/guardbit run --device "$device" --tier "$tier" --out "$out"
if [[ $device == cuda* ]]; then
  step bench "$([ "$tier" = quick ] && echo 120 || echo 3600)" \
    bin/guardbit bench --device "$device" --tier "$tier" --out "$out"
  step grouped-mm 30 python3 benchmarks/vs_grouped_mm.py bin
  for cases in edges layouts ragged formats; do
    sanitize memcheck "$cases" &
    sanitize racecheck "$cases" &
  done
  sanitize synccheck edges &
  wait
fi

tar -czf "$archive" -C "$out" .
echo "Wrote $archive"
[ ! -e "$scratch/failed" ]
