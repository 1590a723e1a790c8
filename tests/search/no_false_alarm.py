"""Searches sound kernels until enough cases have passed. Any failure is a false alarm or a finding.

python tests/search/no_false_alarm.py BUILD [CASES [FIRST_SEED]]
"""

import json
import os
import subprocess
import sys
from pathlib import Path

TRACED = ["--load", Path(__file__).with_name("sound_kernels.py")]
JOBS = os.cpu_count()


def search(build, seed, *arguments):
    out = Path(build, "searches", str(seed))
    command = [Path(build, "guardbit"), "run", "--search", "240", "--jobs", str(JOBS), *arguments]
    command += ["--search-seed", str(seed), "--out", out, "--baselines", out / "none"]
    status = subprocess.call(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return status, json.loads((out / "results.json").read_text())["searches"]


def main(build, cases="1000000", seed="1"):
    seed, passed, failed, all_searches = int(seed), 0, 0, []
    while passed < int(cases):
        status, searches = search(build, seed, *([] if all_searches else TRACED))
        all_searches += searches
        passed += sum(each["passed"] for each in searches)
        failed += status != 0
        seed += JOBS
        unconfirmed = sum(each["unconfirmed"] for each in all_searches)
        print(
            f"So far: {passed} passed, {unconfirmed} unconfirmed, {failed} failed runs", flush=True
        )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
