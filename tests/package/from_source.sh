#!/usr/bin/env bash
# Installs the last commit from its git URL, with the system's Python and compiler and no conda.
# CXX names another compiler. The libraries are fetched, from GUARDBIT_ARCHIVES if that is set.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
echo "Working in $scratch, which stays if something fails."
unset CMAKE_PREFIX_PATH LD_LIBRARY_PATH PYTHONPATH
export PATH=$scratch/venv/bin:/usr/bin:/bin
cd "$scratch"

/usr/bin/python3 -m venv venv
pip install --quiet --no-compile "torch==${TORCH:-2.11.0}" numpy
before=$(pip list --format freeze)
CMAKE_ARGS="-DFETCHCONTENT_TRY_FIND_PACKAGE_MODE=NEVER" \
  pip install "git+file://$root@$(git -C "$root" rev-parse HEAD)"
[ "$(pip list --format freeze --exclude guardbit)" = "$before" ]

python - <<'END'
import guardbit, torch

guardbit.verify(lambda x: x.softmax(-1), op="softmax", device="sim", dtype="f32").raise_if_failed()
assert not guardbit.verify(lambda x: x.softmax(0), op="softmax", shrink_seconds=0)
END
guardbit run --require-baseline
rm -rf "$scratch"
