#!/usr/bin/env bash
# Fuzzes each reader of files with libFuzzer, ASan and UBSan. The readers' sources are compiled
# again with Clang, and take the place of their copies in the libraries of build/.
# Usage: fuzz.sh [SECONDS_FOR_EACH_READER [READER...]]
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:-60}
readers=("${@:2}")
[ ${#readers[@]} -gt 0 ] || readers=(dump npy gguf bundle description cases)

sources=(tests/fuzz/readers.cpp kernels/io/{safetensors_format,json}.cpp
  harness/{base/json,tensors/{npy,gguf,dump,host_tensor,layout},run/repro/bundle}.cpp
  harness/ops/{op,definition,block_operand}.cpp reference/blocks/{block_layout,decode}.cpp
  harness/cases/{inputs,node,settings,case}.cpp)
torch=$(echo "$PWD"/.deps/lib/python3.*/site-packages/torch | cut -d' ' -f1)
compiler=(.deps-lint/bin/clang --driver-mode=g++ -std=c++20 -O0 -gline-tables-only -fno-sanitize-recover=all
  -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr,function
  --gcc-install-dir="$(dirname "$(.deps/bin/c++ -print-libgcc-file-name)")"
  --sysroot="$(.deps/bin/c++ -print-sysroot)")
mkdir -p build/fuzz
objects=()
for source in "${sources[@]}"; do
  objects+=("build/fuzz/${source//\//-}.o")
  .deps/bin/ccache "${compiler[@]}" -I. -isystem .deps/include -isystem "$torch/include" \
    -DGUARDBIT_VERSION='""' -DGUARDBIT_SOURCE_DIR="\"$PWD\"" -c "$source" -o "${objects[-1]}"
done
"${compiler[@]}" "${objects[@]}" -o build/fuzz/readers -rdynamic -Wl,--allow-shlib-undefined \
  -Lbuild -lguardbit_core -lguardbit_harness -lguardbit_kernels -L"$torch/lib" -ltorch_cpu -lc10 -L.deps/lib -lfmt \
  -Wl,-rpath,"$PWD/build:$torch/lib:$PWD/.deps/lib"

.deps/bin/python tests/fuzz/seeds.py build/fuzz/corpus
for reader in "${readers[@]}"; do
  # Not all code that touches a container is instrumented.
  ASAN_OPTIONS=detect_leaks=0:detect_container_overflow=0:detect_odr_violation=0 \
    GUARDBIT_READER=$reader build/fuzz/readers "build/fuzz/corpus/$reader" \
    -max_total_time="$seconds" -timeout=20 -malloc_limit_mb=1024 -rss_limit_mb=4096 \
    -artifact_prefix="build/fuzz/$reader-" -verbosity=0 -print_final_stats=1
done
