#!/usr/bin/env bash
# Builds one wheel of the working tree, and tests it outside the checkout, in a fresh venv for each
# version of torch. Run it after `make build`, whose objects it takes from ccache.
# Usage: one_wheel.sh [PYTHON:TORCH...], where "own" is the torch that it was built for.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
deps=$root/.deps
conda=${CONDA:-$(command -v micromamba mamba conda | head -n 1 || true)}
scratch=$(mktemp -d)
echo "Working in $scratch, which stays if something fails."
unset CC CXX CMAKE_PREFIX_PATH LD_LIBRARY_PATH
export PYTHONPATH=$root/tests/package

site_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))'; }

# It sees the packages of .deps/, to spare a copy of torch, but not the guardbit of build/.
make_own_venv() {
  "$deps/bin/python" -m venv --without-pip "$1"
  site_of "$deps" >"$(site_of "$1")/deps.pth"
}

# make_venv FOLDER PYTHON TORCH
make_venv() {
  "$conda" create --yes --quiet --prefix "$1-python" --override-channels -c conda-forge "python=$2"
  "$1-python/bin/python" -m venv "$1"
  "$1/bin/python" -m pip install --quiet --no-compile "torch==$3" numpy pytest safetensors
}

others_in() { "$1/bin/python" -m pip list --format freeze --exclude guardbit; }

make_own_venv "$scratch/builder"
rm -rf "$root/build-wheel"
# Another version of CMake would write other unity sources, which ccache does not have.
CMAKE_EXECUTABLE=$deps/bin/cmake CMAKE_ARGS="-DCMAKE_PROJECT_INCLUDE=$root/tests/package/use_cache.cmake" \
  "$scratch/builder/bin/python" -m pip wheel --no-build-isolation --no-deps -C build-dir=build-wheel \
  --wheel-dir "$scratch" "$root"

[ $# -gt 0 ] || set -- own 3.10:2.6.0 3.15:2.16.0
for versions; do
  venv=$scratch/${versions/:/-}
  suites=("$root"/tests/{python,portability,diagnosis})
  if [ "$versions" = own ]; then
    make_own_venv "$venv"
    suites+=("$root"/tests/{package,examples})
  else
    make_venv "$venv" "${versions%:*}" "${versions#*:}"
  fi
  before=$(others_in "$venv")
  "$venv/bin/python" -m pip install --quiet "$scratch"/guardbit-*.whl
  [ "$(others_in "$venv")" = "$before" ]
  mkdir "$venv/empty"
  cd "$venv/empty"
  # torch 2.6's own rms_norm is wrong.
  "$venv/bin/guardbit" run --require-baseline --shrink-seconds 0 >run.log ||
    [ "$versions $(grep '^FAIL' run.log | grep -vc rms_norm)" = "3.10:2.6.0 0" ]
  tail -n 1 run.log
  for suite in "${suites[@]}"; do
    PATH=$venv/bin:$PATH GUARDBIT_BUILD=$venv/bin CXX=$deps/bin/c++ CMAKE_PREFIX_PATH=$(site_of "$venv"):$deps \
      python -m pytest -q -p skip_without_libtorch "$suite" || failed=1
  done
done
[ -z "${failed:-}" ]
rm -rf "$scratch"
