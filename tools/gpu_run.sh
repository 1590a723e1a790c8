#!/usr/bin/env bash
# Runs all that needs a GPU, and writes guardbit-results.tar.gz in the current folder, which
# `guardbit accept` reads. Needs no network: LibTorch and CUDA come from the torch of `python3`.
# Usage: run.sh [DEVICE [TIER [PART...]]], by default cuda, quick and all parts.
# On the quick tier, the time limits of a part add up to less than ten minutes.
set -uo pipefail
device=${1:-cuda}
tier=${2:-quick}
parts=("${@:3}")
[ ${#parts[@]} -gt 0 ] || parts=(kernels jobs python features bench tuned sanitizer)
archive=$PWD/guardbit-results.tar.gz
cd "$(dirname "$0")" || exit 2

export PYTHONPATH=$PWD/bin/python/site:$PWD/pytest GUARDBIT_DEVICE=$device
torch=$(python3 -c '
import guardbit, os, sys, torch
sys.exit(guardbit._libraries.PROBLEM or print(os.path.dirname(torch.__file__)))') || exit 2
export LD_LIBRARY_PATH=$torch/lib:$torch/../nvidia/cu13/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export GUARDBIT_PYTHON=python3

# Idle OpenMP threads spin, and several runs share the cores below.
[[ $device == cuda* ]] && export OMP_NUM_THREADS=2
limit=$([ "$tier" = quick ] && echo 500 || echo 3600)

out=$(mktemp -d)
scratch=$(mktemp -d)
trap 'rm -rf "$out" "$scratch"' EXIT

# step NAME SECONDS COMMAND...
step() {
  timeout "$2" "${@:3}" >"$out/$1.log" 2>&1
  local status=$?
  echo "$1: exit status $status after $SECONDS s; $(tail -n 1 "$out/$1.log")" | tee -a "$out/summary.txt"
  [ "$status" = 0 ] || touch "$scratch/failed"
}

# tests NAME SECONDS PYTEST_ARGUMENT...
tests() { step "$1" "$2" python3 -m pytest -q -p no:cacheprovider "${@:3}"; }

# verify NAME SECONDS ARGUMENT...: a run whose results are not kept as baselines.
verify() {
  step "$1" "$2" "${wrapper[@]}" bin/guardbit run --device "$device" "${@:3}" \
    --baselines "$scratch/none" --out "$scratch/$1"
}
wrapper=(env)

# No kernel is filtered out: racecheck then fails inside cuBLAS's, with an internal error.
# Without PyTorch's cache every tensor is an allocation of its own, whose bounds the tool knows.
sanitize() {
  local wrapper=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1
    compute-sanitizer --tool "$1" --target-processes all --error-exitcode 1)
  verify "$1-$2" 500 --filter "*/$2/*"
}

for part in "${parts[@]}"; do
  case $part in
    kernels)
      step doctor 20 bin/guardbit doctor
      step verify "$limit" bin/guardbit run --device "$device" --tier "$tier" --allow-new --out "$out"
      ;;
    jobs)
      verify jobs 300 --jobs 4 --op gemm_4bit --search 20
      PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync verify async-allocator 120 --op capture_copy
      GUARDBIT_WITHOUT_LIBTORCH="the Python subject is on trial" verify python-subject 150 --op attention
      ;;
    python) tests python 550 tests/test_on_cuda.py ;;
    features)
      tests features 280 tests/test_each_feature.py
      GUARDBIT_WITHOUT_LIBTORCH="the Python subject is on trial" \
        tests features-python-subject 280 tests/test_each_feature.py
      ;;
    bench)
      if [[ $device != cuda* ]]; then continue; fi
      step bench "$limit" bin/guardbit bench --device "$device" --tier "$tier" --out "$out"
      step grouped-mm 60 python3 benchmarks/vs_grouped_mm.py bin
      ;;
    tuned)
      if [[ $device != cuda* ]]; then continue; fi
      codes=(--op gemm_4bit --contract '{"may_round": ["code values"]}')
      GUARDBIT_CUDA_TUNED=1 verify tuned 200
      GUARDBIT_CUDA_TUNED=1 step bench-tuned 200 bin/guardbit bench --device "$device" --tier "$tier" --out "$out/tuned"
      GUARDBIT_CUDA_TUNED=1 step grouped-mm-tuned 60 python3 benchmarks/vs_grouped_mm.py bin
      GUARDBIT_CUDA_ROUND_CODES=1 verify rounded-codes 60 "${codes[@]}"
      GUARDBIT_CUDA_ROUND_CODES=1 step bench-rounded-codes 60 bin/guardbit bench --device "$device" "${codes[@]}" \
        --size M=1,N=14336,K=4096 --out "$out/rounded-codes"
      ;;
    sanitizer)
      if [[ $device != cuda* ]]; then continue; fi
      for cases in edges layouts ragged formats; do
        sanitize memcheck "$cases" &
        sanitize racecheck "$cases" &
      done
      sanitize synccheck edges &
      wait
      ;;
    *)
      echo "There is no part $part." >&2
      exit 2
      ;;
  esac
done

tar -czf "$archive" -C "$out" .
echo "Wrote $archive"
[ ! -e "$scratch/failed" ]
