#!/usr/bin/env bash
# Installs guardbit with pip in fresh venvs, and uses it outside the checkout. Run it after
# `make build`, whose objects it takes from ccache.
# Usage: with_pip.sh [wheel] [git], by default both.
#   wheel  builds a wheel of the working tree, with the torch at hand
#   git    installs the last commit with build isolation, for which pip downloads torch
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
deps=$root/.deps
scratch=$(mktemp -d)
echo "Working in $scratch, which stays if something fails."
unset CC CXX CMAKE_PREFIX_PATH LD_LIBRARY_PATH PYTHONPATH
export CMAKE_ARGS="-DCMAKE_PROJECT_INCLUDE=$root/tests/package/use_cache.cmake ${CMAKE_ARGS:-}"

site_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))'; }

# It sees the packages of .deps/, to spare a copy of torch, but not the guardbit of build/.
make_venv() {
  "$deps/bin/python" -m venv --without-pip "$1"
  site_of "$deps" >"$(site_of "$1")/deps.pth"
}

install_wheel() {
  make_venv "$scratch/builder"
  rm -rf "$root/build-wheel"
  # Another version of CMake would write other unity sources, which ccache does not have.
  CMAKE_EXECUTABLE=$deps/bin/cmake "$scratch/builder/bin/python" -m pip wheel \
    --no-build-isolation --no-deps -C build-dir=build-wheel --wheel-dir "$scratch" "$root"
  "$1/bin/python" -m pip install "$scratch"/guardbit-*.whl
}

install_git() {
  "$1/bin/python" -m pip install -C build-dir=build-wheel \
    "git+file://$root@$(git -C "$root" rev-parse HEAD)"
}

for way in ${*:-wheel git}; do
  venv=$scratch/$way
  make_venv "$venv"
  mkdir "$venv/empty"
  cd "$venv/empty"
  "install_$way" "$venv"
  PATH=$venv/bin:$PATH CXX=$deps/bin/c++ CMAKE_PREFIX_PATH=$(site_of "$venv"):$deps \
    python -m pytest -q "$root"/tests/{package,examples}/test_*.py
done
rm -rf "$scratch"
