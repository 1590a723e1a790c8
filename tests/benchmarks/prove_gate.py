"""Proves the speed gate on the quick workloads. It needs a quiet machine.

Unchanged code must pass every run, and each workload must fail with a planted slowdown of 25% and
with 5% more memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    burdened = ("--load", args.build / "libplanted_speed.so")
    held = []

    with tempfile.TemporaryDirectory() as folder:

        def bench(title, *arguments, code, allowed, planted=None):
            command = [args.build / "guardbit", "bench", "--baselines", folder, "--out", folder]
            ran = subprocess.run(
                [*command, "--require-baseline", *arguments],
                env=os.environ | (planted or {}),
                stdout=subprocess.PIPE,
                text=True,
                check=False,
            )
            results = json.loads(Path(folder, "bench.json").read_text())["results"]
            statuses = Counter(result["status"] for result in results)
            held.append(ran.returncode == code and statuses.keys() <= allowed)
            print(f"{title}: {dict(statuses)}", "" if held[-1] else f"\n{ran.stdout}", flush=True)
            return results

        accepted = bench("accept", "--accept", code=0, allowed={"new"})
        for run in range(1, args.runs + 1):
            bench(f"unchanged {run}", code=0, allowed={"same", "faster", "too_noisy"})
        slow = {"PLANTED_SLOWDOWN": "0.25"}
        bench("25% slower", *burdened, code=1, allowed={"slower"}, planted=slow)
        for result in accepted:
            only = ("--filter", result["id"], "--seconds", "0.5")
            large = {"PLANTED_BYTES": str(max(1, result["timing"]["peak_bytes"] // 20))}
            title = f"5% more memory in {result['id']}"
            bench(title, *burdened, *only, code=1, allowed={"more_memory"}, planted=large)

    print(f"{sum(held)} of {len(held)} runs ended as they should")
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
