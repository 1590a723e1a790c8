#!/usr/bin/env bash
# Packs what a GPU machine needs, other than LibTorch and CUDA, into one archive.
# Usage: gpu_bundle.sh BUILD_FOLDER ARCHIVE
set -euo pipefail
build=$1
archive=$2
limit_mib=50
root=$(cd "$(dirname "$0")/.." && pwd)

if [ ! -e "$build/libguardbit_kernels_cuda.so" ]; then
  echo "This build has no CUDA kernels: put nvcc on PATH, remove $build/ and build again." >&2
  exit 2
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
bundle=$stage/guardbit-gpu
mkdir -p "$bundle/bin"
cp "$build"/guardbit{,-bench} "$build"/libguardbit_{kernels,harness}{,_cuda}.so "$build"/libguardbit_{core,faults,python}.so "$bundle/bin"
ldd "$build"/guardbit{,-bench} | awk '$1 ~ /^lib(benchmark|fmt|hwy|pugixml|reproc|stdc\+\+|gcc_s)/ { print $3 }' |
  while read -r library; do cp -L "$library" "$bundle/bin"; done
for file in "$bundle"/bin/*; do
  strip --strip-unneeded "$file"
  patchelf --set-rpath '$ORIGIN' "$file"
done
mkdir "$bundle"/{bin/python,tests}
cp -rL "$build/python/site" "$bundle/bin/python"
patchelf --set-rpath '$ORIGIN/../../..' "$bundle/bin/python/site/guardbit/_native.abi3.so"
cp "$root"/tests/{python/test_on_cuda,portability/test_each_feature}.py "$bundle/tests"
python -m pip install --quiet --no-compile --target "$bundle/pytest" pytest exceptiongroup tomli
cp -r "$root"/{baselines,benchmarks,LICENSE} "$bundle"
mkdir "$bundle/cases"
cp "$root"/cases/*.json "$bundle/cases"
mkdir "$bundle/bin/guardbit-data"
ln -s ../../cases ../../baselines "$bundle/bin/guardbit-data"
cp "$root/tools/gpu_run.sh" "$bundle/run.sh"

tar -czf "$archive" -C "$stage" guardbit-gpu
size=$(wc -c <"$archive")
echo "$archive: $((size >> 10)) KiB"
if ((size >= limit_mib << 20)); then
  echo "That is past the limit of $limit_mib MiB." >&2
  exit 1
fi
